"""Resource variables: building and recognizing their handles, reads and writes."""

from __future__ import annotations

from typing import NamedTuple

from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.ops import get_attribute, get_op_name, get_producer
from tac.ir.types import TensorType

ASSIGN, CALL_ONCE, HANDLE, READ = "tfl.assign_variable", "tfl.call_once", "tfl.var_handle", "tfl.read_variable"

_RESOURCE = TensorType((), "!tf_type.resource")


class Variable(NamedTuple):
    """Handles with equal attributes refer to one variable, in every function of a model."""

    container: str
    name: str

    def build_read(self, build: Builder, tensor: TensorType) -> ir.Value:
        return build.op(READ, [self._build_handle(build)], tensor)

    def build_write(self, build: Builder, value: ir.Value) -> None:
        build.ops(ASSIGN, [self._build_handle(build), value], [])

    def _build_handle(self, build: Builder) -> ir.Value:
        return build.op(HANDLE, [], _RESOURCE, container=self.container, shared_name=self.name)


def get_variable(op: ir.Operation) -> Variable | None:
    """The variable of a handle, or of a read or a write whose operand 0 is a handle's result."""
    handle = get_producer(op.operands[0]) if get_op_name(op) in (ASSIGN, READ) and len(op.operands) else op
    if handle is None or get_op_name(handle) != HANDLE:
        return None
    return Variable(get_attribute(handle, "container", ""), get_attribute(handle, "shared_name", ""))
