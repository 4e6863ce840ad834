"""Input files that are mapped, not read, and output files that appear whole or not at all."""

from __future__ import annotations

import functools
import io
import mmap
import os
import shutil
import stat
import sys
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

from tac.support.errors import TacError

PathLike: TypeAlias = str | os.PathLike[str]

STANDARD_STREAM = "-"
_COPY_CHUNK_BYTES = 1 << 20
_COPY_NAME = "model"


class InputFile:
    """A file, a pipe, standard input ("-"), bytes in memory or a span of another file, as a mapping.

    `siblings` are the contents, by file name, that a span's content expects in its directory.
    """

    def __init__(
        self, source: PathLike | bytes | Span, name: str = "<bytes>", siblings: Mapping[str, Span] | None = None
    ) -> None:
        self.name, self.siblings, self.is_named = name, siblings or {}, False
        self.stream_offset: int = 0
        """Where the content starts in `stream`."""
        if isinstance(source, Span):
            self._parent = source.file  # It owns the stream.
            self.stream: IO[bytes] = source.file.stream
            self.stream_offset = source.file.stream_offset + source.offset
            self.data: memoryview = source.view()
        else:
            self._map_file(source)
        self.size = len(self.data)

    def _map_file(self, source: PathLike | bytes) -> None:
        try:
            if isinstance(source, bytes):
                self.stream = io.BytesIO(source)
            else:
                is_stdin = source == STANDARD_STREAM
                self.name = "<stdin>" if is_stdin else os.fspath(source)
                self.stream = open(sys.stdin.fileno() if is_stdin else source, "rb", closefd=not is_stdin)  # noqa: SIM115
                self.is_named = not is_stdin and stat.S_ISREG(os.fstat(self.stream.fileno()).st_mode)
            if not self.is_named:
                self.stream = _copy_to_temporary_file(self.stream)
            weakref.finalize(self, self.stream.close)
            is_empty = not os.fstat(self.stream.fileno()).st_size  # An empty file cannot be mapped.
            self.data = memoryview(b"" if is_empty else mmap.mmap(self.stream.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            raise TacError(f"{self.name}: cannot read: {error.strerror}") from None

    @property
    def span(self) -> Span:
        return Span(self, 0, self.size)

    def read_head(self, size: int) -> bytes:
        return bytes(self.data[:size])

    @contextmanager
    def as_path(self) -> Iterator[str]:
        """A path to the content, for libraries that open files only by name."""
        if self.is_named:
            yield self.name
            return
        with tempfile.TemporaryDirectory() as directory:
            for name, span in {**self.siblings, _COPY_NAME: self.span}.items():
                with Path(directory, name).open("wb") as copy:
                    write_data(copy, span)
            yield str(Path(directory, _COPY_NAME))

    def text(self) -> str:
        """The content, with CR and CRLF line endings converted to LF."""
        try:
            return io.StringIO(str(self.data, "utf-8-sig"), newline=None).read()
        except UnicodeDecodeError:
            raise TacError(f"{self.name}: not UTF-8 text") from None


def open_input(source: PathLike | bytes | InputFile) -> InputFile:
    return source if isinstance(source, InputFile) else InputFile(source)


def create_temporary_input(
    write: Callable[[IO[bytes]], object], name: str, siblings: Mapping[str, Span] | None = None
) -> InputFile:
    """What `write` writes, in a file that is deleted once the result is released."""
    with tempfile.NamedTemporaryFile() as out:
        write(out)
        out.flush()
        return InputFile(InputFile(out.name).span, name, siblings)


def _is_same_file(output_path: PathLike, input_path: PathLike) -> bool:
    """Whether both paths name one existing regular file, through any links or a redirected standard input."""
    try:
        input_path = "/dev/stdin" if input_path == STANDARD_STREAM else input_path
        return output_path != STANDARD_STREAM and Path(output_path).is_file() and Path(output_path).samefile(input_path)
    except (OSError, ValueError):
        return False


def check_inputs_preserved(output_paths: Iterable[PathLike], input_paths: Sequence[PathLike]) -> None:
    """Raise `TacError` if writing or deleting one of `output_paths` would destroy one of `input_paths`."""
    for output_path in output_paths:
        if any(_is_same_file(output_path, input_path) for input_path in input_paths):
            raise TacError(f"{os.fspath(output_path)} is an input, and would be lost")


def _copy_to_temporary_file(pipe: IO[bytes]) -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    with pipe:
        shutil.copyfileobj(pipe, copy)
    copy.flush()
    return copy


@dataclass(frozen=True, slots=True)
class Span:
    """Bytes that stay in their file until they are read."""

    file: InputFile
    offset: int
    size: int

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        return bytes(self.view())

    def view(self) -> memoryview:
        return self.file.data[self.offset : self.offset + self.size]


Data: TypeAlias = bytes | Span


class SpanReader(io.RawIOBase):
    """A span as a seekable stream."""

    def __init__(self, span: Span) -> None:
        self._view, self._position = span.view(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, len(self._view))[whence] + offset
        if position < 0:
            raise OSError(f"negative seek position {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        chunk = self._view[self._position : self._position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)


def read_chunks(span: Span) -> Iterator[bytes]:
    """Reads the file itself: reading through the mapping would pull every page into this process."""
    position = span.file.stream_offset + span.offset
    end = position + span.size
    while position < end:
        chunk = os.pread(span.file.stream.fileno(), min(_COPY_CHUNK_BYTES, end - position), position)
        if not chunk:
            raise TacError(f"{span.file.name}: the file shrank while it was being read")
        yield chunk
        position += len(chunk)


def compute_crc32(span: Span) -> int:
    return functools.reduce(lambda checksum, chunk: zlib.crc32(chunk, checksum), read_chunks(span), 0)


def write_data(out: IO[bytes], data: Data) -> None:
    for chunk in [data] if isinstance(data, bytes) else read_chunks(data):
        out.write(chunk)


@contextmanager
def open_atomic_output(path: PathLike) -> Iterator[IO[bytes]]:
    """A seekable stream whose content reaches `path` ("-" is standard output) only if the block succeeds."""
    is_stdout = path == STANDARD_STREAM
    try:
        if is_stdout or (Path(path).exists() and not Path(path).is_file()):
            with (
                open(sys.stdout.fileno() if is_stdout else path, "wb", closefd=not is_stdout) as device,
                tempfile.TemporaryFile() as temporary,
            ):
                yield temporary
                temporary.seek(0)
                shutil.copyfileobj(temporary, device)
        else:
            with _open_replacement(_resolve_links(path)) as out:
                yield out
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TacError(f"{'<stdout>' if is_stdout else os.fspath(path)}: cannot write: {error.strerror}") from None


def _resolve_links(path: PathLike) -> Path:
    """Unlike `Path.resolve`, this raises `OSError` for a symbolic link loop on every Python version."""
    with suppress(FileNotFoundError):
        Path(path).stat()
    return Path(os.path.realpath(path))


@contextmanager
def _open_replacement(path: Path) -> Iterator[IO[bytes]]:
    temporary = path.with_name(f".tac-{os.urandom(6).hex()}.tmp")
    try:
        with temporary.open("xb") as out:
            yield out
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
