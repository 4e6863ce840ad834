"""The optimizer as a whole: what it keeps, what it leaves alone, and what it reports."""

import json

import numpy as np
import pytest

import tac
from cases import generate_case
from helpers import EXAMPLE, assert_same_results, build_case, build_unsupported_ops, f32, get_op_names
from tac.cli.translate import main as translate_main
from tac.hardware.gpu import Gpu
from tac.ir.attributes import SKIP_ANNOTATION
from tac.rewrites.selections import build_split


def build_linear(g, x, size=16):
    return g.linear(x, g.weights(f32(size, 16), -0.3, 0.3), g.none())


def build_redundant_graph(g):
    x = g.input(f32(1, 4, 16))
    swapped = g.transpose(g.unary("tanh", g.transpose(build_linear(g, x), (0, 2, 1))), (0, 2, 1))
    return g.binary("add", g.binary("mul", swapped, 1.0), g.unary("softmax", x, beta=1.0))


def test_a_gated_operand_with_a_third_user_is_not_copied():
    def build(g):
        x = g.binary("mul", g.input(f32(4)), g.weights(f32(4)))
        gated = g.binary("mul", g.binary("mul", x, 10, "RELU6"), x, "RELU6")
        return g.binary("mul", g.binary("mul", x, 0.5), g.binary("add", gated, 2))

    assert "copy_gated_operand" not in tac.translate(build_case(build).model, precision="f32").report.rewrites


def test_fully_delegated_model_is_optimized():
    case = build_case(build_redundant_graph)
    result = tac.translate(case.model)
    assert sorted(get_op_names(result.model)) == ["add", "fully_connected", "softmax", "tanh"]
    assert (result.report.original.dispatches, result.report.translated.dispatches) == (6, 4)
    assert result.report.translated.latency < result.report.original.latency
    assert_same_results(case, result.model)


def test_optimizations_that_undo_one_another_do_not_fail_the_translation(monkeypatch):
    @tac.rule("tanh")
    def rebuild_op(op, build):
        return build.unary("tanh", op.operands[0])

    monkeypatch.setattr(Gpu, "optimizations", ((rebuild_op,),))
    monkeypatch.setattr("tac.legalization.window_cost.WindowCostModel._compare_costs", lambda *_: None)
    monkeypatch.setattr("tac.rewriter.driver._MAX_ITERATIONS", 3)
    case = build_case(build_redundant_graph)
    assert_same_results(case, tac.translate(case.model, precision="f32").model)


def test_optimize_false_keeps_a_legal_model(tmp_path):
    case, source, output = build_case(build_redundant_graph), tmp_path / "in.tflite", tmp_path / "out.tflite"
    source.write_bytes(case.model)
    translate_main([str(source), "-o", str(output), "--optimize=false"])
    assert output.read_bytes() == case.model


@pytest.mark.parametrize("devices", ["GPU,CPU", "XNNPACK,CPU"])
def test_model_with_no_gain_is_unchanged(devices):
    case = build_case(lambda g: g.unary("tanh", build_linear(g, g.input(f32(4, 16)))))
    assert tac.translate(case.model, device_specs=devices).model == case.model


@pytest.mark.parametrize("devices", ["GPU,CPU", "XNNPACK,CPU"])
def test_translation_is_idempotent(devices):
    once = tac.translate(EXAMPLE, device_specs=devices).model
    assert tac.translate(once, device_specs=devices).model == once


def test_every_report_format_has_the_prediction():
    report = tac.explain(build_case(build_redundant_graph).model)
    for text in (report.summary(), report.to_text(), report.to_html().replace("&gt;", ">")):
        assert "6 -> 4 dispatches" in text
    assert json.loads(report.to_json())["translated"]["dispatches"] == 4


def test_ops_on_the_cpu_are_left_alone():
    def build(g):
        x = build_unsupported_ops(g, g.binary("mul", g.input(f32(4, 16)), 1.0))
        for _ in range(4):
            x = g.unary("tanh", build_linear(g, x))
        return g.unary("abs", g.binary("mul", x, 1.0))

    assert get_op_names(tac.translate(build_case(build).model).model).count("mul") == 1


@pytest.mark.parametrize("has_delegated_producer", [False, True])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_pinned_op_is_not_folded_into_its_user(is_pinned, has_delegated_producer):
    def build(g):
        x = g.input(f32(4, 16))
        x = g.unary("tanh", x) if has_delegated_producer else x
        scaled = g.binary("mul", x, g.weights(f32(16), 0.5, 2))
        if is_pinned:
            SKIP_ANNOTATION.set(scaled.owner.operation, True)
        return build_linear(g, scaled)

    model = tac.translate(str(build_case(build).module).encode(), device_specs="XNNPACK,CPU").model
    assert ("mul" in get_op_names(model)) == is_pinned


def test_large_weights_are_not_copied():
    def count_layers(depth):
        def build(g):
            x, weights = g.input(f32(1, depth)), [g.constant(np.full((1024, depth), i, np.float32)) for i in (1, 2)]
            return g.concat([g.linear(x, item, g.none()) for item in weights], 1)

        return get_op_names(tac.translate(build_case(build).model, precision="f32").model).count("fully_connected")

    assert (count_layers(16), count_layers(4100)) == (1, 2)


def test_window_does_not_grow_with_the_step_count(monkeypatch):
    """The `split` into time steps is a neighbor of every step."""

    def build(g):
        steps = build_split(g, g.input(f32(1, 64, 16)), 1, [1] * 64)
        return [g.unary("tanh", g.binary("mul", step, 1.0)) for step in steps]

    sizes, estimate = [], Gpu.estimate_graph_cost
    monkeypatch.setattr(
        Gpu, "estimate_graph_cost", lambda gpu, ops: sizes.extend(len(op.results) for op in ops) or estimate(gpu, ops)
    )
    assert "mul" not in get_op_names(tac.translate(build_case(build).model, precision="f32").model)
    assert 0 < sizes.count(64) < 16


def test_common_subexpressions_are_merged():
    def build(g):
        x = g.input(f32(4, 16))
        return [build_linear(g, g.unary("softmax", x, beta=1.0), size) for size in (3, 5)]

    assert get_op_names(tac.translate(build_case(build).model).model).count("softmax") == 1


def test_residual_add_runs_in_the_kernel_of_the_layer():
    def build(g):
        x = g.input(f32(4, 16))
        return g.binary("add", build_linear(g, x), x)

    report = tac.translate(build_case(build).model).report
    assert report.original.dispatches - report.translated.dispatches == 1


def test_long_sum_does_not_become_one_kernel(run_on_gpu):
    """Its operands would exceed the buffers that a shader can bind."""

    def build(g):
        x = g.input(f32(4, 16))
        total = g.unary("softmax", x, beta=1.0)
        for offset in range(48):
            total = g.binary("add", total, g.unary("softmax", g.binary("mul", x, offset / 16 - 1.55), beta=1.0))
        return total

    case = build_case(build)
    (expected,), (actual,) = (
        run_on_gpu(model, [case.inputs], enforce_f32=True) for model in (case.model, tac.translate(case.model).model)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("allow_approximate", [False, True])
def test_rounding_changes_before_a_dynamic_range_layer_need_consent(allow_approximate):
    def build(g):
        scaled = g.binary("mul", build_linear(g, g.input(f32(4, 16))), g.weights(f32(16), 0.5, 2))
        return g.linear(scaled, g.weights(g.tensor((8, 16), "qi8")), g.none())

    model = tac.translate(
        build_case(build).model, device_specs="XNNPACK,CPU", allow_approximate=allow_approximate
    ).model
    assert ("mul" in get_op_names(model)) != allow_approximate


@pytest.mark.parametrize("devices", ["GPU,CPU", "XNNPACK,CPU", "ETHOS_U55,CPU"])
@pytest.mark.parametrize("generator_name", ["mixed", "wrapped_region", "copy_chain", "post_normalization_residual"])
def test_optimized_random_graphs_keep_their_results(generator_name, devices):
    for seed in range(4):
        case, _ = generate_case(generator_name, seed)
        once = tac.translate(case.model, device_specs=devices, precision="f32")
        assert_same_results(case, once.model)
        assert tac.translate(once.model, device_specs=devices, precision="f32").model == once.model
