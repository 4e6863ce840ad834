"""The compilation log: what the passes did, for the report. Ops are keyed by location, which survives rewriting."""

from __future__ import annotations

from dataclasses import dataclass, field

from tac.analysis.range_findings import RangeSummary
from tac.bindings import ir
from tac.rewriter.trace import RewriteTrace
from tac.target.interface import TargetHardware


@dataclass
class CompilationLog:
    rules: dict[ir.Attribute, list[str]] = field(default_factory=dict)
    """The rules that were applied to each op, and to the ops that replaced it."""
    reported_failures: dict[ir.Attribute, tuple[str, str]] = field(default_factory=dict)
    """For each op, the rule name and the reason of its last reported match failure."""
    variants: dict[str, RewriteTrace] = field(default_factory=dict)
    """By symbol, the traces of the variants; only those of picked variants are recorded."""
    cost: float | None = None
    """Of the placement, when it was chosen by cost."""
    is_optimal: bool = True
    assumptions: list[str] = field(default_factory=list)
    """The unknown trip counts that `cost` rests on."""
    ranges: RangeSummary | None = None
    """None unless a device computes in fp16."""
    overflows: dict[ir.Attribute, str] = field(default_factory=dict)
    """By location, how an op of the original model overflows fp16."""
    cpu_reasons: dict[ir.Attribute, str] = field(default_factory=dict)
    """By location, why range analysis pinned an op to the CPU."""
    compatible_devices: dict[tuple[str, str], TargetHardware | None] = field(default_factory=dict)
    """By function symbol and device name, the related device that runs the original without a known defect."""

    def record(self, trace: RewriteTrace) -> None:
        for applied in trace.applied:
            self.rules.setdefault(applied.location, []).append(applied.rule)
        self.reported_failures |= trace.reported_failures
