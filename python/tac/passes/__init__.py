"""TAC's passes. Each is a frozen dataclass whose fields are its options, and goes into any MLIR `PassManager`.

They are imported on first use, since most translations need only one.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tac.passes.base import Pass

if TYPE_CHECKING:
    from tac.passes.apply_rules import ApplyRules
    from tac.passes.compute_cost import ComputeCost
    from tac.passes.device_transform import DeviceTransform
    from tac.passes.device_transform_gpu import DeviceTransformGpu
    from tac.passes.device_transform_nnapi import DeviceTransformNnapi
    from tac.passes.ensure_precision import EnsurePrecision
    from tac.passes.explicit_state import MakeStateExplicit
    from tac.passes.export_iree_affinity import ExportIreeAffinity
    from tac.passes.filter import Filter
    from tac.passes.fit_op_versions import FitOpVersions
    from tac.passes.fit_to_runtime import FitToRuntime
    from tac.passes.fix_input_shapes import FixInputShapes
    from tac.passes.fold_constants_to_subgraph import FoldConstantsToSubgraph
    from tac.passes.get_alternative_subgraph import GetAlternativeSubgraph
    from tac.passes.get_op_cost import GetOpCost
    from tac.passes.guard_input_shapes import GuardInputShapes
    from tac.passes.lower_state import LowerState
    from tac.passes.lower_subgraphs import LowerSubgraphs
    from tac.passes.narrow_io import NarrowInterface
    from tac.passes.optimize_placed_ops import OptimizePlacedOps
    from tac.passes.outline_partitions import OutlinePartitions
    from tac.passes.pick_subgraphs import PickSubgraphs
    from tac.passes.pipeline_text import parse_pipeline
    from tac.passes.place_ops import PlaceOps
    from tac.passes.prepare_stages import PrepareStages
    from tac.passes.raise_target_subgraphs import RaiseTargetSubgraphs
    from tac.passes.remove_shape_guards import RemoveShapeGuards
    from tac.passes.simplify import Simplify
    from tac.passes.target_annotation import TargetAnnotation
    from tac.passes.verify import VerifyAttributes

_MODULES = {
    "Filter": "filter",
    "RemoveShapeGuards": "remove_shape_guards",
    "FixInputShapes": "fix_input_shapes",
    "NarrowInterface": "narrow_io",
    "LowerState": "lower_state",
    "MakeStateExplicit": "explicit_state",
    "FitOpVersions": "fit_op_versions",
    "EnsurePrecision": "ensure_precision",
    "Simplify": "simplify",
    "PrepareStages": "prepare_stages",
    "TargetAnnotation": "target_annotation",
    "RaiseTargetSubgraphs": "raise_target_subgraphs",
    "FoldConstantsToSubgraph": "fold_constants_to_subgraph",
    "GetAlternativeSubgraph": "get_alternative_subgraph",
    "DeviceTransform": "device_transform",
    "DeviceTransformGpu": "device_transform_gpu",
    "DeviceTransformNnapi": "device_transform_nnapi",
    "ApplyRules": "apply_rules",
    "ComputeCost": "compute_cost",
    "GetOpCost": "get_op_cost",
    "PickSubgraphs": "pick_subgraphs",
    "LowerSubgraphs": "lower_subgraphs",
    "PlaceOps": "place_ops",
    "OptimizePlacedOps": "optimize_placed_ops",
    "OutlinePartitions": "outline_partitions",
    "ExportIreeAffinity": "export_iree_affinity",
    "FitToRuntime": "fit_to_runtime",
    "GuardInputShapes": "guard_input_shapes",
    "VerifyAttributes": "verify",
}
"""In the order in which they usually run."""

__all__ = [
    "ApplyRules",
    "ComputeCost",
    "DeviceTransform",
    "DeviceTransformGpu",
    "DeviceTransformNnapi",
    "EnsurePrecision",
    "ExportIreeAffinity",
    "Filter",
    "FitOpVersions",
    "FitToRuntime",
    "FixInputShapes",
    "FoldConstantsToSubgraph",
    "GetAlternativeSubgraph",
    "GetOpCost",
    "GuardInputShapes",
    "LowerState",
    "LowerSubgraphs",
    "MakeStateExplicit",
    "NarrowInterface",
    "OptimizePlacedOps",
    "OutlinePartitions",
    "Pass",
    "PickSubgraphs",
    "PlaceOps",
    "PrepareStages",
    "RaiseTargetSubgraphs",
    "RemoveShapeGuards",
    "Simplify",
    "TargetAnnotation",
    "VerifyAttributes",
    "all_passes",
    "parse_pipeline",
]


def __getattr__(name: str) -> Any:
    if name == "parse_pipeline":
        return importlib.import_module("tac.passes.pipeline_text").parse_pipeline
    if name not in _MODULES:
        raise AttributeError(f"module 'tac.passes' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tac.passes.{_MODULES[name]}"), name)


def all_passes() -> list[type[Pass]]:
    return [__getattr__(name) for name in _MODULES]
