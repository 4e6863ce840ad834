"""The `tac-fit-to-runtime` pass, for a single .tflite file, where the runtime decides placement."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, DEVICE, SKIP_ANNOTATION, TARGETS, annotate_device
from tac.ir.cleanup import get_live_functions, remove_dead_functions
from tac.ir.diagnostics import emit_diagnostic
from tac.ir.functions import (
    get_defined_functions,
    get_functions_by_symbol,
    get_symbol_name,
    is_private,
)
from tac.ir.ops import get_op_name, work_ops
from tac.legalization.compatibility import preserve_compatibility, record_compatibility
from tac.legalization.delegation import Delegation
from tac.legalization.devices import APPROXIMATE_HELP, DEVICE_SPECS_HELP, get_accelerators, get_function_devices
from tac.legalization.legalizer import Legalizer
from tac.legalization.log import CompilationLog
from tac.legalization.optimizer import optimize_latency
from tac.legalization.search import optimize_delegation
from tac.passes.base import Pass, pass_option
from tac.report.suggestions import Suggester
from tac.rewriter.budget import get_size_budget
from tac.target.destination import Destination
from tac.target.legality import Hazard
from tac.tflite.lowering import lower_module

_SUGGESTION = "only --stages can keep that on the CPU"


@dataclass(frozen=True)
class FitToRuntime(Pass):
    """Apply the rewrites that add to what LiteRT will delegate, and annotate each op with where it will run."""

    argument = "fit-to-runtime"
    preserves_analyses = True
    caches_symbols = True

    device_specs: Sequence[str] | None = pass_option(None, DEVICE_SPECS_HELP)
    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)
    log: CompilationLog | None = None
    optimize: bool = pass_option(False, "also apply the rules that lower the predicted latency of the delegated ops")

    def run(self, root: ir.Operation) -> None:
        analyses, budget = get_analysis_manager(), get_size_budget(root)
        all_accelerators, log = self._reset_annotations(root), self.log or CompilationLog()
        if lower_module(root):
            analyses.invalidate()
        warnings: dict[str, list[tuple[ir.Location | None, str]]] = {}
        for function in get_live_functions(root):
            devices, symbol = get_function_devices(function, self.device_specs), get_symbol_name(function)
            TARGETS.set(function, devices)
            # The runtime offers a delegate every subgraph, whatever that subgraph's own device list says.
            for device in get_accelerators(devices) or all_accelerators:
                legalizer = Legalizer(get_hardware(device), budget, self.log, allow_approximate=self.allow_approximate)
                related = record_compatibility(function, legalizer.hardware, log)
                function, delegation = optimize_delegation(function, legalizer)
                if self.optimize:
                    function, delegation = optimize_latency(function, delegation, legalizer, related)
                function, delegation = preserve_compatibility(function, delegation, legalizer, related)
                warnings.setdefault(symbol, []).extend(_find_warnings(function, delegation, device, log))
                if not is_private(function) and (issue := legalizer.hardware.find_interface_issue(function)):
                    warnings[symbol].append((None, issue))
                for node in delegation.delegated:
                    annotate_device(delegation.ops[node], device)
        remove_dead_functions(root)
        remaining = get_functions_by_symbol(root)
        for symbol, function_warnings in warnings.items():
            for location, message in function_warnings if symbol in remaining else ():
                emit_diagnostic(location, "warning", message)
        for op in work_ops(root):
            if not DEVICE.get(op):
                annotate_device(op, CPU)

    def _reset_annotations(self, module: ir.Operation) -> list[str]:
        """Remove device annotations, and pin the ops of CPU-only functions. Returns all functions' accelerators."""
        functions = get_defined_functions(module)
        lists = [get_accelerators(get_function_devices(function, self.device_specs)) for function in functions]
        all_accelerators = list(dict.fromkeys(device for accelerators in lists for device in accelerators))
        for function, accelerators in zip(functions, lists, strict=True):
            for op in work_ops(function):
                DEVICE.remove(op)
                if all_accelerators and not accelerators:
                    SKIP_ANNOTATION.set(op, True)
        return all_accelerators


def _find_warnings(
    function: ir.Operation, delegation: Delegation, device: str, log: CompilationLog
) -> list[tuple[ir.Location | None, str]]:
    """Known defects and pinned ops that the runtime will delegate, which a single file cannot prevent."""
    found: list[tuple[ir.Location | None, str]] = []
    if isinstance(graph_reason := delegation.graph_reason, Hazard):
        suggestion = Suggester(function, Destination.RUNTIME, True).suggest_for_function(graph_reason)
        suggestion = log.suggestions.get(function.location.attr, suggestion)
        found.append((None, f"the model will fail on {device}, as the original does: {graph_reason}; {suggestion}"))
    causes = {
        (get_op_name(delegation.ops[n]), delegation.unsupported_reasons[n]): delegation.ops[n]
        for n in reversed(delegation.defective_nodes)
    }
    for (op_name, reason), op in reversed(causes.items()):
        found.append((op.location, f"{device} will take {op_name} and fail or miscompute it: {reason}; {_SUGGESTION}"))
    if pinned := [op for node in sorted(delegation.delegated) if SKIP_ANNOTATION.get(op := delegation.ops[node])]:
        found.append(
            (
                pinned[0].location,
                f"the runtime will give {len(pinned)} pinned op(s) to {device} all the same; {_SUGGESTION}",
            )
        )
    return found
