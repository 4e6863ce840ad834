"""Removing QDQ regions, for devices that have no floats and no booleans."""

from __future__ import annotations

import math

import numpy as np

from tac.bindings import ir
from tac.ir.builder import get_op_attributes
from tac.ir.constants import NUMPY_DTYPES, get_constant_array
from tac.ir.data_movement import DATA_MOVEMENT_OPS, get_data_operands, has_fused_activation, is_data_movement
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users
from tac.ir.types import Quantization, TensorType, shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, require_static, require_static_shape, rule
from tac.rewrites.traversal import rebuild_backward_slice
from tac.support.arrays import Array

_SELECT_OPS = ("tfl.select", "tfl.select_v2")
_EXTREMUM_OPS = ("tfl.maximum", "tfl.minimum", "tfl.reduce_max", "tfl.reduce_min", "tfl.max_pool_2d")
_RESCALING_OPS = tuple(
    f"tfl.{name}"
    for name in "abs add div elu exp gelu hard_swish leaky_relu mean mul neg relu relu6 square sub sum".split()
)
"""Each has an int8 form that takes different input and output scales, and rounds only once."""

_MAX_KERNEL_STEPS = 2**15 - 256
"""The int8 kernels narrow a result to int16 and then add the zero point, so a larger result wraps around."""
_MAX_QUANTIZE_STEPS = 2**31 - 256
"""Likewise for `quantize`, which converts to int32."""


def _get_quantized_source(value: ir.Value) -> ir.Value | None:
    """The per-tensor int8 value that `value` is dequantized from."""
    op = get_producer(value)
    if op is None or get_op_name(op) != "tfl.dequantize":
        return None
    tensor = type_of(op.operands[0])
    is_int8 = tensor.dtype == "i8" and tensor.quantization and tensor.quantization.is_per_tensor
    return op.operands[0] if is_int8 else None


def _require_int8_result(quantize: ir.Operation) -> TensorType:
    source, result = type_of(quantize.operands[0]), type_of(quantize.result)
    require(
        (source.element, result.element) == ("f32", "qi8"),
        f"the quantize is from {source.element} to {result.element}, not from f32 to qi8",
    )
    require(result.quantization and result.quantization.is_per_tensor, "the result is quantized per axis")
    require(_get_scale(result) > 0, f"the result has scale {_get_scale(result)}")
    return result


def _get_scale(tensor: TensorType) -> float:
    return tensor.quantization.scales[0] if tensor.quantization else 1.0


def _get_real_range(tensor: TensorType) -> tuple[float, float]:
    """The lowest and highest real numbers of a per-tensor int8 type."""
    zero_point = tensor.quantization.zero_points[0] if tensor.quantization else 0
    return (-128 - zero_point) * _get_scale(tensor), (127 - zero_point) * _get_scale(tensor)


def _get_max_magnitude(operand: TensorType | Array) -> float:
    return float(np.abs(_get_real_range(operand) if isinstance(operand, TensorType) else operand).max(initial=0))


def _require_steps(magnitude: float, result: TensorType, max_steps: int) -> None:
    steps = magnitude / _get_scale(result)
    require(steps <= max_steps, f"a value can reach {steps:.3g} steps of the result; the kernel holds {max_steps}")


@rule("quantize")
def quantize_earlier(op: ir.Operation, build: Rewriter) -> Replacement:
    """`quantize` moves in front of the data movement, extrema and selects that feed it, where it meets `dequantize`."""
    result = _require_int8_result(op)
    # `quantize` wraps around on huge values, so it commutes with an extremum only if the operands are bounded.
    is_bounded: dict[ir.Value, bool] = {}

    def get_operands(value: ir.Value) -> list[ir.Value]:
        producer = get_producer(value)
        if producer is None or len(producer.results) != 1 or has_fused_activation(producer):
            return []
        is_selection = get_op_name(producer) in (*DATA_MOVEMENT_OPS, *_SELECT_OPS, *_EXTREMUM_OPS)
        return get_data_operands(producer) if is_selection else []

    def quantize_leaf(value: ir.Value) -> ir.Value:
        source, array = _get_quantized_source(value), get_constant_array(value)
        is_bounded[value] = source is not None or (array is not None and not np.isnan(array).any())
        if source is not None:
            _require_steps(_get_max_magnitude(type_of(source)), result, _MAX_QUANTIZE_STEPS // 2)
        elif array is not None and is_bounded[value]:
            build.spend(array.size if len(get_users(value)) > 1 else 0)
            return _quantize_saturating(build, array, result)
        return build.quantize(value if source is None else source, result)

    def rebuild(producer: ir.Operation, quantized: dict[ir.Value, ir.Value]) -> list[ir.Value]:
        data_operands, name = get_data_operands(producer), get_op_name(producer)
        is_bounded[producer.result] = all(is_bounded[value] for value in data_operands)
        require(is_bounded[producer.result] or name not in _EXTREMUM_OPS, f"an operand of {name} is unbounded f32")
        for array in map(get_constant_array, data_operands):
            if array is not None:
                _require_no_quantize_wraparound(name, array, result)
        operands = [quantized[value] if value in data_operands else value for value in producer.operands]
        return [build.like(producer, operands, result._replace(shape=type_of(producer.result).shape))]

    value = op.operands[0]
    require(
        _get_quantized_source(value) is not None or get_operands(value),
        "the producer of operand 0 is not an int8 dequantize, data movement, an extremum or a select",
    )
    return rebuild_backward_slice(value, get_operands, quantize_leaf, rebuild)


def _require_no_quantize_wraparound(op_name: str, constant: Array, result: TensorType) -> None:
    """LiteRT's `quantize` kernels disagree on a value that overflows int32, so `op_name` must not return one.

    They agree on a negative value if the zero point is not negative.
    """
    assert result.quantization is not None
    if op_name != "tfl.minimum":
        _require_steps(float(constant.max(initial=0)), result, _MAX_QUANTIZE_STEPS)
    if op_name != "tfl.maximum" and result.quantization.zero_points[0] < 0:
        _require_steps(-float(constant.min(initial=0)), result, _MAX_QUANTIZE_STEPS)


def _quantize_saturating(build: Rewriter, array: Array, like: TensorType) -> ir.Value:
    assert like.quantization is not None
    steps = np.clip(array.astype(np.float64) / _get_scale(like), -256, 256)
    stored = np.trunc(steps + np.copysign(0.5, steps)) + like.quantization.zero_points[0]
    return build.constant(np.asarray(np.clip(stored, -128, 127), np.int8), like.quantization)


@rule(*sorted(DATA_MOVEMENT_OPS))
def dequantize_later(op: ir.Operation, build: Rewriter) -> Replacement:
    """Data movement on dequantized values of one scale is done before they are dequantized."""
    data_operands = get_data_operands(op)
    require(is_data_movement(op), f"{get_op_name(op)} has a fused activation")
    sources = {value: source for value in data_operands if (source := _get_quantized_source(value)) is not None}
    require(len(sources) == len(set(data_operands)), "a data operand is not dequantized from per-tensor int8")
    require(len({type_of(source)[1:] for source in sources.values()}) == 1, "the data operands differ in quantization")
    results = [type_of(sources[data_operands[0]])._replace(shape=type_of(value).shape) for value in op.results]
    operands = [sources.get(value, value) for value in op.operands]
    return [build.dequantize(value) for value in build.ops(get_op_name(op), operands, results, **get_op_attributes(op))]


@rule("quantize", operand_producers={0: _RESCALING_OPS})
def close_float_island(op: ir.Operation, build: Rewriter) -> Replacement:
    """`dequantize`, one f32 op and `quantize` become that op on int8.

    Its constants must lose under half a step, and its result must not overflow the int8 kernel.
    """
    result, float_op = _require_int8_result(op), op.operands[0].owner.operation
    name, attributes = get_op_name(float_op), get_op_attributes(float_op)
    is_reduction = name in ("tfl.mean", "tfl.sum")
    operands = [_get_int8_or_constant(value) for value in list(float_op.operands)[: 1 if is_reduction else 2]]
    if name in ("tfl.neg", "tfl.square"):  # The int8 kernel of `neg` ignores the zero point.
        operands.append(np.array(-1, np.float32) if name == "tfl.neg" else operands[0])
        name, attributes = "tfl.mul", {"fused_activation_function": "NONE"}
    elif name == "tfl.div":
        if isinstance(divisor := operands[1], ir.Value) or not divisor.all():
            raise MatchFailure("operand 1 of tfl.div is not a nonzero constant")
        name, operands[1] = "tfl.mul", 1 / divisor.astype(np.float64)
    int8_types = [type_of(operand) for operand in operands if isinstance(operand, ir.Value)]
    require(int8_types, f"every operand of {name} is constant")
    _require_steps(_bound_magnitude(name, float_op, operands), result, _MAX_QUANTIZE_STEPS)
    if name in ("tfl.add", "tfl.sub"):
        # Beyond this magnitude a constant saturates the result, whatever the other operand is.
        limit = _get_max_magnitude(int8_types[0]) + _get_max_magnitude(result)
        operands = [item if isinstance(item, ir.Value) else np.clip(item, -limit, limit) for item in operands]
    _require_steps(_bound_magnitude(name, float_op, operands), result, _MAX_KERNEL_STEPS)
    tolerance = _get_scale(result) / 2 / (255 * _get_scale(int8_types[0]) if name == "tfl.mul" else 1)
    values = [item if isinstance(item, ir.Value) else _quantize_symmetric(build, item, tolerance) for item in operands]
    return build.op(name, values + list(float_op.operands)[1:] * is_reduction, result, **attributes)


def _get_int8_or_constant(value: ir.Value) -> ir.Value | Array:
    if (source := _get_quantized_source(value)) is not None:
        return source
    if (array := get_constant_array(value)) is None:
        raise MatchFailure("an operand of the f32 op is neither constant nor dequantized from per-tensor int8")
    require(np.isfinite(array).all(), "a constant operand of the f32 op is not finite")
    return array


def _bound_magnitude(name: str, float_op: ir.Operation, operands: list[ir.Value | Array]) -> float:
    """An upper bound on the magnitude of the result of the op `name`, before any activation."""
    magnitudes = [_get_max_magnitude(type_of(item) if isinstance(item, ir.Value) else item) for item in operands]
    if name == "tfl.mul":
        return math.prod(magnitudes)
    if name == "tfl.exp" and isinstance(operands[0], ir.Value):
        return math.exp(min(_get_real_range(type_of(operands[0]))[1], 100))
    if name == "tfl.sum":
        require_static(float_op.operands[0], float_op.result)
        return magnitudes[0] * math.prod(shape_of(float_op.operands[0])) / math.prod(shape_of(float_op.result))
    return sum(magnitudes) * max(abs(float(get_attribute(float_op, "alpha", 1))), 1)


def _quantize_symmetric(build: Rewriter, array: Array, tolerance: float) -> ir.Value:
    scale = float(np.float32(_get_max_magnitude(array) / 127)) or 1.0
    stored = np.round(array / scale)
    if np.abs(stored * scale - array).max(initial=0) > tolerance:
        build.approximate("a constant operand would be rounded to 8 bits")
    return build.constant(np.asarray(stored, np.int8), Quantization.of([scale], [0]))


@rule("select", "select_v2")
def select_by_extremes(op: ir.Operation, build: Rewriter) -> Replacement:
    """A quantized select becomes `max(min(a, m), min(b, ~m))`, where `m` is the highest or the lowest value."""
    (condition, *branches), result = op.operands, type_of(op.result)
    require_static(*op.operands)
    require(result.element in ("qi8", "qui8"), f"the result is {result.element}, not qi8 or qui8")
    require(all(type_of(value)[1:] == result[1:] for value in branches), "the branches differ in quantization")
    require(
        get_op_name(op) == "tfl.select_v2" or shape_of(condition) in ((), result.shape),
        f"operand 0 has shape {list(shape_of(condition))}, so it selects rows",
    )
    limits, condition_array = np.iinfo(NUMPY_DTYPES[result.dtype]), get_constant_array(condition)
    if condition_array is not None:
        build.spend(2 * condition_array.size)
        arrays = [np.where(side, limits.max, limits.min) for side in (condition_array, ~condition_array)]
        masks = [build.constant(np.asarray(array, limits.dtype), result.quantization) for array in arrays]
    else:
        require(
            4 * math.prod(shape_of(condition)) <= math.prod(shape_of(op.result)),
            "operand 0 has over a quarter of the result's elements, so the masks would cost as much as the select",
        )
        masks = _build_saturated_masks(build, condition, result)
    masked = [build.binary("minimum", value, mask) for value, mask in zip(branches, masks, strict=True)]
    return build.broadcast(build.binary("maximum", *masked), require_static_shape(op.result))


def _build_saturated_masks(build: Rewriter, condition: ir.Value, like: TensorType) -> list[ir.Value]:
    """The two masks of a non-constant `condition`: -0.5 or 0.5, times a factor that saturates the type `like`."""
    require(like.dtype == "i8", f"the result is {like.element}; a non-constant condition needs qi8")
    sign_type = TensorType(shape_of(condition), "i8", Quantization.of([0.5], [0]))
    sign = build.binary("sub", build.quantize(build.cast(condition, "f32"), sign_type), 0.5)
    quantization = Quantization.of([_get_scale(like) * 8], [0])
    factors = [build.constant(np.array(stored, np.int8), quantization) for stored in (127, -127)]
    mask_type = like.with_shape(shape_of(condition))
    return [build.op("mul", [sign, factor], mask_type, fused_activation_function="NONE") for factor in factors]
