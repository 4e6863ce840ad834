"""The `tac-outline-partitions` pass."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.attributes import CPU, DEVICE, FINGERPRINT, Target
from tac.ir.control_flow import has_placeable_regions
from tac.ir.functions import get_defined_functions, get_modules
from tac.ir.identity import OpSet
from tac.ir.ops import get_block_ops, get_blocks, get_inference_type, is_compute_op
from tac.ir.outlining import cluster_block, find_scope_bound_ops, remove_dead_constants
from tac.passes.base import Pass, pass_option
from tac.passes.lower_subgraphs import inline_raised_functions
from tac.passes.raise_target_subgraphs import generate_interface_names, raise_cluster
from tac.placement.annotations import require_placement


@dataclass(frozen=True)
class OutlinePartitions(Pass):
    """Move each partition of a placement, the ops that one device can run as one step, into a function."""

    argument = "outline-partitions"
    caches_symbols = True

    skip_cpu_ops: bool = pass_option(False, "leave CPU ops where they are")

    def run(self, root: ir.Operation) -> None:
        require_placement(root, self.argument)
        for module in get_modules(root):
            inline_raised_functions(module)
            names = generate_interface_names(module, "partition")
            for function in get_defined_functions(module):
                self._outline_regions(function, find_scope_bound_ops(function), module, names)
                remove_dead_constants(function)

    def _outline_regions(self, owner: ir.Operation, bound: OpSet, module: ir.Operation, names: Iterator[str]) -> None:
        for block in list(get_blocks(owner)):
            ops = get_block_ops(block)[:-1]
            keys = [None if op in bound else self._get_partition_key(op) for op in ops]
            for cluster in cluster_block(block, keys):
                first, key = ops[cluster[0]], keys[cluster[0]]
                if key:
                    target = Target(key[0], get_inference_type(first))
                    name = next(names)
                    raise_cluster([ops[node] for node in cluster], target, module, name, f"{name}_{target.device}")
                elif has_placeable_regions(first):
                    self._outline_regions(first, bound, module, names)

    def _get_partition_key(self, op: ir.Operation) -> tuple[str, str | None] | None:
        """The CPU's loops and branches stay in place, since their bodies have partitions of their own."""
        device = DEVICE.get(op) or CPU
        if not is_compute_op(op) or (device == CPU and (self.skip_cpu_ops or has_placeable_regions(op))):
            return None
        return device, FINGERPRINT.get(op)
