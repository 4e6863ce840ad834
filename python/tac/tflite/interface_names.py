"""The names that applications use for a function's inputs and outputs."""

from __future__ import annotations

from typing import Literal

from tac.bindings import ir
from tac.ir.functions import get_entry_block, get_symbol_name
from tac.ir.ops import get_attribute
from tac.tflite.model import SIGNATURES


def get_named_values(function: ir.Operation, side: Literal["inputs", "outputs"]) -> list[tuple[str, ir.Value]]:
    """Each input or output under its names in the signatures, then under its tensor name."""
    block = get_entry_block(function)
    values = list(block.arguments if side == "inputs" else block.operations[len(block.operations) - 1].operands)
    signatures = get_attribute(function.parent, SIGNATURES, ())
    names = [pair for item in signatures if item["function"] == get_symbol_name(function) for pair in item[side]]
    tensor_names = get_attribute(function, "tf.entry_function", {}).get(side, "").split(",")
    if len(tensor_names) == len(values):
        names += [(name, index) for index, name in enumerate(tensor_names)]
    return [(name, values[index]) for name, index in names]
