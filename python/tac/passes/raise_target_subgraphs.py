"""The `tac-raise-target-subgraphs` pass."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import (
    COMPILER_VERSION,
    CPU,
    FINGERPRINT,
    INTERFACE_NAME,
    REGION,
    AttributeAccessor,
    Target,
    get_target,
    set_target,
)
from tac.ir.constants import is_weight_dequantize
from tac.ir.functions import get_defined_functions, get_functions_by_symbol, get_modules
from tac.ir.identity import OpSet
from tac.ir.ops import get_block_ops, get_blocks, get_op_and_nested_ops, is_compute_op
from tac.ir.outlining import cluster_block, find_scope_bound_ops, outline_ops, remove_dead_constants
from tac.ir.types import type_of
from tac.passes.base import Pass, pass_option
from tac.planning.clustering import find_connected_components
from tac.support.errors import TacError

_Key = tuple[str, str | None, str | None]


class _Scope(NamedTuple):
    module: ir.Operation
    interfaces: Iterator[str]
    bound_ops: OpSet


@dataclass(frozen=True)
class RaiseTargetSubgraphs(Pass):
    """Move each cluster of ops with one target into a function of its own."""

    argument = "raise-target-subgraphs"
    caches_symbols = True

    skip_raise_cpu_ops: bool = pass_option(False, "leave CPU ops where they are")
    ignore_inference_type: bool = pass_option(False, "cluster by device alone")
    granularity: str = pass_option(
        "cluster", "`cluster`, or `op` for single ops and the regions that rules rewrite as one"
    )

    def run(self, root: ir.Operation) -> None:
        if self.granularity not in ("cluster", "op"):
            raise TacError(f"the granularity must be cluster or op, not '{self.granularity}'")
        for module in get_modules(root):
            interfaces = generate_interface_names(module, "func")
            for function in get_defined_functions(module):
                scope = _Scope(module, interfaces, find_scope_bound_ops(function))
                for block in list(get_blocks(function)):
                    self._raise_block(block, scope, self.skip_raise_cpu_ops)
                remove_dead_constants(function)

    def _raise_block(self, block: ir.Block, scope: _Scope, skips_cpu_ops: bool) -> None:
        ops = get_block_ops(block)[:-1]
        targets = [get_target(op) if is_compute_op(op) else None for op in ops]
        keys = [
            None if op in scope.bound_ops else self._get_cluster_key(op, target, skips_cpu_ops)
            for op, target in zip(ops, targets, strict=True)
        ]
        groups = cluster_block(block, keys if self.granularity == "cluster" else _find_regions(ops, keys))

        # Other devices' clusters by the first appearance of their key, then the CPU's.
        ranks = {key: (key[0] == CPU, rank) for rank, key in enumerate(dict.fromkeys(keys)) if key}
        for _, first, group in sorted((ranks[key], group[0], group) for group in groups if (key := keys[group[0]])):
            members, target = [ops[node] for node in group], targets[first]
            assert target is not None
            interface = next(scope.interfaces)
            raise_cluster(members, target, scope.module, interface, f"{interface}_{target}")
            if target.device == CPU:
                self._raise_regions(members, scope)
        self._raise_regions(
            [op for op, target, key in zip(ops, targets, keys, strict=True) if target and not key], scope
        )

    def _raise_regions(self, ops: Sequence[ir.Operation], scope: _Scope) -> None:
        for block in [block for op in ops for block in get_blocks(op)]:
            self._raise_block(block, scope, skips_cpu_ops=True)

    def _get_cluster_key(self, op: ir.Operation, target: Target | None, skips_cpu_ops: bool) -> _Key | None:
        if target is None or (skips_cpu_ops and target.device == CPU):
            return None
        return target.device, None if self.ignore_inference_type else target.inference_type, FINGERPRINT.get(op)


def _find_regions(ops: Sequence[ir.Operation], keys: Sequence[_Key | None]) -> list[int | None]:
    """A region number for each op. Ops of one device share one if rules rewrite them together.

    That is, if they have the same `tac.region`, or a tensor between them is weights or cannot be on their device.
    """
    producers = {result: node for node, op in enumerate(ops) if keys[node] for result in op.results}
    edges = [
        (producers[value], node)
        for node, (op, key) in enumerate(zip(ops, keys, strict=True))
        for value in op.operands
        if key and value in producers and (other := keys[producers[value]]) and other[::2] == key[::2]
        if not get_hardware(key[0]).can_hold(type_of(value)) or is_weight_dequantize(ops[producers[value]])
    ]
    first_nodes: dict[Hashable, int] = {}
    for node, (op, key) in enumerate(zip(ops, keys, strict=True)):
        if key and (region := REGION.get(op)) is not None:
            edges.append((first_nodes.setdefault((region, key), node), node))
    components = find_connected_components(len(ops), edges)
    return [component if key else None for component, key in zip(components, keys, strict=True)]


def generate_interface_names(module: ir.Operation, prefix: str) -> Iterator[str]:
    functions = get_functions_by_symbol(module)
    taken = {INTERFACE_NAME.get(function) for function in functions.values()}
    taken.update("_".join(symbol.split("_")[:2]) for symbol in functions)
    return (name for number in count() if (name := f"{prefix}_{number}") not in taken)


def raise_cluster(
    members: Sequence[ir.Operation], target: Target, module: ir.Operation, interface: str, symbol: str
) -> None:
    inside = [op for member in members for op in get_op_and_nested_ops(member)]
    for op in inside:
        REGION.remove(op)
    inherited: dict[AttributeAccessor[str], str] = {}
    for accessor in (FINGERPRINT, COMPILER_VERSION):
        for op in inside:
            value = accessor.get(op)
            if value is not None and inherited.setdefault(accessor, value) != value:
                raise TacError(
                    f"'{accessor.name}' is '{value}' here, but '{inherited[accessor]}' in the same cluster", op.location
                )
    function, call = outline_ops(members, module, symbol)
    for annotated in (function, call):
        set_target(annotated, target)
        INTERFACE_NAME.set(annotated, interface)
    for accessor, value in inherited.items():
        accessor.set(function, value)
