"""plan.json: which stage runs where, in what order, on which tensors. Tensors are known by keys such as `t12`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from tac.support.documents import read_document, serialize_document
from tac.support.errors import TacError

FILE_NAME = "plan.json"
_FORMAT, _VERSION = "tac-plan", 1


@dataclass(frozen=True)
class Stage:
    file: str
    device: str
    inputs: list[str]
    """In the order of the file's inputs, which its signature also has as names."""
    outputs: list[str]


@dataclass(frozen=True)
class Input:
    tensor: str
    dtype: str
    shape: list[int] | None
    """With -1 for a dynamic size."""


@dataclass(frozen=True)
class Program:
    inputs: dict[str, Input]
    stages: list[Stage]
    outputs: dict[str, str]
    state_updates: dict[str, str]
    """Tensors that persist from call to call, each with the one that is its next value."""


@dataclass(frozen=True)
class Plan:
    signatures: dict[str, Program]
    initializers: list[Program]
    """To run once, before any signature."""
    cost: float
    costs_are_measured: bool
    is_optimal: bool

    def to_json(self) -> str:
        return serialize_document(self, _FORMAT, _VERSION)

    def stages(self) -> list[Stage]:
        return [stage for program in (*self.initializers, *self.signatures.values()) for stage in program.stages]


def read_plan(directory: Path) -> Plan:
    plan = read_document(directory / FILE_NAME, Plan, _FORMAT, _VERSION)
    if problem := _find_plan_error(plan):
        raise TacError(f"{directory / FILE_NAME}: the {_FORMAT} file is malformed: {problem}")
    return plan


def _find_plan_error(plan: Plan) -> str | None:
    if not plan.signatures:
        return "there is no signature"
    if invalid_names := [
        stage.file for stage in plan.stages() if not re.fullmatch(r"\w[\w.-]{0,100}\.tflite", stage.file)
    ]:
        return f"'{invalid_names[0][:100]}' is not the name of a .tflite file in the same directory"
    programs = [*plan.initializers, *plan.signatures.values()]
    state = {key for program in programs for key in program.state_updates}
    for program in programs:
        defined = state | {item.tensor for item in program.inputs.values()}
        steps = [(stage.inputs, stage.outputs) for stage in program.stages]
        for inputs, outputs in (*steps, ([*program.outputs.values(), *program.state_updates.values()], [])):
            if missing := [key for key in inputs if key not in defined]:
                return f"nothing computes the tensor '{missing[0][:100]}' before it is used"
            defined.update(outputs)
    return None
