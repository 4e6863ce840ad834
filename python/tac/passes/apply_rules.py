"""The `tac-apply-rules` pass."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass

from tac import rewrites
from tac.bindings import ir
from tac.hardware.registry import get_hardware, get_hardware_descriptions
from tac.ir.diagnostics import emit_diagnostic
from tac.ir.functions import get_all_defined_functions
from tac.legalization.devices import APPROXIMATE_HELP
from tac.passes.base import Pass, pass_option
from tac.rewriter.rule import Rule
from tac.rewriter.single_step import apply_rules_once
from tac.support.errors import TacError
from tac.target.interface import TargetHardware


@dataclass(frozen=True)
class ApplyRules(Pass):
    """Apply the named rules once to every op that they match, legal or not, with a remark for each match failure."""

    argument = "apply-rules"
    needs_module = False
    default_option = "rules"

    rules: Sequence[str] = pass_option((), "the names of built-in rules or of a plug-in's, in the order to try them")
    device: str = pass_option("GPU", "the device whose limits the rules read")
    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)

    def run(self, root: ir.Operation) -> None:
        if not any(self.rules):
            raise TacError("tac-apply-rules needs rule names, as in --tac-apply-rules=merge_reshapes,merge_casts")
        hardware = get_hardware(self.device)
        rules = _find_rules(self.rules, hardware)
        for function in get_all_defined_functions(root):
            apply_rules_once(function, rules, hardware.limits, self.allow_approximate, _emit_match_failure)


def _emit_match_failure(op: ir.Operation, rule: Rule, reason: str) -> None:
    emit_diagnostic(op.location, "remark", f"{rule.name} does not match: {reason}")


def _get_device_rules(hardware: TargetHardware) -> dict[str, Rule]:
    groups = hardware.patterns, hardware.cures, hardware.precautions, hardware.fallback_rules
    return {rule.name: rule for group in groups for rule in group}


def _find_rules(names: Sequence[str], hardware: TargetHardware) -> list[Rule]:
    """Searches the rules of `hardware`, then the built-in rules, then the rules of every other device."""
    modules = [importlib.import_module(f"tac.rewrites.{item.name}") for item in pkgutil.iter_modules(rewrites.__path__)]
    known = {item.name: item for module in modules for item in vars(module).values() if isinstance(item, Rule)}
    known |= _get_device_rules(hardware)
    for device in () if known.keys() >= set(names) else get_hardware_descriptions():
        known = _get_device_rules(get_hardware(device)) | known
    if unknown := [name for name in names if name not in known]:
        raise TacError(f"unknown rule '{unknown[0]}'; --list-hardware shows the rules of each device")
    return [known[name] for name in names]
