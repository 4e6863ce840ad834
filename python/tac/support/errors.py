"""The exception for invalid input."""

from collections.abc import Sequence
from typing import Any


class TacError(Exception):
    """A failure that the user can act on. The message names the cause.

    `location` is the MLIR location of the cause, if there is one. `details` are further lines, safe to print.
    """

    def __init__(self, message: str, location: Any = None, details: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.location = location
        self.details = details


def escape_control_characters(text: str) -> str:
    """Text with its control characters escaped, so that a name from a model cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
