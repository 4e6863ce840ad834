"""Qualcomm's Hexagon NPU (HTP), as LiteRT 2.1.5's compiler plug-in and QNN 2.42 place ops for the SM8650.

`tools/probe_mobile.py` checks placement and compilation against that compiler. Nothing has checked its results.
"""

from __future__ import annotations

from collections.abc import Iterator

from tac.bindings import ir
from tac.hardware.gpu_precision import find_mask_defect
from tac.ir.builder import COMPARISONS
from tac.ir.matchers import RESHAPES, skip_reshapes
from tac.ir.ops import get_nested_ops, get_op_name, get_users, is_variable
from tac.ir.types import TensorType, operand_types, result_types, shape_of
from tac.rewriter.limits import Precision, TargetLimits
from tac.rewrites import folding, library, matmul, npu_forms
from tac.target.checks import (
    check_integer_activation,
    check_no_int64_operands,
    check_not_hybrid,
    require_attribute,
    require_min_rank,
)
from tac.target.cost_parameters import CostParameters
from tac.target.legality import Hazard
from tac.target.op_info import OpInfo
from tac.target.table import (
    Check,
    OpSupport,
    OpTable,
    TableHardware,
    TableOverlay,
    expand_op_names,
    reject_element_type,
)

_MAX_RANK = 5
_FLOAT = frozenset({"f32", "f16"})
_REAL = _FLOAT | {"qi8", "qui8", "qi16"}
_NUMERIC = _REAL | {"i32"}
_ALL = _NUMERIC | {"i1"}
_CONVERTIBLE_DTYPES = frozenset("none i1 i2 i4 i8 i16 i32 i64 ui8 ui16 ui32 ui64 f16 f32 f64".split())
_FIRST, _SECOND, _REST = (0,), (1,), (1, 2, 3)


def _require_max_rank(max_rank: int) -> Check:
    def check_rank(info: OpInfo) -> Iterator[str]:
        if (rank := max(tensor.rank for tensor in (*info.operands, *info.results))) > max_rank:
            template = "an operand or result has rank {rank}; {device} supports at most rank {limit} in {op}"
            yield info.reject("op_rank", template, rank=rank, limit=max_rank)

    return check_rank


def _check_strided_slice(info: OpInfo) -> Iterator[str]:
    yield from require_attribute("ellipsis_mask", 0)(info)
    if info.result.shape == ():
        yield info.reject("scalar_result", "result 0 has rank 0; {device} requires at least rank 1 in {op}")


def _check_bias_rank(info: OpInfo) -> Iterator[str]:
    if info.has_operand(2) and (rank := info.operands[2].rank) != 1:
        yield info.reject("bias_rank", "the bias has rank {rank}; {device} requires rank 1", rank=rank)


def _check_gather(info: OpInfo) -> Iterator[str]:
    yield from require_attribute("batch_dims", 0)(info)
    if not info.operands[1].rank:
        yield info.reject("indices_rank", "the indices have rank 0; {device} requires at least rank 1")


def _check_not_boolean(info: OpInfo) -> Iterator[str]:
    """Operand 1 has the type of the compared or selected data."""
    if info.operands[1].dtype == "i1":
        yield reject_element_type(info, 1)


def _check_pack(info: OpInfo) -> Iterator[str]:
    if (axis := info.get_attribute("axis")) < 0:
        yield info.reject("axis", "axis is {axis}; {device} requires a non-negative axis", axis=axis)


def _check_several_results(info: OpInfo) -> Iterator[str]:
    if len(info.results) == 1:
        yield info.reject("result_count", "{op} has 1 result; {device} requires at least 2")


def _check_reverse(info: OpInfo) -> Iterator[str]:
    if len(axes := info.get_ints(1)) != 1:
        yield info.reject("axis", "the axes are {axes}; {device} reverses only one", axes=axes)


def _check_one_hot(info: OpInfo) -> Iterator[str]:
    if info.result.dtype == "i32":
        yield reject_element_type(info, 0, "result")


def _check_embedding_lookup(info: OpInfo) -> Iterator[str]:
    if info.operands[1].quantization and not info.result.quantization:
        yield info.reject("hybrid_quantization", "{device} does not support {op} from a quantized table to f32")


def _check_fully_connected_reshapes(info: OpInfo) -> Iterator[str]:
    """The compiler merges the reshapes on both sides into the op if their height and width agree, whatever the rest."""
    if info.input.rank >= 4 or (source := shape_of(skip_reshapes(info.op.operands[0]))) == info.get_shape(0):
        return
    pending = [info.op.result]
    while pending:
        users = [user.result for user in get_users(pending.pop()) if get_op_name(user) in RESHAPES]
        pending += users
        for shape in map(shape_of, users):
            is_merged = len(shape) == 4 and shape[1:3] == source[-3:-1] and shape[1] != 1
            if is_merged and (shape[-1], source[-1]) != info.get_shape(1):
                template = "{op} fails to compile between reshapes from {source} and to {shape}"
                yield info.report_defect("merged_reshapes", template, source=list(source), shape=list(shape))


def _check_cumsum(info: OpInfo) -> Iterator[str]:
    for attribute in filter(info.get_attribute, ("exclusive", "reverse")):
        yield info.report_defect("cumsum_mode", "cumsum with {attribute}=true fails to compile", attribute=attribute)


_RANK_4 = _require_max_rank(4)

_OPS = {
    "abs sign": OpSupport(_NUMERIC),
    "leaky_relu logistic prelu relu relu6 relu_0_to_1 relu_n1_to_1 rsqrt softmax sqrt square tanh": OpSupport(_REAL),
    "ceil cos elu floor gelu hard_swish l2_normalization log neg round sin": OpSupport(_REAL, checks=[_RANK_4]),
    "log_softmax": OpSupport(_REAL - {"qi8"}, checks=[_RANK_4]),
    "exp pow": OpSupport(_FLOAT),
    "add mul sub": OpSupport(_NUMERIC, checks=[check_integer_activation]),
    "div maximum minimum": OpSupport(_NUMERIC),
    "floor_div": OpSupport(_FLOAT, checks=[_RANK_4]),
    "squared_difference": OpSupport(_REAL),
    " ".join(COMPARISONS): OpSupport(_ALL, checks=[_check_not_boolean], min_operands=2),
    "logical_and logical_not logical_or": OpSupport({"i1"}, checks=[_RANK_4]),
    "select select_v2": OpSupport(_ALL, checks=[_check_not_boolean], min_operands=3),
    "cast": OpSupport(_FLOAT | {"i1", "i32", "ui8"}),
    "dequantize quantize": OpSupport(_REAL),
    "mean reduce_min sum": OpSupport(_NUMERIC, constant=_SECOND),
    "reduce_max": OpSupport(_NUMERIC, constant=_SECOND, checks=[_RANK_4]),
    "reduce_all reduce_any": OpSupport({"i1"}, constant=_SECOND, checks=[_RANK_4]),
    "arg_max arg_min": OpSupport(_NUMERIC, constant=_SECOND, checks=[_RANK_4]),
    "topk_v2": OpSupport(_NUMERIC, constant=_SECOND),
    "cumsum": OpSupport(_NUMERIC, constant=_SECOND, checks=[_RANK_4]),
    "concatenation reshape": OpSupport(_ALL),
    "pack": OpSupport(_REAL, checks=[_check_pack]),
    "transpose": OpSupport(_ALL, constant=_SECOND),
    "broadcast_to": OpSupport(_ALL - {"f16"}, constant=_SECOND),
    "tile": OpSupport(_ALL - {"qi16"}, constant=_SECOND),
    "reverse_v2": OpSupport(_ALL, constant=_SECOND, checks=[_check_reverse], min_operands=2),
    "slice strided_slice": OpSupport(_ALL, constant=_REST, checks=[check_no_int64_operands, _check_strided_slice]),
    "split": OpSupport(_NUMERIC, constant=_FIRST, checks=[_check_several_results]),
    "unpack": OpSupport(_NUMERIC, checks=[require_min_rank(0, 2)]),
    "pad": OpSupport(_REAL, constant=_SECOND),
    "padv2": OpSupport(_FLOAT, constant=_REST),
    "mirror_pad": OpSupport(_REAL, constant=_SECOND, checks=[_RANK_4]),
    "gather": OpSupport(_NUMERIC, checks=[_check_gather], min_operands=2),
    "gather_nd": OpSupport(_NUMERIC, checks=[check_no_int64_operands]),
    "scatter_nd": OpSupport(_NUMERIC, constant=(2,)),
    "embedding_lookup": OpSupport(_NUMERIC, checks=[_check_embedding_lookup], min_operands=2),
    "one_hot": OpSupport(_NUMERIC, constant=_REST, checks=[_check_one_hot, _require_max_rank(3)]),
    "conv_2d depthwise_conv_2d": OpSupport(_REAL, checks=[check_not_hybrid, _check_bias_rank]),
    "conv_3d": OpSupport(_REAL, checks=[require_attribute("dilation_d_factor", 1)]),
    "fully_connected": OpSupport(_REAL, checks=[_RANK_4, check_not_hybrid, _check_bias_rank], min_operands=2),
    "transpose_conv": OpSupport(
        _REAL, constant=_FIRST, checks=[require_attribute("fused_activation_function", "NONE")]
    ),
    "batch_matmul": OpSupport(_REAL, checks=[check_not_hybrid]),
    "average_pool_2d depth_to_space l2_pool_2d max_pool_2d space_to_depth": OpSupport(_REAL),
    "resize_bilinear resize_nearest_neighbor": OpSupport(_REAL, constant=_SECOND),
}

_COMPILE_FAILURES = TableOverlay(
    checks={"cumsum": [_check_cumsum], "fully_connected": [_check_fully_connected_reshapes]}
)


class QualcommHtp(TableHardware):
    name = "QUALCOMM_HTP"
    description = "Qualcomm's Hexagon NPU, as its compiler places ops (results not checked)"
    # Rules lower tensors to rank 4, which every op supports. The table has each op's own limit instead.
    limits = TargetLimits(max_rank=4, precision=Precision.FP16)
    table = OpTable(expand_op_names(_OPS), [_require_max_rank(_MAX_RANK)], frozenset({"max_rank"})).apply_overlay(
        _COMPILE_FAILURES
    )
    # The compiler fails on a partition without inputs, and on some of the constant expressions that it evaluates.
    patterns = (folding.fold_constants,)
    cures = (
        *library.SIMPLIFYING,
        matmul.flatten_bias,
        npu_forms.floor_division_by_truncation,
        npu_forms.fully_connected_at_rank_4,
        *library.GENERAL_CURES,
        npu_forms.dequantize_weights,
    )
    fallback_rules = (npu_forms.hide_at_rank_6,)
    # A recent phone's NPU, which runs a compiled partition as one graph.
    cost_parameters = CostParameters(
        launch_us=2.0,
        multiply_adds_per_us=1_000_000,
        bytes_per_us=30_000,
        quantized_speedup=3.0,
        transfer_us=300.0,
        transfer_bytes_per_us=4_000,
    )

    def refusal(self, op: ir.Operation) -> str | None:
        return super().refusal(op) or find_mask_defect(op, self.limits)

    def graph_refusal(self, function: ir.Operation) -> str | None:
        """The plug-in converts every tensor before it selects ops, and fails on a type that QNN lacks."""
        for op in get_nested_ops(function):
            if is_variable(op):
                return Hazard("the compiler fails on a variable tensor", "variable_tensor")
            for tensor in (*operand_types(op), *result_types(op)):
                if tensor.dtype not in _CONVERTIBLE_DTYPES:
                    template = "{op} has a tensor of type {element}, on which the compiler fails"
                    return Hazard(template, "tensor_type", op=get_op_name(op), element=tensor.element)
        return None

    def can_hold(self, tensor: TensorType) -> bool:
        return tensor.rank <= _MAX_RANK and self.table.ops["reshape"].supports_type(tensor)
