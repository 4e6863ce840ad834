"""Narrowing int64 to int32, and casts."""

from __future__ import annotations

import numpy as np

from tac.analysis.integer_ranges import (
    compute_interval,
    fits_int32,
    get_dtype_interval,
    may_overflow_narrow_cast,
)
from tac.bindings import ir
from tac.ir.builder import COMPARISONS, get_op_attributes
from tac.ir.constants import NUMPY_DTYPES, is_dense_constant
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands, has_fused_activation
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import result_types, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, rule
from tac.rewrites.indices import narrow_indices
from tac.rewrites.traversal import rebuild_backward_slice

_GATHER_OPS = ("tfl.gather", "tfl.gather_nd")
_MODULAR_OPS = (
    *sorted(DATA_MOVEMENT_OPS),
    *(f"tfl.{name}" for name in "add cumsum mul neg padv2 select select_v2 sub sum".split()),
)
"""The low 32 bits of these ops' results depend only on the low 32 bits of their data operands."""
_NARROWABLE_OPS = (
    *_MODULAR_OPS,
    *COMPARISONS,
    *"abs arg_max arg_min div dynamic_update_slice floor_div floor_mod maximum minimum one_hot".split(),
    *("reduce_max", "reduce_min"),
)


def _is_int64(value: ir.Value) -> bool:
    return type_of(value).element == "i64"


def _rebuild_in_int32(op: ir.Operation, build: Rewriter, operands: list[ir.Value], dtype: str) -> list[ir.Value]:
    """`op` on `operands`, with int32 in place of each result of `dtype`."""
    results = [tensor.with_dtype("i32") if tensor.element == dtype else tensor for tensor in result_types(op)]
    return build.ops(get_op_name(op), operands, results, **get_op_attributes(op))


def _cast_to_result_types(op: ir.Operation, build: Rewriter, values: list[ir.Value]) -> list[ir.Value]:
    return [build.cast(value, tensor.element) for value, tensor in zip(values, result_types(op), strict=True)]


def _is_gather_index(op: ir.Operation, operand_index: int) -> bool:
    return operand_index == 1 and get_op_name(op) in _GATHER_OPS


def _narrow_operand(op: ir.Operation, operand_index: int, build: Rewriter) -> ir.Value:
    """An int64 operand as int32. An index that is out of range stays so; any other operand must be proved to fit."""
    value = op.operands[operand_index]
    if not _is_int64(value):
        return value
    if _is_gather_index(op, operand_index):
        return narrow_indices(build, value)
    require(fits_int32(value), f"operand {operand_index} of {get_op_name(op)} may not fit int32")
    return build.cast(value, "i32")


@rule(*_NARROWABLE_OPS)
def narrow_int64(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op on int64 is done on int32 between casts, where its values are proved to fit. Gather indices saturate."""
    require(any(map(_is_int64, (*op.operands, *op.results))), "no operand or result is int64")
    require(all(map(fits_int32, filter(_is_int64, op.results))), "an int64 result may not fit int32")
    if get_op_name(op) == "tfl.floor_mod":  # The processor traps on this remainder.
        dividend, divisor = map(compute_interval, op.operands)
        require(dividend.low > -(2**31) or not divisor.low <= -1 <= divisor.high, "-2^31 mod -1 overflows int32")
    operands = [_narrow_operand(op, index, build) for index in range(len(op.operands))]
    return _cast_to_result_types(op, build, _rebuild_in_int32(op, build, operands, "i64"))


@rule("cast", operand_producers={0: ("cast",)})
def merge_casts(op: ir.Operation, build: Rewriter) -> Replacement:
    """Two casts become one or none, if the first is lossless or the second keeps only bits that the first kept."""
    source = op.operands[0].owner.operands[0]
    elements = [type_of(value).element for value in (source, op.operands[0], op.result)]
    description = " to ".join(elements)
    require(all(element in NUMPY_DTYPES for element in elements), f"casts from {description} are not supported")
    first, middle = NUMPY_DTYPES[elements[0]], NUMPY_DTYPES[elements[1]]
    is_lossless = middle.kind != "f" and np.can_cast(first, middle)
    # A float saturates at the bounds of the type that it is cast to, whereas an integer wraps around.
    is_truncation = elements[1:] == ["i64", "i32"] and (first.kind != "f" or fits_int32(source))
    require(is_lossless or is_truncation, f"casts from {description} may lose more than one cast would")
    return build.cast(source, elements[2])


def _get_modular_operands(value: ir.Value) -> list[ir.Value]:
    """The operands whose low 32 bits determine those of `value`; empty if its producer needs all 64."""
    op = get_producer(value)
    if op is None or get_op_name(op) not in _MODULAR_OPS or has_fused_activation(op):
        return []
    return list(op.operands) if get_op_name(op) in ("tfl.add", "tfl.mul", "tfl.sub") else get_data_operands(op)


@rule("cast")
def narrow_before_cast(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `cast` from int64 to int32 moves in front of all the arithmetic and data movement that feeds it."""
    source, target = type_of(op.operands[0]).element, type_of(op.result).element
    require((source, target) == ("i64", "i32"), f"the cast is from {source} to {target}, not from i64 to i32")
    require(_get_modular_operands(op.operands[0]), "the producer of operand 0 needs all 64 bits")

    def rebuild(producer: ir.Operation, narrowed: dict[ir.Value, ir.Value]) -> list[ir.Value]:
        data_operands = _get_modular_operands(producer.results[0])
        operands = [
            narrowed[value]
            if value in data_operands and not _is_gather_index(producer, index)
            else _narrow_operand(producer, index, build)
            for index, value in enumerate(producer.operands)
        ]
        return _rebuild_in_int32(producer, build, operands, "i64")

    return rebuild_backward_slice(op.operands[0], _get_modular_operands, lambda leaf: build.cast(leaf, "i32"), rebuild)


@rule("cast")
def reduce_range_before_cast(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `cast` to 8 or 16 bits gets an operand that fits: a float is clamped, and an integer wrapped by `floor_mod`."""
    value, source, target = op.operands[0], type_of(op.operands[0]), type_of(op.result).element
    require(may_overflow_narrow_cast(op), f"the cast from {source.element} to {target} cannot overflow 8 or 16 bits")
    require(source.shape is not None, "operand 0 is unranked")
    low, high = get_dtype_interval(target)
    if source.element == "f32":  # In this order NaN becomes `high`, as it does in the CPU kernel.
        return build.cast(build.binary("maximum", build.binary("minimum", value, high), low), target)
    require(get_dtype_interval(source.element).is_finite, f"operand 0 is {source.element}, not f32 or an integer")
    value = build.cast(value, "i32")
    if low:
        value = build.binary("add", value, -low)
    value = build.binary("floor_mod", value, high - low + 1)
    return build.cast(build.binary("add", value, low) if low else value, target)


@rule(*sorted(DATA_MOVEMENT_OPS), "arg_max", "arg_min")
def booleans_as_integers(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op that rearranges or ranks booleans does so on int32, between casts."""
    data_operands = get_data_operands(op)
    element = type_of(data_operands[0]).element
    require(element == "i1", f"the data operands are {element}, not i1")
    build.spend(sum(4 * type_of(value).size_bytes for value in data_operands if is_dense_constant(value)))
    operands = [build.cast(value, "i32") if type_of(value).element == "i1" else value for value in op.operands]
    return _cast_to_result_types(op, build, _rebuild_in_int32(op, build, operands, "i1"))


@rule("mean", "sum", "reduce_all", "reduce_any", "reduce_max", "reduce_min", "reduce_prod", "arg_max", "cumsum")
def narrow_axes(op: ir.Operation, build: Rewriter) -> Replacement:
    """Constant int64 axes become int32."""
    value, axes = op.operands
    require(_is_int64(axes) and is_dense_constant(axes), "operand 1 is not an int64 constant")
    return build.like(op, [value, _narrow_operand(op, 1, build)], type_of(op.result))
