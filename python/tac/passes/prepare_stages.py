"""The `tac-prepare-stages` pass. Each stage is a separate model, so stages cannot share hidden state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tac.analysis.declared_shapes import find_ops_with_unreliable_shapes
from tac.analysis.state import STATE, find_stateful_nodes
from tac.bindings import ir
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.dynamic import find_dynamically_sized_ops
from tac.ir.functions import (
    get_defined_functions,
    get_symbol_name,
)
from tac.ir.graph import accesses_resource
from tac.ir.ops import (
    get_nested_ops,
    is_compute_op,
    to_attribute,
    work_ops,
)
from tac.ir.types import result_types, type_of
from tac.ir.variables import Variable
from tac.passes.base import Pass
from tac.rewrites.variable_accesses import (
    find_initializers,
    find_unliftable_access,
    lift_variables,
    remove_initializer_calls,
)
from tac.support.errors import TacError
from tac.tflite.lowering import lower_module
from tac.tflite.signatures import get_entry_points


@dataclass(frozen=True)
class PrepareStages(Pass):
    """Turn variables into arguments and results, and pin to the CPU what cannot be cut apart or moved."""

    argument = "prepare-stages"

    def run(self, root: ir.Operation) -> None:
        lower_module(root)
        entries = {get_symbol_name(entry.function): entry.function for entry in get_entry_points(root)}
        _lift_variables(root, list(entries.values()))
        resource_users = [s for s, function in entries.items() if any(map(accesses_resource, get_nested_ops(function)))]
        if len(resource_users) > 1:
            raise TacError("the model's signatures share tables or variables in a way that separate stages cannot")
        for function in get_defined_functions(root):
            ops = work_ops(function)
            if get_symbol_name(function) in entries:
                ops = [
                    *(ops[node] for node in find_stateful_nodes(ops)),
                    *_find_data_dependent_ops(ops),
                    *find_ops_with_unreliable_shapes(function),
                ]
            for op in filter(is_compute_op, ops):
                SKIP_ANNOTATION.set(op, True)


def _find_data_dependent_ops(ops: Sequence[ir.Operation]) -> list[ir.Operation]:
    """The ops on tensors whose sizes no accelerator can know before it runs."""
    dynamic_values = {
        value for op in find_dynamically_sized_ops(ops) for value in op.results if not type_of(value).is_static
    }
    found = []
    for op in ops if dynamic_values else ():
        if not dynamic_values.isdisjoint(op.operands):
            found.append(op)
            dynamic_values.update(
                value for value, tensor in zip(op.results, result_types(op), strict=True) if not tensor.is_static
            )
    return found


def _lift_variables(module: ir.Operation, entries: Sequence[ir.Operation]) -> None:
    """Only where every resource is a variable that entry points and initializers read and assign directly."""
    roots = [*entries, *find_initializers(module, entries)]
    if find_unliftable_access(module, roots) is not None:
        return
    remove_initializer_calls(entries)
    indices: dict[Variable, int] = {}
    for function in [function for function in roots if any(map(accesses_resource, get_nested_ops(function)))]:
        state = {
            side: [indices.setdefault(variable, len(indices)) for variable in variables]
            for side, variables in lift_variables(function)._asdict().items()
        }
        function.attributes[STATE] = to_attribute(state, function.context)
