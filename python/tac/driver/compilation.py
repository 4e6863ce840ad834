"""The state of one run. Compilations share nothing mutable, so they can run in concurrent threads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tac.analysis.manager import AnalysisManager, use_analysis_manager
from tac.bindings import Caches, caching, ir
from tac.driver.pipeline import Options
from tac.hardware.registry import DEFAULT_DEVICES, create_hardware, parse_device_specs, use_hardware
from tac.ir.attributes import CPU
from tac.ir.diagnostics import extract_diagnostics
from tac.legalization.log import CompilationLog
from tac.rewriter.budget import SizeBudget, use_size_budget
from tac.rewriter.limits import Precision
from tac.support.errors import TacError
from tac.target.interface import TargetHardware
from tac.tflite.releases import parse_release


class DeviceInstances(dict[str, TargetHardware]):
    """A run's devices by name, with its release, cost profiles and precision. Each is created on first lookup."""

    def __init__(self, options: Options) -> None:
        if options.precision not in (None, *Precision):
            raise TacError(f"precision must be 'fp16' or 'f32', not {options.precision!r}")
        self._precision = None if options.precision is None else Precision(options.precision)
        self.release = None if options.runtime_version is None else parse_release(options.runtime_version)
        self._cost_models: dict[str, Any] = {}
        if options.cost_profiles:
            from tac.profiling.cost_model import load_cost_models  # Most runs have no profile.

            self._cost_models = dict(load_cost_models(options.cost_profiles))
        names = DEFAULT_DEVICES if options.device_specs is None else parse_device_specs(options.device_specs)
        for name in (*names, CPU):
            self.get(name)

    def __missing__(self, name: str) -> TargetHardware:
        hardware = self[name] = create_hardware(name)
        if self.release:
            hardware.select_release(self.release)
        hardware.measured_cost = self._cost_models.get(name)
        if self._precision and hardware.limits.precision is Precision.FP16:
            hardware.limits = replace(hardware.limits, precision=self._precision)
        return hardware

    def get(self, name: str, default: Any = None) -> TargetHardware:
        return self[name]

    def check_cost_profiles(self, names: Iterable[str]) -> None:
        """Raises `TacError` if there are profiles, and none is for one of the devices `names`."""
        if self._cost_models and self._cost_models.keys().isdisjoint(names):
            profiled = ", ".join(self._cost_models)
            raise TacError(f"the cost profile has times for {profiled}, which is not among the devices")


class Compilation:
    """Lower layers reach this state through context variables, which `activate` sets for the current thread."""

    def __init__(self, context: ir.Context, devices: DeviceInstances) -> None:
        self.context = context
        self.devices = devices
        self.log = CompilationLog()
        self.analyses = AnalysisManager()
        self.caches = Caches()
        """Memoized types and attributes, compiled patterns, and the worker process that evaluates constants."""
        self.budget: SizeBudget | None = None
        """Set once the model is imported."""

    @contextmanager
    def activate(self) -> Iterator[None]:
        """It also converts `ir.MLIRError` to `TacError`. Analyses do not outlive the block: callers may edit the IR."""
        try:
            with (
                caching(self.caches),
                use_hardware(self.devices),
                use_analysis_manager(self.analyses),
                use_size_budget(self.budget),
            ):
                yield
        except ir.MLIRError as error:
            first = extract_diagnostics(error)[0]
            raise TacError(first.message, first.location) from None
        finally:
            self.analyses.invalidate()

    def close(self) -> None:
        """Release the caches, which stops the worker process."""
        self.caches.clear()
