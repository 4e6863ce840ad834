"""The validator: runs the original once, and then measures each attempt at translating it."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from tac.analysis.workload import require_runnable_workload
from tac.ir.ops import get_nested_ops, get_op_name, is_variable, work_ops
from tac.ir.variables import HANDLE
from tac.runtime.cpu import RunError, Signature
from tac.runtime.process import DelegationCounts, RuntimeProcess
from tac.runtime.samples import SampleSource
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.tflite.explicit_state import ExplicitState
from tac.tflite.model import Model
from tac.tflite.signatures import get_entry_points
from tac.tflite.writer import export_model
from tac.validation.divergence import Tensors, add_probes
from tac.validation.editor import ModelEditor
from tac.validation.executable import Executable, iterate_operator_names
from tac.validation.faults import (
    APPROXIMATE_THRESHOLDS,
    QUANTIZED_THRESHOLDS,
    Check,
    Fault,
    Repairs,
    Thresholds,
    find_fp16_faults,
    get_worst_error,
)
from tac.validation.reference import COST_BUDGET, Errors, OutputKey, Reference, record_reference
from tac.validation.runner import Runner
from tac.validation.simulation import simulate_fp16
from tac.verification.explicit_state import remove_state
from tac.verification.first_mismatch import is_quantized

_RANDOM_OPS = ("tfl.multinomial", "tfl.random_standard_normal", "tfl.random_uniform")
_NOISE_RATIO = 4
"""An error in f32 may be this multiple of the original's own, between two sets of kernels."""
_SIMILARITY_RATIO = 2.5
_LARGE_MODEL_COST = COST_BUDGET / 40
_NO_OUTPUT = OutputKey("", "")


@dataclass(frozen=True)
class Output:
    """The result of one attempt."""

    executable: Executable
    states: Sequence[ExplicitState]
    """The state that is explicit only in the output."""
    asks_gpu: bool
    """Whether the installed GPU accelerator is the one that will get the output."""
    is_fully_delegated: bool
    """As predicted."""
    has_hazards: bool
    """Whether it meets a known defect of the device, which the simulation does not show."""


@dataclass
class Measurement:
    """Errors are by sample index."""

    f32_errors: dict[int, Errors] = field(default_factory=dict)
    fp16_errors: dict[int, Errors] = field(default_factory=dict)
    gpu_counts: DelegationCounts | None = None
    gpu_failure: str | None = None
    failure: str | None = None
    """Why the output does not run on the CPU, although the original does."""
    unchecked: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


class Validator:
    """It starts running the original at once, in a thread, so that translation need not wait for it."""

    def __init__(
        self,
        model: Model,
        source: SampleSource,
        create_original: Callable[[Path], Executable],
        *,
        changes_shapes: bool,
        is_approximate: bool,
    ) -> None:
        """`model` is the original. `create_original` gives it with its predicted placement, for a file at a path."""
        self.source, self._create_original = source, create_original
        self._original_errors: dict[int, Errors] = {}
        self._delegated_errors: dict[int, Errors] = {}
        self._noise_errors: dict[int, Errors] = {}
        self.thresholds = APPROXIMATE_THRESHOLDS if is_approximate else Thresholds()
        if is_quantized(work_ops(model.module.operation)):
            self.thresholds = QUANTIZED_THRESHOLDS
        self._costs: dict[str, int] = {}
        self._reference: Future[Reference] | None = None
        self._unchecked_reason: str | None = None
        with ExitStack() as stack:
            self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self._executor = stack.enter_context(ThreadPoolExecutor(1))
            self._runner = Runner(stack.enter_context(RuntimeProcess()), self.directory)
            stack.callback(self._runner.cancel)
            try:
                self._inspect_model(model)
                self._original_path = stack.enter_context(self._open_original(model))
                if not changes_shapes:
                    self._start_reference(None)
            except TacError as error:  # MLIR input need not have a .tflite form.
                self._unchecked_reason = str(error)
            self.resources = stack.pop_all()
            """Use it as the context manager around the validator's lifetime."""

    def _inspect_model(self, model: Model) -> None:
        ops = get_nested_ops(model.module.operation)
        names = set(map(get_op_name, ops))
        if random_names := names.intersection(_RANDOM_OPS):
            raise RunError(f"the results of {min(random_names)} differ from run to run")
        entries = get_entry_points(model.module.operation, model.source)
        workloads = {entry.key: require_runnable_workload(entry.function) for entry in entries}
        self._costs = {key: workload.cost for key, workload in workloads.items()}
        self._runner.use_xnnpack = min(workloads.values(), key=lambda item: item.cost).prefers_xnnpack
        self._runner.is_stateful = HANDLE in names or any(map(is_variable, ops))
        if self.is_large:  # Comparing small errors would take as long as translating.
            negligible = max(self.thresholds.negligible, self.thresholds.tolerance * 0.8)
            self.thresholds = self.thresholds._replace(negligible=negligible)

    @property
    def is_large(self) -> bool:
        return sum(self._costs.values()) > _LARGE_MODEL_COST

    def _open_original(self, model: Model) -> AbstractContextManager[str]:
        if model.source:
            return model.source.container.file.as_path()
        return self._runner.write_model(export_model(model).root, None)

    def _start_reference(self, signatures: Mapping[str, Signature] | None) -> None:
        arguments = self._runner, self._original_path, self.source, self._costs, signatures
        self._reference = self._executor.submit(record_reference, *arguments)

    @property
    def reference(self) -> Reference:
        """Raises `RunError` if the original cannot run, and `TacError` if the user's inputs do not fit it."""
        if self._reference is None:
            raise RunError(self._unchecked_reason or "the original was not run")
        return self._reference.result()

    @cached_property
    def original(self) -> Executable:
        return self._create_original(self.directory / "model")

    def measure(self, output: Output, expects_typical_inputs: bool) -> Measurement:
        executable, result = output.executable, Measurement()
        with ExitStack() as files:
            path = self._original_path if executable.is_unchanged and not self._unchecked_reason else None
            path = path or files.enter_context(self._runner.write_model(executable.root, executable.source))
            if self._reference is None and self._unchecked_reason is None:
                with suppress(RunError):
                    self._runner.load(path)
                self._start_reference(remove_state(self._runner.signatures, output.states))
            exact_run = self._executor.submit(self._run_exact, output, path, result)
            simulated = simulate_fp16(executable).build() if executable.has_fp16 and self._reference else None
            simulated_path = simulated and files.enter_context(self._runner.write_model(simulated, executable.source))
            exact_run.result()
            if simulated_path and result.f32_errors:
                try:
                    result.fp16_errors = self._run_samples(simulated_path, output.states)
                except RunError as error:
                    result.unchecked.append(f"fp16, because its simulation failed: {error}")
        result.faults = sorted(self._find_faults(output, result, expects_typical_inputs), key=_get_priority)
        return result

    def _run_exact(self, output: Output, path: str, result: Measurement) -> None:
        try:
            result.gpu_counts = self._runner.process.count_gpu_nodes(path) if output.asks_gpu else None
        except RunError as error:
            result.gpu_failure = str(error)
        try:
            reference = self.reference
        except RunError as error:
            result.unchecked.append(f"the results, because the original gives no reference: {error}")
            return
        if skipped := reference.skipped_signatures:
            result.unchecked.append(f"the signatures {', '.join(skipped)}, which would take too long")
        if names := reference.find_incomparable_outputs():
            result.unchecked.append(f"the output '{names[0]}', which has no finite element in the original")
        # The simulation shows an unsound rewrite too, if less precisely.
        indices = range(1 if self.is_large and output.executable.has_fp16 else len(reference.samples))
        try:
            if path == self._original_path:
                result.f32_errors = {n: reference.compute_errors(n, reference.expected[n]) for n in indices}
            else:
                result.f32_errors = self._run_samples(path, output.states, indices)
        except RunError as error:
            root = output.executable.root
            if root["external_buffers"] or "custom" in iterate_operator_names(root):
                result.unchecked.append(f"the results, because the output does not run on the CPU: {error}")
            else:
                result.failure = str(error)

    def _run_samples(
        self, path: str, states: Sequence[ExplicitState], indices: Collection[int] | None = None
    ) -> dict[int, Errors]:
        """Raises `RunError` if the first sample fails. If a later one does, its errors are infinite."""
        reference, errors = self.reference, dict[int, Errors]()
        for index in range(len(reference.samples)) if indices is None else indices:
            calls = reference.samples[index].calls
            try:
                outputs = self._runner.run(path, calls, states)
            except RunError:
                if not errors:
                    raise
                outputs = [{} for _ in calls]
            errors[index] = reference.compute_errors(index, outputs)
        return errors

    def _find_faults(self, output: Output, result: Measurement, expects_typical_inputs: bool) -> Iterator[Fault]:
        if result.failure:
            yield Fault(Check.F32, -1, _NO_OUTPUT, 0, math.inf, Repairs.DELEGATION, True)
        counts = result.gpu_counts
        if output.is_fully_delegated and (result.gpu_failure or (counts and counts.delegated < counts.nodes)):
            yield Fault(Check.DELEGATION, -1, _NO_OUTPUT, 0, 1.0, Repairs.OPTIONAL_REWRITES, True)
        for index, errors in result.f32_errors.items():
            sample = self.reference.samples[index]
            limit = self.thresholds.f32 if sample.is_primary else max(self.thresholds.f32, self.thresholds.tolerance)
            for key, (error, call_index) in errors.items():
                if error > limit and error > _NOISE_RATIO * self._get_noise_errors(index).get(key, (0, 0))[0]:
                    repairs = Repairs.DELEGATION if sample.is_primary else Repairs.OPTIONAL_REWRITES
                    yield Fault(Check.F32, index, key, call_index, error, repairs, True)
                    break
        if result.fp16_errors:
            self._simulate_original(result.fp16_errors)
            yield from find_fp16_faults(
                self.reference.samples,
                result.fp16_errors,
                self.get_original_errors,
                self.thresholds,
                expects_typical_inputs,
            )

    def _get_noise_errors(self, index: int) -> Errors:
        """The original's errors on the other set of CPU kernels, with the last bit of each float input changed."""
        if index not in self._noise_errors:
            calls = [
                (key, {name: _perturb(array) for name, array in inputs.items()})
                for key, inputs in self.reference.samples[index].calls
            ]
            self._noise_errors[index] = {}
            self._runner.switch_kernels()
            with suppress(RunError):
                outputs = self._runner.run(self._original_path, calls)
                self._noise_errors[index] = self.reference.compute_errors(index, outputs)
            self._runner.switch_kernels()
        return self._noise_errors[index]

    def _simulate_original(self, output_errors: Mapping[int, Errors]) -> None:
        indices = [
            index
            for index, errors in output_errors.items()
            if index not in self._original_errors and get_worst_error(errors) > self.thresholds.negligible
        ]
        if indices:
            self._original_errors |= self._simulate(self.original, indices)

    def _simulate(self, executable: Executable, indices: Collection[int]) -> dict[int, Errors]:
        with suppress(RunError), self._runner.write_model(simulate_fp16(executable).build(), executable.source) as path:
            return self._run_samples(path, (), indices)
        return {index: {} for index in indices}

    def is_inherent_to_fp16(self, fault: Fault) -> bool:
        """Whether the original's own ops have about that error in fp16, so that no rewrite causes it."""
        if (index := fault.sample_index) not in self._delegated_errors:
            self._delegated_errors |= self._simulate(self.original.delegate_all(), [index])
        error, _ = self._delegated_errors[index].get(fault.output, (0.0, 0))
        return error / _SIMILARITY_RATIO <= fault.error <= error * _SIMILARITY_RATIO

    def get_original_errors(self, sample_index: int) -> Errors:
        """Those of the original on its devices. Empty unless an output's error on the sample was worth comparing."""
        return self._original_errors.get(sample_index, {})

    def read_tensors(
        self, executable: Executable, model: ModelEditor, states: Sequence[ExplicitState], fault: Fault
    ) -> Tensors:
        """The tensors of `model`, a copy of `executable`, in the call of `fault`. Raises `RunError`."""
        subgraph_index = executable.find_subgraph(fault.output.signature)
        probes, calls = add_probes(model, subgraph_index), self.reference.samples[fault.sample_index].calls
        first_index = 0 if self._runner.is_stateful else fault.call_index
        with self._runner.write_model(model.build(), executable.source) as path:
            self._runner.run(path, calls[first_index : fault.call_index + 1], states)
            return dict(
                zip(probes, self._runner.process.get_tensors(subgraph_index, list(probes.values())), strict=True)
            )


def _get_priority(fault: Fault) -> tuple[object, ...]:
    return fault.check is not Check.F32, fault.is_tolerable, -fault.repairs, fault.sample_index


def _perturb(array: Array) -> Array:
    """Whole numbers stay, since they can be indices."""
    if array.dtype != np.float32:
        return array
    signs = np.random.default_rng(0).choice(np.array([-np.inf, np.inf], np.float32), array.shape)
    return np.asarray(np.where(array == np.round(array), array, np.nextafter(array, signs)))
