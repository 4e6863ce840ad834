"""The buffers that a placement allocates on a device which states a memory capacity."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from tac.analysis.data_flow import HOST_SITE, IO_SITE, DataFlow, Flow
from tac.ir.types import type_of
from tac.planning.problem import Assignment, Buffer, Frame, Memory
from tac.target.interface import TargetHardware


def build_memory(
    data_flow: DataFlow,
    hardware: TargetHardware,
    devices: Sequence[Sequence[str]],
    fusions: Sequence[Sequence[Assignment]],
) -> Memory:
    """`devices` are by site, then by choice. The values inside `fusions` are not stored.

    A constant is resident on each device that reads it. Any other value is live from its definition to its last use,
    on the device that defines it and on each that uses it.
    """
    fused_sites = {assignment: {site for site, _ in fusion} for fusion in fusions for assignment in fusion}

    def get_assignments(sites: Iterable[int]) -> list[Assignment]:
        return [(site, choice) for site in sites for choice, name in enumerate(devices[site]) if name == hardware.name]

    def get_holders(flow: Flow) -> list[Assignment]:
        sites = dict.fromkeys(site for site in (flow.site, *(use.site for use in flow.uses)) if site is not None)
        return [
            assignment
            for assignment in get_assignments(sites)
            if flow.site is None or not sites.keys() <= fused_sites.get(assignment, set())
        ]

    constants: dict[Hashable, tuple[int, list[Assignment]]] = {}
    frames: list[Frame] = []
    frame_indices: dict[str, int] = {}
    for symbol, function in reversed(data_flow.functions.items()):
        buffers, argument_count = [], len(function.function.regions[0].blocks[0].arguments)
        for index, flow in enumerate(function.flows):
            size_bytes, holders = hardware.transfer_bytes(type_of(flow.value)), get_holders(flow)
            if not size_bytes or not holders:
                continue
            if flow.site is None:
                data = tuple(flow.value.owner.operation.attributes.values())
                constants.setdefault((flow.value.type, data), (size_bytes, []))[1].extend(holders)
            else:
                is_callers = index < argument_count and flow.site not in (IO_SITE, HOST_SITE)
                aliases = get_assignments([flow.site] if is_callers else [])
                buffers.append(Buffer(size_bytes, flow.first_step, flow.last_step, holders, aliases))
        frame_indices[symbol] = len(frames)
        frames.append(Frame(buffers, [(step, frame_indices[callee]) for step, callee in function.calls]))
    resident = [Buffer(size_bytes, 0, 0, holders) for size_bytes, holders in constants.values()]
    frames.append(Frame(resident, [(0, index) for index in frame_indices.values()]))
    return Memory(hardware.name, hardware.memory_capacity_bytes or 0, frames)
