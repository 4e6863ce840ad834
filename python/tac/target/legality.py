"""Legality results. An op is legal if its result is None; any other result is a string that gives the reason."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self


class Reason(str):
    """A message with a stable `code`, and the `values` that it was rendered from.

    `template` is a `str.format` template over `values`. Without values, it is the literal message.
    Programs branch on `code` and `values`, so that messages can be reworded.
    """

    code: str | None
    values: Mapping[str, Any]

    def __new__(cls, template: str, code: str | None = None, /, **values: Any) -> Self:
        reason = super().__new__(cls, template.format_map(values) if values else template)
        reason.code, reason.values = code, values
        return reason


class Unsupported(Reason):
    """The runtime does not delegate the op to the device. A plain string has the same meaning, and no code."""


class Hazard(Reason):
    """A known defect: the runtime delegates the op to the device, which then fails or computes a wrong result."""


def get_reason_code(reason: str | None) -> str | None:
    return reason.code if isinstance(reason, Reason) else None


def create_unsupported_op_reason(device: str, op_name: str) -> Unsupported:
    return Unsupported("{device} does not support {op}", "unsupported_op", device=device, op=op_name)
