"""The optimizer: applies a device's optimization rules wherever they lower its predicted latency."""

from __future__ import annotations

from dataclasses import replace

from tac.analysis.manager import get_analysis_manager
from tac.analysis.normalization import find_enclosing_normalization
from tac.analysis.rounding import find_rounding_sensitive_ops
from tac.bindings import ir
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.cleanup import merge_duplicates
from tac.ir.functions import clone_as_candidate, get_entry_block
from tac.ir.identity import OpSet
from tac.ir.ops import (
    get_block_ops,
    get_nested_ops,
    has_side_effects,
    is_compute_op,
    is_constant,
)
from tac.ir.records import use_records
from tac.ir.scheduling import commute_operands, reorder_block
from tac.legalization.compatibility import finalize_compatibly
from tac.legalization.delegation import Delegation
from tac.legalization.latency import predict_latency
from tac.legalization.legalizer import Candidate, Legalizer
from tac.legalization.window_cost import MICROSECONDS_PER_OP, MIN_GAIN_MICROSECONDS, WindowCostModel
from tac.rewriter.constraints import Phase
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewriter.rule import Rule
from tac.rewriter.trace import RewriteTrace, RuleApplication
from tac.target.interface import TargetHardware

_MAX_CYCLES = 8


def optimize_latency(
    function: ir.Operation, delegation: Delegation, legalizer: Legalizer, related_device: TargetHardware | None = None
) -> tuple[ir.Operation, Delegation]:
    """Replace `function` by an optimized copy, if that is faster or more portable and is delegated no worse.

    The copy is priced with the ops that keep it running on `related_device`.
    """
    hardware = legalizer.hardware
    if not delegation.delegated or not (hardware.optimizations or hardware.portability_rules):
        return function, delegation
    with use_records(copy := clone_as_candidate(function)):
        optimizer = _Optimizer(function, copy, delegation, legalizer)
        candidate = optimizer.candidate
        optimizer.apply_stages()
        is_improvement = False
        if (hardware.depends_on_op_order and optimizer.schedule_ops()) or candidate.trace.applied:
            get_analysis_manager().invalidate(candidate.function)
            optimized = finalize_compatibly(candidate, legalizer, related_device)
            is_improvement = _is_improvement(delegation, optimized, hardware)
    if is_improvement:
        legalizer.commit(candidate, function)
        return candidate.function, optimized
    candidate.discard()
    return function, delegation


def _is_improvement(before: Delegation, after: Delegation, hardware: TargetHardware) -> bool:
    if len(after.defective_nodes) > len(before.defective_nodes) or len(after.fallback_ops) > len(before.fallback_ops):
        return False
    old, new = predict_latency(before, hardware), predict_latency(after, hardware)
    if new.violation_count > old.violation_count:
        return False
    saved_op_count = len(before.ops) - len(after.ops)
    if old.microseconds - new.microseconds + MICROSECONDS_PER_OP * saved_op_count > MIN_GAIN_MICROSECONDS:
        return True
    old_issues, new_issues = (
        sum(hardware.find_portability_issue(op) is not None for op in item.ops) for item in (before, after)
    )
    return new_issues < old_issues and new.dispatch_count <= old.dispatch_count


class _Optimizer:
    """Rewrites, in the `copy` of `function`, the ops that `delegation` gives to the device."""

    def __init__(
        self, function: ir.Operation, copy: ir.Operation, delegation: Delegation, legalizer: Legalizer
    ) -> None:
        ops, reasons, original_ops = delegation.ops, delegation.unsupported_reasons, get_nested_ops(function)
        delegated = OpSet(ops[node] for node in delegation.delegated if not reasons[node])
        sensitive = OpSet() if legalizer.allow_approximate else find_rounding_sensitive_ops(ops)
        self.candidate = Candidate(copy, RewriteTrace.from_function(copy))
        self._legalizer, self._hardware = legalizer, legalizer.hardware
        self._frozen = {origin for origin, op in enumerate(original_ops) if op not in delegated and not is_constant(op)}
        self._rules = RuleSet(
            is_illegal=self._hardware.find_portability_issue,
            phase=Phase.OPTIMIZATION,
            budget=legalizer.budget,
            limits=self._hardware.limits,
            cost_model=WindowCostModel(self._hardware),
            rounding_sensitive_origins={origin for origin, op in enumerate(original_ops) if op in sensitive},
        )

    def apply_stages(self) -> None:
        """Cycle through the stages until each in turn has changed nothing. A rewrite can enable one on a distant op."""
        trace, stages = self.candidate.trace, self._create_stages()
        self._merge_common_subexpressions()
        unchanged_count = 0
        for rules in stages * _MAX_CYCLES:
            applied_count = len(trace.applied)
            apply_rules(self.candidate.function, rules, self._frozen, trace)
            if len(trace.applied) > applied_count:
                self._merge_common_subexpressions()
                unchanged_count = 0
            elif (unchanged_count := unchanged_count + 1) == len(stages):
                break
        if trace.applied:
            self._legalizer.legalize_candidate(self.candidate, self._frozen)  # An op may now read only constants.

    def _create_stages(self) -> list[RuleSet]:
        """Within a stage, the rules of earlier stages see only the ops that it changes."""
        stages, earlier = [], tuple[Rule, ...]()
        for patterns in self._hardware.optimizations:
            stages.append(replace(self._rules, patterns=patterns, canonicalizations=earlier))
            earlier += tuple(patterns)
        portability_rules = self._hardware.portability_rules
        return [*stages, replace(self._rules, legalizations=portability_rules, canonicalizations=earlier)]

    def _get_rewritable_ops(self) -> OpSet:
        origins = self.candidate.trace.origins.items()
        return OpSet(op for op, origin in origins if origin not in self._frozen and not SKIP_ANNOTATION.get(op))

    def _merge_common_subexpressions(self) -> None:
        """The ops of a fused normalization keep their use counts."""
        function, trace = self.candidate.function, self.candidate.trace
        chains = (find_enclosing_normalization(op) for op in trace.origins if op.name == "tfl.rsqrt")
        candidates = self._get_rewritable_ops()
        candidates -= OpSet(op for chain in chains for op in chain or ())

        def notify_op_erased(op: ir.Operation) -> None:
            if is_compute_op(op):
                trace.applied.append(RuleApplication(trace.origins[op], "merge_common_subexpression", op.location.attr))
            trace.notify_op_erased(op)

        merge_duplicates(function, candidates, notify_op_erased)
        get_analysis_manager().invalidate(function)

    def schedule_ops(self) -> bool:
        """Order ops and operands for fusion, unless a kernel would then exceed a resource limit. True if any moved."""
        block, hardware = get_entry_block(self.candidate.function), self._hardware
        original_order, rewritable = get_block_ops(block), self._get_rewritable_ops()
        commuted = [op for op in original_order if op in rewritable and hardware.should_commute(op)]
        commute_operands(commuted)
        reorder_block(block, has_side_effects, hardware.order_operands)
        ops = list(filter(is_compute_op, get_block_ops(block)))
        if not commuted and ops == list(filter(is_compute_op, original_order)):
            return False
        if not hardware.estimate_graph_cost([op for op in ops if op in rewritable]).violation_count:
            return True
        commute_operands(commuted)
        for op in original_order:
            block.append(op)
        return False
