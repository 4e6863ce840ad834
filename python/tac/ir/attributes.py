"""The `tac` attributes: typed accessors, and their verifier."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from tac.bindings import cache_ir, ir
from tac.ir.dialects import InferenceType
from tac.ir.ops import from_attribute, get_inference_type, get_nested_ops, to_attribute
from tac.support.errors import TacError

CPU = "CPU"


class Target(NamedTuple):
    device: str
    inference_type: InferenceType

    def __str__(self) -> str:
        return f"{self.device}_{self.inference_type}"


_Value = TypeVar("_Value")


@dataclass(frozen=True)
class AttributeAccessor(Generic[_Value]):
    """One `tac` attribute, read and written as a Python value."""

    name: str
    expected: str
    _is_valid: Callable[[Any], bool]
    _read: Callable[[Any], _Value | None]
    _only_on: tuple[str, ...] = ()

    def get(self, op: ir.Operation) -> _Value | None:
        attribute = op.attributes.get(self.name)
        if attribute is None:
            return None
        value = from_attribute(attribute)
        if not self._is_valid(value):
            raise TacError(f"'{self.name}' must be {self.expected}, not {attribute}", op.location)
        return self._read(value)

    def set(self, op: ir.Operation, value: _Value) -> None:
        context = op.context
        stored = ir.UnitAttr.get(context) if value is True else to_attribute(value, context)
        op.attributes[self.name] = stored

    def remove(self, op: ir.Operation) -> None:
        if self.name in op.attributes:
            del op.attributes[self.name]

    def verify(self, op: ir.Operation) -> None:
        self.get(op)
        if self._only_on and op.name not in self._only_on:
            raise TacError(f"'{self.name}' belongs on {' or '.join(self._only_on)}, not on {op.name}", op.location)


def _is_string(value: Any) -> bool:
    return isinstance(value, str)


def _is_cost(value: Any) -> bool:
    return isinstance(value, float) and not math.isnan(value)


DEVICE: AttributeAccessor[str] = AttributeAccessor(
    "tac.device", "a string", _is_string, lambda name: name.upper() or None
)
INFERENCE_TYPE: AttributeAccessor[InferenceType] = AttributeAccessor(
    "tac.inference_type",
    "a string",
    _is_string,
    lambda name: InferenceType.__members__.get(name, InferenceType.UNKNOWN),
)
INTERFACE_NAME: AttributeAccessor[str] = AttributeAccessor(
    "tac.interface_name", "a string", _is_string, str, ("func.func", "func.call")
)
COST: AttributeAccessor[float] = AttributeAccessor("tac.cost", "a float", _is_cost, float)
TARGETS: AttributeAccessor[tuple[str, ...]] = AttributeAccessor(
    "tac.targets",
    "a non-empty array of device names",
    lambda names: isinstance(names, tuple) and bool(names) and all(_is_string(name) and name for name in names),
    lambda names: tuple(dict.fromkeys(name.upper() for name in names)),
    ("func.func",),
)
SKIP_ANNOTATION: AttributeAccessor[bool] = AttributeAccessor(
    "tac.skip_target_annotation", "a unit attribute", lambda flag: isinstance(flag, ir.UnitAttr), lambda _: True
)
NATIVE_DECOMPOSITION: AttributeAccessor[bool] = AttributeAccessor(
    "tac.native_decomposition", "a unit attribute", lambda flag: isinstance(flag, ir.UnitAttr), lambda _: True
)
"""Marks a function that does not run on the accelerator, which has its own kernel for the composites that use it."""
FINGERPRINT: AttributeAccessor[str] = AttributeAccessor("tac.custom_options_fingerprint", "a string", _is_string, str)
COMPILER_VERSION: AttributeAccessor[str] = AttributeAccessor(
    "tac.delegate_compiler_version", "a string", _is_string, str
)
REGION: AttributeAccessor[int] = AttributeAccessor("tac.region", "an integer", lambda number: type(number) is int, int)
"""Shared by the ops of one function that a multi-op rule rewrites together."""
TRIP_COUNT: AttributeAccessor[int] = AttributeAccessor(
    "tac.trip_count", "a non-negative integer", lambda count: type(count) is int and count >= 0, int
)
VALUE_DEVICES: AttributeAccessor[tuple[str, ...]] = AttributeAccessor(
    "tac.value_devices",
    "an array of device names",
    lambda names: isinstance(names, tuple) and all(map(_is_string, names)),
    lambda names: tuple(name.upper() for name in names),
)
"""The device of each argument and result of a private function, or of each variable of a loop or a branch."""
STEP: AttributeAccessor[int] = AttributeAccessor("tac.step", "an integer", lambda number: type(number) is int, int)
AFTER: AttributeAccessor[tuple[int, ...]] = AttributeAccessor(
    "tac.after",
    "an array of integers",
    lambda steps: isinstance(steps, tuple) and all(type(n) is int for n in steps),
    tuple,
)
"""The `tac.step` numbers of the ops that the runtime must run before this one, though it uses nothing of theirs."""
PER_DEVICE_COSTS: AttributeAccessor[dict[str, float]] = AttributeAccessor(
    "per_device_costs",
    "a dictionary of floats",
    lambda costs: isinstance(costs, dict) and all(map(_is_cost, costs.values())),
    dict,
)

_ACCESSORS: dict[str, AttributeAccessor[Any]] = {
    accessor.name: accessor
    for accessor in (
        DEVICE,
        INFERENCE_TYPE,
        INTERFACE_NAME,
        COST,
        TARGETS,
        SKIP_ANNOTATION,
        NATIVE_DECOMPOSITION,
        FINGERPRINT,
        COMPILER_VERSION,
        REGION,
        TRIP_COUNT,
        VALUE_DEVICES,
        STEP,
        AFTER,
    )
}


@cache
def is_annotation(attribute_name: str) -> bool:
    return attribute_name.startswith("tac.") or attribute_name == PER_DEVICE_COSTS.name


def get_target(op: ir.Operation) -> Target | None:
    device = DEVICE.get(op)
    inference_type = INFERENCE_TYPE.get(op) if device else None
    return Target(device, inference_type) if device and inference_type else None


def annotate_device(op: ir.Operation, device: str) -> None:
    attributes = op.attributes
    attributes[DEVICE.name], attributes[INFERENCE_TYPE.name] = _create_annotations(
        device, get_inference_type(op), op.context
    )


@cache_ir
def _create_annotations(
    device: str, inference_type: InferenceType, context: ir.Context
) -> tuple[ir.Attribute, ir.Attribute]:
    return to_attribute(device, context), to_attribute(inference_type, context)


def set_target(op: ir.Operation, target: Target) -> None:
    DEVICE.set(op, target.device)
    INFERENCE_TYPE.set(op, target.inference_type)


def find_attribute_errors(root: ir.Operation) -> Iterator[TacError]:
    """What is wrong with the `tac` attributes on and inside `root`, each error at its op's location."""
    for op in (root.operation, *get_nested_ops(root)):
        for name in op.attributes:
            if name in _ACCESSORS:
                try:
                    _ACCESSORS[name].verify(op)
                except TacError as error:
                    yield error
            elif name.startswith("tac."):
                yield TacError(f"unknown attribute '{name}'", op.location)
