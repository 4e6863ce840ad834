"""LiteRT's own kernels."""

from __future__ import annotations

from tac.bindings import ir
from tac.target.cost_parameters import CostParameters, EstimatedHardware


class Cpu(EstimatedHardware):
    name = "CPU"
    description = "LiteRT's built-in kernels, which run every op that is not delegated"
    # One big core of a mid-range phone.
    cost_parameters = CostParameters(
        launch_us=1.0,
        multiply_adds_per_us=10_000,
        bytes_per_us=10_000,
        quantized_speedup=2.5,
        transfer_us=10.0,
        transfer_bytes_per_us=10_000,
    )

    def refusal(self, op: ir.Operation) -> str | None:
        return None
