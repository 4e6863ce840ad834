"""Exporters: what a translation does with its result."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, PER_DEVICE_COSTS, TARGETS
from tac.ir.functions import get_defined_functions
from tac.ir.ops import work_ops
from tac.report.document import Report
from tac.support.errors import TacError
from tac.support.files import STANDARD_STREAM, PathLike, open_atomic_output
from tac.target.destination import Destination
from tac.tflite import runtime_metadata
from tac.tflite.model import Model
from tac.tflite.writer import export_model

_UNSUPPORTED_COST = -1.0


class Exporter(Protocol):
    @property
    def destination(self) -> Destination: ...

    def export_model(self, model: Model, report: Report) -> None: ...


@dataclass(frozen=True)
class FileExporter:
    """Writes a .tflite file or MLIR text, and on request a .rtmeta file beside it. Both are written, or neither."""

    path: PathLike
    as_mlir: bool = False
    with_runtime_metadata: bool = False

    @property
    def destination(self) -> Destination:
        return Destination.MLIR if self.as_mlir else Destination.RUNTIME

    def export_model(self, model: Model, report: Report) -> None:
        if self.with_runtime_metadata:
            _set_per_device_costs(model.module.operation)
        exported = export_model(model, self.path) if self.with_runtime_metadata or not self.as_mlir else None
        with ExitStack() as outputs:
            out = outputs.enter_context(open_atomic_output(self.path))
            if exported and not self.as_mlir:
                exported.write(out)
            else:
                write_text(out, model.module.operation)
            if exported and self.with_runtime_metadata:
                runtime_metadata.write_runtime_metadata(
                    outputs.enter_context(open_atomic_output(self._get_metadata_path())), exported.operators
                )

    def _get_metadata_path(self) -> Path:
        if self.path == STANDARD_STREAM or Path(self.path).suffix == runtime_metadata.SUFFIX:
            raise TacError(
                f"runtime metadata goes beside the output, which must be a file not named *{runtime_metadata.SUFFIX}"
            )
        return Path(self.path).with_suffix(runtime_metadata.SUFFIX)


def write_text(out: IO[bytes], module: ir.Operation) -> None:
    module.print(file=out, binary=True)


def _set_per_device_costs(module: ir.Operation) -> None:
    functions = get_defined_functions(module)
    requested = [device for function in functions for device in TARGETS.get(function) or ()]
    devices = [get_hardware(device) for device in dict.fromkeys([*requested, CPU])]
    for op in work_ops(module):
        PER_DEVICE_COSTS.set(
            op, {d.name: float(d.get_cost(op)) if d.supports(op) else _UNSUPPORTED_COST for d in devices}
        )
