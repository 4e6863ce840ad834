"""Building `tfl` ops, with inferred result types."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any

import numpy as np

from tac.bindings import get_address, ir
from tac.ir.constants import NUMPY_DTYPES, create_constant, get_constant_array, get_constant_data, get_dtype_name
from tac.ir.functions import copy_body
from tac.ir.ops import OPAQUE_PREFIX, clone_op, create_tflite_op, get_op_name, get_producer, to_attribute
from tac.ir.records import RecordTable, get_active_table
from tac.ir.types import DYNAMIC, NONE, Quantization, TensorType, shape_of, to_mlir, type_of
from tac.support.arrays import Array
from tac.support.files import Data

COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
VIEW_RANK = 4
"""The rank of the result of `Builder.view`: batch, height, width and channels."""
_WITH_ACTIVATION = ("add", "sub", "mul", "div")


class Builder:
    """Inserts ops before `anchor`, at its location. An op name with no dialect is a `tfl` op's.

    Identity operations create no op, and reshapes, transposes and slices of constants are folded.
    """

    def __init__(self, anchor: ir.Operation) -> None:
        self.context = anchor.context
        self.created: list[ir.Operation] = []
        self._derived_ops: list[tuple[int, ir.Operation, ir.Operation]] = []
        self._anchor = anchor

    # Most rules fail before they build anything, so these are computed on demand.
    @cached_property
    def _location(self) -> ir.Location:
        return self._anchor.location

    @cached_property
    def _point(self) -> ir.InsertionPoint:
        return ir.InsertionPoint(self._anchor)

    @cached_property
    def _table(self) -> RecordTable | None:
        table = getattr(self._anchor, "table", None) or get_active_table()
        return table if table and get_address(self._anchor) in table.ops else None

    def _add_op(self, op: ir.Operation) -> ir.Operation:
        self.created.append(self._table.add_new_op(op) if self._table else op)
        return self.created[-1]

    def ops(
        self, kind: str, operands: Sequence[ir.Value], results: Sequence[TensorType | ir.Type], /, **attributes: Any
    ) -> list[ir.Value]:
        op = create_tflite_op(
            kind if "." in kind else f"tfl.{kind}",
            or_opaque=self._anchor.name.startswith(OPAQUE_PREFIX),
            results=[item if isinstance(item, ir.Type) else to_mlir(item, self.context) for item in results],
            operands=operands,
            attributes={name: to_attribute(value, self.context) for name, value in attributes.items()},
            loc=self._location,
            ip=self._point,
        )
        return list(self._add_op(op).results)

    def op(
        self, kind: str, operands: Sequence[ir.Value], result: TensorType | ir.Type, /, **attributes: Any
    ) -> ir.Value:
        return self.ops(kind, operands, [result], **attributes)[0]

    def like(
        self, op: ir.Operation, operands: Sequence[ir.Value], result: TensorType | ir.Type, /, **changes: Any
    ) -> ir.Value:
        """An op with the name and attributes of `op`, except for `changes`. In a rule it inherits the op version."""
        value = self.op(get_op_name(op).removeprefix("tfl."), operands, result, **(get_op_attributes(op) | changes))
        self._derived_ops.append((len(self.created) - 1, self.created[-1], op))
        return value

    @property
    def derived_ops(self) -> list[tuple[ir.Operation, ir.Operation]]:
        """Each op from `like` that is still in `created`, with its source op."""
        return [
            (op, source)
            for index, op, source in self._derived_ops
            if index < len(self.created) and self.created[index] is op
        ]

    def inline(self, function: ir.Operation, operands: Sequence[ir.Value]) -> list[ir.Value]:
        """A copy of a one-block function's body."""
        ops, results = copy_body(function, operands, self._anchor)
        for op in ops:
            self._add_op(op)
        return list(map(self._table.get_value, results)) if self._table else results

    def copy_op(self, op: ir.Operation, replacements: Mapping[ir.Value, ir.Value]) -> list[ir.Value]:
        """The results of a copy of `op`, which uses the `replacements` of the values that `op` uses."""
        return list(self._add_op(clone_op(op, replacements, self._point)).results)

    def data(self, data: Data, tensor: TensorType) -> ir.Value:
        value = create_constant(data, tensor, self._location, self._point)
        return self._add_op(value.owner.operation).result

    def constant(self, array: Array, quantization: Quantization | None = None) -> ir.Value:
        return self.data(array.tobytes(), TensorType(array.shape, get_dtype_name(array), quantization))

    def ints(self, values: Any) -> ir.Value:
        return self.constant(np.array(values, np.int32))

    def full(self, shape: Sequence[int], number: float, like: TensorType) -> ir.Value:
        """A constant of `like`'s element type that stands for `number`."""
        dtype, quantization = NUMPY_DTYPES[like.dtype], like.quantization
        if quantization:
            stored = number / quantization.scales[0] + quantization.zero_points[0]
            number = np.clip(np.round(stored), np.iinfo(dtype).min, np.iinfo(dtype).max)
        return self.constant(np.full(shape, number, dtype), quantization)

    def none(self) -> ir.Value:
        return self.op("no_value", [], NONE, value=ir.UnitAttr.get(self.context))

    def reshape(self, value: ir.Value, shape: Iterable[int]) -> ir.Value:
        """One dimension may be DYNAMIC, to be inferred."""
        tensor, sizes = type_of(value), [int(size) for size in shape]
        if DYNAMIC in sizes and tensor.elements:
            sizes[sizes.index(DYNAMIC)] = tensor.elements // -math.prod(sizes)
        result = tensor.with_shape(sizes)
        if result == tensor and sizes.count(DYNAMIC) <= 1:
            return value
        if (data := get_constant_data(value)) is not None:
            return self.data(data, _compute_reshaped_constant_type(tensor, result))
        if (stored := get_dequantized_constant(value)) is not None:
            return self.dequantize(self.reshape(stored, sizes))
        _check_single_scale(tensor, "reshape")
        return self.op("reshape", [value, self.ints(sizes)], result)

    def copy(self, value: ir.Value) -> ir.Value:
        """A second tensor with a static value's elements."""
        return self.op("reshape", [value, self.ints(shape_of(value))], type_of(value))

    def with_rank(self, value: ir.Value, rank: int) -> ir.Value:
        """With leading 1s added."""
        shape = shape_of(value)
        return self.reshape(value, (1,) * (rank - len(shape)) + shape)

    def transpose(self, value: ir.Value, permutation: Sequence[int]) -> ir.Value:
        tensor, shape = type_of(value), shape_of(value)
        result = tensor.with_shape(shape[axis] for axis in permutation)
        permuted_axes = [axis for axis in permutation if shape[axis] != 1]
        if (array := get_constant_array(value)) is not None:
            quantization = _get_movable_quantization(tensor)
            if quantization and quantization.axis is not None:
                quantization = quantization.on_axis(list(permutation).index(quantization.axis))
            return self.constant(array.transpose(permutation), quantization)
        if (stored := get_dequantized_constant(value)) is not None:
            return self.dequantize(self.transpose(stored, permutation))
        if permuted_axes == sorted(permuted_axes) and tensor.is_static:
            return self.reshape(value, result.shape or ())
        _check_single_scale(tensor, "transpose")
        return self.op("transpose", [value, self.ints(permutation)], result)

    def slice(self, value: ir.Value, begin: Sequence[int], size: Sequence[int]) -> ir.Value:
        """A size of -1 reaches the end."""
        shape = shape_of(value)
        sizes = [
            length if length >= 0 else max(dimension - start, DYNAMIC)
            for start, length, dimension in zip(begin, size, shape, strict=True)
        ]
        if tuple(sizes) == shape and not any(begin):
            return value
        if (array := get_constant_array(value)) is not None:
            ranges = [slice(start, start + length) for start, length in zip(begin, sizes, strict=True)]
            quantization = _get_movable_quantization(type_of(value))
            if quantization and (axis := quantization.axis) is not None:
                quantization = quantization.sliced(ranges[axis])
            return self.constant(array[tuple(ranges)], quantization)
        _check_single_scale(type_of(value), "slice")
        return self.op("slice", [value, self.ints(begin), self.ints(size)], type_of(value).with_shape(sizes))

    def slice_axis(self, value: ir.Value, axis: int, start: int, length: int, stride: int = 1) -> ir.Value:
        """`length` elements along one axis."""
        shape = shape_of(value)
        begin = replace_dimension((0,) * len(shape), axis, start)
        if stride == 1 or length == 1:
            return self.slice(value, begin, replace_dimension(shape, axis, length))
        return self.strided_slice(
            value, begin, replace_dimension(shape, axis, length), replace_dimension((1,) * len(shape), axis, stride)
        )

    def strided_slice(
        self, value: ir.Value, begin: Sequence[int], size: Sequence[int], strides: Sequence[int]
    ) -> ir.Value:
        """`strides` are positive. A size of -1 reaches the end."""
        if all(stride == 1 or length == 1 for length, stride in zip(size, strides, strict=True)):
            return self.slice(value, begin, size)
        _check_single_scale(type_of(value), "strided_slice")
        end = [
            0 if length == DYNAMIC else start + (length - 1) * stride + 1
            for start, length, stride in zip(begin, size, strides, strict=True)
        ]
        masks = dict.fromkeys(("begin_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
        masks["end_mask"] = sum(1 << axis for axis, length in enumerate(size) if length == DYNAMIC)
        operands = [value, self.ints(begin), self.ints(end), self.ints(strides)]
        return self.op("strided_slice", operands, type_of(value).with_shape(size), **masks, offset=False)

    def concat(
        self, values: Sequence[ir.Value], axis: int, like: TensorType | None = None, activation: str = "NONE"
    ) -> ir.Value:
        """`like` gives the result's element type, when that is not the first value's."""
        sizes = [shape_of(value)[axis] for value in values]
        shape = replace_dimension(shape_of(values[0]), axis, DYNAMIC if DYNAMIC in sizes else sum(sizes))
        result = (like or type_of(values[0])).with_shape(shape)
        if len(values) == 1 and result == type_of(values[0]) and activation == "NONE":
            return values[0]
        return self.op("concatenation", values, result, axis=axis, fused_activation_function=activation)

    def view(self, value: ir.Value, axis: int, *, last_stays: bool = True) -> tuple[ir.Value, int]:
        """`value` at rank 4, with the axes before and after `axis` merged; and the new index of `axis`.

        Without `last_stays`, a last axis is followed by a dimension of 1, which channel padding enlarges.
        """
        shape = shape_of(value)
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        if inner == 1 and last_stays:
            return self.reshape(value, (1, 1, outer, shape[axis])), 3
        return self.reshape(value, (1, outer, shape[axis], inner)), 2

    def reverse(self, value: ir.Value, axis: int) -> ir.Value:
        return self.op("reverse_v2", [value, self.ints([axis])], type_of(value))

    def pad(self, value: ir.Value, edges: Sequence[tuple[int, int]]) -> ir.Value:
        """With zeros."""
        if not any(map(any, edges)):
            return value
        shape = [
            size if size == DYNAMIC else size + sum(edge) for size, edge in zip(shape_of(value), edges, strict=True)
        ]
        return self.op("pad", [value, self.ints(edges)], type_of(value).with_shape(shape))

    def linear(self, value: ir.Value, weights: ir.Value, bias: ir.Value) -> ir.Value:
        """`fully_connected` along the last axis."""
        result = type_of(value).with_shape(replace_dimension(shape_of(value), -1, shape_of(weights)[0]))
        options = {"fused_activation_function": "NONE", "keep_num_dims": True, "weights_format": "DEFAULT"}
        return self.op("fully_connected", [value, weights, bias], result, **options)

    def matmul(self, left: ir.Value, right: ir.Value, like: TensorType | None = None) -> ir.Value:
        shapes = shape_of(left), shape_of(right)
        shape = (*broadcast_shapes(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1])
        return self.op(
            "batch_matmul", [left, right], (like or type_of(left)).with_shape(shape), adj_x=False, adj_y=False
        )

    def tile(self, value: ir.Value, multiples: Sequence[int]) -> ir.Value:
        if all(multiple == 1 for multiple in multiples):
            return value
        shape = [size * multiple for size, multiple in zip(shape_of(value), multiples, strict=True)]
        _check_single_scale(type_of(value), "tile")
        return self.op("tile", [value, self.ints(multiples)], type_of(value).with_shape(shape))

    def broadcast(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        value = self.with_rank(value, len(shape))
        return self.tile(value, [target // source for target, source in zip(shape, shape_of(value), strict=True)])

    def unary(self, kind: str, value: ir.Value, /, **attributes: Any) -> ir.Value:
        return self.op(kind, [value], type_of(value), **attributes)

    def binary(self, kind: str, left: ir.Value, right: ir.Value | float, activation: str = "NONE") -> ir.Value:
        """On ranked, unquantized tensors. A number becomes a constant of the left side's type."""
        if isinstance(right, int | float):
            right = self.full((), right, type_of(left))
        result = type_of(left).with_shape(broadcast_shapes(shape_of(left), shape_of(right)))
        attributes = {"fused_activation_function": activation} if kind in _WITH_ACTIVATION else {}
        return self.op(kind, [left, right], result.with_dtype("i1") if kind in COMPARISONS else result, **attributes)

    def reduce(self, kind: str, value: ir.Value, axes: Sequence[int], like: TensorType | None = None) -> ir.Value:
        """Reduced axes stay, with size 1."""
        shape = [1 if axis in axes else size for axis, size in enumerate(shape_of(value))]
        return self.op(kind, [value, self.ints(axes)], (like or type_of(value)).with_shape(shape), keep_dims=True)

    def select(self, condition: ir.Value, if_true: ir.Value, if_false: ir.Value) -> ir.Value:
        operands = [condition, if_true, if_false]
        return self.op("select_v2", operands, type_of(if_true).with_shape(broadcast_shapes(*map(shape_of, operands))))

    def gather(self, value: ir.Value, indices: ir.Value, axis: int) -> ir.Value:
        shape = shape_of(value)
        result = type_of(value).with_shape((*shape[:axis], *shape_of(indices), *shape[axis + 1 :]))
        return self.op("gather", [value, indices], result, axis=axis, batch_dims=0)

    def cast(self, value: ir.Value, dtype: str) -> ir.Value:
        if type_of(value).element == dtype:
            return value
        if (array := get_constant_array(value)) is not None and array.dtype.kind != "f":
            return self.constant(array.astype(NUMPY_DTYPES[dtype]))
        return self.op("cast", [value], type_of(value).with_dtype(dtype))

    def quantize(self, value: ir.Value, like: TensorType) -> ir.Value:
        result = like._replace(shape=type_of(value).shape)
        return value if result == type_of(value) else self.op("quantize", [value], result, qtype=result)

    def dequantize(self, value: ir.Value) -> ir.Value:
        return self.op("dequantize", [value], type_of(value).with_dtype("f32"))


def get_op_attributes(op: ir.Operation) -> dict[str, ir.Attribute]:
    """The attributes that define what an op computes: no annotations, and no version."""
    return {name: value for name, value in op.attributes.items() if "." not in name and name != "per_device_costs"}


def get_dequantized_constant(value: ir.Value) -> ir.Value | None:
    """The fp16 or quantized constant that a value is the dequantized form of."""
    op = get_producer(value)
    if op is None or get_op_name(op) != "tfl.dequantize" or get_constant_array(op.operands[0]) is None:
        return None
    return op.operands[0]


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(max((size for size in sizes if size != 1), default=1) for sizes in columns)[::-1]


def replace_dimension(sizes: Sequence[int], axis: int, *new: int) -> tuple[int, ...]:
    """`sizes` with the element at `axis` replaced by the elements of `new`."""
    axis %= len(sizes)
    return (*sizes[:axis], *new, *sizes[axis + 1 :])


class QuantizedAxisError(ValueError):
    """A data-movement op would separate the elements of a tensor from their per-axis or blockwise scales."""


def _check_single_scale(tensor: TensorType, op_name: str) -> None:
    if tensor.quantization and not tensor.quantization.is_per_tensor:
        raise QuantizedAxisError(
            f"{op_name} needs per-tensor quantization; the {tensor.element} operand has many scales"
        )


def _get_movable_quantization(tensor: TensorType) -> Quantization | None:
    """Blockwise scales are in a separate tensor, which cannot be rearranged along with the constant."""
    if tensor.quantization and not tensor.quantization.text:
        raise QuantizedAxisError(f"the {tensor.element} constant has blockwise or custom quantization")
    return tensor.quantization


def _compute_reshaped_constant_type(old: TensorType, new: TensorType) -> TensorType:
    quantization, old_shape, new_shape = _get_movable_quantization(old), old.shape or (), new.shape or ()
    if not quantization or quantization.axis is None:
        return new
    before, size = math.prod(old_shape[: quantization.axis]), old_shape[quantization.axis]
    for axis, new_size in enumerate(new_shape):
        if new_size == size and math.prod(new_shape[:axis]) == before:
            return new._replace(quantization=quantization.on_axis(axis))
    raise QuantizedAxisError(f"shape {list(new_shape)} would split or merge quantized axis {quantization.axis}")
