"""The `tac-verify` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.attributes import find_attribute_errors
from tac.passes.base import Pass


@dataclass(frozen=True)
class VerifyAttributes(Pass):
    """Check every `tac` attribute's name, type and parent op."""

    argument = "verify"
    needs_module = False

    def run(self, root: ir.Operation) -> None:
        errors = list(find_attribute_errors(root))
        for error in errors[:-1]:
            error.location.emit_error(str(error))
        if errors:
            raise errors[-1]
