"""The fp16 simulation gives the device's results. Those on the GPU are compared only where its driver has fp16."""

import numpy as np
import pytest

from accumulation_cases import ACCUMULATIONS, add_values, build_accumulation, run_simulation
from graphs import run_on_cpu
from helpers import build_case, f32
from precision_cases import square
from tac.hardware.gpu import Gpu
from tac.ir.types import Quantization, TensorType
from tac.rewriter.limits import TargetLimits
from tac.validation.metric import compute_error


@pytest.mark.parametrize(("build", "term_count", "is_positive"), ACCUMULATIONS)
def test_error_of_a_sum_is_within_a_factor_of_3_of_the_accelerators(build, term_count, is_positive, run_on_gpu):
    case = build_accumulation(build, term_count, is_positive)
    (actual,), expected = run_on_gpu(case.model, [case.inputs]), run_on_cpu(case.model, case.inputs)["out0"]
    assert 1 / 3 < compute_error(expected, run_simulation(case)) / compute_error(expected, actual) < 3


def test_inputs_constants_and_results_are_rounded():
    values = np.float32([[1 + 2**-12, 2049, 1e-8, 7e4]])
    case = build_case(lambda g: g.binary("mul", add_values(g, values), 0.1))
    with np.errstate(over="ignore"):
        expected = np.float16(np.float32(np.float16(values)) * np.float32(np.float16(0.1)))
    assert run_simulation(case).tolist() == expected.tolist()


def test_ops_on_the_cpu_are_exact():
    case = build_case(lambda g: g.unary("sqrt", square(g, g.binary("add", add_values(g, [[300, 1000]]), 1))))
    result = run_simulation(case, lambda op: Gpu.limits if op.name == "tfl.add" else TargetLimits())
    assert result.tolist() == [[301, 1001]]
    assert np.isinf(run_simulation(case)).all()


@pytest.mark.parametrize("is_fused", [True, False])
def test_fused_normalization_computes_in_f32(is_fused):
    def build(g):
        x = add_values(g, g.rng.normal(0, 1000, (4, 16)))
        difference = g.binary("sub", x, g.reduce("mean", x, [1]))
        variance = g.reduce("mean", square(g, difference), [1])
        return g.binary("mul", difference, g.unary("rsqrt", g.binary("add", variance, 1e-5)))

    case, limits = build_case(build), TargetLimits(precision=Gpu.limits.precision, fuses_normalization=is_fused)
    error = compute_error(run_on_cpu(case.model, case.inputs)["out0"], run_simulation(case, lambda _: limits))
    assert (error < 1e-3) == is_fused


@pytest.mark.parametrize("use_xnnpack", [False, True])
def test_partial_sums_overflow_although_the_sum_is_small(use_xnnpack):
    weights = np.float32([[300, 300, -300, -299]] * 4)
    case = build_case(lambda g: g.linear(add_values(g, np.full((32, 4), 250)), g.constant(weights), g.none()))
    assert run_on_cpu(case.model, case.inputs)["out0"].max() == 250
    assert not np.isfinite(run_simulation(case, use_xnnpack=use_xnnpack)).any()


def test_counting_is_exact():
    marks = np.random.default_rng(0).random((32, 256)) < 0.5
    case = build_case(lambda g: g.linear(add_values(g, marks), g.constant(np.tri(256, dtype=np.float32)), g.none()))
    assert (run_simulation(case) == marks.cumsum(1)).all()


def test_large_weights_are_rounded_if_they_are_subnormal():
    def build(g):
        return g.linear(add_values(g, np.full((32, 512), 1e4)), g.full([256, 512], 2e-8, f32()), g.none())

    assert not run_simulation(build_case(build)).any()


def test_dynamic_range_layer_does_not_quantize_its_input():
    tensor, x = TensorType((4, 4), "i8", Quantization.of([0.5], [0])), [[1000, 1, 2, 3]]
    weights = (2 * np.eye(4)).astype(np.int8)
    case = build_case(lambda g: g.linear(add_values(g, x), g.constant(weights, tensor.quantization), g.none()))
    assert run_on_cpu(case.model, case.inputs)["out0"][0, 1] == 0
    assert run_simulation(case).tolist() == x


@pytest.mark.parametrize("use_xnnpack", [False, True])
def test_softmax_of_a_row_that_starts_with_a_masked_slice_is_nan(use_xnnpack):
    scores = [[-1e9] * 4 + [0, 1], [-1e9] * 3 + [0, 1, 2]]
    case = build_case(lambda g: g.unary("softmax", add_values(g, scores), beta=1.0))
    assert np.isnan(run_simulation(case, use_xnnpack=use_xnnpack)).all(1).tolist() == [True, False]
