"""Making one function right on a device that computes in fp16.

Overflow-safe forms come first, since they need no data. The ranges that remain are proved by intervals or sampled on
the CPU. A tensor that does not fit is rescaled; where that is impossible, its ops are pinned to the CPU.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tac.analysis.manager import get_analysis_manager
from tac.analysis.normalization import FusedNormalization, match_fused_normalization
from tac.analysis.overflow import find_constant_expressions, find_harmless_overflows, find_precision_limits
from tac.analysis.range_findings import RangeFinding, RangeSummary
from tac.analysis.range_sampling import sample_ranges
from tac.analysis.rounding import find_rounding_sensitive_ops
from tac.analysis.value_ranges import Interval, ValueRanges, is_real
from tac.bindings import ir
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.builder import Builder
from tac.ir.data_movement import DATA_MOVEMENT_OPS
from tac.ir.functions import get_entry_block
from tac.ir.identity import OpSet
from tac.ir.locations import get_location_name
from tac.ir.matchers import RESHAPES
from tac.ir.ops import get_block_ops, get_op_name, get_producer, is_compute_op, is_used
from tac.ir.types import type_of
from tac.legalization.log import CompilationLog
from tac.legalization.pinning import pin_to_cpu
from tac.rewriter.budget import SizeBudget
from tac.rewriter.driver import RuleSet, apply_rules
from tac.rewriter.pdl import matches_root
from tac.rewrites import control_flow, library, normalization
from tac.rewrites.rescaling import Rescaler, get_adjacent_ops
from tac.runtime.cpu import RunError
from tac.support.arrays import FP16_MAX, Array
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

_ANCHOR_OPS = {f"tfl.{name}" for name in ("mean", "softmax", "sum")}
"""Every safe form replaces an expression that has one of these."""
_TRANSPARENT_OPS = DATA_MOVEMENT_OPS | {f"tfl.{name}" for name in "abs add cast dequantize div mul relu sub".split()}
"""These pass a large mean on from an input."""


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
        self.has_sampled = False

    def apply_safe_forms(self, allow_approximate: bool) -> None:
        ops_by_name = {get_op_name(op): op for op in self._get_ops()}
        inlining = [
            rule
            for rule in control_flow.INLINING
            if rule in self._hardware.cures and any(matches_root(rule, op) for op in ops_by_name.values())
        ]
        if inlining:  # Ops inside a callee could be neither matched with its constants nor sampled.
            self._apply(legalizations=inlining, is_illegal=self._hardware.refusal)
        for rules in library.OVERFLOW_SAFE_STAGES if inlining or not _ANCHOR_OPS.isdisjoint(ops_by_name) else ():
            may_change_rounding = rules is library.OVERFLOW_SAFE_STAGES[0] and not allow_approximate
            if may_change_rounding and (sensitive := find_rounding_sensitive_ops(self._get_ops())):
                self._apply(legalizations=rules, is_illegal=lambda op: op not in sensitive)
            else:
                self._apply(patterns=rules)

    def check_ranges(self, entry: EntryPoint | None, inputs: Mapping[str, Array], needs_fallback_forms: bool) -> None:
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
        samples, mean_ratios = self._sample(entry, inputs, sampled, uncentered)
        self._record_squared_overflows(chains, samples)
        samples = {value: interval for value, interval in samples.items() if value not in in_kernel}
        harmless = find_harmless_overflows(ops, ranges, samples, constants)
        peaks = {value: ranges.get_interval(value).peak for value in unproved if type_of(value).quantization}
        peaks |= {value: interval.peak for value, interval in samples.items() if value not in harmless}
        can_pin = not needs_fallback_forms or bool(self._hardware.fallback_rules)
        unfit = self._rescale(peaks, limits, chains, harmless, "kept on the CPU" if can_pin else "not fixed")
        offset_rows = _find_values_fed_by_inputs(ops, arguments)
        needs_centering = OpSet(
            chain.result
            for chain, ratio in zip(uncentered, mean_ratios, strict=True)
            if ratio > _MAX_MEAN_IN_DEVIATIONS or chain.mean.operands[0] in offset_rows
        )
        if needs_centering:
            self._apply(
                legalizations=[normalization.center_normalization_input], is_illegal=needs_centering.__contains__
            )
        if unfit:
            self._pin_to_cpu(unfit, needs_fallback_forms)

    def _get_ops(self) -> list[ir.Operation]:
        return [op for op in get_block_ops(get_entry_block(self._function)) if is_compute_op(op)]

    def _apply(self, **rules: Any) -> None:
        trace = apply_rules(self._function, RuleSet(**rules, budget=self._budget, limits=self._hardware.limits))
        self._budget.reserved_bytes += trace.reserved_bytes
        self._log.record(trace)

    def _sample(
        self,
        entry: EntryPoint | None,
        inputs: Mapping[str, Array],
        values: Sequence[ir.Value],
        chains: Sequence[FusedNormalization],
    ) -> tuple[dict[ir.Value, Interval], list[float]]:
        """The intervals of `values`, and for each chain the largest ratio of a row's mean to its standard deviation."""
        unknown: tuple[dict[ir.Value, Interval], list[float]] = {}, [math.inf] * len(chains)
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
        try:
            intervals = sample_ranges(entry, list(dict.fromkeys(sources.values())), inputs)
            self.has_sampled = True
            return {value: intervals[sources[value]] for value in values}, [intervals[value].peak for value in ratios]
        except RunError as error:
            self._summary.unchecked_reason = str(error)
            return unknown
        finally:
            for value in ratios:
                value.owner.operation.erase()

    def _record_squared_overflows(
        self, chains: Sequence[FusedNormalization], samples: Mapping[ir.Value, Interval]
    ) -> None:
        """Blame the original's normalizations that would have overflowed in their own form."""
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
        unfit_action: str,
    ) -> dict[ir.Value, RangeFinding]:
        """Returns the tensors that still do not fit, whose findings get `unfit_action`."""
        inexact = {value for value, peak in peaks.items() if peak > limits.get(value, math.inf)}
        required = {
            value: math.ceil(math.log2(peak / (FP16_MAX if type_of(value).quantization else RESCALING_LIMIT)))
            for value, peak in peaks.items()
            if RESCALING_LIMIT < peak <= _MAX_RESCALED_PEAK and value not in limits and get_producer(value) is not None
        }
        pinned = OpSet(op for value in inexact for op in get_adjacent_ops(value))
        rescaler = Rescaler(required, chains, lambda op: op in pinned or bool(SKIP_ANNOTATION.get(op)), harmless)
        overflowing = {value for value, peak in peaks.items() if peak > _get_limit(value)}
        rescaler.run(get_block_ops(get_entry_block(self._function)), overflowing)
        if rescaler.copies:
            get_analysis_manager().invalidate(self._function)
        unfit: dict[ir.Value, RangeFinding] = {}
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
            if too_large or exponent > 0:
                name = "input" if op is None else get_op_name(op).removeprefix("tfl.")
                action = unfit_action if too_large else f"scaled by 1/{2**exponent}"
                finding = RangeFinding(
                    _get_tensor_name(value), name, peak, limit if too_large else RESCALING_LIMIT, action
                )
                self._summary.findings.append(finding)
                unfit |= dict.fromkeys(too_large, finding)
        return unfit

    def _pin_to_cpu(self, unfit: Mapping[ir.Value, RangeFinding], needs_fallback_forms: bool) -> None:
        pinned = OpSet()
        for value, finding in unfit.items():
            for op in filter(is_compute_op, get_adjacent_ops(value)):
                pinned.add(op)
                self._log.cpu_reasons[op.location.attr] = Unsupported(
                    _OVERFLOW_MESSAGE,
                    "fp16_range",
                    subject="an operand or result",
                    peak=finding.peak,
                    limit=finding.limit,
                )
        self._log.record(pin_to_cpu(self._function, pinned, self._hardware if needs_fallback_forms else None))


def _get_limit(value: ir.Value) -> float:
    """An input, or a tensor whose quantization bounds it, needs no margin."""
    return FALLBACK_LIMIT if get_producer(value) is not None and not type_of(value).quantization else FP16_MAX


def _get_tensor_name(value: ir.Value) -> str:
    op = get_producer(value)
    if op is not None:
        return get_location_name(op.location) or get_op_name(op)
    index: int = ir.BlockArgument(value).arg_number
    return get_interface_tensor_names(value.owner.owner.operation, "inputs", None)[index]


def _find_values_fed_by_inputs(ops: Sequence[ir.Operation], arguments: Sequence[ir.Value]) -> set[ir.Value]:
    """The values whose mean a float input controls directly, so that samples say nothing about it."""
    values = set(arguments)
    for op in ops:
        if (
            get_op_name(op) in _TRANSPARENT_OPS
            and not values.isdisjoint(op.operands)
            and not match_fused_normalization(op)
        ):
            values.update(op.results)
    return values
