"""The `tac-device-transform` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.cleanup import merge_constants, remove_dead_ops
from tac.ir.functions import get_all_defined_functions
from tac.legalization.devices import APPROXIMATE_HELP
from tac.legalization.legalizer import Legalizer
from tac.passes.base import Pass, pass_option
from tac.rewriter.budget import get_size_budget


@dataclass(frozen=True)
class DeviceTransform(Pass):
    """Apply a device's rules to every op, whatever its annotations."""

    argument = "device-transform"
    needs_module = False

    device: str = pass_option("GPU", "the device whose rules to apply")
    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)

    def run(self, root: ir.Operation) -> None:
        hardware, budget = get_hardware(self.device), get_size_budget(root)
        legalizer = Legalizer(hardware, budget, allow_approximate=self.allow_approximate, canonicalizations=())
        for function in get_all_defined_functions(root):
            legalizer.legalize(function)
            remove_dead_ops(function)
            merge_constants(function)
