"""The groups of ops that a device takes together: those that its rules fuse, and those that it cannot separate."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from tac.analysis.declared_shapes import find_ops_with_unreliable_shapes
from tac.bindings import get_address, ir
from tac.ir.attributes import CPU, FINGERPRINT
from tac.ir.constants import is_weight_dequantize
from tac.ir.identity import OpMap, OpSet
from tac.ir.ops import get_block_ops, get_nested_ops, get_users, has_side_effects, is_compute_op
from tac.ir.outlining import cluster_block
from tac.ir.types import type_of
from tac.legalization.legalizer import Legalizer
from tac.planning.clustering import find_connected_components
from tac.rewriter.pdl import matches_root, may_match_producers
from tac.rewriter.trace import RewriteTrace
from tac.target.interface import TargetHardware

_MAX_PARTIAL_FUSION_SIZE = 8
"""Where a rule fuses the result of another fusion, the earlier one stays a candidate up to this many ops."""
_MAX_SEARCH_COUNT = 3


class OpGroup(NamedTuple):
    members: Sequence[ir.Operation]
    """In program order."""
    is_inseparable: bool
    """Whether no member may be on the device without the others."""


@dataclass
class DeviceSupport:
    """What one device can do with the ops of one function."""

    supported: OpSet
    legalizable: OpSet = field(default_factory=OpSet)
    """The unsupported ops that its rules make supported."""
    groups: list[OpGroup] = field(default_factory=list)


def find_device_support(
    function: ir.Operation,
    ops: Sequence[ir.Operation],
    legalizer: Legalizer,
    is_legalizable_alone: Callable[[ir.Operation], bool],
) -> DeviceSupport:
    """`ops` are those of `function` that may be placed, in program order.

    The rules run on a copy of the whole function, unless each unsupported op is rewritten independently of the others.
    """
    hardware = legalizer.hardware
    support = DeviceSupport(OpSet(ops if hardware.name == CPU else filter(hardware.supports, ops)))
    searches: list[list[tuple[ir.Operation, ir.Operation]]] = []
    unsupported = [op for op in ops if op not in support.supported] if hardware.cures else []
    if (
        hardware.patterns
        or _may_fuse(function, unsupported, hardware)
        or not all(map(is_legalizable_alone, unsupported))
    ):
        searches = list(_search_fusions(function, legalizer, support))
    else:
        support.legalizable = OpSet(unsupported)
    members = [op for op in ops if op in support.supported or op in support.legalizable]
    nodes = (
        OpMap((op, node) for node, op in enumerate(members)) if hardware.name != CPU or any(searches) else OpMap[int]()
    )

    def to_edges(pairs: Sequence[tuple[ir.Operation, ir.Operation]]) -> list[tuple[int, int]]:
        return [
            (nodes[first], nodes[second])
            for first, second in pairs
            if first in nodes and second in nodes and first.block == second.block
            if FINGERPRINT.get(first) == FINGERPRINT.get(second)
        ]

    inseparable_edges = to_edges(
        [
            (op, user)
            for op in nodes
            for result in op.results
            if not hardware.can_hold(type_of(result)) or is_weight_dequantize(op)
            for user in get_users(result)
        ]
    )
    inseparable = _find_components(inseparable_edges)
    groups = dict.fromkeys(inseparable, True)
    for pairs in searches:
        for group in _list_fusions(inseparable, to_edges(pairs)):
            groups.setdefault(group, False)
    support.groups = [OpGroup([members[node] for node in group], flag) for group, flag in groups.items()]
    return support


def _may_fuse(function: ir.Operation, unsupported: Sequence[ir.Operation], hardware: TargetHardware) -> bool:
    """Whether the legalization of an op in `unsupported` may depend on the ops around it."""
    examples = {op.name: op for op in unsupported}
    rules = {name: [rule for rule in hardware.cures if matches_root(rule, op)] for name, op in examples.items()}
    has_match = any(may_match_producers(rule, op) for op in unsupported for rule in rules[op.name])
    return has_match or bool(unsupported and find_ops_with_unreliable_shapes(function))


def _search_fusions(
    function: ir.Operation, legalizer: Legalizer, support: DeviceSupport
) -> Iterator[list[tuple[ir.Operation, ir.Operation]]]:
    """Pairs of a root op and an op that is fused into it. The first search also fills `support.legalizable`.

    A fusion hides those that overlap it, so each further search leaves the earlier roots as they are.
    """
    ops, frozen = get_nested_ops(function), set[int]()
    for search_index in range(_MAX_SEARCH_COUNT):
        candidate = legalizer.create_candidate(function, frozen)
        fallback = candidate.find_fallback_origins(OpSet(legalizer.find_unsupported_ops(candidate.function)))
        candidate.discard()
        pairs = [pair for pair in list_fused_origins(ops, candidate.trace) if fallback.isdisjoint(pair)]
        origins = {origin for pair in pairs for origin in pair} if search_index else set(range(len(ops))) - fallback
        support.legalizable |= OpSet(ops[origin] for origin in origins if is_compute_op(ops[origin]))
        if not pairs:
            return
        yield [(ops[root], ops[other]) for root, other in pairs]
        if not legalizer.hardware.patterns:
            return
        frozen.update(root for root, _ in pairs)


def list_fused_origins(ops: Sequence[ir.Operation], trace: RewriteTrace) -> list[tuple[int, int]]:
    """A producer is erased with the last of its users, but is fused into all that were rewritten."""
    origins = OpMap((op, origin) for origin, op in enumerate(ops if trace.fused_origins else ()))
    rewritten, pairs = {application.origin for application in trace.applied}, []
    for root, other in trace.fused_origins:
        users = [origins[user] for result in ops[other].results for user in get_users(result)]
        pairs += [(root, other), *((root, user) for user in users if user in rewritten and user != root)]
    return pairs


def _find_components(edges: Sequence[tuple[int, int]]) -> list[tuple[int, ...]]:
    nodes = sorted({node for edge in edges for node in edge})
    indices = {node: index for index, node in enumerate(nodes)}
    roots = find_connected_components(len(nodes), ((indices[first], indices[second]) for first, second in edges))
    components: dict[int, list[int]] = {}
    for node, root in zip(nodes, roots, strict=True):
        components.setdefault(root, []).append(node)
    return [tuple(component) for component in components.values() if len(component) > 1]


def _list_fusions(inseparable: Sequence[tuple[int, ...]], edges: Sequence[tuple[int, int]]) -> list[tuple[int, ...]]:
    """The components that `edges` form with `inseparable`, and the small ones that they were built up from."""
    fusions = _find_components([*edges, *(edge for group in inseparable for edge in pairwise(group))])
    partial = {node: frozenset(group) for group in inseparable for node in group}
    for root, pairs in groupby(edges, key=lambda edge: edge[0]):
        parts = [partial.get(node, frozenset({node})) for node in (root, *(other for _, other in pairs))]
        if max(map(len, parts)) < _MAX_PARTIAL_FUSION_SIZE and len(merged := frozenset[int]().union(*parts)) > 1:
            partial.update(dict.fromkeys(merged, merged))
            fusions.append(tuple(sorted(merged)))
    return fusions


class Schedule:
    """The order of the ops in each block, which decides whether a group can be replaced in one position."""

    def __init__(self) -> None:
        self._positions: dict[int, tuple[int, int]] = {}
        """By address, the op's index in its block, and the number of ops with side effects before it."""

    def _get_position(self, op: ir.Operation) -> tuple[int, int]:
        if get_address(op) not in self._positions:
            self._record_positions(get_block_ops(op.block))
        return self._positions[get_address(op)]

    def _record_positions(self, ops: Sequence[ir.Operation]) -> None:
        effect_count = 0
        for index, op in enumerate(ops):
            self._positions[get_address(op)] = index, effect_count
            effect_count += has_side_effects(op)

    def can_replace(self, members: Sequence[ir.Operation]) -> bool:
        """Whether all of `members` can move to the last one, without passing a user or another side effect."""
        last, inside = members[-1], OpSet(members)
        last_index, effect_count = self._get_position(last)
        effects = [op for op in members[:-1] if has_side_effects(op)]
        if effects and effect_count - self._get_position(effects[0])[1] > len(effects):
            return False
        for user in (user for op in members for result in op.results for user in get_users(result)):
            while user.name != "func.func" and user.block != last.block:
                user = user.parent
            if user.name != "func.func" and user not in inside and self._get_position(user)[0] < last_index:
                return False
        return all(self._get_position(op)[0] <= last_index for op in members)

    def make_contiguous(self, groups: Sequence[OpGroup]) -> list[OpGroup]:
        """Reorder blocks so that the largest groups can be replaced. One that lies on a cycle is split."""
        by_block: dict[ir.Block, list[OpGroup]] = {}
        for group in groups:
            by_block.setdefault(group.members[0].block, []).append(group)
        result = []
        for block, block_groups in by_block.items():
            if all(self.can_replace(group.members) for group in block_groups):
                result += block_groups
                continue
            by_size = sorted(block_groups, key=lambda group: len(group.members))
            keys = OpMap((op, index) for index, group in enumerate(by_size) for op in group.members)
            ops = get_block_ops(block)[:-1]
            clusters = cluster_block(block, [keys.get(op) for op in ops])
            self._record_positions(get_block_ops(block))
            cluster_indices = OpMap((ops[node], index) for index, nodes in enumerate(clusters) for node in nodes)
            for group in block_groups:
                parts = groupby(sorted(group.members, key=self._get_position), key=cluster_indices.__getitem__)
                result += [group._replace(members=list(members)) for _, members in parts]
        return [group for group in result if len(group.members) > 1]
