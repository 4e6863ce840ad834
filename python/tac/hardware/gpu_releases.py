"""How the GPU accelerators of older ai-edge-litert wheels differ, as overlays on the next newer release's table.

`tools/probe.py --runtime-version` checks them against the Linux wheels, which have the WebGPU back end.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tac.hardware.ml_drift import ML_DRIFT_TABLE, get_gpu_layout, is_computed_as_float
from tac.hardware.webgpu_defects import BINARY_OPS
from tac.ir.gpu_layout import GPU_RANK, get_gpu_shape, is_aligned_constant
from tac.rewrites.arithmetic import COMMUTATIVE
from tac.target.op_info import OpInfo
from tac.target.table import OpTable, TableOverlay, reject_element_type
from tac.tflite.releases import RuntimeRelease

_RELU_OPS = "leaky_relu relu relu6 relu_n1_to_1"
_REDUCTIONS = "mean reduce_all reduce_any reduce_max reduce_min reduce_prod sum"


def _check_runtime_operand(info: OpInfo) -> Iterator[str]:
    if not any(info.is_runtime):
        yield info.reject("constant_operand", "all operands are constants; {device} requires a non-constant tensor")


def _check_float_constant(info: OpInfo) -> Iterator[str]:
    """A float constant is read by its last axes, and the result gets the non-constant operand's batch."""
    if sum(info.is_runtime) != 1:
        return
    index = info.is_runtime.index(False)
    constant, other = info.operands[index], info.operands[1 - index]
    if not is_computed_as_float(constant):
        return
    shape, other_shape = info.get_shape(index), info.get_shape(1 - index)
    is_batch_broadcast = constant.rank == GPU_RANK and shape[0] != 1 and get_gpu_shape(other_shape)[0] == 1
    if is_batch_broadcast or not is_aligned_constant(shape, info.result.rank):
        template = "{op} reads only index 0 of axis 0 from the constant of shape {shape}"
        yield info.report_defect("constant_batch", template, shape=list(shape))
    elif other.rank < info.result.rank and other.elements != 1:
        template = "{op} broadcasts operand {index} of shape {shape} along the wrong axis"
        yield info.report_defect("misaligned_broadcast", template, index=1 - index, shape=list(other_shape))


def _check_dequantized_constant(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[0] and not is_aligned_constant(info.get_shape(0), info.input.rank):
        template = "dequantize of a constant of shape {shape} fails to compile unless dimension 0 is 1 or the rank is 4"
        yield info.report_defect("dequantized_constant_layout", template, shape=list(info.get_shape(0)))


def _check_batch_padding(info: OpInfo) -> Iterator[str]:
    if info.get_shape(0)[:1] == (1,) and any(info.get_ints(1)[:2]):
        yield info.report_defect("batch_padding", "{op} copies the input into the padding of a batch of size 1")


def _check_groups(info: OpInfo) -> Iterator[str]:
    input_channels, weights = info.get_shape(0)[-1:], info.get_shape(1)
    if len(weights) == GPU_RANK and weights[-1] > 0 and input_channels > weights[-1:]:
        sizes = weights[-1], weights[0] * weights[-1] // input_channels[0]
        if any(size % info.limits.channel_alignment for size in sizes):
            template = "conv_2d fails for groups of {inputs} input and {outputs} output channels"
            yield info.report_defect("group_channels", template, inputs=sizes[0], outputs=sizes[1])


def _check_unit_batch(info: OpInfo) -> Iterator[str]:
    if (batch := get_gpu_layout(info.get_shape(0))["B"]) > 1:
        yield info.report_defect("batch_shader", "{op} fails to compile for batch size {batch}", batch=batch)


def _check_adjoint_with_matrix(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[1] and info.operands[1].rank == 2:
        for attribute in filter(info.get_attribute, ("adj_x", "adj_y")):
            template = "batch_matmul with a constant matrix ignores {attribute}=true"
            yield info.report_defect("ignored_attribute", template, attribute=attribute)


def _check_single_part(info: OpInfo) -> Iterator[str]:
    if len(info.results) == 1:
        yield info.report_defect("single_result_abort", "split into 1 part aborts")


def _check_constant_indices(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[1] and (count := info.operands[1].elements) != 1:
        yield info.report_defect("constant_indices", "{op} fails to compile for {count} constant indices", count=count)


def _check_float_input(info: OpInfo) -> Iterator[str]:
    if not is_computed_as_float(info.input):
        yield reject_element_type(info, 0)


def _check_one_hot_indices(info: OpInfo) -> Iterator[str]:
    if math.prod(shape := info.get_shape(0)[:-1]) != 1:
        template = "the indices have the leading dimensions {shape}; {device} supports only 1"
        yield info.reject("indices_shape", template, shape=list(shape))


def _check_operand_order(info: OpInfo) -> Iterator[str]:
    left, right = info.operands
    if all(info.is_runtime) and info.name in COMMUTATIVE and 1 < left.rank < right.rank:
        template = "{op} broadcasts operand 0 of shape {shape} along the wrong axis"
        yield info.report_defect("misaligned_broadcast", template, shape=list(info.get_shape(0)))


def _check_transferable_types(info: OpInfo) -> Iterator[str]:
    """No buffer between the CPU and the GPU can hold int16 or unquantized uint8. Any op can end up at that boundary."""
    for tensor in (*info.runtime_operands.values(), *info.results):
        if tensor.dtype == "i16" or tensor.element == "ui8":
            template = "{op} fails if its {element} tensor is transferred to or from {device}"
            yield info.report_defect("transfer_type", template, element=tensor.element)


def _check_equal_ranks(info: OpInfo) -> Iterator[str]:
    left, right = info.operands
    if all(info.is_runtime) and left.rank > right.rank > 1:
        template = "{op} broadcasts operand 1 of shape {shape} along the wrong axis"
        yield info.report_defect("misaligned_broadcast", template, shape=list(info.get_shape(1)))


def _check_constant_matrices(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[1] and math.prod(info.get_shape(1)[:-2]) > 1:
        template = "batch_matmul fails to compile for the constant matrices of shape {shape}"
        yield info.report_defect("constant_matrices", template, shape=list(info.get_shape(1)))


def _check_quantized_top_k(info: OpInfo) -> Iterator[str]:
    if info.input.quantization:
        yield info.report_defect("quantized_top_k", "topk_v2 of a quantized tensor returns wrong values")


def _check_constant_matrix_rank(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[1] and info.operands[1].rank == GPU_RANK:
        yield info.reject("constant_matrix_rank", "operand 1 is a constant of rank 4; {device} supports at most rank 3")


OVERLAYS_BY_RELEASE: dict[tuple[int, ...], TableOverlay] = {
    (2, 5, 1): TableOverlay(),
    (2, 5, 0): TableOverlay(),
    (2, 4, 1): TableOverlay(
        ops={"relu_0_to_1": None},
        checks={
            BINARY_OPS: [_check_float_constant],
            _REDUCTIONS: [_check_runtime_operand],
            "dequantize": [_check_dequantized_constant],
            "pad padv2": [_check_batch_padding],
        },
    ),
    (2, 3, 0): TableOverlay(
        max_versions={"dequantize": 3, "quantize": 2},
        checks={
            "batch_matmul": [_check_adjoint_with_matrix],
            "conv_2d": [_check_groups],
            "depth_to_space space_to_depth": [_check_unit_batch],
            "split": [_check_single_part],
        },
        crashing_codes={"embedding_lookup": ["non_constant_operand"]},
    ),
    (2, 2, 0): TableOverlay(
        checks={
            BINARY_OPS: [_check_runtime_operand],
            "arg_max": [_check_float_input],
            "gather": [_check_constant_indices],
        }
    ),
    (2, 1, 6): TableOverlay(checks={"one_hot": [_check_one_hot_indices]}),
    (2, 1, 5): TableOverlay(
        max_versions={"add concatenation slice softmax": 2, "mul": 4, "transpose": 5},
        checks={BINARY_OPS: [_check_operand_order]},
        common_checks=[_check_transferable_types],
        crashing_codes={
            "dequantize": ["non_constant_operand"],
            _RELU_OPS: ["constant_operand"],
        },
    ),
    (2, 1, 4): TableOverlay(
        ops={"relu_0_to_1": ML_DRIFT_TABLE.ops["relu_0_to_1"]},
        checks={"batch_matmul": [_check_constant_matrices], "topk_v2": [_check_quantized_top_k]},
        crashing_codes={_RELU_OPS: []},
    ),
    (2, 1, 3): TableOverlay(checks={BINARY_OPS: [_check_equal_ranks]}),
    (2, 1, 2): TableOverlay(checks={"batch_matmul": [_check_constant_matrix_rank]}),
}
"""Every wheel that has a GPU accelerator, newest first."""


def find_probed_release(release: RuntimeRelease) -> RuntimeRelease:
    """The newest probed release that is not newer than `release`; the oldest, if there is none."""
    older = [] if release.is_tflite else [number for number in OVERLAYS_BY_RELEASE if number <= release.number]
    return RuntimeRelease(max(older, default=min(OVERLAYS_BY_RELEASE)))


def apply_release_overlays(table: OpTable, probed_release: RuntimeRelease) -> OpTable:
    for number, overlay in OVERLAYS_BY_RELEASE.items():
        if number >= probed_release.number:
            table = table.apply_overlay(overlay)
    return table
