"""The PDL bridge and the worklist driver: rule order, producer matching and analysis invalidation."""

import pytest

import tac
from tac.analysis.manager import IncrementalAnalysis, get_analysis, use_analysis_manager
from tac.bindings import ir
from tac.ir.functions import get_defined_functions
from tac.ir.ops import get_producer, work_ops
from tac.ir.types import type_of
from tac.rewriter.constraints import Phase, use_rewrite_constraints
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewriter.rule import PdlRule

NEG_TO_COS = """
pdl.pattern : benefit(1) {
  %x = pdl.operand
  %type = pdl.type
  %root = pdl.operation "tfl.neg"(%x : !pdl.value) -> (%type : !pdl.type)
  pdl.apply_native_constraint "tac.is_f32"(%type : !pdl.type)
  pdl.rewrite %root {
    %cos = pdl.operation "tfl.cos"(%x : !pdl.value) -> (%type : !pdl.type)
    pdl.replace %root with %cos
  }
}"""
neg_to_cos = PdlRule("neg_to_cos", "", NEG_TO_COS)
never_matching_text = PdlRule("never_matching_text", "", NEG_TO_COS.replace("is_f32", "is_quantized"))


@tac.rule("neg")
def neg_to_sin(op, build):
    return build.op("sin", [op.operands[0]], type_of(op.result))


@tac.rule("*")
def fail_to_match(op, build):
    build.op("tanh", [op.operands[0]], type_of(op.result))
    tac.require(False, "this rule never matches")


@pytest.fixture
def parse_chain(context):
    modules = []

    def parse(*op_names):
        body = "".join(
            f'%v{index + 1} = "tfl.{name}"(%v{index}) : (tensor<4xf32>) -> tensor<4xf32>\n'
            for index, name in enumerate(op_names)
        )
        body += f"return %v{len(op_names)} : tensor<4xf32>"
        text = f"func.func @main(%v0: tensor<4xf32>) -> tensor<4xf32> {{ {body} }}"
        modules.append(ir.Module.parse(text, context))
        return get_defined_functions(modules[-1].operation)[0]

    return parse


def get_op_names(function):
    return [op.name.removeprefix("tfl.") for op in work_ops(function)]


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([neg_to_sin, neg_to_cos], "sin"),
        ([neg_to_cos, neg_to_sin], "cos"),
        ([fail_to_match, neg_to_cos, neg_to_sin], "cos"),
        ([fail_to_match, neg_to_sin, neg_to_cos], "sin"),
        ([fail_to_match, never_matching_text, neg_to_sin], "sin"),
        ([fail_to_match, never_matching_text], "neg"),
    ],
)
def test_the_first_matching_rule_applies(parse_chain, rules, expected):
    function = parse_chain("abs", "neg", "neg")
    apply_rules(function, RuleSet(patterns=rules))
    assert get_op_names(function) == ["abs", expected, expected]


@pytest.mark.parametrize(("phase", "expected"), [(Phase.LEGALIZATION, "cos"), (Phase.OPTIMIZATION, "sin")])
def test_a_constraint_can_reject_pdl_text_at_one_op_in_one_phase(parse_chain, phase, expected):
    function = parse_chain("neg", "neg", "neg")
    location = work_ops(function)[1].location

    def check_rewrite(rewrite):
        is_excluded = rewrite.rule.name == "neg_to_cos" and rewrite.root.location == location
        tac.require(not is_excluded or rewrite.phase is Phase.LEGALIZATION, "the rule is excluded")

    with use_rewrite_constraints([check_rewrite]):
        apply_rules(function, RuleSet(patterns=[neg_to_cos, neg_to_sin], phase=phase))
    assert get_op_names(function) == ["cos", expected, "cos"]


def test_rules_for_absent_ops_change_nothing(parse_chain):
    assert not apply_rules(parse_chain("abs"), RuleSet(patterns=[neg_to_sin])).applied


@pytest.mark.parametrize(("dtype", "expected"), [("f32", ["tfl.abs", "tfl.neg"]), ("i32", [])])
def test_a_rule_is_skipped_where_its_required_type_is_absent(parse_chain, dtype, expected):
    calls = []

    @tac.rule("*", required_type=lambda tensor: tensor.dtype == dtype)
    def record_call(op, build):
        calls.append(op.name)
        tac.require(False, "this rule only records")

    apply_rules(parse_chain("abs", "neg"), RuleSet(patterns=[record_call]))
    assert calls == expected


def test_a_rule_is_called_only_where_its_producers_match(parse_chain):
    producers = []

    @tac.rule("neg", "floor", operand_producers=[{0: ("abs", "exp")}, {0: ("log",)}, {1: ("sqrt",)}])
    def record_producer(op, build):
        producers.append(get_producer(op.operands[0]).name)
        tac.require(False, "this rule only records")

    function = parse_chain("neg", "abs", "neg", "sqrt", "neg", "exp", "floor", "log", "neg", "abs", "sin")
    apply_rules(function, RuleSet(patterns=[fail_to_match, record_producer]))
    assert producers == ["tfl.abs", "tfl.exp", "tfl.log"]


def test_a_rule_is_called_only_where_its_nested_producers_match(parse_chain):
    chains = []

    @tac.rule("floor", operand_producers={0: {"abs": {0: {"exp": {0: ["log"]}, "sin": {}}}, "sqrt": {}}})
    def record_chain(op, build):
        producer = get_producer(op.operands[0])
        chains.append((producer.name, get_producer(producer.operands[0]).name))
        tac.require(False, "this rule only records")

    # No op is a `sin` until the first rule has created one.
    names = "neg abs floor  log exp abs floor  cos exp abs floor  cos abs floor  sqrt floor".split()
    apply_rules(parse_chain(*names), RuleSet(patterns=[neg_to_sin, fail_to_match, record_chain]))
    assert sorted(chains) == [("tfl.abs", "tfl.exp"), ("tfl.abs", "tfl.sin"), ("tfl.sqrt", "tfl.floor")]


def test_nested_producers_need_operand_indices():
    with pytest.raises(tac.TacError, match=r"needs non-negative operand indices, not \['exp'\]"):
        tac.rule("floor", operand_producers={0: {"abs": ["exp"]}})


def test_a_constraint_on_the_wrong_handle_type_is_an_error(parse_chain):
    rule = PdlRule("wrong_handle", "", NEG_TO_COS.replace('f32"(%type : !pdl.type)', 'f32"(%x : !pdl.value)'))
    with pytest.raises(tac.TacError, match=r"must apply 'tac\.is_f32' to !pdl\.type"):
        apply_rules(parse_chain("neg"), RuleSet(patterns=[rule]))


@pytest.mark.parametrize("rule", [neg_to_sin, neg_to_cos])
def test_rewrites_invalidate_analyses(parse_chain, rule):
    class KnownValues(IncrementalAnalysis):
        def __init__(self, function):
            self.values = {op.result for op in work_ops(function)}

        def discard_value(self, value):
            self.values.discard(value)

    function, other = parse_chain("abs", "neg"), parse_chain("neg")
    with use_analysis_manager():
        names, other_names, known = (
            get_analysis(get_op_names, function),
            get_analysis(get_op_names, other),
            get_analysis(KnownValues, function),
        )
        assert get_analysis(get_op_names, work_ops(function)[0]) is names
        apply_rules(function, RuleSet(patterns=[rule]))
        assert get_analysis(get_op_names, function) == get_op_names(function) != names
        assert get_analysis(get_op_names, other) is other_names
        assert get_analysis(KnownValues, function) is known
        assert known.values == {work_ops(function)[0].result}
