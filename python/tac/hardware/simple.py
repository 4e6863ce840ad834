"""A base class for plug-ins that describe a device relative to the CPU."""

from __future__ import annotations

from collections.abc import Sequence

from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU
from tac.ir.ops import get_op_name
from tac.ir.types import TensorType
from tac.support.errors import TacError
from tac.target.interface import TargetHardware
from tac.target.legality import Unsupported


class SimpleHardware(TargetHardware):
    """A device that supports the CPU's ops, except for a deny list, and runs them `advantage` times as fast."""

    advantage: float = 1.0
    denied: Sequence[str] = ()
    """The names of unsupported ops."""

    def initialize(self) -> None:
        if not self.advantage > 0:
            raise TacError(f"{self.name}: advantage is {self.advantage}; it must be positive")

    def denies(self, op: ir.Operation) -> bool:
        return get_op_name(op) in self.denied

    def refusal(self, op: ir.Operation) -> str | None:
        if self.denies(op):
            return Unsupported("{device} denies {op}", "denied_op", device=self.name, op=get_op_name(op))
        return super().refusal(op) if get_op_name(op) in self.operations else get_hardware(CPU).refusal(op)

    def op_cost(self, op: ir.Operation) -> float:
        if get_op_name(op) in self.operations:
            return super().op_cost(op)
        return get_hardware(CPU).get_cost(op) / self.advantage

    def switching_cost(self, source: TargetHardware, size_bytes: int) -> float:
        return 0.0 if source.name == self.name else get_hardware(CPU).switching_cost(self, size_bytes)

    def transfer_bytes(self, tensor: TensorType) -> int:
        return get_hardware(CPU).transfer_bytes(tensor)

    @property
    def has_free_boundaries(self) -> bool:
        return get_hardware(CPU).has_free_boundaries
