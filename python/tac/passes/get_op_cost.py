"""The `tac-get-op-cost` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.attributes import COST, DEVICE
from tac.ir.ops import work_ops
from tac.legalization.devices import get_op_hardware
from tac.passes.base import Pass


@dataclass(frozen=True)
class GetOpCost(Pass):
    """Set `tac.cost` on each op that has a device."""

    argument = "get-op-cost"
    needs_module = False

    def run(self, root: ir.Operation) -> None:
        for op in work_ops(root):
            if DEVICE.get(op):
                COST.set(op, float(get_op_hardware(op).get_cost(op)))
