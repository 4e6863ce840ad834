"""Stateful models: decomposed recurrent ops, hoisted variable accesses and explicit state."""

import numpy as np
import pytest

import tac
from control_flow_cases import build_call, build_guarded_branch, build_tensor_list_loop
from graphs import Graph, describe_differences, read_model_bytes
from helpers import build_case, build_legalizable_graph, f32, get_op_names, read_records, rewrite_case, write_records
from op_cases import GENERATORS
from random_graphs import build_variable
from state_cases import build_fused_op, build_integer_lstm, build_integer_svdf, build_rnn, build_state
from tac.hardware import get_hardware
from tac.ir.diagnostics import handle_diagnostics
from tac.ir.functions import get_defined_functions
from tac.ir.ops import to_attribute
from tac.ir.variables import Variable
from tac.legalization.delegation import predict_delegation
from tac.rewrites import control_flow, disguises, recurrent
from tac.rewrites.variable_accesses import hoist_variable_accesses
from tac.runtime.cpu import CpuModel
from tac.testing import apply_once
from tac.tflite.explicit_state import METADATA_NAME, read_explicit_state
from tac.tflite.model import SIGNATURES, Model
from tac.tflite.writer import serialize_model

VARIABLE_OPS = {"tfl.assign_variable", "tfl.call_once", "tfl.read_variable", "tfl.var_handle"}
FUSED_OPS = [
    *(
        f"{prefix}{cell}"
        for prefix in ("", "unidirectional_sequence_", "bidirectional_sequence_")
        for cell in ("lstm", "rnn")
    ),
    "svdf",
]


@pytest.fixture
def translate(tmp_path):
    """Returns the translated model, and collects its warnings in `translate.warnings`."""

    def run(model, **options):
        (tmp_path / "in.tflite").write_bytes(model)
        with handle_diagnostics(lambda diagnostic: run.warnings.append(diagnostic.message)):
            tac.translate(tmp_path / "in.tflite", tmp_path / "out.tflite", precision="f32", **options)
        return (tmp_path / "out.tflite").read_bytes()

    run.warnings = []
    return run


def assert_same_sequence(case, translated, **tolerances):
    """Three calls with different inputs, so that stale or swapped state shows."""
    before, after, rng = CpuModel(case.model), CpuModel(translated), np.random.default_rng(0)
    for _ in range(3):
        inputs = {name: rng.permuted(array) if array.ndim else array for name, array in case.inputs.items()}
        expected = before.run(inputs)
        assert describe_differences(expected, after.run(inputs), **tolerances) == ""


def get_fallback_op_names(model):
    module = read_model_bytes(model).module
    delegation = predict_delegation(get_defined_functions(module.operation)[0], get_hardware("GPU"))
    return {op.name for op in delegation.fallback_ops}


def has_variable_tensor(model):
    return any(tensor["is_variable"] for graph in read_records(model)["subgraphs"] for tensor in graph["tensors"])


@pytest.mark.parametrize("op_name", FUSED_OPS)
def test_decomposition_preserves_results_over_calls(op_name, context):
    rule, match_count = getattr(recurrent, f"decompose_{op_name.rpartition('_')[2]}"), 0
    for seed in range(16):
        graph = Graph(seed, context)
        case = graph.finish(*GENERATORS[op_name](graph, op_name))
        (trace,) = apply_once(rule, case.module)
        if trace.applied:
            match_count += 1
            assert_same_sequence(case, serialize_model(Model(case.module)))
        else:
            assert trace.last_reasons[rule.name].startswith("LiteRT's")
    assert match_count >= 6


@pytest.mark.parametrize(
    ("build", "rule", "is_approximate", "max_steps"),
    [(build_integer_svdf, recurrent.decompose_svdf, False, 1), (build_integer_lstm, recurrent.decompose_lstm, True, 2)],
)
def test_integer_decomposition_is_within_quantization_steps(build, rule, is_approximate, max_steps):
    for seed in range(3):
        case = build_case(build, seed)
        before, after = CpuModel(case.model), CpuModel(rewrite_case(rule, case, allow_approximate=is_approximate))
        for _ in range(3):
            expected = before.run(case.inputs)["out0"].astype(int)
            assert np.ptp(expected) > 16
            assert np.abs(after.run(case.inputs)["out0"] - expected).max() <= max_steps


def test_fused_lstm_leaves_only_variable_ops_on_the_cpu(translate):
    case = build_case(lambda g: GENERATORS["lstm"](g, "unidirectional_sequence_lstm", "f32"), 1)
    translated = translate(case.model, resource_state=True)
    assert get_fallback_op_names(translated) == VARIABLE_OPS and not has_variable_tensor(translated)
    assert not translate.warnings
    assert_same_sequence(case, translated)
    for device in ("CPU", "QUALCOMM_HTP"):  # Qualcomm's compiler fails on resource variables too.
        assert translate(case.model, device_specs=[device], resource_state=True) == case.model


def test_fused_op_stays_resettable_by_default_and_both_flags_are_suggested(translate):
    case = build_case(lambda g: [*build_rnn(g, "rnn", "f32"), build_legalizable_graph(g)])
    model = CpuModel(translate(case.model))
    first, second = (model.run(case.inputs)["out0"] for _ in range(2))
    model.interpreter.reset_all_variables()
    assert np.array_equal(model.run(case.inputs)["out0"], first) and not np.array_equal(second, first)
    report = tac.explain(case.model, precision="f32")
    for text in (*translate.warnings, report.summary(), report.to_text(), report.to_json(), report.to_html()):
        assert "--resource-state or --explicit-state" in text
    assert len(translate.warnings) == 1


def test_shared_variable_tensor_stays_one_state(translate):
    def build(g):
        state, x = build_state(g, f32(1, 4)), g.input(f32(1, 4))
        previous = g.unary("abs", state)
        for _ in range(2):
            operands = [x, g.weights(f32(4, 4)), g.weights(f32(4, 4)), g.weights(f32(4)), state]
            (x,) = build_fused_op(g, "rnn", operands, [f32(1, 4)], fused_activation_function="TANH")
        return [previous, x, g.unary("neg", state)]

    case = build_case(build)
    translated = translate(case.model, resource_state=True)
    assert get_fallback_op_names(translated) == VARIABLE_OPS
    assert_same_sequence(case, translated)


def test_state_that_is_dequantized_from_fp16_zeros_carries_over(translate, tmp_path):
    def build(g):
        operands = [g.input(f32(1, 4)), g.weights(f32(4, 4)), g.weights(f32(4, 4)), g.weights(f32(4))]
        operands.append(g.dequantize(g.constant(np.zeros((1, 4), np.float16))))
        return build_fused_op(g, "rnn", operands, [f32(1, 4)], fused_activation_function="TANH")

    case = build_case(build)
    root = read_records(case.model)
    (subgraph,) = root["subgraphs"]
    state_index = subgraph["operators"][-1]["inputs"][4]
    tensors = tuple(item.updated(is_variable=index == state_index) for index, item in enumerate(subgraph["tensors"]))
    path = write_records(tmp_path / "variable.tflite", root.updated(subgraphs=(subgraph.updated(tensors=tensors),)))
    case = case._replace(model=path.read_bytes())
    translated = translate(case.model, resource_state=True)
    assert not has_variable_tensor(translated)
    assert_same_sequence(case, translated)


def test_no_op_is_decomposed_if_a_variable_tensor_would_remain(translate):
    case = build_case(lambda g: [*build_rnn(g, "rnn", "f32"), *build_integer_lstm(g)])
    assert get_op_names(translate(case.model, resource_state=True)) == get_op_names(case.model)
    assert ["will fail on GPU" in message for message in translate.warnings] == [True]
    with pytest.raises(tac.TacError, match=r"tfl.unidirectional_sequence_lstm: .*--allow-approximate"):
        translate(case.model, explicit_state=True)


def build_two_variables(g):
    """The second read follows the first write."""
    return g.unary("tanh", build_variable(g, g.unary("tanh", build_variable(g, g.input(f32(1, 8)), [])), []))


def test_interleaved_accesses_leave_one_partition(translate):
    case = build_case(build_two_variables)
    assert get_fallback_op_names(case.model) > VARIABLE_OPS
    translated = translate(case.model)
    assert get_fallback_op_names(translated) == VARIABLE_OPS and not translate.warnings
    assert_same_sequence(case, translated)


def test_scalar_variable_is_stored_as_a_vector(translate):
    case = build_case(lambda g: g.unary("tanh", build_variable(g, g.input(f32()), [])))
    translated = translate(case.model)
    assert get_fallback_op_names(translated) == VARIABLE_OPS and not translate.warnings
    assert_same_sequence(case, translated)


def create_initializer(g, variables, tensor):
    initializer = Graph(0, module=g.module, symbol="initialize", private=False)
    for variable in variables:
        variable.build_write(initializer, initializer.weights(tensor))
    initializer.close()


@pytest.mark.parametrize("seed", range(12))
def test_hoisting_preserves_random_accesses_around_branches_that_write(seed, context):
    g, variables, tensor = Graph(seed, context), [Variable("", name) for name in "abc"], f32(1, 4)
    create_initializer(g, variables, tensor)
    g.opaque("call_once", [], [], session_init_function="initialize")
    value = g.input(tensor)

    def build_writer(f, x):
        variable = g.pick(*variables)
        previous = variable.build_read(f, tensor)
        variable.build_write(f, f.unary("cos", x))
        return [f.unary("sin", previous)]

    for _ in range(16):
        if g.chance(0.1):
            builders = dict.fromkeys(("then_subgraph", "else_subgraph"), build_writer)
            (value,) = build_call(g, "if", [g.constant(np.array(True)), value], builders, [tensor], [tensor])
        elif g.chance(0.5):
            g.pick(*variables).build_write(g, value)
        else:
            value = g.unary("sin", g.binary("add", g.pick(*variables).build_read(g, tensor), value))
    case = g.finish(g.unary("neg", value))
    hoist_variable_accesses(g.function)
    case.module.operation.verify()
    hoisted = serialize_model(Model(case.module))
    assert len(get_op_names(hoisted)) < len(get_op_names(case.model))
    assert_same_sequence(case, hoisted)


def test_explicit_state_is_fully_delegated_and_verified(translate):
    case = build_case(lambda g: [build_two_variables(g), *build_rnn(g, "unidirectional_sequence_rnn", "f32")])
    translated = translate(case.model, explicit_state=True)
    assert not get_fallback_op_names(translated) and not translate.warnings
    states = read_explicit_state(read_model_bytes(translated).module.operation)
    assert [state.input for state in states][2:] == ["rnn_hidden_0_in"] and states[0].initial_value.any()
    assert tac.verify(case.model, translated).checks[0].problem is None
    swapped = translated.replace(b'"output": "rnn_hidden_0_out"', b'"output": "rnn_hidden_0_ouT"')
    assert "rnn_hidden_0_out" in tac.verify(case.model, swapped).checks[0].problem
    with pytest.raises(tac.TacError, match=f"'{METADATA_NAME}' is malformed"):
        tac.verify(case.model, translated.replace(b'"initial_value"', b'"initial_valuE"'))


def test_explicit_state_is_shared_by_signatures_and_omits_read_only_variables(translate):
    g, tensor, total, scale = Graph(0), f32(1, 4), Variable("", "model/total"), Variable("", "scale")
    create_initializer(g, [total, scale], tensor)
    peek = Graph(0, module=g.module, symbol="peek", private=False)
    for f in (g, peek):
        f.opaque("call_once", [], [], session_init_function="initialize")
    peek.close(peek.binary("sub", total.build_read(peek, tensor), peek.input(tensor)))
    update = g.binary("mul", g.input(tensor), scale.build_read(g, tensor))
    total.build_write(g, g.binary("add", total.build_read(g, tensor), update))
    signatures = [
        {"key": key, "function": key, "inputs": [["x", 0]], "outputs": [["y", 0]]} for key in ("main", "peek")
    ]
    g.module.operation.attributes[SIGNATURES] = to_attribute(signatures, g.context)
    case = g.finish(update)
    translated = translate(case.model, explicit_state=True)
    names = {key: [sorted(side) for side in item] for key, item in CpuModel(translated).get_signatures().items()}
    assert names == {
        "main": [["model_total_in", "x"], ["model_total_out", "y"]],
        "peek": [["model_total_in", "x"], ["y"]],
    }
    assert tac.verify(case.model, translated).checks[0].problem is None


def test_explicit_state_rejects_a_variable_without_an_initial_value(translate):
    case = build_case(lambda g: g.binary("add", Variable("", "v").build_read(g, f32(4)), g.input(f32(4))))
    with pytest.raises(tac.TacError, match="'v' has no initial value"):
        translate(case.model, explicit_state=True)


def test_unrolled_list_has_one_projection_and_one_concatenation():
    for seed in range(4):
        case = build_case(lambda g: build_tensor_list_loop(g, "", step_count=40), seed)
        apply_once(control_flow.unroll_while, case.module)
        unrolled = serialize_model(Model(case.module))
        names = get_op_names(unrolled)
        main_names = names[: names.index("abs")]
        assert (main_names.count("fully_connected"), main_names.count("concatenation")) == (41, 1)
        assert len(main_names) <= 4 * 40 + 5
        assert_same_sequence(case, unrolled)


def test_update_fallback_form_preserves_results(context):
    match_count = 0
    for seed in range(12):
        graph = Graph(seed, context)
        case = graph.finish(GENERATORS["dynamic_update_slice"](graph, "dynamic_update_slice"))
        if apply_once(disguises.hide_at_rank_5, case.module)[0].applied:
            match_count += 1
            assert_same_sequence(case, serialize_model(Model(case.module)))
    assert match_count >= 6


@pytest.mark.usefixtures("gpu")
def test_state_and_speculated_nan_are_right_on_the_gpu(translate):
    def build(g):
        return [*GENERATORS["lstm"](g, "unidirectional_sequence_lstm", "f32"), *build_guarded_branch(g, "")]

    case = build_case(build, 2)
    inputs = {name: np.int32([[2], [1000], [3]]) for name, array in case.inputs.items() if array.dtype == np.int32}
    table_name = list(case.inputs)[-2]
    table = np.abs(case.inputs[table_name])
    inputs[table_name] = np.stack([-table, table, -table])  # The branch that is not taken gives NaN.
    translated = translate(case.model, resource_state=True)
    assert get_fallback_op_names(translated) == VARIABLE_OPS
    verdict = tac.verify(case.model, translated, device_specs="GPU,CPU", inputs=inputs, precision="f32")
    assert [check.problem for check in verdict.checks] == [None, None]
