"""The `tac-lower-subgraphs` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.attributes import INTERFACE_NAME
from tac.ir.cleanup import merge_constants, remove_dead_functions, remove_dead_ops
from tac.ir.functions import get_defined_functions, get_functions_by_symbol, get_modules, inline_calls
from tac.passes.base import Pass


@dataclass(frozen=True)
class LowerSubgraphs(Pass):
    """Inline the raised functions, then drop dead functions and ops, and merge constants."""

    argument = "lower-subgraphs"
    caches_symbols = True

    def run(self, root: ir.Operation) -> None:
        for module in get_modules(root):
            _lower_module(module)


def inline_raised_functions(module: ir.Operation) -> None:
    """Like the pass, but it leaves a module that has no raised function as it is."""
    if any(INTERFACE_NAME.get(function) is not None for function in get_defined_functions(module)):
        _lower_module(module)


def _lower_module(module: ir.Operation) -> None:
    functions = get_functions_by_symbol(module)
    for function in get_defined_functions(module):
        if INTERFACE_NAME.get(function) is None:
            inline_calls(function, functions, lambda call: INTERFACE_NAME.get(call) is not None)
            remove_dead_ops(function)
            merge_constants(function)
    remove_dead_functions(module)
