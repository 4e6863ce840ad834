"""Looking up functions by symbol. MLIR builds a symbol table in time proportional to the module, so it is cached."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tac.bindings import get_address, ir

_cached_tables: ContextVar[dict[int, dict[str, ir.Operation]] | None] = ContextVar("symbol_tables", default=None)
"""By module address. A table is filled by its first lookup."""


@contextmanager
def cache_symbols(module: ir.Operation) -> Iterator[None]:
    """Make lookups in `module` take constant time. In the block, call `forget_symbol` before erasing a function."""
    token = _cached_tables.set({get_address(module): {}})
    try:
        yield
    finally:
        _cached_tables.reset(token)


def _get_cached_table(module: ir.Operation | None) -> dict[str, ir.Operation] | None:
    tables = _cached_tables.get()
    return tables.get(get_address(module)) if tables and module is not None else None


def lookup_function(module: ir.Operation, symbol: str) -> ir.Operation | None:
    cached = _get_cached_table(module)
    if cached is not None and symbol not in cached:
        functions = (op.operation for op in module.regions[0].blocks[0] if "sym_name" in op.attributes)
        # Temporary copies of functions, whose symbols start with "tac.", are never looked up.
        cached.update((name, op) for op in functions if not (name := _get_symbol(op)).startswith("tac."))
    if cached is not None:
        return cached.get(symbol)
    table = ir.SymbolTable(module)
    return table[symbol].operation if symbol in table else None


def forget_symbol(function: ir.Operation, successor: ir.Operation | None = None) -> None:
    """`successor` takes over the symbol of `function`."""
    if cached := _get_cached_table(function.parent):
        cached.pop(symbol := _get_symbol(function), None)
        if successor is not None:
            cached[symbol] = successor


def _get_symbol(function: ir.Operation) -> str:
    return str(function.attributes["sym_name"].value_bytes.decode(errors="replace"))
