"""LiteRT-LM's container: a preamble, a flatbuffer header that lists the sections, then the aligned sections."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from typing import IO, NamedTuple

from flatbuffers.table import Table

from tac.io.sections import MalformedBundleError, Section
from tac.support.errors import TacError
from tac.support.files import InputFile, Span, write_data

MAGIC = b"LITERTLM"
LANGUAGE_MODEL = "tf_lite_prefill_decode"
"""The `model_type` of the language model, and of a model section that declares none."""

_PREAMBLE = struct.Struct("<8sI12xQ")
"""The magic bytes, the major version, and the end offset of the header."""
_OFFSET = struct.Struct("<Q")
_MAJOR_VERSION = 1
_ALIGNMENT = 16 << 10
_MAX_HEADER_BYTES = 1 << 20
_MAX_VECTOR_LENGTH, _MAX_STRING_BYTES = 1024, 256
_MODEL, _WEIGHTS = 3, 7
_STRING_VALUE = 9
_MODEL_KEYS = ("model_type", "backend_constraint", "prefer_activation_type")


class _Entry(NamedTuple):
    """A `SectionObject` table."""

    begin: int
    end: int
    data_type: int
    properties: dict[str, str]
    field_offsets: tuple[int, int]
    """Where the file stores `begin` and `end`."""

    @property
    def model_type(self) -> str:
        return self.properties.get("model_type", LANGUAGE_MODEL)


def read_sections(file: InputFile) -> list[Section]:
    """In file order. A model is named by its `model_type`, and any other section by its index."""
    _, entries = _read_header(file)
    spans = [Span(file, entry.begin, entry.end - entry.begin) for entry in entries]
    weights = {entry.model_type: spans[index] for index, entry in enumerate(entries) if entry.data_type == _WEIGHTS}
    return [
        Section(entry.model_type, spans[index], True, entry.properties, weights.get(entry.model_type))
        if entry.data_type == _MODEL
        else Section(f"section_{index}", spans[index])
        for index, entry in enumerate(entries)
    ]


def write_sections(out: IO[bytes], file: InputFile, replacements: Mapping[int, Span]) -> None:
    """Write `file` with new contents for the sections at the given indices. Only the header's offsets change."""
    header, entries = _read_header(file)
    contents, shift, old_end, new_end = [], 0, len(header), len(header)
    for index, entry in enumerate(entries):
        content = replacements.get(index, Span(file, entry.begin, entry.end - entry.begin))
        if new_end != old_end + shift:  # The previous section was resized.
            shift = ((new_end - entry.begin) // _ALIGNMENT + 1) * _ALIGNMENT
        contents.append((entry.begin + shift, content))
        old_end, new_end = entry.end, entry.begin + shift + content.size
        for field_offset, value in zip(entry.field_offsets, (entry.begin + shift, new_end), strict=True):
            _OFFSET.pack_into(header, field_offset, value)
    out.write(header)
    for begin, content in contents:
        out.write(bytes(begin - out.tell()))
        write_data(out, content)
    tail = Span(file, old_end, file.size - old_end)
    if 0 < tail.size <= _ALIGNMENT and file.size % _ALIGNMENT == 0 and not any(tail.view()):
        out.write(bytes(-new_end % _ALIGNMENT))
    else:
        write_data(out, tail)


def _read_header(file: InputFile) -> tuple[bytearray, list[_Entry]]:
    """The file up to the end of its header, and the entries in file order."""
    if file.size < _PREAMBLE.size:
        raise MalformedBundleError(file, f"the file has {file.size} bytes; the preamble alone has {_PREAMBLE.size}")
    _, major_version, header_end = _PREAMBLE.unpack_from(file.data)
    if major_version != _MAJOR_VERSION:
        raise TacError(f"{file.name}: the LiteRT-LM format version is {major_version}; TAC reads {_MAJOR_VERSION}")
    if not _PREAMBLE.size < header_end <= min(file.size, _MAX_HEADER_BYTES):
        raise MalformedBundleError(file, f"the header ends at byte {header_end}, and the file has {file.size} bytes")
    header = bytearray(file.data[:header_end])
    try:
        root = Table(header, Table(header, 0).Indirect(_PREAMBLE.size))
        entries = sorted(map(_read_entry, _read_tables(_read_table(root, 1), 0)), key=lambda entry: entry[:2])
    except (struct.error, TypeError):  # The flatbuffers library raises TypeError for a negative offset.
        raise MalformedBundleError(file, "an offset points outside the header") from None
    except ValueError as error:
        raise MalformedBundleError(file, str(error)) from None
    previous_end = header_end
    for index, (begin, end, *_) in enumerate(entries):
        if not previous_end <= begin <= end:
            raise MalformedBundleError(file, f"section {index}, at bytes {begin} to {end}, is reversed or overlaps")
        if end > file.size:
            raise MalformedBundleError(file, f"section {index} ends at byte {end}, and the file has {file.size} bytes")
        previous_end = end
    return header, entries


def _read_entry(table: Table) -> _Entry:
    begin_offset, end_offset = _require_field(table, 1), _require_field(table, 2)
    data_type = _read_byte(table, 3)
    items = _read_tables(table, 0) if data_type in (_MODEL, _WEIGHTS) else ()
    strings = {_read_string(item, 0): item for item in items if _read_byte(item, 1) == _STRING_VALUE}
    return _Entry(
        _OFFSET.unpack_from(table.Bytes, begin_offset)[0],
        _OFFSET.unpack_from(table.Bytes, end_offset)[0],
        data_type,
        {key: _read_string(_read_table(strings[key], 2), 0) for key in _MODEL_KEYS if key in strings},
        (begin_offset, end_offset),
    )


def _find_field(table: Table, slot: int) -> int | None:
    """The file offset of a field; None if it is absent."""
    offset = table.Offset(4 + 2 * slot)
    return table.Pos + offset if offset else None


def _require_field(table: Table, slot: int) -> int:
    if (offset := _find_field(table, slot)) is None:
        raise ValueError(f"the header's table at byte {table.Pos} lacks field {slot}")
    return offset


def _read_byte(table: Table, slot: int) -> int:
    offset = _find_field(table, slot)
    return 0 if offset is None else int(struct.unpack_from("B", table.Bytes, offset)[0])


def _read_table(table: Table, slot: int) -> Table:
    return Table(table.Bytes, table.Indirect(_require_field(table, slot)))


def _read_string(table: Table, slot: int) -> str:
    """In lower case, since LiteRT-LM ignores case."""
    offset = _require_field(table, slot) - table.Pos
    start, length = table.Vector(offset), min(table.VectorLen(offset), _MAX_STRING_BYTES)
    return bytes(table.Bytes[start : start + length]).decode(errors="replace").lower()


def _read_tables(table: Table, slot: int) -> Iterator[Table]:
    if (offset := _find_field(table, slot)) is not None:
        start, length = table.Vector(offset - table.Pos), table.VectorLen(offset - table.Pos)
        if length > _MAX_VECTOR_LENGTH:
            raise ValueError(f"a list in the header has {length} entries; the limit is {_MAX_VECTOR_LENGTH}")
        yield from (Table(table.Bytes, table.Indirect(start + 4 * index)) for index in range(length))
