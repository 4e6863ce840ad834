"""The `tac-compute-cost` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.analysis.data_flow import DEFAULT_TRIP_COUNT, use_default_trip_count
from tac.bindings import ir
from tac.ir.attributes import COST, INTERFACE_NAME
from tac.ir.functions import get_all_defined_functions
from tac.legalization.devices import get_op_hardware
from tac.passes.base import Pass, pass_option
from tac.placement.problem_builder import TRIP_COUNT_HELP


@dataclass(frozen=True)
class ComputeCost(Pass):
    """Set `tac.cost` on each function that has an interface name."""

    argument = "compute-cost"
    needs_module = False

    default_trip_count: int = pass_option(DEFAULT_TRIP_COUNT, TRIP_COUNT_HELP)

    def run(self, root: ir.Operation) -> None:
        for function in get_all_defined_functions(root):
            if INTERFACE_NAME.get(function) is not None:
                with use_default_trip_count(self.default_trip_count):
                    COST.set(function, float(get_op_hardware(function).func_cost(function)))
