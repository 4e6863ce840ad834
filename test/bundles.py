"""Writers and readers of bundles that share no code with TAC's."""

import io
import struct
import zipfile

import flatbuffers

MODEL, TOKENIZER, WEIGHTS = 3, 4, 7
BLOCK_BYTES = 16 << 10


def _build_table(builder, *fields):
    """Each field is the suffix of a `Prepend...Slot` method, and a value."""
    builder.StartObject(len(fields))
    for slot, (kind, value) in enumerate(fields):
        getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
    return builder.EndObject()


def _build_vector(builder, offsets):
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


def create_litertlm(*sections):
    """Each section is a type, its contents and optionally its items."""
    builder, body, objects, offset = flatbuffers.Builder(), b"", [], "UOffsetTRelative"
    for data_type, content, *items in sections:
        body += bytes(BLOCK_BYTES - len(body) % BLOCK_BYTES)
        pairs = []
        for key, text in dict(*items).items():
            value = _build_table(builder, (offset, builder.CreateString(text)))
            pairs.append(_build_table(builder, (offset, builder.CreateString(key)), ("Uint8", 9), (offset, value)))
        limits = ("Uint64", len(body)), ("Uint64", len(body) + len(content))
        objects.append(_build_table(builder, (offset, _build_vector(builder, pairs)), *limits, ("Uint8", data_type)))
        body += content
    section_list = _build_table(builder, (offset, _build_vector(builder, objects)))
    builder.Finish(_build_table(builder, (offset, 0), (offset, section_list)))
    header = bytes(builder.Output())
    header = struct.pack("<8s4IQ", b"LITERTLM", 1, 7, 0, 0, 32 + len(header)) + header
    return header + body[len(header) :]


def create_task(members, alignment=4, compression=zipfile.ZIP_STORED):
    """As in MediaPipe's own bundles, zeros before each member's header align its contents."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", compression) as archive:
        for name, content in members.items():
            out.write(bytes(alignment - (out.tell() + 30 + len(name.encode())) % alignment))
            archive.start_dir = out.tell()
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return out.getvalue()


def read_task(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
