"""Replacements keep op versions and per-axis scales, and stay within the buffer limit."""

import dataclasses

import numpy as np
import pytest

from graphs import Graph
from helpers import assert_same_results, build_case, f32, i32, rewrite_case
from tac.hardware.gpu import Gpu
from tac.ir.builder import QuantizedAxisError
from tac.ir.ops import get_nested_ops, get_op_name, to_attribute
from tac.ir.types import Quantization, TensorType, result_types
from tac.rewriter.postconditions import compute_buffer_bytes, fits_buffer
from tac.rewrites import matmul, ranking, slicing
from tac.testing import apply_once
from tac.tflite.versions import VERSION_ATTRIBUTE, get_op_version

LIMITS = dataclasses.replace(Gpu.limits, max_buffer_bytes=8192)
PER_AXIS = Quantization.of([0.25, 0.5, 0.75, 1.0], [0] * 4, 0)


@pytest.mark.parametrize(("shape", "expected"), [((5,), 80), ((1, 5), 32), ((2, 3, 1), 96), ((1, -1), 0)])
def test_buffer_size_includes_channel_padding(shape, expected):
    assert compute_buffer_bytes(f32(*shape), LIMITS) == expected


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        (ranking.arg_max_on_inner_axis, lambda g, x: g.op("arg_max", [x, g.ints(-1)], i32(1, 10, 10))),
        (slicing.reverse_by_axis, lambda g, x: g.reverse(x, 3)),
    ],
)
def test_last_axis_view_stays_within_buffer_limit(rule, build):
    case = build_case(lambda g: build(g, g.input(f32(1, 10, 10, 19))))
    rewritten = rewrite_case(rule, case, limits=LIMITS)
    assert all(
        fits_buffer(tensor, LIMITS) for op in get_nested_ops(case.module.operation) for tensor in result_types(op)
    )
    assert_same_results(case, rewritten)


def test_rule_fails_if_an_intermediate_exceeds_buffer_limit():
    case = build_case(lambda g: g.ops("topk_v2", [g.input(f32(1, 64)), g.ints(2)], [f32(1, 2), i32(1, 2)]))
    (trace,) = apply_once(ranking.top_k_by_counting, case.module, limits=LIMITS)
    assert not trace.applied
    assert "16384 bytes" in trace.last_reasons["top_k_by_counting"]


@pytest.mark.parametrize("version", [9, 12, 17])
def test_rewritten_op_keeps_its_version(version):
    def build(g):
        result = g.linear(g.input(f32(1, 2, 8)), g.constant(np.ones((4, 8), np.int8), PER_AXIS), g.none())
        result.owner.attributes[VERSION_ATTRIBUTE] = to_attribute(version, g.context)
        return result

    case = build_case(build)
    assert apply_once(matmul.flatten_fully_connected, case.module)[0].applied
    ops = [op for op in get_nested_ops(case.module.operation) if get_op_name(op) == "tfl.fully_connected"]
    assert [get_op_version(op) for op in ops] == [version]


@pytest.mark.parametrize(
    ("tensor", "size_bytes"), [(TensorType((4, 8), "i4", PER_AXIS), 16), (TensorType((4, 8), "i8", Quantization()), 32)]
)
@pytest.mark.parametrize(
    "rearrange",
    [
        lambda g, x: g.transpose(x, (1, 0)),
        lambda g, x: g.slice_axis(x, 0, 1, 2),
        lambda g, x: g.reshape(x, (2, 16)),
        lambda g, x: g.tile(x, (2, 1)),
    ],
)
def test_builder_does_not_separate_weights_from_their_scales(tensor, size_bytes, rearrange, context):
    graph = Graph(0, context)
    with pytest.raises(QuantizedAxisError):
        rearrange(graph, graph.data(bytes(size_bytes), tensor))
