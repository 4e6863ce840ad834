"""The view of an op that legality checks receive, and the cache key that it is derived from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from tac.bindings import ir
from tac.ir.constants import get_constant_array, get_constant_ints
from tac.ir.dialects import CONSTANTS
from tac.ir.ops import from_attribute, get_producer, is_variable
from tac.ir.records import get_signature, is_weight_type
from tac.ir.types import TensorType, operand_types, result_types, type_of
from tac.rewriter.limits import TargetLimits
from tac.support.arrays import Array
from tac.target.legality import Hazard, Unsupported

_WEIGHT_DECODERS = ("tfl.dequantize", "tfl.densify")

_ConstantKey: TypeAlias = tuple[str, object | None]
"""The producer's op name, and its signature if the key includes the constant's data."""
OpKey: TypeAlias = tuple[
    object,  # The op's signature.
    tuple[_ConstantKey | None, ...],  # For each operand; None if it is not constant.
    tuple[int, ...],  # For each operand, the index of the first operand with the same value; empty if all differ.
]


def compute_op_key(op: ir.Operation, decodes_weights: Callable[[ir.Operation], bool]) -> OpKey:
    """The result of a `dequantize` or `densify` for which `decodes_weights` is true counts as a constant."""
    values = list(op.operands)
    first_indices: dict[ir.Value, int] = {}
    has_repeats = len(values) > 1 and len(set(values)) < len(values)
    return (
        get_signature(op),
        tuple([_compute_constant_key(value, decodes_weights) for value in values]),
        tuple([first_indices.setdefault(value, index) for index, value in enumerate(values)]) if has_repeats else (),
    )


def _compute_constant_key(value: ir.Value, decodes_weights: Callable[[ir.Operation], bool]) -> _ConstantKey | None:
    if (producer := get_producer(value)) is None:
        return None
    name = producer.name
    if name not in CONSTANTS:
        return (name, None) if name in _WEIGHT_DECODERS and decodes_weights(producer) else None
    if is_variable(producer):
        return None
    # Each layer has its own weights, so a key with their data would never repeat.
    return name, None if is_weight_type(type_of(value)) else get_signature(producer)


class OpInfo:
    """An op as a delegate sees it.

    Each field is derived from the op's key. A check can read anything else only through `op`, which clears
    `is_cacheable`, so a cached result never depends on something that the key omits.
    """

    def __init__(self, op: ir.Operation, key: OpKey, name: str, device: str, limits: TargetLimits) -> None:
        _, self._constants, first_indices = key
        self._op = op
        self._attributes = dict(op.attributes.items())
        self.name = name
        """The op name, without the "tfl." prefix."""
        self.device = device
        self.limits = limits
        self.operands = operand_types(op)
        self.results = result_types(op)
        self.is_runtime = [constant is None for constant in self._constants]
        """For each operand. False for constants and for absent optional operands."""
        self.first_indices = first_indices or tuple(range(len(self.operands)))
        """For each operand, the index of the first operand with the same value."""
        self.is_cacheable = True

    @property
    def op(self) -> ir.Operation:
        """The op itself, for checks on its producers or users. Reading it disables caching of this result."""
        self.is_cacheable = False
        return self._op

    @property
    def input(self) -> TensorType:
        return self.operands[0]

    @property
    def result(self) -> TensorType:
        return self.results[0]

    @property
    def runtime_operands(self) -> dict[int, TensorType]:
        """The types of the non-constant operands, by index."""
        return {index: tensor for index, tensor in enumerate(self.operands) if self.is_runtime[index]}

    def get_shape(self, index: int) -> tuple[int, ...]:
        return self.operands[index].shape or ()

    def has_operand(self, index: int) -> bool:
        return index < len(self.operands) and self.operands[index].dtype != "none"

    def is_sparse(self, index: int) -> bool:
        constant = self._constants[index]
        return constant is not None and "pseudo_sparse" in constant[0]

    def get_attribute(self, name: str, default: Any = None) -> Any:
        return from_attribute(self._attributes[name]) if name in self._attributes else default

    def get_constant(self, index: int) -> Array | None:
        """The stored values of operand `index`, or None unless it is a dense constant."""
        return None if self.is_runtime[index] else get_constant_array(self._get_constant_operand(index))

    def get_ints(self, index: int) -> list[int]:
        """The values of operand `index`, or an empty list unless it is an integer constant."""
        return [] if self.is_runtime[index] else get_constant_ints(self._get_constant_operand(index)) or []

    def _get_constant_operand(self, index: int) -> ir.Value:
        constant = self._constants[index]
        is_in_key = constant is not None and constant[1] is not None
        return (self._op if is_in_key else self.op).operands[index]

    def reject(self, code: str, template: str, **values: Any) -> Unsupported:
        """An unsupported reason. `template` may use `{op}` and `{device}` as well as `values`."""
        return Unsupported(template, code, op=self.name, device=self.device, **values)

    def report_defect(self, code: str, template: str, **values: Any) -> Hazard:
        """A known defect. `template` may use `{op}` and `{device}` as well as `values`."""
        return Hazard(template, code, op=self.name, device=self.device, **values)
