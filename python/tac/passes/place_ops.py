"""The `tac-place-ops` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tac.analysis.data_flow import DEFAULT_TRIP_COUNT, DataFlow
from tac.bindings import ir
from tac.ir.attributes import CPU, SKIP_ANNOTATION, TARGETS, annotate_device
from tac.ir.cleanup import merge_constants, remove_dead_functions, remove_dead_ops
from tac.ir.functions import copy_body, get_defined_functions, get_modules
from tac.ir.identity import OpMap
from tac.ir.ops import get_op_and_nested_ops
from tac.ir.outlining import find_boundary
from tac.legalization.devices import APPROXIMATE_HELP, DEVICE_SPECS_HELP, get_function_devices
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass, pass_option
from tac.passes.lower_subgraphs import inline_raised_functions
from tac.placement.op_choices import ChoiceFinder, Replacement
from tac.placement.problem_builder import IO_DEVICE_HELP, TRIP_COUNT_HELP, ProblemBuilder
from tac.rewriter.trace import RewriteTrace


@dataclass(frozen=True)
class PlaceOps(Pass):
    """Give each op the device, and the rewrite or fusion, with which compute and transfers cost least in all."""

    argument = "place-ops"
    caches_symbols = True

    device_specs: Sequence[str] | None = pass_option(None, DEVICE_SPECS_HELP)
    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)
    io_device: str = pass_option(CPU, IO_DEVICE_HELP)
    default_trip_count: int = pass_option(DEFAULT_TRIP_COUNT, TRIP_COUNT_HELP)
    log: CompilationLog | None = None

    def run(self, root: ir.Operation) -> None:
        for module in get_modules(root):
            inline_raised_functions(module)
            functions, finder = get_defined_functions(module), ChoiceFinder(module, self.allow_approximate)
            for function in functions:
                devices = get_function_devices(function, self.device_specs)
                TARGETS.set(function, devices)
                remove_dead_ops(function)
                finder.analyze_function(function, devices)
            try:
                is_rewritten = self._place_module(module, finder)
            finally:
                finder.erase_templates()
            if is_rewritten:
                for function in functions:
                    remove_dead_ops(function)
                    merge_constants(function)
                remove_dead_functions(module)

    def _place_module(self, module: ir.Operation, finder: ChoiceFinder) -> bool:
        """True if any op was replaced."""
        data_flow = DataFlow(module, self.default_trip_count)
        finder.find_choices(data_flow)
        builder = ProblemBuilder(data_flow, finder.choices, self.io_device)
        picked = builder.solve(builder.build_problem(finder.fusions, finder.colocations), self.log)
        for site in finder.choices:
            if not SKIP_ANNOTATION.get(op := data_flow.sites[site].op):
                annotate_device(op, picked[site].hardware.name)
        replacements = [choice.variant for choice in picked if choice.variant]
        _replace_ops(replacements, self.log)
        return bool(replacements)


def _replace_ops(replacements: Sequence[Replacement], log: CompilationLog | None) -> None:
    new_values: dict[ir.Value, ir.Value] = {}
    for replacement, (inputs, outputs) in [(item, find_boundary(item.members)) for item in replacements]:
        last, template = replacement.members[-1], replacement.template
        ops, results = copy_body(template.function, inputs, last)
        new_values.update(zip(outputs, results, strict=True))
        applied = list(template.applied)
        if last.location != template.location:  # The template was made from another op with the same signature.
            applied = [application._replace(location=last.location.attr) for application in applied]
            for op in (inner for outer in ops for inner in get_op_and_nested_ops(outer)):
                if op.location == template.location:
                    op.location = last.location
        if log:
            log.record(RewriteTrace(OpMap(), applied=applied))
    for old, new in new_values.items():
        while new in new_values:  # A replacement can be an operand, which is itself replaced.
            new = new_values[new]
        old.replace_all_uses_with(new)
        new_values[old] = new
    for replacement in replacements:
        for op in reversed(replacement.members):
            op.erase()
