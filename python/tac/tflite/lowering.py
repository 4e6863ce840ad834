"""Lowers a module to the structure of a .tflite file, which has neither calls nor regions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tac.bindings import ir
from tac.ir.cleanup import remove_dead_functions
from tac.ir.functions import (
    copy_constant,
    create_function,
    get_callee,
    get_entry_block,
    get_functions_by_symbol,
    get_symbol_name,
    inline_calls,
    make_unique_name,
)
from tac.ir.ops import (
    OPAQUE_PREFIX,
    get_block_ops,
    get_blocks,
    get_nested_ops,
    get_producer,
    get_used_values,
    is_constant,
)
from tac.support.errors import TacError

_REGION_NAMES = {"tfl.if": ("then_subgraph", "else_subgraph"), "tfl.while": ("cond_subgraph", "body_subgraph")}


def get_region_callee(block: ir.Block) -> str | None:
    """The function that a block does nothing but forward its arguments to."""
    ops = get_block_ops(block)
    if len(ops) != 2 or ops[0].name != "func.call":
        return None
    forwards = list(ops[0].operands) == list(block.arguments) and list(ops[1].operands) == list(ops[0].results)
    return get_callee(ops[0]) if forwards else None


def _is_plain_loop(op: ir.Operation) -> bool:
    return op.name == "tfl.while" and all(map(get_region_callee, get_blocks(op)))


def needs_lowering(op: ir.Operation) -> bool:
    return op.name == "func.call" or (op.name in _REGION_NAMES and not _is_plain_loop(op))


def lower_module(module: ir.Operation) -> bool:
    """Inline calls, and outline regions into functions that their ops reference. True if it changed a function."""
    functions = get_functions_by_symbol(module)
    pending, has_changed = list(functions.values()), False
    while pending:
        function = pending.pop()
        if not any(needs_lowering(op) for block in get_blocks(function) for op in get_block_ops(block)):
            continue
        has_changed = True
        inline_calls(function, functions, lambda call: call.parent == function)  # noqa: B023
        for op in [op for block in get_blocks(function) for op in get_block_ops(block) if needs_lowering(op)]:
            if op.name == "func.call":
                raise TacError(f"cannot write the call to '{get_callee(op)}', which has no body to inline", op.location)
            outlined = _outline_regions(op, module, functions)
            functions |= {get_symbol_name(new): new for new in outlined}
            pending += outlined
    remove_dead_functions(module)
    return has_changed


def _outline_regions(
    op: ir.Operation, module: ir.Operation, functions: Mapping[str, ir.Operation]
) -> list[ir.Operation]:
    """Values that the regions capture become operands, and a loop carries them unchanged."""
    captured = list(dict.fromkeys(get_used_values(op)[len(op.operands) :]))
    constants = [value for value in captured if (source := get_producer(value)) is not None and is_constant(source)]
    passed = [value for value in captured if value not in constants]
    outlined, attributes = [], {}
    for block, name in zip(get_blocks(op), _REGION_NAMES[op.name], strict=True):
        symbol = make_unique_name(f"{name.removesuffix('_subgraph')}_{len(functions)}", functions)
        outlined.append(_outline_block(block, passed, constants, name == "body_subgraph", module, symbol))
        attributes[name] = ir.FlatSymbolRefAttr.get(symbol, op.context)
    carried = [value.type for value in passed] if op.name == "tfl.while" else []
    lowered = ir.Operation.create(
        OPAQUE_PREFIX + op.name.removeprefix("tfl."),
        [*op.results.types, *carried],
        [*op.operands, *passed],
        dict(op.attributes.items()) | attributes,
        loc=op.location,
        ip=ir.InsertionPoint(op),
    )
    for old, new in zip(op.results, lowered.results, strict=False):
        old.replace_all_uses_with(new)
    op.erase()
    return outlined


def _outline_block(
    block: ir.Block,
    passed: Sequence[ir.Value],
    constants: Sequence[ir.Value],
    returns_passed: bool,
    module: ir.Operation,
    symbol: str,
) -> ir.Operation:
    *ops, terminator = get_block_ops(block)
    inputs = [*block.arguments, *passed]
    outputs = [*terminator.operands, *(passed if returns_passed else ())]
    location = ir.Location.unknown(module.context)
    types = [value.type for value in inputs], [value.type for value in outputs]
    function = create_function(module, symbol, *types, location, private=True)
    body = get_entry_block(function)
    inner = dict(zip(inputs, body.arguments, strict=True))
    inner |= {value: copy_constant(value, ir.InsertionPoint(body)) for value in constants}
    for op in ops:
        body.append(op)
    ir.Operation.create("func.return", operands=outputs, loc=location, ip=ir.InsertionPoint(body))
    for op in get_nested_ops(function):
        for index, operand in enumerate(op.operands):
            if operand in inner:
                op.operands[index] = inner[operand]
    return function
