"""The flags that tac-opt shares with mlir-opt, and pipelines as text."""

import subprocess
import sys

import pytest

from tac.bindings import ir, passmanager
from tac.passes import Filter, PlaceOps, parse_pipeline
from tac.support.errors import TacError

PROGRAM = """
func.func @main() -> tensor<3xi32> {
  %0 = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %1 = "tfl.abs"(%0) : (tensor<3xi32>) -> tensor<3xi32>
  return %1 : tensor<3xi32>
}"""


@pytest.fixture
def run_opt(command, tmp_path):
    def run(*flags, text=PROGRAM):
        (tmp_path / "input.mlir").write_text(text)
        return command("opt", tmp_path / "input.mlir", *flags)

    return run


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--mlir-timing", "--tac-verify"], "Execution time report"),
        (["--mlir-print-ir-before-all", "--tac-verify"], "IR Dump Before VerifyAttributes"),
        (["--mlir-elide-elementsattrs-if-larger=2", "--mlir-disable-threading"], "__elided__"),
        (["--pass-pipeline=builtin.module(any(cse,tac-target-annotation{device-specs=CPU}))"], 'tac.device = "CPU"'),
        (["--version"], "on the MLIR bindings"),
    ],
)
def test_flags(run_opt, flags, expected):
    outcome = run_opt(*flags)
    assert outcome.status == 0 and expected in outcome.out + outcome.err


def test_only_a_failing_pass_is_dumped(run_opt):
    outcome = run_opt("--mlir-print-ir-after-failure", "--tac-verify", "--tac-outline-partitions")
    assert outcome.status == 1 and outcome.err.count("IR Dump") == 1 and "OutlinePartitions Failed" in outcome.err


def test_a_misspelled_dialect_gets_a_warning(run_opt):
    text = PROGRAM.replace("tfl.abs", "stabelhlo.abs")
    assert (
        "4:8: warning: stabelhlo.abs is in the unknown dialect 'stabelhlo'; did you mean 'stablehlo'?"
        in run_opt(text=text).err
    )
    assert not run_opt("--allow-unregistered-dialect", text=text).err


def test_the_module_runs_as_a_script():
    process = subprocess.run([sys.executable, "-m", "tac.cli.opt"], input=PROGRAM, capture_output=True, text=True)
    assert "tfl.abs" in process.stdout


def test_a_printed_pipeline_parses_again(context):
    manager = passmanager.PassManager("builtin.module", context)
    manager.add("func.func(canonicalize{top-down=false})")
    Filter('a {b}, "c" (it\'s).textproto').add_to(manager)
    PlaceOps(["GPU", "CPU"], allow_approximate=True, default_trip_count=7).add_to(manager)
    assert "tac-place-ops{device-specs=GPU,CPU allow-approximate=true default-trip-count=7}" in str(manager)
    assert str(parse_pipeline(str(manager), context)) == str(manager)


def test_a_parsed_pipeline_runs_in_the_current_context(context):
    with context:
        module = ir.Module.parse(PROGRAM)
        parse_pipeline("func.func(tac-target-annotation{device-specs=CPU})").run(module.body.operations[0])
    assert 'tac.device = "CPU"' in str(module)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tac-verify", "must have the form"),
        ("builtin.module(a),b(c)", "unbalanced"),
        ("func.func(tac-place-ops)", "runs on a module"),
        ("builtin.module(tac-place-ops{default-trip-count=x})", "invalid literal"),
    ],
)
def test_an_invalid_pipeline_is_an_error(context, text, message):
    with pytest.raises(TacError, match=message):
        parse_pipeline(text, context)
