"""The known defects of the classic GPU delegate, as overlays on its table.

`BUILD_FAILURES` are forms that it selects and then cannot add to its graph, which fails the whole delegate.
`tools/probe_mobile.py` checks them on float models. `WRONG_RESULTS` come from the source of its parsers and its OpenCL
and Metal kernels, and no device has checked them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tac.hardware.ml_drift import ML_DRIFT_TABLE, REPEATED_OPERAND_OPS
from tac.hardware.webgpu_defects import WEBGPU_DEFECTS
from tac.ir.gpu_layout import get_gpu_shape, is_aligned_constant, is_aligned_operand
from tac.ir.matchers import get_reduced_axes
from tac.ir.types import DYNAMIC
from tac.rewrites.broadcasting import BINARY
from tac.rewrites.slicing import get_strided_slice_ranges
from tac.target.op_info import OpInfo
from tac.target.table import Check, TableOverlay

_BINARY_OPS = " ".join([*BINARY, "add_n"])
_CONSTANT_DTYPES = ("f32", "f16", "i8", "ui8", "i32")
_CHANNELS_PER_TEXEL = 4


def _get_webgpu_checks(op_name: str) -> list[Check]:
    """ML Drift descends from this delegate, and some ops still have the same parser and kernel."""
    return [check for names, checks in WEBGPU_DEFECTS.checks.items() if op_name in names.split() for check in checks]


def _report_constant(info: OpInfo, index: int) -> str:
    template = "{op} fails to build because operand {index} is a constant"
    return info.report_defect("constant_operand_build", template, index=index)


def _report_constant_shape(info: OpInfo, index: int, expected: str) -> str:
    template = "{op} fails to build on the constant operand {index} of shape {shape}; it needs {expected}"
    shape = list(info.get_shape(index))
    return info.report_defect("constant_shape_build", template, index=index, shape=shape, expected=expected)


def _check_tensors(info: OpInfo) -> Iterator[str]:
    runtime_operands = info.runtime_operands
    for tensor in (*info.results, *runtime_operands.values()):
        if tensor.shape == ():
            yield info.report_defect("scalar_build", "{op} fails to build on a non-constant tensor of rank 0")
        if tensor.dtype in ("i8", "ui8") and not (tensor.quantization and tensor.quantization.is_per_tensor):
            template = "{op} fails to build on a non-constant {element} tensor that is not quantized per tensor"
            yield info.report_defect("quantization_build", template, element=tensor.element)
    if info.name in (*REPEATED_OPERAND_OPS, "concatenation"):
        return
    for index, first_index in enumerate(info.first_indices):
        # `pack` reshapes each operand that lacks the layout of one slice of its result.
        if index != first_index and index in runtime_operands and not _reshapes_packed_operands(info):
            template = "{op} fails to build because operands {first} and {index} are the same tensor"
            yield info.report_defect("repeated_operand_build", template, first=first_index, index=index)


def _reshapes_packed_operands(info: OpInfo) -> bool:
    if info.name != "pack":
        return False
    shape = list(info.result.shape or (1,))
    shape[info.get_attribute("axis")] = 1
    return get_gpu_shape(shape) != get_gpu_shape(info.get_shape(0))


def _require_operands(runtime: int, *constant: int) -> Check:
    """A check that operand `runtime` is not a constant, and that the operands at `constant` are."""

    def check_operands(info: OpInfo) -> Iterator[str]:
        if not info.is_runtime[runtime]:
            yield _report_constant(info, runtime)
        for index in constant:
            if info.has_operand(index) and info.is_runtime[index]:
                template = "{op} fails to build because operand {index} is not a constant"
                yield info.report_defect("non_constant_operand_build", template, index=index)

    return check_operands


def _check_binary_constant(info: OpInfo) -> Iterator[str]:
    if not any(info.is_runtime):
        yield _report_constant(info, 0)
    for index, tensor in enumerate(info.operands):
        if not info.is_runtime[index] and tensor.rank == 4 and info.get_shape(index)[0] != 1:
            yield _report_constant_shape(info, index, "a first dimension of 1")


def _check_constant_tensor(info: OpInfo, index: int) -> Iterator[str]:
    """For a constant that becomes a node of the delegate's graph."""
    if info.operands[index].rank != 4:
        yield _report_constant_shape(info, index, "rank 4")
    if info.operands[index].dtype not in _CONSTANT_DTYPES:
        yield _report_constant(info, index)


def _check_concatenation(info: OpInfo) -> Iterator[str]:
    if info.name == "pack" and len(info.operands) == 1:
        yield from _require_operands(0)(info)
    for index, is_runtime in enumerate(info.is_runtime):
        if not is_runtime:
            yield from _check_constant_tensor(info, index)


def _check_dequantize(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[0]:
        yield from _check_constant_tensor(info, 0)


def _check_select_constants(info: OpInfo) -> Iterator[str]:
    for index in (1, 2):
        tensor = info.operands[index]
        if not info.is_runtime[index] and tensor.elements != 1 and (index, tensor.rank) != (2, 3):
            yield from _check_constant_tensor(info, index)


def _check_matmul_constant(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[1] and info.operands[1].rank != 2:
        yield _report_constant_shape(info, 1, "rank 2")


def _check_convolution(info: OpInfo) -> Iterator[str]:
    bias_index = 3 if info.name == "transpose_conv" else 2
    yield from _require_operands(2 * (info.name == "transpose_conv"), bias_index)(info)
    if info.name == "conv_2d" and info.is_runtime[1] and info.get_shape(0)[-1:] != info.get_shape(1)[-1:]:
        yield info.report_defect("groups_build", "conv_2d with groups and non-constant weights fails to build")


def _check_fully_connected_input(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[1]:
        yield from _require_operands(0, 2)(info)
        if get_gpu_shape(info.get_shape(0))[3:] != info.get_shape(1)[-1:]:
            template = "{op} fails to build unless operand 0, of shape {shape}, has rows of the weights' depth"
            yield info.report_defect("unflattened_input_build", template, shape=list(info.get_shape(0)))


def _check_weight_type(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[1] and info.operands[1].dtype not in _CONSTANT_DTYPES:
        template = "{op} fails to build on weights of type {element}"
        yield info.report_defect("weight_type_build", template, element=info.operands[1].element)


def _check_prelu(info: OpInfo) -> Iterator[str]:
    """ML Drift rejects the shapes of alpha on which this delegate fails."""
    if any(any(check(info)) for check in ML_DRIFT_TABLE.ops["prelu"].checks):
        yield _report_constant_shape(info, 1, "one value per channel, or per element of an image")


def _check_int32_operands(info: OpInfo) -> Iterator[str]:
    if info.operands[1].dtype != "i32":
        template = "{op} reads operand 1 of type {element} as i32"
        yield info.report_defect("int64_operand_build", template, element=info.operands[1].element)


def _check_strided_slice(info: OpInfo) -> Iterator[str]:
    """The parser neither clamps bounds nor reverses, and at rank 3 it applies the first bounds to the height."""
    shape, (begins, ends, strides) = info.get_shape(0), (info.get_ints(index) for index in (1, 2, 3))
    ranges = get_strided_slice_ranges(info.op)
    is_built = ranges is not None and len(begins) == len(shape) and min(strides) > 0
    begin_mask, end_mask = info.get_attribute("begin_mask", 0), info.get_attribute("end_mask", 0)
    for axis, indices in enumerate(ranges or () if is_built else ()):
        if shape[axis] == DYNAMIC:  # Such an axis is selected entirely.
            continue
        size = 1 if (len(shape), axis) == (3, 0) else shape[axis]
        start = 0 if begin_mask >> axis & 1 else begins[axis] + size * (begins[axis] < 0)
        stop = size if end_mask >> axis & 1 else ends[axis] + size * (ends[axis] < 0)
        if size != shape[axis]:
            is_built &= len(indices) == shape[axis] and len(range(start, stop, strides[axis])) == 1
        else:
            is_built &= range(start, stop, strides[axis]) == indices
    if not is_built:
        template = "{op} of shape {shape} fails to build for the bounds {begins} to {ends} and strides {strides}"
        yield info.report_defect(
            "slice_bounds_build", template, shape=list(shape), begins=begins, ends=ends, strides=strides
        )


def _check_transpose(info: OpInfo) -> Iterator[str]:
    if info.input.rank == 1:
        yield info.report_defect("transpose_rank_build", "transpose fails to build at rank 1")


BUILD_FAILURES = TableOverlay(
    checks={
        _BINARY_OPS: [_check_binary_constant],
        "batch_matmul cumsum gather leaky_relu one_hot relu relu6 relu_n1_to_1 select select_v2 softmax unpack": [
            _require_operands(0)
        ],
        "prelu slice split_v strided_slice": [_require_operands(0, 1, 2, 3)],
        "split": [_require_operands(1, 0)],
        "concatenation pack": [_check_concatenation],
        "dequantize": [_check_dequantize],
        "select select_v2": [_check_select_constants],
        "batch_matmul": [_check_matmul_constant],
        "conv_2d depthwise_conv_2d transpose_conv": [_check_convolution],
        "fully_connected": [_check_fully_connected_input],
        "batch_matmul conv_2d depthwise_conv_2d fully_connected transpose_conv": [_check_weight_type],
        "prelu": [_check_prelu],
        "mirror_pad pad padv2 slice": [_check_int32_operands],
        "strided_slice": [_check_strided_slice],
        "transpose": [_check_transpose],
    },
    common_checks=[_check_tensors],
)


def _report_misaligned(info: OpInfo, index: int) -> str:
    template = "{op} broadcasts operand {index} of shape {shape} along the wrong axis"
    return info.report_defect("misaligned_broadcast", template, index=index, shape=list(info.get_shape(index)))


def _check_broadcast(info: OpInfo) -> Iterator[str]:
    for index, is_runtime in enumerate(info.is_runtime):
        is_aligned = is_aligned_operand if is_runtime else is_aligned_constant
        if not is_aligned(info.get_shape(index), info.result.rank):
            yield _report_misaligned(info, index)


def _check_add(info: OpInfo) -> Iterator[str]:
    """The kernel cannot broadcast its first input. The parser picks that by comparing all but the batch."""
    shapes = [get_gpu_shape(tensor.shape or ()) for tensor in info.runtime_operands.values()]
    if not shapes or not info.result.is_static:
        return
    first, second = shapes[0], shapes[-1]
    is_swapped = first[1] <= second[1] and first[2] <= second[2] and first[3] == second[3]
    if (second if is_swapped else first) != get_gpu_shape(info.result.shape or ()):
        template = "add does not broadcast the shapes {left} and {right} in this order"
        yield info.report_defect("add_broadcast", template, left=list(info.get_shape(0)), right=list(info.get_shape(1)))


def _check_select(info: OpInfo) -> Iterator[str]:
    condition, channel_count = get_gpu_shape(info.get_shape(0)), get_gpu_shape(info.result.shape or ())[3]
    if not is_aligned_operand(info.get_shape(0), info.result.rank):
        yield _report_misaligned(info, 0)
    if math.prod(condition) > 1 and condition[3] == 1 and 1 < channel_count <= _CHANNELS_PER_TEXEL:
        template = "{op} does not broadcast its condition along a last dimension of {size}"
        yield info.report_defect("condition_channels", template, size=channel_count)
    if not info.is_runtime[2] and not is_aligned_constant(info.get_shape(2), info.result.rank):
        yield _report_misaligned(info, 2)


def _check_result_layout(info: OpInfo, computed_shape: tuple[int, ...]) -> Iterator[str]:
    if get_gpu_shape(computed_shape) != get_gpu_shape(info.result.shape or ()):
        template = "{op} computes shape {shape}, and does not reshape it to {result_shape}"
        result_shape = list(info.result.shape or ())
        yield info.report_defect("result_layout", template, shape=list(computed_shape), result_shape=result_shape)


def _check_mean(info: OpInfo) -> Iterator[str]:
    if not info.get_attribute("keep_dims"):
        axes = get_reduced_axes(info.op) or ()
        yield from _check_result_layout(
            info, tuple(1 if axis in axes else size for axis, size in enumerate(info.get_shape(0)))
        )


def _check_fully_connected(info: OpInfo) -> Iterator[str]:
    if not info.is_runtime[1]:
        yield from _check_result_layout(info, (*info.get_shape(0)[:-1], *info.get_shape(1)[:1]))
    elif get_gpu_shape(info.get_shape(0))[3:] != info.get_shape(1)[-1:]:
        template = "{op} does not flatten operand 0 of shape {shape} to rows of the weights' depth"
        yield info.report_defect("unflattened_input", template, shape=list(info.get_shape(0)))


def _check_batch_matmul(info: OpInfo) -> Iterator[str]:
    for attribute in filter(info.get_attribute, ("adj_x", "adj_y")):
        yield info.report_defect("ignored_attribute", "{op} ignores {attribute}=true", attribute=attribute)
    left, right = info.get_shape(0), info.get_shape(1)
    if info.is_runtime[1] and (len(left) < 3 or left[:-2] != right[:-2]):
        template = "{op} of shapes {left} and {right} is wrong; it needs equal batch dimensions and rank 3 or 4"
        yield info.report_defect("matmul_batches", template, left=list(left), right=list(right))


def _check_pad(info: OpInfo) -> Iterator[str]:
    if info.input.rank == 3:
        yield info.report_defect("rank_3_batch", "{op} at rank 3 also pads the batch")
    if info.has_operand(2) and info.input.element != "f32":
        template = "{op} reads a fill value of type {element} as f32"
        yield info.report_defect("fill_value_type", template, element=info.operands[2].element)


def _check_sparse_operands(info: OpInfo) -> Iterator[str]:
    for index, tensor in enumerate(info.operands):
        if info.is_sparse(index) and tensor.quantization:
            template = "{op} cannot read the sparse, quantized operand {index}"
            yield info.report_defect("sparse_constant", template, index=index)


WRONG_RESULTS = TableOverlay(
    checks={
        _BINARY_OPS: [_check_broadcast],
        "add add_n": [_check_add],
        "select select_v2": [_check_select],
        "mean": [_check_mean],
        "fully_connected": [_check_fully_connected],
        "batch_matmul": [_check_batch_matmul],
        "mirror_pad pad padv2": [_check_pad],
        **{
            name: _get_webgpu_checks(name) for name in "cumsum gather leaky_relu one_hot softmax transpose_conv".split()
        },
    },
    common_checks=[_check_sparse_operands],
)
