"""The size budget: rules may grow a model by the size of its constants, plus an allowance, or as the user sets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

from tac.bindings import ir
from tac.ir.constants import get_attribute_data
from tac.ir.ops import get_nested_ops, get_op_name, is_constant
from tac.ir.types import from_mlir
from tac.support.errors import TacError

BYTES_PER_OP = 200
"""An operator and its result's tensor, in a .tflite file."""
_ALLOWANCE_BYTES = 192 << 10
_UNROLLING_ALLOWANCE_BYTES = 3 << 20
"""For models with loops: a bidirectional LSTM of 500 steps has 13,000 ops in any unrolled form."""
_NEGLIGIBLE_BYTES = 256
"""Rewrites up to this size, which add shapes and axes, fit any budget."""


def count_stored_bytes(constant: ir.Operation) -> int:
    data = constant.attributes.get("compressed_data", constant.attributes.get("value"))
    return from_mlir(data.type).size_bytes if data is not None and not isinstance(data, ir.UnitAttr) else 0


class SizeBudget:
    def __init__(self, root: ir.Operation, limit_bytes: int | None = None) -> None:
        """`limit_bytes` replaces the default limit."""
        if limit_bytes is not None and (type(limit_bytes) is not int or limit_bytes < 0):
            raise TacError(f"size_budget is {limit_bytes!r}; expected a non-negative number of bytes")
        self.reserved_bytes = 0
        """By the rewrites that have been kept so far."""
        self._root = root
        self._limit_bytes = limit_bytes

    @cached_property
    def _default_limit_bytes(self) -> int:
        # Several constants may share one buffer, and a candidate repeats those of its function.
        sizes, ops = {}, get_nested_ops(self._root)
        for op in filter(is_constant, ops):
            data = op.attributes.get("compressed_data", op.attributes.get("value"))
            sizes[get_attribute_data(data) if isinstance(data, ir.DenseResourceElementsAttr) else data] = (
                count_stored_bytes(op)
            )
        has_loop = any(name == "tfl.while" or "_sequence_" in name for name in map(get_op_name, ops))
        return sum(sizes.values()) + _ALLOWANCE_BYTES + _UNROLLING_ALLOWANCE_BYTES * has_loop

    def fits(self, size_bytes: int, pending_bytes: int) -> bool:
        total = self.reserved_bytes + pending_bytes + size_bytes
        if size_bytes <= _NEGLIGIBLE_BYTES:
            return True
        if self._limit_bytes is not None:
            return total <= self._limit_bytes
        return total <= _ALLOWANCE_BYTES or total <= self._default_limit_bytes


_active_budget: ContextVar[SizeBudget | None] = ContextVar("size_budget", default=None)


def get_size_budget(root: ir.Operation) -> SizeBudget:
    """The running compilation's budget, which all its passes share. Outside a compilation, a new one for `root`."""
    return _active_budget.get() or SizeBudget(root)


@contextmanager
def use_size_budget(budget: SizeBudget | None) -> Iterator[None]:
    token = _active_budget.set(budget)
    try:
        yield
    finally:
        _active_budget.reset(token)
