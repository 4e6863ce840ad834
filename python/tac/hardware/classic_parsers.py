"""The nodes that the classic GPU delegate selects (`tflite/delegates/gpu`), as built into mediapipe 0.10.21.

`tools/probe_mobile.py` checks this table against that build. Its known defects are an overlay: see `classic_defects`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tac.hardware.ml_drift import ML_DRIFT_TABLE
from tac.ir.builder import COMPARISONS
from tac.ir.ops import get_op_name, get_producer, get_users, is_compute_op
from tac.ir.types import type_of
from tac.target.checks import forbid_attribute, require_attribute, require_custom_op, require_min_rank
from tac.target.op_info import OpInfo
from tac.target.table import Check, OpSupport, OpTable, expand_op_names, reject_element_type
from tac.tflite.options import get_enum_member

_REAL = frozenset({"f32", "f16"})
_FLOAT = _REAL | {"i8", "ui8"}
"""The types that the delegate converts to floats."""
_FIRST, _SECOND, _REST = (0,), (1,), (1, 2, 3)
_CASTS = {("i1", "f16"), ("i1", "f32"), ("f16", "i1"), ("f32", "i1")}
_CASTS |= {(source, target) for source in ("f32", "i32") for target in ("f32", "i32")}
_CONDITION_USERS = ("tfl.cast", "tfl.select", "tfl.select_v2")
_CUSTOM_OPS = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D", "Resampler")


def _check_operand_pair(info: OpInfo) -> Iterator[str]:
    if len(info.operands) != 2:
        yield info.reject("operand_count", "{op} has {count} operands; {device} requires 2", count=len(info.operands))


def _check_runtime_operand(info: OpInfo) -> Iterator[str]:
    if not any(info.is_runtime):
        yield info.reject("constant_operand", "all operands are constants; {device} requires a non-constant tensor")


def _check_broadcast_ranks(info: OpInfo) -> Iterator[str]:
    """For `add` and `mul`."""
    short, long = sorted((info.get_shape(0), info.get_shape(1)), key=len)
    if len(short) in (0, 1, len(long)):
        return
    is_image = len(long) == 4 and long[0] == 1 and (len(short) == 3 or short == (1, 1))
    if not is_image and not (len(long) == 4 and short == (long[0], long[3])):
        template = "the operands have ranks {left} and {right}; {device} requires equal ranks"
        yield info.reject("broadcast_ranks", template, left=info.input.rank, right=info.operands[1].rank)


def _check_outer_product(info: OpInfo) -> Iterator[str]:
    left, right = info.get_shape(0), info.get_shape(1)
    if len(left) == len(right) and info.result.shape not in (left, right):
        template = "the operands have shapes {left} and {right}; {device} broadcasts only one of them in {op}"
        yield info.reject("outer_product", template, left=list(left), right=list(right))


def _check_depth_multiplier(info: OpInfo) -> Iterator[str]:
    if (multiplier := info.get_attribute("depth_multiplier")) != 1 and info.get_shape(0)[-1:] != (1,):
        template = "depth_multiplier is {multiplier}; {device} supports only 1, unless operand 0 has one channel"
        yield info.reject("depth_multiplier", template, multiplier=multiplier)


def _check_dequantize(info: OpInfo) -> Iterator[str]:
    if info.input.dtype == "i16":
        yield reject_element_type(info, 0)


def _check_comparison(info: OpInfo) -> Iterator[str]:
    yield from (
        reject_element_type(info, index) for index, tensor in info.runtime_operands.items() if tensor.dtype == "i1"
    )
    users = list(filter(is_compute_op, get_users(info.op.result)))
    if len(users) != 1 or get_op_name(users[0]) not in _CONDITION_USERS or type_of(users[0].result).dtype not in _REAL:
        template = "result 0 has {count} users; {device} requires one, a cast or select with a float result"
        yield info.reject("comparison_user", template, count=len(users))


def _check_cast(info: OpInfo) -> Iterator[str]:
    if (info.input.dtype, info.result.dtype) not in _CASTS:
        template = "{device} does not support a cast from {source} to {target}"
        yield info.reject("element_type", template, source=info.input.element, target=info.result.element)
    if info.input.dtype == "i1":
        values = info.op.operands[0], info.op.result
        if get_producer(values[0]) is None or any(sum(map(is_compute_op, get_users(item))) != 1 for item in values):
            template = "{device} casts booleans only if an op computes them, and operand and result have one user each"
            yield info.reject("boolean_cast_users", template)


def _check_select(info: OpInfo) -> Iterator[str]:
    shape = info.result.shape or ()
    if info.result.dtype == "i1":
        yield reject_element_type(info, 0, "result")
    dimensions = zip(reversed(info.get_shape(0)), reversed(shape), strict=False)
    if any(size not in (1, expected) for size, expected in dimensions):
        template = "the condition has shape {shape}; {device} requires one that broadcasts to the result's"
        yield info.reject("select_broadcast", template, shape=list(info.get_shape(0)))
    for index in (1, 2):
        if info.get_shape(index) not in ((), (1,), shape):
            template = "operand {index} has shape {shape}; {device} requires a scalar or the result's shape"
            yield info.reject("select_broadcast", template, index=index, shape=list(info.get_shape(index)))
        if info.is_runtime[index] and info.operands[index].rank == 2:
            template = "operand {index} has rank 2, which {device} supports only for a constant"
            yield info.reject("select_rank", template, index=index)


def _check_float_result(info: OpInfo) -> Iterator[str]:
    if info.result.dtype not in _FLOAT:
        yield reject_element_type(info, 0, "result")


def _check_one_hot(info: OpInfo) -> Iterator[str]:
    shape = info.get_shape(0)
    if math.prod(shape[len(shape) > 3 : -1]) != 1:
        template = "the indices have shape {shape}; {device} requires 1 in all dimensions but the last"
        yield info.reject("indices_shape", template, shape=list(shape))
    if info.result.dtype != "f32":
        yield reject_element_type(info, 0, "result")


def _check_mirror_pad(info: OpInfo) -> Iterator[str]:
    if (mode := get_enum_member(info.get_attribute("mode"))) != "REFLECT":
        yield info.reject("mirror_pad_mode", "mode is {mode}; {device} supports only REFLECT", mode=mode)


def _check_runtime_operand_count(info: OpInfo) -> Iterator[str]:
    if not 1 <= (count := sum(info.is_runtime)) <= 2:
        yield info.reject("operand_count", "{count} operands are not constants; {device} requires 1 or 2", count=count)


def _get_shared_checks(op_name: str) -> Sequence[Check]:
    """ML Drift descends from this delegate, and has kept some of its parsers."""
    return ML_DRIFT_TABLE.ops[op_name].checks


_AXIS_CHECKS = _get_shared_checks("mean")
_BINARY_CHECKS = (_check_operand_pair, _check_runtime_operand)
_FROM_RANK_3 = require_min_rank(0, 3)
_PLAIN_SLICE_CHECKS = [require_attribute(f"{name}_mask", 0) for name in ("ellipsis", "new_axis", "shrink_axis")]

_OPS = {
    "abs cos elu exp floor gelu log logistic neg rsqrt sign sin sqrt square tanh": OpSupport(_FLOAT, 2, _FIRST),
    "leaky_relu relu relu6 relu_n1_to_1": OpSupport(_FLOAT, 2),
    "hard_swish": OpSupport(_FLOAT, None, _FIRST),
    "prelu": OpSupport(_FLOAT, 1, min_operands=2),
    "add": OpSupport(_FLOAT, 2, checks=[_check_broadcast_ranks], min_operands=2),
    "mul": OpSupport(_FLOAT, 3, checks=[_check_broadcast_ranks, _check_outer_product], min_operands=2),
    "add_n": OpSupport(_FLOAT, 2, checks=[_check_operand_pair]),
    "div floor_div floor_mod maximum minimum pow squared_difference sub": OpSupport(_FLOAT, 2, checks=_BINARY_CHECKS),
    " ".join(COMPARISONS): OpSupport(_FLOAT | {"i1"}, 2, checks=[*_BINARY_CHECKS, _check_comparison]),
    "logical_and": OpSupport({"i1"}, 2, checks=_BINARY_CHECKS),
    "select select_v2": OpSupport(_REAL | {"i1"}, 1, checks=[_check_select], min_operands=3),
    "cast": OpSupport(_REAL | {"i1", "i32"}, None, _FIRST, checks=[_check_cast]),
    "quantize": OpSupport(_FLOAT, 2, _FIRST),
    "dequantize": OpSupport(_FLOAT, 3, checks=[_check_dequantize]),
    "densify": OpSupport(_FLOAT, 1, constant=_FIRST),
    "mean reduce_max reduce_min reduce_prod sum": OpSupport(_FLOAT, None, _FIRST, _SECOND, _AXIS_CHECKS, 2),
    "cumsum": OpSupport(_REAL, 1, constant=_SECOND, checks=_AXIS_CHECKS, min_operands=2),
    "softmax": OpSupport(_FLOAT, 2, checks=[require_attribute("beta", 1)]),
    "reshape": OpSupport(_FLOAT, 1, _FIRST, _SECOND),
    "transpose": OpSupport(_FLOAT, 4, _FIRST, _SECOND, min_operands=2),
    "slice": OpSupport(_FLOAT, 2, checks=[_FROM_RANK_3], min_operands=3),
    "strided_slice": OpSupport(_FLOAT, 4, checks=[*_PLAIN_SLICE_CHECKS, _FROM_RANK_3], min_operands=4),
    "concatenation": OpSupport(_FLOAT, 2),
    "pack split split_v unpack": OpSupport(_FLOAT),
    "pad padv2": OpSupport(_FLOAT, 2, _FIRST, _REST, [_FROM_RANK_3], 2),
    "mirror_pad": OpSupport(_FLOAT, 2, _FIRST, _SECOND, [_check_mirror_pad, _FROM_RANK_3], 2),
    "tile": OpSupport(_FLOAT, None, _FIRST, _SECOND),
    "gather": OpSupport(
        _FLOAT | {"i32"}, 1, checks=[*_get_shared_checks("gather"), _check_float_result], min_operands=2
    ),
    "one_hot": OpSupport(
        _FLOAT | {"i32"}, 1, constant=(2, 3), checks=[*_get_shared_checks("one_hot"), _check_one_hot], min_operands=4
    ),
    "conv_2d": OpSupport(_FLOAT, 6, checks=[_check_runtime_operand_count], min_operands=2),
    "depthwise_conv_2d": OpSupport(_FLOAT, 6, (), (), [_check_runtime_operand_count, _check_depth_multiplier], 2),
    "transpose_conv": OpSupport(_FLOAT, 3, checks=[_check_runtime_operand_count], min_operands=3),
    "average_pool_2d max_pool_2d": OpSupport(_FLOAT, 2, _FIRST),
    "fully_connected": OpSupport(
        _FLOAT, 9, _FIRST, (), [require_attribute("weights_format", "DEFAULT"), _check_runtime_operand_count], 2
    ),
    "lstm": OpSupport(_FLOAT, 4),
    "batch_matmul": OpSupport(_FLOAT, min_operands=2),
    "resize_bilinear resize_nearest_neighbor": OpSupport(_FLOAT, 3, _FIRST, _SECOND),
    "depth_to_space": OpSupport(_FLOAT, None, _FIRST, checks=[forbid_attribute("block_size", 1)]),
    "space_to_depth": OpSupport(_FLOAT, 2, _FIRST, checks=[forbid_attribute("block_size", 1)]),
    "custom": OpSupport(_FLOAT, None, _FIRST, checks=[require_custom_op(*_CUSTOM_OPS)]),
}

CLASSIC_TABLE = OpTable(expand_op_names(_OPS), [forbid_attribute("fused_activation_function", "SIGN_BIT")])
