"""The `tac-remove-shape-guards` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.functions import get_public_functions
from tac.passes.base import Pass
from tac.rewrites.shape_guards import remove_guards


@dataclass(frozen=True)
class RemoveShapeGuards(Pass):
    """Remove the shape guards of an earlier translation, so that rules see the graph without them."""

    argument = "remove-shape-guards"
    preserves_analyses = True

    def run(self, root: ir.Operation) -> None:
        for function in get_public_functions(root):
            remove_guards(function)
