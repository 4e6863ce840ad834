"""Grouping of causes, suggestions, and range findings in reports."""

import json
import shlex

import pytest

import tac
from helpers import build_case, build_heavy_ops, build_unsupported_ops, f32
from tac.analysis.range_findings import RangeFinding, RangeSummary
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.ops import work_ops
from tac.legalization.log import CompilationLog
from tac.report.builder import LayoutBuilder
from tac.tflite.model import Model
from tac.tflite.runtime_versions import RuntimeUpgrade


def explain_graph(build_graph, **options):
    return tac.explain(build_case(build_graph).model, precision="f32", **options)


def test_reasons_that_differ_only_in_values_form_one_cause():
    report = explain_graph(lambda g: [g.unary("leaky_relu", g.input(f32(1, 4)), alpha=alpha) for alpha in (2.0, 3.0)])
    (cause,) = json.loads(report.to_json())["original"]["blockers"]
    assert (cause["code"], cause["nodes"]) == ("leaky_relu_alpha", [0, 1])
    assert [node.reason[-10:] for node in report.original.ops] == ["alpha is 2", "alpha is 3"]
    assert "1 similar case" in " ".join(report.to_text().split())


def build_chain(g, names):
    value = g.input(f32(1, 8))
    for name in names:
        value = g.unary(name, value, **({"alpha": 2.0} if name == "leaky_relu" else {}))
    return value


def test_a_defect_outside_the_delegated_partition_is_neither_an_alarm_nor_a_cause():
    names = ["leaky_relu", "log_softmax", "abs", "abs", "leaky_relu"]
    layout = explain_graph(lambda g: build_chain(g, names)).original
    assert [(cause.kind, cause.nodes, cause.stranded_nodes) for cause in layout.blockers] == [
        ("leaky_relu", [4], 0),
        ("log_softmax", [1], 2),
    ]


def test_a_cause_counts_only_nodes_that_are_on_the_cpu():
    """Without `l2_normalization`, the runtime would keep the other partition, and drop the first four nodes."""
    names = [*["abs"] * 3, "log_softmax", "abs", "abs", "l2_normalization", "abs", "abs"]

    def build_graph(g):
        value = g.input(f32(1, 8))
        for name in names:
            value = g.unary(name, value, **({"fused_activation_function": "NONE"} if name.startswith("l2") else {}))
        return value

    layout = explain_graph(build_graph).original
    assert {cause.kind: cause.stranded_nodes for cause in layout.blockers} == {"log_softmax": 1, "l2_normalization": 3}


def test_suggestions_name_the_models_inputs_and_outputs():
    report = explain_graph(lambda g: g.cast(g.input(f32(1, 4).with_dtype("i64")), "f32"))
    assert report.translated.blockers[0].advice.startswith("use --narrow-io, which makes the input 'in0' int32")
    report = explain_graph(lambda g: g.reshape(g.unary("abs", g.input(f32(1, 32))), (2, 2, 2, 2, 2)))
    assert "the output 'out0' at rank 4 or less; its shape is [2, 2, 2, 2, 2]" in report.translated.blockers[0].advice


def test_narrow_io_is_not_suggested_for_an_op_that_is_unsupported_in_any_type():
    report = explain_graph(lambda g: g.binary("bitwise_xor", g.input(f32(4).with_dtype("i64")), 5))
    assert report.translated.blockers[0].advice == "replace this layer in the source model"


def test_the_suggested_input_shape_is_a_valid_flag(command, tmp_path):
    path = tmp_path / "dynamic.mlir"
    path.write_text("""func.func @main(%x: tensor<?x?x1x6xf32>) -> tensor<?x?x6xf32>
        attributes {tf.entry_function = {inputs = "token ids", outputs = "y"}} {
      %0 = "tfl.squeeze"(%x) {squeeze_dims = [2]} : (tensor<?x?x1x6xf32>) -> tensor<?x?x6xf32>
      return %0 : tensor<?x?x6xf32>
    }""")
    flag = shlex.split(tac.explain(path).translated.blockers[0].advice.partition(" as in ")[2])[:2]
    assert flag == ["--input-shape", "token ids=1,1,1,6"]
    assert command("translate", path, *flag, "--require-full", "-o", tmp_path / "out.tflite").status == 0


def test_stages_are_suggested_only_for_a_single_file(tmp_path):
    model = build_case(lambda g: build_unsupported_ops(g, build_heavy_ops(g, g.input(f32(512, 512))))).model
    assert "--stages" in tac.explain(model, precision="f32").summary()
    assert "--stages" not in tac.translate(model, stages=tmp_path, precision="f32").report.to_text()


def test_overflows_are_defects_of_the_original_and_causes_in_the_translation():
    case, log = build_case(lambda g: build_chain(g, ["exp", "abs"])), CompilationLog()
    arguments = Model(case.module), ["GPU", "CPU"], tac.Destination.RUNTIME, log, True
    exp, _ = work_ops(case.module.operation)
    exp.location = type(exp.location).name("exp", context=exp.context)
    original = LayoutBuilder(*arguments).record_placement()
    log.overflows[exp.location.attr] = "result 0 peaks at 1e+06"
    log.cpu_reasons[exp.location.attr] = "no scale fits"
    SKIP_ANNOTATION.set(exp, True)
    translated = LayoutBuilder(*arguments[:2], tac.Destination.MLIR, log, True, original).record_placement()
    (defect,), (cause,) = original.build_layout(translated).blockers, translated.build_layout().blockers
    assert (defect.reason, defect.is_hazard, defect.nodes) == ("result 0 peaks at 1e+06", True, [0])
    assert (cause.reason, cause.code, cause.is_hazard) == ("no scale fits", "fp16_range", False)


@pytest.mark.parametrize("method", ["summary", "to_text", "to_html"])
def test_range_findings_and_the_runtime_version_are_shown(method):
    report = explain_graph(lambda g: build_chain(g, ["abs"]))
    findings = [RangeFinding(f"<t{index}>", "mul", 3.5e5, 65504, "scaled by 2^-4") for index in range(5)]
    report.ranges = RangeSummary("inputs.npz", "signature 'b' failed", findings)
    report.runtime_upgrade = RuntimeUpgrade("2.3.0", "2.14.0", "select_v2", 2)
    text = " ".join(getattr(report, method)().split())
    for expected in ("3.5e+05", "scaled by 2^-4", "inputs.npz", "unchecked: signature", "LiteRT runtime 2.14.0"):
        assert expected in text
    assert ("<t0>" in text, "and 2 more tensors" in text) == (method != "to_html", method == "summary")
    assert json.loads(report.to_json())["ranges"]["findings"][4]["tensor"] == "<t4>"


def test_an_infinite_peak_is_null_in_json():
    report = explain_graph(lambda g: build_chain(g, ["abs"]))
    report.ranges = RangeSummary("seeded inputs", None, [RangeFinding("t", "exp", float("inf"), 65504, "none")])
    assert json.loads(report.to_json())["ranges"]["findings"][0]["peak"] is None
