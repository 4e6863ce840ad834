import json

import numpy as np
import pytest

import tac
from cases import generate_case
from graphs import describe_differences
from helpers import DATA, EXAMPLE, build_case, build_heavy_ops, build_unsupported_ops, f32, get_op_names
from random_graphs import build_variable
from tac.runtime.cpu import CpuModel

pytestmark = pytest.mark.filterwarnings("ignore:LiteRT has no")


def build_two_heavy_regions(g):
    return build_heavy_ops(g, build_unsupported_ops(g, build_heavy_ops(g, g.input(f32(512, 512)))))


def assert_staged_results(case, directory, calls=1, **tolerances):
    original = CpuModel(case.model)
    with tac.StagedModel(directory) as staged:
        for _ in range(calls):
            assert describe_differences(original.run(case.inputs), staged.run(case.inputs), **tolerances) == ""
        return staged


def get_stage_devices(directory):
    return [stage["device"] for stage in json.loads((directory / "plan.json").read_text())["signatures"][""]["stages"]]


def test_both_sides_of_an_unsupported_op_get_the_accelerator_and_only_their_own_weights(command, tmp_path):
    (tmp_path / "model.tflite").write_bytes(build_case(build_two_heavy_regions).model)
    status, _, summary = command("translate", tmp_path / "model.tflite", "--stages", tmp_path / "out")
    assert (status, get_stage_devices(tmp_path / "out")) == (0, ["GPU", "CPU", "GPU"])
    assert "optimal" in summary
    assert [path.stat().st_size >> 20 for path in sorted((tmp_path / "out").glob("*.tflite"))] == [1, 0, 1]


@pytest.mark.parametrize("optimize", [False, True])
def test_accelerator_stages_are_optimized(optimize, tmp_path):
    def build(g):
        x = g.binary("mul", build_heavy_ops(g, g.input(f32(512, 512))), 1.0)
        return build_unsupported_ops(g, build_heavy_ops(g, x))

    tac.translate(build_case(build).model, stages=tmp_path, precision="f32", optimize=optimize)
    assert get_stage_devices(tmp_path) == ["GPU", "CPU"]
    assert ("mul" in get_op_names((tmp_path / "stage_000.tflite").read_bytes())) != optimize


def test_gpu_stages_run_on_the_accelerator(gpu, tmp_path):
    case = build_case(
        lambda g: build_heavy_ops(
            g, g.binary("add", build_unsupported_ops(g, x := g.input(f32(512, 512))), build_heavy_ops(g, x))
        )
    )
    tac.translate(case.model, stages=tmp_path)
    assert "GPU" in assert_staged_results(case, tmp_path, tolerance=1e-3).devices.values()


def test_a_row_that_is_all_masked_stays_finite_in_a_gpu_stage(gpu, tmp_path):
    def build(g):
        is_seen = g.input(f32(1, 8).with_dtype("i1"), values=np.zeros((1, 8), bool))
        mask = g.select(is_seen, g.full((), 0, f32()), g.full((), -np.inf, f32()))
        return g.unary("softmax", g.binary("add", g.input(f32(1, 8)), mask), beta=1.0)

    tac.translate((case := build_case(build)).model, stages=tmp_path, io_device="GPU")
    assert list(assert_staged_results(case, tmp_path, tolerance=1e-3).devices.values()) == ["GPU"]


def test_a_gpu_stage_follows_a_dynamic_batch(gpu, tmp_path):
    case = build_case(lambda g: g.unary("tanh", g.input(f32(-1, 8), values=np.float32(g.rng.normal(size=(3, 8))))))
    tac.translate(case.model, stages=tmp_path, io_device="GPU")
    assert list(assert_staged_results(case, tmp_path, tolerance=1e-3).devices.values()) == ["GPU"]


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs_on_three_devices(seed, context, tmp_path):
    case, _ = generate_case("stateful", seed, context)
    tac.translate(case.model, stages=tmp_path, device_specs="NNAPI,ETHOS_U85,CPU", io_device="NNAPI")
    assert_staged_results(case, tmp_path, calls=3, tolerance=1e-3)


def test_a_variable_carries_over_though_an_accelerator_stage_lies_between_its_read_and_write(tmp_path):
    case = build_case(lambda g: build_variable(g, g.input(f32(1, 8)), []))
    tac.translate(case.model, stages=tmp_path, device_specs="NNAPI,CPU", io_device="NNAPI")
    assert get_stage_devices(tmp_path) == ["NNAPI"]
    assert_staged_results(case, tmp_path, calls=3)


def test_a_pinned_op_stays_on_the_cpu(tmp_path):
    (tmp_path / "filter").write_text('tac_filters { op_filter { op_name_pattern: "tanh" } }')
    tac.translate(
        build_case(lambda g: build_heavy_ops(g, g.input(f32(512, 512)))).model, stages=tmp_path / "a", io_device="GPU"
    )
    tac.translate(
        build_case(lambda g: build_heavy_ops(g, build_heavy_ops(g, g.input(f32(512, 512))))).model,
        stages=tmp_path / "b",
        filter_file=tmp_path / "filter",
    )
    assert get_stage_devices(tmp_path / "a") == ["GPU"]
    assert get_op_names(tmp_path / "b" / "stage_001.tflite") == ["tanh"]


def test_a_new_plan_replaces_the_old_plans_files_and_no_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    tac.translate(build_case(build_two_heavy_regions).model, stages=tmp_path)
    tac.translate(EXAMPLE, stages=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", "plan.json", "stage_000.tflite"]


def test_wrong_inputs_are_named(tmp_path):
    tac.translate(EXAMPLE, stages=tmp_path)
    model, ids = tac.StagedModel(tmp_path), np.ones((1, 16), np.int64)
    assert model.run({"args_0": ids, "args_1": ids}, "serving_default")["output_0"].shape == (1, 16, 256)
    for inputs, message in (
        ({"args_0": ids}, "takes the inputs"),
        ({"args_0": ids.T, "args_1": ids}, "shape"),
        ({"args_0": ids / 2, "args_1": ids}, "int32"),
    ):
        with pytest.raises(tac.TacError, match=message):
            model.run(inputs)
    with pytest.raises(tac.TacError, match="serving_default"):
        model.run({}, "other")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "upgrade TAC"),
        ("stage_000", "../stage_000", "not the name of"),
        ('"stages"', '"s"', "missing required field `stages`"),
        ("{", "", "malformed"),
    ],
)
def test_a_malformed_or_newer_plan_is_rejected(old, new, message, tmp_path):
    tac.translate(EXAMPLE, stages=tmp_path)
    (tmp_path / "plan.json").write_text((tmp_path / "plan.json").read_text().replace(old, new, 1))
    with pytest.raises(tac.TacError, match=message):
        tac.StagedModel(tmp_path)


def test_a_stored_plan_of_version_1_runs():
    model = tac.StagedModel(DATA / "plan_v1")
    first, second = (model.run({"in0": np.ones((1, 8))})["out0"] for _ in range(2))
    np.testing.assert_allclose(second - first, 1, rtol=1e-5)
