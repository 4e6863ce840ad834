"""LiteRT in a worker process: it can crash, logs freely, and reports a bad shader only in its log."""

from __future__ import annotations

import os
import pickle
import re
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tac.runtime.cpu import RunError, Signature
from tac.runtime.names import NO_SIGNATURE
from tac.support.arrays import Array

_SHADER_ERROR = re.compile(r"Validation error.*|Error while parsing WGSL.*|\[Invalid \w+.*")
_NO_DRIVER = re.compile(
    r"No adapters found|No supported adapters|Failed to initialize WebGPU|Failed to create WebGPU environment", re.I
)
_FAILURE = re.compile(r"(?:^ERROR: (?!\[|Following)|^E\d{4} [^\]]*\] |^F\d{4} [^\]]*\] )(.+)", re.MULTILINE)


class NoGpuError(RunError):
    """The accelerator found no driver."""


class DelegationCounts(NamedTuple):
    delegated: int
    nodes: int


class RuntimeProcess:
    """Holds models in numbered slots. After a crash the next `load` starts a new worker."""

    def __init__(self) -> None:
        self._worker: subprocess.Popen[bytes] | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._log.close)
        self._log_offset = 0
        self.last_log = ""

    def __enter__(self) -> RuntimeProcess:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        worker, self._worker = self._worker, None  # A thread that waits for a reply closes it too.
        if worker:
            worker.kill()
            worker.communicate()

    def load(
        self,
        model: str | bytes,
        device: str,
        slot: int = 0,
        *,
        enforce_f32: bool = True,
        preserve_tensors: bool = False,
        thread_count: int | None = 1,
        gpu_options: Sequence[str] = (),
        use_xnnpack: bool = False,
    ) -> DelegationCounts:
        """Load a model for the CPU's built-in kernels, XNNPACK or the GPU. It replaces the one in its slot.

        `gpu_options` are the names of further `GpuOptions` fields to enable. `use_xnnpack` lets the CPU's interpreter
        delegate to XNNPACK, which is faster but does not clamp infinities. A `thread_count` of None uses all cores.
        """
        thread_count = thread_count or os.cpu_count() or 1
        self.start_worker()
        return DelegationCounts(
            *self._send_request(
                "load", slot, model, device, enforce_f32, preserve_tensors, thread_count, gpu_options, use_xnnpack
            )
        )

    def unload(self, slot: int = 0) -> None:
        """Release the memory of the model in `slot`, if there is one."""
        if self._worker:
            self._send_request("unload", slot)

    def run(self, inputs: Mapping[str, Array], key: str = NO_SIGNATURE, slot: int = 0) -> dict[str, Array]:
        return dict(self._send_request("run", slot, key, dict(inputs)))

    def get_signatures(self, slot: int = 0) -> dict[str, Signature]:
        """The signatures of a model that is loaded for the CPU."""
        return dict(self._send_request("get_signatures", slot))

    def get_tensors(self, subgraph: int, indices: Sequence[int], slot: int = 0) -> list[Array]:
        """The tensors at `indices`, after a run of a model that is loaded with `preserve_tensors`."""
        return list(self._send_request("get_tensors", slot, subgraph, indices))

    def time_operators(self, path: str, seconds: float) -> dict[tuple[int, int], float]:
        self.start_worker()
        return dict(self._send_request("time_operators", path, seconds))

    def count_gpu_nodes(self, path: str) -> DelegationCounts | None:
        """The GPU accelerator's partition of a model, which needs no driver. None if LiteRT has no such accelerator."""
        self.start_worker()
        counts = self._send_request("count_gpu_nodes", path)
        return counts and DelegationCounts(*counts)

    def start_worker(self) -> None:
        if self._worker is None:
            self._worker = subprocess.Popen(
                [sys.executable, "-P", "-m", "tac.runtime.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            )

    def _send_request(self, *request: Any) -> Any:
        worker = self._worker
        if worker is None or worker.stdin is None or worker.stdout is None:
            raise RunError("LiteRT has crashed")
        try:
            pickle.dump(request, worker.stdin)
            worker.stdin.flush()
            failure, result = pickle.load(worker.stdout)
        except (EOFError, BrokenPipeError):
            failure, result = "LiteRT crashed", None
            self.close()
        self.last_log = os.pread(self._log.fileno(), 1 << 26, self._log_offset).decode(errors="replace")
        self._log_offset = os.fstat(self._log.fileno()).st_size
        if _NO_DRIVER.search(self.last_log):
            raise NoGpuError("LiteRT's GPU accelerator found no driver (on Linux it needs Vulkan)")
        if shader := _SHADER_ERROR.search(self.last_log):
            raise RunError(f"a shader failed on the GPU: {shader[0][:200]}")
        if failure:
            causes = _FAILURE.findall(self.last_log)
            raise RunError(": ".join(dict.fromkeys([failure.partition("\n")[0], *causes[:1]]))[:400])
        return result
