"""Placement as a problem on plain numbers."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Assignment: TypeAlias = tuple[int, int]
"""A node and one of its choices."""


class Transfer(NamedTuple):
    """A tensor that is transferred once for each destination that some consumer needs it in."""

    producer: int
    consumers: Sequence[tuple[int, Sequence[int]]]
    """Each consuming node, with the destination that each of its choices needs."""
    costs_by_source: Sequence[Sequence[float]]
    """By the producer's choice, then by destination."""


class Colocation(NamedTuple):
    """If `node` is on `device`, `other` must be too."""

    node: int
    device: str
    other: int


class Buffer(NamedTuple):
    """Memory that is allocated from `first_step` to `last_step` inclusive, if any of `holders` is picked."""

    size_bytes: int
    first_step: int
    last_step: int
    holders: Sequence[Assignment]
    aliases: Sequence[Assignment] = ()
    """Choices of one node, with which another buffer already accounts for this memory."""


class Frame(NamedTuple):
    """The buffers of one function."""

    buffers: Sequence[Buffer]
    calls: Sequence[tuple[int, int]] = ()
    """Each a step, and the index of an earlier frame whose peak is allocated during that step."""


class Memory(NamedTuple):
    device: str
    capacity_bytes: int
    frames: Sequence[Frame]
    """The peak of the last one must not exceed `capacity_bytes`."""

    def compute_peak_bytes(self, choices: Sequence[int]) -> int:
        def is_any_picked(assignments: Sequence[Assignment]) -> bool:
            return any(choices[node] == choice for node, choice in assignments)

        peaks: list[int] = []
        for frame in self.frames:
            changes, callee_bytes = Counter[int](), Counter[int]()
            for buffer in frame.buffers:
                if is_any_picked(buffer.holders) and not is_any_picked(buffer.aliases):
                    changes[buffer.first_step] += buffer.size_bytes
                    changes[buffer.last_step + 1] -= buffer.size_bytes
            for step, callee in frame.calls:
                callee_bytes[step] = max(callee_bytes[step], peaks[callee])
            live_bytes = peak_bytes = 0
            for step in sorted({*changes, *callee_bytes}):
                live_bytes += changes[step]
                peak_bytes = max(peak_bytes, live_bytes + callee_bytes[step])
            peaks.append(peak_bytes)
        return peaks[-1]

    def fits(self, choices: Sequence[int]) -> bool:
        return self.compute_peak_bytes(choices) <= self.capacity_bytes


@dataclass(frozen=True)
class Problem:
    costs: Sequence[Sequence[float]]
    """By node, then by choice. Among equals, earlier choices are preferred."""
    transfers: Sequence[Transfer]
    devices: Sequence[Sequence[str]]
    """By node, then by choice."""
    fusions: Sequence[Sequence[Assignment]] = ()
    """Assignments on one device that are picked together or not at all. No assignment is in two fusions."""
    colocations: Sequence[Colocation] = ()
    memories: Sequence[Memory] = ()

    def compute_cost(self, choices: Sequence[int]) -> float:
        """Infinite if `choices` splits a fusion or a colocation. Memory capacities are not checked."""
        if any(len({choices[node] == choice for node, choice in fusion}) > 1 for fusion in self.fusions) or any(
            self.devices[node][choices[node]] == device != self.devices[other][choices[other]]
            for node, device, other in self.colocations
        ):
            return math.inf
        transfer_costs = (
            costs_by_source[choices[producer]][destination]
            for producer, consumers, costs_by_source in self.transfers
            for destination in {destinations[choices[node]] for node, destinations in consumers}
        )
        return math.fsum([*(costs[choice] for costs, choice in zip(self.costs, choices, strict=True)), *transfer_costs])


class Placement(NamedTuple):
    choices: list[int]
    is_optimal: bool
    """False when the problem was too large for an exact search."""
