"""Ordering the ops of a block."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence

from tac.bindings import get_address, ir
from tac.ir.ops import get_block_ops, get_producer, get_used_values


def sort_depth_first(
    roots: Iterable[ir.Operation],
    members: Container[int],
    get_operands: Callable[[ir.Operation], Sequence[ir.Value]] = get_used_values,
) -> list[ir.Operation]:
    """Each root in turn, after the producers that it needs among `members`, which are addresses.

    Producers are visited in the order of `get_operands`.
    """
    order, visited = [], set[int]()
    stack: list[tuple[ir.Operation | None, bool]] = [(root, False) for root in reversed(list(roots))]
    while stack:
        op, is_expanded = stack.pop()
        if op is None:
            continue
        if is_expanded:
            order.append(op)
        elif (address := get_address(op)) in members and address not in visited:
            visited.add(address)
            stack += [(op, True), *((get_producer(value), False) for value in reversed(get_operands(op)))]
    return order


def reorder_block(
    block: ir.Block,
    is_root: Callable[[ir.Operation], object] = bool,
    get_operands: Callable[[ir.Operation], Sequence[ir.Value]] = get_used_values,
) -> None:
    """Put definitions before uses. Roots keep their order, and other ops move to where they are first needed."""
    *ops, terminator = get_block_ops(block)
    roots = [*filter(is_root, ops), *filter(None, map(get_producer, terminator.operands)), *ops, terminator]
    for op in sort_depth_first(roots, set(map(get_address, (*ops, terminator))), get_operands):
        block.append(op)


def commute_operands(ops: Iterable[ir.Operation]) -> None:
    for op in ops:
        op.operands[0], op.operands[1] = op.operands[1], op.operands[0]
