"""Known defects of the GPU's kernel fusion, which depend on the ops around a `split`.

An elementwise op runs inside the kernel that produces its operand. If that kernel has several results and the op
reads another of them, the shader reads a tensor that it also writes, and fails.

A concatenation of all the results of a split is removed along with it, whatever their order and its axis.
"""

from __future__ import annotations

from tac.bindings import ir
from tac.hardware.ml_drift_kernels import get_linked_operand_index
from tac.ir.data_movement import get_data_operands
from tac.ir.gpu_layout import get_gpu_shape
from tac.ir.identity import OpSet
from tac.ir.ops import get_op_name, get_producer, get_users, is_constant, is_used
from tac.ir.types import shape_of
from tac.rewrites.arithmetic import COMMUTATIVE
from tac.rewrites.broadcasting import BINARY, UNARY
from tac.target.legality import Hazard

_SPLITS = ("tfl.split", "tfl.split_v", "tfl.unpack")
_CONCATS = ("tfl.concatenation", "tfl.pack")
_BINARY_OPS = frozenset(f"tfl.{name}" for name in BINARY)
_ELEMENTWISE_OPS = _BINARY_OPS | {f"tfl.{name}" for name in (*UNARY, "prelu")}
_MIN_RESULTS_PER_KERNEL = 4
_MAX_FUSED_OPS = 32
_DEFECT = Hazard(
    "an elementwise op of two results of one split is fused into that split, whose shader then fails", "linked_split"
)
_CONCAT_DEFECT = Hazard(
    "a concatenation that rearranges all the results of one split is removed as an identity", "removed_split"
)


def find_linked_split_defect(op: ir.Operation) -> Hazard | None:
    """Both the split and its user have the defect, so that a rewrite can create neither."""
    name = get_op_name(op)
    if name in _SPLITS:
        users = [user for result in op.results for user in _get_users_through_views(result)]
        if any(map(_rearranges_split, OpSet(users))):
            return _CONCAT_DEFECT
        return _DEFECT if any(get_op_name(user) in _BINARY_OPS and _reads_own_kernel(user) for user in users) else None
    if name in _CONCATS:
        return _CONCAT_DEFECT if _rearranges_split(op) else None
    return _DEFECT if name in _BINARY_OPS and _reads_own_kernel(op) else None


def _rearranges_split(op: ir.Operation) -> bool:
    """Whether `op` joins all the used results of one split, and nothing else, into other than the split's operand."""
    matches = [_match_split_result(value) for value in op.operands] if get_op_name(op) in _CONCATS else []
    if not matches or not matches[0]:
        return False
    split = matches[0][0]
    indices = [match[1] for match in matches if match and match[0] == split]
    used_indices = {index for index, result in enumerate(split.results) if is_used(result)}
    if len(indices) < len(matches) or set(indices) != used_indices:
        return False
    return indices != list(range(len(split.results))) or shape_of(op.result) != shape_of(get_data_operands(split)[0])


def _is_view(op: ir.Operation) -> bool:
    """Whether the op is a `reshape` that the accelerator drops."""
    return get_op_name(op) == "tfl.reshape" and (
        get_gpu_shape(shape_of(op.operands[0])) == get_gpu_shape(shape_of(op.result))
    )


def _get_users_through_views(value: ir.Value) -> list[ir.Operation]:
    users = get_users(value)
    return [*users, *(user for view in filter(_is_view, users) for user in get_users(view.result))]


def _reads_own_kernel(op: ir.Operation) -> bool:
    if len(op.operands) != 2:
        return False
    left, right = op.operands
    matches = _match_split_result(left), _match_split_result(right)
    if not any(matches):
        return False
    orders = [(left, right)]
    if get_op_name(op).removeprefix("tfl.") in COMMUTATIVE:
        orders.append((right, left))
    if all(matches) and (index := get_linked_operand_index(op)) is not None:
        orders = [(op.operands[index], op.operands[1 - index])]  # Neither is computed later, so the order decides.
    return any(_is_fused_with_sibling(op, value, other) for value, other in orders)


def _match_split_result(value: ir.Value) -> tuple[ir.Operation, int] | None:
    """The split, and the index of the result, that `value` is or is a view of."""
    while (op := get_producer(value)) is not None and _is_view(op):
        value = op.operands[0]
    return (op, ir.OpResult(value).result_number) if op is not None and get_op_name(op) in _SPLITS else None


def _is_fused_with_sibling(op: ir.Operation, value: ir.Value, other: ir.Value) -> bool:
    """Whether `other` is a result of a split, and `value` an elementwise function of an earlier first result.

    A function that also depends on a later result runs after that kernel, or has the defect itself.
    """
    if (match := _match_split_result(other)) is None:
        return False
    (split, other_index), indices = match, [-1]
    pending, fused = [value], OpSet([op])
    while pending and len(fused) < _MAX_FUSED_OPS:
        current = pending.pop()
        producer = get_producer(current)
        if producer is None or is_constant(producer) or not all(use.owner.operation in fused for use in current.uses):
            continue
        if producer == split:
            indices.append(ir.OpResult(current).result_number)
        elif producer not in fused and (get_op_name(producer) in _ELEMENTWISE_OPS or _is_view(producer)):
            fused.add(producer)
            pending += producer.operands
    # A wider split is a chain of kernels, each of which reads the last result of the one before. Widths vary by GPU.
    index, is_chained = max(indices), len(split.results) > _MIN_RESULTS_PER_KERNEL
    is_first = index == 0 or (is_chained and index >= _MIN_RESULTS_PER_KERNEL - 1)
    return bool(pending) or (is_first and index < other_index)
