"""Adding tensors and operators to a copy of a model's records. Instrumenting the IR would take ten times as long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tac.ir.builder import broadcast_shapes
from tac.ir.constants import NUMPY_DTYPES, get_dtype_name
from tac.support.arrays import Array
from tac.support.files import Span
from tac.tflite.options import update_option_fields
from tac.tflite.pools import EMPTY_BUFFER, CodePool
from tac.tflite.schema import Record, get_enum_values, get_table
from tac.tflite.tensors import code_to_dtype, dtype_to_code

ABSENT = -1
"""The tensor index of an omitted operand."""
F16, F32 = dtype_to_code("f16"), dtype_to_code("f32")


class ModelEditor:
    def __init__(self, root: Record) -> None:
        self.root = root
        self.buffers = [*root["buffers"], EMPTY_BUFFER]
        self.empty_buffer_index = len(root["buffers"])
        self.codes = CodePool(root["operator_codes"])
        self.subgraphs = [SubgraphEditor(self, record) for record in root["subgraphs"]]

    def build(self) -> Record:
        """Without metadata, some of which lists operators by index, and without the buffers that nothing reads."""
        subgraphs = tuple(editor.build() for editor in self.subgraphs)
        used = {
            subgraph["tensors"][index]["buffer"] for subgraph in subgraphs for index in _find_used_tensors(subgraph)
        }
        buffers = tuple(item if index in used else EMPTY_BUFFER for index, item in enumerate(self.buffers))
        changes = {"subgraphs": subgraphs, "buffers": buffers, "operator_codes": tuple(self.codes.codes)}
        return self.root.table(**(self.root | changes | {"metadata": (), "metadata_buffer": ()}))


def _find_used_tensors(subgraph: Record) -> set[int]:
    used = {*subgraph["outputs"], *(index for item in subgraph["operators"] for index in item["inputs"])} - {ABSENT}
    for tensor in subgraph["tensors"]:
        if tensor["quantization"] and (details := tensor["quantization"]["details"]):
            used.update(details[name] for name in ("scales", "zero_points") if details.get(name, ABSENT) >= 0)
    return used


@cache
def _get_option_fields(builtin: int, options: tuple[tuple[str, Any], ...]) -> dict[str, Any]:
    return update_option_fields(get_table("Operator")(), builtin, dict(options)) if options else {}


class SubgraphEditor:
    """Tensors are indices. The existing ones keep theirs."""

    def __init__(self, model: ModelEditor, record: Record) -> None:
        self.model, self.record = model, record
        self.tensors: list[Record] = list(record["tensors"])
        self.operators: list[Record] = list(record["operators"])
        self.outputs: list[int] = list(record["outputs"])
        self._scalars: dict[float, int] = {}

    def build(self) -> Record:
        changes = {"tensors": tuple(self.tensors), "operators": tuple(self.operators), "outputs": tuple(self.outputs)}
        return self.record.table(**(self.record | changes))

    def get_shape(self, tensor: int) -> tuple[int, ...]:
        return tuple(self.tensors[tensor]["shape"])

    def is_constant(self, tensor: int) -> bool:
        record = self.tensors[tensor]
        has_data = bool(self.model.buffers[record["buffer"]]["data"] or record["external_buffer"])
        return has_data and not record["is_variable"]

    def get_stored_array(self, tensor: int) -> Array | None:
        """The stored elements of a dense constant. None for other tensors, and for dtypes that NumPy lacks."""
        record = self.tensors[tensor]
        data, dtype = self.model.buffers[record["buffer"]]["data"], code_to_dtype(record["type"])
        if not data or record["sparsity"] or record["is_variable"] or dtype not in (*NUMPY_DTYPES, "i4"):
            return None
        buffer, count = data.view() if isinstance(data, Span) else data, math.prod(record["shape"])
        array = np.frombuffer(buffer, np.int8 if dtype == "i4" else NUMPY_DTYPES[dtype])
        if dtype == "i4":
            array = np.stack([array << 4 >> 4, array >> 4], -1).ravel()
        return array[:count].reshape(record["shape"]) if array.size >= count else None

    def add_tensor(self, shape: Sequence[int], type_code: int = F32, buffer: int | None = None) -> int:
        buffer = self.model.empty_buffer_index if buffer is None else buffer
        self.tensors.append(get_table("Tensor")(shape=tuple(shape), type=type_code, buffer=buffer))
        return len(self.tensors) - 1

    def add_constant(self, array: Array) -> int:
        self.model.buffers.append(get_table("Buffer")(data=array.tobytes()))
        return self.add_tensor(array.shape, dtype_to_code(get_dtype_name(array)), len(self.model.buffers) - 1)

    def add_ints(self, values: Any) -> int:
        return self.add_constant(np.array(values, np.int32))

    def get_scalar(self, number: float) -> int:
        if number not in self._scalars:
            self._scalars[number] = self.add_constant(np.array(number, np.float32))
        return self._scalars[number]

    def add_operator(self, name: str, inputs: Sequence[int], result: int, **options: Any) -> int:
        """Append the built-in operator `name`, which writes to `result`, and return that."""
        builtin = get_enum_values("BuiltinOperator")[name.upper()]
        fields = _get_option_fields(builtin, tuple(options.items()))
        code = self.model.codes.get_index(builtin, b"", 1)
        self.operators.append(
            get_table("Operator")(opcode_index=code, inputs=tuple(inputs), outputs=(result,), **fields)
        )
        return result

    def add_elementwise(self, name: str, *inputs: int, **options: Any) -> int:
        """An operator with a new f32 result."""
        shapes = {self.get_shape(tensor) for tensor in inputs}
        shape = shapes.pop() if len(shapes) == 1 else broadcast_shapes(*shapes)
        return self.add_operator(name, inputs, self.add_tensor(shape), **options)

    def add_rounding(self, tensor: int, result: int | None = None) -> int:
        """The f32 tensor that holds `tensor` rounded to fp16: `result`, or a new one."""
        shape = self.get_shape(tensor)
        narrow = self.add_operator("cast", [tensor], self.add_tensor(shape, F16))
        return self.add_operator("cast", [narrow], self.add_tensor(shape) if result is None else result)
