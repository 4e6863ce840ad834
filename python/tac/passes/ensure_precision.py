"""Making a model right at the precision in which its devices compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tac.analysis.input_traits import create_sample_source
from tac.analysis.range_findings import RangeSummary
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.cleanup import get_live_functions
from tac.ir.functions import get_symbol_name
from tac.legalization.compatibility import record_compatibility
from tac.legalization.devices import APPROXIMATE_HELP, DEVICE_SPECS_HELP, get_accelerators, get_function_devices
from tac.legalization.log import CompilationLog
from tac.legalization.precision import PrecisionLegalizer
from tac.passes.base import Pass, pass_option
from tac.rewriter.budget import get_size_budget
from tac.rewriter.limits import Precision
from tac.runtime.inputs import SampleInputs
from tac.support.arrays import Array
from tac.tflite.signatures import EntryPoint, get_entry_points


@dataclass(frozen=True)
class EnsurePrecision(Pass):
    """For fp16 devices, write overflow-safe forms, rescale large tensors, and pin to the CPU what still overflows."""

    argument = "ensure-precision"
    preserves_analyses = True
    caches_symbols = True

    device_specs: Sequence[str] | None = pass_option(None, DEVICE_SPECS_HELP)
    inputs: SampleInputs = pass_option("", "an .npz file of sample inputs (default: seeded ones)")
    single_file: bool = pass_option(True, "also give pinned ops a form that the device rejects")
    log: CompilationLog | None = None
    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)
    input_ranges: Mapping[str, tuple[float, float]] | None = None

    def run(self, root: ir.Operation) -> None:
        log, summary, budget = self.log or CompilationLog(), RangeSummary("intervals"), get_size_budget(root)
        source = create_sample_source(root, None, self.inputs or None, self.input_ranges or {})
        entries: list[EntryPoint] | None = None
        for function in get_live_functions(root):
            devices = map(get_hardware, get_accelerators(get_function_devices(function, self.device_specs)))
            hardware = next((device for device in devices if device.limits.precision is Precision.FP16), None)
            if hardware is None:
                continue
            log.ranges, entries = summary, entries or get_entry_points(root)
            entry = next(
                (item for item in entries if get_symbol_name(item.function) == get_symbol_name(function)), None
            )
            record_compatibility(function, hardware, log)
            legalizer = PrecisionLegalizer(function, hardware, budget, summary, log)
            legalizer.apply_safe_forms(self.allow_approximate)
            own_source = replace(source, arrays=_select_samples(source.arrays, entry, entries))
            legalizer.check_ranges(entry, own_source, self.single_file)


def _select_samples(
    samples: Mapping[str, Array], entry: EntryPoint | None, entries: Sequence[EntryPoint]
) -> dict[str, Array]:
    """Without the arrays that only other signatures take. Unknown names stay, and are reported."""

    def has_input(item: EntryPoint, name: str) -> bool:
        return name.removeprefix(f"{item.key}/") in item.inputs

    return {
        name: array
        for name, array in samples.items()
        if entry and (has_input(entry, name) or not any(has_input(other, name) for other in entries))
    }
