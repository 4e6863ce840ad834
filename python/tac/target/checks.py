"""Legality checks that several devices share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tac.bindings import ir
from tac.ir.dynamic import find_dynamically_sized_ops
from tac.ir.ops import get_nested_ops, get_op_name
from tac.target.legality import Reason
from tac.target.op_info import OpInfo
from tac.target.table import Check, reject_element_type


def require_attribute(name: str, *allowed: Any) -> Check:
    """A check that the attribute `name` is absent or has one of the `allowed` values."""

    def check_attribute(info: OpInfo) -> Iterator[str]:
        if (value := info.get_attribute(name, allowed[0])) not in allowed:
            template = "{attribute} is {value}; {device} supports only {allowed}"
            yield info.reject(name, template, attribute=name, value=value, allowed=", ".join(map(str, allowed)))

    return check_attribute


def forbid_attribute(name: str, *forbidden: Any) -> Check:
    """A check that the attribute `name` has none of the `forbidden` values."""

    def check_attribute(info: OpInfo) -> Iterator[str]:
        if (value := info.get_attribute(name)) in forbidden:
            template = "{attribute} is {value}, which {device} does not support"
            yield info.reject(name, template, attribute=name, value=value)

    return check_attribute


def require_min_rank(index: int, min_rank: int) -> Check:
    def check_rank(info: OpInfo) -> Iterator[str]:
        if (rank := info.operands[index].rank) < min_rank:
            template = "operand {index} has rank {rank}; {device} requires at least rank {limit}"
            yield info.reject("min_rank", template, index=index, rank=rank, limit=min_rank)

    return check_rank


def require_custom_op(*supported: str) -> Check:
    def check_custom_op(info: OpInfo) -> Iterator[str]:
        if (name := info.get_attribute("custom_code")) not in supported:
            yield info.reject("custom_op", "{device} does not support the custom op '{name}'", name=name)

    return check_custom_op


def check_runtime_quantization(info: OpInfo) -> Iterator[str]:
    for index, tensor in info.runtime_operands.items():
        if tensor.quantization and not tensor.quantization.is_per_tensor:
            template = "operand {index} is quantized per axis; {device} supports that only for constants"
            yield info.reject("per_axis_quantization", template, index=index)


def check_no_int64_operands(info: OpInfo) -> Iterator[str]:
    """Unlike `OpSupport.dtypes`, this covers constant operands."""
    yield from (reject_element_type(info, index) for index, tensor in enumerate(info.operands) if tensor.dtype == "i64")


def has_integer_activation(info: OpInfo) -> bool:
    return info.result.element == "i32" and info.get_attribute("fused_activation_function", "NONE") != "NONE"


def check_integer_activation(info: OpInfo) -> Iterator[str]:
    if has_integer_activation(info):
        yield info.reject("integer_activation", "{device} does not support a fused activation on an i32 result")


def check_positive_strides(info: OpInfo) -> Iterator[str]:
    """For `strided_slice`."""
    if any(stride <= 0 for stride in info.get_ints(3)):
        template = "the strides are {strides}; {device} supports only positive strides"
        yield info.reject("negative_stride", template, strides=info.get_ints(3))


def check_not_hybrid(info: OpInfo) -> Iterator[str]:
    if info.input.element == "f32" and any(tensor.quantization for tensor in info.operands):
        yield info.reject("hybrid_quantization", "{device} does not support {op} of an f32 input and quantized weights")


def reject_batch_broadcast(info: OpInfo) -> str:
    """For `batch_matmul`."""
    template = "the batch dimensions are {left} and {right}; {device} does not broadcast them"
    return info.reject(
        "batch_broadcast", template, left=list(info.get_shape(0)[:-2]), right=list(info.get_shape(1)[:-2])
    )


def find_dynamic_result(function: ir.Operation, reason_type: type[Reason]) -> Reason | None:
    """The reason for a delegate that cannot compile a function in which LiteRT sizes a result only at run time.

    Its value `is_data_dependent` is false if static input shapes would remove the reason.
    """
    ops = get_nested_ops(function)
    if (op := next(find_dynamically_sized_ops(ops), None)) is None:
        return None
    data_dependent = next(find_dynamically_sized_ops(ops, with_fixed_inputs=True), None)
    template = "the result shape of {op} is known only at run time"
    name = get_op_name(op if data_dependent is None else data_dependent)
    return reason_type(template, "dynamic_result_shape", op=name, is_data_dependent=data_dependent is not None)
