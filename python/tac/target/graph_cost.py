"""The predicted cost of running several ops on one device."""

from typing import NamedTuple


class GraphCost(NamedTuple):
    dispatch_count: int
    """Kernel launches, after whatever fusion the device does by itself."""
    microseconds: float
    violation_count: int = 0
    """By how much fused kernels exceed a resource limit of the device. Optimization never raises it."""
