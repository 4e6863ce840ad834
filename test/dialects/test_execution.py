"""Partitioned programs are compiled and run with IREE, and must give the results of the originals."""

import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest

import tac
from helpers import DATA
from random_programs import GENERATORS
from tac.bindings import ir
from tac.ir.attributes import DEVICE
from tac.ir.ops import work_ops
from tac.passes import parse_pipeline
from tac.runtime.iree import is_iree_installed
from tac.testing import check_rule

pytestmark = pytest.mark.skipif(not is_iree_installed(), reason="IREE is not installed")
SEEDS = [int(seed) for seed in os.environ.get("TAC_PROGRAM_SEEDS", "7").split(",")]
"""Each takes seconds to compile. The default has calls, loops, branches and side effects in every dialect."""
# Its interpreter needs no code generation, which takes most of the compile time.
INTERPRETER_FLAGS = ["--iree-hal-local-target-device-backends=vmvx", "--mlir-disable-threading"]
TANH_PROGRAM = b"""
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "stablehlo.tanh"(%x) : (tensor<8xf32>) -> tensor<8xf32>
  %1 = "stablehlo.add"(%0, %0) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}"""


def require_dialect(context, dialect):
    if not context.is_registered_operation(f"{dialect}.{'generic' if dialect == 'linalg' else 'add'}"):
        pytest.skip(f"these bindings lack {dialect}")


@pytest.mark.parametrize("dialect", GENERATORS)
def test_random_programs_keep_their_results(dialect, context, isolated_registry):
    require_dialect(context, dialect)
    tac.load_hardware(DATA / "free_link_unit.py")
    executor = tac.IreeExecutor(INTERPRETER_FLAGS)
    for seed in SEEDS:
        original = ir.Module.parse(GENERATORS[dialect](seed).build_module(function_count=2, step_count=4), context)
        result = tac.partition(original, device_specs="MXU,CPU", iree_affinity=True)
        assert set(result.partitions.values()) == {"MXU", "CPU"} and not result.report.assumptions
        verdict = tac.compare_programs(original, result.module, executor=executor)
        assert verdict, f"seed {seed}: {verdict}"


@pytest.mark.parametrize("dialect", GENERATORS)
def test_raised_random_programs_are_valid(dialect, context, isolated_registry):
    require_dialect(context, dialect)
    tac.load_hardware(DATA / "free_link_unit.py")
    pipeline = "builtin.module(cse,tac-target-annotation{device-specs=MXU,CPU},tac-raise-target-subgraphs)"
    for seed in range(8):
        module = ir.Module.parse(GENERATORS[dialect](seed).build_module(function_count=2, step_count=4), context)
        parse_pipeline(pipeline, context).run(module.operation)
        assert module.operation.verify() and "call @func_0" in str(module)


def test_a_jax_model_runs_on_two_devices(context, isolated_registry, tmp_path):
    require_dialect(context, "stablehlo")
    if not find_spec("jax"):
        pytest.skip("JAX is not installed")
    subprocess.run([sys.executable, DATA / "export_transformer.py", tmp_path], check=True)
    tac.load_hardware(DATA / "matrix_unit.py")
    result = tac.partition(tmp_path / "transformer.mlirbc", device_specs="MXU,CPU", iree_affinity=True)
    executor = tac.IreeExecutor()
    for path in sorted(tmp_path.glob("call_*.npz")):  # One for each branch.
        *inputs, expected = np.load(path).values()
        np.testing.assert_allclose(executor(result.module, "main", inputs)[0], expected, atol=2e-4)

    placed = Counter(DEVICE.get(op).lower() for op in work_ops(result.module.operation) if "dot_general" in op.name)
    dispatches = executor.list_dispatches(result.module)
    assert Counter(device for device, names in dispatches.items() for name in names if "matmul" in name) == placed
    assert placed["mxu"] and placed["cpu"]
    assert not [name for name in dispatches["mxu"] if "reduction" in name or "softmax" in name]


def test_check_rule_and_tac_verify_use_iree(command, tmp_path):
    @tac.rule("stablehlo.add")
    def add_to_multiply(op, build):
        return build.op("stablehlo.multiply", list(op.operands), op.result.type)

    with pytest.raises(AssertionError, match="result 0 of @main is off by"):
        check_rule(add_to_multiply, TANH_PROGRAM)
    (tmp_path / "program.mlir").write_bytes(TANH_PROGRAM)
    outcome = command("verify", tmp_path / "program.mlir", tmp_path / "program.mlir", "--calls=1")
    assert outcome.status == 0 and outcome.out.startswith("IREE: equal")
