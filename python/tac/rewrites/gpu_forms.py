"""Forms for GPU delegates that lay tensors out batch first, and that read constants only in some positions."""

from __future__ import annotations

import math

import numpy as np

from tac.bindings import ir
from tac.ir.builder import COMPARISONS, get_dequantized_constant, get_op_attributes
from tac.ir.constants import get_constant_array, is_dense_constant
from tac.ir.gpu_layout import GPU_RANK, get_gpu_shape, is_aligned_constant, is_aligned_operand
from tac.ir.matchers import get_reduced_axes, is_constant_operand
from tac.ir.ops import get_attribute, get_op_name, get_users, has_side_effects
from tac.ir.types import result_types, shape_of, type_of
from tac.rewriter.rule import (
    MatchFailure,
    Replacement,
    Rewriter,
    require,
    require_constant_ints,
    require_static,
    require_static_shape,
    rule,
)
from tac.rewrites.broadcasting import BINARY, UNARY, build_on_merged_axes
from tac.rewrites.gathering import gather_nd_to_gather
from tac.rewrites.indices import build_index_table
from tac.rewrites.operands import require_inferable_shape
from tac.tflite.versions import VERSION_ATTRIBUTE, get_op_version

_CLASSIC_VERSION_LIMITS = {"add": 2, "concatenation": 2, "gather": 1, "mul": 3, "slice": 2, "transpose": 4}
"""For ops whose next version the CPU kernels run in the same way, back to TFLite 2.5."""


def _needs_unit_batch(op: ir.Operation) -> bool:
    rank = type_of(op.result).rank
    for value in op.operands:
        shape = shape_of(value)
        if is_constant_operand(value):
            if not is_aligned_constant(shape, rank) or (len(shape) == GPU_RANK and shape[0] != 1):
                return True
        elif not shape or not is_aligned_operand(shape, rank):
            return True
    return False


@rule(*UNARY, *BINARY, "select_v2")
def elementwise_in_one_batch(op: ir.Operation, build: Rewriter) -> Replacement:
    """An elementwise op on scalars, or with a constant that varies along the batch, gets rank 4 and a batch of 1."""
    require(_needs_unit_batch(op), "no operand is a non-constant scalar, or is broadcast along another GPU axis")
    require(not all(map(is_constant_operand, op.operands)), "all operands are constants")
    if 0 < type_of(op.result).rank < GPU_RANK:
        shape = require_inferable_shape(op.result, "the result")
        require(all(type_of(value).shape is not None for value in op.operands), "an operand is unranked")
        operands = [
            value if is_constant_operand(value) and not shape_of(value) else build.with_rank(value, GPU_RANK)
            for value in op.operands
        ]
        result = type_of(op.result).with_shape((1,) * (GPU_RANK - len(shape)) + shape)
        return build.reshape(build.like(op, operands, result), shape)
    return build_on_merged_axes(op, build, GPU_RANK - 1, GPU_RANK)


@rule("add")
def add_without_broadcast_of_first(op: ir.Operation, build: Rewriter) -> Replacement:
    """An `add` whose first input is broadcast swaps its operands, or else becomes the `sub` of a negation."""
    left, right = op.operands
    result = type_of(op.result)
    runtime_shapes = [type_of(value).shape for value in op.operands if not is_constant_operand(value)]
    require(set(runtime_shapes) - {result.shape}, "no non-constant operand is broadcast")
    if result.shape in runtime_shapes:
        return build.like(op, [right, left], result)
    require(result.element == "f32", f"the result is {result.element}, not f32")
    left, right = (right, left) if is_constant_operand(left) else (left, right)
    array = get_constant_array(right)
    negated = build.unary("neg", right) if array is None else build.constant(np.asarray(-array))
    return build.op("sub", [left, negated], result, **get_op_attributes(op))


@rule("mul")
def tile_outer_product(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `mul` that broadcasts both of its operands tiles one that is not constant."""
    operands, shape = list(op.operands), require_static_shape(op.result)
    require_static(*operands)
    require(shape not in map(shape_of, operands), "an operand has the result's shape")
    index = int(is_constant_operand(operands[0]))
    operands[index] = build.broadcast(operands[index], shape)
    return build.like(op, operands, type_of(op.result))


@rule("concatenation")
def concat_constants_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `concatenation` with a constant operand runs at rank 4, between reshapes that keep the GPU's layout."""
    require(any(map(is_constant_operand, op.operands)), "no operand is a constant")
    shape = require_inferable_shape(op.result, "the result")
    require(0 < len(shape) < GPU_RANK, f"the result has rank {len(shape)}; expected 1 to 3")
    operands = [
        build.reshape(value, get_gpu_shape(require_inferable_shape(value, "an operand"))) for value in op.operands
    ]
    axis = get_attribute(op, "axis") % len(shape)
    result = type_of(op.result).with_shape(get_gpu_shape(shape))
    return build.reshape(build.like(op, operands, result, axis=axis and axis + GPU_RANK - len(shape)), shape)


@rule("select_v2")
def select_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `select_v2` below rank 4 runs at rank 4, between reshapes that keep the GPU's layout."""
    shape = require_static_shape(op.result)
    require_static(*op.operands)
    require(len(shape) < GPU_RANK, f"the result has rank {len(shape)}; expected less than 4")

    def build_view(value: ir.Value) -> ir.Value:
        if is_constant_operand(value) and type_of(value).elements == 1 and value != op.operands[0]:
            return build.reshape(value, ())
        return build.reshape(value, get_gpu_shape((1,) * (len(shape) - type_of(value).rank) + shape_of(value)))

    result = type_of(op.result).with_shape(get_gpu_shape(shape))
    return build.reshape(build.like(op, list(map(build_view, op.operands)), result), shape)


def _build_non_constant_zero(build: Rewriter, source: ir.Value) -> ir.Value:
    """An f32 zero of shape [1,1,1,1] that is computed from `source`. No value, NaN included, is below -inf."""
    require(type_of(source).element == "f32", f"the non-constant operand is {type_of(source).element}, not f32")
    require(type_of(source).rank <= GPU_RANK, f"the non-constant operand has rank {type_of(source).rank}")
    image = build.reshape(source, get_gpu_shape(require_static_shape(source)))
    return build.cast(build.binary("less", build.slice(image, [0] * GPU_RANK, [1] * GPU_RANK), -math.inf), "f32")


@rule("select", "select_v2")
def compute_constant_condition(op: ir.Operation, build: Rewriter) -> Replacement:
    """The constant condition `c` of a rank-4 select becomes `bool(float(c) - 0)`, with 0 computed from a branch."""
    condition, *branches = op.operands
    array = get_constant_array(condition)
    if array is None:
        raise MatchFailure("operand 0 (the condition) is not constant")
    require(type_of(op.result).rank == GPU_RANK, f"the result has rank {type_of(op.result).rank}, not 4")
    require(get_op_name(op) == "tfl.select_v2" or array.ndim != 1, "the condition indexes the first axis")
    source = next((value for value in branches if not is_constant_operand(value)), None)
    if source is None:
        raise MatchFailure("both branches are constants")
    array = array.reshape((1,) * (GPU_RANK - array.ndim) + array.shape)
    for axis in range(GPU_RANK - 1):  # Converters expand masks over batches and heads.
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    require(array.shape[0] == 1, f"the condition of shape {list(array.shape)} varies along the batch")
    build.spend(4 * array.size - type_of(condition).size_bytes)
    zero = _build_non_constant_zero(build, source)
    return build.select(
        build.cast(build.binary("sub", build.constant(array.astype(np.float32)), zero), "i1"), *branches
    )


@rule("batch_matmul")
def compute_constant_matrices(op: ir.Operation, build: Rewriter) -> Replacement:
    """A constant operand `c` of an f32 `batch_matmul` becomes `c - 0`, where the 0 is computed from the other one."""
    operands = list(op.operands)
    is_constant = list(map(is_constant_operand, operands))
    require(sum(is_constant) == 1, f"{sum(is_constant)} operands are constants; expected 1")
    index = is_constant.index(True)
    constant, shape = operands[index], shape_of(operands[index])
    require(type_of(constant).element == "f32", f"operand {index} is {type_of(constant).element}, not f32")
    require(index == 0 or math.prod(shape[:-2]) > 1, "operand 1 is a single matrix")
    zero = _build_non_constant_zero(build, operands[1 - index])
    operands[index] = build.reshape(build.binary("sub", build.reshape(constant, (1, -1, *shape[-2:])), zero), shape)
    return build.like(op, operands, type_of(op.result))


@rule("dequantize")
def dequantize_at_rank_4(op: ir.Operation, build: Rewriter) -> Replacement:
    """`dequantize` of a quantized constant runs at rank 4, before a `reshape` that keeps the GPU's layout."""
    stored, shape = get_dequantized_constant(op.result), shape_of(op.result)
    if stored is None or not type_of(stored).quantization:
        raise MatchFailure("operand 0 is not a quantized constant")
    require(len(shape) < GPU_RANK, f"operand 0 has rank {len(shape)}; expected less than 4")
    image = build.like(
        op, [build.reshape(stored, get_gpu_shape(shape))], type_of(op.result).with_shape(get_gpu_shape(shape))
    )
    return build.op("reshape", [image, build.ints(shape)], type_of(op.result))


@rule("mean", "sum", "reduce_max", "reduce_min", "reduce_prod")
def keep_reduced_axes(op: ir.Operation, build: Rewriter) -> Replacement:
    """A reduction that drops its axes keeps them, and a `reshape` follows."""
    require(not get_attribute(op, "keep_dims"), "keep_dims is true already")
    shape, axes = require_inferable_shape(op.result, "the result"), get_reduced_axes(op)
    if axes is None:
        raise MatchFailure("operand 0 is a scalar or unranked, or the axes are not constant")
    kept_shape = [1 if axis in axes else size for axis, size in enumerate(shape_of(op.operands[0]))]
    return build.reshape(
        build.like(op, list(op.operands), type_of(op.result).with_shape(kept_shape), keep_dims=True), shape
    )


@rule("reshape", operand_producers={0: COMPARISONS})
def reshape_before_comparison(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `reshape` of a comparison with a scalar constant moves in front of it, so that no booleans are moved."""
    comparison = op.operands[0].owner.operation
    value, bound = comparison.operands
    require(is_dense_constant(bound) and type_of(bound).elements == 1, "the comparison is not with a scalar constant")
    require(type_of(value).element == "f32", f"the comparison is of {type_of(value).element}, not f32")
    shape = require_static_shape(op.result)
    return build.like(comparison, [build.reshape(value, shape), build.reshape(bound, ())], type_of(op.result))


@rule("reshape", operand_producers={0: ("logical_and",)})
def reshape_before_conjunction(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `reshape` that only adds or drops dimensions of 1 moves in front of a `logical_and`."""
    conjunction = op.operands[0].owner.operation
    old_shape, shape = require_static_shape(op.operands[0]), require_static_shape(op.result)
    old_axes, axes = ([axis for axis, size in enumerate(item) if size != 1] for item in (old_shape, shape))
    require(
        [old_shape[axis] for axis in old_axes] == [shape[axis] for axis in axes],
        f"the reshape from {list(old_shape)} to {list(shape)} splits or merges axes",
    )
    operands = []
    for value in conjunction.operands:
        aligned = (1,) * (len(old_shape) - type_of(value).rank) + require_static_shape(value)
        sizes = {axis: aligned[old_axis] for old_axis, axis in zip(old_axes, axes, strict=True)}
        operands.append(build.reshape(value, [sizes.get(axis, 1) for axis in range(len(shape))]))
    return build.like(conjunction, operands, type_of(op.result))


@rule(*COMPARISONS)
def route_comparison_through_float(op: ir.Operation, build: Rewriter) -> Replacement:
    """A comparison of floats that several selects read, or a `logical_and`, gets one user: a `cast` to f32 and back."""
    users = list(map(get_op_name, get_users(op.result)))
    require(type_of(op.operands[0]).element == "f32", f"operand 0 is {type_of(op.operands[0]).element}, not f32")
    require(
        set(users) <= {"tfl.logical_and", "tfl.select", "tfl.select_v2"}
        and (users[1:] or users == ["tfl.logical_and"]),
        "the result has a single select as its user, or a user that is neither a select nor a logical_and",
    )
    return build.cast(build.cast(build.like(op, list(op.operands), type_of(op.result)), "f32"), "i1")


@rule("reverse_v2")
def reverse_to_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`reverse_v2` becomes a `gather` with constant indices on each axis that it reverses."""
    value = op.operands[0]
    shape = require_static_shape(value)
    require(shape, "operand 0 is a scalar")
    for axis in require_constant_ints(op.operands[1], "operand 1 (the axes)"):
        value = build.gather(value, build_index_table(build, np.arange(shape[axis])[::-1]), axis % len(shape))
    return value


@rule("gather_nd")
def constant_gather_nd_to_gather(op: ir.Operation, build: Rewriter) -> Replacement:
    """`gather_nd_to_gather` for constant indices only, which need no integer arithmetic at run time."""
    require(is_dense_constant(op.operands[1]), "operand 1 (the indices) is not constant")
    return gather_nd_to_gather.function(op, build)


@rule("relu_0_to_1")
def relu_0_to_1_to_minimum(op: ir.Operation, build: Rewriter) -> Replacement:
    """`relu_0_to_1` on f32 becomes `minimum(1, relu(x))`."""
    value = op.operands[0]
    require(type_of(value).element == "f32", f"operand 0 is {type_of(value).element}, not f32")
    return build.op("minimum", [build.full((), 1, type_of(value)), build.unary("relu", value)], type_of(op.result))


@rule(*_CLASSIC_VERSION_LIMITS)
def exceed_classic_version(op: ir.Operation, build: Rewriter) -> Replacement:
    """The op gets the lowest version that the classic GPU delegate rejects. ML Drift still accepts it."""
    name = get_op_name(op).removeprefix("tfl.")
    version = _CLASSIC_VERSION_LIMITS[name] + 1
    require(get_op_version(op) < version, f"the op has version {get_op_version(op)} already")
    attributes = get_op_attributes(op) | {VERSION_ATTRIBUTE: version}
    return build.op(name, list(op.operands), type_of(op.result), **attributes)


@rule("reshape")
def hide_scalar_reshape(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `reshape` to or from rank 0 becomes `squeeze` or `expand_dims`, which no GPU delegate selects."""
    value, result = op.operands[0], type_of(op.result)
    require_static(value, op.result)
    require((shape_of(value) == ()) != (result.shape == ()), "neither or both of operand 0 and the result have rank 0")
    if result.shape == ():
        return build.op("squeeze", [value], result)
    vector = build.op("expand_dims", [value, build.ints(0)], result.with_shape([1]))
    return build.reshape(vector, shape_of(op.result))


def _build_classic_barrier(build: Rewriter, value: ir.Value) -> ir.Value:
    """A copy of `value`, by an op whose version only the classic delegate rejects."""
    tensor, shape = type_of(value), require_static_shape(value)
    if shape:
        version = {VERSION_ATTRIBUTE: _CLASSIC_VERSION_LIMITS["slice"] + 1}
        return build.op("slice", [value, build.ints([0] * len(shape)), build.ints(shape)], tensor, **version)
    require(tensor.element == "f32", f"a scalar has type {tensor.element}, not f32")
    version = {VERSION_ATTRIBUTE: _CLASSIC_VERSION_LIMITS["mul"] + 1}
    return build.op("mul", [value, build.full((), 1, tensor)], tensor, fused_activation_function="NONE", **version)


@rule("*")
def isolate_from_classic_partition(op: ir.Operation, build: Rewriter) -> Replacement:
    """The op gets a partition of its own on the classic delegate, between copies that only that delegate rejects."""
    require(op.results and not has_side_effects(op), "the op has no results, or has side effects")

    def build_barrier(value: ir.Value) -> ir.Value:
        is_data = type_of(value).element in ("f32", "qi8", "qui8") and not is_constant_operand(value)
        return _build_classic_barrier(build, value) if is_data else value

    operands = {value: build_barrier(value) for value in dict.fromkeys(op.operands)}
    attributes = get_op_attributes(op) | {VERSION_ATTRIBUTE: get_op_version(op)}
    results = build.ops(get_op_name(op), [operands[value] for value in op.operands], result_types(op), **attributes)
    return list(map(build_barrier, results))
