"""`--runtime-version`. `tools/probe.py` checks the same tables against the wheels themselves."""

import pytest

import tac
from graphs import describe_differences, read_model_bytes, run_on_cpu
from helpers import build_case, f32
from tac.ir.diagnostics import handle_diagnostics
from tac.ir.ops import work_ops
from tac.ir.types import TensorType
from tac.passes import FitOpVersions
from tac.rewriter.budget import SizeBudget, use_size_budget
from tac.rewrites.convolution import UNIT_CONVOLUTION
from tac.rewrites.shape_guards import is_guard_location
from tac.tflite.releases import parse_release
from tac.tflite.versions import VERSION_ATTRIBUTE, get_op_version


def translate(model, release, **options):
    warnings = []
    with handle_diagnostics(warnings.append):
        translation = tac.translate(model, runtime_version=release, precision="f32", validate=False, **options)
    return translation, [warning.message for warning in warnings]


def get_versions(model):
    module = read_model_bytes(model).module
    ops = [op for op in work_ops(module.operation) if not is_guard_location(op.location)]
    return {(op.name.partition(".")[2], get_op_version(op)) for op in ops}


@pytest.mark.parametrize(
    ("op_name", "version", "last_without", "first_with"),
    [
        ("tfl.transpose", 9, "2.1.5", "2.1.6"),
        ("tfl.fully_connected", 17, "2.3.2", "2.4.1"),
        ("tfl.fully_connected", 12, "2.16.2", "1.0.1"),
        ("tfl.gather", 7, "2.14", "2.15.0"),
        ("stablehlo.composite", 1, "2.16.1", "2.17.0"),
    ],
)
def test_kernel_versions(op_name, version, last_without, first_with):
    assert not parse_release(last_without).has_kernel(op_name, version)
    assert parse_release(first_with).has_kernel(op_name, version)


@pytest.mark.parametrize("text", ["", "2", "latest", "2.1.5.1", "v2.1.5", "0.16.0", "2.1.5\n"])
def test_a_malformed_version_is_a_usage_error(text, command):
    outcome = command("translate", "model.tflite", f"--runtime-version={text}")
    assert outcome.status == 2
    assert "must have the form X.Y.Z" in outcome.err


def build_grouped_conv(g):
    operands = [g.input(f32(1, 4, 4, 4)), g.weights(f32(4, 1, 1, 2)), g.weights(f32(4))]
    return g.op("conv_2d", operands, f32(1, 4, 4, 4), **UNIT_CONVOLUTION | {"fused_activation_function": "NONE"})


def build_adjoint_matmul(g):
    return g.op("batch_matmul", [g.input(f32(1, 2, 4)), g.weights(f32(3, 4))], f32(1, 2, 3), adj_x=False, adj_y=True)


DEFECTS = [
    ("2.4.1", "2.5.0", "constant_batch", lambda g: g.binary("add", g.input(f32(3, 5)), g.weights(f32(3, 5)))),
    (
        "2.4.1",
        "2.5.0",
        "constant_batch",
        lambda g: g.binary("sub", g.input(f32(1, 2, 3, 4)), g.weights(f32(2, 2, 3, 4))),
    ),
    ("2.4.1", "2.5.0", "batch_padding", lambda g: g.pad(g.input(f32(1, 2, 2, 4)), [(1, 0), (0, 0), (0, 0), (0, 0)])),
    ("2.3.0", "2.4.1", "group_channels", build_grouped_conv),
    ("2.3.0", "2.4.1", "ignored_attribute", build_adjoint_matmul),
    ("2.2.0", "2.3.0", "constant_indices", lambda g: g.gather(g.input(f32(5, 4)), g.ints([3, 0, 2]), 0)),
    ("2.1.5", "2.1.6", "misaligned_broadcast", lambda g: g.binary("mul", g.input(f32(3, 5)), g.input(f32(2, 3, 5)))),
]


@pytest.mark.parametrize(("last_affected", "first_fixed", "code", "build_graph"), DEFECTS)
def test_a_defect_is_avoided_up_to_its_last_release(last_affected, first_fixed, code, build_graph):
    case = build_case(build_graph)
    assert tac.explain(case.model, runtime_version=first_fixed, precision="f32").original.is_whole
    for release in (last_affected, "2.1.2"):
        translation, warnings = translate(case.model, release)
        assert [blocker.code for blocker in translation.report.original.blockers if blocker.is_hazard] == [code]
        assert (translation.report.translated.is_whole, warnings) == (True, [])
        actual = run_on_cpu(translation.model, case.inputs)
        assert describe_differences(run_on_cpu(case.model, case.inputs), actual) == ""


def test_a_form_that_an_older_parser_does_not_check_is_a_defect():
    model = build_case(lambda g: g.binary("add", g.input(f32(1, 4)), g.unary("relu", g.weights(f32(1, 4))))).model
    reports = [tac.explain(model, runtime_version=release, precision="f32") for release in ("2.1.4", "2.1.5", "2.1.6")]
    assert [report.original.ops[0].is_hazard for report in reports] == [False, True, False]


@pytest.mark.parametrize(
    ("release", "expected"),
    [("2.1.9", "2.1.6, the nearest older"), ("3.0", "2.5.1, the nearest older"), ("2.14.0", "2.1.2, the oldest")],
)
def test_a_release_that_was_not_probed_names_its_table(release, expected):
    model = build_case(lambda g: g.unary("tanh", g.input(f32(1, 4)))).model
    translation, (warning,) = translate(model, release)
    assert expected in warning
    assert translation.report.runtime_release == warning
    assert translate(model, release, device_specs="CPU")[1] == []


def test_a_declared_version_is_lowered_for_the_cpu_too():
    model = build_case(lambda g: g.unary("gelu", g.input(f32(1, 4)), **{VERSION_ATTRIBUTE: 3})).model
    assert get_versions(translate(model, "2.1.6", device_specs="CPU")[0].model) == {("gelu", 3)}
    assert get_versions(translate(model, "2.1.5", device_specs="CPU")[0].model) == {("gelu", 1)}


def test_a_model_that_needs_a_newer_release_is_an_error():
    model = build_case(lambda g: g.unary("sin", g.input(TensorType((1, 4), "f16")))).model
    with pytest.raises(tac.TacError, match=r"2\.1\.5 has no kernel for sin version 2.*needs LiteRT 2\.1\.6 or later"):
        translate(model, "2.1.5")


def test_no_rule_exceeds_the_release(isolated_registry):
    @tac.rule("tanh")
    def raise_version(op, build):
        return build.unary("gelu", op.operands[0], **{VERSION_ATTRIBUTE: 3})

    class Npu(tac.SimpleHardware):
        name, cures, denied = "NPU", (raise_version,), ("tfl.tanh",)

    model = build_case(lambda g: g.unary("tanh", g.input(f32(1, 4)))).model
    tac.register_hardware(Npu)
    assert get_versions(translate(model, "2.1.6", device_specs="NPU,CPU")[0].model) == {("gelu", 3)}
    assert get_versions(translate(model, "2.1.5", device_specs="NPU,CPU")[0].model) == {("tanh", 1)}


def test_rewrites_for_a_release_are_charged_to_the_size_budget():
    def build_graph(g):
        folded = g.binary("squared_difference", g.weights(f32(64, 1, 1, 1, 1)), g.weights(f32(64)))
        return g.binary("add", folded, g.input(f32(64)))

    module = read_model_bytes(build_case(build_graph).model).module
    budget = SizeBudget(module.operation)
    with use_size_budget(budget):
        FitOpVersions("2.1.5").run(module.operation)
    assert budget.reserved_bytes >= (64 * 64 - 2 * 64) * 4


def test_a_broadcast_above_rank_4_is_rewritten_for_older_kernels():
    model = build_case(lambda g: g.binary("less", g.input(f32(2, 1, 2, 3, 4)), g.input(f32(4)))).model
    assert translate(model, "2.1.6", device_specs="CPU")[0].report.rewrites == {}
    assert "elementwise_at_rank_4" in translate(model, "2.1.5", device_specs="CPU")[0].report.rewrites


@pytest.mark.parametrize("also_legalizes", [False, True])
@pytest.mark.parametrize(("version", "is_applied"), [(2, True), (3, False)])
def test_by_default_no_optimization_needs_more_than_tflite_2_14(version, is_applied, also_legalizes, isolated_registry):
    @tac.rule("tanh", operand_producers={0: ["tanh"]})
    def fuse_pair(op, build):
        return build.unary("rsqrt", op.operands[0].owner.operands[0], **{VERSION_ATTRIBUTE: version})

    class Npu(tac.SimpleHardware):
        name, optimizations, cures = "NPU", ((fuse_pair,),), (fuse_pair,) * also_legalizes

    tac.register_hardware(Npu)
    model = build_case(lambda g: g.unary("tanh", g.unary("tanh", g.input(f32(1, 4096))))).model
    assert ("fuse_pair" in translate(model, None, device_specs="NPU,CPU")[0].report.rewrites) == is_applied
