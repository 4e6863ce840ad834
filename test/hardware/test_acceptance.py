"""Forms on which a device's table once disagreed with its compiler."""

import pytest

import tac
from graphs import Graph
from helpers import build_case, f32
from probe import get_runtime_process
from probe_acceptance import compare_placement, count_vela_cpu_ops
from tac.bindings import ir
from tac.ir.types import Quantization, TensorType, to_mlir, type_of


def qi8(*shape, zero_point=0):
    return TensorType(shape, "i8", Quantization.of([0.25], [zero_point]))


def build_matmul(g, left, right):
    return g.op("batch_matmul", [g.input(left), g.weights(right)], left, adj_x=False, adj_y=False)


def build_composite(g, name, result, *tensors, **attributes):
    body = Graph(0, module=g.module, symbol="body")
    first, *_ = [body.input(tensor) for tensor in tensors]
    indices = body.ints(list(range(result.shape[-1])))
    body.close(body.gather(first, indices, result.rank - 1))  # XNNPACK has no gather.
    options = {"decomposition": ir.FlatSymbolRefAttr.get("body", g.context), "composite_attributes": attributes}
    operands = list(map(g.input, tensors))
    return g.opaque("stablehlo_composite", operands, [to_mlir(result, g.context)], name=f"odml.{name}", **options)


HEADS = f32(1, 2, 2, 8)
XNNPACK_GRAPHS = {
    "int8_matmul": (True, lambda g: build_matmul(g, qi8(1, 2, 4), qi8(1, 4, 4))),
    "asymmetric_matmul": (False, lambda g: build_matmul(g, qi8(1, 2, 4), qi8(1, 4, 4, zero_point=3))),
    "rms_norm": (True, lambda g: build_composite(g, "rms_norm", f32(2, 8), f32(2, 8), f32(8), epsilon=1e-5)),
    "rms_norm_scale": (False, lambda g: build_composite(g, "rms_norm", f32(2, 8), f32(2, 8), f32(4), epsilon=1e-5)),
    "swiglu": (True, lambda g: build_composite(g, "swiglu", f32(2, 4), f32(2, 8), gate_size=4)),
    "swiglu_activation": (False, lambda g: build_composite(g, "swiglu", f32(2, 4), f32(2, 8), activation="relu")),
    "attention": (True, lambda g: build_composite(g, "scaled_dot_product_attention", HEADS, *[HEADS] * 3, scale=0.5)),
    "other_composite": (False, lambda g: build_composite(g, "l2_norm", f32(2, 8), f32(2, 8), epsilon=1e-5)),
}


@pytest.mark.parametrize("name", XNNPACK_GRAPHS)
def test_xnnpack_acceptance(name):
    is_supported, build_graph = XNNPACK_GRAPHS[name]
    model = build_case(build_graph).model
    assert (tac.explain(model, device_specs="XNNPACK,CPU").original.ops[0].device == "XNNPACK") == is_supported
    assert (get_runtime_process().load(model, "XNNPACK").delegated > 0) == is_supported


def build_boolean_select(g):
    condition = g.input(TensorType((1, 4), "i1"))
    return g.op("select", [condition, g.input(type_of(condition)), g.input(type_of(condition))], type_of(condition))


def build_lookup(g, dtype):
    table = g.weights(TensorType((5, 4), dtype))
    return g.op("embedding_lookup", [g.input(TensorType((2,), "i32"), 0, 4), table], TensorType((2, 4), dtype))


@pytest.mark.parametrize(
    ("build_graph", "code"),
    [
        (build_boolean_select, "element_type"),
        (lambda g: build_lookup(g, "ui8"), "element_type"),
        (lambda g: build_lookup(g, "f32"), None),
    ],
)
def test_nnapi_element_types(build_graph, code):
    assert tac.explain(build_case(build_graph).model, device_specs="NNAPI,CPU").original.ops[0].code == code


def test_vela_drops_the_ops_that_compute_the_shape_of_a_reshape():
    def build_graph(g):
        value, vector = g.unary("relu", g.input(qi8(-1, 2, 4), values=0)), TensorType((3,), "i32")
        shape = g.concat([g.slice(g.op("shape", [value], vector), [0], [1]), g.ints([8])], 0)
        return g.unary("relu", g.op("reshape", [value, shape], qi8(-1, 8)))

    assert compare_placement(build_case(build_graph).model, "ETHOS_U55")[:2] == (6, 0)


def test_vela_aborts_on_booleans_for_the_u55_until_they_are_folded():
    def build_graph(g):
        condition, value = TensorType((1, 4), "i1"), g.input(qi8(1, 4))
        expanded = g.op("broadcast_to", [g.weights(condition.with_shape((1, 1))), g.ints([1, 4])], condition)
        return g.unary("relu", g.select(expanded, value, g.full((), -1, type_of(value))))

    model = build_case(build_graph).model
    translation = tac.translate(model, device_specs="ETHOS_U55,CPU")
    assert translation.report.original.blockers[0].code == "boolean_abort"
    assert count_vela_cpu_ops(model, "ETHOS_U55") is None
    assert count_vela_cpu_ops(translation.model, "ETHOS_U55").total() == 0
