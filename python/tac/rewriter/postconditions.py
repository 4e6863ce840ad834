"""What every replacement preserves, whichever rule built it: result types, outputs, op versions and buffer limits."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tac.bindings import ir
from tac.ir.attributes import INTERFACE_NAME
from tac.ir.builder import Builder
from tac.ir.ops import (
    accepts_refined_shape,
    get_op_name,
    get_producer,
    get_users,
    is_compute_op,
    is_constant,
    to_attribute,
)
from tac.ir.types import TensorType, operand_types, result_types, type_of
from tac.rewriter.limits import TargetLimits
from tac.rewriter.rule import require
from tac.tflite.versions import VERSION_ATTRIBUTE, compute_minimum_version, get_op_version

_ELEMENT_BYTES = 4
"""Accelerators that have a buffer limit widen narrower element types to f32 or int32."""


def compute_buffer_bytes(tensor: TensorType, limits: TargetLimits) -> int:
    """The size of `tensor` on the device, including channel padding. 0 unless its shape is static.

    The only axis of a rank-1 tensor is its batch, so it has one channel.
    """
    if not tensor.elements or tensor.shape is None:
        return 0
    channel_count = tensor.shape[-1] if tensor.rank > 1 else 1
    padded_count = math.ceil(channel_count / limits.channel_alignment) * limits.channel_alignment
    return tensor.elements // channel_count * padded_count * _ELEMENT_BYTES


def fits_buffer(tensor: TensorType, limits: TargetLimits) -> bool:
    return limits.max_buffer_bytes is None or compute_buffer_bytes(tensor, limits) <= limits.max_buffer_bytes


def find_buffer_overflow(op: ir.Operation, build: Builder, limits: TargetLimits) -> str | None:
    """Describes a tensor of the replacement that exceeds the buffer limit, if all tensors of `op` are within it.

    Reshapes do not count, since consecutive ones are merged later.
    """
    if limits.max_buffer_bytes is None:
        return None
    for new_op in build.created:
        if not is_compute_op(new_op) or get_op_name(new_op) == "tfl.reshape":
            continue
        tensor = _find_oversized_tensor([*operand_types(new_op), *result_types(new_op)], limits)
        if tensor is not None and tensor.rank <= limits.max_rank:
            if _find_oversized_tensor([*operand_types(op), *result_types(op)], limits) is not None:
                return None
            return (
                f"{get_op_name(new_op)} would need {compute_buffer_bytes(tensor, limits)} bytes for a tensor of shape "
                f"{list(tensor.shape or ())}; the buffer limit is {limits.max_buffer_bytes} bytes"
            )
    return None


def _find_oversized_tensor(tensors: Iterable[TensorType], limits: TargetLimits) -> TensorType | None:
    return next((tensor for tensor in tensors if not fits_buffer(tensor, limits)), None)


def inherit_op_versions(build: Builder) -> None:
    """Give each op from `Builder.like` its source's version, where the version table does not explain that version.

    A lower one comes from a converter that is older than the table's entry, and raising it would exclude runtimes
    that load the original. A higher one may stand for a feature that the table lacks.
    """
    for new_op, source in build.derived_ops:
        declared, source_minimum = get_op_version(source), compute_minimum_version(source)
        if declared == source_minimum:
            continue
        minimum = compute_minimum_version(new_op)
        if declared > source_minimum:
            version = max(declared, minimum)
        else:
            version = minimum if minimum > source_minimum else min(declared, minimum)
        if version != minimum:
            new_op.attributes[VERSION_ATTRIBUTE] = to_attribute(version, new_op.context)


def adapt_to_results(op: ir.Operation, results: Sequence[ir.Value], values: list[ir.Value], build: Builder) -> None:
    """Make `values` valid replacements for `results`. A type that is part of an interface is kept."""
    earlier_values: set[ir.Value] = set()
    for index, (result, value) in enumerate(zip(results, values, strict=True)):
        producer = get_producer(value)
        is_computed = producer is not None and not is_constant(producer)
        if value.type != result.type:
            require(type_of(value).fits(type_of(result)), "the result's declared type does not fit its operands")
            if not type_of(value).is_static or not all(map(accepts_refined_shape, get_users(result))):
                require(is_computed and producer in build.created, "the result's declared type must stay")
                value.set_type(result.type)
        if _is_output(result) and (not is_computed or value in earlier_values or _is_output(value)):
            is_copy = get_op_name(op) == "tfl.reshape" and op.operands[0] == value
            is_constant_value = producer is not None and not is_computed
            require(
                not is_copy and not is_constant_value and type_of(value).is_static,
                "an output needs a tensor of its own",
            )
            values[index] = build.copy(value)
        earlier_values.add(values[index])


def _is_output(value: ir.Value) -> bool:
    """False for the results of a raised function, which become internal tensors again when it is inlined."""
    return any(user.name == "func.return" and INTERFACE_NAME.get(user.parent) is None for user in get_users(value))
