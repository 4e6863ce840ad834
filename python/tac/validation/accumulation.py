"""The rounding and overflow of partial sums, in the operators that a GPU accumulates in fp16.

A sum `S` of `N` nonzero products, whose squares add up to `Q`, passes through partial sums of about
`T = S + sqrt(Q / 2)`, and each addition rounds one of them. The errors add up like a random walk, so the model adds
`sqrt((N - 1) / 3)` times the error of rounding `T` itself. That needs no random numbers, gives equal rows equal errors
as the device does, and is infinite where partial sums overflow.

Where the terms share a sign, a long sum also absorbs the small ones, and so falls short. That loss was fitted to
measurements, as a function of the effective term count `S**2 / Q`.

`Q` and `N` come from the same operator, on squared operands and with the output channels averaged into one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tac.support.arrays import FP16_MAX, Array
from tac.tflite.options import get_operator_options, update_option_fields
from tac.tflite.schema import Record, get_enum_values
from tac.validation.editor import ABSENT, SubgraphEditor

LAYER_OPERANDS = {
    **dict.fromkeys(("batch_matmul", "conv_2d", "depthwise_conv_2d", "fully_connected"), (0, 1, 2)),
    "transpose_conv": (2, 1, 3),
}
"""The operand indices of the input, the weights and the bias."""
_ACTIVATIONS = get_enum_values("ActivationFunctionType")
_ACTIVATION_FIELD = "fused_activation_function"
_SAMPLED_LINE_COUNT, _MAX_SCANNED_ELEMENTS = 64, 1 << 18
"""The statistics of larger weights come from that many rows, and that many columns."""
_MAX_SPLIT_ROWS, _SPLIT_COUNT = 16, 8
"""For so few rows, `fully_connected` divides each sum among that many threads."""
_MIN_ABSORBING_TERMS, _ABSORPTION = 512, 4.2e-7
"""A sum of more terms loses this fraction, times `(2 * S**2 / Q) ** 1.5`."""
_MIN_NORMAL_SQUARE = 2.0**-26
"""Weights with a smaller mean square are mostly subnormal in fp16."""


class WeightStatistics(NamedTuple):
    """For weights as a matrix, with a row for each output channel."""

    column_squares: Array
    column_densities: Array
    """The fraction of nonzero elements."""
    row_squares: Array

    @property
    def fits_fp16(self) -> bool:
        """Whether rounding the weights adds only an error that accumulation exceeds by far."""
        squares = np.concatenate([self.column_squares, self.row_squares])
        return bool(((squares == 0) | (squares > _MIN_NORMAL_SQUARE)).all() and squares.max() < FP16_MAX)


def compute_weight_statistics(weights: Array) -> WeightStatistics:
    rows = columns = weights.reshape(len(weights), -1)
    if weights.size > _MAX_SCANNED_ELEMENTS:
        rows, columns = rows[:: max(len(rows) // _SAMPLED_LINE_COUNT, 1)], columns[:, :_SAMPLED_LINE_COUNT]
    row_sums, column_sums = np.einsum("ij,ij->i", columns, columns), np.einsum("ij,ij->j", rows, rows)
    return WeightStatistics(column_sums / len(rows), (rows != 0).mean(0), row_sums / columns.shape[1])


class _WeightSummary(NamedTuple):
    """Tensors that take the place of the weights."""

    squares: int
    """With the squared input, they give `Q / 2`."""
    densities: int
    """With the input's nonzero marks, they give `N / 3`."""
    factors: int | None
    """The factor of `sqrt(Q)` for each output channel, if those were averaged."""
    channel_count: int


class Layer:
    """Builds one layer on `inputs`, which are f32 tensors that hold fp16 values."""

    def __init__(self, editor: SubgraphEditor, name: str, operator: Record, inputs: list[int]) -> None:
        self._editor, self._name, self._inputs = editor, name, inputs
        self._input_index, self._weights_index, self._bias_index = LAYER_OPERANDS[name]
        builtin = get_enum_values("BuiltinOperator")[name.upper()]
        self._options: Mapping[str, Any] = get_operator_options(operator, builtin) or {}
        self._activation = self._options.get(_ACTIVATION_FIELD, 0)
        linear = update_option_fields(operator, builtin, {_ACTIVATION_FIELD: 0}) if self._activation else {}
        self._operator = operator.updated(**linear)
        self._shape = editor.get_shape(operator["outputs"][0])
        is_split = name == "fully_connected" and math.prod(self._shape[:-1]) <= _MAX_SPLIT_ROWS
        self._thread_count = _SPLIT_COUNT if is_split else 1

    def build(self, weights: Array | None) -> int:
        """The result before its own rounding. `weights` are the elements of that operand, if it is constant."""
        editor, inputs = self._editor, self._inputs
        source = inputs[self._input_index]
        total = self._apply(source, inputs[self._weights_index], self._shape[-1])
        squares = editor.add_elementwise("square", source)
        summary = self._summarize_weights(weights)
        row_spread = editor.add_elementwise("sqrt", self._apply(squares, summary.squares, summary.channel_count))
        spread = (
            editor.add_elementwise("mul", row_spread, summary.factors) if summary.factors is not None else row_spread
        )
        term_count = self._apply(self._mark_nonzero(squares), summary.densities, summary.channel_count)
        step_count = editor.add_elementwise("sub", term_count, editor.get_scalar(1 / 3), **_activate("RELU"))
        error = _add_rounding_error(editor, editor.add_elementwise("add", total, spread))
        if self._thread_count > 1:
            step_count = editor.add_elementwise("mul", step_count, editor.get_scalar(1 / self._thread_count))
        error = editor.add_elementwise("mul", error, editor.add_elementwise("sqrt", step_count))
        if self._count_terms() > _MIN_ABSORBING_TERMS * self._thread_count:
            error = editor.add_elementwise("add", error, self._build_absorption(total, row_spread, summary))
        if weights is not None and weights.size <= _MAX_SCANNED_ELEMENTS and (weights == np.sign(weights)).all():
            # Counting is exact in fp16, and shows in a result that needs no rounding.
            is_inexact = self._mark_nonzero(editor.add_elementwise("square", _add_rounding_error(editor, total)))
            error = editor.add_elementwise("mul", error, is_inexact)
        activation, bias = {_ACTIVATION_FIELD: self._activation}, self._get_bias()
        if bias == ABSENT:
            return editor.add_elementwise("add", total, error, **activation)
        return editor.add_elementwise("add", editor.add_elementwise("add", total, error), bias, **activation)

    def _count_terms(self) -> int:
        shape = self._editor.get_shape(self._inputs[self._weights_index])
        if self._name == "batch_matmul":
            return shape[-1 if self._options.get("adj_y") else -2]
        return math.prod(shape) // max(self._shape[-1], 1)

    def _build_absorption(self, total: int, row_spread: int, summary: _WeightSummary) -> int:
        """The error of `total` from the terms that it absorbs."""
        editor, build, scalar = self._editor, self._editor.add_elementwise, self._editor.get_scalar
        magnitude = (
            build("abs", total) if summary.factors is None else build("abs", build("div", total, summary.factors))
        )
        # `Q` is an estimate, which is far too small for a sum that a few large terms dominate. The sum of the terms'
        # magnitudes, with the same averaged weights, bounds the effective term count.
        squares = editor.get_stored_array(summary.squares)
        weights = build("sqrt", summary.squares) if squares is None else editor.add_constant(np.sqrt(squares))
        bound = self._apply(build("abs", self._inputs[self._input_index]), weights, summary.channel_count)
        magnitude = build("minimum", magnitude, build("mul", bound, scalar(math.sqrt(2))))
        ratio = build("div", magnitude, build("add", row_spread, scalar(1e-30)))
        loss = build("mul", build("square", ratio), build("mul", ratio, scalar(_ABSORPTION / self._thread_count**1.5)))
        return build("sub", build("div", total, build("add", loss, scalar(1))), total)

    def _get_bias(self) -> int:
        return self._inputs[self._bias_index] if self._bias_index < len(self._inputs) else ABSENT

    def _mark_nonzero(self, squares: int) -> int:
        return self._editor.add_elementwise("mul", squares, self._editor.get_scalar(1e30), **_activate("RELU_N1_TO_1"))

    def _summarize_weights(self, weights: Array | None) -> _WeightSummary:
        editor, tensor = self._editor, self._inputs[self._weights_index]
        shape, input_shape = editor.get_shape(tensor), editor.get_shape(self._inputs[self._input_index])
        is_grouped = self._name == "depthwise_conv_2d" or (self._name == "conv_2d" and shape[-1] != input_shape[-1])
        if weights is not None and not is_grouped and self._name != "batch_matmul":
            columns, densities, rows = compute_weight_statistics(weights)
            arrays = (columns / 2).reshape(1, *shape[1:]), (densities / 3).reshape(1, *shape[1:])
            squares, marks, factors = (
                editor.add_constant(array.astype(np.float32))
                for array in (*arrays, np.sqrt(rows / (rows.mean() or 1) + 1e-12))
            )
            return _WeightSummary(squares, marks, factors, 1)
        if weights is not None and is_grouped:
            squares, marks = (
                editor.add_constant(item.astype(np.float32)) for item in (weights**2 / 2, (weights != 0) / 3)
            )
            return _WeightSummary(squares, marks, None, self._shape[-1])
        squares = editor.add_elementwise("square", tensor)
        marks = self._mark_nonzero(squares)
        if not is_grouped:
            axis = len(shape) - 1 - self._options.get("adj_y", 0) if self._name == "batch_matmul" else 0
            reduced_shape, axes = (*shape[:axis], 1, *shape[axis + 1 :]), editor.add_ints([axis])
            squares, marks = (
                editor.add_operator("mean", [item, axes], editor.add_tensor(reduced_shape), keep_dims=True)
                for item in (squares, marks)
            )
        squares = editor.add_elementwise("mul", squares, editor.get_scalar(1 / 2))
        marks = editor.add_elementwise("mul", marks, editor.get_scalar(1 / 3))
        return _WeightSummary(squares, marks, None, self._shape[-1] if is_grouped else 1)

    def _apply(self, source: int, weights: int, channel_count: int) -> int:
        """The layer on other operands, without its bias and its activation."""
        editor, inputs, shape = self._editor, list(self._inputs), (*self._shape[:-1], channel_count)
        inputs[self._input_index], inputs[self._weights_index] = source, weights
        if self._get_bias() != ABSENT:  # Some kernels need one.
            inputs[self._bias_index] = editor.add_constant(np.zeros(channel_count, np.float32))
        if self._name == "transpose_conv":
            inputs[0] = editor.add_ints(shape)
        result = editor.add_tensor(shape)
        editor.operators.append(self._operator.updated(inputs=tuple(inputs), outputs=(result,)))
        return result


def build_cumulative_sum(editor: SubgraphEditor, operator: Record, inputs: list[int]) -> int:
    """The exact sums plus the accumulated error of each step, which includes the terms that a large sum absorbs."""
    shape = editor.get_shape(inputs[0])

    def accumulate(terms: int) -> int:
        result = editor.add_tensor(shape)
        editor.operators.append(operator.updated(inputs=(terms, *inputs[1:]), outputs=(result,)))
        return result

    sums = accumulate(inputs[0])
    previous = editor.add_rounding(editor.add_elementwise("sub", sums, inputs[0]))
    step_errors = _add_rounding_error(editor, editor.add_elementwise("add", previous, inputs[0]))
    return editor.add_elementwise("add", sums, accumulate(step_errors)) if math.prod(shape) else sums


def _add_rounding_error(editor: SubgraphEditor, tensor: int) -> int:
    return editor.add_elementwise("sub", editor.add_rounding(tensor), tensor)


def _activate(name: str) -> dict[str, int]:
    return {_ACTIVATION_FIELD: _ACTIVATIONS[name]}
