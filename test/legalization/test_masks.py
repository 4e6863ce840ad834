"""Masks in fp16, the GPU's default. Numbers are compared only where the Vulkan driver has it."""

import numpy as np
import pytest

import tac
from graphs import read_model_bytes
from helpers import EXAMPLE, assert_same_results, build_case, f32
from precision_cases import compute_error, run_calls_on_cpu
from tac.ir.ops import work_ops
from tac.tflite.model import Model
from tac.tflite.writer import serialize_model
from tac.verification.precision import gpu_has_fp16

LOWEST = float(np.finfo(np.float32).min)
PARTLY_VISIBLE, FULLY_MASKED = [1, 1, 0, 0, 1, 0, 1, 0], [0] * 8


def add_mask(g, scores, is_visible, depth):
    return g.binary("add", scores, g.select(is_visible, g.full((), 0, f32()), g.full((), depth, f32())))


def select_mask(g, scores, is_visible, depth):
    return g.select(is_visible, scores, g.full((), depth, f32()))


def select_after_bias(g, scores, is_visible, depth):
    product = g.linear(scores, g.weights(f32(8, 8)), g.none())
    return select_mask(g, g.binary("add", product, g.weights(f32(2, 8))), is_visible, depth)


def add_scaled_mask(g, scores, is_visible, depth):
    return g.binary("add", scores, g.binary("mul", g.cast(g.unary("logical_not", is_visible), "f32"), depth))


def build_attention(mask, depth, rows, mask_count=1):
    def build(g):
        scores = g.input(f32(2, 8))
        for index in range(mask_count):
            is_visible = g.input(f32(2, 8).with_dtype("i1"), values=np.roll(np.array(rows, bool), index, axis=0))
            scores = mask(g, scores, is_visible, depth)
        return g.unary("softmax", scores, beta=1.0)

    return build_case(build)


LEGALIZABLE_MASKS = [
    (add_mask, -np.inf, [PARTLY_VISIBLE, FULLY_MASKED]),
    (add_mask, LOWEST, [PARTLY_VISIBLE, FULLY_MASKED]),
    (add_mask, -1e20, [PARTLY_VISIBLE, FULLY_MASKED]),
    (select_mask, -1e9, [PARTLY_VISIBLE, FULLY_MASKED]),
    (select_after_bias, LOWEST, [PARTLY_VISIBLE, FULLY_MASKED]),
    (add_scaled_mask, -1e9, [PARTLY_VISIBLE, PARTLY_VISIBLE]),
    (add_scaled_mask, LOWEST, [PARTLY_VISIBLE, FULLY_MASKED]),
]


def assert_only_translation_is_right(case, run_on_gpu, enforce_f32):
    expected, translated = run_calls_on_cpu(case.model, [case.inputs]), tac.translate(case.model).model
    errors = [
        compute_error(expected, run_on_gpu(model, [case.inputs], enforce_f32)) for model in (translated, case.model)
    ]
    assert errors[0] < 0.01 < errors[1]


@pytest.mark.parametrize("form", LEGALIZABLE_MASKS)
def test_mask_is_a_known_defect_with_an_exact_rewrite(form):
    result = tac.translate((case := build_attention(*form)).model)
    assert any(node.is_hazard for node in result.report.original.ops)
    assert result.report.translated.is_whole
    assert_same_results(case, result.model)
    assert tac.translate(result.model).model == result.model


@pytest.mark.parametrize("form", LEGALIZABLE_MASKS)
def test_only_the_rewritten_mask_is_right_in_fp16(form, run_on_gpu):
    assert_only_translation_is_right(build_attention(*form), run_on_gpu, enforce_f32=False)


@pytest.mark.parametrize("mask", [add_mask, select_mask, add_scaled_mask])
def test_mask_that_fits_fp16_is_unchanged(mask):
    case = build_attention(mask, -1e4, [PARTLY_VISIBLE, FULLY_MASKED])
    assert tac.translate(case.model).model == case.model


@pytest.mark.parametrize(("depth", "mask_count"), [(-1e5, 1), (-1e35, 2)])
def test_row_guard_keeps_f32_results_of_any_mask_value(depth, mask_count):
    case = build_attention(add_mask, depth, [PARTLY_VISIBLE, FULLY_MASKED], mask_count)
    translated = tac.translate(case.model).model
    assert_same_results(case, translated)


@pytest.mark.parametrize(("depth", "mask_count"), [(LOWEST, 2), (-np.inf, 2), (LOWEST, 3)])
def test_consecutive_masks_do_not_overflow_in_f32(depth, mask_count, run_on_gpu):
    case = build_attention(add_mask, depth, [PARTLY_VISIBLE, FULLY_MASKED], mask_count)
    assert_only_translation_is_right(case, run_on_gpu, enforce_f32=True)


def test_row_guard_keeps_very_negative_visible_scores(run_on_gpu):
    """Drivers differ on limits such as log(0), which some round to -88, so the guard may not rely on one."""

    def build(g):
        is_visible = g.input(f32(2, 8).with_dtype("i1"), values=np.array([PARTLY_VISIBLE, FULLY_MASKED], bool))
        return g.unary("softmax", add_mask(g, g.input(f32(2, 8), -1005, -1000), is_visible, LOWEST), beta=1.0)

    case = build_case(build)
    actual = run_on_gpu(tac.translate(case.model).model, [case.inputs], enforce_f32=True)
    assert compute_error(run_calls_on_cpu(case.model, [case.inputs]), actual) < 1e-3


WINDOW = abs(np.arange(12)[:, None] - np.arange(12)) <= 2
"""Rows 6 to 11 start with four masked scores."""


@pytest.mark.parametrize("mask", [add_mask, select_mask])
@pytest.mark.parametrize("depth", [-np.inf, LOWEST])
@pytest.mark.parametrize("is_constant", [False, True])
def test_row_that_starts_masked_is_right_in_fp16(mask, depth, is_constant, run_on_gpu):
    def build(g):
        is_visible = g.constant(WINDOW) if is_constant else g.input(f32(12, 12).with_dtype("i1"), values=WINDOW)
        return g.unary("softmax", mask(g, g.input(f32(12, 12)), is_visible, depth), beta=1.0)

    assert_only_translation_is_right(build_case(build), run_on_gpu, enforce_f32=False)


def test_constant_window_of_infinities_is_right_in_f32(run_on_gpu):
    mask = np.float32(np.where(WINDOW, 0, -np.inf))
    case = build_case(lambda g: g.unary("softmax", g.binary("add", g.input(f32(12, 12)), g.constant(mask)), beta=1.0))
    actual = run_on_gpu(tac.translate(case.model, precision="f32").model, [case.inputs], enforce_f32=True)
    assert compute_error(run_calls_on_cpu(case.model, [case.inputs]), actual) < 1e-3


def test_guard_gives_softmax_only_finite_scores_in_fp16(run_on_gpu):
    case = build_attention(add_mask, -np.inf, [PARTLY_VISIBLE, FULLY_MASKED])
    module = read_model_bytes(tac.translate(case.model).model).module
    (softmax,) = [op for op in work_ops(module.operation) if op.name == "tfl.softmax"]
    softmax.result.replace_all_uses_with(softmax.operands[0])
    softmax.erase()
    (scores,) = run_on_gpu(serialize_model(Model(module)), [case.inputs])
    assert np.isfinite(scores).all()
    assert (scores.reshape(2, 8)[1] == -65504).all()


def test_mask_that_is_an_input_is_guarded(run_on_gpu):
    def build(g):
        mask = g.input(f32(1, 2, 8), values=np.where([[PARTLY_VISIBLE, FULLY_MASKED]], 0, LOWEST).astype(np.float32))
        scores = g.matmul(g.input(f32(1, 2, 4)), g.input(f32(1, 4, 8)))
        return g.unary("softmax", g.binary("add", scores, mask), beta=1.0)

    assert_only_translation_is_right(build_case(build), run_on_gpu, enforce_f32=False)


def test_verify_locates_the_softmax_of_a_masked_row(gpu):
    if not gpu_has_fp16():
        pytest.skip("the Vulkan driver has no fp16")
    case = build_attention(select_mask, -1e9, [PARTLY_VISIBLE, FULLY_MASKED])
    verdict = tac.verify(case.model, case.model, device_specs="GPU,CPU", inputs=case.inputs, fp16=True)
    assert verdict.checks[-1].culprit.kind == "softmax"


def test_verify_checks_in_fp16_or_says_that_it_cannot(gpu, command):
    outcome = command("verify", EXAMPLE, EXAMPLE, "--device-specs=GPU,CPU", "--fp16")
    if gpu_has_fp16():
        assert (outcome.status, "tolerance 0.05" in outcome.out) == (0, True)
    else:
        assert (outcome.status, "has no fp16" in outcome.err) == (2, True)


def test_fp16_needs_the_gpu_among_the_devices():
    with pytest.raises(tac.CannotCheck, match="GPU"):
        tac.verify(EXAMPLE, EXAMPLE, fp16=True)
