"""Measuring the ranges of tensors by running a function on the CPU, in f32.

Each tensor is reduced to its extremes inside the model, so the run needs no more memory than an ordinary one.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from tac.analysis.value_ranges import Interval
from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.data_movement import DATA_MOVEMENT_OPS
from tac.ir.dialects.interface import Work, count_bytes
from tac.ir.functions import get_entry_block
from tac.ir.ops import get_attribute, get_block_ops, get_op_name, get_users, get_workload, is_compute_op, work_ops
from tac.ir.types import DYNAMIC, NONE, TensorType, result_types, shape_of, type_of
from tac.runtime.cpu import RunError
from tac.runtime.inputs import INTEGER_BOUND_CANDIDATES, generate_calls
from tac.runtime.process import RuntimeProcess
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.tflite.extraction import extract_model
from tac.tflite.model import Model
from tac.tflite.signatures import EntryPoint
from tac.tflite.writer import export_model

MAX_TENSOR_BYTES = 1 << 31
MAX_MULTIPLY_ADDS = 1e13
_MIN_XNNPACK_MULTIPLY_ADDS, _MIN_XNNPACK_INTENSITY = 1e9, 4
"""XNNPACK is 3 to 10 times as fast as the built-in kernels, but first copies the weights."""

_INDEX_PRESERVING_OPS = DATA_MOVEMENT_OPS | {f"tfl.{name}" for name in "cast maximum minimum select select_v2".split()}
_INDEX_OPERANDS = {"tfl.embedding_lookup": 0, "tfl.gather": 1}


def sample_ranges(
    entry: EntryPoint, values: Sequence[ir.Value], samples: Mapping[str, Array]
) -> dict[ir.Value, Interval]:
    """The extremes of f32 `values` over the calls in `samples`, or over seeded ones. Raises `RunError`."""
    workload = _require_sampleable_workload(entry.function)
    arguments = get_entry_block(entry.function).arguments
    inputs = {name: arguments[index] for name, index in entry.inputs.items()}
    index_bounds = {name: bound for name, value in inputs.items() if (bound := _find_index_bound(value))}
    is_compute_bound = workload.multiply_adds > max(
        _MIN_XNNPACK_MULTIPLY_ADDS, _MIN_XNNPACK_INTENSITY * workload.moved_bytes
    )
    with tempfile.NamedTemporaryFile() as file, RuntimeProcess() as process:
        try:
            export_model(_instrument(entry.function, inputs, values)).write(file)
        except TacError as error:
            raise RunError(str(error)) from None
        file.flush()

        def run_calls(use_xnnpack: bool) -> Array:
            process.load(file.name, "CPU", thread_count=os.cpu_count() or 1, use_xnnpack=use_xnnpack)
            return _run_calls(process, entry.key, samples, index_bounds)

        try:
            extremes = run_calls(is_compute_bound)
        except RunError:
            if not is_compute_bound:
                raise
            extremes = run_calls(False)
    lows, highs = np.fmin.reduce(extremes[..., 0]).tolist(), np.fmax.reduce(extremes[..., 1]).tolist()
    # An empty tensor, or one that holds only NaN, has no extremes.
    return {
        value: Interval(low, high) if low <= high else Interval(0, 0)
        for value, low, high in zip(values, lows, highs, strict=True)
    }


def _run_calls(
    process: RuntimeProcess, key: str, samples: Mapping[str, Array], index_bounds: Mapping[str, int]
) -> Array:
    """The extremes by call and tensor, with the first choice of integer inputs that the model accepts."""
    signatures = dict.fromkeys([key], *process.get_signatures().values())
    # Token ids span their table in one call. In another they are small, as special tokens usually are.
    for bounds, integer_bounds in [(index_bounds, (2,)), *(({}, bounds) for bounds in INTEGER_BOUND_CANDIDATES)]:
        calls = list(generate_calls(signatures, samples, integer_bounds=integer_bounds, upper_bounds=bounds))
        if bounds and not samples:
            small = {name: min(bound, 4) for name, bound in bounds.items()}
            calls += generate_calls(signatures, seed=1, integer_bounds=integer_bounds, upper_bounds=small)
        try:
            return np.stack([process.run(feed)["extremes"] for _, feed in calls]).reshape(len(calls), -1, 2)
        except RunError as error:
            failure = error
    raise failure


def _require_sampleable_workload(function: ir.Operation) -> Work:
    ops = work_ops(function)
    size_bytes = max(count_bytes(tensor) for op in ops for tensor in (*result_types(op), NONE))
    if size_bytes > MAX_TENSOR_BYTES:
        raise RunError(f"a tensor takes {size_bytes} bytes; the limit for sampling is {MAX_TENSOR_BYTES}")
    total = Work(*map(sum, zip(*map(get_workload, ops), strict=True)))
    if total.multiply_adds > MAX_MULTIPLY_ADDS:
        raise RunError(
            f"one call takes {total.multiply_adds:.3g} multiply-adds; the limit for sampling is {MAX_MULTIPLY_ADDS:g}"
        )
    return total


def _instrument(function: ir.Operation, inputs: Mapping[str, ir.Value], values: Sequence[ir.Value]) -> Model:
    """A copy of the function whose only output holds the minimum and the maximum of each value."""
    ops = get_block_ops(get_entry_block(function))
    successors = {result: successor for op, successor in pairwise(ops) for result in op.results}
    builders, extremes = [], []
    for value in values:  # Directly after its producer, so that the tensor is freed as early as it otherwise is.
        build = Builder(successors.get(value, ops[0]))
        flat = (
            value
            if type_of(value).rank
            else build.op("reshape", [value, build.ints([DYNAMIC])], TensorType((DYNAMIC,), "f32"))
        )
        axes = build.ints(range(type_of(flat).rank))
        extremes += [
            build.op(name, [flat, axes], TensorType((), "f32"), keep_dims=False)
            for name in ("reduce_min", "reduce_max")
        ]
        builders.append(build)
    builders.append(Builder(ops[-1]))
    packed = builders[-1].op("pack", extremes, TensorType((len(extremes),), "f32"), axis=0, values_count=len(extremes))
    try:
        instrumented = [op for op in get_block_ops(get_entry_block(function)) if is_compute_op(op)]
        return extract_model(function.parent, None, instrumented, inputs, {"extremes": packed})
    finally:
        for op in reversed([op for build in builders for op in build.created]):
            op.erase()


def _find_index_bound(argument: ir.Value) -> int | None:
    """The row count of the smallest table that an input indexes, directly or after copies and casts."""
    sizes: list[int] = []
    pending, visited = [argument], {argument}
    while pending:
        value = pending.pop()
        for user in get_users(value):
            name = get_op_name(user)
            if name in _INDEX_OPERANDS and user.operands[_INDEX_OPERANDS[name]] == value:
                shape = shape_of(user.operands[1 - _INDEX_OPERANDS[name]])
                sizes += shape[get_attribute(user, "axis", 0) :][:1]
            elif name in _INDEX_PRESERVING_OPS:
                pending += [result for result in user.results if result not in visited]
                visited.update(user.results)
    return min((size for size in sizes if size > 0), default=None)
