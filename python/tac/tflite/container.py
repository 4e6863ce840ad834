"""The layout of a .tflite file: the flatbuffer, data stored beyond its 2 GB reach, and appended files."""

from __future__ import annotations

import io
import zipfile
import zlib
from dataclasses import dataclass
from typing import IO

from tac.support.errors import TacError
from tac.support.files import Data, InputFile, Span, write_data
from tac.tflite.decode import Decoder, MalformedFileError
from tac.tflite.encode import Encoder, align_offset
from tac.tflite.schema import Record, get_table

IDENTIFIER = b"TFL3"
FLATBUFFER_LIMIT_BYTES = 2**31 - 1
_MINIMUM_EXTERNAL_OFFSET = 2
"""Offsets below this mean that a buffer is stored inside the flatbuffer."""
_BUFFER_LOCATION = b"buffer_location"
"""The metadata that tells readers that buffers follow the flatbuffer."""


@dataclass(frozen=True)
class Container:
    file: InputFile
    root: Record
    """Every buffer is in its `data` field and all custom options in theirs, wherever the file keeps them."""
    appended: Span | None
    """What follows the model: usually a zip of labels and vocabularies."""
    foreign_tail: Span | None
    keeps_data_outside: bool


def is_tflite(file: InputFile) -> bool:
    return file.data[4:8] == IDENTIFIER


def read_container(file: InputFile) -> Container:
    decoder = Decoder(file)
    root = decoder.decode(get_table("Model"))
    outside: list[Span] = []

    def inline_data(record: Record, name: str, offset_name: str, size_name: str) -> None:
        if record[offset_name] >= _MINIMUM_EXTERNAL_OFFSET:
            outside.append(Span(file, record.pop(offset_name), record.pop(size_name, 0)))
            record[name] = outside[-1]

    for buffer in root["buffers"]:
        inline_data(buffer, "data", "offset", "size")
    for subgraph in root["subgraphs"]:
        for operator in subgraph["operators"]:
            inline_data(operator, "custom_options", "large_custom_options_offset", "large_custom_options_size")
    end = max([decoder.end, *(span.offset + span.size for span in outside)])
    if end > file.size:
        raise MalformedFileError("the weights extend past the end of the file")

    appended = Span(file, end, file.size - end)
    is_padding = appended.size < 4096 and not any(bytes(appended))
    tail = None
    if decoder.foreign_start is not None:
        tail_end = min([file.size, *(span.offset for span in outside)])
        tail = Span(file, decoder.foreign_start, tail_end - decoder.foreign_start)
    return Container(file, root, None if is_padding else appended, tail, bool(outside))


def write_container(out: IO[bytes], root: Record, appended: Data | None, source: Container | None) -> None:
    tail = source.foreign_tail if source else None
    encoder = None if source and source.keeps_data_outside else Encoder(root, IDENTIFIER, tail)
    if encoder and encoder.size <= FLATBUFFER_LIMIT_BYTES:
        encoder.write(out)
    else:
        _write_with_data_outside(out, root, tail)
    if appended:
        _write_appended_files(out, appended)


def _write_with_data_outside(out: IO[bytes], root: Record, tail: Span | None) -> None:
    if all(entry["name"] != _BUFFER_LOCATION for entry in root["metadata"]):
        root = root.updated(
            metadata=(*root["metadata"], get_table("Metadata")(name=_BUFFER_LOCATION, buffer=len(root["buffers"]))),
            buffers=(*root["buffers"], get_table("Buffer")(data=b"outside flatbuffers")),
        )
    # Readers of metadata look for it inside the flatbuffer only.
    inside = {entry["buffer"] for entry in root["metadata"]}
    moved = {index: item["data"] for index, item in enumerate(root["buffers"]) if item["data"] and index not in inside}

    def encode(first_offset: int) -> Encoder:
        buffers, offset = list(root["buffers"]), first_offset
        for index, data in moved.items():
            buffers[index] = get_table("Buffer")(offset=offset, size=len(data))
            offset = align_offset(offset + len(data))
        return Encoder(root.updated(buffers=tuple(buffers)), IDENTIFIER, tail)

    size = encode(0).size
    if size > FLATBUFFER_LIMIT_BYTES:
        raise TacError("the model is above 2 GB even without its weights, which .tflite cannot hold")
    encode(align_offset(size)).write(out)
    for data in moved.values():
        out.write(bytes(align_offset(size) - size))
        write_data(out, data)
        size = align_offset(size) + len(data)


def _write_appended_files(out: IO[bytes], appended: Data) -> None:
    """A zip is repacked, since its directory counts from the start of the model file."""
    try:
        with zipfile.ZipFile(io.BytesIO(bytes(appended))) as archive:
            members = [(member, archive.read(member)) for member in archive.infolist()]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        write_data(out, appended)  # Not a readable zip: keep the bytes as they are.
        return
    with zipfile.ZipFile(out, "w") as repacked:
        for member, content in members:
            repacked.writestr(member, content)
