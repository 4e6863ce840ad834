"""The analysis manager: caches analysis results for each function, and invalidates them when the function changes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, cast

from tac.bindings import get_address, ir
from tac.ir.records import get_active_table

_Result = TypeVar("_Result")


class IncrementalAnalysis:
    """The base class of results that survive rewrites, which would otherwise discard them.

    A rewrite preserves the run-time contents of every value that it does not erase. So an analysis that is computed on
    demand, value by value, only has to drop its entries for erased ops.
    """

    def notify_op_erased(self, op: ir.Operation) -> None:
        """Called while `op` is still valid. Drops the entries for its results, whose addresses may be reused."""
        for result in op.results:
            self.discard_value(result)

    def discard_value(self, value: ir.Value) -> None:
        raise NotImplementedError


class AnalysisManager:
    """An analysis is any callable `analysis(function, *arguments)`; the arguments are part of the cache key."""

    def __init__(self) -> None:
        self._results: dict[int, dict[Hashable, object]] = {}

    def get_result(self, analysis: Callable[..., _Result], function: ir.Operation, *arguments: Hashable) -> _Result:
        if table := get_active_table():  # A cached result hides what it was computed from.
            table.note_unknown_read()
        results, key = self._results.setdefault(get_address(function), {}), (analysis, *arguments)
        if key not in results:
            results[key] = analysis(function, *arguments)
        return cast(_Result, results[key])

    def notify_op_erased(self, function: ir.Operation, op: ir.Operation) -> None:
        results = self._results.get(get_address(function))
        for key, result in list(results.items()) if results else ():
            if isinstance(result, IncrementalAnalysis):
                result.notify_op_erased(op)
            else:
                del results[key]  # type: ignore[union-attr]

    def invalidate(self, function: ir.Operation | None = None) -> None:
        """Discard the results for `function`, or by default for all functions."""
        if function is None:
            self._results.clear()
        else:
            self._results.pop(get_address(function), None)


_active_manager: ContextVar[AnalysisManager | None] = ContextVar("analysis_manager", default=None)


def get_analysis_manager() -> AnalysisManager:
    """The manager of the running compilation, pass or `apply_rules` call. Outside those, an empty one."""
    return _active_manager.get() or AnalysisManager()


@contextmanager
def use_analysis_manager(manager: AnalysisManager | None = None) -> Iterator[AnalysisManager]:
    """Activate `manager`. By default it keeps the active manager, or creates one for the block."""
    manager = manager or get_analysis_manager()
    token = _active_manager.set(manager)
    try:
        yield manager
    finally:
        _active_manager.reset(token)


def get_analysis(analysis: Callable[..., _Result], op: ir.Operation, *arguments: Hashable) -> _Result:
    """The cached result of `analysis(function, *arguments)`, where `function` is `op` or encloses it."""
    while op.name != "func.func" and op.parent is not None:
        op = op.parent
    return get_analysis_manager().get_result(analysis, op, *arguments)
