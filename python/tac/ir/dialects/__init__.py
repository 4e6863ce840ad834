"""What is particular to each dialect, found by op name.

It all comes from tables of names, because bindings differ in which dialects they have and which traits they can test.
"""

from __future__ import annotations

from tac.ir.dialects.builtin import Arithmetic, Buffers, ControlFlow, Tensor
from tac.ir.dialects.interface import Dialect, InferenceType, OpView, Work
from tac.ir.dialects.linalg import Linalg
from tac.ir.dialects.stablehlo import StableHlo
from tac.ir.dialects.tfl import TensorFlow, Tfl
from tac.ir.dialects.tosa import Tosa

__all__ = [
    "CONSTANTS",
    "NON_COMPUTE_OPS",
    "TERMINATORS",
    "Dialect",
    "InferenceType",
    "OpView",
    "Work",
    "get_dialect",
    "get_dialect_prefixes",
    "register_dialect",
]

CONSTANTS = {"func.constant"}
TERMINATORS = {"func.return"}
NON_COMPUTE_OPS = {"builtin.module", "func.call", "func.call_indirect", "func.func", *CONSTANTS, *TERMINATORS}
_UNKNOWN = Dialect()
_dialects_by_prefix: dict[str, Dialect] = {}


def register_dialect(dialect: Dialect) -> None:
    for prefix in dialect.prefixes:
        _dialects_by_prefix[prefix] = dialect
        CONSTANTS.update(f"{prefix}.{mnemonic}" for mnemonic in dialect.constants)
        TERMINATORS.update(f"{prefix}.{mnemonic}" for mnemonic in dialect.terminators)
    NON_COMPUTE_OPS.update(CONSTANTS, TERMINATORS)


def get_dialect_prefixes() -> list[str]:
    return list(_dialects_by_prefix)


def get_dialect(op_name: str) -> tuple[Dialect, str]:
    """The op's dialect, and its name there."""
    prefix, _, mnemonic = op_name.partition(".")
    return _dialects_by_prefix.get(prefix, _UNKNOWN), mnemonic


for _built_in in (Arithmetic, Buffers, ControlFlow, Linalg, StableHlo, Tensor, TensorFlow, Tfl, Tosa):
    register_dialect(_built_in())
