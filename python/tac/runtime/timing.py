"""Per-operator times from LiteRT's profiler, which only its C API offers. Use it through `RuntimeProcess`."""

from __future__ import annotations

import ctypes
import statistics
import time
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np

from tac.runtime.c_api import CPU, CApi

_WRITE_ONLY, _FLOAT32, _OPERATOR_EVENT = 1, 1, 2
_OPTIONS = {b"runtime_options_string": b"enable_profiling = true", b"xnnpack": b'kernel_mode = "builtin"'}
_LAYOUT_WORDS = 17
"""A `LiteRtLayout`: the rank, eight sizes and eight strides. A tensor type is an element type and then one of these."""


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("type", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory", c_size_t * 6),
        ("node", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


def time_operators(path: str, seconds: float) -> dict[tuple[int, int], float]:
    """Microseconds for one run of each (subgraph, operator) that ran, on the built-in kernels and one thread."""
    api = CApi()
    model, compiled = api.compile_model(path, CPU, _OPTIONS)
    profiler = api.get("CompiledModelGetProfiler", compiled)
    signatures = api.get("GetNumModelSignatures", model, kind=c_size_t).value
    samples: dict[tuple[int, int], list[float]] = {}
    for index in map(c_size_t, range(signatures)):
        buffers = [list(_create_buffers(api, model, compiled, index, side)) for side in ("Input", "Output")]
        arguments = [item for side in buffers for item in (c_size_t(len(side)), (c_void_p * len(side))(*side))]
        api.call("RunCompiledModel", compiled, index, *arguments)  # The first run also packs weights.
        run_count, deadline = 0, time.monotonic() + seconds / signatures
        while not run_count or time.monotonic() < deadline:
            run_count += 1
            api.call("ResetProfiler", profiler)
            api.call("StartProfiler", profiler)
            api.call("RunCompiledModel", compiled, index, *arguments)
            api.call("StopProfiler", profiler)
            for event in _get_operator_events(api, profiler):
                samples.setdefault((event.subgraph, event.node), []).append(event.elapsed_us)
        for buffer in (buffer for side in buffers for buffer in side):
            api.destroy("TensorBuffer", buffer)
    api.destroy("CompiledModel", compiled)
    api.destroy("Model", model)
    return {op_key: _compute_trimmed_mean(times) for op_key, times in samples.items()}


def _compute_trimmed_mean(times: list[float]) -> float:
    """The mean without interrupted runs. A median would be too coarse, since the clock counts whole microseconds."""
    limit = 1.25 * statistics.median(times) + 1
    return statistics.fmean(time for time in times if time <= limit)


def _get_operator_events(api: CApi, profiler: c_void_p) -> list[_Event]:
    count = api.get("GetNumProfilerEvents", profiler, kind=c_int).value
    events = (_Event * count)()
    api.call("GetProfilerEvents", profiler, count, events)
    return [event for event in events if event.type == _OPERATOR_EVENT]


def _create_buffers(api: CApi, model: Any, compiled: Any, index: c_size_t, side: str) -> Iterator[c_void_p]:
    signature, rng = api.get("GetModelSignature", model, index), np.random.default_rng(0)
    for tensor_index in map(c_size_t, range(api.get(f"GetNumSignature{side}s", signature, kind=c_size_t).value)):
        tensor = api.get(f"GetSignature{side}TensorByIndex", signature, tensor_index)
        tensor_type = api.get("GetRankedTensorType", tensor, kind=c_int * (1 + _LAYOUT_WORDS))
        tensor_type[2:10] = [max(size, 1) for size in tensor_type[2:10]]
        requirements = api.get(f"GetCompiledModel{side}BufferRequirements", compiled, index, tensor_index)
        buffer = api.get("CreateManagedTensorBufferFromRequirements", api.environment, tensor_type, requirements)
        size, address = api.get("GetTensorBufferSize", buffer, kind=c_size_t).value, c_void_p()
        api.call("LockTensorBuffer", buffer, byref(address), _WRITE_ONLY)
        ctypes.memset(address, 0, size)  # Zero is a valid index into anything.
        if tensor_type[0] == _FLOAT32:
            ctypes.memmove(address, rng.standard_normal(size // 4, np.float32).tobytes(), size // 4 * 4)
        api.call("UnlockTensorBuffer", buffer)
        yield buffer
