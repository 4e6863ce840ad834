"""Splitting an annotated module into stages, and writing them to a directory."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tac.analysis.state import STATE, find_stateful_nodes
from tac.bindings import ir
from tac.ir.attributes import CPU, DEVICE
from tac.ir.constants import NUMPY_DTYPES
from tac.ir.functions import get_defined_functions, get_entry_block, get_symbol_name
from tac.ir.graph import compute_predecessors
from tac.ir.ops import get_attribute, get_block_ops, get_producer, is_compute_op, is_constant
from tac.ir.types import type_of
from tac.planning.clustering import cluster_nodes, find_ancestors
from tac.report.document import Report
from tac.staging.plan import FILE_NAME, Input, Plan, Program, Stage, read_plan
from tac.support.errors import TacError
from tac.support.files import PathLike, check_inputs_preserved
from tac.support.progress import report_progress
from tac.target.destination import Destination
from tac.tflite.extraction import extract_model, find_external_inputs
from tac.tflite.model import Model
from tac.tflite.signatures import EntryPoint, get_entry_points
from tac.tflite.writer import export_model

_STAGE_FILE_NAME = re.compile(r"stage_[0-9]+\.tflite")


@dataclass(frozen=True)
class StageExporter:
    """Writes one .tflite file for each stage, and plan.json. An earlier plan's files are replaced, and others left."""

    folder: PathLike
    destination = Destination.STAGES

    def export_model(self, model: Model, report: Report) -> None:
        with _replace_plan(Path(self.folder), model.name) as temporary_directory:
            writer, module = _StageWriter(model, temporary_directory, Path(self.folder)), model.module.operation
            entries = get_entry_points(module, model.source)
            symbols = {get_symbol_name(entry.function) for entry in entries}
            initializer_functions = [
                f for f in get_defined_functions(module) if STATE in f.attributes and get_symbol_name(f) not in symbols
            ]
            initializers = [
                writer.write_program(EntryPoint("", function, {}, {})) for function in initializer_functions
            ]
            signatures = {entry.key: writer.write_program(entry) for entry in entries}
            plan = Plan(signatures, initializers, report.cost or 0.0, report.costs_are_measured, report.is_optimal)
            (temporary_directory / FILE_NAME).write_text(plan.to_json())


def list_plan_files(directory: Path) -> list[Path]:
    """The files of the plan in `directory`, which a new plan replaces or deletes."""
    if not (directory / FILE_NAME).exists():
        return []
    names = [stage.file for stage in read_plan(directory).stages() if _STAGE_FILE_NAME.fullmatch(stage.file)]
    return [directory / name for name in (FILE_NAME, *names)]


@contextlib.contextmanager
def _replace_plan(directory: Path, input_path: PathLike) -> Iterator[Path]:
    """A temporary directory whose files move into `directory` if the block succeeds, the plan last."""
    try:
        is_new, old_paths = not directory.exists(), set(list_plan_files(directory))
        check_inputs_preserved(old_paths, [input_path])
        directory.mkdir(parents=True, exist_ok=True)
        try:
            with tempfile.TemporaryDirectory(prefix=".tac-", dir=directory) as temporary:
                yield Path(temporary)
                names = sorted(sorted(path.name for path in Path(temporary).iterdir()), key=FILE_NAME.__eq__)
                new_paths = [directory / name for name in names]
                if unrelated := [path for path in new_paths if os.path.lexists(path) and path not in old_paths]:
                    raise TacError(f"{unrelated[0]} is not part of a plan in that directory, and would be lost")
                (directory / FILE_NAME).unlink(missing_ok=True)  # After an interruption, no plan names a wrong stage.
                for path in new_paths:
                    Path(temporary, path.name).replace(path)
        except BaseException:
            if is_new:
                shutil.rmtree(directory)
            raise
        for path in old_paths.difference(new_paths):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise TacError(f"{directory}: cannot write: {error.strerror}") from None


def group_by_stage(ops: Sequence[ir.Operation]) -> list[list[ir.Operation]]:
    """The ops of each stage, in execution order."""
    stateful_nodes, predecessors = find_stateful_nodes(ops), compute_predecessors(ops)
    ancestors = find_ancestors(stateful_nodes, predecessors)

    def cluster_by_device(nodes: Sequence[int]) -> list[Sequence[int]]:
        local_indices = {node: index for index, node in enumerate(nodes)}
        local_predecessors = [
            [local_indices[other] for other in predecessors[node] if other in local_indices] for node in nodes
        ]
        return [
            [nodes[index] for index in group]
            for group in cluster_nodes([_get_device(ops[n]) for n in nodes], local_predecessors)
        ]

    groups = [
        *cluster_by_device(sorted(ancestors - set(stateful_nodes))),
        stateful_nodes,
        *cluster_by_device([n for n in range(len(ops)) if n not in ancestors]),
    ]
    stages: list[list[ir.Operation]] = []
    for group in filter(None, groups):
        if not stages or _get_device(stages[-1][0]) != _get_device(ops[group[0]]):
            stages.append([])
        stages[-1] += [ops[node] for node in group]
    return stages


def _get_device(op: ir.Operation) -> str:
    return DEVICE.get(op) or CPU


class _StageWriter:
    def __init__(self, model: Model, temporary_directory: Path, output_directory: Path) -> None:
        self._model = model
        self._temporary_directory = temporary_directory
        self._output_directory = output_directory
        self._stage_indices = count()

    def write_program(self, entry: EntryPoint) -> Program:
        body, state = get_entry_block(entry.function), get_attribute(entry.function, STATE, {"reads": (), "writes": ()})
        *ops, terminator = get_block_ops(body)
        arguments, results = list(body.arguments), list(terminator.operands)
        keys = {value: f"state{n}" for value, n in zip(arguments[::-1], state["reads"][::-1], strict=False)}

        def get_key(value: ir.Value) -> str:
            return keys.setdefault(value, f"t{len(keys)}")

        inputs = {
            name: _describe_input(get_key(arguments[index]), arguments[index]) for name, index in entry.inputs.items()
        }
        groups = group_by_stage([op for op in ops if is_compute_op(op)])
        group_inputs = [find_external_inputs(group) for group in groups]
        used_values = {value for values in (*group_inputs, results) for value in values}
        stages = [
            self._write_stage(
                group, values, [value for op in group for value in op.results if value in used_values], get_key
            )
            for group, values in zip(groups, group_inputs, strict=True)
        ]
        if constants := [
            value for value in results if (source := get_producer(value)) is not None and is_constant(source)
        ]:
            stages.append(self._write_stage([], [], constants, get_key))
        updates = {f"state{n}": get_key(value) for value, n in zip(results[::-1], state["writes"][::-1], strict=False)}
        return Program(inputs, stages, {name: get_key(results[n]) for name, n in entry.outputs.items()}, updates)

    def _write_stage(
        self,
        ops: Sequence[ir.Operation],
        inputs: Sequence[ir.Value],
        outputs: Sequence[ir.Value],
        get_key: Callable[[ir.Value], str],
    ) -> Stage:
        sides: list[Mapping[str, ir.Value]] = [{get_key(value): value for value in side} for side in (inputs, outputs)]
        stage = Stage(
            f"stage_{next(self._stage_indices):03}.tflite", _get_device(ops[0]) if ops else CPU, *map(list, sides)
        )
        report_progress(f"writing {stage.file}")
        source = self._model.source
        stage_model = extract_model(self._model.module.operation, source, ops, *sides)
        if source and source.container.root["external_buffers"]:
            stage_model.source = source  # Only the source file lists the weight files.
        with (self._temporary_directory / stage.file).open("wb") as out:
            export_model(stage_model, self._output_directory / stage.file).write(out)
        return stage


def _describe_input(key: str, value: ir.Value) -> Input:
    tensor = type_of(value)
    dtype = NUMPY_DTYPES[tensor.dtype].name if tensor.dtype in NUMPY_DTYPES else tensor.dtype
    return Input(key, dtype, None if tensor.shape is None else list(tensor.shape))
