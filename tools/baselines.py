"""Baseline placements under TAC's cost model: the original's greedy algorithm, and LiteRT's partitioning."""

import math
from collections import deque
from dataclasses import replace
from unittest import mock

import generator_path  # noqa: F401
from graphs import read_model_bytes
from tac.bindings import caching
from tac.driver.pipeline import Options, build_pipeline
from tac.hardware import create_hardware
from tac.hardware.registry import use_hardware
from tac.passes import PlaceOps
from tac.placement import problem_builder
from tac.planning.clustering import cluster_nodes
from tac.planning.partitioning import partition_graph, select_largest_partitions
from tac.planning.placement import solve_placement
from tac.target.destination import Destination

_FIXED_NODE_COUNT = 2
"""The first two nodes stand for the model's inputs and outputs, and for the ops that have no choice."""


def compute_placement_costs(path, with_rewrites):
    """The costs of TAC's placement, the greedy placement and the runtime's."""
    gpu, module = create_hardware("GPU"), read_model_bytes(path).module
    gpu.cures = gpu.cures if with_rewrites else ()
    with caching(), use_hardware({"GPU": gpu}):
        for item in build_pipeline(Options(), Destination.MLIR)[:-1]:
            item.run(module.operation)
        with mock.patch.object(problem_builder, "solve_placement", wraps=solve_placement) as solver:
            PlaceOps().run(module.operation)
    (problem,) = solver.call_args.args
    predecessors = [[] for _ in problem.costs]
    for producer, consumers, _ in problem.transfers:
        for consumer, _ in consumers:
            if _FIXED_NODE_COUNT <= producer < consumer:
                predecessors[consumer].append(producer)
    plans = place_greedily(problem, predecessors), place_like_runtime(problem, predecessors)
    choices = [select_choices(problem, plan) for plan in plans]
    return [problem.compute_cost(item) for item in (solve_placement(problem).choices, *choices)]


def select_choices(problem, devices):
    """The cheapest way to follow `devices`. A node that needs a fusion which they split falls back to the CPU."""
    costs = [
        [0.0 if name == device else 1.0 if name == "CPU" else 1e9 for name in names]
        for names, device in zip(problem.devices, devices, strict=True)
    ]
    choices = solve_placement(replace(problem, costs=costs, transfers=[])).choices
    costs = [
        [cost if name == names[choice] else math.inf for cost, name in zip(node_costs, names, strict=True)]
        for node_costs, names, choice in zip(problem.costs, problem.devices, choices, strict=True)
    ]
    return solve_placement(replace(problem, costs=costs)).choices


def place_like_runtime(problem, predecessors):
    is_claimed = ["GPU" in devices for devices in problem.devices]
    delegated = set().union(*select_largest_partitions(partition_graph(is_claimed, predecessors), 1))
    return ["GPU" if node in delegated else "CPU" for node in range(len(is_claimed))]


def place_greedily(problem, predecessors):
    """Each cluster considers its direct predecessors. Choices propagate from the outputs; a conflict discards all."""
    labels = ["GPU" if "GPU" in devices else "CPU" for devices in problem.devices]
    groups = cluster_nodes(
        [label if node >= _FIXED_NODE_COUNT else None for node, label in enumerate(labels)], predecessors
    )
    group_by_node = {node: index for index, group in enumerate(groups) for node in group}
    costs = [
        {
            device: sum(problem.costs[node][list(problem.devices[node]).index(device)] for node in group)
            for device in dict.fromkeys((labels[group[0]], "CPU"))
        }
        for group in groups
    ]
    transfer_costs, feeds_output = [{} for _ in groups], set()
    for producer, consumers, costs_by_source in problem.transfers:
        for target in {group_by_node[consumer] for consumer, _ in consumers} - {group_by_node[producer]}:
            if groups[target][0] < _FIXED_NODE_COUNT:
                feeds_output.add(group_by_node[producer])
            elif producer >= _FIXED_NODE_COUNT:
                transfer_costs[target][group_by_node[producer]] = transfer_costs[target].get(
                    group_by_node[producer], 0
                ) + max(map(max, costs_by_source))

    def find_best_source(group, source, device):
        return min(
            (cost + transfer_costs[group][source] * (other != device), other) for other, cost in costs[source].items()
        )

    def compute_score(group, device):
        return costs[group][device] + sum(
            find_best_source(group, source, device)[0] for source in transfer_costs[group]
        )

    decided = {
        group: min((compute_score(group, device), device) for device in costs[group])[1]
        for group in sorted(feeds_output)
    }
    pending = deque(decided)
    while pending:
        group = pending.popleft()
        for source in transfer_costs[group]:
            required = find_best_source(group, source, decided[group])[1]
            if source not in decided:
                pending.append(source)
            if decided.setdefault(source, required) != required:
                return labels
    return [decided.get(group_by_node[node], label) for node, label in enumerate(labels)]
