"""The optimizer's cost model: compares a replacement with the original, within a window of neighboring ops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tac.analysis.normalization import find_enclosing_normalization, match_fused_normalization
from tac.bindings import get_address, ir
from tac.ir.constants import is_dense_constant
from tac.ir.identity import OpSet
from tac.ir.matchers import RESHAPES
from tac.ir.ops import get_op_name, get_producer, get_users, is_compute_op, is_constant
from tac.ir.records import count_uses
from tac.ir.scheduling import commute_operands, sort_depth_first
from tac.rewriter.decisions import DecisionCache
from tac.rewriter.trial import Trial
from tac.rewrites.folding import find_constant_sources
from tac.target.graph_cost import GraphCost
from tac.target.interface import TargetHardware

MIN_GAIN_MICROSECONDS = 1e-3
MICROSECONDS_PER_OP = 0.05
"""A tie goes to fewer ops: the CPU runs them faster, and other rules can match what they hid."""
_MAX_NEIGHBOR_USES = 4
"""The fusion of a value's users does not change when it keeps more uses than this."""
_MAX_NEIGHBOR_WIDTH = 16
"""An op with more operands and results, such as the `split` into time steps, would be priced once for each of them."""


class WindowCostModel:
    """Prices a replacement together with the ops around it, whose fusion it can change."""

    def __init__(self, hardware: TargetHardware) -> None:
        self._hardware = hardware
        # A plug-in may have state, or convert records to plain handles, whose reads are not logged.
        self.decisions = DecisionCache() if type(hardware).__module__.startswith("tac.") else None

    def find_rejection_reason(self, trial: Trial) -> str | None:
        hardware, added, removed = self._hardware, trial.added, trial.removed
        if reason := next(filter(None, map(hardware.refusal, added)), None):
            return f"{hardware.name} does not support the replacement: {reason}"
        users = list(filter(is_compute_op, trial.users))
        unsupported_count = _count_issues(hardware.refusal, users)
        narrow_users = list(filter(_is_narrow, users))
        neighbors = _find_neighbors([*added, *narrow_users])

        trial.show_original()
        if unsupported_count and unsupported_count > _count_issues(hardware.refusal, [*removed, *users]):
            return "the replacement would make a neighboring op unsupported"
        is_fold = removed and not added and all(find_constant_sources(value) for op in removed for value in op.operands)
        neighbors = _complete_window([*narrow_users, *neighbors, *_find_neighbors([*removed, *narrow_users])], trial)
        normalization_count = self._count_normalizations([*neighbors, *removed])
        before = None if is_fold else self._estimate_cost([*neighbors, *removed])

        trial.show_replacement()
        if normalization_count and self._count_normalizations([*neighbors, *added]) < normalization_count:
            return "the replacement would unfuse a normalization"
        if before is None:
            return None
        return self._compare_costs(trial, users, before, self._estimate_cost([*neighbors, *added]))

    def _compare_costs(
        self, trial: Trial, users: Sequence[ir.Operation], before: GraphCost, after: GraphCost
    ) -> str | None:
        """A replacement must be no less portable, and either faster, or more portable with no more dispatches."""
        gain, is_free = before.microseconds - after.microseconds, after.dispatch_count <= before.dispatch_count
        rejection_reason = None if gain > MIN_GAIN_MICROSECONDS else f"the predicted latency rises by {-gain:.3g} us"
        if rejection_reason and not is_free:
            return rejection_reason
        issue_count = _count_issues(self._hardware.find_portability_issue, [*trial.added, *users])
        if not issue_count and not rejection_reason:
            return None
        trial.show_original()
        original_issue_count = _count_issues(self._hardware.find_portability_issue, [*trial.removed, *users])
        if issue_count > original_issue_count:
            return "the replacement is less portable"
        return None if issue_count < original_issue_count else rejection_reason

    def _count_normalizations(self, window: Sequence[ir.Operation]) -> int:
        if not self._hardware.limits.fuses_normalization or all(op.name != "tfl.rsqrt" for op in window):
            return 0
        return sum(match_fused_normalization(op) is not None for op in window)

    def _estimate_cost(self, window: Sequence[ir.Operation]) -> GraphCost:
        hardware = self._hardware
        commuted = list(filter(hardware.should_commute, window))
        commute_operands(commuted)
        ops = sort_depth_first(_find_sinks(window), set(map(get_address, window)), hardware.order_operands)
        cost = hardware.estimate_graph_cost(ops)
        commute_operands(commuted)
        return cost._replace(microseconds=cost.microseconds + MICROSECONDS_PER_OP * len(ops))


def _count_issues(find_issue: Callable[[ir.Operation], str | None], ops: Iterable[ir.Operation]) -> int:
    return sum(find_issue(op) is not None and not _is_foldable(op) for op in ops)


def _complete_window(neighbors: Iterable[ir.Operation], trial: Trial) -> OpSet:
    """The ops that both forms have: `neighbors`, and the rest of each fused normalization that the window touches."""
    changed = OpSet((*trial.removed, *trial.added))
    window, fused = OpSet(neighbors) - changed, OpSet()
    for op in (*window, *trial.removed):
        if op not in fused:
            fused |= OpSet(find_enclosing_normalization(op) or ())
    return OpSet((*window, *(fused - changed)))


def _is_foldable(op: ir.Operation) -> bool:
    """Folding a chain of constants makes each op in turn read only constants, which few devices accept."""
    return all(map(is_dense_constant, op.operands))


def _is_narrow(op: ir.Operation) -> bool:
    return len(op.operands) + len(op.results) <= _MAX_NEIGHBOR_WIDTH


def _find_sinks(ops: Sequence[ir.Operation]) -> list[ir.Operation]:
    used = {value for op in ops for value in op.operands}
    return [op for op in ops if used.isdisjoint(op.results)]


def _find_neighbors(ops: Iterable[ir.Operation]) -> OpSet:
    """The producers of the ops' operands and their other users, and the users of their results.

    A reshape can vanish, so what lies behind it is a neighbor too.
    """
    neighbors, pending, visited = OpSet(), list(ops), set[ir.Value]()
    while pending:
        op = pending.pop()
        is_reshape = get_op_name(op) in RESHAPES
        for value in (*op.operands, *op.results):
            producer = get_producer(value)
            if value in visited or (producer is not None and is_constant(producer)):
                continue
            visited.add(value)
            users = get_users(value) if count_uses(value, _MAX_NEIGHBOR_USES + 1) <= _MAX_NEIGHBOR_USES else []
            for neighbor in (producer, *users):
                if neighbor is None or neighbor in neighbors:
                    continue
                if is_compute_op(neighbor) and _is_narrow(neighbor):
                    neighbors.add(neighbor)
                    if not is_reshape and get_op_name(neighbor) in RESHAPES:
                        pending.append(neighbor)
    return neighbors
