"""Tensor records to and from tensor types."""

from __future__ import annotations

import math
import re
from functools import lru_cache

from tac.bindings import ir
from tac.ir.constants import STRING
from tac.ir.types import DYNAMIC, Quantization, TensorType
from tac.support.errors import TacError
from tac.tflite.decode import MalformedFileError
from tac.tflite.schema import Record, get_enum_names, get_enum_values, get_table

_DTYPES = {
    "BFLOAT16": "bf16",
    "BOOL": "i1",
    "COMPLEX64": "complex<f32>",
    "COMPLEX128": "complex<f64>",
    "FLOAT8_E4M3FN": "f8E4M3FN",
    "FLOAT8_E5M2": "f8E5M2",
    "RESOURCE": "!tf_type.resource",
    "STRING": STRING,
    "VARIANT": "!tf_type.variant",
    **{f"FLOAT{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"INT{bits}": f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)},
    **{f"UINT{bits}": f"ui{bits}" for bits in (4, 8, 16, 32, 64)},
}
_DTYPES_BY_CODE = {code: _DTYPES[name] for code, name in get_enum_names("TensorType").items() if name in _DTYPES}
_CODES_BY_DTYPE = {dtype: code for code, dtype in _DTYPES_BY_CODE.items()}
_UNKNOWN_DTYPE = "!tfl_opaque.type_"
_MAX_ELEMENTS = 2**48
MAX_RANK = 64


def code_to_dtype(code: int) -> str:
    return _DTYPES_BY_CODE.get(code) or f"{_UNKNOWN_DTYPE}{code % 256}"


def dtype_to_code(dtype: str) -> int:
    if dtype.startswith(_UNKNOWN_DTYPE):
        return (int(dtype.removeprefix(_UNKNOWN_DTYPE)) + 128) % 256 - 128
    code = _CODES_BY_DTYPE.get(dtype.partition("<")[0] if dtype.startswith("!") else dtype)
    if code is None:
        raise TacError(f"a .tflite file cannot hold {dtype} tensors")
    return code


def read_type(tensor: Record, *, is_computed: bool) -> TensorType:
    """Old converters leave the shape of a computed tensor empty when they do not know it."""
    is_ranked = bool(tensor["shape"] or not is_computed or tensor["has_rank"])
    unquantized = _read_unquantized_type(
        tensor["type"], tuple(tensor["shape"]) if is_ranked else None, tuple(tensor["shape_signature"])
    )
    quantization = _read_quantization(tensor["quantization"], unquantized.dtype, unquantized.shape or ())
    return unquantized._replace(quantization=quantization) if quantization else unquantized


@lru_cache(maxsize=1024)
def _read_unquantized_type(code: int, shape: tuple[int, ...] | None, signature: tuple[int, ...]) -> TensorType:
    if shape is None:
        return TensorType(None, code_to_dtype(code))
    if DYNAMIC in signature and len(signature) == len(shape):
        shape = tuple(
            DYNAMIC if declared < 0 else dimension_size
            for dimension_size, declared in zip(shape, signature, strict=True)
        )
    if len(shape) > MAX_RANK:
        raise TacError(f"a tensor has rank {len(shape)}, and the limit is {MAX_RANK}")
    shape = tuple(max(dimension_size, DYNAMIC) for dimension_size in shape)
    if math.prod(dimension_size for dimension_size in shape if dimension_size > 0) > _MAX_ELEMENTS:
        raise MalformedFileError(f"a tensor has the impossible shape {list(shape)}")
    return TensorType(shape, code_to_dtype(code))


def _read_quantization(record: Record | None, dtype: str, shape: tuple[int, ...]) -> Quantization | None:
    if not record or not dtype.startswith(("i", "ui")) or dtype == "i1":
        return None
    if record["details_type"]:
        return Quantization()
    scales, zero_points = record["scale"], record["zero_point"]
    if not scales:
        return None
    if len(zero_points) != len(scales):
        zero_points = (zero_points[0] if zero_points else 0,) * len(scales)
    if len(scales) == 1:
        return Quantization.of(scales, zero_points)
    # Some converters give a bias the axis of its weights.
    return Quantization.of(scales, zero_points, 0 if len(shape) == 1 else record["quantized_dimension"])


def write_type(tensor: TensorType, name: bytes, buffer: int) -> Record:
    shape = tensor.shape or ()
    record = get_table("Tensor")(
        shape=tuple(1 if dimension_size == DYNAMIC else dimension_size for dimension_size in shape),
        type=dtype_to_code(tensor.dtype),
        buffer=buffer,
        name=name,
        has_rank=tensor.shape is not None,
    )
    if DYNAMIC in shape:
        record["shape_signature"] = shape
    if (quantization := tensor.quantization) and quantization.scales:
        record["quantization"] = get_table("QuantizationParameters")(
            scale=quantization.scales, zero_point=quantization.zero_points, quantized_dimension=quantization.axis or 0
        )
    return record


def read_sparsity(sparsity: Record, context: ir.Context) -> ir.Attribute:
    def read_values(vector: Record | None) -> list[int]:
        return list(vector.get("values", ())) if vector else []

    dimensions = ", ".join(
        f"<format = {'SPARSE_CSR' if item['format'] else 'DENSE'}, dense_size = {item['dense_size']}, "
        f"segments = {read_values(item['array_segments'])}, indices = {read_values(item['array_indices'])}>"
        for item in sparsity["dim_metadata"]
    )
    return ir.Attribute.parse(
        f"#tfl.sparsity_parameter<traversal_order = {list(sparsity['traversal_order'])}, "
        f"block_map = {list(sparsity['block_map'])}, dim_metadata = {dimensions}>",
        context,
    )


def write_sparsity(attribute: ir.Attribute) -> Record:
    text = str(attribute)
    order, block_map, *vectors = [
        tuple(map(int, re.findall(r"-?\d+", item))) for item in re.findall(r"\[(.*?)\]", text)
    ]
    vector_type = get_enum_values("SparseIndexVector")["Int32Vector"]
    dimensions = []
    headers = re.findall(r"format = +(\w+), dense_size = (\d+)", text)
    for (layout, dimension_size), segments, indices in zip(headers, vectors[::2], vectors[1::2], strict=True):
        dimension = get_table("DimensionMetadata")(
            format=get_enum_values("DimensionType")[layout], dense_size=int(dimension_size)
        )
        if layout != "DENSE":
            for name, values in (("array_segments", segments), ("array_indices", indices)):
                dimension |= {f"{name}_type": vector_type, name: get_table("Int32Vector")(values=values)}
        dimensions.append(dimension)
    return get_table("SparsityParameters")(traversal_order=order, block_map=block_map, dim_metadata=tuple(dimensions))
