"""Running a plan on LiteRT."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tac.runtime.cpu import RunError
from tac.runtime.fallback import CpuModelWithFallback
from tac.runtime.process import NoGpuError, RuntimeProcess
from tac.staging.plan import Input, Program, Stage, read_plan
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.support.files import PathLike

_NUMERIC_DTYPES = {np.dtype(code).name for code in "?bBhHiIlLqQefd"}


class StagedModel:
    """The stages in a directory that `tac-translate --stages` wrote. State carries over from run to run.

    A stage whose device this machine's LiteRT lacks runs on the CPU, with a warning. `devices` tells where each runs.
    """

    def __init__(self, folder: PathLike, *, enforce_f32: bool = True) -> None:
        self.plan = read_plan(Path(folder))
        self.devices: dict[str, str] = {}
        self._process = RuntimeProcess()
        self._state: dict[str, Array] = {}
        self._runners = {stage.file: self._load_stage(Path(folder), stage, enforce_f32) for stage in self.plan.stages()}
        if missing := {stage.device for stage in self.plan.stages() if self.devices[stage.file] != stage.device}:
            warnings.warn(f"LiteRT has no {', '.join(sorted(missing))} here; those stages run on the CPU", stacklevel=2)
        for program in self.plan.initializers:
            self._run_program(program, {})

    def __enter__(self) -> StagedModel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.close()

    def run(self, inputs: Mapping[str, Any], signature: str | None = None) -> dict[str, Array]:
        """The outputs by name. `signature` is needed where the model has several."""
        signatures = self.plan.signatures
        key = next(iter(signatures)) if signature is None and len(signatures) == 1 else signature
        if key is None or key not in signatures:
            raise TacError(f"name one of the model's signatures: {', '.join(signatures)}")
        program = signatures[key]
        if set(inputs) != set(program.inputs):
            raise TacError(f"the model takes the inputs {sorted(program.inputs)}, not {sorted(inputs)}")
        return self._run_program(
            program, {item.tensor: _convert_input(name, inputs[name], item) for name, item in program.inputs.items()}
        )

    def _load_stage(
        self, directory: Path, stage: Stage, enforce_f32: bool
    ) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        path, slot = directory / stage.file, len(self.devices)
        self.devices[stage.file] = stage.device
        try:
            if not path.is_file():
                raise RunError("the plan's stage is missing")
            if stage.device in ("GPU", "XNNPACK"):
                try:
                    self._process.load(str(path), stage.device, slot, enforce_f32=enforce_f32)
                    return partial(self._process.run, slot=slot)
                except NoGpuError:
                    pass
            self.devices[stage.file] = "CPU"
            return CpuModelWithFallback(str(path)).run
        except RunError as error:
            raise RunError(f"{path}: {error}") from None

    def _run_program(self, program: Program, inputs: dict[str, Array]) -> dict[str, Array]:
        tensors = self._state | inputs
        last_readers = {key: stage for stage in program.stages for key in stage.inputs}
        live_keys = {*program.outputs.values(), *program.state_updates.values()}
        for stage in program.stages:
            try:
                results = self._runners[stage.file]({key: tensors[key] for key in stage.inputs})
                tensors |= {key: results[key] for key in stage.outputs}
            except KeyError as error:
                raise RunError(f"{stage.file}: the tensor {error} has no value") from None
            for key in stage.inputs:
                if last_readers[key] is stage and key not in live_keys:
                    tensors.pop(key, None)
        self._state |= {key: np.array(tensors[update]) for key, update in program.state_updates.items()}
        return {name: tensors[key] for name, key in program.outputs.items()}


def _convert_input(name: str, value: Any, expected: Input) -> Array:
    array = np.asarray(value)
    if expected.dtype in _NUMERIC_DTYPES and array.dtype != expected.dtype:
        is_float = np.dtype(expected.dtype).kind == "f"
        if array.dtype.kind not in "biuf" or not (is_float or np.array_equal(array.astype(expected.dtype), array)):
            raise TacError(f"the input '{name}' must be {expected.dtype}, which cannot hold these {array.dtype} values")
        array = array.astype(expected.dtype)
    shape = list(array.shape) if expected.shape is None else expected.shape
    if len(shape) != array.ndim or any(
        size not in (-1, actual) for size, actual in zip(shape, array.shape, strict=True)
    ):
        raise TacError(f"the input '{name}' must have the shape {shape}, not {list(array.shape)}")
    return np.asarray(array, order="C")
