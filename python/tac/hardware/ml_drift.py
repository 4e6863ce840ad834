"""The ops that ML Drift's parsers accept in ai-edge-litert 2.5.1. All back ends of a release share the parsers.

`tools/probe.py` checks this table against the real accelerator. Known defects are overlays: see `webgpu_defects`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tac.ir.types import FLOAT_DTYPES, TensorType
from tac.rewrites.slicing import get_strided_slice_ranges
from tac.target.checks import (
    check_no_int64_operands,
    check_positive_strides,
    check_runtime_quantization,
    forbid_attribute,
    reject_batch_broadcast,
    require_attribute,
    require_custom_op,
    require_min_rank,
)
from tac.target.op_info import OpInfo
from tac.target.table import OpSupport, OpTable, expand_op_names, reject_element_type
from tac.tflite.options import get_enum_member

AXES_BY_RANK = ("", "B", "BC", "BWC", "BHWC")
"""The GPU axes of a tensor. The first axis is always the batch, whereas broadcasting aligns the last axes."""
REPEATED_OPERAND_OPS = ("add", "add_n", "mul")
"""The binary ops whose operands may be the same tensor."""

_CUSTOM_OPS: tuple[str, ...] = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D", "Resampler")
_CUSTOM_OPS += ("custom_call.GroupNorm", "custom_call.LayerNorm", "custom_call.PixelShuffle", "custom_call.RmsNorm")
_COMPOSITE_OPERAND_COUNTS = {
    "odml.cache_update": (3, 7),
    "odml.group_norm": (1, 2, 3),
    "odml.qkv_norm_rope": (3, 4),
    "odml.rms_norm": (1, 2),
    "odml.rope": (2, 3),
    "odml.runtime_bmm": (3,),
    "odml.scaled_dot_product_attention": (3, 4),
    "odml.sdpa_transposed": (3, 4, 5),
    "odml.short_conv_step": (3, 4, 5),
    "odml.swiglu": (1, 2),
}


def is_computed_as_float(tensor: TensorType) -> bool:
    return tensor.dtype in FLOAT_DTYPES or (tensor.quantization is not None and tensor.element_bits <= 8)


def get_gpu_layout(shape: tuple[int, ...]) -> dict[str, int]:
    """The dimension of each of the GPU axes B, H, W and C."""
    return dict.fromkeys("BHWC", 1) | dict(zip(AXES_BY_RANK[len(shape)], shape, strict=True))


def _check_prelu(info: OpInfo) -> Iterator[str]:
    layout, alpha = get_gpu_layout(info.get_shape(0)), info.get_shape(1)
    if alpha and math.prod(alpha[:-1]) == 1:
        is_supported = alpha[-1] == layout["C"]
    else:
        is_supported = alpha[:-3] in ((), (1,)) and alpha[-3:] == (layout["H"], layout["W"], layout["C"])
    if not is_supported:
        template = "alpha has shape {shape}; {device} requires one value per channel, or per element of an image"
        yield info.reject("prelu_alpha_shape", template, shape=list(alpha))


def _check_binary_op(info: OpInfo) -> Iterator[str]:
    if len(info.operands) != 2:
        yield info.reject("operand_count", "{op} has {count} operands; {device} requires 2", count=len(info.operands))
    left, right = info.operands
    if not any(info.is_runtime) and left.rank != right.rank:
        template = "the operands are constants of ranks {left} and {right}; {device} requires equal ranks"
        yield info.reject("constant_ranks", template, left=left.rank, right=right.rank)
    if left.dtype == "i64":
        yield reject_element_type(info, 0)
    if all(info.is_runtime):
        if info.first_indices == (0, 0) and info.name not in REPEATED_OPERAND_OPS:
            yield info.reject(
                "repeated_operand", "both operands are one tensor, which {device} does not support in {op}"
            )
        if left.rank != right.rank and 0 in (left.rank, right.rank):
            template = "operand {index} is a non-constant scalar, which {device} cannot broadcast"
            yield info.reject("scalar_broadcast", template, index=int(right.rank == 0))
    elif any(info.is_runtime):
        constant = info.operands[index := info.is_runtime.index(False)]
        if constant.elements == 1 and not is_computed_as_float(constant) and constant.element != "i32":
            template = "operand {index} is a scalar constant of type {element}; {device} requires float or i32"
            yield info.reject("scalar_constant_type", template, index=index, element=constant.element)


def _check_select_v2(info: OpInfo) -> Iterator[str]:
    for index in (1, 2):
        if info.get_shape(index) not in ((), (1,), info.result.shape):
            template = "operand {index} has shape {shape}; {device} requires a scalar or the result's shape"
            yield info.reject("select_broadcast", template, index=index, shape=list(info.get_shape(index)))


def _check_dequantize(info: OpInfo) -> Iterator[str]:
    if info.is_runtime[0] and not info.input.quantization:
        yield info.reject(
            "non_constant_operand", "operand 0 is not a constant; {device} dequantizes only constant fp16"
        )
    if not info.is_runtime[0]:
        yield from require_min_rank(0, 2)(info)
    if info.input.dtype == "i16":
        yield reject_element_type(info, 0)


def _check_int32_indices(info: OpInfo) -> Iterator[str]:
    """Operand 1 holds axes or indices."""
    if info.operands[1].dtype != "i32":
        yield reject_element_type(info, 1)


def _check_arg_max(info: OpInfo) -> Iterator[str]:
    if info.result.dtype != "i32":
        yield reject_element_type(info, 0, "result")
    yield from _check_int32_indices(info)


def _check_top_k(info: OpInfo) -> Iterator[str]:
    if info.input.dtype == "i32":
        yield reject_element_type(info, 0)


def _check_slice_bounds(info: OpInfo) -> Iterator[str]:
    """The parser computes the result shape of a `strided_slice` without clamping its bounds."""
    begins, ends, strides = (info.get_ints(index) for index in (1, 2, 3))
    if len(begins) != info.input.rank:
        template = "begin lists {count} of {rank} axes; {device} requires all"
        yield info.reject("partial_slice_axes", template, count=len(begins), rank=info.input.rank)
    if not info.input.is_static:
        return
    begin_mask, end_mask = info.get_attribute("begin_mask", 0), info.get_attribute("end_mask", 0)
    for axis, (size, begin, end, stride) in enumerate(zip(info.get_shape(0), begins, ends, strides, strict=False)):
        start = 0 if begin_mask >> axis & 1 else begin + size * (begin < 0)
        stop = size if end_mask >> axis & 1 else end + size * (end < 0)
        if 0 <= start <= stop <= size and not info.get_attribute("offset"):
            continue
        ranges = get_strided_slice_ranges(info.op)
        if ranges and -(-(stop - start) // stride) != len(ranges[axis]):
            template = (
                "the bounds {begin}:{end} exceed the dimension {size} of axis {axis}; {device} does not clamp them"
            )
            yield info.reject("slice_bounds", template, begin=begin, end=end, size=size, axis=axis)


def _check_concatenation(info: OpInfo) -> Iterator[str]:
    if not all(info.is_runtime) and info.result.element == "qi16":
        yield reject_element_type(info, info.is_runtime.index(False))


def _check_pad(info: OpInfo) -> Iterator[str]:
    if info.name == "mirror_pad" and (mode := get_enum_member(info.get_attribute("mode"))) != "REFLECT":
        yield info.reject("mirror_pad_mode", "mode is {mode}; {device} supports only REFLECT", mode=mode)
    yield from require_min_rank(0, 3)(info)
    if info.has_operand(2) and not is_computed_as_float(info.input) and info.input.dtype != "i32":
        yield reject_element_type(info, 2)


def _check_gather(info: OpInfo) -> Iterator[str]:
    if info.operands[1].rank != 1:
        template = "the indices have rank {rank}; {device} requires rank 1"
        yield info.reject("indices_rank", template, rank=info.operands[1].rank)
    yield from _check_int32_indices(info)
    if not any(info.is_runtime):
        yield info.reject("constant_operand", "all operands are constants; {device} requires a non-constant tensor")


def _check_embedding_lookup(info: OpInfo) -> Iterator[str]:
    table = info.operands[1]
    if table.dtype != "f32" and not (table.quantization and table.dtype in ("i8", "i4", "i2")):
        yield reject_element_type(info, 1)
    if table.quantization and (table.rank == 3 or math.prod(info.get_shape(1)[1:-1]) != 1):
        yield info.reject(
            "table_rank", "the quantized table has rank {rank}; {device} requires rank 2", rank=table.rank
        )


def _check_one_hot(info: OpInfo) -> Iterator[str]:
    # The parser compares the axis with the last dimension of the indices, not with their rank.
    if (axis := info.get_attribute("axis")) not in (-1, *info.get_shape(0)[-1:]):
        yield info.reject("axis", "axis is {axis}; {device} supports only -1", axis=axis)
    if info.result.dtype == "i32":
        yield reject_element_type(info, 0, "result")


def _check_bias(info: OpInfo) -> Iterator[str]:
    if info.has_operand(2) and info.is_runtime[1] and info.is_runtime[2]:
        yield info.reject("non_constant_bias", "neither the weights nor the bias is a constant; {device} requires one")


def _check_fully_connected(info: OpInfo) -> Iterator[str]:
    yield from require_attribute("weights_format", "DEFAULT")(info)
    if info.operands[1].element == "qui8":
        yield reject_element_type(info, 1)


def _check_batch_matmul(info: OpInfo) -> Iterator[str]:
    left, right = info.get_shape(0)[:-2], info.get_shape(1)[:-2]
    if (right or info.is_runtime[1]) and math.prod(left) != math.prod(right):
        yield reject_batch_broadcast(info)


def _check_composite(info: OpInfo) -> Iterator[str]:
    name, count = info.get_attribute("name"), len(info.operands)
    if name not in _COMPOSITE_OPERAND_COUNTS:
        yield info.reject("composite", "{device} does not support the composite '{name}'", name=name)
    elif count not in _COMPOSITE_OPERAND_COUNTS[name]:
        template = "{device} does not support the composite '{name}' with an operand count of {count}"
        yield info.reject("operand_count", template, name=name, count=count)
    elif name in ("odml.rms_norm", "odml.group_norm"):
        yield from _check_norm_composite(info, name)


def _check_norm_composite(info: OpInfo, name: str) -> Iterator[str]:
    """Operand 1 is the scale, and operand 2 the bias."""
    attributes = info.get_attribute("composite_attributes")
    attributes = attributes if isinstance(attributes, dict) else {}
    is_rms_norm = name == "odml.rms_norm"
    is_layer_norm = not is_rms_norm and attributes.get("sub_type", "_TENSOR_V1_reduction_axes" not in attributes) == 1
    channels = get_gpu_layout(info.get_shape(0))["C"] if is_rms_norm else math.prod(info.get_shape(0)[-1:])
    for index, tensor in list(enumerate(info.operands))[1:]:
        if is_rms_norm and info.is_runtime[index]:
            template = "the scale of '{name}' is not a constant; {device} requires a constant"
            yield info.reject("non_constant_operand", template, name=name)
        if tensor.elements != channels or (is_layer_norm and tensor.rank != 1):
            template = "operand {index} of '{name}' has shape {shape}; {device} requires [{channels}]"
            shape = list(info.get_shape(index))
            yield info.reject("norm_parameter_shape", template, index=index, name=name, shape=shape, channels=channels)
    if is_rms_norm or is_layer_norm:
        return
    if (axis := attributes.get("channel_axis", info.input.rank - 1)) != info.input.rank - 1:
        template = "channel_axis of '{name}' is {axis}; {device} supports only the last axis"
        yield info.reject("channel_axis", template, name=name, axis=axis)
    if "num_groups" not in attributes:
        yield info.reject("num_groups", "'{name}' has no num_groups, which {device} requires", name=name)


_FLOAT = frozenset({"f32", "f16", "i8", "ui8", "i4", "i2"})
"""The types that the GPU converts to floats."""
_NUMERIC = _FLOAT | {"i16", "i32"}
_NUMERIC_OR_BOOL = _NUMERIC | {"i1"}
_ALL = _NUMERIC_OR_BOOL | {"ui16", "ui32", "bf16"}
_FIRST, _SECOND, _REST = (0,), (1,), (1, 2, 3)
_STRIDED_SLICE_CHECKS = (
    check_no_int64_operands,
    require_attribute("shrink_axis_mask", 0),
    check_positive_strides,
    _check_slice_bounds,
)


def _create_binary_support(dtypes: frozenset[str], max_version: int) -> OpSupport:
    return OpSupport(dtypes, max_version, checks=[_check_binary_op], min_operands=2)


def _create_reduction_support(dtypes: frozenset[str]) -> OpSupport:
    return OpSupport(dtypes, constant=_SECOND, checks=[_check_int32_indices], min_operands=2)


_OPS = {
    "ceil elu exp floor log logistic relu relu6 relu_0_to_1 relu_n1_to_1": OpSupport(_FLOAT, 2, _FIRST),
    "round rsqrt sqrt square tanh leaky_relu": OpSupport(_FLOAT, 2, _FIRST),
    "cos neg sign sin": OpSupport(_NUMERIC, 2, _FIRST),
    "abs": OpSupport(_NUMERIC, 5, _FIRST),
    "gelu": OpSupport(_FLOAT, 3, _FIRST),
    "hard_swish": OpSupport(_FLOAT, None, _FIRST),
    "prelu": OpSupport(_FLOAT, 1, _FIRST, _SECOND, [_check_prelu], 2),
    "logical_not": OpSupport(_NUMERIC_OR_BOOL, 2, _FIRST),
    "add": _create_binary_support(_NUMERIC, 6),
    "mul": _create_binary_support(_NUMERIC, 8),
    "atan2 div floor_mod right_shift sub": _create_binary_support(_NUMERIC, 2),
    "floor_div": _create_binary_support(_NUMERIC, 3),
    "maximum minimum": _create_binary_support(_NUMERIC, 4),
    "add_n pow squared_difference": _create_binary_support(_FLOAT, 2),
    "equal greater_equal less less_equal logical_and logical_or not_equal": _create_binary_support(_ALL, 2),
    "greater": _create_binary_support(_ALL, 3),
    "select": OpSupport(_ALL, 1, min_operands=3),
    "select_v2": OpSupport(_ALL, 1, checks=[_check_select_v2], min_operands=3),
    "bitcast cast": OpSupport(_ALL, None, _FIRST),
    "quantize": OpSupport(_FLOAT, 4, _FIRST),
    "dequantize": OpSupport(_FLOAT, 6, checks=[_check_dequantize]),
    "mean": _create_reduction_support(_FLOAT),
    "reduce_max reduce_min reduce_prod sum": _create_reduction_support(_NUMERIC),
    "reduce_all reduce_any": _create_reduction_support(frozenset({"i1"})),
    "arg_max": OpSupport(_NUMERIC_OR_BOOL, None, _FIRST, _SECOND, [_check_arg_max], 2),
    "topk_v2": OpSupport(_FLOAT | {"i32"}, 1, _FIRST, _SECOND, [_check_top_k], 2),
    "cumsum": OpSupport({"f32", "f16"}, 1, _FIRST, _SECOND, min_operands=2),
    "softmax": OpSupport(_FLOAT, 4, _FIRST, checks=[require_attribute("beta", 1)]),
    "reshape": OpSupport(_ALL, 1, _FIRST, _SECOND),
    "transpose": OpSupport(_ALL, 9, _FIRST, _SECOND, [require_min_rank(0, 2)], 2),
    "reverse_v2": OpSupport(_ALL, None, _FIRST, _SECOND, min_operands=2),
    "slice": OpSupport(_ALL, 8, _FIRST, _REST, [check_no_int64_operands], 3),
    "strided_slice": OpSupport(_ALL, 2, _FIRST, _REST, _STRIDED_SLICE_CHECKS, 4),
    "concatenation": OpSupport(_ALL, 6, checks=[_check_concatenation]),
    "pack": OpSupport(_ALL),
    "split": OpSupport(_FLOAT, None, _SECOND, _FIRST),
    "split_v": OpSupport(_FLOAT, None, _FIRST, _REST),
    "unpack": OpSupport(_FLOAT, None, _FIRST),
    "pad padv2": OpSupport(_ALL, 5, _FIRST, _REST, [check_no_int64_operands, _check_pad], 2),
    "mirror_pad": OpSupport(_FLOAT, 5, _FIRST, _SECOND, [check_no_int64_operands, _check_pad], 2),
    "tile": OpSupport(_NUMERIC, None, _FIRST, _SECOND, min_operands=2),
    "gather": OpSupport(_ALL, checks=[_check_gather], min_operands=2),
    "embedding_lookup": OpSupport(_FLOAT | {"i32"}, None, _FIRST, _SECOND, [_check_embedding_lookup], 2),
    "one_hot": OpSupport(_FLOAT | {"i32"}, 1, _FIRST, _REST, [_check_one_hot], 4),
    "dynamic_update_slice": OpSupport(_ALL, None, (2,)),
    "conv_2d depthwise_conv_2d": OpSupport(_FLOAT, 6, _FIRST, checks=[_check_bias], min_operands=2),
    "transpose_conv": OpSupport(_FLOAT, 3, (2,), (0, 3)),
    "average_pool_2d max_pool_2d": OpSupport(_FLOAT, 2, _FIRST),
    "fully_connected": OpSupport(_FLOAT, 17, _FIRST, checks=[_check_fully_connected, _check_bias], min_operands=2),
    "batch_matmul": OpSupport(_FLOAT, None, _FIRST, checks=[_check_batch_matmul], min_operands=2),
    "resize_bilinear resize_nearest_neighbor": OpSupport(_FLOAT, 3, _FIRST, _SECOND),
    "depth_to_space space_to_depth": OpSupport(_FLOAT, 2, _FIRST, checks=[forbid_attribute("block_size", 1)]),
    "custom": OpSupport(_FLOAT, None, _FIRST, checks=[require_custom_op(*_CUSTOM_OPS)]),
    "stablehlo.composite stablehlo_composite": OpSupport(_NUMERIC_OR_BOOL, None, _FIRST, checks=[_check_composite]),
}

ML_DRIFT_TABLE = OpTable(
    expand_op_names(_OPS), [forbid_attribute("fused_activation_function", "SIGN_BIT"), check_runtime_quantization]
)
