"""The tables against the real compilers, on small samples. The probes in tools/ do the same at length."""

import numpy as np
import pytest

import tac
from cases import GENERATORS, generate_case
from helpers import CASE_COUNT, EXAMPLE, build_case, f32
from probe import FINDINGS, probe_generator
from probe_acceptance import compare_placement, count_vela_cpu_ops
from tac.bindings import Caches, caching
from tac.hardware.registry import create_hardware
from tac.ir.ops import work_ops
from tac.ir.types import type_of

SPARSE_FULLY_CONNECTED = """
func.func @main(%x: tensor<1x4xf32>) -> tensor<1x4xf32> {
  %0 = "tfl_opaque.pseudo_sparse_const"() : () -> tensor<4x4xf16>
  %1 = "tfl.densify"(%0) : (tensor<4x4xf16>) -> tensor<4x4xf16>
  %2 = "tfl.dequantize"(%1) : (tensor<4x4xf16>) -> tensor<4x4xf32>
  %3 = "tfl.no_value"() {value} : () -> none
  %4 = "tfl.fully_connected"(%x, %2, %3)
      {fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"}
      : (tensor<1x4xf32>, tensor<4x4xf32>, none) -> tensor<1x4xf32>
  return %4 : tensor<1x4xf32>
}"""


@pytest.mark.parametrize(
    "generator", ["sub", "reverse_v2", "transpose_conv", "topk_v2", "fully_connected", "masked_scores", "mixed"]
)
@pytest.mark.parametrize("translate", [False, True])
def test_the_gpu_matches_its_table(generator, translate, gpu):
    results = probe_generator(generator, seeds := range(CASE_COUNT // 2), translate, None)
    assert len(results) == len(seeds) > 0
    assert [detail for _, outcome, detail in results if outcome in FINDINGS] == []


@pytest.mark.parametrize(
    "generator",
    ["constant_base_pow", "signed_pow", "masked_max_pool", "negative_start_update", "padded_window", "gated_split"],
)
def test_context_dependent_defects_are_predicted_and_avoided(generator, gpu):
    outcomes = {outcome for _, outcome, _ in probe_generator(generator, range(4), False, None)}
    assert "defect" in outcomes
    assert outcomes.isdisjoint(FINDINGS)
    assert {outcome for _, outcome, _ in probe_generator(generator, range(4), True, None)} == {"full"}


def test_translations_with_loops_and_variables_compile_for_the_gpu_and_then_xnnpack(gpu):
    assert {outcome for _, outcome, _ in probe_generator("stateful", range(9), True, None)} <= {"full", "partial"}


def test_xnnpack_matches_its_table():
    assert compare_placement(EXAMPLE.read_bytes(), "XNNPACK")[:2] == (145, 0)


def build_graph_with_unsupported_npu_ops(g):
    x = g.input(g.tensor((1, 8, 4, 4), "qi8"))
    x = g.select(g.weights(f32(1, 8, 1, 4).with_dtype("i1")), x, g.full((), -1, type_of(x)))
    x = g.quantize(g.binary("div", g.dequantize(x), 3.0), g.tensor((), "qi8", 0.01))
    x = g.reduce("mean", x, [2, 3])
    x = g.op("broadcast_to", [x, g.ints([1, 8, 2, 2])], type_of(x).with_shape((1, 8, 2, 2)))
    return g.op("gather_nd", [x, g.ints([[0, 5], [0, 1], [0, 2]])], type_of(x).with_shape((3, 2, 2)))


@pytest.mark.parametrize("device", ["ETHOS_U55", "ETHOS_U65", "ETHOS_U85"])
def test_vela_matches_the_table_and_accepts_the_translation(device):
    model = build_case(build_graph_with_unsupported_npu_ops).model
    assert compare_placement(model, device)[:2] == (7, 0)
    assert count_vela_cpu_ops(model, device).total() >= 5
    translated = tac.translate(model, device_specs=[device, "CPU"], verify=True).model
    assert count_vela_cpu_ops(translated, device).total() == 0


def test_nnapi_keeps_its_three_largest_partitions():
    def build_graph(g):
        x = g.input(f32(1, 8))
        for count in (1, 4, 2, 3):
            for _ in range(count):
                x = g.unary("tanh", x)
            x = g.unary("sign", x)
        return x

    assert tac.explain(build_case(build_graph).model, device_specs="NNAPI,CPU").original.delegated == 4 + 3 + 2


def test_vela_rejects_a_scale_above_2_to_the_32():
    model = build_case(lambda g: g.binary("minimum", x := g.input(g.tensor((1, 4), "qi8", 1e36), values=0), x)).model
    assert count_vela_cpu_ops(model, "ETHOS_U55").total() == 1
    assert compare_placement(model, "ETHOS_U55")[:2] == (1, 0)


@pytest.fixture(scope="module")
def generated_cases(context):
    with caching():
        return [
            generated[0]
            for generator in sorted(GENERATORS)
            for seed in range(4)
            if (generated := generate_case(generator, seed, context))
        ]


@pytest.mark.parametrize("device", ["GPU", "NNAPI", "XNNPACK", "ETHOS_U85"])
def test_cached_results_equal_uncached_results(device, generated_cases):
    hardware = create_hardware(device)
    for op in (op for case in generated_cases for op in work_ops(case.module.operation)):
        cached = hardware.refusal(op), hardware.get_cost(op)
        with caching(Caches()):
            assert (hardware.refusal(op), hardware.get_cost(op)) == cached


def test_mask_defects_are_not_cached_by_type():
    def build_graph(g):
        x = g.input(f32(1, 8))
        mask = g.select(g.input(f32(1, 8).with_dtype("i1")), g.full((), 0, f32()), g.full((), -np.inf, f32()))
        return g.binary("add", g.binary("add", x, g.input(f32(1, 8))), mask)

    report = tac.explain(build_case(build_graph).model, precision="f32")
    assert [node.is_hazard for node in report.original.ops] == [False, False, True]


def test_xnnpack_keeps_its_sparse_weights(tmp_path):
    (tmp_path / "sparse.mlir").write_text(SPARSE_FULLY_CONNECTED)
    report = tac.explain(tmp_path / "sparse.mlir", device_specs="XNNPACK,CPU")
    assert (report.original.delegated, report.rewrites) == (3, {})
