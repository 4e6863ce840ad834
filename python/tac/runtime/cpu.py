"""A model on LiteRT's interpreter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tac.runtime.names import NO_SIGNATURE, make_distinct_names
from tac.support.arrays import Array
from tac.support.errors import TacError


class RunError(TacError):
    """LiteRT could not load or run a model."""


class NeedsCompiledModelError(RunError):
    """The interpreter lacks external weights or custom ops, which LiteRT's `CompiledModel` may have."""


class TensorSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scale: float
    """0 unless quantized per tensor."""
    zero_point: int
    is_dynamic: bool


class Signature(NamedTuple):
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


def _create_specs(details: Mapping[str, Any]) -> dict[str, TensorSpec]:
    return {
        name: TensorSpec(
            tuple(d["shape"].tolist()),
            np.dtype(d["dtype"]),
            d["quantization"][0],
            d["quantization"][1],
            -1 in d["shape_signature"],
        )
        for name, d in details.items()
    }


def _create_run_error(action: str, error: Exception) -> RunError:
    cause = str(error).strip().partition("\n")[0][:300]
    error_type = NeedsCompiledModelError if "lacks data" in cause or "unresolved custom op" in cause else RunError
    return error_type(f"LiteRT cannot {action} the model: {cause}")


class CpuModel:
    """Runs the built-in kernels, by default without XNNPACK. State carries over from run to run."""

    def __init__(
        self, model: str | bytes, *, preserve_tensors: bool = False, thread_count: int = 1, use_xnnpack: bool = False
    ) -> None:
        self._load_failure: RunError | None = None
        resolver = OpResolverType.AUTO if use_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            self.interpreter = Interpreter(
                **{"model_content" if isinstance(model, bytes) else "model_path": model},
                experimental_op_resolver_type=resolver,
                experimental_preserve_all_tensors=preserve_tensors,
                num_threads=thread_count,
            )
            self._runners = {
                key: self.interpreter.get_signature_runner(key) for key in self.interpreter.get_signature_list()
            }
            if not self._runners:
                self.interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            failure = _create_run_error("load", error)
            if not isinstance(failure, NeedsCompiledModelError):  # `run` raises that; the signatures are readable.
                raise failure from None
            self._load_failure = failure

    def _get_details(self, key: str) -> tuple[dict[str, Any], dict[str, Any]]:
        if self._runners:
            return self._runners[key].get_input_details(), self._runners[key].get_output_details()
        inputs, outputs = self.interpreter.get_input_details(), self.interpreter.get_output_details()
        return _index_by_name(inputs), _index_by_name(outputs)

    def get_signatures(self) -> dict[str, Signature]:
        return {key: Signature(*map(_create_specs, self._get_details(key))) for key in self._runners or [NO_SIGNATURE]}

    def run(self, inputs: Mapping[str, Array], key: str = NO_SIGNATURE) -> dict[str, Array]:
        if self._load_failure:
            raise self._load_failure
        try:
            if self._runners:
                return dict(self._runners[key or next(iter(self._runners))](**inputs))
            input_details, outputs = self._get_details(key)
            resized = [name for name, item in input_details.items() if tuple(item["shape"]) != inputs[name].shape]
            for name in resized:
                self.interpreter.resize_tensor_input(input_details[name]["index"], inputs[name].shape)
            if resized:
                self.interpreter.allocate_tensors()
            for name, item in input_details.items():
                self.interpreter.set_tensor(item["index"], inputs[name])
            self.interpreter.invoke()
            return {name: self.interpreter.get_tensor(item["index"]) for name, item in outputs.items()}
        except (RuntimeError, ValueError) as error:
            raise _create_run_error("run", error) from None


def _index_by_name(details: list[dict[str, Any]]) -> dict[str, Any]:
    return dict(zip(make_distinct_names([item["name"] for item in details]), details, strict=True))
