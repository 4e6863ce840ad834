"""A model on one of LiteRT's accelerators, with the CPU for the rest. Use it through `RuntimeProcess`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.options import CpuKernelMode, CpuOptions, GpuOptions, HardwareAccelerator, Options

from tac.runtime.names import make_distinct_names
from tac.support.arrays import Array


class AcceleratedModel:
    def __init__(
        self, source: str | bytes, device: str, enforce_f32: bool, environment: Any, gpu_options: Sequence[str] = ()
    ) -> None:
        """`device` is GPU; XNNPACK, which LiteRT calls its CPU accelerator; or CPU, for the built-in kernels."""
        self._hardware = HardwareAccelerator.GPU if device == "GPU" else HardwareAccelerator.CPU
        options = Options(
            self._hardware | HardwareAccelerator.CPU,
            cpu_options=CpuOptions(kernel_mode=CpuKernelMode.BUILTIN) if device == "CPU" else None,
            gpu_options=GpuOptions(enforce_f32=enforce_f32, **dict.fromkeys(gpu_options, True)),
        )
        create = CompiledModel.from_buffer if isinstance(source, bytes) else CompiledModel.from_file
        self._source = source  # The model borrows the bytes.
        self._model = create(source, environment=environment, options=options)
        self._shapes: dict[tuple[int, int], tuple[int, ...]] = {}
        self._buffers: dict[int, tuple[list[Any], list[Any]]] = {}
        self.environment = self._model.environment

    def get_delegation_counts(self) -> tuple[int, int]:
        """The nodes that were delegated, and all nodes."""
        metrics = self._model.get_delegation_metrics()
        accelerators = [item for item in metrics["accelerators"] if item["hardware_type"] == self._hardware]
        return sum(item["delegated_node_count"] for item in accelerators), metrics["total_node_count"]

    def run(self, inputs: Mapping[str, Array], key: str) -> dict[str, Array]:
        model = self._model
        index = model.get_signature_index(key) if key else 0
        signature = model.get_signature_by_index(index)
        declared = model.get_input_tensor_details(signature["key"])
        arrays = [inputs[name] for name in make_distinct_names(signature["inputs"])]
        for input_index, (name, array) in enumerate(zip(signature["inputs"], arrays, strict=True)):
            shape = self._shapes.get((index, input_index)) or tuple(max(size, 1) for size in declared[name]["shape"])
            if math.prod(shape) != array.size or (-1 in declared[name]["shape"] and shape != array.shape):
                model.resize_input_tensor(input_index, array.shape, index)
                self._shapes[index, input_index] = array.shape
                self._buffers.pop(index, None)
        if index not in self._buffers:  # They are on the device, where allocating is slow.
            self._buffers[index] = model.create_input_buffers(index), model.create_output_buffers(index)
        input_buffers, output_buffers = self._buffers[index]
        for array, buffer in zip(arrays, input_buffers, strict=True):
            buffer.write(np.ascontiguousarray(array).view(np.int8) if array.dtype == np.int16 else array)
        model.run_by_index(index, input_buffers, output_buffers)
        return dict(zip(make_distinct_names(signature["outputs"]), map(_read_buffer, output_buffers), strict=True))


def _read_buffer(buffer: Any) -> Array:
    details = buffer.get_tensor_details()
    count, dtype = math.prod(details["shape"]), np.dtype(details["dtype"])
    # `TensorBuffer` has no int16, so those elements are copied as bytes in both directions.
    array = buffer.read(2 * count, np.int8).view(dtype) if dtype == np.int16 else buffer.read(count, dtype)
    return np.asarray(array).reshape(details["shape"])
