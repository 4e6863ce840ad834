#!/usr/bin/env python3
"""Check one of TAC's claims on a set of models. Each check prints its figures, and fails if the claim does."""

import argparse
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import tac
from baselines import compute_placement_costs
from probe_acceptance import count_vela_cpu_ops
from reference_outputs import ReferenceOutputs
from tac.ir.diagnostics import handle_diagnostics
from tac.ir.ops import get_workload, work_ops
from tac.profiling.collection import measure_models
from tac.profiling.cost_model import CostModel
from tac.runtime.cpu import RunError
from tac.runtime.process import NoGpuError, RuntimeProcess
from tac.support.files import InputFile
from tac.tflite.reader import read_model


def check_counts(paths):
    """The predicted number of delegated nodes equals the real GPU accelerator's for 95% of the models that compile."""
    matches = {"original": [], "translated": []}
    with RuntimeProcess() as process:
        for path in paths:
            translation = tac.translate(path)
            for side, model in (("original", str(path)), ("translated", translation.model)):
                predicted = getattr(translation.report, side)
                try:
                    actual = process.load(model, "GPU")
                except NoGpuError:
                    raise
                except RunError:
                    process.close()
                    continue
                matches[side].append(actual == (predicted.delegated, predicted.nodes))
                if not matches[side][-1]:
                    print(f"{path.stem}, {side}: {actual}, not {predicted.delegated} of {predicted.nodes}")
    for side, results in matches.items():
        print(f"{side}: {sum(results)} of {len(results)} agree")
    return all(np.mean(results) >= 0.95 for results in matches.values())


def check_stages(paths):
    """Staged runs, with GPU stages on the real accelerator, give the original's results."""
    warnings.simplefilter("error")  # A stage that falls back to the CPU would prove nothing.
    outcome_counts = Counter()
    for path in paths:
        with RuntimeProcess() as process:
            try:
                reference = ReferenceOutputs(path, process)
            except RunError:
                print(f"{path.stem}: the original does not run")
                continue
            is_quantized = any(" q" in f" {node.shapes}" for node in tac.explain(path).original.ops)
            measure_error = partial(reference.measure_error, is_quantized_model=is_quantized)
            # With the inputs and outputs there too, even a small model has GPU stages.
            for io_device in ("CPU", "GPU"):
                with tempfile.TemporaryDirectory() as directory:
                    tac.translate(path, stages=directory, io_device=io_device)
                    with tac.StagedModel(directory) as model:
                        error, devices = measure_error(model.run), [stage.device for stage in model.plan.stages()]
                outcome = "right"
                if error > (0.15 if is_quantized else 2e-3):
                    process.load(str(path), "GPU")
                    original_error = measure_error(process.run)
                    is_inherited = is_quantized and error <= 1.5 * original_error
                    outcome = "as inaccurate as the original on the GPU" if is_inherited else "wrong"
                    print(f"{path.stem}: error {error:.2g} on {' '.join(devices)}; the original {original_error:.2g}")
                outcome_counts[outcome] += 1
                outcome_counts["with a GPU stage"] += "GPU" in devices
    print(", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items()))
    return not outcome_counts["wrong"]


def check_placement(paths):
    """Under one cost model, our plan is never more expensive than the original's greedy pick or the runtime's rule."""
    is_best = True
    for with_rewrites in (True, False):
        rows = {path.stem: compute_placement_costs(path, with_rewrites) for path in paths}
        print(
            f"\nrewrites {'on' if with_rewrites else 'off'}, in estimated us",
            f"\n{'':38}{'ours':>10}{'greedy':>10}{'runtime':>10}",
        )
        for name, row in rows.items():
            print(f"{name:38}" + "".join(f"{cost:10.0f}" for cost in row))
            is_best &= row[0] <= min(row) * (1 + 1e-9)
        for column, name in ((1, "the greedy pick"), (2, "the runtime's rule")):
            ratios = [row[column] / row[0] for row in rows.values() if row[0]]
            print(
                f"{name} costs {statistics.geometric_mean(ratios):.2f}x ours "
                f"(from {min(ratios):.2f}x to {max(ratios):.1f}x)"
            )
    return is_best


def check_latency(paths):
    """A profile of every other model predicts the rest's CPU latency, both ways, with a median error up to 15%."""
    runnable = []
    with RuntimeProcess() as process:
        for path in sorted(paths):
            try:
                runnable += [path] * bool(process.time_operators(str(path), 0))
            except RunError:
                print(f"{path.stem}: does not run")
    measured = measure_models([InputFile(path) for path in runnable])
    errors = []
    for first in (0, 1):
        model = CostModel(item for items in measured[first::2] for item in items)
        errors += [
            abs(sum(model.get_microseconds(item.op) for item in items) / sum(item.microseconds for item in items) - 1)
            for items in measured[1 - first :: 2]
        ]
    print(f"{len(errors)} models: median error {np.median(errors):.1%}, 90th percentile {np.quantile(errors, 0.9):.0%}")
    return np.median(errors) <= 0.15


def _measure_cpu_speedups(paths, devices):
    """Each model's speed-up on one thread of XNNPACK, after translation for `devices`."""
    from ai_edge_litert.interpreter import Interpreter

    def create_runner(model):
        interpreter = Interpreter(model_content=model, num_threads=1)
        interpreter.allocate_tensors()
        for item in interpreter.get_input_details():
            interpreter.set_tensor(item["index"], np.ones(item["shape"], item["dtype"]))
        return interpreter.invoke

    def time_call(invoke):
        start = time.thread_time()
        invoke()
        return time.thread_time() - start

    speedups = []
    for path in paths:
        models = [path.read_bytes(), tac.translate(path, device_specs=devices).model]
        if models[0] == models[1]:
            speedups.append(1.0)
            continue
        # Several instances of a small model, since memory placement affects its speed.
        instance_count, round_count = (5, 40) if len(models[0]) < 1 << 24 else (1, 7)
        runners = [create_runner(model) for _ in range(instance_count) for model in models]
        times = np.array([[time_call(invoke) for invoke in runners] for _ in range(round_count)])
        before, after = np.quantile(times, 0.1, axis=0).reshape(-1, 2).min(axis=0)
        speedups.append(before / after)
        print(f"{path.stem:38}{before * 1e6:11.1f} us ->{after * 1e6:11.1f} us  {before / after:.2f}x", flush=True)
    mean, unchanged_count = statistics.geometric_mean(speedups), speedups.count(1)
    print(f"{mean:.2f}x as fast ({min(speedups):.2f}x to {max(speedups):.2f}x); {unchanged_count} unchanged")
    return speedups


def check_xnnpack(paths):
    """No model is measurably slower on XNNPACK after translation for it."""
    return min(_measure_cpu_speedups(paths, "XNNPACK,CPU")) > 0.95


def check_fallback(paths):
    """On a phone with no GPU, no model takes 1.5 times as long after translation for the GPU."""
    return min(_measure_cpu_speedups(paths, "GPU,CPU")) > 1 / 1.5


def check_workload(paths):
    """Optimizing for the GPU adds at most 10% to the multiply-adds of any model's products and convolutions."""

    def count_multiply_adds(path, optimize):
        module = read_model(InputFile(tac.translate(path, optimize=optimize).model), tac.create_context()).module
        counts = [(op.name, get_workload(op).multiply_adds) for op in work_ops(module.operation)]
        in_layers = sum(count for name, count in counts if re.search("conv|fully_connected|matmul", name))
        return np.maximum([in_layers, sum(count for _, count in counts)], 1)

    ratios = np.array([count_multiply_adds(path, True) / count_multiply_adds(path, False) for path in paths])
    for path, (in_layers, in_all) in zip(paths, ratios, strict=True):
        print(f"{path.stem:38}{in_layers:.3f}x; {in_all:.3f}x with elementwise work")
    return ratios[:, 0].max() <= 1.1


def check_ethos(paths):
    """Translating for the Ethos-U55 at least halves what Vela leaves to the CPU, with the same results."""
    totals, is_equal = np.zeros(2, int), True
    for path in paths:
        translated = tac.translate(path, device_specs="ETHOS_U55,CPU").model
        placements = [count_vela_cpu_ops(model, "ETHOS_U55") for model in (path.read_bytes(), translated)]
        if None in placements:
            print(f"{path.stem:38}Vela aborts on the {'original' if placements[0] is None else 'translation'}")
            is_equal &= placements[0] is None
            continue
        cpu_op_counts = [placement.total() for placement in placements]
        verification = tac.verify(path, translated)
        totals, is_equal = totals + cpu_op_counts, is_equal and verification.is_equal
        print(f"{path.stem:38}{cpu_op_counts[0]:4} ->{cpu_op_counts[1]:4}  {verification}")
    print(f"CPU operators: {totals[0]} -> {totals[1]}")
    return is_equal and 2 * totals[1] <= totals[0]


def main():
    checks = {
        check.__name__.removeprefix("check_"): check
        for check in (
            check_counts,
            check_stages,
            check_placement,
            check_latency,
            check_xnnpack,
            check_fallback,
            check_workload,
            check_ethos,
        )
    }
    listing = "\n".join(f"{name}: {check.__doc__}" for name, check in checks.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("models", nargs="+", type=Path)
    args = parser.parse_args()
    with handle_diagnostics(lambda _: None):
        return int(not checks[args.check](args.models))


if __name__ == "__main__":
    sys.exit(main())
