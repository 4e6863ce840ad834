"""The `tac-remove-shape-guards` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.functions import get_entry_block, get_public_functions
from tac.ir.locations import get_location_name
from tac.ir.ops import get_block_ops, is_compute_op, is_used
from tac.passes.base import Pass
from tac.tflite.changes import get_guard_index


@dataclass(frozen=True)
class RemoveShapeGuards(Pass):
    """Remove the shape guards of an earlier translation, so that rules see the graph without them."""

    argument = "remove-shape-guards"

    def run(self, root: ir.Operation) -> None:
        for function in get_public_functions(root):
            for op in reversed(get_block_ops(get_entry_block(function))):
                if len(op.results) != 1 or get_guard_index(get_location_name(op.location) or "") is None:
                    continue
                if is_compute_op(op) and is_used(op.result) and op.result.type == op.operands[0].type:
                    op.result.replace_all_uses_with(op.operands[0])
                if not is_used(op.result):
                    op.erase()
