"""Keeping chosen ops on the CPU, for stages and for a single file alike."""

from __future__ import annotations

from tac.analysis.manager import get_analysis_manager
from tac.analysis.value_ranges import is_real
from tac.bindings import ir
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.identity import OpSet
from tac.ir.ops import is_compute_op
from tac.ir.types import operand_types, result_types
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewriter.trace import RewriteTrace
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard


def pin_to_cpu(function: ir.Operation, ops: OpSet, delegate: TargetHardware | None) -> RewriteTrace:
    """Exclude `ops` from rewriting and placement, and give them a form that `delegate` rejects, if there is one."""
    trace = RewriteTrace.from_function(function)
    origins = {trace.origins[op] for op in ops}
    if delegate is not None:

        def is_accepted(op: ir.Operation) -> bool:
            is_selected = trace.origins[op] in origins and op not in trace.created
            return is_selected and ((reason := delegate.refusal(op)) is None or isinstance(reason, Hazard))

        rules = RuleSet(legalizations=delegate.fallback_rules, is_illegal=is_accepted, limits=delegate.limits)
        apply_rules(function, rules, trace=trace)
    for op, origin in trace.origins.items():
        # A fallback form can include ops on integers alone, which may run anywhere.
        if origin in origins and is_compute_op(op) and any(map(is_real, (*operand_types(op), *result_types(op)))):
            SKIP_ANNOTATION.set(op, True)
    get_analysis_manager().invalidate(function)
    return trace
