"""Partitioning an MLIR module from Python."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tac import passes
from tac.bindings import check_same_bindings, create_context, ir, prepare_context
from tac.driver.importers import FileImporter
from tac.driver.module import TacModule, run_passes
from tac.driver.pipeline import Options
from tac.ir.attributes import DEVICE
from tac.ir.functions import get_all_defined_functions, get_symbol_name
from tac.report.document import Report
from tac.support.files import PathLike
from tac.target.destination import Destination
from tac.tflite.model import Model


@dataclass(frozen=True)
class Partitioning:
    module: ir.Module = field(repr=False)
    report: Report
    partitions: dict[str, str]
    """The device of each outlined function, by symbol."""


@dataclass(frozen=True)
class _ModuleExporter:
    steps: Sequence[passes.Pass]
    destination = Destination.MLIR

    def export_model(self, model: Model, report: Report) -> None:
        run_passes(self.steps, model)


class _Job(TacModule):
    context: ir.Context

    def create_context(self) -> ir.Context:
        return self.context


def partition(
    module: ir.Module | PathLike | bytes, *, outline: bool = True, iree_affinity: bool = False, **options: Any
) -> Partitioning:
    """Place a copy of `module` by cost. `options` are the fields of `Options`.

    `outline` gives each partition a function, and `iree_affinity` adds IREE's transfers between the devices.
    """
    if hasattr(module, "operation"):
        check_same_bindings(module, ir.Module)
        bytecode, context = io.BytesIO(), module.operation.context
        module.operation.write_bytecode(bytecode)
        prepare_context(context)
        importer = FileImporter(bytecode.getvalue())
    else:
        importer, context = FileImporter(module), create_context()
    steps = [
        *([passes.OutlinePartitions()] if outline else []),
        *([passes.ExportIreeAffinity()] if iree_affinity else []),
    ]
    job = _Job(importer, _ModuleExporter(steps), Options(**options))
    job.context = context
    model, report = job.transform()
    job.export(model, report)
    functions = get_all_defined_functions(model.module.operation)
    return Partitioning(
        model.module, report, {get_symbol_name(op): name for op in functions if (name := DEVICE.get(op))}
    )
