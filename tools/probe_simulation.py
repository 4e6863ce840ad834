"""probe_simulation.py MODEL...

Compares the simulated fp16 error that each translation reports with that of the real GPU accelerator on the same
samples. It needs a Vulkan driver with fp16. If MODEL.npz exists, the accelerator also runs those inputs, which the
translation does not see. It fails if fewer than 90% of the errors agree within a factor of 3, or if a model whose real
error is above 0.05, and above its tolerance, gets no warning.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import tac
from tac.analysis.input_traits import create_sample_source
from tac.bindings import caching, create_context
from tac.ir.diagnostics import handle_diagnostics
from tac.runtime.cpu import RunError
from tac.runtime.process import RuntimeProcess
from tac.support.files import InputFile
from tac.tflite.reader import read_model
from tac.validation.metric import compute_error
from tac.verification.precision import gpu_has_fp16

MAX_RATIO, MIN_AGREEMENT, MAX_SILENT_ERROR = 3, 0.9, 0.05
MIN_ERROR, MAX_ERROR = 2**-11, 1.0
"""Errors below one rounding are all alike, and so are those of results that are entirely wrong."""


def measure_real_error(process, original_path, translated_path, calls):
    process.load(str(original_path), "CPU", thread_count=None)
    expected, signatures = [process.run(inputs, key) for key, inputs in calls], process.get_signatures()
    process.load(str(translated_path), "GPU", enforce_f32=False)
    errors = []
    for (key, inputs), outputs in zip(calls, expected, strict=True):
        actual = process.run(inputs, key)
        errors += [
            compute_error(array, actual[name], signatures[key].outputs[name].zero_point, 1e-7)
            for name, array in outputs.items()
        ]
    return max(errors)


def probe_model(process, path, output_path):
    """The simulated error, the real one on the same calls, the real one on MODEL.npz, and whether the model passes."""
    diagnostics = []
    with handle_diagnostics(diagnostics.append):
        validation = tac.translate(path, output_path).report.validation
    primary = {item.inputs: item for item in validation.samples if item.is_primary}
    if not primary:
        raise RunError(validation.unchecked[0])
    with caching():
        model = read_model(InputFile(path), create_context())
        inputs_path = path.with_suffix(".npz")
        sources = [
            create_sample_source(model.module.operation, model.source, inputs, {})
            for inputs in (None, *[inputs_path] * inputs_path.exists())
        ]
    process.load(str(path), "CPU")
    signatures = process.get_signatures()
    call_count = max(item.call_count for item in primary.values()) // len(signatures)
    errors = [
        measure_real_error(process, path, output_path, sample.calls[: primary[sample.description].call_count])
        for sample in sources[0].generate_samples(signatures, call_count)
        if sample.description in primary
    ]
    given_calls = [next(source.generate_samples(signatures)).calls[:2] for source in sources[1:]]
    given_errors = [measure_real_error(process, path, output_path, calls) for calls in given_calls]
    real_error, limit = max(errors), max(MAX_SILENT_ERROR, validation.tolerance)
    is_missed = not diagnostics and max([real_error, *given_errors]) > limit
    return max(item.error for item in primary.values()), real_error, next(iter(given_errors), math.nan), is_missed


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    paths = parser.parse_args().models
    if not gpu_has_fp16():
        sys.exit("the Vulkan driver has no fp16")
    agreements, missed_count = [], 0
    print(f"{'':36}{'simulated':>10}{'real':>10}{'on .npz':>10}")
    with tempfile.TemporaryDirectory() as directory, RuntimeProcess() as process:
        for path in paths:
            try:
                simulated, real, given, is_missed = probe_model(process, path, Path(directory, "model.tflite"))
            except RunError as error:
                process.close()
                print(f"{path.stem:36}not compared: {str(error)[:100]}", flush=True)
                continue
            low, high = sorted(min(max(error, MIN_ERROR), MAX_ERROR) for error in (simulated, real))
            agreements.append(high <= MAX_RATIO * low)
            missed_count += is_missed
            remarks = "  DIFFERS" * (not agreements[-1]) + "  MISSED" * is_missed
            print(f"{path.stem:36}{simulated:10.2g}{real:10.2g}{given:10.2g}{remarks}", flush=True)
    print(f"{sum(agreements)} of {len(agreements)} within {MAX_RATIO}x; {missed_count} wrong without a warning")
    return int(missed_count > 0 or not agreements or sum(agreements) < MIN_AGREEMENT * len(agreements))


if __name__ == "__main__":
    sys.exit(main())
