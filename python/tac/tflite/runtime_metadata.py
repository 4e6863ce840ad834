"""The .rtmeta file: each operator's device, and its cost on every device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO

from tac.bindings import ir
from tac.ir.attributes import DEVICE, PER_DEVICE_COSTS
from tac.tflite.encode import Encoder
from tac.tflite.schema import Field, Table

SUFFIX = ".rtmeta"


def _define_table(name: str, *fields: Field) -> Table:
    return Table(name, {field.name: field for field in fields})


_HARDWARE = _define_table("HardwareMetadata", Field("hardware_name", 0, "strings", default=()))
_OP = _define_table(
    "OpMetadata",
    Field("index", 0, "scalar", "i", 0),
    Field("hardware", 1, "scalar", "B", 0),
    Field("op_costs", 2, "scalars", "f", ()),
)
_SUBGRAPH = _define_table("SubgraphMetadata", Field("op_metadata", 0, "tables", default=(), target=_OP))
RUNTIME_METADATA = _define_table(
    "RuntimeMetadata",
    Field("hardwares", 0, "table", target=_HARDWARE),
    Field("subgraph_metadata", 1, "tables", default=(), target=_SUBGRAPH),
)


def write_runtime_metadata(out: IO[bytes], subgraphs: Sequence[Sequence[ir.Operation]]) -> None:
    """`subgraphs` lists the ops behind the model's operators, so the indices are the model's own."""
    devices = list(dict.fromkeys(filter(None, (DEVICE.get(op) for ops in subgraphs for op in ops))))
    records = []
    for ops in subgraphs:
        entries = []
        for index, op in enumerate(ops):
            if device := DEVICE.get(op):
                entries.append(_OP(index=index, hardware=devices.index(device)))
                costs = PER_DEVICE_COSTS.get(op) or {}
                if all(name in costs for name in devices):
                    entries[-1]["op_costs"] = tuple(costs[name] for name in devices)
        records.append(_SUBGRAPH(op_metadata=tuple(entries)))
    names = _HARDWARE(hardware_name=tuple(name.encode() for name in devices))
    Encoder(RUNTIME_METADATA(hardwares=names, subgraph_metadata=tuple(records))).write(out)
