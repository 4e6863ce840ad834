import csv
import json

import pytest
from ai_edge_litert.profiling_info_pb2 import BenchmarkProfilingData

import tac
from graphs import Graph
from helpers import DATA, EXAMPLE, build_case, build_legalizable_graph, f32
from probe_acceptance import run_vela
from tac.profiling.cost_model import CostModel
from tac.profiling.profile import Measurement, OpDescription, read_profile

TITLE = "=" * 30 + " {} " + "=" * 30
CSV = f"""Profiling Info for Benchmark Initialization:
{TITLE.format("Run Order")}
node type, first, avg_ms, %, cdf%, mem KB, times called, name
TANH, 9, 9, 100%, 100%, 0, 1, [tfl.tanh]:0

Operator-wise Profiling Info for Regular Benchmark Runs:
{TITLE.format("Run Order")}
node type, first, avg_ms, %, cdf%, mem KB, times called, name
TANH, 0.011, 0.0125, 25%, 25%, 0, 1, [tfl.tanh]:0
LOG_SOFTMAX, 0.04, 3.75e-02, 75%, 100%, 0, 1, [out0]:1

{TITLE.format("Top by Computation Time")}
LOG_SOFTMAX, 0.04, 7, 75%, 75%, 0, 1, [out0]:1
"""


def build_proto():
    data = BenchmarkProfilingData()
    subgraph = data.runtime_profile.subgraph_profiles.add()
    for kind, name, total in (("TANH", "[tfl.tanh]:0", 50), ("LOG_SOFTMAX", "[out0]:1", 150)):
        subgraph.per_op_profiles.add(
            node_type=kind, name=name, inference_microseconds={"sum": total, "count": 4, "avg": total // 4}
        )
    return data


OUTPUTS = {
    "CSV": CSV.encode(),
    "older CSV, with a start column": CSV.replace("TANH, ", "TANH, 0, ").replace("MAX, ", "MAX, 0.01, ").encode(),
    "CSV from Windows": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "CSV from a spreadsheet": CSV.replace(", ", ",").encode(),
    "CSV with decimal commas": CSV.replace(", ", ";").replace("0.0", "0,0").replace("3.75", "3,75").encode(),
    "text with no indices": CSV.replace(", ", "\t     ").replace("]:0", "]").replace("]:1", "]").encode(),
    "text from logcat": "".join(
        f"01-05 10:00:00.123 4321 4321 I tflite  : \t{line}\n" for line in CSV.replace(", ", "\t ").split("\n")
    ).encode(),
    "proto": build_proto().SerializeToString(),
    "logged proto": f"INFO: starting\n{build_proto()}\nINFO: done\n".encode(),
}


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model.tflite").write_bytes(build_case(build_legalizable_graph).model)
    return tmp_path / "model.tflite"


@pytest.mark.parametrize("content", OUTPUTS.values(), ids=OUTPUTS)
def test_benchmark_output_sets_op_costs(content, model, command, tmp_path):
    (tmp_path / "times").write_bytes(content)
    assert command("profile", model, tmp_path / "times", "-o", tmp_path / "profile.json").status == 0
    report = tac.explain(model, cost_profiles=[tmp_path / "profile.json"])
    assert [node.work for node in report.original.ops] == [12.5, 37.5]
    assert "costs are measured" in report.summary()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[", "[other/", "another model"),
        ("%", "", "no op times"),
        ("TANH, 0.011", "TfLiteXNNPackDelegate, 0.011", None),
    ],
)
def test_times_that_do_not_match_the_model_are_rejected(old, new, message, model, command, tmp_path):
    (tmp_path / "times").write_text(
        CSV.replace(old, new) if message else CSV.replace(old, new).replace("LOG_SOFTMAX", "GpuDelegate")
    )
    status, out, err = command("profile", model, tmp_path / "times")
    assert (status, out) == (1, "")
    assert (message or "--use_xnnpack=false") in err


def test_measuring_times_every_op(command, tmp_path):
    assert command("profile", EXAMPLE, "--seconds=0.05", "-o", tmp_path / "profile.json").status == 0
    measured = read_profile(tmp_path / "profile.json").devices["CPU"]
    assert sorted(item.op.kind[4:] for item in measured) == sorted(
        node.kind for node in tac.explain(EXAMPLE).original.ops
    )
    assert sum(item.microseconds for item in measured) > 0


def test_measured_times_decide_the_placement(model, command, tmp_path):
    (tmp_path / "times").write_text(CSV.replace("3.75e-02", "50"))
    command("profile", model, tmp_path / "times", "-o", tmp_path / "profile.json")
    assert tac.translate(model, stages=tmp_path / "a").report.translated.delegated == 0
    assert (
        tac.translate(
            model, stages=tmp_path / "b", cost_profiles=[tmp_path / "profile.json"]
        ).report.translated.delegated
        > 0
    )


def test_unseen_ops_get_a_fitted_cost():
    def describe_fully_connected(rows):
        return OpDescription(
            "tfl.fully_connected", f"f32[{rows},64] f32=[64,64]", f"f32[{rows},64]", "", 4096 * rows, 512 * rows + 16384
        )

    costs = CostModel(Measurement(describe_fully_connected(rows), 2 + 0.5 * rows) for rows in (1, 4, 16, 64, 128))
    assert costs.get_microseconds(describe_fully_connected(16)) == 10
    assert costs.get_microseconds(describe_fully_connected(1000)) == pytest.approx(502, rel=0.02)


def test_velas_cycles_are_imported(command, tmp_path):
    case = build_case(
        lambda g: g.binary("add", x := g.input(g.tensor((1, 32, 32, 8), "qi8")), g.unary("relu", g.binary("mul", x, x)))
    )
    run_vela(case.model, "ETHOS_U55", tmp_path, "--verbose-performance", "--enable-debug-db")
    status, out, _ = command("profile", tmp_path / "model.tflite", tmp_path / "model_per-layer.csv", "--clock-mhz=1")
    layers = csv.DictReader((tmp_path / "model_per-layer.csv").read_text().splitlines())
    cycles = sum(float(layer["Op Cycles"]) for layer in layers)
    assert status == 0
    assert sum(item["microseconds"] for item in json.loads(out)["devices"]["ETHOS_U55"]) == cycles > 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade TAC"),
        ("12.5", "-1", "negative"),
        ("12.5", '"x"', r"got `str`.*microseconds"),
        ("tac-cost", "x", "not a tac-cost-profile"),
    ],
)
def test_a_malformed_or_newer_profile_is_rejected(old, new, message, tmp_path):
    (tmp_path / "profile").write_text((DATA / "profile_v1.json").read_text().replace(old, new))
    with pytest.raises(tac.TacError, match=message):
        read_profile(tmp_path / "profile")


def test_a_stored_profile_of_version_1_sets_op_costs(model):
    assert [node.work for node in tac.explain(model, cost_profiles=[DATA / "profile_v1.json"]).original.ops] == [
        12.5,
        37.5,
    ]


def format_profiler_table(*rows):
    """The output of `benchmark_model --use_profiler`, from (node type, milliseconds, name) rows."""
    lines = [
        f"{kind:>60} {0:10.3f} {9:10.3f} {average:10.3f} {50:9.3f}% {50:9.3f}% {0:10.3f} {40:14}   {name}"
        for kind, average, name in rows
    ]
    return "\n".join([TITLE.format("Run Order"), *lines, "", TITLE.format("Top by Computation Time"), *lines])


def test_the_newer_profiler_table_sets_op_costs(model, command, tmp_path):
    rows = ("TANH", 0.012, "[Builtin]:0"), ("LOG_SOFTMAX", 0.037, "[Builtin]:1")
    kernel = "Delegate/Fully Connected (NC, F32) GEMM", 0.5, "[Delegate]:0"
    (tmp_path / "times").write_text(format_profiler_table(kernel, *rows))
    assert command("profile", model, tmp_path / "times", "-o", tmp_path / "profile.json").status == 0
    report = tac.explain(model, cost_profiles=[tmp_path / "profile.json"])
    assert [node.work for node in report.original.ops] == [12, 37]
    (tmp_path / "times").write_text(format_profiler_table(("ABS", 1, "[Builtin]:0"), ("EXP", 1, "[Builtin]:1")))
    assert "another model" in command("profile", model, tmp_path / "times").err


def test_the_newer_profiler_table_is_matched_to_the_subgraph_that_ran(command, tmp_path):
    def build(g):
        other = Graph(0, module=g.module, symbol="decode", private=False)
        other.close(other.unary("exp", other.unary("tanh", other.input(f32(1, 4)))))
        return build_legalizable_graph(g)

    (tmp_path / "model").write_bytes(build_case(build).model)
    (tmp_path / "times").write_text(format_profiler_table(("TANH", 1, "[Builtin]:0"), ("EXP", 2, "[Builtin]:1")))
    measured = json.loads(command("profile", tmp_path / "model", tmp_path / "times").out)["devices"]["CPU"]
    assert [(item["op"]["inputs"], item["microseconds"]) for item in measured] == [
        ("f32[1,4]", 1000),
        ("f32[1,4]", 2000),
    ]
