"""Recognizes layer, RMS, group and instance normalization in any algebraically equivalent form.

The ops between a tensor `x` and a candidate result are expanded into a polynomial in four variables: `x`, its row mean
`m`, its row mean square `q`, and `r`, the reciprocal root of the variance plus epsilon. A row is the set of elements
that one statistic covers. Coefficients are NumPy arrays, so per-channel scales and offsets are part of the polynomial.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from tac.bindings import ir
from tac.ir.constants import get_constant_ints
from tac.ir.matchers import (
    RESHAPES,
    SUMS,
    get_activation,
    get_power,
    get_real_constant,
    get_reduced_axes,
    get_scalar,
    match_producer,
    skip_reshapes,
)
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.support.arrays import Array

_BROADCASTS = ("tfl.broadcast_to", "tfl.tile")
_ARITHMETIC = ("tfl.add", "tfl.div", "tfl.mul", "tfl.neg", "tfl.sub", *RESHAPES, *_BROADCASTS)
_CHAIN_SUCCESSORS = {
    "tfl.mean": ("tfl.sub", "tfl.add"),
    "tfl.sub": ("tfl.mul",),
    "tfl.mul": ("tfl.mean",),
    "tfl.add": ("tfl.rsqrt",),
    "tfl.rsqrt": ("tfl.mul",),
}
_MAX_DEPTH = 24
_MAX_FULL_SIZE_DEPTH = 3
_DYNAMIC_PLACEHOLDER = 7
"""Stands for a dynamic dimension in index arrays."""


@dataclass(frozen=True)
class Normalization:
    """`(x - mean) * rsqrt(variance + epsilon) * scale + offset`, with `scale` and `offset` in the result's shape."""

    input: ir.Value
    shape: tuple[int, ...]
    """The shape of the view of `input` that `axes` refer to."""
    axes: tuple[int, ...]
    epsilon: float
    is_centered: bool
    """False for RMS normalization, in which the mean is taken as 0."""
    scale: Array
    offset: Array
    ops: tuple[ir.Operation, ...]
    """The ops between `input` and the result, in dependency order."""
    epsilon_op: ir.Operation | None
    """The `add` whose operand 1 is the scalar epsilon, if there is exactly one such."""


class FusedNormalization(NamedTuple):
    """The ops of the chain that a device with `fuses_normalization` compiles to one f32 kernel, in order."""

    mean: ir.Operation
    difference: ir.Operation
    square: ir.Operation
    variance: ir.Operation
    add_epsilon: ir.Operation
    rsqrt: ir.Operation
    result: ir.Operation


def match_fused_normalization(op: ir.Operation) -> FusedNormalization | None:
    """The chain whose last op is `op`, if it has exactly the form and the use counts that the kernel needs."""

    def match(value: ir.Value, name: str, user_count: int = 1) -> ir.Operation:
        if (producer := match_producer(value, name)) is None:
            raise _Mismatch
        if len({user.results[0] if len(user.results) else None for user in get_users(value)}) != user_count:
            raise _Mismatch
        return producer

    if get_op_name(op) != "tfl.mul" or get_activation(op) != "NONE" or type_of(op.result).element != "f32":
        return None
    try:
        rsqrt = match(op.operands[1], "tfl.rsqrt")
        difference, add_epsilon = match(op.operands[0], "tfl.sub", 2), match(rsqrt.operands[0], "tfl.add")
        mean, variance = match(difference.operands[1], "tfl.mean"), match(add_epsilon.operands[0], "tfl.mean")
        square = match(variance.operands[0], "tfl.mul")
    except _Mismatch:
        return None
    rank = type_of(op.result).rank
    is_fused = (
        2 <= rank <= 4
        and mean.operands[0] == difference.operands[0]
        and all(operand == difference.result for operand in square.operands)
        and all(get_constant_ints(item.operands[1]) == [rank - 1] for item in (mean, variance))
        and all(get_attribute(item, "keep_dims") for item in (mean, variance))
        and get_scalar(add_epsilon.operands[1]) is not None
    )
    return FusedNormalization(mean, difference, square, variance, add_epsilon, rsqrt, op) if is_fused else None


def find_enclosing_normalization(op: ir.Operation, depth: int = 4) -> FusedNormalization | None:
    """The fused chain that `op` is a part of."""
    name = get_op_name(op)
    if name not in _CHAIN_SUCCESSORS:
        return None
    if name == "tfl.mul" and op.operands[0] != op.operands[1]:
        return match_fused_normalization(op)
    users = [use.owner.operation for use in islice(op.result.uses, 3)] if depth else []
    chains = (
        find_enclosing_normalization(user, depth - 1) for user in users if get_op_name(user) in _CHAIN_SUCCESSORS[name]
    )
    return next((chain for chain in chains if chain and op in chain), None)


def match_power_of_two_scale(op: ir.Operation) -> ir.Operation | None:
    """For the `log` in `pow(2, floor(c - log2(x)))`, the `pow`. Scaling `x` by a power of two scales it inversely."""
    if get_op_name(op) != "tfl.log":
        return None
    for name, is_valid in (
        ("tfl.mul", lambda factor: math.isclose(factor, -1 / math.log(2), rel_tol=1e-6)),
        ("tfl.add", bool),
    ):
        users = get_users(op.result)
        if len(users) != 1 or get_op_name(users[0]) != name or not is_valid(get_scalar(users[0].operands[1]) or 0):
            return None
        (op,) = users
        if get_activation(op) != "NONE":
            return None
    rounded = [user.result for user in get_users(op.result) if get_op_name(user) == "tfl.floor"]
    return next((user for value in rounded for user in get_users(value) if get_op_name(user) == "tfl.pow"), None)


def match_normalization(op: ir.Operation) -> Normalization | None:
    """The normalization that `op` completes, ignoring its fused activation. None if it is in the fused form."""
    if type_of(op.result).element != "f32" or not type_of(op.result).rank:
        return None
    for root in _find_roots(op, _count_elements(op.result), _MAX_DEPTH // 2, _MAX_FULL_SIZE_DEPTH):
        if any(map(match_fused_normalization, get_users(root.result))):
            continue
        try:
            return _Expander(root).match(op)
        except _Mismatch:
            continue
    return None


class _Mismatch(Exception):
    pass


def _get_shape(value: ir.Value) -> tuple[int, ...]:
    return tuple(_DYNAMIC_PLACEHOLDER if size == DYNAMIC else size for size in shape_of(value))


def _count_elements(value: ir.Value) -> int:
    return math.prod(_get_shape(value))


def _find_roots(op: ir.Operation, element_count: int, depth: int, full_size_depth: int) -> Iterator[ir.Operation]:
    """The square roots that reach `op` through arithmetic, most of which must be on statistics."""
    for value in dict.fromkeys(op.operands):
        producer = get_producer(value)
        if producer is None or not len(producer.operands):
            continue
        remaining = full_size_depth - (_count_elements(value) >= element_count)
        if get_power(producer) in (0.5, -0.5):
            yield producer
        elif depth and remaining >= 0 and get_op_name(producer) in (*_ARITHMETIC, "tfl.pow"):
            yield from _find_roots(producer, element_count, depth - 1, remaining)


def _find_sum(value: ir.Value) -> ir.Operation | None:
    """The first reduction on the path through each op's first non-constant operand."""
    for _ in range(_MAX_DEPTH):
        op = get_producer(value)
        if op is None or get_op_name(op) in SUMS:
            return op
        operands = [operand for operand in op.operands if get_real_constant(operand) is None]
        if not operands or get_op_name(op) not in (*_ARITHMETIC, "tfl.maximum", "tfl.relu"):
            return None
        value = operands[0]
    return None


def _compact(array: Array) -> Array:
    """The smallest array that broadcasts to `array`."""
    for axis, size in enumerate(array.shape):
        first = array[(slice(None),) * axis + (slice(1),)]
        if size > 1 and (not array.strides[axis] or (array == first).all()):
            array = first
    return array


class _Polynomial(NamedTuple):
    terms: dict[str, Array]
    """Coefficients by monomial. A monomial is the sorted string of its variables, and "" is the constant term."""
    rows: Array | None = None
    """The row index of each element. None for a constant."""

    def add(self, other: _Polynomial) -> _Polynomial:
        return _sum_terms([*self.terms.items(), *other.terms.items()], self._merge_rows(other))

    def multiply(self, other: _Polynomial | float) -> _Polynomial:
        other = other if isinstance(other, _Polynomial) else _Polynomial({"": np.array(other)})
        products = [("".join(sorted(a + b)), c * d) for a, c in self.terms.items() for b, d in other.terms.items()]
        if any(len(monomial) > 2 for monomial, _ in products):
            raise _Mismatch
        return _sum_terms(products, self._merge_rows(other))

    def get_uniform_coefficient(self, monomial: str) -> float:
        coefficient = _compact(self.terms.get(monomial, np.array(0.0)))
        if coefficient.size != 1:
            raise _Mismatch
        return float(coefficient.item())

    def _merge_rows(self, other: _Polynomial) -> Array | None:
        if self.rows is not None and other.rows is not None and not (self.rows == other.rows).all():
            raise _Mismatch
        return other.rows if self.rows is None else self.rows


def _sum_terms(terms: list[tuple[str, Array]], rows: Array | None) -> _Polynomial:
    sums: dict[str, Array] = {}
    for monomial, coefficient in terms:
        total = np.asarray(coefficient)
        if monomial in sums:  # A factor such as 1/N is rounded to f32, so terms cancel only up to that rounding.
            total = np.where(np.isclose(sums[monomial], -total, rtol=1e-6, atol=0), 0, sums[monomial] + total)
        sums[monomial] = total
    return _Polynomial({monomial: value for monomial, value in sums.items() if value.any()}, rows)


class _Expander:
    """Expands values in terms of the statistics under one square root."""

    def __init__(self, root: ir.Operation) -> None:
        reduction = _find_sum(root.operands[0])
        square = None if reduction is None else get_producer(skip_reshapes(reduction.operands[0]))
        if reduction is None or square is None or not (axes := get_reduced_axes(reduction)):
            raise _Mismatch
        if get_op_name(square) != "tfl.squared_difference" and get_power(square) != 2:
            raise _Mismatch
        self._root, self._axes, self._reduced = root, axes, reduction.operands[0]
        self._x = skip_reshapes(self._find_input(square))
        shape = _get_shape(self._reduced)
        self._row_size = math.prod(shape[axis] for axis in axes)
        if self._row_size < 2 or any(shape_of(self._reduced)[axis] == DYNAMIC for axis in axes):
            raise _Mismatch
        row_shape = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self._rows = np.broadcast_to(np.arange(math.prod(row_shape), dtype=np.int32).reshape(row_shape), shape)
        self._expanded: dict[ir.Value, _Polynomial] = {}

    @staticmethod
    def _find_input(square: ir.Operation) -> ir.Value:
        """The tensor from which a mean is subtracted before squaring, or else the tensor that is squared."""
        is_difference = get_op_name(square) == "tfl.squared_difference"
        difference = square if is_difference else get_producer(skip_reshapes(square.operands[0]))
        if difference is not None and (is_difference or get_op_name(difference) in ("tfl.add", "tfl.sub")):
            for value, other in (difference.operands, reversed(list(difference.operands))):
                if (mean := _find_sum(other)) is not None and skip_reshapes(mean.operands[0]) == skip_reshapes(value):
                    return value
        return square.operands[0]

    def match(self, op: ir.Operation) -> Normalization:
        variance, result = self._expand(self._root.operands[0], 0), self._expand_op(op, 0)
        factor, mean_factor, epsilon = map(variance.get_uniform_coefficient, ("q", "mm", ""))
        zero = np.array(0.0)
        scale, mean_scale, offset = (result.terms.get(monomial, zero) for monomial in ("rx", "mr", ""))
        is_centered = bool(mean_factor)
        if not (
            variance.terms.keys() <= {"q", "mm", ""}
            and factor > 0
            and epsilon >= 0
            and math.isclose(mean_factor, -factor * is_centered, rel_tol=1e-6)
            and "rx" in result.terms
            and result.terms.keys() <= {"rx", "mr", ""}
            and np.allclose(mean_scale, -scale * is_centered, rtol=1e-6, atol=0)
            and _count_elements(op.result) == self._rows.size
        ):
            raise _Mismatch
        values = [value for value, item in self._expanded.items() if item.rows is not None and value != self._x]
        ops = tuple(value.owner.operation for value in values if skip_reshapes(value) != self._x)
        shifts = [item for item in ops if self._adds_epsilon(item)]
        return Normalization(
            self._x,
            shape_of(self._reduced),
            self._axes,
            epsilon / factor,
            is_centered,
            scale / factor**0.5,
            offset,
            (*ops, op),
            shifts[0] if len(shifts) == 1 and get_scalar(shifts[0].operands[1]) else None,
        )

    def _adds_epsilon(self, op: ir.Operation) -> bool:
        if get_op_name(op) != "tfl.add" or "q" not in self._expanded[op.result].terms:
            return False
        return any(self._expanded[value].rows is None for value in op.operands)

    def _expand(self, value: ir.Value, depth: int) -> _Polynomial:
        if value not in self._expanded:
            op = get_producer(value)
            if (array := get_real_constant(value)) is not None and np.isfinite(array).all():
                polynomial = _sum_terms([("", array.astype(np.float64))], None)
            elif skip_reshapes(value) == self._x:
                polynomial = _Polynomial({"x": np.array(1.0)}, self._reshape(self._rows, self._reduced, value))
            elif op is None or depth > _MAX_DEPTH or type_of(value).element != "f32":
                raise _Mismatch
            else:
                polynomial = self._expand_op(op, depth + 1)
                if get_activation(op) != "NONE":
                    self._require_variance(polynomial, get_activation(op) == "RELU")
            self._expanded[value] = polynomial
        return self._expanded[value]

    def _expand_op(self, op: ir.Operation, depth: int) -> _Polynomial:
        name, power = get_op_name(op), get_power(op)
        if op == self._root:  # "s" is the root itself, which is valid only as a divisor.
            return _Polynomial({"s" if power == 0.5 else "r": np.array(1.0)}, self._expand(op.operands[0], depth).rows)
        if name not in (*_ARITHMETIC, *SUMS, "tfl.squared_difference", "tfl.maximum", "tfl.relu") and not power:
            raise _Mismatch
        left = self._expand(op.operands[0], depth)
        if power == 2:
            return left.multiply(left)
        if power == -1:
            return self._invert(left)
        if name in SUMS:
            return self._reduce(op, left)
        if name in RESHAPES:
            terms = {key: self._reshape(array, op.operands[0], op.result) for key, array in left.terms.items()}
            return _Polynomial(
                terms, left.rows if left.rows is None else self._reshape(left.rows, op.operands[0], op.result)
            )
        if name in _BROADCASTS:
            sizes = zip(reversed(shape_of(op.operands[0])), reversed(shape_of(op.result)), strict=False)
            if "x" in "".join(left.terms) or any(size not in (1, new_size) for size, new_size in sizes):
                raise _Mismatch
            return left
        if name == "tfl.neg":
            return left.multiply(-1.0)
        if name == "tfl.relu":
            return self._require_variance(left)
        if name not in ("tfl.add", "tfl.div", "tfl.maximum", "tfl.mul", "tfl.squared_difference", "tfl.sub"):
            raise _Mismatch
        right = self._expand(op.operands[1], depth)
        if name == "tfl.maximum":
            return self._require_variance(left.add(right), not left.terms or not right.terms)
        if name in ("tfl.mul", "tfl.div"):
            return left.multiply(right if name == "tfl.mul" else self._invert(right))
        total = left.add(right if name == "tfl.add" else right.multiply(-1.0))
        return total.multiply(total) if name == "tfl.squared_difference" else total

    @staticmethod
    def _require_variance(polynomial: _Polynomial, clamps_at_zero: bool = True) -> _Polynomial:
        """Clamping at 0 is the identity on a variance."""
        factor, mean_factor = map(polynomial.get_uniform_coefficient, ("q", "mm"))
        if not clamps_at_zero or not polynomial.terms.keys() <= {"q", "mm"} or factor * (1 + 1e-6) < abs(mean_factor):
            raise _Mismatch
        return polynomial

    @staticmethod
    def _invert(polynomial: _Polynomial) -> _Polynomial:
        if list(polynomial.terms) not in ([""], ["s"]):
            raise _Mismatch
        ((monomial, coefficient),) = polynomial.terms.items()
        if not coefficient.all():
            raise _Mismatch
        return _Polynomial({monomial and "r": 1 / coefficient}, polynomial.rows)

    def _reduce(self, op: ir.Operation, operand: _Polynomial) -> _Polynomial:
        axes, shape = get_reduced_axes(op), _get_shape(op.operands[0])
        if not axes or operand.rows is None or math.prod(shape) != self._rows.size:
            raise _Mismatch
        rows = _compact(np.broadcast_to(operand.rows, shape))
        if math.prod(shape[axis] for axis in axes) != self._row_size or any(rows.shape[axis] > 1 for axis in axes):
            raise _Mismatch
        factor = self._row_size if get_op_name(op) == "tfl.sum" else 1
        terms = [
            ("".join(sorted(key.replace("xx", "q").replace("x", "m"))), factor * np.array(coefficient))
            for key, coefficient in zip(operand.terms, map(operand.get_uniform_coefficient, operand.terms), strict=True)
        ]
        return _sum_terms(terms, rows if get_attribute(op, "keep_dims") else rows.squeeze(axes))

    @staticmethod
    def _reshape(array: Array, source: ir.Value, result: ir.Value) -> Array:
        shapes = [[size for size in shape_of(value) if size != 1] for value in (source, result)]
        is_ambiguous = shapes[0] != shapes[1] and max(shape.count(DYNAMIC) for shape in shapes) > 1
        if is_ambiguous or _count_elements(source) != _count_elements(result):
            raise _Mismatch
        if array.size == 1:
            return array.reshape(())
        return _compact(np.broadcast_to(array, _get_shape(source)).reshape(_get_shape(result)))
