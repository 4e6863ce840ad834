"""What a rule is: a function that builds an op's replacement or fails to match, or a file of PDL patterns."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias

from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.constants import get_constant_ints
from tac.ir.functions import count_signatures
from tac.ir.ops import get_parent_module
from tac.ir.records import count_uses
from tac.ir.types import TensorType, format_shape, shape_of, type_of
from tac.rewriter.limits import TargetLimits
from tac.support.errors import TacError
from tac.support.files import PathLike

_MAX_COPIED_BYTES = 32 << 20
"""The context holds each copy in memory, even that of a rejected rewrite."""


class MatchFailure(Exception):
    """The rule does not apply to this op. The message says why."""


class ReportedMatchFailure(MatchFailure):
    """The rule is meant for this op, but a precondition does not hold. Reports show the message."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise MatchFailure(reason)


def require_static(*values: ir.Value) -> None:
    for value in values:
        tensor = type_of(value)
        if tensor.dtype != "none" and not tensor.elements:
            shape = "unranked" if tensor.shape is None else format_shape(tensor.shape)
            raise ReportedMatchFailure(f"a shape is dynamic or empty: {shape}")


def require_static_shape(value: ir.Value) -> tuple[int, ...]:
    require_static(value)
    return shape_of(value)


def require_constant_ints(value: ir.Value, description: str) -> list[int]:
    """The elements of a constant. Fails to match if `value` is not constant."""
    numbers = get_constant_ints(value)
    if numbers is None:
        raise ReportedMatchFailure(f"{description} is not constant")
    return numbers


class Rewriter(Builder):
    """The builder that a rule is given. The ops that it built are erased if the rule fails to match."""

    def __init__(
        self, op: ir.Operation, allow_approximate: bool, fits_budget: Callable[[int], bool], limits: TargetLimits
    ) -> None:
        super().__init__(op)
        self.limits = limits
        self.reserved_bytes = 0
        self.replacements: dict[ir.Value, ir.Value] = {}
        self.changes_rounding = False
        self._copied_bytes = 0
        self._allow_approximate = allow_approximate
        self._fits_budget = fits_budget

    def reset(self) -> None:
        """Forget what a rule that failed has declared."""
        self.reserved_bytes, self._copied_bytes, self.changes_rounding = 0, 0, False
        self.replacements = {}

    def spend(self, size_bytes: int, *, required: bool = False) -> None:
        """Reserve `size_bytes` of the size budget, before creating the data.

        With `required` it cannot fail: for a rewrite without which the results would be wrong.
        """
        self.reserved_bytes += size_bytes
        if not required and not self._fits_budget(self.reserved_bytes):
            raise ReportedMatchFailure("the model would grow too much; --size-budget sets the limit")

    def reserve_copy(self, constant: ir.Value) -> None:
        """Reserve the size of a rewritten copy of `constant`, if another op or signature may go on using its data.

        Fails if the copies of one rewrite become too large, so call it before creating the data.
        """
        self._copied_bytes += type_of(constant).size_bytes
        require(self._copied_bytes <= _MAX_COPIED_BYTES, f"the copied constants would exceed {_MAX_COPIED_BYTES} bytes")
        has_other_users = count_uses(constant, 2) > 1
        if has_other_users or count_signatures(get_parent_module(self._anchor)) > 1:
            self.spend(type_of(constant).size_bytes)

    def replace(self, value: ir.Value, replacement: ir.Value) -> None:
        """Also replace a value other than the root op's results. The driver restores the order of the block's ops."""
        self.replacements[value] = replacement

    def allow_rounding_change(self) -> None:
        """Declare that float results may differ in their last bits. Ops that feed a dynamic-range layer are skipped."""
        self.changes_rounding = True

    def approximate(self, loss: str) -> None:
        """Declare that results would change by more than float rounding or one quantization step."""
        if not self._allow_approximate:
            raise ReportedMatchFailure(f"{loss}; --allow-approximate accepts that")


Replacement: TypeAlias = ir.Value | Sequence[ir.Value]
OperandProducers: TypeAlias = Mapping[int, "Sequence[str] | Mapping[str, OperandProducers]"]
"""By operand index, op names. The operand must be the first result of an op with one of those names.

A mapping gives, for each name, the producers that such an op must have in turn.
"""
ProducerTree: TypeAlias = dict[int, dict[str, "ProducerTree"]]
"""`OperandProducers` with qualified names, and a mapping at each level."""
RuleFunction: TypeAlias = Callable[[ir.Operation, Rewriter], Replacement]


@dataclass(frozen=True, eq=False)
class PythonRule:
    name: str
    summary: str
    op_names: tuple[str, ...]
    """The names of the root op, in which `*` matches any text."""
    function: RuleFunction
    operand_producers: tuple[ProducerTree, ...] = ()
    """Alternatives, one of which must hold."""
    required_type: Callable[[TensorType], object] | None = None
    alternatives: str | None = None
    """The name shared by rules of which the cheapest replacement is applied."""

    def matches(self, op_name: str) -> bool:
        return op_name in self.op_names or bool(self._wildcard_names and self._matches_wildcard(op_name))

    @cached_property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("tac.")

    def _matches_wildcard(self, op_name: str) -> bool:
        return any(fnmatchcase(op_name, pattern) for pattern in self._wildcard_names)

    @cached_property
    def _wildcard_names(self) -> list[str]:
        return [name for name in self.op_names if "*" in name]


@dataclass(frozen=True, eq=False)
class PdlRule:
    name: str
    summary: str
    text: str
    constraints: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    rewrites: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    names_patterns: bool = True
    """Whether reports show the name of the pattern that matched, rather than `name`."""


Rule: TypeAlias = PythonRule | PdlRule


def _qualify_op_names(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name if "." in name else f"tfl.{name}" for name in ([names] if isinstance(names, str) else names))


def _build_producer_tree(producers: OperandProducers) -> ProducerTree:
    if not isinstance(producers, Mapping) or not all(isinstance(index, int) and index >= 0 for index in producers):
        raise TacError(f"operand_producers needs non-negative operand indices, not {producers}")
    return {
        index: dict(zip(_qualify_op_names(list(names)), map(_build_producer_tree, names.values()), strict=True))
        if isinstance(names, Mapping)
        else {name: {} for name in _qualify_op_names(names)}
        for index, names in producers.items()
    }


def get_tree_depth(tree: ProducerTree) -> int:
    return max((1 + get_tree_depth(nested) for names in tree.values() for nested in names.values()), default=0)


def rule(
    *op_names: str,
    operand_producers: OperandProducers | Sequence[OperandProducers] = (),
    required_type: Callable[[TensorType], object] | None = None,
    alternatives: str | None = None,
) -> Callable[[RuleFunction], PythonRule]:
    """Make a rule of a function. A name with no dialect is a `tfl` op's, and `*` matches every `tfl` op.

    `operand_producers={0: ("concatenation",)}` adds the producer of operand 0 to the rule's PDL pattern. A list of
    such mappings gives alternatives, and `{0: {"reshape": {0: ("transpose",)}}}` also adds that producer's producer.

    `required_type` holds for some operand or result type of every op that the rule can match. The rule is not even
    compiled for a function with no such type, which spares a `*` rule a call for each op.

    Of the rules with the same `alternatives` name that match an op, the one that the device runs fastest is applied.
    """
    mappings = [operand_producers] if isinstance(operand_producers, Mapping) else operand_producers
    producers = tuple(map(_build_producer_tree, mappings))
    if not op_names or not all(isinstance(name, str) for name in op_names):
        raise TacError('a rule needs the names of its ops, as in @rule("add", "stablehlo.add")')

    def define(function: RuleFunction) -> PythonRule:
        summary = " ".join((function.__doc__ or "").strip().split("\n\n")[0].split())
        roots = _qualify_op_names(op_names)
        return PythonRule(function.__name__, summary, roots, function, producers, required_type, alternatives)

    return define


def pdl_rule(
    path: PathLike,
    *,
    constraints: Mapping[str, Callable[..., Any]] | None = None,
    rewrites: Mapping[str, Callable[..., Any]] | None = None,
) -> PdlRule:
    """The patterns in a `.pdl.mlir` file. Its first line, if a comment, is the rule's summary.

    The rule is named after its pattern, or after the file unless there is exactly one and it has a name.
    `constraints` and `rewrites` are the functions that the patterns call. A rewrite takes the builder first.
    """
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise TacError(f"{path}: cannot read: {getattr(error, 'strerror', error)}") from None
    summary = text.partition("\n")[0][2:].strip() if text.startswith("//") else ""
    names = re.findall(r'\bpattern\s*(?::|@"?([\w$.-]+))', re.sub(r"//.*", "", text))
    name = (len(names) == 1 and names[0]) or Path(path).name.partition(".")[0]
    return PdlRule(name, summary, text, dict(constraints or {}), dict(rewrites or {}))


def load_builtin_pdl_rule(name: str) -> PdlRule:
    """`name` is a path below dialects/tfl, without the suffix."""
    return replace(pdl_rule(str(resources.files("tac.dialects.tfl") / f"{name}.pdl.mlir")), names_patterns=False)
