"""The projections around attention: one `fully_connected` for queries, keys and values, and one op to merge heads."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from tac.bindings import cache_ir, ir
from tac.ir.builder import VIEW_RANK, get_dequantized_constant, replace_dimension
from tac.ir.constants import get_constant_array, get_constant_data
from tac.ir.matchers import RESHAPES, get_activation, get_real_constant, is_constant_operand
from tac.ir.ops import get_attribute, get_op_name, get_users
from tac.ir.types import Quantization, shape_of, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, require_static, rule
from tac.rewrites.convolution import UNIT_CONVOLUTION
from tac.rewrites.copies import SLICES
from tac.rewrites.matmul import build_zero_bias, require_weight_matrix
from tac.rewrites.selections import SPLITS, Selection, apply_replacements, build_split, find_final_selections
from tac.rewrites.views import VIEW_OPS, Factor, Shape, View, build_view, get_axis_factors, match_chain
from tac.support.files import Data

_MAX_STACKED_BYTES = 4 << 20
"""Stacked weights are held in memory, and a layer of this size takes far longer than the dispatches that are saved."""
_MAX_SIBLINGS = 8
_REARRANGING_OPS = (*RESHAPES, *SLICES, *SPLITS, "tfl.mul", "tfl.transpose")


class _Heads(NamedTuple):
    """Some of a layer's output channels, as matrices of [length, head_size]."""

    layer: ir.Operation
    value: ir.Value
    starts: range
    """The first channel of each head."""
    length: int
    head_size: int
    row_factors: tuple[tuple[Factor, ...], tuple[Factor, ...]]
    """The order of the layer's rows: the factors outside the head index, and those inside it."""
    is_transposed: bool
    """Whether `value` has the last two axes swapped, as keys do."""
    scale: float | None

    @property
    def width(self) -> int:
        return len(self.starts) * self.head_size

    @property
    def channels(self) -> list[int]:
        return [start + index for start in self.starts for index in range(self.head_size)]


def _get_stored_weights(layer: ir.Operation) -> ir.Value:
    stored = get_dequantized_constant(layer.operands[1])
    return layer.operands[1] if stored is None else stored


def _get_stacking_key(op: ir.Operation) -> Hashable:
    """Equal for layers whose weights can be stacked. None unless `op` is a static layer with f32 results."""
    if get_op_name(op) != "tfl.fully_connected" or len(op.results) != 1 or get_activation(op) != "NONE":
        return None
    value, weights, bias = op.operands
    stored = type_of(_get_stored_weights(op))
    quantization = stored.quantization
    is_stackable = (
        get_attribute(op, "weights_format") == "DEFAULT"
        and type_of(op.result).element == "f32"
        and type_of(op.result).elements
        and type_of(value).elements
        and stored.rank == 2
        and get_constant_array(_get_stored_weights(op)) is not None
        and (not quantization or (quantization.scales and not quantization.axis and not any(quantization.zero_points)))
        and (type_of(bias).dtype == "none" or get_real_constant(bias) is not None)
    )
    is_asymmetric = get_attribute(op, "asymmetric_quantize_inputs", False)
    return (
        (value, type_of(weights).element, stored.element, shape_of(weights)[1], is_asymmetric) if is_stackable else None
    )


def _match_heads(layer: ir.Operation, value: ir.Value, selection: Selection) -> _Heads | None:
    channel_count, (shape, factors) = shape_of(layer.operands[1])[0], selection.view
    row_count = math.prod(shape_of(layer.result)) // channel_count
    if value == layer.result or len(shape) < 2 or not factors:
        return None
    if is_transposed := factors[-1].stride != 1:
        *batch, channels, rows = selection.get_factors_by_axis()
        shape, factors = (shape[-1], shape[-2]), tuple(chain(*batch, rows, channels))
    length, head_size = shape[-2:]
    outer, inner, channel_factors = list[Factor](), list[Factor](), list[Factor]()
    for size, stride in factors:  # A factor that spans rows and channels is contiguous in both.
        width = min(max(channel_count // stride, 1), size)
        if size % width or (size > width and stride * width % channel_count):
            return None
        (inner if channel_factors else outer).append(Factor(size // width, stride * width // channel_count))
        channel_factors += [Factor(width, stride)] if width > 1 else []
    head_count, remainder = divmod(math.prod(size for size, _ in channel_factors), head_size)
    if remainder or not channel_factors or row_count * head_count * head_size != type_of(value).elements:
        return None
    if head_count == 1 and not row_count % length:  # Only the shape tells where the head index is.
        ordered_rows = View.from_factors((), outer + inner)
        outer, inner = map(ordered_rows.resolve_factor, get_axis_factors((row_count // length, length)))
    head_stride = channel_factors[0].stride if channel_factors[0].stride > 1 and head_count > 1 else head_size
    starts = range(selection.offset, selection.offset + head_count * head_stride, head_stride)
    row_factors = View.from_factors((), outer).factors, View.from_factors((), inner).factors
    heads = _Heads(layer, value, starts, length, head_size, row_factors, is_transposed, selection.scale)
    expected = _get_head_factors(heads, channel_count, Factor(head_count, head_stride))
    is_match = View.from_factors((), expected) == View.from_factors((), factors)
    return heads if is_match and starts[-1] + head_size <= channel_count else None


def _get_head_factors(heads: _Heads, channel_count: int, head_factor: Factor) -> list[Factor]:
    """The view that gives rows with `channel_count` channels the order of `heads`."""
    outer, inner = ([Factor(size, stride * channel_count) for size, stride in item] for item in heads.row_factors)
    return [*outer, head_factor, *inner, Factor(heads.head_size, 1)]


def _match_all_heads(layer: ir.Operation) -> list[_Heads]:
    """Empty unless every user of the layer reads it as heads."""
    matches = [_match_heads(layer, *item) for item in find_final_selections(layer.result)]
    heads = [item for item in matches if item is not None]
    return sorted(heads, key=lambda item: item.starts[0]) if len(heads) == len(matches) else []


@cache_ir
def _join_byte_ranges(parts: tuple[tuple[Data, int, int], ...]) -> bytes:
    """Memoized, because the context keeps the constants of rejected rewrites too."""
    return b"".join((data if isinstance(data, bytes) else data.view())[start:stop] for data, start, stop in parts)


def _build_stacked_weights(build: Rewriter, group: Sequence[_Heads]) -> ir.Value:
    layer, weights = group[0].layer, [_get_stored_weights(heads.layer) for heads in group]
    channel_count, depth = shape_of(weights[0])
    if len(set(weights)) == 1 and [index for heads in group for index in heads.channels] == list(range(channel_count)):
        return layer.operands[1]
    tensor = type_of(weights[0]).with_shape((sum(heads.width for heads in group), depth))
    require(tensor.size_bytes <= _MAX_STACKED_BYTES, f"the stacked weights would exceed {_MAX_STACKED_BYTES} bytes")
    for value in dict.fromkeys(weights):
        build.reserve_copy(value)
    row_bytes, parts, scales = tensor.with_shape([depth]).size_bytes, [], list[float]()
    for heads, value in zip(group, weights, strict=True):
        data = get_constant_data(value) or b""
        parts += [(data, start * row_bytes, (start + heads.head_size) * row_bytes) for start in heads.starts]
        if quantization := type_of(value).quantization:
            scales += [quantization.scales[0 if quantization.axis is None else index] for index in heads.channels]
    if scales:
        tensor = tensor._replace(quantization=Quantization.of(scales, [0] * len(scales), 0))
    stacked = build.data(_join_byte_ranges(tuple(parts)), tensor)
    return stacked if weights[0] == layer.operands[1] else build.dequantize(stacked)


def _build_stacked_projection(build: Rewriter, group: Sequence[_Heads]) -> ir.Value:
    layer, sizes = group[0].layer, [heads.width for heads in group]
    biases = [get_real_constant(heads.layer.operands[2]) for heads in group]
    parts = [
        np.zeros(heads.width, np.float32) if bias is None else bias.ravel()[heads.channels]
        for heads, bias in zip(group, biases, strict=True)
    ]
    bias = build.constant(np.concatenate(parts)) if any(item is not None for item in biases) else build.none()
    result = type_of(layer.result).with_shape(replace_dimension(shape_of(layer.result), -1, sum(sizes)))
    product = build.like(layer, [layer.operands[0], _build_stacked_weights(build, group), bias], result)
    if all(heads.scale is None for heads in group):
        return product
    scales = np.array([1 if heads.scale is None else heads.scale for heads in group], np.float32)
    return build.binary("mul", product, build.constant(scales.repeat(sizes)))


def _build_heads(build: Rewriter, stacked: ir.Value, group: Sequence[_Heads]) -> list[ir.Value]:
    """One view of the stacked projection, split into the [..., length, head_size] matrices of each of `group`."""
    channel_count, head_size, (outer, inner) = shape_of(stacked)[-1], group[0].head_size, group[0].row_factors
    counts = [len(heads.starts) for heads in group]
    factors = _get_head_factors(group[0], channel_count, Factor(sum(counts), head_size))
    if outer and not inner and not any(heads.is_transposed for heads in group):  # Positions come before heads.
        row_count = math.prod(size for size, _ in outer)
        batch_size = math.gcd(shape_of(group[0].value)[0], row_count) if type_of(group[0].value).rank > 3 else 1
        view = View.from_factors((batch_size, row_count // batch_size, sum(counts), head_size), factors)
        return build_split(build, build_view(build, stacked, view), 2, counts)
    if outer:  # Each projection must be contiguous along the axis of the split.
        require(len(set(counts)) == 1, f"the head counts {counts} differ, and the batch size is above 1")
        own_factors = _get_head_factors(group[0], channel_count, Factor(counts[0], head_size))
        factors = [Factor(len(group), group[0].width), *own_factors]
    lengths = {heads.length for heads in group if heads.is_transposed} or {math.gcd(*(heads.length for heads in group))}
    length, sizes = min(lengths), [math.prod(shape_of(heads.value)) for heads in group]
    require(len(lengths) == 1 and math.gcd(*sizes) % (length * head_size) == 0, "the sequence lengths differ")
    counts = [size // (length * head_size) for size in sizes]
    view = View.from_factors((1, sum(counts), length, head_size), factors)
    return build_split(build, build_view(build, stacked, view), 1, counts)


def _is_stacked(layer: ir.Operation) -> bool:
    """Whether only a `split` reads the layer, through one `transpose` and reshapes."""
    names, users = [], get_users(layer.result)
    while len(users) == 1 and (name := get_op_name(users[0])) in VIEW_OPS:
        names.append(name)
        users = get_users(users[0].result)
    return names.count("tfl.transpose") == 1 and len(users) == 1 and get_op_name(users[0]) in SPLITS


@rule("fully_connected")
def stack_head_projections(op: ir.Operation, build: Rewriter) -> Replacement:
    """The query, key and value projections of one tensor become one layer, one `transpose` and a `split`."""
    is_rearranged = any(get_op_name(user) in _REARRANGING_OPS for user in get_users(op.results[0]))
    own_heads = _match_all_heads(op) if is_rearranged and (key := _get_stacking_key(op)) else []
    require(own_heads, "the op is not a float layer with constant weights whose result is split into heads")
    users = islice(op.operands[0].uses, _MAX_SIBLINGS)
    siblings = [user for user in (use.owner.operation for use in users) if _get_stacking_key(user) == key]
    order = own_heads[0].row_factors, own_heads[0].head_size
    group = [
        heads
        for matches in map(_match_all_heads, reversed(siblings))
        if all((item.row_factors, item.head_size) == order for item in matches)
        for heads in matches
    ]
    if len(siblings) > 1:  # Queries and keys become adjacent if both have a rotary embedding.
        group.sort(key=lambda heads: "tfl.batch_matmul" in map(get_op_name, get_users(heads.value)))
    require(len(group) > 1, "no other projection of the same tensor has heads of this size")
    require(group[0].layer == op, "another projection is the first of the group")
    is_unchanged = all(heads.layer == op and heads.scale is None for heads in group) and _is_stacked(op)
    require(not is_unchanged, "the projections are stacked already")
    parts = _build_heads(build, _build_stacked_projection(build, group), group)
    replacements = {
        heads.value: build.reshape(
            build.transpose(part, (0, 1, 3, 2)) if heads.is_transposed else part, shape_of(heads.value)
        )
        for heads, part in zip(group, parts, strict=True)
    }
    return apply_replacements(op, build, replacements)


def _holds_whole_heads(shape: Shape, heads_shape: Shape) -> bool:
    """Whether, at rank-4 `shape`, the heads of each batch entry of `heads_shape` fill consecutive rows of an image."""
    _, head_count, length, head_size = heads_shape
    if len(shape) != VIEW_RANK or shape[3] != head_size or shape[2] % length:
        return False
    return head_count % (shape[2] // length) == 0 and shape[1] * shape[2] % (head_count * length) == 0


@rule("fully_connected", operand_producers={0: (*RESHAPES, "transpose")})
def merge_heads_by_convolution(op: ir.Operation, build: Rewriter) -> Replacement:
    """The `transpose` that merges heads, and the `fully_connected` after it, become a `conv_2d` across the heads."""
    value, weights, bias = op.operands
    (channel_count, depth), result = require_weight_matrix(op), type_of(op.results[0])
    require_static(value, op.result)
    elements = {type_of(item).element for item in (value, weights, op.result)}
    require(
        elements in ({"f32"}, {"qi8"}), f"the operands and result have types {sorted(elements)}; expected f32 or qi8"
    )
    has_bias = type_of(bias).dtype != "none"
    require(is_constant_operand(weights), "operand 1 (the weights) is not constant")
    require(is_constant_operand(bias) if has_bias else not result.quantization, "operand 2 (the bias) is not constant")
    source, view, _ = match_chain(value)
    require(len(view.factors) in (3, 4), "operand 0 is not a transpose of heads and positions")
    (length, _), (head_count, _), (head_size, _) = view.factors[-3:]
    source_shape = (math.prod(view.shape) // (length * head_count * head_size), head_count, length, head_size)
    is_merge = view.factors == View.from_permutation(source_shape, (0, 2, 1, 3)).factors
    require(is_merge and head_count * head_size == depth, "operand 0 is not a transpose of heads and positions")
    shape = shape_of(source)
    if not _holds_whole_heads(shape, source_shape):
        shape = (1, source_shape[0] * head_count, length, head_size)
    width = shape[2] // length  # Grouped queries have several heads in a row.
    height = head_count // width
    if not result.quantization:
        build.allow_rounding_change()
    operands = [
        build.reshape(source, shape),
        build.reshape(weights, (channel_count, height, width, head_size)),
        build.reshape(bias, [channel_count]) if has_bias else build_zero_bias(build, channel_count, result),
    ]
    options = UNIT_CONVOLUTION | {
        "stride_h": height if shape[1] > height else 1,
        "dilation_w_factor": length if width > 1 else 1,
        "fused_activation_function": get_activation(op),
    }
    product = result.with_shape((shape[0], shape[1] // height, length, channel_count))
    return build.reshape(build.op("conv_2d", operands, product, **options), shape_of(op.result))
