"""Evaluating the part of a `while` loop that depends only on constants: its trip count, counters and indices."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from tac.bindings import ir
from tac.ir.constants import NUMPY_DTYPES, get_constant_array
from tac.ir.functions import get_entry_block
from tac.ir.ops import OPAQUE_PREFIX, get_block_ops, get_op_name, get_used_values, has_side_effects, is_constant
from tac.ir.types import operand_types, result_types, type_of
from tac.rewriter.rule import ReportedMatchFailure
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.tflite.extraction import extract_model
from tac.tflite.writer import serialize_model

MAX_TRIP_COUNT = 1024
_MAX_INDEX_ELEMENTS = 64

KnownValues = dict[ir.Value, Array]


def evaluate_iterations(
    condition: ir.Operation, body: ir.Operation, initial_values: Sequence[ir.Value]
) -> list[KnownValues]:
    """For each iteration, the values in `body` that are known. Raises `ReportedMatchFailure`."""
    *body_ops, terminator = get_block_ops(get_entry_block(body))
    arguments, returned = list(get_entry_block(body).arguments), list(terminator.operands)
    condition_arguments = list(get_entry_block(condition).arguments)
    predicate = get_block_ops(get_entry_block(condition))[-1].operands[0]
    condition_ops, indices = _compute_backward_slice(condition, [predicate])
    while not indices >= (found := _compute_backward_slice(body, [returned[index] for index in indices])[1]):
        indices |= found
    counting_ops, _ = _compute_backward_slice(body, [returned[index] for index in indices])
    for op in (*condition_ops, *counting_ops):
        if not _is_evaluable(op):
            raise ReportedMatchFailure(f"the trip count depends on {get_op_name(op)}, which cannot be evaluated")
    arrays = [get_constant_array(value) for value in initial_values]
    if unknown := [index for index in sorted(indices) if arrays[index] is None]:
        raise ReportedMatchFailure(f"the trip count depends on operand {unknown[0]}, which is not constant")

    # Other counters are known too, unless their next values depend on an unknown one.
    required = {result for op in counting_ops for result in op.results}
    indices |= {index for index, value in enumerate(arguments) if arrays[index] is not None and _is_index(value)}
    while True:
        ops, known = _find_known_ops(body_ops, [arguments[index] for index in indices], required)
        if all(returned[index] in known for index in indices):
            break
        indices = {index for index in indices if returned[index] in known}

    state = {index: np.asarray(arrays[index]) for index in sorted(indices)}
    run_condition = _compile(condition, condition_ops, [condition_arguments[index] for index in state])
    run_body = _compile(body, ops, [arguments[index] for index in state])
    iterations: list[KnownValues] = []
    while run_condition(list(state.values()))[predicate].all():
        if len(iterations) == MAX_TRIP_COUNT:
            raise ReportedMatchFailure(f"the trip count is above {MAX_TRIP_COUNT}")
        iterations.append(run_body(list(state.values())))
        state = {index: iterations[-1][returned[index]] for index in state}
    return iterations


def _is_index(value: ir.Value) -> bool:
    tensor = type_of(value)
    return tensor.element in ("i1", "i32", "i64") and 0 < (tensor.elements or 0) <= _MAX_INDEX_ELEMENTS


def _is_evaluable(op: ir.Operation) -> bool:
    """Kernels can abort on opaque and on quantized ops."""
    if is_constant(op):
        return get_constant_array(op.result) is not None or type_of(op.result).dtype == "none"
    is_numeric = all(tensor.element in (*NUMPY_DTYPES, "none") for tensor in (*operand_types(op), *result_types(op)))
    return is_numeric and not op.name.startswith(OPAQUE_PREFIX) and not has_side_effects(op) and not len(op.regions)


def _find_known_ops(
    ops: Sequence[ir.Operation], arguments: Sequence[ir.Value], required: Collection[ir.Value]
) -> tuple[list[ir.Operation], set[ir.Value]]:
    """The ops that compute indices or `required` values from `arguments` and constants; and all those values."""
    known_ops, known = [], set(arguments)
    for op in ops:
        is_needed = all(map(_is_index, op.results)) or any(result in required for result in op.results)
        if is_needed and known.issuperset(op.operands) and _is_evaluable(op):
            known_ops.append(op)
            known.update(op.results)
    return known_ops, known


def _compute_backward_slice(function: ir.Operation, values: Sequence[ir.Value]) -> tuple[list[ir.Operation], set[int]]:
    """The ops of `function` that `values` depend on, in order, and the indices of the arguments."""
    block, used_values, slice_ops = get_entry_block(function), set(values), []
    for op in reversed(get_block_ops(block)):
        if not used_values.isdisjoint(op.results):
            slice_ops.append(op)
            used_values.update(get_used_values(op))
    return slice_ops[::-1], {index for index, argument in enumerate(block.arguments) if argument in used_values}


def _compile(
    function: ir.Operation, ops: Sequence[ir.Operation], arguments: Sequence[ir.Value]
) -> Callable[[Sequence[Array]], KnownValues]:
    """A function from the arrays of `arguments` to those and the results of `ops`, which LiteRT computes."""
    from tac.runtime.cpu import CpuModel  # Most translations never need the runtime.

    constants = {op.result: get_constant_array(op.result) for op in ops if is_constant(op)}
    compute_ops = [op for op in ops if not is_constant(op)]
    inputs = {f"in{index}": value for index, value in enumerate(arguments)}
    outputs = {f"out{index}": value for index, value in enumerate(v for op in compute_ops for v in op.results)}
    model: CpuModel | None = None

    def run_model(feed: Mapping[str, Array]) -> Mapping[str, Array]:
        nonlocal model
        try:
            model = model or CpuModel(
                serialize_model(extract_model(function.parent, None, compute_ops, inputs, outputs))
            )
            return model.run(feed)
        except TacError as error:
            raise ReportedMatchFailure(f"the loop's counters cannot be evaluated: {error}") from None

    def evaluate(arrays: Sequence[Array]) -> KnownValues:
        results = run_model(dict(zip(inputs, arrays, strict=True))) if outputs else {}
        known = {value: array for value, array in constants.items() if array is not None}
        known |= dict(zip(arguments, arrays, strict=True))
        return known | {value: np.asarray(results[name]) for name, value in outputs.items()}

    return evaluate
