"""The work of running a function on the CPU, which decides whether and how translation runs it."""

from __future__ import annotations

from typing import NamedTuple

from tac.bindings import ir
from tac.ir.dialects.interface import count_bytes
from tac.ir.ops import get_workload, work_ops
from tac.ir.types import NONE, from_mlir, result_types
from tac.runtime.cpu import RunError

MAX_TENSOR_BYTES = 1 << 31
MAX_MULTIPLY_ADDS = 1e13
_MIN_XNNPACK_MULTIPLY_ADDS, _MIN_XNNPACK_INTENSITY = 1e9, 4
_MOVED_BYTE_COST, _INTERFACE_BYTE_COST, _OP_COST = 4, 100, 100_000
"""In multiply-adds. Inputs and outputs are also generated, sent and compared, and each op is instrumented."""


class Workload(NamedTuple):
    multiply_adds: int
    moved_bytes: int
    interface_bytes: int
    op_count: int

    @property
    def prefers_xnnpack(self) -> bool:
        """XNNPACK is 3 to 10 times as fast as the built-in kernels, but first copies the weights."""
        return self.multiply_adds > max(_MIN_XNNPACK_MULTIPLY_ADDS, _MIN_XNNPACK_INTENSITY * self.moved_bytes)

    @property
    def cost(self) -> int:
        """The time of one call, in multiply-adds."""
        overhead = _INTERFACE_BYTE_COST * self.interface_bytes + _OP_COST * self.op_count
        return self.multiply_adds + _MOVED_BYTE_COST * self.moved_bytes + overhead


def require_runnable_workload(function: ir.Operation) -> Workload:
    """Raises `RunError` if a run would take too much memory or time."""
    ops = work_ops(function)
    size_bytes = max((count_bytes(tensor) for op in ops for tensor in (*result_types(op), NONE)), default=0)
    if size_bytes > MAX_TENSOR_BYTES:
        raise RunError(f"a tensor takes {size_bytes} bytes; the limit for a run on the CPU is {MAX_TENSOR_BYTES}")
    signature = ir.FunctionType(ir.TypeAttr(function.attributes["function_type"]).value)
    interface_bytes = sum(count_bytes(from_mlir(item)) for item in (*signature.inputs, *signature.results))
    multiply_adds, moved_bytes = map(sum, zip((0, 0), *map(get_workload, ops), strict=True))
    total = Workload(multiply_adds, moved_bytes, interface_bytes, len(ops))
    if total.multiply_adds > MAX_MULTIPLY_ADDS:
        raise RunError(
            f"one call takes {total.multiply_adds:.3g} multiply-adds; "
            f"the limit for a run on the CPU is {MAX_MULTIPLY_ADDS:g}"
        )
    return total
