"""Warnings and remarks. MLIR's Python API can emit only errors, so TAC carries the rest itself."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

from tac.bindings import ir
from tac.ir.locations import SourcePosition, get_location_name, get_source_position
from tac.support.errors import escape_control_characters

Severity = Literal["error", "warning", "remark", "note"]

_UNNAMED_SOURCE = "-"
"""The file name that MLIR gives to locations in a string that it parses."""


@dataclass(frozen=True)
class Diagnostic:
    severity: Severity
    message: str
    location: ir.Location | None = None

    @property
    def position(self) -> SourcePosition | None:
        return None if self.location is None else get_source_position(self.location)

    def describe(self, source_name: str = _UNNAMED_SOURCE) -> str:
        position, name = self.position, None if self.location is None else get_location_name(self.location)
        if position and position.file == _UNNAMED_SOURCE:
            position = position._replace(file=source_name)
        prefix, subject = f"{position}: " if position else "", f" (at '{name[:120]}')" if name else ""
        return escape_control_characters(f"{prefix}{self.severity}: {self.message}{subject}")


def print_diagnostic(diagnostic: Diagnostic) -> None:
    print(diagnostic.describe(), file=sys.stderr)


_handler: ContextVar[Callable[[Diagnostic], None]] = ContextVar("handler", default=print_diagnostic)


@contextmanager
def handle_diagnostics(handler: Callable[[Diagnostic], None]) -> Iterator[None]:
    """Send TAC's diagnostics to `handler` instead of standard error."""
    token = _handler.set(handler)
    try:
        yield
    finally:
        _handler.reset(token)


def emit_diagnostic(location: ir.Location | None, severity: Severity, message: str) -> None:
    _handler.get()(Diagnostic(severity, message, location))


def extract_diagnostics(error: ir.MLIRError) -> list[Diagnostic]:
    """The errors that MLIR captured in an exception, each followed by its notes."""
    found = []
    for captured in error.error_diagnostics:
        found.append(Diagnostic("error", captured.message, captured.location))
        notes = [note for note in captured.notes if not note.message.startswith("see current operation")]
        found += [Diagnostic("note", note.message, note.location) for note in notes]
    return found or [Diagnostic("error", error.message)]
