"""Records: handles to the ops and values of one function, whose fields are Python attributes.

A call into the bindings takes 10 to 50 times as long as reading an attribute, and rules mostly read. A record is a
subclass of the bindings' handle with the same interface, so the bindings accept it and code need not know which it has.
Its methods change the IR and the records together. So, while `use_records` is active, change the function only through
records and `Builder`s. Afterwards the records behave as plain handles.
"""

from __future__ import annotations

import inspect
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tac.bindings import cache_ir, get_address, ir
from tac.ir.dialects import CONSTANTS
from tac.ir.types import TensorType, from_mlir, type_of

if TYPE_CHECKING:  # The records replace read-only properties by fields.
    _OpHandle: TypeAlias = Any
else:
    _OpHandle = ir.OpView
ValueRecord: TypeAlias = Any
"""A record of an `ir.OpResult` or of an `ir.BlockArgument`."""

MAX_USE_COUNT = 5
"""The highest limit for which `count_uses` reads only a count."""
_DATA_ATTRIBUTES = ("value", "compressed_data")
_timestamps = count()


class _Use(NamedTuple):
    timestamp: int
    """When the operand was assigned. MLIR lists the latest use first."""
    operand_number: int
    owner: OpRecord


OWNER, USES, USE_COUNT = range(3)
"""The kinds of read of a value."""


class ReadLog:
    """What a computation has read, other than the signatures and the operand and result lists of ops."""

    def __init__(self) -> None:
        self.values: tuple[dict[int, ValueRecord], ...] = ({}, {}, {})
        """By kind of read, and then by `id`."""
        self.original_uses: dict[tuple[int, int], _Use] = {}
        """For each assigned operand, by the `id` of its op and its index, in the order of the last assignments."""
        self.is_complete = True
        """False after any other read: of weights, a location, a block, the module or an analysis."""

    def has_reads_of_live_values(self) -> bool:
        return any(value.index < 0 or value.definition.table for values in self.values for value in values.values())

    def restore_use_order(self) -> list[tuple[OpRecord, int]]:
        """In the records, for a computation that has undone its assignments. Returns the assigned operands."""
        uses = [use for use in self.original_uses.values() if use.owner.table]
        for use in uses:
            operands = use.owner.operands
            operands.remove_use(use.operand_number)
            operands.uses[use.operand_number] = use
            insort(operands[use.operand_number].use_list, use)
        return [(use.owner, use.operand_number) for use in uses]


class _Operands(list[ValueRecord]):
    __slots__ = ("op", "uses")
    op: OpRecord
    uses: list[_Use]

    def __setitem__(self, index: Any, value: Any) -> None:
        op, index = self.op, index + len(self) if index < 0 else index
        op.handle.operands[index] = value
        self.move_use(index, value if type(value) is _ResultRecord else op.table.get_value(value))

    def move_use(self, index: int, new: ValueRecord) -> None:
        """Update only the records."""
        op = self.op
        if log := op.table.read_log:
            log.original_uses[id(op), index] = log.original_uses.pop((id(op), index), self.uses[index])
        if new.type is not self[index].type:
            op.signature = None
        self.remove_use(index)
        list.__setitem__(self, index, new)
        self.uses[index] = self.add_use(index)

    def add_use(self, index: int) -> _Use:
        self[index].use_list.append(use := tuple.__new__(_Use, (next(_timestamps), index, self.op)))
        return use

    def remove_use(self, index: int) -> None:
        use_list = self[index].use_list
        del use_list[bisect_left(use_list, self.uses[index])]


class _Results(list[ValueRecord]):
    __slots__ = ()

    @property
    def types(self) -> list[ir.Type]:
        return [value.type for value in self]


class _Attributes(dict[str, ir.Attribute]):
    __slots__ = ("op",)
    op: OpRecord

    def __missing__(self, index: Any) -> Any:
        self.op.table.note_unknown_read()
        return self.op.handle.attributes[index]

    def __setitem__(self, name: str, attribute: ir.Attribute) -> None:
        self.op.handle.attributes[name] = attribute
        self._reload()

    def __delitem__(self, name: str) -> None:
        del self.op.handle.attributes[name]
        self._reload()

    def _reload(self) -> None:
        self.clear()
        self.update(self.op.handle.attributes.items())
        self.op.signature = None


class _WeightAttributes(_Attributes):
    """Of a constant whose signature omits the data, so that reading the data is an unknown read."""

    __slots__ = ()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default

    def __getitem__(self, name: str) -> ir.Attribute:
        if name in _DATA_ATTRIBUTES:
            self.op.table.note_unknown_read()
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:  # Without it, `dict(attributes)` would bypass `__getitem__`.
        return iter(self.keys())

    def items(self) -> Any:
        return [(name, self[name]) for name in self]

    def values(self) -> Any:
        return [self[name] for name in self]


class OpRecord(_OpHandle):  # type: ignore[misc]
    __slots__ = (
        *("name", "operands", "results", "result", "attributes", "regions", "operation"),
        *("table", "handle", "address", "signature"),
    )

    def reload_operand(self, index: int) -> None:
        """After an assignment that did not go through the records."""
        self.operands.move_use(index, self.table.get_value(self.handle.operands[index]))

    def erase(self) -> None:
        self.table.remove_op(self)
        self.handle.erase()

    def replace_uses_of_with(self, old: ir.Value, new: ir.Value) -> None:
        for index in [index for index, value in enumerate(self.operands) if value == old]:
            self.operands[index] = new

    @property
    def block(self) -> ir.Block:
        self.table.note_unknown_read()
        return self.handle.block


class _ValueMembers:
    """The members of both kinds of value record. A subclass of a class of the bindings can have no second base."""

    @property
    def owner(self: ValueRecord) -> Any:
        if log := self.table.read_log:
            log.values[OWNER][id(self)] = self
        return self.definition

    @property
    def uses(self: ValueRecord) -> Any:
        if log := self.table.read_log:
            log.values[USES][id(self)] = self
        return reversed(self.use_list)

    def set_type(self: ValueRecord, mlir_type: ir.Type) -> None:
        ir.Value.set_type(self, mlir_type)
        self.type, self.tensor = self.table.get_types(mlir_type)
        for op in (self.definition, *[use.owner for use in self.use_list]):
            if type(op) is OpRecord:
                op.signature = None

    def replace_all_uses_with(self: ValueRecord, value: ir.Value) -> None:
        self.replace_all_uses_except(value, ())

    def replace_all_uses_except(self: ValueRecord, value: ir.Value, exceptions: Any) -> None:
        excepted = exceptions if isinstance(exceptions, Sequence) else [exceptions]
        for use in self.use_list[::-1]:
            if use.owner not in excepted:
                use.owner.operands[use.operand_number] = value


def _create_value_class(base: type) -> Any:
    members = {name: member for name, member in vars(_ValueMembers).items() if not name.startswith("__")}
    # `index` is a result's number, or the complement of an argument's.
    fields = "type", "tensor", "table", "definition", "index", "use_list"
    return type(base)(f"{base.__name__}Record", (base,), {"__slots__": fields, **members})


def _wrap_unknown_read(member: Any) -> Any:
    def get_member(record: Any) -> Any:
        record.table.note_unknown_read()
        return member.__get__(record, type(record))

    return property(get_member, getattr(member, "__set__", None))


def _complete_class(record_class: Any) -> Any:
    """Make each inherited member an unknown read. Returns a subclass in which all members are the bindings' again."""
    base = record_class.__base__
    members = {name: inspect.getattr_static(base, name) for name in dir(base) if not name.startswith("_")}
    for name in members.keys() - vars(record_class).keys() - {"context", "build_generic", "parse"}:
        setattr(record_class, name, _wrap_unknown_read(members[name]))
    if record_class is OpRecord:
        members |= {name: property(lambda op, name=name: getattr(op.handle, name)) for name in _OPERATION_MEMBERS}  # type: ignore[misc]
    return type(base)(f"Released{record_class.__name__}", (record_class,), {"__slots__": (), **members})


_OPERATION_MEMBERS = ("block", "replace_uses_of_with")
"""`ir.OpView` lacks these."""
_ResultRecord, _ArgumentRecord = _create_value_class(ir.OpResult), _create_value_class(ir.BlockArgument)
_RELEASED_CLASSES = {item: _complete_class(item) for item in (OpRecord, _ResultRecord, _ArgumentRecord)}


class RecordTable:
    """The records of the ops in `function`, by address, and of their values."""

    def __init__(self, function: ir.Operation) -> None:
        self.function = function
        self.ops: dict[int, OpRecord] = {}
        self.read_log: ReadLog | None = None
        self._values: dict[ir.Value, ValueRecord] = {}
        self._types: dict[ir.Type, tuple[ir.Type, TensorType]] = {}
        self._add_ops(_walk_ops(function)[1:])
        for value in self._values.values():
            if len(value.use_list) > 1:  # Rules depend on the order of uses.
                for use in reversed(list(ir.Value(value).uses)):
                    if user := self.ops.get(get_address(use.owner)):
                        user.operands.move_use(use.operand_number, value)

    @contextmanager
    def log_reads(self) -> Iterator[ReadLog]:
        self.read_log = ReadLog()
        try:
            yield self.read_log
        finally:
            self.read_log = None

    def note_unknown_read(self) -> None:
        if self.read_log:
            self.read_log.is_complete = False

    def get_types(self, mlir_type: ir.Type) -> tuple[ir.Type, TensorType]:
        """One Python object for each type, which dictionaries then compare by identity."""
        return self._types.get(mlir_type) or self._types.setdefault(mlir_type, (mlir_type, from_mlir(mlir_type)))

    def get_value(self, value: ir.Value) -> ValueRecord:
        """The record of `value`. That of a block argument is created here."""
        if (record := self._values.get(value)) is not None:
            return record
        if isinstance(owner := value.owner, ir.Block):
            return self._add_value(_ArgumentRecord(value), value.type, owner, ~ir.BlockArgument(value).arg_number)
        return self.add_op(owner.operation).results[ir.OpResult(value).result_number]

    def add_op(self, op: ir.Operation) -> Any:
        """The record of `op`, which is in the function. It is created if need be, with those of the nested ops."""
        record = self.ops.get(get_address(op))
        return self.add_new_op(op) if record is None else record

    def add_new_op(self, op: ir.Operation) -> Any:
        return self._add_ops(_walk_ops(op) if len(op.regions) else [op])[0]

    def _add_ops(self, handles: Sequence[ir.Operation]) -> list[OpRecord]:
        ops, values = list(map(self._create_op_record, handles)), self._values
        for op in ops:  # In a graph region, a use can precede its definition.
            op.operands = operands = _Operands(
                [values.get(item) or self.get_value(item) for item in op.handle.operands]
            )
            operands.op = op
            operands.uses = list(map(operands.add_use, range(len(operands))))
        return ops

    def _create_op_record(self, handle: ir.Operation) -> OpRecord:
        op = OpRecord(handle)
        op.table, op.handle, op.operation, op.name, op.signature = self, handle, op, handle.name, None
        op.address = get_address(handle)
        op.regions = regions if len(regions := handle.regions) else ()
        results = enumerate(handle.results)
        op.results = _Results([self._add_value(_ResultRecord(item), item.type, op, index) for index, item in results])
        if len(op.results) == 1:
            op.result = op.results[0]
        holds_weights = op.name in CONSTANTS and any(is_weight_type(value.tensor) for value in op.results)
        op.attributes = (_WeightAttributes if holds_weights else _Attributes)(handle.attributes.items())
        op.attributes.op = self.ops[op.address] = op
        return op

    def _add_value(self, value: ValueRecord, mlir_type: ir.Type, definition: Any, index: int) -> ValueRecord:
        value.type, value.tensor = self.get_types(mlir_type)
        value.table, value.definition, value.index, value.use_list = self, definition, index, []
        self._values[value] = value
        return value

    def remove_op(self, op: OpRecord) -> None:
        """Before `op` is erased. The next op and values may reuse the addresses."""
        ops = [self.ops[get_address(item)] for item in _walk_ops(op.handle)] if len(op.regions) else [op]
        for item in ops:
            for index in range(len(item.operands)):
                item.operands.remove_use(index)
            arguments = [value for region in item.regions for block in region for value in block.arguments]
            for value in (*item.results, *arguments):
                self._values.pop(value, None)
            _release_op(self.ops.pop(item.address))

    def release(self) -> None:
        for op in self.ops.values():
            _release_op(op)
        for value in self._values.values():
            value.tensor = value.definition = value.use_list = value.table = None
            value.__class__ = _RELEASED_CLASSES[type(value)]
        self.ops, self._values = {}, {}


def _release_op(op: OpRecord) -> None:
    """Also breaks the reference cycles, since commands run without the garbage collector."""
    op.operands.op = op.operands.uses = op.attributes.op = op.signature = None
    op.operands = op.results = op.result = op.attributes = op.operation = op.table = None
    op.__class__ = _RELEASED_CLASSES[OpRecord]


def is_weight_type(tensor: TensorType) -> bool:
    """Whether a constant of this type is likely to differ in each layer of a model, unlike shapes and scalars."""
    return (tensor.dtype.startswith("f") or tensor.quantization is not None) and tensor.elements != 1


def get_signature(op: ir.Operation) -> object:
    """An object that is identical for ops with equal names, types and attributes. It ignores the data of weights."""
    if signature := getattr(op, "signature", None):
        return signature
    attributes: Any = op.attributes
    if op.name in CONSTANTS and any(is_weight_type(type_of(value)) for value in op.results):
        items = [(name, attributes[name]) for name in attributes if name not in _DATA_ATTRIBUTES]
    else:
        items = attributes.items()
    key = op.name, *[value.type for value in op.operands], None, *op.results.types, *items
    signature = _get_signatures().setdefault(key, object())
    if type(op) is OpRecord:
        op.signature = signature
    return signature


@cache_ir
def _get_signatures() -> dict[Hashable, object]:
    return {}


def _walk_ops(root: ir.Operation) -> list[ir.Operation]:
    """`root` and every op inside it, each before those that it holds."""
    found: list[ir.Operation] = []
    append: Callable[[ir.Operation], Any] = found.append
    advance = ir.WalkResult.ADVANCE
    root.walk(lambda op: append(op) or advance, ir.WalkOrder.PRE_ORDER)
    return found


_active_table: ContextVar[RecordTable | None] = ContextVar("record_table", default=None)
get_active_table = _active_table.get


@contextmanager
def use_records(function: ir.Operation) -> Iterator[RecordTable]:
    """Make the traversals of `ir/ops.py` return records for the ops of `function`. Do not erase it in the block."""
    table = _active_table.get()
    if table and table.function == function:
        yield table
        return
    token = _active_table.set(table := RecordTable(function))
    try:
        yield table
    finally:
        _active_table.reset(token)
        table.release()


def to_records(ops: list[ir.Operation]) -> list[ir.Operation]:
    """`ops`, which a traversal has found, with records for those that have one."""
    if not (table := _active_table.get()):
        return ops
    table.note_unknown_read()
    get_record = table.ops.get
    return [get_record(get_address(op), op) for op in ops]


def get_handle(item: Any) -> Any:
    """The bindings' own `Operation` for the record of an op, as plug-ins expect it. Anything else stays as it is."""
    return item.handle if isinstance(item, OpRecord) else item


def get_nested_ops(root: ir.Operation) -> list[ir.Operation]:
    """Every op inside `root`, at any depth, each before those that it holds."""
    return to_records(_walk_ops(root)[1:])


def count_uses(value: ir.Value, limit: int) -> int:
    """The number of uses, or `limit` if there are more."""
    if type(value) is not _ResultRecord and type(value) is not _ArgumentRecord:
        return sum(1 for _ in zip(range(limit), value.uses, strict=False))
    record: ValueRecord = value
    if log := record.table.read_log:
        log.values[USE_COUNT if limit <= MAX_USE_COUNT else USES][id(value)] = value
    return min(len(record.use_list), limit)
