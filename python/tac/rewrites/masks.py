"""Attention masks hide scores behind a huge negative number, which gives NaN wherever it is or becomes infinite.

The GPU keeps a sum of -inf where the CPU clamps it, and in fp16 any number beyond 65504 is infinite. Its softmax
keeps a running maximum, so a row that starts with four infinite scores is NaN, even if later ones are visible. No rule
here changes a result that is finite in f32. Each has a predicate, which a device can use to declare a known defect.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import Enum, auto
from itertools import permutations, takewhile

import numpy as np

from tac.analysis.evaluation import evaluate_op
from tac.bindings import ir
from tac.ir.constants import get_constant_array
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands
from tac.ir.matchers import RESHAPES, get_real_constant, get_scalar, skip_reshapes
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, rule
from tac.rewrites.folding import find_constant_sources
from tac.support.arrays import FP16_MAX, Array

_F32_LOWEST = float(np.finfo(np.float32).min)
_SELECTS = ("tfl.select", "tfl.select_v2")
_ARITHMETIC = ("tfl.add", "tfl.div", "tfl.maximum", "tfl.minimum", "tfl.mul", "tfl.neg", "tfl.sub")
_MASK_COMBINING_OPS = ("tfl.add", "tfl.logical_and", "tfl.logical_not", "tfl.logical_or")
_MAX_SUM_DEPTH = 4
"""Of the search for masks that overflow when added. A deeper one is still covered by the softmax's guard."""
_FIRST_SLICE = np.s_[..., :4]
"""The scores from which the GPU's softmax takes its first maximum."""
_ZERO_IN_FP16 = 2.0**-30


class _MaskKind(Enum):
    COMPUTED = auto()
    """A number beyond fp16's range, at positions that depend on the inputs or at the start of a constant row."""
    CONSTANT = auto()
    """The same at fixed positions, which leave each row a visible score at its start."""
    UNCLAMPED = auto()
    """A mask of -inf that no sum clamps and that may hide a whole row, which then is NaN on the CPU too."""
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


def _hides_row_start(is_hidden: Array) -> bool:
    return bool(np.atleast_1d(is_hidden)[_FIRST_SLICE].all(-1).any())


def _is_infinite_mask(value: ir.Value) -> bool:
    if (array := get_real_constant(value)) is not None:
        return _hides_row_start(np.isneginf(np.atleast_1d(array)[_FIRST_SLICE]))
    return any(np.isneginf(array).any() for array in _get_constant_branches(_find_computing_op(value)))


def _adds_infinite_mask(op: ir.Operation) -> bool:
    return any(map(_is_infinite_mask, op.operands)) and type_of(op.result).element == "f32"


def _clamp_mask(build: Rewriter, mask: ir.Value) -> ir.Value:
    if (array := get_real_constant(mask)) is None:
        return build.binary("maximum", mask, _F32_LOWEST)
    build.reserve_copy(mask)
    return build.constant(np.asarray(np.maximum(array, _F32_LOWEST), np.float32))


@rule("add")
def clamp_infinite_mask(op: ir.Operation, build: Rewriter) -> Replacement:
    """A mask of -inf becomes the lowest finite number before it is added, as the CPU's sum does."""
    require(_adds_infinite_mask(op), "no operand is a computed mask of -inf")
    require(all(type_of(value).shape is not None for value in op.operands), "an operand is unranked")
    operands = [_clamp_mask(build, value) if _is_infinite_mask(value) else value for value in op.operands]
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
    may_add_mask = any(source is not None and get_op_name(source) in (*_SELECTS, "tfl.maximum") for source in sources)
    if not (_adds_infinite_mask(op) or (may_add_mask and _sums_masks(op))):
        return False
    users = get_users(op.result)
    return not (any(map(_is_guard, users)) and all(_is_guard(user) or _is_floor_source(user) for user in users))


def _overflows_fp16(value: ir.Value) -> bool:
    """Whether an f32 constant is filled with one number that is finite, but infinite in fp16."""
    array = get_real_constant(value)
    first = float(array.flat[0]) if array is not None and array.size else 0.0
    return FP16_MAX < abs(first) < math.inf and bool(np.all(array == first))


def scales_beyond_fp16(op: ir.Operation) -> bool:
    """Whether a `mul` is like `(1 - mask) * -1e9`, and no select guards it."""
    return (
        sum(map(_overflows_fp16, op.operands)) == 1
        and _is_static_f32(op.result)
        and not all(get_op_name(user) in _SELECTS for user in get_users(op.result))
    )


@rule("mul")
def keep_zeros_of_mask(op: ir.Operation, build: Rewriter) -> Replacement:
    """`x * c`, where `c` is infinite in fp16, becomes `select(x == 0, 0, x * c)`."""
    require(scales_beyond_fp16(op), "no operand is an unguarded factor beyond fp16's range")
    result, (value,) = type_of(op.result), [value for value in op.operands if not _overflows_fp16(value)]
    is_zero = build.binary("equal", build.broadcast(value, result.shape or ()), 0)
    return build.select(is_zero, build.full((), 0, result), build.like(op, list(op.operands), result))


def _is_floor(op: ir.Operation | None) -> bool:
    """Whether the op is the select that `_build_floor` builds."""
    comparison = _find_computing_op(op.operands[0]) if op is not None and get_op_name(op) in _SELECTS else None
    is_comparison = comparison is not None and get_op_name(comparison) == "tfl.greater_equal"
    return comparison is not None and is_comparison and get_scalar(comparison.operands[1]) == _ZERO_IN_FP16


def _is_floor_source(op: ir.Operation) -> bool:
    return get_op_name(op) == "tfl.slice" and type_of(op.result).elements == 1


def _is_guard(op: ir.Operation) -> bool:
    """Whether the op is the `maximum` that `floor_masked_scores` builds."""
    return get_op_name(op) == "tfl.maximum" and _is_floor(_find_computing_op(op.operands[1]))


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
        elif (name in _ARITHMETIC or name in _SELECTS or name in DATA_MOVEMENT_OPS) and not _is_guard(op):
            is_added |= name in ("tfl.add", "tfl.sub")
            for operand in op.operands if name in _ARITHMETIC else get_data_operands(op):
                if (array := get_real_constant(operand)) is not None:
                    kinds.update(_classify_constant(op, operand, array, is_added))
                elif operand not in visited and type_of(operand).element == "f32":
                    visited.add(operand)
                    pending.append((operand, is_added))
    return kinds


def _evaluate_condition(select: ir.Operation) -> Array | None:
    """None unless it is constant, and broadcasts as in NumPy: a vector condition of `select` chooses along axis 0."""
    condition, producer = select.operands[0], get_producer(select.operands[0])
    is_vector_form = get_op_name(select) == "tfl.select" and shape_of(condition) != shape_of(select.result)
    if producer is None or is_vector_form or not find_constant_sources(condition):
        return None
    array = get_constant_array(condition)
    return next(iter(evaluate_op(producer, {}) or ()), None) if array is None else array


def _classify_constant(user: ir.Operation, value: ir.Value, array: Array, is_added: bool) -> Iterator[_MaskKind]:
    name = get_op_name(user)
    is_hidden = (np.abs(array) > FP16_MAX) & (np.isfinite(array) | is_added | (array < 0))
    if not is_hidden.any() or name in ("tfl.div", "tfl.maximum", "tfl.minimum"):
        return
    condition = _evaluate_condition(user) if name in _SELECTS else None
    if condition is not None:
        is_hidden = is_hidden & (condition == (user.operands[1] == value))
    is_computed = name == "tfl.mul" or (name in _SELECTS and condition is None)
    yield _MaskKind.COMPUTED if is_computed or _hides_row_start(is_hidden) else _MaskKind.CONSTANT
    if not is_added and np.isinf(array).any() and (is_computed or np.atleast_1d(is_hidden).all(-1).any()):
        yield _MaskKind.UNCLAMPED


def _can_guard(softmax: ir.Operation) -> bool:
    return _is_static_f32(softmax.result) and bool(shape_of(softmax.result)) and get_attribute(softmax, "beta", 0) > 0


def can_mask_row_beyond_fp16(softmax: ir.Operation) -> bool:
    """Whether a mask in the model can make the start of a row of the softmax's input infinite in fp16."""
    return _MaskKind.COMPUTED in _find_mask_kinds(softmax.operands[0]) and _can_guard(softmax)


def _adds_input_to_product(value: ir.Value) -> bool:
    op = get_producer(skip_reshapes(value))
    if op is None or get_op_name(op) != "tfl.add":
        return False
    return {frozenset(_find_mask_kinds(term)) for term in op.operands} == {
        frozenset([_MaskKind.INPUT]),
        frozenset([_MaskKind.PRODUCT]),
    }


def _find_mask(scores: ir.Value) -> ir.Value:
    """The first computed mask or condition that hides `scores`, or else `scores`, at the cost of a dispatch."""
    op = get_producer(scores)
    name = "" if op is None else get_op_name(op)
    if op is not None and name in (*_SELECTS, *_MASK_COMBINING_OPS, *RESHAPES):
        for value in op.operands if name in _MASK_COMBINING_OPS else [op.operands[0]]:
            is_computed = type_of(value).is_static and shape_of(value) and not find_constant_sources(value)
            if is_computed and (type_of(value).dtype == "i1" or _find_mask_kinds(value, True) - {_MaskKind.PRODUCT}):
                return _find_mask(value)
    return scores


def _build_floor(build: Rewriter, softmax: ir.Operation, fp16_floor: float, f32_floor: float) -> ir.Value:
    """One element that depends on the precision at run time, which it detects by a constant that underflows fp16.

    The softmaxes of a block share it.
    """
    for op in takewhile(lambda op: op != softmax, (view.operation for view in softmax.block)):
        if _is_floor(op) and list(map(get_scalar, get_data_operands(op))) == [fp16_floor, f32_floor]:
            return op.result
    source = _find_mask(softmax.operands[0])
    rank = len(shape_of(source))
    element = build.slice(source, [0] * rank, [1] * rank)
    finite = build.cast(element, "f32") if type_of(element).dtype == "i1" else build.unary("relu6", element)
    is_fp16 = build.binary("greater_equal", build.binary("mul", finite, 0), _ZERO_IN_FP16)
    return build.select(is_fp16, *(build.full((), number, type_of(finite)) for number in (fp16_floor, f32_floor)))


@rule("softmax")
def floor_masked_scores(op: ir.Operation, build: Rewriter) -> Replacement:
    """Masked scores are raised to the lowest finite number of the precision in use, which changes nothing in f32."""
    scores = op.operands[0]
    is_masked = can_mask_row_beyond_fp16(op) or (_can_guard(op) and _adds_input_to_product(scores))
    require(is_masked, "no mask can make the start of a row of operand 0 infinite in fp16")
    fp16_floor = -FP16_MAX / 2 ** max(math.ceil(math.log2(get_attribute(op, "beta"))), 0)
    f32_floor = -math.inf if _MaskKind.UNCLAMPED in _find_mask_kinds(scores) else _F32_LOWEST
    floor = build.reshape(_build_floor(build, op, fp16_floor, f32_floor), [1] * len(shape_of(scores)))
    # The `maximum` runs inside the kernel that computes the scores.
    return build.like(op, [build.binary("maximum", scores, floor)], type_of(op.result))
