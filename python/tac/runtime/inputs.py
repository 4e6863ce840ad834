"""Model inputs: sample arrays from an .npz file, and seeded arrays for the inputs that have no sample."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from tac.runtime.cpu import RunError, Signature, TensorSpec
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.support.files import InputFile, PathLike

SampleInputs: TypeAlias = PathLike | Mapping[str, Array] | None
"""An .npz file, or arrays by `NAME` or `SIGNATURE/NAME`. An extra leading axis holds the values of several calls."""

INTEGER_BOUND_CANDIDATES = ((2, 16), (2,), (1,))
"""Values for `integer_bounds`, to try in order until the model runs: masks and small indices, masks, zeros."""
_UNNAMED_ARRAY = "arr_0"
_NUMERIC_KINDS = "biufc"


def load_samples(samples: SampleInputs) -> dict[str, Array]:
    if samples is None or isinstance(samples, Mapping):
        return {name: np.asarray(array) for name, array in (samples or {}).items()}
    file = InputFile(samples)
    try:
        with np.lib.npyio.NpzFile(file.stream) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except Exception as error:  # zipfile, its codecs, NumPy's header parser and the allocator share no exception class.
        cause = re.sub(r"<ZipInfo filename=('.*?').*>", r"\1", str(error).partition("\n")[0])[:200]
        raise TacError(f"{file.name}: not an .npz file of plain arrays, or a malformed one: {cause}") from None


def generate_calls(
    signatures: Mapping[str, Signature],
    samples: SampleInputs = None,
    *,
    call_count: int = 1,
    seed: int = 0,
    integer_bounds: Sequence[int] = INTEGER_BOUND_CANDIDATES[0],
    generate: Callable[[str, str, TensorSpec, int], Array] | None = None,
) -> Iterator[tuple[str, dict[str, Array]]]:
    """Yield (signature key, inputs): `call_count` calls of each signature, or more if `samples` holds more.

    An input that `samples` lacks is `generate(key, name, spec, call_index)`. By default it is seeded, and 32- and
    64-bit integers cycle through `integer_bounds`.
    """

    def generate_seeded(key: str, name: str, spec: TensorSpec, call_index: int) -> Array:
        return generate_input(name, spec, seed + call_index, integer_bounds[call_index % len(integer_bounds)])

    arrays = load_samples(samples)
    sample_calls = {key: _split_into_calls(arrays, key, signature.inputs) for key, signature in signatures.items()}
    if list(arrays) != [_UNNAMED_ARRAY] or not any(sample_calls.values()):
        _check_sample_names(arrays, signatures)
    for call_index in range(max([call_count, *map(len, sample_calls.values())])):
        for key, signature in signatures.items():
            calls = sample_calls[key] or [{}]
            inputs = dict(calls[call_index % len(calls)])
            for name, spec in signature.inputs.items():
                if name not in inputs:
                    inputs[name] = (generate or generate_seeded)(key, name, spec, call_index)
            yield key, inputs


def generate_input(name: str, spec: TensorSpec, seed: int, integer_bound: int) -> Array:
    """Whole numbers below `integer_bound` for wide integers, else normally distributed. Raises `RunError`."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if spec.dtype.kind not in _NUMERIC_KINDS:
        raise RunError(f"cannot generate {spec.dtype.name} values for the input '{name}'; pass them with --inputs")
    if spec.dtype.kind == "b":
        return np.asarray(rng.random(spec.shape) < 0.5)
    if spec.dtype.kind in "iu" and spec.dtype.itemsize > 2:  # Indices, ids or masks.
        array = np.asarray(rng.integers(0, integer_bound, spec.shape), spec.dtype)
        if array.ndim > 1 and array.shape[-1] > 1 and integer_bound > 1:
            array[..., 0] = np.maximum(array[..., 0], 1)  # Without its first token, a causal mask has an empty row.
        return array
    if spec.dtype.kind in "fc":
        return np.asarray(rng.standard_normal(spec.shape), spec.dtype)
    low, high = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
    return np.asarray(np.clip(rng.normal((low + high) / 2, (high - low) / 8, spec.shape), low, high), spec.dtype)


def quantize_input(array: Array, spec: TensorSpec) -> Array:
    """The whole numbers that an input of integer or index type stores for the real numbers in `array`."""
    stored = np.round(array / (spec.scale or 1)) + spec.zero_point
    if spec.dtype.kind == "f":
        return np.asarray(stored)
    return np.asarray(np.clip(stored, np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max))


def _check_sample_names(samples: Mapping[str, Array], signatures: Mapping[str, Signature]) -> None:
    valid_names = {text for key, item in signatures.items() for name in item.inputs for text in (name, f"{key}/{name}")}
    if unknown_names := [name for name in samples if name not in valid_names]:
        input_names = ", ".join(dict.fromkeys(name for item in signatures.values() for name in item.inputs))
        raise TacError(f"the model has no input '{unknown_names[0]}'; its inputs are: {input_names[:500]}")


def _split_into_calls(
    samples: Mapping[str, Array], key: str, specs: Mapping[str, TensorSpec]
) -> list[dict[str, Array]]:
    """The calls of the signature `key`; empty if `samples` has none of its inputs."""
    arrays = {name: samples.get(f"{key}/{name}", samples.get(name)) for name in specs}
    if len(specs) == 1 and list(samples) == [_UNNAMED_ARRAY]:
        arrays = dict.fromkeys(specs, samples[_UNNAMED_ARRAY])
    stacks = {}
    for name, array in arrays.items():
        if array is not None:
            spec = specs[name]
            stack = array if array.ndim > len(spec.shape) else array[None]
            if stack.shape[1:] != spec.shape and not spec.is_dynamic:
                raise TacError(f"the input '{name}' must have the shape {list(spec.shape)}, not {list(array.shape)}")
            stacks[name] = _convert_to_input_dtype(name, stack, spec)
    call_count = max(map(len, stacks.values()), default=0)
    return [
        {name: np.array(stack[index % len(stack)]) for name, stack in stacks.items()} for index in range(call_count)
    ]


def _convert_to_input_dtype(name: str, array: Array, spec: TensorSpec) -> Array:
    if not array.size or (array.dtype.kind in _NUMERIC_KINDS) != (spec.dtype.kind in _NUMERIC_KINDS):
        raise TacError(f"the input '{name}' must have {spec.dtype.name} values")
    if spec.scale and array.dtype.kind == "f":
        array = quantize_input(array, spec)
    if spec.dtype.kind in "biu" and not np.array_equal(array.astype(spec.dtype), array):
        raise TacError(f"the input '{name}' is {spec.dtype.name}, which cannot represent the given values")
    return array.astype(spec.dtype) if spec.dtype.kind in _NUMERIC_KINDS else array
