"""One subgraph to one function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tac.bindings import ir
from tac.ir.constants import STRING, create_constant, create_data_attribute
from tac.ir.functions import create_call, create_function, get_entry_block
from tac.ir.ops import OPAQUE_PREFIX, VARIABLE, create_tflite_op, to_attribute
from tac.ir.types import TensorType, from_mlir, to_mlir
from tac.support.errors import TacError
from tac.support.files import Data
from tac.tflite import options
from tac.tflite.decode import MalformedFileError
from tac.tflite.model import (
    DETAIL_TENSORS,
    ENCODED_CONSTANT,
    LSTM_INTERMEDIATES,
    Origin,
    Source,
    SourceSubgraph,
    take_snapshot,
)
from tac.tflite.schema import Record
from tac.tflite.tensors import read_sparsity, read_type
from tac.tflite.versions import VERSION_ATTRIBUTE

_ABSENT = -1
_OPERAND_COUNTS = {"tfl.conv_2d": 3, "tfl.conv_3d": 3, "tfl.depthwise_conv_2d": 3, "tfl.fully_connected": 3}
_OPERAND_COUNTS |= {"tfl.conv_3d_transpose": 4, "tfl.transpose_conv": 4, "tfl.lstm": 24}
_OPERAND_COUNTS |= {"tfl.unidirectional_sequence_lstm": 24}
"""Files may leave out trailing optional operands, which the dialect requires."""
_WITHOUT_RESULTS = ("tfl.assign_variable", "tfl.call_once", "tfl.custom", "tfl.hashtable_import")
_MAX_INLINE_CUSTOM_OPTIONS_BYTES = 1 << 16


def get_checked_item(record: Record, vector: str, index: int) -> Record:
    if not 0 <= index < len(record[vector]):
        raise MalformedFileError(f"index {index} is out of range for {len(record[vector])} {vector.replace('_', ' ')}")
    item: Record = record[vector][index]
    return item


class SubgraphReader:
    """Declares the function at once. Its body is read later, when all that it may call is declared."""

    def __init__(self, source: Source, module: ir.Module, index: int, symbols: Sequence[str], private: bool) -> None:
        self._source = source
        self._root = source.container.root
        self._record = record = self._root["subgraphs"][index]
        self._symbols = symbols
        self._context = module.context
        self._subgraph = SourceSubgraph(index, symbols[index], record, {})
        self._file_name = source.container.file.name.encode(errors="replace").decode()
        self._values: dict[int, ir.Value] = {}
        self._computed = {index for operator in record["operators"] for index in operator["outputs"]}
        self._attribute_sets: dict[Any, dict[str, ir.Attribute]] = {}

        location = self._create_location(symbols[index], len(record["operators"]) + len(record["tensors"]))
        source.subgraphs[location.attr] = self._subgraph
        inputs, outputs = (list(map(self._read_tensor_type, record[side])) for side in ("inputs", "outputs"))
        self.function = create_function(module.operation, symbols[index], inputs, outputs, location, private=private)
        names = {side: ",".join(map(self._get_tensor_name, record[side])) for side in ("inputs", "outputs")}
        self.function.attributes["tf.entry_function"] = to_attribute(names, self._context)
        self._point = ir.InsertionPoint(get_entry_block(self.function))

    def read_body(self, functions: Mapping[str, ir.Operation]) -> None:
        if len(set(self._record["inputs"])) < len(self._record["inputs"]):
            raise MalformedFileError("a subgraph lists one tensor as two of its inputs")
        self._values.update(zip(self._record["inputs"], get_entry_block(self.function).arguments, strict=True))
        for operator_index, operator in enumerate(self._record["operators"]):
            self._read_operator(operator_index, operator, functions)
        results = [self._get_value(index) for index in self._record["outputs"]]
        ir.Operation.create("func.return", operands=results, loc=self.function.location, ip=self._point)

    def _get_tensor_name(self, index: int) -> str:
        return str(get_checked_item(self._record, "tensors", index)["name"].decode(errors="replace"))

    def _create_location(self, name: str, column: int) -> ir.Location:
        """A name location over file:subgraph:column. The columns count the operators, then the tensors."""
        file_location = ir.Location.file(self._file_name, self._subgraph.number, column, context=self._context)
        return ir.Location.name(name, file_location, context=self._context)

    def _read_tensor_type(self, index: int) -> ir.Type:
        types = self._subgraph.types
        if index not in types:
            record = get_checked_item(self._record, "tensors", index)
            tensor = read_type(record, is_computed=index in self._computed)
            if not tensor.is_static and index not in self._computed and self._get_tensor_data(record):
                tensor = tensor.with_shape(max(size, 0) for size in record["shape"])
            types[index] = to_mlir(tensor, self._context)
        return types[index]

    def _get_tensor_data(self, tensor: Record) -> Data:
        data: Data = (
            get_checked_item(self._root, "buffers", tensor["buffer"])["data"]
            if tensor["buffer"] or self._root["buffers"]
            else b""
        )
        return data

    def _get_value(self, index: int) -> ir.Value:
        if index not in self._values:
            self._values[index] = self._create_absent_value() if index == _ABSENT else self._read_stored_tensor(index)
        return self._values[index]

    def _create_absent_value(self) -> ir.Value:
        attributes = {"value": ir.UnitAttr.get(self._context)}
        location = ir.Location.unknown(self._context)
        none = ir.NoneType.get(self._context)
        return ir.Operation.create("tfl.no_value", [none], attributes=attributes, loc=location, ip=self._point).result

    def _read_stored_tensor(self, index: int) -> ir.Value:
        """A tensor that no operator computes: a constant or a variable."""
        record = get_checked_item(self._record, "tensors", index)
        if index in self._computed:
            raise TacError(f"the tensor {self._get_tensor_name(index)!r} is used before the operator that computes it")
        data, tensor = self._get_tensor_data(record), from_mlir(self._read_tensor_type(index))
        location = self._create_location(self._get_tensor_name(index), len(self._record["operators"]) + index)
        details = record["quantization"]["details"] if record["quantization"] else None
        if details is not None or record["external_buffer"]:
            op = self._read_encoded_constant(record, details, data, tensor, location)
        elif record["sparsity"]:
            op = self._read_sparse_constant(record, data, tensor, location)
        elif record["is_variable"] or (not data and tensor.elements != 0):
            attributes = {"is_variable": to_attribute(bool(record["is_variable"]), self._context)}
            if data:
                attributes["value"] = options.create_bytes_attribute(data, self._context)
            op = self._create_op(VARIABLE, [tensor], [], attributes, location)
        else:
            if len(data) < tensor.size_bytes and tensor.dtype != STRING:
                raise MalformedFileError(
                    f"the tensor {self._get_tensor_name(index)!r} has less data than its shape needs"
                )
            op = create_constant(data, tensor, location, self._point).owner.operation
        self._source.origins[location.attr] = Origin(self._subgraph, None, (index,), take_snapshot(op))
        return op.result

    def _read_encoded_constant(
        self, record: Record, details: Record | None, data: Data, tensor: TensorType, location: ir.Location
    ) -> ir.Operation:
        attributes = {"value": options.create_bytes_attribute(data, self._context)}
        operands = []
        if details is not None:
            attributes["scheme"] = to_attribute(details.table.name, self._context)
            attributes |= options.read_options(details, self._symbols, self._context)
            for name in DETAIL_TENSORS:
                if attributes.pop(name, None) is not None:
                    index = details[name]
                    if index != _ABSENT and (
                        get_checked_item(self._record, "tensors", index)["quantization"] or {}
                    ).get("details"):
                        raise MalformedFileError("the scales of a blockwise tensor are blockwise themselves")
                    operands.append(self._get_value(index))
        if record["external_buffer"]:
            attributes["external_buffer"] = to_attribute(str(record["external_buffer"]), self._context)
        return self._create_op(ENCODED_CONSTANT, [tensor], operands, attributes, location)

    def _read_sparse_constant(
        self, record: Record, data: Data, tensor: TensorType, location: ir.Location
    ) -> ir.Operation:
        context = self._context
        dense = tensor.with_dtype(tensor.dtype)
        stored = dense.with_shape([8 * len(data) // max(tensor.element_bits, 1)])
        attributes = {
            "compressed_data": create_data_attribute(data, stored, context),
            "s_param": read_sparsity(record["sparsity"], context),
            "value": ir.Attribute.parse(
                f"dense<{0.0 if 'f' in dense.dtype else 0}> : {to_mlir(dense, context)}", context
            ),
        }
        if tensor.quantization:
            attributes["qtype"] = to_attribute(tensor, context)
        name = "tfl.pseudo_sparse_qconst" if tensor.quantization else "tfl.pseudo_sparse_const"
        return self._create_op(name, [tensor], [], attributes, location)

    def _create_op(
        self,
        name: str,
        results: Sequence[TensorType | ir.Type],
        operands: Sequence[ir.Value],
        attributes: dict[str, ir.Attribute],
        location: ir.Location,
    ) -> ir.Operation:
        types = [to_mlir(item, self._context) if isinstance(item, TensorType) else item for item in results]
        return create_tflite_op(
            name, or_opaque=True, results=types, operands=operands, attributes=attributes, loc=location, ip=self._point
        )

    def _read_operator(self, operator_index: int, operator: Record, functions: Mapping[str, ir.Operation]) -> None:
        code = get_checked_item(self._root, "operator_codes", operator["opcode_index"])
        builtin = options.get_builtin_code(code)
        name, outputs = options.builtin_to_op_name(builtin), operator["outputs"]
        location = self._create_location(";".join(map(self._get_tensor_name, outputs)) or name, operator_index)
        operands = [self._get_value(index) for index in operator["inputs"]]
        operands += [self._get_value(_ABSENT) for _ in range(len(operands), _OPERAND_COUNTS.get(name, 0))]
        operator_options = options.get_operator_options(operator, builtin)
        attributes = self._read_attributes(code, operator_options)
        if name in ("tfl.quantize", "tfl.dequantize") and len(operands) == len(outputs) == 1:
            self._repair_shape(outputs[0], from_mlir(operands[0].type))
        results = [self._read_tensor_type(index) for index in outputs]

        if name == "tfl.quantize" and results:
            attributes["qtype"] = ir.TypeAttr.get(results[0], self._context)
        elif name == "tfl.reshape" and len(operands) == 1 and operator_options is not None:
            shape = np.array(operator_options["new_shape"], np.int32)
            operands.append(create_constant(shape.tobytes(), TensorType(shape.shape, "i32"), location, self._point))
        elif name == "tfl.custom":
            data = operator["custom_options"]
            is_small = len(data) <= _MAX_INLINE_CUSTOM_OPTIONS_BYTES
            attributes["custom_code"] = to_attribute(code["custom_code"], self._context)
            attributes["custom_option"] = (options.read_custom_options if is_small else options.create_bytes_attribute)(
                data, self._context
            )
        elif name == "tfl.lstm" and operator_options is not None and operator_options["kernel_type"]:
            name, operands = "tfl.basic_lstm", operands[: len(operator["inputs"])]
        if any(self._record["tensors"][index]["is_variable"] for index in outputs):  # State from fp16 zeros, say.
            attributes["tfl.is_variable"] = to_attribute(True, self._context)
        if "pot_scale_int16" in attributes and not (results and from_mlir(results[0]).dtype == "i16"):
            del attributes["pot_scale_int16"]
        for attribute_name, index in zip(LSTM_INTERMEDIATES, operator["intermediates"], strict=False):
            intermediate = read_type(get_checked_item(self._record, "tensors", index), is_computed=False)
            attributes[attribute_name] = to_attribute(intermediate, self._context)

        op = self._create_while_op(results, operands, attributes, location, functions) if name == "tfl.while" else None
        if op is None:
            if not self._fits_dialect(name, results, operands, attributes, functions):
                name = OPAQUE_PREFIX + name.removeprefix("tfl.").replace(".", "_")
            op = self._create_op(name, results, operands, attributes, location)
        for index, result in zip(outputs, op.results, strict=True):
            if index in self._values:
                raise TacError(f"the tensor {self._get_tensor_name(index)!r} is written twice")
            self._values[index] = result
        self._source.origins[location.attr] = Origin(self._subgraph, operator, outputs, take_snapshot(op))

    def _read_attributes(self, code: Record, operator_options: Record | None) -> dict[str, ir.Attribute]:
        key = (code["version"], operator_options is not None and (operator_options.table, *operator_options.items()))
        if key not in self._attribute_sets:
            attributes = (
                options.read_options(operator_options, self._symbols, self._context)
                if operator_options is not None
                else {}
            )
            if code["version"] > 1:
                attributes[VERSION_ATTRIBUTE] = to_attribute(code["version"], self._context)
            self._attribute_sets[key] = attributes
        return dict(self._attribute_sets[key])

    def _repair_shape(self, index: int, operand: TensorType) -> None:
        """Tools that change a model's input size leave stale shapes on conversions; the runtime ignores them."""
        declared = from_mlir(self._read_tensor_type(index))
        if operand.shape is not None and declared.shape != operand.shape and index not in self._record["outputs"]:
            self._subgraph.types[index] = to_mlir(declared.with_shape(operand.shape), self._context)

    def _fits_dialect(
        self,
        name: str,
        results: Sequence[ir.Type],
        operands: Sequence[ir.Value],
        attributes: Mapping[str, ir.Attribute],
        functions: Mapping[str, ir.Operation],
    ) -> bool:
        """What an op's own verifier cannot tell: regions that it would need, and a composite's fit to its function."""
        if not results:  # Some verifiers read the first of any number of results, and crash.
            return name in _WITHOUT_RESULTS
        if name == "stablehlo.composite":
            declared = functions[attributes["decomposition"].value].attributes["function_type"].value
            types = ir.FunctionType.get([operand.type for operand in operands], results, self._context)
            return b"." in attributes["name"].value_bytes and declared == types
        return not any("subgraph" in attribute_name for attribute_name in attributes)

    def _create_while_op(
        self,
        results: Sequence[ir.Type],
        operands: Sequence[ir.Value],
        attributes: dict[str, ir.Attribute],
        location: ir.Location,
        functions: Mapping[str, ir.Operation],
    ) -> ir.Operation | None:
        """A `tfl.while` whose regions call the subgraphs' functions, as LiteRT's converter builds it."""
        op = ir.Operation.create("tfl.while", results, operands, regions=2, loc=location, ip=self._point)
        for region, name in zip(op.regions, ("cond_subgraph", "body_subgraph"), strict=True):
            function = functions[attributes[name].value]
            types = function.attributes["function_type"].value.inputs
            block = ir.Block.create_at_start(region, types, [location] * len(types))
            call = create_call(function, list(block.arguments), location, ir.InsertionPoint(block))
            ir.Operation.create("tfl.yield", operands=list(call.results), loc=location, ip=ir.InsertionPoint(block))
        try:
            op.verify()
        except ir.MLIRError:
            op.erase()
            return None
        return op
