"""Attention blocks: two `batch_matmul` ops with a softmax and elementwise ops between them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tac.bindings import ir
from tac.ir.builder import VIEW_RANK, broadcast_shapes
from tac.ir.constants import get_constant_array
from tac.ir.matchers import RESHAPES, is_constant_operand
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, rule
from tac.rewrites.selections import Selection, apply_replacements, extend_selection, match_scaling
from tac.rewrites.views import Shape, View, build_view, match_step

_ELEMENTWISE_OPS = frozenset(
    f"tfl.{name}"
    for name in "add cast dequantize div less_equal logical_and logical_not logical_or maximum minimum mul neg "
    "quantize select_v2 sub tanh".split()
)
_MAX_SCORE_OPS, _MAX_MASK_DEPTH, _MAX_REPEAT_OPS = 12, 6, 8


class _Repeat(NamedTuple):
    """Grouped-query keys or values: `view` of `source`, with each matrix `group_size` times in a row."""

    source: ir.Value
    view: View
    group_size: int
    scale: float | None


class _Block(NamedTuple):
    scores: ir.Operation
    steps: tuple[ir.Operation, ...]
    """The ops from `scores` to operand 0 of `output`, in order."""
    output: ir.Operation

    def get_masks(self) -> Iterator[ir.Value]:
        """The other non-constant operands of the steps."""
        path = {self.scores.result, *(step.result for step in self.steps)}
        operands = (value for step in self.steps for value in step.operands)
        return (value for value in operands if value not in path and not is_constant_operand(value))


def _is_plain_matmul(op: ir.Operation) -> bool:
    """Whether `op` is a static `batch_matmul` that neither broadcasts nor transposes operand 0."""
    if get_op_name(op) != "tfl.batch_matmul" or get_attribute(op, "adj_x"):
        return False
    values = (*op.operands, op.result)
    return all(type_of(value).elements for value in values) and len({shape_of(value)[:-2] for value in values}) == 1


def _find_score_path(value: ir.Value, depth: int = _MAX_SCORE_OPS) -> list[ir.Operation] | None:
    """The `batch_matmul` that `value` is computed from, row by row, followed by the ops in between."""
    op = get_producer(value)
    if op is None or not depth or len(get_users(value)) != 1:
        return None
    if _is_plain_matmul(op):
        return [op]
    name = get_op_name(op)
    if name in _ELEMENTWISE_OPS or name == "tfl.softmax" or (name in RESHAPES and match_step(op)):
        for operand in op.operands:
            is_whole = type_of(operand).elements == type_of(value).elements
            is_aligned = shape_of(operand)[-1:] == shape_of(value)[-1:] and type_of(operand).rank > 1
            if is_whole and is_aligned and (path := _find_score_path(operand, depth - 1)):
                return [*path, op]
    return None


def _match_block(op: ir.Operation) -> _Block | None:
    path = _find_score_path(op.operands[0]) if _is_plain_matmul(op) else None
    return _Block(path[0], tuple(path[1:]), op) if path and "tfl.softmax" in map(get_op_name, path) else None


def _find_blocks(mask: ir.Value) -> Iterator[_Block]:
    """The blocks that have `mask` as an operand."""
    for use in mask.uses:
        op = use.owner.operation
        for _ in range(_MAX_SCORE_OPS):
            if get_op_name(op) == "tfl.batch_matmul" or len(op.results) != 1 or len(users := get_users(op.result)) != 1:
                break
            (op,) = users
        if (block := _match_block(op)) and mask in block.get_masks():
            yield block


def _match_repeat(value: ir.Value) -> _Repeat | None:
    ops, source = list[ir.Operation](), value
    while not ops or get_op_name(ops[-1]) != "tfl.tile":
        op = get_producer(source)
        scaling = None if op is None else match_scaling(op)
        if (
            op is None
            or len(ops) == _MAX_REPEAT_OPS
            or not (scaling or match_step(op) or get_op_name(op) == "tfl.tile")
        ):
            return None
        ops.append(op)
        source = scaling[0] if scaling else op.operands[0]
    selection = Selection.from_value(source)
    for op in reversed(ops):
        if not type_of(source).elements or not (results := extend_selection(selection, op)):
            return None
        (selection,) = results
    matrix, factors = shape_of(value)[-2:], selection.view.factors
    indices = [index for index, factor in enumerate(factors) if not factor.stride]
    if len(indices) != 1 or math.prod(factor.size for factor in factors[indices[0] + 1 :]) != math.prod(matrix):
        return None
    count = factors[indices[0]].size
    view = View.from_factors(
        (1, math.prod(shape_of(value)[:-2]) // count, *matrix), (item for item in factors if item.stride)
    )
    return _Repeat(source, view, count, selection.scale)


def _count_rows(matmul: ir.Operation, repeat: _Repeat | None) -> int:
    """The rows that one distinct matrix of operand 1 is multiplied with."""
    return shape_of(matmul.result)[-2] * (repeat.group_size if repeat else 1)


class _MaskConverter:
    """Rebuilds what is broadcast against scores of `frame`, for scores of [1, batches, group_size * rows, columns]."""

    def __init__(self, build: Rewriter) -> None:
        self._build = build
        self._converted: dict[tuple[ir.Value, Shape, int], ir.Value] = {}

    @property
    def has_changes(self) -> bool:
        return any(value != converted for (value, _, _), converted in self._converted.items())

    def convert(self, value: ir.Value, frame: Shape, group_size: int, depth: int = _MAX_MASK_DEPTH) -> ir.Value:
        key = value, frame, group_size
        if key not in self._converted:
            op = get_producer(value) if depth and not is_constant_operand(value) else None
            converted = self._convert_op(op, frame, group_size, depth - 1) if op is not None else None
            self._converted[key] = self._convert_leaf(value, frame, group_size) if converted is None else converted
        return self._converted[key]

    def _convert_op(self, op: ir.Operation, frame: Shape, group_size: int, depth: int) -> ir.Value | None:
        name, operands = get_op_name(op), list(op.operands)
        if name not in _ELEMENTWISE_OPS:
            return None
        if name == "tfl.logical_and":  # Converters broadcast a padding mask with a constant that is all true.
            arrays = map(get_constant_array, operands)
            remaining = [item for item, array in zip(operands, arrays, strict=True) if array is None or not array.all()]
            if len(remaining) == 1:
                return self.convert(remaining[0], frame, group_size, depth)
        converted = [self.convert(value, frame, group_size, depth) for value in operands]
        return op.result if converted == operands else _rebuild_op(self._build, op, converted)

    def _convert_leaf(self, value: ir.Value, frame: Shape, group_size: int) -> ir.Value:
        build, tensor = self._build, type_of(value)
        if tensor.elements == 1 and tensor.rank <= VIEW_RANK and is_constant_operand(value):
            return value
        require(tensor.elements, "a mask has a dynamic shape")
        *batch, rows, columns = (1,) * (len(frame) - tensor.rank) + shape_of(value)
        if math.prod(batch) == 1:
            own: Shape = (1, 1, rows, columns)
            expanded: Shape = (1, group_size if rows > 1 else 1, rows, columns)
            result = (1, 1, expanded[1] * rows, columns)
        else:
            own = (*batch, rows, columns)
            expanded = (*frame[:-2], frame[-2] if group_size > 1 else rows, columns)
            result = (1, math.prod(frame[:-2]) // group_size, group_size * expanded[-2], columns)
        if own == expanded:
            return build.reshape(value, result)
        if (array := get_constant_array(value)) is not None:
            require(not tensor.quantization or tensor.quantization.is_per_tensor, "a mask has per-axis scales")
            build.spend(tensor.with_shape(result).size_bytes)
            return build.constant(np.broadcast_to(array.reshape(own), expanded).reshape(result), tensor.quantization)
        if math.prod(batch) == 1:
            return build.tile(build.reshape(value, own), (1, 1, group_size, 1))
        return build.reshape(build.broadcast(value, expanded), result)


def _rebuild_op(build: Rewriter, op: ir.Operation, operands: list[ir.Value]) -> ir.Value:
    result = type_of(op.result).with_shape(broadcast_shapes(*map(shape_of, operands)))
    return build.like(op, operands, result, **({"qtype": result} if get_op_name(op) == "tfl.quantize" else {}))


def _build_reshape(build: Rewriter, value: ir.Value, shape: Shape) -> ir.Value:
    """Bypasses the reshapes that produce `value`."""
    while (op := get_producer(value)) is not None and get_op_name(op) in RESHAPES and match_step(op):
        value = op.operands[0]
    return build.reshape(value, shape)


def _build_matmul(build: Rewriter, op: ir.Operation, left: ir.Value, repeat: _Repeat | None) -> ir.Value:
    if repeat is None:
        right = _build_reshape(build, op.operands[1], (1, -1, *shape_of(op.operands[1])[-2:]))
    else:
        right = build_view(build, repeat.source, repeat.view)
        right = right if repeat.scale is None else build.binary("mul", right, repeat.scale)
    return build.like(op, [left, right], type_of(op.result).with_shape((*shape_of(left)[:-1], shape_of(op.result)[-1])))


def _build_block(build: Rewriter, block: _Block, converter: _MaskConverter) -> ir.Value:
    keys, values = _match_repeat(block.scores.operands[1]), _match_repeat(block.output.operands[1])
    if _count_rows(block.scores, keys) != _count_rows(block.output, values):
        keys = values = None
    row_count, queries = _count_rows(block.scores, keys), block.scores.operands[0]
    require(row_count == _count_rows(block.output, values), "the two matmuls group the rows differently")
    queries = _build_reshape(build, queries, (1, -1, row_count, shape_of(queries)[-1]))
    scores = _build_matmul(build, block.scores, queries, keys)
    previous = block.scores.result
    for step in block.steps:
        if get_op_name(step) not in RESHAPES:
            frame = shape_of(step.result)
            group_size, remainder = divmod(row_count, frame[-2])
            require(not remainder, f"{get_op_name(step)} has {frame[-2]} rows, which do not divide {row_count}")
            operands = [
                scores if item == previous else converter.convert(item, frame, group_size) for item in step.operands
            ]
            scores = _rebuild_op(build, step, operands)
        previous = step.result
    return build.reshape(_build_matmul(build, block.output, scores, values), shape_of(block.output.result))


@rule("batch_matmul", operand_producers={0: (*RESHAPES, "softmax", "select_v2", "mul", "quantize")})
def flatten_attention(op: ir.Operation, build: Rewriter) -> Replacement:
    """Attention runs at rank 4 with a batch of 1, and grouped queries share rows instead of tiling keys and values.

    The blocks that share a mask are rewritten together, so that the mask is converted once.
    """
    block = _match_block(op)
    if block is None:
        raise MatchFailure("operand 0 is not the softmax of a static batch_matmul with no broadcast")
    blocks = [block]
    if (mask := next(block.get_masks(), None)) is not None:
        siblings = (item for item in _find_blocks(mask) if next(item.get_masks()) == mask)
        require(next(siblings, block).output == op, "another block with the same mask is the first")
        blocks += siblings
    converter = _MaskConverter(build)
    replacements = {item.output.result: _build_block(build, item, converter) for item in blocks}
    is_flat = shape_of(op.result)[:-3] == (1,) and not any(get_op_name(step) in RESHAPES for step in block.steps)
    is_repeated = _match_repeat(op.operands[1]) is not None
    require(not is_flat or is_repeated or converter.has_changes, "the block has that form already")
    return apply_replacements(op, build, replacements)
