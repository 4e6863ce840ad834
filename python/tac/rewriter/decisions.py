"""Reuses decisions among equal neighborhoods, since models repeat their layers.

A decision is a deterministic function of the IR around some ops. The records note which producers and users it reads,
and those reads define its neighborhood. Wherever the same steps find equal ops, connected in the same way, it would
read the same and so decide the same. A decision that reads anything else, such as weights, is never reused.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tac.ir.records import MAX_USE_COUNT, OWNER, USE_COUNT, USES, OpRecord, ReadLog, ValueRecord, get_signature

_MAX_READ_USES = 16
_MAX_VALUES = 512
_MAX_PATHS = 4
_MAX_MISSES = 8
"""After this many misses in a row, only one in this many decisions of an entry is looked up."""

_Step = tuple[int, int]
"""A kind of read, and the index of its value in `_Neighborhood.values`."""


class _Neighborhood:
    """The ops that a path of steps finds, with their operands and results in `values`."""

    def __init__(self, ops: Sequence[OpRecord], values: Sequence[ValueRecord]) -> None:
        self.indices = {op.address: index for index, op in enumerate(ops)}
        """By op address."""
        self.ops = list(ops)
        self.values = [*values, *[value for op in ops for value in (*op.operands, *op.results)]]
        self._key: list[Hashable] = [len(values), *[value.type for value in values]]

    def compute_key(self, path: Iterable[_Step], describe_op: Callable[[Any], Hashable]) -> Hashable:
        """Follow `path`. Equal keys mean equal neighborhoods. None if the path cannot be followed."""
        ops, values, indices, key, counted = self.ops, self.values, self.indices, self._key, []
        for read, position in path:
            if position >= len(values) or len(values) > _MAX_VALUES:
                return None
            value = values[position]
            if read == USE_COUNT:
                counted.append(value)
                continue
            if read == OWNER and value.index >= 0:
                found = [value.definition]
            elif read == USES and len(value.use_list) <= _MAX_READ_USES:
                found = [use.owner for use in value.use_list]
                key.append(tuple([use.operand_number for use in value.use_list]))
            else:
                return None
            for op in found:
                key.append(index := indices.setdefault(op.address, len(ops)))
                if index == len(ops):
                    ops.append(op)
                    values += op.operands + op.results
        if any(op.regions for op in ops):
            return None
        key += [op.signature or get_signature(op) for op in ops]
        key += map(describe_op, ops)
        identities = list(map(id, values))
        key += map({identity: index for index, identity in enumerate(identities)}.get, identities)
        key += [value.index for value in values]
        if counted:  # A decision may move the uses within the neighborhood, but not the others.
            operands = [id(value) for op in ops for value in op.operands]
            key += [min(len(value.use_list) - operands.count(id(value)), MAX_USE_COUNT) for value in counted]
        return tuple(key)

    def generate_path(self, log: ReadLog, path: list[_Step]) -> Iterator[_Step]:
        """The steps that repeat the reads in `log`, which are removed from it and appended to `path`."""
        for position, value in enumerate(self.values):  # The list grows with each step.
            for read, read_values in enumerate(log.values):
                if read_values.pop(id(value), None) is not None:
                    path.append((read, position))
                    yield path[-1]


class _Decision(NamedTuple):
    result: Any
    assigned_operands: list[tuple[int, int]]
    """The indices of the op and of the operand. Assigning an operand reorders uses, even if it is undone."""


@dataclass(slots=True)
class _Entry:
    miss_count: int = 0
    decisions: dict[tuple[_Step, ...], dict[Hashable, _Decision]] = field(default_factory=dict)
    """By path, and then by the key of the neighborhood."""

    def add_decision(self, path: tuple[_Step, ...], key: Hashable, decision: _Decision) -> None:
        if path not in self.decisions and len(self.decisions) == _MAX_PATHS:
            del self.decisions[next(iter(self.decisions))]
        self.decisions.setdefault(path, {})[key] = decision


class DecisionCache:
    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        """By the signatures of the ops that a decision starts from."""

    def decide(
        self,
        compute: Callable[[], Any],
        ops: Sequence[Any],
        values: Sequence[ValueRecord],
        describe_op: Callable[[Any], Hashable],
    ) -> Any:
        """The result of `compute`, which starts from the records `ops` and `values`.

        It must undo its changes and return no handles. `describe_op` must cover what it knows of an op besides the IR.
        """
        key = tuple(map(get_signature, ops))
        if (entry := self._entries.get(key)) is None:  # Most keys never repeat, so the first reads are not noted.
            self._entries[key] = _Entry()
            return compute()
        entry.miss_count += 1
        if entry.miss_count > _MAX_MISSES and entry.miss_count % _MAX_MISSES:
            return compute()
        for path, decisions in entry.decisions.items():
            neighborhood = _Neighborhood(ops, values)
            if decision := decisions.get(neighborhood.compute_key(path, describe_op)):
                entry.miss_count = 0
                _reassign_operands(
                    (neighborhood.ops[op_index], index) for op_index, index in decision.assigned_operands
                )
                return decision.result
        with ops[0].table.log_reads() as log:
            result = compute()
        if log.is_complete:
            assigned = log.restore_use_order()
            neighborhood, steps = _Neighborhood(ops, values), list[_Step]()
            neighborhood_key = neighborhood.compute_key(neighborhood.generate_path(log, steps), describe_op)
            if neighborhood_key is not None and not log.has_reads_of_live_values():
                indices = [(neighborhood.indices[op.address], index) for op, index in assigned]
                entry.add_decision(tuple(steps), neighborhood_key, _Decision(result, indices))
            _reassign_operands(assigned)
        return result


def _reassign_operands(operands: Iterable[tuple[OpRecord, int]]) -> None:
    for op, index in operands:
        op.operands[index] = op.operands[index]
