"""The algebra of views against NumPy, and the ops that the layout optimizations leave in whole graphs."""

import math

import numpy as np
import pytest

import tac
from graphs import Graph
from helpers import assert_same_results, f32, get_op_names
from layout_cases import apply_convolution, apply_dense, apply_fused_normalization, shuffle_channels
from tac.rewriter.rule import MatchFailure
from tac.rewrites.views import CopyCosts, View, compute_step_view, estimate_view_cost, plan_view

GPU_COSTS = CopyCosts(channel_alignment=4, is_quantized=False)


def apply_view(array, view):
    sizes, strides = [size for size, _ in view.factors], [stride * array.itemsize for _, stride in view.factors]
    return np.lib.stride_tricks.as_strided(array.flatten(), sizes, strides).reshape(view.shape)


@pytest.mark.parametrize("seed", range(40))
def test_planned_steps_equal_a_transpose_of_any_rank(seed):
    rng = np.random.default_rng(seed)
    sizes = tuple(rng.choice([1, 2, 3, 4], rng.integers(2, 8)).tolist())
    order = rng.permutation(len(sizes)).tolist()
    source = np.arange(math.prod(sizes)).reshape(1, sizes[0], -1, sizes[-1])
    expected = source.reshape(sizes).transpose(order).reshape(1, -1, sizes[order[-1]])
    view = View.from_permutation(sizes, order).with_shape(expected.shape)
    actual = source
    for step in plan_view(source.shape, view, GPU_COSTS):
        assert len(step.shape) <= 4
        actual = apply_view(actual, compute_step_view(actual.shape, step))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(apply_view(expected, view.invert(source.shape)), source)


def test_transposes_with_an_uneven_split_between_them_do_not_compose():
    transpose = View.from_permutation((2, 3), (1, 0))
    with pytest.raises(MatchFailure, match="does not divide"):
        transpose.with_shape((2, 3)).compose(transpose)


@pytest.mark.parametrize(("channel_count", "expected_count"), [(8, 1), (3, 3)])
def test_window_partition_is_one_dispatch_with_aligned_channels(channel_count, expected_count):
    view = View.from_permutation((3, 3, 3, 3, channel_count), (0, 2, 1, 3, 4)).with_shape((9, 9, channel_count))
    assert int(estimate_view_cost((1, 9, 9, channel_count), view, GPU_COSTS)) == expected_count


def build_token_mixer(g):
    """As PyTorch writes it: NCHW and token layouts between the convolutions."""
    image = apply_convolution(g, g.input(f32(1, 4, 6, 3)), 8, 3)
    tokens = g.transpose(g.reshape(g.transpose(image, (0, 3, 1, 2)), (1, 8, 8)), (0, 2, 1))
    tokens = g.binary("add", tokens, apply_dense(g, apply_fused_normalization(g, tokens), 8))
    planes = g.unary("tanh", g.reshape(g.transpose(tokens, (0, 2, 1)), (1, 8, 2, 4)))
    return apply_convolution(g, g.transpose(planes, (0, 2, 3, 1)), 4, 2)


def build_shuffled_convolution(g):
    return apply_convolution(g, shuffle_channels(g, g.input(f32(1, 4, 4, 8))), 4)


@pytest.mark.parametrize("build", [build_token_mixer, build_shuffled_convolution])
def test_translation_leaves_no_views(build):
    graph = Graph(0)
    case = graph.finish(build(graph))
    translated = tac.translate(case.model, precision="f32").model
    assert not {"reshape", "transpose", "gather"} & {
        name.lower().removeprefix("tfl.") for name in get_op_names(translated)
    }
    assert_same_results(case, translated)
    assert tac.translate(translated, precision="f32").model == translated
