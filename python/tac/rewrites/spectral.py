"""Fourier transforms of real signals, without complex tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tac.bindings import ir
from tac.ir.builder import get_op_attributes
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands, has_fused_activation
from tac.ir.matchers import RESHAPES, skip_reshapes
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import DYNAMIC, result_types, shape_of, type_of
from tac.rewriter.budget import BYTES_PER_OP
from tac.rewriter.rule import (
    MatchFailure,
    Replacement,
    Rewriter,
    require,
    require_constant_ints,
    require_static_shape,
    rule,
)
from tac.rewrites.scaling import FP16_MIN_NORMAL
from tac.rewrites.tables import build_shared_table
from tac.support.arrays import Array

_COMPLEX = "complex<f32>"
_PART_OPS = ("complex_abs", "real", "imag")
_MAX_LENGTH = 1 << 20
_MAX_DFT_ENTRIES = 1 << 22
_MAX_UNFACTORED_ENTRIES = 128 * 65
"""Up to the DFT matrix of 128 points, one product is cheaper than the kernel launches of two stages."""


@rule(*_PART_OPS, operand_producers={0: ("rfft2d", *RESHAPES)})
def spectrum_by_matmul(op: ir.Operation, build: Rewriter) -> Replacement:
    """The magnitude, real or imaginary part of a one-dimensional `rfft2d` becomes products with DFT matrices.

    A long transform is factored into two stages, whose tables grow linearly with its length.
    """
    source = get_producer(skip_reshapes(op.operands[0]))
    if source is None or get_op_name(source) != "tfl.rfft2d":
        raise MatchFailure("operand 0 is not the result of rfft2d")
    signal, (height, length) = source.operands[0], require_constant_ints(source.operands[1], "the length")
    require(
        height == 1 and require_static_shape(signal)[-2] == 1 and type_of(op.result).element == "f32",
        "the transform is not one-dimensional on f32",
    )
    require(0 < length <= _MAX_LENGTH, f"the length is {length}; expected 1 to {_MAX_LENGTH}")
    frames = build.reshape(signal, (1, 1, DYNAMIC, shape_of(signal)[-1]))
    frames = build.slice_axis(frames, 3, 0, min(shape_of(frames)[3], length))
    bins, samples = np.arange(length // 2 + 1), np.arange(shape_of(frames)[3])
    if bins.size * samples.size > _MAX_UNFACTORED_ENTRIES and (column_count := _choose_column_count(length)):
        spectrum = _build_factored_transform(build, op, frames, length, column_count)
    else:
        require(bins.size * samples.size <= _MAX_DFT_ENTRIES, f"the length {length} has no even factor near its root")
        roots = _compute_roots(bins, samples, length)
        spectrum = _build_requested_part(build, op, frames, (roots.real, roots.imag))
    return build.reshape(spectrum, require_static_shape(op.result))


def _compute_roots(rows: Array, columns: Array, length: int) -> Array:
    """The matrix of exp(-2 pi i * row * column / `length`)."""
    return np.asarray(np.exp(-2j * np.pi / length * (np.outer(rows, columns) % length)))


def _choose_column_count(length: int) -> int | None:
    """The even factor of `length` that is nearest to its square root, if one is within a factor of 4."""
    root = math.isqrt(length)
    factors = [count for count in range(root // 4 + 1, 4 * root) if count % 2 == length % count == 0]
    return min(factors, key=lambda count: count + length // count, default=None)


def _build_product(build: Rewriter, op: ir.Operation, value: ir.Value, matrix: Array) -> ir.Value:
    return build.linear(value, build_shared_table(build, op, matrix.astype(np.float32)), build.none())


def _build_requested_part(build: Rewriter, op: ir.Operation, value: ir.Value, matrices: Sequence[Array]) -> ir.Value:
    """The part that `op` takes, where `matrices` map `value` to the real and the imaginary part."""
    if get_op_name(op) == "tfl.complex_abs":
        return _build_magnitude(build, *(_build_product(build, op, value, matrix) for matrix in matrices))
    return _build_product(build, op, value, matrices[get_op_name(op) == "tfl.imag"])


def _build_factored_transform(
    build: Rewriter, op: ir.Operation, frames: ir.Value, length: int, column_count: int
) -> ir.Value:
    """One Cooley-Tukey step on frames that are viewed as matrices: DFTs of the columns, twiddles, DFTs of the rows.

    Bin `low + row_count * high` comes from bin `low` of the columns and bin `high` of the rows. The signal is real, so
    only the lower half of `low` is computed, and the other bins are read from their conjugates. Each intermediate
    value is an average of rotated bins, so none has a larger magnitude than the spectrum.
    """
    row_count, (_, _, frame_count, sample_count) = length // column_count, shape_of(frames)
    lows, columns = np.arange(row_count // 2 + 1), np.arange(column_count)
    padded = build.pad(frames, [(0, 0)] * 3 + [(0, -sample_count % column_count)])
    by_column = build.transpose(build.reshape(padded, (1, frame_count, DYNAMIC, column_count)), (0, 1, 3, 2))
    roots = _compute_roots(lows, np.arange(shape_of(by_column)[3]), row_count)
    twiddles = np.tile(_compute_roots(columns, lows, length), 2)[None, None]
    # y * t = y * real(t) + (i * y) * imag(t), with the real and imaginary parts side by side on the last axis.
    terms = [
        build.binary(
            "mul",
            _build_product(build, op, by_column, np.concatenate([matrix.real, matrix.imag])),
            build_shared_table(build, op, factors.astype(np.float32)),
        )
        for matrix, factors in ((roots, twiddles.real), (1j * roots, twiddles.imag))
    ]
    twiddled = build.reshape(build.binary("add", *terms), (1, frame_count, 2 * column_count, lows.size))
    matrix = np.kron(_compute_roots(columns, columns, column_count), [1, 1j])
    signs = np.where(2 * columns < column_count, 1, -1)[:, None]  # The upper half is read as its conjugate.
    part = _build_requested_part(build, op, build.transpose(twiddled, (0, 1, 3, 2)), (matrix.real, signs * matrix.imag))
    bins = np.arange(length // 2 + 1)
    computed_bins = np.where(bins % row_count < lows.size, bins, length - bins)
    indices = computed_bins % row_count * column_count + computed_bins // row_count
    rows = build.reshape(part, (1, 1, frame_count, DYNAMIC))
    return build.gather(rows, build_shared_table(build, op, indices.astype(np.int32)), 3)


def _build_magnitude(build: Rewriter, real: ir.Value, imaginary: ir.Value) -> ir.Value:
    """`hypot`, with both parts divided by the larger so that their squares cannot overflow."""
    larger = build.binary("maximum", build.unary("abs", real), build.unary("abs", imaginary))
    scale = build.binary("maximum", larger, FP16_MIN_NORMAL)
    scaled = [build.binary("div", part, scale) for part in (real, imaginary)]
    return build.binary(
        "mul", build.unary("sqrt", build.binary("add", *(build.binary("mul", part, part) for part in scaled))), scale
    )


def _build_part(build: Rewriter, name: str, value: ir.Value) -> ir.Value:
    return build.op(name, [value], type_of(value).with_dtype("f32"))


def _require_complex64(op: ir.Operation) -> None:
    element = type_of(op.operands[0]).element
    require(element == _COMPLEX, f"operand 0 has type {element}; expected {_COMPLEX}")


@rule(*_PART_OPS, operand_producers={0: sorted(DATA_MOVEMENT_OPS)})
def complex_part_before_data_movement(op: ir.Operation, build: Rewriter) -> Replacement:
    """`complex_abs`, `real` or `imag` moves in front of the data movement that feeds it."""
    _require_complex64(op)
    source = op.operands[0].owner.operation
    require(not has_fused_activation(source), f"{get_op_name(source)} has a fused activation")
    data_operands = get_data_operands(source)
    operands = [
        _build_part(build, get_op_name(op), value) if value in data_operands else value for value in source.operands
    ]
    results = [tensor.with_dtype("f32") for tensor in result_types(source)]
    return build.ops(get_op_name(source), operands, results, **get_op_attributes(source))[0]


@rule(*_PART_OPS, operand_producers={0: ("cast", "mul")})
def expand_complex_product(op: ir.Operation, build: Rewriter) -> Replacement:
    """`complex_abs`, `real` or `imag` of a complex `mul`, or of a `cast` from f32, is computed on real tensors."""
    _require_complex64(op)
    name, source = get_op_name(op), op.operands[0].owner.operation
    if get_op_name(source) == "tfl.cast":
        value = source.operands[0]
        require(type_of(value).element == "f32", f"the cast is from {type_of(value).element}; expected f32")
        if name == "tfl.imag":
            build.spend(type_of(value).size_bytes)
            return build.full(require_static_shape(value), 0, type_of(value))
        return build.unary("abs", value) if name == "tfl.complex_abs" else value
    require(not has_fused_activation(source), "tfl.mul has a fused activation")
    require_static_shape(op.result)
    build.spend(7 * BYTES_PER_OP)  # This bounds the growth of a chain of products, which doubles at each one.

    def multiply_parts(*names: str) -> ir.Value:
        parts = [_build_part(build, part, value) for part, value in zip(names, source.operands, strict=True)]
        return build.binary("mul", *parts)

    if name == "tfl.real":
        return build.binary("sub", multiply_parts("real", "real"), multiply_parts("imag", "imag"))
    if name == "tfl.imag":
        return build.binary("add", multiply_parts("real", "imag"), multiply_parts("imag", "real"))
    return multiply_parts("complex_abs", "complex_abs")


@rule("cast", required_type=lambda tensor: tensor.dtype == _COMPLEX)
def complex_cast_to_real(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `cast` from complex to f32 becomes `real`."""
    _require_complex64(op)
    require(type_of(op.result).element == "f32", f"the result has type {type_of(op.result).element}; expected f32")
    return _build_part(build, "real", op.operands[0])
