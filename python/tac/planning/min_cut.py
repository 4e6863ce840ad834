"""Placement on two devices as a minimum cut, which is exact however wide the graph is."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from tac.planning.problem import Problem

_UNITS_PER_COST = 1 << 40
"""Flows are counted in integers, since rounding would leave edges that are almost full."""
_INFINITE_CAPACITY = 1 << 400
_SIDES = ("source", "sink")


class Cut(NamedTuple):
    choices: list[int]
    is_exact: bool
    """Whether every transfer cost depended on devices alone and no fusions overlapped, as a cut assumes."""


def find_minimum_cut(problem: Problem, first: str, second: str) -> Cut | None:
    """The best placement on two devices, with each node's cheapest choice on either. None if there is none."""
    import networkx  # Slow to import, and only wide graphs come here.

    sides = {first: 0, second: 1}
    capacities = Counter[tuple[Hashable, Hashable]]()

    def add_capacity(tail: Hashable, head: Hashable, side: int, capacity: int) -> None:
        """Add `capacity` to the cut when `tail` is on `side` and `head` is not."""
        capacities[(tail, head) if side == 0 else (head, tail)] += capacity

    fused = {assignment for fusion in problem.fusions for assignment in fusion}
    best: list[dict[int, int]] = []
    side_costs: list[list[int]] = []
    for node, (costs, devices) in enumerate(zip(problem.costs, problem.devices, strict=True)):
        unfused = [choice for choice, device in enumerate(devices) if device in sides and (node, choice) not in fused]
        best.append({sides[devices[choice]]: choice for choice in sorted(unfused, key=costs.__getitem__)[::-1]})
        if not best[node]:
            return None
        side_costs.append([_to_units(costs[best[node][side]] if side in best[node] else math.inf) for side in (0, 1)])
        for side in (0, 1):
            add_capacity(node, _SIDES[1 - side], side, side_costs[node][side] - min(side_costs[node]))
    for node, device, other_node in problem.colocations:
        if device in sides:
            add_capacity(node, other_node, sides[device], _INFINITE_CAPACITY)

    # A fusion's saving is lost unless all its nodes are on its side. Overlapping fusions cannot both be represented.
    is_exact, fused_nodes, fusions = True, set[tuple[int, int]](), []
    for fusion in sorted(problem.fusions, key=len, reverse=True):
        side = sides.get(problem.devices[fusion[0][0]][fusion[0][1]], -1)
        if side < 0:
            continue
        saving = sum(side_costs[node][side] - _to_units(problem.costs[node][choice]) for node, choice in fusion)
        if saving > 0 and any((node, side) in fused_nodes for node, _ in fusion):
            is_exact = False
        elif saving > 0:
            fused_nodes.update((node, side) for node, _ in fusion)
            fusions.append((side, fusion))
            add_capacity(_SIDES[side], ("fusion", len(fusions)), side, saving)
            for node, _ in fusion:
                add_capacity(("fusion", len(fusions)), node, side, saving + 1)

    for transfer_index, (producer, consumers, costs_by_source) in enumerate(problem.transfers):
        costs_by_devices: dict[tuple[str, str], set[tuple[int, float]]] = {}
        for node, destinations in consumers:
            for source, row in zip(problem.devices[producer], costs_by_source, strict=True):
                for device, destination in zip(problem.devices[node], destinations, strict=True):
                    costs_by_devices.setdefault((source, device), set()).add(
                        (destination if row[destination] else -1, row[destination])
                    )
        is_exact &= all(len(found) == 1 and (a != b or not min(found)[1]) for (a, b), found in costs_by_devices.items())
        for device, other in ((first, second), (second, first)):
            if transfer_cost := max(costs_by_devices.get((device, other), [(0, 0.0)]))[1]:
                # One more node stands for the copy on the other device, which any consumer there needs.
                copy = (transfer_index, device)
                add_capacity(producer, copy, sides[device], _to_units(transfer_cost))
                for node, _ in consumers:
                    add_capacity(copy, node, sides[device], _INFINITE_CAPACITY)

    graph = networkx.DiGraph([(*edge, {"capacity": capacity}) for edge, capacity in capacities.items()])
    _, (with_first, _) = networkx.minimum_cut(graph, *_SIDES)
    node_sides = [int(node not in with_first) for node in range(len(best))]
    choices = [by_side.get(side, min(by_side.values())) for by_side, side in zip(best, node_sides, strict=True)]
    for side, fusion in fusions:
        if all(node_sides[node] == side for node, _ in fusion):
            for node, choice in fusion:
                choices[node] = choice
    return Cut(choices, is_exact)


def _to_units(cost: float) -> int:
    return int(min(cost * _UNITS_PER_COST, _INFINITE_CAPACITY))
