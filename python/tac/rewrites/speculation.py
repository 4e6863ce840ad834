"""Running the ops of a branch whether or not it is taken."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.ir.cleanup import get_referenced_symbols
from tac.ir.constants import get_constant_array
from tac.ir.data_movement import DATA_MOVEMENT_OPS
from tac.ir.dynamic import SIZE_OPERANDS
from tac.ir.functions import get_entry_block, get_symbol_name
from tac.ir.ops import (
    get_attribute,
    get_block_ops,
    get_op_name,
    get_parent_module,
    has_body,
    is_constant,
    is_variable,
    lookup_function,
)
from tac.ir.types import operand_types, result_types, shape_of, type_of
from tac.rewriter.rule import ReportedMatchFailure, Rewriter

_MAX_DEPTH = 8
_TOTAL_OPS = DATA_MOVEMENT_OPS | {
    f"tfl.{name}"
    for name in (
        *COMPARISONS,
        *"abs add add_n arg_max arg_min atan2 average_pool_2d batch_matmul cast ceil conv_2d conv_3d cos cumsum "
        "depthwise_conv_2d dequantize dynamic_update_slice elu embedding_lookup exp fill floor fully_connected gelu "
        "hard_swish l2_normalization leaky_relu log_softmax logical_and logical_not logical_or logistic max_pool_2d "
        "maximum mean minimum mul neg one_hot padv2 prelu quantize reduce_all reduce_any reduce_max reduce_min "
        "reduce_prod relu relu6 relu_0_to_1 relu_n1_to_1 resize_bilinear resize_nearest_neighbor round select "
        "select_v2 sign sin softmax square squared_difference sub sum tanh topk_v2 transpose_conv zeros_like".split(),
    )
}
"""No operand value makes these kernels fail, other than an index."""
_TOTAL_FLOAT_OPS = frozenset({"tfl.log", "tfl.pow", "tfl.rsqrt", "tfl.sqrt"})
_DIVISIONS = frozenset({"tfl.div", "tfl.floor_div", "tfl.floor_mod"})
_INDEX_OPERANDS = {"tfl.embedding_lookup": 0, "tfl.gather": 1, "tfl.gather_nd": 1}


def require_speculatable(branch: ir.Operation, depth: int = 0) -> list[ir.Operation]:
    """The compute ops of `branch` and of the branches nested in it. Raises `ReportedMatchFailure`."""
    compute_ops = []
    for op in get_block_ops(get_entry_block(branch))[:-1]:
        if get_op_name(op) == "tfl.if" and depth < _MAX_DEPTH and not len(op.regions):
            callees = [lookup_function(get_parent_module(op), symbol) for symbol in get_referenced_symbols(op)]
            bodies = [callee for callee in callees if callee is not None and has_body(callee)]
            if len(bodies) == 2:
                compute_ops += [item for body in bodies for item in require_speculatable(body, depth + 1)]
                continue
        reason = _find_speculation_failure(op)
        if not reason and depth and _find_guarded_operand(op):
            reason = "may fail, and is in a nested branch"
        if reason:
            raise ReportedMatchFailure(f"{get_op_name(op)} in '{get_symbol_name(branch)}' {reason}")
        compute_ops += [] if is_constant(op) else [op]
    return compute_ops


def _find_speculation_failure(op: ir.Operation) -> str | None:
    if is_variable(op):
        return "is a variable tensor"
    if is_constant(op):
        return None
    name, tensors = get_op_name(op), (*operand_types(op), *result_types(op))
    is_total = (
        name in _TOTAL_OPS
        or (name in _TOTAL_FLOAT_OPS and tensors[0].element == "f32")
        or (name in _DIVISIONS and not tensors[0].quantization)
    )
    if not is_total:
        return "has side effects, or may fail where the branch is not taken"
    sizes = [op.operands[index] for index in SIZE_OPERANDS.get(name, ()) if index < len(op.operands)]
    if not all(tensor.elements or tensor.dtype == "none" for tensor in tensors) or any(
        get_constant_array(value) is None for value in sizes
    ):
        return "has a dynamic or empty shape"
    return None


def build_speculated_branch(
    build: Rewriter, branch: ir.Operation, operands: list[ir.Value], condition: ir.Value, is_then_branch: bool
) -> list[ir.Value]:
    """A copy of `branch` whose indices are 0 and whose divisors are 1 unless the scalar `condition` selects it."""
    *ops, terminator = get_block_ops(get_entry_block(branch))
    values = dict(zip(get_entry_block(branch).arguments, operands, strict=True))
    for op in ops:
        op_operands = [values[value] for value in op.operands]
        if guard := _find_guarded_operand(op):
            index, safe_value = guard
            choices = (
                op_operands[index],
                build.full(shape_of(op_operands[index]), safe_value, type_of(op_operands[index])),
            )
            op_operands[index] = build.select(condition, *(choices if is_then_branch else choices[::-1]))
        copy = build.copy_op(op, dict(zip(op.operands, op_operands, strict=True)))
        for index, operand in enumerate(op_operands):  # One value can be both a guarded operand and another.
            copy[0].owner.operation.operands[index] = operand
        values.update(zip(op.results, copy, strict=True))
    return [values[value] for value in terminator.operands]


def _find_guarded_operand(op: ir.Operation) -> tuple[int, int] | None:
    """The index of the operand that can make `op` fail, and a value with which it cannot."""
    name = get_op_name(op)
    if name in _DIVISIONS and (name != "tfl.div" or type_of(op.result).element != "f32"):
        divisors = get_constant_array(op.operands[1])
        return None if divisors is not None and (divisors > 0).all() else (1, 1)
    if (index := _INDEX_OPERANDS.get(name)) is not None:
        indices, shape = get_constant_array(op.operands[index]), shape_of(op.operands[1 - index])
        bounds = (
            shape[: shape_of(op.operands[1])[-1]] if name == "tfl.gather_nd" else shape[get_attribute(op, "axis", 0)]
        )
        return None if indices is not None and ((indices >= 0) & (indices < bounds)).all() else (index, 0)
    return None
