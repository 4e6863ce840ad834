"""Known defects of the GPU's graph transformations, which depend on the partition.

The accelerator merges a pad, a constant scale or a constant offset with an adjacent layer, if the tensor between them
has one user in the partition. It does so even if that tensor is an output of the partition, and then never writes it.
It merges a sum of two tensors with a reduction in the same way, and an extremum then starts from only the first term.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tac.bindings import ir
from tac.ir.data_movement import has_fused_activation
from tac.ir.gpu_layout import get_gpu_shape
from tac.ir.identity import OpMap, OpSet
from tac.ir.matchers import RESHAPES, is_constant_operand
from tac.ir.ops import get_op_name, get_producer, get_users, has_one_use
from tac.ir.types import shape_of, type_of
from tac.target.legality import Hazard

_LAYERS = tuple(
    f"tfl.{name}" for name in "batch_matmul conv_2d depthwise_conv_2d fully_connected transpose_conv".split()
)
_ARITHMETIC = ("tfl.add", "tfl.mul")
_EXTREMA = ("tfl.reduce_max", "tfl.reduce_min")
_REDUCTIONS = (*_EXTREMA, "tfl.mean", "tfl.reduce_prod", "tfl.sum")
_PADS = ("tfl.pad", "tfl.padv2")
_PAD_ABSORBERS = ("tfl.add", "tfl.average_pool_2d", "tfl.max_pool_2d")
"""Besides layers."""
_MERGEABLE_PRODUCERS = frozenset((*_LAYERS, *_ARITHMETIC, *_PADS))
_DEFECT = Hazard(
    "the op is merged with its operand's producer, so that tensor is 0 as a model output or on the CPU", "merged_output"
)
_EXTREMUM_DEFECT = Hazard("the op is merged with the sum before it, and then misses a term of that", "merged_extremum")


def find_merged_output_defects(partition: Sequence[ir.Operation]) -> OpMap[Hazard]:
    """The ops of `partition` that are merged with the producer of one of its outputs, or wrongly with a sum."""
    members, defects = OpSet(partition), OpMap[Hazard]()
    for op in partition:
        if get_op_name(op) in ("tfl.add", "tfl.add_n") and (reduction := _find_merged_reduction(op, members)):
            if get_op_name(reduction) in _EXTREMA:
                defects[reduction] = _EXTREMUM_DEFECT
            elif not has_one_use(op.result):
                defects[reduction] = _DEFECT
        if get_op_name(op) not in _MERGEABLE_PRODUCERS or has_one_use(result := op.results[0]):
            continue
        user = _get_only_user(result, members)
        if user is not None and type_of(result).element == "f32" and _is_merged(op, user, members):
            defects[user] = _DEFECT
    return defects


def _find_merged_reduction(total: ir.Operation, members: OpSet) -> ir.Operation | None:
    """The reduction that is the only user of `total`, if that adds two different non-constant tensors of one shape."""
    user = _get_only_user(total.result, members)
    while user is not None and _is_identity(user):
        user = _get_only_user(user.result, members)
    if user is None or get_op_name(user) not in _REDUCTIONS or has_fused_activation(total):
        return None
    terms = set(total.operands)
    is_plain = len(terms) > 1 and len(set(map(shape_of, terms))) == 1 and not type_of(total.result).quantization
    return user if is_plain and not any(map(is_constant_operand, terms)) else None


def _get_only_user(value: ir.Value, members: OpSet) -> ir.Operation | None:
    users = [user for user in get_users(value) if user in members]
    return users[0] if len(users) == 1 else None


def _is_layer(op: ir.Operation) -> bool:
    """A dynamic-range layer, or one with non-constant weights, is never merged."""
    return get_op_name(op) in _LAYERS and is_constant_operand(op.operands[1]) and type_of(op.operands[1]).dtype == "f32"


def _is_affine(op: ir.Operation) -> bool:
    """Whether `op` adds, or multiplies by, a constant scalar or a constant with one element for each channel."""
    shapes = [shape_of(value) for value in op.operands if get_op_name(op) in _ARITHMETIC and is_constant_operand(value)]
    return any(math.prod(shape[:-1]) == 1 for shape in shapes)


def _is_identity(op: ir.Operation) -> bool:
    """Whether the accelerator removes `op`, which keeps the layout."""
    is_view = get_op_name(op) in (*RESHAPES, "tfl.slice", "tfl.strided_slice")
    if not is_view or not type_of(op.operands[0]).elements or not type_of(op.result).elements:
        return False
    return get_gpu_shape(shape_of(op.operands[0])) == get_gpu_shape(shape_of(op.result))


def _is_merged(producer: ir.Operation, user: ir.Operation | None, members: OpSet) -> bool:
    """Merges cascade, so a chain of scales, offsets and pads counts if a layer is at either end."""
    is_pad = get_op_name(producer) in _PADS
    if has_fused_activation(producer):
        return False
    while user is not None and _is_identity(user):
        user = _get_only_user(user.result, members)
    if user is not None and _is_affine(user) and _follows_layer(producer, members):
        return True
    if not is_pad and not _is_affine(producer):
        return False
    while user is not None and not _is_layer(user) and not (is_pad and get_op_name(user) in _PAD_ABSORBERS):
        is_mergeable = _is_affine(user) or _is_identity(user) or get_op_name(user) in _PADS
        user = _get_only_user(user.result, members) if is_mergeable and not has_fused_activation(user) else None
    return user is not None


def _follows_layer(op: ir.Operation | None, members: OpSet) -> bool:
    """Whether `op` is a layer, or a scale or an offset that may be merged into a preceding one."""
    while op is not None and op in members and not has_fused_activation(op):
        if not _is_affine(op) and not _is_identity(op):
            return _is_layer(op)
        op = get_producer(op.operands[is_constant_operand(op.operands[0])])
    return False
