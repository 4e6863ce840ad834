"""Translating and explaining from Python. The commands do the same."""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tac.driver.exporters import Exporter, FileExporter
from tac.driver.importers import FileImporter
from tac.driver.module import TacModule
from tac.driver.pipeline import Options
from tac.io.bundles import Bundle, open_bundle, select_model_file
from tac.ir.attributes import CPU
from tac.ir.diagnostics import emit_diagnostic, handle_diagnostics
from tac.legalization.devices import get_accelerators
from tac.report.bundle import BundleReport
from tac.report.document import Report
from tac.support.errors import TacError
from tac.support.files import InputFile, PathLike, check_inputs_preserved, open_atomic_output
from tac.target.destination import Destination
from tac.tflite import runtime_metadata
from tac.tflite.model import Model
from tac.tflite.writer import export_model, serialize_model

if TYPE_CHECKING:
    from tac.verification.result import Verdict

_NOT_DELEGATED = "is not fully delegated, so nothing was written"


@dataclass(frozen=True)
class Translation:
    model: bytes | None = field(repr=False)
    """The .tflite file or the bundle, unless it was written out."""
    report: Report | BundleReport
    verdict: Verdict | None = None

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


class _InMemoryExporter:
    destination = Destination.RUNTIME
    content: bytes | None = None

    def export_model(self, model: Model, report: Report) -> None:
        self.content = serialize_model(model)


def translate(
    model: PathLike | bytes,
    output: PathLike | None = None,
    *,
    stages: PathLike | None = None,
    verify: bool = False,
    require_full: bool = False,
    **options: Any,
) -> Translation:
    """Translate to the file `output`, the directory `stages`, or else bytes. `options` are the fields of `Options`."""
    if output is not None and stages is not None:
        raise TacError("give either an output or a directory for stages")
    memory = _InMemoryExporter()
    exporter: Exporter = memory if output is None else FileExporter(output)
    if stages is not None:
        from tac.staging.exporter import StageExporter  # Most translations write no stages.

        exporter = StageExporter(stages)
    report, verdict = run_checked_translation(
        model, exporter, Options(**options), verify=verify, require_full=require_full, in_detail=True
    )
    return Translation(memory.content, report, verdict)


def explain(model: PathLike | bytes, *, bundle_model: str | None = None, **options: Any) -> Report | BundleReport:
    """How the runtime will partition the model, as it is and after translation. Nothing is written.

    With `bundle_model`, the report on a bundle covers only the model of that name.
    """
    file = InputFile(model)
    with handle_diagnostics(lambda _: None):  # The report has all that the warnings say.
        if bundle := open_bundle(file):
            from tac.driver.bundles import translate_bundle  # Most inputs are not bundles.

            return translate_bundle(bundle, Options(**options), bundle_model, in_detail=True, serializes=False).report
        return TacModule(
            FileImporter(select_model_file(file, bundle_model)), _InMemoryExporter(), Options(**options)
        ).transform()[1]


def run_checked_translation(
    source: PathLike | bytes,
    exporter: Exporter,
    options: Options,
    *,
    verify: bool = False,
    require_full: bool = False,
    in_detail: bool = False,
    plug_in_paths: Sequence[PathLike] = (),
) -> tuple[Report | BundleReport, Verdict | None]:
    """Run a translation, and write its output only if it passes the checks and replaces no input."""
    file = InputFile(source)
    if bundle := open_bundle(file):
        _protect_inputs(source, True, exporter, options, plug_in_paths)
        return _translate_bundle(bundle, exporter, options, verify, require_full, in_detail)
    job = TacModule(FileImporter(file), exporter, options, in_detail=in_detail)
    model, report = job.transform()
    _protect_inputs(source, model.source is not None, exporter, options, plug_in_paths)
    if require_full and (problem := _find_unmet_requirement(report)):
        raise TacError(f"the translated model {problem}", details=[report.summary()])
    verdict = None
    if verify:
        if model.source is None:
            raise TacError("only the translation of a .tflite file can be verified")
        if exporter.destination is not Destination.RUNTIME:
            raise TacError("only a translation to a single .tflite file can be verified")
        verdict = _verify_output(
            file, lambda path, out: export_model(model, path).write(out), options, report.devices, require_full
        )
    job.export(model, report)
    return report, verdict


def _find_unmet_requirement(report: Report) -> str | None:
    """Why `require_full` rejects a translation."""
    validation = report.validation
    if not report.translated.is_whole or (validation and validation.has_cpu_fallback):
        return _NOT_DELEGATED
    return "gives infinite or NaN results, so nothing was written" if validation and not validation.is_finite else None


def _translate_bundle(
    bundle: Bundle, exporter: Exporter, options: Options, verify: bool, require_full: bool, in_detail: bool
) -> tuple[BundleReport, Verdict | None]:
    from tac.driver.bundles import translate_bundle  # Most inputs are not bundles.

    if exporter.destination is not Destination.RUNTIME or getattr(exporter, "with_runtime_metadata", False):
        raise TacError(
            f"{bundle.file.name}: a bundle is written only as a bundle, not as MLIR, stages or a .rtmeta file"
        )
    result = translate_bundle(bundle, options, in_detail=in_detail)
    reports = result.report.get_accelerated_models()
    for name, report in reports.items() if require_full else ():
        if problem := _find_unmet_requirement(report):
            raise TacError(f"the translated model '{name}' {problem}", details=[result.report.summary()])
    devices = list(dict.fromkeys(device for report in reports.values() for device in get_accelerators(report.devices)))
    verdict = None
    if verify:
        verdict = _verify_output(bundle.file, lambda _, out: result.write(out), options, devices, require_full)
    if isinstance(exporter, FileExporter):
        with open_atomic_output(exporter.path) as out:
            result.write(out)
    elif isinstance(exporter, _InMemoryExporter):
        result.write(memory := io.BytesIO())
        exporter.content = memory.getvalue()
    return result.report, verdict


def _protect_inputs(
    source: PathLike | bytes, is_drop_in: bool, exporter: Exporter, options: Options, plug_in_paths: Sequence[PathLike]
) -> None:
    """`is_drop_in` holds for a .tflite file or a bundle, whose translation can replace it: `-o INPUT` updates it."""
    sources = [source, options.filter_file, options.inputs, *options.cost_profiles, *plug_in_paths]
    input_paths = [item for item in sources if isinstance(item, str | os.PathLike)]
    if isinstance(exporter, FileExporter):
        is_update = is_drop_in and not exporter.as_mlir and not isinstance(source, bytes)
        check_inputs_preserved([exporter.path], input_paths[1:] if is_update else input_paths)
        if exporter.with_runtime_metadata:
            check_inputs_preserved([Path(exporter.path).with_suffix(runtime_metadata.SUFFIX)], input_paths)
    elif exporter.destination is Destination.STAGES:
        from tac.staging.exporter import StageExporter, list_plan_files

        if isinstance(exporter, StageExporter):
            check_inputs_preserved(list_plan_files(Path(exporter.folder)), input_paths)


def _verify_output(
    original: InputFile,
    write: Callable[[Path, IO[bytes]], None],
    options: Options,
    devices: Sequence[str],
    require_full: bool,
) -> Verdict:
    """`write` writes the translation to a stream, which is open on the given path."""
    from tac.verification.verifier import get_backend, verify  # Most translations are not verified.

    unavailable = [device for device in devices if device != CPU and get_backend(device) is None]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "translated"
        with path.open("wb") as out:
            write(path, out)
        verdict = verify(
            original,
            path,
            device_specs=[*(device for device in devices if device not in unavailable), CPU],
            inputs=options.inputs,
            precision="f32" if options.precision == "f32" else None,
            compare_with_original=True,
        )
    verdict.notes.extend(f"{device}: not checked, because LiteRT cannot run it here" for device in unavailable)
    if any(check.problem and not check.is_inherited for check in verdict.checks):
        raise TacError("the translated model gives other results, so nothing was written", details=[str(verdict)])
    if require_full and not unavailable and verdict.has_cpu_fallback:
        raise TacError(f"the translated model {_NOT_DELEGATED}", details=[str(verdict)])
    return verdict


def run_tac(model_path: PathLike, targets: Sequence[str], output_path: PathLike) -> bool:
    """The original's entry point. On failure, says why on standard error and returns False."""
    if not model_path:
        raise ValueError("Invalid model_path.")
    if not targets:
        raise ValueError("Targets are not specified.")
    if not output_path:
        raise ValueError("Invalid output_path.")
    try:
        run_checked_translation(model_path, FileExporter(output_path), Options(targets))
    except TacError as error:
        emit_diagnostic(error.location, "error", str(error))
        return False
    return True
