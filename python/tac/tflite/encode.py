"""Records to flatbuffer bytes. The structure is laid out first and the byte vectors after it, aligned."""

from __future__ import annotations

import struct
from typing import IO, Any, NamedTuple

from tac.support.files import Data, Span, write_data
from tac.tflite.schema import Field, Record, Table

ALIGNMENT = 16
_PUT_OFFSET = struct.Struct("<I").pack_into


class _Layout(NamedTuple):
    vtable: int
    packing: struct.Struct
    scalars: tuple[str, ...]
    references: tuple[tuple[Field, int], ...]
    alignment: int


def align_offset(address: int) -> int:
    return address + -address % ALIGNMENT


class Encoder:
    """Lays out a root record.

    `tail` is the end of the file that the records came from. Offsets point forward, so a copy of it at the end of
    the new file lets foreign tables be used in place, without knowing what is in them.
    """

    def __init__(self, root: Record, identifier: bytes = b"", tail: Span | None = None) -> None:
        self._head = bytearray(4) + identifier
        self._layouts: dict[tuple[Table, tuple[str, ...]], _Layout] = {}
        self._tail = tail
        self._vector_slots: list[tuple[int, Data]] = []
        self._tail_slots: list[tuple[int, int]] = []
        _PUT_OFFSET(self._head, 0, self._encode_table(root))

        self._vectors: list[tuple[int, Data]] = []
        self._targets: list[tuple[int, int]] = []
        self.size = len(self._head)
        for slot, data in self._vector_slots:
            start = align_offset(self.size + 4)
            self._vectors.append((start, data))
            self._targets.append((slot, start - 4))
            self.size = start + len(data)
        if tail and self._tail_slots:
            self._tail_start = align_offset(self.size) + tail.offset % ALIGNMENT
            self._targets += [(slot, self._tail_start + at - tail.offset) for slot, at in self._tail_slots]
            self.size = self._tail_start + tail.size

    def write(self, out: IO[bytes]) -> None:
        for slot, target in self._targets:
            _PUT_OFFSET(self._head, slot, target - slot)
        out.write(self._head)
        address = len(self._head)
        for start, data in self._vectors:
            out.write(bytes(start - 4 - address) + struct.pack("<I", len(data)))
            write_data(out, data)
            address = start + len(data)
        if self._tail and self._tail_slots:
            out.write(bytes(self._tail_start - address))
            write_data(out, self._tail)

    def _encode_table(self, record: Record) -> int:
        key = (record.table, tuple(record))
        layout = self._layouts.get(key) or self._encode_layout(*key)
        head = self._head
        head += bytes(-(len(head) + 4) % layout.alignment)
        address = len(head)
        head += layout.packing.pack(address - layout.vtable, *[record[name] for name in layout.scalars])
        for field, offset in layout.references:
            self._encode_reference(address + offset, field, record[field.name])
        return address

    def _encode_layout(self, table: Table, names: tuple[str, ...]) -> _Layout:
        def get_width(field: Field) -> int:
            return struct.calcsize(f"<{field.code}") if field.kind == "scalar" else 4

        fields = sorted(
            (table.fields[name] for name in names), key=get_width, reverse=True
        )  # Widest first needs no padding.
        offsets = [0] * max((field.slot + 1 for field in fields), default=0)
        cursor = 4
        for field in fields:
            offsets[field.slot] = cursor
            cursor += get_width(field)
        self._head += bytes(len(self._head) % 2)
        layout = self._layouts[table, names] = _Layout(
            len(self._head),
            struct.Struct("<i" + "".join(field.code if field.kind == "scalar" else "4x" for field in fields)),
            tuple(field.name for field in fields if field.kind == "scalar"),
            tuple((field, offsets[field.slot]) for field in fields if field.kind != "scalar"),
            max([4, *map(get_width, fields)]),
        )
        self._head += struct.pack(f"<{len(offsets) + 2}H", 2 * len(offsets) + 4, cursor, *offsets)
        return layout

    def _encode_reference(self, slot: int, field: Field, value: Any) -> None:
        """Lay out a value, and point the offset at `slot` to it."""
        head, tail = self._head, self._tail
        if isinstance(value, Record):
            if tail and value.is_foreign:
                self._tail_slots.append((slot, value.foreign_at))
                return
            address = self._encode_table(value)
        elif field.kind == "bytes":
            if (
                tail
                and isinstance(value, Span)
                and value.file is tail.file
                and 4 <= value.offset - tail.offset < tail.size
            ):
                self._tail_slots.append((slot, value.offset - 4))
            else:
                self._vector_slots.append((slot, value))
            return
        else:
            head += bytes(-(len(head) + 4) % (8 if field.code in "qQd" else 4))
            address = len(head)
            if isinstance(value, bytes):
                head += struct.pack(f"<I{len(value) + 1}s", len(value), value)
            elif field.kind == "scalars":
                head += struct.pack(f"<I{len(value)}{field.code}", len(value), *value)
            else:
                head += struct.pack(f"<I{4 * len(value)}x", len(value))
                for index, item in enumerate(value, 1):
                    self._encode_reference(address + 4 * index, field, item)
        _PUT_OFFSET(head, slot, address - slot)
