"""Convolution rules on infinities, NaN and large negative values."""

import numpy as np
import pytest

from cases import generate_case
from graphs import run_on_cpu
from helpers import assert_same_results, build_case, f32, get_op_names, rewrite_case
from probe import describe_case
from tac.rewrites import convolution


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize(
    ("rule", "op_name"),
    [(convolution.conv_3d_to_conv_2d, "conv_3d"), (convolution.conv_3d_transpose_to_conv_3d, "conv_3d_transpose")],
)
def test_non_finite_input_affects_the_same_results(rule, op_name, value, context):
    affected_count = 0
    for seed in range(12):
        case, _ = generate_case(op_name, seed, context)
        if "fused_activation_function=" in describe_case(case):  # Activations do not propagate NaN reliably.
            continue
        case.inputs["in0"].flat[0] = value
        expected, actual = (
            ~(np.abs(run_on_cpu(model, case.inputs)["out0"]) < 1e38) for model in (case.model, rewrite_case(rule, case))
        )
        np.testing.assert_array_equal(actual, expected)
        affected_count += expected.sum()
    assert affected_count


def test_float_input_is_subsampled_without_pooling():
    def build(g):
        attributes = convolution.UNIT_CONVOLUTION | {"stride_h": 2, "stride_w": 2, "fused_activation_function": "NONE"}
        operands = [g.input(f32(1, 5, 4, 3), -3e4, 0), g.weights(f32(2, 1, 1, 3)), g.weights(f32(2))]
        return g.op("conv_2d", operands, f32(1, 3, 2, 2), **attributes)

    case = build_case(build)
    rewritten = rewrite_case(convolution.subsample_before_pointwise, case)
    assert get_op_names(rewritten) == ["strided_slice", "conv_2d"]
    assert_same_results(case, rewritten)
