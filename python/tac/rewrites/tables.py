"""Constant tables that several rewrites of one function share."""

from __future__ import annotations

from collections.abc import Hashable

from tac.analysis.manager import IncrementalAnalysis, get_analysis
from tac.bindings import ir
from tac.ir.types import type_of
from tac.rewriter.rule import Rewriter
from tac.support.arrays import Array


class _LiveTables(IncrementalAnalysis):
    """The tables that rules have built in a function, by content."""

    def __init__(self, function: ir.Operation) -> None:
        self.values: dict[Hashable, ir.Value] = {}
        self.keys: dict[ir.Value, Hashable] = {}

    def discard_value(self, value: ir.Value) -> None:
        self.values.pop(self.keys.pop(value, None), None)


def build_shared_table(build: Rewriter, op: ir.Operation, array: Array) -> ir.Value:
    """A constant for the replacement of `op`. Equal ones in a function are charged to the size budget once.

    They also get the same attribute, so that the legalizer merges them and the ops that are computed from them.
    """
    tables, key = get_analysis(_LiveTables, op), (array.shape, array.dtype, array.tobytes())
    if (existing := tables.values.get(key)) is not None:
        return build.op("pseudo_const", [], type_of(existing), value=existing.owner.attributes["value"])
    build.spend(array.nbytes)
    value = tables.values[key] = build.constant(array)
    tables.keys[value] = key
    return value
