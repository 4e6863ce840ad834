"""Validation undoes what makes the output wrong, and no more than that."""

import numpy as np
import pytest

import tac
from graphs import Graph, run_on_cpu
from helpers import assert_same_results, build_case, f32, get_op_names
from precision_cases import add_weights, square
from tac.hardware.gpu import Gpu
from tac.ir.matchers import get_scalar
from tac.ir.types import DYNAMIC, TensorType, type_of
from tac.ir.variables import Variable
from tac.rewriter.rule import require
from tac.validation import retry

pytestmark = pytest.mark.usefixtures("isolated_registry")


def translate_with(rules, build, **options):
    """For a GPU whose only optimizations are `rules`."""
    tac.register_hardware(type("Mine", (Gpu,), {"name": "MINE", "optimizations": (rules,)}))
    case = build_case(build)
    return case, tac.translate(case.model, device_specs="MINE,CPU", guard_shapes=False, **options)


def build_linear(g, x):
    return g.linear(x, add_weights(g, (16, 16), 0.25), g.none())


@tac.rule("abs")
def drop_abs(op, build):
    """Unsound, unless the operand is never negative."""
    return op.operands[0]


def build_two_absolute_values(g):
    x = build_linear(g, g.unary("abs", g.unary("exp", g.unary("tanh", g.input(f32(32, 16))))))
    return build_linear(g, g.unary("abs", x))


def test_unsound_rewrite_is_excluded_only_where_it_is_wrong():
    case, result = translate_with([drop_abs], build_two_absolute_values)
    assert result.report.rewrites == {"drop_abs": 1}
    assert_same_results(case, result.model)
    (rollback,) = result.report.validation.rollbacks
    assert rollback.startswith("drop_abs at the first diverging tensor: in f32, output 'out0' has an error")
    assert not result.report.validation.warnings


def test_validation_can_be_skipped():
    _, result = translate_with([drop_abs], build_two_absolute_values, validate=False)
    assert (result.report.rewrites, result.report.validation) == ({"drop_abs": 2}, None)


def build_repeated_layers(g):
    x = g.input(f32(32, 16))
    for _ in range(retry.MAX_RETRIES + 2):
        x = g.unary("abs", build_linear(g, x))
    return x


def test_rule_that_is_wrong_in_every_layer_is_excluded_everywhere():
    case, result = translate_with([drop_abs], build_repeated_layers)
    assert "drop_abs" not in result.report.rewrites
    assert_same_results(case, result.model)


def test_last_resort_follows_the_last_retry(monkeypatch):
    monkeypatch.setattr(retry, "MAX_RETRIES", 0)
    case, result = translate_with([drop_abs], build_repeated_layers)
    assert result.report.validation.rollbacks[0].startswith("all optimizations")
    assert result.model == case.model


@tac.rule("square")
def expand_square_of_difference(op, build):
    """Exact in real arithmetic: (x - c)**2 is x * (x - 2 * c) + c**2. Its cost is hidden by dropping a transpose."""
    transpose = op.operands[0].owner.operation
    require(transpose.name == "tfl.transpose", "no transpose")
    difference = transpose.operands[0].owner.operation.operands[0].owner.operation
    x, center = difference.operands[0], get_scalar(difference.operands[1])
    return build.binary("add", build.binary("mul", x, build.binary("sub", x, 2 * center)), center**2)


def test_rewrite_that_cancels_in_fp16_is_excluded():
    def build(g):
        difference = g.binary("sub", g.input(f32(4, 8, 16)), 8.0)
        return g.unary("square", g.transpose(g.transpose(difference, (2, 1, 0)), (2, 1, 0)))

    ranges = {"in0": (7.9, 8.1)}
    _, unchecked = translate_with([expand_square_of_difference], build, input_ranges=ranges, validate=False)
    _, result = translate_with([expand_square_of_difference], build, input_ranges=ranges)
    assert "expand_square_of_difference" in unchecked.report.rewrites
    assert "expand_square_of_difference" not in result.report.rewrites
    assert result.report.translated.is_whole
    assert "in simulated fp16" in result.report.validation.rollbacks[0]


def get_cpu_op_names(result):
    return {node.kind for node in result.report.translated.ops if node.device == "CPU"}


def test_centering_of_raw_inputs_stays_on_the_cpu_if_it_was_there():
    def build(g):
        x = g.input(f32(1, 2, 3, 8, 4))
        return g.binary("sub", x, g.reduce("mean", x, [3]))

    model = build_case(build).model
    assert tac.translate(model).model == model
    assert "sub" not in get_cpu_op_names(tac.translate(model, input_ranges={"in0": (-1, 1)}, guard_shapes=False))


def test_phase_accumulation_moves_to_the_cpu_and_later_layers_stay():
    def build(g):
        steps = g.binary("mul", g.input(f32(1, 16, 512)), 2 * np.pi / 16_000)
        phases = g.op("cumsum", [steps, g.ints(2)], type_of(steps), exclusive=False, reverse=False)
        x = g.transpose(g.unary("sin", phases), (0, 2, 1))
        for _ in range(6):
            x = g.unary("tanh", build_linear(g, x))
        return x

    result = tac.translate(build_case(build).model)
    assert {"cumsum", "sin"} <= get_cpu_op_names(result)
    assert "fully_connected" not in get_cpu_op_names(result)
    assert result.report.validation.outputs[0].fp16_error < 0.01


@pytest.mark.parametrize(("epsilon", "is_delegated"), [(1e-10, False), (1e-4, True)])
def test_guard_of_a_logarithm_must_not_underflow(epsilon, is_delegated):
    case = build_case(lambda g: g.unary("log", g.binary("add", square(g, g.input(f32(4, 8))), epsilon)))
    result = tac.translate(case.model)
    assert ("log" not in get_cpu_op_names(result)) == is_delegated
    assert all(np.isfinite(sample.error) for sample in result.report.validation.samples if sample.inputs == "zeros")


def test_range_that_the_model_is_not_made_for_moves_nothing_to_the_cpu():
    model = build_case(lambda g: g.unary("exp", g.binary("mul", g.input(f32(64, 4)), -6.0))).model
    guessed, declared = tac.translate(model), tac.translate(model, input_ranges={"in0": (0, 1)})
    assert guessed.model == declared.model == model
    assert "pass --inputs or --input-range" in guessed.report.validation.warnings[0]
    assert not declared.report.validation.warnings
    assert "exp" in get_cpu_op_names(tac.translate(model, input_ranges={"in0": (-3, 0)}))


def test_scale_for_guessed_inputs_must_not_harm_the_implied_ones():
    def build(g):
        x = g.binary("mul", g.input(f32(64, 4)), 2000.0)
        cubes = g.binary("mul", square(g, x), x)
        return g.binary("div", cubes, g.reduce("reduce_max", g.unary("abs", cubes), [0]))

    result = tac.translate(build_case(build).model)
    assert result.report.translated.is_whole
    assert not any(finding.action.startswith("scaled") for finding in result.report.ranges.findings)
    assert result.report.validation.samples[0].error < 0.005


def test_infinity_does_not_hide_finite_overflows():
    def build(g):
        x = g.input(f32(8, 16), values=np.linspace(0, 100, 128, dtype=np.float32).reshape(8, 16))
        return g.binary("minimum", g.unary("log", g.transpose(g.unary("exp", x), (1, 0))), 50.0)

    case = build_case(build)
    assert {"exp", "log"} <= get_cpu_op_names(tac.translate(case.model, inputs=case.inputs, validate=False))


@pytest.mark.parametrize(("decay", "is_unbounded"), [(1.0, True), (1.01, True), (0.9, False)])
def test_state_that_keeps_growing_stays_on_the_cpu(decay, is_unbounded):
    g, variable, tensor = Graph(0), Variable("", "total"), f32(1, 4)
    initializer = Graph(0, module=g.module, symbol="initialize")
    variable.build_write(initializer, initializer.full([1, 4], 0, tensor))
    initializer.close()
    g.opaque("call_once", [], [], session_init_function="initialize")
    total = g.binary("add", g.binary("mul", variable.build_read(g, tensor), decay), g.input(tensor))
    variable.build_write(g, total)
    case = g.finish(g.unary("tanh", total))
    result = tac.translate(case.model)
    reasons = [node.reason or "" for node in result.report.translated.ops if node.kind == "add"]
    assert any("can grow with every call" in reason for reason in reasons) == is_unbounded
    assert_same_results(case, result.model, calls=3)


def test_ties_move_nothing_to_the_cpu():
    def build(g):
        scores = g.binary("add", g.unary("tanh", g.input(f32(1, 64, 32))), 500.0)
        return g.op("arg_max", [scores, g.ints(2)], TensorType((1, 64), "i32"))

    case = build_case(build)
    result = tac.translate(case.model)
    assert result.report.translated.is_whole
    assert "nearly equal values" in result.report.validation.warnings[0]
    assert "arg_max" in get_op_names(result.model)
    assert (run_on_cpu(result.model, case.inputs)["out0"] == run_on_cpu(case.model, case.inputs)["out0"]).all()


def test_an_infinity_that_the_cpu_clamps_is_no_reason_for_a_rollback():
    """At zero the logarithm is -inf, for which the CPU's layer returns the largest f32."""

    def build(g):
        x = g.reshape(g.unary("log", g.reshape(g.input(f32(8, 16), 0.5, 2), (1, 128))), (8, 16))
        return g.linear(x, g.constant(np.full((16, 16), -0.25, np.float32)), g.none())

    report = tac.translate(build_case(build).model).report
    assert report.translated.is_whole
    assert not report.validation.rollbacks


def test_an_original_that_fails_on_the_gpu_does_not_count_as_exact():
    def build(g):
        x = g.input(f32(8, 16))
        shape = g.binary("add", g.op("shape", [x], TensorType((2,), "i32")), g.ints([8, -8]))
        x = g.op("reshape", [x, shape], f32(DYNAMIC, DYNAMIC))
        return g.binary("sub", g.binary("add", g.unary("tanh", x), 40.0), 40.0)

    report = tac.translate(build_case(build).model, optimize=False).report
    assert any(blocker.is_hazard for blocker in report.original.blockers)
    assert report.translated.is_whole
    sample = report.validation.samples[0]
    assert sample.original_error == pytest.approx(sample.error) and sample.error > 0.005
