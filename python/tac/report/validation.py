"""The result of validation, as plain values and as text."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

_MAX_LISTED = 3


@dataclass(frozen=True)
class OutputError:
    """Relative L2 errors against the original in f32, over the primary samples. Infinite for a non-finite result."""

    signature: str
    output: str
    f32_error: float
    fp16_error: float | None
    """None unless a device computes in fp16."""


@dataclass(frozen=True)
class SampleError:
    """The largest error of any output on one kind of inputs, in the precision of the devices."""

    inputs: str
    is_primary: bool
    """Whether the sample stands for real inputs. On the others the output only has to be as good as the original."""
    call_count: int
    error: float
    original_error: float | None
    """That of the original on the same devices. It is measured only if `error` is large."""


@dataclass
class Validation:
    tolerance: float
    outputs: list[OutputError] = field(default_factory=list)
    samples: list[SampleError] = field(default_factory=list)
    rollbacks: list[str] = field(default_factory=list)
    """What was undone, and why."""
    warnings: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What was not checked, and why."""
    delegated_nodes: int | None = None
    """The nodes that LiteRT's GPU accelerator takes, by its own count."""
    nodes: int | None = None
    gpu_failure: str | None = None
    """Why that accelerator rejects the output."""

    @property
    def is_finite(self) -> bool:
        return all(math.isfinite(item.f32_error + (item.fp16_error or 0)) for item in self.outputs)

    @property
    def has_cpu_fallback(self) -> bool:
        return self.delegated_nodes != self.nodes or self.gpu_failure is not None


def format_error(error: float) -> str:
    return f"{error:.2g}" if math.isfinite(error) else "not finite"


def describe_output(item: OutputError, validation: Validation) -> str:
    has_signatures = len({other.signature for other in validation.outputs}) > 1
    return f"'{item.signature + '/' if has_signatures else ''}{item.output[-48:]}'"


def describe_verdict(validation: Validation, limit: int = _MAX_LISTED) -> list[tuple[str, str]]:
    """Labelled lines, with at most `limit` outputs and rollbacks."""
    lines = []
    if validation.outputs:
        is_fp16 = any(item.fp16_error is not None for item in validation.outputs)
        errors = {describe_output(item, validation): item.fp16_error or item.f32_error for item in validation.outputs}
        names = sorted(errors, key=errors.__getitem__, reverse=True)
        listed = ", ".join(f"{name} {format_error(errors[name])}" for name in names[:limit])
        listed += f", and no more for {len(names) - limit} others" * (len(names) > limit)
        precision = "simulated fp16" if is_fp16 else "f32"
        lines.append(("error", f"{listed} in {precision} (tolerance {validation.tolerance:g})"))
        primary, others = (
            "; ".join(item.inputs for item in validation.samples if item.is_primary == is_primary)
            for is_primary in (True, False)
        )
        lines.append(("inputs", primary + f" (also tried: {others})" * bool(others)))
    if validation.nodes is not None:
        lines.append(("LiteRT", f"the GPU takes {validation.delegated_nodes} of {validation.nodes} nodes"))
    lines += [("wrong", text) for text in validation.warnings]
    lines += [("undone", text) for text in validation.rollbacks[:limit]]
    return lines + [("unchecked", text) for text in validation.unchecked[:limit]]
