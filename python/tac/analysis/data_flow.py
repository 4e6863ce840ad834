"""A module as one graph: the sites that define and use each value, and how often each of them executes.

A site is whatever gets a device: an op, or a junction. A junction is an argument or a result of a private function, a
loop-carried value, or a result of a branch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from tac.analysis.trip_counts import TripCountAnalysis
from tac.bindings import get_address, ir
from tac.ir.attributes import DEVICE, INTERFACE_NAME
from tac.ir.cleanup import get_referenced_symbols
from tac.ir.control_flow import BRANCHES, FOR_LOOPS, PARALLEL_LOOPS, WHILE_LOOPS, get_junctions, has_placeable_regions
from tac.ir.dialects import CONSTANTS, TERMINATORS
from tac.ir.functions import get_callee, get_entry_block, get_functions_by_symbol, is_private
from tac.ir.ops import (
    get_attribute,
    get_block_ops,
    get_nested_ops,
    get_op_name,
    get_parent_module,
    has_body,
    is_compute_op,
    lookup_function,
)
from tac.support.errors import TacError

DEFAULT_TRIP_COUNT = 10
IO_SITE, HOST_SITE = 0, 1
"""The arguments and results of public functions; and whatever else has no device of its own, so is on the CPU."""
_MAX_COUNT = 1e18
_LOOPS = WHILE_LOOPS | FOR_LOOPS | PARALLEL_LOOPS
_CALLERS = frozenset(
    "func.call func.constant stablehlo.composite tfl.call_once tfl.if tfl.stablehlo_composite tfl.while".split()
)
_default_trip_count = ContextVar("default_trip_count", default=DEFAULT_TRIP_COUNT)


@dataclass(slots=True)
class Site:
    op: ir.Operation
    """For a junction, the function or the control-flow op that it belongs to."""
    execution_count: float = 0.0
    junction_index: int | None = None
    parent: int | None = None
    """The site of the enclosing control-flow op."""


class Use(NamedTuple):
    op: ir.Operation
    operand_index: int
    site: int
    execution_count: float


@dataclass(slots=True)
class Flow:
    """A value and its uses, including those through loop-invariant junctions. Steps number its function's ops."""

    value: ir.Value
    site: int | None
    """None for a constant."""
    execution_count: float
    region_depth: int
    first_step: int
    last_step: int
    uses: list[Use] = field(default_factory=list)


@dataclass
class FunctionFlow:
    function: ir.Operation
    execution_count: float = 0.0
    boundary_sites: list[int] = field(default_factory=list)
    """Of the arguments, then of the results."""
    sites: range = range(0)
    """Of the ops and junctions in the body."""
    flows: list[Flow] = field(default_factory=list)
    """The arguments come first."""
    calls: list[tuple[int, str]] = field(default_factory=list)
    """The step and the callee of each call that is not recursive."""


class DataFlow:
    """Nested modules are not included. A call of a raised function is one op, unless that function has calls too."""

    def __init__(self, module: ir.Operation, default_trip_count: int = DEFAULT_TRIP_COUNT) -> None:
        if default_trip_count < 1:
            raise TacError(f"the default trip count must be positive, not {default_trip_count}")
        self.sites = [Site(module), Site(module)]
        self.functions: dict[str, FunctionFlow] = {}
        """By symbol, each before its callees."""
        self.assumptions: list[tuple[ir.Location, str]] = []
        """Where `default_trip_count` was used."""
        self.default_trip_count = default_trip_count
        self._definitions = {name: op for name, op in get_functions_by_symbol(module).items() if has_body(op)}
        self._trip_counts = TripCountAnalysis(self._definitions.get)
        self._flows: dict[ir.Value, Flow] = {}
        self._junction_inputs: dict[tuple[int, int], int | None] = {}
        """By op address and operand index, the junction that is assigned; None for an invariant one."""
        self._live_through: list[list[Flow]] = []
        """For each enclosing op, the outer values that it uses."""
        self._visited: set[str] = set()
        self._step = 0
        for symbol in self._create_function_flows():
            self._visit_function(symbol)

    def _create_function_flows(self) -> list[str]:
        references = {
            symbol: [
                (op, callee)
                for op in get_nested_ops(function)
                if get_op_name(op) in _CALLERS
                for callee in get_referenced_symbols(op)
                if callee in self._definitions
            ]
            for symbol, function in self._definitions.items()
        }
        raised = {symbol for symbol, op in self._definitions.items() if INTERFACE_NAME.get(op) or DEVICE.get(op)}
        callees = {
            symbol: [callee for _, callee in pairs if callee not in raised or references[callee]]
            for symbol, pairs in references.items()
        }
        # A variant of a function that is called is no entry point, even if it is public.
        interfaces = {INTERFACE_NAME.get(op) for pairs in references.values() for op, _ in pairs} - {None}
        internal = {
            symbol for symbol, op in self._definitions.items() if is_private(op) or INTERFACE_NAME.get(op) in interfaces
        }
        roots = [symbol for symbol in self._definitions if symbol not in raised or symbol not in internal]
        roots.sort(key=internal.__contains__)
        order, recursive = _sort_callers_first(roots, callees)
        called = {callee for symbol in order for callee in callees[symbol] if callee != symbol}
        referenced = {callee for pairs in references.values() for op, callee in pairs if op.name != "func.call"}
        self._recursive = recursive
        for symbol in order:
            function = self._definitions[symbol]
            signature = function.attributes["function_type"].value
            indices = range(len(signature.inputs) + len(signature.results))
            is_entry = symbol not in internal or symbol not in called
            if is_entry or symbol in referenced:
                sites = [IO_SITE if is_entry else HOST_SITE] * len(indices)
            else:
                sites = [self._add_site(Site(function, junction_index=index)) for index in indices]
            self.functions[symbol] = FunctionFlow(function, float(is_entry), sites)
            if is_entry or symbol in referenced or symbol in recursive:
                self._trip_counts.constants.update(dict.fromkeys(get_entry_block(function).arguments))
        return order

    def _add_site(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def _assume_trip_count(self, location: ir.Location, subject: str) -> int:
        self.assumptions.append((location, subject))
        return self.default_trip_count

    def _visit_function(self, symbol: str) -> None:
        self._visited.add(symbol)
        self._function = current = self.functions[symbol]
        if symbol in self._recursive:
            current.execution_count *= self._assume_trip_count(current.function.location, f"the recursion in @{symbol}")
        first_site, self._step = len(self.sites), 0
        for argument, site in zip(get_entry_block(current.function).arguments, current.boundary_sites, strict=False):
            self._define_value(argument, site, current.execution_count)
        self._visit_region(current.function.regions[0], current.execution_count, None)
        current.sites = range(first_site, len(self.sites))

    def _define_value(self, value: ir.Value, site: int | None, count: float) -> None:
        flow = Flow(value, site, count, len(self._live_through), self._step, self._step)
        if (earlier := self._flows.setdefault(value, flow)) is not flow:  # A use came first, in a graph region.
            earlier.site, earlier.execution_count = site, count
        else:
            self._function.flows.append(flow)

    def _add_use(self, op: ir.Operation, index: int, value: ir.Value, site: int, count: float) -> None:
        if value not in self._flows:
            self._define_value(value, HOST_SITE, count)
        flow = self._flows[value]
        flow.uses.append(Use(op, index, site, count))
        flow.last_step = self._step
        if flow.region_depth < len(self._live_through):
            self._live_through[flow.region_depth].append(flow)

    def _visit_region(
        self, region: ir.Region, count: float, parent: int | None, junctions: dict[ir.Value, int] | None = None
    ) -> None:
        blocks = list(region)
        cyclic_indices = _find_cyclic_blocks(blocks) if len(blocks) > 1 else set()
        trip_count = self._assume_trip_count(region.owner.location, "a loop of branches") if cyclic_indices else 1
        for index, block in enumerate(blocks):
            block_count = min(count * (trip_count if index in cyclic_indices else 1), _MAX_COUNT)
            for argument in block.arguments:
                if argument not in self._flows or index:
                    self._define_value(argument, (junctions or {}).get(argument, parent or HOST_SITE), block_count)
            for op in get_block_ops(block):
                self._visit_op(op, block_count, parent)

    def _visit_op(self, op: ir.Operation, count: float, parent: int | None) -> None:
        self._step += 1
        name = op.name
        if name in CONSTANTS:
            for result in op.results:
                self._define_value(result, None, count)
        elif name == "func.return":
            sites = self._function.boundary_sites
            for index, value in enumerate(op.operands):
                self._add_use(op, index, value, sites[len(sites) - len(op.operands) + index], count)
        elif name in TERMINATORS:
            self._add_control_uses(op, parent or HOST_SITE, count)
            self._add_captured_uses(op, parent or HOST_SITE, count)
        elif name == "func.call" and (callee := self.functions.get(get_callee(op))):
            self._visit_call(op, callee, count, parent)
        elif has_placeable_regions(op):
            self._visit_control_flow(op, count, parent)
        else:
            site = self._add_site(Site(op, count, parent=parent))
            for index, value in enumerate(op.operands):
                self._add_use(op, index, value, site, count)
            self._add_captured_uses(op, site, count)
            for result in op.results:
                self._define_value(result, site, count)
            if len(self.functions) > 1 and get_op_name(op) in _CALLERS:
                self._count_references(op, count)

    def _add_captured_uses(self, op: ir.Operation, site: int, count: float) -> None:
        for inner in get_nested_ops(op) if len(op.regions) else ():
            for index, value in enumerate(inner.operands):
                if value in self._flows:
                    self._add_use(inner, index, value, site, count)

    def _add_control_uses(self, op: ir.Operation, default_site: int, count: float) -> None:
        address = get_address(op)
        for index, value in enumerate(op.operands):
            if (site := self._junction_inputs.get((address, index), default_site)) is not None:
                self._add_use(op, index, value, site, count)

    def _count_call(self, symbol: str, count: float) -> None:
        if symbol in self.functions and symbol not in self._visited:
            callee = self.functions[symbol]
            callee.execution_count = min(callee.execution_count + count, _MAX_COUNT)
            self._function.calls.append((self._step, symbol))

    def _count_references(self, op: ir.Operation, count: float) -> None:
        """For an op that runs functions which it names, as those of a .tflite file do."""
        name, symbols = get_op_name(op), list(get_referenced_symbols(op))
        factor = self._get_trip_count(op) if name in _LOOPS else 1 / max(len(symbols), 1)
        for symbol in symbols:
            self._count_call(symbol, count * (factor + (symbol == get_attribute(op, "cond_subgraph"))))

    def _visit_call(self, call: ir.Operation, callee: FunctionFlow, count: float, parent: int | None) -> None:
        self._add_site(Site(call, count, parent=parent))
        self._count_call(get_callee(call), count)
        constants, sites = self._trip_counts.constants, callee.boundary_sites
        for index, (value, argument) in enumerate(
            zip(call.operands, get_entry_block(callee.function).arguments, strict=True)
        ):
            self._add_use(call, index, value, sites[index], count)
            if constants.get(argument, 0) is not None:
                constant = self._trip_counts.evaluate_constant(value)
                constants[argument] = constant if constants.get(argument, constant) == constant else None
        self._step += 1  # The results do not exist until the callee's buffers are released.
        for result, site in zip(call.results, sites[len(call.operands) :], strict=True):
            self._define_value(result, site, count)

    def _get_trip_count(self, loop: ir.Operation) -> int:
        trip_count = self._trip_counts.compute_trip_count(loop)
        return self._assume_trip_count(loop.location, get_op_name(loop)) if trip_count is None else trip_count

    def _visit_control_flow(self, op: ir.Operation, count: float, parent: int | None) -> None:
        site, factors = self._add_site(Site(op, count, parent=parent)), _get_region_factors(op, self._get_trip_count)
        junction_sites: dict[ir.Value, int] = {}
        for index, junction in enumerate(get_junctions(op)):
            invariant, junction_site = junction.get_invariant_value(op), None
            if invariant is not None and invariant in self._flows:
                self._flows.update(dict.fromkeys(junction.outputs, self._flows[invariant]))
                constant = self._trip_counts.evaluate_constant(invariant)
                self._trip_counts.constants.update(dict.fromkeys(junction.outputs, constant))
            else:
                junction_site = self._add_site(Site(op, junction_index=index, parent=site))
                junction_sites.update(dict.fromkeys(junction.outputs, junction_site))
            for writer, operand_index in junction.inputs:
                self._junction_inputs[get_address(writer), operand_index] = junction_site
        self._add_control_uses(op, site, count)
        self._live_through.append([])
        for region, factor in zip(op.regions, factors, strict=True):
            self._visit_region(region, count * factor, site, junction_sites)
        for flow in self._live_through.pop():
            flow.last_step = self._step
        self._step += 1
        for result in op.results:
            if result not in self._flows:
                self._define_value(result, junction_sites.get(result, site), count)


def _get_region_factors(op: ir.Operation, get_trip_count: Callable[[ir.Operation], int]) -> list[float]:
    """How often each region of `op` runs when `op` does. Branches are taken equally often."""
    name, region_count = get_op_name(op), len(op.regions)
    if name in _LOOPS:
        trip_count = min(get_trip_count(op), _MAX_COUNT)
        return [trip_count + 1] * (region_count - 1) + [trip_count]
    return [1 / region_count if name in BRANCHES else 1] * region_count


@contextmanager
def use_default_trip_count(trip_count: int) -> Iterator[None]:
    """For `count_executions`, which devices call from `func_cost`."""
    token = _default_trip_count.set(trip_count)
    try:
        yield
    finally:
        _default_trip_count.reset(token)


def count_executions(owner: ir.Operation, count: float = 1.0) -> Iterator[tuple[ir.Operation, float]]:
    """The ops to place in `owner`, each with how often it runs when `owner` runs `count` times."""

    def get_trip_count(loop: ir.Operation) -> int:
        trip_count = TripCountAnalysis(partial(lookup_function, get_parent_module(loop))).compute_trip_count(loop)
        return _default_trip_count.get() if trip_count is None else trip_count

    for region, factor in zip(owner.regions, _get_region_factors(owner, get_trip_count), strict=True):
        for op in (op for block in region for op in get_block_ops(block)):
            if is_compute_op(op):
                yield op, count * factor
                if has_placeable_regions(op):
                    yield from count_executions(op, count * factor)


def _sort_callers_first(roots: Sequence[str], callees: dict[str, list[str]]) -> tuple[list[str], set[str]]:
    """The functions that `roots` lead to, in reverse postorder; and those at which a cycle of calls is entered."""
    finished: dict[str, None] = {}
    recursive: set[str] = set()
    stack: dict[str | None, Iterator[str]] = {None: iter(roots)}
    while stack:
        caller = next(reversed(stack))
        callee = next(stack[caller], None)
        if callee is None:
            stack.popitem()
            finished.update({} if caller is None else {caller: None})
        elif callee in stack:
            recursive.add(callee)
        elif callee not in finished:
            stack[callee] = iter(callees[callee])
    return list(reversed(finished)), recursive


def _find_cyclic_blocks(blocks: Sequence[ir.Block]) -> set[int]:
    import networkx  # Slow to import, and few regions have several blocks.

    indices = {block: index for index, block in enumerate(blocks)}
    terminators = [(index, ops[-1]) for block, index in indices.items() if (ops := get_block_ops(block))]
    graph = networkx.DiGraph([(index, indices[successor]) for index, op in terminators for successor in op.successors])
    components = networkx.strongly_connected_components(graph)
    return {index for nodes in components for index in nodes if len(nodes) > 1 or graph.has_edge(index, index)}
