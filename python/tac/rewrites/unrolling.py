"""Compact unrolling of a loop body, by partial evaluation.

Converters lower a tensor list to one tensor, of which each iteration gathers a row or replaces one by slices and a
concatenation. With known indices those ops only select rows, so the unrolled loop concatenates each list once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tac.bindings import ir
from tac.ir.data_movement import has_fused_activation
from tac.ir.functions import get_entry_block
from tac.ir.ops import (
    get_attribute,
    get_block_ops,
    get_op_name,
    get_producer,
    get_used_values,
    has_side_effects,
    is_compute_op,
    is_constant,
)
from tac.ir.types import TensorType, shape_of, type_of
from tac.rewriter.budget import BYTES_PER_OP
from tac.rewriter.rule import Rewriter
from tac.rewrites.loop_counters import KnownValues

_MAX_ROW_COUNT = 4096
_WHOLE = -1
"""The row index that stands for all elements of a tensor."""


class _Rows(NamedTuple):
    """A tensor of type `tensor` that is not built yet. Its elements are those of `rows`, which have equal sizes."""

    rows: tuple[tuple[ir.Value, int], ...]
    """Each a value and an index along its axis 0."""
    tensor: TensorType


_Symbolic: TypeAlias = ir.Value | _Rows


class Unroller:
    """Builds the iterations of `body`, each of which has the known values in its element of `iterations`."""

    def __init__(self, build: Rewriter, body: ir.Operation, iterations: Sequence[KnownValues]) -> None:
        self._build, self._iterations = build, iterations
        *self._ops, terminator = get_block_ops(get_entry_block(body))
        self._arguments, self._returned = list(get_entry_block(body).arguments), list(terminator.operands)
        self._invariants = {old for old, new in zip(self._arguments, self._returned, strict=True) if old == new}
        for op in self._ops:
            if not has_side_effects(op) and self._invariants.issuperset(get_used_values(op)):
                self._invariants.update(op.results)
        self._values: dict[ir.Value, _Symbolic] = {}
        """By value of `body`, in the current iteration. Known values are missing until an op needs them."""
        self._known: KnownValues = {}
        self._invariant_sources: set[ir.Value] = set()
        self._projections: dict[tuple[ir.Value, ir.Value], ir.Value] = {}
        self._folders: dict[str, Callable[[ir.Operation], _Rows | None]] = {
            "tfl.concatenation": self._fold_concatenation,
            "tfl.dynamic_update_slice": self._fold_update,
            "tfl.fully_connected": self._hoist_projection,
            "tfl.gather": self._fold_gather,
            "tfl.reshape": self._fold_reshape,
            "tfl.slice": self._fold_slice,
        }

    def unroll(self, initial_values: Sequence[ir.Value]) -> list[ir.Value]:
        """The loop's results. Reserves the size of all iterations but the first."""
        if not self._iterations:
            return list(initial_values)
        carried: list[_Symbolic | None] = list(initial_values)
        steps = [(op, list(op.results), self._folders.get(get_op_name(op))) for op in self._ops]
        reserved_count = 0
        for index, known in enumerate(self._iterations):
            self._known, created_count = known, len(self._build.created)
            self._values = {value: built for value, built in self._values.items() if value in self._invariants}
            self._values |= {old: new for old, new in zip(self._arguments, carried, strict=True) if new is not None}
            for op, results, fold in steps:
                if results and (results[0] in self._values or (results[0] in self._known and not is_constant(op))):
                    continue
                if fold and (rows := fold(op)) is not None and rows.tensor.fits(type_of(results[0])):
                    self._values[results[0]] = rows
                else:
                    self._copy_op(op)
            carried = [self._values.get(value) for value in self._returned]
            if index:  # The second iteration reserves for the rest, so that a loop that is too large fails early.
                op_count = sum(map(is_compute_op, self._build.created[created_count:]))
                if index == 1:
                    reserved_count = op_count
                    self._build.spend(op_count * (len(self._iterations) - 1) * BYTES_PER_OP)
                elif op_count > reserved_count:
                    self._build.spend((op_count - reserved_count) * BYTES_PER_OP)
        for value in self._returned:  # A model's output cannot be a constant, so its last op stays.
            if value not in self._values and (producer := get_producer(value)) is not None:
                self._copy_op(producer)
        return [self._get_value(value) for value in self._returned]

    def _copy_op(self, op: ir.Operation) -> None:
        operands = {value: self._get_value(value) for value in get_used_values(op)}
        self._values.update(zip(op.results, self._build.copy_op(op, operands), strict=True))

    def _get_value(self, value: ir.Value) -> ir.Value:
        symbolic = self._values.get(value)
        if symbolic is None:
            symbolic = self._build.constant(self._known[value])
        elif isinstance(symbolic, _Rows):
            symbolic = self._build_rows(symbolic)
        self._values[value] = symbolic
        return symbolic

    def _build_rows(self, rows: _Rows) -> ir.Value:
        build, shape = self._build, rows.tensor.shape or ()
        if not rows.rows:
            return build.data(b"", rows.tensor)
        runs: list[tuple[ir.Value, int, int]] = []
        for source, index in rows.rows:
            if runs and index > 0 and runs[-1][0] == source and runs[-1][1] >= 0 and sum(runs[-1][1:]) == index:
                runs[-1] = source, runs[-1][1], runs[-1][2] + 1
            else:
                runs.append((source, index, 1))
        parts = [
            source if start == _WHOLE else build.slice_axis(source, 0, start, size) for source, start, size in runs
        ]
        if len(parts) > 1 and (len({shape_of(part)[1:] for part in parts}) > 1 or not all(map(shape_of, parts))):
            parts = [build.reshape(part, (-1, *shape[1:])) for part in parts]
        return build.reshape(build.concat(parts, 0) if len(parts) > 1 else parts[0], shape)

    def _get_type(self, value: ir.Value) -> TensorType:
        symbolic = self._values.get(value, value)
        return symbolic.tensor if isinstance(symbolic, _Rows) else type_of(symbolic)

    def _get_rows(self, value: ir.Value) -> _Rows | None:
        """`value` with one row for each index along axis 0, if it is static and not too long."""
        symbolic, tensor = self._values.get(value), self._get_type(value)
        if not tensor.shape or not _has_movable_elements(tensor) or tensor.shape[0] > _MAX_ROW_COUNT:
            return None
        if isinstance(symbolic, _Rows) and len(symbolic.rows) == tensor.shape[0]:
            return symbolic
        source = self._get_value(value)
        if value in self._invariants:
            self._invariant_sources.add(source)
        return _Rows(tuple((source, index) for index in range(tensor.shape[0])), tensor)

    def _get_ints(self, value: ir.Value) -> list[int] | None:
        array = self._known.get(value)
        return None if array is None else np.ravel(array).tolist()

    def _fold_gather(self, op: ir.Operation) -> _Rows | None:
        indices = self._get_ints(op.operands[1])
        if indices is None or len(indices) != 1 or get_attribute(op, "axis") or get_attribute(op, "batch_dims"):
            return None
        source = self._get_rows(op.operands[0])
        if source is None or not 0 <= indices[0] < len(source.rows):
            return None
        shape = (*self._known[op.operands[1]].shape, *(source.tensor.shape or ())[1:])
        return _Rows((source.rows[indices[0]],), source.tensor.with_shape(shape))

    def _fold_slice(self, op: ir.Operation) -> _Rows | None:
        begin, size, shape = self._get_ints(op.operands[1]), self._get_ints(op.operands[2]), self._get_shape(op, 0)
        if not begin or not size or not len(begin) == len(size) == len(shape) or any(begin[1:]):
            return None
        stop = shape[0] if size[0] == -1 else begin[0] + size[0]
        has_whole_rows = all(length in (-1, dimension) for length, dimension in zip(size[1:], shape[1:], strict=True))
        source = self._get_rows(op.operands[0]) if has_whole_rows and 0 <= begin[0] <= stop <= shape[0] else None
        return None if source is None else _replace_rows(source, source.rows[begin[0] : stop])

    def _fold_update(self, op: ir.Operation) -> _Rows | None:
        start, shape, update_shape = self._get_ints(op.operands[2]), self._get_shape(op, 0), self._get_shape(op, 1)
        if not start or shape[1:] != update_shape[1:]:
            return None
        destination, update = self._get_rows(op.operands[0]), self._get_rows(op.operands[1])
        if destination is None or update is None or update_shape[0] > shape[0] or destination[1][1:] != update[1][1:]:
            return None
        rows, first = destination.rows, min(max(start[0], 0), shape[0] - update_shape[0])
        return _replace_rows(destination, rows[:first] + update.rows + rows[first + update_shape[0] :])

    def _fold_concatenation(self, op: ir.Operation) -> _Rows | None:
        is_symbolic = any(isinstance(self._values.get(value), _Rows) for value in op.operands)
        if not is_symbolic or get_attribute(op, "axis") or has_fused_activation(op):
            return None
        parts = [rows for rows in map(self._get_rows, op.operands) if rows is not None]
        row_types = {part.tensor.with_shape((part.tensor.shape or ())[1:]) for part in parts}
        if len(parts) < len(op.operands) or len(row_types) > 1:
            return None
        return _replace_rows(parts[0], sum((part.rows for part in parts), ()))

    def _fold_reshape(self, op: ir.Operation) -> _Rows | None:
        """Only where the result or the operand is one row."""
        value, result = op.operands[0], type_of(op.result)
        symbolic, tensor = self._values.get(value), self._get_type(value)
        shape = tuple(self._get_ints(op.operands[1]) or ()) if len(op.operands) > 1 else ()
        is_exact = all(size in (-1, dimension) for size, dimension in zip(shape, result.shape or (), strict=False))
        if not shape or not is_exact or not _has_movable_elements(result) or not result.elements:
            return None
        if tensor.with_shape(result.shape or ()) != result or tensor.elements != result.elements:
            return None
        if isinstance(symbolic, _Rows) and len(symbolic.rows) == 1:
            return symbolic._replace(tensor=result)
        return _Rows(((self._get_value(value), _WHOLE),), result) if shape_of(op.result)[:1] == (1,) else None

    def _hoist_projection(self, op: ir.Operation) -> _Rows | None:
        """A product with one row of a loop-invariant tensor becomes rows of one product with the whole tensor."""
        value, *parameters = op.operands
        symbolic, result, matrix_shape = self._values.get(value), type_of(op.results[0]), self._get_shape(op, 1)
        if not isinstance(symbolic, _Rows) or len(symbolic.rows) != 1 or not self._invariants.issuperset(parameters):
            return None
        ((source, index),) = symbolic.rows
        if index == _WHOLE or source not in self._invariant_sources or shape_of(source)[0] > 2 * len(self._iterations):
            return None
        if len(op.results) != 1 or len(matrix_shape) != 2 or min(matrix_shape) < 1 or not _has_movable_elements(result):
            return None
        row_count, remainder = divmod(math.prod(shape_of(source)[1:]), matrix_shape[1])
        if remainder or row_count * matrix_shape[0] != result.elements or row_count > _MAX_ROW_COUNT:
            return None
        if (op.result, source) not in self._projections:
            rows = self._build.reshape(source, (-1, matrix_shape[1]))
            self._projections[op.result, source] = self._build.like(
                op,
                [rows, *map(self._get_value, parameters)],
                result.with_shape((shape_of(rows)[0], matrix_shape[0])),
                keep_num_dims=False,
            )
        product = self._projections[op.result, source]
        return _Rows(tuple((product, index * row_count + row) for row in range(row_count)), result)

    def _get_shape(self, op: ir.Operation, operand_index: int) -> tuple[int, ...]:
        return self._get_type(op.operands[operand_index]).shape or ()


def _has_movable_elements(tensor: TensorType) -> bool:
    return (
        tensor.is_static and tensor.element_bits >= 8 and (not tensor.quantization or tensor.quantization.is_per_tensor)
    )


def _replace_rows(like: _Rows, rows: tuple[tuple[ir.Value, int], ...]) -> _Rows:
    return _Rows(rows, like.tensor.with_shape((len(rows), *(like.tensor.shape or ())[1:])))
