"""Compiles rules to PDL patterns, with benefits that keep the rules' order.

PDL matches the root op and its producers in C++. It evaluates every pattern's constraints first, and then runs only
the rewrite with the highest benefit, which may not fail. A Python rule can fail while it builds, so each pattern
records its match in a last constraint, and the driver falls through to the next recorded match. Python rules that
declare the same ops share a pattern, since compiling one and calling back from it take longer than most rules.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from itertools import count, dropwhile, product
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast

from tac.bindings import cache_ir, ir, rewrite
from tac.ir.dialects import CONSTANTS
from tac.ir.functions import get_entry_block
from tac.ir.ops import (
    get_attribute,
    get_block_ops,
    get_nested_ops,
    get_op_name,
    get_producer,
    normalize_op_name,
    to_attribute,
)
from tac.rewriter.pdl_functions import (
    CONSTRAINT_CALL,
    REWRITE_CALL,
    append_results,
    convert_handles,
    get_callee_name,
    resolve_call,
)
from tac.rewriter.rule import PdlRule, ProducerTree, PythonRule, Rewriter, Rule
from tac.support.errors import TacError

_MAX_BENEFIT = 2**15 - 1
_Result = TypeVar("_Result")


class PatternListener(Protocol):
    """The driver's callbacks. `rule_index` is a key of the rules of the `PatternSet`."""

    def record_matches(self, op: ir.Operation, rule_indices: Sequence[int], text_rule: PdlRule | None = None) -> bool:
        """Record that the pattern of these rules matches `op`. False if none of them is enabled for it.

        `text_rule` is given if PDL itself runs the rewrite, which the rewrite constraints must then allow in advance.
        """

    def apply_python_rules(self, rule_index: int) -> None:
        """Try the recorded matches in order, starting at `rule_index`."""

    def apply_rewrite_function(self, rule_index: int, rule: PythonRule) -> None:
        """Try `rule`, which stands for the external rewrite of a PDL pattern, and then the later recorded matches."""

    def begin_rewrite(self, rule_index: int, rule_name: str) -> None: ...

    def build_ops(self, function: Callable[[Rewriter], None]) -> None:
        """Call `function` with a builder, during the rewrite of a PDL pattern."""

    def notify_op_inserted(self, op: ir.Operation) -> None: ...

    def notify_op_replaced(self, op: ir.Operation) -> None: ...

    def end_rewrite(self) -> None: ...


_Producers: TypeAlias = tuple[tuple[int, str, "_Producers"], ...]
"""An operand index, the op name of its producer, and the producers of that op."""


class _Pattern(NamedTuple):
    """The pattern of one or more Python rules."""

    benefit: int
    op_name: str
    producers: _Producers


class PatternSet:
    """The patterns of `rules`, by rule index. Python rules are compiled for the op names seen so far."""

    def __init__(self, context: ir.Context, rules: Mapping[int, Rule]) -> None:
        self._context = context
        self._rules = rules
        self._listeners: list[PatternListener] = []
        self._op_names: set[str] = set()
        self._rule_indices: dict[_Pattern, list[int]] = {}
        self._compiled: tuple[Any, ...] | None = None

    def apply(self, function: ir.Operation, op_names: Collection[str], listener: PatternListener) -> None:
        """Match each op of `function` once, in order. `op_names` must include the names of its compute ops."""
        if self._compiled is None or not self._op_names.issuperset(op_names):
            self._op_names.update(op_names)
            rule_indices, text_patterns = _collect_patterns(self._context, self._rules, sorted(self._op_names))
            if self._compiled is None or rule_indices != self._rule_indices:
                self._rule_indices = rule_indices
                self._compiled = _compile_patterns(self._context, rule_indices, text_patterns, self._listeners)
        compiled = self._compiled  # A rule may apply this set to another function, and so replace the attribute.
        if not compiled:
            return
        self._listeners.append(listener)
        try:
            rewrite.walk_and_apply_patterns(function, compiled[0])
        finally:
            self._listeners.pop()


_TextPattern: TypeAlias = tuple[int, PdlRule, ir.Operation, int]
"""The rule's index, the rule, one of its patterns and the benefit."""


def _collect_patterns(
    context: ir.Context, rules: Mapping[int, Rule], op_names: Sequence[str]
) -> tuple[dict[_Pattern, list[int]], list[_TextPattern]]:
    """The rule indices of each pattern of Python rules, and the patterns of PDL text."""
    rule_indices: dict[_Pattern, list[int]] = {}
    text_patterns, benefit, producer_names = [], _MAX_BENEFIT, [*op_names, *sorted(CONSTANTS)]
    for index, rule in rules.items():
        if isinstance(rule, PythonRule):
            roots = [op_name for op_name in op_names if rule.matches(normalize_op_name(op_name))]
            for tree in (rule.operand_producers or ({},)) if roots else ():
                for op_name, producers in product(roots, _expand_producers(tree, producer_names)):
                    rule_indices.setdefault(_Pattern(benefit, op_name, producers), []).append(index)
        else:
            for pattern in _parse_patterns(rule, context)[1]:
                benefit -= 1
                text_patterns.append((index, rule, pattern, benefit))
            benefit -= 1
    return rule_indices, text_patterns


def _compile_patterns(
    context: ir.Context,
    rule_indices: dict[_Pattern, list[int]],
    text_patterns: Sequence[_TextPattern],
    listeners: Sequence[PatternListener],
) -> tuple[Any, ...]:
    """The frozen pattern set, followed by the objects that must outlive it; empty if there is no pattern.

    PDL constraints return true for failure.
    """
    constraints: dict[str, Callable[..., bool]] = {}
    rewrites: dict[str, Callable[[Any, Any, Any], None]] = {
        "tac.notify_op_inserted": lambda _, __, values: listeners[-1].notify_op_inserted(values[0].operation),
        "tac.notify_op_replaced": lambda _, __, values: listeners[-1].notify_op_replaced(values[0].operation),
        "tac.end_rewrite": lambda *_: listeners[-1].end_rewrite(),
    }
    pattern_numbers = count()

    def register_match(indices: Sequence[int], text_rule: PdlRule | None = None) -> str:
        """PDL evaluates the most widely shared predicates first, so a constraint with a unique name comes last."""
        name = f"tac.record_matches_{next(pattern_numbers)}"
        constraints[name] = lambda _, __, values: not listeners[-1].record_matches(values[0], indices, text_rule)
        return name

    for pattern, indices in reversed(rule_indices.items()):  # The first rule with each benefit registers last.
        rewrites[f"tac.rewrite_{pattern.benefit}"] = lambda *_, index=indices[0]: listeners[-1].apply_python_rules(
            index
        )
    texts = [_format_pattern(pattern, register_match(indices)) for pattern, indices in rule_indices.items()]
    if not texts and not text_patterns:  # Freezing an empty PDL module aborts on some bindings.
        return ()
    source = ir.Module.parse("".join(texts), context)
    for index, rule, text_pattern, benefit in text_patterns:
        copy, rewrite_name = (
            text_pattern.clone(ir.InsertionPoint(source.body)).operation,
            f"tac.begin_rewrite_{benefit}",
        )
        name = get_attribute(copy, "sym_name", rule.name) if rule.names_patterns else rule.name
        rewrites[rewrite_name] = lambda *_, index=index, name=name: listeners[-1].begin_rewrite(index, name)
        for call in filter(get_callee_name, get_nested_ops(copy)):
            functions = constraints if call.name == CONSTRAINT_CALL else rewrites
            unique_name = f"tac.call_{next(pattern_numbers)}"
            functions[unique_name] = _bind_call(index, rule, name, call, listeners)
            call.attributes["name"] = to_attribute(unique_name, context)
        is_external = get_callee_name(get_block_ops(get_entry_block(copy))[-1]) is not None
        text_rule = None if is_external else rule if name == rule.name else replace(rule, name=name)
        _instrument_pattern(copy, benefit, register_match([index], text_rule), rewrite_name)
    with context:
        module = rewrite.PDLModule(source)
    for name, constraint in constraints.items():
        module.register_constraint_function(name, constraint)
    for name, function in rewrites.items():
        module.register_rewrite_function(name, function)
    return module.freeze(), module, source, constraints, rewrites


def _call_function(rule: PdlRule, name: str, function: Callable[[], _Result]) -> _Result:
    try:
        return function()
    except TacError:
        raise
    except Exception as error:
        raise TacError(f"the function '{name}' of the PDL rule '{rule.name}' failed: {error!r}") from error


def _bind_call(
    rule_index: int, rule: PdlRule, pattern_name: str, call: ir.Operation, listeners: Sequence[PatternListener]
) -> Callable[[Any, Any, Any], Any]:
    """The callback through which PDL makes `call`."""
    function, name = resolve_call(rule, call), get_callee_name(call) or ""
    result_types = [str(result.type) for result in call.results]

    def fails_constraint(_: Any, results: Any, handles: Sequence[Any]) -> bool:
        def evaluate() -> bool:
            returned = function(*convert_handles(handles))
            if returned is None or not (result_types or returned):
                return True
            append_results(returned, result_types, results)
            return False

        return _call_function(rule, name, evaluate)

    def build_values(_: Any, results: Any, handles: Sequence[Any]) -> None:
        def build_and_append(build: Rewriter) -> None:
            append_results(function(build, *convert_handles(handles)), result_types, results)

        _call_function(rule, name, lambda: listeners[-1].build_ops(build_and_append))

    def replace_root(_: Any, __: Any, handles: Sequence[Any]) -> None:
        build_replacement = wraps(function)(lambda _, build: function(build, *convert_handles(handles)))
        listeners[-1].apply_rewrite_function(rule_index, PythonRule(pattern_name, "", (), build_replacement))

    return {CONSTRAINT_CALL: fails_constraint, REWRITE_CALL: build_values}.get(call.name, replace_root)


def _expand_producers(tree: ProducerTree, op_names: Sequence[str]) -> Iterator[_Producers]:
    """Each combination of `op_names` that `tree` accepts."""
    choices = [
        [
            (index, name, producers)
            for name in op_names
            if (nested := names.get(name, names.get(normalize_op_name(name)))) is not None
            for producers in _expand_producers(nested, op_names)
        ]
        for index, names in sorted(tree.items())
    ]
    return product(*choices)


def _format_pattern(pattern: _Pattern, match: str) -> str:
    handles, lines = [], []

    def format_op(handle: str, name: str, producers: _Producers) -> None:
        handles.append(handle)
        for index, producer_name, nested in producers:
            format_op(f"{handle}_{index}", producer_name, nested)
        indices = [index for index, _, _ in producers]
        values = [f"{handle}_operand{index}" for index in range(max(indices, default=-1) + 1)]
        for index, value in enumerate(values):
            lines.append(
                f"{value} = pdl.result 0 of {handle}_{index}" if index in indices else f"{value} = pdl.operand"
            )
        operands, types = ", ".join([*values, f"{handle}_operands"]), "!pdl.value, " * len(values)
        lines.append(
            f"{handle}_operands = pdl.operands\n{handle}_types = pdl.types\n"
            f"{handle} = pdl.operation {json.dumps(name)} ({operands} : {types}!pdl.range<value>)"
            f" -> ({handle}_types : !pdl.range<type>)"
        )

    format_op("%root", pattern.op_name, pattern.producers)
    # A constraint is evaluated after the predicates of its arguments.
    arguments = f"{', '.join(handles)} : {', '.join(['!pdl.operation'] * len(handles))}"
    lines.append(f'pdl.apply_native_constraint "{match}"({arguments})')
    lines.append(f'pdl.rewrite %root with "tac.rewrite_{pattern.benefit}"')
    return f"pdl.pattern : benefit({pattern.benefit}) {{\n" + "\n".join(lines) + "\n}\n"


@cache_ir
def _parse_patterns(rule: PdlRule, context: ir.Context) -> tuple[ir.Module, list[ir.Operation]]:
    """The module that owns the rule's patterns, and the patterns by descending benefit."""
    try:
        parsed = ir.Module.parse(rule.text, context)
    except ir.MLIRError as error:
        cause = error.error_diagnostics[0].message if error.error_diagnostics else error.message
        raise TacError(f"the PDL rule '{rule.name}' is not valid: {cause}") from None
    ops = get_nested_ops(parsed.operation)
    for op in ops:
        if op.name == "pdl.rewrite" and not len(op.operands):
            raise TacError(f"the PDL rule '{rule.name}' must name its root: write `pdl.rewrite %root`")
        if get_callee_name(op) is not None:
            resolve_call(rule, op)
        if op.name == "pdl.rewrite" and get_callee_name(op) is None:
            steps = [step.name for step in get_nested_ops(op)]
            if REWRITE_CALL in dropwhile(lambda name: name not in ("pdl.erase", "pdl.replace"), steps):
                raise TacError(f"the PDL rule '{rule.name}' must call rewrite functions before it replaces an op")
    patterns = [op for op in ops if op.name == "pdl.pattern"]
    return parsed, sorted(patterns, key=lambda pattern: -get_attribute(pattern, "benefit"))


def matches_root(rule: Rule, op: ir.Operation) -> bool:
    """Whether `op` has the name of one of the rule's root ops."""
    if isinstance(rule, PythonRule):
        return rule.matches(normalize_op_name(op.name))
    _, patterns = _parse_patterns(rule, op.context)
    roots = (get_block_ops(get_entry_block(pattern))[-1].operands[0].owner for pattern in patterns)
    return any(get_attribute(cast(ir.Operation, root), "opName") in (None, op.name) for root in roots)


def may_match_producers(rule: Rule, op: ir.Operation) -> bool:
    """Whether `rule` may rewrite `op` together with a producer. Only built-in rules are known to declare theirs."""
    if not isinstance(rule, PythonRule):
        bodies = (get_block_ops(get_entry_block(pattern)) for pattern in _parse_patterns(rule, op.context)[1])
        return any(sum(item.name == "pdl.operation" for item in body) > 1 for body in bodies)
    if not rule.operand_producers:
        return not rule.function.__module__.startswith("tac.rewrites.")
    names = {
        index: get_op_name(item) for index, value in enumerate(op.operands) if (item := get_producer(value)) is not None
    }
    return any(all(names.get(index) in expected for index, expected in item.items()) for item in rule.operand_producers)


def _instrument_pattern(pattern: ir.Operation, benefit: int, match: str, rewrite_name: str) -> None:
    """Insert the listener's callbacks into a pattern from PDL text."""
    context, location = pattern.context, pattern.location
    pattern.attributes["benefit"] = ir.Attribute.parse(f"{benefit} : i16", context)
    if "sym_name" in pattern.attributes:
        del pattern.attributes["sym_name"]
    rewrite_op = get_block_ops(get_entry_block(pattern))[-1]
    root = rewrite_op.operands[0]

    def insert_call(op_name: str, callee: str, operands: Sequence[ir.Value], point: ir.InsertionPoint) -> None:
        ir.Operation.create(op_name, [], operands, {"name": to_attribute(callee, context)}, loc=location, ip=point)

    insert_call(CONSTRAINT_CALL, match, [root], ir.InsertionPoint(rewrite_op))
    if get_callee_name(rewrite_op) is not None:
        return
    call, body = REWRITE_CALL, get_entry_block(rewrite_op)
    steps = get_block_ops(body)
    insert_call(call, rewrite_name, [root], ir.InsertionPoint.at_block_begin(body))
    for step in steps:
        if step.name == "pdl.operation":
            insert_call(call, "tac.notify_op_inserted", [step.result], ir.InsertionPoint.after(step))
        elif step.name in ("pdl.replace", "pdl.erase"):
            insert_call(call, "tac.notify_op_replaced", [step.operands[0]], ir.InsertionPoint(step))
    # A native call needs an argument, and the root is erased by now.
    unit, handle = {"value": ir.UnitAttr.get(context)}, ir.Type.parse("!pdl.attribute", context)
    argument = ir.Operation.create("pdl.attribute", [handle], attributes=unit, loc=location, ip=ir.InsertionPoint(body))
    insert_call(call, "tac.end_rewrite", [argument.result], ir.InsertionPoint(body))
