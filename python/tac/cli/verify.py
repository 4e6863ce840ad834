"""tac-verify: do two models give the same results?"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tac.cli.common import FAILURE, Parser, load_plug_ins, run_command
from tac.support.errors import escape_control_characters
from tac.support.files import open_atomic_output
from tac.support.progress import show_progress

if TYPE_CHECKING:
    from tac.verification.result import FirstMismatch

_CANNOT_CHECK = 2


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        "tac-verify",
        "Compare two models on LiteRT or IREE. Exits with 0 if equal, 1 if not, 2 if it cannot check.",
    )
    parser.add_argument("original")
    parser.add_argument("translated")
    parser.add_argument("--device-specs", default="CPU", metavar="A,B", help="also run the second on GPU or XNNPACK")
    parser.add_argument("--inputs", metavar="FILE.npz", help="arrays by input name (default: seeded ones)")
    parser.add_argument("--calls", type=int, default=3, help="of each signature (default: 3)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tolerance", type=float, help="on the CPU (default: 1e-4, or 0.02 if quantized)")
    parser.add_argument(
        "--gpu-tolerance", type=float, help="on an accelerator (default: 2e-3, 0.05 in fp16, or 0.15 if quantized)"
    )
    parser.add_argument("--precision", choices=("fp16", "f32"), help="check a GPU only at this one (default: both)")
    parser.add_switch("--fp16", "the same as --precision=fp16")
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_hardware_flags()
    parser.add_argument(
        "--minimal", metavar="FILE.tflite", help="on a mismatch, write the smallest model that shows it"
    )
    arguments = parser.parse(argv)
    return run_command(parser.prog, lambda: _run_verify(parser, arguments), failure=_CANNOT_CHECK)


def _run_verify(parser: Parser, arguments: argparse.Namespace) -> int:
    from tac.verification.verifier import verify  # Imported late, so that --help needs no MLIR.

    load_plug_ins(arguments)
    paths = _get_minimal_paths(Path(arguments.minimal)) if arguments.minimal else []
    parser.reject_overwriting(
        paths, [arguments.original, arguments.translated, arguments.inputs, *arguments.load_hardware]
    )
    names = ("device_specs", "inputs", "calls", "seed", "tolerance", "gpu_tolerance", "fp16", "precision")
    with show_progress(parser.prog):
        verdict = verify(arguments.original, arguments.translated, **{name: vars(arguments)[name] for name in names})
    is_json = arguments.format == "json"
    print(verdict.to_json().rstrip() if is_json else verdict)
    if paths and (mismatch := next((check.culprit for check in verdict.checks if check.culprit), None)):
        _write_minimal_model(mismatch, paths, sys.stderr if is_json else sys.stdout)
    return 0 if verdict else FAILURE


def _get_minimal_paths(path: Path) -> list[Path]:
    return [path, path.parent / f"{path.stem}.original.tflite", path.parent / f"{path.stem}.inputs.npz"]


def _write_minimal_model(mismatch: FirstMismatch, paths: Sequence[Path], log: TextIO) -> None:
    import io

    import numpy as np

    inputs = io.BytesIO()
    np.savez(inputs, allow_pickle=False, **mismatch.inputs)
    for path, content in zip(
        paths, (mismatch.minimal_model, mismatch.minimal_original, inputs.getvalue()), strict=True
    ):
        if content:
            with open_atomic_output(path) as out:
                out.write(content)
            print(escape_control_characters(f"wrote {path}"), file=log)
