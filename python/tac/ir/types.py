"""Tensor types as plain Python values."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from tac.bindings import cache_ir, ir

DYNAMIC = -1
FLOAT_DTYPES = frozenset({"f16", "bf16", "f32", "f64"})

_MANY_SCALES = 64
_QUANTIZED_ELEMENT = re.compile(r"!(?:quant|tfl_opaque)\.uniform<([iu])(\d+)(.*)>", re.DOTALL)
_SCALES = re.compile(r"(?:<[^>]*>)?:\w+(?::(\d+))?, ?\{?([^{}]*)\}?")
_BIT_WIDTH = re.compile(r"(complex<)?(?:[su]?i|b?f)(\d+)")


@dataclass(frozen=True)
class Quantization:
    """How stored integers map to real numbers.

    It is held as MLIR's text (`:f32, 0.5:-3`) and parsed on demand, since most code only passes it along.
    Schemes with no scale per tensor or per axis (blockwise, custom) have no `scales`.
    """

    text: str = ""

    @classmethod
    def of(cls, scales: Sequence[float], zero_points: Sequence[int], axis: int | None = None) -> Quantization:
        if len(scales) < _MANY_SCALES:
            numbers = [f"{scale:.17e}" for scale in scales]
        else:  # The bits of each double, which are far quicker than decimals to write and for MLIR to parse.
            numbers = ("0x" + struct.pack(f">{len(scales)}d", *scales).hex(" ", 8).replace(" ", " 0x")).split()
        if any(zero_points):
            numbers = [
                f"{number}:{point}" if point else number for number, point in zip(numbers, zero_points, strict=True)
            ]
        pairs = ",".join(numbers)
        return cls(f":f32, {pairs}" if axis is None else f":f32:{axis}, {{{pairs}}}")

    def on_axis(self, axis: int) -> Quantization:
        """The same per-axis scales, along another axis."""
        return Quantization(re.sub(r":\d+, ?\{", f":{axis}, {{", self.text, count=1))

    def sliced(self, kept: slice) -> Quantization:
        """The per-axis scales of part of the axis."""
        return Quantization.of(self.scales[kept], self.zero_points[kept], self.axis)

    @cached_property
    def _parts(self) -> tuple[tuple[float, ...], tuple[int, ...], int | None]:
        match = _SCALES.fullmatch(self.text)
        if not match:
            return (), (), None
        pairs = [pair.partition(":") for pair in match[2].split(",")]
        scales = tuple(_parse_scale(scale) for scale, _, _ in pairs)
        return scales, tuple(int(point or 0) for _, _, point in pairs), int(match[1]) if match[1] else None

    @property
    def scales(self) -> tuple[float, ...]:
        return self._parts[0]

    @property
    def zero_points(self) -> tuple[int, ...]:
        return self._parts[1]

    @property
    def axis(self) -> int | None:
        return self._parts[2]

    @property
    def is_per_tensor(self) -> bool:
        return "{" not in self.text and bool(self.text)


def _parse_scale(text: str) -> float:
    return struct.unpack(">d", bytes.fromhex(text.partition("x")[2]))[0] if "x" in text else float(text)


@cache
def _get_bit_width(dtype: str) -> int:
    match = _BIT_WIDTH.match(dtype)
    if not match:
        return 0
    return 8 if dtype == "i1" else int(match[2]) * (2 if match[1] else 1)


class TensorType(NamedTuple):
    """`shape` is None when unranked, and holds DYNAMIC for an unknown dimension.

    `dtype` is MLIR's name for the stored element: "f32", "i8", "ui8", "i1". An absent operand has "none".
    """

    shape: tuple[int, ...] | None
    dtype: str
    quantization: Quantization | None = None

    @property
    def element(self) -> str:
        """The dtype, with a "q" in front when quantized: "f32", "i8", "qi8", "qui8"."""
        return f"q{self.dtype}" if self.quantization else self.dtype

    @property
    def rank(self) -> int:
        """0 when unranked."""
        return len(self.shape or ())

    @property
    def is_static(self) -> bool:
        return self.shape is not None and DYNAMIC not in self.shape

    @property
    def elements(self) -> int | None:
        return math.prod(self.shape) if self.shape is not None and DYNAMIC not in self.shape else None

    @property
    def element_bits(self) -> int:
        """0 for elements of no fixed width: strings, resources, variants."""
        return _get_bit_width(self.dtype)

    @property
    def size_bytes(self) -> int:
        """0 unless static."""
        return ((self.elements or 0) * self.element_bits + 7) // 8

    def fits(self, other: TensorType) -> bool:
        """Whether one tensor could have both types."""
        if self[1:] != other[1:] or self.shape is None or other.shape is None:
            return self[1:] == other[1:]
        dimensions = zip(self.shape, other.shape, strict=False)
        return self.rank == other.rank and all(left == right or DYNAMIC in (left, right) for left, right in dimensions)

    def with_shape(self, shape: Iterable[int]) -> TensorType:
        return TensorType(tuple(map(int, shape)), self.dtype, self.quantization)

    def with_dtype(self, dtype: str) -> TensorType:
        """The same shape, unquantized."""
        return TensorType(self.shape, dtype)


NONE = TensorType(None, "none")


def format_shape(shape: Iterable[int]) -> str:
    return "[" + ",".join("?" if dimension == DYNAMIC else str(dimension) for dimension in shape) + "]"


def type_of(value: ir.Value) -> TensorType:
    return getattr(value, "tensor", None) or from_mlir(value.type)  # A record has the field.


def shape_of(value: ir.Value) -> tuple[int, ...]:
    """Empty when unranked."""
    return type_of(value).shape or ()


def operand_types(op: ir.Operation) -> list[TensorType]:
    return list(map(type_of, op.operands))


def result_types(op: ir.Operation) -> list[TensorType]:
    return list(map(type_of, op.results))


@cache_ir
def from_mlir(mlir_type: ir.Type) -> TensorType:
    if not isinstance(mlir_type, ir.RankedTensorType | ir.UnrankedTensorType | ir.MemRefType):
        return TensorType(None, str(mlir_type))
    shape = tuple(max(size, DYNAMIC) for size in mlir_type.shape) if mlir_type.has_rank else None
    return TensorType(shape, *_element_from_mlir(mlir_type.element_type))


@cache_ir
def _element_from_mlir(element_type: ir.Type) -> tuple[str, Quantization | None]:
    if known := _get_per_axis_types().get(element_type):
        return known
    text = str(element_type)
    if match := _QUANTIZED_ELEMENT.fullmatch(text):
        return ("ui" if match[1] == "u" else "i") + match[2], Quantization(match[3])
    return text, None


@cache_ir
def to_mlir(tensor: TensorType, context: ir.Context) -> ir.Type:
    if tensor == NONE:
        return ir.NoneType.get(context)
    element_type = _element_to_mlir(tensor.dtype, tensor.quantization, context)
    location = ir.Location.unknown(context)
    if tensor.shape is None:
        return ir.UnrankedTensorType.get(element_type, loc=location)
    unknown = ir.ShapedType.get_dynamic_size()
    return ir.RankedTensorType.get([unknown if n == DYNAMIC else n for n in tensor.shape], element_type, loc=location)


@cache_ir
def _element_to_mlir(dtype: str, quantization: Quantization | None, context: ir.Context) -> ir.Type:
    if quantization is None:
        return ir.Type.parse(dtype, context)
    body = dtype.replace("ui", "u") + quantization.text
    try:
        element_type = ir.Type.parse(f"!quant.uniform<{body}>", context)
    except ir.MLIRError:  # The quant dialect has no int64 storage, zero scale or blockwise scheme. Models do.
        return ir.Type.parse(f"!tfl_opaque.uniform<{body}>", context)
    if "{0x" in body:
        _get_per_axis_types().setdefault(element_type, (dtype, quantization))
    return element_type


@cache_ir
def _get_per_axis_types() -> dict[ir.Type, tuple[str, Quantization]]:
    """What the types with many scales were made from. MLIR takes 5 us to print each scale."""
    return {}
