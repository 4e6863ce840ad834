"""Predicates on ops, traversal of their operands, users and regions, and attribute conversion."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from tac.bindings import cache_ir, ir
from tac.ir.dialects import CONSTANTS, NON_COMPUTE_OPS, TERMINATORS, InferenceType, OpView, Work, get_dialect
from tac.ir.records import count_uses, to_records
from tac.ir.records import get_nested_ops as get_nested_ops
from tac.ir.symbols import lookup_function as lookup_function
from tac.ir.types import TensorType, from_mlir, operand_types, result_types, to_mlir

OPAQUE_PREFIX = "tfl_opaque."
"""Marks a TFLite op that the `tfl` dialect lacks or rejects. It keeps its name, operands and attributes."""

VARIABLE = "tfl_opaque.variable"

_COMPOSITES = ("stablehlo.composite", "tfl.stablehlo_composite")

DENSE_CONSTANTS = frozenset(
    {
        "arith.constant",
        "stablehlo.constant",
        "tf.Const",
        "tfl.pseudo_const",
        "tfl.pseudo_qconst",
        "tfl_opaque.pseudo_const",
        "tfl_opaque.pseudo_qconst",
    }
)


def get_op_name(op: ir.Operation) -> str:
    """The op's name, with an opaque op named as the `tfl` op that it stands for."""
    return normalize_op_name(op.name)


@cache
def normalize_op_name(name: str) -> str:
    return "tfl." + name[len(OPAQUE_PREFIX) :] if name.startswith(OPAQUE_PREFIX) else name


def get_op_signature(op: ir.Operation, operands: Sequence[ir.Value] = ()) -> tuple[Hashable, ...]:
    """The op's name, types and attributes. Models repeat their layers, so what follows from these is worth keeping."""
    types = *[value.type for value in operands or op.operands], None, *op.results.types
    return op.name, *types, *op.attributes.items(), *_get_body_names(op)


def _get_body_names(op: ir.Operation) -> list[str]:
    return [inner.name for inner in get_nested_ops(op)] if len(op.regions) else []


def is_constant(op: ir.Operation) -> bool:
    """True of whatever stands for a stored tensor and does no work, variables included."""
    return op.name in CONSTANTS


def is_variable(op: ir.Operation) -> bool:
    return op.name == VARIABLE or "tfl.is_variable" in op.attributes


def is_terminator(op: ir.Operation) -> bool:
    return op.name in TERMINATORS


def is_compute_op(op: ir.Operation) -> bool:
    return op.name not in NON_COMPUTE_OPS


def has_side_effects(op: ir.Operation, callers: tuple[str, ...] = ()) -> bool:
    """Whether `op` must keep its order among ops with side effects, and stay when unused. True for unknown ops.

    `callers` are the symbols of the decompositions that are being searched.
    """
    name = op.name
    if name in CONSTANTS:
        return False
    if normalize_op_name(name) in _COMPOSITES:
        return _decomposition_has_side_effects(op, callers)
    dialect, mnemonic = get_dialect(name)
    if dialect.has_side_effects(mnemonic) or not len(op.results):
        return True
    if not len(op.regions):
        return False
    return any(isinstance(value.type, ir.MemRefType) for value in op.operands) or _body_has_side_effects(op, callers)


def _body_has_side_effects(op: ir.Operation, callers: tuple[str, ...]) -> bool:
    body = (item for block in get_blocks(op) for item in get_block_ops(block))
    return any(has_side_effects(item, callers) for item in body if not is_terminator(item))


def _decomposition_has_side_effects(composite: ir.Operation, callers: tuple[str, ...]) -> bool:
    """True too if the decomposition is missing, has no body or is recursive."""
    symbol = get_attribute(composite, "decomposition")
    if not isinstance(symbol, str) or symbol in callers:
        return True
    function = lookup_function(get_parent_module(composite), symbol)
    return function is None or not has_body(function) or _body_has_side_effects(function, (*callers, symbol))


def has_body(function: ir.Operation) -> bool:
    return next(get_blocks(function), None) is not None


def get_parent_module(op: ir.Operation) -> ir.Operation:
    while op.name != "builtin.module" and op.parent is not None:
        op = op.parent
    return op


def is_adapter_op(op: ir.Operation) -> bool:
    dialect, mnemonic = get_dialect(op.name)
    return mnemonic in dialect.adapters


def get_inference_type(op: ir.Operation) -> InferenceType:
    """The arithmetic that an op uses, determined by its operands, or by its results if it has none."""
    return _compute_inference_type(op.name, *([value.type for value in op.operands] or op.results.types))


@cache_ir
def _compute_inference_type(name: str, *types: ir.Type) -> InferenceType:
    return get_dialect(name)[0].inference_type([from_mlir(item) for item in types])


def get_workload(op: ir.Operation) -> Work:
    """The multiply-adds and moved bytes of `op`, on any device."""
    dialect, mnemonic = get_dialect(op.name)
    view = OpView(mnemonic, operand_types(op), result_types(op), partial(get_attribute, op), _get_body_names(op))
    return dialect.work(view)


def accepts_refined_shape(user: ir.Operation) -> bool:
    """Whether the op stays valid when an operand's type becomes more precise."""
    name: str = user.name
    return name.startswith("tfl") and name != "tfl.yield"


def get_producer(value: ir.Value) -> ir.Operation | None:
    """None for a block argument."""
    owner = value.owner
    return None if type(owner) is ir.Block else owner.operation


def get_users(value: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def is_used(value: ir.Value) -> bool:
    return count_uses(value, 1) == 1


def has_one_use(value: ir.Value) -> bool:
    return count_uses(value, 2) == 1


def is_constant_value(value: ir.Value) -> bool:
    """Whether `value` is the result of a constant op that is not a variable."""
    op = get_producer(value)
    return op is not None and is_constant(op) and not is_variable(op)


def get_blocks(op: ir.Operation) -> Iterator[ir.Block]:
    for region in op.regions:
        yield from region


def get_block_ops(block: ir.Block) -> list[ir.Operation]:
    return to_records([op.operation for op in block])


def get_op_and_nested_ops(op: ir.Operation) -> list[ir.Operation]:
    return [op, *get_nested_ops(op)] if len(op.regions) else [op]


def work_ops(root: ir.Operation) -> list[ir.Operation]:
    """The ops to place. A region that only gives its op's formula holds none."""
    found: list[ir.Operation] = []
    advance, skip = ir.WalkResult.ADVANCE, ir.WalkResult.SKIP

    def visit(op: ir.Operation) -> Any:
        name = op.name
        if name in NON_COMPUTE_OPS:
            return advance
        found.append(op)
        dialect, mnemonic = get_dialect(name)
        return advance if dialect.is_control_flow(mnemonic) else skip

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return to_records(found)


def get_used_values(op: ir.Operation) -> list[ir.Value]:
    """The op's operands, then the outer values that its regions capture."""
    used = list(op.operands)
    if len(op.regions):
        inner_ops = get_nested_ops(op)
        defined = {result for inner in inner_ops for result in inner.results}
        defined.update(
            value for parent in (op, *inner_ops) for block in get_blocks(parent) for value in block.arguments
        )
        used += [value for inner in inner_ops for value in inner.operands if value not in defined]
    return used


def get_attribute(op: ir.Operation, name: str, default: Any = None) -> Any:
    """An attribute of the op as a Python value."""
    attribute = op.attributes.get(name)
    return default if attribute is None else from_attribute(attribute)


@cache_ir
def from_attribute(attribute: ir.Attribute) -> Any:
    """Numbers, strings, arrays (as tuples), dictionaries and types become Python values. The rest stay as they are."""
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.FlatSymbolRefAttr):
        return attribute.value
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="replace")
    if isinstance(attribute, ir.ArrayAttr):
        return tuple(from_attribute(item) for item in attribute)
    if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseI32ArrayAttr | ir.DenseBoolArrayAttr):
        return tuple(attribute)
    if isinstance(attribute, ir.DictAttr):
        return {attribute[i].name: from_attribute(attribute[i].attr) for i in range(len(attribute))}
    if isinstance(attribute, ir.TypeAttr):
        return from_mlir(attribute.value)
    return attribute


def to_attribute(value: Any, context: ir.Context) -> ir.Attribute:
    """The inverse of `from_attribute`. Numbers become i32 and f32, as `tfl` ops require."""
    if isinstance(value, ir.Attribute):
        return value
    if isinstance(value, ir.Type):
        return ir.TypeAttr.get(value, context)
    if isinstance(value, dict):
        return ir.DictAttr.get({name: to_attribute(item, context) for name, item in value.items()}, context)
    if isinstance(value, list | tuple) and not isinstance(value, TensorType):
        return ir.ArrayAttr.get([to_attribute(item, context) for item in value], context)
    return _to_scalar_attribute(value, context)


@cache_ir
def _to_scalar_attribute(value: Any, context: ir.Context) -> ir.Attribute:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value, context)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(32, context), value)
    if isinstance(value, float):
        return ir.FloatAttr.get_f32(value, context)
    if isinstance(value, TensorType):
        return ir.TypeAttr.get(to_mlir(value, context), context)
    return ir.StringAttr.get(value, context)


def create_tflite_op(name: str, *, or_opaque: bool, **parts: Any) -> ir.Operation:
    """`ir.Operation.create`. With `or_opaque`, an op that its dialect rejects becomes an opaque op."""
    op = ir.Operation.create(name, **parts)
    if or_opaque:
        try:
            op.verify()
        except ir.MLIRError:
            op.erase()
            return ir.Operation.create(OPAQUE_PREFIX + name.removeprefix("tfl.").replace(".", "_"), **parts)
    return op


def clone_op(op: ir.Operation, replacements: Mapping[ir.Value, ir.Value], point: ir.InsertionPoint) -> ir.Operation:
    """Insert a copy of `op` that uses the `replacements` of its operands, and of the values that it captures."""
    clone = op.clone(point).operation
    for inner in get_op_and_nested_ops(clone):
        for index, operand in enumerate(inner.operands):
            if (replacement := replacements.get(operand)) is not None:
                inner.operands[index] = replacement
    return clone
