"""Records agree with the IR, reused trials agree with computed ones, and the work for each op stays bounded."""

import ctypes
from collections import Counter

import numpy as np
import pytest

import tac
from helpers import build_case, f32
from tac.bindings import get_address, ir
from tac.ir.builder import Builder
from tac.ir.constants import get_constant_array
from tac.ir.functions import get_defined_functions
from tac.ir.ops import get_producer, get_users, has_one_use, work_ops
from tac.ir.records import RecordTable, get_signature, use_records
from tac.rewriter import decisions, driver, pdl
from tac.target import table


def assert_records_match_ir(records):
    handles = []
    records.function.walk(lambda op: handles.append(op) or ir.WalkResult.ADVANCE)
    assert set(records.ops) == set(map(get_address, handles[:-1]))
    for handle in handles[:-1]:
        op = records.ops[get_address(handle)]
        assert (op.name, op.operands, op.results) == (handle.name, list(handle.operands), list(handle.results))
        assert list(op.attributes.items()) == list(handle.attributes.items())
        for record, value in zip((*op.operands, *op.results), (*handle.operands, *handle.results), strict=True):
            assert record.type == value.type
        for record, value in zip(op.results, handle.results, strict=True):
            actual, expected = (
                [(get_address(use.owner), use.operand_number) for use in item.uses] for item in (record, value)
            )
            assert actual == expected


@pytest.fixture
def checked_tables(monkeypatch):
    tables, release = [], RecordTable.release

    def check_and_release(records):
        tables.append(records)
        try:
            assert_records_match_ir(records)
        finally:
            release(records)

    monkeypatch.setattr(RecordTable, "release", check_and_release)
    return tables


def build_shuffles(g, block_count, irregular_indices=()):
    """Layers whose channels are shuffled at rank 5. In an irregular block, the layer's result is also an output."""
    value, outputs = g.input(f32(1, 16)), []
    for index in range(block_count):
        value = g.linear(value, g.weights(f32(16, 16)), g.none())
        outputs += [value] * (index in irregular_indices)
        value = g.unary("tanh", g.reshape(g.transpose(g.reshape(value, (1, 2, 2, 2, 2)), (0, 1, 2, 4, 3)), (1, 16)))
    return [value, *outputs]


def translate(model):
    return tac.translate(model, precision="f32", validate=False)


def test_an_address_is_the_pointer_in_the_capsule(context):
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = context._CAPIPtr
    name = repr(capsule).split('"')[1].encode()
    assert get_address(context) == get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)


def test_records_match_the_ir_after_a_pdl_rewrite(checked_tables):
    def build_graph(g):
        x = g.unary("tanh", g.input(f32(1, 8)))
        mask = g.binary("not_equal", x, g.unary("log_softmax", x))
        return [g.cast(mask, "f32"), g.select(mask, x, g.unary("abs", x))]

    assert "not_equal_to_equal" in translate(build_case(build_graph).model).report.rewrites
    assert checked_tables


def test_a_record_follows_changes_and_is_a_plain_handle_afterwards(checked_tables):
    case = build_case(lambda g: g.unary("abs", g.unary("tanh", g.input(f32(4)))))
    (function,) = get_defined_functions(case.module.operation)
    with use_records(function):
        tanh, absolute = work_ops(function)
        signature = get_signature(absolute)
        absolute.attributes["tac.device"] = ir.StringAttr.get("CPU", function.context)
        assert get_signature(absolute) is not signature
        tanh.result.replace_all_uses_with(Builder(tanh).unary("sin", tanh.operands[0]))
        tanh.erase()
        sine = get_producer(absolute.operands[0])
        assert (sine.name, get_users(sine.result)) == ("tfl.sin", [absolute])
    plain_sine, plain_absolute = work_ops(function)
    plain_absolute.operands[0] = plain_sine.operands[0]
    assert get_producer(absolute.operands[0]) is None
    assert get_users(sine.result) == []


@pytest.mark.parametrize(
    ("decide", "expected_call_count"),
    [
        (lambda op: op.name, 2),
        (lambda op: has_one_use(op.result), 3),
        (lambda op: sorted(user.name for user in get_users(op.result)), 4),
        (lambda op: float(get_constant_array(op.operands[1])[0]), 8),
        (lambda op: str(op.location), 8),
    ],
)
def test_a_decision_is_reused_only_where_its_reads_are_equal(decide, expected_call_count):
    def build_graph(g):
        x, outputs = g.input(f32(4)), []
        for index in range(8):
            product = g.binary("mul", x, g.constant(np.full(4, index, np.float32)))
            outputs += [g.unary("abs" if index == 6 else "neg", product) for _ in range(1 + (index == 4))]
        return outputs

    case, cache, calls = build_case(build_graph), decisions.DecisionCache(), []
    (function,) = get_defined_functions(case.module.operation)
    with use_records(function):
        for op in (op for op in work_ops(function) if op.name == "tfl.mul"):
            assert cache.decide(lambda op=op: calls.append(op) or decide(op), [op], [], bool) == decide(op)
    assert len(calls) == expected_call_count


def test_reused_trials_give_the_same_model(checked_tables, monkeypatch):
    model = build_case(lambda g: build_shuffles(g, 14, irregular_indices=(7, 11))).model
    translation = translate(model)
    assert translation.report.rewrites["permute_output_channels"] == 12
    monkeypatch.setattr(decisions.DecisionCache, "decide", lambda _, compute, *__: compute())
    assert translate(model).model == translation.model


def count_work(block_count):
    counts = Counter()

    def count_calls(name, owner, attribute):
        function = getattr(owner, attribute)
        patch.setattr(owner, attribute, lambda *arguments: counts.update([name]) or function(*arguments))

    model = build_case(lambda g: build_shuffles(g, block_count)).model
    with pytest.MonkeyPatch.context() as patch:
        count_calls("trials", driver, "Trial")
        count_calls("legality checks", table, "OpInfo")
        count_calls("patterns", pdl, "_format_pattern")
        count_calls("walks", pdl.PatternSet, "apply")
        count_calls("legality keys", table, "compute_op_key")
        count_calls("match callbacks", driver._WorklistDriver, "record_matches")
        count_calls("rule attempts", driver._WorklistDriver, "_build_replacement")
        assert translate(model).report.rewrites["permute_output_channels"] == block_count
    return counts


def test_the_work_for_a_repeated_block_is_bounded():
    """The limits are about 20% above the measured counts. A further block needs no trial, check, pattern or walk."""
    small, large = count_work(12), count_work(20)
    limits = {"legality keys": 44, "match callbacks": 72, "rule attempts": 50}
    for name, count in large.items():
        assert (count - small[name]) / 8 <= limits.get(name, 0), name
    assert large["patterns"] <= 40
    assert large["walks"] <= 13
