import json
import struct

import numpy as np
import pytest

import tac
from helpers import EXAMPLE, build_case, build_legalizable_graph, f32, get_op_names, i32, write_records
from random_graphs import build_variable
from tac.hardware.gpu import Gpu
from tac.runtime.cpu import CpuModel
from tac.runtime.process import NoGpuError
from tac.tflite.options import write_code
from tac.tflite.pools import EMPTY_BUFFER
from tac.tflite.schema import get_enum_values, get_table
from tac.verification.precision import gpu_has_fp16


def write_models(tmp_path, *models):
    paths = [tmp_path / f"{number}.tflite" for number in range(len(models))]
    for path, model in zip(paths, models, strict=True):
        path.write_bytes(model)
    return paths


def test_equal_models_pass(command, tmp_path):
    status, out, err = command("verify", EXAMPLE, *write_models(tmp_path, tac.translate(EXAMPLE).model))
    assert (status, out[:10], err) == (0, "CPU: equal", "")


def test_the_first_diverging_op_is_named_and_extracted(command, tmp_path):
    def build(slope):
        return build_case(
            lambda g: g.unary("abs", g.unary("leaky_relu", g.unary("tanh", g.input(f32(1, 8))), alpha=slope))
        ).model

    status, out, _ = command(
        "verify", *write_models(tmp_path, build(0.1), build(0.2)), "--minimal", tmp_path / "small.tflite"
    )
    assert status == 1
    assert "first at op 1, leaky_relu" in out
    assert get_op_names(tmp_path / "small.tflite") == ["leaky_relu"]
    assert not tac.verify(
        tmp_path / "small.original.tflite", tmp_path / "small.tflite", inputs=tmp_path / "small.inputs.npz"
    )
    assert tac.verify(build(0.1), build(0.2), tolerance=0.5)


def test_state_that_shows_only_in_a_later_call_is_compared():
    def build_stateless(g):
        x = g.input(f32(1, 8))
        return g.binary("add", x, g.constant(first_value))

    stateful = build_case(lambda g: build_variable(g, g.input(f32(1, 8)), []))

    first_value = CpuModel(stateful.model).run({"in0": np.zeros((1, 8), np.float32)})["out0"]
    assert tac.verify(stateful.model, build_case(build_stateless).model, calls=1)
    assert "in call 2" in str(tac.verify(stateful.model, build_case(build_stateless).model))


def test_given_inputs_are_used(tmp_path):
    models = [build_case(lambda g, kind=kind: g.unary(kind, g.input(f32(1, 8)))).model for kind in ("relu", "relu6")]
    np.savez(tmp_path / "large.npz", in0=np.full((1, 8), 9.0))
    assert tac.verify(*models)
    assert not tac.verify(*models, inputs=tmp_path / "large.npz")
    for inputs, message in (
        ({"x": np.ones((1, 8))}, "no input 'x'"),
        ({"in0": np.ones((8, 1))}, "shape"),
        (EXAMPLE, "npz"),
    ):
        with pytest.raises(tac.CannotCheck, match=message):
            tac.verify(*models, inputs=inputs)


def test_a_changed_interface_is_a_difference():
    assert "the signatures are" in str(tac.verify(EXAMPLE, build_case(build_legalizable_graph).model))
    assert "the shape [1, 4]" in str(
        tac.verify(
            build_case(build_legalizable_graph).model, build_case(lambda g: g.unary("abs", g.input(f32(1, 4)))).model
        )
    )


MISCOMPUTED = {
    "cumsum": lambda g, x: g.op("cumsum", [x, g.ints(1)], f32(1, 8), exclusive=True, reverse=False),
    "add": lambda g, x: g.binary("add", g.cast(x, "i32"), 2**24 + 1),
    "topk_v2": lambda g, x: g.ops("topk_v2", [g.slice_axis(x, 1, 0, 3), g.ints(1)], [f32(1, 1), i32(1, 1)])[0],
}


@pytest.mark.parametrize("kind", MISCOMPUTED)
def test_a_gpu_defect_is_located_and_translation_avoids_it(kind, gpu):
    model = build_case(lambda g: g.unary("neg", MISCOMPUTED[kind](g, g.unary("abs", g.input(f32(1, 8)))))).model
    on_cpu, on_gpu = tac.verify(model, model, device_specs="GPU,CPU", precision="f32").checks
    assert on_gpu.problem and not on_cpu.problem
    assert get_op_names(on_gpu.culprit.minimal_model) == [on_gpu.culprit.kind] == [kind]
    assert tac.translate(model, verify=True, require_full=True, precision="f32").verdict


def test_without_a_driver_it_cannot_check(command, monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", "/nowhere.json")
    status, _, err = command("verify", EXAMPLE, EXAMPLE, "--device-specs=GPU,CPU")
    assert status == 2
    assert "no driver" in err


@pytest.fixture(scope="module")
def has_fp16():
    try:
        return gpu_has_fp16()
    except NoGpuError:
        pytest.skip("LiteRT's GPU accelerator found no Vulkan driver")


def test_an_output_that_is_all_nan_cannot_be_checked():
    models = [
        build_case(lambda g, name=name: g.unary(name, g.unary("sqrt", g.input(f32(1, 8))))).model
        for name in ("abs", "neg")
    ]
    with pytest.raises(tac.CannotCheck, match="'out0' is NaN or infinite in every element"):
        tac.verify(*models, inputs={"in0": -np.ones((1, 8))})


def test_an_fp16_overflow_is_found_and_named(has_fp16, command, tmp_path):
    """The square overflows, and the output is finite."""
    model = build_case(lambda g: g.unary("rsqrt", g.unary("square", g.input(f32(1, 8))))).model
    np.savez(tmp_path / "inputs.npz", in0=np.full((1, 8), 300.0))
    flags = ["--device-specs=GPU,CPU", "--format=json", "--inputs", tmp_path / "inputs.npz"]
    status, out, _ = command("verify", *write_models(tmp_path, model, model), *flags)
    result = json.loads(out)
    _, in_f32, *in_fp16 = result["checks"]
    assert (in_f32["problem"], in_f32["top1_agreement"], round(in_f32["cosine_similarity"], 6)) == (None, 1, 1)
    if has_fp16:
        assert (status, in_fp16[0]["precision"], in_fp16[0]["has_overflow"]) == (1, "fp16", True)
        assert "result 0 of op 0 (square) reaches 9e+04" in in_fp16[0]["culprit"]["overflow"]
    else:
        assert (status, in_fp16) == (0, [])
        assert "driver has no fp16" in result["notes"][0]


def test_a_translation_is_refused_only_if_it_is_worse_than_the_original(gpu, isolated_registry, tmp_path):
    """The GPU ignores `exclusive`. The rule moves an op that ran correctly on the CPU to the GPU."""

    @tac.rule("log_softmax")
    def append_miscomputed_zero(op, build):
        x, tensor = op.operands[0], f32(1, 8)
        exclusive, inclusive = (
            build.op("cumsum", [x, build.ints(1)], tensor, exclusive=flag, reverse=False) for flag in (True, False)
        )
        zero = build.binary("sub", build.binary("sub", inclusive, exclusive), x)
        return build.binary("add", build.unary("log", build.op("softmax", [x], tensor, beta=1.0)), zero)

    @tac.register_hardware
    class PhoneGpu(Gpu):
        name = "PHONE"
        cures = (append_miscomputed_zero,)

        def refusal(self, op):
            return "unsupported" if op.name == "tfl.log_softmax" else None

    options = {"device_specs": ["PHONE", "CPU"], "verify": True, "precision": "f32"}
    with pytest.raises(tac.TacError, match="nothing was written") as failure:
        tac.translate(build_case(build_legalizable_graph).model, tmp_path / "out.tflite", **options)
    assert "worse than the original" in failure.value.details[0]
    assert not list(tmp_path.iterdir())

    model = build_case(lambda g: MISCOMPUTED["cumsum"](g, g.input(f32(1, 8)))).model
    _, on_gpu = tac.translate(model, tmp_path / "out.tflite", **options).verdict.checks
    assert (on_gpu.device, on_gpu.is_inherited, on_gpu.error) == ("PHONE", True, on_gpu.original_error)
    assert (tmp_path / "out.tflite").exists()
    assert tac.translate(model, inputs={"in0": np.zeros((1, 8))}, **options).verdict


def test_a_custom_op_without_a_cpu_kernel_is_compared_on_the_gpu(gpu, tmp_path):
    def write_model(output_indices):
        # TfLitePoolParams: SAME padding, strides of 2 and a 2x2 window.
        options = struct.pack("10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)
        shapes = {b"x": (1, 4, 4, 4), b"a": (1, 2, 2, 4), b"b": (1, 2, 2, 4)}
        subgraph = get_table("SubGraph")(
            tensors=tuple(get_table("Tensor")(name=name, shape=shape) for name, shape in shapes.items()),
            inputs=(0,),
            outputs=(1, 2),
            operators=(get_table("Operator")(inputs=(0,), outputs=output_indices, custom_options=options),),
        )
        code = write_code(get_enum_values("BuiltinOperator")["CUSTOM"], b"MaxPoolingWithArgmax2D", 1)
        root = get_table("Model")(version=3, buffers=(EMPTY_BUFFER,), operator_codes=(code,), subgraphs=(subgraph,))
        return write_records(tmp_path / f"{output_indices[0]}.tflite", root)

    original, swapped = write_model((1, 2)), write_model((2, 1))
    with pytest.raises(tac.CannotCheck, match="no CPU kernel"):
        tac.verify(original, original)
    assert tac.verify(original, original, device_specs="GPU,CPU", precision="f32")
    assert not tac.verify(original, swapped, device_specs="GPU,CPU", precision="f32")


def test_the_gpu_is_checked_after_a_mismatch_on_the_cpu(gpu):
    models = [build_case(lambda g, name=name: g.unary(name, g.input(f32(1, 8)))).model for name in ("abs", "neg")]
    checks = tac.verify(*models, device_specs="GPU,CPU", precision="f32").checks
    assert [(check.device, check.delegated, bool(check.problem)) for check in checks] == [
        ("CPU", None, True),
        ("GPU", (1, 1), True),
    ]


def test_summation_order_is_no_mismatch_and_loosens_no_other_output():
    def build(axis_groups, mean_scale=1.0, other_scale=1.0):
        def build_graph(g):
            mean = x = g.input(f32(1, 512, 512, 2))
            for axes in axis_groups:
                mean = g.reduce("mean", mean, axes)
            return [g.binary("mul", mean, mean_scale), g.binary("mul", g.slice_axis(x, 1, 0, 1), other_scale)]

        return build_case(build_graph).model

    original, options = build([[1, 2]]), {"inputs": {"in0": np.full((1, 512, 512, 2), 1.1)}, "calls": 1}
    (check,) = tac.verify(original, build([[1], [2]]), **options).checks
    assert check.problem is None and 1e-4 < check.error < check.tolerance <= 0.01
    assert not tac.verify(original, build([[1], [2]]), tolerance=1e-4, **options)
    assert not tac.verify(original, build([[1], [2]], mean_scale=1.02), **options)
    assert "'out1'" in tac.verify(original, build([[1], [2]], other_scale=1.0002), **options).checks[0].problem


def test_a_non_finite_result_is_refused_even_if_the_original_has_it(has_fp16):
    if not has_fp16:
        pytest.skip("the driver has no fp16")
    model = build_case(lambda g: g.unary("square", g.input(f32(1, 8)))).model
    options = {"device_specs": "GPU,CPU", "precision": "fp16", "compare_with_original": True}
    _, on_gpu = tac.verify(model, model, inputs={"in0": np.full((1, 8), 300.0)}, **options).checks
    assert (on_gpu.has_overflow, on_gpu.original_error, on_gpu.is_inherited) == (True, np.inf, False)


def test_require_full_uses_the_measured_node_count(gpu, isolated_registry):
    @tac.register_hardware
    class OptimisticGpu(Gpu):
        name = "OPTIMISTIC"

        def refusal(self, op):
            return None

    model = build_case(build_legalizable_graph).model
    options = {"device_specs": "OPTIMISTIC,CPU", "precision": "f32", "verify": True}
    assert tac.translate(model, **options).report.translated.is_whole
    with pytest.raises(tac.TacError, match="not fully delegated") as failure:
        tac.translate(model, require_full=True, **options)
    assert "1 of 2 nodes" in failure.value.details[0]
