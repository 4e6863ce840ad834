"""GPU_CLASSIC and QUALCOMM_HTP. `tools/probe_mobile.py` checks their tables against the real back ends."""

import pytest

import tac
from graphs import describe_differences, run_on_cpu
from helpers import EXAMPLE, build_case, f32, get_op_names, i32, rewrite_case
from op_cases import build_symmetric_weights
from placement import build_causal_select, predict_placement, translate_case
from tac.ir.types import TensorType, type_of
from tac.rewrites.npu_forms import dequantize_weights


def build_class_token(g):
    return g.concat([g.weights(f32(1, 1, 8)), g.input(f32(1, 4, 8))], 1)


def build_adjoint_matmul(g):
    operands = [g.input(f32(1, 2, 3, 4)), g.input(f32(1, 2, 5, 4))]
    return g.op("batch_matmul", operands, f32(1, 2, 3, 5), adj_x=False, adj_y=True)


def build_scalar_output(g):
    return g.op("sum", [g.unary("tanh", g.input(f32(1, 8))), g.ints([0, 1])], f32(), keep_dims=False)


def build_merged_reshapes(g):
    rows = g.reshape(g.input(f32(1, 4, 4, 32)), (1, 16, 32))
    return g.reshape(g.linear(rows, g.weights(f32(32, 32)), g.weights(f32(32))), (4, 4, 4, 8))


def build_quantized_fill(g):
    x = g.input(g.tensor((1, 4, 4, 2), "qi8"))
    operands = [x, g.ints([[0, 0], [1, 1], [1, 1], [0, 0]]), g.full((), -99, type_of(x))]
    return g.op("padv2", operands, type_of(x).with_shape((1, 6, 6, 2)))


def build_spectrum(g):
    bins = g.op("rfft2d", [g.input(f32(2, 1, 8)), g.ints([1, 8])], TensorType((2, 1, 5), "complex<f32>"))
    return g.op("complex_abs", [bins], f32(2, 1, 5))


CLASSIC_CASES = {
    "class token": (build_class_token, ([], ["constant_shape_build"])),
    "constant condition": (build_causal_select, ([], ["constant_operand_build"])),
    "adj_y": (build_adjoint_matmul, ([], ["ignored_attribute"])),
    "rank 3 with rank 2": (lambda g: g.binary("add", g.input(f32(1, 4, 8)), g.weights(f32(4, 8))), (["add"], [])),
    "outer product": (lambda g: g.binary("mul", g.input(f32(1, 4, 1)), g.input(f32(1, 1, 8))), (["mul"], [])),
    "rank-2 slice": (lambda g: g.slice_axis(g.input(f32(2, 8)), 1, 0, 4, 2), (["strided_slice"], [])),
    "batch constant": (
        lambda g: g.binary("sub", g.input(f32(2, 3, 4, 5)), g.weights(f32(2, 1, 4, 5))),
        ([], ["constant_shape_build"]),
    ),
    "constant matrices": (
        lambda g: g.matmul(g.input(f32(2, 3, 4)), g.weights(f32(2, 4, 5))),
        ([], ["constant_shape_build"]),
    ),
}
QUALCOMM_CASES = {
    "merged reshapes": (build_merged_reshapes, ([], ["merged_reshapes"])),
    "quantized fill value": (build_quantized_fill, (["padv2"], [])),
    "complex tensor": (build_spectrum, (["rfft2d", "complex_abs"], ["tensor_type"])),
    "floor_mod": (lambda g: g.binary("floor_mod", g.input(i32(1, 8)), 4), (["floor_mod"], [])),
    "bias of rank 4": (
        lambda g: g.linear(g.input(f32(1, 2, 2, 8)), g.weights(f32(4, 8)), g.weights(f32(1, 1, 1, 4))),
        (["fully_connected"], []),
    ),
}
CASES = {"GPU_CLASSIC": CLASSIC_CASES, "QUALCOMM_HTP": QUALCOMM_CASES}


@pytest.mark.parametrize(("device", "name"), [(device, name) for device, cases in CASES.items() for name in cases])
def test_rejected_or_defective_form_is_legalized(device, name):
    build, expected = CASES[device][name]
    case = build_case(build)
    assert predict_placement(case.model, device) == expected
    assert predict_placement(translate_case(case, device), device) == ([], [])


def test_classic_leaves_only_the_last_reshape_of_a_scalar_output_to_the_cpu():
    case = build_case(build_scalar_output)
    assert predict_placement(case.model, "GPU_CLASSIC") == ([], ["scalar_build"])
    assert predict_placement(translate_case(case, "GPU_CLASSIC"), "GPU_CLASSIC") == (["squeeze"], [])


def test_classic_leaves_only_the_inputs_of_a_language_model_to_the_cpu():
    model = tac.translate(EXAMPLE, device_specs="GPU_CLASSIC,CPU").model
    names, defects = predict_placement(model, "GPU_CLASSIC")
    assert (len(names) <= 10, defects) == (True, [])
    assert "fully_connected" not in names


def test_dequantize_weights_gives_the_float_product():
    def build_graph(g):
        return g.linear(g.input(f32(3, 8)), build_symmetric_weights(g, (4, 8), "qi8", 0), g.none())

    case = build_case(build_graph)
    model = rewrite_case(dequantize_weights, case, allow_approximate=True)
    assert get_op_names(model) == ["dequantize", "fully_connected"]
    assert describe_differences(*(run_on_cpu(item, case.inputs) for item in (case.model, model)), tolerance=0.03) == ""
