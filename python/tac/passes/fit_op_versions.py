"""The `tac-fit-op-versions` pass."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from tac.bindings import ir
from tac.ir.cleanup import get_live_functions, remove_dead_functions
from tac.legalization.legalizer import apply_and_commit_rules
from tac.legalization.log import CompilationLog
from tac.legalization.op_versions import check_op_versions, create_version_constraint, lacks_kernel
from tac.passes.base import Pass, pass_option
from tac.rewriter.budget import get_size_budget
from tac.rewriter.constraints import use_rewrite_constraints
from tac.rewriter.driver import RuleSet
from tac.rewrites.library import CANONICALIZING, GENERAL_CURES
from tac.tflite.releases import parse_release


@dataclass(frozen=True)
class FitOpVersions(Pass):
    """Rewrite the ops whose versions a runtime release lacks, and fail if one remains."""

    argument = "fit-op-versions"
    default_option = "runtime_version"

    runtime_version: str = pass_option("", "the release, as X.Y.Z")
    log: CompilationLog | None = None

    def run(self, root: ir.Operation) -> None:
        release = parse_release(self.runtime_version)
        rules = RuleSet(
            legalizations=GENERAL_CURES,
            canonicalizations=CANONICALIZING,
            is_illegal=partial(lacks_kernel, release),
            budget=get_size_budget(root),
        )
        with use_rewrite_constraints([create_version_constraint(release)]):
            traces = [apply_and_commit_rules(function, rules, self.log) for function in get_live_functions(root)]
        if any(trace.applied for trace in traces):
            remove_dead_functions(root)
        check_op_versions(release, root)
