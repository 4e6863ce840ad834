"""Finding the cause of a fault, and the rollbacks that could repair it, from the mildest to the most costly."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from tac.legalization.rollbacks import RESCALING, Rollbacks
from tac.rewriter.constraints import Phase
from tac.runtime.cpu import RunError
from tac.validation.divergence import Divergence, Graph, Tensors
from tac.validation.editor import ModelEditor
from tac.validation.faults import Check, Fault, Repairs
from tac.validation.simulation import simulate_fp16
from tac.validation.validator import Output, Validator

_MIN_AMPLIFICATION = 4
"""Below this no operator is the cause: the error builds up gradually."""
_SUSPECTED_PATH_LENGTH = 4
_MAX_SIMULATIONS, _MAX_SIMULATIONS_OF_LARGE_MODEL = 32, 10
_MAX_LISTED_NAMES = 4


class Repair(NamedTuple):
    rollbacks: Rollbacks
    description: str
    is_last_resort: bool = False


class RewriteHistory(NamedTuple):
    rules: Mapping[str, Sequence[str]]
    """By location, the rules that were applied there. `RESCALING` is among them."""
    optional_rules: Sequence[Collection[str]]
    """Groups of the rules that delegation does not need, the likeliest cause first."""


_NO_OPTIMIZATION = Repair(Rollbacks(excluded_phases=frozenset([Phase.OPTIMIZATION])), "all optimizations", True)
_NO_REWRITES = Repair(Rollbacks(excluded_phases=frozenset(Phase)), "all rewrites", True)


@dataclass
class RepairSearch:
    validator: Validator
    output: Output
    history: RewriteHistory
    fault: Fault
    cause: str | None = None
    """Describes where the error arises, once that is known."""
    _suspects_rewrites: bool = True

    def propose_repairs(self) -> Iterator[Repair]:
        """Each is computed only if the ones before it did not help."""
        fault, is_tie = self.fault, False
        if fault.check is Check.FP16:
            # Two infinite errors can have different causes, which matters if delegation is at stake.
            is_doubtful = fault.error == math.inf and fault.repairs is Repairs.DELEGATION
            self._suspects_rewrites = is_doubtful or not self.validator.is_inherent_to_fp16(fault)
            if not self._suspects_rewrites and fault.repairs is Repairs.OPTIONAL_REWRITES and not fault.is_tolerable:
                return
        with suppress(RunError):  # The last resorts need no location.
            if fault.check is Check.FP16:
                search = _RegionSearch(self.validator, self.output, fault)
                divergence = search.find_divergence(frozenset())
                is_tie = bool(divergence and divergence.is_tie)
                if divergence and (is_tie or divergence.amplification >= _MIN_AMPLIFICATION):
                    yield from self._repair_divergence(search, divergence)
            elif fault.sample_index >= 0:
                yield from self._exclude_rules(self._locate_unsound_rewrite(), None)
        # A gradual error just above the tolerance is within the simulation's accuracy, and gets only a warning.
        is_marginal = fault.check is Check.FP16 and fault.error <= self.validator.thresholds.fallback
        if fault.check is Check.DELEGATION or (fault.repairs is Repairs.DELEGATION and not is_tie and not is_marginal):
            yield from [_NO_OPTIMIZATION] * self._suspects_rewrites
            if fault.is_regression and fault.check is not Check.DELEGATION:
                yield _NO_REWRITES

    def _repair_divergence(self, search: _RegionSearch, divergence: Divergence) -> Iterator[Repair]:
        graph, name = search.graph, search.graph.get_name(divergence.path[0])
        if divergence.is_tie:
            self.cause = f"rounding changes the result of {name} for nearly equal values"
            return
        self.cause = f"the error arises at {name}"
        rules = self.history.rules
        if any(RESCALING in rules.get(location, ()) for location in graph.get_locations(divergence.path)):
            yield Repair(Rollbacks(excluded_rules=frozenset([RESCALING])), "the scaling of large tensors")
        for optional_rules in self.history.optional_rules if self._suspects_rewrites else ():
            yield from self._exclude_rules(
                graph.get_locations(divergence.path[:_SUSPECTED_PATH_LENGTH]), optional_rules
            )
        excluded = frozenset[str]()
        if self.fault.repairs is Repairs.FRONT_END_DELEGATION:
            if (
                self.validator.reference.samples[self.fault.sample_index].is_degenerate
                and not divergence.is_cancellation
            ):
                return  # An offset is typical of the inputs that are centered, but says nothing about other ops.
            original = self.validator.original
            excluded = Graph(original, original.find_subgraph(self.fault.output.signature)).find_trained_locations()
        if self.fault.repairs is not Repairs.OPTIONAL_REWRITES and (region := search.find_region(divergence, excluded)):
            yield Repair(Rollbacks(pinned_locations=region), f"the delegation of {name} and the ops around it")

    def _exclude_rules(self, locations: Collection[str], allowed: Collection[str] | None) -> Iterator[Repair]:
        """At `locations`, and then everywhere, since a model repeats its layers."""
        rewrites = frozenset(
            (rule, location)
            for location in locations
            for rule in self.history.rules.get(location, ())
            if rule != RESCALING and (allowed is None or rule in allowed)
        )
        if not rewrites:
            return
        rules = frozenset(rule for rule, _ in rewrites)
        names = ", ".join(sorted(rules)[:_MAX_LISTED_NAMES]) + " and others" * (len(rules) > _MAX_LISTED_NAMES)
        yield Repair(Rollbacks(excluded_rewrites=rewrites), f"{names} at the first diverging tensor")
        is_applied_elsewhere = any(
            not rules.isdisjoint(applied)
            for location, applied in self.history.rules.items()
            if location not in locations
        )
        if is_applied_elsewhere and self.fault.error > self.validator.thresholds.tolerance:
            yield Repair(Rollbacks(excluded_rules=rules), f"{names} everywhere")

    def _locate_unsound_rewrite(self) -> frozenset[str]:
        """The locations of the original's ops around the first tensor that differs in f32."""
        validator, key = self.validator, self.fault.output.signature
        graphs, tensors = [], []
        for executable, states in ((validator.original, ()), (self.output.executable, self.output.states)):
            graphs.append(Graph(executable, executable.find_subgraph(key)))
            tensors.append(validator.read_tensors(executable, ModelEditor(executable.root), states, self.fault))
        old, new = (graph.record["tensors"] for graph in graphs)
        # A tensor that survives keeps its index and its record.
        shared = {index: array for index, array in tensors[1].items() if index < len(old) and old[index] == new[index]}
        errors = graphs[0].compute_errors(tensors[0], shared)
        threshold = min(validator.thresholds.f32, self.fault.error / 2)
        return graphs[0].get_locations(graphs[0].find_first_difference(errors, threshold))


class _RegionSearch:
    """Compares the output in f32 with its simulation, in which chosen operators are exact. It translates nothing."""

    def __init__(self, validator: Validator, output: Output, fault: Fault) -> None:
        self._validator, self._output, self._fault = validator, output, fault
        self._thresholds, executable = validator.thresholds, output.executable
        self._remaining_count = _MAX_SIMULATIONS_OF_LARGE_MODEL if validator.is_large else _MAX_SIMULATIONS
        self._errors: dict[frozenset[str], dict[int, float]] = {}
        self.graph = Graph(executable, executable.find_subgraph(fault.output.signature))
        self._exact = self._read_tensors(ModelEditor(executable.root))

    def _read_tensors(self, model: ModelEditor) -> Tensors:
        return self._validator.read_tensors(self._output.executable, model, self._output.states, self._fault)

    def _get_errors(self, exact_locations: frozenset[str]) -> dict[int, float]:
        if exact_locations not in self._errors:
            self._remaining_count -= 1
            simulated = self._read_tensors(simulate_fp16(self._output.executable, exact_locations))
            self._errors[exact_locations] = self.graph.compute_errors(self._exact, simulated)
        return self._errors[exact_locations]

    def find_divergence(self, exact_locations: frozenset[str]) -> Divergence | None:
        threshold = min(self._thresholds.negligible, self._fault.error) / 2
        return self.graph.find_divergence(self._get_errors(exact_locations), threshold, self._thresholds.noise)

    def find_region(self, first: Divergence, excluded: frozenset[str]) -> frozenset[str]:
        """Few locations, none of them `excluded`, whose ops make the outputs right by running on the CPU."""
        locations: frozenset[str] = frozenset()
        divergence: Divergence | None = first
        while divergence and not divergence.is_tie and divergence.amplification >= _MIN_AMPLIFICATION:
            if not (region := self._find_local_region(divergence, locations, excluded)):
                break
            if self._is_accurate(locations := region):
                return self._trim_region(locations)
            divergence = self.find_divergence(locations)
        return locations

    def _is_accurate(self, exact_locations: frozenset[str]) -> bool:
        errors = self._get_errors(exact_locations)
        return all(errors.get(tensor, 0) <= self._thresholds.tolerance / 3 for tensor in self.graph.record["outputs"])

    def _trim_region(self, locations: frozenset[str]) -> frozenset[str]:
        """Without as many of its last operators, and then of its first ones, as the outputs allow."""
        ordered = [location for location in dict.fromkeys(self.graph.locations) if location in locations]

        def suffices(count: int) -> bool:
            return self._remaining_count > 0 and self._is_accurate(frozenset(ordered[:count]))

        for _ in range(2):
            count = 1 + bisect_left(range(1, len(ordered)), True, key=suffices)
            ordered = ordered[:count][::-1]
        return frozenset(ordered)

    def _find_local_region(
        self, divergence: Divergence, pinned: frozenset[str], excluded: frozenset[str]
    ) -> frozenset[str] | None:
        """`pinned`, and the fewest producers of the diverging tensor that make it accurate."""
        target, previous = min(divergence.error / _MIN_AMPLIFICATION, self._thresholds.tolerance), pinned
        for step in count():
            operators = self.graph.grow_region(divergence.tensor, 2**step - 1, self._exact, self._thresholds.tolerance)
            locations = pinned | self.graph.get_locations(operators)
            is_exhausted = 2**step > 2 * len(self.graph.operators) or self._remaining_count <= 0
            if is_exhausted or not locations.isdisjoint(excluded):
                break
            if locations != previous and self._get_errors(locations).get(divergence.tensor, 0) <= target:
                return locations
            previous = locations
        return None
