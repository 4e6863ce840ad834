"""Each solver against brute force, on problems with fusions, colocations and memory capacities."""

import itertools
import math
import random
from dataclasses import replace

import pytest

from tac.planning.placement import solve_placement
from tac.planning.problem import Buffer, Colocation, Frame, Memory, Problem, Transfer
from tac.support.errors import TacError


def create_random_problem(seed, device_names):
    rng = random.Random(seed)
    count = rng.randint(3, 6)
    devices = [["CPU", *(name for name in device_names[1:] if rng.random() < 0.7)] for _ in range(count)]
    fusions = []
    for _ in range(rng.randint(0, 2)):
        nodes, device = sorted(rng.sample(range(count), rng.randint(2, 3))), rng.choice(device_names[1:])
        fusions.append([(node, len(devices[node])) for node in nodes])
        for node in nodes:
            devices[node].append(device)
    costs = [[float(rng.randint(1, 90 if name == "CPU" else 25)) for name in names] for names in devices]
    transfers = []
    for producer in range(count - 1):
        users, cost = rng.sample(range(producer + 1, count), min(2, count - producer - 1)), rng.randint(0, 20)
        consumers = [(node, [device_names.index(name) for name in devices[node]]) for node in users]
        rows = [[cost * (source != name) for name in device_names] for source in devices[producer]]
        transfers.append(Transfer(producer, consumers, rows))
    colocations = [Colocation(0, device_names[1], count - 1)] * rng.randint(0, 1)
    return Problem(costs, transfers, devices, fusions, colocations)


def add_random_memory(problem, seed):
    rng = random.Random(seed)

    def get_assignments(node):
        return [(node, choice) for choice, name in enumerate(problem.devices[node]) if name == "NPU"]

    def create_buffer(node):
        first_step, aliases = rng.randint(0, 3), get_assignments(node - 1) if node and rng.random() < 0.2 else []
        return Buffer(rng.randint(1, 9), first_step, first_step + rng.randint(0, 3), get_assignments(node), aliases)

    buffers = [create_buffer(node) for node in range(len(problem.costs))]
    frames = [Frame(buffers[:2]), Frame(buffers[2:], [(rng.randint(0, 4), 0)])]
    return replace(problem, memories=[Memory("NPU", rng.randint(0, 14), frames)])


def compute_minimum_cost(problem):
    assignments = itertools.product(*(range(len(costs)) for costs in problem.costs))
    return min(problem.compute_cost(item) for item in assignments if all(m.fits(item) for m in problem.memories))


def test_elimination_and_the_integer_program_find_the_minimum():
    binding_count = 0
    for seed in range(50):
        unlimited = create_random_problem(seed, ["CPU", "NPU", "DSP"])
        problems = unlimited, add_random_memory(unlimited, seed)
        costs = [compute_minimum_cost(problem) for problem in problems]
        binding_count += costs[0] < costs[1]
        for problem, expected in zip(problems, costs, strict=True):
            choices, is_optimal = solve_placement(problem)
            assert is_optimal and problem.compute_cost(choices) == pytest.approx(expected), seed
    assert binding_count >= 10


def test_a_minimum_cut_prices_fusions():
    optimal_count = 0
    for seed in range(60):
        problem = create_random_problem(seed, ["CPU", "NPU"])
        choices, is_optimal = solve_placement(problem, max_states=1)
        assert problem.compute_cost(choices) < math.inf
        assert not is_optimal or problem.compute_cost(choices) == pytest.approx(compute_minimum_cost(problem)), seed
        optimal_count += is_optimal and bool(problem.fusions)
    assert optimal_count >= 15


def test_eviction_fits_the_capacity_and_claims_no_proof():
    for seed in range(30):
        problem = add_random_memory(create_random_problem(seed, ["CPU", "NPU"]), seed)
        choices, is_optimal = solve_placement(problem, max_integer_program_nodes=0)
        assert problem.memories[0].fits(choices) and problem.compute_cost(choices) < math.inf
        assert not is_optimal or problem.compute_cost(choices) == pytest.approx(compute_minimum_cost(problem))


def test_the_peak_adds_a_callee_to_the_buffers_that_are_live_at_the_call():
    holder = [(0, 0)]
    caller = Frame([Buffer(10, 0, 1, holder), Buffer(5, 1, 3, holder), Buffer(99, 0, 3, [(0, 1)])], [(2, 0)])
    assert Memory("NPU", 0, [Frame([Buffer(7, 0, 0, holder)]), caller]).compute_peak_bytes([0]) == 15
    assert Memory("NPU", 0, [Frame([Buffer(11, 0, 0, holder)]), caller]).compute_peak_bytes([0]) == 16


def test_an_infeasible_capacity_is_an_error():
    memory = Memory("CPU", 3, [Frame([Buffer(4, 0, 0, [(0, 0)])])])
    with pytest.raises(TacError, match="memory capacity of CPU, 3 bytes"):
        solve_placement(Problem([[1.0]], [], [["CPU"]], memories=[memory]))
