"""The objective that ranks the candidates of one function: known defects first, then cost."""

from __future__ import annotations

import math
from typing import NamedTuple

from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU
from tac.ir.identity import OpSet
from tac.ir.ops import get_nested_ops
from tac.legalization.delegation import Delegation
from tac.legalization.legalizer import Candidate
from tac.target.legality import Hazard


class Score(NamedTuple):
    """Scores compare field by field, and lower is better."""

    defect_count: int
    """The known defects that the runtime will execute."""
    cost: float
    fallback_node_count: int

    def is_no_worse_than(self, other: Score) -> bool:
        """Ignores `fallback_node_count`, which only breaks ties."""
        return (self.defect_count, self.cost) <= (other.defect_count, other.cost)


class Objective:
    """The cost of a candidate is the CPU's cost of the original ops that it leaves to the CPU."""

    def __init__(self, original: ir.Operation) -> None:
        self._original = original
        self._original_ops: list[ir.Operation] = []
        self._cpu_costs: dict[int, float] = {}

    def is_optimal(self, delegation: Delegation) -> bool:
        """Whether no candidate can have a lower score than the function with this delegation."""
        return delegation.is_fully_delegated

    def compute_score(self, candidate: Candidate, delegation: Delegation) -> Score:
        fallback_ops = OpSet(delegation.fallback_ops)
        return Score(
            defect_count=len(delegation.defective_nodes) + isinstance(delegation.graph_reason, Hazard),
            cost=math.fsum(map(self._get_cpu_cost, candidate.find_fallback_origins(fallback_ops))),
            fallback_node_count=0 if delegation.graph_reason else len(fallback_ops),
        )

    def _get_cpu_cost(self, origin: int) -> float:
        if origin not in self._cpu_costs:
            self._original_ops = self._original_ops or get_nested_ops(self._original)
            self._cpu_costs[origin] = get_hardware(CPU).get_cost(self._original_ops[origin])
        return self._cpu_costs[origin]
