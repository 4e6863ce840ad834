"""Constant folding and shape refinement."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tac.analysis.evaluation import evaluate_op, infer_result_types
from tac.bindings import cache_ir, ir
from tac.ir.builder import get_op_attributes
from tac.ir.constants import NUMPY_DTYPES, get_constant_data, is_dense_constant, is_fp16_weight_dequantize, is_sparse
from tac.ir.ops import (
    accepts_refined_shape,
    get_nested_ops,
    get_op_name,
    get_producer,
    get_users,
    has_side_effects,
    is_constant,
    is_variable,
)
from tac.ir.types import DYNAMIC, Quantization, TensorType, from_mlir, result_types, shape_of, to_mlir, type_of
from tac.rewriter.budget import count_stored_bytes
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, rule
from tac.tflite.versions import VERSION_ATTRIBUTE, compute_minimum_version, get_op_version

_MAX_DEPTH = 6
_MAX_SOURCE_COUNT = 32
_INDEX_ARITHMETIC = (
    "add cast concatenation div floor_div floor_mod gather maximum minimum mul neg pack reduce_prod slice "
    "strided_slice sub sum"
).split()


def find_constant_sources(value: ir.Value, depth: int = _MAX_DEPTH) -> list[ir.Operation] | None:
    """The constants that `value` is computed from. None unless it is proved constant within `depth` ops."""
    op = get_producer(value)
    if op is None or is_constant(op):
        return None if op is None or is_variable(op) else [op]
    constants: list[ir.Operation] = []
    for operand in op.operands if depth else ():
        if (sources := find_constant_sources(operand, depth - 1)) is None or len(constants) > _MAX_SOURCE_COUNT:
            return None
        constants += sources
    return (
        constants
        if constants and len(op.results) == 1 and not has_side_effects(op) and get_op_name(op).startswith("tfl.")
        else None
    )


def _has_static_results(op: ir.Operation) -> bool:
    return all(map(_is_static, op.results.types))


@cache_ir
def _is_static(mlir_type: ir.Type) -> bool:
    return from_mlir(mlir_type).is_static


@rule("*")
def fold_constants(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op that depends only on constants becomes its results, computed by LiteRT, if they fit the size budget."""
    sources = []
    for value in op.operands:
        if (constants := find_constant_sources(value)) is None:
            raise MatchFailure("an operand is not constant")
        sources.append(constants)
    require(
        sources and not has_side_effects(op) and not is_fp16_weight_dequantize(op),
        "the op has no operands, has side effects or only widens fp16 weights",
    )
    declared = result_types(op) if _has_static_results(op) else infer_result_types(op)
    if declared is None or any(tensor.dtype not in NUMPY_DTYPES for tensor in declared):
        raise MatchFailure("a result has a dynamic shape or an element type that cannot be folded")
    freed_constants = {
        source.result: source
        for value, constants in zip(op.operands, sources, strict=True)
        if all(user == op for user in get_users(value))
        for source in constants
        if len(get_users(source.result)) == 1
    }
    growth_bytes = sum(tensor.size_bytes for tensor in declared) - sum(
        map(count_stored_bytes, freed_constants.values())
    )
    build.spend(growth_bytes)
    return _evaluate_to_constants(op, build, declared)


def _evaluate_to_constants(op: ir.Operation, build: Rewriter, results: Sequence[TensorType]) -> list[ir.Value]:
    arrays = evaluate_op(op, {})
    if arrays is None:
        raise MatchFailure(f"LiteRT cannot evaluate {get_op_name(op)}")
    return [
        build.constant(np.asarray(array), tensor.quantization) for array, tensor in zip(arrays, results, strict=True)
    ]


@rule("densify", "batch_matmul", "conv_2d", "depthwise_conv_2d", "fully_connected")
def densify_weights(op: ir.Operation, build: Rewriter) -> Replacement:
    """Sparse weights become dense, whatever the size budget: a GPU would read their stored bytes as dense weights."""
    require(any(map(is_sparse, op.operands)), "no operand is a sparse constant")
    if get_op_name(op) == "tfl.densify":
        require(type_of(op.result).dtype in NUMPY_DTYPES, f"{type_of(op.result).dtype} weights cannot be folded")
        return _evaluate_to_constants(op, build, result_types(op))
    operands = [build.unary("densify", value) if is_sparse(value) else value for value in op.operands]
    return build.like(op, operands, type_of(op.result))


@rule(*_INDEX_ARITHMETIC)
def fold_indices(op: ir.Operation, build: Rewriter) -> Replacement:
    """Integer arithmetic whose operands have become constants is folded, which makes shapes and counters constant."""
    require(all(tensor.element in ("i32", "i64") for tensor in result_types(op)), "a result is not i32 or i64")
    require(all(map(is_dense_constant, op.operands)), "an operand is not constant")
    return fold_constants.function(op, build)


@rule("shape", "rank", "zeros_like")
def fold_static_shape(op: ir.Operation, build: Rewriter) -> Replacement:
    """`shape`, `rank` and `zeros_like` of a static tensor become constants."""
    tensor, result = type_of(op.operands[0]), type_of(op.result)
    require(
        tensor.is_static and result.dtype in NUMPY_DTYPES, "operand 0 has a dynamic shape, or the result is not numeric"
    )
    if get_op_name(op) == "tfl.zeros_like":
        build.spend(tensor.size_bytes)
        return build.full(shape_of(op.operands[0]), 0, result)
    return build.constant(
        np.array(tensor.shape if get_op_name(op) == "tfl.shape" else tensor.rank, NUMPY_DTYPES[result.dtype])
    )


@rule("*", required_type=lambda tensor: tensor.elements == 0)
def fold_empty_result(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op whose result has no elements becomes an empty constant."""
    results = result_types(op)
    require(
        results and all(tensor.elements == 0 for tensor in results) and not has_side_effects(op),
        "a result has elements, or the op has side effects",
    )
    return [build.data(b"", tensor) for tensor in results]


@rule("*", required_type=lambda tensor: not tensor.is_static and tensor.dtype != "none")
def infer_shape(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op whose operands have become static gets static results."""
    require(
        not _has_static_results(op) and not has_side_effects(op), "the results are static, or the op has side effects"
    )
    require(
        all(user.name != "func.return" for result in op.results for user in get_users(result)),
        "a result is returned, so its type is fixed",
    )
    inferred = infer_result_types(op)
    if inferred is None:
        raise MatchFailure("the result shapes depend on the inputs")
    attributes = get_op_attributes(op) | ({"qtype": inferred[0]} if "qtype" in op.attributes else {})
    return build.ops(get_op_name(op), list(op.operands), inferred, **attributes)


def refine_shapes(function: ir.Operation, *, with_outputs: bool = False) -> None:
    """Give static types, in place, to the results that static operands determine."""
    for op in get_nested_ops(function):
        if (
            not is_constant(op)
            and not _has_static_results(op)
            and not has_side_effects(op)
            and (inferred := infer_result_types(op))
        ):
            for result, tensor in zip(op.results, inferred, strict=True):
                if all(
                    accepts_refined_shape(user) or (with_outputs and user.name == "func.return")
                    for user in get_users(result)
                ):
                    result.set_type(to_mlir(tensor, op.context))
            if "qtype" in op.attributes:
                op.attributes["qtype"] = ir.TypeAttr.get(op.result.type, op.context)


@rule("reshape")
def fix_computed_shape(op: ir.Operation, build: Rewriter) -> Replacement:
    """A `reshape` to a non-constant shape gets a constant one, where at most one dimension is dynamic."""
    result = type_of(op.result)
    require(
        not is_dense_constant(op.operands[1]) or type_of(op.operands[1]).dtype != "i32",
        "operand 1 is an i32 constant already",
    )
    require(
        result.shape is not None and result.shape.count(DYNAMIC) <= 1 and 0 not in result.shape,
        f"the result shape {result.shape} is unranked, empty or has several dynamic dimensions",
    )
    return build.reshape(op.operands[0], shape_of(op.result))


@rule("dequantize")
def scale_weights_separately(op: ir.Operation, build: Rewriter) -> Replacement:
    """`dequantize` of per-axis weights that are too large to fold becomes a plain `dequantize` and a `mul`."""
    tensor = type_of(op.operands[0])
    quantization, data = tensor.quantization, get_constant_data(op.operands[0])
    if data is None or quantization is None or quantization.axis is None or len(set(quantization.zero_points)) != 1:
        raise MatchFailure("operand 0 is not a per-axis constant with one zero point")
    # Per-axis scales are often subnormal in fp16. Moving a power of two between the factors is exact in f32.
    factor = 2.0 ** (tensor.element_bits - 1)
    per_tensor = Quantization.of([1 / factor], quantization.zero_points[:1])
    normalized = build.dequantize(build.data(data, tensor._replace(quantization=per_tensor)))
    shape = [-1 if axis == quantization.axis else 1 for axis in range(tensor.rank)]
    return build.binary(
        "mul", normalized, build.constant(factor * np.array(quantization.scales, np.float32).reshape(shape))
    )


@rule("*")
def lower_version(op: ir.Operation, build: Rewriter) -> Replacement:
    """An op gets the lowest version that can run it. Converters give all ops of one name the highest that any needs."""
    require(
        VERSION_ATTRIBUTE in op.attributes and not has_side_effects(op),
        "the op has no declared version, or has side effects",
    )
    require(compute_minimum_version(op) < get_op_version(op), f"the op needs version {get_op_version(op)}")
    return build.ops(get_op_name(op), list(op.operands), result_types(op), **get_op_attributes(op))
