"""Rules fail to match what they would rewrite wrongly, and give the reason."""

import numpy as np
import pytest

from graphs import Graph
from helpers import f32, i32
from op_cases import build_weights_and_bias
from tac.ir.functions import get_defined_functions
from tac.ir.ops import get_nested_ops
from tac.ir.types import TensorType
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewrites import arithmetic, convolution, folding, integers, islands, packing, quantization, reductions
from tac.testing import apply_once

PDL_MISMATCH = "does not match the PDL pattern"
NO_ACTIVATION = {"fused_activation_function": "NONE"}


def get_int8_type(g, *shape, scale=0.03):
    return g.tensor(shape, "qi8", scale)


def build_fully_connected(g, weights, **options):
    options = {**NO_ACTIVATION, "keep_num_dims": False, "weights_format": "DEFAULT", **options}
    return g.op("fully_connected", [g.input(f32(1, 16)), weights, g.none()], f32(1, 4), **options)


def build_convolution(g, tensor, weights, bias, result):
    return g.op(
        "conv_2d", [g.input(tensor, values=0), weights, bias], result, **convolution.UNIT_CONVOLUTION, **NO_ACTIVATION
    )


def build_mean(g, tensor, result, axes=(1, 2)):
    return g.op("mean", [g.input(tensor, values=0), g.ints(axes)], result, keep_dims=False)


def add_dynamic_input(g, *shape):
    return g.input(f32(*shape), values=0)


def add_int64_input(g):
    return g.input(TensorType((4,), "i64"))


CASES = {
    "pack of two dynamic sizes": (
        packing.pack_to_concat,
        "unknown",
        lambda g: g.op("pack", [add_dynamic_input(g, -1, -1)], f32(1, -1, -1), axis=0, values_count=1),
    ),
    "split of a dynamic axis": (
        packing.split_to_slices,
        "dynamic",
        lambda g: g.ops("split", [g.ints(0), add_dynamic_input(g, -1, 4)], [f32(-1, 4)] * 2, num_splits=2)[0],
    ),
    "split_v by computed sizes": (
        packing.split_v_to_slices,
        "not constant",
        lambda g: g.ops("split_v", [add_dynamic_input(g, 4), g.input(i32(2)), g.ints(0)], [f32(-1)] * 2, num_splits=2)[
            0
        ],
    ),
    "sub of integers": (
        arithmetic.sub_to_add,
        PDL_MISMATCH,
        lambda g: g.binary("sub", g.input(i32(4)), g.input(i32(4))),
    ),
    "sub of int8": (
        arithmetic.sub_to_add,
        PDL_MISMATCH,
        lambda g: g.binary("sub", x := g.input(get_int8_type(g, 4)), x),
    ),
    "squared difference of int8": (
        arithmetic.squared_difference_to_mul,
        PDL_MISMATCH,
        lambda g: g.binary("squared_difference", x := g.input(get_int8_type(g, 4)), x),
    ),
    "bias of a dynamic size": (
        convolution.add_zero_bias,
        "dynamic",
        lambda g: build_convolution(g, f32(1, 2, 2, 3), add_dynamic_input(g, -1, 1, 1, 3), g.none(), f32(1, 2, 2, -1)),
    ),
    "slice at a computed start": (
        packing.slice_at_rank_4,
        "not constant",
        lambda g: g.op("slice", [add_dynamic_input(g, 4), g.input(i32(1)), g.ints([2])], f32(2)),
    ),
    "concatenation of a dynamic size": (
        packing.concat_at_rank_4,
        "dynamic",
        lambda g: g.concat([add_dynamic_input(g, -1)] * 2, 0),
    ),
    "shuffled weights": (
        convolution.fully_connected_to_conv,
        "shuffled",
        lambda g: build_fully_connected(g, g.weights(f32(4, 16)), weights_format="SHUFFLED4x16INT8"),
    ),
    "dynamic-range weights": (
        convolution.fully_connected_to_conv,
        "differ in type",
        lambda g: build_fully_connected(g, g.weights(get_int8_type(g, 4, 16))),
    ),
    "mean of a dynamic image": (
        reductions.mean_to_pool,
        "dynamic",
        lambda g: build_mean(g, f32(1, -1, -1, 8), f32(1, 8)),
    ),
    "mean of integers": (
        reductions.mean_to_pool,
        "does not take i32",
        lambda g: build_mean(g, i32(1, 2, 2, 8), i32(1, 8)),
    ),
    "mean over other axes": (
        reductions.mean_to_pool,
        "not 1 and 2",
        lambda g: build_mean(g, f32(1, 2, 2, 8), f32(1, 2), (2, 3)),
    ),
    "mean to a finer scale": (
        reductions.mean_then_requantize,
        "--allow-approximate",
        lambda g: build_mean(g, get_int8_type(g, 1, 2, 2, 8, scale=1), get_int8_type(g, 1, 8)),
    ),
    "float arithmetic": (
        quantization.compute_in_float,
        "--allow-approximate",
        lambda g: g.unary("relu", g.input(get_int8_type(g, 4))),
    ),
    "a pair that clamps": (
        quantization.drop_exact_round_trip,
        "clamps",
        lambda g: g.dequantize(g.quantize(g.unary("exp", add_dynamic_input(g, 4)), get_int8_type(g))),
    ),
    "int64 of unknown range": (
        integers.narrow_int64,
        "may not fit int32",
        lambda g: g.binary("add", add_int64_input(g), add_int64_input(g)),
    ),
    "int64 that may overflow int32": (
        integers.narrow_int64,
        "may not fit",
        lambda g: g.binary("mul", x := g.cast(g.input(i32(4)), "i64"), x),
    ),
    "a constant past the budget": (
        folding.fold_constants,
        "grow too much",
        lambda g: g.tile(g.weights(f32(1, 8)), (1 << 16, 1)),
    ),
    "a constant that 8 bits would round": (
        islands.close_float_island,
        "--allow-approximate",
        lambda g: g.quantize(
            g.binary("add", g.dequantize(g.input(get_int8_type(g, 2))), g.constant(np.float32([7, 0.028]))),
            get_int8_type(g),
        ),
    ),
}


@pytest.mark.parametrize(("rule", "reason", "build"), CASES.values(), ids=CASES)
def test_rule_does_not_match(rule, reason, build, context):
    graph = Graph(0, context)
    graph.close(build(graph))
    before = str(graph.module)
    (trace,) = apply_once(rule, graph.module)
    assert not trace.applied
    assert str(graph.module) == before
    assert reason in " ".join(trace.last_reasons.values())


def test_per_axis_bias_becomes_float_constant(context):
    graph = Graph(3, context)
    tensor = get_int8_type(graph, 1, 2, 2, 3)
    weights, bias = build_weights_and_bias(graph, tensor, (4, 1, 1, 3), 0)
    graph.close(build_convolution(graph, tensor, weights, bias, get_int8_type(graph, 1, 2, 2, 4)))
    (function,) = get_defined_functions(graph.module.operation)
    apply_rules(function, RuleSet(patterns=[quantization.compute_in_float], allow_approximate=True))
    (convolved,) = [op for op in get_nested_ops(function) if op.name == "tfl.conv_2d"]
    assert convolved.operands[2].owner.name == "tfl.pseudo_const"
    assert str(convolved.operands[2].type) == "tensor<4xf32>"
