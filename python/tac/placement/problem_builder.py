"""Turns a module's data flow, and the choices of its ops, into the planner's problem."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from tac.analysis.data_flow import HOST_SITE, IO_SITE, DataFlow, Flow
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, VALUE_DEVICES
from tac.ir.control_flow import get_junctions
from tac.ir.diagnostics import emit_diagnostic
from tac.ir.dialects import InferenceType
from tac.ir.identity import OpMap
from tac.ir.locations import get_source_position
from tac.ir.types import type_of
from tac.legalization.log import CompilationLog
from tac.placement.memory import build_memory
from tac.planning.placement import solve_placement
from tac.planning.problem import Assignment, Colocation, Problem, Transfer
from tac.target.interface import TargetHardware, compute_transfer_cost

_Variant = TypeVar("_Variant")
TRIP_COUNT_HELP = "the trip count of a loop or recursion whose own is unknown"
IO_DEVICE_HELP = "where the model's inputs and outputs live"


class Choice(NamedTuple, Generic[_Variant]):
    hardware: TargetHardware
    inference_type: InferenceType | None = None
    cost: float = 0.0
    """Of one execution."""
    variant: _Variant | None = None


class ProblemBuilder(Generic[_Variant]):
    """The problem's nodes are the sites of `data_flow`. An op that has no `choices` stays on the CPU, at no cost."""

    def __init__(self, data_flow: DataFlow, choices: Mapping[int, Sequence[Choice[_Variant]]], io_device: str) -> None:
        self._data_flow = data_flow
        cpu, io_hardware = get_hardware(CPU), get_hardware(io_device)
        used = {choice.hardware: None for node in choices.values() for choice in node}
        self._devices = list(dict.fromkeys([cpu, *used, io_hardware]))
        self._has_free_boundaries = cpu.has_free_boundaries
        self._has_conversion_costs = any(
            type(device).conversion_cost is not TargetHardware.conversion_cost for device in self._devices
        )
        on_cpu = [Choice[_Variant](cpu)]
        anywhere = on_cpu if self._has_free_boundaries else [Choice[_Variant](device) for device in self._devices]
        self._choices = [
            choices.get(index) or (on_cpu if site.junction_index is None else anywhere)
            for index, site in enumerate(data_flow.sites)
        ]
        self._choices[IO_SITE] = [Choice(io_hardware)]
        self._names = [tuple([choice.hardware.name for choice in node]) for node in self._choices]
        self._transfer_tables: dict[Hashable, tuple[list[list[int]], list[list[float]]]] = {}

    def build_problem(
        self, fusions: Sequence[Sequence[Assignment]] = (), colocations: Sequence[Colocation] = ()
    ) -> Problem:
        data_flow = self._data_flow
        costs = [
            [choice.cost * site.execution_count if site.execution_count else 0.0 for choice in node]
            for site, node in zip(data_flow.sites, self._choices, strict=True)
        ]
        transfers = [
            transfer
            for function in data_flow.functions.values()
            for flow in function.flows
            if flow.site is not None
            for transfer in self._create_transfers(flow, flow.site)
        ]
        rewritten = [fusion for fusion in fusions if self._choices[fusion[-1][0]][fusion[-1][1]].variant]
        memories = [
            build_memory(data_flow, device, self._names, rewritten)
            for device in self._devices
            if device.memory_capacity_bytes is not None
        ]
        return Problem(costs, transfers, self._names, fusions, colocations, memories)

    def solve(self, problem: Problem, log: CompilationLog | None) -> list[Choice[_Variant]]:
        """The choice of each site. It annotates the junctions, and reports to `log`, or else by remarks."""
        placement = solve_placement(problem)
        picked = [node[choice] for node, choice in zip(self._choices, placement.choices, strict=True)]
        self._annotate_junctions(picked)
        if log:
            log.cost = (log.cost or 0.0) + problem.compute_cost(placement.choices)
            log.is_optimal &= placement.is_optimal
        elif not placement.is_optimal:
            message = "the problem is too large for an exact search; this placement is not proved optimal"
            emit_diagnostic(self._data_flow.sites[HOST_SITE].op.location, "remark", message)
        for location, subject in self._data_flow.assumptions:
            position = get_source_position(location) if log else None
            where = f" at line {position.line}" if position else ""
            message = f"the trip count of {subject}{where} is unknown; assuming {self._data_flow.default_trip_count}"
            if log:
                log.assumptions.append(message)
            else:
                emit_diagnostic(location, "remark", message)
        return picked

    def _annotate_junctions(self, picked: Sequence[Choice[_Variant]]) -> None:
        devices_by_owner = OpMap[dict[int, str]]()
        for site, choice in zip(self._data_flow.sites, picked, strict=True):
            if site.junction_index is not None:
                devices_by_owner.setdefault(site.op, {})[site.junction_index] = choice.hardware.name
        for owner, devices in devices_by_owner.items():
            VALUE_DEVICES.remove(owner)
            if set(devices.values()) != {CPU}:
                count = len(devices if owner.name == "func.func" else get_junctions(owner))
                VALUE_DEVICES.set(owner, tuple(devices.get(index, "") for index in range(count)))

    def _create_transfers(self, flow: Flow, producer: int) -> Iterator[Transfer]:
        """A tensor is transferred at most once for each execution of its definition, which hoists it out of loops."""
        value_type, uses = flow.value.type, [use for use in flow.uses if use.site != producer]
        if self._has_free_boundaries:
            uses = [use for use in uses if self._is_placed_op(use.site) and self._is_placed_op(producer)]
        if not uses:
            return
        if isinstance(value_type, ir.MemRefType | ir.UnrankedMemRefType):
            # A buffer may change between uses, so each one transfers it. A destination is also transferred back.
            for use in uses:
                yield self._create_transfer(flow.value, producer, [use.site], use.execution_count)
                if use.op.name.startswith("linalg.") and use.operand_index == len(use.op.operands) - 1:
                    yield self._create_transfer(flow.value, use.site, [producer], use.execution_count)
            return
        count = min(flow.execution_count, sum([use.execution_count for use in uses]))
        consumers = list(dict.fromkeys([use.site for use in uses]))
        yield self._create_transfer(flow.value, producer, consumers, count)
        if self._has_conversion_costs and self._is_placed_op(producer):
            yield from self._create_conversion(flow.value, producer, [*filter(self._is_placed_op, consumers)], count)

    def _is_placed_op(self, site: int) -> bool:
        return self._choices[site][0].inference_type is not None

    def _create_transfer(self, value: ir.Value, producer: int, consumers: Sequence[int], count: float) -> Transfer:
        key = value.type, count, self._names[producer], *[self._names[node] for node in consumers]
        if key not in self._transfer_tables:
            tensor = type_of(value)
            destinations = list({choice.hardware: None for node in consumers for choice in self._choices[node]})
            self._transfer_tables[key] = (
                [[destinations.index(choice.hardware) for choice in self._choices[node]] for node in consumers],
                [
                    [count and count * compute_transfer_cost(source.hardware, other, tensor) for other in destinations]
                    for source in self._choices[producer]
                ],
            )
        indices, costs = self._transfer_tables[key]
        return Transfer(producer, list(zip(consumers, indices, strict=True)), costs)

    def _create_conversion(
        self, value: ir.Value, producer: int, consumers: Sequence[int], count: float
    ) -> Iterator[Transfer]:
        destinations = {choice.inference_type: choice.hardware for node in consumers for choice in self._choices[node]}
        types, element_count = list(destinations), type_of(value).elements or 0
        costs = [
            [
                count * hardware.conversion_cost(source.inference_type, inference_type, element_count)
                for inference_type, hardware in destinations.items()
                if source.inference_type and inference_type
            ]
            for source in self._choices[producer]
        ]
        indices = [(node, [types.index(choice.inference_type) for choice in self._choices[node]]) for node in consumers]
        if consumers:
            yield Transfer(producer, indices, costs)
