"""Property tests: every rule preserves LiteRT's results on seeded graphs, with ordinary and with edge values."""

import re
from copy import copy
from itertools import product

import numpy as np
import pytest

from cases import GENERATORS, RULE_GENERATORS, sample_case
from graphs import Graph, describe_differences, run_on_cpu
from helpers import CASE_COUNT, f32
from probe import describe_case, get_tolerances
from rule_table import get_rules_by_module
from tac.bindings import ir
from tac.ir.constants import get_constant_array
from tac.ir.matchers import get_activation
from tac.ir.ops import work_ops
from tac.ir.types import type_of
from tac.rewriter.limits import TargetLimits
from tac.rewrites.convolution import UNIT_CONVOLUTION
from tac.runtime.cpu import CpuModel, RunError
from tac.runtime.process import RuntimeProcess
from tac.testing import apply_once
from tac.tflite.model import Model
from tac.tflite.writer import serialize_model

RULES = {rule.name: rule for _, rules in get_rules_by_module() for rule in rules}
GENERATED_RULES = sorted(name for name in RULES if RULE_GENERATORS.get(name) != [])
APPROXIMATE_RULES = {"compute_in_float"}
F32_ONLY_RULES = {"reassociate_gated_updates"}
ACCUMULATING_OPS = re.compile(
    r"(add_n|conv_\dd\w*|_conv|fully_connected|matmul|mean|pool_2d|reduce_window|rfft2d|scatter(_nd)?|sum)\("
)
"""Ops whose order of summation is unspecified, and with it the sign of a zero result."""
MIN_CASE_COUNT = 3
MAX_SEED_COUNT = 32 * CASE_COUNT
ACTIVATION_SEED_COUNT, MAX_ACTIVATION_SITE_COUNT = max(CASE_COUNT // 12, 1), max(CASE_COUNT // 4 - 2, 1)


@pytest.fixture(scope="module")
def worker_process():
    """LiteRT's kernels abort on some edge values."""
    with RuntimeProcess() as process:
        yield process


def apply_rule(name, case):
    limits = TargetLimits() if name in F32_ONLY_RULES else None
    traces = apply_once(RULES[name], case.module, allow_approximate=name in APPROXIMATE_RULES, limits=limits)
    return any(trace.applied for trace in traces)


def sample_rule_case(name, seed, context, edge_values=False):
    names = RULE_GENERATORS.get(name) or [kind[4:] for kind in RULES[name].op_names if kind[4:] in GENERATORS]
    return sample_case(names[seed % len(names)], seed, context, edge_values=edge_values)


def generate_rewritten_cases(name, context, process=None, edge_values=False):
    """Yield the description, case, expected outputs and rewritten model of graphs that the rule matches."""
    case_count = 0
    for seed in range(MAX_SEED_COUNT):
        if not (case := sample_rule_case(name, seed, context, edge_values)):
            continue
        description = f"seed {seed}: {describe_case(case)}"
        if not apply_rule(name, case):
            continue
        try:
            expected = run_on_cpu(case.model, case.inputs, process)
        except RunError:  # LiteRT has no kernel for the original.
            continue
        yield description, case, expected, serialize_model(Model(case.module))
        if (case_count := case_count + 1) == CASE_COUNT:
            break
    assert case_count >= MIN_CASE_COUNT


def describe_mismatch(name, description, expected, actual):
    shapes = [[array.shape for array in outputs.values()] for outputs in (expected, actual)]
    if shapes[0] != shapes[1]:
        return f"the output shapes are {shapes[1]}, expected {shapes[0]}"
    tolerance = min(get_tolerances(description)["tolerance"] ** 2 * 100, 0.08)
    return describe_differences(expected, actual, 2 if name in APPROXIMATE_RULES else 1, tolerance)


def describe_non_finite_mismatch(name, description, expected, actual):
    """LiteRT's arithmetic kernels clamp their result: inf may become the largest f32, and NaN the lowest or -inf."""
    expected, actual, largest = copy(expected), copy(actual), np.finfo(np.float32).max
    for key, reference in expected.items():
        if reference.dtype == np.float32 and reference.shape == actual[key].shape:
            for outputs in (expected, actual):
                outputs[key] = np.where(np.isnan(outputs[key]), -largest, np.clip(outputs[key], -largest, largest))
    return describe_mismatch(name, description, expected, actual)


def run_on_xnnpack(model, inputs, process):
    process.load(model, "XNNPACK")
    return process.run(inputs)


def describe_zero_sign_mismatch(expected, actual):
    for name, array in expected.items():
        if (
            array.dtype.kind == "f"
            and ((array == 0) & (actual[name] == 0) & (np.signbit(array) != np.signbit(actual[name]))).any()
        ):
            return f"a zero in {name} has the wrong sign"
    return ""


@pytest.mark.parametrize("name", GENERATED_RULES)
def test_rule_preserves_results(name, context):
    for description, case, expected, rewritten in generate_rewritten_cases(name, context):
        assert describe_mismatch(name, description, expected, run_on_cpu(rewritten, case.inputs)) == "", description


@pytest.mark.parametrize("name", sorted(set(GENERATED_RULES) - APPROXIMATE_RULES))
def test_rule_preserves_results_on_edge_values(name, context, worker_process):
    for description, case, expected, rewritten in generate_rewritten_cases(name, context, worker_process, True):
        actual = run_on_cpu(rewritten, case.inputs, worker_process)
        mismatch = describe_non_finite_mismatch(name, description, expected, actual)
        if mismatch and all(array.dtype.kind == "f" for array in actual.values()):
            # The built-in kernels also clamp intermediates, which makes inf - inf finite. XNNPACK's do not.
            outputs = [run_on_xnnpack(model, case.inputs, worker_process) for model in (case.model, rewritten)]
            mismatch = describe_non_finite_mismatch(name, description, *outputs)
        if not mismatch and not ACCUMULATING_OPS.search(description):
            mismatch = describe_zero_sign_mismatch(expected, actual)
        assert not mismatch, f"{mismatch}: {description}"


def find_activation_sites(case):
    """The f32 ops that can have a fused activation, and have none. LiteRT's kernels reject one on the excluded ops."""
    return [
        op
        for op in work_ops(case.module.operation)
        if "fused_activation_function" in op.attributes
        and get_activation(op) == "NONE"
        and type_of(op.results[0]).element == "f32"
        and not op.name.endswith(("concatenation", "l2_normalization", "lstm", "rnn", "svdf"))
    ]


def test_rules_keep_fused_activations(context):
    """Each op of a rule's graphs in turn gets an activation. The rule must then keep it, or fail to match."""
    mismatches, applied_count = {}, 0
    for name, seed in product(GENERATED_RULES, range(ACTIVATION_SEED_COUNT)):
        original = sample_rule_case(name, seed, context)
        site_count = len(find_activation_sites(original)) if original else 0
        for index in np.random.default_rng(seed).permutation(site_count)[:MAX_ACTIVATION_SITE_COUNT]:
            case = sample_rule_case(name, seed, context)
            activation = ir.StringAttr.get(("RELU_N1_TO_1", "RELU6", "RELU")[seed % 3], context)
            find_activation_sites(case)[index].attributes["fused_activation_function"] = activation
            model = serialize_model(Model(case.module))
            if not apply_rule(name, case):
                continue
            try:
                expected = run_on_cpu(model, case.inputs)
            except RunError:
                continue
            actual, applied_count = run_on_cpu(serialize_model(Model(case.module)), case.inputs), applied_count + 1
            if mismatch := describe_non_finite_mismatch(name, describe_case(original), expected, actual):
                mismatches[name, seed, index] = mismatch
    assert not mismatches
    assert applied_count >= 15 * ACTIVATION_SEED_COUNT


def test_add_zero_bias_matches_numpy(context):
    """LiteRT's kernel does not run without one, so NumPy gives the expected result."""
    graph = Graph(0, context)
    weights, options = graph.weights(f32(4, 1, 1, 3)), {**UNIT_CONVOLUTION, "fused_activation_function": "NONE"}
    case = graph.finish(
        graph.op("conv_2d", [graph.input(f32(1, 2, 2, 3)), weights, graph.none()], f32(1, 2, 2, 4), **options)
    )
    expected = {"out0": case.inputs["in0"] @ get_constant_array(weights).reshape(4, 3).T}
    apply_once(RULES["add_zero_bias"], case.module)
    assert describe_differences(expected, CpuModel(serialize_model(Model(case.module))).run(case.inputs)) == ""
