"""A tensor that the GPU's graph transformations merge away, although it is an output of the partition."""

import pytest

import tac
from graphs import describe_differences, run_on_cpu
from helpers import build_case, build_unsupported_ops, f32
from layout_cases import apply_convolution, apply_dense
from tac.runtime.process import RuntimeProcess

STEPS = {
    "scale": lambda g, x: g.binary("mul", x, g.weights(f32(4))),
    "offset": lambda g, x: g.binary("add", x, g.weights(f32(4))),
    "pad": lambda g, x: g.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]),
    "dense": lambda g, x: apply_dense(g, x, 4),
    "convolution": lambda g, x: apply_convolution(g, x, 4, size=3),
    "identity": lambda g, x: g.copy(x),
    "tanh": lambda g, x: g.unary("tanh", x),
}


def build_chain(producers, users, use=lambda g, shared, result: [shared, result]):
    def build(g):
        values = [g.input(f32(1, 4, 4, 4))]
        for name in f"{producers} {users}".split():
            values.append(STEPS[name](g, values[-1]))
        return use(g, values[len(producers.split())], values[-1])

    return build_case(build)


def add_residual_after_cpu_ops(g, shared, result):
    """The `add` is legal, but is in a second partition."""
    return [g.binary("add", shared, build_unsupported_ops(g, g.binary("maximum", g.unary("tanh", result), 2)))]


def get_defect_codes(layout):
    return [blocker.code for blocker in layout.blockers if blocker.is_hazard]


@pytest.fixture(scope="module")
def gpu_process():
    with RuntimeProcess() as process:
        yield process


@pytest.mark.parametrize(
    "arguments",
    [
        ("dense", "scale"),
        ("offset", "identity convolution"),
        ("pad", "convolution"),
        ("dense scale", "offset"),
        ("scale", "dense", add_residual_after_cpu_ops),
    ],
)
def test_a_merged_output_is_wrong_before_translation_and_right_after(arguments, gpu, gpu_process):
    assert_only_the_original_is_wrong(build_chain(*arguments), "merged_output", gpu_process)


@pytest.mark.parametrize(
    ("name", "dtype", "code"),
    [
        ("reduce_max", "f32", "merged_extremum"),
        ("reduce_min", "i32", "merged_extremum"),
        ("sum", "f32", "merged_output"),
    ],
)
def test_a_reduction_of_a_sum_is_wrong_before_translation_and_right_after(name, dtype, code, gpu, gpu_process):
    def build(g):
        total = g.binary("add", *(g.input(f32(1, 8, 8, 8).with_dtype(dtype)) for _ in range(2)))
        return [g.reduce(name, total, [3]), *[total] * (name == "sum")]

    assert_only_the_original_is_wrong(build_case(build), code, gpu_process)


def assert_only_the_original_is_wrong(case, code, gpu_process):
    translation, expected = tac.translate(case.model, precision="f32"), run_on_cpu(case.model, case.inputs)
    assert get_defect_codes(translation.report.original) == [code]
    assert get_defect_codes(translation.report.translated) == []
    for model, is_wrong in (case.model, True), (translation.model, False):
        gpu_process.load(model, "GPU")
        assert bool(describe_differences(expected, gpu_process.run(case.inputs))) == is_wrong


@pytest.mark.parametrize(("producers", "users"), [("dense", "tanh"), ("tanh", "dense"), ("scale", "offset")])
def test_ops_that_are_not_merged_have_no_defect(producers, users):
    assert get_defect_codes(tac.explain(build_chain(producers, users).model, precision="f32").original) == []
