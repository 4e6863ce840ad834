"""One function to one subgraph.

A tensor that survives keeps its record and its index, since applications address tensors by index.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from tac.bindings import ir
from tac.ir.constants import get_attribute_data
from tac.ir.dialects.tfl import STATE_OPERANDS
from tac.ir.functions import get_entry_block, get_symbol_name, make_unique_name
from tac.ir.locations import get_location_name
from tac.ir.ops import (
    DENSE_CONSTANTS,
    VARIABLE,
    get_attribute,
    get_blocks,
    get_op_name,
    get_producer,
    is_constant,
    is_used,
)
from tac.ir.types import TensorType, type_of
from tac.support.errors import TacError
from tac.tflite import options
from tac.tflite.lowering import get_region_callee
from tac.tflite.model import (
    DETAIL_TENSORS,
    ENCODED_CONSTANT,
    LSTM_INTERMEDIATES,
    Origin,
    Source,
    SourceSubgraph,
    take_snapshot,
)
from tac.tflite.pools import BufferPool, CodePool
from tac.tflite.schema import Record, get_enum_values, get_table
from tac.tflite.tensors import write_sparsity, write_type
from tac.tflite.versions import get_op_version

_ABSENT = -1
_MAX_FULL_NAME_COUNT, _SHORT_STEM_LENGTH = 64, 8
"""Further tensors of one location get short names, which would otherwise be half the size of an unrolled loop."""
_UNUSED_TENSOR = get_table("Tensor")(shape=(0,), name=b"")


class SubgraphWriter:
    def __init__(
        self,
        source: Source | None,
        source_subgraph: SourceSubgraph | None,
        subgraph_indices: Mapping[str, int],
        buffers: BufferPool,
        codes: CodePool,
    ) -> None:
        self._origins = source.origins if source else {}
        self._source_subgraph = source_subgraph
        self._subgraph_indices = subgraph_indices
        self._buffers = buffers
        self._codes = codes
        old_tensors = source_subgraph.record["tensors"] if source_subgraph else ()
        # Tensors that never became values (an LSTM's intermediates, say) stay as they are.
        self._tensors = {
            n: tensor for n, tensor in enumerate(old_tensors) if source_subgraph and n not in source_subgraph.types
        }
        self._names = {tensor["name"].decode(errors="replace") for tensor in old_tensors}
        self._last_suffixes: dict[str, int] = {}
        self._tensor_indices: dict[ir.Value, int] = {}
        self._inherited: dict[ir.Value, Record] = {}
        interface = {*source_subgraph.record["inputs"], *source_subgraph.record["outputs"]} if source_subgraph else ()
        self._free_indices: Iterator[int] = (n for n in count() if n not in self._tensors and n not in interface)
        self.operators: list[ir.Operation] = []
        """The op behind each operator, in file order."""

    def write(self, function: ir.Operation, ops: Sequence[ir.Operation]) -> Record:
        """`ops` is the function's body, in order."""
        *ops, terminator = ops
        arguments, results = list(get_entry_block(function).arguments), list(terminator.operands)
        names = get_attribute(function, "tf.entry_function", {})
        origins = [self._origins.get(op.location.attr) for op in ops]
        are_unchanged = [
            origin is not None and take_snapshot(op) == origin.snapshot for op, origin in zip(ops, origins, strict=True)
        ]
        inputs = self._write_interface("inputs", arguments, names, {})
        copies: dict[int, ir.Value] = {}
        outputs = self._write_interface("outputs", results, names, copies)
        # Backwards, so that of the ops that replace one, the last inherits its tensor.
        for op, origin, is_unchanged in zip(reversed(ops), reversed(origins), reversed(are_unchanged), strict=True):
            if origin and (is_unchanged if origin.operator is None else not is_constant(op)):
                self._inherit_tensors(op, origin)

        operators = []
        for op, origin, is_unchanged in zip(ops, origins, are_unchanged, strict=True):
            if not is_constant(op):
                operators.append(self._write_operator(op, origin if is_unchanged else None))
                self.operators.append(op)
            elif op.name != "tfl.no_value" and op.result in self._tensor_indices:
                self._fill_constant(op, self._tensor_indices[op.result], is_unchanged)
        operators += [self._write_copy_operator(value, index) for index, value in copies.items()]

        tensors = tuple(self._tensors.get(n, _UNUSED_TENSOR) for n in range(max(self._tensors, default=-1) + 1))
        record = (
            self._source_subgraph.record
            if self._source_subgraph
            else get_table("SubGraph")(tensors=(), inputs=(), outputs=(), operators=())
        )
        if not self._source_subgraph or self._source_subgraph.symbol != get_symbol_name(function):
            record = record.updated(name=get_symbol_name(function).encode())
        return record.updated(tensors=tensors, inputs=inputs, outputs=outputs, operators=tuple(operators))

    def _write_interface(
        self, side: str, values: Sequence[ir.Value], names: Mapping[str, str], copies: dict[int, ir.Value]
    ) -> tuple[int, ...]:
        """Give inputs or outputs their tensors. An output whose value has another tensor is noted in `copies`."""
        source_subgraph, indices = self._source_subgraph, []
        if source_subgraph and len(source_subgraph.record[side]) <= len(values):
            indices = list(source_subgraph.record[side])
            for value, index in zip(values, indices, strict=False):
                if index not in self._tensors:
                    old = source_subgraph.record["tensors"][index]
                    is_same = value.type == source_subgraph.types[index]
                    self._tensors[index] = old if is_same else self._create_tensor_record(type_of(value), old["name"])
                    if self._tensor_indices.setdefault(value, index) != index:
                        copies[index] = value
        declared_names = names.get(side, "").split(",")
        for slot, value in list(enumerate(values))[len(indices) :]:
            name = (declared_names[slot] if len(declared_names) == len(values) else "") or f"{side[:-1]}_{slot}"
            index = self._tensor_indices.get(value)
            if index is None or self._tensors[index]["name"] != name.encode():
                self._names.add(name)
                index = self._add_tensor(self._create_tensor_record(type_of(value), name.encode()))
                if self._tensor_indices.setdefault(value, index) != index:
                    copies[index] = value
            indices.append(index)
        return tuple(indices)

    def _inherit_tensors(self, op: ir.Operation, origin: Origin) -> None:
        subgraph, results = origin.subgraph, list(op.results)
        if len(results) != len(origin.results):
            return
        for value, index in zip(results, origin.results, strict=True):
            if value in self._tensor_indices or value.type != subgraph.types[index]:
                continue
            record = subgraph.record["tensors"][index]
            if subgraph is self._source_subgraph and index not in self._tensors and (origin.operator or is_used(value)):
                self._tensors[index], self._tensor_indices[value] = record, index
            elif origin.operator is None:
                self._inherited[value] = record

    def _create_tensor_record(self, tensor: TensorType, name: bytes) -> Record:
        return write_type(tensor, name, self._buffers.get_index(b""))

    def _add_tensor(self, record: Record) -> int:
        index = next(self._free_indices)
        self._tensors[index] = record
        return index

    def _create_tensor_name(self, op: ir.Operation) -> bytes:
        stem = (get_location_name(op.location) or op.name)[:100]
        self._last_suffixes[stem] = suffix = self._last_suffixes.get(stem, 0) + 1
        if suffix > _MAX_FULL_NAME_COUNT:
            stem = f"{stem[:_SHORT_STEM_LENGTH]}/{len(self._names)}"
        name = make_unique_name(f"{stem}/{suffix}" if stem in self._names else stem, self._names)
        self._names.add(name)
        return name.encode()

    def _get_tensor_index(self, value: ir.Value) -> int:
        index = self._tensor_indices.get(value)
        if index is None:
            op, tensor = value.owner.operation, type_of(value)
            if tensor.dtype == "none":
                index = _ABSENT
            else:
                inherited = self._inherited.get(value)
                name = self._create_tensor_name(op)
                index = self._add_tensor(
                    inherited.updated(name=name) if inherited else self._create_tensor_record(tensor, name)
                )
                if is_constant(op):
                    self._fill_constant(op, index, inherited is not None)
            self._tensor_indices[value] = index
        return index

    def _fill_constant(self, op: ir.Operation, index: int, is_unchanged: bool) -> None:
        """Give a constant's tensor its data, unless its record is the source's and so has it."""
        record, attributes = self._tensors[index], op.attributes
        is_empty = op.name in DENSE_CONSTANTS and type_of(op.result).elements == 0
        is_inherited = is_unchanged and (
            record["is_variable"] or self._buffers.buffers[record["buffer"]]["data"] or is_empty
        )
        changes: dict[str, Any] = {}
        if op.name == ENCODED_CONSTANT:
            changes = self._write_encoding(op, record, bool(is_inherited))
        if not is_inherited:
            if "s_param" in attributes:
                changes["sparsity"] = write_sparsity(attributes["s_param"])
            elif op.name not in DENSE_CONSTANTS and op.name not in (ENCODED_CONSTANT, VARIABLE):
                raise TacError(f"cannot write {op.name} to a .tflite file", op.location)
            data = attributes.get("compressed_data", attributes.get("value"))
            if "tfl.is_variable" in attributes or get_attribute(op, "is_variable"):
                changes["is_variable"] = True
                data = data if op.name == VARIABLE else None  # LiteRT's converter gives state a dummy value.
            stored = b"" if data is None else get_attribute_data(data)
            if is_empty:
                changes["buffer"] = self._buffers.get_constant_index(stored)
            elif stored or self._buffers.buffers[record["buffer"]]["data"]:
                changes["buffer"] = self._buffers.get_index(stored)
        self._tensors[index] = record.updated(**changes)

    def _write_encoding(self, op: ir.Operation, record: Record, is_inherited: bool) -> dict[str, Any]:
        changes: dict[str, Any] = {"external_buffer": int(get_attribute(op, "external_buffer", 0))}
        if scheme := get_attribute(op, "scheme"):
            indices = dict(zip(DETAIL_TENSORS, map(self._get_tensor_index, op.operands), strict=False))
            quantization = record["quantization"]
            if not is_inherited:
                if scheme not in get_enum_values("QuantizationDetails"):
                    raise TacError(
                        "cannot write a tensor whose quantization is newer than LiteRT's schema", op.location
                    )
                quantization = get_table("QuantizationParameters")(
                    details_type=get_enum_values("QuantizationDetails")[scheme],
                    details=options.write_fields(get_table(scheme), op),
                )
            changes["quantization"] = quantization.updated(details=quantization["details"].updated(**indices))
        return changes

    def _write_operator(self, op: ir.Operation, origin: Origin | None) -> Record:
        op_name = get_op_name(op)
        builtin = options.op_name_to_builtin(op_name)
        if builtin is None or (len(op.regions) and op_name != "tfl.while"):
            raise TacError(f"cannot write {op.name} to a .tflite file", op.location)
        operands, results = list(op.operands), list(op.results)
        old = origin.operator if origin else None
        if origin and old is not None and not options.is_foreign(old, builtin):
            types = [origin.subgraph.types.get(index) for index in (*old["inputs"], *old["outputs"])]
            values = operands[: len(old["inputs"])] + results
            is_same = len(types) == len(values) and all(
                value.type == old_type if old_type is not None else type_of(value).dtype == "none"
                for value, old_type in zip(values, types, strict=True)
            )
            if not is_same or not self._has_only_implied_operands(op, old, operands):
                old = None
        if old is not None:
            operands = operands[: len(old["inputs"])]
        elif (
            op_name in ("tfl.conv_3d", "tfl.depthwise_conv_2d", "tfl.transpose_conv")
            and type_of(operands[-1]).dtype == "none"
        ):
            operands.pop()  # These kernels tell that there is no bias by the count of their inputs.
        fields: dict[str, Any] = {
            "inputs": tuple(map(self._get_tensor_index, operands)),
            "outputs": tuple(map(self._get_tensor_index, results)),
        }
        subgraphs = self._write_subgraph_fields(op, builtin)
        if old is None:
            return self._create_operator(op, builtin, subgraphs, fields)
        if subgraphs:
            fields |= options.update_option_fields(old, builtin, subgraphs)
        if origin and origin.subgraph is not self._source_subgraph and old["intermediates"]:
            fields["intermediates"] = tuple(
                self._add_tensor(origin.subgraph.record["tensors"][n]) for n in old["intermediates"]
            )
        return old.updated(**fields)

    def _has_only_implied_operands(self, op: ir.Operation, old: Record, operands: Sequence[ir.Value]) -> bool:
        """Whether the operands beyond the record's are still just those that the reader added."""
        return all(
            type_of(value).dtype == "none" or (op.name == "tfl.reshape" and value.owner.location == op.location)
            for value in operands[len(old["inputs"]) :]
        )

    def _create_operator(
        self, op: ir.Operation, builtin: int, subgraphs: Mapping[str, Any], fields: dict[str, Any]
    ) -> Record:
        attributes = op.attributes
        custom_code = attributes["custom_code"].value_bytes if "custom_code" in attributes else b""
        record = get_table("Operator")(
            opcode_index=self._codes.get_index(builtin, custom_code, get_op_version(op)),
            **fields,
            **options.write_options(op, builtin, subgraphs),
        )
        if "custom_option" in attributes:
            record["custom_options"] = options.write_custom_options(attributes["custom_option"])
        if intermediates := [get_attribute(op, name) for name in LSTM_INTERMEDIATES if name in attributes]:
            record["intermediates"] = tuple(
                self._add_tensor(self._create_tensor_record(t, self._create_tensor_name(op))) for t in intermediates
            )
        for operand_index in STATE_OPERANDS.get(get_op_name(op), ()):
            state = get_producer(op.operands[operand_index]) if operand_index < len(op.operands) else None
            if state is not None and state.name in DENSE_CONSTANTS:
                index = fields["inputs"][operand_index]
                empty = self._buffers.get_index(b"")
                self._tensors[index] = self._tensors[index].updated(is_variable=True, buffer=empty)
        return record

    def _write_subgraph_fields(self, op: ir.Operation, builtin: int) -> dict[str, Any]:
        fields = options.get_subgraph_fields(builtin)
        if op.name == "tfl.while":
            callees = zip(fields, map(get_region_callee, get_blocks(op)), strict=True)
            return {field: self._get_subgraph_index(op, callee) for field, callee in callees}
        return {field: self._get_subgraph_index(op, get_attribute(op, name, ())) for field, name in fields.items()}

    def _get_subgraph_index(self, op: ir.Operation, symbol: Any) -> Any:
        """`symbol` may be a tuple, which gives a tuple."""
        if isinstance(symbol, tuple):
            return tuple(self._get_subgraph_index(op, item) for item in symbol)
        if symbol not in self._subgraph_indices:
            raise TacError(f"{op.name} needs the function '{symbol}', which has no body here", op.location)
        return self._subgraph_indices[symbol]

    def _write_copy_operator(self, value: ir.Value, output: int) -> Record:
        """An operator that gives a value a second tensor: a reshape to its own shape."""
        tensor = type_of(value)
        if tensor.shape is None or tensor.shape.count(-1) > 1:
            raise TacError(f"cannot return one value as two outputs when its shape is {tensor.shape}", value.location)
        shape = self._create_tensor_record(TensorType((tensor.rank,), "i32"), f"shape_{output}".encode())
        data = b"".join(size.to_bytes(4, "little", signed=True) for size in tensor.shape)
        inputs = (
            self._get_tensor_index(value),
            self._add_tensor(shape.updated(buffer=self._buffers.get_constant_index(data))),
        )
        code = self._codes.get_index(get_enum_values("BuiltinOperator")["RESHAPE"], b"", 1)
        return get_table("Operator")(opcode_index=code, inputs=inputs, outputs=(output,))
