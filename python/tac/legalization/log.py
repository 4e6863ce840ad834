"""The compilation log: what the passes did, for the report. Ops are keyed by location, which survives rewriting."""

from __future__ import annotations

from dataclasses import dataclass, field

from tac.analysis.range_findings import RangeSummary
from tac.bindings import ir
from tac.legalization.rollbacks import Rollbacks
from tac.rewriter.trace import RewriteTrace
from tac.target.interface import TargetHardware
from tac.tflite.model import Source


@dataclass
class CompilationLog:
    rollbacks: Rollbacks = field(default_factory=Rollbacks)
    """What validation undid after earlier attempts. The passes read it."""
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
    rescaled_locations: set[ir.Attribute] = field(default_factory=set)
    cpu_reasons: dict[ir.Attribute, str] = field(default_factory=dict)
    """By location, why range analysis or validation pinned an op to the CPU."""
    compatible_devices: dict[tuple[str, str], TargetHardware | None] = field(default_factory=dict)
    """By function symbol and device name, the related device that runs the original without a known defect."""
    suggestions: dict[ir.Attribute, str] = field(default_factory=dict)
    """By the location of an op or a function, a pass's suggestion, which replaces the report's own."""
    source: Source | None = None
    """The .tflite file that the module was read from."""
    guarded_inputs: list[str] = field(default_factory=list)
    """The inputs that have a shape guard."""
    guard_locations: set[ir.Attribute] = field(default_factory=set)
    """The locations of the ops of those guards."""
    unguarded_inputs: list[str] = field(default_factory=list)
    """The inputs of changed functions for which no shape guard can be delegated."""

    def record(self, trace: RewriteTrace) -> None:
        for applied in trace.applied:
            self.rules.setdefault(applied.location, []).append(applied.rule)
        self.reported_failures |= trace.reported_failures
