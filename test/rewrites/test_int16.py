"""Whole 16x8 models on the GPU, and the int16 kernels that do not compute their f32 op."""

import numpy as np
import pytest

import tac
from helpers import build_case, f32, get_op_names
from int16_cases import NO_ACTIVATION, add_conv, create_int16_type
from tac.ir.types import Quantization, shape_of
from tac.rewrites.int16 import compute_int16_in_float
from tac.runtime.cpu import CpuModel
from tac.runtime.process import RuntimeProcess
from tac.testing import apply_once


def build_residual_network(g):
    """Its int16 interface has a fine scale, and its last result saturates."""
    image = g.input(create_int16_type((1, 6, 5, 4), 0.05), -0.05, 0.05)
    hidden = g.transpose(add_conv(g, image, 0.05), (0, 2, 1, 3))
    residual = add_conv(g, hidden, 0.1)
    return g.op("add", [hidden, residual], create_int16_type(shape_of(hidden), 0.02), **NO_ACTIVATION)


@pytest.mark.usefixtures("gpu")
def test_model_is_fully_delegated_and_casts_only_at_its_interface(tmp_path):
    case, path = build_case(build_residual_network), tmp_path / "out.tflite"
    tac.translate(case.model, path, precision="f32")
    assert get_op_names(path.read_bytes()).count("cast") == 3
    expected = np.float64(CpuModel(case.model).run(case.inputs)["out0"])
    assert expected.max() == 32767
    with RuntimeProcess() as process:
        counts = process.load(str(path), "GPU")
        assert counts.delegated == counts.nodes
        assert np.linalg.norm(process.run(case.inputs)["out0"] - expected) < 0.02 * np.linalg.norm(expected)


def add_input(g, *shape, magnitude=8):
    return g.input(create_int16_type(shape, magnitude))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g: g.binary("less", add_input(g, 1, 4), add_input(g, 1, 4, magnitude=2)), "2 different scales"),
        (lambda g: g.unary("rsqrt", add_input(g, 1, 4)), "--allow-approximate"),
        (lambda g: g.unary("exp", add_input(g, 1, 4, magnitude=40)), "--allow-approximate"),
        (lambda g: g.op("softmax", [add_input(g, 1, 600)], create_int16_type((1, 600), 1), beta=1.0), "less accurate"),
        (lambda g: g.quantize(g.input(f32(1, 4)), create_int16_type((1, 4), 1e5)), "outside the range of fp16"),
        (
            lambda g: g.matmul(
                add_input(g, 3, 2), g.constant(np.ones((2, 2), np.int8), Quantization.of([1, 2], [0, 0], 1))
            ),
            "per-axis scales",
        ),
    ],
)
def test_op_is_kept_where_floats_would_change_its_result(build, reason):
    (trace,) = apply_once(compute_int16_in_float, build_case(build).module)
    assert not trace.applied
    assert reason in trace.last_reasons["compute_int16_in_float"]
