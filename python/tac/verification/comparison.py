"""The error between two outputs, measured so that a mask, an outlier or a zero point cannot hide it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tac.support.arrays import FP16_MAX, Array

_MASK_THRESHOLD = -1e8
"""Values below this are masks. In fp16 a mask can be -inf or the lowest finite value."""
_MINIMUM_SCALE = 1e-3
_SCALE_QUANTILE = 0.9
_OUTLIER_RATIO, _OUTLIER_RATIO_IN_SMALL_SAMPLES, _SMALL_SAMPLE_SIZE = 16, 1000, 4
_FP16_ELEMENT_WEIGHT = 0.1
"""In fp16, one element can be off by 10 times the tolerance, since rounding errors accumulate unevenly."""


@dataclass(frozen=True)
class Metric:
    """How to compare outputs. In a quantized model or in fp16, one rounding can change an element, so norms count."""

    is_quantized_model: bool = False
    is_fp16: bool = False

    @property
    def max_noise_tolerance(self) -> float:
        """The original's rounding noise raises a default tolerance at most to this."""
        return 0.1 if self.is_quantized_model else 0.01

    def get_default_tolerance(self, device: str) -> float:
        if device == "CPU":
            return 0.02 if self.is_quantized_model else 1e-4
        # A GPU computes quantized models in floating point, so it rounds differently.
        return 0.15 if self.is_quantized_model else 0.05 if self.is_fp16 else 2e-3


@dataclass(frozen=True)
class Comparison:
    bounded_error: float
    """The error, with each element in `non_finite_count` counted as 100% off. It ranks two wrong results."""
    non_finite_count: int = 0
    """The elements that differ and are infinite or NaN on either side."""
    has_overflow: bool = False
    """Whether an element that should be finite is not."""
    cosine_similarity: float | None = None
    top1_agreement: float | None = None
    """The fraction of the rows, along the last axis, whose largest element has the expected index."""

    @property
    def error(self) -> float:
        return np.inf if self.non_finite_count else self.bounded_error


def is_comparable(expected: Array) -> bool:
    """False if every element is infinite or NaN, which different computations produce alike."""
    return expected.dtype.kind not in "fc" or not expected.size or bool(np.isfinite(expected).any())


def compare_outputs(
    expected: Array, actual: Array, metric: Metric, scale: float = 0.0, zero_point: int = 0
) -> Comparison:
    """`scale` and `zero_point` are those of a quantized output, whose elements may differ by one step.

    Each difference is relative to its element, or to the output's typical magnitude if that is larger.
    """
    if actual.size != expected.size:
        return Comparison(np.inf)
    if not expected.size:
        return Comparison(0.0)
    uses_norm, row_size = metric.is_quantized_model or metric.is_fp16, (expected.shape or (1,))[-1]
    expected, actual = expected.ravel(), actual.ravel()
    if expected.dtype.kind not in "fc" and not scale:
        mismatch_rate = float(np.mean(expected != actual))
        return Comparison(mismatch_rate if uses_norm else float(mismatch_rate > 0))
    dtype = np.complex128 if expected.dtype.kind == "c" else np.float64
    expected, actual = expected.astype(dtype), actual.astype(dtype)
    if scale:
        expected, actual = (expected - zero_point) * scale, (actual - zero_point) * scale
    if metric.is_fp16 and dtype is np.float64:
        actual = np.where((expected < _MASK_THRESHOLD) & (actual <= -FP16_MAX), expected, actual)
    top1_agreement = _compute_top1_agreement(expected, actual, row_size) if dtype is np.float64 else None

    is_finite = np.isfinite(expected) & np.isfinite(actual)
    is_equal = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    non_finite_count = int(np.count_nonzero(~is_finite & ~is_equal))
    has_overflow = bool((np.isfinite(expected) & ~is_finite).any())
    expected, actual = expected[is_finite], actual[is_finite]
    weights = np.maximum(np.abs(expected), _estimate_typical_magnitude(np.abs(expected)))
    differences = np.maximum(np.abs(actual - expected) - scale, 0) / weights
    differences = np.append(differences, np.ones(non_finite_count))
    expected, actual = expected / weights, actual / weights

    error = float(differences.max(initial=0))
    if uses_norm:
        element_error = 0.0 if metric.is_quantized_model else _FP16_ELEMENT_WEIGHT * error
        error = max(float(np.linalg.norm(differences)) / max(float(np.linalg.norm(expected)), 1.0), element_error)
    return Comparison(error, non_finite_count, has_overflow, _compute_cosine(expected, actual), top1_agreement)


def _estimate_typical_magnitude(magnitudes: Array) -> float:
    """A high quantile of the magnitudes below the first large gap, however many masks or outliers are above it.

    Values up to 1 are never outliers, so small probabilities are compared relative to the largest one.
    """
    inliers = np.sort(magnitudes[magnitudes > 0])
    predecessors = np.maximum(np.append(1.0, inliers)[:-1], 1)
    # A few values can be far below the rest by chance.
    ratios = np.where(np.arange(inliers.size) < _SMALL_SAMPLE_SIZE, _OUTLIER_RATIO_IN_SMALL_SAMPLES, _OUTLIER_RATIO)
    is_gap = inliers / ratios > predecessors
    if is_gap.size and inliers.size == magnitudes.size:
        is_gap[0] = False  # No zeros lie below the smallest value.
    if is_gap.any():
        inliers = inliers[: is_gap.argmax()]
        if not inliers.size:
            return 1.0
    if not inliers.size:
        return _MINIMUM_SCALE
    return float(max(np.quantile(inliers, _SCALE_QUANTILE), min(inliers[-1], 1.0), _MINIMUM_SCALE))


def _compute_cosine(expected: Array, actual: Array) -> float:
    norms = float(np.linalg.norm(expected)) * float(np.linalg.norm(actual))
    if not norms:
        return float(np.array_equal(expected, actual))
    return float(np.clip(np.vdot(expected, actual).real / norms, -1, 1))


def _compute_top1_agreement(expected: Array, actual: Array, row_size: int) -> float | None:
    if row_size < 2:
        return None
    return float(np.mean(expected.reshape(-1, row_size).argmax(1) == actual.reshape(-1, row_size).argmax(1)))
