"""The state of a compilation, and multi-op rules in the pipeline that places by cost."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tac
from graphs import read_model_bytes
from helpers import DATA, assert_same_results, build_case, build_heavy_ops, build_legalizable_graph, f32
from tac.hardware import get_hardware
from tac.ir.ops import get_producer
from tac.ir.types import Quantization, TensorType, type_of
from tac.rewriter.limits import Precision

TANH_MLIR = """
func.func @main(%x: tensor<1x8xf32>) -> tensor<1x8xf32> attributes {tac.targets = ["NNAPI", "CPU"]} {
  %0 = "tfl.tanh"(%x) : (tensor<1x8xf32>) -> tensor<1x8xf32>
  return %0 : tensor<1x8xf32>
}"""


def translate_to_mlir(model, output_path, **options):
    report = tac.TacModule(tac.FileImporter(model), tac.FileExporter(output_path, True), tac.Options(**options)).run()
    return output_path.read_text(), report


def build_quantized_constant_ops(graph):
    """Each `tanh` has a constant operand, so the worker process evaluates it."""
    tensor = TensorType((1, 16), "i8", Quantization.of([1 / 128], [0]))
    result = graph.input(tensor)
    for _ in range(12):
        folded = graph.op("tanh", [graph.weights(tensor)], tensor)
        result = graph.op("add", [result, folded], tensor, fused_activation_function="NONE")
    return result


def test_concurrent_translations_give_the_bytes_of_sequential_ones():
    cases = [build_case(build_quantized_constant_ops, seed) for seed in range(4)]
    expected = [tac.translate(case.model) for case in cases]
    assert all(result.report.rewrites["fold_constants"] == 12 for result in expected)
    assert len({result.model for result in expected}) == len(cases)
    with ThreadPoolExecutor(len(cases)) as pool:
        actual = list(pool.map(tac.translate, [case.model for case in cases]))
    assert [result.model for result in actual] == [result.model for result in expected]
    assert_same_results(cases[0], actual[0].model)


def test_mlir_output_does_not_depend_on_other_live_models(tmp_path):
    case = build_case(lambda g: g.linear(g.input(f32(1, 32)), g.constant(np.eye(32, dtype=np.float32)), g.none()))
    expected, _ = translate_to_mlir(case.model, tmp_path / "first.mlir")
    live_models = [read_model_bytes(case.model) for _ in range(3)]
    assert "dense_resource<weights_0>" in expected
    assert translate_to_mlir(case.model, tmp_path / "second.mlir")[0] == expected
    assert all("weights_0" in str(model.module) for model in live_models)


def test_a_device_named_only_in_tac_targets_uses_its_cost_profile(tmp_path):
    profile = json.loads((DATA / "profile_v1.json").read_text())
    profile["devices"] = {"NNAPI": profile["devices"]["CPU"]}
    (tmp_path / "profile.json").write_text(json.dumps(profile))
    options = {"cost_profiles": [tmp_path / "profile.json"], "inline_subgraphs": False}
    text, report = translate_to_mlir(TANH_MLIR.encode(), tmp_path / "out.mlir", **options)
    assert report.costs_are_measured
    assert 'tac.cost = 1.250000e+01 : f32, tac.device = "NNAPI"' in text
    with pytest.raises(tac.TacError, match="times for NNAPI, which is not among the devices"):
        translate_to_mlir(TANH_MLIR.replace("NNAPI", "GPU").encode(), tmp_path / "out.mlir", **options)


@pytest.mark.parametrize(("precision", "expected"), [(None, "fp16"), ("fp16", "fp16"), ("f32", "f32")])
def test_the_precision_option_overrides_only_this_runs_fp16_devices(precision, expected):
    job = tac.TacModule(tac.FileImporter(b""), tac.FileExporter("-"), tac.Options(precision=precision))
    assert job.hardware["GPU"].limits.precision == expected
    assert job.hardware["CPU"].limits.precision is Precision.F32
    assert get_hardware("GPU").limits.precision is Precision.FP16


def test_an_unknown_precision_is_an_error():
    with pytest.raises(tac.TacError, match="precision must be 'fp16' or 'f32', not 'f16'"):
        tac.translate(build_case(build_legalizable_graph).model, precision="f16")


def test_a_multi_op_rule_applies_when_placing_by_cost(tmp_path, isolated_registry):
    @tac.rule("relu", operand_producers={0: ["fully_connected"]})
    def fuse_relu(op, build):
        producer = get_producer(op.operands[0])
        return build.like(producer, list(producer.operands), type_of(op.result), fused_activation_function="RELU")

    @tac.register_hardware
    class FusingUnit(tac.SimpleHardware):
        name = "FUSER"
        advantage = 50
        patterns = (fuse_relu,)

    def build(graph):
        activations = build_heavy_ops(graph, graph.input(f32(512, 512)))
        return graph.unary("relu", graph.linear(activations, graph.weights(f32(512, 512)), graph.none()))

    text, report = translate_to_mlir(build_case(build).model, tmp_path / "out.mlir", device_specs="FUSER,CPU")
    assert report.rewrites == {"fuse_relu": 1}
    assert [(node.kind, node.device) for node in report.translated.ops] == [
        (name, "FUSER") for name in ("fully_connected", "tanh", "fully_connected")
    ]
    assert "tac.region" not in text
