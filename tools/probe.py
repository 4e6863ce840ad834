#!/usr/bin/env python3
"""Check TAC's GPU table against LiteRT's real accelerator, on seeded small graphs from every generator.

It needs a Vulkan driver; a software one will do. Each finding is one line, and any finding fails the run:

    claims    the table and the accelerator disagree on how many nodes are delegated
    wrong     the accelerator fails or miscomputes a graph that the table calls safe
    changed   (--translate) the translated graph gives other results on the CPU
    unsafe    (--translate) the translated graph fails or is miscomputed on the GPU

Wheels before 2.1.5 cannot enforce f32, so they need a driver without fp16, such as Chromium's.
"""

import argparse
import functools
import hashlib
import multiprocessing
import pickle
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import generator_path  # noqa: F401
from cases import GENERATORS, generate_case
from graphs import Case, describe_differences, read_model_bytes
from probe_wheels import WheelProcess, install_wheel
from tac.bindings import caching, create_context
from tac.driver.compilation import DeviceInstances
from tac.driver.pipeline import Options
from tac.hardware import get_hardware
from tac.hardware.registry import use_hardware
from tac.ir.builder import get_op_attributes
from tac.ir.constants import get_constant_array
from tac.ir.functions import get_defined_functions
from tac.ir.ops import from_attribute, work_ops
from tac.ir.types import type_of
from tac.legalization.delegation import predict_delegation
from tac.legalization.op_versions import create_version_constraint, lacks_kernel
from tac.passes import FitToRuntime
from tac.rewriter.constraints import use_rewrite_constraints
from tac.runtime.cpu import CpuModel, RunError
from tac.runtime.process import NoGpuError, RuntimeProcess
from tac.tflite.writer import serialize_model

FINDINGS = ("claims", "wrong", "changed", "unsafe")


class Observation(NamedTuple):
    delegated: int | None
    nodes: int | None
    outputs: dict | None
    message: str


@functools.cache
def get_runtime_process():
    return RuntimeProcess()


@functools.cache
def get_wheel_process(wheel):
    return WheelProcess(wheel.directory)


def run_on_gpu(case, expected, cache=None, wheel=None):
    """Without `wheel`, on the installed ai-edge-litert."""
    model, inputs, process = case.model, case.inputs, get_wheel_process(wheel) if wheel else get_runtime_process()
    cache_file = cache and cache / hashlib.sha256(model + pickle.dumps((inputs, wheel and wheel.release))).hexdigest()
    if cache_file and cache_file.exists():
        return Observation(*pickle.loads(cache_file.read_bytes()))
    counts = None, None
    try:
        node_count = len(work_ops(case.module.operation))
        counts = process.load_on_gpu(model, node_count) if wheel else process.load(model, "GPU")
        reasons = re.findall(r"^[A-Z][A-Z_0-9]+(?<!INFO)(?<!ERROR)(?<!WARNING): .*", process.last_log, re.MULTILINE)
        outputs = process.run_on_gpu(inputs, expected) if wheel else process.run(inputs)
        observation = Observation(*counts, outputs, "; ".join(reasons))
    except NoGpuError:
        raise
    except RunError as error:
        process.close()  # A failure can leave the device unusable.
        observation = Observation(*counts, None, str(error))
    if cache_file:
        cache_file.write_bytes(pickle.dumps(tuple(observation)))
    return observation


def describe_case(case):
    """The graph's ops on one line, with constants marked by `=`."""

    def describe_operand(value):
        tensor, array = type_of(value), get_constant_array(value)
        if tensor.dtype == "none":
            return "none"
        if array is not None and array.size <= 8 and tensor.element in ("i32", "i64"):
            return f"{tensor.element}={array.tolist()}".replace(" ", "")
        per_axis = "/axis" if tensor.quantization and not tensor.quantization.is_per_tensor else ""
        return f"{tensor.element}{per_axis}{'=' * (array is not None)}{list(tensor.shape or ())}".replace(" ", "")

    def describe_attributes(op):
        values = {
            name: from_attribute(attribute) for name, attribute in get_op_attributes(op).items() if name != "qtype"
        }
        is_default = {
            name: value in (0, "NONE", "DEFAULT") or (name.startswith(("stride", "dil")) and value == 1)
            for name, value in values.items()
        }
        return "".join(f" {name}={value}" for name, value in values.items() if not is_default[name])

    return "; ".join(
        f"{op.name.partition('.')[2]}({' '.join(map(describe_operand, op.operands))}) -> "
        f"{' '.join(map(describe_operand, list(op.results)[:1]))}{describe_attributes(op)}"
        for op in work_ops(case.module.operation)
    )


def get_tolerances(text):
    """The CPU's dynamic-range kernels quantize their input, and the GPU's do not."""
    return {"steps": 2, "tolerance": 0.08 if re.search(r"f32\[.*qi8|qi8.*f32\[", text) else 1e-3}


def predict_gpu_result(model):
    """The delegated node count, and whether the table predicts a known defect."""
    module, gpu = read_model_bytes(model, get_context()).module, get_hardware("GPU")
    delegations = [predict_delegation(function, gpu) for function in get_defined_functions(module.operation)]
    return sum(len(item.delegated) for item in delegations), any(
        item.defective_nodes or item.graph_reason for item in delegations
    )


@functools.cache
def get_context():
    return create_context()


def check_table(case, expected, cache, wheel=None):
    text, observation = describe_case(case), run_on_gpu(case, expected, cache, wheel)
    delegated, has_defect = predict_gpu_result(case.model)
    if observation.outputs is None:
        failure = observation.message
    else:
        failure = describe_differences(expected, observation.outputs, **get_tolerances(text))
    if (
        re.match(r"(equal|not_equal|less|greater)\w*\(q", text) and observation.outputs
    ):  # The CPU rounds its inputs to compare them.
        failure = failure if np.mean(expected["out0"].ravel() != observation.outputs["out0"].ravel()) > 0.07 else ""
    if observation.delegated not in (None, delegated):
        return "claims", f"{observation.delegated} nodes, not {delegated}: {text} {observation.message}"
    if failure and not has_defect:
        return "wrong", f"{text}: {failure}"
    return "defect" if failure else "false_alarm" if has_defect else "agrees", text


def check_translation(case, expected, cache, wheel=None):
    text, model = describe_case(case), read_model_bytes(case.model, get_context())
    FitToRuntime().run(model.module.operation)
    model.module.operation.verify()
    translated = serialize_model(model)
    try:
        failure = describe_differences(expected, CpuModel(translated).run(case.inputs))
    except RunError as error:
        failure = str(error)
    if failure:
        return "changed", f"{text}: {failure}"
    outcome, detail = check_table(Case(translated, case.inputs, model.module), expected, cache, wheel)
    if outcome in ("wrong", "defect"):
        return "unsafe", f"{text} => {detail}"
    observation = run_on_gpu(Case(translated, case.inputs, model.module), expected, cache, wheel)
    return (
        outcome if outcome == "claims" else "full" if observation.delegated == observation.nodes else "partial",
        f"{text} => {detail}",
    )


def probe_generator(generator, seeds, translate, cache, wheel=None):
    results, devices = [], DeviceInstances(Options(runtime_version=wheel and wheel.release))
    constraints = [create_version_constraint(devices.release)] if wheel else []
    for seed in seeds:
        with caching(), use_hardware(devices), use_rewrite_constraints(constraints):
            generated = generate_case(generator, seed, get_context())
            ops = work_ops(generated[0].module.operation) if generated else []
            if generated and not (wheel and any(lacks_kernel(devices.release, op) for op in ops)):
                results.append((seed, *(check_translation if translate else check_table)(*generated, cache, wheel)))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("generators", nargs="*", default=sorted(GENERATORS), help="default: all")
    parser.add_argument("--seeds", type=int, default=50, help="graphs for each generator")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--translate", action="store_true", help="check each graph's translation instead")
    parser.add_argument(
        "--show", default="", metavar="A,B", help="also list: agrees, false_alarm, defect, partial, full"
    )
    parser.add_argument("--cache", type=Path, help="a directory that caches the accelerator's results")
    parser.add_argument("--jobs", type=int, help="default: one for each core")
    parser.add_argument("--runtime-version", metavar="X.Y.Z", help="install that wheel, and check its table")
    parser.add_argument("--wheels", type=Path, default=Path("build/wheels"), help="the directory to install it in")
    args = parser.parse_args()
    wheel = args.runtime_version and install_wheel(args.runtime_version, args.wheels)
    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    seeds, outcome_counts = range(args.first_seed, args.first_seed + args.seeds), Counter()
    batches = [
        (generator, seeds[start : start + 50]) for generator in args.generators for start in range(0, len(seeds), 50)
    ]
    probe = functools.partial(probe_generator, translate=args.translate, cache=args.cache, wheel=wheel)
    with ProcessPoolExecutor(args.jobs, mp_context=multiprocessing.get_context("spawn")) as pool:
        for results in pool.map(probe, *zip(*batches, strict=True)):
            for seed, outcome, detail in results:
                outcome_counts[outcome] += 1
                if outcome in (*FINDINGS, *args.show.split(",")):
                    print(f"{outcome} {seed} {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.most_common()))
    return int(any(outcome in FINDINGS for outcome in outcome_counts))


if __name__ == "__main__":
    sys.exit(main())
