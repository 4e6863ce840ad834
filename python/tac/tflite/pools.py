"""The tables that all subgraphs of a file share: buffers and operator codes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from tac.support.files import Data
from tac.tflite.options import get_builtin_code, write_code
from tac.tflite.schema import Record, get_table

EMPTY_BUFFER = get_table("Buffer")()


class BufferPool:
    """The source's buffers keep their indices. Equal data is stored once."""

    def __init__(self, buffers: Sequence[Record]) -> None:
        self.buffers = list(buffers) or [EMPTY_BUFFER]
        self._indices: dict[Data, int] = {}
        for index, buffer in enumerate(self.buffers):
            self._indices.setdefault(buffer["data"] or b"", index)

    @cached_property
    def _empty_constant_index(self) -> int:
        self.buffers.append(get_table("Buffer")(data=b""))
        return len(self.buffers) - 1

    def get_constant_index(self, data: Data) -> int:
        """The runtime takes a tensor for a constant only if its buffer has a data vector, even an empty one."""
        return self.get_index(data) if data else self._empty_constant_index

    def get_index(self, data: Data) -> int:
        data = data or b""
        if data not in self._indices:
            self._indices[data] = len(self.buffers)
            self.buffers.append(EMPTY_BUFFER.updated(data=data))
        return self._indices[data]


class CodePool:
    def __init__(self, codes: Sequence[Record]) -> None:
        self.codes = list(codes)
        self._indices = {(get_builtin_code(c), c["custom_code"], c["version"]): index for index, c in enumerate(codes)}

    def get_index(self, builtin: int, custom_code: bytes, version: int) -> int:
        key = (builtin, custom_code, version)
        if key not in self._indices:
            self._indices[key] = len(self.codes)
            self.codes.append(write_code(*key))
        return self._indices[key]
