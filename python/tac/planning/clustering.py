"""Groups nodes with equal keys into clusters that can each run as one step.

Nodes are numbered in an order in which they can run, and `predecessors[n]` lists what node n must follow.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection, Hashable, Iterable, Sequence
from graphlib import TopologicalSorter


def cluster_nodes(keys: Sequence[Hashable | None], predecessors: Sequence[Sequence[int]]) -> list[list[int]]:
    """Groups of nodes, in an order in which they can run. A node with no key is a group of its own.

    Each node joins the newest cluster of its key, unless that would close a cycle among the groups.
    """
    groups: list[list[int]] = []
    group_of: list[int] = []
    open_clusters: dict[Hashable, int] = {}
    downstream: dict[int, set[int]] = {}
    """For each open cluster, the groups that depend on it."""
    last_with_key = {key: node for node, key in enumerate(keys)}
    for node, key in enumerate(keys):
        sources = {group_of[predecessor] for predecessor in predecessors[node]}
        group = open_clusters.get(key, -1)
        if group < 0 or not sources.isdisjoint(downstream[group]):
            downstream.pop(group, None)
            group = len(groups)
            groups.append([])
            if key is not None:
                open_clusters[key], downstream[group] = group, set()
        groups[group].append(node)
        group_of.append(group)
        for other, dependents in downstream.items():
            if other != group and group not in dependents and (other in sources or not sources.isdisjoint(dependents)):
                dependents.add(group)
                dependents.update(downstream.get(group, ()))
        if last_with_key[key] == node:
            downstream.pop(group, None)
    return _sort_topologically(groups, group_of, predecessors)


def _sort_topologically(
    groups: Sequence[list[int]], group_of: Sequence[int], predecessors: Sequence[Sequence[int]]
) -> list[list[int]]:
    """A topological order of the groups. Of those that are ready, the one whose last node is earliest comes first."""
    sorter = TopologicalSorter(
        {
            group: {group_of[predecessor] for node in nodes for predecessor in predecessors[node]} - {group}
            for group, nodes in enumerate(groups)
        }
    )
    sorter.prepare()
    ready: list[tuple[int, int]] = []
    ordered = []
    while sorter.is_active():
        for group in sorter.get_ready():
            heapq.heappush(ready, (groups[group][-1], group))
        _, group = heapq.heappop(ready)
        ordered.append(groups[group])
        sorter.done(group)
    return ordered


def find_connected_components(node_count: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """For each node, the representative of its connected component.

    The union-find is written out, because importing that of `networkx` would take longer than placing a typical model.
    """
    parents = list(range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = node = parents[parents[node]]
        return node

    for first, second in edges:
        parents[find_root(second)] = find_root(first)
    return [find_root(node) for node in range(node_count)]


def find_nodes_on_paths(members: Collection[int], predecessors: Sequence[Sequence[int]]) -> list[int]:
    """The members, and every node on a path from one of them to another."""
    after = set(members)
    for node, sources in enumerate(predecessors):
        if not after.isdisjoint(sources):
            after.add(node)
    return sorted(after & find_ancestors(members, predecessors))


def find_ancestors(members: Collection[int], predecessors: Sequence[Sequence[int]]) -> set[int]:
    """The members, and all that they must follow."""
    found = set(members)
    for node in reversed(range(max(members, default=-1) + 1)):
        if node in found:
            found.update(predecessors[node])
    return found
