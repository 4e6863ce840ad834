"""The device interface: legality, costs, limits and rules."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from tac.analysis.data_flow import count_executions
from tac.bindings import ir
from tac.ir.attributes import CPU
from tac.ir.dialects import InferenceType
from tac.ir.dialects.interface import count_bytes
from tac.ir.identity import OpMap
from tac.ir.ops import get_op_name, get_used_values
from tac.ir.types import TensorType
from tac.rewriter.limits import TargetLimits
from tac.rewriter.rule import Rule
from tac.support.errors import TacError
from tac.target.graph_cost import GraphCost
from tac.target.legality import create_unsupported_op_reason
from tac.tflite.releases import RuntimeRelease

UNKNOWN_COST = 1_000_000.0


class TargetHardwareOperation(ABC):
    """The legality and cost of the ops with one name."""

    def refusal(self, op: ir.Operation) -> str | None:
        """The reason why `op` is illegal on the device, or None if it is legal."""
        return None

    @abstractmethod
    def cost(self, op: ir.Operation) -> float: ...


class TargetHardware(ABC):
    """A device. Costs are in any unit, as long as all the devices of one run share it."""

    name: str
    description: str = ""
    operations: Mapping[str, TargetHardwareOperation] = MappingProxyType({})
    """By op name. The default `refusal` and `op_cost` consult it."""
    limits: TargetLimits = TargetLimits()
    patterns: Sequence[Rule] = ()
    """Rules that apply to every op that they match, legal or not."""
    cures: Sequence[Rule] = ()
    """Legalization rules, applied to illegal ops."""
    precautions: Sequence[Rule] = ()
    """Resource-limit rules: like `patterns`, but skipped for a single file that is already fully delegated."""
    fallback_rules: Sequence[Rule] = ()
    """CPU-fallback rules: they make the runtime reject an op whose known defect could not be legalized."""
    partition_rules: Sequence[Rule] = ()
    """Rules for the ops that `find_partition_defects` returns. They apply whatever they cost."""
    optimizations: Sequence[Sequence[Rule]] = ()
    """Stages of Python rules for legal ops, applied in turn and then all together.

    A replacement is kept if it is legal and `estimate_graph_cost` predicts a gain.
    """
    portability_rules: Sequence[Rule] = ()
    """Rules for ops that have a portability issue. A replacement is kept if it needs no more dispatches."""
    compatibility_rules: Sequence[Rule] = ()
    """Rules for the ops on which one of `related_devices` would newly fail. They apply whatever they cost."""
    isolation_rules: Sequence[Rule] = ()
    """The last resort for such an op: they keep it out of the partition that the related device selects."""
    dispatches_per_transfer = 0
    """The kernels that convert one input or output of a partition."""
    depends_on_op_order = False
    """Whether fusion depends on the order of ops. They are then scheduled depth first, by `order_operands`."""
    max_partitions: int | None = None
    """The maximum number of partitions of one subgraph that the runtime delegates. None means unlimited."""
    memory_capacity_bytes: int | None = None
    """Cost-based placement keeps the device's constants and live tensors within this size. None means unlimited."""
    dialects: Sequence[str] = ()
    """The dialects of the ops that the rules create."""

    measured_cost: Callable[[ir.Operation], float] | None = None
    """Set from a cost profile, and then used instead of `op_cost`."""
    release_warning: str | None = None
    """Set by `select_release` if the device has no data for that release."""

    def initialize(self) -> None:  # noqa: B027
        """Called once on each instance, before any other method."""

    def select_release(self, release: RuntimeRelease) -> None:  # noqa: B027
        """Called after `initialize` if the application pins a runtime release, for a device that differs by release."""

    def register_operation(self, op_name: str, operation: TargetHardwareOperation) -> None:
        if op_name in self.operations:
            raise TacError(f"{self.name} already has an entry for {op_name}")
        self.operations = {**self.operations, op_name: operation}

    def refusal(self, op: ir.Operation) -> str | None:
        """The reason why `op` is illegal on the device, or None if it is legal. A `Hazard` is a known defect."""
        operation = self.operations.get(get_op_name(op))
        return operation.refusal(op) if operation else create_unsupported_op_reason(self.name, get_op_name(op))

    def supports(self, op: ir.Operation) -> bool:
        return self.refusal(op) is None

    def absorbs(self, op: ir.Operation) -> bool:
        """Whether the op only decodes a constant that the device reads directly.

        The runtime delegates such an op only when it delegates all the others.
        """
        return False

    def graph_refusal(self, function: ir.Operation) -> str | None:
        """The reason why no op of `function` can be delegated to the device, or None."""
        return None

    def find_partition_defects(self, partition: Sequence[ir.Operation]) -> Mapping[ir.Operation, str]:
        """The known defects that ops have only because the runtime delegates exactly the ops in `partition`."""
        return OpMap()

    def find_interface_issue(self, function: ir.Operation) -> str | None:
        """A warning about passing the inputs or outputs of the entry point `function` to the device, or None."""
        return None

    def op_cost(self, op: ir.Operation) -> float:
        operation = self.operations.get(get_op_name(op))
        return operation.cost(op) if operation else UNKNOWN_COST

    def get_cost(self, op: ir.Operation) -> float:
        return self.measured_cost(op) if self.measured_cost else self.op_cost(op)

    def func_cost(self, function: ir.Operation) -> float:
        """The cost of one call, without that of its callees. An op in a loop counts once for each trip."""
        return math.fsum(self.get_cost(op) * count for op, count in count_executions(function))

    def estimate_graph_cost(self, ops: Sequence[ir.Operation]) -> GraphCost:
        """The cost of `ops`, which are in execution order, without transfers. Override it to model fusion."""
        return GraphCost(len(ops), math.fsum(map(self.get_cost, ops)))

    def order_operands(self, op: ir.Operation) -> Sequence[ir.Value]:
        """The values that `op` uses, in the order in which they are best computed."""
        return get_used_values(op)

    def should_commute(self, op: ir.Operation) -> bool:
        """Whether `op` is a commutative binary op that is cheaper with its operands swapped."""
        return False

    @property
    def related_devices(self) -> Sequence[TargetHardware]:
        """Other delegates that may load a file for this device, strictest first. A translation must not break them."""
        return ()

    def find_portability_issue(self, op: ir.Operation) -> str | None:
        """Why a legal op fails on a related back end or release that may run the same file, or None."""
        return None

    def can_hold(self, tensor: TensorType) -> bool:
        """Whether the type `tensor` is legal. The producer and users of an illegal type are rewritten together."""
        return True

    def transfer_bytes(self, tensor: TensorType) -> int:
        """The transfer size of `tensor`. A dynamic dimension counts as 1."""
        return count_bytes(tensor)

    @abstractmethod
    def switching_cost(self, source: TargetHardware, size_bytes: int) -> float:
        """The cost of transferring `size_bytes` from `source` to this device."""

    def compute_outbound_cost(self, destination: TargetHardware, size_bytes: int) -> float:
        """The cost of transferring `size_bytes` from this device to `destination`. By default, links are symmetric."""
        return max(self.switching_cost(destination, size_bytes), destination.switching_cost(self, size_bytes))

    def conversion_cost(self, source: InferenceType, destination: InferenceType, elements: int) -> float:
        """An extra cost for a tensor between functions of different inference types.

        Zero by default: the `quantize` and `dequantize` ops inside the functions have their own costs.
        """
        return 0.0

    @property
    def has_free_boundaries(self) -> bool:
        """Whether model inputs and outputs have no transfer cost."""
        return False


def compute_transfer_cost(source: TargetHardware, destination: TargetHardware, tensor: TensorType) -> float:
    """An accelerator prices its link to the CPU in both directions. Between two accelerators, the slower one counts."""
    size_bytes = destination.transfer_bytes(tensor)
    if source.name in (CPU, destination.name):
        return destination.switching_cost(source, size_bytes)
    cost = source.compute_outbound_cost(destination, size_bytes)
    return cost if destination.name == CPU else max(cost, destination.switching_cost(source, size_bytes))
