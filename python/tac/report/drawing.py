"""The positions of a graph's ops on the page. Graphviz computes them, and receives no text from the model."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import pygraphviz

from tac.report.data import Node

BOX_WIDTH, BOX_HEIGHT = 132, 22
_ROW_HEIGHT, _POINTS_PER_INCH = 35, 72
_MARGIN = 0.6 * BOX_WIDTH
_MAX_BOXES = 2500
_MAX_EDGE_LAYERS = 12
"""An edge gets a dummy vertex in each layer that it crosses, so longer edges are omitted from the layout."""
_CHUNK_SIZE = 400
"""Layout time is superlinear, so a large graph is laid out in chunks of this many consecutive boxes."""

_Edge: TypeAlias = tuple[int, int]
_Point: TypeAlias = tuple[float, float]


class Box(NamedTuple):
    """`x` and `y` are the coordinates of the center, in pixels."""

    nodes: Sequence[Node]
    x: float
    y: float


class Drawing(NamedTuple):
    boxes: list[Box]
    edges: list[_Edge]
    """Pairs of indices into `boxes`."""
    width: float
    height: float


def _group_nodes(nodes: Sequence[Node]) -> list[list[Node]]:
    """One group for each op. Above `_MAX_BOXES`, groups of consecutive ops, split by device if the limit allows."""
    size = math.ceil(2 * len(nodes) / _MAX_BOXES) if len(nodes) > _MAX_BOXES else 1
    groups = [list(run) for _, run in groupby(nodes, lambda node: (node.id // size, node.device, bool(node.reason)))]
    if len(groups) <= _MAX_BOXES:
        return groups
    return [list(nodes[start : start + size]) for start in range(0, len(nodes), size)]


def _select_layout_edges(box_count: int, edges: Sequence[_Edge]) -> list[_Edge]:
    """The short edges, and each box's first outgoing edge. `edges` are sorted by target."""
    depths = [0] * box_count
    for source, target in edges:
        depths[target] = max(depths[target], depths[source] + 1)
    first_targets = dict(reversed(edges))
    return [
        (source, target)
        for source, target in edges
        if depths[target] - depths[source] <= _MAX_EDGE_LAYERS or first_targets[source] == target
    ]


def _lay_out_chunk(box_count: int, edges: Sequence[_Edge]) -> list[_Point]:
    """The center of each box. The median x and the minimum y are 0."""
    graph = pygraphviz.AGraph(directed=True, nodesep=0.12, ranksep=0.17, splines="none", nslimit=4, mclimit=0.5)
    width, height = BOX_WIDTH / _POINTS_PER_INCH, BOX_HEIGHT / _POINTS_PER_INCH
    graph.node_attr.update(label="", fixedsize=True, width=width, height=height)
    graph.add_nodes_from(range(box_count))
    graph.add_edges_from(_select_layout_edges(box_count, edges))
    graph.layout("dot")
    points = [[float(text) for text in graph.get_node(box).attr["pos"].split(",")] for box in range(box_count)]
    median, top = statistics.median_high(x for x, _ in points), max(y for _, y in points)
    return [(x - median, top - y) for x, y in points]


def compute_drawing(nodes: Sequence[Node]) -> Drawing:
    groups = _group_nodes(nodes)
    box_by_node = {node.id: index for index, group in enumerate(groups) for node in group}
    pairs = ((box_by_node[source], box_by_node[node.id]) for node in nodes for source in node.inputs)
    edges = sorted({(source, target) for source, target in pairs if source != target}, key=lambda edge: edge[::-1])
    points: list[_Point] = []
    for start in range(0, len(groups), _CHUNK_SIZE):
        end, top = min(start + _CHUNK_SIZE, len(groups)), max((y + _ROW_HEIGHT for _, y in points), default=BOX_HEIGHT)
        chunk_edges = [(source - start, target - start) for source, target in edges if start <= source < target < end]
        points += [(x, top + y) for x, y in _lay_out_chunk(end - start, chunk_edges)]
    left = min((x for x, _ in points), default=0) - _MARGIN
    boxes = [Box(group, x - left, y) for group, (x, y) in zip(groups, points, strict=True)]
    width, height = max((box.x for box in boxes), default=0), max((box.y for box in boxes), default=0)
    return Drawing(boxes, edges, width + _MARGIN, height + BOX_HEIGHT)
