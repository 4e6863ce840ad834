"""Legality results, their cache, and table overlays."""

import pickle

import numpy as np
import pytest

import tac
from graphs import Graph
from helpers import build_case, f32
from tac.bindings import ir
from tac.hardware import create_hardware
from tac.hardware.gpu import Gpu
from tac.hardware.ml_drift import ML_DRIFT_TABLE
from tac.ir.ops import get_producer, work_ops
from tac.ir.types import type_of
from tac.target.legality import get_reason_code
from tac.target.table import OpSupport, TableOverlay


def find_reasons(build_graph, table=Gpu.table):
    hardware, case = create_hardware("GPU"), build_case(build_graph)
    hardware.table = table
    return [hardware.refusal(op) for op in work_ops(case.module.operation.regions[0].blocks[0].operations[0])]


def find_codes(build_graph, table=Gpu.table):
    return list(map(get_reason_code, find_reasons(build_graph, table)))


def test_a_reason_renders_its_values_and_a_plain_hazard_stays_literal():
    (reason,) = find_reasons(lambda g: g.unary("abs", g.input(f32(1, 2, 1, 2, 1))))
    assert reason == "operand 0 has rank 5; GPU supports at most rank 4"
    copy = pickle.loads(pickle.dumps(reason))
    assert (copy, copy.code, copy.values["rank"]) == (reason, "max_rank", 5)
    assert (tac.Hazard("{braces}"), tac.Hazard("text").code) == ("{braces}", None)


def check_float_constant(info):
    if info.get_constant(1).max() > 10:
        yield "large constant"


def check_producer(info):
    if get_producer(info.op.operands[0]) is not None:
        yield "has a producer"


@pytest.mark.parametrize("check", [check_float_constant, check_producer])
def test_a_check_that_reads_beyond_the_key_is_not_cached(check):
    def build_graph(g):
        value = g.input(f32(1, 4))
        return [g.binary("mul", g.binary("mul", value, 2.0), 20.0), g.binary("mul", value, 3.0)]

    reasons = find_reasons(build_graph, Gpu.table.apply_overlay(TableOverlay(checks={"mul": [check]})))
    assert list(map(bool, reasons)) == [False, True, False]


def test_a_check_runs_once_for_each_key():
    calls = []

    def record_call(info):
        calls.append(info.get_ints(1))
        yield from ()

    def build_graph(g):
        value = g.input(f32(2, 4).with_dtype("i32"))
        return [g.binary("add", value, addend) for addend in (1, 2, 1, 2)]

    find_reasons(build_graph, Gpu.table.apply_overlay(TableOverlay(common_checks=[record_call])))
    assert calls == [[1], [2]]


def test_an_overlay_changes_entries_versions_and_defects_but_not_its_base():
    def build_graph(g):
        value = g.unary("leaky_relu", g.input(f32(1, 4)), alpha=2.0)
        return g.unary("log_softmax", g.unary("abs", g.unary("tanh", value)))

    overlay = TableOverlay(
        ops={"abs": None, "log_softmax": OpSupport({"f32"})},
        max_versions={"tanh": 0},
        ignored_codes=["leaky_relu_alpha"],
    )
    assert find_codes(build_graph, Gpu.table.apply_overlay(overlay)) == [None, "max_version", "unsupported_op", None]
    assert find_codes(build_graph) == ["leaky_relu_alpha", None, None, "unsupported_op"]
    assert find_codes(build_graph, ML_DRIFT_TABLE) == [None, None, None, "unsupported_op"]


LAYER_NORM, GROUP_NORM = {"sub_type": 1}, {"sub_type": 0, "num_groups": 2}


@pytest.mark.parametrize(
    ("name", "shape", "scale", "attributes", "code"),
    [
        ("odml.rms_norm", (2, 8), np.ones(8), {}, "composite_crash"),
        ("odml.rms_norm", (8,), np.ones(8), {}, "norm_parameter_shape"),
        ("odml.rms_norm", (2, 8), np.ones(1), {}, "norm_parameter_shape"),
        ("odml.rms_norm", (2, 8), f32(8), {}, "non_constant_operand"),
        ("odml.group_norm", (1, 2, 8), f32(8), LAYER_NORM, "composite_crash"),
        ("odml.group_norm", (1, 2, 8), np.ones((1, 8)), LAYER_NORM, "norm_parameter_shape"),
        ("odml.group_norm", (1, 2, 2, 8), np.ones(8), GROUP_NORM, "composite_crash"),
        ("odml.group_norm", (1, 8, 2, 8), np.ones(8), GROUP_NORM | {"channel_axis": 1}, "channel_axis"),
        ("odml.swiglu", (1, 2, 2, 8), f32(1, 2, 2, 8), {}, "composite_crash"),
        ("odml.scaled_dot_product_attention", (1, 2, 2, 8), f32(1, 2, 2, 8), {}, "operand_count"),
        ("odml.l2_norm", (2, 8), np.ones(8), {}, "composite"),
    ],
)
def test_an_accepted_composite_is_a_known_defect(name, shape, scale, attributes, code):
    def build_graph(g):
        operands = [g.input(f32(*shape))]
        operands.append(g.constant(np.float32(scale)) if isinstance(scale, np.ndarray) else g.input(scale))
        body = Graph(0, module=g.module, symbol="body")
        arguments = [body.input(type_of(value)) for value in operands]
        body.close(body.unary("tanh", arguments[0]))
        options = {"decomposition": ir.FlatSymbolRefAttr.get("body", g.context), "name": name}
        options["composite_attributes"] = attributes | {"epsilon": 1e-5}
        return g.opaque("stablehlo_composite", operands, [operands[0].type], **options)

    (reason,) = find_reasons(build_graph)
    assert (reason.code, isinstance(reason, tac.Hazard)) == (code, code == "composite_crash")


def test_a_layer_scale_of_higher_rank_is_no_defect():
    assert find_codes(lambda g: g.binary("mul", g.input(f32(5, 8)), g.weights(f32(1, 1, 8)))) == [None]


@pytest.mark.parametrize(("dtype", "warning_count"), [("i16", 1), ("i32", 0)])
def test_int16_interface_gets_a_warning(dtype, warning_count, command, tmp_path):
    case = build_case(lambda g: g.cast(g.input(f32(4).with_dtype(dtype)), "f32"))
    (tmp_path / "model.tflite").write_bytes(case.model)
    _, _, errors = command("translate", tmp_path / "model.tflite", "-o", tmp_path / "out.tflite", "--precision=f32")
    assert errors.count("is int16") == warning_count
