"""Seeded generators of branches, and of loops over tensor lists."""

import numpy as np

from graphs import Graph
from op_cases import RULE_GENERATORS, register_generator
from tac.bindings import ir
from tac.ir.functions import get_symbol_name
from tac.ir.types import DYNAMIC, TensorType, shape_of, to_mlir, type_of

RULE_GENERATORS["branch_to_select"] = ["guarded_branch"]
RULE_GENERATORS["unroll_while"] = ["counted_loop", "tensor_list_loop", "tensor_list_loop"]

_COUNTER = TensorType((), "i32")


def build_call(g, op_name, operands, builders, argument_types, result_types):
    """An op that calls one new function for each of `builders`, by the attribute that is its key."""
    symbols = {}
    for attribute, build in builders.items():
        symbol = f"{get_symbol_name(g.function)}_{attribute}_{len(g.created)}"
        callee = Graph(g.between(0, 1 << 30), module=g.module, symbol=symbol)
        callee.close(*build(callee, *map(callee.input, argument_types)))
        symbols[attribute] = ir.FlatSymbolRefAttr.get(symbol, g.context)
    return g.opaque(op_name, operands, [to_mlir(tensor, g.context) for tensor in result_types], **symbols)


@register_generator("guarded_branch")
def build_guarded_branch(g, _):
    """`if 0 < i < 4: table[i] * (7 // i) elif i > 0: sqrt(table[0]) else: tanh(table[0])`, in either order."""
    table = g.input(TensorType((4, *g.shape(g.between(1, 3))), "f32"))
    index = g.input(TensorType((1,), "i32"), values=np.int32([g.pick(-9, 0, 1, 2, 3, 4, 1000)]))
    condition = g.binary("logical_and", g.binary("greater", index, 0), g.binary("less", index, 4))

    def build_lookup(f, table, index):
        quotient = f.binary("floor_div", f.ints([7]), index)
        return [f.binary("mul", f.gather(table, index, 0), f.cast(quotient, "f32")), quotient]

    def build_default(f, table, index):
        row = f.slice_axis(table, 0, 0, 1)
        builders = {
            "then_subgraph": lambda inner, row: [inner.unary("sqrt", row)],
            "else_subgraph": lambda inner, row: [inner.unary("tanh", row)],
        }
        results = build_call(f, "if", [f.binary("greater", index, 0), row], builders, [type_of(row)], [type_of(row)])
        return [*results, f.unary("neg", index)]

    branches, types = [build_lookup, build_default], [type_of(table), type_of(index)]
    if g.chance(0.5):
        condition, branches = g.unary("logical_not", condition), branches[::-1]
    builders = dict(zip(("then_subgraph", "else_subgraph"), branches, strict=True))
    results = [types[0].with_shape((1, *shape_of(table)[1:])), types[1]]
    return build_call(g, "if", [condition, table, index], builders, types, results)


@register_generator("tensor_list_loop")
def build_tensor_list_loop(g, _, step_count=None):
    """A recurrence that reads one row of a sequence and writes one row of a list a step, as converters lower it."""
    row_count, batch_size, depth, width = step_count or g.between(1, 6), g.between(1, 3), *g.shape(2)
    trip_count = step_count or g.between(max(row_count - 2, 0), row_count)
    is_reversed, uses_update_op, reads_list = g.chance(0.3), g.chance(0.3), not step_count and g.chance(0.2)
    shapes = (row_count, batch_size, width), (batch_size, width), (row_count, batch_size, depth)
    types = [_COUNTER, *(TensorType(shape, "f32") for shape in shapes)]

    def build_start(f, index, fill):
        return f.concat([f.reshape(index, [1]), f.ints([fill, fill])], 0)

    def build_body(f, counter, outputs, hidden, sequence):
        index = f.binary("sub", f.ints(row_count - 1), counter) if is_reversed else counter
        matrices = [f.weights(TensorType((width, size), "f32"), -0.5, 0.5) for size in (depth, width)]
        projected = f.linear(f.gather(sequence, index, 0), matrices[0], f.weights(TensorType((width,), "f32")))
        hidden = f.unary("tanh", f.binary("add", projected, f.linear(hidden, matrices[1], f.none())))
        if reads_list:
            hidden = f.binary("add", hidden, f.reshape(f.reduce("mean", outputs, [0]), shapes[1]))
        row = f.reshape(hidden, (1, *shapes[1]))
        if uses_update_op:
            outputs = f.op("dynamic_update_slice", [outputs, row, build_start(f, index, 0)], types[1])
        else:
            part = TensorType((DYNAMIC,) * 3, "f32")
            before = f.op("slice", [outputs, f.ints([0] * 3), build_start(f, index, -1)], part)
            after = f.op("slice", [outputs, build_start(f, f.binary("add", index, 1), 0), f.ints([-1] * 3)], part)
            outputs = f.op("concatenation", [before, row, after], types[1], axis=0, fused_activation_function="NONE")
        return [f.binary("add", counter, 1), outputs, hidden, sequence]

    builders = {
        "cond_subgraph": lambda f, counter, *_: [f.binary("less", counter, trip_count)],
        "body_subgraph": build_body,
    }
    operands = [g.ints(0), g.operand(types[1], -1, 1, 0.5), g.input(types[2], -1, 1), g.input(types[3])]
    return [g.unary("abs", value) for value in build_call(g, "while", operands, builders, types, types)[1:3]]
