"""Table-driven legality: a base table of op constraints, and overlays that adapt it to a back end or a release."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar

from tac.bindings import cache_ir, ir
from tac.ir.constants import is_fp16_weight_dequantize
from tac.ir.ops import get_op_name
from tac.ir.types import TensorType
from tac.rewriter.limits import TargetLimits
from tac.target.cost_parameters import EstimatedHardware
from tac.target.legality import Hazard, create_unsupported_op_reason, get_reason_code
from tac.target.op_info import OpInfo, OpKey, compute_op_key
from tac.tflite.versions import get_op_version

Check: TypeAlias = Callable[[OpInfo], Iterator[str]]
"""Yields each reason why an op is illegal. Evaluation stops at the first reason that is not a known defect."""

_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class OpSupport:
    dtypes: Collection[str]
    """The legal element types of results and non-constant operands. "i8" includes "qi8", but not the reverse."""
    max_version: int | None = None
    runtime: Collection[int] = ()
    """The indices of operands that must not be constants."""
    constant: Collection[int] = ()
    """The indices of operands that must be constants, if present."""
    checks: Sequence[Check] = ()
    min_operands: int = 1
    """The operand count that `checks` may assume."""

    def supports_type(self, tensor: TensorType) -> bool:
        return tensor.dtype in self.dtypes or tensor.element in self.dtypes


@dataclass(frozen=True)
class TableOverlay:
    """The differences from a base table. A key may list several op names, separated by spaces."""

    ops: Mapping[str, OpSupport | None] = field(default_factory=dict)
    """Entries to add or replace. None removes an entry."""
    max_versions: Mapping[str, int | None] = field(default_factory=dict)
    checks: Mapping[str, Sequence[Check]] = field(default_factory=dict)
    """Checks to append to entries. Ops without an entry are skipped, so one overlay suits several base tables."""
    common_checks: Sequence[Check] = ()
    ignored_codes: Collection[str] = ()
    """The codes of reasons that do not apply, such as a defect that a release fixed."""
    crashing_codes: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By op name, all codes of unsupported reasons that become known defects, as the parser lacks that check."""


@dataclass(frozen=True, eq=False)
class OpTable:
    ops: Mapping[str, OpSupport]
    """By op name, without the "tfl." prefix."""
    common_checks: Sequence[Check] = ()
    """Checks for every op, which run after the op's own."""
    ignored_codes: frozenset[str] = frozenset()
    crashing_codes: Mapping[str, Collection[str]] = field(default_factory=dict)

    def apply_overlay(self, overlay: TableOverlay) -> OpTable:
        entries = {**self.ops, **expand_op_names(overlay.ops)}
        ops = {name: support for name, support in entries.items() if support}
        for name, max_version in expand_op_names(overlay.max_versions).items():
            ops[name] = replace(ops[name], max_version=max_version)
        for names, checks in overlay.checks.items():
            for name in filter(ops.__contains__, names.split()):
                ops[name] = replace(ops[name], checks=(*ops[name].checks, *checks))
        common_checks = (*self.common_checks, *overlay.common_checks)
        crashing_codes = {**self.crashing_codes, **expand_op_names(overlay.crashing_codes)}
        return OpTable(ops, common_checks, self.ignored_codes.union(overlay.ignored_codes), crashing_codes)


def expand_op_names(entries: Mapping[str, _Entry]) -> dict[str, _Entry]:
    """Split each key of space-separated op names into one key for each name."""
    return {name: entry for names, entry in entries.items() for name in names.split()}


class TableHardware(EstimatedHardware):
    table: OpTable
    accepts_fp16_weights = False

    def refusal(self, op: ir.Operation) -> str | None:
        if self.absorbs(op):
            return None
        cache = _get_legality_cache(self, self.table, self.limits)
        key = compute_op_key(op, self.decodes_weights)
        try:
            return cache[key]
        except KeyError:
            info = OpInfo(op, key, get_op_name(op).removeprefix("tfl."), self.name, self.limits)
        reason = self._select_reason(info.name, self._find_reasons(op, info))
        if info.is_cacheable:
            cache[key] = reason
        return reason

    def absorbs(self, op: ir.Operation) -> bool:
        return self.accepts_fp16_weights and is_fp16_weight_dequantize(op)

    def decodes_weights(self, op: ir.Operation) -> bool:
        """Whether the delegate evaluates a `dequantize` or `densify` once, when it loads the model."""
        return is_fp16_weight_dequantize(op)

    def can_hold(self, tensor: TensorType) -> bool:
        return tensor.rank <= self.limits.max_rank and self.table.ops["reshape"].supports_type(tensor)

    def _select_reason(self, op_name: str, reasons: Iterator[str]) -> str | None:
        """A known defect matters only if the runtime accepts the op, so an unsupported reason takes precedence."""
        defect = None
        for reason in reasons:
            if (code := get_reason_code(reason)) in self.table.ignored_codes:
                continue
            if code in self.table.crashing_codes.get(op_name, ()):
                return Hazard("{op} is delegated and crashes: {cause}", code, op=op_name, cause=str(reason))
            if not isinstance(reason, Hazard):
                return reason
            defect = defect or reason
        return defect

    def _find_reasons(self, op: ir.Operation, info: OpInfo) -> Iterator[str]:
        support = self.table.ops.get(info.name)
        if support is None:
            yield create_unsupported_op_reason(self.name, info.name)
            return
        yield from _check_signature(info, support)
        # An op's version is a function of its key: name, types, attributes and the storage of its constants.
        if support.max_version is not None and (version := get_op_version(op)) > support.max_version:
            template = "{op} has version {version}; {device} supports at most version {limit}"
            yield info.reject("max_version", template, version=version, limit=support.max_version)
        for check in (*support.checks, *self.table.common_checks):
            yield from check(info)


def _check_signature(info: OpInfo, support: OpSupport) -> Iterator[str]:
    min_operands = max([support.min_operands, *(index + 1 for index in support.runtime)])
    if len(info.operands) < min_operands:
        template = "the operand count is {count}; {device} requires at least {limit}"
        yield info.reject("operand_count", template, count=len(info.operands), limit=min_operands)
    if not info.results:
        yield info.reject("result_count", "{op} has no results; {device} requires at least 1")
    for role, tensors in (("operand", info.operands), ("result", info.results)):
        for index, tensor in enumerate(tensors):
            if tensor.rank > info.limits.max_rank:
                template = "{role} {index} has rank {rank}; {device} supports at most rank {limit}"
                yield info.reject(
                    "max_rank", template, role=role, index=index, rank=tensor.rank, limit=info.limits.max_rank
                )
    for index in support.runtime:
        if not info.is_runtime[index]:
            template = "operand {index} is a constant; {device} requires a non-constant tensor"
            yield info.reject("constant_operand", template, index=index)
    for index in support.constant:
        if info.has_operand(index) and info.is_runtime[index]:
            template = "operand {index} is not a constant; {device} requires a constant"
            yield info.reject("non_constant_operand", template, index=index)
    for role, entries in (("operand", info.runtime_operands.items()), ("result", enumerate(info.results))):
        for index, tensor in entries:
            if not support.supports_type(tensor):
                yield reject_element_type(info, index, role)


def reject_element_type(info: OpInfo, index: int, role: str = "operand") -> str:
    """The reason for an illegal element type. `role` is "operand" or "result"."""
    element = (info.operands if role == "operand" else info.results)[index].element
    template = "{role} {index} has element type {element}, which {device} does not support in {op}"
    return info.reject("element_type", template, role=role, index=index, element=element)


@cache_ir
def _get_legality_cache(hardware: TableHardware, table: OpTable, limits: TargetLimits) -> dict[OpKey, str | None]:
    return {}
