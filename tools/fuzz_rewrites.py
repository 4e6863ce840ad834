#!/usr/bin/env python3
"""Compare seeded graphs with their translations: on the CPU, and on LiteRT's GPU accelerator in f32 and in fp16.

It needs a Vulkan driver with fp16; lavapipe will do. The reference is the original's output on the CPU. Each graph
has one outcome, and any finding fails the run:

    unchanged        translation did not change the model, so it is not run
    right            each output is within the tolerance on each back end
    ill_conditioned  rounding noise in the original's tensors causes as large an error, or one of them has a NaN
    inherited        the original is about as wrong on that back end
    moved_to_fp16    the original has ops on the CPU, and is about as wrong with all its tensors rounded to fp16;
                     a finding with --validate, if translation was given the inputs (odd seeds)
    wrong            a finding: none of the above, so a rewrite is at fault
    crash            a finding: translation raised an exception
"""

import argparse
import itertools
import os
import sys
import traceback
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import generator_path  # noqa: F401
import tac
from fuzz_copies import compute_intermediate_arrays, remove_unused_values, run_perturbed, shrink_case
from fuzz_graphs import FuzzGraph, build_results
from graphs import run_on_cpu
from probe import describe_case
from process_pool import ProcessPool
from tac.analysis import range_sampling
from tac.bindings import caching, ir
from tac.ir.diagnostics import handle_diagnostics
from tac.ir.ops import get_producer, work_ops
from tac.runtime.cpu import RunError
from tac.runtime.process import NoGpuError
from tac.validation import validator
from tac.verification.precision import gpu_has_fp16

TRANSLATE_OPTIONS = {"device_specs": "GPU,CPU", "validate": False}
OUTCOMES = ("unchanged", "right", "ill_conditioned", "inherited", "moved_to_fp16", "wrong", "crash")
"""In order of severity."""
_ERROR_RATIO = 4
"""An error is clearly larger than another one if it exceeds this multiple of it."""
_PERTURBED_RUN_COUNT = 8
_DEFAULT_MAX_OP_COUNT = 16
"""Most of the time goes into compiling each kernel's shader."""


class Backend(NamedTuple):
    name: str
    device: str
    is_fp16: bool
    tolerance: float
    """For the relative L2 error of each output."""
    relative_noise: float
    """A multiple of the unit roundoff, which allows for accumulation and for approximate functions."""


CPU = Backend("cpu", "CPU", False, 1e-4, 2**-20)
BACKENDS = (CPU, Backend("f32", "GPU", False, 1e-3, 2**-18), Backend("fp16", "GPU", True, 2e-2, 2**-8))


class Result(NamedTuple):
    outcome: str
    backend: Backend = CPU
    detail: str = ""
    rule_names: tuple[str, ...] = ()
    translated_model: bytes | None = None


class Run(NamedTuple):
    outputs: dict
    """Empty if the model failed to load or to run."""
    is_fully_delegated: bool = False
    failure: str = ""


def generate_case(seed, max_op_count=_DEFAULT_MAX_OP_COUNT):
    """The seed's first graph that passes MLIR's verifier, is small enough, and runs on the CPU."""
    max_op_count *= 6 if seed % 10 == 0 else 1
    for attempt in itertools.count():
        graph = FuzzGraph([seed, attempt])
        if results := [value for value in build_results(graph) if get_producer(value)]:
            with suppress(ir.MLIRError, RunError):
                case = remove_unused_values(graph.finish(*results))
                case.module.operation.verify()
                if len(work_ops(case.module.operation)) <= max_op_count:
                    run_on_cpu(case.model, case.inputs)
                    return case


def compute_error(expected, actual, is_compared=True):
    """The relative L2 error over the finite elements of `expected`. For integers, 1 if any element differs."""
    if actual is None or actual.size != expected.size:
        return np.inf
    is_compared = np.isfinite(expected) & is_compared
    reference, result = np.float64(expected[is_compared]), np.float64(actual.reshape(expected.shape)[is_compared])
    if expected.dtype.kind != "f":
        return float(np.any(reference != result))
    error = np.linalg.norm(result - reference) / max(np.linalg.norm(reference), 1e-6)
    return error if np.isfinite(error) else np.inf


def compute_sensitivity(expected, perturbed_arrays):
    """The largest error among `perturbed_arrays`, and which elements to compare: integers that vary are ties."""
    if expected.dtype.kind == "f":
        return max(compute_error(expected, array) for array in perturbed_arrays), True
    return 0, np.all([array == expected for array in perturbed_arrays], axis=0)


class Fuzzer:
    def __init__(self, pool, options, backends=BACKENDS):
        self._pool, self._options, self._backends = pool, options, backends

    def run_model(self, model, inputs, backend):
        with self._pool.acquire_process() as process:
            try:
                counts = process.load(model, backend.device, enforce_f32=not backend.is_fp16)
                return Run(process.run(inputs), counts.delegated == counts.nodes)
            except NoGpuError:
                raise
            except RunError as error:
                return Run({}, failure=str(error))

    def check_case(self, case, passes_inputs=False, backends=None):
        """The most severe result among `backends`. With `passes_inputs`, translation is given the case's inputs."""
        try:
            with handle_diagnostics(lambda _: None):
                translation = tac.translate(case.model, inputs=case.inputs if passes_inputs else None, **self._options)
        except Exception:
            return Result("crash", detail=traceback.format_exc(limit=-3))
        if translation.model == case.model:
            return Result("unchanged")
        expected, result = run_on_cpu(case.model, case.inputs), Result("right")
        for backend in backends or self._backends:
            results = [result, *self._compare_outputs(case, translation.model, expected, backend)]
            result = max(results, key=lambda item: OUTCOMES.index(item.outcome))
            if result.outcome == "wrong":
                break
        return result._replace(rule_names=tuple(translation.report.rewrites), translated_model=translation.model)

    def _compare_outputs(self, case, translated_model, expected, backend):
        """Yield a result for each output that is not right."""
        run = self.run_model(translated_model, case.inputs, backend)
        for name, array in run.outputs.items():
            if backend.device == "CPU" and array.shape != expected[name].shape:
                yield Result("wrong", backend, f"{name} has shape {array.shape}, expected {expected[name].shape}")
        names = [name for name in expected if compute_error(expected[name], run.outputs.get(name)) > backend.tolerance]
        if not names:
            return
        original_run = self.run_model(case.model, case.inputs, backend)
        has_nan = any(np.isnan(array).any() for array in compute_intermediate_arrays(case).values())
        perturbed = [run_perturbed(case, backend.relative_noise, seed) for seed in range(_PERTURBED_RUN_COUNT)]
        rounded = {}
        if backend.is_fp16 and not original_run.is_fully_delegated:
            rounded = run_perturbed(case, 0, 0, rounds_to_fp16=True)
        for name in names:
            sensitivity, is_compared = compute_sensitivity(expected[name], [outputs[name] for outputs in perturbed])
            error, original_error, rounded_error = (
                compute_error(expected[name], outputs.get(name), is_compared)
                for outputs in (run.outputs, original_run.outputs, rounded)
            )
            # A relative error of 1 leaves no correct digit, so all errors from there on are equally wrong.
            if run.outputs and (has_nan or min(error, 1) <= sensitivity):
                outcome = "ill_conditioned"
            elif min(error, 1) <= _ERROR_RATIO * original_error:
                outcome = "inherited"
            elif run.outputs and rounded and min(error, 1) <= _ERROR_RATIO * rounded_error:
                outcome = "moved_to_fp16"
            else:
                outcome = "wrong"
            errors = f"{name} has error {error:.2g} (original {original_error:.2g}, noise {sensitivity:.2g})"
            yield Result(outcome, backend, run.failure or errors)

    def shrink(self, case, result, passes_inputs=False):
        """A subgraph with the same outcome on the same back end, and its result."""

        def check_candidate(candidate):
            return self.check_case(candidate, passes_inputs, [result.backend])

        smallest = shrink_case(case, lambda candidate: check_candidate(candidate).outcome == result.outcome)
        return smallest, check_candidate(smallest)


def write_case(directory, seed, case, result):
    """The inputs have a leading axis of calls, as `--inputs` accepts."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"seed_{seed}.tflite").write_bytes(case.model)
    np.savez(directory / f"seed_{seed}.npz", **{name: array[None] for name, array in case.inputs.items()})
    if result.translated_model:
        (directory / f"seed_{seed}.translated.tflite").write_bytes(result.translated_model)


def fuzz_seeds(fuzzer, args):
    """Print each finding, and return how many there are."""
    outcome_counts, rule_names, finding_count = Counter(), set(), 0
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        with caching():
            case, passes_inputs = generate_case(seed, args.max_ops), seed % 2 == 1
            result = fuzzer.check_case(case, passes_inputs)
            outcome_counts[result.outcome] += 1
            rule_names.update(result.rule_names)
            is_undetected = args.validate and result.outcome == "moved_to_fp16"
            is_finding = result.outcome in ("wrong", "crash") or (is_undetected and passes_inputs)
            finding_count += is_finding
            if is_finding or is_undetected or result.outcome in args.show.split(","):
                if args.shrink:
                    case, result = fuzzer.shrink(case, result, passes_inputs)
                write_case(args.output_directory, seed, case, result)
                print(f"{result.outcome} {seed} on {result.backend.name}: {result.detail}")
                print(f"  rules: {', '.join(result.rule_names)}\n  graph: {describe_case(case)}", flush=True)
        if outcome_counts.total() % 100 == 0 or outcome_counts.total() == args.seeds:
            counts = ", ".join(f"{outcome_counts[outcome]} {outcome}" for outcome in OUTCOMES)
            print(f"seeds {args.first_seed} to {seed}: {counts}; {len(rule_names)} rules applied", flush=True)
    return finding_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=100, help="the number of graphs")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--max-ops",
        type=int,
        default=_DEFAULT_MAX_OP_COUNT,
        help="for each graph; every tenth may have 6 times as many",
    )
    parser.add_argument("--validate", action="store_true", help="translate with validation, as users do by default")
    parser.add_argument("--show", default="", metavar="A,B", help="also list and write graphs with these outcomes")
    parser.add_argument("--no-shrink", dest="shrink", action="store_false", help="keep all ops of a listed graph")
    parser.add_argument(
        "--output-directory", type=Path, default=Path("build/fuzz"), help="for each listed graph and its inputs"
    )
    args = parser.parse_args()
    if args.seeds < 1 or args.first_seed < 0 or args.max_ops < 1:
        parser.error("--seeds and --max-ops must be positive, and --first-seed must not be negative")
    os.environ.setdefault("GALLIVM_PERF", "nopt")  # Lavapipe compiles shaders faster without LLVM's optimizations.
    try:
        if not gpu_has_fp16():
            parser.error("the Vulkan driver has no fp16; set VK_ICD_FILENAMES to one that has, such as lavapipe")
    except NoGpuError as error:
        parser.error(str(error))
    with (
        closing(ProcessPool()) as pool,
        mock.patch.object(range_sampling, "RuntimeProcess", pool.acquire_process),
        mock.patch.object(validator, "RuntimeProcess", pool.acquire_process),
    ):
        return int(fuzz_seeds(Fuzzer(pool, TRANSLATE_OPTIONS | {"validate": args.validate}), args) > 0)


if __name__ == "__main__":
    sys.exit(main())
