"""A cost profile: ops as plain descriptions, each with its measured time on a device."""

from __future__ import annotations

from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.builder import get_op_attributes
from tac.ir.constants import get_constant_ints
from tac.ir.ops import get_op_name, get_producer, get_workload, is_constant
from tac.ir.types import type_of
from tac.support.documents import read_document, serialize_document
from tac.support.errors import TacError
from tac.support.files import PathLike

_FORMAT, _VERSION = "tac-cost-profile", 1
_MAX_LISTED_ELEMENTS = 8


@dataclass(frozen=True)
class OpDescription:
    """Ops with equal descriptions take equally long."""

    kind: str
    inputs: str
    """As in `f32[1,8] qi8=[4,8] none`, where `=` marks a constant. Short integer constants list their values."""
    outputs: str
    options: str
    multiply_adds: int
    moved_bytes: int


@dataclass(frozen=True)
class Measurement:
    op: OpDescription
    microseconds: float


@dataclass(frozen=True)
class Profile:
    devices: dict[str, list[Measurement]]
    sources: list[str]
    """The names of the models and files that it was made from."""

    def to_json(self) -> str:
        return serialize_document(self, _FORMAT, _VERSION)


def read_profile(path: PathLike) -> Profile:
    profile = read_document(path, Profile, _FORMAT, _VERSION)
    measured = [item for items in profile.devices.values() for item in items]
    if not measured or any(min(item.microseconds, item.op.multiply_adds, item.op.moved_bytes) < 0 for item in measured):
        raise TacError(
            f"{path}: the {_FORMAT} file is malformed: {'a value is negative' if measured else 'no op has a time'}"
        )
    return profile


def describe_op(op: ir.Operation) -> OpDescription:
    options = " ".join(
        f"{name}={value}" for name, value in sorted(get_op_attributes(op).items()) if _is_scalar_attribute(value)
    )
    inputs, outputs = (" ".join(map(describe_value, values)) for values in (op.operands, op.results))
    return OpDescription(get_op_name(op), inputs, outputs, options.replace(" : i32", ""), *get_workload(op))


def _is_scalar_attribute(attribute: ir.Attribute) -> bool:
    return isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.StringAttr)


def describe_value(value: ir.Value) -> str:
    tensor, producer = type_of(value), get_producer(value)
    if tensor.dtype == "none":
        return "none"
    marker = "=" if producer is not None and is_constant(producer) else ""
    if marker and tensor.element in ("i32", "i64") and (tensor.elements or 0) <= _MAX_LISTED_ELEMENTS:
        return f"{tensor.element}=({','.join(map(str, get_constant_ints(value) or ()))})"
    dimensions = "*" if tensor.shape is None else ",".join(map(str, tensor.shape)).replace("-1", "?")
    return f"{tensor.element}{marker}[{dimensions}]"
