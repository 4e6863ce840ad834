"""TFLite's schema as data, introspected from LiteRT's generated accessors so that it follows the installed release.

The generated object API is too slow for large models and ignores the alignment of buffers, so TAC runs each
accessor once against a recording stub, and decodes and encodes by itself from the recorded layout.
"""

from __future__ import annotations

import functools
import re
import struct
from dataclasses import dataclass, field
from typing import Any, Literal

from ai_edge_litert import schema_py_generated as generated

_UNIONS = {
    "array_indices": "SparseIndexVector",
    "array_segments": "SparseIndexVector",
    "builtin_options": "BuiltinOptions",
    "builtin_options2": "BuiltinOptions2",
    "details": "QuantizationDetails",
}


@dataclass(frozen=True)
class Field:
    name: str
    slot: int
    kind: Literal["scalar", "string", "bytes", "scalars", "strings", "table", "tables", "union"]
    code: str = "I"
    """The `struct` code of a scalar, or of a vector's elements."""
    default: Any = None
    target: Any = None
    """The table that the field holds; for a union, the name of its enum."""


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    fields: dict[str, Field] = field(repr=False)

    def __call__(self, **values: Any) -> Record:
        record = Record(values)
        record.table = self
        return record


class Record(dict[str, Any]):
    """The fields present in one table. Absent ones read as their defaults. Treat it as immutable."""

    __slots__ = ("foreign_at", "table")
    table: Table
    foreign_at: int
    """Set only when the table has content that the schema does not describe: its offset in its file."""

    def __missing__(self, name: str) -> Any:
        return self.table.fields[name].default

    @property
    def is_foreign(self) -> bool:
        return hasattr(self, "foreign_at")

    def updated(self, **values: Any) -> Record:
        """This record itself if nothing differs; otherwise a copy, which has no foreign content."""
        changed = {name: value for name, value in values.items() if self[name] != value}
        return self.table(**(self | changed)) if changed else self


UNKNOWN_TABLE = Table("Unknown", {})


class _Recorder:
    """A stub of `flatbuffers.Table` that records how an accessor reads it."""

    Pos = 0
    Bytes = b""

    def __init__(self, is_present: bool) -> None:
        self.is_present = is_present
        self.slot = 0
        self.code = ""
        self.calls: set[str] = set()

    def Offset(self, vtable_offset: int) -> int:
        self.slot = (vtable_offset - 4) // 2
        return 4 if self.is_present else 0

    def Get(self, flags: Any, _: int) -> int:
        self.code = flags.packer_type.format[-1]
        return 0

    def __getattr__(self, method: str) -> Any:
        self.calls.add(method)
        return lambda *_: 0


def _introspect_field(table_class: type, accessor: str) -> Field:
    name = re.sub(r"(?<!^)(?=[A-Z])", "_", accessor).lower()
    is_vector = hasattr(table_class, f"{accessor}Length")

    def call_accessor(recorder: _Recorder) -> Any:
        instance = table_class()
        instance._tab = recorder
        return getattr(instance, accessor)(*[0] * is_vector)

    recording = _Recorder(is_present=True)
    value = call_accessor(recording)
    if "Union" in recording.calls:
        return Field(name, recording.slot, "union", target=_UNIONS.get(name))
    if "Indirect" in recording.calls:
        target = get_table(type(value).__name__)
        return Field(
            name, recording.slot, "tables" if is_vector else "table", default=() if is_vector else None, target=target
        )
    if "String" in recording.calls:
        return Field(name, recording.slot, "strings" if is_vector else "string", default=() if is_vector else b"")
    if not is_vector:
        return Field(name, recording.slot, "scalar", recording.code, call_accessor(_Recorder(is_present=False)))
    if recording.code == "B" and name != "values":  # Sparse indices are numbers, whatever their width.
        return Field(name, recording.slot, "bytes", "B", b"")
    return Field(name, recording.slot, "scalars", recording.code, ())


@functools.cache
def get_table(name: str) -> Table:
    table_class = getattr(generated, name)
    accessors = [accessor for accessor in vars(table_class) if hasattr(generated, f"{name}Add{accessor}")]
    fields = [_introspect_field(table_class, accessor) for accessor in accessors]
    return Table(name, {item.name: item for item in fields})


@functools.cache
def get_enum_values(enum: str) -> dict[str, int]:
    return {name: value for name, value in vars(getattr(generated, enum)).items() if not name.startswith("_")}


@functools.cache
def get_enum_names(enum: str) -> dict[int, str]:
    return {value: name for name, value in get_enum_values(enum).items()}


@functools.cache
def get_union_member(union: str | None, type_code: int) -> Table:
    name = get_enum_names(union).get(type_code, "") if union else ""
    return get_table(name) if hasattr(generated, name) else UNKNOWN_TABLE


@functools.lru_cache(maxsize=256)
def get_vector_struct(code: str, length: int) -> struct.Struct:
    return struct.Struct(f"<{length}{code}")
