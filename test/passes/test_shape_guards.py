"""After `resize_tensor_input`, a translation gives the original's results or an error."""

import itertools

import numpy as np
import pytest

import tac
from graphs import describe_differences
from helpers import CASE_COUNT, build_case, build_legalizable_graph, build_unsupported_ops, f32, get_op_names, i32
from random_graphs import build_random_graph
from tac.ir.ops import to_attribute
from tac.ir.types import TensorType
from tac.rewrites.shape_guards import build_cpu_guard, build_slice_guard, build_split_guard
from tac.runtime.cpu import CpuModel, RunError
from tac.tflite.model import SIGNATURES


def translate(model, **options):
    return tac.translate(model, precision="f32", validate=False, **options)


def run_resized(model, inputs, name, shape, use_xnnpack=False):
    """The outputs with the input `name` resized to `shape`, or None if LiteRT reports an error."""
    try:
        return CpuModel(model, use_xnnpack=use_xnnpack).run(inputs | {name: np.resize(inputs[name], shape)})
    except RunError:
        return None


@pytest.mark.parametrize("use_xnnpack", [False, True])
@pytest.mark.parametrize("build", [build_split_guard, build_slice_guard, build_cpu_guard])
def test_a_guard_accepts_only_the_declared_shape(build, use_xnnpack):
    case = build_case(lambda g: g.unary("abs", build(g, g.input(f32(1, 2, 4)))))
    shapes = [shape for rank in (1, 2, 3) for shape in itertools.product((1, 2, 4, 8), repeat=rank)]
    if not (use_xnnpack and build is build_slice_guard):
        shapes += [(1, 1, 2, 4), (1, 2, 4, 1), (1, 2, 1, 4), (1, 2, 4, 4)]
    assert [shape for shape in shapes if run_resized(case.model, case.inputs, "in0", shape, use_xnnpack)] == [(1, 2, 4)]


@pytest.mark.parametrize("seed", range(CASE_COUNT))
def test_rewritten_graphs_reject_resized_inputs_and_keep_their_delegation(seed):
    case = build_case(lambda g: build_random_graph(g, 5), seed)
    plain, guarded = (translate(case.model, guard_shapes=flag) for flag in (False, True))
    report = guarded.report
    assert (plain.model == case.model) == (guarded.model == case.model)
    assert (plain.model == case.model) == (not report.guarded_inputs and not report.unguarded_inputs)
    assert report.translated.is_whole == plain.report.translated.is_whole
    assert describe_differences(*(CpuModel(item.model).run(case.inputs) for item in (plain, guarded))) == ""
    assert translate(guarded.model).model == guarded.model
    for name in report.guarded_inputs:
        shape = case.inputs[name].shape
        for other in {shape[::-1], (3 * shape[0], *shape[1:]), (*shape[:-1], max(shape[-1] - 1, 1))} - {shape}:
            assert run_resized(guarded.model, case.inputs, name, other, use_xnnpack=seed % 2) is None


@pytest.mark.parametrize("device", ["GPU", "XNNPACK", "QUALCOMM_HTP"])
def test_the_summary_names_the_guarded_input_of_a_fully_delegated_model(device):
    case = build_case(lambda g: g.unary("tanh", g.input(f32(-1, 8), values=np.ones((1, 8), np.float32))))
    result = translate(case.model, device_specs=[device, "CPU"], input_shapes={"in0": (1, 8)}, require_full=True)
    assert "shapes: the static dimensions of 'in0' can no longer be resized" in result.report.summary()
    assert "can no longer be resized" in result.report.to_html()
    assert run_resized(case.model, case.inputs, "in0", (2, 4))
    assert run_resized(result.model, case.inputs, "in0", (2, 4)) is None


def test_a_guard_adds_no_predicted_dispatch_and_runs_on_the_gpu(gpu):
    model = build_case(lambda g: [build_legalizable_graph(g), g.unary("abs", g.cast(g.input(i32(1, 8)), "f32"))]).model
    result = translate(model, verify=True, require_full=True)
    assert result.report.guarded_inputs == ["in0", "in1"]
    assert result.report.translated.dispatches == translate(model, guard_shapes=False).report.translated.dispatches


def test_an_input_of_cpu_ops_does_not_pass_through_the_gpu():
    def build(g):
        x = g.binary("bitwise_xor", g.input(i32(1, 8)), 5)
        return g.unary("log_softmax", g.unary("tanh", build_unsupported_ops(g, g.cast(x, "f32"))))

    case = build_case(build)
    result = translate(case.model)
    assert get_op_names(result.model, with_guards=True)[-1] == "add_n"
    assert "1 node of shape guards" in result.report.summary()
    assert run_resized(result.model, case.inputs, "in0", (2, 4)) is None


def test_an_input_with_no_delegable_guard_is_reported():
    def build(g):
        return g.select(g.input(TensorType((1, 8), "i1")), build_legalizable_graph(g), g.input(f32(1, 8)))

    report = translate(build_case(build).model, require_full=True).report
    assert (report.guarded_inputs, report.unguarded_inputs) == (["in1", "in2"], ["in0"])
    assert "do not resize 'in0'" in report.summary()


@pytest.mark.parametrize("device", ["GPU", "CPU"])
def test_dynamic_dimensions_stay_resizable(device):
    def build(g):
        return [g.unary("abs", g.input(f32(-1, 4, 2), values=np.float32([[[-1, 2]] * 4]))), g.input(wide)]

    wide = TensorType((2,), "i64")
    case = build_case(build)
    model = translate(case.model, narrow_io=True, device_specs=[device]).model
    inputs = case.inputs | {"in1": np.int32([1, 2])}
    for use_xnnpack in (False, True):
        assert run_resized(model, inputs, "in0", (3, 4, 2), use_xnnpack)["out0"].tolist() == [[[1, 2]] * 4] * 3
        assert run_resized(model, inputs, "in0", (1, 2, 4), use_xnnpack) is None


def test_only_the_changed_signature_is_guarded():
    def build(g):
        other = type(g)(0, module=g.module, symbol="other", private=False)
        other.close(other.unary("tanh", other.input(f32(1, 8))))
        signatures = [
            {"key": key, "function": key, "inputs": [["x", 0]], "outputs": [["y", 0]]} for key in ("main", "other")
        ]
        g.module.operation.attributes[SIGNATURES] = to_attribute(signatures, g.context)
        return build_legalizable_graph(g)

    model, inputs = CpuModel(translate(build_case(build).model).model), {"x": np.zeros((2, 4), np.float32)}
    assert model.run(inputs, "other")["y"].shape == (2, 4)
    with pytest.raises(RunError):
        model.run(inputs, "main")
