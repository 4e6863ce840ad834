"""The limits of the device that rules build ops for."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Precision(StrEnum):
    """The format in which a device stores and computes a model's f32 tensors."""

    FP16 = "fp16"
    F32 = "f32"


@dataclass(frozen=True)
class TargetLimits:
    max_rank: int = 4
    max_buffer_bytes: int | None = None
    """The size limit of one tensor, including channel padding. None means unlimited."""
    channel_alignment: int = 1
    """The last dimension is padded to a multiple of this."""
    precision: Precision = Precision.F32
    fuses_normalization: bool = False
    """Whether the canonical layer normalization chain compiles to one kernel that computes in f32."""
    clamps_softmax_input: bool = False
    """Whether softmax replaces infinities by the largest finite values, as with LiteRT's infinite float capping."""
