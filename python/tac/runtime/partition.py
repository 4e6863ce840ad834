"""The GPU accelerator's own partition, which needs no driver. Use it through `RuntimeProcess`."""

from __future__ import annotations

from ctypes import c_int, c_size_t
from functools import cache

from tac.runtime.c_api import CPU, GPU, CApi

_OPTIONS = {b"gpu_options": b"partition_only = true"}
_get_api = cache(CApi)


def count_gpu_nodes(path: str) -> tuple[int, int] | None:
    """The nodes that the GPU accelerator takes, and all nodes. None if LiteRT has no such accelerator."""
    api = _get_api()

    def get_number(name: str, item: object) -> int:
        return int(api.get(name, item, kind=c_int).value)

    installed_count = api.get("GetNumAccelerators", api.environment, kind=c_size_t).value
    installed = (api.get("GetAccelerator", api.environment, c_size_t(index)) for index in range(installed_count))
    if not any(get_number("GetAcceleratorHardwareSupport", item) & GPU for item in installed):
        return None
    model, compiled = api.compile_model(path, GPU | CPU, _OPTIONS)
    metrics = api.get("CompiledModelGetDelegationMetrics", compiled)
    used_count = get_number("GetNumDelegationMetricsAccelerators", metrics)
    delegated_count = sum(
        get_number("GetAcceleratorDelegationMetricsDelegatedNodeCount", item)
        for item in (api.get("GetDelegationMetricsAccelerator", metrics, index) for index in range(used_count))
        if get_number("GetAcceleratorDelegationMetricsHardwareType", item) == GPU
    )
    node_count = get_number("GetDelegationMetricsTotalNodeCount", metrics)
    api.destroy("CompiledModel", compiled)
    api.destroy("Model", model)
    return delegated_count, node_count
