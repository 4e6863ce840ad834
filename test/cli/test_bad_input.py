"""Bad input gets one short message that names the cause, and nothing is lost."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import tac
from helpers import DATA, EXAMPLE, build_case, build_legalizable_graph

FILES = {
    "empty": (b"", "empty"),
    "truncated": (EXAMPLE.read_bytes()[:5000], "truncated or malformed"),
    "random": (bytes(range(256)) * 4, "not a .tflite model"),
    "invalid MLIR": (b"func.func @main( {", "error: expected"),
    "Git LFS pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
    "ONNX": (b"\x08\x08\x12\x07pytorch", "ONNX"),
    "deep nesting": (b'"a.b"() ({' * 20_000, "more than 200 deep"),
    "UTF-16": ("module {}".encode("utf-16"), "UTF-16"),
}


@pytest.mark.parametrize(("content", "cause"), FILES.values(), ids=FILES)
def test_a_bad_model_fails_and_leaves_the_output(content, cause, command, tmp_path):
    (model := tmp_path / "mödel.tflite").write_bytes(content)
    status, _, err = command("translate", model, "-o", model)
    assert (status, err.count("\n")) == (1, 1)
    assert cause in err
    assert "mödel.tflite" in err
    assert model.read_bytes() == content
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["translate", "missing.tflite", "-o", "x"], 1, "missing.tflite: cannot read"),
        (["translate", EXAMPLE, "-o", "no/such/directory"], 1, "cannot write"),
        (["translate", EXAMPLE, "-o", "/dev/full"], 1, "No space left"),
        (["translate", EXAMPLE, "-o", "x", "--device-specs=FOO"], 2, "unknown device 'FOO'"),
        (["translate", EXAMPLE, "-o", "x", "--device-specs="], 2, "no device specs"),
        (["translate", EXAMPLE, "-o", "x", "--input-shape", "ids"], 2, "NAME=1,128"),
        (["translate", EXAMPLE, "-o", "x", "--stages", "y"], 2, "--stages cannot go with"),
        (["translate", EXAMPLE, "-o", "x", "--frobnicate"], 2, "--frobnicate"),
        (["translate", EXAMPLE, "-o", "x", "--load-hardware=nowhere.py"], 1, "nowhere.py: cannot load"),
        (["translate", EXAMPLE, "-o", "x", "--filter", EXAMPLE], 1, "not UTF-8"),
        (["explain", EXAMPLE, "-o", EXAMPLE], 2, "would be lost"),
        (["opt", EXAMPLE, "--tac-nothing"], 2, "unknown option or pass"),
        (["opt", EXAMPLE, "--tac-filter=colour=red"], 2, "has no option 'colour'"),
        (["verify", EXAMPLE, "missing.tflite"], 2, "missing.tflite: cannot read"),
        (["profile", DATA / "filter.textproto"], 1, "not a .tflite model"),
    ],
)
def test_failures_have_a_status_and_a_cause(arguments, status, cause, command, tmp_path, monkeypatch):
    if "/dev/full" in arguments and not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    monkeypatch.chdir(tmp_path)
    outcome = command(*arguments)
    assert (outcome.status, outcome.err.count("\n")) == (status, 1)
    assert cause in outcome.err
    assert not list(tmp_path.iterdir())


def test_an_invalid_filter_pattern_is_an_error(tmp_path):
    (tmp_path / "filter").write_text('tac_filters { op_filter { op_name_pattern: "(" } }')
    with pytest.raises(tac.TacError, match="invalid filter pattern"):
        tac.translate(EXAMPLE, filter_file=tmp_path / "filter")


def test_files_with_a_byte_order_mark_and_crlf(command, tmp_path):
    clean = command(
        "opt", DATA.parent / "cli" / "opt.mlir", "--tac-target-annotation", "--filter", DATA / "filter.textproto"
    ).out
    for name, source in (("模型 1.mlir", DATA.parent / "cli" / "opt.mlir"), ("filter", DATA / "filter.textproto")):
        (tmp_path / name).write_text(source.read_text(), encoding="utf-8-sig", newline="\r\n")
    flags = ["--tac-target-annotation", "--filter", tmp_path / "filter", "--device-specs= gpu, cpu,"]
    assert command("opt", tmp_path / "模型 1.mlir", *flags).out == clean != ""


def test_a_pipe_in_and_out_and_empty_stderr(process):
    model = build_case(build_legalizable_graph).model
    result = process("tac-translate", "--quiet", input=model)
    assert (result.returncode, result.stderr, result.stdout) == (0, b"", tac.translate(model).model)


def test_a_closed_pipe_is_silent(process):
    reader, writer = os.pipe()
    os.close(reader)
    result = process("tac-opt", EXAMPLE, capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_an_interrupt_leaves_nothing(tmp_path):
    """The plug-in holds the run inside a pass, where MLIR's C++ is on the stack."""
    (tmp_path / "slow.py").write_text(
        "import time, tac\n"
        "class Slow(tac.SimpleHardware):\n"
        "    name = 'SLOW'\n"
        "    def op_cost(self, op):\n"
        "        print(flush=True)\n"
        "        time.sleep(60)\n"
    )
    flags = ["--load-hardware", tmp_path / "slow.py", "--device-specs=SLOW,CPU", "--stages", tmp_path / "out"]
    program = Path(sys.executable).with_name("tac-translate")
    restore_interrupt = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits SIG_IGN.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([program, EXAMPLE, *flags], preexec_fn=restore_interrupt, **pipes) as worker:
        worker.stdout.readline()
        worker.send_signal(signal.SIGINT)
        assert (worker.stderr.read(), worker.wait()) == (b"", 130)
    assert not (tmp_path / "out").exists()


def test_run_tac_keeps_the_originals_contract(tmp_path, capsys):
    assert tac.run_tac(str(EXAMPLE), ["GPU"], str(tmp_path / "out.tflite")) is True
    assert tac.run_tac(str(EXAMPLE), ["FOO"], str(tmp_path / "other.tflite")) is False
    assert "unknown device 'FOO'" in capsys.readouterr().err
    for arguments, message in (
        (("", [], ""), "model_path"),
        (("a", [], ""), "Targets"),
        (("a", ["GPU"], ""), "output_path"),
    ):
        with pytest.raises(ValueError, match=message):
            tac.run_tac(*arguments)
