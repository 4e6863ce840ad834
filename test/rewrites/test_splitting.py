"""Weights above a GPU's buffer size. The limit is lowered, so that small seeded graphs reach it."""

import dataclasses

import numpy as np
import pytest

import tac
from helpers import (
    assert_same_results,
    build_case,
    build_legalizable_graph,
    build_unsupported_ops,
    f32,
    get_op_names,
    i32,
    read_records,
    rewrite_case,
)
from tac.hardware.gpu import Gpu
from tac.ir.types import Quantization, shape_of
from tac.rewrites.splitting import split_table
from tac.runtime.cpu import CpuModel, RunError

MAX_BUFFER_BYTES = 16384
INDEX_COUNT = 100


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(Gpu, "limits", dataclasses.replace(Gpu.limits, max_buffer_bytes=MAX_BUFFER_BYTES))


def build_table(g, dtype):
    rows, width = int(g.rng.integers(700, 900)), int(g.rng.integers(25, 40))
    if dtype == "i8":
        scales = Quantization.of(np.float32(g.rng.uniform(0.01, 0.02, rows)).tolist(), [0] * rows, 0)
        return g.constant(g.rng.integers(-127, 128, (rows, width), np.int8), scales)
    constant = g.constant(g.rng.normal(size=(rows, width)).astype(dtype.replace("f", "float")))
    return g.dequantize(constant) if dtype == "f16" else constant


def add_permuted_indices(g, weights):
    """So few that the result of the lookup fits a buffer."""
    return g.input(i32(INDEX_COUNT), values=g.rng.permutation(shape_of(weights)[0])[:INDEX_COUNT].astype(np.int32))


def build_embedding_lookup(g, weights):
    return g.op("embedding_lookup", [add_permuted_indices(g, weights), weights], f32(INDEX_COUNT, shape_of(weights)[1]))


def build_gather(g, weights):
    return g.gather(weights, add_permuted_indices(g, weights), 0)


def build_fully_connected(g, weights):
    rows, width = shape_of(weights)
    return g.linear(g.input(f32(2, width)), weights, g.weights(f32(rows)) if g.chance(0.5) else g.none())


def build_batch_matmul(g, weights):
    (rows, width), is_transposed = shape_of(weights), g.chance(0.5)
    operands = [g.input(f32(1, 2, width)), weights if is_transposed else g.transpose(weights, (1, 0))]
    return g.op("batch_matmul", operands, f32(1, 2, rows), adj_x=False, adj_y=is_transposed)


def get_max_buffer_bytes(model):
    return max(len(buffer["data"] or b"") for buffer in read_records(model)["buffers"])


WEIGHT_USERS = [
    (build_embedding_lookup, "f32"),
    (build_embedding_lookup, "i8"),
    (build_gather, "f32"),
    (build_batch_matmul, "f32"),
]
WEIGHT_USERS += [(build_fully_connected, dtype) for dtype in ("f32", "f16", "i8")]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("build_user", "dtype"), WEIGHT_USERS)
def test_a_rewritten_model_has_no_buffer_above_the_limit(build_user, dtype, seed):
    case = build_case(lambda g: [build_user(g, build_table(g, dtype)), build_legalizable_graph(g)], seed)
    result = tac.translate(case.model)
    assert get_max_buffer_bytes(result.model) <= MAX_BUFFER_BYTES < get_max_buffer_bytes(case.model)
    assert result.report.translated.is_whole
    assert_same_results(case, result.model)
    assert tac.translate(result.model).model == result.model


@pytest.mark.parametrize(("build_user", "dtype"), WEIGHT_USERS)
def test_split_weights_give_expected_results_on_gpu(build_user, dtype, gpu):
    case = build_case(lambda g: [build_user(g, build_table(g, dtype)), build_legalizable_graph(g)])
    verification = tac.verify(case.model, tac.translate(case.model).model, device_specs="GPU,CPU", inputs=case.inputs)
    assert verification, str(verification)


def test_split_table_returns_every_row_and_rejects_invalid_indices():
    case = build_case(lambda g: build_gather(g, build_table(g, "f32")))
    row_count = max(tensor["shape"][0] for tensor in read_records(case.model)["subgraphs"][0]["tensors"])
    original, split = CpuModel(case.model), CpuModel(rewrite_case(split_table, case))
    for start in range(0, row_count, INDEX_COUNT):
        inputs = {"in0": np.arange(start, start + INDEX_COUNT, dtype=np.int32) % row_count}
        np.testing.assert_array_equal(split.run(inputs)["out0"], original.run(inputs)["out0"])
    for index in (-1, row_count):
        with pytest.raises(RunError, match="GATHER"):
            split.run({"in0": np.full(INDEX_COUNT, index, np.int32)})


def test_tied_weights_stay_shared():
    case = build_case(
        lambda g: [
            build_embedding_lookup(g, weights := build_table(g, "f32")),
            build_fully_connected(g, weights),
            build_legalizable_graph(g),
        ]
    )
    before, after = (
        sum(len(buffer["data"] or b"") for buffer in read_records(model)["buffers"])
        for model in (case.model, tac.translate(case.model).model)
    )
    assert after < 1.1 * before


def test_fully_delegated_model_is_unchanged():
    case = build_case(lambda g: build_embedding_lookup(g, build_table(g, "f32")))
    assert tac.translate(case.model).model == case.model


def test_a_table_that_stays_on_the_cpu_is_not_split():
    def build(g):
        x = build_unsupported_ops(g, build_embedding_lookup(g, build_table(g, "f32")))
        for _ in range(300):
            x = g.unary("tanh", x)
        return g.unary("log_softmax", x)

    translated = tac.translate(build_case(build).model).model
    assert (get_op_names(translated).count("embedding_lookup"), "log_softmax" in get_op_names(translated)) == (1, False)


def test_stages_are_split_too(tmp_path):
    tac.translate(
        build_case(lambda g: build_fully_connected(g, build_table(g, "f32"))).model, stages=tmp_path, io_device="GPU"
    )
    assert max(get_max_buffer_bytes(path.read_bytes()) for path in tmp_path.glob("*.tflite")) <= MAX_BUFFER_BYTES


def test_stages_are_split_without_legalization_rules(tmp_path, monkeypatch):
    monkeypatch.setattr(Gpu, "cures", ())
    test_stages_are_split_too(tmp_path)
