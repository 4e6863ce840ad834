"""Output for GPU takes portable forms where they are free, and never breaks the classic delegate."""

import numpy as np
import pytest

from graphs import read_model_bytes
from helpers import build_case, f32, i32
from placement import build_causal_select, predict_placement, translate_case
from tac.hardware import get_hardware
from tac.ir.ops import get_op_name, work_ops
from tac.tflite.versions import VERSION_ATTRIBUTE, get_op_version


def build_high_version_transpose(g):
    return g.op(
        "transpose", [g.input(f32(1, 2, 3, 4)), g.ints([0, 2, 1, 3])], f32(1, 3, 2, 4), **{VERSION_ATTRIBUTE: 6}
    )


def build_between_activations(build_inner):
    return lambda g: g.unary("tanh", build_inner(g, g.unary("tanh", g.input(f32(1, 4, 8)))))


@pytest.mark.parametrize(
    "build",
    [
        build_high_version_transpose,
        build_between_activations(lambda g, x: g.binary("add", x, g.weights(f32(4, 8)))),
        build_between_activations(lambda g, x: g.concat([g.weights(f32(1, 1, 8)), x], 1)),
        build_between_activations(lambda g, x: g.matmul(x, g.unary("exp", g.input(f32(1, 8, 4))))),
    ],
    ids=["version", "operand ranks", "concatenation", "matmul"],
)
def test_gpu_output_takes_a_free_portable_form(build):
    def find_issues(model):
        module = read_model_bytes(model).module
        return list(filter(None, map(get_hardware("GPU").find_portability_issue, work_ops(module.operation))))

    case = build_case(build)
    assert len(find_issues(case.model)) == 1
    assert find_issues(translate_case(case, "GPU")) == []


def build_behind_squeeze(build_tail):
    """The classic delegate keeps the original's first partition, and so never sees the tail."""

    def build_graph(g):
        x = g.input(f32(1, 1, 2, 8))
        for name in ("tanh", "abs", "sqrt", "exp"):
            x = g.unary(name, x)
        return build_tail(g, g.op("squeeze", [x], f32(2, 8)))

    return build_graph


TAILS = {
    "concatenation": lambda g, x: g.concat([x, g.weights(f32(2, 3))], 1),
    "constant condition": lambda g, x: g.select(
        g.constant(np.tri(2, 8, dtype=bool)[None]), g.reshape(x, (1, 2, 8)), g.full((), 5, f32())
    ),
    "constant table": lambda g, x: g.binary(
        "add", x, g.gather(g.weights(f32(5, 8)), g.reshape(g.input(i32(1, 2), 0, 4), (2,)), 0)
    ),
    "scalar": lambda g, x: g.op("sum", [x, g.ints([0, 1])], f32(), keep_dims=False),
}


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("tail", TAILS)
def test_gpu_output_builds_on_the_classic_delegate_if_the_original_does(tail, optimize):
    case = build_case(build_behind_squeeze(TAILS[tail]))
    original_defects = predict_placement(case.model, "GPU_CLASSIC")[1]
    model = translate_case(case, "GPU", optimize=optimize)
    assert predict_placement(model, "GPU") == ([], [])
    assert (original_defects, predict_placement(model, "GPU_CLASSIC")[1]) == ([], [])


def test_gpu_output_pays_nothing_for_a_delegate_that_fails_on_the_original():
    case = build_case(build_causal_select)
    module = read_model_bytes(translate_case(case, "GPU")).module
    assert [(get_op_name(op), get_op_version(op)) for op in work_ops(module.operation)] == [("tfl.select_v2", 1)]
