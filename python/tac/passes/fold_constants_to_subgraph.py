"""The `tac-fold-constants-to-subgraph` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.attributes import INTERFACE_NAME
from tac.ir.constants import is_dense_constant
from tac.ir.functions import (
    copy_constant,
    find_calls,
    get_callee,
    get_defined_functions,
    get_entry_block,
    get_modules,
    get_symbol_name,
    is_private,
)
from tac.ir.ops import get_producer, work_ops
from tac.ir.outlining import is_copyable_constant
from tac.ir.types import type_of
from tac.passes.base import Pass, pass_option


@dataclass(frozen=True)
class FoldConstantsToSubgraph(Pass):
    """Give each called function its own copy of the constants that all its callers pass."""

    argument = "fold-constants-to-subgraph"

    fold_all_constants: bool = pass_option(False, "copy weights too, not only 32- and 64-bit integers")

    def run(self, root: ir.Operation) -> None:
        for module in get_modules(root):
            self._fold_in_module(module)

    def _fold_in_module(self, module: ir.Operation) -> None:
        calls: dict[str, list[ir.Operation]] = {}
        functions = get_defined_functions(module)
        for call in (call for function in functions for call in find_calls(function)):
            calls.setdefault(get_callee(call), []).append(call)
        for function in functions:
            if get_symbol_name(function) in calls and not _has_outside_callers(function):
                self._fold_into(function, calls[get_symbol_name(function)])

    def _fold_into(self, function: ir.Operation, calls: Sequence[ir.Operation]) -> None:
        body = get_entry_block(function)
        for argument, passed in zip(body.arguments, zip(*(call.operands for call in calls), strict=True), strict=True):
            constants = [self._get_foldable_constant(value) for value in passed]
            first = constants[0]
            if first is not None and all(other is not None and _are_equal(first, other) for other in constants):
                argument.replace_all_uses_with(copy_constant(first.result, ir.InsertionPoint.at_block_begin(body)))

    def _get_foldable_constant(self, value: ir.Value) -> ir.Operation | None:
        is_foldable = self.fold_all_constants or (
            is_dense_constant(value) and type_of(value).element in ("i32", "i64", "qi32")
        )
        return get_producer(value) if is_foldable and is_copyable_constant(value) else None


def _has_outside_callers(function: ir.Operation) -> bool:
    """The original takes a `tfl` function to be internal unless it is marked as an entry point."""
    if is_private(function) or INTERFACE_NAME.get(function) is not None:
        return False
    return "tf.entry_function" in function.attributes or not all(op.name.startswith("tfl") for op in work_ops(function))


def _are_equal(first: ir.Operation, other: ir.Operation) -> bool:
    return first == other or (
        not len(first.operands)
        and first.name == other.name
        and list(first.attributes.items()) == list(other.attributes.items())
    )
