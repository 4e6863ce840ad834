"""The `tac-remove-shape-guards` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.ir.functions import get_entry_block, get_public_functions
from tac.ir.ops import get_block_ops, is_compute_op, is_used
from tac.passes.base import Pass
from tac.rewrites.shape_guards import get_guard_index


@dataclass(frozen=True)
class RemoveShapeGuards(Pass):
    """Remove the shape guards of an earlier translation, so that rules see the graph without them."""

    argument = "remove-shape-guards"
    preserves_analyses = True

    def run(self, root: ir.Operation) -> None:
        for function in get_public_functions(root):
            ops = [op for op in get_block_ops(get_entry_block(function)) if get_guard_index(op.location) is not None]
            if ops:
                get_analysis_manager().invalidate(function)
            for op in reversed([op for op in ops if len(op.results) == 1]):
                if is_compute_op(op) and is_used(op.result) and op.result.type == op.operands[0].type:
                    op.result.replace_all_uses_with(op.operands[0])
                if not is_used(op.result):
                    op.erase()
