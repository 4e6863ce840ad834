"""XNNPACK, the delegate that LiteRT applies by default. `tools/probe_acceptance.py` checks this table against it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tac.bindings import ir
from tac.ir.constants import is_fp16_weight_dequantize
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import operand_types, result_types
from tac.rewriter.limits import TargetLimits
from tac.rewrites import control_flow, convolution, folding, layout
from tac.rewrites.optimizations import OPTIMIZING
from tac.target.checks import (
    check_no_int64_operands,
    check_not_hybrid,
    check_runtime_quantization,
    forbid_attribute,
    require_attribute,
    require_custom_op,
)
from tac.target.cost_parameters import CostParameters
from tac.target.graph_cost import GraphCost
from tac.target.legality import Unsupported
from tac.target.op_info import OpInfo
from tac.target.table import OpSupport, OpTable, TableHardware, expand_op_names, reject_element_type

_FLOAT = frozenset({"f32", "f16"})
_FLOAT_OR_QUANTIZED = _FLOAT | {"qi8", "qui8"}
_SECOND, _REST = (1,), (1, 2, 3)
_CUSTOM_OPS = ("Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D")
_ATTENTION = "odml.scaled_dot_product_attention"
_GLU_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "gelu_pytorch_tanh")
_VARIABLE_OPS = ("tfl.assign_variable", "tfl.read_variable", "tfl.var_handle")


def _check_strided_slice(info: OpInfo) -> Iterator[str]:
    if any(stride != 1 for stride in info.get_ints(3)):
        yield info.reject("stride", "the strides are {strides}; {device} supports only 1", strides=info.get_ints(3))
    for mask in ("ellipsis_mask", "new_axis_mask", "shrink_axis_mask"):
        yield from require_attribute(mask, 0)(info)


def _decodes_weights(op: ir.Operation) -> bool:
    """This includes sparse weights, for which XNNPACK has faster kernels."""
    producer = get_producer(op.operands[0]) if get_op_name(op) == "tfl.dequantize" and len(op.operands) else op
    return is_fp16_weight_dequantize(op) or (producer is not None and get_op_name(producer) == "tfl.densify")


def _check_conversion(info: OpInfo) -> Iterator[str]:
    source, target = info.input.element, info.result.element
    if info.name == "cast":
        is_supported = {source, target} == _FLOAT
    else:
        is_supported = (source in ("f32", "qi8", "qui8") and {source, target} != {"qi8", "qui8"}) or _decodes_weights(
            info.op
        )
    if not is_supported:
        template = "{device} does not support {op} from {source} to {target}"
        yield info.reject("conversion", template, source=source, target=target)


def _check_scale_ratios(info: OpInfo) -> Iterator[str]:
    scales = [tensor.quantization.scales for tensor in (*info.operands[:2], info.result) if tensor.quantization]
    if len(scales) == 3 and all(scales):
        (left, *_), (right, *_), (result, *_) = scales
        input_scales, min_ratio = ([left * right], 2**-16) if info.name == "mul" else ([left, right], 2**-10)
        for scale in input_scales:
            if not min_ratio * result <= scale < 256 * result:
                template = "the scale ratio is {scale:g} / {result:g}; {device} requires [{min_ratio:g}, 256)"
                yield info.reject("scale_ratio", template, scale=scale, result=result, min_ratio=min_ratio)


def _check_strides_within_window(info: OpInfo, window: Sequence[int]) -> Iterator[str]:
    for stride, size in zip(map(info.get_attribute, ("stride_h", "stride_w")), window, strict=False):
        if stride > size:
            template = "the stride {stride} exceeds the window size {size}, which {device} does not support"
            yield info.reject("stride", template, stride=stride, size=size)


def _check_pool(info: OpInfo) -> Iterator[str]:
    yield from _check_strides_within_window(
        info, [info.get_attribute("filter_height"), info.get_attribute("filter_width")]
    )


def _check_transpose_conv(info: OpInfo) -> Iterator[str]:
    if info.get_attribute("padding") == "SAME":
        yield from _check_strides_within_window(info, info.get_shape(1)[1:3])


def _check_part_count(info: OpInfo) -> Iterator[str]:
    count, limit = (len(info.results), 4) if info.name == "split" else (len(info.operands), 5)
    if not 2 <= count <= limit:
        yield info.reject(
            "part_count", "the part count is {count}; {device} supports 2 to {limit}", count=count, limit=limit
        )


def _check_batch_matmul(info: OpInfo) -> Iterator[str]:
    left, right = info.operands[:2]
    if right.element not in ("f32", "qi8") or (left.element != right.element and left.element != "f32"):
        yield reject_element_type(info, 1)
    if info.result.element != left.element:
        yield reject_element_type(info, 0, "result")
    if right.quantization and any(zero_points := right.quantization.zero_points):
        template = "operand 1 has the zero point {zero_point}; {device} supports only 0"
        yield info.reject("zero_point", template, zero_point=max(zero_points, key=abs))


def _check_composite(info: OpInfo) -> Iterator[str]:
    name, attributes = info.get_attribute("name"), info.get_attribute("composite_attributes")
    shapes, result_shape = list(map(info.get_shape, range(len(info.operands)))), info.result.shape or ()
    if name == "odml.rms_norm":
        scale_shape = shapes[1] if len(shapes) > 1 else ()
        is_supported = len(scale_shape) <= len(result_shape) and all(
            size in (1, expected) for size, expected in zip(scale_shape[::-1], result_shape[::-1], strict=False)
        )
    elif name == "odml.swiglu":
        halved_shapes = [(*result_shape[:-1], 2 * math.prod(result_shape[-1:]))]
        is_supported = shapes in (halved_shapes, [result_shape] * 2)
        for key, value in (attributes if isinstance(attributes, dict) else {}).items():
            if value not in {"activation": _GLU_ACTIVATIONS, "gate_size": result_shape[-1:]}.get(key, ()):
                template = "{attribute} of '{name}' is {value}, which {device} does not support"
                yield info.reject("composite_attribute", template, attribute=key, name=name, value=value)
    elif name == _ATTENTION:
        is_supported = len(shapes) in (3, 4) and len({shape[-1:] for shape in shapes[:3]}) == 1
    else:
        yield info.reject("composite", "{device} does not support the composite '{name}'", name=name)
        return
    if not is_supported:
        template = "{device} does not support '{name}' with operands of shapes {shapes}"
        yield info.reject("composite_shapes", template, name=name, shapes=list(map(list, shapes)))
    for index, tensor in enumerate(info.operands):
        if info.has_operand(index) and tensor.element != ("f32" if name == _ATTENTION else info.result.element):
            yield reject_element_type(info, index)


_OPS = {
    "abs ceil cos exp floor gelu hard_swish log neg relu relu6 relu_n1_to_1 round rsqrt sin sqrt square": OpSupport(
        _FLOAT
    ),
    "div maximum minimum squared_difference": OpSupport(_FLOAT),
    "elu leaky_relu logistic tanh": OpSupport(_FLOAT_OR_QUANTIZED),
    "add mul sub": OpSupport(_FLOAT_OR_QUANTIZED, checks=[_check_scale_ratios], min_operands=2),
    "prelu": OpSupport(_FLOAT, constant=_SECOND),
    "cast dequantize quantize": OpSupport(_FLOAT_OR_QUANTIZED, checks=[_check_conversion]),
    "densify": OpSupport(_FLOAT_OR_QUANTIZED, constant=(0,)),
    "softmax": OpSupport(_FLOAT, checks=[require_attribute("beta", 1)]),
    "mean reduce_max reduce_min sum": OpSupport(_FLOAT_OR_QUANTIZED, constant=_SECOND),
    "average_pool_2d": OpSupport(_FLOAT, checks=[_check_pool]),
    "max_pool_2d": OpSupport(_FLOAT_OR_QUANTIZED, checks=[_check_pool]),
    "batch_matmul": OpSupport(_FLOAT | {"qi8"}, checks=[_check_batch_matmul], min_operands=2),
    "concatenation": OpSupport(_FLOAT_OR_QUANTIZED, checks=[_check_part_count]),
    "split": OpSupport(_FLOAT_OR_QUANTIZED, constant=(0,), checks=[_check_part_count]),
    "depth_to_space space_to_depth": OpSupport(_FLOAT_OR_QUANTIZED, checks=[forbid_attribute("block_size", 1)]),
    "conv_2d fully_connected": OpSupport(_FLOAT_OR_QUANTIZED, constant=(1, 2), min_operands=2),
    "depthwise_conv_2d": OpSupport(_FLOAT_OR_QUANTIZED, constant=(1, 2), checks=[check_not_hybrid], min_operands=2),
    "transpose_conv": OpSupport(
        _FLOAT_OR_QUANTIZED, constant=(0, 1, 3), checks=[_check_transpose_conv], min_operands=3
    ),
    "reshape resize_bilinear slice transpose": OpSupport(_FLOAT_OR_QUANTIZED, constant=_REST),
    "pad": OpSupport(_FLOAT_OR_QUANTIZED, constant=_SECOND, checks=[check_no_int64_operands]),
    "strided_slice": OpSupport(_FLOAT_OR_QUANTIZED, constant=_REST, checks=[_check_strided_slice], min_operands=4),
    "custom": OpSupport(_FLOAT, checks=[require_custom_op(*_CUSTOM_OPS, _ATTENTION)]),
    "stablehlo.composite stablehlo_composite": OpSupport(_FLOAT, checks=[_check_composite]),
}
_PRODUCTS = ("tfl.batch_matmul", "tfl.conv_2d", "tfl.fully_connected")


class Xnnpack(TableHardware):
    name = "XNNPACK"
    description = "XNNPACK, LiteRT's optimized CPU delegate"
    limits = TargetLimits(max_rank=6)
    # Transfers are free and partitions are unlimited, so only rules that reduce the workload are profitable.
    cures = (
        folding.fold_constants,
        folding.fold_static_shape,
        folding.fix_computed_shape,
        folding.infer_shape,
        control_flow.inline_constant_branch,
        layout.to_reshape,
        convolution.conv_3d_to_conv_2d,
    )
    optimizations = OPTIMIZING
    cost_parameters = CostParameters(
        launch_us=0.3,
        multiply_adds_per_us=25_000,
        bytes_per_us=20_000,
        quantized_speedup=2.5,
        transfer_us=0.0,
        transfer_bytes_per_us=1e9,
    )
    table = OpTable(
        expand_op_names(_OPS),
        [forbid_attribute("fused_activation_function", "SIGN_BIT", "TANH"), check_runtime_quantization],
    )

    def refusal(self, op: ir.Operation) -> str | None:
        """XNNPACK stores resource variables itself, if their types are legal."""
        if get_op_name(op) not in _VARIABLE_OPS:
            return super().refusal(op)
        for tensor in (*operand_types(op), *result_types(op)):
            if "resource" not in tensor.dtype and not self.can_hold(tensor):
                template = "{device} does not support a variable of element type {element} and rank {rank}"
                return Unsupported(
                    template, "variable_type", device=self.name, element=tensor.element, rank=tensor.rank
                )
        return None

    def estimate_graph_cost(self, ops: Sequence[ir.Operation]) -> GraphCost:
        """A matrix product takes about twice as long to start as a copy, which decides between forms of tiny layers."""
        cost = super().estimate_graph_cost(ops)
        product_count = sum(get_op_name(op) in _PRODUCTS for op in ops)
        return cost._replace(microseconds=cost.microseconds + product_count * self.cost_parameters.launch_us)

    def decodes_weights(self, op: ir.Operation) -> bool:
        return _decodes_weights(op)

    def absorbs(self, op: ir.Operation) -> bool:
        return False  # Ops that decode weights are delegated even if other ops are not.
