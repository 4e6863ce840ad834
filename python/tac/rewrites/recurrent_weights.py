"""The weights of fused recurrent ops, stacked so that all gates share one `fully_connected`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tac.bindings import ir
from tac.ir.builder import get_dequantized_constant
from tac.ir.constants import dequantize_array, get_constant_array
from tac.ir.ops import get_attribute
from tac.ir.types import Quantization, shape_of, type_of
from tac.rewriter.rule import ReportedMatchFailure, Rewriter
from tac.support.arrays import Array


def _get_stored_array(value: ir.Value) -> Array | None:
    """LiteRT's recurrent kernels read uint8 weights as int8, and ignore zero points."""
    array = get_constant_array(value)
    return array.view(np.int8) if array is not None and array.dtype == np.uint8 else array


def _get_float_array(value: ir.Value) -> Array | None:
    if (stored := get_dequantized_constant(value)) is not None:
        array = get_constant_array(stored)
        return None if array is None else dequantize_array(array, type_of(stored))
    array = _get_stored_array(value)
    return None if array is None else array.astype(np.float32) * _get_scale(value)


def _get_scale(value: ir.Value) -> np.float32:
    quantization = type_of(value).quantization
    if quantization and not quantization.is_per_tensor:
        raise ReportedMatchFailure(f"weights of shape {list(shape_of(value))} are not quantized per tensor")
    return np.float32(quantization.scales[0] if quantization else 1)


def stack_as_float(build: Rewriter, values: Sequence[ir.Value]) -> ir.Value:
    """`values` as f32, concatenated along axis 0."""
    arrays = [array for array in map(_get_float_array, values) if array is not None]
    if len(arrays) == len(values):
        stacked = np.concatenate(arrays)
        build.spend(stacked.nbytes - sum(type_of(value).size_bytes for value in values), required=True)
        return build.constant(stacked)
    for value in values:
        if type_of(value).element != "f32":
            raise ReportedMatchFailure(f"weights of type {type_of(value).element} are not a dense constant")
    return build.concat(values, 0)


class Projection:
    """The product with the stacked `matrices` of `op`, in the precision in which they are stored."""

    def __init__(self, op: ir.Operation, build: Rewriter, matrices: Sequence[ir.Value], depth: int) -> None:
        """`depth` is the column count of each matrix. Raises `MatchFailure`."""
        for matrix in matrices:
            if shape_of(matrix)[1:] != (depth,):
                raise ReportedMatchFailure(f"weights have shape {list(shape_of(matrix))}; expected {depth} columns")
        self._build, self._row_scales = build, None
        self._is_asymmetric = bool(get_attribute(op, "asymmetric_quantize_inputs"))
        arrays = [_get_stored_array(get_dequantized_constant(matrix) or matrix) for matrix in matrices]
        stored = [array for array in arrays if array is not None]
        dtypes = {array.dtype.name for array in stored} if len(stored) == len(matrices) else set()
        is_hybrid = type_of(op.operands[0]).element == "f32" and all(type_of(item).quantization for item in matrices)
        if dtypes == {"float16"}:
            self._weights = build.dequantize(build.constant(np.concatenate(stored)))
        elif dtypes == {"int8"} and is_hybrid:
            # The hybrid kernel supports per-channel scales only with asymmetric inputs, so a `mul` applies them.
            scales = np.repeat([_get_scale(matrix) for matrix in matrices], [len(array) for array in stored])
            self._weights = build.constant(np.concatenate(stored), Quantization.of([float(scales.max())], [0]))
            if scales.min() < scales.max():
                self._row_scales = build.constant(scales[None] / scales.max())
        else:
            self._weights = stack_as_float(build, matrices)
        self._no_bias = build.none()

    def apply(self, rows: ir.Value, bias: ir.Value | None = None) -> ir.Value:
        """`rows` is a matrix, and `bias` a vector."""
        build = self._build
        product = build.op(
            "fully_connected",
            [rows, self._weights, self._no_bias if bias is None or self._row_scales is not None else bias],
            type_of(rows).with_shape((shape_of(rows)[0], shape_of(self._weights)[0])),
            fused_activation_function="NONE",
            keep_num_dims=False,
            weights_format="DEFAULT",
            asymmetric_quantize_inputs=self._is_asymmetric and bool(type_of(self._weights).quantization),
        )
        if self._row_scales is None:
            return product
        product = build.binary("mul", product, self._row_scales)
        return product if bias is None else build.binary("add", product, build.with_rank(bias, 2))
