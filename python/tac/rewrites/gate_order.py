"""The order of an LSTM's gates. An accelerator can fuse elementwise ops into only the first result of a `split`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import permutations

from tac.bindings import ir
from tac.ir.builder import get_dequantized_constant, get_op_attributes
from tac.ir.constants import get_constant_array
from tac.ir.data_movement import get_data_operands
from tac.ir.identity import OpSet
from tac.ir.matchers import RESHAPES, is_constant_operand
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_users
from tac.ir.types import Quantization, result_types, shape_of, type_of
from tac.rewriter.rule import MatchFailure, Replacement, Rewriter, require, rule
from tac.rewrites.selections import SPLITS, apply_replacements, get_constant_key, match_result_ranges
from tac.rewrites.traversal import rebuild_backward_slice

_GATE_COUNT = 4
_ELEMENTWISE_OPS = ("tfl.add", "tfl.logistic", "tfl.mul", "tfl.tanh")


def _is_gate_split(op: ir.Operation) -> bool:
    ranges = match_result_ranges(op) if get_op_name(op) == "tfl.split" and len(op.results) == _GATE_COUNT else None
    return bool(ranges and ranges[1][-1].start) and type_of(op.results[0]).element == "f32"


def _match_forget_product(split: ir.Operation) -> tuple[int, ir.Operation, ir.Value] | None:
    """The index of the gate that only multiplies the previous cell state, that `mul`, and the state."""
    for index, gate in enumerate(split.results):
        users = get_users(gate)
        if [get_op_name(user) for user in users] == ["tfl.mul"]:
            is_added = [get_op_name(user) for user in get_users(users[0].result)] == ["tfl.add"]
            for factor, state in permutations(users[0].operands, 2):
                if is_added and factor == gate and state.type == gate.type and state not in list(split.results):
                    return index, users[0], state
    return None


def _get_gate_operands(value: ir.Value) -> list[ir.Value]:
    """The operands of the producer of `value` that have the same channels. A layer with constant weights has none."""
    op, channels = get_producer(value), shape_of(value)[-1:]
    name = "" if op is None else get_op_name(op)
    if is_constant_operand(value) or name == "tfl.fully_connected":
        return []
    if op is not None and name in _ELEMENTWISE_OPS:
        return [operand for operand in op.operands if shape_of(operand)[-1:] == channels]
    unpacked_axis = get_attribute(op, "axis") if op is not None and name == "tfl.unpack" else None
    is_copy = name in (*RESHAPES, *SPLITS) and unpacked_axis not in (-1, type_of(value).rank)
    if op is None or not is_copy or shape_of(get_data_operands(op)[0])[-1:] != channels:
        raise MatchFailure(
            "the gates are not computed from fully_connected ops by elementwise ops, reshapes and splits"
        )
    return get_data_operands(op)


def _find_gate_splits(root: ir.Operation) -> OpSet:
    """The splits into gates of all the time steps that share a batched input projection with `root`."""
    splits, pending, visited = OpSet(), [root.operands[1]], {root.operands[1]}
    while pending:
        value = pending.pop()
        neighbors, producer = _get_gate_operands(value), get_producer(value)
        if producer is not None and len(producer.results) > 1 and not visited.intersection(neighbors):
            # The first step may have no forget gate. Later steps would only repeat a rejected rewrite.
            require(ir.OpResult(value).result_number < 2, "the op is not one of the first two time steps")
        for user in get_users(value):
            if _is_gate_split(user):
                splits.add(user)
            else:
                is_channelwise = len(user.results) and value in _get_gate_operands(user.results[0])
                require(is_channelwise, f"{get_op_name(user)} reads the gates before they are split")
                neighbors += user.results
        neighbors = [item for item in dict.fromkeys(neighbors) if item not in visited and not is_constant_operand(item)]
        visited.update(neighbors)
        pending += neighbors
    return splits


class _ChannelPermuter:
    """Rebuilds values with their last axis in the order of `indices`. Equal constants are permuted once."""

    def __init__(self, build: Rewriter, indices: Sequence[int]) -> None:
        self._build, self._indices = build, indices
        self._constants: dict[Hashable, ir.Value] = {}
        self._values: dict[ir.Value, ir.Value] = {}

    def permute(self, value: ir.Value) -> ir.Value:
        return rebuild_backward_slice(
            value,
            lambda item: [] if item in self._values else _get_gate_operands(item),
            self._permute_leaf,
            self._rebuild_op,
        )

    def _rebuild_op(self, op: ir.Operation, permuted: dict[ir.Value, ir.Value]) -> list[ir.Value]:
        operands = [permuted.get(value, value) for value in op.operands]
        results = self._build.ops(get_op_name(op), operands, result_types(op), **get_op_attributes(op))
        self._values.update(zip(op.results, results, strict=True))
        return results

    def _permute_leaf(self, value: ir.Value) -> ir.Value:
        if is_constant_operand(value):
            return self._permute_constant(value, type_of(value).rank - 1)
        if value not in self._values:
            layer = value.owner.operation
            rows, weights, bias = layer.operands
            require(get_attribute(layer, "weights_format") == "DEFAULT", "the weights of a layer are shuffled")
            bias = bias if type_of(bias).dtype == "none" else self._permute_constant(bias, type_of(bias).rank - 1)
            self._values[value] = self._build.like(
                layer, [rows, self._permute_constant(weights, 0), bias], type_of(value)
            )
        return self._values[value]

    def _permute_constant(self, value: ir.Value, axis: int) -> ir.Value:
        key, stored = (get_constant_key(value), axis), get_dequantized_constant(value)
        if key not in self._constants:
            source = value if stored is None else stored
            array, quantization = get_constant_array(source), type_of(source).quantization
            if array is None or array.shape[axis] != len(self._indices) or (quantization and not quantization.scales):
                raise MatchFailure("weights or a bias are not constant, or are packed or quantized blockwise")
            if quantization and quantization.axis == axis:
                pairs = [(quantization.scales[index], quantization.zero_points[index]) for index in self._indices]
                quantization = Quantization.of([scale for scale, _ in pairs], [point for _, point in pairs], axis)
            self._build.reserve_copy(source)
            constant = self._build.constant(array.take(self._indices, axis), quantization)
            self._constants[key] = constant if stored is None else self._build.dequantize(constant)
        return self._constants[key]


@rule("split", operand_producers={1: ("add", "logistic")})
def move_forget_gate_first(op: ir.Operation, build: Rewriter) -> Replacement:
    """An LSTM's weights are permuted so that the forget gate is the first result of each step's `split`."""
    product = _match_forget_product(op) if _is_gate_split(op) else None
    if product is None or not product[0]:
        raise MatchFailure("the op is not a split into four gates, of which a later one multiplies the cell state")
    order, size = (
        [product[0], *(gate for gate in range(_GATE_COUNT) if gate != product[0])],
        shape_of(op.results[0])[-1],
    )
    permuter = _ChannelPermuter(build, [gate * size + index for gate in order for index in range(size)])
    replacements: dict[ir.Value, ir.Value] = {}
    for split in _find_gate_splits(op):
        operands = [split.operands[0], permuter.permute(split.operands[1])]
        gates = build.ops("split", operands, result_types(split), **get_op_attributes(split))
        replacements |= {split.results[index]: gate for index, gate in zip(order, gates, strict=True)}
        if (product := _match_forget_product(split)) and product[0] == order[0]:
            _, multiplication, state = product  # The right operand is the one that is fused.
            replacements[multiplication.result] = build.like(multiplication, [state, gates[0]], type_of(state))
    return apply_replacements(op, build, replacements)
