"""tac-opt: run TAC's passes, and MLIR's own, on MLIR."""

from __future__ import annotations

import argparse
import io
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from tac.bindings import PACKAGE, caching, create_context, ir, passmanager
from tac.cli.common import FAILURE, Parser, load_plug_ins, normalize_flag, run_command
from tac.cli.expectations import find_unmet_expectations
from tac.driver.dialect_check import warn_about_unknown_dialects
from tac.io.bundles import select_model_file
from tac.io.formats import is_text, read_input, read_mlir_text
from tac.ir.diagnostics import Diagnostic, extract_diagnostics, handle_diagnostics
from tac.passes import Filter, Pass, VerifyAttributes, all_passes
from tac.passes.pipeline_text import MODULE, PassSpec, create_pass, create_pass_manager, parse_pass_specs
from tac.support.errors import TacError
from tac.support.files import InputFile, open_atomic_output

_SPLIT_MARKER = "// -----"
_SEVERITIES = {"ERROR": "error", "WARNING": "warning", "REMARK": "remark", "NOTE": "note"}


def _format_pass_help() -> str:
    lines = ["passes, run in the order given, with options as in --tac-NAME='option=value other=value':"]
    for item in all_passes():
        lines += [
            f"  --tac-{item.argument}",
            *textwrap.wrap(item.summary(), 79, initial_indent=" " * 6, subsequent_indent=" " * 6),
        ]
        for name, field in item.get_options().items():
            text = f"{name}: {field.metadata['description']}"
            lines += textwrap.wrap(text, 79, initial_indent=" " * 8, subsequent_indent=" " * 10)
    return "\n".join([*lines, "", "MLIR's own passes (--canonicalize, --cse, --inline, ...) mix with them."])


def _create_parser() -> Parser:
    parser = Parser(
        "tac-opt",
        "Run passes on MLIR.",
        epilog=_format_pass_help(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "input", nargs="?", default="-", help="MLIR text or bytecode, .tflite or a bundle (default: standard input)"
    )
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="default: standard output")
    parser.add_argument("--pass-pipeline", metavar="TEXT", help="passes as text: builtin.module(a,func.func(b{x=1}))")
    parser.add_argument("--device-specs", metavar="A,B", help="devices for every pass that takes them")
    parser.add_switch("--allow-approximate", "the same, for rewrites that change results by more than rounding")
    parser.add_argument("--filter", metavar="FILE", help="the file for --tac-filter, which runs first if not listed")
    parser.add_argument("--bundle-model", metavar="NAME", help="the model to read, of a bundle that has several")
    parser.add_hardware_flags()
    parser.add_switch("--split-input-file", f"treat the chunks between '{_SPLIT_MARKER}' lines as separate inputs")
    parser.add_switch("--verify-diagnostics", "check diagnostics against expected-error, -warning and -remark comments")
    parser.add_switch("--emit-bytecode", "write MLIR bytecode")
    parser.add_switch("--mlir-print-ir-after-all", "print the IR to standard error after each pass")
    parser.add_switch("--mlir-print-op-generic", "print ops in generic form")
    parser.add_switch("--mlir-print-debuginfo", "print locations")
    parser.add_switch("--mlir-print-ir-before-all", "print the IR to standard error before each pass")
    parser.add_switch("--mlir-print-ir-after-failure", "print the IR to standard error after a pass that fails")
    parser.add_argument(
        "--mlir-elide-elementsattrs-if-larger", type=int, metavar="N", help="omit constants of more than N elements"
    )
    parser.add_switch("--mlir-timing", "print the time of each pass to standard error")
    parser.add_switch("--mlir-disable-threading", "accepted for compatibility: passes always run on one thread")
    parser.add_switch("--allow-unregistered-dialect", "do not warn about dialects that nothing declares")
    parser.add_switch("--version", "show the versions of TAC and of its MLIR bindings, and exit")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _create_parser()
    command_arguments, specs = [], []
    for argument in map(normalize_flag, sys.argv[1:] if argv is None else argv):
        flag, _, options = argument.partition("=")
        if re.fullmatch(r"--[\w-]+", flag) and not parser.has_flag(flag):
            specs.append(PassSpec(flag[2:], options))
        else:
            command_arguments.append(argument)
    arguments = parser.parse(command_arguments)
    return run_command(parser.prog, lambda: _run_passes(parser, arguments, specs))


def _run_passes(parser: Parser, arguments: argparse.Namespace, specs: list[PassSpec]) -> int:
    if arguments.version:
        from importlib.metadata import version  # Slow to import.

        print(f"tac-opt {version('mlir-tac')}, on the MLIR bindings {PACKAGE}")
        return 0
    load_plug_ins(arguments)
    context = create_context()
    try:
        if arguments.pass_pipeline is not None and specs:
            raise TacError("--pass-pipeline cannot be mixed with single passes")
        if (arguments.mlir_elide_elementsattrs_if_larger or 0) < 0:
            raise TacError("--mlir-elide-elementsattrs-if-larger cannot be negative")
        anchor, specs = parse_pass_specs(arguments.pass_pipeline) if arguments.pass_pipeline else (MODULE, specs)
        if anchor not in (MODULE, "any"):
            raise TacError(f"--pass-pipeline must have the form {MODULE}(...)")
        passes = _create_passes(specs, arguments)
        manager = create_pass_manager(passes, context)
        _configure_pass_manager(manager, arguments)
    except TacError as error:
        parser.error(str(error))
    filter_paths = [item.file for item in passes if isinstance(item, Filter)]
    parser.reject_overwriting([arguments.output], [arguments.input, *filter_paths, *arguments.load_hardware])
    file = select_model_file(InputFile(arguments.input), arguments.bundle_model)
    outputs, has_failed = [], False
    for text, parse in _split_input(file, arguments.split_input_file, context):
        output, diagnostics = _process_chunk(parse, manager, arguments, context)
        if arguments.verify_diagnostics:
            messages = find_unmet_expectations(text, diagnostics, file.name)
            has_failed |= bool(messages)
        else:
            messages = [diagnostic.describe(file.name) for diagnostic in diagnostics]
            has_failed |= output is None
        sys.stderr.write("".join(f"{message}\n" for message in messages))
        outputs.append(output or b"")
    if not has_failed or arguments.output == "-":
        with open_atomic_output(arguments.output) as out:
            out.write(f"{_SPLIT_MARKER}\n".encode().join(outputs))
    return FAILURE if has_failed else 0


def _create_passes(specs: list[PassSpec], arguments: argparse.Namespace) -> list[Pass | PassSpec]:
    flag_values = {
        "device-specs": arguments.device_specs,
        "allow-approximate": arguments.allow_approximate or None,
        "file": arguments.filter,
    }
    defaults = {name: value for name, value in flag_values.items() if value is not None}
    passes = [create_pass(spec, defaults) for spec in specs]
    if arguments.filter and not any(isinstance(item, Filter) for item in passes):
        passes.insert(0, Filter(arguments.filter))
    return passes


def _configure_pass_manager(manager: passmanager.PassManager, arguments: argparse.Namespace) -> None:
    prints_after = arguments.mlir_print_ir_after_all or arguments.mlir_print_ir_after_failure
    if prints_after or arguments.mlir_print_ir_before_all:
        manager.enable_ir_printing(
            print_before_all=arguments.mlir_print_ir_before_all,
            print_after_all=prints_after,
            print_after_failure=arguments.mlir_print_ir_after_failure and not arguments.mlir_print_ir_after_all,
            **_get_print_options(arguments),
        )
    if arguments.mlir_timing:
        manager.enable_timing()


def _get_print_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "large_elements_limit": arguments.mlir_elide_elementsattrs_if_larger,
        "enable_debug_info": arguments.mlir_print_debuginfo,
        "print_generic_op_form": arguments.mlir_print_op_generic,
    }


def _split_input(file: InputFile, split: bool, context: ir.Context) -> Iterator[tuple[str, Callable[[], ir.Module]]]:
    """Each chunk's text, with blank lines in front that keep its line numbers, and a function that parses it."""
    text = read_mlir_text(file) if is_text(file) else ""
    if not split or not text:
        yield text, lambda: read_input(file, context).module
        return
    lines_before = 0
    for chunk in re.split(rf"^{_SPLIT_MARKER}(?=\s*?$)", text, flags=re.MULTILINE):
        padded = "\n" * lines_before + chunk
        yield padded, partial(ir.Module.parse, padded, context)
        lines_before += chunk.count("\n")


def _process_chunk(
    parse: Callable[[], ir.Module], manager: passmanager.PassManager, arguments: argparse.Namespace, context: ir.Context
) -> tuple[bytes | None, list[Diagnostic]]:
    diagnostics: list[Diagnostic] = []

    def record_diagnostic(diagnostic: ir.Diagnostic) -> bool:
        severity = _SEVERITIES[diagnostic.severity.name]
        diagnostics.append(Diagnostic(severity, diagnostic.message, diagnostic.location))  # type: ignore[arg-type]
        return True

    out, attribute_verifier = io.BytesIO(), passmanager.PassManager("builtin.module", context)
    VerifyAttributes().add_to(attribute_verifier)
    try:
        with context.attach_diagnostic_handler(record_diagnostic), handle_diagnostics(diagnostics.append), caching():
            module = parse()
            if not arguments.allow_unregistered_dialect:
                warn_about_unknown_dialects(module.operation)
            attribute_verifier.run(module.operation)
            manager.run(module.operation)
    except ir.MLIRError as error:
        return None, diagnostics + extract_diagnostics(error)
    if arguments.emit_bytecode:
        module.operation.write_bytecode(out)
    else:
        module.operation.print(file=out, binary=True, **_get_print_options(arguments))
    return out.getvalue(), diagnostics


if __name__ == "__main__":
    sys.exit(main())
