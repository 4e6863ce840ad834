"""A model as .tflite records, with the precision of each operator. It holds no IR, so it outlives its compilation."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from tac.analysis.normalization import match_fused_normalization
from tac.bindings import ir
from tac.ir.identity import OpSet
from tac.ir.locations import get_location_key
from tac.ir.ops import get_op_name
from tac.rewriter.limits import Precision, TargetLimits
from tac.support.files import PathLike
from tac.tflite.container import Container
from tac.tflite.model import Model
from tac.tflite.options import get_builtin_code
from tac.tflite.schema import Record, get_enum_names
from tac.tflite.writer import export_model


class Arithmetic(Enum):
    EXACT = auto()
    """The operator runs on the CPU, or on a device that computes in f32."""
    FP16 = auto()
    FUSED = auto()
    """Inside a kernel that reads fp16 and computes in f32. The kernel's last operator is `FP16`."""


class OperatorInfo(NamedTuple):
    location: str
    """The `get_location_key` of the op, which it shares with the original op that it derives from."""
    arithmetic: Arithmetic


@dataclass(frozen=True)
class Executable:
    root: Record
    operators: list[list[OperatorInfo]]
    """By subgraph and operator index."""
    source: Container | None
    clamps_softmax_input: bool

    @property
    def has_fp16(self) -> bool:
        return any(info.arithmetic is Arithmetic.FP16 for infos in self.operators for info in infos)

    @property
    def is_unchanged(self) -> bool:
        return self.source is not None and self.root is self.source.root

    def delegate_all(self) -> Executable:
        """The same operators, as an fp16 device that supports all of them would run them."""
        operators = [
            [
                info._replace(arithmetic=Arithmetic.FP16) if info.arithmetic is Arithmetic.EXACT else info
                for info in infos
            ]
            for infos in self.operators
        ]
        return replace(self, operators=operators)

    def find_subgraph(self, signature_key: str) -> int:
        signatures = self.root["signature_defs"]
        keys = {item["signature_key"].decode(errors="replace"): item["subgraph_index"] for item in signatures}
        return int(keys.get(signature_key, 0))


def get_operator_name(root: Record, operator: Record) -> str:
    """The name in the schema, in lower case."""
    builtin = get_builtin_code(root["operator_codes"][operator["opcode_index"]])
    return get_enum_names("BuiltinOperator").get(builtin, "custom").lower()


def iterate_operator_names(root: Record) -> Iterator[str]:
    return (get_operator_name(root, item) for subgraph in root["subgraphs"] for item in subgraph["operators"])


def create_executable(
    model: Model, get_limits: Callable[[ir.Operation], TargetLimits], output_path: PathLike
) -> Executable:
    """`get_limits` gives the limits of the device that runs an op. External weights are found from `output_path`."""
    exported = export_model(model, output_path)
    operators, clamps_softmax_input = [], False
    for ops, subgraph in zip(exported.operators, exported.root["subgraphs"], strict=True):
        limits = list(map(get_limits, ops))
        chains = (
            match_fused_normalization(op)
            for op, own in zip(ops, limits, strict=True)
            if own.fuses_normalization and get_op_name(op) == "tfl.mul"
        )
        fused = OpSet(op for chain in chains if chain for op in chain[:-1])
        infos = [
            OperatorInfo(get_location_key(op.location), _select_arithmetic(own, op in fused))
            for op, own in zip(ops, limits, strict=True)
        ]
        # The writer appends a copy for each output that repeats a value.
        operators.append(infos + [OperatorInfo("", Arithmetic.EXACT)] * (len(subgraph["operators"]) - len(ops)))
        clamps_softmax_input |= any(own.clamps_softmax_input for own in limits)
    return Executable(exported.root, operators, model.source.container if model.source else None, clamps_softmax_input)


def _select_arithmetic(limits: TargetLimits, is_fused: bool) -> Arithmetic:
    if limits.precision is not Precision.FP16:
        return Arithmetic.EXACT
    return Arithmetic.FUSED if is_fused else Arithmetic.FP16
