"""Results and result shapes of single ops, from LiteRT's own kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tac.bindings import cache_ir, ir
from tac.ir.builder import get_op_attributes
from tac.ir.constants import create_constant
from tac.ir.dynamic import SIZE_OPERANDS
from tac.ir.functions import copy_constant, create_function, get_entry_block
from tac.ir.ops import OPAQUE_PREFIX, get_op_name, get_producer, is_constant, work_ops
from tac.ir.types import TensorType, from_mlir, operand_types, result_types, to_mlir, type_of
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.tflite.model import Model
from tac.tflite.writer import serialize_model

if TYPE_CHECKING:
    from tac.runtime.cpu import CpuModel
    from tac.runtime.process import RuntimeProcess


class _SingleOpModel:
    """A model of one op."""

    def __init__(self, context: ir.Context) -> None:
        self._location = ir.Location.unknown(context)
        self._module = ir.Module.create(self._location)
        self._body = get_entry_block(
            create_function(self._module.operation, "main", [], [], self._location, private=False)
        )
        self._point = ir.InsertionPoint(self._body)

    def add_argument(self, mlir_type: ir.Type) -> ir.Value:
        return self._body.add_argument(mlir_type, self._location)

    def add_constant(self, array: Array, like: TensorType) -> ir.Value:
        return create_constant(array.tobytes(), like.with_shape(array.shape), self._location, self._point)

    def copy_constant(self, value: ir.Value) -> ir.Value:
        return copy_constant(value, self._point)

    def add_op(
        self, name: str, attributes: Mapping[str, ir.Attribute], operands: list[ir.Value], results: list[ir.Type]
    ) -> list[ir.Value]:
        return list(
            ir.Operation.create(name, results, operands, dict(attributes), loc=self._location, ip=self._point).results
        )

    def load(self, results: list[ir.Value]) -> CpuModel | RuntimeProcess:
        """Kernels abort on quantization that makes no sense, so an op that may have such runs in a worker process."""
        from tac.runtime.cpu import CpuModel  # Most translations never need the runtime.

        needs_worker = any(map(_may_abort, work_ops(self._module.operation)))
        self.add_op("func.return", {}, results, [])
        model = serialize_model(Model(self._module))
        if not needs_worker:
            return CpuModel(model)
        worker = _get_worker_process()
        worker.load(model, "CPU")
        return worker


def _may_abort(op: ir.Operation) -> bool:
    is_quantized = any(tensor.quantization for tensor in (*operand_types(op), *result_types(op)))
    return op.name.startswith(OPAQUE_PREFIX) or (is_quantized and op.name not in ("tfl.dequantize", "tfl.reshape"))


@cache_ir
def _get_worker_process() -> RuntimeProcess:
    """One for each compilation, since it holds one model at a time."""
    from tac.runtime.process import RuntimeProcess

    return RuntimeProcess()


def evaluate_op(op: ir.Operation, operand_values: Mapping[ir.Value, Array]) -> list[Array] | None:
    """The op's results, where each operand is a constant or is `operand_values`. None if LiteRT cannot run it."""
    builder = _SingleOpModel(op.context)
    operands = [
        builder.add_constant(operand_values[v], type_of(v)) if v in operand_values else builder.copy_constant(v)
        for v in op.operands
    ]
    try:
        return list(
            builder.load(builder.add_op(op.name, get_op_attributes(op), operands, list(op.results.types)))
            .run({})
            .values()
        )
    except TacError:
        return None


def infer_result_types(op: ir.Operation) -> tuple[TensorType, ...] | None:
    """Static result types for an op whose operands settle them."""
    if not get_op_name(op).startswith("tfl."):
        return None
    operands: list[tuple[ir.Type, ir.Attribute | None]] = []
    size_operands = SIZE_OPERANDS.get(get_op_name(op), ())
    for index, value in enumerate(op.operands):
        source = get_producer(value)
        if index in size_operands:
            if source is None or not is_constant(source) or "value" not in source.attributes:
                return None
            operands.append((value.type, source.attributes["value"]))
        elif type_of(value).is_static or type_of(value).dtype == "none":
            operands.append((value.type, None))
        else:
            return None
    return _compute_result_types(
        op.context, op.name, tuple(get_op_attributes(op).items()), tuple(operands), tuple(op.results.types)
    )


@cache_ir
def _compute_result_types(
    context: ir.Context,
    name: str,
    attributes: tuple[tuple[str, ir.Attribute], ...],
    operands: tuple[tuple[ir.Type, ir.Attribute | None], ...],
    results: tuple[ir.Type, ...],
) -> tuple[TensorType, ...] | None:
    builder = _SingleOpModel(context)

    def add_operand(mlir_type: ir.Type, data: ir.Attribute | None) -> ir.Value:
        if from_mlir(mlir_type).dtype == "none":
            return builder.add_op("tfl.no_value", {}, [], [mlir_type])[0]
        return (
            builder.add_argument(mlir_type)
            if data is None
            else builder.add_op("tfl.pseudo_const", {"value": data}, [], [mlir_type])[0]
        )

    declared = [from_mlir(result) for result in results]
    unranked = [to_mlir(tensor._replace(shape=None), context) for tensor in declared]
    try:
        model = builder.load(
            builder.add_op(name, dict(attributes), [add_operand(*item) for item in operands], unranked)
        )
        (signature,) = model.get_signatures().values()
    except TacError:
        return None
    shapes = [spec.shape for spec in signature.outputs.values()]
    inferred = tuple(tensor.with_shape(shape) for tensor, shape in zip(declared, shapes, strict=True))
    return inferred if all(new.fits(old) for new, old in zip(inferred, declared, strict=True)) else None
