"""NumPy types and limits, for the modules that must load without MLIR."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
FP16_MAX = float(np.finfo(np.float16).max)
