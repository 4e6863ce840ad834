"""The reference of a validation: the samples that the model can afford, and the original's outputs for them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tac.runtime.cpu import RunError, Signature
from tac.runtime.samples import Sample, SampleSource
from tac.validation.metric import compute_error, compute_magnitude
from tac.validation.runner import Outputs, Runner
from tac.verification.comparison import is_comparable

COST_BUDGET = 2e10
"""The multiply-adds for all calls of one model, which bounds the time. The cheapest signature gets a call anyway."""
_MAX_CALL_COUNT = 64
_STATEFUL_CALL_COUNT = 4
_MIN_MAGNITUDE, _DEGENERATE_FRACTION = 1e-7, 1e-2


class OutputKey(NamedTuple):
    signature: str
    name: str


Errors: TypeAlias = dict[OutputKey, tuple[float, int]]
"""For each output, its largest error and the index of that call."""


@dataclass(frozen=True)
class Reference:
    signatures: Mapping[str, Signature]
    samples: list[Sample]
    expected: list[Outputs]
    """By sample."""
    skipped_signatures: list[str]

    def find_incomparable_outputs(self) -> list[str]:
        """The names of the outputs that have no finite element for any primary sample."""
        primary = [outputs for sample, outputs in zip(self.samples, self.expected, strict=True) if sample.is_primary]
        arrays = [item for outputs in primary for call in outputs for item in call.items()]
        return sorted({name for name, _ in arrays} - {name for name, array in arrays if is_comparable(array)})

    def compute_errors(self, sample_index: int, outputs: Outputs) -> Errors:
        sample, errors = self.samples[sample_index], Errors()
        for call_index, (key, _) in enumerate(sample.calls):
            for name, expected in self.expected[sample_index][call_index].items():
                min_magnitude = _MIN_MAGNITUDE
                if sample.is_degenerate and call_index < len(self.expected[0]):
                    typical = compute_magnitude(self.expected[0][call_index].get(name, expected))
                    min_magnitude = max(min_magnitude, _DEGENERATE_FRACTION * typical)
                actual, zero_point = outputs[call_index].get(name), self.signatures[key].outputs[name].zero_point
                error = float("inf")
                if actual is not None and actual.shape == expected.shape:
                    error = compute_error(expected, actual, zero_point, min_magnitude)
                output = OutputKey(key, name)
                errors[output] = max(errors.get(output, (0.0, 0)), (error, call_index))
        return errors


def record_reference(
    runner: Runner,
    path: str,
    source: SampleSource,
    costs: Mapping[str, int],
    signatures: Mapping[str, Signature] | None,
) -> Reference:
    """Run the original at `path`. `signatures` replace its own, if input shapes were fixed. Raises `RunError`.

    `costs` has the cost of one call of each signature.
    """
    failures = []
    for use_other_kernels, zeroes_integers in ((False, False), (False, True), (True, False)):
        if use_other_kernels:
            runner.switch_kernels()
        try:
            runner.load(path)
            return _run_samples(runner, path, source, costs, signatures or runner.signatures, zeroes_integers)
        except RunError as error:
            failures.append(error)
    raise failures[0]


def _run_samples(
    runner: Runner,
    path: str,
    source: SampleSource,
    costs: Mapping[str, int],
    signatures: Mapping[str, Signature],
    zeroes_integers: bool,
) -> Reference:
    selected, total_cost = list[str](), 0
    for key in sorted(signatures, key=costs.__getitem__):
        if not selected or total_cost + costs[key] <= COST_BUDGET:
            selected.append(key)
            total_cost += costs[key]
    remaining_count = len(selected) * int(max(min(COST_BUDGET // max(total_cost, 1), _MAX_CALL_COUNT), 1))
    reference = Reference(signatures, [], [], [key for key in signatures if key not in selected])
    call_count = _STATEFUL_CALL_COUNT if runner.is_stateful else 1
    for sample in source.generate_samples(signatures, call_count, zeroes_integers):
        sample = sample._replace(calls=[call for call in sample.calls if call[0] in selected][:remaining_count])
        with suppress(*[RunError] * bool(reference.samples)):  # The model may reject a range, as indices.
            reference.expected.append(runner.run(path, sample.calls))
            reference.samples.append(sample)
        if (remaining_count := remaining_count - len(sample.calls)) <= 0:
            break
    return reference
