"""The rules for attention and recurrences together, as the optimizer applies them for the GPU."""

from collections import Counter

import numpy as np
import pytest

import tac
from attention_cases import add_weights, attend, merge_heads, project, split_channels, split_heads
from graphs import describe_differences, run_on_cpu
from helpers import assert_same_results, build_case, f32, get_op_names
from tac.runtime.process import RuntimeProcess


def translate_case(case, directory, **options):
    (directory / "model.tflite").write_bytes(case.model)
    tac.translate(directory / "model.tflite", directory / "out.tflite", precision="f32", **options)
    return (directory / "out.tflite").read_bytes()


def build_grouped_query_attention(g):
    x = g.input(f32(1, 6, 32))
    cos, sin = (g.weights(f32(1, 1, 6, 8), -1, 1) for _ in range(2))

    def rotate(heads):
        first, second = split_channels(g, heads, [4, 4], use_slices=True)
        rotated = g.concat([g.unary("neg", second), first], 3)
        return g.binary("add", g.binary("mul", heads, cos), g.binary("mul", rotated, sin))

    queries, keys, values = (split_heads(g, project(g, x, size), 8) for size in (32, 16, 16))
    mask = g.constant(np.float32(np.tri(6) - 1)[None, None] * 1e4)
    heads = attend(g, rotate(queries), rotate(keys), values, lambda scores: g.binary("add", scores, mask))
    return g.binary("add", x, project(g, merge_heads(g, heads), 32))


def build_lstm(g):
    x, weights, recurrent_weights = g.input(f32(1, 5, 8)), add_weights(g, 16, 8), add_weights(g, 16, 4)
    cell, state = g.input(f32(1, 4)), g.input(f32(1, 4))
    for index in range(5):
        step = g.reshape(g.slice_axis(x, 1, index, 1), (1, 8))
        gates = g.binary("add", g.linear(step, weights, g.none()), g.linear(state, recurrent_weights, g.none()))
        names, parts = ("logistic", "logistic", "tanh", "logistic"), split_channels(g, gates, [4] * 4, False)
        input_gate, forget_gate, candidate, output_gate = map(g.unary, names, parts)
        cell = g.binary("add", g.binary("mul", forget_gate, cell), g.binary("mul", input_gate, candidate))
        state = g.binary("mul", output_gate, g.unary("tanh", cell))
    return state


def build_split_readers(g):
    """The accelerator would remove the concatenation, and fuse each binary op into the split that it reads twice."""
    x = g.input(f32(1, 8))
    results = [g.concat(split_channels(g, project(g, x, 12), [4, 8], use_slices=False)[::-1], 1)]
    for count, index, name, activation in ((2, 0, "mul", "logistic"), (3, 0, "mul", ""), (7, 3, "sub", "")):
        parts = split_channels(g, project(g, x, 4 * count), [4] * count, use_slices=False)
        first, second = parts.pop(index), parts.pop(index)
        operands = [g.unary(activation, first) if activation else first, second]
        results += [g.binary(name, *operands[:: -1 if name == "mul" else 1]), *parts]
    return results


def test_grouped_query_attention_has_one_projection_one_rotation_and_no_tile(tmp_path):
    case = build_case(build_grouped_query_attention)
    translated = translate_case(case, tmp_path)
    counts = Counter(get_op_names(translated))
    assert [counts[name] for name in ("fully_connected", "gather", "conv_2d", "tile", "slice")] == [1, 1, 1, 0, 0]
    assert_same_results(case, translated)


def test_lstm_projects_its_input_once(tmp_path):
    case = build_case(build_lstm)
    translated = translate_case(case, tmp_path)
    counts = Counter(get_op_names(translated))
    assert [counts[name] for name in ("fully_connected", "logistic", "slice")] == [1 + 5, 5, 0]
    assert_same_results(case, translated)


@pytest.mark.usefixtures("gpu")
def test_split_results_are_right_on_the_gpu(tmp_path):
    with RuntimeProcess() as process:
        for build, optimize in ((build_split_readers, False), (build_split_readers, True), (build_lstm, True)):
            case = build_case(build)
            process.load(translate_case(case, tmp_path, optimize=optimize), "GPU")
            assert describe_differences(run_on_cpu(case.model, case.inputs), process.run(case.inputs)) == ""
