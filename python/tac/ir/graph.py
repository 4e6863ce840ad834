"""A block as a plain graph, for the planners."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from tac.bindings import ir
from tac.ir.attributes import AFTER, STEP
from tac.ir.ops import get_op_name, get_used_values, has_side_effects
from tac.ir.types import operand_types, result_types

Edge = tuple[int, int]
"""Indices of two ops, the first of which must run before the second."""
_CONTROL_FLOW = ("tfl.call_once", "tfl.if", "tfl.while")


def compute_predecessors(ops: Sequence[ir.Operation], edges: Iterable[Edge] | None = None) -> list[list[int]]:
    """For each op, the indices of its producers and of those that `edges` put first: by default, side effects."""
    producers = {result: index for index, op in enumerate(ops) for result in op.results}
    predecessors = [[producers[value] for value in get_used_values(op) if value in producers] for op in ops]
    for first, second in pairwise(n for n, op in enumerate(ops) if has_side_effects(op)) if edges is None else edges:
        predecessors[second].append(first)
    return predecessors


def accesses_resource(op: ir.Operation) -> bool:
    return any(tensor.dtype.startswith("!tf_type.resource") for tensor in (*operand_types(op), *result_types(op)))


def compute_implied_edges(ops: Sequence[ir.Operation]) -> list[Edge]:
    """The order that LiteRT keeps when a model lists no edges: that of control flow and of ops on resources."""
    effects = ((index, op) for index, op in enumerate(ops) if has_side_effects(op))
    return list(pairwise(n for n, op in effects if get_op_name(op) in _CONTROL_FLOW or accesses_resource(op)))


def get_control_edges(ops: Sequence[ir.Operation]) -> list[Edge]:
    """The edges that `tac.step` and `tac.after` annotate."""
    dependents = [(index, steps) for index, op in enumerate(ops) if (steps := AFTER.get(op))]
    indices = {STEP.get(op): index for index, op in enumerate(ops)} if dependents else {}
    return sorted(
        {(indices[n], second) for second, steps in dependents for n in steps if indices.get(n, second) < second}
    )


def set_control_edges(ops: Sequence[ir.Operation], edges: Iterable[Edge]) -> None:
    for op in ops:
        AFTER.remove(op)
        STEP.remove(op)
    for first, second in edges:
        STEP.set(ops[first], first)
        AFTER.set(ops[second], (*(AFTER.get(ops[second]) or ()), first))
