"""Reshapes and transposes: merging chains of them, and expressing other data-movement ops by them."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.constants import get_constant_ints, is_dense_constant
from tac.ir.matchers import RESHAPES, SUMS, get_reduced_axes
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import (
    MatchFailure,
    Replacement,
    Rewriter,
    require,
    require_constant_ints,
    require_static_shape,
    rule,
)
from tac.rewrites.operands import require_inferable_shape, require_rank_above_limit
from tac.rewrites.views import VIEW_OPS, CopyCosts, build_view, estimate_cost, match_chain, plan_view, split_transpose

_MERGEABLE_REDUCTIONS = (*SUMS, "tfl.reduce_max", "tfl.reduce_min")


@rule(*RESHAPES)
def merge_reshapes(op: ir.Operation, build: Rewriter) -> Replacement:
    """A reshape of a reshape, of a constant or to the same shape becomes one `reshape` or none."""
    value, result = op.operands[0], type_of(op.result)
    while (source := get_producer(value)) is not None and get_op_name(source) in RESHAPES:
        value = source.operands[0]
    is_redundant = (
        value != op.operands[0] or is_dense_constant(value) or (type_of(value) == result and result.is_static)
    )
    require(is_redundant, "operand 0 has another shape, and is neither a reshape nor a constant")
    require(type_of(value)[1:] == result[1:], "the source and the result differ in element type or quantization")
    return build.reshape(value, require_inferable_shape(op.result, "the result"))


@rule(*VIEW_OPS, operand_producers={0: VIEW_OPS})
def compose_views(op: ir.Operation, build: Rewriter) -> Replacement:
    """A chain of reshapes and transposes becomes the cheapest chain that arranges the elements in the same way."""
    require_static_shape(op.result)
    chain = match_chain(op.result)
    shape, costs = shape_of(chain.source), CopyCosts.from_limits(build.limits, type_of(op.result))
    steps = plan_view(shape, chain.view, costs)
    require(
        estimate_cost(shape, steps, costs) < estimate_cost(shape, chain.steps, costs),
        f"no chain is cheaper than these {len(chain.steps)} ops",
    )
    return build_view(build, chain.source, chain.view)


@rule("squeeze", "expand_dims")
def to_reshape(op: ir.Operation, build: Rewriter) -> Replacement:
    """`squeeze` and `expand_dims` become `reshape`. At most one dimension may be dynamic."""
    shape = require_inferable_shape(op.result, "the result")
    return build.op("reshape", [op.operands[0], build.ints(shape)], type_of(op.result))


@rule("transpose")
def merge_transposes(op: ir.Operation, build: Rewriter) -> Replacement:
    """Two consecutive transposes become one; one that moves only dimensions of 1 becomes a `reshape`."""
    value, order = op.operands[0], _require_permutation(op)
    shape, source = require_static_shape(value), get_producer(value)
    if (
        source is not None
        and get_op_name(source) == "tfl.transpose"
        and get_constant_ints(source.operands[1]) is not None
    ):
        source_order = _require_permutation(source)
        return build.transpose(source.operands[0], [source_order[axis] for axis in order])
    permuted_axes = [axis for axis in order if shape[axis] != 1]
    require(
        permuted_axes == sorted(permuted_axes),
        f"permutation {order} reorders elements, and operand 0 is not a transpose",
    )
    return build.op("reshape", [value, build.ints([shape[axis] for axis in order])], type_of(op.result))


def _require_permutation(op: ir.Operation) -> list[int]:
    order = require_constant_ints(op.operands[1], "operand 1 (the permutation)")
    return [axis % len(order) for axis in order]


@rule("transpose")
def transpose_in_steps(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `transpose` above the device's maximum rank merges the axes that stay adjacent, in several steps if needed."""
    value, order = op.operands[0], _require_permutation(op)
    shape = require_static_shape(value)
    require_rank_above_limit(op, build)
    for operand_shape, permutation in split_transpose(shape, order):
        value = build.transpose(build.reshape(value, operand_shape), permutation)
    return build.reshape(value, [shape[axis] for axis in order])


@rule("space_to_depth", "depth_to_space")
def depth_blocks_to_transpose(op: ir.Operation, build: Rewriter) -> Replacement:
    """`space_to_depth` and `depth_to_space` become a `transpose` between reshapes."""
    value, block = op.operands[0], get_attribute(op, "block_size")
    batch, height, width, channels = require_static_shape(value)
    if get_op_name(op) == "tfl.space_to_depth":
        split = (batch * height // block, block, width // block, block * channels)
    else:
        split = (batch * height, width, block, channels // block)
    transposed = build.transpose(build.reshape(value, split), (0, 2, 1, 3))
    return build.op("reshape", [transposed, build.ints(require_static_shape(op.result))], type_of(op.result))


@rule("space_to_batch_nd")
def space_to_batch_to_transpose(op: ir.Operation, build: Rewriter) -> Replacement:
    """`space_to_batch_nd` becomes `pad` and a `transpose` between reshapes."""
    blocks, edges = _require_block_operands(op)
    batch, *_, channels = require_static_shape(op.operands[0])
    _, *sizes, _ = require_static_shape(op.result)
    padded = build.pad(op.operands[0], [(0, 0), *edges, (0, 0)])
    split = build.reshape(padded, [batch, *(n for pair in zip(sizes, blocks, strict=True) for n in pair), channels])
    inner = range(1, 2 * len(blocks) + 1)
    return build.reshape(build.transpose(split, [*inner[1::2], 0, *inner[::2], inner.stop]), shape_of(op.result))


@rule("batch_to_space_nd")
def batch_to_space_to_transpose(op: ir.Operation, build: Rewriter) -> Replacement:
    """`batch_to_space_nd` becomes a `transpose` between reshapes, and a `slice`."""
    blocks, edges = _require_block_operands(op)
    _, *sizes, channels = require_static_shape(op.operands[0])
    result, count = require_static_shape(op.result), len(blocks)
    split = build.reshape(op.operands[0], [*blocks, result[0], *sizes, channels])
    transposed = build.transpose(
        split, [count, *(axis for n in range(count) for axis in (count + 1 + n, n)), 2 * count + 1]
    )
    uncropped = build.reshape(
        transposed, [result[0], *(size * block for size, block in zip(sizes, blocks, strict=True)), channels]
    )
    return build.slice(uncropped, [0, *(before for before, _ in edges), 0], result)


def _require_block_operands(op: ir.Operation) -> tuple[list[int], list[tuple[int, int]]]:
    """The block shape, and the padding or cropping before and after each spatial axis."""
    blocks = require_constant_ints(op.operands[1], "operand 1 (the block shape)")
    edges = require_constant_ints(op.operands[2], "operand 2 (the padding or cropping)")
    rank = type_of(op.operands[0]).rank
    require(len(blocks) == rank - 2, f"operand 1 has {len(blocks)} elements, but operand 0 has rank {rank}")
    return blocks, list(zip(edges[::2], edges[1::2], strict=True))


@rule(*_MERGEABLE_REDUCTIONS, operand_producers={0: _MERGEABLE_REDUCTIONS})
def merge_reductions(op: ir.Operation, build: Rewriter) -> Replacement:
    """Two consecutive f32 reductions of one kind become one, over the axes of both."""
    inner, name = op.operands[0].owner.operation, get_op_name(op)
    require(get_op_name(inner) == name, f"operand 0 is the result of {get_op_name(inner)}")
    require(type_of(op.result).element == "f32", f"the result has type {type_of(op.result).element}; expected f32")
    value, axes, inner_axes = inner.operands[0], get_reduced_axes(op), get_reduced_axes(inner)
    if axes is None or inner_axes is None:
        raise MatchFailure("operand 1 (the axes) of one op is not constant, or is empty")
    rank = len(require_static_shape(value))
    remaining_axes = [axis for axis in range(rank) if get_attribute(inner, "keep_dims") or axis not in inner_axes]
    if name in SUMS:
        build.allow_rounding_change()
    merged = build.reduce(name, value, sorted({*inner_axes, *(remaining_axes[axis] for axis in axes)}))
    return build.reshape(merged, require_static_shape(op.result))
