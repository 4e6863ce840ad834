"""The value ranges that a model's TFLite Support metadata gives for its inputs."""

from __future__ import annotations

import math
from typing import Any

from tac.bindings import ir
from tac.support.files import InputFile
from tac.tflite.decode import Decoder, MalformedFileError
from tac.tflite.schema import Field, Record, Table

_METADATA_NAME = "TFLITE_METADATA"
_NORMALIZATION_OPTIONS = 1
_MAX_PIXEL = 255


def _declare_table(name: str, *fields: Field) -> Table:
    return Table(name, {field.name: field for field in fields})


def _declare_tables(name: str, slot: int, target: Table) -> Field:
    return Field(name, slot, "tables", default=(), target=target)


def _declare_float_vectors(name: str, *field_names: str) -> Table:
    return _declare_table(name, *(Field(item, slot, "scalars", "f", ()) for slot, item in enumerate(field_names)))


# Only the fields that are read. LiteRT's Python package has no accessors for this schema.
_PROCESS_UNIT = _declare_table(
    "ProcessUnit",
    Field("options_type", 0, "scalar", "B", 0),
    Field("options", 1, "table", target=_declare_float_vectors("NormalizationOptions", "mean", "std")),
)
_TENSOR = _declare_table(
    "TensorMetadata",
    _declare_tables("process_units", 4, _PROCESS_UNIT),
    Field("stats", 5, "table", target=_declare_float_vectors("Stats", "max", "min")),
)
_SUBGRAPH = _declare_table("SubGraphMetadata", _declare_tables("inputs", 2, _TENSOR))
_MODEL = _declare_table("ModelMetadata", _declare_tables("subgraphs", 3, _SUBGRAPH))


def read_input_ranges(module: ir.Operation) -> dict[int, tuple[float, float]]:
    """By input index of the first subgraph. Malformed metadata, which the runtime never reads, gives no range."""
    entries: Any = module.attributes.get("tfl.metadata")
    if entries is None or _METADATA_NAME not in entries:
        return {}
    try:
        subgraphs = Decoder(InputFile(entries[_METADATA_NAME].value_bytes)).decode(_MODEL)["subgraphs"]
    except MalformedFileError:
        return {}
    bounds = map(_list_bounds, subgraphs[0]["inputs"] if subgraphs else ())
    return {
        index: (min(items), max(items))
        for index, items in enumerate(bounds)
        if len(set(items)) > 1 and all(map(math.isfinite, items))
    }


def _list_bounds(tensor: Record) -> list[float]:
    """The extremes of each channel: those of normalized pixels, or else the declared statistics."""
    for unit in tensor["process_units"]:
        if unit["options_type"] == _NORMALIZATION_OPTIONS and (options := unit["options"]):
            pairs = [(mean, std) for mean, std in zip(options["mean"], options["std"], strict=False) if std]
            return [(pixel - mean) / std for mean, std in pairs for pixel in (0, _MAX_PIXEL)]
    return [*tensor["stats"]["min"], *tensor["stats"]["max"]] if tensor["stats"] else []
