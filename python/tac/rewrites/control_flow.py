"""Inlining and unrolling the ops that call a function."""

from __future__ import annotations

from collections.abc import Sequence

from tac.bindings import ir
from tac.ir.constants import get_constant_array
from tac.ir.functions import get_entry_block, get_symbol_name
from tac.ir.ops import (
    get_attribute,
    get_block_ops,
    get_blocks,
    get_nested_ops,
    get_op_name,
    get_parent_module,
    get_workload,
    has_side_effects,
    is_compute_op,
    is_variable,
    lookup_function,
)
from tac.ir.types import type_of
from tac.rewriter.budget import BYTES_PER_OP
from tac.rewriter.rule import MatchFailure, Replacement, ReportedMatchFailure, Rewriter, require, rule
from tac.rewrites.loop_counters import evaluate_iterations
from tac.rewrites.speculation import build_speculated_branch, require_speculatable
from tac.rewrites.unrolling import Unroller
from tac.tflite.lowering import get_region_callee

_MAX_SPECULATED_MULTIPLY_ADDS = 1 << 25
"""About as long, on an accelerator, as the transfers to the CPU and back that an `if` causes."""
_SELECTABLE_DTYPES = ("f32", "i1", "i8", "i16", "i32", "i64", "ui8")
_MAX_UNBUDGETED_OP_COUNT = 256
"""Decompositions up to this size are always inlined, so the model grows at most linearly in its composites."""


def _require_function(op: ir.Operation, symbol: str | None) -> ir.Operation:
    function = lookup_function(get_parent_module(op), symbol or "")
    if function is None or len(list(get_blocks(function))) != 1:
        raise MatchFailure(f"the function '{symbol}' has no single-block body")
    return function


def _require_inlinable(function: ir.Operation, operands: Sequence[ir.Value]) -> None:
    """Every call of a function shares its ops' state, whereas each inlined copy would have its own."""
    symbol, arguments = get_symbol_name(function), get_entry_block(function).arguments
    require(len(arguments) == len(operands), f"'{symbol}' has {len(arguments)} arguments, not {len(operands)}")
    for index, (argument, operand) in enumerate(zip(arguments, operands, strict=True)):
        require(type_of(operand).fits(type_of(argument)), f"argument {index} of '{symbol}' is resized by the call")
    for op in get_nested_ops(function):
        if _has_per_op_state(op):
            raise ReportedMatchFailure(f"{get_op_name(op)} in '{symbol}' has state that copies would not share")


def _has_per_op_state(op: ir.Operation) -> bool:
    """Unseeded random ops draw a new seed for each copy. The state of a custom op is unknown."""
    return (
        is_variable(op) or get_op_name(op) == "tfl.custom" or any(get_attribute(op, key) for key in ("seed", "seed2"))
    )


def _count_compute_ops(function: ir.Operation) -> int:
    return sum(map(is_compute_op, get_block_ops(get_entry_block(function))))


@rule("stablehlo.composite", "tfl.stablehlo_composite")
def inline_composite(op: ir.Operation, build: Rewriter) -> Replacement:
    """A composite becomes its decomposition."""
    function = _require_function(op, get_attribute(op, "decomposition"))
    _require_inlinable(function, op.operands)
    if (op_count := _count_compute_ops(function)) > _MAX_UNBUDGETED_OP_COUNT:
        build.spend(op_count * BYTES_PER_OP)
    return build.inline(function, list(op.operands))


@rule("if")
def inline_constant_branch(op: ir.Operation, build: Rewriter) -> Replacement:
    """`if` on a constant becomes the branch that it takes."""
    condition, operands = get_constant_array(op.operands[0]), list(op.operands)[1:]
    if condition is None:
        raise MatchFailure("operand 0 is not constant")
    branch = _require_function(op, get_attribute(op, "then_subgraph" if condition.all() else "else_subgraph"))
    _require_inlinable(branch, operands)
    return build.inline(branch, operands)


@rule("if")
def branch_to_select(op: ir.Operation, build: Rewriter) -> Replacement:
    """`if` with cheap branches that have no side effects becomes both branches and a `select_v2` for each result.

    In the branch that is not taken, indices and divisors are replaced by valid ones.
    """
    condition, *operands = op.operands
    require(type_of(condition).elements == 1, "operand 0 (the condition) does not have exactly one element")
    branches = [_require_function(op, get_attribute(op, f"{part}_subgraph")) for part in ("then", "else")]
    for branch in branches:
        _require_inlinable(branch, operands)
        workloads = [get_workload(item) for item in require_speculatable(branch)]
        if (count := sum(workload.multiply_adds for workload in workloads)) > _MAX_SPECULATED_MULTIPLY_ADDS:
            raise ReportedMatchFailure(
                f"'{get_symbol_name(branch)}' takes {count} multiply-adds; "
                f"the limit for computing both branches is {_MAX_SPECULATED_MULTIPLY_ADDS}"
            )
        if len(workloads) > _MAX_UNBUDGETED_OP_COUNT:
            build.spend(len(workloads) * BYTES_PER_OP)
    condition = build.reshape(condition, ())
    results = [
        build_speculated_branch(build, branch, operands, condition, is_then_branch)
        for branch, is_then_branch in zip(branches, (True, False), strict=True)
    ]
    require(len(results[0]) == len(results[1]) == len(op.results), "the branches differ in their result count")
    selected = []
    for index, (if_true, if_false) in enumerate(zip(*results, strict=True)):
        tensor = type_of(if_true)
        if tensor != type_of(if_false) or not tensor.elements or tensor.dtype not in _SELECTABLE_DTYPES:
            raise ReportedMatchFailure(f"result {index} of the branches is not of one static type that can be selected")
        selected.append(if_true if if_true == if_false else build.select(condition, if_true, if_false))
    return selected


@rule("while")
def unroll_while(op: ir.Operation, build: Rewriter) -> Replacement:
    """`while` with a constant trip count becomes that many copies of its body, if they fit the size budget.

    Counters and tensor lists are resolved, and a product with each step's input becomes one product before the loop.
    """
    symbols = [get_region_callee(block) for block in get_blocks(op)] or [
        get_attribute(op, f"{part}_subgraph") for part in ("cond", "body")
    ]
    condition, body = (_require_function(op, symbol) for symbol in symbols)
    require(
        not any(map(has_side_effects, get_block_ops(get_entry_block(condition))[:-1])),
        f"the condition '{symbols[0]}' has side effects",
    )
    values = list(op.operands)
    _require_inlinable(body, values)
    for function in (condition, body):
        counts = len(get_entry_block(function).arguments), len(get_block_ops(get_entry_block(function))[-1].operands)
        require(counts == (len(values), len(values) if function == body else 1), "a callee does not fit the operands")
    return Unroller(build, body, evaluate_iterations(condition, body, values)).unroll(values)


INLINING = (inline_composite, inline_constant_branch, branch_to_select, unroll_while)
