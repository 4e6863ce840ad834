"""Activation functions that a converter spelled out in elementwise ops."""

from __future__ import annotations

import math
from collections import defaultdict
from itertools import product

from tac.bindings import ir
from tac.ir.matchers import get_activation, get_power, get_scalar
from tac.ir.ops import get_op_name, get_producer, get_users
from tac.ir.types import type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, rule
from tac.rewrites.selections import apply_replacements

_Polynomial = dict[tuple[int, int], float]
"""Coefficients, by the exponents of the activation's input and of its `tanh`."""
_GELU: _Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_GELU_ARGUMENT: _Polynomial = {(1, 0): math.sqrt(2 / math.pi), (3, 0): 0.044715 * math.sqrt(2 / math.pi)}
_TOLERANCE = 1e-6
_MAX_DEPTH = 6


def _multiply(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    result: _Polynomial = defaultdict(float)
    for (first, first_coefficient), (second, second_coefficient) in product(left.items(), right.items()):
        result[first[0] + second[0], first[1] + second[1]] += first_coefficient * second_coefficient
    return result


def _expand(value: ir.Value, variables: dict[ir.Value, _Polynomial], depth: int = _MAX_DEPTH) -> _Polynomial:
    """Empty unless `value` is a polynomial in `variables`."""
    if value in variables:
        return variables[value]
    if (number := get_scalar(value)) is not None:
        return {(0, 0): number}
    op = get_producer(value)
    if op is None or not depth or get_activation(op) != "NONE":
        return {}
    if (power := get_power(op)) in (2, 3):
        base = _expand(op.operands[0], variables, depth - 1)
        return _multiply(base, base if power == 2 else _multiply(base, base))
    if get_op_name(op) not in ("tfl.add", "tfl.mul"):
        return {}
    left, right = (_expand(operand, variables, depth - 1) for operand in op.operands)
    if get_op_name(op) == "tfl.mul" or not left or not right:
        return _multiply(left, right)
    return {exponents: left.get(exponents, 0) + right.get(exponents, 0) for exponents in left | right}


def _is_close(actual: _Polynomial, expected: _Polynomial) -> bool:
    return actual.keys() == expected.keys() and all(
        math.isclose(actual[exponents], coefficient, rel_tol=_TOLERANCE) for exponents, coefficient in expected.items()
    )


def _find_gelu_input(argument: ir.Value) -> ir.Value | None:
    values = [argument]
    for _ in range(_MAX_DEPTH):
        ops = (op for op in map(get_producer, values) if op is not None and get_op_name(op) in ("tfl.add", "tfl.mul"))
        values = list(dict.fromkeys(value for op in ops for value in op.operands if value.type == argument.type))
        for value in values:
            if _is_close(_expand(argument, {value: {(1, 0): 1}}), _GELU_ARGUMENT):
                return value
    return None


@rule("tanh", operand_producers={0: ("mul",)})
def fuse_tanh_gelu(op: ir.Operation, build: Rewriter) -> Replacement:
    """`0.5 * x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3)))`, in any association, becomes `gelu`."""
    x = _find_gelu_input(op.operands[0]) if type_of(op.result).element == "f32" else None
    if x is None:
        raise MatchFailure("operand 0 is not the cubic polynomial of GELU's approximation")
    variables, result = {x: {(1, 0): 1.0}, op.result: {(0, 1): 1.0}}, op.result
    for _ in range(_MAX_DEPTH):
        users = get_users(result)
        if len(users) != 1 or list(users[0].results.types) != [x.type]:
            break
        result = users[0].result
        if _is_close(_expand(result, variables), _GELU):
            build.allow_rounding_change()
            return apply_replacements(op, build, {result: build.unary("gelu", x, approximate=True)})
    raise MatchFailure("the result is not multiplied as in GELU's approximation")
