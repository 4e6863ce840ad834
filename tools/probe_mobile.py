#!/usr/bin/env python3
"""Check the tables of GPU_CLASSIC and QUALCOMM_HTP against the real delegate and the real compiler.

It takes models, or else seeded small graphs from every generator. Each finding is one line:

    claims    the table and the back end disagree on how many nodes stay on the CPU
    fails     the back end fails on a graph that the table calls safe
    unsafe    (--translate-for) the back end builds the original, and fails on the translation
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import generator_path  # noqa: F401
import tac
from cases import GENERATORS, generate_case
from graphs import read_model_bytes
from mobile_back_ends import PLACEMENT_ORACLES
from probe import describe_case, get_context
from tac.bindings import caching
from tac.hardware import get_hardware
from tac.ir.functions import get_defined_functions
from tac.legalization.delegation import predict_delegation

FINDINGS = ("claims", "fails", "unsafe")


def compare_placement(model, device, placement):
    """The outcome, and its details. `placement` is what the back end did with `model`."""
    module = read_model_bytes(model, get_context()).module
    delegation = predict_delegation(get_defined_functions(module.operation)[0], get_hardware(device))
    defects = [delegation.unsupported_reasons[node] for node in delegation.defective_nodes]
    if placement.failure:
        return "defect" if defects or delegation.graph_reason else "fails", placement.failure
    if placement.cpu_node_count != (predicted := len(delegation.fallback_ops)):
        return "claims", f"{placement.cpu_node_count} nodes on the CPU, not {predicted}"
    return "defect_not_seen" if defects else "partial" if predicted else "full", "; ".join(defects)


def check_model(model, device, target=None):
    """With `target`, checks the model's translation for that device."""
    place = PLACEMENT_ORACLES[device]
    if target is None:
        return compare_placement(model, device, place(model))
    translated = tac.translate(model, device_specs=[target, "CPU"], precision="f32").model
    placement = place(translated)
    if placement.failure and place(model).failure == "":
        return "unsafe", placement.failure
    return compare_placement(translated, device, placement)


def generate_models(generators, seed_count):
    for generator in generators:
        for seed in range(seed_count):
            if generated := generate_case(generator, seed, get_context()):
                yield f"{generator} {seed} {describe_case(generated[0])[:400]}", generated[0].model


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=PLACEMENT_ORACLES)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--generators", default=",".join(sorted(GENERATORS)))
    parser.add_argument("--seeds", type=int, default=20, help="graphs for each generator")
    parser.add_argument("--translate-for", metavar="DEVICE", help="check each graph's translation for DEVICE instead")
    parser.add_argument("--show", default="", metavar="A,B", help="also list: full, partial, defect, defect_not_seen")
    parser.add_argument("--min-agreement", type=float, default=0.99)
    args = parser.parse_args()
    models = ((path.name, path.read_bytes()) for path in args.models)
    counts = Counter()
    for subject, model in models if args.models else generate_models(args.generators.split(","), args.seeds):
        with caching():
            outcome, detail = check_model(model, args.device, args.translate_for)
        counts[outcome] += 1
        if outcome in (*FINDINGS, *args.show.split(",")):
            print(f"{outcome} {subject}: {detail}", flush=True)
    agreement = 1 - sum(counts[outcome] for outcome in FINDINGS) / counts.total()
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()), f"({agreement:.2%} agree)")
    return int(agreement < args.min_agreement or counts["unsafe"] > 0)


if __name__ == "__main__":
    sys.exit(main())
