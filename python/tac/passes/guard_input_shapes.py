"""The `tac-guard-input-shapes` pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, DEVICE, annotate_device
from tac.ir.builder import Builder
from tac.ir.functions import get_entry_block, get_public_functions, get_symbol_name
from tac.ir.identity import OpSet
from tac.ir.ops import get_block_ops, get_op_name, get_users, is_compute_op, work_ops
from tac.ir.types import DYNAMIC, type_of
from tac.legalization.delegation import predict_delegation
from tac.legalization.devices import DEVICE_SPECS_HELP, get_accelerators, get_function_devices
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass, pass_option
from tac.rewrites import shape_guards
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard
from tac.tflite.changes import find_changed_entry_points, find_unused_inputs
from tac.tflite.interface_names import get_named_values
from tac.tflite.model import Source

_CONVERSIONS = ("tfl.cast", "tfl.dequantize", "tfl.logical_not", "tfl.quantize")
_CPU_GUARDS = (shape_guards.build_sum_guard, shape_guards.build_cpu_guard)
_IDENTITY_GUARDS = (shape_guards.build_split_guard, shape_guards.build_slice_guard)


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
        inserter, arguments = _GuardInserter(function, devices, log), list(get_entry_block(function).arguments)
        unused_indices = find_unused_inputs(function, log.source) if log.source else set()
        indices = [index for index, value in enumerate(arguments) if index not in unused_indices and _can_guard(value)]
        has_cpu_ops = any(DEVICE.get(op) in (None, CPU) for op in work_ops(function))

        had_defects = inserter.has_defects_on_related_device()
        guarded = set(filter(inserter.insert_delegated_guard, indices))
        if guarded and not (inserter.keeps_placement() and inserter.has_defects_on_related_device() <= had_defects):
            shape_guards.remove_guards(function)
            guarded.clear()
        if has_cpu_ops or not devices:
            guarded |= {index for index in indices if index not in guarded and inserter.insert_cpu_guard(index)}

        names = {value: name for name, value in reversed(get_named_values(function, "inputs"))}
        for index in indices:
            inputs = log.guarded_inputs if index in guarded else log.unguarded_inputs
            if (name := names.get(arguments[index]) or f"input_{index}") not in inputs:
                inputs.append(name)
        guard_ops = shape_guards.find_guard_ops(function)
        if log.source:
            _restore_locations(function, guard_ops, log.source)
        log.guard_locations.update(op.location.attr for op in guard_ops)


def _can_guard(value: ir.Value) -> bool:
    shape = type_of(value).shape or ()
    return 0 not in shape and any(size != DYNAMIC for size in shape)


@dataclass(frozen=True)
class _GuardInserter:
    """Inserts guards by input index, into a function whose ops are annotated with their devices."""

    function: ir.Operation
    devices: Sequence[TargetHardware]
    log: CompilationLog

    def insert_delegated_guard(self, index: int) -> bool:
        """Insert an identity guard before delegated ops.

        Users on the CPU keep their operand, which an accelerator would round to its own precision.
        """
        for value in _find_conversions(get_entry_block(self.function).arguments[index]):
            for device in self.devices:
                users = OpSet(user for user in get_users(value) if DEVICE.get(user) == device.name)
                if users and any(self._insert_guard(build, index, value, users) for build in _IDENTITY_GUARDS):
                    return True
        return False

    def insert_cpu_guard(self, index: int) -> bool:
        """It goes last and has no users, so it changes no partition."""
        argument = get_entry_block(self.function).arguments[index]
        return any(self._insert_guard(build, index, argument, OpSet()) for build in _CPU_GUARDS)

    def keeps_placement(self) -> bool:
        """Whether the runtime will follow the annotations. New nodes can change which partition is the largest."""
        taken = OpSet()
        for device in self.devices:
            delegation = predict_delegation(self.function, device, taken.__contains__)
            if delegation.delegated != {n for n, op in enumerate(delegation.ops) if DEVICE.get(op) == device.name}:
                return False
            taken |= OpSet(delegation.ops[node] for node in delegation.delegated)
        return True

    def has_defects_on_related_device(self) -> bool:
        """For the related devices that ran the original without a known defect."""
        keys = ((get_symbol_name(self.function), device.name) for device in self.devices)
        related = filter(None, map(self.log.compatible_devices.get, keys))
        return any(predict_delegation(self.function, item, lambda _: False).defective_nodes for item in related)

    def _insert_guard(
        self, build: Callable[[Builder, ir.Value], ir.Value | None], index: int, value: ir.Value, users: OpSet
    ) -> bool:
        """Keeps the guard if it has no known defect, and each device that supports one of `users` supports it."""
        body = get_block_ops(get_entry_block(self.function))
        anchor = next(filter(users.__contains__, body), body[-1])
        builder = Builder(anchor)
        guarded = build(builder, value)
        ops = list(filter(is_compute_op, builder.created))

        def is_acceptable(hardware: TargetHardware) -> bool:
            reasons = list(filter(None, (hardware.refusal(op) or hardware.find_portability_issue(op) for op in ops)))
            if build is shape_guards.build_sum_guard and not reasons:
                return False  # The device would take the op, which could change its partition.
            is_required = hardware.name == DEVICE.get(anchor) or any(map(hardware.supports, users))
            return not any(is_required or isinstance(reason, Hazard) for reason in reasons)

        devices = [item for hardware in self.devices for item in (hardware, *hardware.related_devices)]
        is_inserted = guarded is not None and all(map(is_acceptable, devices))
        if is_inserted:
            for op in builder.created:
                op.location = shape_guards.create_guard_location(index, op.context)
            for op in ops:
                annotate_device(op, DEVICE.get(anchor) or CPU)
            for user in users:
                for operand_index, operand in enumerate(user.operands):
                    if operand == value:
                        user.operands[operand_index] = guarded
        else:
            for op in reversed(builder.created):
                op.erase()
        get_analysis_manager().invalidate(self.function)
        return is_inserted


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


def _restore_locations(function: ir.Operation, guard_ops: Sequence[ir.Operation], source: Source) -> None:
    """Give guards that equal those of the source file their records, so that translating an output changes nothing."""
    subgraph = source.subgraphs.get(function.location.attr)
    locations = (
        ir.Location.from_attr(attribute, function.context)
        for attribute, origin in source.origins.items()
        if origin.subgraph is subgraph
    )
    old_locations = list(filter(shape_guards.is_guard_location, locations))
    if [source.origins[item.attr].snapshot[0] for item in old_locations] == [op.name for op in guard_ops]:
        for op, location in zip(guard_ops, old_locations, strict=True):
            op.location = location
