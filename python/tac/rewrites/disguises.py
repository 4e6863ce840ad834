"""CPU-fallback rules: equivalent forms that the GPU rejects, for ops that it would accept and get wrong."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.builder import Builder, get_op_attributes
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands
from tac.ir.ops import get_attribute, get_op_name
from tac.ir.types import TensorType, result_types, shape_of, type_of
from tac.rewriter.rule import Replacement, Rewriter, require, require_constant_ints, rule
from tac.rewrites.broadcasting import BINARY, UNARY
from tac.tflite.versions import VERSION_ATTRIBUTE

_CPU_ONLY_VERSIONS = {
    "conv_2d": 7,
    "depthwise_conv_2d": 7,
    "select": 2,
    "select_v2": 2,
    "topk_v2": 2,
    "transpose_conv": 4,
}
"""Versions that LiteRT's CPU kernels run in the same way, and that its GPU accelerator rejects."""
_OPS_WITH_AXES = ("arg_max", "cumsum", "mean", "reduce_max", "reduce_min", "reduce_prod", "sum")
_PADDING_OPS = ("mirror_pad", "pad", "padv2")
_OPS_ON_LAST_AXES = ("batch_matmul", "fully_connected", "prelu", "right_shift", "softmax")


@rule(*_CPU_ONLY_VERSIONS)
def hide_behind_version(op: ir.Operation, build: Rewriter) -> Replacement:
    """The op gets a version that only the CPU accepts."""
    name = get_op_name(op).removeprefix("tfl.")
    attributes = get_op_attributes(op) | {VERSION_ATTRIBUTE: _CPU_ONLY_VERSIONS[name]}
    return build.ops(name, list(op.operands), result_types(op), **attributes)


@rule(*UNARY, *BINARY, *_OPS_WITH_AXES, *_PADDING_OPS, *_OPS_ON_LAST_AXES, "dynamic_update_slice")
def hide_at_rank_5(op: ir.Operation, build: Rewriter) -> Replacement:
    """The op runs one rank above the device's limit, between reshapes. This works with dynamic shapes too."""
    name, (value, *others), result = get_op_name(op).removeprefix("tfl."), op.operands, type_of(op.result)
    rank = build.limits.max_rank + 1
    require(type_of(value).shape is not None and result.shape is not None, "operand 0 or the result is unranked")
    added_count = rank - len(shape_of(value))
    require(added_count > 0 and result.rank < rank, f"the op has rank {rank} or more already")
    if name in _OPS_WITH_AXES:
        axes = [axis + added_count * (axis >= 0) for axis in require_constant_ints(others[0], "the axis")]
        others[0] = build.ints(axes if shape_of(others[0]) else axes[0])
    elif name in _PADDING_OPS:
        amounts = [0, 0] * added_count + require_constant_ints(others[0], "the padding")
        others[0] = build.ints(list(zip(amounts[::2], amounts[1::2], strict=True)))
    elif name == "dynamic_update_slice":
        require(type_of(others[0]).shape is not None, "operand 1 (the update) is unranked")
        starts = build.concat([build.full([added_count], 0, type_of(others[1])), others[1]], 0)
        others = [_raise_rank(build, others[0], rank), starts]
    keeps_rank = name != "fully_connected" or get_attribute(op, "keep_num_dims")
    extra_count = added_count if name in _OPS_WITH_AXES else (rank - result.rank) * bool(keeps_rank)
    hidden_type = _prepend_ones(result, extra_count)
    changes = {"qtype": hidden_type} if "qtype" in op.attributes else {}
    hidden = build.like(op, [_raise_rank(build, value, rank), *others], hidden_type, **changes)
    return _drop_leading_axes(build, hidden, extra_count) if extra_count else hidden


@rule(*sorted(DATA_MOVEMENT_OPS))
def hide_as_integers(op: ir.Operation, build: Rewriter) -> Replacement:
    """A data-movement op on f32 copies the bits as int32, which no device rounds, between casts on the CPU."""
    data, rank = get_data_operands(op), build.limits.max_rank + 1
    require(
        all(type_of(value).element == "f32" and type_of(value).shape is not None for value in data),
        "the data is not ranked f32",
    )

    def bitcast(value: ir.Value, dtype: str) -> ir.Value:
        raised = _raise_rank(build, value, rank)
        cast = build.op("bitcast", [raised], type_of(raised).with_dtype(dtype))
        added_count = type_of(raised).rank - type_of(value).rank
        return _drop_leading_axes(build, cast, added_count) if added_count else cast

    operands = [bitcast(value, "i32") if value in data else value for value in op.operands]
    results = [tensor.with_dtype("i32") for tensor in result_types(op)]
    return [bitcast(value, "f32") for value in build.ops(get_op_name(op), operands, results, **get_op_attributes(op))]


def _raise_rank(build: Builder, value: ir.Value, rank: int) -> ir.Value:
    if type_of(value).is_static:
        return build.with_rank(value, rank)
    while type_of(value).rank < rank:
        value = build.op("expand_dims", [value, build.ints(0)], _prepend_ones(type_of(value), 1))
    return value


def _drop_leading_axes(build: Builder, value: ir.Value, count: int) -> ir.Value:
    axes = ir.Attribute.parse(str(list(range(count))), build.context)
    return build.op("squeeze", [value], type_of(value).with_shape(shape_of(value)[count:]), squeeze_dims=axes)


def _prepend_ones(tensor: TensorType, count: int) -> TensorType:
    return tensor.with_shape((1,) * count + (tensor.shape or ()))
