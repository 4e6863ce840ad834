"""The lowest operator version that can run an op, as LiteRT's `op_version.cc` defines it.

Runtimes and accelerators reject versions that they do not know.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from tac.bindings import cache_ir, ir
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import TensorType, from_mlir

VERSION_ATTRIBUTE = "tfl.op_version"
"""The version that an op had in its file, when above 1."""

_BY_DTYPES: dict[str, dict[str, int]] = {
    "abs": {"i8|ui8": 2, "i16": 3, "i32": 5},
    "add": {"i8": 2, "i16": 3, "i64": 4, "f16": 6},
    "arg_max arg_min": {"i8": 2, "i1": 3},
    "average_pool_2d greater_equal less logistic max_pool_2d mean mirror_pad reduce_max reduce_min relu6 rsqrt tanh": {
        "i8": 2,
        "i16": 3,
    },
    "basic_lstm": {"*": 2},
    "batch_matmul": {"i8": 2, "i16": 3, "* i2|i4|ui4": 5, "i8 -> f16|f32": 6},
    "batch_to_space_nd maximum minimum resize_bilinear resize_nearest_neighbor space_to_batch_nd": {"i8": 2, "i16": 4},
    "bidirectional_sequence_lstm bidirectional_sequence_rnn rnn unidirectional_sequence_rnn": {"* i8 -> f32": 2},
    "broadcast_to": {"*": 2, "i8|i16": 3, "f8": 4, "f16": 5},
    "cast": {
        f"{side}{dtypes}": version
        for dtypes, version in {"ui32": 2, "i8": 3, "ui16": 4, "f16|f64": 5, "bf16": 7, "i2|ui4": 8, "f8": 9}.items()
        for side in ("", "-> ")
    }
    | {"i4 -> f32": 6, "i2|i4|ui4 -> i1|i8|ui8|i16|ui16|i32|ui32|i64|ui64|f16|bf16|f64": 10},
    "concatenation": {"i8": 2, "i16": 3, "ui32": 4, "i4": 5, "f16": 6, "f8": 7},
    "conv_2d": {"f32 i8": 2, "i8 i8": 3, "i16 i8": 4, "i8 i4": 7, "i16 i8 i32": 8},
    "cos sin": {"f16": 2},
    "depth_to_space l2_normalization less_equal log_softmax space_to_depth squared_difference": {"i8": 2},
    "depthwise_conv_2d": {"i8 i8": 3, "f32 i8": 4, "i16 i8": 5, "i8 i4": 7},
    "dequantize": {"i8": 2, "i16|f16": 3, "i4": 6, "i2": 7, "ui4": 8, "f8": 9},
    "dynamic_update_slice": {"* * i64": 2, "f16": 3, "i16": 4, "i4": 5, "bf16": 6},
    "embedding_lookup": {"* i4": 4, "* i2": 5},
    "equal": {"i8": 2, "string": 3, "i16": 5},
    "exp floor_mod log reduce_prod sqrt": {"i8|i16": 2},
    "fill": {"* i1|string": 2, "* i8|i16": 3, "* f16": 4, "* f8": 5},
    "floor_div": {"f32": 2, "i8|i16": 3},
    "fully_connected": {
        "f32 i8": 3,
        "i8 i8": 4,
        "i16 i8|i16": 7,
        "i8 i4": 10,
        "i16 i8 i32": 11,
        "i16 i4": 13,
        "* i2": 14,
        "i8 -> f16|f32": 18,
    },
    "gather": {"i8": 2, "i1": 3, "i16": 4, "* i16": 6, "i4": 7, "f8": 8},
    "gather_nd": {"string": 2, "i16": 3, "* i16": 4, "i1": 5, "f8": 6},
    "gelu": {"i8|ui8": 2, "f16": 3},
    "greater sum": {"i8": 2, "f16": 3},
    "leaky_relu": {"i16": 2},
    "lstm": {"f32 * i8": 3, "i16 * i8": 5},
    "mul": {"i8": 2, "i16": 4, "i64": 5, "complex<f32>": 6, "ui32": 7, "f16": 8},
    "not_equal": {"i8": 2, "string": 3, "i16": 4},
    "pack": {"i8": 2, "i16": 3, "ui32": 4, "f8": 5},
    "pad padv2": {"i8": 2, "i16": 3, "i1": 5, "f8": 6},
    "quantize": {"-> i16": 2, "i4": 4, "-> i4": 4, "ui4": 5, "-> ui4": 5, "i8|ui8 -> i16": 6},
    "range": {"i64": 2},
    "relu": {"i8|ui8": 2, "i16": 3},
    "reverse_v2": {"i1": 2, "i8": 3, "f8": 4},
    "select": {"i8": 2, "ui32": 4},
    "select_v2": {"* ui32": 2},
    "sign": {"i32": 2},
    "slice": {"i8": 2, "string": 3, "i16": 4, "ui32": 6, "i4": 7, "f16": 8},
    "softmax": {"i8": 2, "i16": 3, "f16": 4},
    "sparse_to_dense": {"* * i64": 2, "* * i8|ui8": 3},
    "split": {"* i8": 2, "* i32": 3, "* i16": 4, "* f8": 5},
    "split_v": {"i8": 2, "f8": 3},
    "squeeze": {"string": 2},
    "strided_slice": {"i8": 2, "i1": 3, "string": 5, "ui32": 7},
    "sub": {"i8": 2, "i64": 4, "i16": 5},
    "svdf": {"f32 i8": 2, "i8": 3},
    "tile": {"string": 2, "i8": 3},
    "topk_v2": {"i8": 2, "i16": 3, "* i16": 3, "-> * i16": 3},
    "transpose": {"i8": 2, "i1": 3, "i16": 5, "i4": 7, "bf16": 8, "f16": 9},
    "transpose_conv": {"* i8": 2, "* i8 i16": 3, "* * * f16|f32|i32|i64": 3, "* i8 i16 i32": 5},
    "unidirectional_sequence_lstm": {"f32 * i8": 2, "i16 * i8": 5},
    "unpack": {"i8|ui8": 2, "i1": 3, "i16": 4, "f16|bf16": 5, "f8": 6},
    "where": {"f32|i8|ui8|i32|ui32|i64": 2},
}
"""A pattern lists the dtypes of the leading operands, then `->` and those of the results. `*` matches any dtype."""

_BY_UNQUANTIZED_INT16 = {"abs": 4, "add": 5, "mul": 7}
_BY_MINIMUM_RANK = {"pad": {5: 4}, "padv2": {5: 4}, "select": {5: 3}, "slice": {5: 5}, "strided_slice": {5: 4}}
_BY_MINIMUM_RANK |= {"transpose": {5: 4, 6: 6, 7: 8}}
_BY_BROADCAST_ABOVE_RANK_4 = {"div": 2, "maximum": 3, "minimum": 3, "sub": 3}
_BY_RANK_3 = {"batch_to_space_nd": 3, "space_to_batch_nd": 3, "svdf": 5}
_BY_ATTRIBUTE = {
    "fake_quant": {"narrow_range": 2},
    "fully_connected": {"keep_num_dims": 5, "quant_spec": 15},
    "gather": {"batch_dims": 5},
    "resize_bilinear": {"half_pixel_centers": 3},
    "resize_nearest_neighbor": {"align_corners": 3, "half_pixel_centers": 3},
    "strided_slice": {"ellipsis_mask": 6, "new_axis_mask": 6, "offset": 8},
    "unidirectional_sequence_lstm": {"diagonal_recurrent_tensors": 4},
}
"""Attributes that count when they are true or nonzero."""

# The next two are for float inputs with quantized weights.
_BY_ASYMMETRIC_INPUTS = {"batch_matmul": 4, "fully_connected": 9, "lstm": 4, "svdf": 4, "rnn": 3}
_BY_ASYMMETRIC_INPUTS |= {
    f"{direction}directional_sequence_{cell}": 3 for direction in ("uni", "bi") for cell in ("lstm", "rnn")
}
_BY_PER_AXIS_WEIGHTS = {"conv_2d": 5, "depthwise_conv_2d": 6, "embedding_lookup": 4, "fully_connected": 12}

_BY_BLOCKWISE_WEIGHTS = {"batch_matmul": 5, "dequantize": 10, "embedding_lookup": 6, "fully_connected": 16}
_BY_INT16_BIAS_TYPE = {"conv_2d": 8, "fully_connected": 11, "transpose_conv": 5}


def get_op_version(op: ir.Operation) -> int:
    """The version that the op will have in a file."""
    return int(get_attribute(op, VERSION_ATTRIBUTE) or compute_minimum_version(op))


def compute_minimum_version(op: ir.Operation) -> int:
    name, types = get_op_name(op).removeprefix("tfl."), [value.type for value in op.operands]
    if not types or not len(op.results):
        return 1
    version, operands, result = _match_types(name, len(types), *types, *op.results.types)
    return max(
        1, version, *_get_attribute_requirements(op, name), *_get_quantization_requirements(op, name, operands, result)
    )


@cache_ir
def _match_types(name: str, operand_count: int, *types: ir.Type) -> tuple[int, Sequence[TensorType], TensorType]:
    """The version that the element types and shapes need, the operand types, and the first result type."""
    tensors = [from_mlir(item) for item in types]
    operands, results = tensors[:operand_count], tensors[operand_count:]
    version = _match_dtypes(name, tuple(item.dtype for item in operands), tuple(item.dtype for item in results))
    return max((version, *_get_shape_requirements(name, operands))), operands, results[0]


@functools.lru_cache(maxsize=1024)
def _match_dtypes(name: str, operand_dtypes: tuple[str, ...], result_dtypes: tuple[str, ...]) -> int:
    def is_match(pattern: str, dtypes: Sequence[str]) -> bool:
        families = ["string" if "string" in dtype else "f8" if dtype.startswith("f8") else dtype for dtype in dtypes]
        terms = pattern.split()
        return len(terms) <= len(dtypes) and all(
            term == "*" or family in term.split("|") for term, family in zip(terms, families, strict=False)
        )

    patterns = next((patterns for names, patterns in _BY_DTYPES.items() if name in names.split()), {})
    return max(
        (
            version
            for pattern, version in patterns.items()
            if all(map(is_match, pattern.split("->"), (operand_dtypes, result_dtypes)))
        ),
        default=1,
    )


def _get_shape_requirements(name: str, operands: Sequence[TensorType]) -> Iterator[int]:
    rank, shapes = max(operand.rank for operand in operands), [operand.shape for operand in operands]
    yield from (version for minimum_rank, version in _BY_MINIMUM_RANK.get(name, {}).items() if rank >= minimum_rank)
    if rank > 4 and len(set(shapes)) > 1:
        yield _BY_BROADCAST_ABOVE_RANK_4.get(name, 1)
    if operands[0].rank == 3:
        yield _BY_RANK_3.get(name, 1)
    if name == "conv_2d" and len(shapes) > 1 and shapes[0] and shapes[1] and shapes[0][-1] > shapes[1][-1]:
        yield 6  # Grouped.


def _get_attribute_requirements(op: ir.Operation, name: str) -> Iterator[int]:
    for attribute, version in _BY_ATTRIBUTE.get(name, {}).items():
        if get_attribute(op, attribute):
            yield version
    if name == "depthwise_conv_2d" and any(get_attribute(op, f"dilation_{axis}_factor", 1) != 1 for axis in "hw"):
        yield 2
    elif name == "transpose_conv" and get_attribute(op, "fused_activation_function", "NONE") != "NONE":
        yield 4
    elif name == "fully_connected" and get_attribute(op, "weights_format", "DEFAULT") != "DEFAULT":
        yield 2
    if name == "fully_connected" and (weights := _get_operand_producer(op, 1)) and "s_param" in weights.attributes:
        yield 8  # Sparse weights.


def _get_quantization_requirements(
    op: ir.Operation, name: str, operands: Sequence[TensorType], result: TensorType
) -> Iterator[int]:
    data = operands[0]
    if data.element == "i16":
        yield _BY_UNQUANTIZED_INT16.get(name, 1)
    if not result.quantization and not any(operand.quantization for operand in operands):
        return
    weights = _get_operand_producer(op, 0 if name == "dequantize" else 1)
    if name in _BY_BLOCKWISE_WEIGHTS and weights is not None and get_attribute(weights, "block_shape"):
        yield 17 if name == "fully_connected" and not data.quantization else _BY_BLOCKWISE_WEIGHTS[name]
    if not data.quantization and len(operands) > 1:
        if get_attribute(op, "asymmetric_quantize_inputs"):
            yield _BY_ASYMMETRIC_INPUTS.get(name, 1)
        if _is_per_axis(operands[1]):
            yield _BY_PER_AXIS_WEIGHTS.get(name, 1)
    if result.dtype == "i16" and get_attribute(op, "quantized_bias_type") not in (None, 0, "FLOAT32"):
        yield _BY_INT16_BIAS_TYPE.get(name, 1)
    if name == "quantize" and _is_per_axis(result):
        yield 3
    elif name == "dequantize" and data.dtype == "i8" and _is_per_axis(data):
        yield 5
    elif name == "mul" and len(operands) == 2:
        scales = [scale for item in (*operands, result) if item.quantization for scale in item.quantization.scales[:1]]
        if len(scales) == 3 and scales[0] * scales[1] >= scales[2]:
            yield 3


def _is_per_axis(tensor: TensorType) -> bool:
    return tensor.quantization is not None and not tensor.quantization.is_per_tensor


def _get_operand_producer(op: ir.Operation, index: int) -> ir.Operation | None:
    return get_producer(op.operands[index]) if index < len(op.operands) else None
