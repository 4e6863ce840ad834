"""One run of the passes, as validation sees it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tac.bindings import ir
from tac.driver.compilation import Compilation
from tac.hardware.gpu import Gpu
from tac.ir.attributes import CPU, DEVICE, NATIVE_DECOMPOSITION
from tac.ir.diagnostics import Diagnostic
from tac.ir.functions import get_all_defined_functions
from tac.ir.locations import get_location_key
from tac.legalization.delegation import predict_delegation
from tac.legalization.devices import get_accelerators
from tac.legalization.rollbacks import RESCALING
from tac.report.document import Report
from tac.rewriter.limits import TargetLimits
from tac.rewrites.library import CANONICALIZING, OVERFLOW_SAFE_STAGES
from tac.target.destination import Destination
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard
from tac.tflite.explicit_state import read_explicit_state
from tac.tflite.model import Model
from tac.validation.executable import Executable, create_executable
from tac.validation.repair import RewriteHistory
from tac.validation.validator import Output, Validator


@dataclass(frozen=True)
class Attempt:
    compilation: Compilation
    model: Model
    report: Report
    diagnostics: list[Diagnostic]
    """They are shown only if the attempt is the one that is kept."""
    destination: Destination
    adds_explicit_state: bool

    def create_output(self, validator: Validator) -> Output:
        devices = self.compilation.devices
        with self.compilation.activate():
            executable = create_executable(
                self.model, lambda op: devices[DEVICE.get(op) or CPU].limits, validator.directory / "model"
            )
            states = read_explicit_state(self.model.module.operation) if self.adds_explicit_state else []
        accelerators = self._get_accelerators()
        # The table of a subclass, of a pinned release or of LiteRT-LM describes another accelerator.
        is_installed_gpu = len(accelerators) == 1 and type(gpu := accelerators[0]) is Gpu and gpu.table is Gpu.table
        asks_gpu = is_installed_gpu and self.destination is Destination.RUNTIME
        layout = self.report.translated
        return Output(executable, states, asks_gpu, layout.is_whole, any(item.is_hazard for item in layout.blockers))

    def _get_accelerators(self) -> list[TargetHardware]:
        return [self.compilation.devices[name] for name in get_accelerators(self.report.devices)]

    def get_history(self) -> RewriteHistory:
        log, accelerators = self.compilation.log, self._get_accelerators()
        rules = {location: list(applied) for location, applied in log.rules.items()}
        for location in log.rescaled_locations:
            rules.setdefault(location, []).append(RESCALING)
        required = {rule.name for device in accelerators for rule in (*device.cures, *CANONICALIZING)}
        optimizations = [stage for item in accelerators for stage in (*item.optimizations, item.portability_rules)]
        return RewriteHistory(
            {get_location_key(ir.Location.from_attr(item, item.context)): names for item, names in rules.items()},
            [
                {rule.name for stage in stages for rule in stage} - required
                for stages in (optimizations, OVERFLOW_SAFE_STAGES)
            ],
        )

    def discard(self) -> None:
        self.compilation.close()


def create_original_executable(model: Model, hardware: TargetHardware, output_path: Path) -> Executable:
    """`model` as the runtime would run it, with `hardware` as its delegate.

    A graph on which the delegate fails counts as fully delegated: it sets no standard of f32 accuracy.
    """
    delegated = set[str]()
    for function in get_all_defined_functions(model.module.operation):
        if not NATIVE_DECOMPOSITION.get(function):
            delegation = predict_delegation(function, hardware, lambda _: False)
            nodes = range(len(delegation.ops)) if isinstance(delegation.graph_reason, Hazard) else delegation.delegated
            delegated.update(get_location_key(delegation.ops[node].location) for node in nodes)
    exact = TargetLimits()
    return create_executable(
        model, lambda op: hardware.limits if get_location_key(op.location) in delegated else exact, output_path
    )
