"""The passes of a whole translation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tac import passes
from tac.analysis.data_flow import DEFAULT_TRIP_COUNT
from tac.ir.attributes import CPU
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass
from tac.rewriter.limits import Precision
from tac.support.arrays import Array
from tac.support.files import PathLike
from tac.target.destination import Destination


@dataclass(frozen=True)
class Options:
    device_specs: Sequence[str] | None = None
    """Most preferred first. By default each function's `tac.targets`, or else GPU and CPU."""
    allow_approximate: bool = False
    filter_file: PathLike | None = None
    inline_subgraphs: bool = True
    """False keeps every variant, with its cost, in MLIR output."""
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    narrow_io: bool = False
    cost_profiles: Sequence[PathLike] = ()
    io_device: str = CPU
    precision: str | None = None
    """Set to "f32" for an application that enforces it. By default, each device's own compute precision."""
    inputs: PathLike | Mapping[str, Array] | None = None
    """Sample inputs for range analysis and validation: an .npz file, or arrays by name. By default, seeded ones."""
    runtime_version: str | None = None
    """The LiteRT release that the application pins, as in "2.1.5". By default, the newest that TAC has a table for."""
    explicit_state: bool = False
    """Turn the state that carries over between calls into inputs and outputs."""
    optimize: bool = True
    """False applies only the rewrites that legality and correctness need."""
    size_budget: int | None = None
    """The bytes by which rewrites may grow the model. By default, the size of its constants plus an allowance."""
    default_trip_count: int = DEFAULT_TRIP_COUNT
    """What cost-based placement assumes for a loop whose trip count is unknown."""
    resource_state: bool = False
    """Decompose fused recurrent ops. `Interpreter.reset_all_variables()` does not reset their resource variables."""
    guard_shapes: bool = True
    """Make a changed model fail at an input shape that it does not declare, since rewrites assume those shapes."""
    validate: bool = True
    """Run the output on the CPU, in f32 and in simulated fp16, and undo the rewrites that make it wrong."""
    input_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """By input name, the lowest and highest real value, for the inputs that `inputs` lacks."""


def build_pipeline(options: Options, destination: Destination, log: CompilationLog | None = None) -> list[Pass]:
    devices, approximate = options.device_specs, options.allow_approximate
    steps: list[Pass] = [passes.Filter(options.filter_file, remarks=False)] if options.filter_file else []
    if options.guard_shapes and destination is Destination.RUNTIME:
        steps.append(passes.RemoveShapeGuards())
    if options.input_shapes:
        shapes = [f"{name}={'x'.join(map(str, shape))}" for name, shape in options.input_shapes.items()]
        steps.append(passes.FixInputShapes(shapes))
    if options.narrow_io:
        steps.append(passes.NarrowInterface())
    if options.runtime_version is not None:
        steps.append(passes.FitOpVersions(options.runtime_version, log))
    if options.explicit_state or destination is Destination.RUNTIME:
        steps.append(passes.LowerState(devices, approximate, options.explicit_state, log, options.resource_state))
    if options.explicit_state:
        steps.append(passes.MakeStateExplicit())
    if options.precision != Precision.F32:
        single_file = destination is Destination.RUNTIME
        steps.append(
            passes.EnsurePrecision(devices, options.inputs, single_file, log, approximate, options.input_ranges)
        )
    if destination is Destination.RUNTIME:
        steps.append(passes.FitToRuntime(devices, approximate, log, options.optimize))
        return [*steps, passes.GuardInputShapes(devices, log)] if options.guard_shapes else steps
    steps.append(passes.Simplify(devices, log))
    if destination is Destination.STAGES:
        steps.append(passes.PrepareStages())
    if options.inline_subgraphs or destination is not Destination.MLIR:
        steps.append(passes.PlaceOps(devices, approximate, options.io_device, options.default_trip_count, log))
        if options.optimize and destination is Destination.STAGES:
            steps.append(passes.OptimizePlacedOps(approximate, log))
        return steps
    return [
        *steps,
        passes.TargetAnnotation(devices, count_rewrites=True, allow_approximate=approximate),
        passes.RaiseTargetSubgraphs(granularity="op"),
        passes.FoldConstantsToSubgraph(fold_all_constants=True),
        passes.GetAlternativeSubgraph(None, approximate, True, True, log, count_rewrites=True),
        passes.ComputeCost(options.default_trip_count),
        passes.PickSubgraphs(approximate, options.io_device, log, options.default_trip_count),
    ]
