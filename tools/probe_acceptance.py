#!/usr/bin/env python3
"""Check which ops TAC expects a device to accept against its real compiler: Vela for Ethos-U, LiteRT for XNNPACK.

With models it lists the ops that the two disagree on. Without, it does so for seeded small graphs of every generator.
"""

import argparse
import contextlib
import functools
import multiprocessing
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import generator_path  # noqa: F401
import tac
from cases import CHAINS, GENERATORS, generate_case
from probe import describe_case, get_context, get_runtime_process
from tac.runtime.cpu import RunError
from tac.support.files import InputFile
from tac.tflite.container import read_container
from tac.tflite.options import builtin_to_op_name, get_builtin_code

VELA_CONFIGURATIONS = {"ETHOS_U55": "ethos-u55-128", "ETHOS_U65": "ethos-u65-256", "ETHOS_U85": "ethos-u85-256"}


def run_vela(model, device, directory, *flags):
    """The compiled model's path, or None."""
    path = Path(directory) / "model.tflite"
    path.write_bytes(model)
    settings = ["--accelerator-config", VELA_CONFIGURATIONS[device], "--output-dir", directory, *flags]
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run([sys.executable, "-m", "ethosu.vela", path, *settings], capture_output=True, timeout=60)
    return compiled if (compiled := path.with_name("model_vela.tflite")).exists() else None


def count_vela_cpu_ops(model, device):
    """Counts the ops that Vela places on the CPU, by op name. None if Vela fails."""
    with tempfile.TemporaryDirectory() as directory:
        if not (compiled := run_vela(model, device, directory)):
            return None
        root = read_container(InputFile(compiled)).root
    codes = [root["operator_codes"][op["opcode_index"]] for graph in root["subgraphs"] for op in graph["operators"]]
    return Counter(
        builtin_to_op_name(get_builtin_code(code)).partition(".")[2]
        for code in codes
        if code["custom_code"] != b"ethos-u"
    )


def compare_placement(model, device):
    """(op count, mismatch count, description), or None if the compiler fails."""
    predicted = tac.explain(model, device_specs=[device, "CPU"]).original
    if device == "XNNPACK":
        try:
            actual = get_runtime_process().load(model, device)
        except RunError:
            get_runtime_process().close()
            return None
        return (
            actual.nodes,
            abs(actual.delegated - predicted.delegated),
            f"delegates {actual.delegated}, not {predicted.delegated}",
        )
    if (actual := count_vela_cpu_ops(model, device)) is None:
        return None
    expected = Counter(node.kind for node in predicted.ops if node.device == "CPU")
    extra_delegated, extra_on_cpu = expected - actual, actual - expected
    return (
        predicted.nodes,
        extra_delegated.total() + extra_on_cpu.total(),
        f"also delegates {dict(extra_delegated)}, also rejects {dict(extra_on_cpu)}",
    )


def probe_generator(generator, seeds, device):
    cases = [generated[0] for seed in range(seeds) if (generated := generate_case(generator, seed, get_context()))]
    # Vela is slow to start, and rejects every float op.
    cases = [case for case in cases if device == "XNNPACK" or "f32" not in describe_case(case).partition(";")[0]]
    return [(describe_case(case), compare_placement(case.model, device)) for case in cases]


def probe_model(path, device):
    return [(path.name, compare_placement(path.read_bytes(), device))]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["XNNPACK", *VELA_CONFIGURATIONS])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--generators", default=",".join(sorted(GENERATORS.keys() - CHAINS)))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--min-agreement", type=float, default=0.99)
    args = parser.parse_args()
    probe = probe_model if args.models else functools.partial(probe_generator, seeds=args.seeds)
    op_count = mismatch_count = 0
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for results in pool.map(
            functools.partial(probe, device=args.device), args.models or args.generators.split(",")
        ):
            for subject, (count, misplaced, text) in ((subject, result) for subject, result in results if result):
                op_count, mismatch_count = op_count + count, mismatch_count + misplaced
                if misplaced:
                    print(f"{subject}: {text}", flush=True)
    print(f"{op_count - mismatch_count} of {op_count} ops agree ({1 - mismatch_count / op_count:.2%})")
    return int(1 - mismatch_count / op_count < args.min_agreement)


if __name__ == "__main__":
    sys.exit(main())
