"""Rollbacks: what a translation must leave undone, because it made the output of an earlier attempt wrong."""

from __future__ import annotations

from dataclasses import dataclass

from tac.ir.locations import get_location_key
from tac.rewriter.constraints import Phase, ProposedRewrite
from tac.rewriter.rule import require

RESCALING = "rescaling"
"""Stands for range legalization's scales among the names of rules."""


@dataclass(frozen=True)
class Rollbacks:
    """Locations are those of `get_location_key`."""

    excluded_rewrites: frozenset[tuple[str, str]] = frozenset()
    """Pairs of a rule name and a location."""
    excluded_rules: frozenset[str] = frozenset()
    excluded_phases: frozenset[Phase] = frozenset()
    pinned_locations: frozenset[str] = frozenset()

    def __or__(self, other: Rollbacks) -> Rollbacks:
        return Rollbacks(*(own | vars(other)[name] for name, own in vars(self).items()))

    def check_rewrite(self, rewrite: ProposedRewrite) -> None:
        """A rewrite constraint."""
        name = rewrite.rule.name
        is_excluded = name in self.excluded_rules or rewrite.phase in self.excluded_phases
        if self.excluded_rewrites:
            is_excluded |= (name, get_location_key(rewrite.root.location)) in self.excluded_rewrites
        require(not is_excluded, "validation found that the rewrite makes the model less accurate")
