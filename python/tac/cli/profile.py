"""tac-profile: measured op times, as a cost profile."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from tac.cli.common import Parser, run_command
from tac.support.errors import TacError, escape_control_characters
from tac.support.files import InputFile, open_atomic_output
from tac.support.progress import report_progress, show_progress

_DESCRIPTION = (
    "Time each op of each model on this machine's LiteRT. A model that is followed by the output of benchmark_model, "
    "or by Vela's *_per-layer.csv, gets its times from that instead."
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("tac-profile", _DESCRIPTION)
    parser.add_argument("files", nargs="+", metavar="MODEL [TIMES]")
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="default: standard output")
    parser.add_argument("--device", help="that imported times are for (default: CPU; ETHOS_U55 for Vela's)")
    parser.add_argument("--bundle-model", metavar="NAME", help="the model to use, of a bundle (default: all)")
    parser.add_argument("--seconds", type=float, default=0.5, help="to run each model for (default: 0.5)")
    parser.add_argument("--clock-mhz", type=float, default=500.0, help="turns Vela's cycles into time (default: 500)")
    parser.add_switch("--quiet", "print no summary and no progress")
    arguments = parser.parse(argv)
    if not (0 < arguments.seconds < 1e6 and 0 < arguments.clock_mhz < 1e6):
        parser.error("--seconds and --clock-mhz must be positive")
    parser.reject_overwriting([arguments.output], arguments.files)
    return run_command(parser.prog, lambda: _run_profile(parser, arguments))


def _group_times_by_model(
    files: Sequence[InputFile], bundle_model: str | None
) -> list[tuple[InputFile, list[InputFile]]]:
    """A bundle stands for all its models, unless times follow it or `bundle_model` is given."""
    from tac.io.bundles import open_bundle
    from tac.tflite.container import is_tflite

    bundles = {file: bundle for file in files if (bundle := open_bundle(file))}
    if bundle_model is not None and not bundles:
        raise TacError("--bundle-model needs a .litertlm or .task bundle")

    def has_model(file: InputFile) -> bool:
        return file in bundles or is_tflite(file)

    pairs: list[tuple[InputFile, list[InputFile]]] = []
    for file in sorted(files, key=lambda file: not has_model(file)) if sum(map(has_model, files)) == 1 else files:
        if has_model(file):
            pairs.append((file, []))
        elif pairs:
            pairs[-1][1].append(file)
        else:
            raise TacError(f"{file.name}: not a .tflite model; times to import go after the model that they are for")
    expanded_pairs = []
    for file, timing_files in pairs:
        if file not in bundles:
            expanded_pairs.append((file, timing_files))
        elif timing_files or bundle_model is not None:
            expanded_pairs.append((bundles[file].select_model(bundle_model).file, timing_files))
        else:
            expanded_pairs += [(model.file, []) for model in bundles[file].list_models()]
    return expanded_pairs


def _run_profile(parser: Parser, arguments: argparse.Namespace) -> int:
    # Imported late, so that --help needs no MLIR.
    from tac.profiling.collection import match_timings, measure_models
    from tac.profiling.profile import Profile
    from tac.profiling.timings import is_from_vela, read_benchmark, read_vela

    pairs = _group_times_by_model([InputFile(name) for name in arguments.files], arguments.bundle_model)
    profile, requested_device = (
        Profile({}, [Path(name).name for name in arguments.files]),
        (arguments.device or "").upper(),
    )
    if requested_device not in ("", "CPU") and not all(times for _, times in pairs):
        parser.error("only the CPU can be measured here; --device is for imported times")
    with show_progress(parser.prog, not arguments.quiet):
        for model, timing_files in pairs:
            for file in timing_files:
                report_progress(f"reading {Path(file.name).name}")
                timings = read_vela(file, arguments.clock_mhz) if is_from_vela(file) else read_benchmark(file)
                device = requested_device or ("ETHOS_U55" if is_from_vela(file) else "CPU")
                profile.devices.setdefault(device, []).extend(match_timings(model, timings, file.name))
        for measured in measure_models([model for model, timing_files in pairs if not timing_files], arguments.seconds):
            profile.devices.setdefault("CPU", []).extend(measured)
    if not any(profile.devices.values()):
        raise TacError("no op was timed")
    with open_atomic_output(arguments.output) as out:
        out.write(profile.to_json().encode())
    for device, measured in profile.devices.items() if not arguments.quiet else ():
        total = sum(item.microseconds for item in measured)
        print(escape_control_characters(f"{device}: {len(measured)} ops, {total:.1f} us in all"), file=sys.stderr)
    return 0
