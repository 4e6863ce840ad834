"""`--verify-diagnostics`: checking diagnostics against the `expected-error {{...}}` comments in the input."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tac.ir.diagnostics import Diagnostic

_EXPECTATION = re.compile(
    r"expected-(error|warning|remark|note)(-re)? *(?:@([+-]\d+|above|below|unknown))? *\{\{(.*)\}\}"
)


class _Expectation(NamedTuple):
    severity: str
    line: int | None
    pattern: str
    text: str
    comment_line: int


def find_unmet_expectations(text: str, diagnostics: Sequence[Diagnostic], source_name: str) -> list[str]:
    """A message for each diagnostic that the text does not expect, and each expected one that is missing."""
    pending, messages = list(_parse_expectations(text)), []
    for diagnostic in diagnostics:
        line = diagnostic.position.line if diagnostic.position else None
        matching = (
            item
            for item in pending
            if (item.severity, item.line) == (diagnostic.severity, line) and re.search(item.pattern, diagnostic.message)
        )
        if matched := next(matching, None):
            pending.remove(matched)
        else:
            unexpected = Diagnostic(
                "error", f"unexpected {diagnostic.severity}: {diagnostic.message}", diagnostic.location
            )
            messages.append(unexpected.describe(source_name))
    missing = (
        f'{source_name}:{item.comment_line}: error: expected {item.severity} "{item.text}" was not produced'
        for item in pending
    )
    return [*messages, *missing]


def _parse_expectations(text: str) -> Iterator[_Expectation]:
    matches = {n: match for n, line in enumerate(text.split("\n"), 1) if (match := _EXPECTATION.search(line))}
    for line_number, match in matches.items():
        severity, is_regex, target, expected = match.groups()
        line: int | None = line_number
        if target in ("above", "below"):
            while line in matches:
                line += 1 if target == "below" else -1
        elif target:
            line = None if target == "unknown" else line_number + int(target)
        parts = re.split(r"\{\{(.*?)\}\}", expected) if is_regex else [expected]
        pattern = "".join(f"(?:{part})" if index % 2 else re.escape(part) for index, part in enumerate(parts))
        yield _Expectation(severity, line, pattern, expected, line_number)
