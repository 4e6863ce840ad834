"""The worker process that runs models on the GPU accelerator of an older ai-edge-litert wheel.

It uses only the calls that every wheel with an accelerator has, and speaks the protocol of `tac.runtime.worker`.
"""

import importlib.util
import os
import pickle
import sys

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, HardwareAccelerator


class Worker:
    def __init__(self):
        self._source = self._model = None
        self._arguments = {"hardware_accel": HardwareAccelerator.GPU | HardwareAccelerator.CPU}
        if importlib.util.find_spec("ai_edge_litert.options"):  # Older wheels need a driver without fp16 instead.
            from ai_edge_litert.options import GpuOptions, Options

            options = Options(self._arguments["hardware_accel"], gpu_options=GpuOptions(enforce_f32=True))
            self._arguments = {"options": options}

    def load(self, source):
        self._model, self._source = None, source  # The model borrows the bytes.
        self._model = CompiledModel.from_buffer(source, **self._arguments)
        if environment := getattr(self._model, "environment", None):
            self._arguments["environment"] = environment

    def run(self, inputs, expected):
        """`expected` gives each output's size and element type. Data travels as bytes: old wrappers lack most types."""
        signature = self._model.get_signature_by_index(0)
        input_buffers, output_buffers = self._model.create_input_buffers(0), self._model.create_output_buffers(0)
        for name, buffer in zip(signature["inputs"], input_buffers, strict=True):
            buffer.write(np.frombuffer(inputs[name].tobytes(), np.int8))
        self._model.run_by_index(0, input_buffers, output_buffers)
        return {
            name: np.asarray(buffer.read(expected[name].nbytes, np.int8), np.int8).view(expected[name].dtype)
            for name, buffer in zip(signature["outputs"], output_buffers, strict=True)
        }


def main():
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    worker = Worker()
    while True:
        try:
            method, *arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            os._exit(0)
        try:
            reply = None, getattr(worker, method)(*arguments)
        except Exception as error:
            reply = str(error) or repr(error), None
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
