"""Rules for `pad`, `padv2` and `mirror_pad`."""

from __future__ import annotations

import numpy as np

from tac.bindings import ir
from tac.ir.builder import VIEW_RANK, replace_dimension
from tac.ir.constants import is_dense_constant
from tac.ir.ops import get_attribute
from tac.ir.types import DYNAMIC, FLOAT_DTYPES, shape_of, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, require_constant_ints, require_static_shape, rule
from tac.rewrites.indices import build_index_table
from tac.rewrites.operands import require_inferable_shape
from tac.tflite.options import get_enum_member


def _require_padding(op: ir.Operation) -> list[tuple[int, int]]:
    amounts = require_constant_ints(op.operands[1], "operand 1 (the padding)")
    require(all(0 <= amount < 2**31 for amount in amounts), f"operand 1 is {amounts}; expected non-negative int32")
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@rule("pad", "padv2", "mirror_pad")
def pad_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """Padding of real numbers runs at rank 4 with int32 amounts, one axis at a time if its rank is higher."""
    value, edges, fill_value = op.operands[0], _require_padding(op), list(op.operands)[2:]
    tensor = type_of(value)
    require(
        tensor.rank != VIEW_RANK or type_of(op.operands[1]).dtype != "i32",
        "operand 0 has rank 4, and operand 1 has type i32",
    )
    require(tensor.dtype in FLOAT_DTYPES or tensor.quantization, f"operand 0 has the integer type {tensor.dtype}")
    require(all(map(is_dense_constant, fill_value)), "operand 2 (the fill value) is not constant")

    def build_pad(view: ir.Value, amounts: list[tuple[int, int]]) -> ir.Value:
        sizes = [
            size if size == DYNAMIC else size + sum(edge) for size, edge in zip(shape_of(view), amounts, strict=True)
        ]
        return build.like(op, [view, build.ints(amounts), *fill_value], tensor.with_shape(sizes))

    if tensor.rank <= VIEW_RANK:
        require(require_inferable_shape(value, "operand 0"), "operand 0 is a scalar")
        return build.reshape(
            build_pad(build.with_rank(value, VIEW_RANK), [(0, 0)] * (VIEW_RANK - tensor.rank) + edges),
            shape_of(op.result),
        )
    for axis, edge in enumerate(edges):
        if any(edge):
            shape = require_static_shape(value)
            view, view_axis = build.view(value, axis)
            padded = build_pad(view, [edge if other == view_axis else (0, 0) for other in range(VIEW_RANK)])
            value = build.reshape(padded, replace_dimension(shape, axis, shape[axis] + sum(edge)))
    return value


@rule("pad", "padv2")
def pad_to_concat(op: ir.Operation, build: Rewriter) -> Replacement:
    """Padding of integers, or with a non-constant fill value, becomes a `concatenation` on each axis."""
    value = op.operands[0]
    fill_value = op.operands[2] if len(op.operands) > 2 else build.full((), 0, type_of(value))
    for axis, edge in enumerate(_require_padding(op)):
        before, after = (
            [build.broadcast(fill_value, replace_dimension(require_static_shape(value), axis, n))] if n else []
            for n in edge
        )
        value = build.concat([*before, value, *after], axis)
    return value


@rule("mirror_pad")
def mirror_pad_to_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`mirror_pad` becomes a `gather` with constant indices on each axis that it pads."""
    value, mode = op.operands[0], get_enum_member(get_attribute(op, "mode"))
    for axis, edge in enumerate(_require_padding(op)):
        if any(edge):
            require(axis < type_of(value).rank, "operand 0 is unranked")
            dimension = shape_of(value)[axis]
            require(dimension != DYNAMIC, f"dimension {axis} of operand 0 is dynamic")
            require(max(edge) <= dimension - (mode == "REFLECT"), f"padding {edge} exceeds dimension {dimension}")
            indices = np.pad(np.arange(dimension), edge, "reflect" if mode == "REFLECT" else "symmetric")
            value = build.gather(value, build_index_table(build, indices), axis)
    return value
