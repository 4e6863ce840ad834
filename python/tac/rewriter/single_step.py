"""Applies rules once to each op, whatever its legality. For testing rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tac.bindings import ir
from tac.ir.ops import get_op_name, is_compute_op
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewriter.limits import TargetLimits
from tac.rewriter.pdl import matches_root
from tac.rewriter.rule import ProducerTree, PythonRule, Rule
from tac.rewriter.trace import RewriteTrace


def apply_rules_once(
    function: ir.Operation,
    rules: Sequence[Rule],
    limits: TargetLimits,
    allow_approximate: bool,
    on_match_failure: Callable[[ir.Operation, Rule, str], None] = lambda *_: None,
) -> RewriteTrace:
    """Ops that the rules create are not matched. `on_match_failure` gets each remaining op with a rule's root name."""
    trace, reasons = RewriteTrace.from_function(function), {}

    def record_failure(op: ir.Operation, rule: Rule, reason: str) -> None:
        reasons[trace.origins[op], rule] = reason

    rule_set = RuleSet(
        legalizations=rules,
        is_illegal=lambda op: op not in trace.created,
        allow_approximate=allow_approximate,
        limits=limits,
        on_match_failure=record_failure,
    )
    apply_rules(function, rule_set, trace=trace)
    for op, origin in trace.origins.items():
        for rule in rules if is_compute_op(op) and op not in trace.created else ():
            if matches_root(rule, op):
                reason = reasons.get((origin, rule)) or _describe_pattern_mismatch(rule, op)
                trace.last_reasons.setdefault(rule.name, reason)
                on_match_failure(op, rule, reason)
    return trace


def _describe_pattern_mismatch(rule: Rule, op: ir.Operation) -> str:
    if not isinstance(rule, PythonRule) or not rule.operand_producers:
        return f"{get_op_name(op)} does not match the PDL pattern"
    return ", and ".join(
        " or ".join(f"operand {index} is not produced by {_format_producers(names)}" for index, names in tree.items())
        for tree in rule.operand_producers
    )


def _format_producers(names: dict[str, ProducerTree]) -> str:
    return "/".join(
        name + "".join(f" (operand {index} by {_format_producers(nested)})" for index, nested in tree.items())
        for name, tree in names.items()
    )
