"""Sets and maps of ops.

An `Operation` hashes by its content, so a plain set loses an op as soon as an operand or attribute of it changes.
These are keyed by address. Remove an op before erasing it: the next op may reuse its address.
The methods that take an address spare hot loops a `get_address` call.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, MutableSet, ValuesView
from typing import Any, TypeVar

from tac.bindings import get_address, ir

_Value = TypeVar("_Value")


class OpSet(MutableSet[ir.Operation]):
    """Keeps the order of insertion."""

    def __init__(self, ops: Iterable[ir.Operation] = ()) -> None:
        self._ops = {get_address(op): op for op in ops}

    def __contains__(self, op: Any) -> bool:
        return op is not None and get_address(op) in self._ops

    def __iter__(self) -> Iterator[ir.Operation]:
        return iter(self._ops.values())

    def __len__(self) -> int:
        return len(self._ops)

    def add(self, op: ir.Operation) -> None:
        self._ops[get_address(op)] = op

    def discard(self, op: ir.Operation) -> None:
        self._ops.pop(get_address(op), None)

    def add_by_address(self, address: int, op: ir.Operation) -> None:
        self._ops[address] = op

    def discard_address(self, address: int) -> None:
        self._ops.pop(address, None)


class OpMap(MutableMapping[ir.Operation, _Value]):
    def __init__(self, items: Iterable[tuple[ir.Operation, _Value]] = ()) -> None:
        self._items = {get_address(item[0]): item for item in items}

    def __getitem__(self, op: ir.Operation) -> _Value:
        return self._items[get_address(op)][1]

    def get(self, op: ir.Operation, default: Any = None) -> Any:
        item = self._items.get(get_address(op))
        return default if item is None else item[1]

    def __setitem__(self, op: ir.Operation, value: _Value) -> None:
        self._items[get_address(op)] = op, value

    def __delitem__(self, op: ir.Operation) -> None:
        del self._items[get_address(op)]

    def __iter__(self) -> Iterator[ir.Operation]:
        return (op for op, _ in self._items.values())

    def __len__(self) -> int:
        return len(self._items)

    def get_addresses(self) -> Iterable[int]:
        return self._items.keys()

    def items(self) -> ValuesView[tuple[ir.Operation, _Value]]:  # type: ignore[override]
        return self._items.values()

    def get_by_address(self, address: int) -> _Value:
        return self._items[address][1]

    def set_by_address(self, address: int, op: ir.Operation, value: _Value) -> None:
        self._items[address] = op, value

    def discard_address(self, address: int) -> None:
        self._items.pop(address, None)
