"""MediaPipe's .task container: a zip archive whose members are uncompressed and aligned, so that they can be mapped."""

from __future__ import annotations

import copy
import io
import struct
import zipfile
from collections.abc import Iterator, Mapping
from typing import IO

from tac.io.sections import MalformedBundleError, Section
from tac.support.errors import TacError
from tac.support.files import InputFile, Span, SpanReader, compute_crc32, write_data

_MAGIC = b"PK\x03\x04"
_MAX_ALIGNMENT = 16 << 10

_LOCAL_HEADER = struct.Struct("<4s22xHH")
"""The magic bytes, and the lengths of the name and of the extra fields."""
_EXTRA_FIELD_HEADER = struct.Struct("<HH")
_ZIP64_FIELD, _PADDING_FIELD = 0x0001, 0xD935
_MODEL_SUFFIX = ".tflite"


def find_first_member(file: InputFile) -> int | None:
    """The offset of the first member's header, which padding can precede."""
    offset = file.read_head(_MAX_ALIGNMENT + len(_MAGIC)).find(_MAGIC)
    return None if offset < 0 else offset


def read_sections(file: InputFile) -> list[Section]:
    """In file order. Each member's checksum is verified, since `write_sections` computes new ones."""
    sections, previous_end = [], 0
    for member in _read_directory(file)[0]:
        if member.compress_type != zipfile.ZIP_STORED or member.flag_bits & 1:
            raise TacError(
                f"{file.name}: the zip member '{member.filename}' is compressed or encrypted; "
                "a .task bundle has stored members only"
            )
        span = _find_content(file, member)
        if member.header_offset < previous_end:
            raise MalformedBundleError(file, f"the member '{member.filename}' overlaps the previous one")
        if compute_crc32(span) != member.CRC:
            raise MalformedBundleError(file, f"the member '{member.filename}' fails its CRC-32 check")
        sections.append(Section(member.filename, span, member.filename.endswith(_MODEL_SUFFIX)))
        previous_end = span.offset + span.size
    return sections


def write_sections(out: IO[bytes], file: InputFile, replacements: Mapping[int, Span]) -> None:
    """Write `file` with new contents for the members at the given indices. Each member keeps its alignment."""
    members, comment = _read_directory(file)
    write_data(out, Span(file, 0, members[0].header_offset))
    with zipfile.ZipFile(out, "w") as archive:
        archive.comment = comment
        for index, member in enumerate(members):
            original = _find_content(file, member)
            content, entry = replacements.get(index, original), copy.copy(member)
            entry.file_size = entry.compress_size = content.size
            is_zip64 = 2 * content.size > zipfile.ZIP64_LIMIT
            entry.extra = b"".join(_list_kept_extra_fields(member.extra))
            alignment = min(original.offset & -original.offset, _MAX_ALIGNMENT)
            if (content_offset := out.tell() + len(entry.FileHeader(is_zip64))) % alignment:
                padding = bytes(-(content_offset + _EXTRA_FIELD_HEADER.size) % alignment)
                entry.extra += _EXTRA_FIELD_HEADER.pack(_PADDING_FIELD, len(padding)) + padding
            with archive.open(entry, "w", force_zip64=is_zip64) as stream:
                write_data(stream, content)


def _read_directory(file: InputFile) -> tuple[list[zipfile.ZipInfo], bytes]:
    """The members in file order, and the archive's comment."""
    try:
        with zipfile.ZipFile(io.BufferedReader(SpanReader(file.span))) as archive:
            members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    except (zipfile.BadZipFile, NotImplementedError, OSError, OverflowError, ValueError, struct.error) as error:
        raise MalformedBundleError(file, f"the zip directory is missing or invalid ({error})") from None
    # In a truncated file, the last directory can be that of a nested archive.
    if not members or members[0].header_offset != find_first_member(file):
        raise MalformedBundleError(file, "the zip directory is missing, or does not list the first member")
    return members, archive.comment


def _find_content(file: InputFile, member: zipfile.ZipInfo) -> Span:
    if 0 <= member.header_offset <= file.size - _LOCAL_HEADER.size:
        magic, *lengths = _LOCAL_HEADER.unpack_from(file.data, member.header_offset)
        offset = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        if magic == _MAGIC and offset + member.file_size <= file.size:
            return Span(file, offset, member.file_size)
    raise MalformedBundleError(file, f"the member '{member.filename}' has no header, or extends past the end")


def _list_kept_extra_fields(extra: bytes) -> Iterator[bytes]:
    """Without padding and 64-bit sizes, which depend on the layout. Old tools pad with zeros, which read as field 0."""
    offset = 0
    while offset + _EXTRA_FIELD_HEADER.size <= len(extra):
        field_id, length = _EXTRA_FIELD_HEADER.unpack_from(extra, offset)
        start, offset = offset, offset + _EXTRA_FIELD_HEADER.size + length
        if field_id not in (0, _ZIP64_FIELD, _PADDING_FIELD):
            yield extra[start:offset]
