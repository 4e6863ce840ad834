"""TAC's own JSON files: each names its format and version, and is validated against its dataclass when read."""

from __future__ import annotations

import dataclasses
import json
import math
from typing import Any, TypeVar

from tac.support.errors import TacError
from tac.support.files import InputFile, PathLike

_Document = TypeVar("_Document")


@dataclasses.dataclass(frozen=True)
class _Header:
    format: str
    version: int


def serialize_document(document: Any, format_name: str, version: int) -> str:
    """`document` is a dict or a dataclass. Dataclass fields with `repr=False` are omitted.

    JSON has no infinity, so a dataclass field that is not finite is null.
    """
    fields = document if isinstance(document, dict) else _get_fields(document)
    return json.dumps({"format": format_name, "version": version, **fields}, default=_get_fields, indent=1) + "\n"


def _get_fields(instance: Any) -> dict[str, Any]:
    fields = ((field.name, getattr(instance, field.name)) for field in dataclasses.fields(instance) if field.repr)
    return {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in fields}


def read_document(path: PathLike, document_type: type[_Document], format_name: str, version: int) -> _Document:
    import msgspec  # Most runs read no document.

    file = InputFile(path)
    try:
        # Unlike msgspec's parser, this one accepts the lone surrogates that stand for non-UTF-8 file names.
        data = json.loads(
            file.text(), parse_constant=_parse_finite_float, parse_float=_parse_finite_float, parse_int=_parse_int64
        )
        if not isinstance(data, dict) or data.get("format") != format_name:
            raise TacError(f"{file.name}: not a {format_name} file")
        if (found := msgspec.convert(data, _Header).version) > version:
            raise TacError(f"{file.name}: the format version is {found}, and TAC reads up to {version}; upgrade TAC")
        return msgspec.convert(data, document_type)
    except msgspec.ValidationError as error:
        raise TacError(f"{file.name}: the {format_name} file is malformed: {str(error)[:300]}") from None
    except (ValueError, RecursionError) as error:
        raise TacError(f"{file.name}: not a {format_name} file, or a malformed one: {error}") from None


def _parse_finite_float(text: str) -> float:
    if not abs(float(text)) < 2**63:
        raise ValueError(f"the number {text[:30]} is out of range")
    return float(text)


def _parse_int64(text: str) -> int:
    _parse_finite_float(text)
    return int(text)
