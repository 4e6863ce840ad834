"""The report with its output formats."""

from __future__ import annotations

from tac.report.data import ReportData
from tac.report.overlay import render_overlay
from tac.report.text import render_explanation, render_summary
from tac.support.documents import serialize_document

_FORMAT, _VERSION = "tac-report", 1


class Report(ReportData):
    def to_json(self) -> str:
        return serialize_document(vars(self), _FORMAT, _VERSION)

    def summary(self) -> str:
        return render_summary(self)

    def to_text(self) -> str:
        return render_explanation(self)

    def to_html(self) -> str:
        from tac.report.page import render_page  # The layout library is slow to import.

        return render_page(self)

    def to_model_explorer(self) -> str:
        return render_overlay(self)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        from tac.report.page import render_notebook_frame

        return render_notebook_frame(self)
