"""Translation to a single file."""

import numpy as np
import pytest

import tac
from cases import generate_case
from graphs import describe_differences
from helpers import (
    CASE_COUNT,
    EXAMPLE,
    assert_same_results,
    build_case,
    build_heavy_ops,
    build_legalizable_graph,
    build_unsupported_ops,
    f32,
    get_op_names,
    i32,
)
from tac.hardware import get_hardware_descriptions
from tac.ir.diagnostics import handle_diagnostics
from tac.ir.types import TensorType
from tac.runtime.cpu import CpuModel

ACCELERATORS = [name for name in get_hardware_descriptions() if name != "CPU"]


def translate_case(case, **options):
    """The translation, and the text of its warnings."""
    warnings = []
    with handle_diagnostics(warnings.append):
        return tac.translate(case.model, **options), " ".join(item.message for item in warnings)


@pytest.mark.parametrize(
    ("device", "seed"),
    [(device, seed) for index, device in enumerate(ACCELERATORS) for seed in range(index % 2, CASE_COUNT, 2)],
)
def test_random_graphs_keep_their_results_and_translate_to_themselves(device, seed, context):
    case, _ = generate_case("stateful", seed, context)
    result, _ = translate_case(case, device_specs=[device, "CPU"])
    assert_same_results(case, result.model, calls=3, tolerance=1e-3)
    assert translate_case(case._replace(model=result.model), device_specs=[device, "CPU"])[0].model == result.model


def test_a_fully_delegated_model_is_written_unchanged():
    case = build_case(lambda g: g.binary("sub", g.unary("tanh", g.input(f32(1, 8))), g.input(f32(1, 8))))
    assert tac.translate(case.model).model == case.model


def test_the_example_is_fully_delegated_and_correct(gpu):
    result = tac.translate(EXAMPLE, verify=True, require_full=True)
    assert result.report.original.delegated < result.report.original.nodes / 2
    assert result.verdict.checks[1].delegated == (result.report.translated.nodes,) * 2


def test_ops_that_stay_on_the_cpu_keep_their_form():
    def build(g):
        x = build_unsupported_ops(g, g.unary("log_softmax", g.input(f32(512, 512))))
        return g.unary("log_softmax", build_heavy_ops(g, build_heavy_ops(g, x)))

    case = build_case(build)
    result, _ = translate_case(case)
    assert get_op_names(result.model).count("log_softmax") == 1
    assert get_op_names(result.model)[0] == "log_softmax"
    assert_same_results(case, result.model)


def build_side_branch(g):
    """The runtime would run the heavy branch first, apart from what follows the unsupported op."""
    branch = build_heavy_ops(g, g.input(f32(512, 512)))
    return build_heavy_ops(
        g, g.binary("add", g.cast(g.binary("bitwise_xor", g.input(i32(512, 512)), 5), "f32"), branch)
    )


def build_cheap_ops_first(g):
    x = g.input(f32(1, 512))
    for _ in range(12):
        x = g.unary("tanh", x)
    return build_heavy_ops(g, g.binary("add", build_unsupported_ops(g, x), g.weights(f32(512, 1))))


@pytest.mark.parametrize("build", [build_side_branch, build_cheap_ops_first])
def test_the_selected_partition_has_most_of_the_workload(build):
    case = build_case(build)
    result, _ = translate_case(case)
    assert result.report.original.devices["GPU"].work < 0.6
    assert result.report.translated.devices["GPU"].work > 0.95
    assert tac.translate(result.model).model == result.model
    assert_same_results(case, result.model)


@pytest.mark.parametrize("build", [build_side_branch, build_cheap_ops_first])
def test_the_runtime_selects_the_predicted_partition(build, gpu):
    result = tac.translate(build_case(build).model, verify=True)
    assert result.verdict.checks[1].delegated == (result.report.translated.delegated, result.report.translated.nodes)


def test_an_op_with_a_known_defect_and_no_legalization_falls_back_to_the_cpu():
    case = build_case(lambda g: g.binary("right_shift", g.input(i32(1, 8)), g.input(i32(1, 8), 0, 3)))
    result, warnings = translate_case(case)
    assert result.report.original.blockers[0].is_hazard
    assert (result.report.translated.delegated, warnings) == (0, "")
    assert_same_results(case, result.model)


def test_a_graph_with_an_unavoidable_defect_is_written_with_a_warning():
    case = build_case(
        lambda g: g.op("reshape", [g.input(f32(2, 3)), g.input(i32(2), values=np.int32([3, 2]))], f32(-1, -1))
    )
    result, warnings = translate_case(case)
    assert result.model == case.model
    assert "tfl.reshape" in warnings
    assert "--stages" in warnings


def test_a_filter_stops_rewrites_and_a_delegated_pin_is_reported(tmp_path):
    (tmp_path / "all").write_text('tac_filters { function_filter { function_name_pattern: "main" } }')
    case = build_case(build_legalizable_graph)
    result, warnings = translate_case(case, filter_file=tmp_path / "all")
    assert result.model == case.model
    assert "1 pinned op(s) to GPU" in warnings


def test_fixing_an_input_shape_folds_what_was_computed_from_it():
    def build(g):
        x = g.input(f32(-1, -1, 4), values=np.float32(g.rng.normal(size=(2, 3, 4))))
        batch = g.slice_axis(g.op("shape", [x], i32(3)), 0, 0, 1)
        return g.unary("tanh", g.op("reshape", [x, g.concat([batch, g.ints([-1])], 0)], f32(-1, -1)))

    case = build_case(build)
    result, _ = translate_case(case, input_shapes={"in0": (2, 3, 4)})
    assert get_op_names(result.model) == ["reshape", "tanh"]
    assert CpuModel(result.model).get_signatures()[""].outputs["out0"][:1] == ((2, 12),)
    assert_same_results(case, result.model)
    for shapes, message in (({"in0": (2, 3, 5)}, r"has the shape \?,\?,4"), ({"x": (1,)}, "the inputs are: in0")):
        with pytest.raises(tac.TacError, match=message):
            tac.translate(case.model, input_shapes=shapes)


def test_narrowing_the_interface_fully_delegates_an_int64_model():
    def build(g):
        rows = g.gather(g.weights(f32(10, 8)), g.input(TensorType((1, 5), "i64"), 0, 9), 0)
        return g.op("arg_max", [rows, g.ints(2)], TensorType((1, 5), "i64"))

    case = build_case(build)
    kept = tac.translate(case.model)
    assert_same_results(case, kept.model)
    assert "--narrow-io" in kept.report.translated.blockers[0].advice
    narrowed = tac.translate(case.model, narrow_io=True, require_full=True)
    actual = CpuModel(narrowed.model).run({"in0": case.inputs["in0"].astype(np.int32)})
    assert describe_differences({"out0": CpuModel(case.model).run(case.inputs)["out0"].astype(np.int32)}, actual) == ""


def test_output_does_not_depend_on_the_hash_seed(process, monkeypatch):
    outputs = set()
    for seed, flags in [(seed, flags) for seed in "12" for flags in ([], ["--output-mlir"])]:
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        outputs.add(process("tac-translate", EXAMPLE, *flags, check=True).stdout)
    assert len(outputs) == 2


def test_a_long_chain_needs_no_recursion():
    def build(g):
        x = g.cast(g.input(TensorType((1, 4), "i8")), "i64")
        for _ in range(1200):
            x = g.binary("maximum", x, 0)
        return g.cast(x, "f32")

    case = build_case(build)
    assert_same_results(case, tac.translate(case.model, validate=False).model)


def test_a_size_that_a_rule_makes_constant_is_folded_though_the_gpu_could_add_it():
    def build(g):
        x = g.input(f32(8, 4))
        size = g.binary("add", g.op("shape", [x], i32(2)), g.ints([-3, 0]))
        return g.op("tanh", [g.op("slice", [x, g.ints([0, 0]), size], f32(-1, 4))], f32(5, 4))

    case = build_case(build)
    result, _ = translate_case(case)
    assert get_op_names(result.model) == ["slice", "tanh"]
    assert result.report.translated.is_whole
    assert_same_results(case, result.model)
