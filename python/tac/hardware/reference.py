"""The original TAC's devices, with its tables and constants: `--load-hardware=tac.hardware.reference`.

Costs are in the original's unit, one float operation on the CPU, and are computed in f32, like the original.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from numpy import float32

from tac.bindings import ir
from tac.hardware.simple import SimpleHardware
from tac.ir.dialects import InferenceType
from tac.ir.ops import get_inference_type, get_nested_ops, get_op_name, is_constant
from tac.ir.types import TensorType, operand_types, result_types
from tac.rewrites import arithmetic, convolution, packing, reductions
from tac.rewrites.quantization import CONVERSIONS
from tac.target.interface import UNKNOWN_COST, TargetHardware, TargetHardwareOperation
from tac.target.legality import Unsupported, create_unsupported_op_reason

_DYNAMIC_COST = 10_000.0
_CONVOLUTIONS = ("conv_2d", "depthwise_conv_2d", "fully_connected")
_FREE_ON_GPU = (
    "abs average_pool_2d cos custom div exp hard_swish log logistic max_pool_2d maximum mean minimum mirror_pad pad "
    "pow prelu relu relu6 rsqrt sin slice softmax space_to_depth sqrt square squared_difference strided_slice tanh "
    "transpose transpose_conv"
)


def _count_result_elements(op: ir.Operation) -> int | None:
    return result_types(op)[0].elements


def _count_operand_elements(op: ir.Operation) -> int | None:
    counts = [tensor.elements for tensor in operand_types(op)]
    return None if None in counts else sum(filter(None, counts))


def _count_convolution_operations(op: ir.Operation) -> int | None:
    operands, result = operand_types(op), result_types(op)[0]
    if operands[1].elements is None or result.elements is None:
        return None
    has_bias = len(operands) > 2 and operands[2].is_static
    return 2 * operands[1].elements * math.prod((result.shape or ())[:-1]) + has_bias * result.elements


@dataclass(frozen=True)
class _LinearCost(TargetHardwareOperation):
    count: Callable[[ir.Operation], int | None]
    rate: float
    quantized_factor: float = 1.0

    def cost(self, op: ir.Operation) -> float:
        count = self.count(op)
        cost = float32(_DYNAMIC_COST) if count is None else float32(count) * float32(self.rate)
        return float(cost * float32(self.quantized_factor if get_inference_type(op).is_quantized else 1))


def _create_operations(**groups: tuple[tuple[str, ...], TargetHardwareOperation]) -> dict[str, TargetHardwareOperation]:
    return {f"tfl.{name}": operation for names, operation in groups.values() for name in names}


class _ReferenceCosts(TargetHardware):
    def func_cost(self, function: ir.Operation) -> float:
        """Conversions are free, and nested calls and yields are charged as unknown ops."""
        ops = (op for op in get_nested_ops(function) if not is_constant(op))
        return math.fsum(self.get_cost(op) for op in ops if get_op_name(op) not in (*CONVERSIONS, "func.return"))

    def switching_cost(self, source: TargetHardware, size_bytes: int) -> float:
        return 0.0 if source.name == self.name else 5.0 * size_bytes + 10.0

    def transfer_bytes(self, tensor: TensorType) -> int:
        return tensor.size_bytes

    def conversion_cost(self, source: InferenceType, destination: InferenceType, elements: int) -> float:
        if source == destination or {source, destination} == {InferenceType.FLOAT, InferenceType.HYBRID}:
            return 0.0
        return UNKNOWN_COST if InferenceType.UNKNOWN in (source, destination) else 2.0 * elements

    @property
    def has_free_boundaries(self) -> bool:
        return True


class Cpu(_ReferenceCosts):
    name = "CPU"
    description = "The original TAC's CPU: every tfl op, with costs for eight of them"
    operations = _create_operations(
        convolutions=(_CONVOLUTIONS, _LinearCost(_count_convolution_operations, 1.0, 0.3)),
        arithmetic=(("add", "mul"), _LinearCost(_count_result_elements, 1.0, 0.3)),
        copies=(("concatenation", "pack", "reshape"), _LinearCost(_count_operand_elements, 0.5, 0.3)),
    )

    def refusal(self, op: ir.Operation) -> str | None:
        return None if get_op_name(op).startswith("tfl.") else create_unsupported_op_reason(self.name, op.name)


class Gpu(_ReferenceCosts):
    name = "GPU"
    description = "The original TAC's GPU: 38 float ops"
    operations = _create_operations(
        convolutions=(_CONVOLUTIONS, _LinearCost(_count_convolution_operations, 0.2)),
        arithmetic=(("add", "mul"), _LinearCost(_count_result_elements, 0.2)),
        copies=(("concatenation", "reshape"), _LinearCost(_count_operand_elements, 0.2)),
        free=(tuple(_FREE_ON_GPU.split()), _LinearCost(lambda _: 0, 0.0)),
    )
    patterns = (
        packing.pack_to_concat,
        packing.split_to_slices,
        packing.split_v_to_slices,
        arithmetic.sub_to_add,
        convolution.add_zero_bias,
        packing.slice_at_rank_4,
        convolution.fully_connected_to_conv,
        packing.concat_at_rank_4,
        arithmetic.squared_difference_to_mul,
    )

    def refusal(self, op: ir.Operation) -> str | None:
        if get_op_name(op) in CONVERSIONS:
            return None
        reason, inference_type = super().refusal(op), get_inference_type(op)
        if reason or inference_type == InferenceType.FLOAT:
            return reason
        template = "the inference type is {type}; {device} supports only FLOAT"
        return Unsupported(template, "inference_type", type=inference_type.name, device=self.name)


class _ReferenceAccelerator(_ReferenceCosts, SimpleHardware):
    advantage = 5.0

    def op_cost(self, op: ir.Operation) -> float:
        return float(float32(super().op_cost(op)))


class Nnapi(_ReferenceAccelerator):
    name = "NNAPI"
    description = "The original TAC's NNAPI: whatever the CPU runs, five times as fast"
    patterns = (
        arithmetic.squared_difference_to_mul,
        packing.pack_to_concat,
        reductions.mean_to_pool,
        reductions.mean_then_requantize,
    )


class ExampleHardware(_ReferenceAccelerator):
    name = "ExampleHardware"
    description = "The original TAC's sample device"
    patterns = (
        packing.pack_to_concat,
        packing.split_to_slices,
        packing.split_v_to_slices,
        packing.slice_at_rank_4,
        packing.concat_at_rank_4,
    )
