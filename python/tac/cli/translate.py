"""tac-translate: a model in, and a model that suits its devices out."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from tac.cli.common import Parser, parse_devices_flag, run_command
from tac.cli.flags import add_translation_flags, get_translation_options
from tac.support.progress import show_progress


def _create_parser() -> Parser:
    parser = Parser("tac-translate", "Rewrite a model so that as much of it as possible runs on its accelerator.")
    add_translation_flags(parser)
    parser.add_switch("--verify", "compare results with the original's on LiteRT before writing")
    parser.add_switch("--require-full", "fail unless the translated model is fully delegated")
    parser.add_switch("--quiet", "print no summary and no progress")
    parser.add_argument(
        "--stages", metavar="DIR", help="place ops by cost; write a .tflite for each stage and plan.json"
    )
    parser.add_argument("--io-device", default="CPU", metavar="A", help="where inputs and outputs live (default: CPU)")
    parser.add_argument(
        "--default-trip-count", type=int, metavar="N", help="for loops whose trip count is unknown (default: 10)"
    )
    parser.add_switch("--output-mlir", "place ops by cost; write MLIR text annotated with devices")
    parser.add_switch("--inline-subgraphs", "with =false, MLIR output keeps every variant and its cost", default=True)
    parser.add_switch("--export-runtime-metadata", "also write each op's device and costs, to a .rtmeta file")
    parser.add_switch("--input-mlir", "has no effect: the input's format is recognised")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _create_parser()
    arguments = parser.parse(argv)
    return run_command(parser.prog, lambda: _run_translate(parser, arguments), arguments.input)


def _run_translate(parser: Parser, arguments: argparse.Namespace) -> int:
    # Imported late, so that --help needs no MLIR.
    from tac.api import run_checked_translation
    from tac.driver.exporters import Exporter, FileExporter
    from tac.driver.pipeline import Options

    option_values = get_translation_options(parser, arguments)
    (io_device, *_) = parse_devices_flag(parser, "--io-device", arguments.io_device) or ()
    if arguments.default_trip_count is not None:
        option_values["default_trip_count"] = arguments.default_trip_count
    options = Options(**option_values, inline_subgraphs=arguments.inline_subgraphs, io_device=io_device)
    exporter: Exporter = FileExporter(arguments.output, arguments.output_mlir, arguments.export_runtime_metadata)
    if arguments.stages is not None:
        if arguments.output != "-" or arguments.output_mlir or arguments.export_runtime_metadata:
            parser.error("--stages cannot go with -o, --output-mlir or --export-runtime-metadata")
        from tac.staging.exporter import StageExporter

        exporter = StageExporter(arguments.stages)
    elif arguments.output == "-" and (
        arguments.export_runtime_metadata or (not arguments.output_mlir and sys.stdout.isatty())
    ):
        parser.error("name the output with -o")
    with show_progress(parser.prog, not arguments.quiet):
        report, verdict = run_checked_translation(
            arguments.input,
            exporter,
            options,
            verify=arguments.verify,
            require_full=arguments.require_full,
            plug_in_paths=arguments.load_hardware,
        )
    if not arguments.quiet:
        print(report.summary(), *([] if verdict is None else [verdict]), sep="\n", file=sys.stderr)
    return 0
