"""Reading locations. LLVM 22 distinguishes their classes by predicate and later versions by Python type."""

from __future__ import annotations

from typing import NamedTuple

from tac.bindings import ir

_CLASS_NAMES = {"callsite": "CallSiteLoc", "file": "FileLineColLoc", "fused": "FusedLoc", "name": "NameLoc"}


class SourcePosition(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def _is_location_class(location: ir.Location, category: str) -> bool:
    predicate = getattr(location, f"is_a_{category}", None)
    return bool(predicate()) if predicate else type(location).__name__ == _CLASS_NAMES[category]


def get_location_name(location: ir.Location) -> str | None:
    """The text of a name location, or of one that leads a fused location."""
    if _is_location_class(location, "fused") and location.locations:
        location = location.locations[0]
    return str(location.name_str) if _is_location_class(location, "name") else None


def get_source_position(location: ir.Location) -> SourcePosition | None:
    """The first file position inside a location."""
    location = ir.Location.from_attr(location.attr, location.context)  # A diagnostic's is of the base class.
    if _is_location_class(location, "file"):
        return SourcePosition(location.filename, location.start_line, location.start_col)
    if _is_location_class(location, "name"):
        return get_source_position(location.child_loc)
    if _is_location_class(location, "callsite"):
        return get_source_position(location.callee)
    if _is_location_class(location, "fused"):
        return next(filter(None, map(get_source_position, location.locations)), None)
    return None


def get_location_key(location: ir.Location) -> str:
    """Identifies an op of a model, and the ops that replace it, in every context into which that model is read."""
    return str(location)
