"""Generators of 3-D convolutions for the property tests."""

from op_cases import GENERATORS, RULE_GENERATORS, register_generator

RULE_GENERATORS["conv_3d_to_conv_2d"] = ["finite_conv_3d"]
RULE_GENERATORS["conv_3d_transpose_to_conv_3d"] = ["finite_conv_3d_transpose"]
RULE_GENERATORS["single_channel_to_conv"] = ["finite_depthwise_conv_2d"]


@register_generator("finite_conv_3d", "finite_conv_3d_transpose", "finite_depthwise_conv_2d")
def generate_finite_conv(g, name):
    """LiteRT's `conv_3d` and some depthwise kernels clamp NaN to the largest f32, and the others do not.

    For the 3-D convolutions, test_convolution.py compares which results are not finite.
    """
    g.edge_values, op_name = False, name.removeprefix("finite_")
    return GENERATORS[op_name](g, op_name)
