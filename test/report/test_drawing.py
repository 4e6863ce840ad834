import random
from itertools import combinations

import pytest

from tac.report.data import Node
from tac.report.drawing import BOX_HEIGHT, BOX_WIDTH, compute_drawing


@pytest.mark.parametrize("node_count", [0, 1, 2, 40, 450])
@pytest.mark.parametrize("seed", range(3))
def test_boxes_are_disjoint_and_above_their_first_user(node_count, seed):
    rng = random.Random(seed)
    nodes = [Node(index, "main", "add", "", "GPU", 1.0) for index in range(node_count)]
    for node in nodes[1:]:
        node.inputs = [rng.randrange(max(0, node.id - 9), node.id) for _ in range(rng.randint(0, 3))]
    drawing = compute_drawing(nodes)
    assert len(drawing.boxes) == node_count
    assert all(0 < box.x < drawing.width and 0 < box.y < drawing.height for box in drawing.boxes)
    assert all(abs(a.x - b.x) >= BOX_WIDTH or abs(a.y - b.y) >= BOX_HEIGHT for a, b in combinations(drawing.boxes, 2))
    first_edges = dict(reversed(drawing.edges))
    assert all(drawing.boxes[source].y < drawing.boxes[target].y for source, target in first_edges.items())
