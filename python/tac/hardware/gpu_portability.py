"""Forms that LiteRT's current GPU accelerator runs, and that other GPU back ends reject or get wrong.

An application can load the same file on any of them. The Android and Metal defects were measured by the edge-compat
project (github.com/john-rocky/edge-compat, `data/matrix`), and have not been reproduced here.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

from tac.bindings import ir
from tac.hardware.classic_defects import BUILD_FAILURES, WRONG_RESULTS
from tac.hardware.classic_parsers import CLASSIC_TABLE
from tac.hardware.ml_drift import ML_DRIFT_TABLE
from tac.ir.ops import get_op_name, get_users, is_compute_op
from tac.ir.types import type_of
from tac.rewrites import broadcasting, folding, gpu_forms, matmul, padding, slicing
from tac.target.checks import find_dynamic_result
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard
from tac.target.op_info import OpInfo
from tac.target.table import OpSupport, OpTable, TableHardware, TableOverlay
from tac.tflite.versions import VERSION_ATTRIBUTE, compute_minimum_version, get_op_version

_MIN_FAILING_SUM_LENGTH = 60_000
_WEIGHT_DECODERS = ("dequantize", "densify")


def _check_constant_operands(info: OpInfo) -> Iterator[str]:
    if not any(info.is_runtime) and info.name not in _WEIGHT_DECODERS:
        yield info.reject("only_constant_operands", "LiteRT 2.1 rejects {op} when all its operands are constants")


def _check_operand_ranks(info: OpInfo) -> Iterator[str]:
    """Every back end broadcasts a constant scalar or vector."""
    for index, tensor in enumerate(info.operands):
        if tensor.rank < info.result.rank and (info.is_runtime[index] or tensor.rank > 1):
            template = "operand {index} of {op} has rank {rank} and the result {result_rank}, which Metal misreads"
            yield info.reject("unequal_ranks", template, index=index, rank=tensor.rank, result_rank=info.result.rank)


def _check_matmul_rank(info: OpInfo) -> Iterator[str]:
    if all(info.is_runtime) and info.result.rank < 4:
        yield info.reject("matmul_rank", "{op} at rank {rank} is wrong on Android", rank=info.result.rank)


def _check_dynamic_range_ranks(info: OpInfo) -> Iterator[str]:
    if info.input.element != "f32" or not info.operands[1].quantization:
        return
    users = [user for user in get_users(info.op.results[0]) if get_op_name(user) != "tfl.reshape"]
    ranks = [type_of(user.results[0]).rank for user in users if is_compute_op(user) and user.results]
    if (rank := max(info.result.rank, *ranks, 0)) != info.input.rank or info.result.rank != rank:
        template = "dynamic-range {op} of rank {rank} fails to compile on Android and Metal if the rank then changes"
        yield info.reject("dynamic_range_ranks", template, rank=info.input.rank)


def _check_sum(info: OpInfo) -> Iterator[str]:
    shape = info.get_shape(0)
    sizes = [size for axis, size in enumerate(shape) if size > 1 and {axis, axis - len(shape)} & {*info.get_ints(1)}]
    if len(sizes) > 1 and math.prod(sizes) >= _MIN_FAILING_SUM_LENGTH:
        yield info.reject(
            "long_sum", "sum of {count} elements on several axes is NaN on Android", count=math.prod(sizes)
        )


_ANY_TYPE = frozenset().union(*(support.dtypes for support in ML_DRIFT_TABLE.ops.values()))


class _OtherMlDriftBackEnds(TableHardware):
    """Rejects what earlier releases, or the OpenCL and Metal kernels, reject or get wrong."""

    name = "GPU"
    accepts_fp16_weights = True
    table = OpTable(
        {name: OpSupport(_ANY_TYPE, min_operands=support.min_operands) for name, support in ML_DRIFT_TABLE.ops.items()},
        [_check_constant_operands],
        frozenset({"unsupported_op", "element_type", "max_rank"}),
    ).apply_overlay(
        TableOverlay(
            checks={
                " ".join(broadcasting.BINARY): [_check_operand_ranks],
                "batch_matmul": [_check_matmul_rank],
                "fully_connected": [_check_dynamic_range_ranks],
                "sum": [_check_sum],
            }
        )
    )


class ClassicGraphBuilder(TableHardware):
    """The classic delegate, with only the defects that make it fail to load a model."""

    name = "GPU_CLASSIC"
    max_partitions = 1
    accepts_fp16_weights = True
    table = CLASSIC_TABLE.apply_overlay(BUILD_FAILURES)

    def graph_refusal(self, function: ir.Operation) -> str | None:
        return find_dynamic_result(function, Hazard)


class ClassicDelegate(ClassicGraphBuilder):
    """The classic delegate, with all defects of its table."""

    table = ClassicGraphBuilder.table.apply_overlay(WRONG_RESULTS)


_LAYOUT_RULES = (
    broadcasting.equalize_ranks,
    gpu_forms.concat_constants_at_rank_4,
    gpu_forms.dequantize_at_rank_4,
    gpu_forms.select_at_rank_4,
    gpu_forms.keep_reduced_axes,
    matmul.transpose_adjoint_operands,
    matmul.squeeze_constant_matrix,
    matmul.matmul_with_unit_batch,
    matmul.keep_fully_connected_rank,
    padding.pad_at_rank_4,
    slicing.strided_slice_at_rank_4,
)
_ELEMENTWISE_RULES = (gpu_forms.elementwise_in_one_batch, gpu_forms.add_without_broadcast_of_first)


class PortableGpu(TableHardware):
    """The base of a GPU whose files should also run on the other back ends."""

    portability_rules = (folding.fold_constants, folding.lower_version, *_LAYOUT_RULES, *_ELEMENTWISE_RULES)
    # A higher version costs nothing on this device, whereas the elementwise rules add reshapes.
    compatibility_rules = (*_LAYOUT_RULES, gpu_forms.exceed_classic_version, *_ELEMENTWISE_RULES)
    isolation_rules = (gpu_forms.isolate_from_classic_partition,)

    @cached_property
    def related_devices(self) -> Sequence[TargetHardware]:
        return ClassicDelegate(), ClassicGraphBuilder()

    @cached_property
    def _other_back_ends(self) -> TargetHardware:
        return _OtherMlDriftBackEnds()

    def find_portability_issue(self, op: ir.Operation) -> str | None:
        if VERSION_ATTRIBUTE in op.attributes and (version := get_op_version(op)) > compute_minimum_version(op):
            return f"{get_op_name(op)} has version {version}, which older releases reject and the op does not need"
        reason = self.related_devices[0].refusal(op)
        return reason if isinstance(reason, Hazard) else self._other_back_ends.refusal(op)
