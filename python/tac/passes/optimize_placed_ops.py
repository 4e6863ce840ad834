"""The `tac-optimize-placed-ops` pass, for a module whose ops are annotated with their devices."""

from __future__ import annotations

import copy
from dataclasses import dataclass

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, DEVICE, annotate_device
from tac.ir.functions import get_public_functions
from tac.ir.ops import work_ops
from tac.legalization.delegation import predict_delegation
from tac.legalization.devices import APPROXIMATE_HELP
from tac.legalization.legalizer import Legalizer
from tac.legalization.log import CompilationLog
from tac.legalization.optimizer import optimize_latency
from tac.passes.base import Pass, pass_option
from tac.rewriter.budget import get_size_budget


@dataclass(frozen=True)
class OptimizePlacedOps(Pass):
    """Apply each device's optimization rules to the ops that are placed on it."""

    argument = "optimize-placed-ops"

    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)
    log: CompilationLog | None = None

    def run(self, root: ir.Operation) -> None:
        for function in get_public_functions(root):
            for device in dict.fromkeys(filter(None, map(DEVICE.get, work_ops(function)))):
                if get_hardware(device).optimizations:
                    function = self._optimize(function, device)

    def _optimize(self, function: ir.Operation, device: str) -> ir.Operation:
        """Delegation prediction offers a device the ops with no annotation. Here it takes all of their partitions."""
        hardware = copy.copy(get_hardware(device))
        hardware.max_partitions, hardware.fallback_rules = None, ()
        for op in work_ops(function):
            if DEVICE.get(op) == device:
                DEVICE.remove(op)
            elif not DEVICE.get(op):  # A pinned op.
                annotate_device(op, CPU)
        legalizer = Legalizer(hardware, get_size_budget(function), self.log, allow_approximate=self.allow_approximate)
        function, _ = optimize_latency(function, predict_delegation(function, hardware), legalizer)
        for op in work_ops(function):
            if not DEVICE.get(op):
                annotate_device(op, device)
        get_analysis_manager().invalidate(function)
        return function
