"""Data-movement ops: `tfl` ops whose result elements are copies of operand elements."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.ops import get_attribute, get_op_name

DATA_MOVEMENT_OPS = frozenset(
    f"tfl.{name}"
    for name in (
        "batch_to_space_nd broadcast_to concatenation depth_to_space expand_dims gather gather_nd mirror_pad pack pad "
        "reshape reverse_v2 slice space_to_batch_nd space_to_depth split split_v squeeze strided_slice tile transpose "
        "unpack"
    ).split()
)
ZERO_PADDING_OPS = frozenset({"tfl.pad", "tfl.space_to_batch_nd"})
"""The data-movement ops whose results also hold zeros."""

_DATA_OPERANDS = {
    "tfl.concatenation": slice(None),
    "tfl.dynamic_update_slice": slice(2),
    "tfl.maximum": slice(2),
    "tfl.minimum": slice(2),
    "tfl.pack": slice(None),
    "tfl.padv2": slice(0, 3, 2),
    "tfl.select": slice(1, 3),
    "tfl.select_v2": slice(1, 3),
    "tfl.split": slice(1, 2),
}


def has_fused_activation(op: ir.Operation) -> bool:
    return bool(get_attribute(op, "fused_activation_function", "NONE") != "NONE")


def is_data_movement(op: ir.Operation) -> bool:
    return get_op_name(op) in DATA_MOVEMENT_OPS and not has_fused_activation(op)


def get_data_operands(op: ir.Operation) -> list[ir.Value]:
    """The operands that an op's result elements are copied from, as opposed to indices, sizes, axes and conditions."""
    return list(op.operands)[_DATA_OPERANDS.get(get_op_name(op), slice(1))]
