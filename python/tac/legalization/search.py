"""The candidate search for a single file: finds the form of a function with the best score."""

from __future__ import annotations

from typing import NamedTuple

from tac.bindings import ir
from tac.ir.attributes import DEVICE
from tac.ir.functions import clone_as_candidate
from tac.ir.graph import set_control_edges
from tac.ir.identity import OpSet
from tac.ir.ops import get_nested_ops
from tac.ir.records import use_records
from tac.legalization.delegation import Delegation, predict_delegation
from tac.legalization.legalizer import Candidate, Legalizer
from tac.legalization.objective import Objective, Score
from tac.legalization.partition_selection import optimize_partition_selection
from tac.rewriter.trace import RewriteTrace
from tac.target.legality import Hazard

_MAX_SEARCHES = 5
_MAX_CANDIDATES = 4
_MAX_FALLBACK_ITERATIONS = 4


class _ScoredCandidate(NamedTuple):
    candidate: Candidate
    delegation: Delegation
    score: Score


def optimize_delegation(function: ir.Operation, legalizer: Legalizer) -> tuple[ir.Operation, Delegation]:
    """Replace `function` by its best candidate. Returns the function that now has its symbol, and its delegation.

    One improvement can enable another, so the search repeats until the function itself is the best candidate.
    """
    delegation = predict_delegation(function, legalizer.hardware)
    for search_index in range(_MAX_SEARCHES):
        objective = Objective(function)
        if objective.is_optimal(delegation) and (search_index or not legalizer.hardware.patterns):
            break
        best, delegation, _ = _find_best_candidate(function, delegation, legalizer, objective)
        if best.function == function:
            legalizer.commit(best)
            break
        legalizer.commit(best, function)
        function = best.function
    return function, delegation


def _find_best_candidate(
    function: ir.Operation, original_delegation: Delegation, legalizer: Legalizer, objective: Objective
) -> _ScoredCandidate:
    """`function` itself, unless a candidate is better. The other candidates are erased.

    Rewriting an op that falls back to the CPU gains nothing, so each candidate freezes those of the previous one.
    """
    best = None
    frozen = {origin for origin, op in enumerate(get_nested_ops(function)) if DEVICE.get(op)}
    reported_failures: dict[ir.Attribute, tuple[str, str]] = {}
    for _ in range(_MAX_CANDIDATES):
        with use_records(copy := clone_as_candidate(function)):
            candidate = legalizer.rewrite(copy, frozen)
            delegation = finalize_partitions(candidate, legalizer)
        rewritten_origins = {application.origin for application in candidate.trace.applied}
        current = _ScoredCandidate(candidate, delegation, objective.compute_score(candidate, delegation))
        reported_failures |= candidate.trace.reported_failures
        if best is None:
            if objective.is_optimal(delegation) and not objective.is_optimal(original_delegation):
                return current
            unchanged = Candidate(function, RewriteTrace.from_function(function))
            score = objective.compute_score(unchanged, original_delegation)
            best = _ScoredCandidate(unchanged, original_delegation, score)
        fallback_origins = rewritten_origins & candidate.find_fallback_origins(OpSet(delegation.fallback_ops))
        # A tie goes to the candidate with fewer rewrites, except that a device's `patterns` always apply.
        wins_tie = best.candidate.function != function or (
            legalizer.hardware.patterns and rewritten_origins and not fallback_origins
        )
        if current.score < best.score or (wins_tie and current.score.is_no_worse_than(best.score)):
            best, current = current, best
        if current.candidate.function != function:
            current.candidate.discard()
        if not fallback_origins:
            break
        frozen |= fallback_origins
    assert best is not None
    best.candidate.trace.reported_failures = reported_failures
    return best


def finalize_partitions(candidate: Candidate, legalizer: Legalizer) -> Delegation:
    """Select the best partition, and move ops with known defects to the CPU, which can change that selection."""
    hardware = legalizer.hardware
    set_control_edges(list(candidate.trace.origins), ())
    delegation = optimize_partition_selection(candidate.function, hardware, candidate.trace)
    for _ in range(_MAX_FALLBACK_ITERATIONS if hardware.fallback_rules else 0):
        defective_ops = OpSet(delegation.ops[node] for node in delegation.defective_nodes)

        def needs_fallback(op: ir.Operation, defective_ops: OpSet = defective_ops) -> bool:
            return op in defective_ops and isinstance(hardware.refusal(op), Hazard)

        if not defective_ops or not legalizer.force_cpu_fallback(candidate, needs_fallback):
            break
        delegation = optimize_partition_selection(candidate.function, hardware, candidate.trace)
    if hardware.partition_rules and delegation.defective_nodes:
        defects = hardware.find_partition_defects([delegation.ops[node] for node in sorted(delegation.delegated)])
        if legalizer.apply_to_selected(candidate, hardware.partition_rules, defects.__contains__):
            delegation = optimize_partition_selection(candidate.function, hardware, candidate.trace)
    return delegation
