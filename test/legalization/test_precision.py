"""Default translations are right in fp16. Numbers on the GPU are compared only where the Vulkan driver has fp16."""

import numpy as np
import pytest

import tac
from helpers import build_case, f32, get_op_names
from precision_cases import (
    FUSED_NORMALIZATIONS,
    SAFE_FORMS,
    add_input,
    add_weights,
    apply_rms_norm,
    apply_torch_layer_norm,
    build_channels_first_group_norm,
    build_rms_norm,
    build_torch_layer_norm,
    compute_error,
    reduce_and_drop_axes,
    run_calls_on_cpu,
)
from tac.ir.types import Quantization, TensorType, shape_of


def translate_build(build, deviations):
    cases = [build_case(lambda g: build(g, deviation)) for deviation in deviations]  # noqa: B023
    return cases[0].model, tac.translate(cases[0].model), [case.inputs for case in cases]


@pytest.mark.parametrize("build", SAFE_FORMS)
def test_safe_form_is_exact_in_f32_and_idempotent(build):
    original, translation, calls = translate_build(build, (1, 0, 1e-6, 30_000))
    assert translation.report.translated.is_whole
    assert compute_error(run_calls_on_cpu(original, calls), run_calls_on_cpu(translation.model, calls)) < 1e-5
    assert tac.translate(translation.model).model == translation.model
    assert ("fuse_normalization" in translation.report.rewrites) == (build in FUSED_NORMALIZATIONS)


@pytest.mark.parametrize("build", SAFE_FORMS)
def test_safe_form_is_right_across_the_fp16_range(build, run_on_gpu):
    original, translation, calls = translate_build(build, (1, 0, 0.01, 30_000))
    assert compute_error(run_calls_on_cpu(original, calls), run_on_gpu(translation.model, calls)) < 0.01


@pytest.mark.parametrize("source", ["input", "bias"])
def test_large_mean_loses_no_accuracy_in_the_fused_kernel(source, run_on_gpu):
    def build(g):
        x = g.input(f32(1, 4, 64), values=np.float32(g.rng.normal(1000 * (source == "input"), 1, (1, 4, 64))))
        if source == "bias":
            x = g.linear(x, add_weights(g, (64, 64), 1 / 8), g.full([64], 1000, f32()))
        return apply_torch_layer_norm(g, x)

    case = build_case(build)
    actual = run_on_gpu(tac.translate(case.model).model, [case.inputs], enforce_f32=True)
    assert compute_error(run_calls_on_cpu(case.model, [case.inputs]), actual) < 5e-4


def test_normalization_of_a_layer_with_small_mean_is_one_chain():
    case = build_case(
        lambda g: apply_torch_layer_norm(g, g.linear(add_input(g, (1, 4, 64), 1), add_weights(g, (64, 64)), g.none()))
    )
    expected = ["fully_connected", "mean", "sub", "mul", "mean", "add", "rsqrt", "mul"]
    assert get_op_names(tac.translate(case.model).model) == expected


def append_dynamic_range_layer(g, x):
    weights = g.constant(g.rng.integers(-127, 128, (8, shape_of(x)[-1]), np.int8), Quantization.of([0.01], [0]))
    return g.linear(x, weights, g.none())


@pytest.mark.parametrize("build", [build_torch_layer_norm, build_rms_norm, build_channels_first_group_norm])
def test_normalization_before_dynamic_range_layer_keeps_every_bit(build, run_on_gpu):
    def build_both(g, deviation):
        normalized = build(g, deviation)
        return [normalized, append_dynamic_range_layer(g, g.reshape(normalized, (1, -1)))]

    original, translation, calls = translate_build(build_both, (1, 0, 0.01, 30_000))
    expected = run_calls_on_cpu(original, calls)
    assert compute_error(expected, run_calls_on_cpu(translation.model, calls)) == 0
    assert tac.translate(translation.model).model == translation.model
    assert compute_error(expected, run_on_gpu(translation.model, calls)) < 0.01


def test_statistics_of_other_rows_are_not_a_normalization():
    def build(g):
        x = add_input(g, (4, 4), 1)
        return g.binary("mul", x, g.unary("rsqrt", reduce_and_drop_axes(g, "mean", g.binary("mul", x, x), [1])))

    case = build_case(build)
    translation = tac.translate(case.model)
    assert "fuse_normalization" not in translation.report.rewrites
    assert (
        compute_error(run_calls_on_cpu(case.model, [case.inputs]), run_calls_on_cpu(translation.model, [case.inputs]))
        < 1e-5
    )


def test_long_attention_is_summed_in_chunks(run_on_gpu):
    def build(g):
        weights = g.unary("softmax", add_input(g, (1, 8, 2400), 0.3), beta=1.0)
        return g.matmul(weights, add_input(g, (1, 2400, 8), 0.1, 1))

    case = build_case(build)
    expected = run_calls_on_cpu(case.model, [case.inputs])
    errors = [
        compute_error(expected, run_on_gpu(model, [case.inputs]))
        for model in (case.model, tac.translate(case.model).model)
    ]
    assert errors[1] < 0.005 < errors[0] / 2


def build_linear(g, x, gain):
    weights = g.rng.normal(0, gain / 32**0.5, (32, 32))
    return g.linear(x, g.constant(np.float32(weights)), add_weights(g, (32,), gain / 10))


def build_residual_stream(g):
    x = build_linear(g, add_input(g, (1, 4, 32), 1), 1)
    for _ in range(3):
        hidden = apply_rms_norm(g, x)
        gated = g.binary("mul", g.unary("relu", build_linear(g, hidden, 300)), build_linear(g, hidden, 300))
        x = g.binary("add", x, build_linear(g, gated, 20))
    return apply_rms_norm(g, x)


def build_large_logits(g):
    x = add_input(g, (1, 4, 32), 1)
    scores = g.matmul(build_linear(g, x, 300), g.transpose(build_linear(g, x, 300), (0, 2, 1)))
    return g.unary("softmax", scores, beta=1.0)


def build_huge_factor(g):
    return build_linear(g, g.unary("abs", g.binary("mul", add_input(g, (1, 4, 32), 1), 1e6)), 1e-3)


def build_quantized_variance(g):
    def create_type(shape, scale, zero_point):
        return TensorType(shape, "i8", Quantization.of([scale], [zero_point]))

    x = g.input(create_type((1, 4, 32), 8.0, 0), -900, 900)
    mean = g.reduce("mean", x, [2])
    squares = g.op("squared_difference", [x, mean], create_type((1, 4, 32), 4096.0, -128))
    scale = g.op("rsqrt", [g.reduce("mean", squares, [2])], create_type((1, 4, 1), 2.0**-16, -128))
    return g.dequantize(g.op("mul", [x, scale], create_type((1, 4, 32), 2.0**-6, 0), fused_activation_function="NONE"))


def build_dynamic_range_stream(g):
    return append_dynamic_range_layer(g, build_residual_stream(g))


RESCALED = [
    build_residual_stream,
    build_dynamic_range_stream,
    build_large_logits,
    build_huge_factor,
    build_quantized_variance,
]


@pytest.mark.parametrize("build", RESCALED)
def test_large_tensor_is_rescaled_exactly(build):
    case = build_case(build)
    translation = tac.translate(case.model)
    assert translation.report.translated.is_whole
    assert {finding.action.split()[0] for finding in translation.report.ranges.findings} == {"scaled"}
    assert (
        compute_error(run_calls_on_cpu(case.model, [case.inputs]), run_calls_on_cpu(translation.model, [case.inputs]))
        < 1e-5
    )
    assert tac.translate(translation.model).model == translation.model


def build_large_output(g):
    hidden = g.unary("tanh", build_linear(g, add_input(g, (1, 4, 32), 1), 1))
    return g.transpose(build_linear(g, hidden, 1e5), (0, 2, 1))


def build_large_exponential(g):
    exponentials = g.unary("exp", build_linear(g, add_input(g, (1, 4, 32), 1), 8))
    return g.unary("log", g.binary("add", g.transpose(exponentials, (0, 2, 1)), 1))


def build_float_token_ids(g):
    ids = g.input(f32(8), values=np.float32(2049 + 14 * np.arange(8)))
    return g.unary("tanh", g.gather(add_weights(g, (2200, 4)), g.cast(ids, "i32"), 0))


def build_float_index_arithmetic(g):
    row = g.unary(
        "floor",
        g.binary("mul", g.unary("logistic", g.input(f32(16), values=np.float32(np.arange(16) // 8 * 40 - 20))), 99.5),
    )
    return g.gather(add_weights(g, (10_000, 4)), g.cast(g.binary("add", g.binary("mul", row, 99), 2), "i32"), 0)


KEPT_ON_CPU = [build_large_output, build_large_exponential, build_float_token_ids, build_float_index_arithmetic]


@pytest.mark.parametrize("build", KEPT_ON_CPU)
def test_tensor_that_no_scale_helps_stays_on_the_cpu(build):
    case = build_case(build)
    translation = tac.translate(case.model)
    assert "kept on the CPU" in {finding.action for finding in translation.report.ranges.findings}
    assert not any(blocker.is_hazard for blocker in translation.report.translated.blockers)
    assert (
        compute_error(run_calls_on_cpu(case.model, [case.inputs]), run_calls_on_cpu(translation.model, [case.inputs]))
        < 1e-5
    )
    assert tac.translate(translation.model).model == translation.model


@pytest.mark.parametrize("build", [*RESCALED, *KEPT_ON_CPU])
def test_only_the_translation_is_right_in_fp16(build, run_on_gpu):
    case = build_case(build)
    expected, calls = run_calls_on_cpu(case.model, [case.inputs]), [case.inputs]
    assert not compute_error(expected, run_on_gpu(case.model, calls)) < 0.1
    assert compute_error(expected, run_on_gpu(tac.translate(case.model).model, calls)) < 0.03


def test_report_marks_the_original_and_names_the_tensor():
    report = tac.explain(build_case(build_residual_stream).model)
    assert any(blocker.is_hazard and "fp16" in blocker.reason for blocker in report.original.blockers)
    finding = report.ranges.findings[0]
    assert report.ranges.inputs == "seeded inputs"
    assert finding.peak > finding.limit
    assert finding.action in report.to_text()


def test_given_inputs_replace_seeded_ones():
    case = build_case(
        lambda g: g.unary("tanh", build_linear(g, build_linear(g, add_input(g, (1, 4, 32), 1000), 100), 1e-5))
    )
    assert tac.translate(case.model).model == case.model
    ranges = tac.translate(case.model, inputs=case.inputs).report.ranges
    assert (ranges.inputs, len(ranges.findings)) == ("the given inputs", 1)
    with pytest.raises(tac.TacError, match="no input 'typo'"):
        tac.translate(case.model, inputs={"typo": np.zeros(1)})


def test_f32_precision_skips_the_range_check():
    case = build_case(build_large_output)
    translation = tac.translate(case.model, precision="f32")
    assert (translation.model, translation.report.ranges) == (case.model, None)


def test_intervals_need_no_run():
    case = build_case(lambda g: g.binary("mul", g.unary("tanh", add_input(g, (1, 8), 1)), 100))
    assert tac.explain(case.model).ranges.inputs == "intervals"


def test_model_that_cannot_run_translates_with_unchecked_ranges():
    def build(g):
        x = build_linear(g, add_input(g, (1, 4, 32), 1), 1)
        return g.opaque("custom", [x], [x.type], custom_code="Unknown")

    translation = tac.translate(build_case(build).model)
    assert "Unknown" in translation.report.ranges.unchecked_reason
    assert "unchecked" in translation.report.summary()
