"""Keeps op versions within those of a runtime release, which loads no model with a version that it lacks."""

from __future__ import annotations

from collections.abc import Iterable

from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.ir.ops import get_op_name, work_ops
from tac.ir.types import operand_types
from tac.rewriter.constraints import Phase, ProposedRewrite, RewriteConstraint
from tac.rewriter.rule import ReportedMatchFailure
from tac.support.errors import TacError
from tac.target.interface import TargetHardware
from tac.tflite.model import Model
from tac.tflite.releases import RuntimeRelease, find_first_litert_release
from tac.tflite.runtime_versions import compute_required_runtime_version, parse_runtime_version
from tac.tflite.versions import get_op_version

_DEFAULT_TFLITE_RELEASE = (2, 14, 0)
_RANK_4_BROADCAST_OPS = frozenset(
    f"tfl.{name}"
    for name in (*"floor_div floor_mod logical_and logical_or pow right_shift squared_difference".split(), *COMPARISONS)
)


def lacks_kernel(release: RuntimeRelease, op: ir.Operation) -> bool:
    if not release.has_high_rank_broadcasts and _is_high_rank_broadcast(op):
        return True
    return not release.has_kernel(get_op_name(op), get_op_version(op))


def _is_high_rank_broadcast(op: ir.Operation) -> bool:
    """Older kernels abort on these, and no op version marks the change."""
    if get_op_name(op) not in _RANK_4_BROADCAST_OPS:
        return False
    tensors = operand_types(op)
    return len({tensor.shape for tensor in tensors}) > 1 and max(tensor.rank for tensor in tensors) > 4


def create_version_constraint(release: RuntimeRelease) -> RewriteConstraint:
    """A constraint that rejects a replacement with an op that `release` lacks."""

    def check_rewrite(rewrite: ProposedRewrite) -> None:
        for op in rewrite.created:
            if lacks_kernel(release, op):
                raise ReportedMatchFailure(f"the replacement needs {_describe_op(op)}, which {release} lacks")

    return check_rewrite


def create_optimization_constraint(model: Model, devices: Iterable[TargetHardware]) -> RewriteConstraint:
    """A constraint that limits optimizations to the release that the source file needs, or to TFLite 2.14."""
    if not model.source or not any(device.optimizations or device.portability_rules for device in devices):
        return lambda _: None
    required = compute_required_runtime_version(model.source.container.root)
    release = RuntimeRelease(max(parse_runtime_version(required), _DEFAULT_TFLITE_RELEASE), is_tflite=True)
    check_versions = create_version_constraint(release)
    return lambda rewrite: check_versions(rewrite) if rewrite.phase is Phase.OPTIMIZATION else None


def check_op_versions(release: RuntimeRelease, module: ir.Operation) -> None:
    """Raises `TacError` if `release` lacks an op. The message names the op that needs the newest release."""
    if not (ops := [op for op in work_ops(module) if lacks_kernel(release, op)]):
        return
    first_releases = [find_first_litert_release(get_op_name(op), get_op_version(op)) for op in ops]
    first, op = max(zip(first_releases, ops, strict=True), key=lambda pair: pair[0].number if pair[0] else ())
    requirement = f"; the model needs {first} or later" if first else ""
    raise TacError(f"{release} has no kernel for {_describe_op(op)}, and no rule replaces it{requirement}", op.location)


def _describe_op(op: ir.Operation) -> str:
    form = " with a broadcast above rank 4" if _is_high_rank_broadcast(op) else ""
    return f"{get_op_name(op).removeprefix('tfl.')} version {get_op_version(op)}{form}"
