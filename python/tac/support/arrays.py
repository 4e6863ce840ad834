"""NumPy types and limits, for the modules that must load without MLIR."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
FP16_MAX = float(np.finfo(np.float16).max)


def round_to_fp16(array: Array) -> Array:
    """The nearest fp16 values, as f32. A value beyond the range becomes infinite."""
    with np.errstate(over="ignore"):
        return array.astype(np.float16).astype(np.float32)
