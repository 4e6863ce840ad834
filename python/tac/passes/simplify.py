"""The `tac-simplify` pass: the rewrites that precede placement, because they help on any device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.cleanup import remove_dead_functions
from tac.ir.functions import get_all_defined_functions
from tac.legalization.devices import DEVICE_SPECS_HELP, get_function_devices
from tac.legalization.legalizer import Legalizer
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass, pass_option
from tac.rewriter.budget import get_size_budget
from tac.rewrites import folding
from tac.rewrites.library import MASKING, SIMPLIFYING

_RULES = (*SIMPLIFYING, *MASKING)  # Raising would separate a mask from the ops that use it.
_CANONICALIZATIONS = (folding.fold_indices, folding.infer_shape)


@dataclass(frozen=True)
class Simplify(Pass):
    """Fold constants and shapes, inline composites and unroll loops, where a device has such a rule and needs it."""

    argument = "simplify"
    caches_symbols = True

    device_specs: Sequence[str] | None = pass_option(None, DEVICE_SPECS_HELP)
    log: CompilationLog | None = None

    def run(self, root: ir.Operation) -> None:
        budget = get_size_budget(root)
        for function in get_all_defined_functions(root):
            for hardware in map(get_hardware, get_function_devices(function, self.device_specs)):
                legalizations = [rule for rule in _RULES if rule in hardware.cures]
                if legalizations or hardware.precautions:
                    Legalizer(
                        hardware,
                        budget,
                        self.log,
                        patterns=hardware.precautions,
                        legalizations=legalizations,
                        canonicalizations=_CANONICALIZATIONS,
                    ).legalize(function)
        remove_dead_functions(root)
