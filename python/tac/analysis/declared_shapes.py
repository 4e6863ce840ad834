"""Finds static shapes that a model declares, but that LiteRT may replace at run time.

A file without shape signatures declares 1 for every unknown dimension, as in the result of `where`.
"""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.cleanup import get_referenced_symbols
from tac.ir.dynamic import SIZE_OPERANDS
from tac.ir.functions import get_entry_block
from tac.ir.identity import OpSet
from tac.ir.ops import (
    get_attribute,
    get_nested_ops,
    get_op_name,
    get_parent_module,
    get_producer,
    get_users,
    has_body,
    has_side_effects,
    is_constant,
    is_variable,
    lookup_function,
)
from tac.ir.types import operand_types, result_types

_CALL_OPS = frozenset({"func.call", "stablehlo.composite", "tfl.if", "tfl.stablehlo_composite", "tfl.while"})
# The kernel of `slice` keeps a static result shape, whatever its operands are.
_RESIZING_OPS = _CALL_OPS | SIZE_OPERANDS.keys() - {"tfl.slice"}


def find_ops_with_unreliable_shapes(function: ir.Operation) -> OpSet:
    """The ops whose static result shapes depend on input values, and their transitive users."""
    unreliable_ops, pending = OpSet(), _ResizeAnalysis().find_resizing_ops(function)
    while pending:
        if (op := pending.pop()) not in unreliable_ops:
            unreliable_ops.add(op)
            pending += [user for result in op.results for user in get_users(result)]
    return unreliable_ops


class _ResizeAnalysis:
    def __init__(self) -> None:
        self._input_independent_values: set[ir.Value] = set()
        self._resizes_by_symbol: dict[str, bool] = {}

    def find_resizing_ops(self, function: ir.Operation) -> list[ir.Operation]:
        return [op for op in get_nested_ops(function) if get_op_name(op) in _RESIZING_OPS and self._resizes(op)]

    def _resizes(self, op: ir.Operation) -> bool:
        name = get_op_name(op)
        if name in _CALL_OPS:
            resizes = any(self._callee_resizes(op, symbol) for symbol in get_referenced_symbols(op))
        else:
            resizes = any(self._depends_on_inputs(op.operands[i]) for i in SIZE_OPERANDS[name] if i < len(op.operands))
        # A dynamic dimension shows that the file has shape signatures, so its other dimensions hold.
        return resizes and all(tensor.is_static for tensor in result_types(op))

    def _callee_resizes(self, call: ir.Operation, symbol: str) -> bool:
        callee = lookup_function(get_parent_module(call), symbol)
        if callee is None or not has_body(callee):
            return False
        if symbol not in self._resizes_by_symbol:
            self._resizes_by_symbol[symbol] = False  # Ends recursion.
            self._resizes_by_symbol[symbol] = bool(self.find_resizing_ops(callee))
        if self._resizes_by_symbol[symbol]:
            return True
        # The number of iterations, or the branch, decides the shape if the callee returns another one.
        returned = zip(operand_types(get_entry_block(callee).operations[-1]), result_types(call), strict=False)
        return symbol != get_attribute(call, "cond_subgraph") and not all(a.fits(b) for a, b in returned)

    def _depends_on_inputs(self, value: ir.Value) -> bool:
        """Whether the elements of `value` depend on more than constants and shapes."""
        pending, visited = [value], set()
        while pending:
            if (value := pending.pop()) in visited or value in self._input_independent_values:
                continue
            visited.add(value)
            op = get_producer(value)
            if op is None or is_variable(op) or has_side_effects(op):
                return True
            if not is_constant(op) and get_op_name(op) not in ("tfl.shape", "tfl.rank"):
                pending += op.operands
        self._input_independent_values |= visited
        return False
