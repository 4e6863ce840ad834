"""Equivalent forms for ops that LiteRT's GPU accelerator miscomputes for some values, or in older releases."""

from __future__ import annotations

import numpy as np

from tac.analysis.integer_ranges import compute_interval
from tac.bindings import ir
from tac.ir.constants import is_dense_constant
from tac.ir.matchers import get_activation, get_real_constant, get_scalar, skip_reshapes
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import shape_of, type_of
from tac.rewriter.budget import BYTES_PER_OP
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static_shape, rule
from tac.rewrites.arithmetic import apply_activation
from tac.rewrites.indices import build_index_table
from tac.rewrites.operands import require_element_type

EXPANDED_EXPONENTS = (1.5, 2.0, 3.0)
"""The GPU expands a `pow` with one of these as a scalar constant into products, whichever operand that is."""


@rule("dynamic_update_slice")
def clamp_update_starts(op: ir.Operation, build: Rewriter) -> Replacement:
    """The start indices of `dynamic_update_slice` are raised to 0 first, as its CPU kernel does."""
    destination, update, starts = op.operands
    require_element_type(op, 2, "i32")
    require(compute_interval(starts).low < 0, "no start index can be negative")
    return build.like(op, [destination, update, build.binary("maximum", starts, 0)], type_of(op.result))


@rule("pow")
def square_constant_base(op: ir.Operation, build: Rewriter) -> Replacement:
    """`pow(c, x)` becomes `pow(c * c, x / 2)`, where `c` is 1.5, 2 or 3."""
    base, exponent = op.operands
    if (number := get_scalar(base)) is None or number not in EXPANDED_EXPONENTS:
        raise MatchFailure("operand 0 is not the f32 scalar constant 1.5, 2 or 3")
    square = build.full(shape_of(base), number * number, type_of(base))
    return build.like(op, [square, build.binary("mul", exponent, 0.5)], type_of(op.result))


def may_have_integer_exponent(op: ir.Operation) -> bool:
    exponents = get_real_constant(op.operands[1])
    return exponents is None or bool((np.floor(exponents) == exponents).any())


def has_magnitude_as_base(op: ir.Operation) -> bool:
    """Whether the base of a `pow` is `abs(x)`, or the `select(floor(y) == y, abs(x), x)` of `power_of_magnitude`."""
    producer = get_producer(op.operands[0])
    if producer is not None and get_op_name(producer) == "tfl.select_v2":
        comparison = get_producer(skip_reshapes(producer.operands[0]))
        if comparison is None or get_op_name(comparison) != "tfl.equal" or op.operands[1] not in comparison.operands:
            return False
        producer = get_producer(producer.operands[1])
    return producer is not None and get_op_name(producer) == "tfl.abs"


@rule("pow")
def power_of_magnitude(op: ir.Operation, build: Rewriter) -> Replacement:
    """`pow(x, y)` raises `abs(x)` where `y` is an integer, and is negated where `x` is negative and `y` is odd."""
    base, exponent = op.operands
    require_element_type(op, 0, "f32")
    require(type_of(base).shape is not None and type_of(exponent).shape is not None, "an operand is unranked")
    require(get_real_constant(base) is None, "operand 0 is a constant")
    require(may_have_integer_exponent(op), "no exponent is an integer")
    require(not has_magnitude_as_base(op), "operand 0 is a magnitude already")
    magnitude, exponents = build.unary("abs", base), get_real_constant(exponent)
    if exponents is None:
        magnitude = build.select(build.binary("equal", build.unary("floor", exponent), exponent), magnitude, base)
        is_odd = build.cast(build.binary("equal", build.binary("floor_mod", exponent, 2), 1), "f32")
    else:
        require((np.isfinite(exponents) & (np.floor(exponents) == exponents)).all(), "only some exponents are integers")
        if not (exponents % 2).any():
            return build.like(op, [magnitude, exponent], type_of(op.result))
        is_odd = build.constant(np.asarray(exponents % 2, np.float32))
    power = build.like(op, [magnitude, exponent], type_of(op.result))
    reciprocal = build.binary("div", build.full((), 1, type_of(base)), base)  # Its sign tells -0.0 from 0.0.
    is_negative = build.cast(build.binary("less", build.binary("add", base, reciprocal), 0), "f32")
    needs_sign = build.binary("greater", build.binary("mul", is_negative, is_odd), 0)
    return build.select(needs_sign, build.unary("neg", power), power)


@rule("max_pool_2d")
def max_pool_to_maximum(op: ir.Operation, build: Rewriter) -> Replacement:
    """`max_pool_2d` on f32 becomes, for each axis, the `maximum` of one `gather` for each offset in the window."""
    value, result_shape = op.operands[0], require_static_shape(op.result)
    require_element_type(op, 0, "f32")
    lowest = build.full((), float(np.finfo(np.float32).min), type_of(value))
    for axis, name in ((1, "height"), (2, "width")):
        size, window_size = require_static_shape(value)[axis], get_attribute(op, f"filter_{name}")
        build.spend(3 * BYTES_PER_OP * window_size)
        starts = np.arange(result_shape[axis]) * get_attribute(op, f"stride_{name[0]}")
        padding = max(starts[-1] + window_size - size, 0) // 2
        maximum = lowest
        for offset in range(window_size):
            # An index in the padding repeats the border. `maximum` skips NaN in operand 0, as the pool does.
            indices = build_index_table(build, np.clip(starts + offset - padding, 0, size - 1))
            maximum = build.binary("maximum", build.gather(value, indices, axis), maximum)
        value = maximum
    return apply_activation(build, value, get_activation(op))


@rule("gather")
def compute_constant_indices(op: ir.Operation, build: Rewriter) -> Replacement:
    """The constant indices `c` of a `gather` become `0 + c`, where the 0 is computed from an element of operand 0."""
    value, indices = op.operands
    rank = len(require_static_shape(value))
    require_element_type(op, 1, "i32")
    require(is_dense_constant(indices) and type_of(indices).rank == 1, "operand 1 is not a constant vector")
    require(type_of(value).elements and not is_dense_constant(value), "operand 0 is empty or constant")
    element = build.reshape(build.slice(value, [0] * rank, [1] * rank), [1])
    element = build.dequantize(element) if type_of(element).quantization else element
    zero = build.binary("mul", build.cast(element, "i32"), 0)
    return build.like(op, [value, build.binary("add", zero, indices)], type_of(op.result))
