"""The `tac-explicit-state` pass."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tac.analysis.evaluation import evaluate_op
from tac.bindings import ir
from tac.ir.cleanup import remove_dead_ops
from tac.ir.constants import get_constant_array
from tac.ir.functions import copy_constant, get_entry_block, get_symbol_name, make_unique_name
from tac.ir.ops import (
    get_attribute,
    get_block_ops,
    get_nested_ops,
    get_op_name,
    get_producer,
    has_side_effects,
    to_attribute,
)
from tac.ir.types import type_of
from tac.ir.variables import ASSIGN, READ, Variable, get_variable
from tac.passes.base import Pass
from tac.rewrites.folding import find_constant_sources
from tac.rewrites.variable_accesses import (
    LiftedVariables,
    find_initializers,
    find_unliftable_access,
    lift_variables,
    remove_initializer_calls,
)
from tac.rewrites.variable_tensors import find_variable_tensors
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.tflite.explicit_state import ExplicitState, write_explicit_state
from tac.tflite.lowering import lower_module
from tac.tflite.model import SIGNATURES
from tac.tflite.signatures import get_declared_signatures, get_entry_points, get_interface_tensor_names

_FAILURE = "cannot make the state explicit"


@dataclass(frozen=True)
class MakeStateExplicit(Pass):
    """Turn resource variables into the inputs NAME_in and the outputs NAME_out."""

    argument = "explicit-state"

    def run(self, root: ir.Operation) -> None:
        lower_module(root)
        entry_points = get_entry_points(root)
        entries = list({get_symbol_name(entry.function): entry.function for entry in entry_points}.values())
        initializers = find_initializers(root, entries)
        if tensors := find_variable_tensors(root):
            raise TacError(f"{_FAILURE}: the model has a variable tensor", tensors[0].location)
        if not any(map(get_variable, get_nested_ops(root))):
            return
        if (op := find_unliftable_access(root, [*entries, *initializers])) is not None:
            raise TacError(
                f"{_FAILURE}: {get_op_name(op)} uses a resource that is not a variable, or is in a loop or a branch",
                op.location,
            )
        initial_values = _find_initial_values(initializers)
        carried, written = _find_carried_variables(entries, initial_values)
        taken = {name for entry in entry_points for name in (*entry.inputs, *entry.outputs)}
        for function in entries:
            taken.update(*(get_interface_tensor_names(function, side, None) for side in ("inputs", "outputs")))
        states = {
            variable: _create_state(variable, initial_values[variable], taken)
            for variable in carried
            if variable in written
        }
        remove_initializer_calls(entries)
        signatures = [dict(signature) for signature in get_declared_signatures(root)]
        for function in entries:
            start = ir.InsertionPoint.at_block_begin(get_entry_block(function))
            constants = {item: copy_constant(initial_values[item], start) for item in carried if item not in written}
            names = {side: get_interface_tensor_names(function, side, None) for side in ("inputs", "outputs")}
            _name_state(function, lift_variables(function, constants, set(states)), states, names, signatures)
            remove_dead_ops(function)
        for initializer in initializers:
            if initializer not in entries:
                initializer.erase()
        if states:
            write_explicit_state(root, list(states.values()))
        if states and signatures:
            for signature in signatures:
                signature["function"] = ir.FlatSymbolRefAttr.get(signature["function"], root.context)
            root.attributes[SIGNATURES] = to_attribute(signatures, root.context)


def _find_initial_values(initializers: Sequence[ir.Operation]) -> dict[Variable, ir.Value]:
    values = {}
    for op in [op for function in initializers for op in get_block_ops(get_entry_block(function))[:-1]]:
        variable = get_variable(op)
        if variable and get_op_name(op) == ASSIGN:
            if find_constant_sources(op.operands[1]) is None:
                raise TacError(f"{_FAILURE}: the initial value of '{variable.name}' is not constant", op.location)
            values[variable] = op.operands[1]
        elif not variable and has_side_effects(op):
            raise TacError(f"{_FAILURE}: {get_op_name(op)} in an initializer has side effects", op.location)
    return values


def _find_carried_variables(
    entries: Sequence[ir.Operation], initial_values: dict[Variable, ir.Value]
) -> tuple[list[Variable], set[Variable]]:
    """The variables that some entry reads before it writes them, and those that some entry writes."""
    carried: dict[Variable, None] = {}
    writes = (op for function in entries for op in get_nested_ops(function) if get_op_name(op) == ASSIGN)
    written = {variable for op in writes if (variable := get_variable(op))}
    types = {variable: type_of(value) for variable, value in initial_values.items()}
    for function in entries:
        written_here = set()
        current_types = {variable: tensor for variable, tensor in types.items() if variable not in written}
        for op in get_block_ops(get_entry_block(function)):
            if get_op_name(op) not in (ASSIGN, READ) or (variable := get_variable(op)) is None:
                continue
            tensor = type_of(op.result if get_op_name(op) == READ else op.operands[1])
            # LiteRT copies a variable's bytes, so the quantization parameters of an initial value do not matter.
            if (expected := types.setdefault(variable, tensor))[:2] != tensor[:2]:
                raise TacError(
                    f"{_FAILURE}: '{variable.name}' has the types {expected.dtype}{list(expected.shape or ())} "
                    f"and {tensor.dtype}{list(tensor.shape or ())}",
                    op.location,
                )
            if get_op_name(op) == ASSIGN:
                written_here.add(variable)
                current_types[variable] = tensor
            elif current_types.setdefault(variable, tensor) != tensor:
                raise TacError(f"{_FAILURE}: a read changes the quantization of '{variable.name}'", op.location)
            elif variable not in written_here:
                if variable not in initial_values:
                    raise TacError(f"{_FAILURE}: '{variable.name}' has no initial value", op.location)
                carried[variable] = None
    return list(carried), written


def _create_state(variable: Variable, initial_value: ir.Value, taken: set[str]) -> ExplicitState:
    """Adds the state's names to `taken`."""
    stem = re.sub(r"\W", "_", variable.name, flags=re.ASCII) or "state"
    stem = make_unique_name(
        stem, {name.removesuffix(suffix) for suffix in ("_in", "_out") for name in taken if name.endswith(suffix)}
    )
    state = ExplicitState(f"{stem}_in", f"{stem}_out", _evaluate_initial_value(variable, initial_value))
    taken.update((state.input, state.output))
    return state


def _evaluate_initial_value(variable: Variable, value: ir.Value) -> Array:
    array, producer = get_constant_array(value), get_producer(value)
    arrays = [array] if array is not None else producer is not None and evaluate_op(producer, {})
    if not arrays:
        raise TacError(f"{_FAILURE}: the initial value of '{variable.name}' is not a numeric tensor")
    return arrays[0]


def _name_state(
    function: ir.Operation,
    lifted: LiftedVariables,
    states: dict[Variable, ExplicitState],
    names: dict[str, list[str]],
    signatures: Sequence[dict[str, Any]],
) -> None:
    """`names` has the function's earlier tensor names, by side."""
    added = {
        "inputs": [states[variable].input for variable in lifted.reads],
        "outputs": [states[variable].output for variable in lifted.writes],
    }
    for signature in signatures:
        for side in added if signature["function"] == get_symbol_name(function) else ():
            entries = [(name, index) for index, name in enumerate(added[side], len(names[side]))]
            signature[side] = [*signature[side], *entries]
    attributes = get_attribute(function, "tf.entry_function", {})
    attributes = attributes | {
        side: ",".join(name.replace(",", "_") for name in (*names[side], *added[side])) for side in added
    }
    function.attributes["tf.entry_function"] = to_attribute(attributes, function.context)
