"""Reading a placement back from the attributes of a module."""

from __future__ import annotations

from tac.analysis.data_flow import Site
from tac.bindings import ir
from tac.ir.attributes import CPU, DEVICE, TARGETS, VALUE_DEVICES
from tac.ir.functions import get_all_defined_functions
from tac.ir.ops import get_nested_ops, work_ops
from tac.support.errors import TacError


def require_placement(root: ir.Operation, pass_argument: str) -> None:
    if any(map(TARGETS.get, get_all_defined_functions(root))) or any(map(DEVICE.get, get_nested_ops(root))):
        return
    if ops := work_ops(root):
        raise TacError(f"no op has '{DEVICE.name}'; run tac-place-ops before tac-{pass_argument}", ops[0].location)


def get_site_device(site: Site) -> str:
    if site.junction_index is None:
        return DEVICE.get(site.op) or CPU
    devices = VALUE_DEVICES.get(site.op) or ()
    return (devices[site.junction_index] if site.junction_index < len(devices) else None) or DEVICE.get(site.op) or CPU
