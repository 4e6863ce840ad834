"""The output loads wherever the original loads."""

import numpy as np
import pytest

import tac
from graphs import read_model_bytes
from helpers import (
    build_case,
    build_legalizable_graph,
    f32,
    read_records,
    write_model_with_external_weights,
    write_records,
)
from tac.bindings import ir
from tac.ir.ops import to_attribute, work_ops
from tac.runtime.process import RuntimeProcess
from tac.tflite import container
from tac.tflite.options import write_code
from tac.tflite.runtime_versions import RuntimeUpgrade, find_runtime_upgrade, get_first_runtime_version
from tac.tflite.schema import get_enum_values, get_table
from tac.tflite.versions import VERSION_ATTRIBUTE, compute_minimum_version
from tac.tflite.writer import serialize_model

Q8, Q16 = "!quant.uniform<i8:f32, 0.5>", "!quant.uniform<i16:f32, 0.5>"


@pytest.mark.parametrize(
    ("name", "operands", "result", "expected"),
    [
        ("mul", f"4x{Q8}|4x{Q8}", f"4x{Q8}", 2),
        ("mul", f"4x{Q8}|4x{Q8}", "4x!quant.uniform<i8:f32, 0.125>", 3),
        ("mul", f"4x{Q16}|4x{Q16}", f"4x{Q16}", 4),
        ("mul", "4xi16|4xi16", "4xi16", 7),
        ("maximum", "1x1x1x1x4xf32|1x1x1x1x4xf32", "1x1x1x1x4xf32", 1),
        ("maximum", "1x1x1x1x4xf32|4xf32", "1x1x1x1x4xf32", 3),
        ("fully_connected", f"1x4x{Q16}|4x4x{Q8}|4xi64", f"1x4x{Q16}", 7),
        ("fully_connected", f"1x4x{Q16}|4x4x{Q8}|4xi32", f"1x4x{Q16}", 11),
        ("transpose_conv", "4xi32|1x1x1x1xf32|1x1x1x1xf32|none", "1x1x1x1xf32", 1),
        ("transpose_conv", "4xi32|1x1x1x1xf32|1x1x1x1xf32|1xf32", "1x1x1x1xf32", 3),
        ("gather", "4xf32|2xi16", "2xf32", 6),
        ("split", "i32|4xi32", "4xi32", 3),
        ("cast", "4xf32", "4xf16", 5),
        ("quantize", f"4x{Q8}", f"4x{Q16}", 6),
    ],
)
def test_minimum_version(name, operands, result, expected, context):
    types = [item if item == "none" else f"tensor<{item}>" for item in (*operands.split("|"), result)]
    with context, ir.Location.unknown():
        *operand_types, result_type = map(ir.Type.parse, types)
        source = ir.Operation.create("test.source", operand_types)
        op = ir.Operation.create(f"tfl.{name}", [result_type], list(source.results))
        assert compute_minimum_version(op) == expected
        op.erase()


def test_first_runtime_version():
    assert get_first_runtime_version("tfl.fully_connected", 12) == "2.17.0"
    assert get_first_runtime_version("stablehlo.composite", 1) == "2.17.0"
    assert get_first_runtime_version("add", 99) is None


def get_metadata(root):
    return {item["name"]: bytes(root["buffers"][item["buffer"]]["data"]) for item in root["metadata"]}


@pytest.mark.parametrize(("declared", "expected"), [(b"1.14.0", b"2.3.0"), (b"2.16.0", b"2.16.0")])
def test_min_runtime_version_covers_every_op(declared, expected, tmp_path):
    root = read_records(build_case(lambda g: g.unary("tanh", g.input(f32(1, 8)))).model)
    root = root.updated(
        metadata=(get_table("Metadata")(name=b"min_runtime_version", buffer=len(root["buffers"])),),
        buffers=(*root["buffers"], get_table("Buffer")(data=declared.ljust(16, b"\0"))),
    )
    model = read_model_bytes(write_records(tmp_path / "model.tflite", root))
    assert find_runtime_upgrade(model) is None
    (op,) = work_ops(model.module.operation)
    op.attributes[VERSION_ATTRIBUTE] = to_attribute(3, op.context)
    assert find_runtime_upgrade(model) == RuntimeUpgrade("1.14.0", "2.3.0", "tanh", 3)
    assert get_metadata(read_records(serialize_model(model))) == {b"min_runtime_version": expected.ljust(16, b"\0")}


def test_an_unused_dispatch_opcode_is_ignored(tmp_path):
    root = read_records(build_case(build_legalizable_graph).model)
    dispatch = write_code(get_enum_values("BuiltinOperator")["CUSTOM"], b"DISPATCH_OP", 1)
    path = write_records(tmp_path / "model.tflite", root.updated(operator_codes=(*root["operator_codes"], dispatch)))
    assert tac.translate(path, require_full=True).model != path.read_bytes()


def test_moving_weights_out_of_the_flatbuffer_adds_buffer_location(monkeypatch):
    case = build_case(lambda g: g.binary("add", g.input(f32(1, 4096)), g.constant(np.arange(4096, dtype=np.float32))))
    assert b"buffer_location" not in get_metadata(read_records(case.model))
    monkeypatch.setattr(container, "FLATBUFFER_LIMIT_BYTES", 8192)
    written = serialize_model(tac.Model(read_model_bytes(case.model).module))
    assert get_metadata(read_records(written))[b"buffer_location"] == b"outside flatbuffers"


@pytest.mark.parametrize("device_specs", ["GPU,CPU", "CPU"])
def test_external_weights_load_from_the_output_directory(device_specs, tmp_path):
    original = write_model_with_external_weights(tmp_path / "source")
    (tmp_path / "deep" / "target").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "target")
    output = tmp_path / "link" / "out.tflite"
    tac.translate(original, output, device_specs=device_specs.split(","))
    with RuntimeProcess() as process:
        process.load(str(output), "CPU")
        (result,) = process.run({"in0": np.ones((1, 8), np.float32)}).values()
    logits = np.linspace(-1, 1, 64).reshape(8, 8).sum(1)
    np.testing.assert_allclose(result[0], logits - np.log(np.exp(logits).sum()), atol=1e-5)


def test_external_weights_are_verified_and_never_overwritten(tmp_path):
    original = write_model_with_external_weights(tmp_path)
    assert tac.translate(original, device_specs=["CPU"], verify=True).verdict
    with pytest.raises(tac.TacError, match=r"weights\.bin is an input"):
        tac.translate(original, tmp_path / "weights.bin")


def test_stages_load_external_weights(tmp_path):
    tac.translate(write_model_with_external_weights(tmp_path), stages=tmp_path / "stages", device_specs=["CPU"])
    with tac.StagedModel(tmp_path / "stages") as model:
        assert model.run({"in0": np.ones((1, 8))})["out0"].argmax() == 7
