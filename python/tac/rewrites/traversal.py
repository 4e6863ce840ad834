"""Rebuilding the backward slice of a value in another element type."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tac.bindings import ir


def rebuild_backward_slice(
    root: ir.Value,
    get_operands: Callable[[ir.Value], Sequence[ir.Value]],
    convert_leaf: Callable[[ir.Value], ir.Value],
    rebuild_op: Callable[[ir.Operation, dict[ir.Value, ir.Value]], Sequence[ir.Value]],
) -> ir.Value:
    """Convert `root` by converting each value that it depends on once, in post-order, at any depth.

    A value for which `get_operands` is empty is a leaf. `rebuild_op` gets the producer of any other value and the
    conversions so far, and returns the new results.
    """
    converted: dict[ir.Value, ir.Value] = {}
    stack = [root]
    while stack:
        value = stack.pop()
        if value in converted:
            continue
        operands = get_operands(value)
        if missing := [operand for operand in operands if operand not in converted]:
            stack += [value, *reversed(missing)]
        elif operands:
            producer = value.owner.operation
            converted.update(zip(producer.results, rebuild_op(producer, converted), strict=True))
        else:
            converted[value] = convert_leaf(value)
    return converted[root]
