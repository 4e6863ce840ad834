"""Making one function right on a device that computes in fp16.

Overflow-safe forms come first, since they need no data. The ranges that remain are proved by intervals or sampled on
the CPU. A tensor that does not fit is rescaled; where that is impossible, its ops are pinned to the CPU.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tac.analysis.input_offsets import find_rows_with_input_offset
from tac.analysis.manager import get_analysis_manager
from tac.analysis.normalization import FusedNormalization, match_fused_normalization
from tac.analysis.overflow import find_constant_expressions, find_precision_limits, find_saturating_overflows
from tac.analysis.range_findings import RangeFinding, RangeSummary
from tac.analysis.range_sampling import SampledRanges, sample_ranges
from tac.analysis.rounding import find_rounding_sensitive_ops
from tac.analysis.state import find_unbounded_values
from tac.analysis.value_ranges import Interval, ValueRanges, is_real
from tac.bindings import ir
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.builder import Builder
from tac.ir.functions import get_entry_block
from tac.ir.identity import OpMap, OpSet
from tac.ir.locations import get_location_key, get_location_name
from tac.ir.matchers import RESHAPES
from tac.ir.ops import get_block_ops, get_op_name, get_producer, is_compute_op, is_used
from tac.ir.records import use_records
from tac.ir.types import type_of
from tac.legalization.legalizer import apply_and_commit_rules
from tac.legalization.log import CompilationLog
from tac.legalization.pinning import pin_to_cpu
from tac.legalization.rollbacks import RESCALING
from tac.rewriter.budget import SizeBudget
from tac.rewriter.driver import RuleSet
from tac.rewriter.pdl import matches_root
from tac.rewriter.rule import Rule
from tac.rewrites import control_flow, library, normalization
from tac.rewrites.rescaling import Rescaler, get_adjacent_ops
from tac.runtime.cpu import RunError
from tac.runtime.samples import SampleSource
from tac.support.arrays import FP16_MAX
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard, Unsupported
from tac.tflite.signatures import EntryPoint, get_interface_tensor_names

RESCALING_LIMIT = FP16_MAX / 8
"""A sampled peak above this is scaled down to it, since other inputs can give larger values."""
FALLBACK_LIMIT = FP16_MAX / 2
"""A sampled peak above this that cannot be scaled moves its ops to the CPU."""
_MAX_RESCALED_PEAK = RESCALING_LIMIT * 2**24
"""A larger peak is a sentinel among ordinary values, which the scale would flush to zero."""
_MAX_MEAN_IN_DEVIATIONS = 16
"""Up to this ratio of a row's mean to its standard deviation, a one-pass variance in f32 is within 1e-5."""

_OVERFLOW_MESSAGE = "{subject} reaches {peak:.3g}; the limit in fp16 is {limit:g}"
_UNBOUNDED_MESSAGE = "{subject} holds state that can grow with every call, until fp16 absorbs its increments"
_INACCURATE = Unsupported("in simulated fp16 the op makes an output wrong", "fp16_range")

_ANCHOR_OPS = {f"tfl.{name}" for name in ("mean", "softmax", "sum")}
"""Every safe form replaces an expression that has one of these."""


class _OutOfRange(NamedTuple):
    value: ir.Value
    forms: list[ir.Value]
    """Those of `value` and its scaled copies that exceed `limit`."""
    peak: float
    limit: float


class PrecisionLegalizer:
    """Rewrites `function` in place, and records what it finds in `summary` and `log`."""

    def __init__(
        self,
        function: ir.Operation,
        hardware: TargetHardware,
        budget: SizeBudget,
        summary: RangeSummary,
        log: CompilationLog,
    ) -> None:
        self._function, self._hardware, self._budget = function, hardware, budget
        self._summary, self._log = summary, log

    def apply_safe_forms(self, allow_approximate: bool) -> None:
        ops_by_name = {get_op_name(op): op for op in self._get_ops()}
        inlining = [
            rule
            for rule in control_flow.INLINING
            if rule in self._hardware.cures and any(matches_root(rule, op) for op in ops_by_name.values())
        ]
        if inlining:  # Ops inside a callee could be neither matched with its constants nor sampled.
            self._apply(legalizations=inlining, is_illegal=self._hardware.refusal)
        if inlining or not _ANCHOR_OPS.isdisjoint(ops_by_name):
            with use_records(self._function):
                for rules in library.OVERFLOW_SAFE_STAGES:
                    self._apply_stage(rules, rules is library.OVERFLOW_SAFE_STAGES[0] and not allow_approximate)

    def _apply_stage(self, rules: Sequence[Rule], keeps_rounding: bool) -> None:
        if keeps_rounding and (sensitive := find_rounding_sensitive_ops(self._get_ops())):
            self._apply(legalizations=rules, is_illegal=lambda op: op not in sensitive)
        else:
            self._apply(patterns=rules)

    def check_ranges(self, entry: EntryPoint | None, source: SampleSource, needs_fallback_forms: bool) -> None:
        """`entry` is None for a function that only ops call, which cannot be sampled on its own."""
        ops = self._get_ops()
        fuses = self._hardware.limits.fuses_normalization
        chains = [chain for chain in map(match_fused_normalization, ops) if chain] if fuses else []
        uncentered = [chain for chain in chains if not normalization.has_zero_mean(chain.mean.operands[0])]
        ranges, constants = ValueRanges(ops), find_constant_expressions(ops)
        limits = find_precision_limits(ops, constants)
        in_kernel = {op.result for chain in chains for op in chain}
        values = [value for op in ops for value in op.results if is_real(type_of(value)) and value not in in_kernel]
        unproved = [value for value in values if ranges.get_interval(value).peak > limits.get(value, FP16_MAX)]
        arguments = [value for value in get_entry_block(self._function).arguments if type_of(value).element == "f32"]
        sampled = [value for value in unproved if type_of(value).element == "f32"]
        if sampled or chains or not limits.keys().isdisjoint(arguments):
            sampled = [*filter(is_used, arguments), *sampled, *(chain.difference.result for chain in chains)]
        sampled_ranges, mean_ratios = self._sample(entry, source, sampled, uncentered, limits)
        self._record_squared_overflows(chains, sampled_ranges.intervals)
        samples = {value: interval for value, interval in sampled_ranges.intervals.items() if value not in in_kernel}
        harmless = find_saturating_overflows(ops, ranges, samples, {}, constants)
        infinite = [value for value, interval in samples.items() if math.isinf(interval.peak) and value not in harmless]
        if finite_peaks := _sample_finite_peaks(entry, source, infinite):
            harmless = find_saturating_overflows(ops, ranges, samples, finite_peaks, constants)
        certain_peaks = {value: ranges.get_interval(value).peak for value in unproved if type_of(value).quantization}
        certain_peaks |= (unbounded := dict.fromkeys(find_unbounded_values(ops), math.inf))
        peaks = {value: interval.peak for value, interval in samples.items() if value not in harmless}
        peaks |= {value: peak for value, peak in finite_peaks.items() if value in peaks}
        out_of_range = self._rescale(peaks | certain_peaks, limits, chains, harmless)
        self._center_normalizations(uncentered, mean_ratios)
        guessed = {item.value: item.limit for item in out_of_range if item.value not in certain_peaks}
        exemption = self._find_exemption(guessed, sampled_ranges) if guessed else None
        can_pin = not needs_fallback_forms or bool(self._hardware.fallback_rules)
        reasons = OpMap[str]((op, _INACCURATE) for op in self._find_inaccurate_ops())
        for value, forms, peak, limit in out_of_range:
            if exemption and value in guessed:
                self._add_finding(value, peak, limit, exemption)
                continue
            self._add_finding(value, peak, limit, "kept on the CPU" if can_pin else "not fixed")
            message = _UNBOUNDED_MESSAGE if value in unbounded else _OVERFLOW_MESSAGE
            reason = Unsupported(message, "fp16_range", subject="an operand or result", peak=peak, limit=limit)
            reasons.update((op, reason) for form in forms for op in get_adjacent_ops(form) if is_compute_op(op))
        self._pin_to_cpu(reasons, needs_fallback_forms)

    def _center_normalizations(self, chains: Sequence[FusedNormalization], mean_ratios: Sequence[float]) -> None:
        arguments = [value for value in get_entry_block(self._function).arguments if type_of(value).element == "f32"]
        offset_rows = find_rows_with_input_offset(self._get_ops(), arguments) if chains else set()
        needs_centering = OpSet(
            chain.result
            for chain, ratio in zip(chains, mean_ratios, strict=True)
            if ratio > _MAX_MEAN_IN_DEVIATIONS or chain.mean.operands[0] in offset_rows
        )
        if needs_centering:
            self._apply(
                legalizations=[normalization.center_normalization_input], is_illegal=needs_centering.__contains__
            )

    def _find_inaccurate_ops(self) -> OpSet:
        locations = self._log.rollbacks.pinned_locations
        return OpSet(op for op in (self._get_ops() if locations else ()) if get_location_key(op.location) in locations)

    def _find_exemption(self, limits: Mapping[ir.Value, float], sampled: SampledRanges) -> str | None:
        """Why tensors that exceed `limits` stay on the device: the model is evidently made for other inputs."""
        if RESCALING in self._log.rollbacks.excluded_rules:
            return "not scaled, which would harm smaller inputs"
        for description, intervals in sampled.alternatives.items():
            if all(intervals[value].peak <= limit for value, limit in limits.items()):
                return f"not changed, since it fits for {description}"
        return None

    def _get_ops(self) -> list[ir.Operation]:
        return [op for op in get_block_ops(get_entry_block(self._function)) if is_compute_op(op)]

    def _apply(self, **rules: Any) -> None:
        rule_set = RuleSet(**rules, budget=self._budget, limits=self._hardware.limits)
        apply_and_commit_rules(self._function, rule_set, self._log)

    def _sample(
        self,
        entry: EntryPoint | None,
        source: SampleSource,
        values: Sequence[ir.Value],
        chains: Sequence[FusedNormalization],
        limits: Mapping[ir.Value, float],
    ) -> tuple[SampledRanges, list[float]]:
        """The ranges of `values`, and for each chain the largest ratio of a row's mean to its standard deviation."""
        unknown = SampledRanges({}, {}), [math.inf] * len(chains)
        if not values:
            return unknown
        if entry is None:
            self._summary.unchecked_reason = (
                self._summary.unchecked_reason or "loop bodies and branches are not sampled"
            )
            return unknown
        ratios = [Builder(chain.result).binary("mul", chain.mean.result, chain.rsqrt.result) for chain in chains]
        # A reshape or a transpose has the extremes of its operand.
        sources = {value: value for value in (*values, *ratios)}
        for value in values:
            op = get_producer(value)
            if op is not None and get_op_name(op) in (*RESHAPES, "tfl.transpose"):
                sources[value] = sources.get(op.operands[0], value)

        def expand(measured: Mapping[ir.Value, Interval]) -> dict[ir.Value, Interval]:
            return {value: measured[sources[value]] for value in values}

        def fits(value: ir.Value, interval: Interval) -> bool:
            return interval.peak <= limits.get(value, FALLBACK_LIMIT)

        try:
            sampled = sample_ranges(entry, list(dict.fromkeys(sources.values())), source, fits)
            self._summary.inputs = source.arrays_description if source.arrays else "seeded inputs"
            alternatives = {description: expand(item) for description, item in sampled.alternatives.items()}
            expanded = SampledRanges(expand(sampled.intervals), alternatives)
            return expanded, [sampled.intervals[value].peak for value in ratios]
        except RunError as error:
            self._summary.unchecked_reason = str(error)
            return unknown
        finally:
            for value in ratios:
                value.owner.operation.erase()

    def _record_squared_overflows(
        self, chains: Sequence[FusedNormalization], samples: Mapping[ir.Value, Interval]
    ) -> None:
        """Record the original's normalizations that would have overflowed in their own form."""
        for chain in chains:
            location, interval = chain.result.location.attr, samples.get(chain.difference.result)
            is_rewritten = normalization.fuse_normalization.name in self._log.rules.get(location, ())
            if is_rewritten and interval and interval.peak * interval.peak > FP16_MAX:
                self._record_overflow(
                    chain.result, "a square in its normalization", interval.peak * interval.peak, FP16_MAX
                )

    def _record_overflow(self, op: ir.Operation, subject: str, peak: float, limit: float) -> None:
        defect = Hazard(_OVERFLOW_MESSAGE, "fp16_range", subject=subject, peak=peak, limit=limit)
        self._log.overflows.setdefault(op.location.attr, defect)

    def _rescale(
        self,
        peaks: Mapping[ir.Value, float],
        limits: Mapping[ir.Value, float],
        chains: Sequence[FusedNormalization],
        harmless: set[ir.Value],
    ) -> list[_OutOfRange]:
        """Returns the tensors that still do not fit."""
        inexact = {value for value, peak in peaks.items() if peak > limits.get(value, math.inf)}
        required = {
            value: math.ceil(math.log2(peak / (FP16_MAX if type_of(value).quantization else RESCALING_LIMIT)))
            for value, peak in peaks.items()
            if RESCALING_LIMIT < peak <= _MAX_RESCALED_PEAK and value not in limits and get_producer(value) is not None
        }
        if RESCALING in self._log.rollbacks.excluded_rules:
            required = {}
        pinned = self._find_inaccurate_ops() | OpSet(op for value in inexact for op in get_adjacent_ops(value))
        rescaler = Rescaler(required, chains, lambda op: op in pinned or bool(SKIP_ANNOTATION.get(op)), harmless)
        overflowing = {value for value, peak in peaks.items() if peak > _get_limit(value)}
        rescaler.run(get_block_ops(get_entry_block(self._function)), overflowing)
        if rescaler.copies:
            get_analysis_manager().invalidate(self._function)
        self._log.rescaled_locations.update(op.location.attr for v in rescaler.exponents for op in get_adjacent_ops(v))
        out_of_range = []
        for value, peak in peaks.items():
            if peak <= RESCALING_LIMIT and value not in inexact:
                continue
            op = get_producer(value)
            limit = limits[value] if value in inexact else _get_limit(value)
            exponent = rescaler.exponents.get(value, 0)
            forms = {exponent: value} | rescaler.copies.get(value, {})
            too_large = [form for own, form in forms.items() if math.ldexp(peak, -own) > limit]
            if op is not None and peak > limits.get(value, FP16_MAX):
                self._record_overflow(op, "the result", peak, limits.get(value, FP16_MAX))
            if too_large:
                out_of_range.append(_OutOfRange(value, too_large, peak, limit))
            elif exponent > 0:
                self._add_finding(value, peak, RESCALING_LIMIT, f"scaled by 1/{2**exponent}")
        return out_of_range

    def _add_finding(self, value: ir.Value, peak: float, limit: float, action: str) -> None:
        op = get_producer(value)
        op_name = "input" if op is None else get_op_name(op).removeprefix("tfl.")
        self._summary.findings.append(RangeFinding(_get_tensor_name(value), op_name, peak, limit, action))

    def _pin_to_cpu(self, reasons: OpMap[str], needs_fallback_forms: bool) -> None:
        if reasons:
            self._log.cpu_reasons |= {op.location.attr: reason for op, reason in reasons.items()}
            delegate = self._hardware if needs_fallback_forms else None
            self._log.record(pin_to_cpu(self._function, OpSet(reasons), delegate))


def _sample_finite_peaks(
    entry: EntryPoint | None, source: SampleSource, values: list[ir.Value]
) -> dict[ir.Value, float]:
    """An infinity is the same in fp16, but it must not hide the finite elements that overflow."""
    if entry and values:
        with suppress(RunError):
            intervals = sample_ranges(entry, values, source, finite_only=True).intervals
            return {value: interval.peak for value, interval in intervals.items()}
    return {}


def _get_limit(value: ir.Value) -> float:
    """An input, or a tensor whose quantization bounds it, needs no margin."""
    return FALLBACK_LIMIT if get_producer(value) is not None and not type_of(value).quantization else FP16_MAX


def _get_tensor_name(value: ir.Value) -> str:
    op = get_producer(value)
    if op is not None:
        return get_location_name(op.location) or get_op_name(op)
    index: int = ir.BlockArgument(value).arg_number
    return get_interface_tensor_names(value.owner.owner.operation, "inputs", None)[index]
