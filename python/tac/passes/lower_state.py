"""The `tac-lower-state` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tac.analysis.manager import get_analysis_manager
from tac.bindings import ir
from tac.hardware.registry import get_hardware
from tac.ir.cleanup import remove_dead_functions
from tac.ir.functions import clone_as_candidate, commit_candidate, get_defined_functions, get_public_functions
from tac.ir.ops import get_nested_ops, get_op_name, get_users, is_variable, lookup_function
from tac.ir.variables import HANDLE
from tac.legalization.devices import APPROXIMATE_HELP, DEVICE_SPECS_HELP, get_accelerators, get_function_devices
from tac.legalization.legalizer import apply_and_commit_rules
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass, pass_option
from tac.rewriter.budget import get_size_budget
from tac.rewriter.driver import RuleSet
from tac.rewrites import control_flow, recurrent
from tac.rewrites.variable_accesses import (
    has_interleaved_accesses,
    hoist_variable_accesses,
    may_access_resources,
    widen_scalar_variables,
)
from tac.rewrites.variable_tensors import INITIALIZER, find_variable_tensors, replace_plain_reads
from tac.support.errors import TacError
from tac.target.interface import TargetHardware
from tac.target.legality import get_reason_code

_DECOMPOSITIONS = (recurrent.decompose_lstm, recurrent.decompose_rnn, recurrent.decompose_svdf)
_SUGGESTION = (
    "use --resource-state or --explicit-state, which replace the variable tensors; "
    "Interpreter.reset_all_variables() then no longer resets the state"
)


def _suggest_flags(module: ir.Operation, log: CompilationLog) -> None:
    for function in get_public_functions(module):
        for tensor in find_variable_tensors(function):
            log.suggestions |= {op.location.attr: _SUGGESTION for op in (function, *get_users(tensor.result))}


@dataclass(frozen=True)
class LowerState(Pass):
    """Decompose fused recurrent ops, and move reads of variables to the start and writes to the end."""

    argument = "lower-state"
    preserves_analyses = True

    device_specs: Sequence[str] | None = pass_option(None, DEVICE_SPECS_HELP)
    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)
    required: bool = pass_option(False, "decompose for any device, and fail if a variable tensor remains")
    log: CompilationLog | None = None
    resource_state: bool = pass_option(True, "decompose for a device that rejects variable tensors")

    def run(self, root: ir.Operation) -> None:
        if not any(is_variable(op) or get_op_name(op) == HANDLE for op in get_nested_ops(root)):
            return
        log, has_decomposed = self.log or CompilationLog(), False
        if find_variable_tensors(root):
            rejecting_devices = [
                device
                for function in get_defined_functions(root)
                for device in self._get_accelerators(function)
                if (reason := device.graph_refusal(function)) and get_reason_code(reason) == "variable_tensor"
            ]
            if self.required or (rejecting_devices and self.resource_state):
                has_decomposed = self._decompose(root, rejecting_devices, log)
            elif not self.resource_state:
                _suggest_flags(root, log)
        for function in get_public_functions(root):
            devices = [device for device in self._get_accelerators(function) if device.max_partitions]
            if self.required or devices:
                self._inline_accesses(function, devices, log)
            if has_decomposed or (devices and has_interleaved_accesses(function)):
                hoist_variable_accesses(function)
        remove_dead_functions(root)
        accelerators = [
            device for function in get_public_functions(root) for device in self._get_accelerators(function)
        ]
        if not self.required and any(device.max_partitions for device in accelerators):
            widen_scalar_variables(root)
        get_analysis_manager().invalidate()

    def _get_accelerators(self, function: ir.Operation) -> list[TargetHardware]:
        return [get_hardware(name) for name in get_accelerators(get_function_devices(function, self.device_specs))]

    def _decompose(self, module: ir.Operation, devices: Sequence[TargetHardware], log: CompilationLog) -> bool:
        """All fused ops or none, because LiteRT's `CompiledModel` refuses a file with any variable tensor.

        Those in loop bodies and branches stay: LiteRT may reset a callee's variable tensors when it calls it. So do
        all, unless `required`, if each of `devices` rejects resource variables too.
        """
        budget, reserved_bytes = get_size_budget(module), get_size_budget(module).reserved_bytes
        functions = [function for function in get_public_functions(module) if find_variable_tensors(function)]
        remaining_count = len(find_variable_tensors(module)) - sum(map(len, map(find_variable_tensors, functions)))
        if remaining_count or lookup_function(module, INITIALIZER) is not None:
            self._fail_if_required(find_variable_tensors(module)[0], log)
            return False
        candidates, traces = [clone_as_candidate(function) for function in functions], []
        rules = RuleSet(patterns=_DECOMPOSITIONS, allow_approximate=self.allow_approximate, budget=budget)
        for candidate in candidates:
            traces.append(apply_and_commit_rules(candidate, rules, log=None))
            log.reported_failures |= traces[-1].reported_failures
            for tensor in find_variable_tensors(candidate):
                replace_plain_reads(tensor)
        initializer = lookup_function(module, INITIALIZER)
        is_useful = initializer is not None and not all(device.graph_refusal(initializer) for device in devices)
        remaining = [tensor for candidate in candidates for tensor in find_variable_tensors(candidate)]
        if remaining or not (is_useful or self.required):
            if remaining:
                self._fail_if_required(remaining[0], log)
            budget.reserved_bytes = reserved_bytes
            for function in (*candidates, initializer):
                if function is not None:
                    function.erase()
            return False
        for candidate, function, trace in zip(candidates, functions, traces, strict=True):
            commit_candidate(candidate, function)
            log.record(trace)
        return True

    def _fail_if_required(self, tensor: ir.Operation, log: CompilationLog) -> None:
        if self.required:
            user = next(iter(get_users(tensor.result)), tensor)
            _, reason = log.reported_failures.get(user.location.attr, ("", "no rule decomposes it here"))
            raise TacError(f"cannot replace the variable tensor of {get_op_name(user)}: {reason}", user.location)

    def _inline_accesses(self, function: ir.Operation, devices: Sequence[TargetHardware], log: CompilationLog) -> None:
        """Inline and unroll the callees that access resources."""
        rules = [
            rule for rule in control_flow.INLINING if self.required or any(rule in device.cures for device in devices)
        ]
        apply_and_commit_rules(function, RuleSet(legalizations=rules, is_illegal=may_access_resources), log)
