"""Running a model on each device and at each precision, and comparing it with the original on the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from tac.bindings import caching, create_context
from tac.hardware.gpu import Gpu
from tac.hardware.registry import get_hardware, parse_device_specs
from tac.hardware.xnnpack import Xnnpack
from tac.io.bundles import BundledFile, open_bundle
from tac.io.formats import is_mlir
from tac.ir.ops import work_ops
from tac.legalization.devices import get_accelerators
from tac.runtime.cpu import RunError, Signature
from tac.runtime.inputs import SampleInputs, load_samples
from tac.runtime.process import DelegationCounts, NoGpuError, RuntimeProcess
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.support.files import InputFile, PathLike, open_input
from tac.support.progress import report_progress
from tac.target.legality import get_reason_code
from tac.tflite.explicit_state import ExplicitState, read_explicit_state
from tac.tflite.model import Model
from tac.tflite.reader import read_model
from tac.verification.bundles import ModelPair, verify_bundles
from tac.verification.comparison import Comparison, Metric, compare_outputs
from tac.verification.explicit_state import StateCarrier, remove_state
from tac.verification.first_mismatch import find_mismatch_between_models, find_mismatch_on_device, is_quantized
from tac.verification.precision import gpu_has_fp16
from tac.verification.programs import compare_programs
from tac.verification.reference import Call, find_incomparable_outputs, find_interface_changes, record_calls
from tac.verification.result import CannotCheck, Check, FirstMismatch, Verdict
from tac.verification.summation_order import write_reordered_model

_BACKENDS = {"GPU": Gpu, "XNNPACK": Xnnpack}
_NO_FP16 = "this machine's GPU driver has no fp16"
_NO_CPU_KERNEL = "the original has a custom op with no CPU kernel"
_NO_COMPOSITES = "only LiteRT-LM's own accelerator runs the model's composites"
_LITERT_LM_GPU_OPTIONS = ("infinite_float_capping",)
"""LiteRT-LM also enables `constant_tensor_sharing`, with which the accelerator of ai-edge-litert crashes."""
_REGRESSION_RATIO = 1.25
"""An error is worse than the original's above this multiple of it. Equivalent graphs round differently."""
_NOISE_RATIO = 4
"""An error up to this multiple of the original's rounding noise is attributed to summation order."""


def get_backend(device: str) -> str | None:
    """The LiteRT accelerator that runs `device`, under whichever name it is registered; None if there is none."""
    hardware = get_hardware(device)
    return next((name for name, base in _BACKENDS.items() if name == device or isinstance(hardware, base)), None)


def verify(
    original: PathLike | bytes | InputFile,
    translated: PathLike | bytes | InputFile,
    *,
    device_specs: str | Sequence[str] = "CPU",
    inputs: SampleInputs = None,
    calls: int = 3,
    seed: int = 0,
    tolerance: float | None = None,
    gpu_tolerance: float | None = None,
    fp16: bool = False,
    precision: str | None = None,
    compare_with_original: bool = False,
) -> Verdict:
    """Compare every output of every signature over several calls, for two models or two bundles. Raises `CannotCheck`.

    A GPU is checked in f32 and fp16, or only at `precision`; `fp16=True` is `precision="fp16"`. With
    `compare_with_original`, a mismatch on an accelerator is compared with the original's own error there.
    """
    try:
        if calls < 1 or seed < 0 or not all(limit is None or limit >= 0 for limit in (tolerance, gpu_tolerance)):
            raise TacError("there must be at least one call, and the seed and the tolerances cannot be negative")
        if precision not in ((None, "fp16") if fp16 else (None, "f32", "fp16")):
            raise TacError(f"precision must be 'fp16'{' with fp16' if fp16 else ' or f32'}, not '{precision}'")
        samples = load_samples(inputs)
        files = open_input(original), open_input(translated)
        first_bundle, second_bundle = map(open_bundle, files)
        devices, precision = parse_device_specs(device_specs), "fp16" if fp16 else precision
        settings = _Settings(devices, precision, calls, seed, tolerance, gpu_tolerance, compare_with_original)
        if first_bundle and second_bundle:
            return verify_bundles(first_bundle, second_bundle, samples, settings.verify_pair)
        if bundle := first_bundle or second_bundle:
            raise TacError(f"{bundle.file.name} is a bundle, and can be compared only with another bundle")
        if all(map(is_mlir, files)):
            if get_accelerators(devices) or precision == "fp16":
                raise TacError("MLIR programs run on IREE's local devices, so they take no devices and no fp16")
            return compare_programs(*files, inputs=samples, calls=calls, seed=seed, tolerance=tolerance)
        return settings.verify_pair(ModelPair(*files, samples))
    except TacError as error:
        raise CannotCheck(str(error)) from None


@dataclass
class _Settings:
    devices: Sequence[str]
    precision: str | None
    call_count: int
    seed: int
    tolerance: float | None
    gpu_tolerance: float | None
    compare_with_original: bool

    @cached_property
    def _selection(self) -> tuple[list[_Target], list[str]]:
        return _select_targets(self.devices, self.precision)

    def verify_pair(self, pair: ModelPair) -> Verdict:
        with caching(), pair.original.as_path() as original_path, pair.translated.as_path() as translated_path:
            models = [read_model(file, create_context()) for file in (pair.original, pair.translated)]
            targets, notes = self._selection[0], list(self._selection[1])
            if pair.member and pair.member.is_for_litert_lm:
                targets = list(_adapt_to_litert_lm(targets, pair.member, models[1], notes))
            has_gpu = any(target.backend == "GPU" for target in targets)
            verifier = _Verifier(models, [original_path, translated_path], pair.original, has_gpu)
            if problem := verifier.record_reference(pair.samples, self.call_count, self.seed):
                return Verdict([Check("CPU", 0.0, np.inf, problem)])
            checks = []
            if verifier.has_gpu_reference:
                notes.append(f"CPU: not checked, because {_NO_CPU_KERNEL}; the reference is the original on the GPU")
            else:
                checks.append(verifier.check_target(_CPU, self.tolerance, False))
            if not any(check.problem for check in checks) and (names := find_incomparable_outputs(verifier.calls)):
                raise TacError(
                    f"the original's output '{names[0]}' is NaN or infinite in every element of every call, "
                    "so it cannot be compared; pass valid inputs with --inputs"
                )
            checks += [verifier.check_target(item, self.gpu_tolerance, self.compare_with_original) for item in targets]
            return Verdict(checks, notes)


def _adapt_to_litert_lm(
    targets: Sequence[_Target], member: BundledFile, model: Model, notes: list[str]
) -> Iterator[_Target]:
    """The runs that LiteRT-LM would make, with its GPU options. Appends to `notes` for those that cannot be made."""
    for target in targets:
        if target.backend != "GPU":
            yield target
        elif member.allows_gpu and not (member.prefers_f32 and target.precision == "fp16"):
            reasons = map(get_hardware(target.device).refusal, work_ops(model.module.operation))
            if any(reason and get_reason_code(reason) == "composite_crash" for reason in reasons):
                notes.append(f"{target.device} in {target.precision}: not checked, because {_NO_COMPOSITES}")
            else:
                yield target._replace(gpu_options=_LITERT_LM_GPU_OPTIONS)


class _Target(NamedTuple):
    device: str
    backend: str
    precision: str = "f32"
    gpu_options: tuple[str, ...] = ()
    use_xnnpack: bool = False
    """For the CPU backend: whether the interpreter uses XNNPACK's kernels where it has them."""


_CPU = _Target("CPU", "CPU")


def _select_targets(devices: Sequence[str], precision: str | None) -> tuple[list[_Target], list[str]]:
    """The accelerator runs to check, and a note for each that the driver cannot make."""
    targets, notes = [], []
    for device in get_accelerators(devices):
        if (backend := get_backend(device)) is None:
            raise TacError(f"LiteRT cannot run models on {device} here")
        if backend != "GPU" or precision != "fp16":
            targets.append(_Target(device, backend))
        if backend == "GPU" and precision != "f32":
            if gpu_has_fp16():
                targets.append(_Target(device, backend, "fp16"))
            elif precision == "fp16":
                raise TacError(_NO_FP16)
            else:
                notes.append(f"{device} in fp16: not checked, because {_NO_FP16}")
    if precision == "fp16" and all(target.backend != "GPU" for target in targets):
        raise TacError("fp16 applies only where the GPU is among the devices")
    return targets, notes


_OutputKey: TypeAlias = tuple[str, str]
"""A signature key and an output name."""


class _OutputResult(NamedTuple):
    call_index: int
    key: str
    name: str
    comparison: Comparison


@dataclass
class _Run:
    """One model's results on one target."""

    outputs: list[_OutputResult] = field(default_factory=list)
    counts: DelegationCounts | None = None
    failure: str | None = None

    @property
    def error(self) -> float:
        return np.inf if self.failure else max((output.comparison.error for output in self.outputs), default=0.0)

    def find_mismatch(self, tolerances: Mapping[_OutputKey, float]) -> _OutputResult | None:
        return next((item for item in self.outputs if item.comparison.error > tolerances[item.key, item.name]), None)

    def is_no_worse_than(self, original: _Run, tolerances: Mapping[_OutputKey, float]) -> bool:
        """False if an element that should be finite is not, whatever `original` gives."""
        if self.failure or original.failure:  # A wrong result is worse than a failure, which an application can detect.
            return bool(self.failure and original.failure)
        limits = dict(tolerances)
        for _, key, name, comparison in original.outputs:
            limits[key, name] = max(limits[key, name], _REGRESSION_RATIO * comparison.bounded_error)
        non_finite = {(key, name) for _, key, name, comparison in original.outputs if comparison.non_finite_count}
        return all(
            comparison.bounded_error <= limits[key, name]
            and not comparison.has_overflow
            and (not comparison.non_finite_count or (key, name) in non_finite)
            for _, key, name, comparison in self.outputs
        )


@dataclass
class _Verifier:
    """Each list has the original first, then the translation."""

    models: list[Model]
    paths: list[str]
    original: InputFile
    has_gpu: bool
    has_gpu_reference: bool = False
    signatures: list[dict[str, Signature]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    has_first_mismatch: bool = False
    states: list[ExplicitState] = field(default_factory=list)
    """The state that is explicit only in the translation. `signatures` omits it."""
    signatures_with_state: dict[str, Signature] = field(default_factory=dict)

    def record_reference(self, samples: Mapping[str, Array], call_count: int, seed: int) -> str | None:
        """Record the original's outputs. Returns why the translation cannot replace it, if loading shows that."""
        report_progress("running the original")
        with RuntimeProcess() as process:
            try:
                process.load(self.paths[0], "CPU")
                self.signatures.append(process.get_signatures())
                try:
                    process.load(self.paths[1], "CPU")
                except RunError as error:
                    return str(error)
                if not read_explicit_state(self.models[0].module.operation):
                    self.states = read_explicit_state(self.models[1].module.operation)
                self.signatures_with_state = process.get_signatures()
                self.signatures.append(remove_state(self.signatures_with_state, self.states))
                if problem := next(find_interface_changes(*self.signatures), None):
                    return problem
                try:
                    self.calls = record_calls(process, self.paths[0], "CPU", self.signatures, samples, call_count, seed)
                except RunError as error:
                    if "Stub operation invoked" not in str(error):  # `CompiledModel` leaves such ops to the GPU.
                        raise
                    if not self.has_gpu:
                        raise RunError(f"{_NO_CPU_KERNEL}; compare on the GPU with --device-specs=GPU,CPU") from None
                    self.has_gpu_reference = True
                    self.calls = record_calls(process, self.paths[0], "GPU", self.signatures, samples, call_count, seed)
            except RunError as error:
                raise TacError(f"{self.original.name}: {error}") from None
        return None

    def check_target(self, target: _Target, tolerance: float | None, compare_with_original: bool) -> Check:
        report_progress(f"running on {target.device} in {target.precision}")
        metric = Metric(is_quantized(work_ops(self.models[0].module.operation)), target.precision == "fp16")
        run = self._run_model(target, metric)
        tolerances = self._get_tolerances(run, target, metric, tolerance)
        mismatch = run.find_mismatch(tolerances)
        tolerance = tolerances[mismatch.key, mismatch.name] if mismatch else max(tolerances.values(), default=0.0)
        comparisons = [output.comparison for output in run.outputs]
        check = Check(
            target.device,
            tolerance,
            run.error,
            delegated=run.counts,
            precision=target.precision,
            cosine_similarity=_find_minimum(comparison.cosine_similarity for comparison in comparisons),
            top1_agreement=_find_minimum(comparison.top1_agreement for comparison in comparisons),
            has_overflow=metric.is_fp16 and any(comparison.has_overflow for comparison in comparisons),
        )
        if not mismatch and not run.failure:
            return check
        check = replace(check, problem=self._describe_mismatch(mismatch, metric) if mismatch else run.failure)
        if compare_with_original:
            baseline = self._run_model(target, metric, self.paths[0])
            original_error = None if baseline.failure else baseline.error
            check = replace(
                check, original_error=original_error, is_inherited=run.is_no_worse_than(baseline, tolerances)
            )
        if check.is_inherited or self.has_first_mismatch:  # The search compiles many models.
            return check
        failed_index = run.outputs[-1].call_index + 1 if run.outputs else 0
        call = self.calls[mismatch.call_index if mismatch else min(failed_index, len(self.calls) - 1)]
        call = call._replace(inputs=self._create_state_carrier().add_state(call.inputs, call.key))
        culprit = self._find_first_mismatch(target, call, metric, tolerance)
        self.has_first_mismatch = culprit is not None and not metric.is_fp16
        return replace(check, culprit=culprit, has_overflow=check.has_overflow or bool(culprit and culprit.overflow))

    def _get_tolerances(
        self, run: _Run, target: _Target, metric: Metric, tolerance: float | None
    ) -> dict[_OutputKey, float]:
        """`tolerance` if given. Otherwise the default, raised for noisy outputs if `run` exceeds it."""
        default = metric.get_default_tolerance(target.backend) if tolerance is None else tolerance
        tolerances = {(call.key, name): default for call in self.calls for name in call.expected}
        if tolerance is None and default < metric.max_noise_tolerance and run.find_mismatch(tolerances):
            for _, key, name, comparison in self._rounding_noise:
                if not comparison.non_finite_count:
                    noise_tolerance = min(float(f"{_NOISE_RATIO * comparison.error:.2g}"), metric.max_noise_tolerance)
                    tolerances[key, name] = max(tolerances[key, name], noise_tolerance)
        return tolerances

    @cached_property
    def _rounding_noise(self) -> list[_OutputResult]:
        """The original's own errors in another summation order: on XNNPACK's kernels, and with reductions split."""
        report_progress("measuring the original's rounding noise")
        metric = Metric(is_quantized(work_ops(self.models[0].module.operation)))
        with contextlib.suppress(TacError), write_reordered_model(self.original) as path:
            return self._run_model(_CPU._replace(use_xnnpack=True), metric, path).outputs
        return []

    def _create_state_carrier(self) -> StateCarrier:
        return StateCarrier(self.states, self.signatures_with_state)

    def _run_model(self, target: _Target, metric: Metric, original_path: str | None = None) -> _Run:
        """Run the translation, or the model at `original_path`, which has the original's interface."""
        run, path = _Run(), original_path or self.paths[1]
        carrier = self._create_state_carrier()
        with RuntimeProcess() as process:
            try:
                counts = process.load(
                    path,
                    target.backend,
                    enforce_f32=not metric.is_fp16,
                    gpu_options=target.gpu_options,
                    use_xnnpack=target.use_xnnpack,
                )
                run.counts = None if target is _CPU else counts
                for index, call in enumerate(self.calls):
                    inputs = call.original_inputs if original_path else carrier.add_state(call.inputs, call.key)
                    outputs = process.run(inputs, call.key)
                    carrier.update_state(outputs)
                    for name, expected in call.expected.items():
                        spec = self.signatures[0][call.key].outputs[name]
                        comparison = compare_outputs(expected, outputs[name], metric, spec.scale, spec.zero_point)
                        if target is _CPU and outputs[name].shape != expected.shape:
                            comparison = Comparison(np.inf)
                        run.outputs.append(_OutputResult(index, call.key, name, comparison))
            except RunError as failure:
                if isinstance(failure, NoGpuError) or "Unsupported dtype" in str(failure):  # In LiteRT's Python API.
                    raise
                run.failure = str(failure)
        return run

    def _describe_mismatch(self, output: _OutputResult, metric: Metric) -> str:
        comparison = output.comparison
        if comparison.has_overflow and metric.is_fp16:
            problem = f"has {comparison.non_finite_count} infinite or NaN elements from an fp16 overflow"
        elif comparison.non_finite_count:
            problem = f"differs in {comparison.non_finite_count} infinite or NaN elements"
        else:
            problem = "has another shape" if comparison.error == np.inf else f"is off by {comparison.error:.2g}"
        signature = f" of '{output.key}'" if len(self.signatures[0]) > 1 else ""
        return f"output '{output.name}'{signature} {problem} in call {output.call_index + 1}"

    def _find_first_mismatch(
        self, target: _Target, call: Call, metric: Metric, tolerance: float
    ) -> FirstMismatch | None:
        report_progress("searching for the first mismatch")
        with contextlib.suppress(TacError):  # The result is valid without it.
            if target is _CPU:
                inputs = [call.original_inputs, call.inputs]
                return find_mismatch_between_models(self.models, self.paths, call.key, inputs, tolerance)
            return find_mismatch_on_device(
                self.models[1], self.paths[1], call.key, call.inputs, target.backend, tolerance, metric.is_fp16
            )
        return None


def _find_minimum(values: Iterator[float | None]) -> float | None:
    return min((value for value in values if value is not None), default=None)
