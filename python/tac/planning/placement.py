"""The cheapest choice for every node of a graph, by the first solver that can prove it optimal."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import combinations

from tac.planning.elimination import eliminate_nodes
from tac.planning.integer_program import solve_integer_program
from tac.planning.min_cut import find_minimum_cut
from tac.planning.problem import Memory, Placement, Problem
from tac.support.errors import TacError

MAX_STATES = 1 << 16
MAX_INTEGER_PROGRAM_NODES = 250
_MAX_BISECTION_STEPS = 8
_MINOR_SAVING_RATIO = 0.25


def solve_placement(
    problem: Problem, max_states: int = MAX_STATES, max_integer_program_nodes: int = MAX_INTEGER_PROGRAM_NODES
) -> Placement:
    """Raises `TacError` if it finds no placement that fits the memory capacities."""
    placement = _solve_without_capacities(problem, max_states)
    exceeded = [memory for memory in problem.memories if not memory.fits(placement.choices)]
    if not exceeded:
        return placement
    candidates = []
    if len(problem.costs) <= max_integer_program_nodes and (solution := solve_integer_program(problem)):
        if solution.is_optimal:
            return solution
        candidates.append(solution.choices)
    restricted, choices = problem, placement.choices
    for _ in problem.memories:  # Evicting nodes from one device can fill another.
        for memory in problem.memories:
            if not memory.fits(choices):
                restricted, choices = _evict_nodes(restricted, memory, choices, max_states)
    if all(memory.fits(choices) for memory in problem.memories) and problem.compute_cost(choices) < math.inf:
        candidates.append(choices)
    if not candidates:
        device, capacity_bytes, _ = exceeded[0]
        raise TacError(f"found no placement that fits the memory capacity of {device}, {capacity_bytes} bytes")
    return Placement(min(candidates, key=problem.compute_cost), False)


def _solve_without_capacities(problem: Problem, max_states: int) -> Placement:
    placement = eliminate_nodes(problem, max_states)
    if placement.is_optimal:
        return placement
    # Too wide for that. A cut between two devices is exact at any width, and a good candidate among more.
    devices = list(dict.fromkeys(device for node in problem.devices for device in node))
    cuts = [cut for pair in combinations(devices, 2) if (cut := find_minimum_cut(problem, *pair))]
    best = min([placement.choices, *(cut.choices for cut in cuts)], key=problem.compute_cost)
    if (problem.fusions or problem.colocations) and problem.compute_cost(best) == math.inf:
        return Placement(eliminate_nodes(_forbid_constrained_choices(problem), max_states).choices, False)
    return Placement(best, len(devices) == 2 and any(cut.is_exact for cut in cuts))


def _forbid_constrained_choices(problem: Problem) -> Problem:
    """The problem without its fusions and colocations, which a heuristic cannot violate."""
    costs = [list(node_costs) for node_costs in problem.costs]
    for node, choice in (assignment for fusion in problem.fusions for assignment in fusion):
        costs[node][choice] = math.inf
    for node, device, _ in problem.colocations:
        if len(set(problem.devices[node])) > 1:
            pairs = zip(costs[node], problem.devices[node], strict=True)
            costs[node] = [math.inf if name == device else cost for cost, name in pairs]
    return replace(problem, costs=costs, fusions=(), colocations=())


def _evict_nodes(problem: Problem, memory: Memory, choices: list[int], max_states: int) -> tuple[Problem, list[int]]:
    """Forbid the device to the nodes that save least for each byte, and bisect for how few of them will do."""
    ranked_nodes = _rank_nodes_for_eviction(problem, memory)

    def forbid_device(node_count: int) -> Problem:
        costs = list(problem.costs)
        for node in ranked_nodes[:node_count]:
            pairs = zip(costs[node], problem.devices[node], strict=True)
            costs[node] = [math.inf if device == memory.device else cost for cost, device in pairs]
        return replace(problem, costs=costs)

    too_few, enough, best = 0, len(ranked_nodes), None
    for _ in range(_MAX_BISECTION_STEPS):
        if enough - too_few <= 1:
            break
        middle = (too_few + enough) // 2
        choices = _solve_without_capacities(forbid_device(middle), max_states).choices
        if memory.fits(choices):
            enough, best = middle, choices
        else:
            too_few = middle
    restricted = forbid_device(enough)
    return restricted, best or _solve_without_capacities(restricted, max_states).choices


def _rank_nodes_for_eviction(problem: Problem, memory: Memory) -> list[int]:
    """The nodes that have another device, by ascending saving per byte."""
    sizes: dict[int, int] = {}
    for frame in memory.frames:
        for buffer in frame.buffers:
            for node in dict.fromkeys(node for node, _ in buffer.holders):
                sizes[node] = sizes.get(node, 0) + buffer.size_bytes
    densities = {}
    for node in sorted(sizes):
        pairs = list(zip(problem.costs[node], problem.devices[node], strict=True))
        elsewhere = min((cost for cost, device in pairs if device != memory.device), default=math.inf)
        if elsewhere < math.inf:
            densities[node] = (elsewhere - min(problem.costs[node])) / max(sizes[node], 1)
    # A node that saves little is ranked with the node before it: evicting it alone would only add two transfers.
    ranks, previous = {}, 0.0
    for node, density in densities.items():
        previous = ranks[node] = previous if density < previous * _MINOR_SAVING_RATIO else density
    return sorted(ranks, key=ranks.__getitem__)
