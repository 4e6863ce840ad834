"""The `tac-export-iree-affinity` pass."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tac.analysis.data_flow import IO_SITE, DataFlow, Flow, Use
from tac.bindings import ir
from tac.ir.attributes import CPU
from tac.ir.functions import get_modules
from tac.ir.ops import get_producer
from tac.ir.outlining import needs_constant
from tac.passes.base import Pass
from tac.placement.annotations import get_site_device, require_placement
from tac.runtime.iree import TRANSFER_OP
from tac.support.errors import TacError


@dataclass(frozen=True)
class ExportIreeAffinity(Pass):
    """Write the placement as IREE's `flow.tensor.transfer` ops, to devices with TAC's names in lower case."""

    argument = "export-iree-affinity"

    def run(self, root: ir.Operation) -> None:
        require_placement(root, self.argument)
        if not root.context.is_registered_operation(TRANSFER_OP) and not root.context.allow_unregistered_dialects:
            raise TacError(f"these bindings lack {TRANSFER_OP}; set allow_unregistered_dialects on the context")
        for module in get_modules(root):
            data_flow = DataFlow(module)
            devices = [get_site_device(site) for site in data_flow.sites]
            for function in data_flow.functions.values():
                for flow in function.flows:
                    _insert_transfers(flow, devices)


def _insert_transfers(flow: Flow, devices: Sequence[str]) -> None:
    producer = get_producer(flow.value)
    if producer is not None and producer.name == TRANSFER_OP:
        return
    uses_by_device: dict[str, list[Use]] = {}
    for use in flow.uses:
        if use.op.name != TRANSFER_OP:
            uses_by_device.setdefault(devices[use.site], []).append(use)
    source: str | None = CPU if flow.site is None else devices[flow.site]
    if flow.site == IO_SITE and len(uses_by_device) > 1:
        source = None  # IREE would infer an input's device from its transfer, and move its CPU users there too.
    for device, uses in uses_by_device.items():
        if flow.site is None:
            uses = [use for use in uses if not needs_constant(use.op, flow.value)]
        if device != source and uses and _is_transferable(flow.value, uses[0]):
            transfer = _create_transfer(flow.value, device, _find_insertion_point(flow, uses))
            for use in uses:
                use.op.operands[use.operand_index] = transfer


def _is_transferable(value: ir.Value, use: Use) -> bool:
    """Scalars and tokens have no device in IREE."""
    if isinstance(value.type, ir.MemRefType | ir.UnrankedMemRefType | ir.UnrankedTensorType | ir.TupleType):
        raise TacError(
            f"{use.op.name} needs a {value.type} from another device, but IREE transfers only ranked tensors",
            use.op.location,
        )
    return isinstance(value.type, ir.RankedTensorType)


def _find_insertion_point(flow: Flow, uses: Sequence[Use]) -> ir.InsertionPoint:
    """After the definition, so outside any loop; unless all `uses` are in one branch, which runs less often."""
    first = uses[0]
    if first.execution_count < flow.execution_count and all(use.op.block == first.op.block for use in uses):
        return ir.InsertionPoint(first.op)
    producer = get_producer(flow.value)
    return ir.InsertionPoint.at_block_begin(flow.value.owner) if producer is None else ir.InsertionPoint.after(producer)


def _create_transfer(value: ir.Value, device: str, point: ir.InsertionPoint) -> ir.Value:
    """The op takes the size of each dynamic dimension too."""
    context, location, sizes = value.context, value.location, []
    index_type = ir.IndexType.get(context)
    for axis in filter(value.type.is_dynamic_dim, range(value.type.rank)):
        attributes = {"value": ir.IntegerAttr.get(index_type, axis)}
        index = ir.Operation.create("arith.constant", [index_type], [], attributes, loc=location, ip=point)
        sizes.append(
            ir.Operation.create("tensor.dim", [index_type], [value, index.result], loc=location, ip=point).result
        )
    target = ir.Attribute.parse(f"#hal.device.promise<@{json.dumps(device.lower())}>", context)
    return ir.Operation.create(
        TRANSFER_OP, [value.type], [value, *sizes], {"target": target}, loc=location, ip=point
    ).result
