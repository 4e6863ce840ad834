"""tac-explain: which ops fall back to the CPU, and why."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from tac.cli.common import FAILURE, Parser, run_command
from tac.cli.flags import add_translation_flags, get_translation_options
from tac.support.files import open_atomic_output
from tac.support.progress import report_progress, show_progress

_FORMATS = {"text": "to_text", "json": "to_json", "html": "to_html", "model-explorer": "to_model_explorer"}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("tac-explain", "Show how the runtime will partition a model, as it is and after translation.")
    add_translation_flags(parser)
    parser.add_argument("--format", choices=_FORMATS, default="text")
    parser.add_argument("--bundle-model", metavar="NAME", help="report on this model of a bundle only")
    parser.add_switch("--require-full", "exit with 1 unless the model as given is fully delegated")
    arguments = parser.parse(argv)
    return run_command(parser.prog, lambda: _run_explain(parser, arguments), arguments.input)


def _run_explain(parser: Parser, arguments: argparse.Namespace) -> int:
    from tac.api import explain  # Imported late, so that --help needs no MLIR.
    from tac.report.bundle import BundleReport

    options = get_translation_options(parser, arguments)
    input_paths = [arguments.input, arguments.filter, arguments.inputs, *arguments.cost_profile]
    parser.reject_overwriting([arguments.output], [*input_paths, *arguments.load_hardware])
    with show_progress(parser.prog):
        report = explain(arguments.input, bundle_model=arguments.bundle_model, **options)
        report_progress("drawing")
        text = getattr(report, _FORMATS[arguments.format])()
    with open_atomic_output(arguments.output) as out:
        out.write(text.encode())
    reports = report.get_accelerated_models().values() if isinstance(report, BundleReport) else [report]
    return FAILURE if arguments.require_full and not all(item.original.is_whole for item in reports) else 0
