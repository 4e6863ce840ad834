"""Rules for the elementwise and padding StableHLO ops that .tflite files hold, and helpers for their bodies.

The rules of this module, `stablehlo_indexing` and `reduce_window` follow LiteRT's kernels where the specification
leaves a result to the implementation.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tac.bindings import ir
from tac.ir.constants import get_constant_array
from tac.ir.functions import get_entry_block
from tac.ir.matchers import get_activation
from tac.ir.ops import get_attribute, get_op_name, get_parent_module, get_producer, has_body, lookup_function, work_ops
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import (
    MatchFailure,
    Replacement,
    Rewriter,
    require,
    require_constant_ints,
    require_static,
    require_static_shape,
    rule,
)
from tac.rewrites.operands import require_element_type
from tac.rewrites.tables import build_shared_table

ELEMENT_TYPES = ("f32", "i32", "i64", "i1")
_TFL_NAMES = {
    "add": "add",
    "and": "logical_and",
    "maximum": "maximum",
    "minimum": "minimum",
    "multiply": "mul",
    "or": "logical_or",
}
_BOOLEAN_NAMES = {"add": "logical_or", "maximum": "logical_or", "minimum": "logical_and", "mul": "logical_and"}


def list_op_names(*mnemonics: str) -> list[str]:
    """The reader gives a StableHLO op its own name if the dialect accepts its attributes, and else a `tfl` one."""
    return [prefix + mnemonic for mnemonic in mnemonics for prefix in ("stablehlo.", "tfl.stablehlo_")]


def _get_mnemonic(op: ir.Operation) -> str:
    return get_op_name(op).partition(".")[2].removeprefix("stablehlo_")


def require_combiner(name: str, element: str) -> str:
    """The `tfl` op that computes the associative StableHLO or `tfl` op `name` on `element`."""
    name = _TFL_NAMES.get(name, name)
    name = _BOOLEAN_NAMES.get(name, name) if element == "i1" else name
    if name not in _TFL_NAMES.values() or name.startswith("logical_") != (element == "i1"):
        raise MatchFailure(f"no tfl op combines {element} elements by {name}")
    return name


def require_body_combiner(op: ir.Operation, attribute_name: str) -> str | None:
    """The `tfl` op that combines two elements as the body of `op` does. None for a body with no op.

    LiteRT's kernels read only the code of the body's op. They take an empty body to return its second argument.
    """
    symbol = get_attribute(op, attribute_name)
    body = lookup_function(get_parent_module(op), symbol) if isinstance(symbol, str) else None
    if body is None or not has_body(body):
        raise MatchFailure(f"{attribute_name} does not name a function with a body")
    body_ops = work_ops(body)
    if not body_ops:
        return None
    require(len(body_ops) == 1, f"the body '{symbol}' has {len(body_ops)} ops; expected 1")
    require(
        set(body_ops[0].operands) == set(get_entry_block(body).arguments) and get_activation(body_ops[0]) == "NONE",
        f"the op of the body '{symbol}' does not only combine its arguments",
    )
    return require_combiner(_get_mnemonic(body_ops[0]), type_of(op.operands[0]).element)


def require_int_attribute(op: ir.Operation, name: str, length: int | None = None) -> tuple[int, ...]:
    values = get_attribute(op, name)
    if not isinstance(values, tuple) or length not in (None, len(values)):
        raise MatchFailure(f"{name} is {values}; expected an array of {length or 'any number of'} integers")
    return values


def require_result_shape(op: ir.Operation, expected: Sequence[int]) -> None:
    shape = require_static_shape(op.results[0])
    require(shape == tuple(expected), f"the result has shape {list(shape)}, but the operands give {list(expected)}")


def _require_outside_body(op: ir.Operation) -> None:
    """The scatter kernel accepts only StableHLO ops in its body, which takes scalar arguments."""
    is_body = all(get_producer(value) is None and not shape_of(value) for value in op.operands)
    require(not is_body, "the op combines two scalar arguments, as the body of a scatter does")


@rule(*list_op_names("add", "and", "maximum", "minimum", "multiply"))
def stablehlo_binary_to_tfl(op: ir.Operation, build: Rewriter) -> Replacement:
    """StableHLO's `add`, `multiply`, `maximum`, `minimum` and boolean `and` become `tfl` ops."""
    _require_outside_body(op)
    name = require_combiner(_get_mnemonic(op), require_element_type(op, 0, *ELEMENT_TYPES).element)
    require_static(*op.operands)
    return build_combination(build, name, *op.operands)


def build_combination(build: Rewriter, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
    """The `tfl` op `name`. A float extremum is `left` where either operand is NaN, as in LiteRT's StableHLO kernels."""
    if name in ("maximum", "minimum") and type_of(left).element == "f32":
        return build.select(build.binary("less" if name == "maximum" else "greater", left, right), right, left)
    return build.binary(name, left, right)


@rule(*list_op_names("and", "shift_left"))
def stablehlo_bitwise_to_arithmetic(op: ir.Operation, build: Rewriter) -> Replacement:
    """On int32, `shift_left` by a constant becomes `mul`, and `and` with a mask of low bits becomes `floor_mod`."""
    require_element_type(op, 0, "i32")
    value, other = op.operands
    if _get_mnemonic(op) == "and" and get_constant_array(other) is None:
        value, other = other, value
    require_static(value)
    numbers = np.reshape(require_constant_ints(other, "operand 1"), shape_of(other))
    numbers = numbers.ravel()[0] if np.ptp(numbers) == 0 else numbers
    if _get_mnemonic(op) == "shift_left":
        require(np.all((numbers >= 0) & (numbers < 31)), "a shift count in operand 1 is not in [0, 30]")
        return build.binary("mul", value, build.ints(1 << numbers))
    is_low_mask = (numbers >= 0) & (numbers < 2**30) & (numbers & (numbers + 1) == 0)
    require(np.all(is_low_mask), "a mask is not 2^n - 1 for an n in [0, 30]")
    return build.binary("floor_mod", value, build.ints(numbers + 1))


def _build_edge_padding(build: Rewriter, value: ir.Value, fill: ir.Value, edges: list[tuple[int, int]]) -> ir.Value:
    array = get_constant_array(fill)
    if not any(map(any, edges)) or (array is not None and not any(array.tobytes())):
        return build.pad(value, edges)
    shape = [size + sum(edge) for size, edge in zip(shape_of(value), edges, strict=True)]
    return build.op("padv2", [value, build.ints(edges), build.reshape(fill, ())], type_of(value).with_shape(shape))


def build_general_padding(
    build: Rewriter, op: ir.Operation, lows: Sequence[int], highs: Sequence[int], steps: Sequence[int], fill: ir.Value
) -> ir.Value:
    """Operand 0 of `op` with its elements `steps` apart, then padded with `fill`. Negative edges crop."""
    value = op.operands[0]
    shape = require_static_shape(value)
    require(type_of(fill) == type_of(value).with_shape(shape_of(fill)), "the fill value differs in type from operand 0")
    require(type_of(fill).elements == 1, f"the fill value has shape {list(shape_of(fill))}; expected a scalar")
    require(min(steps, default=1) > 0, f"the dilation factors are {list(steps)}; expected positive ones")
    begins, sizes, edges, index_tables = [0] * len(shape), list(shape), [], {}
    for axis, (size, low, high, step) in enumerate(zip(shape, lows, highs, steps, strict=True)):
        length = low + (size - 1) * step + 1 + high
        require(0 < length < 2**24, f"axis {axis} would have {length} elements")
        if (step == 1 or size == 1) and (kept := size + min(low, 0) + min(high, 0)) > 0:
            begins[axis], sizes[axis] = max(-low, 0), kept
            edges.append((max(low, 0), max(high, 0)))
        else:  # One element of padding is added, and gathered wherever the result has no element of `value`.
            indices, remainders = np.divmod(np.arange(length) - low, step)
            index_tables[axis] = np.where((remainders == 0) & (indices >= 0) & (indices < size), indices, size)
            edges.append((0, 1))
    value = _build_edge_padding(build, build.slice(value, begins, sizes), fill, edges)
    for axis, indices in index_tables.items():
        value = build.gather(value, build_shared_table(build, op, indices.astype(np.int32)), axis)
    return value


@rule(*list_op_names("pad"), "dilate")
def stablehlo_pad_to_tfl(op: ir.Operation, build: Rewriter) -> Replacement:
    """StableHLO's `pad`, and `dilate`, become `slice` for negative edges, `pad`, and `gather` for interior padding."""
    rank = require_element_type(op, 0, *ELEMENT_TYPES).rank
    if get_op_name(op) == "tfl.dilate":
        lows = highs = (0,) * rank
        steps = require_constant_ints(op.operands[1], "operand 1 (the dilations)")
        require(len(steps) == rank, f"operand 1 has {len(steps)} elements, but operand 0 has rank {rank}")
    else:
        lows, highs = (require_int_attribute(op, f"edge_padding_{side}", rank) for side in ("low", "high"))
        steps = [count + 1 for count in require_int_attribute(op, "interior_padding", rank)]
    return build_general_padding(build, op, lows, highs, steps, list(op.operands)[-1])
