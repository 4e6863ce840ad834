"""Flatbuffer bytes to records, with every offset checked. Byte vectors stay in the file."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from tac.support.files import InputFile, Span
from tac.tflite.schema import UNKNOWN_TABLE, Field, Record, Table, get_union_member, get_vector_struct

_OFFSET = struct.Struct("<I").unpack_from
_VTABLE_OFFSET = struct.Struct("<i").unpack_from
_MAX_EXPANSION = 16
"""Tables may be shared, so a small file could describe a huge tree. This bounds what is decoded per byte of file."""


class MalformedFileError(Exception):
    """The flatbuffer is truncated or inconsistent."""


class _Layout(NamedTuple):
    """The field offsets of all the tables that share a vtable."""

    names: tuple[str, ...]
    packing: struct.Struct
    references: tuple[tuple[str, Field, int], ...]
    is_foreign: bool


class Decoder:
    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._data = file.data
        self._layouts: dict[tuple[Table, int], _Layout] = {}
        self._budget = _MAX_EXPANSION * file.size
        self.end = 0
        """The end offset of the decoded data."""
        self.foreign_start: int | None = None
        """No table that the schema fails to describe has a byte before this."""

    def decode(self, root: Table) -> Record:
        try:
            return self._decode_record(root, _OFFSET(self._data, 0)[0])
        except struct.error:
            raise MalformedFileError("an offset points past the end of the file") from None

    def _decode_record(self, table: Table, address: int) -> Record:
        data = self._data
        vtable = address - _VTABLE_OFFSET(data, address)[0]
        names, packing, references, is_foreign = self._layouts.get((table, vtable)) or self._decode_layout(
            table, vtable
        )
        record = Record(zip(names, packing.unpack_from(data, address)))  # noqa: B905 (a keyword costs 0.3 us)
        record.table = table
        self._check_range(address, packing.size)
        for name, field, offset in references:
            record[name] = self._decode_reference(field, address + offset + record[name], record)
        if is_foreign:
            record.foreign_at = address
            self.foreign_start = min(address, vtable, self.foreign_start or address)
        return record

    def _decode_layout(self, table: Table, vtable: int) -> _Layout:
        if vtable < 0:
            raise MalformedFileError("an offset points before the start of the file")
        (size,) = struct.unpack_from("<H", self._data, vtable)
        offsets = struct.unpack_from(f"<{max(size - 4, 0) // 2}H", self._data, vtable + 4)
        self._check_range(vtable, size)
        present = [(offsets[f.slot], f) for f in table.fields.values() if f.slot < len(offsets) and offsets[f.slot]]
        present.sort(key=lambda item: item[0])
        codes, cursor = "<", 0
        for offset, field in present:
            if offset < cursor:
                raise MalformedFileError(f"the fields of a {table.name} table overlap")
            code = field.code if field.kind == "scalar" else "I"
            codes += f"{offset - cursor}x{code}"
            cursor = offset + struct.calcsize(f"<{code}")
        known_slots = max((field.slot + 1 for field in table.fields.values()), default=0)
        layout = self._layouts[table, vtable] = _Layout(
            tuple(field.name for _, field in present),
            struct.Struct(codes if present else "<4x"),
            tuple((field.name, field, offset) for offset, field in present if field.kind != "scalar"),
            any(offsets[known_slots:]) or table is UNKNOWN_TABLE,
        )
        return layout

    def _decode_reference(self, field: Field, address: int, parent: Record) -> Any:
        kind = field.kind
        if kind == "string":
            return self._decode_string(address)
        if kind == "table":
            return self._decode_record(field.target, address)
        if kind == "union":
            return self._decode_record(get_union_member(field.target, parent[f"{field.name}_type"]), address)
        (length,) = _OFFSET(self._data, address)
        start = address + 4
        if kind == "bytes":
            self._check_range(start + length, 0)
            return Span(self._file, start, length)
        packing = get_vector_struct(field.code, length)
        self._check_range(start, packing.size)
        items = packing.unpack_from(self._data, start)
        if kind == "scalars":
            return items
        if kind == "strings":
            return tuple(self._decode_string(start + 4 * index + offset) for index, offset in enumerate(items))
        return tuple(
            [self._decode_record(field.target, start + 4 * index + offset) for index, offset in enumerate(items)]
        )

    def _decode_string(self, address: int) -> bytes:
        (length,) = _OFFSET(self._data, address)
        self._check_range(address + 4, length + 1)
        return bytes(self._data[address + 4 : address + 4 + length])

    def _check_range(self, start: int, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise MalformedFileError("the tables describe far more data than the file holds")
        if start + size > self.end:
            self.end = start + size
            if self.end > self._file.size:
                raise MalformedFileError("an offset points past the end of the file")
