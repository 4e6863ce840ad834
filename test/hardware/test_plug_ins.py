import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

import tac
from helpers import DATA, EXAMPLE, ROOT, assert_same_results, build_case, build_legalizable_graph, f32, get_op_names
from tac.bindings import PACKAGE, ir
from tac.hardware import get_hardware, registry
from tac.ir.ops import work_ops
from tac.passes import TargetAnnotation
from tac.testing import check_rule

pytestmark = pytest.mark.usefixtures("isolated_registry")


def register_device(**members):
    tac.register_hardware(type("Mine", (tac.SimpleHardware,), {"name": "Mine", "advantage": 1000, **members}))


def test_a_name_that_is_registered_again_is_replaced_everywhere():
    register_device(advantage=2)
    assert get_hardware("mine").advantage == 2
    register_device(advantage=3)
    assert get_hardware("mine").advantage == registry.create_hardware("MINE").advantage == 3


def test_an_operation_entry_overrides_the_default_cost():
    class Free(tac.TargetHardwareOperation):
        def cost(self, op):
            return 0.25

    register_device(operations={"tfl.tanh": Free()})
    case = build_case(build_legalizable_graph)
    tanh = work_ops(case.module.operation)[0]
    assert get_hardware("mine").op_cost(tanh) == 0.25
    with pytest.raises(tac.TacError, match="already has an entry"):
        get_hardware("mine").register_operation("tfl.tanh", Free())


def test_a_device_brings_its_own_pdl_file():
    register_device(
        denied=["tfl.sub"], cures=[tac.pdl_rule(ROOT / "dialects" / "tfl" / "arithmetic" / "sub_to_add.pdl.mlir")]
    )
    case = build_case(lambda g: g.binary("sub", g.input(f32(4)), g.input(f32(4))))
    translated = tac.translate(case.model, device_specs="mine,cpu").model
    assert get_op_names(translated) == ["mul", "add"]
    assert_same_results(case, translated)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"denies": lambda self, op: 1 / 0}, r"MINE \(.*\) failed in refusal on tfl.tanh: ZeroDivisionError"),
        ({"op_cost": lambda self, op: -1}, "on tfl.tanh: ValueError.'invalid return value -1'"),
        (
            {"patterns": [tac.rule("tanh")(lambda op, build: op.oops)]},
            r"the rule '<lambda>' \(.*plug_ins\) failed on tfl.tanh",
        ),
    ],
)
def test_an_error_names_the_plug_in_and_the_op(members, message, tmp_path):
    register_device(**members)
    with pytest.raises(tac.TacError, match=message):
        tac.translate(build_case(build_legalizable_graph).model, stages=tmp_path, device_specs="mine,cpu")


def test_hardware_is_found_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "vendor-1.dist-info").mkdir()
    (tmp_path / "vendor-1.dist-info" / "METADATA").write_text("Name: vendor\nVersion: 1\n")
    (tmp_path / "vendor-1.dist-info" / "entry_points.txt").write_text("[tac.hardware]\nmxu = matrix_unit:MatrixUnit\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(DATA)
    assert tac.explain(EXAMPLE, device_specs="MXU,CPU").original.devices["MXU"].nodes > 0


def test_check_rule_detects_a_wrong_rule_and_a_rule_that_never_matches():
    model = build_case(build_legalizable_graph).model
    assert check_rule(tac.rule("tanh")(lambda op, build: build.unary("tanh", op.operands[0])), model) == 1
    with pytest.raises(AssertionError, match="changes the results"):
        check_rule(tac.rule("tanh")(lambda op, build: build.unary("logistic", op.operands[0])), model)
    with pytest.raises(AssertionError, match="applied to no op: never matches"):
        check_rule(tac.rule("tanh")(lambda op, build: tac.require(False, "never matches")), model)


def test_conversions_are_placed_by_type_and_sparse_constants_are_not_annotated(context):
    module = ir.Module.parse(
        """func.func @main(%x: tensor<4x!quant.uniform<i16:f32, 0.5>>) {
          %0 = "tfl.dequantize"(%x) : (tensor<4x!quant.uniform<i16:f32, 0.5>>) -> tensor<4xf32>
          %1 = "tfl_opaque.pseudo_sparse_const"() : () -> tensor<4xf32>
          return
        }""",
        context,
    )
    TargetAnnotation().run(module.operation)
    assert str(module).count("tac.device") == str(module).count('tac.device = "CPU"') == 1


def run_script(text, package=None):
    environment = {name: value for name, value in os.environ.items() if name != "TAC_MLIR_PACKAGE"}
    environment |= {"TAC_MLIR_PACKAGE": package} if package else {}
    return subprocess.run([sys.executable, "-c", text], env=environment, capture_output=True, text=True, check=False)


EXTERNAL_PIPELINE = """
from {0} import ir, passmanager
from tac.passes import DeviceTransformGpu, TargetAnnotation
import tac
tac.load_hardware("tac.hardware.reference")
with tac.create_context() if "litert" in "{0}" else ir.Context() as context:
    context.allow_unregistered_dialects = True
    module = ir.Module.parse('''func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {{
      %0 = "tfl.sub"(%x, %x) {{fused_activation_function = "NONE"}} : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
      return %0 : tensor<4xf32> }}''')
    manager = passmanager.PassManager("builtin.module")
    DeviceTransformGpu().add_to(manager)
    manager.add("cse")
    TargetAnnotation().add_to(manager)
    manager.run(module.operation)
    print(module)
"""


@pytest.mark.parametrize("package", ["litert_converter.mlir", "mlir", "iree.compiler"])
def test_passes_run_in_a_scripts_own_pipeline_on_its_own_bindings(package):
    if not find_spec(package.partition(".")[0]):
        pytest.skip(f"{package} is not installed")
    process = run_script(EXTERNAL_PIPELINE.format(package))
    assert process.stdout.count('tac.device = "GPU"') == 2, process.stderr
    assert "tfl.add" in process.stdout


def test_missing_bindings_and_foreign_objects_say_what_to_do():
    assert "install them, or set TAC_MLIR_PACKAGE" in run_script("import tac; tac.create_context()", "absent").stderr
    with pytest.raises(
        tac.TacError, match=f"running on the MLIR bindings '{PACKAGE}'.*import your bindings before tac"
    ):
        TargetAnnotation().add_to(object())


def test_threads_register_and_look_up_devices_concurrently():
    def register_and_list(index):
        tac.register_hardware(type("Device", (tac.SimpleHardware,), {"name": f"D{index}", "advantage": index + 1}))
        assert f"D{index}" in registry.get_hardware_descriptions()
        return get_hardware(f"d{index}").advantage

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(register_and_list, range(8))) == list(range(1, 9))


def test_a_plug_in_receives_the_bindings_own_operations():
    received_types = set()

    @tac.rule("tanh")
    def record_type(op, build):
        received_types.add(type(op))
        return build.unary("logistic", op.operands[0])

    def denies(self, op):
        received_types.add(type(op))
        return op.name == "tfl.tanh"

    register_device(cures=[record_type], denies=denies)
    translation = tac.translate(build_case(build_legalizable_graph).model, device_specs="mine,cpu", validate=False)
    assert (translation.report.rewrites, received_types) == ({"record_type": 1}, {ir.Operation})
