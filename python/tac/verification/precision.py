"""Whether this machine's GPU driver has fp16. Without it, LiteRT silently computes in f32."""

from __future__ import annotations

import numpy as np

from tac.bindings import create_context, ir
from tac.runtime.process import RuntimeProcess
from tac.tflite.model import Model
from tac.tflite.writer import serialize_model

_PROBE_MODEL = """
func.func @main(%x: tensor<1x4xf32>) -> tensor<1x4xf32> attributes {tf.entry_function = {inputs = "x", outputs = "y"}} {
  %y = "tfl.abs"(%x) : (tensor<1x4xf32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}
"""


def gpu_has_fp16() -> bool:
    """Whether the GPU rounds 1 + 2**-16 to 1. Raises `NoGpuError`."""
    just_above_one = np.full((1, 4), 1 + 2**-16, np.float32)
    with RuntimeProcess() as process:
        process.load(serialize_model(Model(ir.Module.parse(_PROBE_MODEL, create_context()))), "GPU", enforce_f32=False)
        (result,) = process.run({"x": just_above_one}).values()
    return bool((result == 1).all())
