"""Placement against brute force, through the planner and through the pass."""

import itertools
import random
from typing import NamedTuple

import pytest

from tac.bindings import ir, passmanager
from tac.hardware import get_hardware
from tac.ir.attributes import DEVICE
from tac.ir.functions import find_calls
from tac.passes import PickSubgraphs
from tac.planning.placement import solve_placement
from tac.planning.problem import Problem, Transfer

DEVICES = ("CPU", "GPU", "NNAPI")


class Network(NamedTuple):
    costs: list
    """For each node, by device."""
    sources: list
    """For each node, those whose tensors it reads; -1 is the model's input."""
    elements: list


def create_random_network(seed, max_node_count=12, devices=DEVICES):
    rng = random.Random(seed)
    count, costs = rng.randint(1, max_node_count), []
    for _ in range(count):
        available_devices = ["CPU", *(device for device in devices[1:] if rng.random() < 0.6)]
        costs.append({device: float(rng.randint(1, 1500 if device == "CPU" else 300)) for device in available_devices})
    sources = [rng.sample(range(-1, node), min(rng.randint(1, 3), node + 1)) for node in range(count)]
    return Network(costs, sources, [rng.choice((1, 1000, 100_000)) for _ in range(count + 1)])


def compute_transfer_cost(network, node, source, destination):
    return get_hardware(destination).switching_cost(get_hardware(source), 4 * network.elements[node])


def compute_cost(network, devices):
    """Independent of the planner's own sum. The last node's tensor is the model's output."""
    needed = {(source, devices[node]) for node, sources in enumerate(network.sources) for source in sources}
    locations = [*devices, "CPU"]
    transfers = sum(
        compute_transfer_cost(network, node, locations[node], device)
        for node, device in needed | {(len(devices) - 1, "CPU")}
    )
    return transfers + sum(costs[device] for costs, device in zip(network.costs, devices, strict=True))


def compute_minimum_cost(network):
    return min(compute_cost(network, devices) for devices in itertools.product(*network.costs))


def to_problem(network):
    available_devices, boundary = [*map(list, network.costs), ["CPU"]], len(network.costs)
    transfers = []
    for node in range(-1, boundary):
        users = [other for other, sources in enumerate(network.sources) if node in sources] + [boundary] * (
            node == boundary - 1
        )
        consumers = [(user, [DEVICES.index(device) for device in available_devices[user]]) for user in users]
        transfer_costs = [
            [compute_transfer_cost(network, node, source, device) for device in DEVICES]
            for source in available_devices[node]
        ]
        transfers += [Transfer(node % (boundary + 1), consumers, transfer_costs)] if consumers else []
    return Problem([*(list(costs.values()) for costs in network.costs), [0.0]], transfers, available_devices)


def solve_network(network, **settings):
    problem = to_problem(network)
    placement = solve_placement(problem, **settings)
    return [
        available_devices[choice] for available_devices, choice in zip(problem.devices, placement.choices, strict=True)
    ][:-1], placement.is_optimal


@pytest.mark.parametrize("seed", range(60))
def test_the_planner_finds_the_minimum_cost(seed):
    network = create_random_network(seed)
    devices, is_optimal = solve_network(network)
    assert is_optimal
    assert compute_cost(network, devices) == pytest.approx(compute_minimum_cost(network))


@pytest.mark.parametrize("seed", range(40))
def test_two_devices_are_exact_at_any_width(seed):
    network = create_random_network(seed, devices=DEVICES[:2])
    devices, is_optimal = solve_network(network, max_states=1)
    assert is_optimal
    assert compute_cost(network, devices) == pytest.approx(compute_minimum_cost(network))


def test_a_truncated_search_is_not_reported_as_optimal():
    network = create_random_network(5)
    devices, is_optimal = solve_network(network, max_states=1)
    assert not is_optimal
    assert (
        compute_minimum_cost(network) - 1e-6
        <= compute_cost(network, devices)
        <= compute_cost(network, ["CPU"] * len(devices))
    )


def to_mlir(network):
    def format_type(node):
        return f"tensor<{network.elements[node]}xf32>"

    lines, body = [], []
    for node, (costs, sources) in enumerate(zip(network.costs, network.sources, strict=True)):
        signature, name = (
            f"({', '.join(map(format_type, sources))}) -> {format_type(node)}",
            f'tac.interface_name = "n{node}"',
        )
        for device, cost in costs.items():
            annotations = f'tac.cost = {cost} : f32, tac.device = "{device}", tac.inference_type = "FLOAT", {name}'
            lines.append(f"func.func private @n{node}_{device}{signature} attributes {{{annotations}}}")
        body.append(
            f"%v{node + 1} = call @n{node}_CPU({', '.join(f'%v{n + 1}' for n in sources)}) {{{name}}} : {signature}"
        )
    last = len(body) - 1
    main = f"func.func @main(%v0: {format_type(-1)}) -> {format_type(last)} {{"
    return "\n".join([*lines, main, *body, f"return %v{last + 1} : {format_type(last)}", "}"])


@pytest.mark.parametrize("seed", range(100, 140))
def test_the_pass_finds_the_minimum_cost(seed, context):
    network = create_random_network(seed)
    module, manager = ir.Module.parse(to_mlir(network), context), passmanager.PassManager("builtin.module", context)
    PickSubgraphs().add_to(manager)
    manager.run(module.operation)
    assert compute_cost(network, [DEVICE.get(call) for call in find_calls(module.operation)]) == pytest.approx(
        compute_minimum_cost(network)
    )
