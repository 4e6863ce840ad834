"""The report on a bundle: one report for each of its models."""

from __future__ import annotations

import html
from collections.abc import Callable
from dataclasses import dataclass

from tac.legalization.devices import get_accelerators
from tac.report.document import Report
from tac.report.text import format_count, wrap_item
from tac.support.documents import serialize_document
from tac.support.errors import TacError, escape_control_characters

_FORMAT, _VERSION = "tac-bundle-report", 1
_STYLE = (
    "body{font:14px system-ui,sans-serif;margin:16px}h1{font-size:18px}summary{cursor:pointer;font-weight:600}"
    "details{margin:8px 0}iframe{height:85vh!important}"
)


@dataclass(repr=False)
class BundleReport:
    bundle: str
    models: dict[str, Report]
    """By the model's name in the bundle, in file order."""
    notes: dict[str, list[str]]
    """For each model, how the bundle's runtime constrains it."""

    def get_accelerated_models(self) -> dict[str, Report]:
        """Without the models that the bundle's runtime always runs on the CPU, unless all are such."""
        models = {name: report for name, report in self.models.items() if get_accelerators(report.devices)}
        return models or self.models

    def to_json(self) -> str:
        return serialize_document(self, _FORMAT, _VERSION)

    def summary(self) -> str:
        return self._render_text(Report.summary)

    def to_text(self) -> str:
        return self._render_text(Report.to_text) + "\n"

    def to_html(self) -> str:
        """Each model's page is in a sandboxed frame."""
        title = _escape_text(self._get_title())
        parts = [f'<!doctype html><html lang="en"><meta charset="utf-8"><title>TAC: {title}</title>']
        return "".join([*parts, f"<style>{_STYLE}</style>", self._repr_html_(), "</html>\n"])

    def to_model_explorer(self) -> str:
        if len(self.models) > 1:
            names = ", ".join(self.models)
            raise TacError(f"an overlay is for one model; name one with --bundle-model: {names[:500]}")
        (report,) = self.models.values()
        return report.to_model_explorer()

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        parts = [f"<h1>{_escape_text(self._get_title())}</h1>"]
        for name, report in self.models.items():
            notes = "".join(f"<p>{_escape_text(note)}</p>" for note in self.notes[name])
            parts.append(
                f"<details open><summary>{_escape_text(name)}</summary>{notes}{report._repr_html_()}</details>"
            )
        return "".join(parts)

    def _get_title(self) -> str:
        return f"{self.bundle}: {format_count(len(self.models), 'model')}"

    def _render_text(self, render_report: Callable[[Report], str]) -> str:
        lines = [escape_control_characters(self._get_title())]
        for name, report in self.models.items():
            heading, _, body = render_report(report).rstrip("\n").partition("\n")
            lines += ["", heading, *(line for note in self.notes[name] for line in wrap_item("note:   ", note)), body]
        return "\n".join(lines)


def _escape_text(text: str) -> str:
    return html.escape(escape_control_characters(text))
