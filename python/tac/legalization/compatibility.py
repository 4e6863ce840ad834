"""Keeps a file working on the related devices that ran the original, such as another delegate for the same GPU.

Legalization joins partitions, so such a device can select an op with a known defect that it used to leave to the CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.ir.diagnostics import emit_diagnostic
from tac.ir.functions import clone_as_candidate, get_symbol_name
from tac.ir.identity import OpSet
from tac.legalization.delegation import Delegation, predict_delegation
from tac.legalization.legalizer import Candidate, Legalizer
from tac.legalization.log import CompilationLog
from tac.legalization.search import finalize_partitions
from tac.rewriter.decisions import DecisionCache
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewriter.rule import Rule
from tac.rewriter.trace import RewriteTrace
from tac.rewriter.trial import Trial
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard

_MAX_ROUNDS = 6


class _LegalityCostModel:
    """Approves any replacement that the device supports."""

    decisions: DecisionCache | None = None

    def __init__(self, hardware: TargetHardware) -> None:
        self._hardware = hardware

    def find_rejection_reason(self, trial: Trial) -> str | None:
        return next(filter(None, map(self._hardware.refusal, trial.added)), None)


def _predict_alone(function: ir.Operation, device: TargetHardware) -> Delegation:
    return predict_delegation(function, device, is_taken=lambda _: False)


def record_compatibility(
    function: ir.Operation, hardware: TargetHardware, log: CompilationLog
) -> TargetHardware | None:
    """The first related device that runs `function` without a known defect. The first call for a symbol counts."""
    key = get_symbol_name(function), hardware.name
    if key not in log.compatible_devices:
        delegations = ((device, _predict_alone(function, device)) for device in hardware.related_devices)
        log.compatible_devices[key] = next(
            (device for device, item in delegations if not item.defective_nodes and not item.graph_reason), None
        )
    return log.compatible_devices[key]


def finalize_compatibly(candidate: Candidate, legalizer: Legalizer, device: TargetHardware | None) -> Delegation:
    """Finalize the candidate's partitions, and rewrite the ops with known defects that the related `device` selects."""
    hardware, function = legalizer.hardware, candidate.function
    delegation = finalize_partitions(candidate, legalizer)
    if device is None:
        return delegation

    def apply_to_selected(rules: Sequence[Rule], is_selected: Callable[[ir.Operation], object]) -> bool:
        rule_set = RuleSet(
            legalizations=rules,
            is_illegal=lambda op: is_selected(op) and isinstance(device.refusal(op), Hazard),
            budget=legalizer.budget,
            limits=hardware.limits,
            cost_model=_LegalityCostModel(hardware),
        )
        applied_count = len(candidate.trace.applied)
        return len(apply_rules(function, rule_set, trace=candidate.trace).applied) > applied_count

    for _ in range(_MAX_ROUNDS):  # Each rewrite can change which partition the device selects.
        defective_ops = _find_defective_ops(function, device)
        if not defective_ops or not any(
            apply_to_selected(rules, defective_ops.__contains__)
            for rules in (hardware.compatibility_rules, hardware.isolation_rules)
        ):
            break
        get_analysis_manager().invalidate(function)
        delegation = finalize_partitions(candidate, legalizer)
    return delegation


def preserve_compatibility(
    function: ir.Operation, delegation: Delegation, legalizer: Legalizer, device: TargetHardware | None
) -> tuple[ir.Operation, Delegation]:
    """Replace `function` by a copy in which the related `device` selects no op with a known defect, if it needs one."""
    if device is None or not _predict_alone(function, device).defective_nodes:
        return function, delegation
    copy = clone_as_candidate(function)
    candidate = Candidate(copy, RewriteTrace.from_function(copy))
    rewritten = finalize_compatibly(candidate, legalizer, device)
    is_delegated_no_worse = len(rewritten.defective_nodes) <= len(delegation.defective_nodes) and (
        rewritten.is_fully_delegated or not delegation.is_fully_delegated
    )
    if is_delegated_no_worse and not _find_defective_ops(copy, device):
        legalizer.commit(candidate, function)
        return copy, rewritten
    candidate.discard()
    op = next(iter(_find_defective_ops(function, device)))
    message = f"unlike the original, the model will fail or be wrong on {device.name}: {device.refusal(op)}"
    emit_diagnostic(op.location, "warning", f"{message}; translate it for {device.name} to run it there")
    return function, delegation


def _find_defective_ops(function: ir.Operation, device: TargetHardware) -> OpSet:
    delegation = _predict_alone(function, device)
    return OpSet(delegation.ops[node] for node in delegation.defective_nodes)
