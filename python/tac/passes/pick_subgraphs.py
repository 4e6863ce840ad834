"""The `tac-pick-subgraphs` pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tac.analysis.data_flow import DEFAULT_TRIP_COUNT, DataFlow
from tac.bindings import ir
from tac.ir.attributes import COST, CPU, INTERFACE_NAME, Target, get_target, set_target
from tac.ir.functions import find_calls, get_callee, get_functions, get_modules, get_symbol_name, set_callee
from tac.legalization.devices import get_op_hardware
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass, pass_option
from tac.placement.problem_builder import IO_DEVICE_HELP, TRIP_COUNT_HELP, Choice, ProblemBuilder
from tac.planning.problem import Colocation
from tac.support.errors import TacError


@dataclass(frozen=True)
class PickSubgraphs(Pass):
    """Bind each call to one variant of its function, so that compute and transfers cost least in all."""

    argument = "pick-subgraphs"

    allow_approximate: bool = pass_option(True, "let a quantized function be replaced by a float variant")
    io_device: str = pass_option(CPU, IO_DEVICE_HELP)
    log: CompilationLog | None = None
    default_trip_count: int = pass_option(DEFAULT_TRIP_COUNT, TRIP_COUNT_HELP)

    def run(self, root: ir.Operation) -> None:
        for module in get_modules(root):
            self._pick_variants(module)

    def _pick_variants(self, module: ir.Operation) -> None:
        interfaces: dict[str | None, list[ir.Operation]] = {}
        for function in get_functions(module):
            interfaces.setdefault(INTERFACE_NAME.get(function), []).append(function)
        data_flow = DataFlow(module, self.default_trip_count)
        calls = {index: site.op for index, site in enumerate(data_flow.sites) if _is_raised_call(site.op)}
        choices, colocations = {}, []
        for index, call in calls.items():
            choices[index] = self._get_choices(call, interfaces.get(INTERFACE_NAME.get(call), ()))
            if callee := data_flow.functions.get(get_callee(call)):
                # The callee has calls, so its ops are sites too. They go wherever this call goes.
                if any(map(_is_raised_call, find_calls(callee.function))):
                    del choices[index][1:]
                devices = dict.fromkeys(choice.hardware for choice in choices[index])
                for inner in callee.sites:
                    if inner not in calls and data_flow.sites[inner].junction_index is None:
                        choices[inner] = [Choice(hardware) for hardware in devices]
                        colocations += [Colocation(index, hardware.name, inner) for hardware in devices]
        builder = ProblemBuilder(data_flow, choices, self.io_device)
        picked = builder.solve(builder.build_problem(colocations=colocations), self.log)
        for index, call in calls.items():
            hardware, inference_type, _, function = picked[index]
            assert inference_type is not None
            set_callee(call, function)
            set_target(call, Target(hardware.name, inference_type))
            if self.log and (trace := self.log.variants.get(get_callee(call))):
                self.log.record(trace)

    def _get_choices(self, call: ir.Operation, functions: Sequence[ir.Operation]) -> list[Choice[ir.Operation]]:
        """The current callee comes first, so that it wins a tie."""
        if not functions:
            raise TacError(f"no function has the interface name '{INTERFACE_NAME.get(call)}'", call.location)
        choices = []
        for function in sorted(functions, key=lambda function: get_symbol_name(function) != get_callee(call)):
            target, cost = get_target(function), COST.get(function)
            if target is None or cost is None:
                missing = "target" if target is None else "cost; run tac-compute-cost first"
                raise TacError(f"the function '{get_symbol_name(function)}' has no {missing}", function.location)
            choices.append(Choice(get_op_hardware(function), target.inference_type, cost, function))
        own_type = choices[0].inference_type
        if own_type and own_type.is_quantized and not self.allow_approximate:
            return [choice for choice in choices if choice.inference_type == own_type]
        return choices


def _is_raised_call(op: ir.Operation) -> bool:
    return op.name == "func.call" and INTERFACE_NAME.get(op) is not None
