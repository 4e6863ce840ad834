"""The retry loop: translate, measure, and translate again without what made the output wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from tac.legalization.rollbacks import RESCALING, Rollbacks
from tac.report.validation import OutputError, SampleError, Validation, format_error
from tac.support.errors import TacError
from tac.support.progress import report_progress
from tac.validation.faults import Check, Fault, Repairs, compute_severity, get_worst_error
from tac.validation.reference import Errors, OutputKey
from tac.validation.repair import Repair, RepairSearch, RewriteHistory
from tac.validation.validator import Measurement, Output, Validator

MAX_RETRIES = 6
"""The last resorts come on top."""
_INPUT_HINT = "; if real inputs differ, pass --inputs or --input-range"
_MIN_IMPROVEMENT = 0.5
"""A rollback is kept if it leaves less than this fraction of the error, or brings it within the tolerance."""


class Attempt(Protocol):
    def create_output(self, validator: Validator) -> Output: ...

    def get_history(self) -> RewriteHistory: ...

    def discard(self) -> None: ...


_Attempt = TypeVar("_Attempt", bound=Attempt)


@dataclass(frozen=True)
class _Version(Generic[_Attempt]):
    attempt: _Attempt
    rollbacks: Rollbacks
    output: Output
    measurement: Measurement


def validate_with_retries(
    validator: Validator, first: _Attempt, translate: Callable[[Rollbacks], _Attempt]
) -> tuple[_Attempt, Validation]:
    """The best attempt, and its errors. The other attempts are discarded."""
    try:
        output = first.create_output(validator)
    except TacError as error:  # An exporter reports that, if it needs the form.
        return first, Validation(validator.thresholds.tolerance, unchecked=[f"the results: {error}"])
    return _RetryLoop(validator, first, output, translate).run()


class _RetryLoop(Generic[_Attempt]):
    def __init__(
        self, validator: Validator, first: _Attempt, output: Output, translate: Callable[[Rollbacks], _Attempt]
    ) -> None:
        self._validator, self._translate = validator, translate
        self._best = self._measure(first, output, Rollbacks())
        self._tried = {self._best.rollbacks}
        self._hint = "" if validator.source.arrays else _INPUT_HINT
        self._undone: list[str] = []
        self._causes: dict[tuple[Check, int], str | None] = {}
        """For each fault that no repair improves, by check and sample index."""

    def run(self) -> tuple[_Attempt, Validation]:
        while fault := next((item for item in self._best.measurement.faults if item[:2] not in self._causes), None):
            report_progress("locating an error")
            search = RepairSearch(self._validator, self._best.output, self._best.attempt.get_history(), fault)
            if not any(self._try_repair(repair, fault) for repair in search.propose_repairs()):
                self._causes[fault[:2]] = search.cause
        return self._best.attempt, self._summarize()

    def _measure(self, attempt: _Attempt, output: Output, rollbacks: Rollbacks) -> _Version[_Attempt]:
        report_progress("validating")
        # If scaling for typical inputs harms smaller ones, the model is evidently made for those.
        measurement = self._validator.measure(output, RESCALING not in rollbacks.excluded_rules)
        return _Version(attempt, rollbacks, output, measurement)

    def _try_repair(self, repair: Repair, fault: Fault) -> bool:
        rollbacks = self._best.rollbacks | repair.rollbacks
        is_exhausted = len(self._tried) > MAX_RETRIES + 2 * repair.is_last_resort
        if rollbacks in self._tried or is_exhausted:
            return False
        self._tried.add(rollbacks)
        try:
            attempt = self._translate(rollbacks)
        except TacError:  # An option, such as --explicit-state, needs one of the excluded rules.
            return False
        version = self._measure(attempt, attempt.create_output(self._validator), rollbacks)
        if not self._is_improvement(version, fault, RESCALING in repair.rollbacks.excluded_rules):
            attempt.discard()
            return False
        hint = self._hint if repair.rollbacks.pinned_locations else ""
        self._undone.append(f"{repair.description}: {self._describe_fault(fault)}{hint}")
        self._best.attempt.discard()
        self._best = version
        return True

    def _is_improvement(self, version: _Version[_Attempt], fault: Fault, may_fail_guesses: bool) -> bool:
        old, new, thresholds = self._best.measurement, version.measurement, self._validator.thresholds
        if fault.check is Check.FP16 and version.output.has_hazards and not self._best.output.has_hazards:
            return False
        remaining = [item.error for item in new.faults if item[:2] == fault[:2]]
        if fault.check is Check.FP16 and (errors := new.fp16_errors.get(fault.sample_index)):
            remaining.append(errors[fault.output][0])
        error = max(remaining, default=0.0)
        is_reduced = error < _MIN_IMPROVEMENT * fault.error or error < thresholds.tolerance < fault.error
        if not is_reduced or len(new.unchecked) > len(old.unchecked):
            return False
        known = {item[:2] for item in old.faults}
        if not may_fail_guesses and any(item.is_tolerable and item[:2] not in known for item in new.faults):
            return False
        return compute_severity(new.faults, thresholds) < compute_severity(old.faults, thresholds)

    def _describe_fault(self, fault: Fault) -> str:
        measurement = self._best.measurement
        if fault.check is Check.DELEGATION:
            if counts := measurement.gpu_counts:
                return f"LiteRT's GPU accelerator takes only {counts.delegated} of {counts.nodes} nodes"
            return f"LiteRT's GPU accelerator rejects the output: {measurement.gpu_failure}"
        if fault.sample_index < 0:
            return f"the output does not run on the CPU: {measurement.failure}"
        precision = "in simulated fp16" if fault.check is Check.FP16 else "in f32"
        outcome = "is not finite" if fault.error == float("inf") else f"has an error of {fault.error:.2g}"
        inputs = self._validator.reference.samples[fault.sample_index].description
        return f"{precision}, output '{fault.output.name[-48:]}' {outcome} for {inputs}"

    def _describe_warning(self, fault: Fault) -> str:
        text = self._describe_fault(fault)
        if fault.check is not Check.FP16:
            return text
        if original := self._validator.get_original_errors(fault.sample_index).get(fault.output):
            text += f" (the original: {format_error(original[0])})"
        if cause := self._causes.get(fault[:2]):
            text += f"; {cause}"
        return text + self._hint

    def _summarize(self) -> Validation:
        validator, measurement = self._validator, self._best.measurement
        result = Validation(validator.thresholds.tolerance, rollbacks=self._undone, unchecked=measurement.unchecked)
        if measurement.gpu_counts:
            result.delegated_nodes, result.nodes = measurement.gpu_counts
        result.gpu_failure = measurement.gpu_failure
        samples = validator.reference.samples if measurement.f32_errors else []
        primary_indices = {-1, *(index for index, sample in enumerate(samples) if sample.is_primary)}
        faults = [
            fault
            for fault in measurement.faults
            if fault.check is not Check.FP16 or fault.error > validator.thresholds.tolerance
        ]
        reported = [fault for fault in faults if fault.sample_index in primary_indices]
        reported = reported or [fault for fault in faults if fault.repairs is Repairs.DELEGATION][:1]
        result.warnings = list(map(self._describe_warning, reported))
        for index, errors in (measurement.fp16_errors or measurement.f32_errors).items():
            original = validator.get_original_errors(index) if measurement.fp16_errors else None
            original_error = get_worst_error(original) if original else None
            sample = samples[index]
            result.samples.append(
                SampleError(
                    sample.description, sample.is_primary, len(sample.calls), get_worst_error(errors), original_error
                )
            )

        def get_error(errors_by_sample: Mapping[int, Errors], key: OutputKey) -> float:
            primary = [errors for index, errors in errors_by_sample.items() if samples[index].is_primary]
            return max(errors.get(key, (0.0, 0))[0] for errors in primary or errors_by_sample.values())

        for key in measurement.f32_errors.get(0, ()):
            fp16_error = get_error(measurement.fp16_errors, key) if measurement.fp16_errors else None
            result.outputs.append(OutputError(*key, get_error(measurement.f32_errors, key), fp16_error))
        return result
