"""Delegation prediction: which ops LiteRT gives to a device, when a function is one subgraph of one file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tac.analysis.manager import get_analysis
from tac.bindings import ir
from tac.ir.attributes import DEVICE
from tac.ir.functions import get_entry_block
from tac.ir.graph import compute_implied_edges, compute_predecessors, get_control_edges
from tac.ir.ops import get_block_ops, is_compute_op
from tac.planning.partitioning import partition_graph, select_largest_partitions
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard


@dataclass(frozen=True, eq=False)
class Delegation:
    """Nodes are indices into `ops`, the function's operators in file order."""

    ops: list[ir.Operation]
    predecessors: list[list[int]]
    unsupported_reasons: list[str | None]
    is_claimed: list[bool]
    partitions: list[list[int]]
    delegated: set[int]
    graph_reason: str | None

    @property
    def defective_nodes(self) -> list[int]:
        """The delegated nodes that have known defects."""
        return sorted(node for node in self.delegated if isinstance(self.unsupported_reasons[node], Hazard))

    @property
    def fallback_ops(self) -> list[ir.Operation]:
        return [op for node, op in enumerate(self.ops) if node not in self.delegated]

    @property
    def is_fully_delegated(self) -> bool:
        return len(self.delegated) == len(self.ops) and not any(self.unsupported_reasons) and not self.graph_reason


def _get_operators(function: ir.Operation) -> list[ir.Operation]:
    return [op for op in get_block_ops(get_entry_block(function)) if is_compute_op(op)]


def _compute_predecessors(function: ir.Operation) -> list[list[int]]:
    return compute_runtime_predecessors(get_analysis(_get_operators, function))


class Legality:
    """The analysis of which operators of a function a device supports."""

    def __init__(self, function: ir.Operation, hardware: TargetHardware) -> None:
        self.ops = get_analysis(_get_operators, function)
        self.unsupported_reasons = [hardware.refusal(op) for op in self.ops]
        self.graph_reason = hardware.graph_refusal(function)


def predict_delegation(
    function: ir.Operation, hardware: TargetHardware, is_taken: Callable[[ir.Operation], object] = DEVICE.get
) -> Delegation:
    """`is_taken` identifies the ops that an earlier delegate has; by default, those annotated with a device."""
    ops = get_analysis(Legality, function, hardware).ops
    taken_nodes = frozenset(node for node, op in enumerate(ops) if is_taken(op))
    return get_analysis(_compute_delegation, function, hardware, taken_nodes)


def _compute_delegation(function: ir.Operation, hardware: TargetHardware, taken_nodes: frozenset[int]) -> Delegation:
    legality = get_analysis(Legality, function, hardware)
    ops, reasons = legality.ops, legality.unsupported_reasons
    is_claimed = [
        not legality.graph_reason and (reason is None or isinstance(reason, Hazard)) and node not in taken_nodes
        for node, reason in enumerate(reasons)
    ]
    if not all(is_claimed):
        is_claimed = [claimed and not hardware.absorbs(op) for op, claimed in zip(ops, is_claimed, strict=True)]
    predecessors = [[] for _ in ops] if all(is_claimed) else get_analysis(_compute_predecessors, function)
    partitions = partition_graph(is_claimed, predecessors)
    delegated = {node for nodes in select_largest_partitions(partitions, hardware.max_partitions) for node in nodes}
    if defects := hardware.find_partition_defects([ops[node] for node in sorted(delegated)]):
        reasons = [reason or defects.get(op) for op, reason in zip(ops, reasons, strict=True)]
    return Delegation(ops, predecessors, reasons, is_claimed, partitions, delegated, legality.graph_reason)


def compute_runtime_predecessors(ops: Sequence[ir.Operation]) -> list[list[int]]:
    return compute_predecessors(ops, [*compute_implied_edges(ops), *get_control_edges(ops)])
