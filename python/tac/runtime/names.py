"""How a model's inputs and outputs are named when it has no signature."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

NO_SIGNATURE = ""
"""The key under which a model without signatures offers its first subgraph."""


def make_distinct_names(names: Sequence[str]) -> list[str]:
    """Tensors may share a name, or have none."""
    counts = Counter(names)
    return [name if name and counts[name] == 1 else f"{name}#{index}" for index, name in enumerate(names)]
