"""The report as plain values. Its JSON form has the same fields."""

from __future__ import annotations

from dataclasses import dataclass, field

from tac.analysis.range_findings import RangeSummary
from tac.report.validation import Validation
from tac.tflite.runtime_versions import RuntimeUpgrade


@dataclass(slots=True)
class Node:
    id: int
    subgraph: str
    kind: str
    """The op name, without the "tfl." prefix."""
    name: str
    """The name of the source layer."""
    device: str
    work: float
    """The op's CPU cost."""
    reason: str | None = None
    """Why the op is illegal on the first accelerator."""
    code: str | None = None
    """The stable identifier of `reason`. None for a plug-in's plain string."""
    is_hazard: bool = False
    """Whether the op is delegated despite a known defect."""
    tensor: str = ""
    shapes: str = ""
    inputs: list[int] = field(default_factory=list)
    """The ids of the operands' producers."""


@dataclass
class Blocker:
    """A fallback cause or a known defect: the ops that have one op name and one reason code."""

    kind: str
    reason: str
    """The reason of the first node. The values in the other nodes' reasons may differ."""
    code: str | None
    is_hazard: bool
    nodes: list[int]
    stranded_nodes: int = 0
    """The number of nodes on the CPU that would also be there if this were the only cause."""
    stranded_work: float = 0.0
    """Their fraction of the CPU cost, from 0 to 1."""
    cures: list[str] = field(default_factory=list)
    """The rules that translation applies to these ops."""
    advice: str | None = None
    """A suggestion for the user, if the cause remains after translation."""


@dataclass(frozen=True)
class Share:
    nodes: int
    work: float
    """The fraction of the CPU cost, from 0 to 1."""


@dataclass
class Layout:
    """The placement of a model's ops."""

    nodes: int
    delegated: int
    devices: dict[str, Share]
    blockers: list[Blocker]
    """Known defects first, then by descending `stranded_work`."""
    ops: list[Node] = field(compare=False)
    dispatches: int = 0
    """The predicted kernel launches on accelerators, with each subgraph run once."""
    latency: float = 0.0
    """Predicted, with transfers and the CPU's ops. The built-in devices count in microseconds."""

    @property
    def is_whole(self) -> bool:
        """Whether the model is fully delegated, with no known defect."""
        return self.delegated == self.nodes and not any(blocker.is_hazard for blocker in self.blockers)


@dataclass(repr=False)
class ReportData:
    model: str
    devices: list[str]
    costs_are_measured: bool
    original: Layout
    translated: Layout
    rewrites: dict[str, int]
    """The application count of each rule."""
    cost: float | None
    """The cost of a cost-based placement, including transfers."""
    is_optimal: bool
    ranges: RangeSummary | None = None
    """None unless a device computes in fp16."""
    runtime_upgrade: RuntimeUpgrade | None = None
    """Set if the output needs a newer LiteRT than the original."""
    runtime_release: str | None = None
    """The pinned release, and the substitute for each device that has no table for it."""
    assumptions: list[str] = field(default_factory=list)
    """The unknown trip counts that `cost` and `is_optimal` rest on."""
    guarded_inputs: list[str] = field(default_factory=list)
    """The inputs that can no longer be resized: the model fails if one of their static dimensions changes."""
    unguarded_inputs: list[str] = field(default_factory=list)
    """The inputs that must not be resized either, but for which no shape guard can be delegated."""
    validation: Validation | None = None
    """None for MLIR output, and with `validate=False`."""
