"""Dead-code removal and constant merging. The bindings' own passes differ, and some break TFLite models."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from tac.bindings import ir
from tac.ir.attributes import NATIVE_DECOMPOSITION
from tac.ir.dialects.tfl import STATE_OPERANDS
from tac.ir.functions import (
    get_defined_functions,
    get_entry_block,
    get_functions_by_symbol,
    get_public_functions,
    is_private,
)
from tac.ir.identity import OpSet
from tac.ir.ops import (
    get_attribute,
    get_block_ops,
    get_blocks,
    get_nested_ops,
    get_op_name,
    get_users,
    has_side_effects,
    is_constant,
    is_terminator,
    is_used,
    is_variable,
)
from tac.ir.symbols import forget_symbol


def is_dead(op: ir.Operation) -> bool:
    return not any(map(is_used, op.results)) and not is_terminator(op) and not has_side_effects(op)


def remove_dead_ops(function: ir.Operation) -> None:
    for op in reversed(get_nested_ops(function)):
        if is_dead(op):
            op.erase()


def merge_constants(function: ir.Operation) -> None:
    """Keep one of each constant in a block, at its start."""
    ops = get_nested_ops(function)
    # Equal initial values do not make two pieces of state the same.
    state = {
        op.operands[index]
        for op in ops
        for index in STATE_OPERANDS.get(get_op_name(op), ())
        if index < len(op.operands)
    }
    for block in [block for op in (function, *ops) for block in get_blocks(op)]:
        kept: dict[Hashable, ir.Operation] = {}
        first_other = None
        for op in get_block_ops(block):
            if not is_constant(op) or len(op.operands) or is_variable(op) or op.result in state:
                first_other = op if first_other is None else first_other
                continue
            original = kept.setdefault((op.name, op.result.type, *op.attributes.values()), op)
            if original is not op:
                op.result.replace_all_uses_with(original.result)
                op.erase()
            elif first_other is not None:
                op.move_before(first_other)


def merge_duplicates(
    function: ir.Operation, candidates: OpSet, notify_op_erased: Callable[[ir.Operation], object]
) -> None:
    """Erase each candidate in the entry block that repeats an earlier one, after calling `notify_op_erased`."""
    seen: dict[Hashable, ir.Operation] = {}
    for op in get_block_ops(get_entry_block(function)):
        if op in candidates and not has_side_effects(op) and not is_variable(op) and not len(op.regions):
            original = seen.setdefault((op.name, *op.operands, *op.results.types, *op.attributes.items()), op)
            if original is not op and _can_share(op, original):
                for result, same in zip(op.results, original.results, strict=True):
                    result.replace_all_uses_with(same)
                notify_op_erased(op)
                op.erase()


def _can_share(op: ir.Operation, original: ir.Operation) -> bool:
    """An output needs a tensor of its own, and devices miscompute ops that read one tensor twice."""
    users = [user for value in op.results for user in get_users(value)]
    shared = set(original.results)
    return all(user.name != "func.return" and (is_constant(op) or shared.isdisjoint(user.operands)) for user in users)


def remove_dead_functions(module: ir.Operation) -> None:
    """Erase the private functions that no public function leads to."""
    unreached = {
        symbol: function for symbol, function in get_functions_by_symbol(module).items() if is_private(function)
    }
    if not unreached:
        return
    pending = [op for block in get_blocks(module) for op in get_block_ops(block) if not is_private(op)]
    while pending:
        root = pending.pop()
        for op in (root, *get_nested_ops(root)):
            pending += [unreached.pop(symbol) for symbol in get_referenced_symbols(op) if symbol in unreached]
    for function in unreached.values():
        forget_symbol(function)
        function.erase()


def get_live_functions(module: ir.Operation) -> Iterator[ir.Operation]:
    """The public functions, then the private ones that are still referenced once the caller has rewritten those."""
    yield from get_public_functions(module)
    remove_dead_functions(module)
    yield from [
        item for item in get_defined_functions(module) if is_private(item) and not NATIVE_DECOMPOSITION.get(item)
    ]


def get_referenced_symbols(op: ir.Operation) -> Iterator[str]:
    if get_op_name(op) == "tfl.call_once":  # It names its function by a plain string.
        yield get_attribute(op, "session_init_function")
    for attribute in op.attributes.values():
        for item in attribute if isinstance(attribute, ir.ArrayAttr) else (attribute,):
            if isinstance(item, ir.FlatSymbolRefAttr):
                yield item.value
