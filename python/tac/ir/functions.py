"""Functions and calls: creating, outlining and inlining them."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence

from tac.bindings import get_address, ir
from tac.ir.ops import (
    get_attribute,
    get_block_ops,
    get_blocks,
    get_nested_ops,
    has_body,
)
from tac.ir.symbols import forget_symbol
from tac.support.errors import TacError

_CANDIDATE_PREFIX = "tac.candidate."


def get_functions(root: ir.Operation) -> list[ir.Operation]:
    """The functions of a module, declarations included; or the function itself."""
    root = root.operation
    if root.name == "func.func":
        return [root]
    return [op for block in get_blocks(root) for op in get_block_ops(block) if op.name == "func.func"]


def get_defined_functions(root: ir.Operation) -> list[ir.Operation]:
    return [function for function in get_functions(root) if has_body(function)]


def get_modules(root: ir.Operation) -> list[ir.Operation]:
    """`root`, then the modules nested in it at any depth. Each has a symbol table of its own."""
    root = root.operation
    blocks = get_blocks(root) if root.name == "builtin.module" else ()
    nested = [op for block in blocks for op in get_block_ops(block) if op.name == "builtin.module"]
    return [root, *(module for op in nested for module in get_modules(op))]


def get_all_defined_functions(root: ir.Operation) -> list[ir.Operation]:
    """Including those of nested modules."""
    return [function for module in get_modules(root) for function in get_defined_functions(module)]


def get_public_functions(root: ir.Operation) -> list[ir.Operation]:
    return [function for function in get_defined_functions(root) if not is_private(function)]


def count_signatures(root: ir.Operation) -> int:
    return sum(not get_symbol_name(function).startswith(_CANDIDATE_PREFIX) for function in get_public_functions(root))


def get_symbol_name(function: ir.Operation) -> str:
    return str(get_attribute(function, "sym_name"))


def get_functions_by_symbol(module: ir.Operation) -> dict[str, ir.Operation]:
    return {get_symbol_name(function): function for function in get_functions(module)}


def is_private(function: ir.Operation) -> bool:
    return bool(get_attribute(function, "sym_visibility") == "private")


def get_entry_block(op: ir.Operation) -> ir.Block:
    return op.regions[0].blocks[0]


def find_calls(root: ir.Operation) -> list[ir.Operation]:
    return [op for op in get_nested_ops(root) if op.name == "func.call"]


def get_callee(call: ir.Operation) -> str:
    return str(get_attribute(call, "callee"))


def set_callee(call: ir.Operation, function: ir.Operation) -> None:
    call.attributes["callee"] = ir.FlatSymbolRefAttr.get(get_symbol_name(function), call.context)


def make_unique_name(base_name: str, taken: Container[str]) -> str:
    name, suffix = base_name, 0
    while name in taken:
        suffix += 1
        name = f"{base_name}_{suffix}"
    return name


def create_function(
    module: ir.Operation,
    symbol: str,
    arguments: Sequence[ir.Type],
    results: Sequence[ir.Type],
    location: ir.Location,
    *,
    private: bool,
) -> ir.Operation:
    """Append a function with an empty entry block."""
    context = module.context
    function = ir.Operation.create("func.func", regions=1, loc=location, ip=ir.InsertionPoint(get_entry_block(module)))
    function.attributes["sym_name"] = ir.StringAttr.get(symbol, context)
    if private:
        function.attributes["sym_visibility"] = ir.StringAttr.get("private", context)
    set_function_type(function, arguments, results)
    ir.Block.create_at_start(function.regions[0], arguments, [location] * len(arguments))
    return function


def set_function_type(function: ir.Operation, arguments: Sequence[ir.Type], results: Sequence[ir.Type]) -> None:
    context = function.context
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(arguments, results, context), context)


def update_function_type(function: ir.Operation) -> None:
    """Declare what the one block now takes and returns."""
    body = get_entry_block(function)
    set_function_type(function, list(body.arguments.types), [value.type for value in body.operations[-1].operands])


def create_call(
    function: ir.Operation, operands: Sequence[ir.Value], location: ir.Location, insertion_point: ir.InsertionPoint
) -> ir.Operation:
    results = function.attributes["function_type"].value.results
    call = ir.Operation.create("func.call", results, operands, loc=location, ip=insertion_point)
    set_callee(call, function)
    return call


def clone_function(function: ir.Operation, symbol: str) -> ir.Operation:
    """Append a private copy to the function's module."""
    clone = function.clone(ir.InsertionPoint(function.block)).operation
    clone.attributes["sym_name"] = ir.StringAttr.get(symbol, function.context)
    clone.attributes["sym_visibility"] = ir.StringAttr.get("private", function.context)
    return clone


def clone_as_candidate(function: ir.Operation) -> ir.Operation:
    """A copy beside the function, to try rewrites on. Afterwards erase it, or call `commit_candidate`."""
    candidate = function.clone(ir.InsertionPoint(function)).operation
    # A build of MLIR with assertions aborts if it meets one symbol twice.
    candidate.attributes["sym_name"] = ir.StringAttr.get(
        f"{_CANDIDATE_PREFIX}{get_address(candidate)}", function.context
    )
    return candidate


def commit_candidate(candidate: ir.Operation, function: ir.Operation) -> None:
    """Erase `function`, and give its symbol to `candidate`."""
    candidate.attributes["sym_name"] = function.attributes["sym_name"]
    forget_symbol(function, candidate)
    function.erase()


def copy_body(
    function: ir.Operation, operands: Sequence[ir.Value], before: ir.Operation
) -> tuple[list[ir.Operation], list[ir.Value]]:
    """Insert a copy of a one-block function's body. Returns the new ops, and the values that it returns."""
    copy = clone_as_candidate(function)
    body = get_entry_block(copy)
    for argument, operand in zip(body.arguments, operands, strict=True):
        argument.replace_all_uses_with(operand)
    *ops, terminator = get_block_ops(body)
    for op in ops:
        op.move_before(before)
    results = list(terminator.operands)
    copy.erase()
    return ops, results


def copy_constant(value: ir.Value, point: ir.InsertionPoint) -> ir.Value:
    """With the constants that it is decoded from."""
    op = value.owner.operation
    operands = [copy_constant(source, point) for source in op.operands]
    return ir.Operation.create(
        op.name, [value.type], operands, dict(op.attributes.items()), loc=op.location, ip=point
    ).result


def inline_calls(
    function: ir.Operation, functions: Mapping[str, ir.Operation], should_inline: Callable[[ir.Operation], bool]
) -> None:
    """Inline the calls for which `should_inline` holds, including those in inlined bodies."""
    pending: list[tuple[ir.Operation, tuple[str, ...]]] = [
        (call, (get_symbol_name(function),)) for call in find_calls(function)
    ]
    while pending:
        call, callers = pending.pop()
        callee = functions.get(get_callee(call))
        if callee is None or len(list(get_blocks(callee))) != 1 or not should_inline(call):
            continue
        if get_symbol_name(callee) in callers:
            raise TacError(f"cannot inline '{get_symbol_name(callee)}', which calls itself", call.location)
        ops, results = copy_body(callee, list(call.operands), call)
        for result, returned in zip(call.results, results, strict=True):
            result.replace_all_uses_with(returned)
        call.erase()
        for op in ops:
            inner_calls = [op] if op.name == "func.call" else find_calls(op) if len(op.regions) else []
            pending += [(inner, (*callers, get_symbol_name(callee))) for inner in inner_calls]
