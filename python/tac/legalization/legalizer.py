"""The legalizer: rewrites a function with one device's rules. Single files, stages and MLIR output all use it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.ir.attributes import CPU
from tac.ir.cleanup import is_dead, merge_duplicates
from tac.ir.functions import clone_as_candidate, commit_candidate
from tac.ir.identity import OpSet
from tac.ir.ops import is_adapter_op, is_compute_op, work_ops
from tac.ir.records import use_records
from tac.legalization.log import CompilationLog
from tac.rewriter.budget import SizeBudget, get_size_budget
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewriter.rule import Rule
from tac.rewriter.trace import RewriteTrace, RuleApplication
from tac.rewrites.folding import refine_shapes
from tac.rewrites.library import CANONICALIZING
from tac.target.interface import TargetHardware


@dataclass(frozen=True)
class Candidate:
    """A rewritten function. Pass it to `Legalizer.commit`, or call `discard`."""

    function: ir.Operation
    trace: RewriteTrace

    def discard(self) -> None:
        erase_function(self.function)

    def is_inserted_adapter(self, op: ir.Operation) -> bool:
        """Whether a rule created `op` only to convert a tensor at the boundary of the rewritten ops."""
        return op in self.trace.created and is_adapter_op(op)

    def find_fallback_origins(self, fallback_ops: OpSet) -> set[int]:
        """The origins that `fallback_ops` compute. Inserted adapters count only for an origin with no other op."""
        origins = self.trace.origins
        fallback = {origins[op] for op in fallback_ops if not self.is_inserted_adapter(op)}
        if adapter_origins := {origins[op] for op in fallback_ops} - fallback:
            delegated = {origin for op, origin in origins.items() if is_compute_op(op) and op not in fallback_ops}
            fallback |= adapter_origins - delegated
        return fallback


def erase_function(function: ir.Operation) -> None:
    get_analysis_manager().invalidate(function)
    function.erase()


def apply_and_commit_rules(function: ir.Operation, rules: RuleSet, log: CompilationLog | None) -> RewriteTrace:
    """Rewrite `function` in place, charge the size budget of `rules` or the compilation's, and record the rewrites."""
    trace = apply_rules(function, rules)
    _commit_trace(trace, rules.budget or get_size_budget(function), log)
    return trace


def _commit_trace(trace: RewriteTrace, budget: SizeBudget, log: CompilationLog | None) -> None:
    budget.reserved_bytes += trace.reserved_bytes
    if log:
        log.record(trace)


class Legalizer:
    """By default it uses all rules of `hardware`; `patterns` and `legalizations` select others."""

    def __init__(
        self,
        hardware: TargetHardware,
        budget: SizeBudget,
        log: CompilationLog | None = None,
        *,
        allow_approximate: bool = False,
        patterns: Sequence[Rule] | None = None,
        legalizations: Sequence[Rule] | None = None,
        canonicalizations: Sequence[Rule] | None = None,
    ) -> None:
        self.hardware = hardware
        self.budget = budget
        self.allow_approximate = allow_approximate
        self._log = log
        if canonicalizations is None:
            canonicalizations = CANONICALIZING if hardware.patterns or hardware.cures else ()
        self._rules = RuleSet(
            patterns=(*hardware.patterns, *hardware.precautions) if patterns is None else patterns,
            legalizations=hardware.cures if legalizations is None else legalizations,
            canonicalizations=canonicalizations,
            is_illegal=hardware.refusal,
            allow_approximate=allow_approximate,
            budget=budget,
            limits=hardware.limits,
            estimate_cost=lambda ops: hardware.estimate_graph_cost(ops).microseconds,
        )

    def legalize(self, function: ir.Operation) -> None:
        """Rewrite `function` in place, whatever the outcome."""
        self.commit(self.rewrite(function))

    def create_candidate(self, function: ir.Operation, frozen: Collection[int] = ()) -> Candidate:
        """Rewrite a copy of `function`, except for the ops whose origins are in `frozen`."""
        return self.rewrite(clone_as_candidate(function), frozen)

    def rewrite(self, function: ir.Operation, frozen: Collection[int] = ()) -> Candidate:
        """Refine shapes, erase dead ops, apply the rules to a fixed point, and merge the duplicates that they built."""
        with use_records(function):
            trace, analyses = RewriteTrace.from_function(function), get_analysis_manager()
            analyses.invalidate(function)
            refine_shapes(function)
            for op in reversed(list(trace.origins)):
                if is_compute_op(op) and is_dead(op) and (origin := trace.origins[op]) not in frozen:
                    trace.applied.append(RuleApplication(origin, "drop_dead_op", op.location.attr))
                    trace.notify_op_erased(op)
                    op.erase()
            analyses.invalidate(function)
            apply_rules(function, self._rules, frozen, trace)
            if trace.created:
                merge_duplicates(function, trace.created, trace.notify_op_erased)
                analyses.invalidate(function)
        return Candidate(function, trace)

    def legalize_candidate(self, candidate: Candidate, frozen: Collection[int]) -> None:
        """Apply only the legalization rules."""
        rules = replace(self._rules, patterns=(), canonicalizations=())
        apply_rules(candidate.function, rules, frozen, candidate.trace)

    def force_cpu_fallback(self, candidate: Candidate, needs_fallback: Callable[[ir.Operation], object]) -> bool:
        """Apply the device's CPU-fallback rules to the ops for which `needs_fallback` holds. True if any applied."""
        return self.apply_to_selected(candidate, self.hardware.fallback_rules, needs_fallback)

    def apply_to_selected(
        self, candidate: Candidate, rules: Sequence[Rule], is_selected: Callable[[ir.Operation], object]
    ) -> bool:
        """Apply `rules` to the ops for which `is_selected` holds. True if any applied."""
        applied_count = len(candidate.trace.applied)
        rule_set = replace(self._rules, patterns=(), legalizations=rules, canonicalizations=(), is_illegal=is_selected)
        return len(apply_rules(candidate.function, rule_set, trace=candidate.trace).applied) > applied_count

    def find_unsupported_ops(self, function: ir.Operation) -> list[ir.Operation]:
        """Ops with known defects included. The CPU is the fallback for every op, so it has none."""
        return [] if self.hardware.name == CPU else [op for op in work_ops(function) if not self.hardware.supports(op)]

    def commit(self, candidate: Candidate, replaced: ir.Operation | None = None) -> None:
        """Charge the size budget and record the rewrites. The candidate takes the symbol of `replaced`, if given."""
        if replaced is not None:
            get_analysis_manager().invalidate(replaced)
            commit_candidate(candidate.function, replaced)
        _commit_trace(candidate.trace, self.budget, self._log)
