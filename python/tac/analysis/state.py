"""Finds the ops of a function that share state, and so cannot be separated into stages."""

from __future__ import annotations

from collections.abc import Sequence

from tac.bindings import ir
from tac.ir.graph import accesses_resource, compute_predecessors
from tac.ir.ops import get_op_name, get_producer, get_users, is_variable
from tac.planning.clustering import find_nodes_on_paths

STATE = "tfl.state"
"""On a function: the variables behind its last arguments (`reads`) and its last results (`writes`)."""


def find_stateful_nodes(ops: Sequence[ir.Operation]) -> list[int]:
    """The indices of the ops that use resources or shared variable tensors, and of all ops on paths between them."""
    stateful = [
        node
        for node, op in enumerate(ops)
        if accesses_resource(op) or get_op_name(op) == "tfl.call_once" or any(map(_is_shared_variable, op.operands))
    ]
    return find_nodes_on_paths(stateful, compute_predecessors(ops)) if stateful else []


def _is_shared_variable(value: ir.Value) -> bool:
    producer = get_producer(value)
    return producer is not None and is_variable(producer) and len(get_users(value)) > 1
