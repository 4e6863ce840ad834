"""Trip counts of loops whose counter starts at a constant, has a constant step and is compared with a constant."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tac.bindings import ir
from tac.ir.attributes import TRIP_COUNT
from tac.ir.control_flow import WHILE_LOOPS, get_terminator
from tac.ir.functions import get_callee
from tac.ir.ops import get_attribute, get_blocks, get_op_name, get_producer, is_constant, is_variable

_MAX_DEPTH = 12
"""Of the expression that computes a counter or a bound."""
_IDENTITIES = frozenset(
    "arith.extsi arith.extui arith.index_cast arith.index_castui stablehlo.convert stablehlo.reshape tensor.extract "
    "tensor.from_elements tfl.cast tfl.reshape tosa.cast tosa.identity tosa.reshape".split()
)
_SIGNS = {
    **dict.fromkeys(("arith.addi", "stablehlo.add", "tfl.add", "tosa.add"), 1),
    **dict.fromkeys(("arith.subi", "stablehlo.subtract", "tfl.sub", "tosa.sub"), -1),
}
_PRODUCTS = frozenset({"arith.muli", "stablehlo.multiply", "tfl.mul"})
_NEGATIONS = frozenset({"stablehlo.not", "tfl.logical_not", "tosa.logical_not"})
_DIRECTIONS = {
    "equal": "EQ",
    "not_equal": "NE",
    "less": "LT",
    "less_equal": "LE",
    "greater": "GT",
    "greater_equal": "GE",
}
_ARITH_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE", "LT", "LE", "GT", "GE")
_NEGATED = {"EQ": "NE", "NE": "EQ", "LT": "GE", "GE": "LT", "GT": "LE", "LE": "GT"}


class _Expression(NamedTuple):
    """`coefficient * variable + offset`, or with a `direction` the result of comparing that with 0."""

    offset: int
    coefficient: int = 0
    variable: int | None = None
    """The index of a loop-carried value."""
    direction: str | None = None


class TripCountAnalysis:
    def __init__(self, find_function: Callable[[str], ir.Operation | None]) -> None:
        self._find_function = find_function
        self.constants: dict[ir.Value, int | None] = {}
        """The block arguments that are known to be constant."""

    def evaluate_constant(self, value: ir.Value) -> int | None:
        expression = self._evaluate(value, {}, _MAX_DEPTH)
        return None if expression is None or expression.direction else expression.offset

    def compute_trip_count(self, loop: ir.Operation) -> int | None:
        """None if it is unknown. A `tac.trip_count` attribute takes precedence."""
        if (declared := TRIP_COUNT.get(loop)) is not None:
            return declared
        if get_op_name(loop) in WHILE_LOOPS:
            return self._compute_while_trip_count(loop)
        counts = [
            None if lower is None or upper is None or not step else max(0, -((lower - upper) // step))
            for lower, upper, step in self._get_ranges(loop)
        ]
        return None if None in counts else math.prod(count or 0 for count in counts)

    def _get_ranges(self, loop: ir.Operation) -> list[tuple[int | None, ...]]:
        """The lower bound, upper bound and step of each dimension of a for loop or a parallel loop."""
        operands = map(self.evaluate_constant, loop.operands)
        columns: Sequence[Sequence[int | None]]
        if loop.name == "scf.forall":
            dynamic = ir.ShapedType.get_dynamic_size()
            names = ("staticLowerBound", "staticUpperBound", "staticStep")
            columns = [[next(operands) if n == dynamic else n for n in get_attribute(loop, name, ())] for name in names]
        elif loop.name == "affine.for":
            bounds = (_get_map_constants(loop, name) for name in ("lowerBoundMap", "upperBoundMap"))
            columns = [*bounds, [get_attribute(loop, "step")]]
        elif loop.name == "affine.parallel":
            bounds = (_get_map_constants(loop, name) for name in ("lowerBoundsMap", "upperBoundsMap"))
            columns = [*bounds, get_attribute(loop, "steps", ())]
        else:
            rank = get_attribute(loop, "operandSegmentSizes", (1,))[0]
            columns = [[next(operands, None) for _ in range(rank)] for _ in range(3)]
        return list(zip(*columns, strict=True)) if len(set(map(len, columns))) == 1 else [(None, None, None)]

    def _compute_while_trip_count(self, loop: ir.Operation) -> int | None:
        symbols = (get_attribute(loop, name) for name in ("cond_subgraph", "body_subgraph"))
        owners = [loop] if len(loop.regions) else [self._find_function(symbol) for symbol in symbols]
        blocks = [block for owner in owners if owner is not None for block in get_blocks(owner)]
        if len(blocks) != 2 or not all(len(block.operations) for block in blocks):
            return None
        (before, after), (condition, yielded) = blocks, (list(get_terminator(block).operands) for block in blocks)
        forwarded = condition[1:] if loop.name == "scf.while" else list(before.arguments)
        if not condition or not len(before.arguments) == len(loop.operands) == len(yielded):
            return None

        def evaluate_in_loop(value: ir.Value, variables: Sequence[_Expression]) -> _Expression | None:
            bindings: dict[ir.Value, _Expression | None] = dict(zip(before.arguments, variables, strict=True))
            for argument, source in zip(after.arguments, forwarded, strict=False):
                bindings[argument] = self._evaluate(source, bindings, _MAX_DEPTH)
            return self._evaluate(value, bindings, _MAX_DEPTH)

        initial_values = [self.evaluate_constant(value) for value in loop.operands]
        variables = [_Expression(0, 1, index) for index in range(len(yielded))]
        for index, initial in enumerate(initial_values):
            if initial is not None and evaluate_in_loop(yielded[index], variables) == variables[index]:
                variables[index] = _Expression(initial)
        test = evaluate_in_loop(condition[0], variables)
        if test is None or test.direction is None:
            return None
        if test.variable is None:
            return _count_trips(test.offset, 0, test.direction)
        initial, update = initial_values[test.variable], evaluate_in_loop(yielded[test.variable], variables)
        if initial is None or update is None or update[1:] != (1, test.variable, None):
            return None
        return _count_trips(test.coefficient * initial + test.offset, test.coefficient * update.offset, test.direction)

    def _evaluate(
        self, value: ir.Value, bindings: dict[ir.Value, _Expression | None], depth: int
    ) -> _Expression | None:
        """`bindings` has the values of block arguments, and memoizes the others."""
        if value not in bindings:
            op, constant = get_producer(value), self.constants.get(value)
            if constant is not None:
                bindings[value] = _Expression(constant)
            else:
                bindings[value] = (
                    self._evaluate_op(op, value, bindings, depth - 1) if op is not None and depth else None
                )
        return bindings[value]

    def _evaluate_op(
        self, op: ir.Operation, result: ir.Value, bindings: dict[ir.Value, _Expression | None], depth: int
    ) -> _Expression | None:
        name = get_op_name(op)
        if is_constant(op):
            return None if is_variable(op) else _read_constant(op.attributes)
        if name == "func.call":
            callee = self._find_function(get_callee(op))
            blocks = [] if callee is None else list(get_blocks(callee))
            if len(blocks) != 1:
                return None
            arguments = [self._evaluate(operand, bindings, depth) for operand in op.operands]
            returned = get_terminator(blocks[0]).operands[list(op.results).index(result)]
            return self._evaluate(returned, dict(zip(blocks[0].arguments, arguments, strict=True)), depth)
        direction = _get_direction(op, name)
        is_binary = direction is not None or name in _SIGNS or name in _PRODUCTS
        if len(op.operands) <= is_binary or not (is_binary or name in _IDENTITIES or name in _NEGATIONS):
            return None
        left = self._evaluate(op.operands[0], bindings, depth)
        if left is None or name in _IDENTITIES:
            return left
        if name in _NEGATIONS:
            return left._replace(direction=_NEGATED[left.direction]) if left.direction else None
        right = self._evaluate(op.operands[1], bindings, depth)
        if right is None or left.direction or right.direction or None not in (left.variable, right.variable):
            return None
        variable = right.variable if left.variable is None else left.variable
        if name in _PRODUCTS:
            coefficient = left.coefficient * right.offset + right.coefficient * left.offset
            return _Expression(left.offset * right.offset, coefficient, variable)
        sign = _SIGNS.get(name, -1)
        return _Expression(
            left.offset + sign * right.offset, left.coefficient + sign * right.coefficient, variable, direction
        )


def _read_constant(attributes: Mapping[str, ir.Attribute]) -> _Expression | None:
    attribute = attributes.get("value", attributes.get("values"))
    if isinstance(attribute, ir.DenseIntElementsAttr) and len(attribute) == 1:
        attribute = attribute.get_splat_value()
    return _Expression(attribute.value) if isinstance(attribute, ir.IntegerAttr) else None


def _get_direction(op: ir.Operation, name: str) -> str | None:
    if name == "stablehlo.compare":
        match = re.search(r"\b(EQ|NE|[LG][TE])\b", str(get_attribute(op, "comparison_direction")))
        return match[1] if match else None
    if name == "arith.cmpi":
        return _ARITH_DIRECTIONS[int(get_attribute(op, "predicate"))]
    return _DIRECTIONS.get(name.partition(".")[2]) if name.startswith(("tfl.", "tosa.")) else None


def _get_map_constants(op: ir.Operation, name: str) -> list[int | None]:
    results = str(get_attribute(op, name)).rpartition("-> (")[2].removesuffix(")>").split(", ")
    return [int(text) if re.fullmatch(r"-?\d+", text) else None for text in results]


def _count_trips(start: int, step: int, direction: str) -> int | None:
    """How many of `start`, `start + step`, ... compare with 0 in `direction` before one does not. None if all do."""
    if direction == "EQ":
        return 0 if start else 1 if step else None
    if direction == "NE":
        return 0 if not start else -start // step if start * step < 0 and not start % step else None
    if direction in ("GT", "GE"):
        start, step = -start, -step
    start -= direction in ("LE", "GE")
    return 0 if start >= 0 else -(start // step) if step > 0 else None
