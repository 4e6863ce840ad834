"""Warnings about ops whose dialect nothing declares, which is usually a misspelling."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

from tac.bindings import ir
from tac.hardware.registry import get_hardware, get_hardware_descriptions
from tac.ir.diagnostics import emit_diagnostic
from tac.ir.dialects import get_dialect_prefixes
from tac.ir.ops import get_nested_ops

_OTHER_KNOWN_DIALECTS = (
    "bufferization",
    "complex",
    "flow",
    "func",
    "hal",
    "mhlo",
    "sdy",
    "stream",
    "test",
    "util",
    "vhlo",
)


def warn_about_unknown_dialects(module: ir.Operation, devices: Iterable[str] | None = None) -> None:
    """One warning for each dialect that the bindings, TAC and `devices` (by default, all) do not know."""
    known, first_ops = {*get_dialect_prefixes(), *_OTHER_KNOWN_DIALECTS}, dict[str, ir.Operation]()
    for op in get_nested_ops(module):
        if (prefix := op.name.partition(".")[0]) not in known:
            if module.context.is_registered_operation(op.name):
                known.add(prefix)
            else:
                first_ops.setdefault(prefix, op)
    for hardware in map(get_hardware, (devices or get_hardware_descriptions()) if first_ops else ()):
        known.update(hardware.dialects, (name.partition(".")[0] for name in hardware.operations))
    for prefix, op in first_ops.items():
        if prefix not in known:
            matches = get_close_matches(prefix, sorted(known), n=1)
            hint = f"did you mean '{matches[0]}'?" if matches else "a plug-in can declare it with register_dialect"
            emit_diagnostic(op.location, "warning", f"{op.name} is in the unknown dialect '{prefix}'; {hint}")
