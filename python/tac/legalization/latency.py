"""The predicted latency of a function whose ops are placed on devices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tac.analysis.manager import get_analysis
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU
from tac.ir.constants import is_weight_dequantize
from tac.ir.identity import OpSet
from tac.ir.ops import get_producer, get_users, is_constant
from tac.ir.types import type_of
from tac.legalization.delegation import Delegation
from tac.target.interface import TargetHardware


class Prediction(NamedTuple):
    dispatch_count: int
    """On the accelerator, including the kernels that convert its inputs and outputs."""
    microseconds: float
    violation_count: int


def predict_partition_latency(ops: Sequence[ir.Operation], hardware: TargetHardware) -> Prediction:
    """The latency of `ops`, which are in execution order, and of their transfers from and to the CPU."""
    cost, cpu, members = hardware.estimate_graph_cost(ops), get_hardware(CPU), OpSet(ops)
    operands = dict.fromkeys(value for op in ops for value in op.operands)
    inputs = [value for value in operands if _is_transferred(get_producer(value), members)]
    outputs = [value for op in ops for value in op.results if any(user not in members for user in get_users(value))]
    sizes = [hardware.transfer_bytes(type_of(value)) for value in (*inputs, *outputs)]
    return Prediction(
        cost.dispatch_count + len(sizes) * hardware.dispatches_per_transfer,
        cost.microseconds + math.fsum(hardware.switching_cost(cpu, size) for size in sizes),
        cost.violation_count,
    )


def _is_transferred(producer: ir.Operation | None, members: OpSet) -> bool:
    return producer is None or not (producer in members or is_constant(producer) or is_weight_dequantize(producer))


def predict_delegated_latency(delegation: Delegation, hardware: TargetHardware) -> Prediction:
    if not delegation.delegated:
        return Prediction(0, 0.0, 0)
    return get_analysis(_compute_delegated_latency, delegation.ops[0].parent, delegation, hardware)


def _compute_delegated_latency(_: ir.Operation, delegation: Delegation, hardware: TargetHardware) -> Prediction:
    return predict_partition_latency([delegation.ops[node] for node in sorted(delegation.delegated)], hardware)


def predict_latency(delegation: Delegation, hardware: TargetHardware) -> Prediction:
    """The CPU runs the ops that `delegation` does not give to `hardware`."""
    delegated = predict_delegated_latency(delegation, hardware)
    fallback_microseconds = math.fsum(map(get_hardware(CPU).get_cost, delegation.fallback_ops))
    return delegated._replace(microseconds=delegated.microseconds + fallback_microseconds)
