"""Creating a cost profile: from runs on this machine, or from the times that another tool reported for a model."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tac.bindings import caching, create_context, ir
from tac.ir.functions import get_defined_functions, get_entry_block
from tac.ir.ops import get_attribute, get_block_ops, get_op_name, is_compute_op
from tac.profiling.profile import Measurement, describe_op
from tac.profiling.timings import Timing
from tac.runtime.cpu import RunError
from tac.runtime.process import RuntimeProcess
from tac.support.errors import TacError
from tac.support.files import InputFile
from tac.support.progress import report_progress
from tac.tflite.model import Model
from tac.tflite.reader import read_model

DEFAULT_SECONDS = 0.5
_ITERATION_COUNT = 7


def measure_models(files: Sequence[InputFile], seconds: float = DEFAULT_SECONDS) -> list[list[Measurement]]:
    """Time each op of each model on LiteRT's built-in kernels.

    CPU speed varies with the machine's load, so the models are interleaved, and each op keeps its minimum time.
    """
    profiled_models = [_ProfiledModel.from_file(file) for file in files]
    minimum_times: list[dict[tuple[int, int], float]] = [{} for _ in files]
    with ExitStack() as copies:
        paths = [copies.enter_context(file.as_path()) for file in files]
        for index in range(_ITERATION_COUNT):
            with RuntimeProcess() as process:
                for file, path, times in zip(files, paths, minimum_times, strict=True):
                    report_progress(f"iteration {index + 1} of {_ITERATION_COUNT}: timing {Path(file.name).name}")
                    try:
                        measured = process.time_operators(path, seconds / _ITERATION_COUNT)
                    except RunError as error:
                        raise RunError(f"{file.name}: {error}") from None
                    times |= {op_key: min(time, times.get(op_key, time)) for op_key, time in measured.items()}
    return [
        list(profiled_model.match_timings(Timing(*op_key, None, None, time) for op_key, time in times.items()))
        for profiled_model, times in zip(profiled_models, minimum_times, strict=True)
    ]


def match_timings(file: InputFile, timings: list[Timing], source_name: str) -> list[Measurement]:
    """Give each timing its op in the model. Rows that time a delegate's whole partition belong to none."""
    op_timings = [timing for timing in timings if "Delegate" not in (timing.kind or "")]
    if not op_timings:
        raise TacError(f"{source_name}: a delegate ran every op; run benchmark_model with --use_xnnpack=false")
    model = _ProfiledModel.from_file(file)
    measurements = list(model.match_timings(model.infer_subgraphs(op_timings)))
    if 2 * len(measurements) < len(op_timings):
        raise TacError(
            f"{source_name}: only {len(measurements)} of its {len(op_timings)} ops are in {Path(file.name).name}; "
            "is it for another model?"
        )
    return measurements


def _get_operator_name(op: ir.Operation) -> str:
    """As LiteRT prints it: CONV_2D, or the code of a custom op."""
    return str(get_attribute(op, "custom_code") or get_op_name(op).removeprefix("tfl.").replace(".", "_").upper())


def _strip_separators(names: str) -> str:
    """Tools turn the commas between names into tabs or spaces."""
    return re.sub(r"[\s,]", "", names)


@dataclass
class _ProfiledModel:
    model: Model
    operators: list[list[ir.Operation]]

    @classmethod
    def from_file(cls, file: InputFile) -> _ProfiledModel:
        model = read_model(file, create_context())
        bodies = map(get_entry_block, get_defined_functions(model.module.operation))
        return cls(model, [[op for op in get_block_ops(body) if is_compute_op(op)] for body in bodies])

    def infer_subgraphs(self, timings: Sequence[Timing]) -> Iterator[Timing]:
        """Give each timing without a subgraph one that has an op of its name at its index, or else drop it.

        The subgraph that explains the most timings is preferred, and no op gets two timings.
        """
        subgraphs_by_op = defaultdict[tuple[int | None, str | None], list[int]](list)
        for subgraph, ops in enumerate(self.operators):
            for index, op in enumerate(ops):
                subgraphs_by_op[index, _get_operator_name(op)].append(subgraph)
        match_counts = Counter(subgraph for item in timings for subgraph in subgraphs_by_op[item.operator, item.kind])
        for timing in timings:
            if timing.subgraph is not None:
                yield timing
            elif candidates := subgraphs_by_op[timing.operator, timing.kind]:
                candidates.remove(subgraph := max(candidates, key=match_counts.__getitem__))
                yield timing._replace(subgraph=subgraph)

    def match_timings(self, timings: Iterable[Timing]) -> Iterator[Measurement]:
        names = [[_strip_separators("".join(self.model.get_tensor_names(op))) for op in ops] for ops in self.operators]
        by_name = {
            (subgraph, name): n
            for subgraph, subgraph_names in enumerate(names)
            for n, name in enumerate(subgraph_names)
        }
        seen = set()
        with caching():
            for timing in timings:
                subgraph, name = timing.subgraph or 0, _strip_separators(timing.outputs or "")
                index = by_name.get((subgraph, name)) if timing.operator is None else timing.operator
                if index is None or subgraph not in range(len(names)) or index >= len(names[subgraph]):
                    continue
                op = self.operators[subgraph][index]
                # A loop's time is that of its body's ops, which are timed too.
                is_leaf_op = get_op_name(op) not in ("tfl.call_once", "tfl.if", "tfl.while")
                if (
                    is_leaf_op
                    and name in ("", names[subgraph][index])
                    and (subgraph, index, timing.microseconds) not in seen
                ):
                    seen.add((subgraph, index, timing.microseconds))
                    yield Measurement(describe_op(op), round(timing.microseconds, 3))
