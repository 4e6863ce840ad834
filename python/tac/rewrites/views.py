"""Views: compositions of reshapes and transposes in a normal form, and the cheapest ops that compute one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple

from tac.bindings import cache_ir, ir
from tac.ir.builder import VIEW_RANK
from tac.ir.constants import get_constant_ints
from tac.ir.matchers import RESHAPES, is_constant_operand
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import TensorType, shape_of, type_of
from tac.rewriter.limits import TargetLimits
from tac.rewriter.rule import MatchFailure, Rewriter, require

Shape = tuple[int, ...]
VIEW_OPS = (*RESHAPES, "tfl.transpose", "tfl.depth_to_space")
_BLOCK_SIZES = (2, 3, 4, 8)
_COST_PER_OP = 1 / 16
"""In dispatches. It breaks ties in favor of fewer ops."""
_MAX_CHAIN_LENGTH = 32


class Factor(NamedTuple):
    """One digit of a flat row-major index."""

    size: int
    stride: int


class View(NamedTuple):
    """A rearrangement of all elements of a source tensor into `shape`.

    `factors` enumerates the source's flat indices in the result's order, outermost first. No factor has size 1, and
    no two neighbors are contiguous.
    """

    shape: Shape
    factors: tuple[Factor, ...]

    @classmethod
    def from_factors(cls, shape: Iterable[int], factors: Iterable[Factor]) -> View:
        merged: list[Factor] = []
        for size, stride in factors:
            if merged and merged[-1].stride == size * stride:
                merged[-1] = Factor(merged[-1].size * size, stride)
            elif size != 1:
                merged.append(Factor(size, stride))
        return cls(tuple(shape), tuple(merged))

    @classmethod
    def from_shape(cls, shape: Shape) -> View:
        """A reshape to `shape`."""
        count = math.prod(shape)
        return cls(shape, (Factor(count, 1),) if count != 1 else ())

    @classmethod
    def from_permutation(cls, shape: Shape, permutation: Sequence[int]) -> View:
        """A transpose of a source that has `shape`."""
        axes = get_axis_factors(shape)
        return cls.from_factors((shape[axis] for axis in permutation), (axes[axis] for axis in permutation))

    @property
    def is_reshape(self) -> bool:
        return len(self.factors) <= 1

    def with_shape(self, shape: Shape) -> View:
        return View(shape, self.factors)

    def resolve_factor(self, factor: Factor) -> list[Factor]:
        """The source's factors that make up one factor of the result. Fails to match if a size is not divisible."""
        low, high, position = factor.stride, factor.stride * factor.size, 1
        parts = []
        for size, stride in reversed(self.factors):
            start, stop = max(low, position), min(high, position * size)
            if start < stop:
                if start % position or stop % start or position * size % stop:
                    raise MatchFailure("a reshape splits a transposed axis at an index that does not divide its size")
                parts.append(Factor(stop // start, stride * (start // position)))
            position *= size
        return parts[::-1]

    def compose(self, outer: View) -> View:
        """This view, followed by `outer`."""
        if self.is_reshape:
            return outer
        return View(outer.shape, self.factors) if outer.is_reshape else _compose_views(self, outer)

    def invert(self, source_shape: Shape) -> View:
        return View(source_shape, self.factors if self.is_reshape else _invert_factors(self))


@cache_ir
def _compose_views(inner: View, outer: View) -> View:
    return View.from_factors(outer.shape, [part for item in outer.factors for part in inner.resolve_factor(item)])


@cache_ir
def _invert_factors(view: View) -> tuple[Factor, ...]:
    return View.from_permutation(tuple(size for size, _ in view.factors), _sort_by_stride(view)).factors


class Step(NamedTuple):
    """One op of a chain: its result shape, and the permutation of a `transpose` or block size of a `depth_to_space`."""

    shape: Shape
    permutation: Shape = ()
    block_size: int = 0


BuiltSteps = dict[tuple[ir.Value, Step], ir.Value]


class Chain(NamedTuple):
    """Consecutive view ops, and their composition."""

    source: ir.Value
    view: View
    steps: tuple[Step, ...]


class CopyCosts(NamedTuple):
    """What the cost of a chain depends on, besides its shapes."""

    channel_alignment: int
    is_quantized: bool

    @classmethod
    def from_limits(cls, limits: TargetLimits, tensor: TensorType) -> CopyCosts:
        return cls(limits.channel_alignment, tensor.quantization is not None)

    @property
    def merged(self) -> CopyCosts:
        """The costs of `build_merged_view`."""
        return self._replace(is_quantized=False)


def get_axis_factors(shape: Sequence[int]) -> list[Factor]:
    return [Factor(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]


def split_factor(factor: Factor, extents: Sequence[Factor]) -> list[tuple[int, Factor]]:
    """The parts of `factor` in each of `extents`, with the index of that extent and a stride relative to it."""
    parts = []
    for group, (size, stride) in enumerate(extents):
        start, stop = max(factor.stride, stride), min(factor.stride * factor.size, stride * size)
        if start < stop:
            require(not (start % stride or stop % start or stride * size % stop), "an axis is split unevenly")
            parts.append((group, Factor(stop // start, start // stride)))
    return parts


def _sort_by_stride(view: View) -> list[int]:
    """The indices of the view's factors, in the source's order."""
    return sorted(range(len(view.factors)), key=lambda index: -view.factors[index].stride)


def match_step(op: ir.Operation) -> Step | None:
    """None unless `op` is a view op that copies the elements of a static, non-empty tensor of at most rank 4."""
    name = get_op_name(op)
    if name not in VIEW_OPS:
        return None
    source, result = type_of(op.operands[0]), type_of(op.result)
    if not source.elements or source.elements != result.elements or source[1:] != result[1:]:
        return None
    if max(source.rank, result.rank) > VIEW_RANK or (source.quantization and not source.quantization.is_per_tensor):
        return None
    if name == "tfl.transpose":
        order = get_constant_ints(op.operands[1])
        return Step(shape_of(op.result), tuple(axis % len(order) for axis in order)) if order else None
    return Step(shape_of(op.result), block_size=get_attribute(op, "block_size") if name not in RESHAPES else 0)


@cache_ir
def compute_step_view(shape: Shape, step: Step) -> View:
    if step.permutation:
        return View.from_permutation(shape, step.permutation)
    if step.block_size:
        split = (shape[0] * shape[1], shape[2], step.block_size, shape[3] // step.block_size)
        return View.from_permutation(split, (0, 2, 1, 3)).with_shape(step.shape)
    return View.from_shape(step.shape)


def start_chain(source: ir.Value) -> Chain:
    return Chain(source, View.from_shape(shape_of(source)), ())


def extend_chain(chain: Chain, op: ir.Operation) -> Chain | None:
    """`chain` followed by its user `op`, or None if that is not a view."""
    step = match_step(op)
    if step is None or len(chain.steps) == _MAX_CHAIN_LENGTH:
        return None
    try:
        return Chain(chain.source, chain.view.compose(compute_step_view(chain.view.shape, step)), (*chain.steps, step))
    except MatchFailure:
        return None


def match_chain(value: ir.Value) -> Chain:
    """The chain that ends at the static `value`. It has no steps if no view op produces `value`."""
    ops: list[ir.Operation] = []
    while len(ops) < _MAX_CHAIN_LENGTH and (op := get_producer(value)) is not None and match_step(op):
        ops.append(op)
        value = op.operands[0]
    chain = start_chain(value)
    for op in reversed(ops):
        chain = extend_chain(chain, op) or extend_chain(start_chain(op.operands[0]), op) or start_chain(op.result)
    return chain


def get_device_shape(shape: Shape) -> Shape:
    """The rank-4 shape that a device with channel padding stores: the first dimension is the batch at every rank."""
    return (*shape[:1], *(1,) * (VIEW_RANK - len(shape)), *shape[1:])


@cache_ir
def estimate_cost(shape: Shape, steps: tuple[Step, ...], costs: CopyCosts) -> float:
    """The dispatches of a chain, as a heuristic for choosing among equivalent forms. The optimizer has the last word.

    With channel padding, a reshape within one device shape is free, and consecutive ops that move whole groups of
    channels share a dispatch, unless each is followed by the rounding of a quantized result.
    """
    cost, is_mergeable, alignment = _COST_PER_OP * len(steps), False, costs.channel_alignment
    for step in steps:
        source, shape = shape, step.shape
        if step.block_size or step.permutation:
            moves_channel_groups = step.permutation[-1:] == (len(shape) - 1,) and alignment > 1
        elif alignment == 1 or (source := get_device_shape(source)) == (result := get_device_shape(shape)):
            continue
        else:
            moves_channel_groups = source[-1] % alignment == 0 and result[-1] % alignment == 0
        cost += not (is_mergeable and moves_channel_groups)
        is_mergeable = moves_channel_groups and not costs.is_quantized
    return cost


@cache_ir
def plan_view(shape: Shape, view: View, costs: CopyCosts) -> tuple[Step, ...]:
    """The cheapest chain for a view of a tensor of `shape`. Its transposes have at most rank 4."""

    def estimate_plan_cost(plan: tuple[Step, ...]) -> float:
        return estimate_cost(shape, plan, costs)

    best = min(_generate_plans(shape, view), key=estimate_plan_cost)
    if estimate_plan_cost(best) < 2:
        return best
    plans = [best]
    for step in _generate_channel_steps(shape, with_blocks=len(view.factors) > 3):
        with suppress(MatchFailure):
            remainder = compute_step_view(shape, step).invert(shape).compose(view)
            plans += [(step, *plan) for plan in _generate_plans(step.shape, remainder)]
    for step in _generate_channel_steps(view.shape, with_blocks=False):  # A swap is its own inverse.
        with suppress(MatchFailure):
            remainder = view.compose(compute_step_view(view.shape, step))
            plans += [(*plan, Step(view.shape, step.permutation)) for plan in _generate_plans(shape, remainder)]
    return min(plans, key=estimate_plan_cost)


def estimate_view_cost(shape: Shape, view: View, costs: CopyCosts) -> float:
    return estimate_cost(shape, plan_view(shape, view, costs), costs)


def _generate_channel_steps(shape: Shape, *, with_blocks: bool) -> Iterator[Step]:
    """The single ops that move the last axis. The rest of a view may then move only whole groups of channels."""
    for axis in range(len(shape) - 1) if len(shape) <= VIEW_RANK else ():
        swap = (*range(axis), len(shape) - 1, *range(axis + 1, len(shape) - 1), axis)
        if shape[axis] > 1:
            yield Step(tuple(shape[index] for index in swap), swap)
    for size in _BLOCK_SIZES if with_blocks and len(shape) == VIEW_RANK else ():
        if shape[3] % size**2 == 0:
            yield Step((shape[0], shape[1] * size, shape[2] * size, shape[3] // size**2), block_size=size)


def _plan_reshape(source: Shape, result: Shape) -> tuple[Step, ...]:
    return () if source == result else (Step(result),)


def _generate_plans(shape: Shape, view: View) -> Iterator[tuple[Step, ...]]:
    if view.is_reshape:
        yield _plan_reshape(shape, view.shape)
        return
    source_order = _sort_by_stride(view)
    sizes = tuple(view.factors[index].size for index in source_order)
    if len(sizes) > VIEW_RANK:
        yield _plan_partial_transposes(shape, view, source_order)
        return
    operand_shapes = [shape, get_device_shape(shape), (1,) * (VIEW_RANK - len(sizes)) + sizes]
    for result in (view.shape, get_device_shape(view.shape)):
        operand_shapes += [tuple(order) for order in permutations(result)] if len(result) <= VIEW_RANK else []
    for operand in dict.fromkeys(operand_shapes):
        for permutation in _find_permutations(operand, view.factors) if len(operand) <= VIEW_RANK else ():
            step = Step(tuple(operand[axis] for axis in permutation), permutation)
            yield (*_plan_reshape(shape, operand), step, *_plan_reshape(step.shape, view.shape))


def _find_permutations(shape: Shape, factors: Sequence[Factor]) -> Iterator[Shape]:
    """The transposes of `shape` that enumerate `factors`. They differ in the position of dimensions of 1."""
    axes = get_axis_factors(shape)
    order = [
        axis
        for size, stride in factors
        for axis, item in enumerate(axes)
        if item.size > 1 and stride <= item.stride < size * stride
    ]
    if View.from_permutation(shape, order).factors == tuple(factors):
        for permutation in permutations(range(len(shape))):
            if [axis for axis in permutation if shape[axis] > 1] == order:
                yield permutation


def _plan_partial_transposes(shape: Shape, view: View, source_order: Sequence[int]) -> tuple[Step, ...]:
    sizes = [view.factors[index].size for index in source_order]
    steps: list[Step] = []
    for operand, permutation in split_transpose(sizes, [source_order.index(index) for index in range(len(sizes))]):
        steps += [*_plan_reshape(shape, operand), Step(tuple(operand[axis] for axis in permutation), permutation)]
        shape = steps[-1].shape
    return (*steps, *_plan_reshape(shape, view.shape))


def split_transpose(shape: Sequence[int], order: Sequence[int]) -> Iterator[tuple[Shape, Shape]]:
    """The operand shapes and permutations of rank-4 transposes that, between reshapes, equal one of any rank."""
    target_order = [axis for axis in order if shape[axis] != 1]
    current_order = sorted(target_order)
    while current_order != target_order:
        runs = _split_into_runs(current_order, target_order)
        if len(runs) <= VIEW_RANK:
            blocks, step = sorted(runs, key=lambda run: current_order.index(run[0])), runs
        else:  # Move the first run that is out of order to the end of the sorted prefix.
            prefix_length = len(runs[0]) if runs[0][0] == current_order[0] else 0
            run = runs[1] if prefix_length else runs[0]
            start = current_order.index(run[0])
            blocks = [
                current_order[:prefix_length],
                current_order[prefix_length:start],
                run,
                current_order[start + len(run) :],
            ]
            step = [blocks[0], run, blocks[1], blocks[3]]
        sizes, padding = [math.prod(shape[axis] for axis in block) for block in blocks], VIEW_RANK - len(blocks)
        permutation = [
            padding + next(n for n, block in enumerate(blocks) if block is permuted_block) for permuted_block in step
        ]
        yield (*[1] * padding, *sizes), (*range(padding), *permutation)
        current_order = [axis for block in step for axis in block]


def _split_into_runs(current_order: Sequence[int], target_order: Sequence[int]) -> list[list[int]]:
    """`target_order`, split into the runs of axes that are consecutive in `current_order`."""
    runs: list[list[int]] = []
    for axis in target_order:
        if runs and current_order.index(axis) == current_order.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _build_step(build: Rewriter, value: ir.Value, step: Step) -> ir.Value:
    if step.block_size:
        return build.op("depth_to_space", [value], type_of(value).with_shape(step.shape), block_size=step.block_size)
    return build.transpose(value, step.permutation) if step.permutation else build.reshape(value, step.shape)


def build_view(build: Rewriter, value: ir.Value, view: View, built: BuiltSteps | None = None) -> ir.Value:
    """A view of a constant is folded. Calls with the same `built` share their common ops."""
    if view.is_reshape or not is_constant_operand(value):
        built = {} if built is None else built
        for step in plan_view(shape_of(value), view, CopyCosts.from_limits(build.limits, type_of(value))):
            if (value, step) not in built:
                built[value, step] = _build_step(build, value, step)
            value = built[value, step]
        return value
    source_order = _sort_by_stride(view)
    split = build.reshape(value, [view.factors[index].size for index in source_order])
    permutation = [source_order.index(index) for index in range(len(source_order))]
    return build.reshape(build.transpose(split, permutation), view.shape)


def build_merged_view(build: Rewriter, value: ir.Value, view: View) -> ir.Value:
    """Like `build_view`, but a quantized tensor is dequantized if the steps then merge into fewer dispatches."""
    tensor, shape = type_of(value), shape_of(value)
    costs = CopyCosts.from_limits(build.limits, tensor)
    if estimate_view_cost(shape, view, costs) - estimate_view_cost(shape, view, costs.merged) < 0.5:
        return build_view(build, value, view)
    return build.quantize(build_view(build, build.dequantize(value), view), tensor)
