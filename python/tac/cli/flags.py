"""The flags that say how to translate, which `tac-translate` and `tac-explain` share."""

from __future__ import annotations

import argparse
import math
import re
import sys
from contextlib import suppress
from typing import Any

from tac.cli.common import Parser, load_plug_ins, parse_devices_flag
from tac.support.errors import TacError


def parse_byte_count(text: str) -> int:
    """The suffixes K, M and G are powers of 1024."""
    if not (match := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?)(?:([KMG])I?)?B?", text.upper())):
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of bytes, such as 500000, 512K or 8M")
    return int(float(match[1]) * 1024 ** " KMG".index(match[2] or " "))


def parse_input_range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, bounds = text.rpartition("=")
    with suppress(ValueError):
        low, high = map(float, bounds.strip("[]() ").split(","))
        if name and -math.inf < low <= high < math.inf:
            return name, (low, high)
    raise argparse.ArgumentTypeError(f"'{text}' is not of the form NAME=LOW,HIGH, with finite LOW <= HIGH")


def add_translation_flags(parser: Parser) -> None:
    parser.add_argument("input", nargs="?", default="-", help="a .tflite or MLIR file (default: standard input)")
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="default: standard output")
    parser.add_argument("--device-specs", metavar="A,B", help="devices, most preferred first (default: GPU,CPU)")
    parser.add_argument(
        "--input-shape", action="append", default=[], metavar="NAME=1,128", help="fix an input's dynamic sizes"
    )
    parser.add_argument(
        "--precision", choices=("fp16", "f32"), help="f32 if the application enforces it (default: the device's)"
    )
    parser.add_argument("--runtime-version", metavar="X.Y.Z", help="the LiteRT release that the application pins")
    parser.add_argument("--inputs", metavar="FILE.npz", help="sample inputs by name (default: seeded ones)")
    parser.add_argument(
        "--input-range",
        action="append",
        default=[],
        type=parse_input_range,
        metavar="NAME=LOW,HIGH",
        help="the values that an input takes (default: from the metadata, or several plausible ranges)",
    )
    parser.add_switch("--validate", "run the output in f32 and simulated fp16, and undo what makes it wrong", True)
    parser.add_switch("--optimize", "lower the predicted latency; =false keeps to legality and correctness", True)
    parser.add_switch("--narrow-io", "turn int64 inputs and outputs into int32")
    parser.add_switch("--explicit-state", "turn the state that carries over between calls into inputs and outputs")
    parser.add_switch("--resource-state", "decompose fused recurrent ops; reset_all_variables() then has no effect")
    parser.add_switch("--guard-shapes", "make a changed model fail if a static input dimension is resized", True)
    parser.add_switch("--allow-approximate", "allow rewrites that change results by more than rounding")
    parser.add_argument(
        "--size-budget", type=parse_byte_count, metavar="BYTES", help="how much rewrites may grow the model, as in 8M"
    )
    parser.add_argument("--filter", metavar="FILE", help="keep the ops that this text-proto file names as they are")
    parser.add_argument(
        "--cost-profile", action="append", default=[], metavar="FILE", help="take op costs from tac-profile"
    )
    parser.add_hardware_flags()


def get_translation_options(parser: Parser, arguments: argparse.Namespace) -> dict[str, Any]:
    from tac.passes.fix_input_shapes import parse_input_shape  # Imported late, so that --help needs no MLIR.
    from tac.tflite.releases import parse_release

    load_plug_ins(arguments)
    if arguments.input == "-" and sys.stdin.isatty():
        parser.error("name a model")
    try:
        shapes = {}
        for name, shape in map(parse_input_shape, arguments.input_shape):
            if name in shapes:
                raise TacError(f"the input '{name}' is given more than once")
            shapes[name] = shape
    except TacError as error:
        parser.error(f"--input-shape: {error}")
    try:
        if arguments.runtime_version is not None:
            parse_release(arguments.runtime_version)
    except TacError as error:
        parser.error(f"--runtime-version: {error}")
    if len(ranges := dict(arguments.input_range)) < len(arguments.input_range):
        parser.error("--input-range: an input is given more than once")
    return {
        "device_specs": parse_devices_flag(parser, "--device-specs", arguments.device_specs),
        "allow_approximate": arguments.allow_approximate,
        "filter_file": arguments.filter,
        "input_shapes": shapes,
        "precision": arguments.precision,
        "inputs": arguments.inputs,
        "input_ranges": ranges,
        "validate": arguments.validate,
        "runtime_version": arguments.runtime_version,
        "optimize": arguments.optimize,
        "explicit_state": arguments.explicit_state,
        "resource_state": arguments.resource_state,
        "guard_shapes": arguments.guard_shapes,
        "size_budget": arguments.size_budget,
        "narrow_io": arguments.narrow_io,
        "cost_profiles": arguments.cost_profile,
    }
