"""LiteRT compiles a model for the GPU only if it can size every tensor beforehand."""

import numpy as np
import pytest

import tac
from graphs import Graph, run_on_cpu
from helpers import build_case, f32
from probe import get_runtime_process, predict_gpu_result
from tac.bindings import ir
from tac.ir.diagnostics import handle_diagnostics
from tac.ir.types import TensorType
from tac.runtime.cpu import RunError

MASKS = dict.fromkeys(("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)


def i32(*shape):
    return TensorType(shape, "i32")


def build_batch(g, *shape):
    return g.unary("tanh", g.input(f32(-1, *shape), values=np.ones((1, *shape), np.float32)))


def build_shape(g):
    return g.op("shape", [build_batch(g, 4)], i32(2))


def build_fill(g, shape):
    return g.op("fill", [shape, g.full((), 1, f32())], f32(-1, -1))


def build_transpose_conv(g):
    """As Keras exports `Conv2DTranspose` for the batch size None."""
    image = build_batch(g, 2, 2, 4)
    bounds = g.ints([0]), g.ints([1]), g.ints([1])
    batch = g.op("strided_slice", [g.op("shape", [image], i32(4)), *bounds], i32(), **MASKS | {"shrink_axis_mask": 1})
    shape = g.op("pack", [batch, g.ints(4), g.ints(4), g.ints(4)], i32(4), axis=0, values_count=4)
    options = {"padding": "SAME", "stride_h": 2, "stride_w": 2, "fused_activation_function": "NONE"}
    return g.op("transpose_conv", [shape, g.weights(f32(4, 2, 2, 4)), image, g.none()], f32(-1, 4, 4, 4), **options)


def define_function(g, symbol, tensor, build_result):
    inner = Graph(0, module=g.module, symbol=symbol)
    inner.close(build_result(inner, inner.input(tensor, values=0)))
    return ir.FlatSymbolRefAttr.get(symbol, g.context)


def build_branches(g, then_size):
    then_branch = define_function(
        g, "then", f32(4), lambda inner, x: inner.slice(inner.unary("abs", x), [0], [then_size])
    )
    else_branch = define_function(g, "else", f32(4), lambda inner, x: inner.unary("abs", x))
    operands = [g.input(TensorType((), "i1")), g.input(f32(4))]
    result_type = ir.Type.parse("tensor<?xf32>", g.context)
    return g.opaque("if", operands, [result_type], then_subgraph=then_branch, else_subgraph=else_branch)[0]


def build_growing_loop(g):
    def build_condition(inner, x):
        return inner.binary("less", inner.op("sum", [x, inner.ints([0])], f32(), keep_dims=False), 8)

    condition = define_function(g, "condition", f32(-1), build_condition)
    body = define_function(
        g,
        "body",
        f32(-1),
        lambda inner, x: inner.op(
            "concatenation", [x, inner.full((1,), 4, f32())], f32(-1), axis=0, fused_activation_function="NONE"
        ),
    )
    start = g.input(f32(-1), values=np.ones(1, np.float32))
    return g.opaque("while", [start], [start.type], cond_subgraph=condition, body_subgraph=body)[0]


def build_variable(g, shape):
    value, resource = g.input(f32(*shape)), ir.Type.parse("tensor<!tf_type.resource>", g.context)
    (handle,) = g.opaque("var_handle", [], [resource], container="", shared_name="state")
    g.opaque("assign_variable", [handle, value], [])
    return g.unary("abs", *g.opaque("read_variable", [handle], [value.type]))


COMPILING_GRAPHS = {
    "shape": lambda g: build_fill(g, build_shape(g)),
    "mul": lambda g: build_fill(g, g.binary("mul", build_shape(g), 2)),
    "tile": lambda g: build_fill(g, g.tile(build_shape(g), [1])),
    "reduction": lambda g: build_fill(g, g.tile(g.reduce("reduce_prod", build_shape(g), [0]), [2])),
    "static_slice": lambda g: g.op("slice", [build_batch(g, 4), g.ints([0, 0]), g.ints([1, 2])], f32(1, 2)),
    "equal_branches": lambda g: build_branches(g, 4),
    "vector_variable": lambda g: build_variable(g, (1,)),
}
FAILING_GRAPHS = {
    "add": lambda g: build_fill(g, g.binary("add", build_shape(g), 1)),
    "transpose_conv": build_transpose_conv,
    "slice": lambda g: g.op("slice", [build_batch(g, 4), g.ints([0, 0]), g.ints([-1, 2])], f32(-1, 2)),
    "top_k": lambda g: g.ops("topk_v2", [build_batch(g, 4), g.ints(2)], [f32(-1, 2), i32(-1, 2)])[0],
    "segment_sum": lambda g: g.op("segment_sum", [g.input(f32(2, 4)), g.ints([0, 0])], f32(1, 4)),
    "unequal_branches": lambda g: build_branches(g, 2),
    "growing_loop": build_growing_loop,
    "scalar_variable": lambda g: build_variable(g, ()),
}


@pytest.mark.parametrize("name", [*COMPILING_GRAPHS, *FAILING_GRAPHS])
def test_compile_failures_are_predicted(name, gpu):
    case = build_case((COMPILING_GRAPHS | FAILING_GRAPHS)[name])
    run_on_cpu(case.model, case.inputs)
    try:
        get_runtime_process().load(case.model, "GPU")
        fails = False
    except RunError:
        fails = True
    assert fails == predict_gpu_result(case.model)[1] == (name in FAILING_GRAPHS)


def collect_warnings(model, **options):
    warnings = []
    with handle_diagnostics(warnings.append):
        report = tac.translate(model, precision="f32", **options).report
    return report, [warning.message for warning in warnings]


def test_the_warning_names_the_input_shape_that_removes_it():
    model = build_case(build_transpose_conv).model
    _, (warning,) = collect_warnings(model)
    assert "transpose_conv" in warning
    assert warning.endswith("--input-shape in0=1,2,2,4")
    report, warnings = collect_warnings(model, input_shapes={"in0": (1, 2, 2, 4)})
    assert (report.translated.is_whole, warnings) == (True, [])


def test_no_input_shape_is_suggested_for_a_data_dependent_size():
    _, (warning,) = collect_warnings(
        build_case(lambda g: g.op("where", [build_batch(g, 4)], TensorType((-1, 2), "i64"))).model
    )
    assert "--stages" in warning
    assert "--input-shape" not in warning
