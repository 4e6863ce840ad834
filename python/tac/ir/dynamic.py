"""Ops whose result shapes depend on the values of their operands."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tac.bindings import ir
from tac.ir.functions import get_entry_block
from tac.ir.ops import (
    get_attribute,
    get_op_name,
    get_parent_module,
    get_producer,
    has_body,
    has_side_effects,
    is_constant_value,
    lookup_function,
)
from tac.ir.types import result_types, shape_of, type_of

SIZE_OPERANDS: dict[str, tuple[int, ...]] = {
    f"tfl.{op_name}": indices
    for op_names, indices in {
        "arg_max arg_min broadcast_to expand_dims mean mirror_pad one_hot pad padv2 reduce_all reduce_any reduce_max "
        "reduce_min reduce_prod reshape resize_bilinear resize_nearest_neighbor rfft2d segment_sum sparse_to_dense sum "
        "tile topk_v2 transpose": (1,),
        "batch_to_space_nd slice space_to_batch_nd split_v": (1, 2),
        "conv_3d_transpose fill random_standard_normal random_uniform split transpose_conv unique where": (0,),
        "non_max_suppression_v4 non_max_suppression_v5 scatter_nd unsorted_segment_max unsorted_segment_min "
        "unsorted_segment_prod unsorted_segment_sum": (2,),
        "range": (0, 1, 2),
        "strided_slice": (1, 2, 3),
    }.items()
    for op_name in op_names.split()
}

_EVALUATED_EARLY = frozenset(
    f"tfl.{op_name}"
    for op_name in ("broadcast_args concatenation gather mul range reduce_prod reshape strided_slice tile").split()
)
"""LiteRT computes these while it plans memory, if it knows their operands by then. `add` and `pack` are not such."""
_ALWAYS_DYNAMIC = frozenset({"tfl.embedding_lookup_sparse", "tfl.unique"})
_STATEFUL_SHAPE_OPS = frozenset({"tfl.if", "tfl.read_variable", "tfl.while"})
_NEEDS_STORED_SIZES = frozenset({"tfl.dilate", "tfl.transpose_conv"})
"""Their kernels accept only a constant, and not a value that is computed early."""
_PLANNING_OPERANDS = SIZE_OPERANDS | {
    "tfl.dilate": (1,),
    "tfl.multinomial": (0, 1),
    "tfl.segment_sum": (0, 1),
    **{name: (1, 2) for name in SIZE_OPERANDS if name.startswith("tfl.unsorted_segment")},
}
"""The operands that a kernel must know to size its results while LiteRT plans memory."""


def find_dynamically_sized_ops(
    ops: Sequence[ir.Operation], *, with_fixed_inputs: bool = False
) -> Iterator[ir.Operation]:
    """The ops whose results LiteRT cannot size before the model runs.

    `with_fixed_inputs` leaves out those that static input shapes and constant folding would resolve.
    """
    known: set[ir.Value] = set()

    def is_known(value: ir.Value) -> bool:
        return value in known or is_constant_value(value)

    for op in ops:
        op_name = get_op_name(op)
        if op_name in _ALWAYS_DYNAMIC or (op_name in _STATEFUL_SHAPE_OPS and _has_variable_shape(op)):
            yield op
        elif op_name in _PLANNING_OPERANDS:
            is_readable = is_constant_value if op_name in _NEEDS_STORED_SIZES and not with_fixed_inputs else is_known
            if not _is_sized(op, is_readable, with_fixed_inputs):
                yield op
        is_evaluated = op_name in _EVALUATED_EARLY or (with_fixed_inputs and not has_side_effects(op))
        if op_name in ("tfl.shape", "tfl.rank") or (is_evaluated and _has_known_operands(op, is_known)):
            known.update(op.results)


def _has_variable_shape(op: ir.Operation) -> bool:
    """True for a scalar variable, for branches of different shapes, and for a loop that extends a tensor."""
    if get_op_name(op) == "tfl.read_variable":
        return type_of(op.result).rank == 0  # The kernel cannot tell a scalar from an unranked tensor.
    if get_op_name(op) == "tfl.if":
        branches = (_get_returned_values(op, f"{side}_subgraph") for side in ("then", "else"))
        return any(
            type_of(first).is_static and type_of(second).is_static and shape_of(first) != shape_of(second)
            for first, second in zip(*branches, strict=False)
        )
    for index, value in enumerate(_get_returned_values(op, "body_subgraph")):
        producer = get_producer(value)
        parts = list(producer.operands) if producer is not None and get_op_name(producer) == "tfl.concatenation" else []
        if len(parts) > 1 and any(get_producer(part) is None and part.arg_number == index for part in parts):
            return True
    return False


def _get_returned_values(op: ir.Operation, attribute: str) -> list[ir.Value]:
    symbol = get_attribute(op, attribute)
    if len(op.regions) == 2:  # The blocks are in the order then, else; or condition, body.
        block = op.regions[attribute != "then_subgraph"].blocks[0]
        if block.operations[0].name != "func.call" or len(block.operations) != 2:
            return list(block.operations[-1].operands)
        symbol = get_attribute(block.operations[0], "callee")
    callee = lookup_function(get_parent_module(op), symbol) if isinstance(symbol, str) else None
    return list(get_entry_block(callee).operations[-1].operands) if callee is not None and has_body(callee) else []


def _has_known_operands(op: ir.Operation, is_known: Callable[[ir.Value], bool]) -> bool:
    return len(op.operands) > 0 and all(map(is_known, op.operands))


def _is_sized(op: ir.Operation, is_known: Callable[[ir.Value], bool], with_fixed_inputs: bool) -> bool:
    op_name, operands = get_op_name(op), list(op.operands)
    if op_name == "tfl.slice" and result_types(op)[0].is_static:
        return True  # The kernel trusts a static result type, which is what converters give it for a moving window.
    if op_name in ("tfl.slice", "tfl.topk_v2") and not with_fixed_inputs and not type_of(operands[0]).is_static:
        return False
    indices = (3,) if op_name == "tfl.strided_slice" and get_attribute(op, "offset") else _PLANNING_OPERANDS[op_name]
    return all(is_known(operands[index]) for index in indices if index < len(operands))
