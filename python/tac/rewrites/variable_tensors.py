"""Replacing variable tensors, which fused ops update in place, by resource variables."""

from __future__ import annotations

import numpy as np

from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.constants import get_constant_array, is_fp16_weight_dequantize
from tac.ir.functions import create_function, get_entry_block
from tac.ir.ops import (
    DENSE_CONSTANTS,
    VARIABLE,
    get_attribute,
    get_block_ops,
    get_nested_ops,
    get_parent_module,
    get_producer,
    get_users,
    has_side_effects,
    is_variable,
    lookup_function,
    to_attribute,
)
from tac.ir.types import type_of
from tac.ir.variables import CALL_ONCE, Variable
from tac.rewriter.rule import ReportedMatchFailure

INITIALIZER = "tac_initialize_state"
"""The function that zeroes the new resource variables."""
_CONTAINER = "tac"
_NAME_ATTRIBUTE = "tfl.variable_name"
"""On a variable tensor: the resource variable that replaces it, for the other ops that use the tensor."""
_COUNT_ATTRIBUTE = "tfl.variable_count"
"""On the initializer: the number of names that it has given out."""


def find_variable_tensors(root: ir.Operation) -> list[ir.Operation]:
    return [op for op in get_nested_ops(root) if is_variable(op) and get_attribute(op, "is_variable", True)]


def _starts_as_zeros(producer: ir.Operation) -> bool:
    """LiteRT's converter gives state a dummy constant. With fp16 weights it adds a `dequantize`, which runs once."""
    if is_variable(producer) and is_fp16_weight_dequantize(producer):
        return not np.any(np.asarray(get_constant_array(producer.operands[0])))
    return producer.name in DENSE_CONSTANTS or (producer.name == VARIABLE and "value" not in producer.attributes)


class State:
    """A state operand of a fused op, as an f32 resource variable of the same shape that starts as zeros."""

    def __init__(self, op: ir.Operation, operand_index: int, role: str) -> None:
        """`role` goes into the variable's name. Raises `MatchFailure`."""
        value = op.operands[operand_index]
        producer, self.tensor = get_producer(value), type_of(value)
        if producer is None or not _starts_as_zeros(producer):
            raise ReportedMatchFailure(f"operand {operand_index} is not a variable tensor that starts as zeros")
        if not self.tensor.elements:
            raise ReportedMatchFailure(f"operand {operand_index} (the state) has a dynamic or empty shape")
        if list(op.operands).count(value) > 1:
            raise ReportedMatchFailure(f"operand {operand_index} (the state) is also another operand")
        self._producer, self._role = producer, role

    def build_read(self, build: Builder) -> ir.Value:
        build.ops(CALL_ONCE, [], [], session_init_function=INITIALIZER)
        return self._get_variable().build_read(build, self.tensor.with_dtype("f32"))

    def build_write(self, build: Builder, value: ir.Value) -> None:
        self._get_variable().build_write(build, build.reshape(value, self.tensor.shape or ()))

    def _get_variable(self) -> Variable:
        producer = self._producer
        if _NAME_ATTRIBUTE not in producer.attributes:
            initializer = _get_or_create_initializer(get_parent_module(producer))
            index = get_attribute(initializer, _COUNT_ATTRIBUTE, 0)
            variable = Variable(_CONTAINER, f"{self._role}_{index}")
            build = Builder(get_block_ops(get_entry_block(initializer))[-1])
            variable.build_write(build, build.full(self.tensor.shape or (), 0, self.tensor.with_dtype("f32")))
            initializer.attributes[_COUNT_ATTRIBUTE] = to_attribute(index + 1, producer.context)
            producer.attributes[_NAME_ATTRIBUTE] = to_attribute(variable.name, producer.context)
        return Variable(_CONTAINER, get_attribute(producer, _NAME_ATTRIBUTE))


def replace_plain_reads(variable_tensor: ir.Operation) -> None:
    """Give each op that only reads a replaced f32 variable tensor a read of its resource variable."""
    name, value = get_attribute(variable_tensor, _NAME_ATTRIBUTE), variable_tensor.result
    uses = [(use.owner.operation, use.operand_number) for use in value.uses]
    may_write = any(user.name != "func.return" and has_side_effects(user) for user in get_users(value))
    if name is None or type_of(value).element != "f32" or may_write:
        return
    for user, index in uses:
        build = Builder(user)
        build.ops(CALL_ONCE, [], [], session_init_function=INITIALIZER)
        user.operands[index] = Variable(_CONTAINER, name).build_read(build, type_of(value))
    variable_tensor.erase()


def _get_or_create_initializer(module: ir.Operation) -> ir.Operation:
    if (initializer := lookup_function(module, INITIALIZER)) is None:
        location = ir.Location.name(INITIALIZER, context=module.context)
        # Public, because MLIR's symbol DCE does not see the plain string in `call_once`.
        initializer = create_function(module, INITIALIZER, [], [], location, private=False)
        ir.Operation.create("func.return", loc=location, ip=ir.InsertionPoint(get_entry_block(initializer)))
    return initializer
