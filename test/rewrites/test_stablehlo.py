"""Whole translations of the StableHLO ops that converters write for KV caches and pooling."""

import numpy as np
import pytest

import tac
from graphs import describe_differences
from helpers import assert_same_results, build_case, f32, get_op_names, i32
from stablehlo_cases import add_reduce_window, add_scatter
from tac.ir.types import TensorType
from tac.runtime.cpu import CpuModel


def translate_case(case, tmp_path):
    path = tmp_path / "out.tflite"
    return tac.translate(case.model, path, precision="f32").report.translated.is_whole, path.read_bytes()


@pytest.mark.parametrize("positions", [[[5], [-1], [512], [2**31 - 1]], [[3, 4, 5], [7, 7, -1], [511, 512, -(2**31)]]])
def test_cache_updates_drop_invalid_positions_and_share_index_arithmetic(tmp_path, positions):
    count = len(positions[0])

    def build(g):
        indices = g.input(i32(count, 1))
        caches = [[g.input(f32(1, 2, 512, 4)), indices, g.input(f32(1, 2, count, 4))] for _ in "kv"]
        return [add_scatter(g, operands, None, [0, 1, 3], [2], [2], 1) for operands in caches]

    case = build_case(build)
    is_fully_delegated, translated = translate_case(case, tmp_path)
    assert is_fully_delegated
    assert get_op_names(translated).count("equal") == 1
    case.inputs["in2"][0, 0, :, 0] = np.nan
    for call in positions:
        inputs = case.inputs | {"in0": np.int32(call)[:, None]}
        assert describe_differences(CpuModel(case.model).run(inputs), CpuModel(translated).run(inputs), 0, 0) == ""


def test_scatter_that_stays_on_the_cpu_keeps_its_body(tmp_path):
    """The kernel rejects a body with `tfl.add`."""

    def build(g):
        operands = [g.input(f32(8, 4)), g.input(TensorType((3, 1), "i64"), 0, 7), g.input(f32(3, 4))]
        return add_scatter(g, operands, "add", [1], [0], [0], 1)

    case = build_case(build)
    _, translated = translate_case(case, tmp_path)
    assert "stablehlo_scatter" in get_op_names(translated)
    assert_same_results(case, translated)


def test_average_pool_that_excludes_padding_is_one_convolution(tmp_path):
    def build(g):
        window = [g.full((), 0, f32()), "add", [1, 3, 3, 1], [1, 2, 2, 1], [(0, 0), (1, 1), (1, 1), (0, 0)]]
        images = g.input(f32(1, 8, 8, 4)), g.full((1, 8, 8, 1), 1, f32())
        return g.binary("div", *(add_reduce_window(g, image, *window) for image in images))

    case = build_case(build)
    is_fully_delegated, translated = translate_case(case, tmp_path)
    assert is_fully_delegated
    assert get_op_names(translated).count("depthwise_conv_2d") == 1
    assert_same_results(case, translated)
