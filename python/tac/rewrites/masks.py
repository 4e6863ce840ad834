"""Attention masks hide scores behind a huge negative number, which gives NaN wherever it is or becomes infinite.

The GPU keeps a sum of -inf where the CPU clamps it, and in fp16 any number beyond 65504 is infinite. No rule here
changes a result that is finite in f32. Each has a predicate, which a device can use to declare a known defect.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import Enum, auto
from itertools import permutations

import numpy as np

from tac.bindings import ir
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands
from tac.ir.matchers import get_activation, get_real_constant, get_scalar, skip_reshapes
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, rule
from tac.rewrites.folding import find_constant_sources
from tac.support.arrays import FP16_MAX, Array

_F32_LOWEST = float(np.finfo(np.float32).min)
_SELECTS = ("tfl.select", "tfl.select_v2")
_ARITHMETIC = ("tfl.add", "tfl.div", "tfl.maximum", "tfl.minimum", "tfl.mul", "tfl.neg", "tfl.sub")
_MAX_SUM_DEPTH = 4
"""Of the search for masks that overflow when added. A deeper one is still covered by the softmax's guard."""


class _MaskKind(Enum):
    COMPUTED = auto()
    """A number beyond fp16's range, at positions that depend on the inputs or in a whole constant row."""
    CONSTANT = auto()
    """The same at fixed positions, which leave each row a visible score."""
    INPUT = auto()
    """A model input, which may hold such numbers."""
    PRODUCT = auto()
    """No mask: the result of a matrix product."""


def _find_computing_op(value: ir.Value) -> ir.Operation | None:
    """The producer of the value, looking through data movement. None for an input or a constant."""
    op = get_producer(value)
    while op is not None and get_op_name(op) in DATA_MOVEMENT_OPS:
        op = get_producer(op.operands[get_op_name(op) == "tfl.split"])
    return op if op is not None and len(op.operands) else None


def _is_computed_select(op: ir.Operation | None) -> bool:
    return op is not None and get_op_name(op) in _SELECTS and not find_constant_sources(op.operands[0])


def _get_constant_branches(op: ir.Operation | None) -> list[Array]:
    """Of a select whose condition is computed."""
    if op is None or get_op_name(op) not in _SELECTS:
        return []
    arrays = [array for array in map(get_real_constant, get_data_operands(op)) if array is not None]
    return arrays if arrays and _is_computed_select(op) else []


def _is_static_f32(value: ir.Value) -> bool:
    return type_of(value).element == "f32" and type_of(value).is_static


def _is_infinite_mask(value: ir.Value) -> bool:
    return any(np.isneginf(array).any() for array in _get_constant_branches(_find_computing_op(value)))


def _adds_infinite_mask(op: ir.Operation) -> bool:
    return any(map(_is_infinite_mask, op.operands)) and type_of(op.result).element == "f32"


@rule("add")
def clamp_infinite_mask(op: ir.Operation, build: Rewriter) -> Replacement:
    """A computed mask of -inf becomes the lowest finite number before it is added, as the CPU's sum does."""
    require(_adds_infinite_mask(op), "no operand is a computed mask of -inf")
    require(all(type_of(value).shape is not None for value in op.operands), "an operand is unranked")
    operands = [
        build.binary("maximum", value, _F32_LOWEST) if _is_infinite_mask(value) else value for value in op.operands
    ]
    return build.like(op, operands, type_of(op.result))


def _can_be_near_lowest(value: ir.Value, depth: int = _MAX_SUM_DEPTH) -> bool:
    source = _find_computing_op(value)
    if source is not None and get_op_name(source) in ("tfl.add", "tfl.maximum"):
        return depth > 0 and any(_can_be_near_lowest(term, depth - 1) for term in source.operands)
    arrays = _get_constant_branches(source) if source is not None else [get_real_constant(value)]
    return any(array is not None and (array < _F32_LOWEST / 2).any() for array in arrays)


def _sums_masks(op: ir.Operation) -> bool:
    """Whether an `add` joins two masks whose sum overflows f32, one of them computed, and no `maximum` follows."""
    return (
        any(
            _find_computing_op(mask) is not None and _can_be_near_lowest(mask, 1) and _can_be_near_lowest(other)
            for mask, other in permutations(op.operands, 2)
        )
        and _is_static_f32(op.result)
        and not all(get_op_name(user) == "tfl.maximum" for user in get_users(op.result))
    )


@rule("add")
def clamp_sum_of_masks(op: ir.Operation, build: Rewriter) -> Replacement:
    """The sum of two masks stops at the lowest finite number, as it does on the CPU."""
    require(_sums_masks(op), "the operands are not two masks whose sum overflows")
    return build.binary("maximum", build.like(op, list(op.operands), type_of(op.result)), _F32_LOWEST)


def produces_infinite_mask(op: ir.Operation) -> bool:
    """Whether an `add` needs one of the two rules above. It does not if only a softmax's guard reads it."""
    sources = map(_find_computing_op, op.operands)
    if not any(source is not None and get_op_name(source) in (*_SELECTS, "tfl.maximum") for source in sources):
        return False
    is_guarded = any(_is_row_guard(user) for user in get_users(op.result)) and all(
        _is_row_guard(user) or get_op_name(user) == "tfl.reduce_max" for user in get_users(op.result)
    )
    return not is_guarded and (_adds_infinite_mask(op) or _sums_masks(op))


def _is_huge_factor(value: ir.Value) -> bool:
    """Whether an f32 constant is filled with one number that is finite, but infinite in fp16."""
    array = get_real_constant(value)
    first = float(array.flat[0]) if array is not None and array.size else 0.0
    return FP16_MAX < abs(first) < math.inf and bool(np.all(array == first))


def scales_beyond_fp16(op: ir.Operation) -> bool:
    """Whether a `mul` is like `(1 - mask) * -1e9`, and no select guards it."""
    return (
        sum(map(_is_huge_factor, op.operands)) == 1
        and _is_static_f32(op.result)
        and not all(get_op_name(user) in _SELECTS for user in get_users(op.result))
    )


@rule("mul")
def keep_zeros_of_mask(op: ir.Operation, build: Rewriter) -> Replacement:
    """`x * c`, where `c` is infinite in fp16, becomes `select(x == 0, 0, x * c)`."""
    require(scales_beyond_fp16(op), "no operand is an unguarded factor beyond fp16's range")
    result, (value,) = type_of(op.result), [value for value in op.operands if not _is_huge_factor(value)]
    is_zero = build.binary("equal", build.broadcast(value, result.shape or ()), 0)
    return build.select(is_zero, build.full((), 0, result), build.like(op, list(op.operands), result))


def _is_row_guard(op: ir.Operation) -> bool:
    """Whether the op is the `maximum` that `floor_masked_scores` builds."""
    if get_op_name(op) != "tfl.maximum":
        return False
    for index, name in ((1, "tfl.select_v2"), (0, "tfl.less_equal")):
        producer = _find_computing_op(op.operands[index])
        if producer is None or get_op_name(producer) != name:
            return False
        op = producer
    return get_scalar(op.operands[1]) == _F32_LOWEST


def _find_mask_kinds(value: ir.Value, is_added: bool = False) -> set[_MaskKind]:
    """What reaches the value through elementwise arithmetic, selects and data movement."""
    kinds: set[_MaskKind] = set()
    pending, visited = [(value, is_added)], {value}
    while pending:
        current, is_added = pending.pop()
        op = get_producer(current)
        name = "" if op is None else get_op_name(op)
        if op is None:
            kinds.add(_MaskKind.INPUT)
        elif name == "tfl.batch_matmul":
            kinds.add(_MaskKind.PRODUCT)
        elif (name in _ARITHMETIC or name in _SELECTS or name in DATA_MOVEMENT_OPS) and not _is_row_guard(op):
            is_added |= name in ("tfl.add", "tfl.sub")
            for operand in op.operands if name in _ARITHMETIC else get_data_operands(op):
                if (array := get_real_constant(operand)) is not None:
                    kinds.update(_classify_constant(op, array, is_added))
                elif operand not in visited and type_of(operand).element == "f32":
                    visited.add(operand)
                    pending.append((operand, is_added))
    return kinds


def _classify_constant(user: ir.Operation, array: Array, is_added: bool) -> Iterator[_MaskKind]:
    name = get_op_name(user)
    # An infinity that no sum clamps gives NaN on the CPU too.
    is_huge = (np.abs(array) > FP16_MAX) & (np.isfinite(array) | is_added)
    if is_huge.any() and name not in ("tfl.div", "tfl.maximum", "tfl.minimum"):
        if name in _SELECTS:
            is_computed = _is_computed_select(user)
        else:
            is_computed = name == "tfl.mul" or bool(np.atleast_1d(is_huge).all(-1).any())
        yield _MaskKind.COMPUTED if is_computed else _MaskKind.CONSTANT


def _can_guard(softmax: ir.Operation) -> bool:
    return _is_static_f32(softmax.result) and bool(shape_of(softmax.result)) and get_attribute(softmax, "beta", 0) > 0


def can_mask_row_beyond_fp16(softmax: ir.Operation) -> bool:
    """Whether a mask in the model can make a whole row of the softmax's input infinite in fp16."""
    return _MaskKind.COMPUTED in _find_mask_kinds(softmax.operands[0]) and _can_guard(softmax)


def _adds_input_to_product(value: ir.Value) -> bool:
    op = get_producer(skip_reshapes(value))
    if op is None or get_op_name(op) != "tfl.add":
        return False
    return {frozenset(_find_mask_kinds(term)) for term in op.operands} == {
        frozenset([_MaskKind.INPUT]),
        frozenset([_MaskKind.PRODUCT]),
    }


def _build_mask(build: Rewriter, scores: ir.Value) -> ir.Value:
    """The smallest tensor that is at f32's lowest value in a whole row only where `scores` is."""

    def has_mask(value: ir.Value) -> bool:
        array = get_real_constant(value)
        return (
            bool(_find_mask_kinds(value, is_added=True) - {_MaskKind.PRODUCT})
            if array is None
            else bool((array < -FP16_MAX).any())
        )

    while (op := get_producer(scores)) is not None and get_op_name(op) == "tfl.add" and get_activation(op) == "NONE":
        masks = list(filter(has_mask, op.operands))
        if len(masks) != 1 or get_real_constant(masks[0]) is not None or not shape_of(masks[0]):
            break
        (scores,) = masks
    if op is not None and get_op_name(op) == "tfl.select_v2" and shape_of(op.operands[0])[-1:] == shape_of(scores)[-1:]:
        branches = [value if has_mask(value) else build.full((), 0, type_of(value)) for value in get_data_operands(op)]
        if not any(map(shape_of, branches)) and branches != get_data_operands(op):
            return build.select(op.operands[0], *branches)
    return scores


@rule("softmax")
def floor_masked_scores(op: ir.Operation, build: Rewriter) -> Replacement:
    """A row of scores that is all masked becomes a row of zeros, so that its softmax is uniform in fp16 as in f32."""
    scores = op.operands[0]
    is_masked = can_mask_row_beyond_fp16(op) or (_can_guard(op) and _adds_input_to_product(scores))
    require(is_masked, "no mask can make a whole row of operand 0 infinite in fp16")
    mask = _build_mask(build, scores)
    # In fp16 the bound is -inf, and so is every mask value beyond 65504.
    is_row_masked = build.binary("less_equal", build.reduce("reduce_max", mask, [len(shape_of(mask)) - 1]), _F32_LOWEST)
    # All layers share the small select, and `maximum` runs inside the kernel that computes the scores.
    floor = build.select(is_row_masked, *(build.full((), number, type_of(scores)) for number in (0, _F32_LOWEST)))
    guarded = build.binary("maximum", scores, build.with_rank(floor, len(shape_of(scores))))
    return build.like(op, [guarded], type_of(op.result))
