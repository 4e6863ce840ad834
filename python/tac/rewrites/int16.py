"""Computing the ops of 16x8 models in float, on devices that have int16 tensors but no quantized int16 arithmetic.

Such a device's `quantize` and `dequantize` reject int16, so the conversions are built from `cast`, which moves the
stored integers. The `tfl` dialect has no `cast` of quantized tensors, so those are opaque ops.
"""

from __future__ import annotations

import math

import numpy as np

from tac.analysis.integer_ranges import get_dtype_interval
from tac.bindings import ir
from tac.ir.builder import COMPARISONS, get_op_attributes
from tac.ir.constants import dequantize_array, get_constant_array
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands, has_fused_activation, is_data_movement
from tac.ir.ops import OPAQUE_PREFIX, get_op_name, get_producer
from tac.ir.types import TensorType, operand_types, result_types, shape_of, type_of
from tac.rewriter.limits import Precision
from tac.rewriter.rule import MatchFailure, Replacement, ReportedMatchFailure, Rewriter, require, require_static, rule
from tac.rewrites.indices import clamp_indices
from tac.rewrites.quantization import CONVERSIONS, convert_to_float
from tac.rewrites.traversal import rebuild_backward_slice

_LOWEST, _HIGHEST = get_dtype_interval("i16")
_FP16_SCALES = (2.0**-22, 1.0)
"""With these scales no value overflows fp16, and under 1% of the range is subnormal."""
_MIN_FP16_FACTOR, _MAX_FP16_FACTOR = 2.0**-14, 2.0**14
_RESCALING_OPS = (
    "abs add batch_matmul conv_2d depthwise_conv_2d dequantize div fully_connected leaky_relu mean mul quantize "
    "reduce_prod relu relu6 sqrt sub sum transpose_conv"
).split()
"""Their int16 kernels are within one step of the exact result."""
_INTERPOLATING_OPS = ("logistic", "resize_bilinear", "tanh")
"""Their kernels are within 0.5% of the result's range: tables of the function, or 10-bit weights."""
_MAX_TABLE_MAGNITUDES = {"exp": 16, "gelu": 64}
"""These kernels interpolate 512 samples of the operand's range, which are dense enough up to these magnitudes."""
_MAX_SOFTMAX_LENGTH = 512
"""The kernel gives each negligible element 2^-15 of the largest one's weight, which is 1.6% in a row of this length."""
_SAME_SCALE_OPS = (
    *(name.removeprefix("tfl.") for name in sorted(DATA_MOVEMENT_OPS)),
    *COMPARISONS,
    *"arg_max arg_min average_pool_2d dynamic_update_slice max_pool_2d maximum minimum padv2 reduce_max".split(),
    *"reduce_min resize_bilinear resize_nearest_neighbor select select_v2 topk_v2".split(),
)
"""Their kernels work on the stored integers, so all their int16 tensors need one scale."""
_INACCURATE_OPS = ("log", "rsqrt")
"""Their kernels' tables are far from the function near 0."""


def _is_int16(tensor: TensorType) -> bool:
    return tensor.element == "qi16"


def _require_scale(build: Rewriter, tensor: TensorType) -> float:
    quantization = tensor.quantization
    if not quantization or not quantization.is_per_tensor:
        raise MatchFailure(f"a tensor of type {tensor.element} is not quantized per tensor")
    (scale,), (zero_point,) = quantization.scales, quantization.zero_points
    require(zero_point == 0 and 0 < scale < math.inf, f"an int16 tensor has scale {scale}, zero point {zero_point}")
    if build.limits.precision is Precision.FP16 and not _FP16_SCALES[0] <= scale <= _FP16_SCALES[1]:
        raise ReportedMatchFailure(f"an int16 tensor has scale {scale:g}, so its values are outside the range of fp16")
    return scale


def _multiply(build: Rewriter, value: ir.Value, factor: float) -> ir.Value:
    """In two steps where fp16 cannot hold `factor` at full precision."""
    if not _MIN_FP16_FACTOR <= factor <= _MAX_FP16_FACTOR:
        first = 2.0 ** round(math.log2(factor) / 2)
        value, factor = build.binary("mul", value, first), factor / first
    return build.binary("mul", value, factor)


def _build_dequantize(build: Rewriter, value: ir.Value) -> ir.Value:
    tensor = type_of(value)
    if not _is_int16(tensor):
        return convert_to_float(value, build)
    if (array := get_constant_array(value)) is not None:
        build.spend(tensor.size_bytes)
        return build.constant(dequantize_array(array, tensor))
    steps = build.op(f"{OPAQUE_PREFIX}cast", [value], tensor.with_dtype("f32"))
    return _multiply(build, steps, _require_scale(build, tensor))


def _build_quantize(build: Rewriter, value: ir.Value, tensor: TensorType) -> ir.Value:
    if not _is_int16(tensor):
        return build.quantize(value, tensor)
    scale = _require_scale(build, tensor)
    # Saturating first keeps the scale out of the producer's weights, where it would overflow fp16 partial sums.
    saturated = build.binary("maximum", build.binary("minimum", value, _HIGHEST * scale), _LOWEST * scale)
    steps = build.cast(build.unary("round", _multiply(build, saturated, 1 / scale)), "i32")
    # fp16 may round the bounds outwards, so they are applied again to the integers.
    return build.op(f"{OPAQUE_PREFIX}cast", [clamp_indices(build, steps, int(_LOWEST), int(_HIGHEST))], tensor)


def _require_equivalent_kernel(op: ir.Operation, build: Rewriter) -> None:
    """Fails unless LiteRT's int16 kernel of `op` computes what its f32 kernel does."""
    name, operands = get_op_name(op).removeprefix("tfl."), operand_types(op)
    quantizations = [tensor.quantization for tensor in operands if tensor.quantization]
    require(all(item.scales for item in quantizations), "an operand is quantized blockwise")
    if name == "batch_matmul" and not all(item.is_per_tensor for item in quantizations):
        raise ReportedMatchFailure("operand 1 has per-axis scales, which LiteRT's int16 batch_matmul ignores")
    if name in _SAME_SCALE_OPS:
        scales = {tensor.quantization for tensor in (*operands, *result_types(op)) if _is_int16(tensor)}
        require(len(scales) == 1, f"the int16 tensors have {len(scales)} different scales, which {name} ignores")
    is_accurate = name not in _INACCURATE_OPS
    if name in _MAX_TABLE_MAGNITUDES:
        is_accurate = -_LOWEST * _require_scale(build, operands[0]) <= _MAX_TABLE_MAGNITUDES[name]
    elif name == "softmax":
        is_accurate = shape_of(op.operands[0])[-1:] <= (_MAX_SOFTMAX_LENGTH,)
    if not is_accurate:
        build.approximate(f"the int16 kernel of {name} is less accurate than the f32 one")


@rule(
    *dict.fromkeys((*_RESCALING_OPS, *_INTERPOLATING_OPS, *_MAX_TABLE_MAGNITUDES, *_SAME_SCALE_OPS, *_INACCURATE_OPS)),
    "softmax",
    required_type=_is_int16,
)
def compute_int16_in_float(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op on quantized int16 becomes the f32 op, between casts and scalings that round and saturate as it does."""
    name, operands, results = get_op_name(op), operand_types(op), result_types(op)
    require(any(map(_is_int16, (*operands, *results))), "no operand or result is qi16")
    require_static(*op.operands, *op.results)
    _require_equivalent_kernel(op, build)
    values = [_build_dequantize(build, value) for value in op.operands]
    if name not in CONVERSIONS:
        attributes = {key: value for key, value in get_op_attributes(op).items() if key != "quantized_bias_type"}
        float_results = [tensor.with_dtype("f32") if tensor.quantization else tensor for tensor in results]
        values = build.ops(name, values, float_results, **attributes)
    return [_build_quantize(build, value, tensor) for value, tensor in zip(values, results, strict=True)]


def _match_op(value: ir.Value, name: str) -> tuple[ir.Value, float]:
    """Operand 0 of the op `name` that gives `value`, and its scalar constant operand 1 if it has one."""
    op = get_producer(value)
    if op is not None and get_op_name(op) == f"tfl.{name}" and not has_fused_activation(op):
        constant = get_constant_array(op.operands[1]) if len(op.operands) > 1 else np.zeros(())
        if constant is not None and constant.size == 1 and shape_of(op.operands[0]) == shape_of(value):
            return op.operands[0], constant.item()
    raise MatchFailure("operand 0 is not cast from rounded, saturated floats")


def _require_rounded_steps(value: ir.Value) -> ir.Value:
    """The f32 integers from which `_build_quantize` made the int16 tensor `value`."""
    value, integer_high = _match_op(_match_op(value, "cast")[0], "minimum")
    value, integer_low = _match_op(value, "maximum")
    steps, _ = _match_op(value, "cast")
    require((type_of(value).element, type_of(steps).element) == ("i32", "f32"), "the steps are not f32 and then i32")
    (value, _), factor = _match_op(steps, "round"), 1.0
    while (op := get_producer(value)) is not None and get_op_name(op) == "tfl.mul":
        value, multiplier = _match_op(value, "mul")
        factor *= multiplier
    value, low = _match_op(value, "maximum")
    bounds = low * factor, _match_op(value, "minimum")[1] * factor
    is_saturated = all(max(integer_low, _LOWEST) - 0.4 < bound < min(integer_high, _HIGHEST) + 0.4 for bound in bounds)
    require(is_saturated, f"the rounded floats are in [{bounds[0]:g}, {bounds[1]:g}], which the cast may not hold")
    return steps


@rule("cast", required_type=_is_int16)
def drop_int16_round_trip(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `cast` of rounded, saturated floats to int16 and back is dropped, also around data movement."""
    source, result = type_of(op.operands[0]), type_of(op.result)
    require(_is_int16(source) and result.element == "f32", f"the cast is from {source.element} to {result.element}")

    def get_operands(value: ir.Value) -> list[ir.Value]:
        producer = get_producer(value)
        operands = get_data_operands(producer) if producer is not None and is_data_movement(producer) else []
        return operands if all(type_of(operand)[1:] == source[1:] for operand in operands) else []

    def rebuild(producer: ir.Operation, converted: dict[ir.Value, ir.Value]) -> list[ir.Value]:
        operands = [converted.get(value, value) for value in producer.operands]
        results = [tensor.with_dtype("f32") for tensor in result_types(producer)]
        return build.ops(get_op_name(producer), operands, results, **get_op_attributes(producer))

    return rebuild_backward_slice(op.operands[0], get_operands, _require_rounded_steps, rebuild)
