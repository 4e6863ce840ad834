"""For the tests of your own rules."""

from __future__ import annotations

from collections.abc import Mapping

from tac.bindings import caching, create_context, ir
from tac.hardware.registry import get_hardware
from tac.io.formats import read_input
from tac.ir.functions import get_all_defined_functions
from tac.rewriter.limits import TargetLimits
from tac.rewriter.rule import Rule
from tac.rewriter.single_step import apply_rules_once
from tac.rewriter.trace import RewriteTrace
from tac.runtime.iree import is_iree_installed
from tac.support.arrays import Array
from tac.support.files import InputFile, PathLike
from tac.tflite.writer import serialize_model
from tac.verification.programs import Executor, compare_programs, has_tflite_ops
from tac.verification.verifier import verify


def apply_once(
    rule: Rule, module: ir.Module, *, allow_approximate: bool = False, limits: TargetLimits | None = None
) -> list[RewriteTrace]:
    """Match `rule` against each op, except those that it creates. Returns one trace for each function.

    `limits` are the GPU's by default.
    """
    with caching():
        limits = limits or get_hardware("GPU").limits
        functions = get_all_defined_functions(module.operation)
        traces = [apply_rules_once(function, [rule], limits, allow_approximate) for function in functions]
    module.operation.verify()
    return traces


def check_rule(
    rule: Rule,
    model: PathLike | bytes,
    *,
    inputs: Mapping[str, Array] | None = None,
    tolerance: float | None = None,
    allow_approximate: bool = False,
    executor: Executor | None = None,
) -> int:
    """Assert that the rule applies to a .tflite or MLIR model, and leaves its results as they were.

    A model with `tfl` ops runs on LiteRT, and any other on `executor`: by default IREE, if it is installed.
    Returns how often the rule applied.
    """
    file = InputFile(model)
    subject = read_input(file, create_context())
    is_program = not subject.source and not has_tflite_ops(subject.module) and is_iree_installed()
    original = None if executor or is_program else serialize_model(subject)
    traces = apply_once(rule, subject.module, allow_approximate=allow_approximate)
    if not (count := sum(len(trace.applied) for trace in traces)):
        reasons = [reason for trace in traces for reason in trace.last_reasons.values()]
        raise AssertionError(f"'{rule.name}' applied to no op" + (f": {reasons[0]}" if reasons else ""))
    if original is None:
        result = compare_programs(file, subject.module, executor=executor, inputs=inputs, tolerance=tolerance)
    else:
        result = verify(original, serialize_model(subject), inputs=inputs, tolerance=tolerance)
    if not result:
        raise AssertionError(f"'{rule.name}' changes the results\n{result}")
    return count
