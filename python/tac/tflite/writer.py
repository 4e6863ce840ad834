"""A module to a .tflite file. What no pass changed is written from its source record."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

from tac.bindings import ir
from tac.ir.constants import get_attribute_data
from tac.ir.functions import get_defined_functions, get_entry_block, get_symbol_name
from tac.ir.graph import compute_implied_edges, get_control_edges
from tac.ir.ops import from_attribute, get_attribute, get_block_ops, get_blocks
from tac.support.errors import TacError
from tac.support.files import PathLike, Span, write_data
from tac.tflite.container import write_container
from tac.tflite.control_edges import METADATA_NAME, encode_edges
from tac.tflite.external_weights import relocate_weight_files
from tac.tflite.lowering import lower_module, needs_lowering
from tac.tflite.model import APPENDED, Model, Source
from tac.tflite.pools import EMPTY_BUFFER, BufferPool, CodePool
from tac.tflite.runtime_versions import compute_required_runtime_version, get_used_operator_codes, parse_runtime_version
from tac.tflite.schema import Record, get_table
from tac.tflite.signatures import find_main_function, get_declared_signatures
from tac.tflite.subgraph_writer import SubgraphWriter

_SCHEMA_VERSION = 3
_INDEX_BASED_METADATA = (METADATA_NAME.encode(), b"OfflineMemoryAllocation")
"""These list operators and tensors by index, and would mislead the runtime about a changed graph."""
_COMPILED_OP = b"DISPATCH_OP"
_RUNTIME_VERSION_METADATA, _RUNTIME_VERSION_BYTES = b"min_runtime_version", 16


@dataclass(frozen=True)
class ExportedModel:
    """A model as records, ready to be written."""

    root: Record
    operators: list[list[ir.Operation]]
    """For each subgraph, the op behind each operator."""
    _module: ir.Operation
    _source: Source | None

    @property
    def is_unchanged(self) -> bool:
        return self._source is not None and self.root is self._source.container.root

    def write(self, out: IO[bytes]) -> None:
        container = self._source.container if self._source else None
        if container and self.is_unchanged:
            write_data(out, Span(container.file, 0, container.file.size))
            return
        appended = self._module.attributes.get(APPENDED)
        write_container(out, self.root, None if appended is None else get_attribute_data(appended), container)


def export_model(model: Model, output_path: PathLike | None = None) -> ExportedModel:
    """With `output_path`, the paths of external weight files are made relative to the directory of that file."""
    try:
        return _create_records(model, output_path)
    except TacError as error:
        if error.location is not None:
            raise
        raise TacError(f"{model.name}: {error}") from None


def _create_records(model: Model, output_path: PathLike | None) -> ExportedModel:
    module, source = model.module.operation, model.source
    bodies = _get_function_bodies(module)
    if any(needs_lowering(op) for ops in bodies.values() for op in ops):
        module = module.clone(False).operation
        lower_module(module)
        bodies = _get_function_bodies(module)
    if not bodies:
        raise TacError("the module has no function to write")

    old = source.container.root if source else get_table("Model")(version=_SCHEMA_VERSION)
    buffers, codes = BufferPool(old["buffers"]), CodePool(old["operator_codes"])
    subgraph_indices = {get_symbol_name(function): index for index, function in enumerate(bodies)}
    unclaimed = dict(source.subgraphs) if source else {}
    writers = [
        SubgraphWriter(source, unclaimed.pop(f.location.attr, None), subgraph_indices, buffers, codes) for f in bodies
    ]
    subgraphs = tuple(writer.write(*body) for writer, body in zip(writers, bodies.items(), strict=True))
    root = old.updated(
        subgraphs=subgraphs,
        signature_defs=_create_signature_defs(module, list(bodies), subgraphs, old),
        metadata=_create_metadata(module, old, buffers),
    )
    operators = [writer.operators for writer in writers]
    edges = [get_control_edges(ops) for ops in operators]
    if root is not old or list(filter(None, edges)) != list(filter(None, source.control_edges if source else ())):
        _check_can_change(old, root)
        description = (
            old["description"] if source else get_attribute(module, "tfl.description", "Written by TAC.").encode()
        )
        metadata = [item for item in root["metadata"] if item["name"] not in _INDEX_BASED_METADATA]
        if any(edges):  # Given any edges, the runtime implies none.
            all_edges = [
                sorted({*explicit_edges, *compute_implied_edges(ops)})
                for explicit_edges, ops in zip(edges, operators, strict=True)
            ]
            metadata.append(
                get_table("Metadata")(name=METADATA_NAME.encode(), buffer=buffers.get_index(encode_edges(all_edges)))
            )
        root = root.updated(description=description, metadata=tuple(metadata))
        root = _remove_unused_entries(_update_runtime_version(root, buffers, codes), buffers, codes)
    if source and output_path is not None:
        relocated = relocate_weight_files(root, source.container.file, output_path)
        if relocated is not root:
            _check_can_change(old, relocated)
        root = relocated
    return ExportedModel(root, operators, module, source)


def serialize_model(model: Model) -> bytes:
    out = io.BytesIO()
    export_model(model).write(out)
    return out.getvalue()


def _get_function_bodies(module: ir.Operation) -> dict[ir.Operation, list[ir.Operation]]:
    """The ops of each function, the one that the runtime starts from first."""
    functions = get_defined_functions(module)
    if functions:
        entry = find_main_function(functions)
        functions.insert(0, functions.pop(functions.index(entry)))
    for function in functions:
        if len(list(get_blocks(function))) > 1:
            raise TacError(f"cannot write '{get_symbol_name(function)}': a subgraph has no branches", function.location)
    return {function: get_block_ops(get_entry_block(function)) for function in functions}


def _create_signature_defs(
    module: ir.Operation, functions: Sequence[ir.Operation], subgraphs: Sequence[Record], old: Record
) -> tuple[Record, ...]:
    subgraph_indices = {get_symbol_name(function): index for index, function in enumerate(functions)}
    records = []
    for signature in get_declared_signatures(module):
        index = subgraph_indices.get(signature["function"])
        if index is None:
            raise TacError(f"the signature '{signature['key']}' refers to a missing function")
        record = get_table("SignatureDef")(signature_key=signature["key"].encode(), subgraph_index=index)
        for side in ("inputs", "outputs"):
            tensors = subgraphs[index][side]
            if any(not 0 <= value_index < len(tensors) for _, value_index in signature[side]):
                raise TacError(f"the signature '{signature['key']}' lists {side} that its function lacks")
            record[side] = tuple(
                get_table("TensorMap")(name=name.encode(), tensor_index=tensors[value_index])
                for name, value_index in signature[side]
            )
        records.append(record)

    def describe_signatures(signatures: Sequence[Record]) -> list[Any]:
        return [
            (
                item["signature_key"].decode(errors="replace"),
                item["subgraph_index"],
                [
                    (entry["name"].decode(errors="replace"), entry["tensor_index"])
                    for entry in item["inputs"] + item["outputs"]
                ],
            )
            for item in signatures
        ]

    return tuple(
        old["signature_defs"] if describe_signatures(old["signature_defs"]) == describe_signatures(records) else records
    )


def _create_metadata(module: ir.Operation, old: Record, buffers: BufferPool) -> tuple[Record, ...]:
    attribute = module.attributes.get("tfl.metadata")
    names = from_attribute(attribute) if attribute is not None else {}
    entries = {name: attribute[name].value_bytes for name in names}
    old_entries = {
        item["name"].decode(errors="replace"): bytes(old["buffers"][item["buffer"]]["data"]) for item in old["metadata"]
    }
    if entries == {name: data for name, data in old_entries.items() if name}:
        return tuple(old["metadata"])
    return tuple(
        get_table("Metadata")(name=name.encode(), buffer=buffers.get_index(data)) for name, data in entries.items()
    )


def _update_runtime_version(root: Record, buffers: BufferPool, codes: CodePool) -> Record:
    """Raise `min_runtime_version`, if the model declares one, to the release that its operators need."""
    required = compute_required_runtime_version(root.updated(operator_codes=tuple(codes.codes)))
    metadata = list(root["metadata"])
    for index, item in enumerate(metadata):
        if item["name"] == _RUNTIME_VERSION_METADATA:
            declared = bytes(buffers.buffers[item["buffer"]]["data"]).decode(errors="replace")
            if parse_runtime_version(declared) < parse_runtime_version(required):
                data = required.encode().ljust(_RUNTIME_VERSION_BYTES, b"\0")
                metadata[index] = item.updated(buffer=buffers.get_index(data))
    return root.updated(metadata=tuple(metadata))


def _check_can_change(old: Record, new: Record) -> None:
    if any(code["custom_code"] == _COMPILED_OP for code in get_used_operator_codes(old)):
        raise TacError("the model is already compiled for an NPU, and cannot be changed; translate its source model")
    records = [old, *old["subgraphs"], *(item for graph in old["subgraphs"] for item in graph["operators"])]
    if foreign := next((record for record in records if record.is_foreign), None):
        raise TacError(
            f"the model's {foreign.table.name} table has fields that are newer than the installed ai-edge-litert, "
            "and changing the model would lose them; upgrade that package"
        )
    tensors = (tensor for subgraph in new["subgraphs"] for tensor in subgraph["tensors"])
    if not new["external_buffers"] and any(tensor["external_buffer"] for tensor in tensors):
        raise TacError("cannot write weights that are kept in another file without the .tflite file that lists them")


def _remove_unused_entries(root: Record, buffers: BufferPool, codes: CodePool) -> Record:
    """Drop the weights and operator codes that the changed graph has no use for."""
    used_buffers = {item["buffer"] for item in root["metadata"]} | set(root["metadata_buffer"])
    code_indices: dict[int, int] = {}
    subgraphs = []
    for subgraph in root["subgraphs"]:
        used_buffers.update(tensor["buffer"] for tensor in subgraph["tensors"])
        operators = [
            operator.updated(opcode_index=code_indices.setdefault(operator["opcode_index"], len(code_indices)))
            for operator in subgraph["operators"]
        ]
        subgraphs.append(subgraph.updated(operators=tuple(operators)))
    kept_buffers = tuple(item if index in used_buffers else EMPTY_BUFFER for index, item in enumerate(buffers.buffers))
    changes = {"buffers": kept_buffers, "operator_codes": tuple(codes.codes[index] for index in code_indices)}
    return root.table(**(root.updated(subgraphs=tuple(subgraphs)) | changes))
