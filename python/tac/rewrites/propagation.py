"""Layout propagation: computing a region of ops in the layout of its neighbors, so that views cancel at its border."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from tac.analysis.normalization import match_fused_normalization
from tac.bindings import cache_ir, get_address, ir
from tac.ir.dialects import CONSTANTS
from tac.ir.matchers import is_constant_operand
from tac.ir.ops import get_op_name, get_producer
from tac.ir.types import shape_of, type_of
from tac.rewriter.limits import TargetLimits
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, rule
from tac.rewrites.layout_ops import (
    LAYOUT_OPS,
    Layout,
    LayoutOp,
    build_in_layout,
    derive_layout,
    derive_normalization_layout,
    match_layout_op,
)
from tac.rewrites.views import (
    VIEW_OPS,
    BuiltSteps,
    Chain,
    CopyCosts,
    Shape,
    Step,
    View,
    build_view,
    estimate_cost,
    extend_chain,
    match_chain,
    plan_view,
    start_chain,
)

_MAX_REGION_SIZE = 160
_MAX_OPS_WITHOUT_GAIN = 24
_MAX_USE_COUNT = 32
"""These three limits bound the work for one root op."""


class _Edge(NamedTuple):
    """A use of a source value, through a chain of view ops."""

    chain: Chain
    end: ir.Value
    user: LayoutOp | None
    """None if the user computes in only one layout."""
    operand_index: int


class _Dataflow:
    """The block as layout ops that are joined by views. It is discovered on demand."""

    def __init__(self) -> None:
        self._layout_ops: dict[int, LayoutOp | None] = {}
        self._producers: dict[ir.Value, LayoutOp | None] = {}
        self._edges: dict[ir.Value, list[_Edge]] = {}
        self._operand_chains: dict[LayoutOp, dict[int, Chain]] = {}

    def get_layout_op(self, op: ir.Operation | None) -> LayoutOp | None:
        if op is None:
            return None
        if (address := get_address(op)) not in self._layout_ops:
            match = self._layout_ops[address] = match_layout_op(op)
            self._layout_ops.update(dict.fromkeys(map(get_address, match.ops if match else ()), match))
        return self._layout_ops[address]

    def get_producer(self, value: ir.Value) -> LayoutOp | None:
        if value not in self._producers:
            self._producers[value] = self.get_layout_op(get_producer(value))
        return self._producers[value]

    def get_operand_chains(self, op: LayoutOp) -> dict[int, Chain]:
        """By index, for the operands that are not constant."""
        if op not in self._operand_chains:
            operands = enumerate(op.operands)
            self._operand_chains[op] = {
                i: match_chain(value) for i, value in operands if not is_constant_operand(value)
            }
        return self._operand_chains[op]

    def get_edges(self, source: ir.Value) -> list[_Edge]:
        if source not in self._edges:
            self._edges[source] = list(islice(self._find_edges(start_chain(source), source), _MAX_USE_COUNT + 1))
        require(len(self._edges[source]) <= _MAX_USE_COUNT, f"a value has more than {_MAX_USE_COUNT} uses")
        return self._edges[source]

    def _find_edges(self, chain: Chain, end: ir.Value) -> Iterator[_Edge]:
        for use in end.uses:
            op = use.owner.operation
            if use.operand_number == 0 and (longer := extend_chain(chain, op)):
                yield from self._find_edges(longer, op.result)
            elif (user := self.get_layout_op(op)) and (indices := user.find_operand_indices(use)):
                yield _Edge(chain, end, user, indices[0])
            else:
                yield _Edge(chain, end, None, 0)


class _Region:
    """Ops with the layouts that they are to compute in, and the estimated cost of the views that this saves."""

    def __init__(self, dataflow: _Dataflow, limits: TargetLimits) -> None:
        self.layouts: dict[LayoutOp, Layout] = {}
        self.gain = 0.0
        self._dataflow = dataflow
        self._limits = limits

    def grow(self, root: LayoutOp, index: int, view: View) -> None:
        """Add ops breadth first, from the view of one tensor of `root`. The most profitable prefix is kept."""
        pending, gain, best_size = deque([(root, index, view)]), 0.0, 0
        costs: dict[ir.Value, float] = {}
        while pending and len(self.layouts) < min(best_size + _MAX_OPS_WITHOUT_GAIN, _MAX_REGION_SIZE):
            op, index, view = pending.popleft()
            if op in self.layouts or (choice := self._choose_layout(op, index, view)) is None:
                continue
            layout, preferred_views = choice
            chains = {**self._dataflow.get_operand_chains(op), -1: start_chain(op.result)}
            sources = dict.fromkeys(chain.source for chain in chains.values())
            try:
                before = sum(costs[item] if item in costs else self._estimate_cost(item) for item in sources)
                self.layouts[op] = layout
                after = {source: self._estimate_cost(source) for source in sources}
            except MatchFailure:
                self.layouts.pop(op, None)
                continue
            costs |= after
            gain += before - sum(after.values())
            if gain > self.gain:
                self.gain, best_size = gain, len(self.layouts)
            for index, chain in chains.items():
                with suppress(MatchFailure):
                    pending += self._find_neighbors(chain.source, chain.view.compose(preferred_views[index]))
        self.layouts = dict(islice(self.layouts.items(), best_size))

    def _choose_layout(self, op: LayoutOp, index: int, view: View) -> tuple[Layout, tuple[View, ...]] | None:
        """A layout that differs from the present one, and the views to propagate to the op's neighbors."""
        if len(view.shape) > self._limits.max_rank:
            return None
        if layout := derive_layout(op.signature, index, view):
            tensors = zip((*op.operands, op.result), layout.views, strict=True)
            is_changed = any(
                item != View.from_shape(shape_of(value)) and not (item.is_reshape and is_constant_operand(value))
                for value, item in tensors
            )
            return (layout, layout.views) if is_changed else None
        if op.is_normalization and not view.is_reshape and (layout := derive_normalization_layout(op.signature, view)):
            return layout, (view, view)
        return None

    def _find_neighbors(self, source: ir.Value, view: View) -> Iterator[tuple[LayoutOp, int, View]]:
        """The producer and users of `source`, each with the view that it needs to exchange `view` of `source`."""
        if producer := self._dataflow.get_producer(source):
            yield producer, -1, view
        for edge in self._dataflow.get_edges(source):
            if edge.user and edge.user not in self.layouts:
                yield edge.user, edge.operand_index, edge.chain.view.invert(shape_of(source)).compose(view)

    def _get_producer_layout(self, source: ir.Value) -> tuple[LayoutOp | None, Layout | None]:
        producer = self._dataflow.get_producer(source)
        return producer, self.layouts.get(producer) if producer else None

    def _estimate_cost(self, source: ir.Value) -> float:
        """Of all views of `source`, including the reshapes that are implicit in its producer and users."""
        tensor, (producer, layout) = type_of(source), self._get_producer_layout(source)
        costs, shape = CopyCosts.from_limits(self._limits, tensor), tensor.shape or ()
        restored, implicit_cost = _get_restoring_view(shape, layout), 0.0
        if layout:
            shape = layout.views[-1].shape
        elif producer and producer.signature.shapes[-1] != shape:
            implicit_cost = estimate_cost(producer.signature.shapes[-1], (Step(shape),), costs)
        chains = []
        for (_, view, steps), _, user, index in self._dataflow.get_edges(source):
            if user in self.layouts:
                steps = plan_view(shape, restored.compose(view).compose(self.layouts[user].views[index]), costs)
            else:
                steps = plan_view(shape, restored.compose(view), costs) if layout else steps
                if user and user.signature.shapes[index] != view.shape:
                    steps += (Step(user.signature.shapes[index]),)
            chains += [steps] if steps else []
        return implicit_cost + (_estimate_shared_cost(shape, tuple(chains), costs) if chains else 0)

    def build(self, build: Rewriter, root: ir.Value) -> ir.Value:
        """Replace each value that the region passes to other ops. Returns the replacement of `root`."""
        results: dict[LayoutOp, ir.Value] = {}
        built: BuiltSteps = {}

        def get_view(source: ir.Value, view: View) -> ir.Value:
            producer, layout = self._get_producer_layout(source)
            value = get_result(producer, layout) if producer and layout else source
            return build_view(build, value, _get_restoring_view(shape_of(source), layout).compose(view), built)

        def get_result(op: LayoutOp, layout: Layout) -> ir.Value:
            if op not in results:
                chains = self._dataflow.get_operand_chains(op)
                operands = [
                    get_view(chains[index].source, chains[index].view.compose(view))
                    if index in chains
                    else _build_constant_view(build, op, value, view)
                    for index, (value, view) in enumerate(zip(op.operands, layout.views, strict=False))
                ]
                results[op] = build_in_layout(build, op, layout, operands)
            return results[op]

        for op in self.layouts:
            for chain, end, user, _ in self._dataflow.get_edges(op.result):
                if user not in self.layouts and end != root:
                    build.replace(end, get_view(op.result, chain.view))
        return get_view(root, View.from_shape(shape_of(root)))


def _get_restoring_view(shape: Shape, layout: Layout | None) -> View:
    """From the result of an op in `layout` to its original result, which has `shape`."""
    return layout.views[-1].invert(shape) if layout else View.from_shape(shape)


@cache_ir
def _estimate_shared_cost(shape: Shape, chains: tuple[tuple[Step, ...], ...], costs: CopyCosts) -> float:
    """Chains on one source share the ops of their common prefixes."""
    prefixes = {steps[: length + 1] for steps in chains for length in range(len(steps))}
    return sum(estimate_cost(shape, steps, costs) - estimate_cost(shape, steps[:-1], costs) for steps in prefixes)


def _build_constant_view(build: Rewriter, op: LayoutOp, constant: ir.Value, view: View) -> ir.Value:
    """A scalar or a vector along the last axis is broadcast from rank 1, which is the form that devices fuse."""
    tensor = type_of(constant)
    is_broadcast = get_op_name(op.ops[0]) != "tfl.concatenation" and not all(map(is_constant_operand, op.operands))
    if is_broadcast and view.shape[-1:] == (tensor.elements,):
        view = view.with_shape(view.shape[-1:] if tensor.rank else ())
    if not view.is_reshape:
        build.reserve_copy(constant)
    return build_view(build, constant, view)


def _find_seeds(dataflow: _Dataflow, op: LayoutOp, costs: CopyCosts) -> Iterator[tuple[int, View]]:
    """The views of the tensors of `op` that would save the dispatch of an adjacent chain or implicit reshape."""
    shapes = op.signature.shapes
    for index, (source, view, steps) in dataflow.get_operand_chains(op).items():
        if estimate_cost(shape_of(source), (*steps, Step(shapes[index])), costs) >= 1:
            inverse = view.invert(shape_of(source))
            yield index, inverse
            if not inverse.is_reshape:  # Only the transposes cancel, for an op that cannot split its axes.
                sizes = tuple(size for size, _ in inverse.factors)
                yield index, inverse.with_shape((1,) * (len(shapes[index]) - len(sizes)) + sizes)
    own_step = Step(shape_of(op.result))
    for (_, view, steps), _, user, index in dataflow.get_edges(op.result):
        shape = user.signature.shapes[index] if user else view.shape
        if estimate_cost(shapes[-1], (own_step, *steps, Step(shape)), costs) >= 1:
            yield -1, view.with_shape(shape)
    if estimate_cost(shapes[-1], (own_step,), costs) >= 1:
        yield 0, View.from_shape(shapes[0])


def _is_next_to_view(op: ir.Operation) -> bool:
    """A quick filter for the ops that can have seeds. An op that changes the rank holds an implicit reshape."""
    result, operands = op.results[0], list(op.operands)
    if any(use.owner.name in VIEW_OPS for use in islice(result.uses, _MAX_USE_COUNT)):
        return True
    rank = type_of(result).rank
    for value in operands[:3]:
        name = "" if (producer := get_producer(value)) is None else producer.name
        if name in VIEW_OPS or (name not in CONSTANTS and type_of(value).rank != rank):
            return True
        if name == "tfl.rsqrt" and (normalization := match_fused_normalization(op)):
            source = get_producer(normalization.mean.operands[0])
            return source is not None and source.name in VIEW_OPS
    return False


@rule(*LAYOUT_OPS)
def propagate_layout(op: ir.Operation, build: Rewriter) -> Replacement:
    """A region of elementwise, row-wise, reducing and slicing ops changes layout, to cancel the views around it."""
    require(_is_next_to_view(op), "no operand or user is a reshape or a transpose")
    dataflow = _Dataflow()
    root = dataflow.get_layout_op(op)
    if root is None or root.result != op.result:
        raise MatchFailure("a shape is dynamic, a parameter is not constant, or the op is inside a fused normalization")
    regions = []
    for index, view in dict.fromkeys(
        _find_seeds(dataflow, root, CopyCosts.from_limits(build.limits, type_of(op.result)))
    ):
        regions.append(_Region(dataflow, build.limits))
        regions[-1].grow(root, index, view)
    best = max(regions, key=lambda region: region.gain, default=None)
    if best is None or not best.layouts:
        raise MatchFailure("no other layout of the surrounding ops needs fewer reshapes and transposes")
    return best.build(build, op.result)
