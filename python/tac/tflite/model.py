"""A module together with the file that it came from, which holds all that the IR does not represent."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from tac.bindings import ir
from tac.ir.attributes import is_annotation
from tac.ir.functions import get_symbol_name
from tac.ir.graph import Edge
from tac.tflite.container import Container
from tac.tflite.schema import Record

SIGNATURES = "tfl.signatures"
"""On the module: for each signature its `key`, `function`, and `inputs` and `outputs` as [name, index] pairs."""
APPENDED = "tfl.appended_bytes"
ENCODED_CONSTANT = "tfl_opaque.encoded_const"
"""Weights that are blockwise, custom-quantized or in another file. Its operands are their scales and zero points."""
DETAIL_TENSORS = ("scales", "zero_points")
LSTM_INTERMEDIATES = (
    *(f"input_to_{gate}_intermediate" for gate in ("input", "forget", "cell", "output")),
    "effective_hidden_scale_intermediate",
)

Snapshot: TypeAlias = tuple[str, list[tuple[str, ir.Attribute]]]


def take_snapshot(op: ir.Operation) -> Snapshot:
    return op.name, [item for item in op.attributes.items() if not is_annotation(item[0])]


class SourceSubgraph(NamedTuple):
    number: int
    symbol: str
    record: Record
    types: dict[int, ir.Type]
    """The type of each tensor that became a value."""


class Origin(NamedTuple):
    """The operator or stored tensor that an op was read from, and its snapshot at that time."""

    subgraph: SourceSubgraph
    operator: Record | None
    results: tuple[int, ...]
    snapshot: Snapshot


@dataclass
class Source:
    """Ops and functions find their origins by location, which survives cloning, outlining and rewriting."""

    container: Container
    subgraphs: dict[ir.Attribute, SourceSubgraph] = field(default_factory=dict)
    origins: dict[ir.Attribute, Origin] = field(default_factory=dict)
    control_edges: list[list[Edge]] = field(default_factory=list)


@dataclass
class Model:
    module: ir.Module
    source: Source | None = None
    """None for a module that was not read from a .tflite file."""
    name: str = "<module>"

    def get_tensor_indices(self, op: ir.Operation) -> tuple[int, ...]:
        """The tensor indices of the results of `op` in its source file."""
        origin = self.source.origins.get(op.location.attr) if self.source else None
        return origin.results if origin else ()

    def get_tensor_names(self, op: ir.Operation) -> list[str]:
        origin = self.source.origins.get(op.location.attr) if self.source else None
        return (
            [origin.subgraph.record["tensors"][n]["name"].decode(errors="replace") for n in origin.results]
            if origin
            else []
        )

    def get_subgraph_name(self, function: ir.Operation) -> str:
        subgraph = self.source.subgraphs.get(function.location.attr) if self.source else None
        return (subgraph.record["name"].decode(errors="replace") if subgraph else "") or get_symbol_name(function)
