"""Moving, folding and lifting the reads and writes of resource variables."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.cleanup import get_referenced_symbols
from tac.ir.functions import get_entry_block, get_functions_by_symbol, get_symbol_name, update_function_type
from tac.ir.graph import accesses_resource, set_control_edges
from tac.ir.ops import (
    get_block_ops,
    get_nested_ops,
    get_op_and_nested_ops,
    get_op_name,
    get_parent_module,
    get_users,
    lookup_function,
    to_attribute,
)
from tac.ir.types import TensorType, type_of
from tac.ir.variables import ASSIGN, CALL_ONCE, HANDLE, READ, Variable, get_variable


def may_access_resources(op: ir.Operation) -> bool:
    """Whether `op`, or an op in its regions or in the functions that it calls, can read or write a resource."""
    pending = get_op_and_nested_ops(op)
    visited: set[str] = set()
    while pending:
        current = pending.pop()
        if get_op_name(current) == "tfl.custom" or accesses_resource(current):
            return True
        for symbol in set(get_referenced_symbols(current)) - visited:
            visited.add(symbol)
            if (callee := lookup_function(get_parent_module(op), symbol)) is None:
                return True
            pending += get_nested_ops(callee)
    return False


def widen_scalar_variables(module: ir.Operation) -> None:
    """Store each scalar variable with shape [1]. LiteRT makes a scalar read dynamic, which delegates reject.

    Nothing changes if a handle is used in another way, since it could then be one of those variables.
    """
    accesses: dict[Variable, list[tuple[ir.Operation, TensorType]]] = {}
    for op in get_nested_ops(module):
        if (variable := get_variable(op)) is None:
            continue
        if get_op_name(op) != HANDLE:
            tensor = type_of(op.result if get_op_name(op) == READ else op.operands[1])
            accesses.setdefault(variable, []).append((op, tensor))
        elif any(get_op_name(user) not in (ASSIGN, READ) for user in get_users(op.result)):
            return
    for pairs in accesses.values():
        if any(tensor.shape != () or not tensor.element_bits for _, tensor in pairs):
            continue
        for op, tensor in pairs:
            build = Builder(op)
            if get_op_name(op) == ASSIGN:
                op.operands[1] = build.reshape(op.operands[1], [1])
            else:
                widened = build.op(READ, [op.operands[0]], tensor.with_shape([1]))
                op.result.replace_all_uses_with(build.reshape(widened, []))
                op.erase()


def has_interleaved_accesses(function: ir.Operation) -> bool:
    """Whether a read or a handle follows a write. LiteRT keeps that order, which splits the ops between them."""
    has_write = False
    for op in get_block_ops(get_entry_block(function)):
        if has_write and get_op_name(op) in (HANDLE, READ):
            return True
        has_write = has_write or get_op_name(op) == ASSIGN
    return False


def hoist_variable_accesses(function: ir.Operation) -> None:
    """Leave one read of each variable at the start of `function`, and one write at its end.

    Other reads become the value last read or written. No access moves across an op that may access resources in
    another way, or across the first call of its initializer.
    """
    ops = get_block_ops(get_entry_block(function))
    set_control_edges(ops, ())
    handles: dict[Variable, ir.Value] = {}
    values: dict[Variable, ir.Value] = {}
    pending_writes: dict[Variable, ir.Operation] = {}
    initializers: set[str] = set()
    previous: ir.Operation | None = None
    """The last op that was hoisted or is a barrier."""

    def hoist(op: ir.Operation) -> None:
        nonlocal previous
        if previous is not None:
            op.move_after(previous)
        elif (first := next(iter(op.block)).operation) != op:
            op.move_before(first)
        previous = op

    def flush_writes(barrier: ir.Operation) -> None:
        nonlocal previous
        for write in pending_writes.values():
            write.move_before(barrier)
        pending_writes.clear()
        values.clear()
        previous = barrier

    for op in ops[:-1]:
        name, variable = get_op_name(op), get_variable(op)
        if name == CALL_ONCE and initializers.issuperset(get_referenced_symbols(op)):
            op.erase()
        elif name == CALL_ONCE:
            initializers.update(get_referenced_symbols(op))
            if values and _may_initialize(op, values):
                flush_writes(op)
            else:
                hoist(op)
        elif variable is None:
            if may_access_resources(op):
                flush_writes(op)
        elif name == ASSIGN:
            if variable in pending_writes:
                pending_writes.pop(variable).erase()
            pending_writes[variable], values[variable] = op, op.operands[1]
        elif (known := (handles if name == HANDLE else values).setdefault(variable, op.result)) == op.result:
            hoist(op)
        elif known.type == op.result.type:
            op.result.replace_all_uses_with(known)
            op.erase()
        else:  # The read reinterprets the bytes, or declares another shape.
            flush_writes(op)
    flush_writes(ops[-1])


def _may_initialize(call: ir.Operation, variables: Container[Variable]) -> bool:
    """Whether the function that the `call_once` runs may access one of `variables`."""
    function = lookup_function(get_parent_module(call), next(get_referenced_symbols(call)))
    return function is None or any(
        variable in variables if (variable := get_variable(op)) else may_access_resources(op)
        for op in get_nested_ops(function)
    )


def find_initializers(module: ir.Operation, entries: Sequence[ir.Operation]) -> list[ir.Operation]:
    """The functions that `entries` run with `call_once`, in the order of their first calls."""
    functions = get_functions_by_symbol(module)
    symbols = (symbol for call in _find_initializer_calls(entries) for symbol in get_referenced_symbols(call))
    return [functions[symbol] for symbol in dict.fromkeys(symbols) if symbol in functions]


def _find_initializer_calls(entries: Sequence[ir.Operation]) -> list[ir.Operation]:
    return [op for entry in entries for op in get_block_ops(get_entry_block(entry)) if get_op_name(op) == CALL_ONCE]


def find_unliftable_access(module: ir.Operation, roots: Sequence[ir.Operation]) -> ir.Operation | None:
    """An op on a resource other than a handle, read or write of a variable directly in one of the functions `roots`."""
    symbols = set(map(get_symbol_name, roots))
    for symbol, function in get_functions_by_symbol(module).items():
        for op in filter(accesses_resource, get_nested_ops(function)):
            if symbol not in symbols or get_variable(op) is None or op.parent != function:
                return op
    return None


def remove_initializer_calls(entries: Sequence[ir.Operation]) -> None:
    for call in _find_initializer_calls(entries):
        call.erase()


class LiftedVariables(NamedTuple):
    """The variables behind the last arguments and the last results of a function."""

    reads: list[Variable]
    writes: list[Variable]


def lift_variables(
    function: ir.Operation,
    replacements: Mapping[Variable, ir.Value] | None = None,
    returned: set[Variable] | None = None,
) -> LiftedVariables:
    """Append an argument for each variable that is read before it is written, and a result for each that is written.

    A variable in `replacements` has that value instead of an argument. Only those in `returned` get a result, if it
    is given. `find_unliftable_access` must have found nothing.
    """
    body, reads, writes = get_entry_block(function), [], {}
    values = dict(replacements or {})
    *ops, terminator = get_block_ops(body)
    accesses = [(op, variable) for op in ops if (variable := get_variable(op))]
    handles = [op for op, _ in accesses if get_op_name(op) == HANDLE]
    for op, variable in [access for access in accesses if get_op_name(access[0]) != HANDLE]:
        if get_op_name(op) == ASSIGN:
            values[variable] = op.operands[1]
            if returned is None or variable in returned:
                writes[variable] = op.operands[1]
        else:
            if variable not in values:
                reads.append(variable)
                values[variable] = body.add_argument(op.result.type, op.location)
            op.result.replace_all_uses_with(values[variable])
        op.erase()
    for handle in handles:
        handle.erase()
    results = [*terminator.operands, *writes.values()]
    ir.Operation.create("func.return", operands=results, loc=terminator.location, ip=ir.InsertionPoint(terminator))
    terminator.erase()
    update_function_type(function)
    for name, count in (("arg_attrs", len(body.arguments)), ("res_attrs", len(results))):
        if name in function.attributes:
            listed = list(function.attributes[name])
            function.attributes[name] = to_attribute(listed + [{}] * (count - len(listed)), function.context)
    return LiftedVariables(reads, list(writes))
