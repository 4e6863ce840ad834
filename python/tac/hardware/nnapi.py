"""LiteRT's NNAPI delegate at feature level 7, from its source. No device has checked this table."""

from __future__ import annotations

from collections.abc import Iterator

from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.rewriter.limits import TargetLimits
from tac.rewrites import arithmetic, broadcasting, convolution, library, reductions
from tac.target.checks import (
    check_integer_activation,
    check_no_int64_operands,
    check_not_hybrid,
    check_runtime_quantization,
    find_dynamic_result,
    reject_batch_broadcast,
    require_attribute,
    require_min_rank,
)
from tac.target.cost_parameters import CostParameters
from tac.target.legality import Unsupported
from tac.target.op_info import OpInfo
from tac.target.table import OpSupport, OpTable, TableHardware, expand_op_names, reject_element_type

_FLOAT = frozenset({"f32"})
_FLOAT_OR_QUANTIZED = _FLOAT | {"qi8", "qui8"}
_FLOAT_QUANTIZED_OR_I32 = _FLOAT_OR_QUANTIZED | {"i32"}
_SECOND, _REST = (1,), (1, 2, 3)
_MAX_QUANTIZED_WINDOW = 256


def _check_operand_types(info: OpInfo) -> Iterator[str]:
    for index, tensor in enumerate(info.operands):
        if info.has_operand(index) and not tensor.is_static:
            template = "operand {index} has a dynamic shape; {device} requires static shapes"
            yield info.reject("dynamic_shape", template, index=index)
    if info.name not in ("arg_max", "arg_min", "fill"):
        yield from check_no_int64_operands(info)


def _check_no_runtime_scalar(info: OpInfo) -> Iterator[str]:
    for index in info.runtime_operands:
        yield from require_min_rank(index, 1)(info)


def _check_bias(info: OpInfo) -> Iterator[str]:
    if not info.has_operand(2):
        yield info.reject("missing_bias", "{op} has no bias, which {device} requires")


def _check_no_scalar_result(info: OpInfo) -> Iterator[str]:
    if not info.result.rank:
        yield info.reject("scalar_result", "result 0 has rank 0; {device} requires at least rank 1")


def _check_average_pool(info: OpInfo) -> Iterator[str]:
    size = info.get_attribute("filter_height") * info.get_attribute("filter_width")
    if info.input.quantization and size > _MAX_QUANTIZED_WINDOW:
        template = "the window has {size} elements; {device} supports at most {limit} on quantized tensors"
        yield info.reject("window_size", template, size=size, limit=_MAX_QUANTIZED_WINDOW)


def _check_batch_matmul(info: OpInfo) -> Iterator[str]:
    if info.get_shape(0)[:-2] != info.get_shape(1)[:-2]:
        yield reject_batch_broadcast(info)
    if info.input.dtype != info.operands[1].dtype:
        template = "the operands have element types {left} and {right}; {device} requires equal types"
        yield info.reject("mixed_element_types", template, left=info.input.element, right=info.operands[1].element)


def _check_unpack(info: OpInfo) -> Iterator[str]:
    axis = info.get_attribute("axis")
    if info.input.rank < 2 or axis in (-1, info.input.rank - 1):
        yield info.reject("axis", "axis {axis} is the last axis, which {device} cannot unpack", axis=axis)


def _check_not_empty(info: OpInfo) -> Iterator[str]:
    for tensor in (info.input, *info.results):
        if tensor.elements == 0:
            template = "a tensor has shape {shape}; {device} does not support empty tensors in {op}"
            yield info.reject("empty_tensor", template, shape=list(tensor.shape or ()))


def _check_batch_to_space(info: OpInfo) -> Iterator[str]:
    if (crops := info.get_ints(2)) != [0] * 4:
        yield info.reject("crops", "the crops are {crops}; {device} supports only [0, 0, 0, 0]", crops=crops)


def _check_float_table(info: OpInfo) -> Iterator[str]:
    if info.operands[1].element != "f32":
        yield reject_element_type(info, 1)


def _check_select(info: OpInfo) -> Iterator[str]:
    if info.operands[1].dtype == "i1":
        yield reject_element_type(info, 1)
    if info.get_shape(0) != info.get_shape(1):
        template = "the condition has shape {shape}; {device} requires the shape of operand 1"
        yield info.reject("select_broadcast", template, shape=list(info.get_shape(0)))


_check_no_activation = require_attribute("fused_activation_function", "NONE")

_OPS = {
    "abs cos elu exp floor local_response_normalization log log_softmax pow sin sqrt div l2_pool_2d": OpSupport(
        _FLOAT, 1
    ),
    "add mul squared_difference": OpSupport(_FLOAT_QUANTIZED_OR_I32, 2, checks=[check_integer_activation]),
    "sub": OpSupport(_FLOAT_QUANTIZED_OR_I32, 3, checks=[check_integer_activation]),
    "maximum minimum": OpSupport(_FLOAT_QUANTIZED_OR_I32, 3, checks=[_check_no_runtime_scalar]),
    "neg": OpSupport(_FLOAT | {"i32"}, 2),
    "logistic max_pool_2d relu relu6 relu_n1_to_1 tanh rsqrt softmax "
    "space_to_batch_nd space_to_depth strided_slice": OpSupport(_FLOAT_OR_QUANTIZED, 2),
    "depth_to_space hard_swish": OpSupport(_FLOAT_OR_QUANTIZED),
    "leaky_relu prelu": OpSupport(_FLOAT_OR_QUANTIZED, 1),
    "l2_normalization": OpSupport(_FLOAT_OR_QUANTIZED, 2, checks=[_check_no_activation]),
    "conv_2d": OpSupport(_FLOAT_OR_QUANTIZED, 5, checks=[_check_bias]),
    "depthwise_conv_2d": OpSupport(_FLOAT_OR_QUANTIZED, 3),
    "transpose_conv": OpSupport(_FLOAT_OR_QUANTIZED, 4, constant=(0, 1)),
    "fully_connected": OpSupport(_FLOAT_OR_QUANTIZED, 5),
    "batch_matmul": OpSupport(_FLOAT | {"i32", "qi8"}, 2, checks=[_check_batch_matmul], min_operands=2),
    "average_pool_2d": OpSupport(_FLOAT_OR_QUANTIZED, 2, checks=[_check_average_pool]),
    "mean": OpSupport(_FLOAT_OR_QUANTIZED, 2, checks=[_check_no_scalar_result]),
    "reduce_prod sum": OpSupport(_FLOAT, 1, checks=[_check_no_scalar_result]),
    "reduce_max reduce_min": OpSupport(_FLOAT_OR_QUANTIZED, 2),
    "reduce_any": OpSupport({"i1"}, 2, checks=[_check_no_scalar_result]),
    "arg_max arg_min": OpSupport(_FLOAT_QUANTIZED_OR_I32 | {"f16"}, 2),
    "topk_v2 transpose": OpSupport(_FLOAT_QUANTIZED_OR_I32, 2, constant=_SECOND),
    "expand_dims reshape squeeze": OpSupport(_FLOAT_QUANTIZED_OR_I32, 1, constant=_SECOND),
    "concatenation": OpSupport(_FLOAT_OR_QUANTIZED | {"f16"}, 2, checks=[_check_no_activation]),
    "pack slice": OpSupport(_FLOAT_QUANTIZED_OR_I32, 2),
    "unpack": OpSupport(_FLOAT_OR_QUANTIZED, 2, checks=[_check_unpack]),
    "split": OpSupport(_FLOAT_QUANTIZED_OR_I32, 3, constant=(0,)),
    "split_v": OpSupport(_FLOAT_QUANTIZED_OR_I32, 2, constant=_REST, checks=[_check_not_empty]),
    "gather": OpSupport(_FLOAT_QUANTIZED_OR_I32 | {"f16"}, 2, checks=[require_min_rank(1, 1)], min_operands=2),
    "fill tile": OpSupport(_FLOAT_QUANTIZED_OR_I32, 1),
    "pad padv2": OpSupport(_FLOAT_OR_QUANTIZED, 2, checks=[_check_not_empty]),
    "mirror_pad": OpSupport(_FLOAT_QUANTIZED_OR_I32, 2, checks=[_check_not_empty]),
    "reverse_v2": OpSupport(_FLOAT_QUANTIZED_OR_I32, 3),
    "resize_bilinear resize_nearest_neighbor": OpSupport(_FLOAT_OR_QUANTIZED, 3, constant=_SECOND),
    "batch_to_space_nd": OpSupport(_FLOAT_OR_QUANTIZED, 2, checks=[_check_batch_to_space], min_operands=3),
    "cast": OpSupport({"f32", "i32", "i8", "ui8"}, 1),
    " ".join(COMPARISONS): OpSupport(_FLOAT_QUANTIZED_OR_I32 | {"i1"}, 2),
    "logical_and logical_not logical_or": OpSupport({"i1"}, 1),
    "select": OpSupport(_FLOAT_QUANTIZED_OR_I32 | {"i1"}, 2, checks=[_check_select], min_operands=3),
    "quantize": OpSupport(_FLOAT_OR_QUANTIZED, 2),
    "dequantize": OpSupport(_FLOAT_OR_QUANTIZED | {"f16"}, 2),
    "densify": OpSupport(_FLOAT_OR_QUANTIZED | {"f16"}, constant=(0,)),
    "embedding_lookup": OpSupport(_FLOAT | {"i32"}, 1, checks=[_check_float_table], min_operands=2),
    "hashtable_lookup lsh_projection": OpSupport(_FLOAT | {"i32", "ui8"}, 1),
    "bidirectional_sequence_lstm rnn svdf unidirectional_sequence_rnn": OpSupport(_FLOAT, 1, checks=[check_not_hybrid]),
    "lstm": OpSupport(_FLOAT_OR_QUANTIZED | {"qi16"}, 3),
    "unidirectional_sequence_lstm": OpSupport(_FLOAT_OR_QUANTIZED | {"qi16"}, 2, checks=[check_not_hybrid]),
}


class Nnapi(TableHardware):
    name = "NNAPI"
    description = "Android's NNAPI delegate, which keeps three partitions (not checked on a device)"
    max_partitions = 3
    limits = TargetLimits(max_rank=4)
    accepts_fp16_weights = True
    cures = (
        *library.SIMPLIFYING,
        *library.FROM_STABLEHLO,
        *library.NARROWING,
        *library.REARRANGING,
        *library.ELEMENTWISE,
        arithmetic.square_to_mul,
        broadcasting.select_v2_to_select,
        *library.GATHERING,
        *library.REDUCING,
        reductions.mean_to_pool,
        convolution.add_zero_bias,
        *library.PRODUCTS,
        *library.IN_FLOAT,
    )
    # A mid-range phone's NPU, behind a driver in another process.
    cost_parameters = CostParameters(
        launch_us=5.0,
        multiply_adds_per_us=60_000,
        bytes_per_us=15_000,
        quantized_speedup=5.0,
        transfer_us=400.0,
        transfer_bytes_per_us=2_000,
    )
    table = OpTable(expand_op_names(_OPS), [_check_operand_types, check_runtime_quantization])

    def graph_refusal(self, function: ir.Operation) -> str | None:
        return find_dynamic_result(function, Unsupported)
