"""Placement by variable elimination.

Nodes are eliminated one at a time, each leaving behind a table of its best cost for every choice of its neighbours.
Networks are narrow, so the tables stay small however long the graph is.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from tac.planning.problem import Placement, Problem, Transfer

_Costs: TypeAlias = Any


def eliminate_nodes(problem: Problem, max_states: int) -> Placement:
    """Memory capacities are ignored. A step with more than `max_states` states is decided by a heuristic."""
    search = _Elimination(max_states)
    for costs in problem.costs:
        search.add_variable(costs)
    for transfer in problem.transfers:
        _add_transfer(search, transfer)
    for fusion in problem.fusions:
        for pair in pairwise(fusion):
            first, second = (np.arange(len(problem.costs[node])) == choice for node, choice in pair)
            search.add_table((pair[0][0], pair[1][0]), np.where(first[:, None] == second, 0.0, np.inf))
    for node, device, other in problem.colocations:
        first, second = (np.array(problem.devices[index]) == device for index in (node, other))
        search.add_table((node, other), np.where(first[:, None] & ~second, np.inf, 0.0))
    return Placement(search.solve()[: len(problem.costs)], search.is_exact)


def _add_transfer(search: _Elimination, transfer: Transfer) -> None:
    costs = np.array(transfer.costs_by_source, float)
    if not costs.any():
        return
    if len(transfer.consumers) == 1:
        consumer, destinations = transfer.consumers[0]
        search.add_table((transfer.producer, consumer), costs.take(destinations, 1))
        return
    # One more variable, the set of destinations transferred to, keeps the consumers from all being neighbours.
    count = costs.shape[1]
    is_transferred = np.arange(1 << count)[None, :] >> np.arange(count)[:, None] & 1
    transferred_set = search.add_variable([0.0] * (1 << count))
    search.add_table((transfer.producer, transferred_set), costs @ is_transferred)
    penalties = np.where(is_transferred, 0.0, np.inf)
    for consumer, destinations in transfer.consumers:
        search.add_table((consumer, transferred_set), penalties[list(destinations)])


class _Elimination:
    def __init__(self, max_states: int) -> None:
        self.is_exact = True
        self._max_states = max_states
        self._unary_costs: list[_Costs] = []
        self._sizes: list[int] = []
        self._tables: dict[tuple[int, ...], _Costs] = {}
        """By their variables, in rising order."""
        self._scopes: list[dict[tuple[int, ...], None]] = []
        self._neighbours: list[set[int]] = []

    def add_variable(self, costs: Sequence[float]) -> int:
        self._unary_costs.append(np.array(costs, float))
        self._sizes.append(len(costs))
        self._scopes.append({})
        self._neighbours.append(set())
        return len(self._sizes) - 1

    def add_table(self, variables: tuple[int, ...], costs: _Costs) -> None:
        scope = tuple(sorted(variable for variable in variables if self._sizes[variable] > 1))
        if scope != variables:
            order = sorted(range(len(variables)), key=variables.__getitem__)
            costs = costs.transpose(order).reshape([self._sizes[variable] for variable in scope])
        if len(scope) == 1:
            self._unary_costs[scope[0]] = self._unary_costs[scope[0]] + costs
        elif scope in self._tables:
            self._tables[scope] = self._tables[scope] + costs
        elif scope:
            self._tables[scope] = costs
            for variable in scope:
                self._scopes[variable][scope] = None
                self._neighbours[variable].update(scope)
                self._neighbours[variable].discard(variable)

    def solve(self) -> list[int]:
        sizes, neighbours = self._sizes, self._neighbours
        queue = [(len(neighbours[variable]), variable) for variable in range(len(sizes))]
        heapq.heapify(queue)
        decisions: dict[int, tuple[tuple[int, ...], Any]] = {}
        while queue:
            degree, variable = heapq.heappop(queue)
            if variable in decisions or degree != len(neighbours[variable]):
                continue
            neighbour_scope = tuple(sorted(neighbours[variable]))
            tables = self._detach(variable)
            if sizes[variable] * math.prod(sizes[other] for other in neighbour_scope) <= self._max_states:
                decisions[variable] = neighbour_scope, self._eliminate(variable, neighbour_scope, tables)
            else:
                decisions[variable] = (), self._fix_heuristically(variable, tables)
            for other in neighbour_scope:
                heapq.heappush(queue, (len(neighbours[other]), other))
        choices = [0] * len(sizes)
        for variable, (neighbour_scope, best) in reversed(decisions.items()):
            choices[variable] = int(best[tuple(choices[other] for other in neighbour_scope)])
        return choices

    def _detach(self, variable: int) -> dict[tuple[int, ...], _Costs]:
        tables = {scope: self._tables.pop(scope) for scope in self._scopes[variable]}
        for scope in tables:
            for other in scope:
                if other != variable:
                    del self._scopes[other][scope]
                    self._neighbours[other].discard(variable)
        return tables

    def _eliminate(self, variable: int, neighbour_scope: tuple[int, ...], tables: dict[tuple[int, ...], _Costs]) -> Any:
        full_scope, sizes = sorted((*neighbour_scope, variable)), self._sizes
        total = self._unary_costs[variable].reshape([-1 if other == variable else 1 for other in full_scope])
        for scope, costs in tables.items():
            total = total + costs.reshape([sizes[other] if other in scope else 1 for other in full_scope])
        axis = full_scope.index(variable)
        self.add_table(neighbour_scope, np.minimum.reduce(total, axis))
        return total.argmin(axis)

    def _fix_heuristically(self, variable: int, tables: dict[tuple[int, ...], _Costs]) -> Any:
        """Fix the choice with the lowest estimated cost, among those that rule out no neighbour's choice."""
        self.is_exact = False
        estimates = self._unary_costs[variable]
        for scope, costs in tables.items():
            by_choice = np.moveaxis(costs, scope.index(variable), 0).reshape(self._sizes[variable], -1)
            estimates = estimates + np.minimum(by_choice, 1e300 / by_choice.size).mean(axis=1)
        best = estimates.argmin()
        for scope, costs in tables.items():
            self.add_table(
                tuple(other for other in scope if other != variable), costs.take(best, scope.index(variable))
            )
        return best
