"""Part of a function as a model of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tac.bindings import ir
from tac.ir.cleanup import get_referenced_symbols
from tac.ir.functions import copy_constant, create_function, get_entry_block
from tac.ir.ops import (
    clone_op,
    get_nested_ops,
    get_producer,
    get_used_values,
    is_constant,
    lookup_function,
    to_attribute,
)
from tac.tflite.model import SIGNATURES, Model, Source

SIGNATURE_KEY = "serving_default"


def find_external_inputs(ops: Sequence[ir.Operation]) -> list[ir.Value]:
    """The computed values that the ops take from elsewhere."""
    own = {result for op in ops for result in op.results}
    used = dict.fromkeys(value for op in ops for value in get_used_values(op) if value not in own)
    return [value for value in used if (source := get_producer(value)) is None or not is_constant(source)]


def extract_model(
    module: ir.Operation,
    source: Source | None,
    ops: Sequence[ir.Operation],
    inputs: Mapping[str, ir.Value],
    outputs: Mapping[str, ir.Value],
) -> Model:
    """A model with copies of the ops, and of only the constants and functions that they need."""
    location, context = ir.Location.unknown(module.context), module.context
    part = ir.Module.create(location)
    types = ([value.type for value in side.values()] for side in (inputs, outputs))
    function = create_function(part.operation, "main", next(types), next(types), location, private=False)
    point = ir.InsertionPoint(get_entry_block(function))
    copies = dict(zip(inputs.values(), get_entry_block(function).arguments, strict=True))

    def get_copy(value: ir.Value) -> ir.Value:
        if value not in copies:
            copies[value] = copy_constant(value, point)
        return copies[value]

    for op in ops:
        clone = clone_op(op, {value: get_copy(value) for value in get_used_values(op)}, point)
        copies.update(zip(op.results, clone.results, strict=True))
    ir.Operation.create("func.return", operands=[get_copy(value) for value in outputs.values()], loc=location, ip=point)

    pending, copied = [function], {"main"}
    while pending:
        for symbol in [symbol for op in get_nested_ops(pending.pop()) for symbol in get_referenced_symbols(op)]:
            if symbol not in copied and (callee := lookup_function(module, symbol)) is not None:
                copied.add(symbol)
                pending.append(callee.clone(ir.InsertionPoint(part.body)).operation)
    sides = {"inputs": list(inputs), "outputs": list(outputs)}
    function.attributes["tf.entry_function"] = to_attribute({side: ",".join(sides[side]) for side in sides}, context)
    signature = {side: [[name, index] for index, name in enumerate(names)] for side, names in sides.items()}
    entry = {"key": SIGNATURE_KEY, "function": ir.FlatSymbolRefAttr.get("main", context), **signature}
    part.operation.attributes[SIGNATURES] = to_attribute([entry], context)
    # Attributes say all there is to say, unless the file has tables that are newer than the schema.
    return Model(part, source if source and source.container.foreign_tail else None)
