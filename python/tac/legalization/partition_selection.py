"""Rewrites a graph so that the one partition which the runtime keeps has the highest CPU cost.

The runtime schedules each op as early as it can, and keeps the partition with the most nodes. That depends on which
op comes first, and no-op reshapes can pad the count. Control edges cannot be used: the runtime reads them
again, by index, after the first delegate has shortened the plan, and then fails or reorders side effects.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU
from tac.ir.builder import Builder
from tac.ir.graph import compute_predecessors
from tac.ir.identity import OpSet
from tac.ir.ops import get_producer, is_constant
from tac.ir.types import shape_of, type_of
from tac.legalization.delegation import Delegation, predict_delegation
from tac.planning.partitioning import partition_graph, select_largest_partitions
from tac.rewriter.trace import RewriteTrace
from tac.target.interface import TargetHardware

_MAX_PADDING_OPS = 512
_MIN_PADDING_GAIN = 1.25
"""The factor by which a partition's CPU cost must exceed that of the selected one, for it to be padded."""


def optimize_partition_selection(function: ir.Operation, hardware: TargetHardware, trace: RewriteTrace) -> Delegation:
    delegation = predict_delegation(function, hardware)
    if hardware.max_partitions != 1 or len(delegation.partitions) < 2:
        return delegation
    ops, is_claimed, cpu = delegation.ops, delegation.is_claimed, get_hardware(CPU)
    costs = [cpu.get_cost(op) for op in ops]

    def sum_costs(nodes: Collection[int]) -> float:
        return math.fsum(costs[node] for node in nodes)

    # The first op decides whether the delegate or the CPU gets the first round. Any root can be first.
    roots = (
        node
        for node, predecessors in enumerate(compute_predecessors(ops))
        if not predecessors and is_claimed[node] != is_claimed[0]
    )
    plans = []
    for first_node in dict.fromkeys((0, next(roots, 0))):
        partitions = partition_graph(is_claimed, delegation.predecessors, first_node)
        (selected,), costliest = select_largest_partitions(partitions, 1), max(partitions, key=sum_costs)
        plans.append((sum_costs(selected), first_node, selected, 0))
        if (padding_count := len(selected) - len(costliest) + 1) <= _MAX_PADDING_OPS:
            plans.append((sum_costs(costliest) / _MIN_PADDING_GAIN, first_node, costliest, padding_count))
    _, first_node, selected, padding_count = max(plans, key=lambda plan: plan[0])
    if first_node:
        _move_to_front(ops[first_node])
    if padding_count:
        _insert_no_op_padding(OpSet(ops[node] for node in selected), padding_count, hardware, trace)
    if first_node or padding_count:
        get_analysis_manager().invalidate(function)
    return predict_delegation(function, hardware)


def _move_to_front(op: ir.Operation) -> None:
    """Move `op`, and the constants that it reads, to the start of its block."""
    first = next(iter(op.block)).operation
    if first != op:
        op.move_before(first)
    for producer in map(get_producer, op.operands):
        if producer is not None:
            _move_to_front(producer)


def _insert_no_op_padding(members: OpSet, count: int, hardware: TargetHardware, trace: RewriteTrace) -> None:
    """Reshapes of one small tensor to its own shape, which the device drops when it compiles."""
    uses = [
        (type_of(value).size_bytes, op, index)
        for op in members
        for index, value in enumerate(op.operands)
        if type_of(value).size_bytes and ((producer := get_producer(value)) is None or not is_constant(producer))
    ]
    for _, op, index in sorted(uses, key=lambda use: use[0]):
        build, value = Builder(op), op.operands[index]
        shape = build.ints(shape_of(value))
        for _ in range(count):
            value = build.op("reshape", [value, shape], type_of(value))
        if hardware.supports(build.created[1]):
            op.operands[index] = value
            for new in build.created:
                trace.notify_op_inserted(new, trace.origins[op])
            return
        for new in reversed(build.created):
            new.erase()
