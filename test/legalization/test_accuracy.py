"""Forms in which a rule, or the accelerator's own fusion, can lose accuracy. Translation never sees their inputs."""

import numpy as np
import pytest

import tac
from helpers import assert_same_results, build_case, f32, get_op_names, i32
from precision_cases import add_input, add_weights, apply_torch_layer_norm, compute_error, run_calls_on_cpu
from tac.ir.types import shape_of


def add_data_input(g, array):
    return g.input(f32(*np.shape(array)), values=np.float32(array))


def apply_layer(g, x, deviation=1.0, mean=0.0):
    return g.linear(x, add_weights(g, (8, shape_of(x)[-1]), deviation, mean), g.none())


def measure_error(build, run_on_gpu, enforce_f32):
    case = build_case(build)
    result = tac.translate(case.model)
    assert result.report.translated.is_whole
    actual = run_on_gpu(result.model, [case.inputs], enforce_f32)
    return compute_error(run_calls_on_cpu(case.model, [case.inputs]), actual)


PADDING_PRODUCERS = {
    "div": lambda g, x: g.binary("div", x, g.weights(f32(6), 0.5, 2)),
    "log": lambda g, x: g.unary("log", x),
    "shifted_sqrt": lambda g, x: g.unary("sqrt", g.binary("sub", x, 0.4)),
    "transposed_rsqrt": lambda g, x: g.transpose(g.unary("rsqrt", x), (0, 2, 1, 3)),
    "reshaped_log": lambda g, x: g.reshape(g.unary("log", g.reshape(x, (1, 36))), shape_of(x)),
}


@pytest.mark.parametrize("producer", PADDING_PRODUCERS)
@pytest.mark.parametrize("consumer", [apply_layer, lambda g, x: g.reduce("sum", x, [3])], ids=["layer", "sum"])
def test_padding_channels_stay_finite(producer, consumer, run_on_gpu):
    def build(g):
        return consumer(g, PADDING_PRODUCERS[producer](g, g.input(f32(1, 2, 3, 6), 0.5, 2)))

    assert measure_error(build, run_on_gpu, enforce_f32=True) < 1e-4


def test_finite_padding_channels_are_not_a_defect():
    case = build_case(lambda g: apply_layer(g, g.unary("log", g.binary("add", g.input(f32(1, 3, 6), 0, 1), 0.01))))
    assert not any(node.is_hazard for node in tac.translate(case.model).report.original.ops)


def build_instance_norm_after_layer(g):
    projection = apply_layer(g, add_input(g, (1, 64, 4), 0.5, 200), 0.5)
    return apply_torch_layer_norm(g, g.transpose(projection, (0, 2, 1)))


def build_layer_norm_after_averaging_layer(g):
    return apply_torch_layer_norm(g, apply_layer(g, add_input(g, (1, 16, 4), 0.5, 200), 0.001, 0.25))


@pytest.mark.parametrize("build", [build_instance_norm_after_layer, build_layer_norm_after_averaging_layer])
def test_offset_that_passes_a_layer_is_centered(build, run_on_gpu):
    assert measure_error(build, run_on_gpu, enforce_f32=True) < 1e-3


def build_offset_before_positive_weights(g, op_name):
    x = add_input(g, (1, 8, 1024), 0.5, 3.5)
    return apply_layer(g, g.binary(op_name, x, 3.5 if op_name == "sub" else -3.5), 0.02, 0.04)


def build_scale_before_small_weights(g, op_name):
    deviations = np.float32([1] + [1e4] * 7)
    x = add_data_input(g, g.rng.normal(size=(1, 16, 8)) * deviations)
    weights = np.float32(g.rng.normal(0, 0.002, (8, 8)))
    weights[0, 0] = 0.02
    scaled = g.binary(op_name, x, g.constant(deviations if op_name == "div" else 1 / deviations))
    return g.linear(scaled, g.constant(weights), g.none())


def build_scale_after_small_weights(g, op_name):
    product = apply_layer(g, add_input(g, (1, 16, 64), 1e4), 0.002)
    return g.binary(op_name, product, 1e4 if op_name == "div" else 1e-4)


def build_temperature(g, op_name):
    logits = apply_layer(g, g.input(f32(1, 16, 64), 0, 255))
    return g.unary("logistic", g.binary(op_name, logits, 0.01 if op_name == "div" else 100))


@pytest.mark.parametrize(
    ("build", "op_name"),
    [(build_offset_before_positive_weights, name) for name in ("sub", "add")]
    + [
        (build, name)
        for build in (build_scale_before_small_weights, build_scale_after_small_weights, build_temperature)
        for name in ("div", "mul")
    ],
)
def test_harmful_constant_is_not_folded_into_a_layer(build, op_name, run_on_gpu):
    """TAC would fold each op, and the accelerator the `add` and the `mul`."""
    assert measure_error(lambda g: build(g, op_name), run_on_gpu, enforce_f32=False) < 0.01


def build_weighted_average(g, weights, values, epsilon):
    weights = add_data_input(g, weights)
    total = g.reduce("sum", g.binary("mul", add_data_input(g, values), weights), [1, 2])
    count = g.reduce("sum", weights, [1, 2])
    return g.binary("div", total, g.binary("add", count, epsilon) if epsilon else count)


@pytest.mark.parametrize(("side", "value", "epsilon"), [(2, 0.005, 0), (2, 0.005, 0.5), (256, 200, 1e-6), (0, 1, 1e-9)])
def test_long_weighted_average_neither_underflows_nor_overflows(side, value, epsilon, run_on_gpu):
    weights = np.zeros((1, 256, 256, 1))
    weights[:, :side, :side] = 0.25
    values = np.full(weights.shape, value)

    def build(g):
        return g.binary("add", build_weighted_average(g, weights, values, epsilon), 0.001)

    assert measure_error(build, run_on_gpu, enforce_f32=False) < 0.01


def test_long_scaled_sum_does_not_underflow(run_on_gpu):
    terms = np.zeros((1, 256, 256, 1))
    terms[0, 3, 4] = 0.005

    def build(g):
        return g.binary("mul", g.reduce("sum", add_data_input(g, terms), [1, 2]), 0.5)

    assert measure_error(build, run_on_gpu, enforce_f32=False) < 0.01


def test_epsilon_of_a_count_keeps_its_rank():
    def build(g):
        x = g.input(f32(4, 8))
        total, count = (g.op("sum", [item, g.ints([1])], f32(4), keep_dims=False) for item in (x, g.unary("exp", x)))
        return g.binary("div", total, g.binary("add", count, g.full((1, 1), 1e-3, f32())))

    case = build_case(build)
    translated = tac.translate(case.model).model
    assert "sum" not in get_op_names(translated)
    assert run_calls_on_cpu(translated, [case.inputs])[0].shape == (1, 4)


def test_gru_update_keeps_a_small_candidate(run_on_gpu):
    def build(g):
        x = add_input(g, (1, 8), 0.002)
        gate, candidate = g.unary("logistic", g.binary("sub", x, 12)), g.unary("tanh", apply_layer(g, x, 0.25))
        change = g.binary("mul", g.binary("sub", g.full((), 1, f32()), gate), candidate)
        return g.binary("add", g.binary("mul", gate, g.full((1, 8), 0.9, f32())), change)

    assert measure_error(build, run_on_gpu, enforce_f32=False) < 0.02


@pytest.mark.parametrize("op_name", ["arg_max", "arg_min"])
@pytest.mark.parametrize("enforce_f32", [True, False])
def test_infinite_distances_keep_their_rank(op_name, enforce_f32, run_on_gpu):
    points = np.random.default_rng(0).normal(size=(3, 8, 4))
    points[0, 5, 0] = points[1, 2, 1] = points[1, 6] = points[2, :, 3] = np.inf

    def build(g):
        squares = g.unary("square", add_data_input(g, points))
        return g.op(op_name, [g.op("sum", [squares, g.ints([2])], f32(3, 8), keep_dims=False), g.ints(1)], i32(3))

    assert measure_error(build, run_on_gpu, enforce_f32) == 0


@pytest.mark.parametrize(("op_name", "zero"), [("add", 0.0), ("sub", -0.0)])
def test_sign_of_zero_that_a_distant_op_reads_is_kept(op_name, zero):
    def build(g):
        total = g.binary(op_name, add_data_input(g, [[-0.0, 0, 1, 4]]), zero)
        return g.unary("tanh", g.unary("rsqrt", g.reshape(total, (2, 2))))

    case = build_case(build)
    assert_same_results(case, tac.translate(case.model).model)
