"""The `tac-get-alternative-subgraph` pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from tac.bindings import ir
from tac.hardware.registry import get_hardware, parse_device_specs
from tac.ir.attributes import CPU, DEVICE, INTERFACE_NAME, Target, get_target
from tac.ir.dialects import InferenceType
from tac.ir.functions import (
    clone_function,
    find_calls,
    get_callee,
    get_defined_functions,
    get_functions_by_symbol,
    get_modules,
    get_symbol_name,
    make_unique_name,
    set_callee,
)
from tac.ir.identity import OpMap
from tac.ir.ops import has_body
from tac.legalization.devices import (
    APPROXIMATE_HELP,
    DEVICE_SPECS_HELP,
    get_function_devices,
)
from tac.legalization.legalizer import Candidate, Legalizer, erase_function
from tac.legalization.log import CompilationLog
from tac.passes.base import Pass, pass_option
from tac.placement.variants import accept_variant, annotate_function, convert_to_float
from tac.rewriter.budget import get_size_budget
from tac.rewriter.trace import RewriteTrace
from tac.support.errors import TacError


@dataclass(frozen=True)
class GetAlternativeSubgraph(Pass):
    """Add a variant of each raised function for every device that can run it, in its own type and in float."""

    argument = "get-alternative-subgraph"

    device_specs: Sequence[str] | None = pass_option(None, DEVICE_SPECS_HELP)
    allow_approximate: bool = pass_option(False, APPROXIMATE_HELP)
    merge_reshapes: bool = pass_option(False, "merge the chains of reshapes that rules leave")
    with_float: bool = pass_option(True, "build float variants of quantized functions")
    log: CompilationLog | None = None
    count_rewrites: bool = pass_option(False, "as in annotation: move to the CPU what patterns fail to make supported")

    def run(self, root: ir.Operation) -> None:
        for module in get_modules(root):
            self._add_variants(module)

    def _add_variants(self, root: ir.Operation) -> None:
        functions = get_functions_by_symbol(root)
        symbols, budget = set(functions), get_size_budget(root)
        variants = {
            (INTERFACE_NAME.get(function), get_target(function)): function
            for function in functions.values()
            if has_body(function)
        }

        @cache
        def get_legalizer(device: str) -> Legalizer:
            return Legalizer(
                get_hardware(device),
                budget,
                allow_approximate=self.allow_approximate,
                canonicalizations=None if self.merge_reshapes else (),
            )

        cpu_callees = {}
        for symbol, devices in self._get_device_lists(root).items():
            function = functions[symbol]
            own, interface = get_target(function), INTERFACE_NAME.get(function)
            if own is None or interface is None:
                raise TacError(f"'{symbol}' has a device, but no inference type or interface name", function.location)
            for target in _get_targets(own, devices, self.with_float):
                if (interface, target) not in variants:
                    variant_symbol = make_unique_name(f"{interface}_{target}", symbols)
                    symbols.add(variant_symbol)
                    variant = clone_function(function, variant_symbol)
                    if self._retarget(variant, variant_symbol, target, own, get_legalizer(target.device)):
                        variants[interface, target] = variant
                    else:
                        erase_function(variant)
            if not self._legalize_original(function, symbol, own, get_legalizer(own.device), symbols):
                cpu_callees[symbol] = variants[interface, own._replace(device=CPU)]
                erase_function(function)
        for call in [call for function in get_defined_functions(root) if cpu_callees for call in find_calls(function)]:
            if (callee := cpu_callees.get(get_callee(call))) is not None:
                set_callee(call, callee)
                DEVICE.set(call, CPU)

    def _get_device_lists(self, module: ir.Operation) -> dict[str, tuple[str, ...]]:
        """By symbol, the devices that each raised function may use: those of the function that it was raised from."""
        if self.device_specs is not None:
            parse_device_specs(self.device_specs)
        inherited: dict[str, tuple[str, ...]] = {}
        lists = {}
        for function in get_defined_functions(module):
            symbol, is_raised = get_symbol_name(function), DEVICE.get(function)
            devices = (is_raised and inherited.get(symbol)) or get_function_devices(function, self.device_specs)
            inherited.update((get_callee(call), devices) for call in find_calls(function))
            if is_raised:
                lists[symbol] = devices
        return lists

    def _legalize_original(
        self, function: ir.Operation, symbol: str, own: Target, legalizer: Legalizer, symbols: set[str]
    ) -> bool:
        """False if the device's legalization rules were expected to make `function` supported, and did not.

        A device's `patterns` can make a supported function unsupported; the function is then left unchanged.
        """
        is_supported = not legalizer.find_unsupported_ops(function)
        if is_supported and not legalizer.hardware.patterns:
            return True
        candidate = legalizer.create_candidate(function)
        if is_supported and candidate.trace.fused_origins:  # The picker prices the fusion against the separate ops.
            clone_function(function, make_unique_name(f"{symbol}_unfused", symbols))
        if self._accept_candidate(candidate, symbol, own, legalizer, function):
            return True
        candidate.discard()
        return is_supported or not (legalizer.hardware.cures or self.count_rewrites)

    def _retarget(self, function: ir.Operation, symbol: str, target: Target, own: Target, legalizer: Legalizer) -> bool:
        """Rewrite and annotate `function` for `target`. False if the device does not support the result."""
        is_converted = target.inference_type != own.inference_type
        if is_converted and not convert_to_float(function):
            return False
        if not is_converted and not legalizer.hardware.patterns:
            if not legalizer.find_unsupported_ops(function):
                annotate_function(function, target)
                return True
            if not legalizer.hardware.cures:
                return False
        return self._accept_candidate(legalizer.rewrite(function), symbol, target, legalizer)

    def _accept_candidate(
        self,
        candidate: Candidate,
        symbol: str,
        target: Target,
        legalizer: Legalizer,
        replaced: ir.Operation | None = None,
    ) -> bool:
        is_accepted = accept_variant(candidate, target, legalizer, replaced)
        if is_accepted and self.log:
            self.log.variants[symbol] = RewriteTrace(OpMap(), applied=candidate.trace.applied)
        return is_accepted


def _get_targets(own: Target, devices: Sequence[str], with_float: bool) -> Iterator[Target]:
    for device in dict.fromkeys((*devices, CPU)):
        yield Target(device, own.inference_type)
        if with_float and own.inference_type.is_quantized:
            yield Target(device, InferenceType.FLOAT)
