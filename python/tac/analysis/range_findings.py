"""The results of range analysis, as plain values for reports."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class RangeFinding:
    """A tensor whose values the device's compute precision cannot hold."""

    tensor: str
    op: str
    """The name of the op that computes the tensor, or "input"."""
    peak: float
    """The largest magnitude that was sampled, or that the tensor's quantization allows."""
    limit: float
    action: str


@dataclass
class RangeSummary:
    inputs: str
    """What the ranges are based on: "intervals", "seeded inputs", or the user's inputs."""
    unchecked_reason: str | None = None
    """Why some or all ranges are unknown."""
    findings: list[RangeFinding] = field(default_factory=list)
