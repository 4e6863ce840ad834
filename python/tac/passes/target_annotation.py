"""The `tac-target-annotation` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, REGION, SKIP_ANNOTATION, TARGETS, annotate_device
from tac.ir.functions import get_all_defined_functions
from tac.ir.identity import OpSet
from tac.ir.ops import get_nested_ops, work_ops
from tac.legalization.devices import APPROXIMATE_HELP, DEVICE_SPECS_HELP, get_function_devices
from tac.legalization.legalizer import Legalizer
from tac.passes.base import Pass, pass_option
from tac.placement.groups import list_fused_origins
from tac.planning.clustering import find_connected_components
from tac.rewriter.budget import get_size_budget
from tac.target.interface import TargetHardware


@dataclass(frozen=True)
class TargetAnnotation(Pass):
    """Annotate each op with the first device that supports it, and with its inference type."""

    argument = "target-annotation"
    caches_symbols = True
    needs_module = False

    device_specs: Sequence[str] | None = pass_option(None, DEVICE_SPECS_HELP)
    count_rewrites: bool = pass_option(False, "count an op as supported when the device's rules can make it so")
    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)

    def run(self, root: ir.Operation) -> None:
        for function in get_all_defined_functions(root):
            devices = get_function_devices(function, self.device_specs)
            TARGETS.set(function, devices)
            unplaced = [op for op in work_ops(function) if not SKIP_ANNOTATION.get(op)]
            fused_origins: list[tuple[int, int]] = []
            for hardware in map(get_hardware, devices):
                is_placed = [hardware.supports(op) for op in unplaced]
                if self.count_rewrites and (hardware.patterns or (hardware.cures and not all(is_placed))):
                    legalizable = self._find_legalizable_ops(function, hardware, fused_origins)
                    is_placed = [placed or op in legalizable for op, placed in zip(unplaced, is_placed, strict=True)]
                for op in compress(unplaced, is_placed):
                    annotate_device(op, hardware.name)
                unplaced = [op for op, placed in zip(unplaced, is_placed, strict=True) if not placed]
            for op in unplaced:
                annotate_device(op, CPU)
            if fused_origins:
                _annotate_regions(get_nested_ops(function), fused_origins)

    def _find_legalizable_ops(
        self, function: ir.Operation, hardware: TargetHardware, fused_origins: list[tuple[int, int]]
    ) -> OpSet:
        """The ops that `hardware` supports after its rules. Adds those that the rules fuse to `fused_origins`."""
        legalizer = Legalizer(hardware, get_size_budget(function), allow_approximate=self.allow_approximate)
        ops, candidate = get_nested_ops(function), legalizer.create_candidate(function)
        fallback = candidate.find_fallback_origins(OpSet(legalizer.find_unsupported_ops(candidate.function)))
        candidate.discard()
        fused_origins += [pair for pair in list_fused_origins(ops, candidate.trace) if fallback.isdisjoint(pair)]
        return OpSet(op for origin, op in enumerate(ops) if origin not in fallback)


def _annotate_regions(ops: Sequence[ir.Operation], fused_origins: Sequence[tuple[int, int]]) -> None:
    components = find_connected_components(len(ops), fused_origins)
    for origin in {origin for pair in fused_origins for origin in pair}:
        REGION.set(ops[origin], components[origin])
