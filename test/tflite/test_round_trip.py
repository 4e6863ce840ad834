"""What a model holds survives its translation."""

import io
import zipfile

import numpy as np
import pytest

import tac
from graphs import read_model_bytes
from helpers import EXAMPLE, assert_same_results, build_case, build_legalizable_graph, f32, get_op_names, read_records
from random_graphs import build_variable
from tac.ir.diagnostics import handle_diagnostics
from tac.rewrites.folding import fold_constants
from tac.runtime.cpu import CpuModel
from tac.support.files import InputFile
from tac.testing import apply_once
from tac.tflite import container
from tac.tflite.container import write_container
from tac.tflite.decode import Decoder
from tac.tflite.runtime_metadata import RUNTIME_METADATA
from tac.tflite.schema import get_enum_values, get_table
from tac.tflite.writer import serialize_model

TYPES, CODES = get_enum_values("TensorType"), get_enum_values("BuiltinOperator")


def serialize_records(root, appended=None):
    out = io.BytesIO()
    write_container(out, root, appended, None)
    return out.getvalue()


def to_plain_data(value):
    """A record as comparable values."""
    if isinstance(value, dict):
        return {name: to_plain_data(item) for name, item in value.items()}
    return (
        [*map(to_plain_data, value)] if isinstance(value, tuple) else bytes(value) if hasattr(value, "view") else value
    )


def add_extra_operator(code, tensors, custom_code=b"", **fields):
    """The curable model, and beside it an operator on the given tensors, each with its data."""
    root = read_records(build_case(build_legalizable_graph).model)
    (graph,), first = root["subgraphs"], len(root["subgraphs"][0]["tensors"])
    added = [
        get_table("Tensor")(name=b"extra%d" % n, buffer=len(root["buffers"]) + n, **item)
        for n, (item, _) in enumerate(tensors)
    ]
    result = get_table("Tensor")(name=b"result", shape=(1, 4), type=TYPES["FLOAT32"])
    inputs = (graph["inputs"][0], *range(first, first + len(added)))
    operator = get_table("Operator")(
        opcode_index=len(root["operator_codes"]), inputs=inputs, outputs=(first + len(added),), **fields
    )
    graph = graph.updated(
        tensors=(*graph["tensors"], *added, result),
        operators=(*graph["operators"], operator),
        outputs=(*graph["outputs"], first + len(added)),
    )
    opcode = get_table("OperatorCode")(builtin_code=code, deprecated_builtin_code=min(code, 127), version=1).updated(
        custom_code=custom_code
    )
    buffers = (*root["buffers"], *(get_table("Buffer")(data=data) for _, data in tensors))
    return serialize_records(
        root.updated(subgraphs=(graph,), operator_codes=(*root["operator_codes"], opcode), buffers=buffers)
    )


def create_quantization(count, **fields):
    return get_table("QuantizationParameters")(scale=(0.5,) * count, zero_point=(0,) * count, **fields)


BLOCKS = get_table("QuantizationParameters")(
    details_type=get_enum_values("QuantizationDetails")["BlockwiseQuantization"],
    details=get_table("BlockwiseQuantization")(scales=4, zero_points=-1, block_size=4),
)
SPARSITY = get_table("SparsityParameters")(
    traversal_order=(0,),
    dim_metadata=(
        get_table("DimensionMetadata")(
            format=1,
            array_segments_type=3,
            array_segments=get_table("Uint8Vector")(values=(0, 1)),
            array_indices_type=3,
            array_indices=get_table("Uint8Vector")(values=(2,)),
        ),
    ),
)
EXTRAS = {
    "int4 per axis and an int64 bias": (
        CODES["FULLY_CONNECTED"],
        [
            ({"shape": (4, 8), "type": TYPES["INT4"], "quantization": create_quantization(4)}, bytes(range(16))),
            (
                {"shape": (4,), "type": TYPES["INT64"], "quantization": create_quantization(4)},
                np.int64([2**40, 1, 2, 3]).tobytes(),
            ),
        ],
    ),
    "blockwise": (
        CODES["FULLY_CONNECTED"],
        [
            ({"shape": (4, 8), "type": TYPES["INT4"], "quantization": BLOCKS}, bytes(range(16))),
            ({"shape": (4, 2), "type": TYPES["FLOAT16"]}, bytes(range(16))),
        ],
    ),
    "sparse": (CODES["CUSTOM"], [({"shape": (4,), "sparsity": SPARSITY}, bytes(range(4)))], b"Sparse"),
    "a variable": (CODES["CUSTOM"], [({"shape": (1, 4), "is_variable": True}, b"")], b"Stateful"),
    "an op newer than the schema": (4000, [({"shape": (1,)}, b"1234")]),
}


@pytest.mark.parametrize("extra", EXTRAS.values(), ids=EXTRAS)
def test_unusual_tensors_and_ops_survive_a_change_elsewhere(extra):
    model = add_extra_operator(*extra, custom_options=b"\x00opaque\xff")
    assert serialize_model(read_model_bytes(model)) == model
    with handle_diagnostics(lambda _: None):
        translated = tac.translate(model, device_specs="REWRITER,CPU").model
    assert "log_softmax" not in get_op_names(translated)

    def extras(root):
        (graph,) = root["subgraphs"]
        (operator,) = [item for item in graph["operators"] if graph["tensors"][item["outputs"][0]]["name"] == b"result"]
        tensors = [graph["tensors"][number] for number in operator["inputs"][1:]]
        data = [root["buffers"][tensor["buffer"]]["data"] for tensor in tensors]
        return to_plain_data(
            (root["operator_codes"][operator["opcode_index"]], operator["custom_options"], *tensors, *data)
        )

    assert extras(read_records(translated)) == extras(read_records(model))


@pytest.fixture(autouse=True)
def rewriter(isolated_registry):
    """A device that rewrites one kind of op, whatever else the model holds."""
    from tac.rewrites.reductions import expand_log_softmax

    tac.register_hardware(
        type("Rewriter", (tac.SimpleHardware,), {"name": "REWRITER", "patterns": [expand_log_softmax]})
    )


def test_signatures_names_metadata_and_appended_files_survive():
    labels = io.BytesIO()
    with zipfile.ZipFile(labels, "w") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    model = serialize_records(read_records(EXAMPLE), labels.getvalue())
    translated = tac.translate(model).model
    before, after = read_records(model), read_records(translated)
    assert translated != model
    assert zipfile.ZipFile(io.BytesIO(translated)).read("labels.txt") == b"cat\ndog\n"
    assert CpuModel(translated).get_signatures() == CpuModel(model).get_signatures()
    assert to_plain_data(after["signature_defs"]) == to_plain_data(before["signature_defs"])
    assert before["metadata"]
    for old, new in zip(before["metadata"], after["metadata"], strict=True):
        assert (old["name"], to_plain_data(before["buffers"][old["buffer"]])) == (
            new["name"],
            to_plain_data(after["buffers"][new["buffer"]]),
        )


def test_writes_to_variables_and_their_initializers_survive():
    case = build_case(lambda g: g.unary("log_softmax", g.unary("tanh", build_variable(g, g.input(f32(1, 8)), []))))
    translated = tac.translate(case.model).model
    assert get_op_names(translated).count("assign_variable") == 2
    assert "log_softmax" not in get_op_names(translated)
    assert_same_results(case, translated, calls=3)


def test_weights_that_nothing_uses_are_dropped():
    def build(g):
        return g.binary("add", g.input(f32(1, 4)), g.reduce("sum", g.weights(f32(50_000, 4)), [0]))

    case = build_case(build)
    assert len(case.model) > 800_000
    model = read_model_bytes(case.model)
    apply_once(fold_constants, model.module)
    assert len(serialize_model(model)) < 2000


def test_weights_move_out_of_the_flatbuffer_when_it_cannot_hold_them(monkeypatch):
    case = build_case(
        lambda g: g.unary("log_softmax", g.linear(g.input(f32(1, 200)), g.weights(f32(200, 200)), g.none()))
    )
    monkeypatch.setattr(container, "FLATBUFFER_LIMIT_BYTES", 100_000)
    translated = tac.translate(case.model).model
    assert container.read_container(InputFile(translated)).keeps_data_outside
    assert all(item["data"].offset % 16 == 0 for item in read_records(translated)["buffers"] if item["data"])
    assert_same_results(case, translated)


def test_mlir_text_is_a_whole_model(command, tmp_path):
    assert command("opt", EXAMPLE, "-o", tmp_path / "model.mlir").status == 0
    assert tac.verify(EXAMPLE, tac.translate(tmp_path / "model.mlir").model)


def test_a_reshape_to_a_scalar_has_a_shape_that_the_runtime_takes_for_constant():
    root = read_records(build_case(lambda g: g.reshape(g.input(f32(1, 1)), ())).model)
    (graph,) = root["subgraphs"]
    assert "data" in root["buffers"][graph["tensors"][graph["operators"][0]["inputs"][1]]["buffer"]]


def test_runtime_metadata_names_each_operators_own_device(command, tmp_path):
    def build(g):
        x = g.linear(g.input(f32(1, 4)), g.weights(f32(4, 4)), g.none())
        return g.binary("bitwise_xor", g.cast(x, "i32"), 5)

    (tmp_path / "in.tflite").write_bytes(build_case(build).model)
    for flags in (["--output-mlir"], []):
        assert (
            command(
                "translate", tmp_path / "in.tflite", "-o", tmp_path / "out.x", "--export-runtime-metadata", *flags
            ).status
            == 0
        )
        assert command("opt", tmp_path / "out.x").status == 0
    metadata = Decoder(InputFile(tmp_path / "out.rtmeta")).decode(RUNTIME_METADATA)
    names, entries = metadata["hardwares"]["hardware_name"], metadata["subgraph_metadata"][0]["op_metadata"]
    assert [(item["index"], names[item["hardware"]]) for item in entries] == [(0, b"GPU"), (1, b"GPU"), (2, b"CPU")]
    assert entries[2]["op_costs"][0] == -1 < entries[2]["op_costs"][1]
