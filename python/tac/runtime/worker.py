"""The worker process of `RuntimeProcess`. It imports no MLIR, and so starts quickly."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Sequence
from typing import Any

from tac.runtime.cpu import CpuModel, Signature
from tac.runtime.fallback import CpuModelWithFallback, load_compiled_model
from tac.runtime.partition import count_gpu_nodes
from tac.runtime.timing import time_operators
from tac.support.arrays import Array


class Worker:
    def __init__(self) -> None:
        self._models: dict[int, Any] = {}
        self._environment: Any = None

    def load(
        self,
        slot: int,
        source: str | bytes,
        device: str,
        enforce_f32: bool,
        preserve_tensors: bool,
        thread_count: int,
        gpu_options: Sequence[str],
        use_xnnpack: bool,
    ) -> tuple[int, int]:
        self._models.pop(slot, None)
        if device == "CPU":
            self._models[slot] = (
                CpuModel(source, preserve_tensors=True, thread_count=thread_count)
                if preserve_tensors
                else CpuModelWithFallback(source, thread_count, use_xnnpack)
            )
            return 0, 0
        model = self._models[slot] = load_compiled_model(source, device, enforce_f32, self._environment, gpu_options)
        self._environment = model.environment
        return tuple(model.get_delegation_counts())

    def unload(self, slot: int) -> None:
        self._models.pop(slot, None)

    def run(self, slot: int, key: str, inputs: dict[str, Array]) -> dict[str, Array]:
        return dict(self._models[slot].run(inputs, key))

    def get_signatures(self, slot: int) -> dict[str, Signature]:
        return dict(self._models[slot].get_signatures())

    def get_tensors(self, slot: int, subgraph: int, indices: Sequence[int]) -> list[Array]:
        return [self._models[slot].interpreter.get_tensor(index, subgraph) for index in indices]

    def time_operators(self, source: str, seconds: float) -> dict[tuple[int, int], float]:
        return time_operators(source, seconds)

    def count_gpu_nodes(self, source: str) -> tuple[int, int] | None:
        return count_gpu_nodes(source)


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Drivers print too.
    worker = Worker()
    while True:
        try:
            method, *arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)  # The accelerator can hang while it shuts down.
        reply: tuple[str | None, Any]
        try:
            reply = None, getattr(worker, method)(*arguments)
        except Exception as error:
            reply = str(error) or repr(error), None
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
