"""How LiteRT splits a graph between a delegate and the CPU."""

from __future__ import annotations

from collections.abc import Sequence


def partition_graph(
    is_claimed: Sequence[bool], predecessors: Sequence[Sequence[int]], first_node: int = 0
) -> list[list[int]]:
    """The delegate's partitions, in execution order.

    The runtime works in rounds, claimed and unclaimed by turns, starting with the class of the first node in the file.
    A round takes every node of its class that can run by then, connected to the others or not.
    """
    rounds: list[int] = []
    partitions: dict[int, list[int]] = {}
    for node, claimed in enumerate(is_claimed):
        earliest = max([rounds[predecessor] for predecessor in predecessors[node]], default=0)
        rounds.append(earliest + (earliest + (claimed != is_claimed[first_node])) % 2)
        if claimed:
            partitions.setdefault(rounds[node], []).append(node)
    return [partitions[index] for index in sorted(partitions)]


def select_largest_partitions(partitions: Sequence[list[int]], limit: int | None) -> list[list[int]]:
    """The partitions that a delegate keeps: those with the most nodes, the earlier of equals first."""
    return sorted(partitions, key=len, reverse=True)[:limit]
