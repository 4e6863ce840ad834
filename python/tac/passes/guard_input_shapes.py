"""The `tac-guard-input-shapes` pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, DEVICE, annotate_device
from tac.ir.builder import Builder
from tac.ir.functions import get_entry_block, get_public_functions
from tac.ir.identity import OpSet
from tac.ir.ops import get_block_ops, get_op_name, get_users, is_compute_op, work_ops
from tac.ir.types import DYNAMIC, type_of
from tac.legalization.devices import DEVICE_SPECS_HELP, get_accelerators, get_function_devices
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass, pass_option
from tac.rewrites.shape_guards import (
    build_cpu_guard,
    build_slice_guard,
    build_split_guard,
    create_guard_location,
    get_guard_index,
)
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard
from tac.tflite.changes import find_changed_entry_points, find_unused_inputs
from tac.tflite.interface_names import get_named_values
from tac.tflite.model import Source

_CONVERSIONS = ("tfl.cast", "tfl.dequantize", "tfl.logical_not", "tfl.quantize")


@dataclass(frozen=True)
class GuardInputShapes(Pass):
    """Make LiteRT fail if a static dimension of an input is resized, since rewrites assume the declared shapes."""

    argument = "guard-input-shapes"
    preserves_analyses = True

    device_specs: Sequence[str] | None = pass_option(None, DEVICE_SPECS_HELP)
    log: CompilationLog | None = None
    """With a log, only the functions that differ from those of its source file get guards."""

    def run(self, root: ir.Operation) -> None:
        log = self.log or CompilationLog()
        if self.log is None:
            functions = get_public_functions(root)
        else:
            functions = find_changed_entry_points(root, log.source) if log.source else []
        for function in functions:
            self._guard_function(function, log)

    def _guard_function(self, function: ir.Operation, log: CompilationLog) -> None:
        devices = list(map(get_hardware, get_accelerators(get_function_devices(function, self.device_specs))))
        names = {value: name for name, value in reversed(get_named_values(function, "inputs"))}
        has_cpu_ops = not devices or any(DEVICE.get(op) in (None, CPU) for op in work_ops(function))
        ignored_indices = find_unused_inputs(function, log.source) if log.source else set()
        for index, value in enumerate(get_entry_block(function).arguments):
            shape = type_of(value).shape or ()
            if set(shape) <= {DYNAMIC} or 0 in shape or index in ignored_indices:
                continue
            inserter = _GuardInserter(function, devices, create_guard_location(index, function.context))
            is_guarded = inserter.insert_delegated_guard(value) or (has_cpu_ops and inserter.insert_cpu_guard(value))
            inputs = log.guarded_inputs if is_guarded else log.unguarded_inputs
            if (name := names.get(value) or f"input_{index}") not in inputs:
                inputs.append(name)
        guard_ops = [op for op in get_block_ops(get_entry_block(function)) if get_guard_index(op.location) is not None]
        if log.source:
            _restore_locations(function, guard_ops, log.source)
        log.guard_locations.update(op.location.attr for op in guard_ops)
        get_analysis_manager().invalidate(function)


def _restore_locations(function: ir.Operation, guard_ops: Sequence[ir.Operation], source: Source) -> None:
    """Give guards that equal those of the source file their records, so that translating an output changes nothing."""
    subgraph = source.subgraphs.get(function.location.attr)
    locations = (
        ir.Location.from_attr(attribute, function.context)
        for attribute, origin in source.origins.items()
        if origin.subgraph is subgraph
    )
    old_locations = [location for location in locations if get_guard_index(location) is not None]
    if [source.origins[item.attr].snapshot[0] for item in old_locations] == [op.name for op in guard_ops]:
        for op, location in zip(guard_ops, old_locations, strict=True):
            op.location = location


@dataclass(frozen=True)
class _GuardInserter:
    function: ir.Operation
    devices: Sequence[TargetHardware]
    location: ir.Location

    def insert_delegated_guard(self, argument: ir.Value) -> bool:
        """Insert an identity guard before delegated ops, whose partition it joins.

        Users on the CPU keep their operand, which an accelerator would round to its own precision.
        """
        for value in _find_conversions(argument):
            for device in self.devices:
                users = OpSet(user for user in get_users(value) if DEVICE.get(user) == device.name)
                if users and any(
                    self._insert_guard(build, value, device, users) for build in (build_split_guard, build_slice_guard)
                ):
                    return True
        return False

    def insert_cpu_guard(self, argument: ir.Value) -> bool:
        return self._insert_guard(build_cpu_guard, argument, None, OpSet())

    def _insert_guard(
        self,
        build: Callable[[Builder, ir.Value], ir.Value | None],
        value: ir.Value,
        device: TargetHardware | None,
        users: OpSet,
    ) -> bool:
        """Keeps the guard if it has no known defect, and each device that supports one of `users` supports it."""
        builder = Builder(get_entry_block(self.function).operations[0].operation)
        guarded = build(builder, value)
        ops = list(filter(is_compute_op, builder.created))

        def is_acceptable(hardware: TargetHardware) -> bool:
            reasons = list(filter(None, (hardware.refusal(op) or hardware.find_portability_issue(op) for op in ops)))
            is_required = hardware is device or any(map(hardware.supports, users))
            return not any(is_required or isinstance(reason, Hazard) for reason in reasons)

        devices = [item for hardware in self.devices for item in (hardware, *hardware.related_devices)]
        if guarded is None or not all(map(is_acceptable, devices)):
            for op in reversed(builder.created):
                op.erase()
            return False
        previous = None if isinstance(value.owner, ir.Block) else value.owner.operation
        for op in reversed(builder.created):
            op.location = self.location
            if previous is not None:
                op.move_after(previous)
        for op in ops:
            annotate_device(op, device.name if device else CPU)
        for user in users:
            for index, operand in enumerate(user.operands):
                if operand == value:
                    user.operands[index] = guarded
        return True


def _find_conversions(value: ir.Value) -> Iterator[ir.Value]:
    """`value` and its elementwise conversions, which have the same shape at run time."""
    values = [value]
    for item in values:
        yield item
        values += [
            user.result
            for user in get_users(item)
            if get_op_name(user) in _CONVERSIONS and type_of(user.result).shape == type_of(item).shape
        ]
