"""The constraints and rewrite functions that users register for PDL rules."""

import pytest

import tac
from tac.bindings import ir
from tac.ir.ops import work_ops
from tac.testing import apply_once

PROGRAM = """
func.func @main(%x: tensor<2xf32>, %y: tensor<3xf32>) -> (tensor<2xf32>, tensor<3xf32>) {
  %0 = "test.old"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "test.old"(%y) : (tensor<3xf32>) -> tensor<3xf32>
  return %0, %1 : tensor<2xf32>, tensor<3xf32>
}"""
PATTERN = """
pdl.pattern @renew : benefit(1) {{
  %x = operand
  %type = type
  %root = operation "test.old"(%x : !pdl.value) -> (%type : !pdl.type)
  {}
}}"""
EXTERNAL_REWRITE = 'rewrite %root with "replace"(%x : !pdl.value)'
INLINE_REWRITE = """rewrite %root {
  %new = apply_native_rewrite "create"(%x : !pdl.value) : !pdl.value
  replace %root with (%new : !pdl.value)
}"""
EVEN_SIZE = 'apply_native_constraint "has_even_size"(%type : !pdl.type)\n'


def has_even_size(tensor: ir.Type):
    return tensor.shape[0] % 2 == 0


def get_size(tensor):
    return ir.IntegerAttr.get(ir.IndexType.get(), 2) if tensor.shape == [2] else None


def create_op(build, value: ir.Value):
    return build.op("test.new", [value], value.type)


def replace_op(build, root: ir.Operation, value: ir.Value):
    tac.require(has_even_size(root.result.type), "the size is odd")
    return create_op(build, value)


@pytest.fixture
def apply_pattern(context, tmp_path):
    def apply(body, **constraints):
        (tmp_path / "file_name.pdl.mlir").write_text(PATTERN.format(body))
        rule = tac.pdl_rule(
            tmp_path / "file_name.pdl.mlir",
            constraints={"has_even_size": has_even_size, "get_size": get_size} | constraints,
            rewrites={"create": create_op, "replace": replace_op},
        )
        module = ir.Module.parse(PROGRAM, context)
        (trace,) = apply_once(rule, module)
        assert rule.name == "renew" and [application.rule for application in trace.applied] == ["renew"]
        return [op.name for op in work_ops(module.operation)]

    return apply


@pytest.mark.parametrize(
    "body",
    [
        EVEN_SIZE + INLINE_REWRITE,
        EXTERNAL_REWRITE,
        """%size = apply_native_constraint "get_size"(%type : !pdl.type) : !pdl.attribute
        rewrite %root {
          %new = operation "test.new"(%x : !pdl.value) {"size" = %size} -> (%type : !pdl.type)
          replace %root with %new
        }""",
    ],
    ids=["inline rewrite", "external rewrite", "constraint with a result"],
)
def test_registered_functions_are_called(apply_pattern, body):
    assert apply_pattern(body) == ["test.new", "test.old"]


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        ('"has_even_size"(%x : !pdl.value)', "must apply 'has_even_size' to !pdl.type handles"),
        ('"tac.is_constant"(%type : !pdl.type)', "must apply 'tac.is_constant' to !pdl.value handles"),
        ('"has_even_size"(%type, %type : !pdl.type, !pdl.type)', "passes 2 handles to 'has_even_size'"),
        ('"create"(%x : !pdl.value)', "not among the constraints"),
        ('"divide"(%x : !pdl.value)', "the function 'divide' of the PDL rule 'renew' failed: ZeroDivisionError"),
    ],
)
def test_an_invalid_call_is_an_error(apply_pattern, constraint, message):
    with pytest.raises(tac.TacError, match=message):
        apply_pattern(f"apply_native_constraint {constraint}\n{INLINE_REWRITE}", divide=lambda _: 1 / 0)
