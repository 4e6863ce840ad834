"""Rewrite constraints: conditions that the runtime which loads a model puts on every rule's replacement."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from tac.bindings import ir
from tac.rewriter.rule import Rule


class Phase(StrEnum):
    """The purpose of a rewrite. One rule can serve in several phases."""

    LEGALIZATION = "legalization"
    """The model needs the rewrite to be delegated, or to compute correct results."""
    OPTIMIZATION = "optimization"
    """The rewrite only lowers latency or improves portability."""


class ProposedRewrite(NamedTuple):
    """A replacement that is built, but not yet used.

    The rewrite of a PDL pattern cannot fail, so it is proposed before it starts, with no `created` and no `values`.
    """

    rule: Rule
    phase: Phase
    root: ir.Operation
    created: Sequence[ir.Operation] = ()
    values: Sequence[ir.Value] = ()
    """The replacements of the results of `root`."""
    other_replacements: Mapping[ir.Value, ir.Value] = MappingProxyType({})
    """From `Rewriter.replace`."""


RewriteConstraint: TypeAlias = Callable[[ProposedRewrite], None]
"""Raises `MatchFailure` to reject the rewrite."""

_active_constraints: ContextVar[tuple[RewriteConstraint, ...]] = ContextVar("rewrite_constraints", default=())


@contextmanager
def use_rewrite_constraints(constraints: Sequence[RewriteConstraint]) -> Iterator[None]:
    """Add `constraints` to those of the enclosing blocks."""
    token = _active_constraints.set((*_active_constraints.get(), *constraints))
    try:
        yield
    finally:
        _active_constraints.reset(token)


def check_rewrite_constraints(rewrite: ProposedRewrite) -> None:
    for constraint in _active_constraints.get():
        constraint(rewrite)
