"""The result of a verification, as text and as JSON."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from tac.runtime.process import DelegationCounts
from tac.support.arrays import Array
from tac.support.documents import serialize_document
from tac.support.errors import TacError, escape_control_characters

_FORMAT, _VERSION = "tac-verification", 1


class CannotCheck(TacError):
    """The comparison could not be made, which says nothing about whether the models agree."""


@dataclass(frozen=True)
class FirstMismatch:
    index: int
    """The operator's index in its subgraph, in the second model."""
    kind: str
    name: str
    shapes: str
    minimal_model: bytes = field(repr=False)
    minimal_original: bytes | None = field(repr=False)
    """The same region of the first model, if the two differ on the CPU."""
    inputs: dict[str, Array] = field(repr=False)
    """The inputs on which the minimal model shows the mismatch."""
    overflow: str | None = None
    """Describes a tensor of the minimal model that exceeds the range of fp16."""


@dataclass(frozen=True)
class Check:
    """The second model on one device at one precision, compared with the first model on the CPU."""

    device: str
    tolerance: float
    error: float
    """The largest error of any output; infinite if the model fails to run, or a non-finite element differs."""
    problem: str | None = None
    delegated: DelegationCounts | None = None
    culprit: FirstMismatch | None = None
    """The first op whose result differs."""
    precision: str = "f32"
    cosine_similarity: float | None = None
    """The lowest of any output."""
    top1_agreement: float | None = None
    """The lowest of any output."""
    has_overflow: bool = False
    original_error: float | None = None
    """The first model's own error on this device. Only a translation measures it, after a mismatch."""
    is_inherited: bool = False
    """Whether the mismatch is no worse than the first model's own on this device."""
    model: str | None = None
    """For bundles, the name of the model, followed by the values of its magic numbers if those were replaced."""

    def __str__(self) -> str:
        precision = " in fp16" if self.precision == "fp16" else ""
        counts = f" ({self.delegated.delegated} of {self.delegated.nodes} nodes)" if self.delegated else ""
        figures = [] if self.problem else [f"error {self.error:.2g}"]
        figures.append(f"tolerance {self.tolerance:g}")
        if self.cosine_similarity is not None:
            figures.append(f"cosine {self.cosine_similarity:.4f}")
        if self.top1_agreement is not None:
            figures.append(f"top-1 {self.top1_agreement:.1%}")
        outcome = f"DIFFERENT: {self.problem}" if self.problem else "equal"
        subject = f"{self.model} on {self.device}" if self.model else self.device
        lines = [f"{subject}{precision}{counts}: {outcome} ({', '.join(figures)})"]
        if self.original_error == math.inf and not self.is_inherited:
            lines.append("  the original's error on this device is infinite too")
        elif self.original_error is not None:
            relation = "no worse" if self.is_inherited else "worse"
            lines.append(f"  {relation} than the original on this device (error {self.original_error:.2g})")
        if culprit := self.culprit:
            lines.append(f"  first at op {culprit.index}, {culprit.kind}: {culprit.shapes[:200]}")
            lines.append(f"  layer: {culprit.name[-200:]}")
            if culprit.overflow:
                lines.append(f"  overflow: {culprit.overflow}")
        return "\n".join(map(escape_control_characters, lines))


@dataclass(frozen=True)
class Verdict:
    """The result of a verification. It is true if every check found the models equal."""

    checks: list[Check]
    notes: list[str] = field(default_factory=list)
    """What could not be checked, and why."""

    @property
    def is_equal(self) -> bool:
        return not any(check.problem for check in self.checks)

    @property
    def has_cpu_fallback(self) -> bool:
        """Whether a model failed to load on an accelerator, or its accelerators together left nodes to the CPU."""
        runs: dict[tuple[str | None, str], list[DelegationCounts | None]] = {}
        for check in self.checks:
            if check.device != "CPU" and (check.precision == "f32" or not runs.get((check.model, "f32"))):
                runs.setdefault((check.model, check.precision), []).append(check.delegated)
        return any(
            not item or sum(other.delegated for other in counts if other) < item.nodes
            for counts in runs.values()
            for item in counts
        )

    def to_json(self) -> str:
        document = {"is_equal": self.is_equal, "checks": list(map(_to_json_fields, self.checks)), "notes": self.notes}
        return serialize_document(document, _FORMAT, _VERSION)

    def __bool__(self) -> bool:
        return self.is_equal

    def __str__(self) -> str:
        return "\n".join([*map(str, self.checks), *map(escape_control_characters, self.notes)])


def _to_json_fields(check: Check) -> dict[str, Any]:
    """JSON has no infinity, so an infinite error is null."""
    fields = vars(check) | {"delegated": check.delegated and check.delegated._asdict()}
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in fields.items()
    }
