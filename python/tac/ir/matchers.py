"""Matchers for the `tfl` idioms that several analyses and rules look for."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.builder import get_dequantized_constant
from tac.ir.constants import dequantize_array, get_constant_array, get_constant_ints, is_dense_constant
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import type_of
from tac.support.arrays import Array

RESHAPES = ("tfl.reshape", "tfl.squeeze", "tfl.expand_dims")
SUMS = ("tfl.mean", "tfl.sum")
_POWERS = {"tfl.square": 2, "tfl.sqrt": 0.5, "tfl.rsqrt": -0.5}


def get_real_constant(value: ir.Value) -> Array | None:
    """The elements of an f32 constant, or of a dequantized fp16 or quantized one."""
    if type_of(value).element != "f32":
        return None
    stored = get_dequantized_constant(value)
    array = get_constant_array(value if stored is None else stored)
    return array if stored is None or array is None else dequantize_array(array, type_of(stored))


def is_constant_operand(value: ir.Value) -> bool:
    """Whether `value` is a dense constant or a dequantized one, whose reshapes and transposes the builder folds."""
    return is_dense_constant(value) or get_dequantized_constant(value) is not None


def get_activation(op: ir.Operation) -> str:
    return str(get_attribute(op, "fused_activation_function", "NONE"))


def get_reduced_axes(op: ir.Operation) -> tuple[int, ...] | None:
    axes, rank = get_constant_ints(op.operands[1]), type_of(op.operands[0]).rank
    return tuple(sorted({axis % rank for axis in axes})) if axes and rank else None


def get_scalar(value: ir.Value) -> float | None:
    """The value of a float constant with one element."""
    array = get_real_constant(value) if type_of(value).elements == 1 else None
    return None if array is None else float(array.item())


def get_power(op: ir.Operation) -> float | None:
    """The exponent of an op that raises operand 0 to a constant power. None if a fused activation clamps it."""
    name = get_op_name(op)
    if name == "tfl.mul":
        return 2 if op.operands[0] == op.operands[1] and get_activation(op) in ("NONE", "RELU") else None
    return get_scalar(op.operands[1]) if name == "tfl.pow" else _POWERS.get(name)


def match_producer(value: ir.Value | None, name: str) -> ir.Operation | None:
    """The producer of `value`, if its op name is `name` and it has no fused activation."""
    op = None if value is None else get_producer(value)
    return op if op is not None and get_op_name(op) == name and get_activation(op) == "NONE" else None


def skip_reshapes(value: ir.Value) -> ir.Value:
    while (op := get_producer(value)) is not None and get_op_name(op) in RESHAPES:
        value = op.operands[0]
    return value
