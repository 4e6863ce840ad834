"""A .tflite file to a module: one function for each subgraph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tac.bindings import ir
from tac.ir.functions import get_entry_block, make_unique_name
from tac.ir.graph import get_control_edges, set_control_edges
from tac.ir.ops import get_block_ops, is_compute_op, to_attribute
from tac.support.errors import TacError
from tac.support.files import InputFile
from tac.tflite import options
from tac.tflite.container import Container, is_tflite, read_container
from tac.tflite.control_edges import METADATA_NAME, decode_edges
from tac.tflite.decode import MalformedFileError
from tac.tflite.model import APPENDED, SIGNATURES, Model, Source
from tac.tflite.schema import Record
from tac.tflite.subgraph_reader import SubgraphReader, get_checked_item

MAX_OPERATORS = 2_000_000


def read_model(file: InputFile, context: ir.Context) -> Model:
    if not is_tflite(file):
        raise TacError(f"{file.name}: not a .tflite model")
    try:
        return _read_container_model(read_container(file), context)
    except (MalformedFileError, ir.MLIRError) as error:
        cause = "an option or a type is invalid" if isinstance(error, ir.MLIRError) else error
        raise TacError(f"{file.name}: the model is truncated or malformed: {cause}") from None
    except TacError as error:
        raise TacError(f"{file.name}: {error}") from None


def _read_container_model(container: Container, context: ir.Context) -> Model:
    root, source = container.root, Source(container)
    if not root["subgraphs"]:
        raise MalformedFileError("the subgraph list is empty")
    if (count := sum(len(subgraph["operators"]) for subgraph in root["subgraphs"])) > MAX_OPERATORS:
        raise TacError(f"the model has {count} operators, and the limit is {MAX_OPERATORS}")
    module = ir.Module.create(ir.Location.unknown(context))
    symbols = _create_symbols(root["subgraphs"])
    private = _find_private_subgraphs(root) if len(symbols) > 1 else set()
    readers = [SubgraphReader(source, module, index, symbols, index in private) for index in range(len(symbols))]
    functions = {symbol: reader.function for symbol, reader in zip(symbols, readers, strict=True)}
    for reader in readers:
        reader.read_body(functions)

    attributes: dict[str, Any] = {"tfl.schema_version": root["version"] % 2**31, "tfl.description": root["description"]}
    if root["signature_defs"]:
        attributes[SIGNATURES] = [_read_signature(item, root, symbols, context) for item in root["signature_defs"]]
    if metadata := {
        decode_name(item["name"]): get_checked_item(root, "buffers", item["buffer"])["data"]
        for item in root["metadata"]
    }:
        attributes["tfl.metadata"] = {name: bytes(data) for name, data in metadata.items() if name}
    for function, edges in zip(functions.values(), decode_edges(bytes(metadata.get(METADATA_NAME, b""))), strict=False):
        operators = [op for op in get_block_ops(get_entry_block(function)) if is_compute_op(op)]
        set_control_edges(operators, [(first, second) for first, second in edges if first < second < len(operators)])
        source.control_edges.append(get_control_edges(operators))
    if container.appended:
        attributes[APPENDED] = options.create_bytes_attribute(container.appended, context)
    for name, value in attributes.items():
        module.operation.attributes[name] = to_attribute(value, context)
    return Model(module, source)


def decode_name(name: bytes) -> str:
    return name.decode(errors="replace")


def _create_symbols(subgraphs: Sequence[Record]) -> list[str]:
    symbols = {"main": None}
    for index, subgraph in enumerate(subgraphs[1:], 1):
        name = decode_name(subgraph["name"])
        symbols[make_unique_name(f"{name or 'subgraph'}_{index}" if not name or name in symbols else name, symbols)] = (
            None
        )
    return list(symbols)


def _find_private_subgraphs(root: Record) -> set[int]:
    """The subgraphs that only operators reference, and that may be erased with them."""
    called: set[int] = set()
    for subgraph in root["subgraphs"]:
        for operator in subgraph["operators"]:
            builtin = options.get_builtin_code(get_checked_item(root, "operator_codes", operator["opcode_index"]))
            if options.is_foreign(operator, builtin):
                return set()  # It may refer to any subgraph by index.
            for name in options.get_subgraph_fields(builtin):
                operator_options = options.get_operator_options(operator, builtin)
                # `call_once` names its function by a plain string, which MLIR's symbol DCE would not see.
                if operator_options is not None and name != "init_subgraph_index":
                    called.update(
                        operator_options[name]
                        if isinstance(operator_options[name], tuple)
                        else [operator_options[name]]
                    )
    return called - {0, *(signature["subgraph_index"] for signature in root["signature_defs"])}


def _read_signature(signature: Record, root: Record, symbols: Sequence[str], context: ir.Context) -> dict[str, Any]:
    subgraph = get_checked_item(root, "subgraphs", signature["subgraph_index"])
    entry = {
        "key": signature["signature_key"],
        "function": ir.FlatSymbolRefAttr.get(symbols[signature["subgraph_index"]], context),
    }
    for side in ("inputs", "outputs"):
        interface_indices = {tensor: index for index, tensor in enumerate(subgraph[side])}
        if any(item["tensor_index"] not in interface_indices for item in signature[side]):
            raise MalformedFileError(f"a signature lists {side} that its subgraph lacks")
        entry[side] = [[item["name"], interface_indices[item["tensor_index"]]] for item in signature[side]]
    return entry
