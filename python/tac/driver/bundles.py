"""Translating each model of a bundle."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import IO

from tac.driver.importers import FileImporter
from tac.driver.litert_lm import LiteRtLmModule
from tac.driver.module import TacModule
from tac.driver.pipeline import Options
from tac.hardware.gpu import Gpu
from tac.hardware.registry import DEFAULT_DEVICES, get_hardware, parse_device_specs
from tac.io.bundles import Bundle, BundledFile
from tac.ir.attributes import CPU
from tac.report.bundle import BundleReport
from tac.report.document import Report
from tac.runtime.inputs import load_samples
from tac.support.errors import TacError
from tac.support.files import InputFile, create_temporary_input
from tac.target.destination import Destination
from tac.tflite.model import Model
from tac.tflite.shared_storage import rename_new_tensors, separate_shared_constants
from tac.tflite.writer import export_model


@dataclass(frozen=True)
class TranslatedBundle:
    bundle: Bundle
    replacements: dict[str, InputFile]
    """By name, the models that changed, in temporary files."""
    report: BundleReport

    def write(self, out: IO[bytes]) -> None:
        self.bundle.write(out, self.replacements)


@dataclass(frozen=True)
class _MemberExporter:
    member: BundledFile
    replacements: dict[str, InputFile]
    destination = Destination.RUNTIME

    def export_model(self, model: Model, report: Report) -> None:
        exported = export_model(model)
        if exported.is_unchanged:
            return
        if self.member.is_for_litert_lm and model.source:
            original = model.source.container.root
            root = rename_new_tensors(separate_shared_constants(exported.root, original), original)
            exported = replace(exported, root=root)
        self.replacements[self.member.name] = create_temporary_input(exported.write, self.member.file.name)


def translate_bundle(
    bundle: Bundle, options: Options, model_name: str | None = None, *, in_detail: bool, serializes: bool = True
) -> TranslatedBundle:
    """Translate all models, or only `model_name`. Without `serializes` the result has only a report."""
    if options.narrow_io or options.explicit_state:
        flag = "--narrow-io" if options.narrow_io else "--explicit-state"
        raise TacError(f"{bundle.file.name}: {flag} would change the interfaces that the bundle's runtime uses")
    result = TranslatedBundle(bundle, {}, BundleReport(bundle.name, {}, {}))
    magic_numbers = sorted({number.value for number in bundle.find_magic_numbers()})
    samples = bundle.group_by_model(load_samples(options.inputs))
    shapes = bundle.group_by_model(options.input_shapes)
    ranges = bundle.group_by_model(options.input_ranges)
    for member in bundle.list_models() if model_name is None else [bundle.select_model(model_name)]:
        inputs = options.inputs if len(samples) == 1 else samples[member.name] or None
        member_options = replace(
            options, inputs=inputs, input_shapes=shapes[member.name], input_ranges=ranges[member.name]
        )
        exporter, notes = _MemberExporter(member, result.replacements), list[str]()
        job: TacModule
        if member.is_for_litert_lm:
            # LiteRT-LM never resizes an input, and would not replace the magic numbers in a shape guard's bounds.
            member_options, notes = _apply_section_items(member, replace(member_options, guard_shapes=False))
            job = LiteRtLmModule(member.file, exporter, member_options, magic_numbers, in_detail=in_detail)
            if magic_numbers and member.is_language_model:
                numbers = ", ".join(map(str, magic_numbers))
                notes.append(
                    f"LiteRT-LM replaces the dimensions that are multiples of {numbers}; rewrites allow for it"
                )
        else:
            job = TacModule(FileImporter(member.file), exporter, member_options, in_detail=in_detail)
        model, report = job.transform()
        report.model = member.name
        if serializes:
            job.export(model, report)
        result.report.models[member.name] = report
        result.report.notes[member.name] = notes + (job.notes if isinstance(job, LiteRtLmModule) else [])
    return result


def _apply_section_items(member: BundledFile, options: Options) -> tuple[Options, list[str]]:
    """The options with the back ends and the precision that the bundle declares for the model, and notes on those."""
    notes = []
    if not member.allows_gpu:
        devices = parse_device_specs(options.device_specs or DEFAULT_DEVICES)
        others = [device for device in devices if not isinstance(get_hardware(device), Gpu)]
        if len(others) < len(devices):
            options = replace(options, device_specs=others or [CPU], cost_profiles=())
            notes.append("LiteRT-LM does not run this model on the GPU")
    if member.prefers_f32 and options.precision is None:
        options = replace(options, precision="f32")
        notes.append("the bundle selects f32 activations for this model")
    return options, notes
