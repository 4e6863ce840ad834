"""Long sums inside matrix products, which the GPU accumulates in fp16."""

from __future__ import annotations

import math
from functools import reduce

from tac.bindings import ir
from tac.ir.constants import is_dense_constant
from tac.ir.functions import count_signatures
from tac.ir.matchers import RESHAPES, get_activation, skip_reshapes
from tac.ir.ops import get_attribute, get_op_name, get_parent_module, get_producer, get_users
from tac.ir.types import shape_of, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, require_static, rule

_CHUNK_LENGTH = 320
_MIN_CHUNK_COUNT, _MAX_CHUNK_COUNT = 3, 8
_LOGIT_CHUNK_COUNT, _MIN_LOGIT_DEPTH, _MIN_VOCABULARY_SIZE = 4, 512, 8192
_MAX_COPIED_BYTES = 1 << 28


@rule("batch_matmul", operand_producers={0: ("softmax", *RESHAPES)})
def split_long_weighted_sum(op: ir.Operation, build: Rewriter) -> Replacement:
    """Attention over more than 640 keys sums chunks of them separately, so that no term is lost in a large fp16 sum."""
    weights, values = op.operands
    source = get_producer(skip_reshapes(weights))
    require(source is not None and get_op_name(source) == "tfl.softmax", "operand 0 is not the result of softmax")
    require(
        type_of(op.result).element == "f32" and not get_attribute(op, "adj_x"), "the op is not on f32, or has adj_x"
    )
    require_static(weights, values)
    length, alignment = shape_of(weights)[-1], build.limits.channel_alignment
    chunk_count = min(math.ceil(length / _CHUNK_LENGTH), _MAX_CHUNK_COUNT)
    require(chunk_count >= _MIN_CHUNK_COUNT, f"the sum has only {length} terms")
    step = alignment * math.ceil(length / chunk_count / alignment)
    axes = len(shape_of(weights)) - 1, len(shape_of(values)) - (1 if get_attribute(op, "adj_y") else 2)
    products = [
        build.like(
            op,
            [
                build.slice_axis(value, axis, start, min(step, length - start))
                for value, axis in zip(op.operands, axes, strict=True)
            ],
            type_of(op.result),
        )
        for start in range(0, length, step)
    ]
    return reduce(lambda left, right: build.binary("add", left, right), products)


def _is_only_returned(value: ir.Value) -> bool:
    users = get_users(value)
    return bool(users) and all(
        user.name == "func.return" or (get_op_name(user) in RESHAPES and _is_only_returned(user.result))
        for user in users
    )


@rule("fully_connected")
def split_vocabulary_projection(op: ir.Operation, build: Rewriter) -> Replacement:
    """The layer that gives a language model's logits sums four chunks of its input channels separately.

    Logits are large and close together. One long fp16 sum adds more error to their differences than all other layers.
    """
    value, weights, bias = op.operands
    is_plain = type_of(weights).element == type_of(value).element == "f32" and get_activation(op) == "NONE"
    require(is_plain and is_dense_constant(weights), "the layer has an activation, or no constant f32 weights")
    require_static(value)
    (row_count, depth), size_bytes = shape_of(weights), type_of(weights).size_bytes
    require(
        row_count >= _MIN_VOCABULARY_SIZE and depth >= _MIN_LOGIT_DEPTH and shape_of(value)[-1:] == (depth,),
        f"the weights are {row_count} by {depth}; expected at least {_MIN_VOCABULARY_SIZE} by {_MIN_LOGIT_DEPTH}",
    )
    require(_is_only_returned(op.result), "the result is not only an output of the model")
    require(size_bytes <= _MAX_COPIED_BYTES, f"the weights take {size_bytes} bytes; the limit is {_MAX_COPIED_BYTES}")
    require(count_signatures(get_parent_module(op)) == 1, "other signatures may share the weights")
    lookups = [user for user in get_users(weights) if get_op_name(user) == "tfl.embedding_lookup"]
    if len(get_users(weights)) > len(lookups) + 1:
        build.spend(size_bytes)
    alignment = build.limits.channel_alignment
    step = alignment * math.ceil(depth / _LOGIT_CHUNK_COUNT / alignment)
    tables = {start: build.slice_axis(weights, 1, start, min(step, depth - start)) for start in range(0, depth, step)}
    for lookup in lookups:  # Tied embeddings read the same chunks, so that the table is stored once.
        columns = [
            build.like(
                lookup,
                [lookup.operands[0], table],
                type_of(table).with_shape((*shape_of(lookup.operands[0]), shape_of(table)[1])),
            )
            for table in tables.values()
        ]
        build.replace(lookup.result, build.concat(columns, 1))
    last_axis = len(shape_of(value)) - 1
    products = [
        build.like(
            op,
            [build.slice_axis(value, last_axis, start, shape_of(table)[1]), table, build.none() if start else bias],
            type_of(op.result),
        )
        for start, table in tables.items()
    ]
    return reduce(lambda left, right: build.binary("add", left, right), products)
