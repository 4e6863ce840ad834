"""`tac.partition` against brute force, on random programs with loops, calls, fusions and a memory capacity."""

import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field

import pytest

import tac
from helpers import DATA
from tac.ir.ops import get_attribute, get_producer, work_ops

SCALAR = "tensor<1xf32>"
INBOUND_COST, OUTBOUND_COST = 30.0, 45.0
ELEMENTS_PER_KILOBYTE = 256


@tac.rule("unit.tail", operand_producers={0: ["unit.head"]})
def fuse_pair(op, build):
    head = get_producer(op.operands[0])
    operands = [*head.operands, op.operands[1]]
    return build.op("unit.pair", operands, op.result.type, npu=get_attribute(op, "fused"), cpu=1e9)


class Host(tac.TargetHardware):
    name = "CPU"

    def refusal(self, op):
        return None

    def op_cost(self, op):
        return get_attribute(op, self.name.lower(), 0.0)

    def switching_cost(self, source, size_bytes):
        return 0.0


class Npu(Host):
    name = "NPU"
    patterns = (fuse_pair,)

    def refusal(self, op):
        return None if "npu" in op.attributes else "unsupported"

    def switching_cost(self, source, size_bytes):
        return 0.0 if source.name == self.name else INBOUND_COST

    def compute_outbound_cost(self, destination, size_bytes):
        return OUTBOUND_COST


@dataclass
class Program:
    """The text of a program, and its own model of the cost: nodes that get a device, and the values between them."""

    rng: random.Random
    functions: list = field(default_factory=list)
    costs: list = field(default_factory=lambda: [{"CPU": 0.0}])
    """By node and device, for all executions. Node 0 has the inputs and outputs."""
    values: dict = field(default_factory=dict)
    """By name, the node that defines the value and how often it does."""
    uses: dict = field(default_factory=lambda: defaultdict(list))
    kilobytes: dict = field(default_factory=dict)
    fusions: list = field(default_factory=list)

    def add_node(self, costs=None):
        self.costs.append(costs or {"CPU": 0.0, "NPU": 0.0})
        return len(self.costs) - 1

    def define_value(self, node, count):
        name = f"%v{len(self.values)}"
        self.values[name] = node, count
        return name

    def add_op(self, lines, name, value, others, count, extra=""):
        costs = {"CPU": float(self.rng.randint(1, 120))}
        costs |= {"NPU": float(self.rng.randint(1, 30))} if self.rng.random() < 0.75 else {}
        node = self.add_node({device: cost * count for device, cost in costs.items()})
        other, other_type = self.rng.choice(others), SCALAR
        if self.rng.random() < 0.6:
            self.kilobytes[node] = self.rng.randint(1, 4)
            other, other_type = f"%w{node}", f"tensor<{self.kilobytes[node] * ELEMENTS_PER_KILOBYTE}xf32>"
            lines.append(f'{other} = "unit.weights"() {{id = {node}}} : () -> {other_type}')
        for operand in (value, other):
            self.uses[operand].append((node, count))
        attributes = ", ".join(f"{device.lower()} = {cost} : f32" for device, cost in costs.items())
        result = self.define_value(node, count)
        lines.append(
            f'{result} = "{name}"({value}, {other}) {{{attributes}{extra}}} : ({SCALAR}, {other_type}) -> {SCALAR}'
        )
        return result

    def add_body(self, lines, value, others, count):
        if self.rng.random() < 0.5:
            return self.add_op(lines, "unit.single", value, others, count)
        fused_cost = float(self.rng.randint(1, 70))
        value = self.add_op(lines, "unit.head", value, others, count)
        value = self.add_op(lines, "unit.tail", value, others, count, f", fused = {fused_cost} : f32")
        self.fusions.append((len(self.costs) - 2, len(self.costs) - 1, fused_cost * count))
        return value

    def add_loop(self, lines, value, others):
        trip_count, node = self.rng.choice((1, 3, 40)), self.add_node()
        bounds = [f"%bound{node}_{index}" for index in range(3)]
        lines += [f"{name} = arith.constant {n} : index" for name, n in zip(bounds, (0, trip_count, 1), strict=True)]
        carried, result = self.define_value(node, trip_count), self.define_value(node, 1)
        lines.append(f'{result} = "scf.for"({", ".join(bounds)}, {value}) ({{')
        lines.append(f"^bb0(%index{node}: index, {carried}: {SCALAR}):")
        yielded = self.add_body(lines, carried, others, trip_count)
        lines.append(f'"scf.yield"({yielded}) : ({SCALAR}) -> ()\n}}) : (index, index, index, {SCALAR}) -> {SCALAR}')
        self.uses[value].append((node, 1))
        self.uses[yielded].append((node, trip_count))
        return result

    def add_calls(self, lines, value, others):
        call_count, argument_node, result_node = self.rng.randint(1, 5), self.add_node(), self.add_node()
        argument, body = self.define_value(argument_node, call_count), []
        returned = self.add_body(body, argument, [argument], call_count)
        self.uses[returned].append((result_node, call_count))
        self.functions += [f"func.func private @f{argument_node}({argument}: {SCALAR}) -> {SCALAR} {{", *body]
        self.functions.append(f"return {returned} : {SCALAR}\n}}")
        for _ in range(call_count):
            self.uses[value].append((argument_node, 1))
            operand, value = value, self.define_value(result_node, 1)
            lines.append(f"{value} = func.call @f{argument_node}({operand}) : ({SCALAR}) -> {SCALAR}")
        return value

    def build_text(self):
        lines, values = [], [self.define_value(0, 1)]
        while len(self.costs) < 7:
            add_step = self.rng.choice((self.add_loop, self.add_calls, lambda *arguments: self.add_body(*arguments, 1)))
            values.append(add_step(lines, values[-1], values))
        self.uses[values[-1]].append((0, 1))
        main = f"func.func @main(%v0: {SCALAR}) -> {SCALAR} {{", *lines, f"return {values[-1]} : {SCALAR}\n}}"
        return "\n".join([*self.functions, *main])

    def compute_cost(self, devices, capacity_kilobytes):
        if sum(size for node, size in self.kilobytes.items() if devices[node] == "NPU") > capacity_kilobytes:
            return float("inf")
        costs = [node_costs.get(device, float("inf")) for node_costs, device in zip(self.costs, devices, strict=True)]
        for head, tail, fused_cost in self.fusions:
            if devices[head] == devices[tail] == "NPU":
                costs[head], costs[tail] = 0, min(fused_cost, costs[head] + costs[tail])
        for name, (node, count) in self.values.items():
            if any(devices[user] != devices[node] for user, _ in self.uses[name]):
                costs.append(count * (INBOUND_COST if devices[node] == "CPU" else OUTBOUND_COST))
        return sum(costs)

    def compute_minimum_cost(self, capacity_kilobytes):
        assignments = itertools.product(["CPU"], *[["CPU", "NPU"]] * (len(self.costs) - 1))
        return min(self.compute_cost(devices, capacity_kilobytes) for devices in assignments)


def partition_text(text, capacity_bytes, **options):
    tac.load_hardware(DATA / "fusing_unit.py")  # For its dialect.
    tac.register_hardware(Host)
    tac.register_hardware(type("LimitedNpu", (Npu,), {"memory_capacity_bytes": capacity_bytes}), "NPU")
    return tac.partition(text.encode(), device_specs="NPU,CPU", outline=False, **options)


def test_placement_equals_brute_force(isolated_registry):
    fused_count = binding_count = 0
    for seed in range(40):
        program = Program(random.Random(seed))
        text, capacity_kilobytes = program.build_text(), program.rng.choice((2, 4, 6, 100))
        result = partition_text(text, capacity_kilobytes * 1024 + 512)  # The scalars fit in the remainder.
        expected = program.compute_minimum_cost(capacity_kilobytes)
        assert result.report.is_optimal and result.report.cost == pytest.approx(expected), text
        fused_count += any(op.name == "unit.pair" for op in work_ops(result.module.operation))
        binding_count += expected > program.compute_minimum_cost(100)
    assert fused_count >= 5 and binding_count >= 5


@pytest.mark.parametrize(("capacity_bytes", "expected"), [(3000, "NNNN"), (2999, "CCCC")])
def test_live_tensors_count_against_the_capacity(isolated_registry, capacity_bytes, expected):
    """The input lives until the last op, beside an operand and a result of each op: three tensors of 1000 bytes."""
    tensor = "tensor<250xf32>"
    suffix = f"{{cpu = 1000.0 : f32, npu = 1.0 : f32}} : ({tensor}, {tensor}) -> {tensor}"
    ops = [f'%v{n + 1} = "unit.single"(%v{n}, %v0) {suffix}' for n in range(4)]
    text = "\n".join([f"func.func @main(%v0: {tensor}) -> {tensor} {{", *ops, f"return %v4 : {tensor}\n}}"])
    module = partition_text(text, capacity_bytes).module
    devices = "".join(get_attribute(op, "tac.device")[0] for op in work_ops(module.operation))
    assert devices[1:] == expected[1:]
