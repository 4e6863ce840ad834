#!/usr/bin/env python3
"""Time TAC's commands as whole processes, beside LiteRT's own import and export of the same model.

benchmark.py targets [MODEL...]   tac-translate on these, or else against the speed targets, failing on a miss
benchmark.py commands [MODEL...]  every command and Python entry point; a model is a file or a workload: chain-200
benchmark.py placement            the solver's share of a translation to stages on three devices
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
STOCK = """
import os, sys
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
from litert_converter.mlir import ir, passmanager
from litert_converter.mlir._mlir_libs import converter_api_ext as api, model_utils_ext as utils
with ir.Context() as context, open(sys.argv[1], "rb") as file:
    api.prepare_mlir_context(context)
    module = utils.flatbuffer_to_mlir(file.read(), context)
    steps = "builtin.module(canonicalize,cse,stablehlo-legalize-vhlo,reconcile-unrealized-casts)"
    passmanager.PassManager.parse(steps).run(module.operation)
    api.export_flatbuffer_to_file(module.operation, sys.argv[2])
"""
BUILD = """
import sys
from tac.bindings import caching
from workloads import build_workload
from tac.tflite.model import Model
from tac.tflite.writer import export_model
with open(sys.argv[2], "wb") as out, caching():
    export_model(Model(build_workload(sys.argv[1]))).write(out)
"""
F32 = "--precision=f32"
PASS_CHAIN = ("target-annotation", "raise-target-subgraphs", "fold-constants-to-subgraph", "get-alternative-subgraph")
PASS_CHAIN += ("compute-cost", "pick-subgraphs", "lower-subgraphs")


class Usage(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:7.2f} s {self.megabytes:6.0f} MB"


def run_command(*command):
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=Path(__file__).parent)
    _, process.returncode, resources = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Usage(time.perf_counter() - start, resources.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


class Benchmark:
    def __init__(self, directory):
        self.directory, self.output_path = directory, directory / "out.tflite"
        self.miss_count = 0

    def get_model_path(self, name):
        path = Path(name).resolve() if name.endswith(".tflite") else self.directory / f"{name}.tflite"
        if not path.exists():
            run_command(sys.executable, "-c", BUILD, name, path)
        return path

    def measure_best(self, *commands, round_count=7):
        """Each command's best run. The runs are interleaved, so that drift affects all commands equally."""
        # Replacing a large file takes time of its own.
        runs = [
            [self.output_path.unlink(missing_ok=True) or run_command(*command) for command in commands]
            for _ in range(round_count)
        ]
        return [min(usages) for usages in zip(*runs, strict=True)]

    def get_stock_command(self, name):
        return sys.executable, "-c", STOCK, self.get_model_path(name), self.output_path

    def get_translate_command(self, name, *flags):
        output = [self.directory / "stages"] if "--stages" in flags else ["-o", self.output_path]
        return BIN / "tac-translate", self.get_model_path(name), *flags, *output

    def report_ratios(self, label, usage, baseline, max_time_ratio=None, max_memory_ratio=None):
        ratios = usage.seconds / baseline.seconds, usage.megabytes / baseline.megabytes
        is_missed = any(
            limit and ratio > limit for ratio, limit in zip(ratios, (max_time_ratio, max_memory_ratio), strict=True)
        )
        self.miss_count += is_missed
        limits = " and ".join(f"{limit:.3g}x" for limit in (max_time_ratio, max_memory_ratio) if limit)
        target = f"  (at most {limits})" if limits else ""
        print(
            f"{label:38}{usage} against{baseline}: {ratios[0]:6.2f}x, {ratios[1]:5.2f}x{target}{' MISSED' * is_missed}",
            flush=True,
        )

    def run_targets(self, names):
        if names:
            for name in names:
                self.report_ratios(
                    Path(name).name, *self.measure_best(self.get_translate_command(name), self.get_stock_command(name))
                )
            return
        for name, flags, *limits in (
            ("chain-200", [], 2.5),
            ("chain-10000", []),
            ("chain-10000", [F32], 8),
            ("chain-10000", [F32, "--stages"], 15),
            ("weights-128", [F32], 0.5),
            ("weights-1024", [], 0.5),
            ("weights-1024", [F32], 1 / 6, 0.1),
            ("weights-1", []),
            ("per_axis-50000", []),
        ):
            usages = self.measure_best(self.get_translate_command(name, *flags), self.get_stock_command(name))
            self.report_ratios(" ".join([name, *flags]), *usages, *limits)
        self.report_ratios(
            "--help", *self.measure_best((BIN / "tac-translate", "--help"), self.get_stock_command("chain-200")), 0.5
        )
        sizes = self.get_translate_command("weights-2560"), self.get_translate_command("weights-1024")
        self.report_ratios("weights-2560, against our 1024", *self.measure_best(*sizes))
        for shape in ("chain", "fan_out", "alternating"):
            sizes = self.get_translate_command(f"{shape}-100000"), self.get_translate_command(f"{shape}-10000")
            self.report_ratios(f"{shape}-100000, against our 10000", *self.measure_best(*sizes, round_count=3), 12, 12)

    def run_commands(self, names):
        for name in names or ("chain-200", "chain-10000", "weights-1024"):
            model, stock, directory = (
                self.get_model_path(name),
                self.measure_best(self.get_stock_command(name))[0],
                self.directory,
            )
            commands = {
                "tac-translate": [BIN / "tac-translate", model, "-o", self.output_path],
                "tac-verify": [BIN / "tac-verify", model, self.output_path],
                "tac-translate --stages": [BIN / "tac-translate", model, "--stages", directory / "stages"],
                **{
                    f"tac-explain {form}": [BIN / "tac-explain", model, "--format", form]
                    for form in ("text", "json", "html", "model-explorer")
                },
                "tac-profile": [BIN / "tac-profile", model],
                "tac.translate": [
                    sys.executable,
                    "-c",
                    "import sys, tac; tac.translate(*sys.argv[1:])",
                    model,
                    self.output_path,
                ],
                "tac.explain": [sys.executable, "-c", "import sys, tac; tac.explain(sys.argv[1])", model],
                "tac.verify": [
                    sys.executable,
                    "-c",
                    "import sys, tac; tac.verify(*sys.argv[1:])",
                    model,
                    self.output_path,
                ],
            }
            if model.stat().st_size < 100 << 20:  # Its output holds the weights as text.
                steps = [[f"--tac-{step}" for step in PASS_CHAIN[:count]] for count in range(len(PASS_CHAIN) + 1)]
                steps += [["--tac-device-transform-gpu"], ["--tac-fit-to-runtime"]]
                commands |= {f"tac-opt {''.join(flags[-1:])[6:]}": [BIN / "tac-opt", model, *flags] for flags in steps}
            print(f"\n{name}")
            for label, command in commands.items():
                self.report_ratios(label[:33], run_command(*command), stock)

    def run_placement(self, _):
        import tac
        from tac.placement import problem_builder

        solve, durations = problem_builder.solve_placement, []

        def solve_timed(problem):
            start = time.perf_counter()
            found = solve(problem)
            durations.append(time.perf_counter() - start)
            return found

        problem_builder.solve_placement, model = solve_timed, self.get_model_path("chain-10000")
        start = time.perf_counter()
        tac.translate(model, stages=self.directory / "stages", device_specs="GPU,NNAPI,CPU")
        rest = time.perf_counter() - start - sum(durations)
        solver = sum(durations)
        print(f"placing took {solver:.2f} s, and the rest {rest:.2f} s: {solver / rest:.2f}x (at most 0.5x)")
        self.miss_count += sum(durations) > rest / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=("targets", "commands", "placement"))
    parser.add_argument("models", nargs="*")
    parser.add_argument("--directory", type=Path, help="keeps the workloads (4 GB) from run to run")
    args = parser.parse_args()
    compileall.compile_dir(find_spec("tac").submodule_search_locations[0], quiet=1)  # As installing does.
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark((args.directory or Path(scratch)).resolve())
        benchmark.directory.mkdir(exist_ok=True)
        getattr(benchmark, f"run_{args.suite}")(args.models)
    return int(benchmark.miss_count > 0)


if __name__ == "__main__":
    sys.exit(main())
