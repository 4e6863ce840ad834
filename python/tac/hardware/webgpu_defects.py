"""The known defects of ML Drift's WebGPU back end in ai-edge-litert 2.5.1 on Linux, as an overlay on its table.

Each is a form that the parsers accept, and that then fails to compile, crashes, or gives a wrong result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tac.analysis.integer_ranges import NARROW_INTEGER_DTYPES, may_overflow_narrow_cast
from tac.analysis.top_k_keys import may_select_lowest_value
from tac.hardware.ml_drift import AXES_BY_RANK, REPEATED_OPERAND_OPS, get_gpu_layout, is_computed_as_float
from tac.ir.builder import COMPARISONS
from tac.ir.data_movement import DATA_MOVEMENT_OPS
from tac.ir.ops import is_used
from tac.ir.types import DYNAMIC, TensorType
from tac.rewriter.postconditions import compute_buffer_bytes, fits_buffer
from tac.rewrites.arithmetic import COMMUTATIVE
from tac.rewrites.convolution import compute_same_padding
from tac.target.checks import has_integer_activation
from tac.target.op_info import OpInfo
from tac.target.table import TableOverlay

_MAX_EXACT_F32_INTEGER = 2**24
_MAX_CHANNELS = 65535 * 16 * 4
"""The workgroups of one dispatch dimension, times 16 threads, times 4 channels."""
BINARY_OPS = (
    "add add_n atan2 div floor_div floor_mod logical_and logical_or maximum minimum mul pow right_shift "
    f"squared_difference sub {' '.join(COMPARISONS)}"
)
_SCALE_INVARIANT_OPS = frozenset(
    {*"arg_max dynamic_update_slice maximum minimum padv2 reduce_max reduce_min select select_v2".split(), *COMPARISONS}
    | {name.removeprefix("tfl.") for name in DATA_MOVEMENT_OPS}
)


def _is_misaligned(shape: tuple[int, ...], result: TensorType) -> bool:
    """Whether broadcasting `shape` in the GPU's layout pairs different axes than NumPy's rule does."""
    axes = zip(reversed(shape), reversed(AXES_BY_RANK[len(shape)]), reversed(AXES_BY_RANK[result.rank]), strict=False)
    return any(size != 1 and actual != expected for size, actual, expected in axes)


def _get_gpu_axis(info: OpInfo) -> str:
    """The GPU's name for the axis in operand 1."""
    axes = AXES_BY_RANK[info.input.rank]
    return axes[(info.get_ints(1) or [0])[0] % len(axes)] if axes else ""


def _reshapes_parts(info: OpInfo) -> bool:
    """Whether the parser gives each operand of a `pack` a reshape of its own, because its layout changes."""
    if info.name != "pack" or not info.result.rank:
        return False
    shape, axis = info.get_shape(0), info.get_attribute("axis", 0) % info.result.rank
    return get_gpu_layout(shape) != get_gpu_layout((*shape[:axis], 1, *shape[axis:]))


def _check_int16_scales(info: OpInfo) -> Iterator[str]:
    """The GPU takes the stored values of a qi16 tensor as plain integers. So does `cast` on the CPU."""
    scales = {tensor.quantization for tensor in (*info.operands, *info.results) if tensor.element == "qi16"}
    if scales and info.name != "cast" and (len(scales) > 1 or info.name not in _SCALE_INVARIANT_OPS):
        yield info.report_defect("int16_scales", "{op} ignores the scales of int16 tensors")


def _check_tensors(info: OpInfo) -> Iterator[str]:
    runtime_operands = info.runtime_operands
    for tensor in (*info.results, *runtime_operands.values()):
        if 0 in (tensor.shape or ()):
            template = "{op} fails on the empty tensor of shape {shape}"
            yield info.report_defect("empty_tensor", template, shape=list(tensor.shape or ()))
        if tensor.shape and (channels := get_gpu_layout(tensor.shape)["C"]) > _MAX_CHANNELS:
            template = "a last dimension of {size} exceeds the dispatch limit of {limit}"
            yield info.report_defect("dispatch_size", template, size=channels, limit=_MAX_CHANNELS)
        if not fits_buffer(tensor, info.limits):
            template = "a tensor of shape {shape} needs {size} bytes, and is zero on a driver with buffers of {limit}"
            size, limit = compute_buffer_bytes(tensor, info.limits), info.limits.max_buffer_bytes
            yield info.report_defect("buffer_size", template, shape=list(tensor.shape or ()), size=size, limit=limit)
    for index, first_index in enumerate(info.first_indices):
        if info.is_sparse(index):
            yield info.report_defect("sparse_constant", "{op} reads the sparse operand {index} as dense", index=index)
        is_repeated = index != first_index and index in runtime_operands
        if is_repeated and info.name not in (*REPEATED_OPERAND_OPS, "concatenation") and not _reshapes_parts(info):
            template = "{op} aborts because operands {first} and {index} are the same tensor"
            yield info.report_defect("repeated_operand_abort", template, first=first_index, index=index)
    for index, tensor in enumerate(info.results):
        if len(info.results) > 1 and tensor.quantization and not is_used(info.op.results[index]):
            template = "{op} crashes because the quantized result {index} is unused"
            yield info.report_defect("unused_quantized_result", template, index=index)


def _check_cast(info: OpInfo) -> Iterator[str]:
    """The GPU stores narrow integers in 32 bits."""
    if info.result.element in NARROW_INTEGER_DTYPES and may_overflow_narrow_cast(info.op):
        template = "cast to {element} neither wraps nor saturates out-of-range values, which operand 0 may hold"
        yield info.report_defect("narrow_cast_overflow", template, element=info.result.element)


def _check_neg(info: OpInfo) -> Iterator[str]:
    if info.input.quantization and any(zero_points := info.input.quantization.zero_points):
        template = "neg negates around the zero point {zero_point}, whereas the CPU negates around 0"
        yield info.report_defect("neg_zero_point", template, zero_point=zero_points[0])


def _check_leaky_relu(info: OpInfo) -> Iterator[str]:
    if not 0 <= (alpha := info.get_attribute("alpha", 0)) <= 1:
        template = "leaky_relu is wrong unless alpha is in [0, 1]; alpha is {alpha:g}"
        yield info.report_defect("leaky_relu_alpha", template, alpha=alpha)


def _check_prelu(info: OpInfo) -> Iterator[str]:
    if math.prod(info.get_shape(1)[:-1]) != 1 and (batch := get_gpu_layout(info.get_shape(0))["B"]) != 1:
        template = "prelu with a per-element alpha fails to compile for batch size {batch}"
        yield info.report_defect("prelu_batch", template, batch=batch)
    if info.result.shape != info.input.shape:
        template = "prelu does not broadcast operand 0 from shape {shape}"
        yield info.report_defect("prelu_broadcast", template, shape=list(info.get_shape(0)))


def _check_binary_op(info: OpInfo) -> Iterator[str]:
    left, right = info.operands
    if has_integer_activation(info):
        yield info.report_defect("integer_activation_shader", "{op} of i32 with a fused activation fails to compile")
    if info.name == "right_shift":
        yield info.report_defect("right_shift_sign", "right_shift is wrong for negative values")
    if all(info.is_runtime):
        if left.rank != right.rank and info.result.quantization:
            template = "{op} of quantized operands of ranks {left} and {right} fails to compile"
            yield info.report_defect("quantized_rank_broadcast", template, left=left.rank, right=right.rank)
    elif any(info.is_runtime):
        yield from _check_integer_constant(info, info.is_runtime.index(False))


def _check_integer_constant(info: OpInfo, index: int) -> Iterator[str]:
    constant = info.operands[index]
    if is_computed_as_float(constant):
        return
    if constant.elements == 1:
        if abs(value := (info.get_ints(index) or [0])[0]) > _MAX_EXACT_F32_INTEGER:
            template = "{op} rounds the scalar constant {value}, whose magnitude exceeds 2^24"
            yield info.report_defect("integer_scalar_rounding", template, value=value)
    elif index == 0 and info.name not in COMMUTATIVE:
        yield info.report_defect("swapped_operands", "{op} swaps its operands when operand 0 is an integer constant")
    elif _is_misaligned(info.get_shape(index), info.result):
        template = "{op} broadcasts the integer constant of shape {shape} along the wrong axis"
        yield info.report_defect("misaligned_broadcast", template, shape=list(info.get_shape(index)))


def _check_runtime_operand(info: OpInfo) -> Iterator[str]:
    if not any(info.is_runtime):
        yield info.report_defect("only_constant_operands", "{op} fails when all operands are constants")


def _check_int16_constants(info: OpInfo) -> Iterator[str]:
    for index, tensor in enumerate(info.operands):
        if tensor.element == "qi16" and not info.is_runtime[index]:
            yield info.report_defect("int16_constant", "{op} aborts on the int16 constant operand {index}", index=index)


def _check_select_v2(info: OpInfo) -> Iterator[str]:
    if _is_misaligned(info.get_shape(0), info.result):
        template = "select_v2 broadcasts the condition of shape {shape} along the wrong axis"
        yield info.report_defect("misaligned_broadcast", template, shape=list(info.get_shape(0)))


def _check_channel_alignment(info: OpInfo, channels: int) -> Iterator[str]:
    if channels % info.limits.channel_alignment:
        template = "{op} is wrong unless the last dimension is a multiple of {alignment}; it is {size}"
        yield info.report_defect("channel_padding", template, alignment=info.limits.channel_alignment, size=channels)


def _check_arg_max(info: OpInfo) -> Iterator[str]:
    if info.input.dtype == "i1":
        yield info.report_defect("boolean_shader", "arg_max of booleans fails to compile")
    if _get_gpu_axis(info) == "C":
        yield from _check_channel_alignment(info, info.get_shape(0)[-1])


def _check_top_k(info: OpInfo) -> Iterator[str]:
    if info.input.quantization and info.input.rank == 1:
        yield info.report_defect("quantized_shader", "topk_v2 of a quantized rank-1 tensor fails to compile")
    if info.input.rank:
        yield from _check_channel_alignment(info, info.get_shape(0)[-1])
    if info.input.element == "f32" and may_select_lowest_value(info.op):
        template = "topk_v2 returns index -1 for an element that is -inf or the lowest float, which operand 0 may hold"
        yield info.report_defect("top_k_lowest_value", template)


def _check_reverse(info: OpInfo) -> Iterator[str]:
    channels = get_gpu_layout(info.get_shape(0))["C"]
    if channels > info.limits.channel_alignment and {-1, info.input.rank - 1}.intersection(info.get_ints(1)):
        yield from _check_channel_alignment(info, channels)


def _check_cumsum(info: OpInfo) -> Iterator[str]:
    for attribute in filter(info.get_attribute, ("exclusive", "reverse")):
        yield info.report_defect("ignored_attribute", "cumsum ignores {attribute}=true", attribute=attribute)
    if _get_gpu_axis(info) == "B" and (info.get_shape(0)[0] != 1 or info.input.rank == 4):
        template = "cumsum fails along axis 0 of shape {shape}"
        yield info.report_defect("cumsum_batch_axis", template, shape=list(info.get_shape(0)))
    if (axis := min(info.get_ints(1), default=0)) < 0:
        yield info.report_defect("negative_axis", "cumsum is wrong for the negative axis {axis}", axis=axis)


def _check_softmax(info: OpInfo) -> Iterator[str]:
    if info.input.rank == 1 and info.input.elements != 1:
        yield info.report_defect("vector_as_batch", "softmax treats a rank-1 operand as a batch of scalars")


def _check_concatenation(info: OpInfo) -> Iterator[str]:
    if len(info.operands) == 1 and get_gpu_layout(info.get_shape(0))["B"] <= 1:
        yield info.report_defect("single_operand", "concatenation of one operand with batch size 1 fails to compile")


def _check_pad(info: OpInfo) -> Iterator[str]:
    if not is_computed_as_float(info.input):
        yield info.report_defect("integer_shader", "{op} of {element} fails to compile", element=info.input.element)
    if info.input.rank == 3 and (info.get_shape(0)[0] != 1 or any(info.get_ints(1)[:2])):
        yield info.report_defect("rank_3_batch", "{op} at rank 3 is wrong unless dimension 0 is 1 and is not padded")


def _check_gather(info: OpInfo) -> Iterator[str]:
    if batch_dims := info.get_attribute("batch_dims"):
        yield info.report_defect("ignored_attribute", "gather ignores batch_dims={value}", value=batch_dims)


def _check_embedding_lookup(info: OpInfo) -> Iterator[str]:
    table = info.operands[1]
    if table.rank != 2:
        yield info.report_defect("table_rank_abort", "{op} aborts on a table of rank {rank}", rank=table.rank)
    if table.quantization and table.quantization.is_per_tensor:
        yield info.report_defect("per_tensor_table", "{op} is wrong for a table that is quantized per tensor")


def _check_one_hot(info: OpInfo) -> Iterator[str]:
    rank, axis = info.input.rank, info.get_attribute("axis")
    if rank not in (1, 2) or axis not in (-1, rank):
        template = "one_hot needs indices of rank 1 or 2 and the last axis; it is wrong for rank {rank}, axis {axis}"
        yield info.report_defect("one_hot_layout", template, rank=rank, axis=axis)


def _check_dynamic_update_slice(info: OpInfo) -> Iterator[str]:
    if not all(info.is_runtime):
        template = "{op} aborts because operand {index} is a constant"
        yield info.report_defect("constant_operand_abort", template, index=info.is_runtime.index(False))
    shape = info.get_shape(0)
    if len(shape) < 4 and (shape[:1] != info.get_shape(1)[:1] or DYNAMIC in shape[:1]):
        template = "{op} ignores the start index of axis 0 below rank 4; operand 0 has shape {shape}"
        yield info.report_defect("update_slice_layout", template, shape=list(shape))


def _check_bias(info: OpInfo) -> Iterator[str]:
    if info.has_operand(2) and info.is_runtime[2]:
        yield info.report_defect("non_constant_bias_abort", "{op} aborts on a non-constant bias")


def _has_pointwise_weights(info: OpInfo) -> bool:
    return info.get_shape(1)[1:3] == (1, 1)


def _check_conv(info: OpInfo) -> Iterator[str]:
    is_grouped = info.get_shape(0)[-1:] != info.get_shape(1)[-1:]
    if is_grouped and info.is_runtime[1]:
        yield info.report_defect("ignored_groups", "conv_2d with non-constant weights ignores groups")
    is_strided = (info.get_attribute("stride_h"), info.get_attribute("stride_w")) != (1, 1)
    if (is_grouped or is_strided) and _has_pointwise_weights(info) and info.operands[1].element in ("qi8", "qi4"):
        template = "conv_2d with 1x1 {element} weights ignores strides and groups"
        yield info.report_defect("quantized_pointwise_conv", template, element=info.operands[1].element)


def _check_depthwise_conv(info: OpInfo) -> Iterator[str]:
    channels = info.get_shape(0)[-1:]
    is_affected = info.is_runtime[1] or (_has_pointwise_weights(info) and channels != (1,))
    if is_affected and channels != info.get_shape(1)[-1:]:
        template = "{op} with non-constant or 1x1 weights is wrong for a depth multiplier above 1"
        yield info.report_defect("depth_multiplier", template)


def _check_transpose_conv(info: OpInfo) -> Iterator[str]:
    if info.get_attribute("padding") != "SAME":
        return
    dimensions = info.get_shape(2)[1:3], (info.result.shape or ())[1:3], info.get_shape(1)[1:3]
    for axis, input_size, result_size, kernel_size in zip("hw", *dimensions, strict=False):
        actual, expected = (
            compute_same_padding(info.op, axis, size, kernel_size)[0] for size in (input_size, result_size)
        )
        if actual != expected:
            template = "{op} computes SAME padding from the input size, which gives {actual} instead of {expected}"
            yield info.report_defect("same_padding", template, actual=actual, expected=expected)


def _check_fully_connected(info: OpInfo) -> Iterator[str]:
    shape, result_shape = info.get_shape(0), info.result.shape
    layout = get_gpu_layout(shape)
    if info.has_operand(2) and info.is_runtime[1]:
        yield info.report_defect("ignored_bias", "{op} with non-constant weights ignores the bias")
    if layout["C"] not in info.get_shape(1)[-1:]:
        template = "{op} does not flatten operand 0 of shape {shape} to rows of the weights' depth"
        yield info.report_defect("unflattened_input", template, shape=list(shape))
    if result_shape is None or not (info.operands[1].quantization or info.is_runtime[1]):
        return
    if any(layout[axis] != get_gpu_layout(result_shape)[axis] for axis in "BHW"):
        template = "{op} with quantized or non-constant weights fails to map shape {shape} to {result_shape}"
        yield info.report_defect("rank_change", template, shape=list(shape), result_shape=list(result_shape))


def _check_composite(info: OpInfo) -> Iterator[str]:
    template = "the Linux accelerator crashes when it delegates the composite '{name}'"
    yield info.report_defect("composite_crash", template, name=info.get_attribute("name"))


WEBGPU_DEFECTS = TableOverlay(
    checks={
        "cast": [_check_cast],
        "neg": [_check_neg],
        "leaky_relu": [_check_leaky_relu],
        "prelu": [_check_prelu],
        BINARY_OPS: [_check_binary_op],
        "concatenation": [_check_concatenation],
        "concatenation pack select select_v2": [_check_runtime_operand],
        "gather pack select select_v2": [_check_int16_constants],
        "select_v2": [_check_select_v2],
        "arg_max": [_check_arg_max],
        "topk_v2": [_check_top_k],
        "reverse_v2": [_check_reverse],
        "cumsum": [_check_cumsum],
        "softmax": [_check_softmax],
        "mirror_pad pad padv2": [_check_pad],
        "gather": [_check_gather],
        "embedding_lookup": [_check_embedding_lookup],
        "one_hot": [_check_one_hot],
        "dynamic_update_slice": [_check_dynamic_update_slice],
        "conv_2d depthwise_conv_2d fully_connected": [_check_bias],
        "conv_2d": [_check_conv],
        "depthwise_conv_2d": [_check_depthwise_conv],
        "transpose_conv": [_check_transpose_conv],
        "fully_connected": [_check_fully_connected],
        "stablehlo.composite stablehlo_composite": [_check_composite],
    },
    common_checks=[_check_tensors, _check_int16_scales],
)
