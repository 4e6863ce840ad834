"""Moving or copying ops into a function of their own, without changing their meaning or their validity."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tac.bindings import ir
from tac.ir.control_flow import has_placeable_regions
from tac.ir.dialects import get_dialect
from tac.ir.functions import copy_constant, create_call, create_function, get_entry_block
from tac.ir.graph import compute_predecessors
from tac.ir.identity import OpSet
from tac.ir.ops import (
    get_block_ops,
    get_nested_ops,
    get_op_and_nested_ops,
    get_producer,
    get_used_values,
    get_users,
    is_constant,
    is_used,
    is_variable,
)
from tac.ir.types import type_of
from tac.planning.clustering import cluster_nodes

_STACK_ALLOCATIONS = frozenset({"llvm.alloca", "memref.alloca"})
_AFFINE_EXPRESSIONS = frozenset({"affine.apply", "affine.max", "affine.min"})


def is_copyable_constant(value: ir.Value) -> bool:
    """Whether `copy_constant` gives an equal value. A variable is state, so a copy of it is another variable."""
    op = get_producer(value)
    if op is None or not is_constant(op) or is_variable(op) or op.name == "func.constant":
        return False
    return all(map(is_copyable_constant, op.operands))


def find_scope_bound_ops(function: ir.Operation) -> OpSet:
    """The ops whose results may not be returned from a call.

    They are stack allocations, the ops that may return a view of one, and those that compute an affine op's indices.
    """
    ops = get_nested_ops(function)
    bound, pending = OpSet(), [op for op in ops if op.name in _STACK_ALLOCATIONS]
    while pending:
        if (op := pending.pop()) not in bound:
            bound.add(op)
            for user in (user for result in op.results for user in get_users(result)):
                while user.name != "func.func":  # An enclosing op can yield it.
                    pending += [user] if any(map(_is_reference, user.results)) else []
                    user = user.parent
    for op in ops:
        if op.name.startswith("affine."):
            producers = [get_producer(value) for value in op.operands if isinstance(value.type, ir.IndexType)]
            bound |= OpSet([op] if op.name in _AFFINE_EXPRESSIONS else [])
            bound |= OpSet(item for item in producers if item is not None and item.parent.name != "func.func")
    return bound


def _is_reference(value: ir.Value) -> bool:
    value_type = value.type
    return isinstance(value_type, ir.MemRefType | ir.UnrankedMemRefType) or str(value_type).startswith("!llvm.ptr")


def find_boundary(members: Sequence[ir.Operation]) -> tuple[list[ir.Value], list[ir.Value]]:
    """The values that `members` take from other ops, except for copyable constants; and those that they give."""
    inputs, outputs = _find_crossing_values(members)
    return [value for value in inputs if not is_copyable_constant(value)], outputs


def _find_crossing_values(members: Sequence[ir.Operation]) -> tuple[list[ir.Value], list[ir.Value]]:
    if len(members) == 1:
        return list(dict.fromkeys(get_used_values(members[0]))), list(filter(is_used, members[0].results))
    inside = OpSet(op for member in members for op in get_op_and_nested_ops(member))
    results = dict.fromkeys(result for member in members for result in member.results)
    inputs = dict.fromkeys(value for member in members for value in get_used_values(member) if value not in results)
    return list(inputs), [result for result in results if not all(user in inside for user in get_users(result))]


def copy_to_function(members: Sequence[ir.Operation], module: ir.Operation, symbol: str) -> ir.Operation:
    """A private function with copies of `members` and of their constants. Its signature is their `find_boundary`."""
    inputs, outputs = find_boundary(members)
    function = _create_private_function(module, symbol, inputs, outputs)
    point = ir.InsertionPoint(get_entry_block(function))
    copies = dict(zip(inputs, get_entry_block(function).arguments, strict=True))
    for member in members:
        copies.update((value, copy_constant(value, point)) for value in get_used_values(member) if value not in copies)
        clone = member.clone(point).operation
        _replace_operands(get_op_and_nested_ops(clone), copies)
        copies.update(zip(member.results, clone.results, strict=True))
    ir.Operation.create("func.return", operands=[copies[value] for value in outputs], loc=function.location, ip=point)
    return function


def outline_ops(
    members: Sequence[ir.Operation], module: ir.Operation, symbol: str
) -> tuple[ir.Operation, ir.Operation]:
    """Move ops of one block into a new private function, and call it where the last one stood.

    Constants that must stay constants are copied into it. Returns the function and the call.
    """
    constants = _find_required_constants(members)
    if constants:
        point = ir.InsertionPoint(members[0])
        clones = [op.clone(point).operation for op in constants]
        copies = {op.result: clone.result for op, clone in zip(constants, clones, strict=True)}
        members = [*clones, *members]
        _replace_operands([op for member in members for op in get_op_and_nested_ops(member)], copies)
    inputs, outputs = _find_crossing_values(members)
    function = _create_private_function(module, symbol, inputs, outputs)
    call = create_call(function, inputs, members[-1].location, ir.InsertionPoint(members[-1]))
    body = get_entry_block(function)
    for member in members:
        body.append(member)
    for output, result in zip(outputs, call.results, strict=True):
        output.replace_all_uses_with(result)
    inner_values = dict(zip([*inputs, *call.results], [*body.arguments, *outputs], strict=True))
    _replace_operands([op for member in members for op in get_op_and_nested_ops(member)], inner_values)
    ir.Operation.create("func.return", operands=outputs, loc=function.location, ip=ir.InsertionPoint(body))
    return function, call


def _create_private_function(
    module: ir.Operation, symbol: str, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
) -> ir.Operation:
    types = [value.type for value in inputs], [value.type for value in outputs]
    return create_function(module, symbol, *types, ir.Location.unknown(module.context), private=True)


def _replace_operands(ops: Sequence[ir.Operation], replacements: dict[ir.Value, ir.Value]) -> None:
    for op in ops:
        for index, operand in enumerate(op.operands):
            if operand in replacements:
                op.operands[index] = replacements[operand]


def needs_constant(user: ir.Operation, value: ir.Value) -> bool:
    """Whether `value` is a constant that `user` may not receive as an argument or through a transfer."""
    op = get_producer(value)
    if op is None or not is_constant(op) or is_variable(op):
        return False
    is_captured_by_formula = not has_placeable_regions(user.parent)
    return is_captured_by_formula or get_dialect(user.name)[0].needs_constant_operand(type_of(value))


def _find_required_constants(members: Sequence[ir.Operation]) -> list[ir.Operation]:
    """The constant ops outside `members` that must be copied, each after its own operands."""
    found, external = OpSet(), {value for member in members for value in get_used_values(member)}

    def add_constant(user: ir.Operation, value: ir.Value) -> None:
        if needs_constant(user, value) and (op := value.owner.operation) not in found:
            for operand in op.operands:
                add_constant(op, operand)
            found.add(op)

    for user in (op for member in members for op in get_op_and_nested_ops(member)):
        for value in filter(external.__contains__, user.operands):
            add_constant(user, value)
    return list(found)


def remove_dead_constants(function: ir.Operation) -> None:
    """Erase the unused constants that `outline_ops` may have copied. It never copies those of `tfl` ops."""
    ops = get_nested_ops(function)
    if not any(op.name.startswith("tf") for op in ops):
        for op in reversed(ops):
            if is_constant(op) and not any(map(is_used, op.results)):
                op.erase()


def cluster_block(block: ir.Block, keys: Sequence[Hashable | None]) -> list[list[int]]:
    """Reorder `block` so that each cluster is contiguous. `keys` are those of its ops, except for the terminator."""
    ops = get_block_ops(block)
    if all(key is None for key in keys):
        return [[node] for node in range(len(keys))]
    clusters = cluster_nodes(keys, compute_predecessors(ops[:-1]))
    for op in [*(ops[node] for cluster in clusters for node in cluster), ops[-1]]:
        block.append(op)
    return clusters
