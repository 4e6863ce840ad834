"""No variant of the error lets a mask, an outlier or a zero point hide a difference, and none fails on rounding."""

import numpy as np
import pytest

from tac.verification.comparison import Metric, compare_outputs

METRICS = {"f32": Metric(), "fp16": Metric(is_fp16=True), "quantized": Metric(is_quantized_model=True)}
for_each_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)


def is_equal(expected, actual, metric, *quantization):
    return compare_outputs(expected, actual, metric, *quantization).error <= metric.get_default_tolerance("GPU")


@for_each_metric
@pytest.mark.parametrize("large_value", [-np.inf, -3e38, -1e9, -1e4, 500.0])
@pytest.mark.parametrize("large_count", [1, 32, 60])
@pytest.mark.parametrize("magnitude", [0.01, 3.0])
def test_large_values_hide_no_difference(metric, large_value, large_count, magnitude):
    logits = np.float32(np.random.default_rng(0).normal(0, magnitude, 64))
    is_large = np.arange(64) < large_count
    expected = np.where(is_large, large_value, logits)
    assert not is_equal(expected, np.where(is_large, large_value, -logits), metric)
    assert is_equal(expected, np.where(is_large, large_value, logits * 1.001), metric)


@for_each_metric
def test_a_mask_hides_no_difference_in_zeros_or_in_one_value(metric):
    assert not is_equal(np.float32([0, 0, -1e9, -1e9]), np.float32([1, 1, -1e9, -1e9]), metric)
    assert not is_equal(np.float32([2, -1e9, -1e9]), np.float32([-2, -1e9, -1e9]), metric)


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, -128), (np.uint8, 128)])
def test_a_zero_point_hides_no_difference(dtype, zero_point):
    expected, actual = (
        np.where(np.arange(20_000) == top, zero_point + 120, zero_point).astype(dtype) for top in (3, 17)
    )
    comparison = compare_outputs(expected, actual, METRICS["quantized"], 1 / 256, zero_point)
    assert (comparison.error > 1, comparison.top1_agreement, comparison.cosine_similarity) == (True, 0, 0)
    assert compare_outputs(expected, expected + 1, METRICS["quantized"], 1 / 256, zero_point).error < 1e-9


@pytest.mark.parametrize("size", [2, 10, 1000])
@pytest.mark.parametrize("magnitude", [0.01, 1, 30])
def test_fp16_rounding_is_no_difference(size, magnitude):
    rng = np.random.default_rng(0)
    for _ in range(20):
        weights, x = np.float32(rng.normal(0, 1 / 8, (size, 64))), np.float32(rng.normal(0, magnitude, 64))
        expected, actual = weights @ x, np.float32(np.float16(weights) @ np.float16(x))
        assert is_equal(expected, actual, METRICS["fp16"])
        assert is_equal(np.maximum(expected, 0), np.maximum(actual, 0), METRICS["fp16"])


def test_one_wrong_element_is_a_difference_in_fp16():
    assert not is_equal(np.ones(100_000), np.append(np.ones(99_999), 0), METRICS["fp16"])


def test_infinity_is_an_overflow_unless_it_is_a_mask():
    assert is_equal(np.float32([1, -1e9]), np.float32([1, -np.inf]), METRICS["fp16"])
    comparison = compare_outputs(np.float32([1, 1e5]), np.float32([1, np.inf]), METRICS["fp16"])
    assert (comparison.error, comparison.has_overflow) == (np.inf, True)
