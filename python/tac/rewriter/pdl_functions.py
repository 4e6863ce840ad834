"""The constraints and rewrite functions that PDL text can call, and the check of each call against its function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tac.bindings import ir
from tac.ir.constants import is_dense_constant
from tac.ir.ops import get_attribute, get_users
from tac.ir.records import get_handle
from tac.ir.types import from_mlir
from tac.rewriter.rule import PdlRule
from tac.support.errors import TacError

CONSTRAINT_CALL, REWRITE_CALL = "pdl.apply_native_constraint", "pdl.apply_native_rewrite"
_HANDLE_TYPES = {
    "Attribute": "!pdl.attribute",
    "Operation": "!pdl.operation",
    "Type": "!pdl.type",
    "Value": "!pdl.value",
}


def _is_f32(*types: ir.Type) -> bool:
    return all(from_mlir(item).element == "f32" for item in types)


def _is_i32(*types: ir.Type) -> bool:
    return all(from_mlir(item).element == "i32" for item in types)


def _is_quantized(*types: ir.Type) -> bool:
    return all(from_mlir(item).quantization is not None for item in types)


def _is_static(*types: ir.Type) -> bool:
    return all(from_mlir(item).is_static for item in types)


def _has_one_use(*values: ir.Value) -> bool:
    return all(len(get_users(value)) == 1 for value in values)


def _is_constant(*values: ir.Value) -> bool:
    return all(map(is_dense_constant, values))


_BUILT_IN_CONSTRAINTS: Mapping[str, Callable[..., Any]] = {
    f"tac.{function.__name__[1:]}": function
    for function in (_is_f32, _is_i32, _is_quantized, _is_static, _has_one_use, _is_constant)
}


def get_callee_name(op: ir.Operation) -> str | None:
    """The function that an op of a PDL pattern calls, if any."""
    return get_attribute(op, "name") if op.name in (CONSTRAINT_CALL, REWRITE_CALL, "pdl.rewrite") else None


def resolve_call(rule: PdlRule, call: ir.Operation) -> Callable[..., Any]:
    """The function for `call`. Raises `TacError` unless it exists and takes the call's handles, or PDL would crash."""
    name, is_constraint = get_callee_name(call) or "", call.name == CONSTRAINT_CALL
    function = ({**_BUILT_IN_CONSTRAINTS, **rule.constraints} if is_constraint else rule.rewrites).get(name)
    if function is None:
        parameter = "constraints" if is_constraint else "rewrites"
        raise TacError(f"the PDL rule '{rule.name}' calls '{name}', which is not among the {parameter} of pdl_rule")
    handle_types = [str(value.type) for value in call.operands]
    signature = inspect.signature(function)
    try:
        arguments = signature.bind(*([] if is_constraint else [None]), *handle_types).arguments
    except TypeError as error:
        raise TacError(f"the PDL rule '{rule.name}' passes {len(handle_types)} handles to '{name}': {error}") from None
    for parameter_name, given in arguments.items():
        expected = _get_handle_type(signature.parameters[parameter_name].annotation)
        if expected and any(item not in (expected, None) for item in (given if isinstance(given, tuple) else [given])):
            raise TacError(f"the PDL rule '{rule.name}' must apply '{name}' to {expected} handles, not to {given}")
    if any(str(value.type).startswith("!pdl.range") for value in (*call.operands, *call.results)):
        raise TacError(f"the PDL rule '{rule.name}' uses a range with '{name}', which Python functions cannot take")
    return function


def _get_handle_type(annotation: Any) -> str | None:
    """For a parameter that is annotated with `ir.Value`, `ir.Type`, `ir.Attribute`, `ir.Operation` or a subclass."""
    if isinstance(annotation, str):
        annotation = getattr(ir, annotation.rpartition(".")[2], None)
    names = [base.__name__ for base in annotation.__mro__] if inspect.isclass(annotation) else []
    return next((_HANDLE_TYPES[name] for name in names if name in _HANDLE_TYPES), None)


def convert_handles(handles: Sequence[Any]) -> list[Any]:
    """As rules see them: ops as `ir.Operation`, and types and attributes as their concrete classes."""
    return [
        item.maybe_downcast() if isinstance(item, ir.Type | ir.Attribute) else getattr(item, "operation", item)
        for item in handles
    ]


def append_results(returned: Any, result_types: Sequence[str], results: Any) -> None:
    """Pass what a function returned to PDL, which does not check it."""
    items = convert_handles(returned if isinstance(returned, list | tuple) else [returned]) if result_types else []
    items = list(map(get_handle, items))
    if [_get_handle_type(type(item)) for item in items] != list(result_types):
        raise TypeError(f"the pattern expects {', '.join(result_types)}, but the function returned {returned!r}")
    for item in items:
        results.append(item)
