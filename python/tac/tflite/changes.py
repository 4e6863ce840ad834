"""Which functions of a module differ from the subgraphs that they were read from."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.cleanup import get_referenced_symbols
from tac.ir.functions import get_entry_block, get_functions_by_symbol
from tac.ir.identity import OpSet
from tac.ir.ops import get_block_ops, get_nested_ops, is_constant
from tac.tflite.model import Source, take_snapshot
from tac.tflite.signatures import get_entry_points


def find_changed_entry_points(module: ir.Operation, source: Source) -> list[ir.Operation]:
    """The entry points that have changed, or that have a changed callee."""
    functions = get_functions_by_symbol(module)

    def has_changed(function: ir.Operation, visited: set[str]) -> bool:
        if not _matches_source(function, source):
            return True
        symbols = {symbol for op in get_nested_ops(function) for symbol in get_referenced_symbols(op)} - visited
        visited |= symbols
        return any(has_changed(functions[symbol], visited) for symbol in symbols if symbol in functions)

    entry_points = OpSet(entry.function for entry in get_entry_points(module))
    return [function for function in entry_points if has_changed(function, set())]


def find_unused_inputs(function: ir.Operation, source: Source) -> set[int]:
    """The indices of the inputs that no operator of the source subgraph reads. Their shapes affect no result."""
    if (subgraph := source.subgraphs.get(function.location.attr)) is None:
        return set()
    used = {tensor for operator in subgraph.record["operators"] for tensor in operator["inputs"]}
    return {index for index, tensor in enumerate(subgraph.record["inputs"]) if tensor not in used}


def _matches_source(function: ir.Operation, source: Source) -> bool:
    """Whether `function` has the operators, constants and data flow of its subgraph, in any order."""
    if (subgraph := source.subgraphs.get(function.location.attr)) is None:
        return False
    block, record = get_entry_block(function), subgraph.record
    *ops, terminator = get_block_ops(block)
    tensor_indices = dict(zip(block.arguments, record["inputs"], strict=False))
    uses, operator_count = [(terminator, record["outputs"])], 0
    for op in ops:
        origin = source.origins.get(op.location.attr)
        if origin and take_snapshot(op) == origin.snapshot:
            tensor_indices.update(zip(op.results, origin.results, strict=False))
            if origin.operator is not None:
                uses.append((op, origin.operator["inputs"]))
                operator_count += 1
        elif not is_constant(op):  # The reader adds constants for implied operands.
            return False
    return (
        operator_count == len(record["operators"])
        and all(value.type == subgraph.types.get(index) for value, index in tensor_indices.items())
        and all(
            tensor_indices.get(value, -1) == index
            for op, indices in uses
            for value, index in zip(op.operands, indices, strict=False)
        )
    )
