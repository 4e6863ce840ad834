"""Builds a report's layouts: the device of each op, the fallback causes and the known defects."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, groupby
from operator import itemgetter
from typing import NamedTuple

from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, DEVICE, INTERFACE_NAME, NATIVE_DECOMPOSITION, SKIP_ANNOTATION
from tac.ir.functions import find_calls, get_all_defined_functions, get_callee, get_symbol_name
from tac.ir.graph import compute_predecessors
from tac.ir.identity import OpSet
from tac.ir.locations import get_location_name
from tac.ir.ops import get_op_name, work_ops
from tac.ir.symbols import cache_symbols
from tac.legalization.delegation import compute_runtime_predecessors, predict_delegation
from tac.legalization.devices import get_accelerators
from tac.legalization.latency import Prediction, predict_delegated_latency, predict_partition_latency
from tac.legalization.log import CompilationLog
from tac.planning.partitioning import partition_graph, select_largest_partitions
from tac.profiling.profile import describe_value
from tac.report.data import Blocker, Layout, Node, Share
from tac.report.suggestions import AVOIDED_DEFECT, OUT_OF_RANGE, PINNED, SHAPE_GUARD, Suggester
from tac.rewriter.limits import Precision
from tac.target.destination import Destination
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard, Unsupported, get_reason_code
from tac.tflite.model import Model

_MAX_LISTED_RULES, _MAX_LISTED_VALUES = 4, 6
_MAX_RANKED_CAUSES = 40
"""Finding the fallbacks of a cause takes a pass over the graph. Further causes count only their own nodes."""


class _Cause(NamedTuple):
    op_name: str
    code: str
    """The reason's code, or its text if it has none."""
    is_defect: bool


@dataclass
class LayoutBuilder:
    """Records the placement of a module's ops. It keeps no op, so the module may change before `build_layout`."""

    model: Model
    devices: Sequence[str]
    destination: Destination
    log: CompilationLog
    in_detail: bool
    """Whether to add what a summary does not need: edges, shapes, and the fallbacks of each cause."""
    original: LayoutBuilder | None = None
    """The builder of the original model, if this one is for its translation."""
    _nodes: list[Node] = field(default_factory=list)
    _locations: list[ir.Attribute] = field(default_factory=list)
    _blockers: dict[_Cause, Blocker] = field(default_factory=dict)
    _defects: dict[ir.Attribute, str] = field(default_factory=dict)
    """By location, the known defects, including those of ops that are not delegated."""
    _function_locations: dict[_Cause, ir.Attribute] = field(default_factory=dict)
    """For each cause that concerns a whole function, the location of one such function."""
    _predictions: list[Prediction] = field(default_factory=list)
    """For the ops on accelerators."""

    def record_placement(self) -> LayoutBuilder:
        with cache_symbols(self.model.module.operation):
            if self.original and self.destination is not Destination.RUNTIME:
                self._record_annotations()
            else:
                self._record_delegation()
        return self

    def _get_accelerators(self) -> list[TargetHardware]:
        return [get_hardware(device) for device in get_accelerators(self.devices) or [CPU]]

    def _record_delegation(self) -> None:
        """Predict the runtime's placement, in which each delegate sees the ops that earlier ones left."""
        accelerators = self._get_accelerators()
        for function in filterfalse(NATIVE_DECOMPOSITION.get, get_all_defined_functions(self.model.module.operation)):
            first = delegation = predict_delegation(function, accelerators[0], lambda _: False)
            devices, reasons, taken = [CPU] * len(first.ops), list(first.unsupported_reasons), OpSet()
            for hardware in accelerators:
                if hardware is not accelerators[0]:
                    taken |= OpSet(first.ops[index] for index in delegation.delegated)
                    delegation = predict_delegation(function, hardware, taken.__contains__)
                if hardware.name != CPU:
                    self._predictions.append(predict_delegated_latency(delegation, hardware))
                for index in delegation.delegated:
                    devices[index], reasons[index] = hardware.name, delegation.unsupported_reasons[index]
            nodes = self._add_nodes(function, first.ops, devices, reasons, is_annotated=False)
            if reason := first.graph_reason:
                blocker = self._get_blocker("graph", reason, isinstance(reason, Hazard))
                blocker.advice = Suggester(function, self.destination, True).suggest_for_function(reason)
                self._function_locations[_get_cause("graph", reason, blocker.is_hazard)] = function.location.attr
                _add_fallbacks(blocker, nodes)

    def _record_annotations(self) -> None:
        """Read a cost-based placement from the ops' device annotations."""
        module, accelerator = self.model.module.operation, self._get_accelerators()[0]
        callees = {get_callee(call) for call in find_calls(module)}
        for function in get_all_defined_functions(module):
            if INTERFACE_NAME.get(function) is None or get_symbol_name(function) in callees:
                ops = work_ops(function)
                devices = [DEVICE.get(op) or CPU for op in ops]
                reasons = [
                    accelerator.refusal(op) if device == CPU else None for op, device in zip(ops, devices, strict=True)
                ]
                self._add_nodes(function, ops, devices, reasons, is_annotated=True)
                for device, group in groupby(zip(devices, ops, strict=True), itemgetter(0)):
                    if device != CPU:
                        self._predictions.append(
                            predict_partition_latency([op for _, op in group], get_hardware(device))
                        )

    def _add_nodes(
        self,
        function: ir.Operation,
        ops: Sequence[ir.Operation],
        devices: Sequence[str],
        reasons: Sequence[str | None],
        is_annotated: bool,
    ) -> list[Node]:
        first_id, cpu, subgraph = len(self._nodes), get_hardware(CPU), self.model.get_subgraph_name(function)
        has_indirect_fallbacks = any(
            device == CPU and not reason for device, reason in zip(devices, reasons, strict=True)
        )
        suggester = Suggester(function, self.destination, has_indirect_fallbacks)
        indices_by_cause: dict[_Cause, list[int]] = {}
        for index, (op, device, reason) in enumerate(zip(ops, devices, reasons, strict=True)):
            node = Node(first_id + index, subgraph, get_op_name(op).removeprefix("tfl."), "", device, cpu.get_cost(op))
            self._nodes.append(node)
            self._locations.append(op.location.attr)
            if self.in_detail:
                self._add_details(node, op)
            if device == CPU and op.location.attr in self.log.guard_locations:
                _set_reason(node, Unsupported("the op checks the shape of an input", SHAPE_GUARD))
                continue  # It causes no fallback: only a function with other CPU ops gets such a guard.
            if isinstance(reason, Hazard):
                self._defects[op.location.attr] = reason
            if device == CPU and (reason or is_annotated):
                reason = self._find_root_cause(op, reason)
            if not reason:
                continue
            _set_reason(node, reason)
            if isinstance(reason, Hazard) and device == CPU and not is_annotated:
                continue  # The runtime accepts the op, so the defect is not what keeps it on the CPU.
            blocker = self._get_blocker(node.kind, reason, node.is_hazard)
            if not blocker.nodes:
                self._add_details(node, op)
                blocker.advice = suggester.suggest_for_op(op, reason, node.is_hazard)
            blocker.nodes.append(node.id)
            indices_by_cause.setdefault(_get_cause(node.kind, reason, node.is_hazard), []).append(index)
        nodes = self._nodes[first_id:]
        if self.in_detail:
            for node, producers in zip(nodes, compute_predecessors(ops, ()), strict=True):
                node.inputs = [first_id + producer for producer in dict.fromkeys(producers)]
        max_partitions = self._get_accelerators()[0].max_partitions if self.in_detail and not is_annotated else None
        self._count_fallbacks(ops, nodes, indices_by_cause, max_partitions)
        return nodes

    def _add_details(self, node: Node, op: ir.Operation) -> None:
        node.name = get_location_name(op.location) or ""
        node.tensor = next(iter(self.model.get_tensor_names(op)), node.name)
        node.shapes = " -> ".join(
            " ".join(map(describe_value, list(values)[:_MAX_LISTED_VALUES])) for values in (op.operands, op.results)
        )

    def _find_root_cause(self, op: ir.Operation, reason: str | None) -> str | None:
        """Why `op` is on the CPU. Where TAC made it unsupported on purpose, that is not the device's `reason`."""
        location = op.location.attr
        if (range_reason := self.log.cpu_reasons.get(location)) and (reason or SKIP_ANNOTATION.get(op)):
            return Unsupported(range_reason, OUT_OF_RANGE)
        if reason and self.original and (defect := self.original._defects.get(location)):
            applied_rules = self.log.rules.get(location, ())
            if any(rule.name in applied_rules for rule in self._get_accelerators()[0].fallback_rules):
                return Unsupported("kept on the CPU to avoid a known defect: {defect}", AVOIDED_DEFECT, defect=defect)
        if not reason and SKIP_ANNOTATION.get(op):
            return Unsupported("the op is pinned to the CPU", PINNED)
        return reason

    def _get_blocker(self, op_name: str, reason: str, is_defect: bool) -> Blocker:
        cause = _get_cause(op_name, reason, is_defect)
        if cause not in self._blockers:
            self._blockers[cause] = Blocker(op_name, str(reason), get_reason_code(reason), is_defect, [])
        return self._blockers[cause]

    def _count_fallbacks(
        self,
        ops: Sequence[ir.Operation],
        nodes: Sequence[Node],
        indices_by_cause: dict[_Cause, list[int]],
        max_partitions: int | None,
    ) -> None:
        causes = [cause for cause in indices_by_cause if not cause.is_defect]
        predecessors = compute_runtime_predecessors(ops) if causes and max_partitions else []
        for rank, cause in enumerate(causes):
            indices = set(indices_by_cause[cause])
            if max_partitions and rank < _MAX_RANKED_CAUSES:
                partitions = partition_graph([index not in indices for index in range(len(ops))], predecessors)
                indices = set(range(len(ops))).difference(*select_largest_partitions(partitions, max_partitions))
            _add_fallbacks(self._blockers[cause], [nodes[index] for index in indices])

    def _add_overflows(self) -> None:
        """Range analysis runs after the original's placement is recorded."""
        fp16_devices = {item.name for item in self._get_accelerators() if item.limits.precision is Precision.FP16}
        for node, location in zip(self._nodes, self._locations, strict=True):
            if node.device in fp16_devices and not node.is_hazard and (text := self.log.overflows.get(location)):
                _set_reason(node, reason := Hazard(text, OUT_OF_RANGE))
                self._get_blocker(node.kind, reason, True).nodes.append(node.id)

    def build_layout(self, translated: LayoutBuilder | None = None) -> Layout:
        """Call it once. The original's builder takes the builder of the translation."""
        if translated and self.log.overflows:
            self._add_overflows()
        total_cost = math.fsum(node.work for node in self._nodes) or 1.0
        final = translated or self
        remaining = {final._locations[node] for blocker in final._blockers.values() for node in blocker.nodes}
        for cause, blocker in self._blockers.items():
            blocker.stranded_work /= total_cost
            locations = [self._locations[node] for node in blocker.nodes]
            suggestions = map(self.log.suggestions.get, locations or [self._function_locations[cause]])
            blocker.advice = next(filter(None, suggestions), blocker.advice)
            if translated:
                rules = dict.fromkeys(rule for location in locations for rule in self.log.rules.get(location, ()))
                blocker.cures = list(rules)[:_MAX_LISTED_RULES]
                if remaining.isdisjoint(locations) and (locations or cause not in translated._blockers):
                    blocker.advice = None
            failures = (self.log.reported_failures.get(location) for location in locations if location in remaining)
            if blocker.advice and (failure := next(filter(None, failures), None)):
                blocker.advice += f" ({failure[0]} did not match: {failure[1]})"
        counts = Counter(node.device for node in self._nodes)
        shares = {
            device: Share(
                counts[device], math.fsum(node.work for node in self._nodes if node.device == device) / total_cost
            )
            for device in dict.fromkeys([*self.devices, CPU, *counts])
        }
        blockers = sorted(self._blockers.values(), key=lambda blocker: (not blocker.is_hazard, -blocker.stranded_work))
        dispatch_count = sum(prediction.dispatch_count for prediction in self._predictions)
        latency = math.fsum(prediction.microseconds for prediction in self._predictions)
        latency += math.fsum(node.work for node in self._nodes if node.device == CPU)
        node_count = len(self._nodes)
        return Layout(node_count, node_count - counts[CPU], shares, blockers, self._nodes, dispatch_count, latency)


def _get_cause(op_name: str, reason: str, is_defect: bool) -> _Cause:
    return _Cause(op_name, get_reason_code(reason) or str(reason), is_defect)


def _set_reason(node: Node, reason: str) -> None:
    node.reason, node.code = str(reason), get_reason_code(reason)
    node.is_hazard = isinstance(reason, Hazard) and node.device != CPU


def _add_fallbacks(blocker: Blocker, nodes: Sequence[Node]) -> None:
    """With other causes present, the runtime may keep a different partition; only nodes on the CPU count."""
    costs = [node.work for node in nodes if node.device == CPU]
    blocker.stranded_nodes += len(costs)
    blocker.stranded_work += math.fsum(costs)
