"""Devices that fuse `unit.head` and `unit.tail`. Each op's cost on them is its `cost` attribute."""

from pathlib import Path

import tac
from tac.bindings import ir
from tac.ir.dialects import Dialect, register_dialect
from tac.ir.ops import get_attribute, get_producer


class Unit(Dialect):
    prefixes = ("unit",)
    constants = ("weights",)

    def has_side_effects(self, kind):
        return False


register_dialect(Unit())


@tac.rule("unit.tail", operand_producers={0: ["unit.head"]})
def fuse_in_python(op, build):
    """It builds MLIR's own attributes and types."""
    result_type = ir.RankedTensorType.get(op.result.type.shape, ir.F32Type.get())
    attributes = {"cost": op.attributes["fused_cost"], "label": ir.StringAttr.get("python")}
    return build.op("unit.pair", list(get_producer(op.operands[0]).operands), result_type, **attributes)


class PythonFuser(tac.SimpleHardware):
    name = "PYTHON_FUSER"
    patterns = (fuse_in_python,)

    def denies(self, op):
        return "cost" not in op.attributes

    def op_cost(self, op):
        return get_attribute(op, "cost")


class PdlFuser(PythonFuser):
    name = "PDL_FUSER"
    patterns = (tac.pdl_rule(Path(__file__).with_name("fusion.pdl.mlir")),)
