"""Device lists: which devices a function may use."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from tac.bindings import ir
from tac.hardware.registry import DEFAULT_DEVICES, get_hardware, parse_device_specs
from tac.ir.attributes import CPU, DEVICE, TARGETS
from tac.support.errors import TacError
from tac.target.interface import TargetHardware

DEVICE_SPECS_HELP = "devices, most preferred first (default: each function's tac.targets, or else GPU,CPU)"
APPROXIMATE_HELP = "allow rewrites that change results by more than rounding"


def get_function_devices(function: ir.Operation, device_specs: Sequence[str] | None) -> tuple[str, ...]:
    if device_specs is not None:
        return parse_device_specs(device_specs)
    try:
        return parse_device_specs(TARGETS.get(function) or DEFAULT_DEVICES)
    except TacError as error:
        raise TacError(str(error), function.location) from None


def get_accelerators(devices: Sequence[str]) -> list[str]:
    """The devices before the CPU in `devices`. The CPU takes every op, so later ones get none."""
    return list(dict.fromkeys(takewhile(CPU.__ne__, devices)))


def get_op_hardware(op: ir.Operation) -> TargetHardware:
    device = DEVICE.get(op)
    try:
        if device is None:
            raise TacError(f"'{DEVICE.name}' is missing")
        return get_hardware(device)
    except TacError as error:
        raise TacError(str(error), op.location) from None
