#!/usr/bin/env python3
"""Corrupt each kind of file that TAC reads, by seeded mutation. Each must be accepted, or rejected with its name.

Cases run in a worker process with memory and time limits, so a crash, a hang or a huge allocation is a finding too.
"""

import argparse
import json
import multiprocessing
import random
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

MEMORY_BYTES, TIMEOUT_SECONDS = 4 << 30, 20
EDGE_NUMBERS = (0, 1, 2, 127, 255, 2**15, 2**31 - 1, 2**31, 2**32 - 1, 2**32 - 2)
JSON_VALUES = (None, True, -1, 0, 1e308, 10**30, "", "../x", "t0", [], {}, [[]], [1], float("nan"))
FILTER = """tac_filters { op_filter { op_name_pattern: "^tfl[.](add|mul)" match_type: INVERT_MATCH } }
tac_filters { function_filter { function_name_pattern: "[[:alpha:]]+" filter_type: INCLUDE_TARGET_ANNOTATION } }"""
TIMES = """============================== Run Order ==============================
node type, first, avg_ms, %, cdf%, mem KB, times called, name
TANH, 0.11, 0.093, 44.8%, 44.8%, 0, 1, [out0]:0
"""
READERS = ("tflite", "filter", "profile", "plan", "times", "litertlm", "task")


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        offset, style = rng.randrange(len(data)), rng.random()
        if style < 0.45:
            data[offset] = rng.choice(
                (rng.randrange(256), data[offset] ^ 1 << rng.randrange(8), (data[offset] + 1) % 256)
            )
        elif style < 0.9:
            data[offset - offset % 4 : offset - offset % 4 + 4] = rng.choice(
                (*EDGE_NUMBERS, rng.randrange(16))
            ).to_bytes(4, "little")
        else:
            data[offset : rng.choice((len(data), offset + 1))] = rng.choice((b"", b"{" * 5000))
        data = data or bytearray(1)
    return bytes(data)


def mutate_bundle(data, rng):
    """Most of a bundle is padding and contents, so this favours its header and its zip directory."""
    start, end = rng.choice(((0, len(data)), (0, 400), (0, 400), (len(data) - 150, len(data))))
    return data[:start] + mutate_bytes(data[start:end], rng) + data[end:]


def mutate_json(data, rng):
    if rng.random() < 0.3:
        return mutate_bytes(data, rng)
    root = container = json.loads(data)
    while True:
        key = rng.choice(list(container) if isinstance(container, dict) else range(len(container)))
        if not container[key] or not isinstance(container[key], dict | list) or rng.random() < 0.15:
            container[key] = rng.choice(JSON_VALUES)
            return json.dumps(root).encode()
        container = container[key]


def run_case(reader, seed, directory):
    import generator_path  # noqa: F401
    import tac
    from bundles import MODEL, TOKENIZER, create_litertlm, create_task
    from cases import GENERATORS, generate_case
    from graphs import Graph
    from helpers import build_case, build_legalizable_graph
    from tac.ir.functions import get_defined_functions
    from tac.ir.ops import work_ops
    from tac.profiling.collection import match_timings
    from tac.profiling.profile import Measurement, Profile, describe_op
    from tac.profiling.timings import read_benchmark
    from tac.support.files import InputFile

    rng, path = random.Random(seed), directory / "mutated"
    context = tac.create_context()
    graph = Graph(0, context)
    case = graph.finish(graph.unary("tanh", graph.input(graph.tensor((1, 8), "f32"))))
    if reader == "tflite":
        kind = rng.choice([*sorted(GENERATORS), *["stateful"] * 30])
        path.write_bytes(mutate_bytes((generate_case(kind, seed, context) or [case])[0].model, rng))
        tac.translate(
            path, device_specs=[rng.choice(("GPU", "GPU", "NNAPI", "XNNPACK", "ETHOS_U85")), "CPU"]
        ).report.to_text()
    elif reader in ("litertlm", "task"):
        changed = build_case(build_legalizable_graph).model
        bundle = create_task({"a.tflite": changed, "b.task": create_task({"c.tflite": case.model, "labels": b"cat"})})
        if reader == "litertlm":
            sections = [(TOKENIZER, b"vocabulary"), (MODEL, changed), (MODEL, case.model, {"model_type": "other"})]
            bundle = create_litertlm(*sections)
        path.write_bytes(mutate_bundle(bundle, rng))
        translation = tac.translate(path, precision="f32")
        translation.report.to_text()
        tac.explain(translation.model, precision="f32")  # Its errors do not name the mutated file, and so are findings.
    elif reader == "filter":
        path.write_bytes(mutate_bytes(FILTER.encode(), rng))
        tac.translate(case.model, filter_file=path)
    elif reader == "times":
        path.write_bytes(mutate_bytes(TIMES.encode(), rng))
        match_timings(InputFile(case.model), read_benchmark(InputFile(path)), str(path))
    elif reader == "profile":
        ops = work_ops(get_defined_functions(case.module.operation)[0])
        path.write_bytes(
            mutate_json(Profile({"CPU": [Measurement(describe_op(op), 2.0) for op in ops]}, []).to_json().encode(), rng)
        )
        tac.explain(generate_case("mixed", seed, context)[0].model, cost_profiles=[path])
    else:
        tac.translate(case.model, stages=path)
        (path / "plan.json").write_bytes(mutate_json((path / "plan.json").read_bytes(), rng))
        model = tac.StagedModel(path)
        model.run(dict.fromkeys(next(iter(model.plan.signatures.values())).inputs, case.inputs["in0"]))


def run_cases(reader, seeds, current, findings):
    import warnings

    import tac
    from tac.ir.diagnostics import handle_diagnostics

    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    for seed in seeds:
        current.value = seed
        signal.alarm(TIMEOUT_SECONDS)
        with tempfile.TemporaryDirectory() as directory, handle_diagnostics(lambda _: None):
            try:
                run_case(reader, seed, Path(directory))
            except tac.TacError as error:
                has_location = error.location is not None or (reader == "plan" and "input" in str(error))
                if "mutated" not in str(error) and not has_location:
                    findings.put(f"{reader} {seed}: the message does not name the file: {error}")
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                findings.put(f"{reader} {seed}: {error!r:.150} at {Path(frame.filename).name}:{frame.lineno}")


def fuzz(reader, seeds):
    """The findings, as lines."""
    process_context = multiprocessing.get_context("spawn")
    current, queue, findings = process_context.Value("q"), process_context.SimpleQueue(), []
    while seeds:
        worker = process_context.Process(target=run_cases, args=(reader, seeds, current, queue))
        worker.start()
        while worker.is_alive() or not queue.empty():
            findings += [queue.get()] if not queue.empty() else worker.join(0.05) or []
        if worker.exitcode:
            findings.append(f"{reader} {current.value}: the process ended with {worker.exitcode}")
        seeds = range(current.value + 1, seeds.stop)
    return findings


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("readers", nargs="*", default=READERS)
    parser.add_argument("--seeds", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    findings = [
        line for reader in args.readers for line in fuzz(reader, range(args.first_seed, args.first_seed + args.seeds))
    ]
    print(*findings, f"{len(findings)} findings in {args.seeds * len(args.readers)} cases", sep="\n")
    return int(bool(findings))


if __name__ == "__main__":
    sys.exit(main())
