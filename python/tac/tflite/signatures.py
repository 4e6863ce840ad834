"""The entry points of a model: its signatures, or else its first subgraph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tac.bindings import ir
from tac.ir.functions import (
    get_defined_functions,
    get_entry_block,
    get_functions_by_symbol,
    get_symbol_name,
    is_private,
)
from tac.ir.ops import get_attribute
from tac.runtime.names import NO_SIGNATURE, make_distinct_names
from tac.tflite.model import SIGNATURES, Source


class EntryPoint(NamedTuple):
    key: str
    function: ir.Operation
    inputs: dict[str, int]
    """Indices into the function's arguments, by name."""
    outputs: dict[str, int]


def find_main_function(functions: Sequence[ir.Operation]) -> ir.Operation:
    return min(functions, key=lambda function: (get_symbol_name(function) != "main", is_private(function)))


def get_declared_signatures(module: ir.Operation) -> list[Mapping[str, Any]]:
    return list(get_attribute(module, SIGNATURES) or _read_saved_model_signatures(get_defined_functions(module)))


def _read_saved_model_signatures(functions: Sequence[ir.Operation]) -> Iterator[Mapping[str, Any]]:
    """Signatures in the attributes that LiteRT's converter writes."""
    for function in functions:
        for key in get_attribute(function, "tf_saved_model.exported_names", ())[:1]:
            signature = {"key": key, "function": get_symbol_name(function)}
            for side, name in (("inputs", "arg_attrs"), ("outputs", "res_attrs")):
                paths = [item.get("tf_saved_model.index_path") for item in get_attribute(function, name, ())]
                signature[side] = [(str(path[0]), index) for index, path in enumerate(paths) if path]
            yield signature


def get_entry_points(module: ir.Operation, source: Source | None = None) -> list[EntryPoint]:
    functions = get_functions_by_symbol(module)
    if declared := get_declared_signatures(module):
        return [EntryPoint(s["key"], functions[s["function"]], dict(s["inputs"]), dict(s["outputs"])) for s in declared]
    function = find_main_function(get_defined_functions(module))
    sides = (
        {name: n for n, name in enumerate(get_interface_tensor_names(function, side, source))}
        for side in ("inputs", "outputs")
    )
    return [EntryPoint(NO_SIGNATURE, function, *sides)]


def get_interface_tensor_names(function: ir.Operation, side: str, source: Source | None) -> list[str]:
    """The tensor names of `function`, where `side` is "inputs" or "outputs"."""
    if source and (subgraph := source.subgraphs.get(function.location.attr)):
        return make_distinct_names(
            [subgraph.record["tensors"][n]["name"].decode(errors="replace") for n in subgraph.record[side]]
        )
    body = get_entry_block(function)
    count = len(body.arguments if side == "inputs" else body.operations[-1].operands)
    declared_names = get_attribute(function, "tf.entry_function", {}).get(side, "").split(",")
    return make_distinct_names(
        [
            declared_names[n] if n < len(declared_names) and declared_names[n] else f"{side[:-1]}_{n}"
            for n in range(count)
        ]
    )
