"""What the readers of all bundle formats return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tac.support.errors import TacError
from tac.support.files import InputFile, Span


class MalformedBundleError(TacError):
    def __init__(self, file: InputFile, cause: str) -> None:
        super().__init__(f"{file.name}: the bundle is truncated or malformed: {cause}")


@dataclass(frozen=True, eq=False)
class Section:
    """A section of a .litertlm file, or a member of a .task file."""

    name: str
    span: Span
    is_model: bool = False
    """Whether the bundle declares the section to be a model. Other sections can hold one too."""
    properties: Mapping[str, str] = field(default_factory=dict)
    """The section's string-valued items, with keys and values in lower case."""
    weights: Span | None = None
    """The section that holds this model's external weights."""
