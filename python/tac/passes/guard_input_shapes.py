"""The `tac-guard-input-shapes` pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.attributes import CPU, DEVICE, annotate_device
from tac.ir.builder import Builder
from tac.ir.functions import get_entry_block, get_public_functions
from tac.ir.identity import OpSet
from tac.ir.ops import get_users, is_compute_op, work_ops
from tac.ir.types import DYNAMIC, type_of
from tac.legalization.devices import DEVICE_SPECS_HELP, get_accelerators, get_function_devices
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass, pass_option
from tac.rewrites.shape_guards import build_cpu_guard, build_slice_guard, build_split_guard
from tac.target.interface import TargetHardware
from tac.target.legality import Hazard
from tac.tflite.changes import find_changed_entry_points
from tac.tflite.interface_names import get_named_values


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
        has_cpu_ops = any(DEVICE.get(op) in (None, CPU) for op in work_ops(function))
        for index, value in enumerate(get_entry_block(function).arguments):
            shape = type_of(value).shape or ()
            if set(shape) <= {DYNAMIC} or 0 in shape:
                continue
            name = names.get(value) or f"input_{index}"
            location = ir.Location.name(f"shape_guard/{index}", context=function.context)
            log.guard_locations.add(location.attr)
            is_guarded = _guard_input(function, value, devices, has_cpu_ops, location)
            inputs = log.guarded_inputs if is_guarded else log.unguarded_inputs
            if name not in inputs:
                inputs.append(name)
        get_analysis_manager().invalidate(function)


def _guard_input(
    function: ir.Operation, value: ir.Value, devices: Sequence[TargetHardware], has_cpu_ops: bool, location: ir.Location
) -> bool:
    """An identity guard goes before the delegated users. A CPU guard suits only a function that has other CPU ops."""
    for device in devices:
        users = list(OpSet(user for user in get_users(value) if DEVICE.get(user) == device.name))
        for build in (build_slice_guard, build_split_guard) if users else ():
            if _insert_guard(function, value, build, device.name, users, [device, *device.related_devices], location):
                return True
    return has_cpu_ops and _insert_guard(function, value, build_cpu_guard, CPU, [], devices, location)


def _insert_guard(
    function: ir.Operation,
    value: ir.Value,
    build: Callable[[Builder, ir.Value], ir.Value | None],
    device_name: str,
    users: Sequence[ir.Operation],
    devices: Sequence[TargetHardware],
    location: ir.Location,
) -> bool:
    builder = Builder(get_entry_block(function).operations[0].operation)
    guarded = build(builder, value)
    for op in builder.created:
        op.location = location
    ops = list(filter(is_compute_op, builder.created))

    def is_acceptable(device: TargetHardware) -> bool:
        reasons = list(map(device.refusal, ops))
        if any(isinstance(reason, Hazard) for reason in reasons):
            return False
        return not any(reasons) or not any(map(device.supports, users))

    if guarded is None or not all(map(is_acceptable, devices)):
        for op in reversed(builder.created):
            op.erase()
        return False
    for user in users:
        for index, operand in enumerate(user.operands):
            if operand == value:
                user.operands[index] = guarded
    for op in ops:
        annotate_device(op, device_name)
    return True
