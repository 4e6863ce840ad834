"""Measuring the ranges of tensors by running a function on the CPU, in f32.

Each tensor is reduced to its extremes inside the model, so the run needs no more memory than an ordinary one.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import pairwise, takewhile

import numpy as np

from tac.analysis.value_ranges import Interval
from tac.analysis.workload import require_runnable_workload
from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.functions import get_entry_block
from tac.ir.ops import get_block_ops, is_compute_op
from tac.ir.types import DYNAMIC, TensorType, type_of
from tac.runtime.cpu import RunError
from tac.runtime.process import RuntimeProcess
from tac.runtime.samples import Role, Sample, SampleSource
from tac.support.errors import TacError
from tac.tflite.extraction import extract_model
from tac.tflite.model import Model
from tac.tflite.signatures import EntryPoint
from tac.tflite.writer import export_model

_MAX_GENERATED_CALLS = 2
"""Token ids are common ones in the first call, and rare or special ones in the second."""
_MAX_FINITE = 3e38
"""Some CPU kernels clamp an infinity to the largest f32."""

Intervals = dict[ir.Value, Interval]


@dataclass
class SampledRanges:
    intervals: Intervals
    """Over the samples that are the best guess at real inputs."""
    alternatives: dict[str, Intervals]
    """By description, the samples of which the real inputs resemble at least one. Empty if all tensors fit."""


_started_process: ContextVar[RuntimeProcess | None] = ContextVar("sampling_process", default=None)


@contextmanager
def start_sampling_process() -> Iterator[RuntimeProcess]:
    """The worker for all sampling in the block. It starts at once, and is ready by the time that it is needed."""
    if process := _started_process.get():
        yield process
        return
    with RuntimeProcess() as process:
        process.start_worker()
        token = _started_process.set(process)
        try:
            yield process
        finally:
            _started_process.reset(token)


def sample_ranges(
    entry: EntryPoint,
    values: Sequence[ir.Value],
    source: SampleSource,
    fits: Callable[[ir.Value, Interval], bool] = lambda *_: True,
    finite_only: bool = False,
) -> SampledRanges:
    """The extremes of f32 `values`, or of their finite elements and 0. Raises `RunError`."""
    prefers_xnnpack = require_runnable_workload(entry.function).prefers_xnnpack
    with start_sampling_process() as process:
        for use_xnnpack, zeroes_integers in [(True, False)] * prefers_xnnpack + [(False, False), (False, True)]:
            try:
                return _Sampler(process, entry, use_xnnpack, finite_only).run(values, source, fits, zeroes_integers)
            except RunError as error:
                failure = error
            finally:
                process.unload()
    raise failure


@dataclass
class _Sampler:
    process: RuntimeProcess
    entry: EntryPoint
    use_xnnpack: bool
    finite_only: bool

    def run(
        self,
        values: Sequence[ir.Value],
        source: SampleSource,
        fits: Callable[[ir.Value, Interval], bool],
        zeroes_integers: bool,
    ) -> SampledRanges:
        self._load(values)
        signatures = dict.fromkeys([self.entry.key], *self.process.get_signatures().values())
        generated = source.generate_samples(signatures, zeroes_integers=zeroes_integers)
        samples = list(takewhile(lambda sample: sample.role in (Role.KNOWN, Role.TYPICAL), generated))
        if not source.arrays:
            samples = [sample._replace(calls=sample.calls[:_MAX_GENERATED_CALLS]) for sample in samples]
        primary = [sample for sample in samples if sample.is_primary]
        ranges = SampledRanges(self._measure(values, primary), {})
        if len(samples) > 1 and not all(fits(value, interval) for value, interval in ranges.intervals.items()):
            plausible = [sample for sample in samples if sample.role is Role.KNOWN] or samples
            ranges.alternatives = {sample.description: self._measure(values, [sample]) for sample in plausible}
        return ranges

    def _load(self, values: Sequence[ir.Value]) -> None:
        arguments = get_entry_block(self.entry.function).arguments
        inputs = {name: arguments[index] for name, index in self.entry.inputs.items()}
        with tempfile.NamedTemporaryFile() as file:  # The worker maps it, so it can be deleted once it is loaded.
            try:
                export_model(_instrument(self.entry.function, inputs, values, self.finite_only)).write(file)
            except TacError as error:
                raise RunError(str(error)) from None
            file.flush()
            self.process.load(file.name, "CPU", thread_count=None, use_xnnpack=self.use_xnnpack)

    def _measure(self, values: Sequence[ir.Value], samples: Collection[Sample]) -> Intervals:
        calls = [self.process.run(feed)["extremes"] for sample in samples for _, feed in sample.calls]
        extremes = np.stack(calls).reshape(len(calls), -1, 2)
        lows, highs = np.fmin.reduce(extremes[..., 0]).tolist(), np.fmax.reduce(extremes[..., 1]).tolist()
        # An empty tensor, or one that holds only NaN, has no extremes.
        return {
            value: Interval(low, high) if low <= high else Interval(0, 0)
            for value, low, high in zip(values, lows, highs, strict=True)
        }


def _instrument(
    function: ir.Operation, inputs: Mapping[str, ir.Value], values: Sequence[ir.Value], finite_only: bool
) -> Model:
    """A copy of the function whose only output holds the minimum and the maximum of each value."""
    ops = get_block_ops(get_entry_block(function))
    successors = {result: successor for op, successor in pairwise(ops) for result in op.results}
    builders, extremes = [], []
    for value in values:  # Directly after its producer, so that the tensor is freed as early as it otherwise is.
        build = Builder(successors.get(value, ops[0]))
        flat = (
            value
            if type_of(value).rank
            else build.op("reshape", [value, build.ints([DYNAMIC])], TensorType((DYNAMIC,), "f32"))
        )
        if finite_only:
            is_finite = build.binary("less", build.unary("abs", flat), _MAX_FINITE)
            flat = build.select(is_finite, flat, build.full((), 0, type_of(flat)))
        axes = build.ints(range(type_of(flat).rank))
        extremes += [
            build.op(name, [flat, axes], TensorType((), "f32"), keep_dims=False)
            for name in ("reduce_min", "reduce_max")
        ]
        builders.append(build)
    builders.append(Builder(ops[-1]))
    packed = builders[-1].op("pack", extremes, TensorType((len(extremes),), "f32"), axis=0, values_count=len(extremes))
    try:
        instrumented = [op for op in get_block_ops(get_entry_block(function)) if is_compute_op(op)]
        return extract_model(function.parent, None, instrumented, inputs, {"extremes": packed})
    finally:
        for op in reversed([op for build in builders for op in build.created]):
            op.erase()
