"""How values pass through loops and branches, in every dialect that TAC knows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tac.bindings import ir
from tac.ir.dialects import get_dialect
from tac.ir.ops import get_blocks, get_op_name

WHILE_LOOPS = frozenset({"scf.while", "stablehlo.while", "tfl.while", "tosa.while_loop"})
FOR_LOOPS = frozenset({"affine.for", "scf.for"})
PARALLEL_LOOPS = frozenset({"affine.parallel", "scf.forall", "scf.parallel"})
BRANCHES = frozenset(
    {"affine.if", "scf.if", "scf.index_switch", "stablehlo.case", "stablehlo.if", "tfl.if", "tosa.cond_if"}
)


class Junction(NamedTuple):
    """One variable of a loop or a branch: the operands that assign it, and the values that read it."""

    inputs: Sequence[tuple[ir.Operation, int]]
    """Each an op and an operand index."""
    outputs: Sequence[ir.Value]

    def get_invariant_value(self, op: ir.Operation) -> ir.Value | None:
        """The operand of `op` that the variable always equals, as a loop-invariant one does. Else None."""
        (first_op, first_index), *others = self.inputs
        is_invariant = first_op == op and all(other.operands[index] in self.outputs for other, index in others)
        return op.operands[first_index] if is_invariant else None


def has_placeable_regions(op: ir.Operation) -> bool:
    """Whether `op` has regions that hold ops to place, rather than the formula for one element."""
    if not len(op.regions):
        return False
    dialect, mnemonic = get_dialect(op.name)
    return dialect.is_control_flow(mnemonic)


def get_terminator(block: ir.Block) -> ir.Operation:
    return block.operations[-1].operation


def get_junctions(op: ir.Operation) -> list[Junction]:
    """Empty for an unknown op, and for one whose regions do not have the expected form."""
    name, blocks = get_op_name(op), list(get_blocks(op))
    if not blocks or len(blocks) > len(op.regions) or not all(next(iter(block), None) is not None for block in blocks):
        return []
    terminators = [get_terminator(block) for block in blocks]
    results = list(op.results)
    if name in FOR_LOOPS:
        return _zip_junctions([op, terminators[0]], [list(blocks[0].arguments)[1:], results])
    if name in BRANCHES:
        arguments = [list(block.arguments) for block in blocks]
        return [*_zip_junctions(terminators, [results]), *_zip_junctions([op], arguments)]
    if name not in WHILE_LOOPS or len(blocks) != 2:
        return []
    before, after = (list(block.arguments) for block in blocks)
    if name != "scf.while":
        return _zip_junctions([op, terminators[1]], [before, after, results])
    if list(terminators[0].operands)[1:] == before:
        return _zip_junctions([op, terminators[1], terminators[0]], [before, after, results])
    return [*_zip_junctions([op, terminators[1]], [before]), *_zip_junctions(terminators[:1], [after, results])]


def _zip_junctions(writers: Sequence[ir.Operation], readers: Sequence[Sequence[ir.Value]]) -> list[Junction]:
    """The last operands of each of `writers` assign the variables, in the order of each list in `readers`."""
    count = len(readers[0])
    if any(len(values) != count for values in readers) or any(len(op.operands) < count for op in writers):
        return []
    return [
        Junction([(op, len(op.operands) - count + index) for op in writers], [values[index] for values in readers])
        for index in range(count)
    ]
