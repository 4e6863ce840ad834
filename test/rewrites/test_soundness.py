"""Translation preserves state, non-finite values, wraparound, run-time shapes and int8 saturation."""

import numpy as np
import pytest

import tac
from chain_cases import build_sparse_matrix
from graphs import Graph, describe_differences, run_on_cpu
from helpers import assert_same_results, build_case, f32, get_op_names, i32
from random_graphs import build_variable
from tac.bindings import ir
from tac.ir.types import Quantization, TensorType, to_mlir, type_of
from tac.runtime.cpu import CpuModel, RunError
from tac.runtime.process import RuntimeProcess

NON_FINITE = np.float32([[1, np.nan, -2, np.inf, -np.inf, -0.0, 0, 5]])
INTEGERS = np.int32([[300, -1, 4097, 2**31 - 1, -(2**31), 65536, -200, 256]])


def translate(case, devices=("GPU", "CPU")):
    return tac.translate(case.model, device_specs=devices).model


def add_input(g, array):
    return g.input(TensorType(array.shape, f"{array.dtype.kind}{8 * array.itemsize}"), values=array)


def define_function(g, symbol, build_body, *argument_types):
    body = Graph(0, module=g.module, symbol=symbol)
    body.close(*build_body(body, *map(body.input, argument_types)))
    return ir.FlatSymbolRefAttr.get(symbol, g.context)


def call_composite(g, decomposition, x):
    return g.opaque("stablehlo_composite", [x], [x.type], name="test.body", decomposition=decomposition)[0]


def add_noise(g, x):
    seeds = {name: ir.Attribute.parse("5 : i64", g.context) for name in ("seed", "seed2")}
    return g.unary("tanh", g.binary("add", x, g.op("random_uniform", [g.ints([1, 8])], f32(1, 8), **seeds)))


def build_seeded_loop(g):
    types = i32(), f32(1, 8)
    condition = define_function(g, "condition", lambda f, index, _: [f.binary("less", index, 3)], *types)
    body = define_function(g, "body", lambda f, index, x: [f.binary("add", index, 1), add_noise(f, x)], *types)
    operands, results = [g.ints(0), g.unary("tanh", g.input(types[1]))], [to_mlir(item, g.context) for item in types]
    return g.unary("tanh", g.opaque("while", operands, results, cond_subgraph=condition, body_subgraph=body)[1])


def build_seeded_composites(g):
    noise = define_function(g, "noise", lambda f, x: [add_noise(f, x)], f32(1, 8))
    x = g.unary("tanh", g.input(f32(1, 8)))
    return g.concat([call_composite(g, noise, x) for _ in range(3)], 0)


def build_unused_stateful_composite(g):
    """The composite and the main function add to one variable."""
    x = g.input(f32(1, 8))
    total = build_variable(g, x, [])
    (handle,) = [op for op in g.created if op.name.endswith("var_handle")]

    def assign(f, value):
        (own_handle,) = f.opaque("var_handle", [], [handle.result.type], **dict(handle.attributes.items()))
        f.opaque("assign_variable", [own_handle, f.binary("mul", value, 3)], [])
        return [f.unary("neg", value)]

    call_composite(g, define_function(g, "assign", assign, f32(1, 8)), total)
    return g.op("broadcast_to", [total, g.ints([3, 8])], f32(3, 8))


def build_where(g):
    """The result of `where` is declared with one row, as in a file without shape signatures."""
    mask = g.input(TensorType((8,), "i1"), values=np.arange(8) % 2 == 0)
    return g.op("where", [mask], TensorType((1, 1), "i64"))


def build_reshape_to_input_shape(g):
    return g.op("reshape", [g.input(f32(12)), add_input(g, np.int32([3, 4]))], f32(1, 12))


def build_broadcast_to_dynamic_batch(g):
    rows = g.op("broadcast_to", [g.input(f32(1, 4)), g.ints([3, 4])], f32(3, 4))
    batch = g.input(f32(-1, 4), values=np.ones((1, 4), np.float32))
    return g.op("add", [rows, batch], f32(-1, 4), fused_activation_function="NONE")


CPU_GRAPHS = {
    "seeded loop": build_seeded_loop,
    "seeded composites": build_seeded_composites,
    "unused stateful composite": build_unused_stateful_composite,
    "shape of where": lambda g: g.cast(g.op("shape", [build_where(g)], i32(2)), "f32"),
    "zeros_like of where": lambda g: g.unary("zeros_like", g.cast(build_where(g), "f32")),
    "reshape to an input shape": lambda g: g.unary("tanh", build_reshape_to_input_shape(g)),
    "broadcast to a dynamic batch": build_broadcast_to_dynamic_batch,
    "float to int64 to int32": lambda g: g.cast(g.cast(add_input(g, np.float32([[3e9, -3e9, 5]])), "i64"), "i32"),
}


@pytest.mark.parametrize("build", CPU_GRAPHS.values(), ids=CPU_GRAPHS)
def test_translation_preserves_results_across_calls(build):
    case = build_case(build)
    translated = translate(case)
    assert_same_results(case, translated, calls=3)
    assert run_on_cpu(translated, case.inputs)["out0"].shape == run_on_cpu(case.model, case.inputs)["out0"].shape


def build_int64_chain(g):
    x = g.cast(add_input(g, INTEGERS), "i64")
    for index in range(60):
        x = g.binary(("mul", "add", "sub")[index % 3], x, 3 + index % 2 if index < 12 else 1)
    return g.cast(x, "i32")


def build_sparse_layer(g):
    """The dense weights exceed the size budget."""
    weights = build_sparse_matrix(g, np.eye(256, 512, dtype=np.float32))
    return g.linear(g.input(f32(1, 512)), g.unary("densify", weights), g.none())


def cast_through(dtype, array):
    return lambda g: g.cast(g.cast(add_input(g, array), dtype), "i32")


GPU_GRAPHS = {
    "nan_to_num": lambda g: g.select(g.binary("not_equal", x := add_input(g, NON_FINITE), x), g.full((), 0, f32()), x),
    "is not NaN": lambda g: g.cast(g.binary("equal", x := add_input(g, NON_FINITE), x), "i32"),
    "int8 equals itself": lambda g: g.cast(g.binary("equal", x := g.input(g.tensor((1, 64), "qi8")), x), "i32"),
    "int64 chain": build_int64_chain,
    "sparse weights": build_sparse_layer,
    **{f"i32 to {dtype}": cast_through(dtype, INTEGERS) for dtype in ("ui8", "i8", "i16")},
    **{f"f32 to {dtype}": cast_through(dtype, NON_FINITE * 100) for dtype in ("ui8", "i8")},
}


@pytest.fixture(scope="module")
def worker_process():
    with RuntimeProcess() as process:
        yield process


@pytest.mark.parametrize("build", GPU_GRAPHS.values(), ids=GPU_GRAPHS)
def test_translation_is_fully_delegated_and_correct(build, gpu, worker_process):
    case = build_case(build)
    translated = translate(case)
    assert_same_results(case, translated)
    counts = worker_process.load(translated, "GPU")
    assert counts.delegated == counts.nodes
    assert describe_differences(run_on_cpu(case.model, case.inputs), worker_process.run(case.inputs)) == ""


def test_clamped_cast_to_uint8_is_not_rewritten():
    case = build_case(lambda g: g.cast(g.binary("minimum", g.binary("maximum", g.input(f32(1, 8)), 0), 255), "ui8"))
    assert get_op_names(translate(case)) == ["maximum", "minimum", "cast"]


def test_int64_gather_index_stays_out_of_range():
    case = build_case(lambda g: g.unary("tanh", g.gather(g.input(f32(4, 8)), add_input(g, np.int64([2**32])), 0)))
    model = CpuModel(translate(case))
    with pytest.raises(RunError, match="out of bounds"):
        model.run(case.inputs)


@pytest.mark.parametrize(
    ("op_name", "constant", "zero_point", "stays_quantized"),
    [
        ("add", [0, -1e4], -128, True),
        ("sub", [0, 1e4], 5, True),
        ("add", [0, -1e9], 0, False),
        ("mul", 1000, -10, False),
        ("mul", 20, -10, True),
        ("maximum", -1e9, -10, True),
        ("minimum", np.inf, 10, True),
    ],
)
def test_int8_region_saturates(op_name, constant, zero_point, stays_quantized):
    def build(g):
        tensor = TensorType((1, 128, 2), "i8", Quantization.of([0.125], [zero_point]))
        x = g.input(tensor, values=np.arange(-128, 128, dtype=np.int8).reshape(tensor.shape))
        return g.quantize(g.binary(op_name, g.dequantize(x), g.constant(np.array(constant, np.float32))), type_of(x))

    case = build_case(build)
    translated = translate(case, ("ETHOS_U55", "CPU"))
    assert describe_differences(run_on_cpu(case.model, case.inputs), run_on_cpu(translated, case.inputs)) == ""
    assert ("dequantize" not in get_op_names(translated)) == stays_quantized
