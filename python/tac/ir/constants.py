"""The data of constant ops. Large constants stay in their file and enter MLIR only by reference."""

from __future__ import annotations

import re
import struct
import weakref
from typing import Any

import numpy as np

from tac.bindings import cache_ir, get_address, ir
from tac.ir.ops import DENSE_CONSTANTS, create_tflite_op, from_attribute, get_producer, is_variable, to_attribute
from tac.ir.types import TensorType, from_mlir, to_mlir, type_of
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.support.files import Data, Span

NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(bool),
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_DTYPE_NAMES = {dtype: name for name, dtype in NUMPY_DTYPES.items()}
STRING = "!tf_type.string"

INLINE_LIMIT_BYTES = 1024
"""Attributes up to this size compare by content, and larger ones by identity."""
_CACHE_LIMIT_BYTES = 1 << 14


class _ResourceTable(dict[int, Data]):
    """The data of one context's resource attributes, by attribute address. MLIR cannot return a resource's buffer."""


class _Blob(np.ndarray[Any, np.dtype[np.uint8]]):
    """The buffer of a resource attribute. The context owns its blobs, and through them its table."""

    table: _ResourceTable


_tables_by_context: weakref.WeakValueDictionary[int, _ResourceTable] = weakref.WeakValueDictionary()


def get_dtype_name(array: Array) -> str:
    return _DTYPE_NAMES[array.dtype]


def _get_buffer(data: Data) -> memoryview | bytes:
    return data.view() if isinstance(data, Span) else data


def create_data_attribute(data: Data, tensor: TensorType, context: ir.Context) -> ir.Attribute:
    """An attribute holding `data`, which is laid out as in a .tflite file."""
    plain = tensor.with_dtype(tensor.dtype) if tensor.quantization else tensor
    if len(data) <= INLINE_LIMIT_BYTES and tensor.dtype in NUMPY_DTYPES and len(data) == tensor.size_bytes:
        return _create_inline_attribute(bytes(data), plain, context)
    stored = to_mlir(plain, context)
    blob = np.frombuffer(_get_buffer(data), np.uint8).view(_Blob)
    table = blob.table = _tables_by_context.setdefault(get_address(context), _ResourceTable())
    attribute = ir.DenseResourceElementsAttr.get_from_buffer(blob, f"weights_{len(table)}", stored, context=context)
    table[get_address(attribute)] = data
    return attribute


@cache_ir
def _create_inline_attribute(data: bytes, tensor: TensorType, context: ir.Context) -> ir.Attribute:
    array = np.frombuffer(data, NUMPY_DTYPES[tensor.dtype])
    if tensor.dtype == "i1":  # LLVM 22 packs booleans, and does so only when it infers the type itself.
        return ir.DenseElementsAttr.get(array != 0, shape=tensor.shape, context=context)
    return ir.DenseElementsAttr.get(array, type=to_mlir(tensor, context), context=context)


def create_constant(
    data: Data, tensor: TensorType, location: ir.Location, insertion_point: ir.InsertionPoint
) -> ir.Value:
    context = location.context
    attributes = {"value": create_data_attribute(data, tensor, context)}
    if tensor.quantization:
        attributes["qtype"] = to_attribute(tensor, context)
    return create_tflite_op(
        "tfl.pseudo_qconst" if tensor.quantization else "tfl.pseudo_const",
        or_opaque=tensor.quantization is not None,
        results=[to_mlir(tensor, context)],
        attributes=attributes,
        loc=location,
        ip=insertion_point,
    ).result


def _get_value_attribute(value: ir.Value) -> ir.Attribute | None:
    return value.owner.operation.attributes["value"] if is_dense_constant(value) else None


def is_dense_constant(value: ir.Value) -> bool:
    op = get_producer(value)
    return op is not None and op.name in DENSE_CONSTANTS and not is_variable(op) and type_of(value).is_static


def is_fp16_weight_dequantize(op: ir.Operation) -> bool:
    """Whether the op only widens an fp16 constant."""
    return is_weight_dequantize(op) and type_of(op.operands[0]).dtype == "f16"


def is_weight_dequantize(op: ir.Operation) -> bool:
    """Whether the op only widens an fp16 or quantized constant."""
    return op.name == "tfl.dequantize" and is_dense_constant(op.operands[0])


def is_sparse(value: ir.Value) -> bool:
    op = get_producer(value)
    return op is not None and "pseudo_sparse" in op.name


def get_constant_data(value: ir.Value) -> Data | None:
    """The bytes of a dense constant, without reading them if they are in a file."""
    attribute = _get_value_attribute(value)
    return None if attribute is None else get_attribute_data(attribute)


def get_constant_array(value: ir.Value) -> Array | None:
    """The stored values of a dense constant, read-only. None for other values, and for dtypes that NumPy lacks."""
    if (attribute := _get_value_attribute(value)) is None:
        return None
    is_small = type_of(value).size_bytes <= _CACHE_LIMIT_BYTES
    return (_get_cached_array if is_small else _read_array)(attribute, value.type)


@cache_ir
def _get_cached_array(attribute: ir.Attribute, mlir_type: ir.Type) -> Array | None:
    return _read_array(attribute, mlir_type)


def _read_array(attribute: ir.Attribute, mlir_type: ir.Type) -> Array | None:
    tensor = from_mlir(mlir_type)
    if tensor.dtype not in NUMPY_DTYPES or len(data := get_attribute_data(attribute)) < tensor.size_bytes:
        return None
    return np.frombuffer(_get_buffer(data), NUMPY_DTYPES[tensor.dtype], tensor.elements or 0).reshape(
        tensor.shape or ()
    )


def get_constant_ints(value: ir.Value) -> list[int] | None:
    array = get_constant_array(value)
    return None if array is None or array.dtype.kind not in "iu" else array.ravel().tolist()


def dequantize_array(stored: Array, tensor: TensorType) -> Array:
    """The real numbers that a quantized tensor's stored values stand for, as f32."""
    quantization = tensor.quantization
    if quantization is None:
        return stored.astype(np.float32)
    shape = [-1 if axis == quantization.axis else 1 for axis in range(stored.ndim)]
    centered = stored.astype(np.int64) - np.reshape(quantization.zero_points, shape)
    return np.asarray(centered.astype(np.float32) * np.reshape(quantization.scales, shape).astype(np.float32))


def get_attribute_data(attribute: ir.Attribute) -> Data:
    """The inverse of `create_data_attribute`. It also reads attributes that were parsed from text."""
    if not isinstance(attribute, ir.DenseElementsAttr):
        table = _tables_by_context.get(get_address(attribute.context))
        if table and (data := table.get(get_address(attribute))) is not None:
            return data
    tensor = from_mlir(attribute.type)
    if isinstance(attribute, ir.DenseElementsAttr) and tensor.dtype in NUMPY_DTYPES:
        if tensor.dtype == "i1" and attribute.is_splat:  # LLVM 22's buffer reads past the one byte that it stores.
            return bytes([bool(from_attribute(attribute.get_splat_value()))]) * (tensor.elements or 0)
        return np.asarray(memoryview(attribute)).tobytes()
    return _parse_printed_data(attribute, tensor)


def _parse_printed_data(attribute: ir.Attribute, tensor: TensorType) -> bytes:
    """Data that the bindings give no other access to: parsed resources, and elements that NumPy lacks."""
    location = ir.Location.unknown(attribute.context)
    carrier_op = ir.Operation.create("tfl_opaque.data", attributes={"value": attribute}, loc=location, ip=False)
    text = carrier_op.get_asm()
    if resource := re.search(r'dialect_resources:.*?"0x[0-9A-F]{8}([0-9A-F]*)"', text, re.DOTALL):
        return bytes.fromhex(resource[1])
    literal = re.search(r"value = dense<(.*)> : tensor", text, re.DOTALL)
    if not literal:
        raise TacError(f"the constant {str(attribute)[:60]} has no data that TAC can read")
    count = tensor.elements or 0
    if tensor.dtype == STRING:
        quoted = re.findall(r'"(?:[^"\\]|\\.)*"', literal[1])
        strings = [ir.Attribute.parse(item, attribute.context).value_bytes for item in quoted]
        return _pack_strings(strings * count if len(strings) == 1 else strings)
    if literal[1].startswith('"0x'):
        elements = np.frombuffer(bytes.fromhex(literal[1][3:-1]), np.uint8)
    else:
        elements = _parse_elements(literal[1], tensor.dtype, attribute.context).view(np.uint8)
    bits = tensor.element_bits
    elements = np.resize(elements, count * max(bits // 8, 1))  # A splat prints one element.
    if bits < 8:
        fields = np.unpackbits(elements[:, None], axis=1, count=bits, bitorder="little")
        elements = np.packbits(fields.ravel(), bitorder="little")
    return elements.tobytes()


def _parse_elements(literal: str, dtype: str, context: ir.Context) -> Array:
    numbers = re.findall(r"[-+\w.]+", literal)
    if dtype == "bf16":
        wide = [int(n, 16) << 16 if "x" in n else int(np.float32(n).view(np.uint32)) for n in numbers]
        return ((np.array(wide, np.uint32) + 0x8000) >> 16).astype(np.uint16)
    readable = dtype[8:-1] if dtype.startswith("complex<") else "i8" if re.fullmatch(r"u?i[24]", dtype) else None
    if readable is None:
        raise TacError(f"cannot read a constant of {dtype} elements")
    flat = ir.Attribute.parse(f"dense<[{', '.join(numbers)}]> : tensor<{len(numbers)}x{readable}>", context)
    return np.array(memoryview(flat))


def _pack_strings(strings: list[bytes]) -> bytes:
    """TFLite's layout: the count, each string's offset, the end offset, then the text."""
    offsets = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
    return struct.pack(f"<{len(strings) + 2}i", len(strings), *offsets) + b"".join(strings)
