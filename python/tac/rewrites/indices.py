"""Index arithmetic that rules share. An index that is out of range before a rewrite is out of range after it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tac.analysis.integer_ranges import fits_int32
from tac.bindings import ir
from tac.ir.constants import get_constant_array
from tac.ir.types import DYNAMIC, shape_of, type_of
from tac.rewriter.rule import Rewriter
from tac.support.arrays import Array

INVALID_INDEX = -1
"""Every gather kernel of LiteRT's CPU runtime reports an error for it."""
_INT32_MAX = 2**31 - 1
_MAX_RANGE_TABLE_LENGTH = 4096


def build_index_table(build: Rewriter, indices: Array) -> ir.Value:
    """An int32 constant, charged to the size budget."""
    build.spend(4 * indices.size)
    return build.ints(indices)


def build_range(build: Rewriter, shape: Sequence[int], step: int = 1) -> ir.Value:
    """The int32 constant 0, `step`, 2 * `step`, ... of the given shape, charged to the size budget."""
    build.spend(4 * math.prod(shape))
    return build.ints(np.arange(math.prod(shape)).reshape(shape) * step)


def build_offset_range(build: Rewriter, start: ir.Value, length: int) -> ir.Value:
    """The vector `start`, `start` + 1, ... for a non-constant int32 `start` of shape [1].

    A long one is the outer sum of two tables, so that the model grows only by the square root of `length`.
    """
    if length <= _MAX_RANGE_TABLE_LENGTH:
        return build.binary("add", start, build_range(build, [length]))
    column_count = 1 << (length.bit_length() // 2)
    row_count = math.ceil(length / column_count)
    row_starts = build.binary("add", build.with_rank(start, 2), build_range(build, (row_count, 1), column_count))
    grid = build.binary("add", row_starts, build_range(build, (1, column_count)))
    return build.slice_axis(build.reshape(grid, [DYNAMIC]), 0, 0, length)


def clamp_indices(build: Rewriter, indices: ir.Value, minimum: int, maximum: int | Sequence[int]) -> ir.Value:
    """A sequence gives one `maximum` for each element of the last axis."""
    tensor = type_of(indices)
    shape = () if isinstance(maximum, int) else (1,) * (tensor.rank - 1) + (len(maximum),)
    upper_bound = build.cast(build.ints(np.reshape(maximum, shape)), tensor.dtype)
    return build.binary("minimum", build.binary("maximum", indices, minimum), upper_bound)


def narrow_indices(build: Rewriter, indices: ir.Value, dimension: int = DYNAMIC) -> ir.Value:
    """`indices` as int32. Values outside [0, `dimension`) saturate, where a plain `cast` would wrap them into range."""
    if type_of(indices).dtype != "i64" or fits_int32(indices):
        return build.cast(indices, "i32")
    maximum = _INT32_MAX if dimension == DYNAMIC else dimension
    if (array := get_constant_array(indices)) is not None:
        return build.ints(np.clip(array, INVALID_INDEX, maximum))
    clamped = clamp_indices(build, indices, INVALID_INDEX, maximum)
    return build.op("cast", [clamped], type_of(indices).with_dtype("i32"))


def is_in_range(build: Rewriter, indices: ir.Value, dimensions: Sequence[int]) -> ir.Value:
    """For each int32 index, whether it is in [0, dimension). `dimensions` has one element, or one for each column."""
    maximum = dimensions[0] - 1 if shape_of(indices)[-1] != len(dimensions) else [size - 1 for size in dimensions]
    return build.binary("equal", indices, clamp_indices(build, indices, 0, maximum))
