"""The worklist driver: applies rules to a function until none matches."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tac.analysis.declared_shapes import find_ops_with_unreliable_shapes
from tac.analysis.manager import AnalysisManager, use_analysis_manager
from tac.bindings import cache_ir, caching, get_address, ir
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.builder import Builder, QuantizedAxisError
from tac.ir.cleanup import is_dead
from tac.ir.constants import is_weight_dequantize
from tac.ir.diagnostics import emit_diagnostic
from tac.ir.dialects import NON_COMPUTE_OPS
from tac.ir.functions import get_entry_block
from tac.ir.identity import OpSet
from tac.ir.ops import (
    get_blocks,
    get_op_and_nested_ops,
    get_producer,
    is_compute_op,
    is_constant,
)
from tac.ir.records import OpRecord, RecordTable, get_handle, use_records
from tac.ir.scheduling import reorder_block
from tac.ir.types import TensorType, from_mlir
from tac.rewriter.budget import SizeBudget, get_size_budget
from tac.rewriter.constraints import Phase, ProposedRewrite, check_rewrite_constraints
from tac.rewriter.limits import TargetLimits
from tac.rewriter.pdl import PatternSet
from tac.rewriter.postconditions import adapt_to_results, find_buffer_overflow, inherit_op_versions
from tac.rewriter.rule import (
    MatchFailure,
    PdlRule,
    PythonRule,
    ReportedMatchFailure,
    Rewriter,
    Rule,
    get_tree_depth,
    require,
)
from tac.rewriter.trace import RewriteTrace, RuleApplication
from tac.rewriter.trial import CostModel, Trial, get_replaceable_uses
from tac.support.errors import TacError

_MAX_ITERATIONS = 100
_CANONICALIZATION, _LEGALIZATION, _UNCONDITIONAL = range(3)


class _GroupedRule(NamedTuple):
    group: int
    rule: Rule


@dataclass(frozen=True)
class RuleSet:
    """Rules are tried in order: `canonicalizations`, then `legalizations`, then `patterns`."""

    patterns: Sequence[Rule] = ()
    """Applied wherever they match."""
    legalizations: Sequence[Rule] = ()
    """Applied only to ops for which `is_illegal` holds."""
    canonicalizations: Sequence[Rule] = ()
    """Applied to the ops that other rules created, and to their users."""
    is_illegal: Callable[[ir.Operation], object] = bool
    phase: Phase = Phase.LEGALIZATION
    allow_approximate: bool = False
    budget: SizeBudget | None = None
    """By default the compilation's, or else one for the function alone."""
    limits: TargetLimits = field(default_factory=TargetLimits)
    on_match_failure: Callable[[ir.Operation, Rule, str], None] | None = None
    """Called with the op, the rule and the reason, whenever a Python rule fails or a constraint rejects a rule."""
    cost_model: CostModel | None = None
    """If set, it must approve each replacement that a Python rule builds."""
    estimate_cost: Callable[[Sequence[ir.Operation]], float] | None = None
    """The cost of a replacement's compute ops, which selects among `alternatives`. Without it the first rule wins."""
    rounding_sensitive_origins: Collection[int] = ()

    @cached_property
    def grouped_rules(self) -> tuple[_GroupedRule, ...]:
        groups = self.canonicalizations, self.legalizations, self.patterns
        return tuple(_GroupedRule(group, rule) for group, rules in enumerate(groups) for rule in dict.fromkeys(rules))

    @cached_property
    def producer_depth(self) -> int:
        """How many levels of producers the patterns of the Python rules declare."""
        trees = (
            tree for _, rule in self.grouped_rules if isinstance(rule, PythonRule) for tree in rule.operand_producers
        )
        return max(map(get_tree_depth, trees), default=0)

    @cached_property
    def required_types(self) -> list[tuple[int, Callable[[TensorType], object]]]:
        """Each `required_type`, with its rule's index in `grouped_rules`."""
        return [
            (index, rule.required_type)
            for index, (_, rule) in enumerate(self.grouped_rules)
            if isinstance(rule, PythonRule) and rule.required_type
        ]


def apply_rules(
    function: ir.Operation, rules: RuleSet, frozen: Collection[int] = (), trace: RewriteTrace | None = None
) -> RewriteTrace:
    """Rewrite `function` in place, except for pinned ops and the ops whose origins are in `frozen`.

    `trace` continues the trace of earlier rewriting.
    """
    trace = trace or RewriteTrace.from_function(function)
    with function.context, function.location, caching(), use_analysis_manager() as analyses:
        # Without a first rewrite, no canonicalization is enabled. Compiling the rules takes longer than this check.
        if rules.patterns or (rules.legalizations and any(map(rules.is_illegal, filter(is_compute_op, trace.origins)))):
            with use_records(function) as records:
                _WorklistDriver(records, rules, frozen, trace, analyses).run()
    return trace


@cache_ir
def _get_pattern_set(
    context: ir.Context, rules: tuple[_GroupedRule, ...], skipped_indices: frozenset[int]
) -> PatternSet:
    return PatternSet(context, {index: rule for index, (_, rule) in enumerate(rules) if index not in skipped_indices})


class _WorklistDriver:
    """The state of one `apply_rules` call, and the `PatternListener` that PDL calls. Ops are keyed by address."""

    def __init__(
        self,
        records: RecordTable,
        rules: RuleSet,
        frozen: Collection[int],
        trace: RewriteTrace,
        analyses: AnalysisManager,
    ) -> None:
        self._records = records
        self._function = function = records.function
        self._rules = rules
        self._frozen = frozen
        self._trace = trace
        self._analyses = analyses
        self._budget = rules.budget or get_size_budget(function)
        self._op_names = {op.name for op in records.ops.values()} - NON_COMPUTE_OPS
        self._new_op_names: set[str] = set()
        """The names that first appeared during the current walk, which its patterns do not cover."""
        self._types = _collect_types(function, records.ops.values()) if rules.required_types else set()
        self._worklist = dict.fromkeys(trace.origins.get_addresses(), 0)
        """The ops inserted or modified since their last match attempt, each with the index of the first rule to try."""
        self._modified: set[int] = set()
        self._legalization_paths: dict[int, frozenset[Hashable]] = {}
        """For each op, the legalization rules that led to it, each with the signature of the op that it replaced."""
        self._has_deferred_matches = False
        self._error: BaseException | None = None
        self._placeholder: ir.Value | None = None
        self._detached_ops: list[ir.Operation] = []
        """Dead ops that are erased after the walk, which may not have passed them yet."""
        self._is_out_of_order = False
        # The current match attempt.
        self._op = function
        self._address = 0
        self._first_rule_index = 0
        self._is_illegal: bool | None = None
        self._matches: set[int] = set()
        # The current rewrite.
        self._group = _UNCONDITIONAL
        self._origin = 0
        self._location = function.location
        self._legalization_path: frozenset[Hashable] = frozenset()
        self._possibly_dead: list[ir.Operation] = []
        self._stale_uses: list[tuple[OpRecord, int]] = []
        """The operands that PDL replaces, which their records do not show yet."""

    def run(self) -> None:
        applied, iteration_count = self._trace.applied, 0
        while self._worklist:
            applied_count, self._has_deferred_matches, self._address = len(applied), False, 0
            self._get_patterns().apply(self._function, self._op_names, self)
            self._finish_walk()
            if self._error:
                raise self._error
            if len(applied) > applied_count:
                iteration_count += 1
            elif not self._has_deferred_matches:
                break
            if iteration_count == _MAX_ITERATIONS:
                if self._rules.phase is Phase.OPTIMIZATION:  # Costs of different windows can form a cycle of gains.
                    break
                names = ", ".join(dict.fromkeys(item.rule for item in applied[-8:]))
                raise TacError(f"these rules undo one another, or never finish: {names}", self._function.location)

    def _finish_walk(self) -> None:
        self._op_names |= self._new_op_names
        self._new_op_names.clear()
        while self._detached_ops:
            self._detached_ops.pop().erase()
        if self._placeholder is not None:
            self._placeholder.owner.operation.erase()
            self._placeholder = None
        if self._is_out_of_order:
            reorder_block(get_entry_block(self._function))
            self._is_out_of_order = False

    def _get_placeholder(self) -> ir.Value:
        if self._placeholder is None:
            self._placeholder = Builder(next(iter(get_entry_block(self._function))).operation).none()
        return self._placeholder

    def record_matches(self, op: ir.Operation, rule_indices: Sequence[int], text_rule: PdlRule | None = None) -> bool:
        address = get_address(op)
        if address != self._address and not self._begin_match(address):
            return False
        try:
            enabled = list(filter(self._is_enabled, rule_indices))
            if (
                not enabled
                or self._is_frozen_op(self._op)
                or (text_rule and not self._is_allowed(enabled[0], text_rule))
            ):
                return False
        except BaseException as error:  # `run` raises it, once the C++ driver is off the stack.
            self._error = error
            return False
        self._matches.update(enabled)
        return True

    def _begin_match(self, address: int) -> bool:
        first_rule_index = self._worklist.pop(address, None)
        if first_rule_index is None or self._error or not is_compute_op(op := self._records.ops[address]):
            return False
        if self._new_op_names and self._has_uncompiled_producer(op, self._rules.producer_depth):
            self._worklist[address] = first_rule_index
            return False
        self._op, self._address, self._first_rule_index = op, address, first_rule_index
        self._is_illegal, self._matches = None, set()
        return True

    def _has_uncompiled_producer(self, op: ir.Operation, depth: int) -> bool:
        return any(
            item.name in self._new_op_names or (depth > 1 and self._has_uncompiled_producer(item, depth - 1))
            for item in filter(None, map(get_producer, op.operands))
        )

    def _is_enabled(self, rule_index: int) -> bool:
        group, rule = self._rules.grouped_rules[rule_index]
        if rule_index < self._first_rule_index:
            return False
        if group != _LEGALIZATION:
            return group == _UNCONDITIONAL or self._address in self._modified
        if self._is_illegal is None:
            self._is_illegal = bool(self._rules.is_illegal(self._op))
        # A legalization that has led back to an op of the signature that it started from would never finish.
        path = self._legalization_paths.get(self._address)
        return self._is_illegal and not (path and self._get_legalization_step(rule) in path)

    def _is_allowed(self, rule_index: int, text_rule: PdlRule) -> bool:
        try:
            check_rewrite_constraints(ProposedRewrite(text_rule, self._rules.phase, self._op))
        except MatchFailure as failure:
            self._record_failure(self._rules.grouped_rules[rule_index].rule, failure)
            return False
        return True

    def apply_python_rules(self, rule_index: int) -> None:
        try:
            build = self._create_rewriter()
            for index in sorted(index for index in self._matches if index >= rule_index):
                rule = self._rules.grouped_rules[index].rule
                if not isinstance(rule, PythonRule):  # Only PDL can run its rewrite: in the next iteration.
                    self._worklist[self._address], self._has_deferred_matches = index, True
                    return
                if (values := self._build_replacement(rule, build)) is not None:
                    if rule.alternatives:
                        index, rule, values = self._build_cheapest_alternative(index, rule, values, build)
                    self._replace_op(index, rule.name, values, build)
                    return
        except BaseException as error:
            self._error = error

    def _build_cheapest_alternative(
        self, rule_index: int, rule: PythonRule, values: list[ir.Value], build: Rewriter
    ) -> tuple[int, PythonRule, list[ir.Value]]:
        """`build` holds the replacement `values` of `rule`, and afterwards the one that is returned."""
        later = {index: self._rules.grouped_rules[index].rule for index in sorted(self._matches) if index > rule_index}
        others = {
            index: other
            for index, other in later.items()
            if isinstance(other, PythonRule) and other.alternatives == rule.alternatives
        }
        if not others or not (estimate_cost := self._rules.estimate_cost):
            return rule_index, rule, values
        costs = {}
        for index, candidate in (candidates := {rule_index: rule} | others).items():
            if index == rule_index or self._build_replacement(candidate, build) is not None:
                costs[index] = estimate_cost(list(filter(is_compute_op, build.created)))
                self._discard_replacement(build)
        index = min(costs, key=costs.__getitem__)
        cheapest_values = self._build_replacement(candidates[index], build)
        assert cheapest_values is not None
        return index, candidates[index], cheapest_values

    def apply_rewrite_function(self, rule_index: int, rule: PythonRule) -> None:
        try:
            build = self._create_rewriter()
            if (values := self._build_replacement(rule, build)) is None:
                self.apply_python_rules(rule_index + 1)
            else:
                self._replace_op(rule_index, rule.name, values, build)
        except BaseException as error:
            self._error = error

    def build_ops(self, function: Callable[[Rewriter], None]) -> None:
        function(build := self._create_rewriter())
        self._trace.reserved_bytes += build.reserved_bytes
        for created in build.created:
            self.notify_op_inserted(created)

    def _create_rewriter(self) -> Rewriter:
        return Rewriter(self._op, self._rules.allow_approximate, self._fits_budget, self._rules.limits)

    def begin_rewrite(self, rule_index: int, rule_name: str) -> None:
        group, rule = self._rules.grouped_rules[rule_index]
        self._group, self._origin, self._location = (
            group,
            self._trace.origins.get_by_address(self._address),
            self._op.location,
        )
        self._legalization_path = self._legalization_paths.get(self._address, frozenset())
        if group == _LEGALIZATION:
            self._legalization_path |= {self._get_legalization_step(rule)}
        self._trace.applied.append(RuleApplication(self._origin, rule_name, self._location.attr))

    def notify_op_inserted(self, op: ir.Operation) -> None:
        self._reload_stale_uses()
        op = self._records.add_op(op)
        op.location = self._location  # PDL fuses the locations of all matched ops, but reports identify ops by one.
        self._track_op(op)
        self._possibly_dead.append(op)

    def notify_op_replaced(self, op: ir.Operation) -> None:
        self._reload_stale_uses()
        record = self._records.add_op(op)
        self._stale_uses = [(use.owner, use.operand_number) for result in record.results for use in result.uses]
        self._untrack_replaced_op(record)
        self._records.remove_op(record)

    def _reload_stale_uses(self) -> None:
        for op, index in self._stale_uses:
            op.reload_operand(index)
        self._stale_uses = []

    def _untrack_replaced_op(self, op: ir.Operation) -> None:
        if get_address(op) != self._address and is_compute_op(op):
            self._trace.fused_origins.append((self._origin, self._trace.origins[op]))
        for result in op.results:
            for use in result.uses:
                self._enqueue(get_address(use.owner))
        self._possibly_dead = [other for other in self._possibly_dead if other != op]  # PDL text may erase several ops.
        self._possibly_dead += [producer for producer in map(get_producer, op.operands) if producer is not None]
        self._untrack_op(op)

    def end_rewrite(self) -> None:
        self._reload_stale_uses()
        candidates, self._possibly_dead = self._possibly_dead, []
        self._erase_dead_ops(candidates)

    def _get_patterns(self) -> PatternSet:
        """The compiled rules, without those whose `required_type` no value of the function has."""
        tensors = [from_mlir(item) for item in self._types]
        skipped_indices = frozenset(
            index
            for index, required_type in self._rules.required_types
            if not self._rules.on_match_failure and not any(map(required_type, tensors))
        )
        return _get_pattern_set(self._function.context, self._rules.grouped_rules, skipped_indices)

    def _is_frozen_op(self, op: ir.Operation) -> bool:
        return self._has_frozen_origin(op) or bool(SKIP_ANNOTATION.get(op))

    def _has_frozen_origin(self, op: ir.Operation) -> bool:
        origin = self._trace.origins.get(op)
        return origin in self._frozen or origin in self._get_unreliable_origins()

    def _get_unreliable_origins(self) -> set[int]:
        """Rules trust static shapes, so they may not match where those can change."""
        trace = self._trace
        if trace.unreliable_origins is None:
            trace.unreliable_origins = {trace.origins[op] for op in find_ops_with_unreliable_shapes(self._function)}
        return trace.unreliable_origins

    def _get_legalization_step(self, rule: Rule) -> Hashable:
        op = self._op
        return rule, op.name, *[value.type for value in op.operands], *op.results.types

    def _fits_budget(self, size_bytes: int) -> bool:
        return self._budget.fits(size_bytes, self._trace.reserved_bytes)

    def _build_replacement(self, rule: PythonRule, build: Rewriter) -> list[ir.Value] | None:
        """None if the rule fails; the ops that it built are then erased."""
        op = self._op
        try:
            replacement = rule.function(op if rule.is_built_in else get_handle(op), build)
            values = self._get_records([replacement] if isinstance(replacement, ir.Value) else replacement, build)
            if overflow := find_buffer_overflow(op, build, build.limits):
                raise ReportedMatchFailure(overflow)
            inherit_op_versions(build)
            check_rewrite_constraints(
                ProposedRewrite(rule, self._rules.phase, op, build.created, values, build.replacements)
            )
            self._adapt_replacements(values, build)
            for created in build.created:
                created.verify()
            if self._rules.cost_model:
                self._require_improvement(self._rules.cost_model, values, build)
            return values
        except (MatchFailure, QuantizedAxisError) as failure:
            self._record_failure(rule, failure)
        except ir.MLIRError as error:
            cause = error.error_diagnostics[0].message if error.error_diagnostics else error.message
            emit_diagnostic(op.location, "warning", f"the rule '{rule.name}' was not applied: {cause}")
        except Exception as error:
            raise TacError(
                f"the rule '{rule.name}' ({rule.function.__module__}) failed on {op.name}: {error!r}", op.location
            ) from error
        self._discard_replacement(build)
        return None

    def _get_records(self, values: Iterable[ir.Value], build: Rewriter) -> list[ir.Value]:
        """A rule may hold plain handles, such as those that PDL passes to it."""
        get_value = self._records.get_value
        build.created[:] = map(self._records.add_op, build.created)
        build.replacements = {get_value(old): get_value(new) for old, new in build.replacements.items()}
        return list(map(get_value, values))

    def _record_failure(self, rule: Rule, failure: Exception) -> None:
        reason = self._trace.last_reasons[rule.name] = str(failure)
        if isinstance(failure, ReportedMatchFailure):
            self._trace.reported_failures[self._op.location.attr] = rule.name, reason
        if self._rules.on_match_failure:
            self._rules.on_match_failure(self._op, rule, reason)

    def _discard_replacement(self, build: Rewriter) -> None:
        build.reset()
        while build.created:
            created = build.created.pop()
            self._analyses.notify_op_erased(self._function, created)
            created.erase()

    def _adapt_replacements(self, values: list[ir.Value], build: Rewriter) -> None:
        """Check the replacements of the root's results and of any other values, and adapt them in place."""
        if len(values) != len(self._op.results):
            raise ValueError(f"the rule returned {len(values)} values for {len(self._op.results)} results")
        others = [value.owner.operation for value in build.replacements]
        for op in others:
            is_eligible = op.block == get_entry_block(self._function) and not self._is_frozen_op(op)
            require(is_eligible, f"the rule replaces a result of {op.name}, which may not be rewritten")
        if build.changes_rounding and (sensitive := self._rules.rounding_sensitive_origins):
            is_sensitive = any(self._trace.origins[op] in sensitive for op in (self._op, *others))
            require(not is_sensitive, "a change in rounding would be amplified by a dynamic-range layer")
        replacements = [*values, *build.replacements.values()]
        adapt_to_results(self._op, [*self._op.results, *build.replacements], replacements, build)
        values[:] = replacements[: len(values)]
        build.replacements = dict(zip(build.replacements, replacements[len(values) :], strict=True))

    def _require_improvement(self, cost_model: CostModel, values: Sequence[ir.Value], build: Rewriter) -> None:
        replacements = dict(zip(self._op.results, values, strict=True)) | build.replacements
        created = OpSet(build.created)
        inputs = dict.fromkeys((*replacements.values(), *(value for op in created for value in op.operands)))
        require(
            all(self._is_readable(value, created) for value in inputs),
            "the replacement reads a tensor that only ops which may not be rewritten compute and read",
        )
        placeholder = self._get_placeholder()

        def run_trial() -> str | None:
            trial = Trial(replacements, build.created, placeholder)
            try:
                if frozen := next(filter(self._is_frozen_op, trial.removed), None):
                    return f"the replacement absorbs {frozen.name}, which may not be rewritten"
                return cost_model.find_rejection_reason(trial)
            finally:
                trial.undo()

        if decisions := cost_model.decisions:
            ops, boundary = (self._op, *build.created), (placeholder, *replacements, *replacements.values())
            rejection_reason = decisions.decide(run_trial, ops, boundary, self._has_frozen_origin)
        else:
            rejection_reason = run_trial()
        require(rejection_reason is None, rejection_reason or "")

    def _is_readable(self, value: ir.Value, created: OpSet) -> bool:
        """Whether `value` is constant or already on the device. Another tensor may be out of the device's range."""
        producer = get_producer(value)
        if producer is not None and (
            is_constant(producer)
            or producer in created
            or is_weight_dequantize(producer)
            or not self._is_frozen_op(producer)
        ):
            return True
        users = (use.owner.operation for use in value.uses)
        return any(user not in created and not self._is_frozen_op(user) for user in users)

    def _replace_op(self, rule_index: int, rule_name: str, values: Sequence[ir.Value], build: Rewriter) -> None:
        op = self._op
        self.begin_rewrite(rule_index, rule_name)
        self._trace.reserved_bytes += build.reserved_bytes
        self._untrack_replaced_op(op)
        for created in build.created:
            self._possibly_dead.append(created)
            for nested in get_op_and_nested_ops(created):
                self._track_op(nested)
        created_ops = OpSet(build.created) if build.replacements else OpSet()
        for old, new in build.replacements.items():
            self._is_out_of_order = True
            for user, index in get_replaceable_uses(old, created_ops):
                if user != op:
                    user.operands[index] = new
                    self._enqueue(get_address(user))
            self._possibly_dead.append(old.owner.operation)
        for result, value in zip(op.results, values, strict=True):
            result.replace_all_uses_with(value)
        op.erase()
        self.end_rewrite()

    def _enqueue(self, address: int) -> None:
        self._modified.add(address)
        self._worklist[address] = 0

    def _track_op(self, op: ir.Operation) -> None:
        address = self._trace.notify_op_inserted(op, self._origin)
        if self._rules.required_types:
            self._types.update(op.results.types)
        if is_compute_op(op):
            self._enqueue(address)
            if op.name not in self._op_names:
                self._new_op_names.add(op.name)
            self._legalization_paths[address] = self._legalization_path

    def _untrack_op(self, op: ir.Operation) -> None:
        for erased in get_op_and_nested_ops(op):
            address = get_address(erased)
            self._trace.discard_address(address)
            self._analyses.notify_op_erased(self._function, erased)
            self._worklist.pop(address, None)
            self._modified.discard(address)
            self._legalization_paths.pop(address, None)

    def _erase_dead_ops(self, candidates: Iterable[ir.Operation]) -> None:
        pending = {get_address(op): op for op in candidates if is_dead(op)}
        while pending:
            _, op = pending.popitem()
            producers = [get_producer(operand) for operand in op.operands]
            if self._group != _CANONICALIZATION and is_compute_op(op):
                origin = self._trace.origins.get(op, self._origin)
                self._trace.fused_origins += [(self._origin, origin)] if origin != self._origin else []
            self._untrack_op(op)
            if self._is_out_of_order:
                for index in range(len(op.operands)):
                    op.operands[index] = self._get_placeholder()
                self._detached_ops.append(op)
            else:
                op.erase()
            pending |= {get_address(item): item for item in producers if item is not None and is_dead(item)}


def _collect_types(function: ir.Operation, ops: Collection[ir.Operation]) -> set[ir.Type]:
    """The types of the results of `ops`, and of the block arguments of `function` and `ops`."""
    types = {result_type for op in ops for result_type in op.results.types}
    for op in (function, *(op for op in ops if len(op.regions))):
        types.update(argument.type for block in get_blocks(op) for argument in block.arguments)
    return types
