"""The ways in which each op can run: as it is, rewritten, or fused with others, on each device."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from tac.analysis.data_flow import DataFlow, FunctionFlow
from tac.bindings import get_address, ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, DEVICE, INTERFACE_NAME, SKIP_ANNOTATION, Target
from tac.ir.control_flow import has_placeable_regions
from tac.ir.dialects import InferenceType
from tac.ir.identity import OpMap, OpSet
from tac.ir.ops import get_inference_type, get_op_signature, is_compute_op, work_ops
from tac.ir.outlining import copy_to_function, find_boundary, is_copyable_constant
from tac.legalization.legalizer import Legalizer, erase_function
from tac.placement.groups import DeviceSupport, Schedule, find_device_support
from tac.placement.problem_builder import Choice
from tac.placement.variants import accept_variant, convert_to_float
from tac.planning.problem import Assignment, Colocation
from tac.rewriter.budget import get_size_budget
from tac.rewriter.pdl import matches_root
from tac.rewriter.trace import RuleApplication
from tac.target.interface import TargetHardware


class Template(NamedTuple):
    """A rewritten copy of some ops. All ops with one signature share it."""

    function: ir.Operation
    location: ir.Location
    """Of the last op that was copied."""
    applied: Sequence[RuleApplication]
    cost: float


@dataclass(frozen=True)
class Replacement:
    members: Sequence[ir.Operation]
    template: Template


class ChoiceFinder:
    """Call `analyze_function` for each function, which may reorder its ops, and then `find_choices`."""

    def __init__(self, module: ir.Operation, allow_approximate: bool) -> None:
        self.choices: dict[int, list[Choice[Replacement]]] = {}
        """By site. In a fusion, the last member's choice has the replacement."""
        self.fusions: list[list[Assignment]] = []
        self.colocations: list[Colocation] = []
        self._module = module
        self._allow_approximate = allow_approximate
        self._budget = get_size_budget(module)
        self._legalizers: dict[str, Legalizer] = {}
        self._supports = OpMap[dict[TargetHardware, DeviceSupport]]()
        self._schedule = Schedule()
        self._templates: dict[Hashable, Template | None] = {}
        self._function_costs: dict[Hashable, float] = {}
        self._has_pattern_root: dict[tuple[str, str], bool] = {}
        self._functions: list[ir.Operation] = []

    def erase_templates(self) -> None:
        while self._functions:
            erase_function(self._functions.pop())

    def analyze_function(self, function: ir.Operation, devices: Sequence[str]) -> None:
        ops = [op for op in work_ops(function) if not SKIP_ANNOTATION.get(op)]
        supports = self._supports[function] = {}
        for device in dict.fromkeys([*devices, CPU]):
            if device not in self._legalizers:
                hardware = get_hardware(device)
                self._legalizers[device] = Legalizer(hardware, self._budget, allow_approximate=self._allow_approximate)
            legalizer = self._legalizers[device]
            is_legalizable_alone = partial(self._is_legalizable_alone, legalizer.hardware)
            supports[legalizer.hardware] = find_device_support(function, ops, legalizer, is_legalizable_alone)
        for hardware, support in reversed(supports.items()):
            groups = [(self._is_unchanged(group.members, hardware, support), group) for group in support.groups]
            support.groups = [group for is_unchanged, group in groups if is_unchanged]
            support.groups += self._schedule.make_contiguous(
                [group for is_unchanged, group in groups if not is_unchanged]
            )

    def _is_legalizable_alone(self, hardware: TargetHardware, op: ir.Operation) -> bool:
        return not has_placeable_regions(op) and self._get_template(op, hardware, as_float=False) is not None

    def find_choices(self, data_flow: DataFlow) -> None:
        for function in data_flow.functions.values():
            self._add_function(data_flow, function)

    def _add_function(self, data_flow: DataFlow, function: FunctionFlow) -> None:
        all_sites = [(index, data_flow.sites[index]) for index in function.sites]
        op_sites = [(index, site) for index, site in all_sites if site.junction_index is None]
        sites = OpMap((site.op, index) for index, site in op_sites if is_compute_op(site.op))
        placed = []
        for op, index in sites.items():
            self.choices[index] = []
            if SKIP_ANNOTATION.get(op):
                self.choices[index].append(self._create_unchanged_choice(op, get_hardware(DEVICE.get(op) or CPU)))
            else:
                placed.append((op, self.choices[index]))
        for hardware, support in self._supports[function.function].items():
            inseparable = OpSet(op for group in support.groups if group.is_inseparable for op in group.members)
            for op, choices in placed:
                if hardware.name == CPU or not inseparable or op not in inseparable:
                    choices += [members[0] for members in self._list_choices([op], hardware, support)]
            for group in support.groups:
                nodes = [sites[op] for op in group.members]
                for member_choices in self._list_choices(group.members, hardware, support, group.is_inseparable):
                    self.fusions.append([(node, len(self.choices[node])) for node in nodes])
                    for node, choice in zip(nodes, member_choices, strict=True):
                        self.choices[node].append(choice)
        # An accelerator runs a loop or a branch only if it runs all the ops in it.
        for index, site in reversed(op_sites):
            if site.parent is not None:
                available = {CPU, *(choice.hardware.name for choice in self.choices.get(index, ()))}
                outer = self.choices[site.parent]
                outer[:] = [choice for choice in outer if choice.hardware.name in available]
        self.colocations += [
            Colocation(site.parent, choice.hardware.name, index)
            for index, site in op_sites
            if site.parent is not None
            for choice in self.choices[site.parent]
            if choice.hardware.name != CPU
        ]

    def _is_unchanged(self, members: Sequence[ir.Operation], hardware: TargetHardware, support: DeviceSupport) -> bool:
        """Whether the device supports `members`, and has no pattern that could match one."""
        for op in members:
            if op not in support.supported:
                return False
            if hardware.patterns:
                if (key := (hardware.name, op.name)) not in self._has_pattern_root:
                    self._has_pattern_root[key] = any(matches_root(rule, op) for rule in hardware.patterns)
                if self._has_pattern_root[key]:
                    return False
        return True

    def _list_choices(
        self,
        members: Sequence[ir.Operation],
        hardware: TargetHardware,
        support: DeviceSupport,
        may_stay_unchanged: bool = True,
    ) -> Iterator[list[Choice[Replacement]]]:
        """A choice for each of `members`: in their own inference type, and where allowed in float."""
        is_unchanged, choices = self._is_unchanged(members, hardware, support), None
        is_supported = is_unchanged or all(op in support.supported for op in members)
        if not is_unchanged and all(op in support.supported or op in support.legalizable for op in members):
            choices = self._create_rewritten_choices(members, hardware, as_float=False)
        if choices is None and is_supported and may_stay_unchanged:
            choices = [self._create_unchanged_choice(op, hardware) for op in members]
        if choices:
            yield choices
        is_convertible = self._allow_approximate and any(get_inference_type(op).is_quantized for op in members)
        if is_convertible and (choices := self._create_rewritten_choices(members, hardware, as_float=True)):
            yield choices

    def _create_unchanged_choice(self, op: ir.Operation, hardware: TargetHardware) -> Choice[Replacement]:
        if type(hardware).func_cost is TargetHardware.func_cost or has_placeable_regions(op):
            return Choice(hardware, get_inference_type(op), hardware.get_cost(op))
        if (key := (hardware, _get_signature(op))) not in self._function_costs:
            function = self._copy_ops([op])
            self._function_costs[key] = hardware.func_cost(function)
            erase_function(function)
        return Choice(hardware, get_inference_type(op), self._function_costs[key])

    def _create_rewritten_choices(
        self, members: Sequence[ir.Operation], hardware: TargetHardware, as_float: bool
    ) -> list[Choice[Replacement]] | None:
        if any(map(has_placeable_regions, members)) or (len(members) > 1 and not self._schedule.can_replace(members)):
            return None
        if len(members) == 1:
            template = self._get_template(members[0], hardware, as_float)
        else:
            template = self._create_template(members, hardware, as_float)
        if template is None:
            return None
        types = [InferenceType.FLOAT if as_float else get_inference_type(op) for op in members]
        last = Choice(hardware, types[-1], template.cost, Replacement(members, template))
        return [*(Choice[Replacement](hardware, inference_type) for inference_type in types[:-1]), last]

    def _get_template(self, op: ir.Operation, hardware: TargetHardware, as_float: bool) -> Template | None:
        own_key = hardware, as_float, get_address(op)
        if own_key not in self._templates:
            shared_key, reserved_bytes = (hardware, as_float, _get_signature(op)), self._budget.reserved_bytes
            is_shared = shared_key in self._templates
            template = self._templates[shared_key] if is_shared else self._create_template([op], hardware, as_float)
            self._templates[own_key] = template
            if self._budget.reserved_bytes == reserved_bytes:  # Else each use must fit the size budget.
                self._templates[shared_key] = template
        return self._templates[own_key]

    def _copy_ops(self, members: Sequence[ir.Operation]) -> ir.Operation:
        function = copy_to_function(members, self._module, f"tac.template.{len(self._functions)}")
        INTERFACE_NAME.set(function, "template")
        return function

    def _create_template(
        self, members: Sequence[ir.Operation], hardware: TargetHardware, as_float: bool
    ) -> Template | None:
        """None if no rule applies, or the device does not support the result."""
        function, legalizer = self._copy_ops(members), self._legalizers[hardware.name]
        self._functions.append(function)
        target = Target(hardware.name, InferenceType.FLOAT if as_float else get_inference_type(members[-1]))
        if not as_float or convert_to_float(function):
            candidate = legalizer.rewrite(function)
            if (as_float or candidate.trace.applied) and accept_variant(candidate, target, legalizer):
                return Template(function, members[-1].location, candidate.trace.applied, hardware.func_cost(function))
        erase_function(self._functions.pop())
        return None


def _get_signature(op: ir.Operation) -> Hashable:
    """All that a copy of `op` in a function of its own shows to rules, except for locations."""
    if len(op.regions):
        return object()
    inputs, outputs = find_boundary([op])

    def describe_value(value: ir.Value) -> Hashable:
        if not is_copyable_constant(value):
            return inputs.index(value)
        constant = value.owner.operation
        return get_op_signature(constant), *map(describe_value, constant.operands)

    operands = list(op.operands)
    described = [(operands.index(value), describe_value(value)) for value in operands]
    return get_op_signature(op), *described, *[result in outputs for result in op.results]
