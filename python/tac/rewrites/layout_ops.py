"""The ops that can compute in another layout: which views of their tensors they permit, and how to rebuild them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import NamedTuple

from tac.analysis.normalization import find_enclosing_normalization
from tac.bindings import cache_ir, ir
from tac.ir.builder import broadcast_shapes
from tac.ir.constants import get_constant_ints
from tac.ir.matchers import get_reduced_axes
from tac.ir.ops import get_attribute, get_op_name
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import MatchFailure, Rewriter, require
from tac.rewrites.broadcasting import BINARY, UNARY
from tac.rewrites.views import Factor, Shape, View, get_axis_factors, split_factor

_ELEMENTWISE = frozenset((*UNARY, *BINARY, "select_v2"))
_REDUCTIONS = frozenset("mean reduce_all reduce_any reduce_max reduce_min sum".split())
_PADS = frozenset({"pad", "padv2", "mirror_pad"})
_LAYOUT_OPS = _ELEMENTWISE | _REDUCTIONS | _PADS | {"concatenation", "fully_connected", "slice", "softmax"}
LAYOUT_OPS = tuple(sorted(_LAYOUT_OPS))
_MAX_OPERAND_COUNT = 16


class Signature(NamedTuple):
    """The shapes that an op computes on. A tensor's declared shape can differ from these by an implicit reshape."""

    shapes: tuple[Shape, ...]
    """Of the data operands, then of the result. All have one rank."""
    fixed_axes: Shape = ()
    """The axes that can move, but neither be split nor merged."""
    is_row_wise: bool = False
    """Whether the last axis must stay last."""


class Layout(NamedTuple):
    views: tuple[View, ...]
    """One for each shape of the signature."""
    source_axes: tuple[int | None, ...]
    """For each new axis, one of the original axes that it holds. None for an axis that holds none."""


@dataclass(frozen=True, eq=False)
class LayoutOp:
    """One op, or all ops of a fused normalization."""

    ops: Sequence[ir.Operation]
    operands: Sequence[ir.Value]
    """The data operands."""
    signature: Signature

    @property
    def result(self) -> ir.Value:
        return self.ops[-1].result

    @property
    def is_normalization(self) -> bool:
        return len(self.ops) > 1

    def find_operand_indices(self, use: ir.OpOperand) -> list[int]:
        """The data operands that a use by one of `ops` stands for."""
        if self.is_normalization:
            return [0] if use.owner.operands[use.operand_number] == self.operands[0] else []
        return [use.operand_number] if use.operand_number < len(self.operands) else []


def match_layout_op(op: ir.Operation) -> LayoutOp | None:
    """None if `op` computes in only one layout, or has a dynamic or empty tensor, or per-axis scales in its data."""
    name = get_op_name(op).removeprefix("tfl.")
    if name not in _LAYOUT_OPS or len(op.operands) > _MAX_OPERAND_COUNT:
        return None
    normalization = find_enclosing_normalization(op)
    if normalization:
        ops, operands = list(normalization), [normalization.mean.operands[0]]
    else:
        ops, operands = [op], list(op.operands)[: None if name in _ELEMENTWISE or name == "concatenation" else 1]
    tensors = [type_of(value) for value in (*operands, ops[-1].result)]
    if not all(item.elements and (not item.quantization or item.quantization.is_per_tensor) for item in tensors):
        return None
    shapes = tuple(tensor.shape or () for tensor in tensors)
    signature = _match_signature(op, "softmax" if normalization else name, shapes)
    if signature is None or list(map(math.prod, signature.shapes)) != list(map(math.prod, shapes)):
        return None
    return LayoutOp(ops, operands, signature)


def _match_signature(op: ir.Operation, name: str, shapes: tuple[Shape, ...]) -> Signature | None:
    source, result = shapes[0], shapes[-1]
    if name in _ELEMENTWISE:
        is_broadcast = broadcast_shapes(*shapes[:-1]) == result
        return Signature(tuple((1,) * (len(result) - len(item)) + item for item in shapes)) if is_broadcast else None
    if name in _REDUCTIONS:
        axes = get_reduced_axes(op)
        kept = tuple(1 if axis in (axes or ()) else size for axis, size in enumerate(source))
        return None if kept == source else Signature((source, kept))
    if name == "fully_connected":
        weights = shape_of(op.operands[1])
        if len(op.results) != 1 or len(weights) != 2 or min(weights) < 1:
            return None
        rows = source[:-1] if source[-1:] == weights[1:] and len(source) > 1 else (math.prod(source) // weights[1],)
        return Signature(((*rows, weights[1]), (*rows, weights[0])), (len(rows),), is_row_wise=True)
    if not source or any(len(shape) != len(source) for shape in shapes):
        return None
    if name == "softmax":
        return Signature(shapes, (len(source) - 1,), is_row_wise=True)
    if name == "concatenation":
        return Signature(shapes, (get_attribute(op, "axis") % len(source),))
    if get_constant_ints(op.operands[1]) is None:
        return None
    return Signature(shapes, tuple(axis for axis, size in enumerate(source) if size != result[axis]))


@cache_ir
def derive_layout(signature: Signature, index: int, view: View) -> Layout | None:
    """The layout in which tensor `index` of the signature is `view` of its present self, if the op permits one."""
    shapes = signature.shapes
    if view == View.from_shape(shapes[index]):
        return Layout(tuple(map(View.from_shape, shapes)), tuple(range(len(view.shape))))
    try:
        return _derive_layout(signature, index, view)
    except MatchFailure:
        return None


def _group_axes(signature: Signature) -> list[tuple[Hashable, list[int]]]:
    """The runs of adjacent axes that the op treats alike, each with a key for that treatment."""
    shapes, fixed_axes = signature.shapes, signature.fixed_axes

    def get_key(axis: int) -> Hashable:
        return axis if axis in fixed_axes else tuple(shape[axis] == 1 for shape in shapes)

    axes = [axis for axis in range(len(shapes[0])) if axis in fixed_axes or any(item[axis] > 1 for item in shapes)]
    return [(key, list(run)) for key, run in groupby(axes, get_key)]


def _derive_layout(signature: Signature, index: int, view: View) -> Layout:
    groups = _group_axes(signature)
    sizes = [[math.prod(shape[axis] for axis in axes) for _, axes in groups] for shape in signature.shapes]
    require(1 not in sizes[index], "the view does not determine the position of a broadcast axis")
    extents = get_axis_factors(sizes[index])
    new_axes = [
        [part for factor in view.resolve_factor(axis) for part in split_factor(factor, extents)]
        for axis in get_axis_factors(view.shape)
    ]
    source_axes = tuple(groups[parts[0][0]][1][0] if parts else None for parts in new_axes)
    for parts, axis in zip(new_axes, source_axes, strict=True):
        require(
            len({groups[group][0] for group, _ in parts}) <= 1, "an axis merges axes that the op treats differently"
        )
        if axis in signature.fixed_axes:
            require(parts[0][1].size == sizes[index][parts[0][0]], "a fixed axis is split")
    if signature.is_row_wise:
        require(len(source_axes) > 1 and source_axes[-1] in signature.fixed_axes, "the last axis moves")

    def project(own_sizes: Sequence[int]) -> View:
        strides = [stride for _, stride in get_axis_factors(own_sizes)]
        axes = [
            [
                Factor(own_sizes[group] if size == sizes[index][group] else size, stride * strides[group])
                for group, (size, stride) in parts
                if own_sizes[group] > 1
            ]
            for parts in new_axes
        ]
        return View.from_factors((math.prod(size for size, _ in axis) for axis in axes), chain(*axes))

    return Layout(tuple(map(project, sizes)), source_axes)


def derive_normalization_layout(signature: Signature, view: View) -> Layout | None:
    """The layout with the original shape that is nearest to `view`: the order within a row does not matter."""
    shape = signature.shapes[0]
    extents = get_axis_factors((math.prod(shape[:-1]), shape[-1]))
    try:
        parts = [part for factor in view.factors for part in split_factor(factor, extents)]
    except MatchFailure:
        return None
    parts.sort(key=lambda part: part[0])
    nearest = View.from_factors(
        shape, (Factor(size, stride * extents[group].stride) for group, (size, stride) in parts)
    )
    return Layout((nearest, nearest), tuple(range(len(shape))))


def build_in_layout(build: Rewriter, source: LayoutOp, layout: Layout, operands: Sequence[ir.Value]) -> ir.Value:
    """`operands` have the views of `layout` already."""
    op, shape = source.ops[0], layout.views[-1].shape
    name, result = get_op_name(op).removeprefix("tfl."), type_of(source.result).with_shape(shape)
    if source.is_normalization:
        return _build_normalization(build, source, layout, operands[0])
    if name in _ELEMENTWISE or name == "softmax":
        return build.like(op, operands, result, **({"qtype": result} if name == "quantize" else {}))
    if name == "fully_connected":
        return build.like(op, [*operands, *list(op.operands)[1:]], result, keep_num_dims=len(shape) != 2)
    if name == "concatenation":
        return build.like(op, operands, result, axis=layout.source_axes.index(source.signature.fixed_axes[0]))
    if name in _REDUCTIONS:
        if name in ("mean", "sum") and result.element == "f32":
            build.allow_rounding_change()
        axes = [axis for axis, size in enumerate(shape_of(operands[0])) if size != shape[axis]]
        return build.like(op, [*operands, build.ints(axes)], result, keep_dims=True)
    numbers = get_constant_ints(op.operands[1]) or []
    fixed_axes = [axis if axis in source.signature.fixed_axes else None for axis in layout.source_axes]
    if name == "slice":
        return build.slice(operands[0], [0 if axis is None else numbers[axis] for axis in fixed_axes], shape)
    edges = [(0, 0) if axis is None else numbers[2 * axis : 2 * axis + 2] for axis in fixed_axes]
    return build.like(op, [*operands, build.ints(edges), *list(op.operands)[2:]], result)


def _build_normalization(build: Rewriter, source: LayoutOp, layout: Layout, value: ir.Value) -> ir.Value:
    row_size, last_axis = shape_of(value)[-1], [type_of(value).rank - 1]
    if layout.views[0].resolve_factor(Factor(row_size, 1)) != [Factor(row_size, 1)]:
        build.allow_rounding_change()
    difference = build.binary("sub", value, build.reduce("mean", value, last_axis))
    variance = build.reduce("mean", build.binary("mul", difference, difference), last_axis)
    epsilon = source.ops[-3].operands[1]
    epsilon = build.reshape(epsilon, (1,)) if type_of(epsilon).rank > 1 else epsilon
    return build.binary("mul", difference, build.unary("rsqrt", build.binary("add", variance, epsilon)))
