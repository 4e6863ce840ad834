"""The rewrite trace: which rules were applied to a function, and which original op each op derives from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from tac.bindings import get_address, ir
from tac.ir.identity import OpMap, OpSet
from tac.ir.ops import get_nested_ops, get_op_and_nested_ops


class RuleApplication(NamedTuple):
    """A rule's application, with the origin and the location of the op that it replaced."""

    origin: int
    rule: str
    location: ir.Attribute


@dataclass
class RewriteTrace:
    """An origin is an op's index in `get_nested_ops(function)` before any rule ran."""

    origins: OpMap[int]
    """For every op that is now in the function."""
    created: OpSet = field(default_factory=OpSet)
    applied: list[RuleApplication] = field(default_factory=list)
    fused_origins: list[tuple[int, int]] = field(default_factory=list)
    """Pairs of the origin of a rewritten op and that of a producer which its replacement subsumes."""
    reserved_bytes: int = 0
    """The growth of the model, which counts against the size budget."""
    last_reasons: dict[str, str] = field(default_factory=dict)
    """By rule name, the reason for the last match failure."""
    reported_failures: dict[ir.Attribute, tuple[str, str]] = field(default_factory=dict)
    """By location, the rule name and the reason of the last `ReportedMatchFailure`."""
    unreliable_origins: set[int] | None = None
    """The ops whose static shapes can change at run time. The driver finds them before its first rewrite."""

    @classmethod
    def from_function(cls, function: ir.Operation) -> RewriteTrace:
        return cls(OpMap((op, index) for index, op in enumerate(get_nested_ops(function))))

    def notify_op_inserted(self, op: ir.Operation, origin: int) -> int:
        """Returns the address of `op`."""
        address = get_address(op)
        self.origins.set_by_address(address, op, origin)
        self.created.add_by_address(address, op)
        return address

    def notify_op_erased(self, op: ir.Operation) -> None:
        for erased in get_op_and_nested_ops(op):
            self.discard_address(get_address(erased))

    def discard_address(self, address: int) -> None:
        self.origins.discard_address(address)
        self.created.discard_address(address)
