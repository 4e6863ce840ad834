"""Variants: copies of a function, rewritten and annotated for one target."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.attributes import CPU, DEVICE, Target, set_target
from tac.ir.cleanup import merge_constants, remove_dead_ops
from tac.ir.ops import work_ops
from tac.legalization.legalizer import Candidate, Legalizer
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewrites.library import TO_FLOAT

_TO_FLOAT = RuleSet(patterns=TO_FLOAT, allow_approximate=True)


def convert_to_float(function: ir.Operation) -> bool:
    """False if `function` has no quantized op to convert."""
    return bool(apply_rules(function, _TO_FLOAT).applied)


def annotate_function(function: ir.Operation, target: Target) -> None:
    for op in (function, *work_ops(function)):
        set_target(op, target)


def accept_variant(
    candidate: Candidate, target: Target, legalizer: Legalizer, replaced: ir.Operation | None = None
) -> bool:
    """Commit and annotate `candidate`, unless it has unsupported ops other than inserted adapters."""
    unsupported = legalizer.find_unsupported_ops(candidate.function)
    if not all(map(candidate.is_inserted_adapter, unsupported)):
        return False
    legalizer.commit(candidate, replaced)
    annotate_function(candidate.function, target)
    for op in unsupported:
        DEVICE.set(op, CPU)
    remove_dead_ops(candidate.function)
    merge_constants(candidate.function)
    return True
