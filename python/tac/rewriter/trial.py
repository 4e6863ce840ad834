"""Trying a replacement on the IR and undoing it, to compare the cost before and after."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from tac.bindings import get_address, ir
from tac.ir.cleanup import is_dead
from tac.ir.identity import OpSet
from tac.ir.ops import get_producer, is_compute_op
from tac.rewriter.decisions import DecisionCache


class Trial:
    """Switches between the IR without a replacement and with it. Ops that are absent read `placeholder` instead."""

    def __init__(
        self, replacements: Mapping[ir.Value, ir.Value], created: Sequence[ir.Operation], placeholder: ir.Value
    ) -> None:
        self._placeholder = placeholder
        self._changes: list[tuple[ir.Operation, int, ir.Value]] = []
        self._created = OpSet(created)
        self._replacements = replacements
        dead = OpSet(self.show_replacement())
        self.removed = [op for op in dead if op not in self._created and is_compute_op(op)]
        self.added = [op for op in created if op not in dead and is_compute_op(op)]
        self.users = [
            op for op in OpSet(op for op, _, value in self._changes if value in replacements) if op not in dead
        ]
        """The remaining ops whose operands are replaced."""

    def show_original(self) -> None:
        self.undo()
        for op in self._created:
            self._detach(op)

    def show_replacement(self) -> list[ir.Operation]:
        """The state in which a trial starts. Returns the ops that are dead in it."""
        self.undo()
        for old, new in self._replacements.items():
            for op, index in get_replaceable_uses(old, self._created):
                self._changes.append((op, index, old))
                op.operands[index] = new
        return self._detach_dead_ops([*self._created, *map(get_producer, self._replacements)])

    def undo(self) -> None:
        while self._changes:
            op, index, value = self._changes.pop()
            op.operands[index] = value

    def _detach(self, op: ir.Operation) -> None:
        for index, value in enumerate(op.operands):
            self._changes.append((op, index, value))
            op.operands[index] = self._placeholder

    def _detach_dead_ops(self, candidates: Iterable[ir.Operation | None]) -> list[ir.Operation]:
        pending, dead = list(candidates), dict[int, ir.Operation]()
        while pending:
            op = pending.pop()
            if op is not None and get_address(op) not in dead and is_dead(op):
                dead[get_address(op)] = op
                pending += map(get_producer, op.operands)
                self._detach(op)
        return list(dead.values())


def get_replaceable_uses(value: ir.Value, created: OpSet) -> list[tuple[ir.Operation, int]]:
    """A rule's new ops go on reading the values that they were built on."""
    uses = ((use.owner.operation, use.operand_number) for use in value.uses)
    return [(op, index) for op, index in uses if op not in created]


class CostModel(Protocol):
    decisions: DecisionCache | None
    """If set, the results of trials are reused. They must depend only on the IR, as read through records."""

    def find_rejection_reason(self, trial: Trial) -> str | None:
        """Why the replacement is no improvement, or None if it is one."""
