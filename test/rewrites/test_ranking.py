"""`topk_v2` on infinities, the lowest finite values and NaN."""

import numpy as np
import pytest

import tac
from helpers import assert_same_results, build_case, f32, get_op_names, i32, rewrite_case
from tac.analysis.top_k_keys import may_select_lowest_value
from tac.ir.types import shape_of
from tac.rewrites import ranking
from tac.runtime.cpu import CpuModel
from tac.testing import apply_once

INF = np.inf
SCORES = np.float32(
    [
        [-INF, -INF, -INF, -INF, -INF, 1, -INF, -INF],
        [-INF] * 8,
        [-INF, -65504, INF, -3, -INF, 0, -65504, -0.25],
        [3, 1, 4, 1, 5, 9, 2, 6],
    ]
)
RULES = [ranking.raise_top_k_keys, ranking.top_k_by_counting, ranking.top_k_by_rounds]


def build_top_k(g, keys, k=7, tensor=f32):
    shape = (*shape_of(keys)[:-1], k)
    return g.ops("topk_v2", [keys, g.ints(k)], [tensor(*shape), i32(*shape)])


def build_top_k_case(scores):
    return build_case(lambda g: build_top_k(g, g.input(f32(*scores.shape), values=scores)))


def run_rewritten(rule, scores):
    case = build_top_k_case(scores)
    return CpuModel(rewrite_case(rule, case)).run(case.inputs)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_rule_orders_infinities_and_lowest_values(rule):
    scores = np.vstack([SCORES, np.float32([-INF, np.finfo(np.float32).min, -1e9, -INF, -3e38, -1e-30, 0, -1e38])])
    outputs, expected_indices = run_rewritten(rule, scores), np.argsort(-scores, kind="stable")[:, :7]
    np.testing.assert_array_equal(outputs["out1"], expected_indices)
    np.testing.assert_array_equal(outputs["out0"], np.take_along_axis(scores, expected_indices, 1))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_nan_gives_valid_indices(rule):
    indices = run_rewritten(rule, np.where(SCORES < 2, np.float32("nan"), SCORES))["out1"]
    assert ((indices >= 0) & (indices < 8)).all()


@pytest.mark.parametrize(
    ("producer", "may_select"), [("softmax", False), ("logistic", False), ("log", True), ("neg", True)]
)
def test_only_bounded_keys_are_proved_above_lowest_value(producer, may_select):
    results = []

    def build(g):
        keys = g.unary(producer, g.input(f32(2, 8)), **({"beta": 1.0} if producer == "softmax" else {}))
        results.extend(build_top_k(g, g.reshape(keys, [1, 16])))
        return results

    case = build_case(build)
    assert may_select_lowest_value(results[0].owner.operation) == may_select
    assert bool(apply_once(ranking.raise_top_k_keys, case.module)[0].applied) == may_select


@pytest.mark.parametrize(
    "scores", [SCORES, SCORES[:, :7], SCORES.reshape(1, 2, 1, 2, 8)], ids=["rank2", "odd", "rank5"]
)
def test_negative_infinity_gets_valid_indices_on_gpu(scores, gpu):
    case = build_top_k_case(np.ascontiguousarray(scores))
    result = tac.translate(case.model)
    assert get_op_names(result.model).count("topk_v2") == 1
    assert result.report.translated.is_whole or scores.ndim == 5  # Reshapes of rank-5 inputs and outputs use the CPU.
    assert tac.translate(result.model).model == result.model
    verification = tac.verify(case.model, result.model, device_specs="GPU,CPU", inputs=case.inputs)
    assert verification, str(verification)


@pytest.mark.parametrize(("length", "k", "uses_rounds"), [(1000, 1, True), (16, 8, False)])
def test_cheapest_alternative_is_applied(length, k, uses_rounds):
    case = build_case(lambda g: build_top_k(g, g.input(i32(1, length)), k, i32))
    model = tac.translate(case.model, precision="f32").model
    names = get_op_names(model)
    assert "topk_v2" not in names and ("reduce_max" in names) == uses_rounds
    assert_same_results(case, model)
