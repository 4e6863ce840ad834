"""Which errors count as faults of a translation, and how far a repair may go for each."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from tac.runtime.samples import Role, Sample
from tac.validation.reference import Errors, OutputKey

_MAX_COUNTED_ERROR = 100.0
_REGRESSION_RATIO, _REGRESSION_RATIO_ABOVE_TOLERANCE = 3.0, 1.5
"""An error is worse than the original's above that multiple of it. Equivalent graphs round differently."""


class Thresholds(NamedTuple):
    """Relative L2 errors."""

    f32: float = 1e-3
    """For the output in f32. A model that amplifies f32 rounding gets more."""
    negligible: float = 0.005
    """Up to this, the error in fp16 is not compared with the original's."""
    tolerance: float = 0.03
    fallback: float = 0.05
    """Above this, ops move to the CPU even if the original is as wrong."""
    noise: float = 0.0
    """The error that quantization gives any tensor."""


QUANTIZED_THRESHOLDS = Thresholds(f32=0.05, negligible=0.1, tolerance=0.15, fallback=0.5, noise=0.03)
"""A GPU computes quantized models in float, so it differs from the CPU by their quantization noise."""
APPROXIMATE_THRESHOLDS = Thresholds(f32=0.05, negligible=0.05, tolerance=0.1, fallback=0.15)


class Check(Enum):
    F32 = auto()
    FP16 = auto()
    DELEGATION = auto()


class Repairs(IntEnum):
    """The most that a repair may give up. Each includes the ones before it."""

    OPTIONAL_REWRITES = auto()
    FRONT_END_DELEGATION = auto()
    """That of the ops before the first layer."""
    DELEGATION = auto()


_REGRESSION_REPAIRS = {
    Role.RAW: Repairs.FRONT_END_DELEGATION,
    Role.STRESS: Repairs.OPTIONAL_REWRITES,
    Role.ZEROS: Repairs.OPTIONAL_REWRITES,
}


class Fault(NamedTuple):
    check: Check
    sample_index: int
    output: OutputKey
    call_index: int
    error: float
    repairs: Repairs
    is_regression: bool
    """Whether the original is clearly better."""

    @property
    def is_tolerable(self) -> bool:
        """The model may not be made for the sample, and the original is no better on it."""
        return not self.is_regression and self.repairs is Repairs.OPTIONAL_REWRITES


def get_worst_error(errors: Errors) -> float:
    return max((error for error, _ in errors.values()), default=0.0)


def find_fp16_faults(
    samples: Sequence[Sample],
    errors: Mapping[int, Errors],
    get_original_errors: Callable[[int], Errors],
    thresholds: Thresholds,
    expects_typical_inputs: bool,
) -> Iterator[Fault]:
    """At most one for each sample. `errors` are by sample index."""
    typical = [index for index in errors if samples[index].role is Role.TYPICAL]
    fails_all_typical = (
        expects_typical_inputs
        and all(sample.role is not Role.KNOWN for sample in samples)
        and all(get_worst_error(errors[index]) > thresholds.fallback for index in typical)
    )
    for index, own_errors in errors.items():
        faults, role = [], samples[index].role
        for output, (error, call_index) in own_errors.items():
            if error <= thresholds.negligible:
                continue
            is_wrong = error > thresholds.tolerance
            ratio = _REGRESSION_RATIO_ABOVE_TOLERANCE if is_wrong else _REGRESSION_RATIO
            is_regression = error > ratio * get_original_errors(index).get(output, (math.inf, 0))[0]
            is_expected = (
                role in (Role.KNOWN, Role.QUIET_AUDIO)
                or (role is Role.TYPICAL and fails_all_typical)
                or (role is Role.ZEROS and math.isinf(error))
            )
            repairs = Repairs.OPTIONAL_REWRITES
            if is_expected and error > thresholds.fallback:
                repairs = Repairs.DELEGATION
            elif is_regression and error > (thresholds.fallback if thresholds.noise else thresholds.tolerance):
                repairs = _REGRESSION_REPAIRS.get(role, Repairs.DELEGATION)
            if is_regression or repairs is Repairs.DELEGATION or (is_wrong and samples[index].is_primary):
                faults.append(Fault(Check.FP16, index, output, call_index, error, repairs, is_regression))
        if faults:
            yield max(faults, key=lambda fault: (fault.repairs, fault.is_regression, fault.error))


def compute_severity(faults: Sequence[Fault], thresholds: Thresholds) -> float:
    """It falls if any error falls, and most if one that justifies every repair does."""

    def get_weight(fault: Fault) -> float:
        return 0.01 if fault.is_tolerable else 10.0 if fault.repairs is Repairs.DELEGATION else 1.0

    floor = min(thresholds.f32, thresholds.negligible) / 2
    return sum(get_weight(fault) * math.log(min(fault.error, _MAX_COUNTED_ERROR) / floor) for fault in faults)
