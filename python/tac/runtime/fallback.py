"""Running the models that only LiteRT's `CompiledModel` loads: those with external weights or its custom ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tac.runtime.cpu import CpuModel, NeedsCompiledModelError
from tac.runtime.names import NO_SIGNATURE
from tac.support.arrays import Array


class CpuModelWithFallback(CpuModel):
    """Switches to `CompiledModel`, on the same kernels, if the interpreter cannot run the model."""

    def __init__(self, source: str | bytes, thread_count: int = 1, use_xnnpack: bool = False) -> None:
        super().__init__(source, thread_count=thread_count, use_xnnpack=use_xnnpack)
        self._source = source
        self._compiled_model: Any = None

    def run(self, inputs: Mapping[str, Array], key: str = NO_SIGNATURE) -> dict[str, Array]:
        if self._compiled_model is None:
            try:
                return super().run(inputs, key)
            except NeedsCompiledModelError as error:
                try:
                    self._compiled_model = load_compiled_model(self._source, "CPU", True, None)
                except RuntimeError:
                    raise error from None
        return dict(self._compiled_model.run(inputs, key))


def load_compiled_model(
    source: str | bytes, device: str, enforce_f32: bool, environment: Any, gpu_options: Sequence[str] = ()
) -> Any:
    from tac.runtime.accelerated import AcceleratedModel  # LiteRT takes half a second to import what this needs.

    return AcceleratedModel(source, device, enforce_f32, environment, gpu_options)
