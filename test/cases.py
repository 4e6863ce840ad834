"""The registry of seeded graph generators. Each `*_cases.py` module in this directory adds to it."""

import zlib
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from chain_cases import CHAINS
from graphs import Graph, run_on_cpu
from op_cases import GENERATORS, RULE_GENERATORS
from tac.bindings import ir
from tac.runtime.cpu import RunError

__all__ = ["CHAINS", "GENERATORS", "RULE_GENERATORS", "generate_case", "sample_case"]

_MAX_ATTEMPTS = 20

for _path in sorted(Path(__file__).parent.glob("*_cases.py")):
    if not _path.name.startswith("test_"):
        import_module(_path.stem)


def sample_case(generator_name, seed, context=None, *, attempt=0, edge_values=False):
    """Return one seeded graph, which LiteRT may reject; or None if it fails MLIR's verifier."""
    graph = Graph([zlib.crc32(generator_name.encode()), seed, attempt], context, edge_values=edge_values)
    results = GENERATORS[generator_name](graph, generator_name)
    case = graph.finish(*(results if isinstance(results, list) else [results]))
    try:
        case.module.operation.verify()
    except ir.MLIRError:
        return None
    return case


def generate_case(generator_name, seed, context=None):
    """Return the seed's first graph that LiteRT's CPU kernels run, and its outputs; or None if there is none."""
    for attempt in range(_MAX_ATTEMPTS):
        if case := sample_case(generator_name, seed, context, attempt=attempt):
            with suppress(RunError):
                return case, run_on_cpu(case.model, case.inputs)
    return None
