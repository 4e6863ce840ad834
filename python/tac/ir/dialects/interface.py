"""All that the passes need to know about a dialect."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from tac.ir.types import TensorType

_INTEGER_ELEMENT = re.compile(r"[su]?i\d+|index|!tosa\.shape<\d+>")


class InferenceType(StrEnum):
    FLOAT = "FLOAT"
    QUANTIZED_INT8 = "QUANTIZED_INT8"
    QUANTIZED_UINT8 = "QUANTIZED_UINT8"
    HYBRID = "HYBRID"
    INTEGER = "INTEGER"
    UNKNOWN = "UNKNOWN"

    @property
    def is_quantized(self) -> bool:
        return self in (InferenceType.QUANTIZED_INT8, InferenceType.QUANTIZED_UINT8)


class Work(NamedTuple):
    multiply_adds: int
    moved_bytes: int


class OpView(NamedTuple):
    """An op as plain values. `kind` has no dialect prefix, and `option(name, default)` reads an attribute."""

    kind: str
    operands: Sequence[TensorType]
    results: Sequence[TensorType]
    option: Callable[..., Any]
    body: Sequence[str] = ()
    """The names of the ops in its regions."""


def count_elements(tensor: TensorType) -> int:
    """A dynamic dimension counts as 1."""
    return abs(math.prod(tensor.shape or ()))


def count_bytes(tensor: TensorType) -> int:
    return (count_elements(tensor) * tensor.element_bits + 7) // 8


def count_spatial_positions(tensor: TensorType) -> int:
    """The elements of one channel, where channels come last."""
    return abs(math.prod((tensor.shape or ())[:-1]))


class Dialect:
    """Ops are listed without their prefix. The defaults are conservative, and serve dialects that TAC does not know."""

    prefixes: Collection[str] = ()
    constants: Collection[str] = ()
    """Ops that stand for a stored tensor and do no work."""
    terminators: Collection[str] = ()
    adapters: Collection[str] = ()
    """Ops that only change a tensor's shape or element type."""
    views: Collection[str] = ()
    """Ops that move no data."""
    partial_readers: Collection[str] = ()
    """Ops that read only as much as they write."""
    transcendentals: Collection[str] = ()
    int8_elements: Collection[str] = ("qi8",)
    uint8_elements: Collection[str] = ("qui8",)
    has_integer_inference_type = False
    """Whether ops on plain integers are `INTEGER`. Otherwise they are `FLOAT`, as in the original."""
    max_required_constant_bytes: float = math.inf
    """A constant operand up to this size may have to stay a constant, so outlining copies it."""

    def needs_constant_operand(self, tensor: TensorType) -> bool:
        return count_bytes(tensor) <= self.max_required_constant_bytes

    def has_side_effects(self, kind: str) -> bool:
        """`kind` has no dialect prefix. So has an op with no results, a buffer operand, or side effects in a region."""
        return True

    def is_control_flow(self, kind: str) -> bool:
        """Whether the op's regions hold ops to place, rather than the formula for one element."""
        return True

    def inference_type(self, operands: Sequence[TensorType]) -> InferenceType:
        elements = {tensor.element for tensor in operands}
        signed, unsigned = not elements.isdisjoint(self.int8_elements), not elements.isdisjoint(self.uint8_elements)
        if signed and unsigned:
            return InferenceType.UNKNOWN
        if not signed and not unsigned:
            is_integer = elements and all(_INTEGER_ELEMENT.fullmatch(element) for element in elements)
            return InferenceType.INTEGER if is_integer and self.has_integer_inference_type else InferenceType.FLOAT
        if "f32" in elements:
            return InferenceType.HYBRID
        return InferenceType.QUANTIZED_INT8 if signed else InferenceType.QUANTIZED_UINT8

    def work(self, op: OpView) -> Work:
        if op.kind in self.views or not op.operands or (op.body and self.is_control_flow(op.kind)):
            return Work(0, 0)
        written = sum(map(count_bytes, op.results))
        if op.kind in self.partial_readers:
            return Work(0, 2 * written)
        return Work(self.multiply_adds(op), written + sum(map(count_bytes, op.operands)))

    def multiply_adds(self, op: OpView) -> int:
        """Override this for convolutions and products. By default each element takes one step, or eight."""
        return max(map(count_elements, (op.operands[0], *op.results[:1]))) * (
            8 if op.kind in self.transcendentals else 1
        )
