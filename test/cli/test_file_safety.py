"""No command overwrites or deletes an input or an unrelated file, and no file system state causes a traceback."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tac
from helpers import DATA, build_case, build_legalizable_graph


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    case = build_case(build_legalizable_graph)
    Path("model.tflite").write_bytes(case.model)
    Path("model.rtmeta").write_bytes(case.model)
    Path("symlink").symlink_to("model.tflite")
    Path("hardlink").hardlink_to("model.tflite")
    Path("loop").symlink_to("loop")
    np.savez("inputs.npz", **case.inputs)
    shutil.copy(DATA / "filter.textproto", "filter")
    op = {"kind": "tfl.abs", "inputs": "", "outputs": "", "options": "", "multiply_adds": 0, "moved_bytes": 0}
    devices = {"CPU": [{"op": op, "microseconds": 1}]}
    Path("profile").write_text(
        json.dumps({"format": "tac-cost-profile", "version": 1, "devices": devices, "sources": []})
    )
    return tmp_path


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        "translate model.tflite -o model.tflite --output-mlir",
        "translate model.tflite -o symlink --output-mlir",
        "translate model.tflite -o hardlink --output-mlir",
        "translate model.rtmeta -o model.out --export-runtime-metadata",
        "translate model.tflite --inputs inputs.npz -o inputs.npz",
        "translate model.tflite --filter filter -o filter",
        "translate model.tflite --cost-profile profile -o profile",
        "explain model.tflite --inputs inputs.npz -o inputs.npz",
        "explain model.tflite --filter filter -o filter",
        "explain model.tflite --cost-profile profile -o profile",
        "opt model.tflite -o symlink",
        "opt model.tflite --tac-filter=file=filter -o filter",
        "profile model.tflite -o hardlink",
        "verify model.tflite model.tflite --minimal symlink",
    ],
)
def test_an_input_is_never_overwritten(arguments, directory, command):
    before = read_files(directory)
    status, _, err = command(*arguments.split())
    assert status != 0
    assert "is an input, and would be lost" in err
    assert read_files(directory) == before


def test_a_model_can_be_updated_in_place(directory, command):
    expected = tac.translate("model.tflite").model
    assert command("translate", "model.tflite", "-o", "model.tflite").status == 0
    assert Path("model.tflite").read_bytes() == expected


def test_stages_replace_only_an_earlier_plan(directory):
    tac.translate("model.tflite", stages="stages")
    plan = Path("stages/plan.json")
    before = read_files(directory)
    with pytest.raises(tac.TacError, match="is an input"):
        tac.translate("stages/stage_000.tflite", stages="stages")
    assert read_files(directory) == before

    Path("stages/stage_000.tflite").rename("stages/mine.tflite")
    plan.write_text(plan.read_text().replace("stage_000", "mine"))
    tac.translate("model.tflite", stages="stages")
    assert Path("stages/mine.tflite").exists()

    plan.unlink()
    before = read_files(directory)
    with pytest.raises(tac.TacError, match=r"stage_000\.tflite is not part of a plan"):
        tac.translate("model.tflite", stages="stages")
    assert read_files(directory) == before


@pytest.mark.parametrize(
    "arguments",
    [
        "translate loop -o out",
        "translate model.tflite -o loop",
        "translate model.tflite -o loop/out",
        "translate model.tflite --stages loop",
        "explain model.tflite -o loop",
        "opt model.tflite -o loop",
        "verify loop model.tflite --minimal loop",
    ],
)
def test_a_symbolic_link_loop_is_one_error(arguments, directory, command):
    status, _, err = command(*arguments.split())
    assert (status != 0, err.count("\n"), "loop" in err) == (True, 1, True)
    assert Path("loop").is_symlink()


@pytest.mark.parametrize(("output", "status"), [("-", 1), ("out.tflite", 0)])
def test_a_closed_stdout_fails_only_if_it_is_the_output(output, status, directory, process):
    settings = {"capture_output": False, "stderr": subprocess.PIPE, "preexec_fn": lambda: os.close(1)}
    result = process("tac-translate", "model.tflite", "--quiet", "-o", output, **settings)
    assert (result.returncode, result.stderr.count(b"\n")) == (status, status)


def test_a_repeated_input_shape_is_an_error(directory, command):
    status, _, err = command("translate", "model.tflite", "-o", "out", "--input-shape=in0=1,4", "--input-shape=in0=1,8")
    assert (status, "'in0' is given more than once" in err) == (2, True)


def test_a_filter_with_cr_line_endings_is_read(directory):
    Path("filter").write_bytes(b'# Pin every op.\rtac_filters { op_filter { op_name_pattern: ".*" } }\r')
    assert tac.translate("model.tflite").report.rewrites
    assert not tac.translate("model.tflite", filter_file="filter").report.rewrites
