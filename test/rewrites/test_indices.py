"""Rules keep invalid indices invalid, clamp where the kernel clamps, and charge index tables to the size budget."""

import numpy as np
import pytest

import tac
from helpers import assert_same_results, build_case, f32, get_op_names, i32, rewrite_case
from tac.bindings import ir
from tac.ir.types import TensorType
from tac.rewrites import gathering, padding, slicing
from tac.runtime.cpu import CpuModel, RunError
from tac.testing import apply_once


def add_index_input(g, indices, dtype):
    array = np.array(indices, dtype.replace("i", "int"))
    return g.input(TensorType(array.shape, dtype), values=array)


def build_batched_gather(g, index, dtype):
    indices = add_index_input(g, [[index], [0]], dtype)
    return g.op("gather", [g.input(f32(2, 3)), indices], f32(2, 1), axis=1, batch_dims=1)


def build_last_batch_gather(g, index, dtype):
    indices = add_index_input(g, [[0], [index]], dtype)
    return g.op("gather", [g.input(f32(2, 3)), indices], f32(2, 1), axis=1, batch_dims=1)


def build_gather(g, index, dtype):
    return g.gather(g.input(f32(3, 4)), add_index_input(g, [[index]], dtype), 0)


def build_gather_nd(g, index, dtype):
    return g.op("gather_nd", [g.input(f32(4, 3)), add_index_input(g, [[1, index]], dtype)], f32(1))


def build_scatter_nd(g, index, dtype):
    return g.op("scatter_nd", [add_index_input(g, [[1, index]], dtype), g.input(f32(1)), g.ints([4, 3])], f32(4, 3))


def build_slice(g, index, dtype):
    size = g.cast(g.ints([1]), dtype)
    return g.op("slice", [g.input(f32(3)), add_index_input(g, [index], dtype), size], f32(1))


INT32_INDICES = [(3, "i32"), (-1, "i32"), (2**31 - 1, "i32")]
INVALID_INDICES = [*INT32_INDICES, (2**32, "i64"), (1 - 2**32, "i64")]
LOOKUPS = [
    (gathering.unbatch_gather, build_batched_gather, INVALID_INDICES),
    (gathering.unbatch_gather, build_last_batch_gather, INVALID_INDICES),
    (gathering.flatten_gather, build_gather, INVALID_INDICES),
    (gathering.gather_nd_to_gather, build_gather_nd, INVALID_INDICES),
    (gathering.scatter_to_sum, build_scatter_nd, INT32_INDICES),
    (slicing.slice_at_computed_start, build_slice, INVALID_INDICES),
]


@pytest.mark.parametrize(("rule", "build", "invalid_indices"), LOOKUPS, ids=[item[1].__name__ for item in LOOKUPS])
def test_invalid_index_is_still_an_error(rule, build, invalid_indices):
    for dtype in sorted({dtype for _, dtype in invalid_indices}):
        case = build_case(lambda g, dtype=dtype: build(g, 2, dtype))
        rewritten = rewrite_case(rule, case)
        assert_same_results(case, rewritten)
        for index in [index for index, index_dtype in invalid_indices if index_dtype == dtype]:
            inputs = build_case(lambda g, index=index, dtype=dtype: build(g, index, dtype)).inputs
            with pytest.raises(RunError, match=r"(?i)gather"):
                CpuModel(rewritten).run(inputs)


def build_update_slice(g, start, dtype, length=8):
    operands = [g.input(f32(1, length)), g.input(f32(1, 2)), add_index_input(g, [0, start], dtype)]
    return g.op("dynamic_update_slice", operands, f32(1, length))


@pytest.mark.parametrize("start", [2**32, 2**31, 3 - 2**32, -1, 3, 7])
def test_int64_update_start_is_clamped(start):
    case = build_case(lambda g: build_update_slice(g, start, "i64"))
    assert_same_results(case, rewrite_case(slicing.update_slice_to_select, case))


@pytest.mark.parametrize("length", [100_003, 1 << 18])
def test_long_update_slice_stays_within_size_budget(length):
    case = build_case(lambda g: build_update_slice(g, length - 5, "i32", length))
    rewritten = rewrite_case(slicing.update_slice_to_select, case)
    assert "dynamic_update_slice" not in get_op_names(rewritten)
    for model in (rewritten, tac.translate(case.model).model):
        assert len(model) < 16_000
        assert_same_results(case, model)


def test_int64_one_hot_index_is_truncated_as_by_the_kernel():
    def build(g):
        operands = [add_index_input(g, [2**32 + 1, 1], "i64"), g.ints(3), g.input(f32()), g.input(f32())]
        return g.op("one_hot", operands, f32(2, 3), axis=-1)

    case = build_case(build)
    assert_same_results(case, rewrite_case(gathering.one_hot_to_select, case))


def test_scatter_turns_negative_zero_into_zero():
    def build(g):
        updates = g.input(f32(1), values=np.float32([-0.0]))
        return g.op("scatter_nd", [g.ints([[1]]), updates, g.ints([2])], f32(2))

    case = build_case(build)
    for model in (case.model, rewrite_case(gathering.scatter_to_gather, case)):
        assert not np.signbit(CpuModel(model).run(case.inputs)["out0"]).any()


def test_slice_to_the_end_matches_only_at_a_constant_start():
    def build(g, is_constant):
        first_start = g.ints([0]) if is_constant else add_index_input(g, [0], "i32")
        starts = g.concat([first_start, add_index_input(g, [1], "i32")], 0)
        return g.op("slice", [g.input(f32(4, 3)), starts, g.ints([-1, 2])], f32(4, 2))

    case = build_case(lambda g: build(g, True))
    assert_same_results(case, rewrite_case(slicing.slice_at_computed_start, case))
    (trace,) = apply_once(slicing.slice_at_computed_start, build_case(lambda g: build(g, False)).module)
    assert not trace.applied


LENGTH = 1 << 17


def build_long_mirror_pad(g):
    mode = ir.Attribute.parse("#tfl<mirror_pad_attr SYMMETRIC>", g.context)
    return g.op("mirror_pad", [g.input(f32(LENGTH)), g.ints([[1, 1]])], f32(LENGTH + 2), mode=mode)


def build_deep_one_hot(g):
    return g.op("one_hot", [g.input(i32(1)), g.ints(LENGTH), g.input(f32()), g.input(f32())], f32(1, LENGTH), axis=-1)


def build_large_batch_gather(g):
    return g.op("gather", [g.input(f32(LENGTH, 2)), g.input(i32(LENGTH, 1))], f32(LENGTH, 1), axis=1, batch_dims=1)


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        (padding.mirror_pad_to_gather, build_long_mirror_pad),
        (gathering.one_hot_to_select, build_deep_one_hot),
        (gathering.unbatch_gather, build_large_batch_gather),
    ],
)
def test_index_table_is_charged_to_size_budget(rule, build):
    (trace,) = apply_once(rule, build_case(build).module)
    assert not trace.applied
    assert "grow" in trace.last_reasons[rule.name]


def count_type_queries(part_count, monkeypatch):
    def build(g):
        concatenated = g.concat([g.input(f32(1, 4)) for _ in range(part_count)], 0)
        return [g.unary("abs", g.slice_axis(concatenated, 0, index, 1)) for index in range(part_count)]

    case, queries = build_case(build), []
    with monkeypatch.context() as patch:
        for name in ("type_of", "shape_of"):
            function = getattr(slicing, name)
            patch.setattr(slicing, name, lambda value, function=function: queries.append(1) or function(value))
        assert set(get_op_names(rewrite_case(slicing.slice_of_concat, case))) == {"abs"}
    return len(queries)


def test_slice_of_concat_is_linear_in_part_count(monkeypatch):
    assert count_type_queries(200, monkeypatch) <= 4 * count_type_queries(50, monkeypatch)
