"""The state of a function: the ops that share it, and the tensors that it lets grow without bound."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tac.bindings import ir
from tac.ir.graph import accesses_resource, compute_predecessors
from tac.ir.matchers import RESHAPES, get_activation, get_scalar
from tac.ir.ops import get_op_name, get_producer, get_users, is_variable
from tac.ir.types import type_of
from tac.ir.variables import ASSIGN, READ, Variable, get_variable
from tac.planning.clustering import find_nodes_on_paths

STATE = "tfl.state"
"""On a function: the variables behind its last arguments (`reads`) and its last results (`writes`)."""


class _Weight(NamedTuple):
    """How a tensor depends on a variable's value at the start of the call."""

    factor: float
    has_addend: bool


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


def find_unbounded_values(ops: Sequence[ir.Operation]) -> list[ir.Value]:
    """The f32 tensors that can grow with every call: counters and running totals in variables, and their multiples.

    A variable is such a total if its next value is its current one, at no less than full weight, plus another term.
    """
    weights: dict[ir.Value, dict[Variable | None, _Weight]] = {}
    totals = set()
    for op in ops:
        name = get_op_name(op)
        if name == READ and type_of(op.result).element == "f32":
            weights[op.result] = {get_variable(op): _Weight(1.0, False)}
        elif name == ASSIGN:
            weight = weights.get(op.operands[1], {}).get(variable := get_variable(op))
            if weight and (weight.factor > 1 or (weight.factor == 1 and weight.has_addend)):
                totals.add(variable)
        elif weights and not weights.keys().isdisjoint(op.operands) and get_activation(op) in ("NONE", "RELU"):
            weights[op.results[0]] = _propagate_weights(op, weights)
    return [value for value, own in weights.items() if not totals.isdisjoint(own)]


def _propagate_weights(
    op: ir.Operation, weights: Mapping[ir.Value, Mapping[Variable | None, _Weight]]
) -> dict[Variable | None, _Weight]:
    """The weight of each variable in the result of `op`. It is empty unless the op is linear and moves no element."""
    name, operands = get_op_name(op), list(op.operands)
    if name in ("tfl.add", "tfl.sub"):
        factors = [1.0, 1.0 if name == "tfl.add" else -1.0]
    elif name in ("tfl.mul", "tfl.div"):
        left, right = (get_scalar(value) or 0.0 for value in operands)
        factors = [right, left] if name == "tfl.mul" else [right and 1 / right, 0.0]
    elif name in ("tfl.select", "tfl.select_v2"):
        factors = [0.0, 1.0, 1.0]
    else:
        factors = [float(name in (*RESHAPES, "tfl.relu"))]
    result: dict[Variable | None, _Weight] = {}
    for value, factor in zip(operands, factors, strict=False):
        for variable, weight in weights.get(value, {}).items() if factor else ():
            other = result.get(variable, _Weight(0.0, False))
            combine = max if name.startswith("tfl.select") else operator.add
            has_addend = weight.has_addend or other.has_addend or name in ("tfl.add", "tfl.sub")
            result[variable] = _Weight(combine(other.factor, factor * weight.factor), has_addend)
    return result
