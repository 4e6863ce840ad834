"""Computing quantized ops in float."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.builder import get_op_attributes
from tac.ir.constants import dequantize_array, get_constant_array
from tac.ir.data_movement import is_data_movement
from tac.ir.identity import OpSet
from tac.ir.ops import get_op_name, get_producer, has_side_effects
from tac.ir.types import operand_types, result_types, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, rule

CONVERSIONS = ("tfl.quantize", "tfl.dequantize")


@rule("gelu", "l2_normalization", "leaky_relu", "log_softmax", "prelu", "softmax", "arg_min", "topk_v2")
def unquantize_activation(op: ir.Operation, build: Rewriter) -> Replacement:
    """A quantized activation or ranking is done in f32, which keeps its result within one quantization step."""
    element = type_of(op.operands[0]).element
    require(element in ("qi8", "qui8"), f"operand 0 is {element}, not qi8 or qui8")
    return build_in_float(op, build)


@rule("*", required_type=lambda tensor: tensor.quantization)
def compute_in_float(op: ir.Operation, build: Rewriter) -> Replacement:
    """A quantized op becomes `dequantize`, the f32 op and `quantize`. Approximate."""
    name, operands = get_op_name(op), operand_types(op)
    require(any(tensor.element in ("qi8", "qui8") for tensor in operands), "no operand is qi8 or qui8")
    require(name not in CONVERSIONS, f"{name} is a conversion")
    require(not has_side_effects(op) and not len(op.regions), f"{name} has side effects or regions")
    require(all(tensor.element != "f32" for tensor in operands), "an operand is f32 already")
    require(
        all(tensor.quantization.scales for tensor in operands if tensor.quantization),
        "an operand is quantized blockwise",
    )
    build.approximate("float arithmetic rounds differently")
    return build_in_float(op, build)


def build_in_float(op: ir.Operation, build: Rewriter) -> list[ir.Value]:
    results = result_types(op)
    attributes = {name: value for name, value in get_op_attributes(op).items() if name != "quantized_bias_type"}
    values = build.ops(
        get_op_name(op),
        [convert_to_float(value, build) for value in op.operands],
        [tensor.with_dtype("f32") if tensor.quantization else tensor for tensor in results],
        **attributes,
    )
    return [build.quantize(value, tensor) for value, tensor in zip(values, results, strict=True)]


def convert_to_float(value: ir.Value, build: Rewriter) -> ir.Value:
    tensor = type_of(value)
    if not tensor.quantization:
        return value
    if tensor.element_bits <= 16:
        return build.dequantize(value)
    stored = get_constant_array(value)  # `dequantize` does not take a bias's wide integers.
    if stored is None:
        raise MatchFailure(f"an operand of type {tensor.element} is not constant")
    return build.constant(dequantize_array(stored, tensor))


@rule("dequantize", operand_producers={0: ("quantize",)})
def drop_exact_round_trip(op: ir.Operation, _: Rewriter) -> Replacement:
    """`dequantize(quantize(x))` becomes `x`, where `x` only rearranges values of that quantized type.

    Anywhere else the pair stays: its clamp may be all that is left of an activation.
    """
    quantize = op.operands[0].owner
    element = type_of(op.operands[0])[1:]
    pending, visited = [quantize.operands[0]], OpSet()
    while pending:
        source = get_producer(pending.pop())
        if source is None or type_of(source.results[0]).element != "f32":
            raise MatchFailure("the quantize rounds and clamps values that were computed in f32")
        if get_op_name(source) == "tfl.dequantize":
            require(type_of(source.operands[0])[1:] == element, "the quantize changes the quantization parameters")
        elif source not in visited:
            require(is_data_movement(source), "the quantize rounds and clamps values that were computed in f32")
            visited.add(source)
            pending += [value for value in source.operands if type_of(value).element == "f32"]
    return list(quantize.operands)
