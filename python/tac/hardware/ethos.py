"""Arm's Ethos-U NPUs, as their compiler Vela 5.2 places ops. `tools/probe_acceptance.py` checks the tables."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.ir.constants import is_dense_constant
from tac.ir.ops import get_op_name, get_users
from tac.ir.types import type_of
from tac.rewriter.limits import TargetLimits
from tac.rewrites import convolution, gathering, library, reductions
from tac.rewrites.optimizations import OPTIMIZING
from tac.target.checks import check_integer_activation, check_positive_strides
from tac.target.cost_parameters import CostParameters
from tac.target.legality import Hazard
from tac.target.op_info import OpInfo
from tac.target.table import OpSupport, OpTable, TableHardware, TableOverlay, expand_op_names, reject_element_type

_INT8 = frozenset({"i8", "ui8"})
_UP_TO_INT16 = _INT8 | {"i16"}
_UP_TO_INT32 = _UP_TO_INT16 | {"i32"}
_INTEGER_OR_BOOL = _UP_TO_INT32 | {"i64", "i1"}
_SECOND, _REST = (1,), (1, 2, 3)
_OPS_WITH_WEIGHTS = ("conv_2d", "depthwise_conv_2d", "fully_connected", "transpose_conv")
_MAX_STRIDE, _MAX_MEAN_DIMENSION, _MAX_SCALE, _MAX_ARG_MAX_DEPTH = 3, 4096, 2**32, 127
_BOOLEAN_ABORT = Hazard("Vela aborts on a non-constant boolean tensor, even one that stays on the CPU", "boolean_abort")
_MAX_SHAPE_DEPTH = 6
_MAX_WINDOW_HEIGHT, _MAX_WINDOW_ELEMENTS, _MAX_PADDED_WINDOW = 256, 256 * 256, 8


def _check_feature_maps(info: OpInfo) -> Iterator[str]:
    """Feature maps are the data tensors, as opposed to constant shapes and axes."""
    operands = [(f"operand {index}", tensor, info.is_runtime[index]) for index, tensor in enumerate(info.operands)]
    results = [(f"result {index}", tensor, True) for index, tensor in enumerate(info.results)]
    for label, tensor, is_runtime in (*operands, *results):
        quantization = tensor.quantization
        if (is_runtime or quantization) and -1 in (tensor.shape or ())[1:]:
            template = "{tensor} has a dynamic dimension; {device} supports only a dynamic batch"
            yield info.reject("dynamic_shape", template, tensor=label)
        if quantization and quantization.is_per_tensor and quantization.scales[0] >= _MAX_SCALE:
            template = "{tensor} has scale {scale:g}; {device} requires a scale below 2^32"
            yield info.reject("max_scale", template, tensor=label, scale=quantization.scales[0])
        if is_runtime and tensor.shape == ():
            template = "{tensor} is a non-constant scalar; {device} requires at least rank 1"
            yield info.reject("min_rank", template, tensor=label)


def _check_operand_types(info: OpInfo) -> Iterator[str]:
    for index, tensor in enumerate(info.operands):
        if info.name not in _OPS_WITH_WEIGHTS and tensor.quantization and not tensor.quantization.is_per_tensor:
            template = "operand {index} is quantized per axis; {device} supports that only for weights"
            yield info.reject("per_axis_quantization", template, index=index)
    if info.input.dtype.startswith("f"):  # The entry's `dtypes` do not cover a constant.
        yield reject_element_type(info, 0)


def _check_strides(info: OpInfo) -> Iterator[str]:
    is_dilated = (info.get_attribute("dilation_h_factor", 1), info.get_attribute("dilation_w_factor", 1)) != (1, 1)
    is_limited = info.get_attribute("padding") != "VALID" or is_dilated or info.name == "depthwise_conv_2d"
    if is_limited and (stride := max(info.get_attribute("stride_h"), info.get_attribute("stride_w"))) > _MAX_STRIDE:
        template = "the stride is {stride}; {device} supports at most {limit} in a padded, dilated or depthwise op"
        yield info.reject("stride", template, stride=stride, limit=_MAX_STRIDE)


def _check_weights(info: OpInfo) -> Iterator[str]:
    if info.operands[1].element_bits != 8:
        yield reject_element_type(info, 1)


def _check_pool(info: OpInfo) -> Iterator[str]:
    height, width = info.get_attribute("filter_height"), info.get_attribute("filter_width")
    if height > _MAX_WINDOW_HEIGHT or height * width > _MAX_WINDOW_ELEMENTS:
        template = "the window is {height}x{width}; {device} supports at most {rows} rows and {limit} elements"
        yield info.reject(
            "window_size", template, height=height, width=width, rows=_MAX_WINDOW_HEIGHT, limit=_MAX_WINDOW_ELEMENTS
        )
    is_padded_average = info.name == "average_pool_2d" and info.get_attribute("padding") != "VALID"
    if is_padded_average and max(height, width) > _MAX_PADDED_WINDOW:
        template = "the window is {height}x{width}; {device} supports at most {limit}x{limit} with padding"
        yield info.reject("padded_window_size", template, height=height, width=width, limit=_MAX_PADDED_WINDOW)


def _check_equal_quantization(info: OpInfo) -> Iterator[str]:
    for index, tensor in enumerate(info.operands):
        if tensor.quantization != info.result.quantization:
            template = "operand {index} and the result differ in quantization; {device} requires equal parameters"
            yield info.reject("mixed_quantization", template, index=index)


def _check_mean(info: OpInfo) -> Iterator[str]:
    shape = info.get_shape(0)
    axes = sorted(axis % len(shape) for axis in info.get_ints(1)) if shape else []
    if len(shape) > 3 and shape[0] != 1:
        yield info.reject("batch_size", "the batch size is {size}; {device} supports only 1", size=shape[0])
    for axis in axes:
        if shape[axis] > _MAX_MEAN_DIMENSION:
            template = "the reduced axis {axis} has dimension {size}; {device} supports at most {limit}"
            yield info.reject("reduction_size", template, axis=axis, size=shape[axis], limit=_MAX_MEAN_DIMENSION)
    if len(shape) >= 3 and len(shape) - 1 in axes and 1 not in shape[-3:]:
        template = (
            "operand 0 has shape {shape}; {device} reduces the last axis only if one of the last 3 dimensions is 1"
        )
        yield info.reject("channel_reduction", template, shape=list(shape))


def _check_arg_max(info: OpInfo) -> Iterator[str]:
    if (axes := info.get_ints(1)) not in ([-1], [info.input.rank - 1]):
        yield info.reject("axis", "the axis operand is {axes}; {device} supports only the last axis", axes=axes)
    if info.get_shape(0)[-1:] > (_MAX_ARG_MAX_DEPTH,):
        template = "the last dimension is {size}; {device} supports at most {limit}"
        yield info.reject("reduction_size", template, size=info.get_shape(0)[-1], limit=_MAX_ARG_MAX_DEPTH)


def _compute_scale_factors(info: OpInfo) -> list[float]:
    """The factors of a resize for height and width, omitting a dimension that stays 1."""
    offset = int(bool(info.get_attribute("align_corners")))
    sizes = zip(info.get_shape(0)[1:3], (info.result.shape or ())[1:3], strict=False)
    return [(after - offset) / max(before - offset, 1) for before, after in sizes if (before, after) != (1, 1)]


def _reject_scale_factors(info: OpInfo, allowed: str) -> str:
    factors = [round(factor, 3) for factor in _compute_scale_factors(info)]
    template = "the scale factors are {factors}; {device} requires {allowed}"
    return info.reject("resize_factor", template, factors=factors, allowed=allowed)


def _check_resize(info: OpInfo) -> Iterator[str]:
    allowed = (2,) if info.name == "resize_bilinear" and info.get_attribute("half_pixel_centers") else (2, 4, 8)
    if info.get_shape(0)[1:3] != (1, 1) and info.input.shape != info.result.shape:
        factors = set(_compute_scale_factors(info))
        if len(factors) != 1 or not factors <= set(allowed):
            yield _reject_scale_factors(info, f"equal factors of {' or '.join(map(str, allowed))}")


def _check_u85_resize(info: OpInfo) -> Iterator[str]:
    interpolates = info.name == "resize_bilinear" and info.get_shape(0)[1:3] != (1, 1)
    if interpolates and any(
        factor < 1 or not math.log2(factor).is_integer() for factor in _compute_scale_factors(info)
    ):
        yield _reject_scale_factors(info, "powers of two")


def _check_strided_slice(info: OpInfo) -> Iterator[str]:
    yield from check_positive_strides(info)
    if info.get_ints(3)[-1:] > [1]:
        template = "the last axis has stride {stride}; {device} supports only 1"
        yield info.reject("stride", template, stride=info.get_ints(3)[-1])


def _check_transpose_conv_shape(info: OpInfo) -> Iterator[str]:
    is_unpadded = info.get_attribute("padding") == "VALID"
    sizes = zip("hw", info.get_shape(2)[1:3], info.get_shape(1)[1:3], (info.result.shape or ())[1:3], strict=False)
    for axis, input_size, kernel_size, result_size in sizes:
        stride = info.get_attribute(f"stride_{axis}")
        if result_size != (expected := input_size * stride + is_unpadded * max(kernel_size - stride, 0)):
            template = "a result dimension is {size}; {device} requires {expected} for stride {stride}"
            yield info.reject("result_shape", template, size=result_size, expected=expected, stride=stride)


def _check_transpose_conv_strides(info: OpInfo) -> Iterator[str]:
    strides = info.get_attribute("stride_h"), info.get_attribute("stride_w")
    allowed = [(1, 1), (2, 2)]
    for axis, pair in ((1, (1, 2)), (2, (2, 1))):
        if info.get_shape(2)[axis : axis + 1] == info.get_shape(1)[axis : axis + 1] == (1,):
            allowed.append(pair)
    if strides not in allowed:
        template = "the strides are {strides}; {device} supports only {allowed}"
        yield info.reject("stride", template, strides=strides, allowed=", ".join(map(str, allowed)))


def _check_gather(info: OpInfo) -> Iterator[str]:
    axis, batch_dims = info.get_attribute("axis") % max(info.input.rank, 1), info.get_attribute("batch_dims", 0)
    if axis != batch_dims:
        template = "axis is {axis} and batch_dims is {batch_dims}; {device} requires them to be equal"
        yield info.reject("axis", template, axis=axis, batch_dims=batch_dims)


def _check_scatter(info: OpInfo) -> Iterator[str]:
    if info.get_shape(0)[-1:] != (1,):
        template = "the indices have shape {shape}; {device} requires a last dimension of 1"
        yield info.reject("indices_shape", template, shape=list(info.get_shape(0)))
    if len(set(indices := info.get_ints(0))) < len(indices):
        yield info.reject("duplicate_indices", "operand 0 has duplicate indices; {device} requires unique indices")


_U55_OPS = expand_op_names(
    {
        "add mul neg sub": OpSupport(_UP_TO_INT32),
        "abs concatenation exp hard_swish leaky_relu logistic pack prelu quantize reduce_max reduce_min relu relu6 "
        "relu_0_to_1 relu_n1_to_1 softmax squared_difference tanh unpack": OpSupport(_UP_TO_INT16),
        "expand_dims reshape squeeze sum": OpSupport(_UP_TO_INT32),
        "elu": OpSupport({"i8"}),
        "gelu": OpSupport(_INT8),
        "log rsqrt": OpSupport({"i8", "i16"}),
        "maximum minimum": OpSupport(_UP_TO_INT16, checks=[_check_equal_quantization]),
        "mean": OpSupport(_UP_TO_INT16, constant=_SECOND, checks=[_check_mean], min_operands=2),
        "arg_max": OpSupport(_UP_TO_INT32 | {"i64"}, checks=[_check_arg_max], min_operands=2),
        "average_pool_2d max_pool_2d": OpSupport(_UP_TO_INT16, checks=[_check_pool, _check_strides]),
        "conv_2d depthwise_conv_2d": OpSupport(
            _UP_TO_INT16, constant=(1, 2), checks=[_check_weights, _check_strides], min_operands=2
        ),
        "transpose_conv": OpSupport(
            _UP_TO_INT32,
            constant=(1, 3),
            checks=[_check_weights, _check_transpose_conv_shape, _check_transpose_conv_strides],
            min_operands=3,
        ),
        "fully_connected": OpSupport(_UP_TO_INT16, constant=(2,), checks=[_check_weights], min_operands=2),
        "batch_matmul": OpSupport({"i8"}),
        "mirror_pad transpose": OpSupport(_UP_TO_INT32, constant=_SECOND),
        "pad padv2 slice split_v tile": OpSupport(_UP_TO_INT16, constant=_REST),
        "split": OpSupport(_UP_TO_INT16, constant=(0,)),
        "strided_slice": OpSupport(_UP_TO_INT16, constant=_REST, checks=[_check_strided_slice], min_operands=4),
        "resize_bilinear resize_nearest_neighbor": OpSupport(_UP_TO_INT16, constant=_SECOND, checks=[_check_resize]),
        "unidirectional_sequence_lstm": OpSupport(_UP_TO_INT16),
    }
)
_U85_OPS = {
    name: replace(support, dtypes=_INTEGER_OR_BOOL) if support.dtypes in (_UP_TO_INT16, _UP_TO_INT32) else support
    for name, support in _U55_OPS.items()
}
_U85_OPS |= expand_op_names(
    {
        f"{' '.join(COMPARISONS)} batch_matmul cast div logical_and logical_not logical_or select select_v2": OpSupport(
            _INTEGER_OR_BOOL
        ),
        "reduce_all reduce_any reverse_v2": OpSupport(_INTEGER_OR_BOOL),
        "arg_max": OpSupport(_INTEGER_OR_BOOL),
        "mean": _U55_OPS["mean"],
        "gather": OpSupport(_INTEGER_OR_BOOL, checks=[_check_gather]),
        "scatter_nd": OpSupport(_INTEGER_OR_BOOL, constant=(0, 2), checks=[_check_scatter]),
        "average_pool_2d max_pool_2d": OpSupport(_INTEGER_OR_BOOL, checks=[_check_pool]),
        "conv_2d depthwise_conv_2d": OpSupport(
            _INTEGER_OR_BOOL, constant=(2,), checks=[_check_weights], min_operands=2
        ),
        "transpose_conv": OpSupport(
            _INTEGER_OR_BOOL, constant=(1, 3), checks=[_check_weights, _check_transpose_conv_shape], min_operands=3
        ),
        "resize_bilinear resize_nearest_neighbor": OpSupport(
            _INTEGER_OR_BOOL, constant=_SECOND, checks=[_check_u85_resize]
        ),
    }
)


def _is_computed_boolean(value: ir.Value) -> bool:
    return type_of(value).element == "i1" and not is_dense_constant(value)


def _estimate_cost_parameters(multiply_adds_per_cycle: int, megahertz: int) -> CostParameters:
    """Assumes half the peak throughput, and memory shared with the host CPU."""
    return CostParameters(1.0, multiply_adds_per_cycle * megahertz / 2, 4.0 * megahertz, 1.0, 20.0, 100_000)


class EthosU55(TableHardware):
    name = "ETHOS_U55"
    description = "Arm's Ethos-U55, as Vela compiles for it"
    has_booleans = False
    limits = TargetLimits(max_rank=8)
    cost_parameters = _estimate_cost_parameters(128, 500)
    table = OpTable(_U55_OPS, [_check_feature_maps, _check_operand_types, check_integer_activation])
    optimizations = OPTIMIZING
    cures = (
        *library.SIMPLIFYING,
        *library.STAYING_QUANTIZED,
        *library.REARRANGING,
        *library.BROADCASTING,
        gathering.gather_nd_to_gather,
        gathering.gather_to_slices,
        reductions.mean_on_inner_axis,
        convolution.single_channel_to_conv,
        convolution.transpose_conv_to_conv,
        convolution.pad_before_window,
        convolution.subsample_before_pointwise,
    )

    def refusal(self, op: ir.Operation) -> str | None:
        reason = super().refusal(op)
        if reason is None or self._is_unused_shape(op, _MAX_SHAPE_DEPTH):
            return None
        return (
            _BOOLEAN_ABORT
            if not self.has_booleans and any(map(_is_computed_boolean, (*op.operands, *op.results)))
            else reason
        )

    def _is_unused_shape(self, op: ir.Operation, depth: int) -> bool:
        """Vela takes a reshape's shape from its result type, and drops the ops that only compute its operand 1."""
        if not depth or len(op.results) != 1 or type_of(op.result).element != "i32" or type_of(op.result).rank > 1:
            return False
        users = get_users(op.result)
        return bool(users) and all(
            self.supports(user)
            if get_op_name(user) == "tfl.reshape" and user.operands[0] != op.result
            else self._is_unused_shape(user, depth - 1)
            for user in users
        )


class EthosU65(EthosU55):
    name = "ETHOS_U65"
    description = "Arm's Ethos-U65, which has the U55's ops"
    cost_parameters = _estimate_cost_parameters(256, 1000)


class EthosU85(EthosU55):
    name = "ETHOS_U85"
    description = "Arm's Ethos-U85, which adds booleans, 32-bit integers, gather and select"
    has_booleans = True
    cost_parameters = _estimate_cost_parameters(256, 1000)
    table = EthosU55.table.apply_overlay(TableOverlay(_U85_OPS))
    cures = (*EthosU55.cures, *library.NARROWING, *library.GATHERING)
