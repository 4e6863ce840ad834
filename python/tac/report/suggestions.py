"""Suggestions for ops that fall back to the CPU or have a known defect. They branch on reason codes."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from tac.bindings import ir
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.graph import accesses_resource
from tac.ir.ops import get_op_name
from tac.ir.types import operand_types, result_types, shape_of, type_of
from tac.target.destination import Destination
from tac.target.legality import Reason, get_reason_code
from tac.tflite.interface_names import get_named_values

PINNED, OUT_OF_RANGE, AVOIDED_DEFECT, SHAPE_GUARD = "pinned", "fp16_range", "avoided_defect", "shape_guard"
"""The codes of reasons that come from TAC's passes rather than from a device."""

_DYNAMIC_SHAPE_CODES = ("dynamic_shape", "dynamic_result_shape")
_REPLACE_LAYER = "replace this layer in the source model"
_USE_STAGES = "use --stages, which runs the op on the CPU and the rest on the accelerator"


@dataclass
class Suggester:
    """Makes suggestions for the ops of one function."""

    function: ir.Operation
    destination: Destination
    has_indirect_fallbacks: bool
    """Whether legal ops run on the CPU because they are outside the delegated partitions."""

    def suggest_for_function(self, reason: str) -> str | None:
        is_data_dependent = isinstance(reason, Reason) and reason.values.get("is_data_dependent")
        is_resolvable = get_reason_code(reason) in _DYNAMIC_SHAPE_CODES and not is_data_dependent
        if is_resolvable and (suggestion := self._suggest_input_shapes()):
            return suggestion
        return _USE_STAGES if self.destination is Destination.RUNTIME else None

    def suggest_for_op(self, op: ir.Operation, reason: str, is_defect: bool) -> str | None:
        code, is_single_file = get_reason_code(reason), self.destination is Destination.RUNTIME
        if code == OUT_OF_RANGE:
            return "use --precision=f32 if the application enforces f32 on the accelerator"
        if code != AVOIDED_DEFECT and SKIP_ANNOTATION.get(op):
            return "unpin the op, so that TAC can rewrite and delegate it"
        if isinstance(reason, Reason) and (suggestion := self._suggest_interface_change(op, reason)):
            return suggestion
        is_static = all(
            tensor.is_static or tensor.dtype == "none" for tensor in (*operand_types(op), *result_types(op))
        )
        if not is_static and not accesses_resource(op) and (suggestion := self._suggest_input_shapes()):
            return suggestion  # Most legalization rules need static shapes.
        if accesses_resource(op) or get_op_name(op) == "tfl.call_once":
            return "use --explicit-state, which turns variables into inputs and outputs"
        if is_defect and is_single_file:
            return _USE_STAGES
        if get_op_name(op) == "tfl.custom":
            return "export the model without this custom op, and run the op in the application"
        if is_single_file and self.has_indirect_fallbacks:
            return f"{_REPLACE_LAYER}, or use --stages to delegate the ops around it"
        return _REPLACE_LAYER

    def _suggest_interface_change(self, op: ir.Operation, reason: Reason) -> str | None:
        """For a reason that concerns the type of a model input or output."""
        boundary = [value for value in (*op.operands, *op.results) if value in self._boundary_names]
        if reason.code == "element_type" and reason.values.get("element") == "i64":
            if values := [value for value in boundary if type_of(value).element == "i64"]:
                return f"use --narrow-io, which makes {self._boundary_names[values[0]]} int32"
        elif reason.code == "max_rank":
            limit = reason.values["limit"]
            if values := [value for value in boundary if type_of(value).rank > limit]:
                label, shape = self._boundary_names[values[0]], list(shape_of(values[0]))
                return f"export the model with {label} at rank {limit} or less; its shape is {shape}"
        return None

    def _suggest_input_shapes(self) -> str | None:
        flags = [
            "--input-shape " + shlex.quote(f"{name}={','.join(str(max(size, 1)) for size in shape_of(value))}")
            for value, name in self._get_names("inputs").items()
            if type_of(value).rank and not type_of(value).is_static
        ]
        return f"fix the dynamic dimensions, as in {' '.join(flags)}" if flags else None

    @cached_property
    def _boundary_names(self) -> dict[ir.Value, str]:
        inputs = {value: f"the input '{name}'" for value, name in self._get_names("inputs").items()}
        return {value: f"the output '{name}'" for value, name in self._get_names("outputs").items()} | inputs

    def _get_names(self, side: Literal["inputs", "outputs"]) -> dict[ir.Value, str]:
        names: dict[ir.Value, str] = {}
        for name, value in get_named_values(self.function, side):
            if name:
                names.setdefault(value, name)
        return names
