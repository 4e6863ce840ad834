"""The metadata entry that tells LiteRT's partitioner which operators must follow which."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tac.ir.graph import Edge

METADATA_NAME = "model_control_dependencies"
_VERSION = 1


def decode_edges(data: bytes) -> list[list[Edge]]:
    """The edges of each subgraph. Like the runtime, it ignores an entry that it cannot read."""
    numbers = _decode_varints(data)
    try:
        if next(numbers) != _VERSION:
            return []
        # Indices are zigzag-coded, and so doubled.
        return [[(next(numbers) // 2, next(numbers) // 2) for _ in range(next(numbers))] for _ in range(next(numbers))]
    except StopIteration:
        return []


def encode_edges(subgraphs: Sequence[Sequence[Edge]]) -> bytes:
    numbers, data = [_VERSION, len(subgraphs)], bytearray()
    for edges in subgraphs:
        numbers += [len(edges), *(2 * index for edge in edges for index in edge)]
    for number in numbers:
        while number >= 0x80:
            data.append(number & 0x7F | 0x80)
            number >>= 7
        data.append(number)
    return bytes(data)


def _decode_varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, min(shift + 7, 64)
        if byte < 0x80:
            yield number
            number = shift = 0
