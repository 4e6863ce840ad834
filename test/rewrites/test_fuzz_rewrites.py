from contextlib import closing

import numpy as np
import pytest

import tac
from fuzz_rewrites import CPU, TRANSLATE_OPTIONS, Fuzzer, generate_case
from helpers import build_case, f32, get_op_names, i32
from process_pool import ProcessPool
from tac.hardware.gpu import Gpu


@tac.rule("reverse_v2")
def remove_op(op, build):
    """Unsound: it keeps only operand 0."""
    return op.operands[0]


@pytest.fixture(scope="module")
def fuzzer():
    with closing(ProcessPool()) as pool:
        yield Fuzzer(pool, TRANSLATE_OPTIONS | {"precision": "f32"}, [CPU])


@pytest.fixture
def unsound_rule(monkeypatch):
    monkeypatch.setattr(Gpu, "optimizations", ((remove_op,),))


def build_reversed_rows(g):
    x = g.unary("tanh", g.binary("mul", g.input(f32(1, 2, 3, 4)), 1.0))
    return g.unary("logistic", g.reverse(g.unary("neg", x), 2))


def test_sound_rewrites_are_no_finding(fuzzer):
    result = fuzzer.check_case(build_case(build_reversed_rows))
    assert (result.outcome, result.rule_names) == ("right", ("remove_neutral_operand",))


def test_an_unsound_rule_is_found_and_its_graph_is_shrunk(fuzzer, unsound_rule):
    case = build_case(build_reversed_rows)
    result = fuzzer.check_case(case)
    assert (result.outcome, result.rule_names) == ("wrong", ("remove_op",))
    smallest, result = fuzzer.shrink(case, result)
    assert result.outcome == "wrong"
    assert "reverse_v2" in get_op_names(smallest.model)
    assert len(get_op_names(smallest.model)) <= 2


@pytest.mark.parametrize(("difference", "outcome"), [(2**-23, "ill_conditioned"), (1, "wrong")])
def test_another_index_is_no_finding_at_a_tie(fuzzer, unsound_rule, difference, outcome):
    def build(g):
        x = g.input(f32(1, 1, 2, 1), values=np.float32([1, 1 + difference]).reshape(1, 1, 2, 1))
        return g.op("arg_max", [g.reverse(x, 2), g.ints(2)], i32(1, 1, 1))

    assert fuzzer.check_case(build_case(build)).outcome == outcome


def test_a_seed_always_gives_the_same_graph():
    models = [generate_case(seed).model for seed in (1, 2, 1)]
    assert models[0] == models[2] != models[1]
