"""Placement as a mixed-integer program, solved by HiGHS. Only this form can express memory capacities exactly."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias

from tac.planning.problem import Assignment, Memory, Placement, Problem, Transfer

_MAX_SEARCH_NODES = 200
"""Bounds branch and bound by a count, not by time, so that the result is reproducible."""
_Terms: TypeAlias = list[tuple[int, float]]
"""Variables, each with its coefficient."""


def solve_integer_program(problem: Problem) -> Placement | None:
    """None if no feasible placement was found."""
    program = _Program(problem)
    for transfer in problem.transfers:
        program.add_transfer(transfer)
    for fusion in problem.fusions:
        for first, second in pairwise(fusion):
            program.add_constraint([*program.select([first]), *program.select([second], -1)], 0, 0)
    for node, device, other in problem.colocations:
        program.add_constraint([*program.select_device(other, device), *program.select_device(node, device, -1)], 0)
    for memory in problem.memories:
        program.add_memory(memory)
    placement = program.solve()
    # The solver's tolerance can admit a placement that exceeds a capacity by a few bytes.
    return placement if placement and all(memory.fits(placement.choices) for memory in problem.memories) else None


class _Program:
    def __init__(self, problem: Problem) -> None:
        import highspy  # Only a placement that exceeds a capacity needs it.

        self._problem = problem
        self._highspy = highspy
        self._solver = highspy.Highs()
        options = {"output_flag": False, "mip_max_nodes": _MAX_SEARCH_NODES, "mip_rel_gap": 1e-9}
        for name, value in (options | {"mip_feasibility_tolerance": 1e-9}).items():
            self._solver.setOptionValue(name, value)
        self._choice_variables = [[self._add_variable(cost, 1) for cost in costs] for costs in problem.costs]
        for variables in self._choice_variables:
            self.add_constraint([(variable, 1) for variable in variables], 1, 1)
            for variable in variables:
                self._solver.changeColIntegrality(variable, highspy.HighsVarType.kInteger)

    def _add_variable(self, cost: float = 0.0, maximum: float = math.inf) -> int:
        self._solver.addCol(*((cost, 0, maximum) if cost < math.inf else (0, 0, 0)), 0, [], [])
        return int(self._solver.getNumCol()) - 1

    def add_constraint(self, terms: _Terms, minimum: float, maximum: float = math.inf) -> None:
        coefficients = defaultdict[int, float](float)
        for variable, coefficient in terms:
            coefficients[variable] += coefficient
        self._solver.addRow(minimum, maximum, len(coefficients), list(coefficients), list(coefficients.values()))

    def select(self, assignments: Iterable[Assignment], coefficient: float = 1) -> _Terms:
        return [(self._choice_variables[node][choice], coefficient) for node, choice in assignments]

    def select_device(self, node: int, device: str, coefficient: float = 1) -> _Terms:
        devices = self._problem.devices[node]
        return self.select([(node, choice) for choice, name in enumerate(devices) if name == device], coefficient)

    def _add_disjunction(self, assignments: Sequence[Assignment], exceptions: Sequence[Assignment] = ()) -> int:
        """A variable that is at least 1 if one of `assignments` is picked, and none of `exceptions` is."""
        variable, by_node = self._add_variable(), defaultdict[int, list[Assignment]](list)
        for assignment in dict.fromkeys(assignments):
            by_node[assignment[0]].append(assignment)
        for group in by_node.values():
            self.add_constraint([(variable, 1), *self.select(group, -1), *self.select(exceptions)], 0)
        return variable

    def add_transfer(self, transfer: Transfer) -> None:
        for destination, costs in enumerate(zip(*transfer.costs_by_source, strict=True)):
            consumers = [
                (node, choice)
                for node, destinations in transfer.consumers
                for choice, needed in enumerate(destinations)
                if needed == destination
            ]
            is_needed = self._add_disjunction(consumers)
            for cost in dict.fromkeys(filter(None, costs)):
                sources = [(transfer.producer, choice) for choice, other in enumerate(costs) if other == cost]
                self.add_constraint([(self._add_variable(cost), 1), (is_needed, -1), *self.select(sources, -1)], -1)

    def add_memory(self, memory: Memory) -> None:
        """Sizes are fractions of the capacity, which keeps the coefficients well scaled."""
        peaks: list[int] = []
        for frame in memory.frames:
            peak = self._add_variable(maximum=1)
            changes, callees = defaultdict[int, _Terms](list), defaultdict[int, list[int]](list)
            for buffer in frame.buffers:
                is_allocated = self._add_disjunction(buffer.holders, buffer.aliases)
                size = buffer.size_bytes / max(memory.capacity_bytes, 0.5)
                changes[buffer.first_step].append((is_allocated, size))
                changes[buffer.last_step + 1].append((is_allocated, -size))
            for step, callee in frame.calls:
                callees[step].append(peaks[callee])
            previous: _Terms = []
            for step in sorted({*changes, *callees}):
                live = self._add_variable()
                self.add_constraint([(live, -1), *previous, *changes[step]], 0, 0)
                self.add_constraint([(peak, 1), (live, -1)], 0)
                for callee_peak in callees[step]:
                    self.add_constraint([(peak, 1), (live, -1), (callee_peak, -1)], 0)
                previous = [(live, 1)]
            peaks.append(peak)

    def solve(self) -> Placement | None:
        self._solver.run()
        solution = self._solver.getSolution()
        if not solution.value_valid:
            return None
        values = list(solution.col_value)
        choices = [variables.index(max(variables, key=values.__getitem__)) for variables in self._choice_variables]
        return Placement(choices, self._solver.getModelStatus() == self._highspy.HighsModelStatus.kOptimal)
