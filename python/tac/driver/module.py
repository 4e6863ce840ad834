"""A whole translation: an importer, the passes and an exporter, each replaceable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from tac.analysis.input_traits import create_sample_source
from tac.analysis.range_sampling import start_sampling_process
from tac.bindings import create_context, ir, passmanager
from tac.driver.attempt import Attempt, create_original_executable
from tac.driver.compilation import Compilation, DeviceInstances
from tac.driver.dialect_check import warn_about_unknown_dialects
from tac.driver.exporters import Exporter
from tac.driver.importers import Importer
from tac.driver.pipeline import Options, build_pipeline
from tac.hardware.registry import parse_device_specs
from tac.ir.attributes import CPU
from tac.ir.diagnostics import Diagnostic, emit_diagnostic, handle_diagnostics
from tac.ir.functions import get_all_defined_functions
from tac.legalization.devices import get_accelerators, get_function_devices
from tac.legalization.log import CompilationLog
from tac.legalization.op_versions import check_op_versions, create_optimization_constraint, create_version_constraint
from tac.legalization.rollbacks import Rollbacks
from tac.passes import Pass, VerifyAttributes
from tac.report.builder import LayoutBuilder
from tac.report.document import Report
from tac.rewriter.budget import SizeBudget
from tac.rewriter.constraints import use_rewrite_constraints
from tac.rewriter.limits import Precision
from tac.support.errors import TacError
from tac.support.progress import report_progress
from tac.target.destination import Destination
from tac.target.interface import TargetHardware
from tac.tflite.model import Model
from tac.tflite.runtime_versions import find_runtime_upgrade
from tac.validation.executable import Executable
from tac.validation.retry import validate_with_retries
from tac.validation.validator import Validator


class TacModule:
    """Runs an importer, the passes and an exporter on one set of devices. Override `passes` to change the pipeline."""

    def __init__(
        self, importer: Importer, exporter: Exporter, options: Options | None = None, *, in_detail: bool = True
    ) -> None:
        """Without `in_detail` the report holds only what its summary needs."""
        self.importer = importer
        self.exporter = exporter
        self.options = options or Options()
        self.hardware = DeviceInstances(self.options)
        self._in_detail = in_detail
        self._compilation: Compilation | None = None

    @property
    def log(self) -> CompilationLog:
        """The log of the latest `transform`."""
        return self._compilation.log if self._compilation else CompilationLog()

    def create_context(self) -> ir.Context:
        """Override this to add dialects."""
        return create_context()

    def passes(self) -> Sequence[Pass]:
        return build_pipeline(self.options, self.exporter.destination, self.log)

    def run(self) -> Report:
        """Raises `TacError`, with a location where there is one."""
        model, report = self.transform()
        self.export(model, report)
        return report

    def transform(self) -> tuple[Model, Report]:
        """Start a compilation: import the model, run the passes, and validate the result."""
        is_runnable = self.exporter.destination is not Destination.MLIR
        has_fp16 = any(device.limits.precision is Precision.FP16 for device in self.hardware.values())
        with start_sampling_process() if is_runnable and has_fp16 else nullcontext():
            if self.options.validate and is_runnable:
                return self._transform_and_validate()
            return self._run_compilation(Rollbacks())

    def _run_compilation(
        self, rollbacks: Rollbacks, on_import: Callable[[Model], None] = lambda _: None
    ) -> tuple[Model, Report]:
        compilation = self._compilation = Compilation(self.create_context(), self.hardware)
        compilation.log.rollbacks = rollbacks
        try:
            with compilation.activate():
                model, devices = self._import_model(compilation.context)
                on_import(model)
            compilation.budget = SizeBudget(model.module.operation, self.options.size_budget)
            with (
                compilation.activate(),
                use_rewrite_constraints([rollbacks.check_rewrite] * (rollbacks != Rollbacks())),
            ):
                return model, self._compile(model, devices)
        except BaseException:
            compilation.close()
            raise

    def _transform_and_validate(self) -> tuple[Model, Report]:
        options, validators = self.options, list[Validator]()

        def start_validator(model: Model) -> None:
            source = create_sample_source(model.module.operation, model.source, options.inputs, options.input_ranges)
            settings = {"changes_shapes": bool(options.input_shapes), "is_approximate": options.allow_approximate}
            validators.append(Validator(model, source, self._create_original_executable, **settings))
            resources.enter_context(validators[0].resources)

        with ExitStack() as resources:
            first = self._run_attempt(Rollbacks(), start_validator)
            attempt, validation = validate_with_retries(validators[0], first, self._run_attempt)
        self._compilation, attempt.report.validation = attempt.compilation, validation
        for diagnostic in attempt.diagnostics:
            emit_diagnostic(diagnostic.location, diagnostic.severity, diagnostic.message)
        for warning in validation.warnings:
            emit_diagnostic(None, "warning", warning)
        return attempt.model, attempt.report

    def _run_attempt(self, rollbacks: Rollbacks, on_import: Callable[[Model], None] = lambda _: None) -> Attempt:
        diagnostics: list[Diagnostic] = []
        with handle_diagnostics(diagnostics.append):
            model, report = self._run_compilation(rollbacks, on_import)
        assert self._compilation is not None
        adds_state = self.options.explicit_state
        return Attempt(self._compilation, model, report, diagnostics, self.exporter.destination, adds_state)

    def _create_original_executable(self, output_path: Path) -> Executable:
        with (
            closing(Compilation(self.create_context(), self.hardware)) as compilation,
            compilation.activate(),
            handle_diagnostics(lambda _: None),
        ):
            model, devices = self._import_model(compilation.context)
            return create_original_executable(model, self.hardware[(*get_accelerators(devices), CPU)[0]], output_path)

    def export(self, model: Model, report: Report) -> None:
        """Finish the compilation that `transform` started."""
        compilation = self._compilation or Compilation(model.module.context, self.hardware)
        with closing(compilation), compilation.activate():
            report_progress("writing")
            self.exporter.export_model(model, report)

    def _import_model(self, context: ir.Context) -> tuple[Model, list[str]]:
        """The model, and the devices that its functions may use."""
        report_progress("reading")
        model, specs = self.importer.import_model(context), self.options.device_specs
        if not model.source:
            run_passes([VerifyAttributes()], model)
        functions = get_all_defined_functions(model.module.operation)
        listed = dict.fromkeys(device for function in functions for device in get_function_devices(function, specs))
        devices = list(parse_device_specs(specs or sorted(listed, key=CPU.__eq__)))
        self.hardware.check_cost_profiles([*devices, CPU])
        for device in devices:
            _check_dialects(self.hardware[device], context)
        if not model.source:
            warn_about_unknown_dialects(model.module.operation, devices)
        return model, devices

    def _compile(self, model: Model, devices: list[str]) -> Report:
        log, destination = self.log, self.exporter.destination
        log.source = model.source
        before = LayoutBuilder(model, devices, destination, log, self._in_detail).record_placement()
        release = self.hardware.release
        release_warnings = [warning for device in devices if (warning := self.hardware[device].release_warning)]
        for warning in release_warnings:
            emit_diagnostic(None, "warning", warning)
        hardware = [self.hardware[device] for device in devices]
        constraint = create_version_constraint(release) if release else create_optimization_constraint(model, hardware)
        with use_rewrite_constraints([constraint]):
            run_passes(self.passes(), model)
        if release:  # The constraint does not see PDL rewrites, or the ops that passes build themselves.
            check_op_versions(release, model.module.operation)
        after = LayoutBuilder(model, devices, destination, log, self._in_detail, before).record_placement()
        rewrites = dict(Counter(rule for rules in log.rules.values() for rule in rules).most_common())
        is_measured = any(self.hardware[device].measured_cost for device in (*devices, CPU))
        layouts = before.build_layout(after), after.build_layout()
        upgrade = find_runtime_upgrade(model) if destination is Destination.RUNTIME else None
        return Report(
            Path(model.name).name,
            devices,
            is_measured,
            *layouts,
            rewrites,
            log.cost,
            log.is_optimal,
            log.ranges,
            upgrade,
            "; ".join(release_warnings) or str(release) if release else None,
            assumptions=log.assumptions,
            guarded_inputs=log.guarded_inputs,
            unguarded_inputs=log.unguarded_inputs,
        )


def _check_dialects(hardware: TargetHardware, context: ir.Context) -> None:
    for dialect in hardware.dialects:
        try:
            context.dialects[dialect]
        except IndexError:
            raise TacError(f"{hardware.name} needs the dialect '{dialect}', which these MLIR bindings lack") from None


def run_passes(passes: Sequence[Pass], model: Model) -> None:
    manager = passmanager.PassManager("builtin.module", model.module.context)
    # TAC's own passes verify the ops that they build, so the module is verified only once, after the last one.
    are_built_in = all(type(item).__module__.startswith("tac.passes.") for item in passes)
    manager.enable_verifier(not are_built_in)
    for item in passes:
        item.add_to(manager)
    manager.run(model.module.operation)
    if are_built_in:
        model.module.operation.verify()
