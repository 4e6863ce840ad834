"""What many tests share."""

import os
from pathlib import Path

import numpy as np

from graphs import Graph, describe_differences, read_model_bytes
from tac.ir.ops import get_op_name, work_ops
from tac.ir.types import TensorType
from tac.rewrites.shape_guards import is_guard_location
from tac.runtime.cpu import CpuModel
from tac.support.files import InputFile
from tac.testing import apply_once
from tac.tflite.container import read_container, write_container
from tac.tflite.model import Model
from tac.tflite.schema import get_table
from tac.tflite.writer import serialize_model

ROOT = Path(__file__).parents[1]
DATA = ROOT / "test" / "data"
EXAMPLE = ROOT / "examples" / "llama.tflite"
CASE_COUNT = int(os.environ.get("TAC_TEST_CASE_COUNT", "6"))
"""Seeded cases for each rule. Other seeded tests scale with it."""


def f32(*shape):
    return TensorType(shape, "f32")


def i32(*shape):
    return TensorType(shape, "i32")


def build_case(build, seed=0):
    """The case whose results `build(graph)` returns."""
    graph = Graph(seed)
    results = build(graph)
    return graph.finish(*(results if isinstance(results, list) else [results]))


def rewrite_case(rule, case, **options):
    """Apply `rule`, which must match, to `case.module`, and return the serialized model."""
    (trace,) = apply_once(rule, case.module, **options)
    assert trace.applied, trace.last_reasons
    return serialize_model(Model(case.module))


def get_op_names(model, with_guards=False):
    module = read_model_bytes(model).module  # Ops from a walk do not keep their module alive.
    ops = [op for op in work_ops(module.operation) if with_guards or not is_guard_location(op.location)]
    return [get_op_name(op).removeprefix("tfl.") for op in ops]


def read_records(model):
    return read_container(InputFile(model)).root


def assert_same_results(case, translated, calls=1, **tolerances):
    before, after = CpuModel(case.model), CpuModel(translated)
    for _ in range(calls):
        assert describe_differences(before.run(case.inputs), after.run(case.inputs), **tolerances) == ""


def build_legalizable_graph(g):
    """One op that the GPU refuses and a rule cures."""
    return g.unary("log_softmax", g.unary("tanh", g.input(f32(1, 8))))


def build_unsupported_ops(g, x):
    """Three ops on f32, of which no accelerator has the second and no rule cures it."""
    return g.cast(g.binary("bitwise_xor", g.cast(x, "i32"), 5), "f32")


def build_heavy_ops(g, x):
    """Work that is worth moving to an accelerator, on [512, 512]."""
    return g.unary("tanh", g.linear(x, g.constant(np.float32(g.rng.normal(0, 0.04, (512, 512)))), g.none()))


def write_records(path, root):
    with path.open("wb") as out:
        write_container(out, root, None, None)
    return path


def write_model_with_external_weights(directory):
    """A model that TAC rewrites, whose fully_connected weights are in `directory`/weights.bin."""
    weights = np.linspace(-1, 1, 64, dtype=np.float32).reshape(8, 8)
    case = build_case(lambda g: g.unary("log_softmax", g.linear(g.input(f32(1, 8)), g.constant(weights), g.none())))
    root = read_records(case.model)
    (subgraph,) = root["subgraphs"]
    tensors = tuple(
        tensor.updated(buffer=0, external_buffer=2**31 + 1) if tuple(tensor["shape"]) == weights.shape else tensor
        for tensor in subgraph["tensors"]
    )
    root = root.updated(
        subgraphs=(subgraph.updated(tensors=tensors),),
        external_buffer_groups=(get_table("ExternalBufferGroup")(name=b"weights.bin"),),
        external_buffers=(get_table("ExternalBuffer")(id=2**31 + 1, group=0, offset=0, length=weights.nbytes),),
    )
    directory.mkdir(exist_ok=True)
    (directory / "weights.bin").write_bytes(weights.tobytes())
    return write_records(directory / "model.tflite", root)
