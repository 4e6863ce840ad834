"""The error of a tensor: its relative L2 distance from the expected one."""

from __future__ import annotations

import math

import numpy as np

from tac.support.arrays import FP16_MAX, Array

_MASK_THRESHOLD = -1e8
_MIN_CLAMPED_INFINITY = 1e30
"""LiteRT's CPU kernels clamp an infinite result to the largest f32, which later ops can scale down."""


def compute_error(expected: Array, actual: Array, zero_point: int = 0, min_magnitude: float = 1e-30) -> float:
    """Infinite if an element is not finite although the expected one is. Others that are not finite do not count.

    Neither does a mask, which in fp16 is -inf or the lowest finite value, or a clamped infinity that is not finite
    in `actual`. The error is relative to at least `min_magnitude` for each element.
    """
    if expected.size != actual.size:
        return math.inf
    if expected.dtype.kind not in "biufc":
        return float(not np.array_equal(expected, actual))
    dtype = np.complex128 if expected.dtype.kind == "c" else np.float64
    expected, actual = expected.astype(dtype).ravel(), actual.astype(dtype).ravel()
    with np.errstate(invalid="ignore"):
        if not np.abs(expected).max(initial=0) < -_MASK_THRESHOLD:
            is_mask = (expected.real < _MASK_THRESHOLD) & (actual.real <= -FP16_MAX / 2)
            is_clamped = (np.abs(expected) > _MIN_CLAMPED_INFINITY) & ~np.isfinite(actual)
            expected, actual = (array[np.isfinite(expected) & ~is_mask & ~is_clamped] for array in (expected, actual))
        distance = _compute_norm(actual - expected)
    magnitude = max(_compute_norm(expected - zero_point), min_magnitude * math.sqrt(expected.size or 1))
    return distance / magnitude if math.isfinite(distance) else math.inf


def compute_magnitude(array: Array) -> float:
    """The median magnitude of a float tensor's finite elements; 0 for other tensors."""
    finite = np.abs(array[np.isfinite(array)][:4096]) if array.dtype.kind == "f" else ()
    return float(np.median(np.asarray(finite, np.float64))) if len(finite) else 0.0


def _compute_norm(array: Array) -> float:
    """Without BLAS, whose threads would compete with the worker process."""
    return math.sqrt(abs(np.einsum("i,i->", array.conj() if array.dtype.kind == "c" else array, array)))
