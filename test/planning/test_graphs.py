import random

import pytest

from tac.planning.clustering import cluster_nodes
from tac.planning.partitioning import partition_graph, select_largest_partitions


def create_random_graph(rng, node_count):
    return [rng.sample(range(node), min(node, rng.randint(0, 2))) for node in range(node_count)]


@pytest.mark.parametrize("seed", range(50))
def test_clusters_can_run_in_the_order_given(seed):
    rng = random.Random(seed)
    predecessors, keys = create_random_graph(rng, 40), [rng.choice(["a", "b", "c", None]) for _ in range(40)]
    groups = cluster_nodes(keys, predecessors)
    order = [node for group in groups for node in group]
    assert sorted(order) == list(range(40))
    assert all(order.index(source) < order.index(node) for node in order for source in predecessors[node])
    assert all(len({keys[node] for node in group}) == 1 for group in groups)


def test_a_partition_includes_unconnected_nodes_and_the_largest_is_selected():
    partitions = partition_graph([True, False, True, True, True], [[], [0], [1], [], [2]])
    assert partitions == [[0, 3], [2, 4]]
    assert select_largest_partitions(partitions, 1) == [[0, 3]]


def test_the_first_node_decides_whether_the_delegate_gets_the_first_round():
    is_claimed, predecessors = [True, False, True], [[], [], [0, 1]]
    assert partition_graph(is_claimed, predecessors) == [[0], [2]]
    assert partition_graph(is_claimed, predecessors, first_node=1) == [[0, 2]]
