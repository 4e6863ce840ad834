"""The base of the built-in devices, whose costs are estimated microseconds."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tac.bindings import cache_ir, ir
from tac.ir.ops import get_inference_type, get_op_signature, get_workload
from tac.target.interface import TargetHardware


class CostParameters(NamedTuple):
    launch_us: float
    multiply_adds_per_us: float
    bytes_per_us: float
    quantized_speedup: float
    transfer_us: float
    transfer_bytes_per_us: float

    def estimate_microseconds(self, launch_count: int, multiply_adds: float, moved_bytes: int) -> float:
        return (
            launch_count * self.launch_us + multiply_adds / self.multiply_adds_per_us + moved_bytes / self.bytes_per_us
        )


class EstimatedHardware(TargetHardware):
    cost_parameters: CostParameters

    def op_cost(self, op: ir.Operation) -> float:
        costs, signature = _get_cost_cache(self.cost_parameters), get_op_signature(op)
        cost = costs.get(signature)
        return costs.setdefault(signature, self._estimate_cost(op)) if cost is None else cost

    def _estimate_cost(self, op: ir.Operation) -> float:
        workload, parameters = get_workload(op), self.cost_parameters
        speedup = parameters.quantized_speedup if get_inference_type(op).is_quantized else 1.0
        return parameters.estimate_microseconds(1, workload.multiply_adds / speedup, workload.moved_bytes)

    def switching_cost(self, source: TargetHardware, size_bytes: int) -> float:
        """The slower of the two devices determines the transfer time."""
        if source.name == self.name:
            return 0.0
        ends = [end.cost_parameters for end in (self, source) if isinstance(end, EstimatedHardware)]
        return max(parameters.transfer_us + size_bytes / parameters.transfer_bytes_per_us for parameters in ends)


@cache_ir
def _get_cost_cache(parameters: CostParameters) -> dict[Hashable, float]:
    """By op signature. `get_workload` gives its dialect hook only the name, types and attributes of an op."""
    return {}
