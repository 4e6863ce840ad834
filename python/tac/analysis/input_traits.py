"""What a model reveals about the values that its inputs take: declared ranges, tables, preprocessing and shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np

from tac.bindings import ir
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands
from tac.ir.functions import get_defined_functions, get_entry_block
from tac.ir.matchers import get_activation, get_real_constant
from tac.ir.ops import get_attribute, get_op_name, get_users
from tac.ir.types import shape_of, type_of
from tac.runtime.inputs import SampleInputs, load_samples
from tac.runtime.samples import InputTraits, Preprocessing, SampleSource
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.tflite.input_metadata import read_input_ranges
from tac.tflite.model import Source
from tac.tflite.signatures import find_main_function, get_entry_points

_INDEX_PRESERVING_OPS = DATA_MOVEMENT_OPS | {f"tfl.{name}" for name in "cast maximum minimum select select_v2".split()}
_INDEX_OPERANDS = {"tfl.embedding_lookup": 0, "tfl.gather": 1}
_AFFINE_OPS = frozenset(f"tfl.{name}" for name in "add div mul sub".split())
_WINDOWING_OPS = DATA_MOVEMENT_OPS | _AFFINE_OPS
_FILTERS = frozenset(f"tfl.{name}" for name in "batch_matmul conv_2d depthwise_conv_2d fully_connected".split())
_COMPRESSING_OPS = ("tfl.log", "tfl.pow")
_MIN_AUDIO_SAMPLES, _MAX_AUDIO_CHANNELS = 1024, 2


def create_sample_source(
    module: ir.Operation, source: Source | None, inputs: SampleInputs, ranges: Mapping[str, tuple[float, float]]
) -> SampleSource:
    """`inputs` and `ranges` are the user's, by `NAME` or `SIGNATURE/NAME`."""
    description = "the given inputs" if inputs is None or isinstance(inputs, Mapping) else Path(inputs).name
    return SampleSource(_describe_inputs(module, source, ranges), load_samples(inputs), description)


def _describe_inputs(
    module: ir.Operation, source: Source | None, ranges: Mapping[str, tuple[float, float]]
) -> dict[tuple[str, str], InputTraits]:
    entries, traits = get_entry_points(module, source), {}
    _check_ranges(ranges, [(entry.key, name) for entry in entries for name in entry.inputs])
    main_function, metadata_ranges = find_main_function(get_defined_functions(module)), read_input_ranges(module)
    for entry in entries:
        arguments = get_entry_block(entry.function).arguments
        for name, index in entry.inputs.items():
            value = arguments[index]
            is_float = type_of(value).element == "f32"
            declared = ranges.get(f"{entry.key}/{name}", ranges.get(name))
            if declared is None and is_float and entry.function == main_function:
                declared = metadata_ranges.get(index)
            traits[entry.key, name] = InputTraits(declared, _find_index_bound(value))
            if is_float:
                traits[entry.key, name] = _describe_signal(value, traits[entry.key, name])
    return traits


def _check_ranges(ranges: Mapping[str, tuple[float, float]], inputs: list[tuple[str, str]]) -> None:
    valid_names = {text for key, name in inputs for text in (name, f"{key}/{name}")}
    for name, bounds in ranges.items():
        if name not in valid_names:
            names = ", ".join(dict.fromkeys(name for _, name in inputs))
            raise TacError(f"a range is given for '{name}', but the model's inputs are: {names[:500]}")
        if len(bounds) != 2 or not -1e38 <= bounds[0] <= bounds[1] <= 1e38:
            raise TacError(f"the range of '{name}' must be two finite numbers in ascending order, not {bounds}")


def _follow_uses(start: ir.Value, follows: Callable[[str], bool]) -> Iterator[tuple[ir.Operation, ir.Value]]:
    """Each use of `start`, and of the results of the ops whose names `follows` accepts, as the user and its operand."""
    pending, visited = [start], {start}
    while pending:
        value = pending.pop()
        for user in get_users(value):
            yield user, value
            if follows(get_op_name(user)):
                pending += [result for result in user.results if result not in visited]
                visited.update(user.results)


def _find_index_bound(argument: ir.Value) -> int | None:
    """The row count of the smallest table that an input indexes, directly or after copies and casts."""
    sizes: list[int] = []
    for user, value in _follow_uses(argument, lambda name: name in _INDEX_PRESERVING_OPS - _INDEX_OPERANDS.keys()):
        index = _INDEX_OPERANDS.get(get_op_name(user))
        if index is not None and user.operands[index] == value:
            sizes += shape_of(user.operands[1 - index])[get_attribute(user, "axis", 0) :][:1]
    return min((size for size in sizes if size > 0), default=None)


def _describe_signal(argument: ir.Value, traits: InputTraits) -> InputTraits:
    """Audio is framed and windowed for a Fourier transform, or is one long sequence of samples that a layer reads."""
    readers = {get_op_name(op) for op, _ in _follow_uses(argument, _WINDOWING_OPS.__contains__)}
    sizes = [size for size in shape_of(argument) if size > _MAX_AUDIO_CHANNELS]
    has_spectrum, is_sequence = "tfl.rfft2d" in readers, len(sizes) == 1 and sizes[0] >= _MIN_AUDIO_SAMPLES
    is_audio = has_spectrum or (is_sequence and not readers.isdisjoint(_FILTERS))
    is_compressed = is_audio and any(get_op_name(op) in _COMPRESSING_OPS for op, _ in _follow_uses(argument, bool))
    return traits._replace(
        preprocessing=_find_preprocessing(argument),
        is_audio=is_audio,
        has_spectrum=has_spectrum,
        is_compressed_audio=is_compressed,
    )


def _find_preprocessing(argument: ir.Value) -> Preprocessing | None:
    """The constant scale and offset that every use of an input passes through first, if they are far from neutral."""
    value, shape = argument, shape_of(argument)
    scale, offset = np.ones(()), np.zeros(())
    while len(users := get_users(value)) == 1 and len((op := users[0]).results) == 1:
        name = get_op_name(op)
        if name in _AFFINE_OPS and get_activation(op) == "NONE":
            is_first = op.operands[0] == value
            constant = get_real_constant(op.operands[int(is_first)])
            if constant is None or not constant.size or (name == "tfl.div" and not is_first):
                break
            if not constant.all() or not np.isfinite(constant).all() or _is_window(name, constant):
                break
            is_aligned = shape_of(value) == shape == shape_of(op.result)
            constant = np.asarray(constant if is_aligned else constant.flat[np.abs(constant).argmax()], np.float64)
            if name in ("tfl.mul", "tfl.div"):
                factor = constant if name == "tfl.mul" else 1 / constant
                scale, offset = scale * factor, offset * factor
            elif name == "tfl.add" or is_first:
                offset = offset + (constant if name == "tfl.add" else -constant)
            else:
                scale, offset = -scale, constant - offset
        elif name not in DATA_MOVEMENT_OPS or value not in get_data_operands(op):
            break
        value = op.result
        if name == "tfl.transpose":
            shape = (-math.prod(shape),)  # Even an equal shape no longer has the input's axes.
    is_neutral = (np.abs(np.log2(np.abs(scale))) <= 2).all() and (np.abs(offset) <= 2).all()
    return None if is_neutral else Preprocessing(scale, offset)


def _is_window(name: str, constant: Array) -> bool:
    """Many different factors are a window or trained weights, rather than a conversion of units."""
    return name == "tfl.mul" and constant.size > 16 and len(np.unique(constant)) > 16
