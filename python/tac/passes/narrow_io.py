"""The `tac-narrow-io` pass."""

from __future__ import annotations

from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.builder import Builder
from tac.ir.functions import get_entry_block, get_public_functions, update_function_type
from tac.ir.ops import get_block_ops, is_used
from tac.ir.types import to_mlir, type_of
from tac.passes.base import Pass


@dataclass(frozen=True)
class NarrowInterface(Pass):
    """Turn int64 inputs and outputs into int32."""

    argument = "narrow-io"

    def run(self, root: ir.Operation) -> None:
        for function in get_public_functions(root):
            ops = get_block_ops(get_entry_block(function))
            for argument in get_entry_block(function).arguments:
                if (wide := type_of(argument)).element == "i64":
                    argument.set_type(to_mlir(wide.with_dtype("i32"), root.context))
                    if is_used(argument):
                        widened = Builder(ops[0]).op("cast", [argument], wide)
                        argument.replace_all_uses_except(widened, widened.owner.operation)
            for index, value in enumerate(ops[-1].operands):
                if (wide := type_of(value)).element == "i64":
                    ops[-1].operands[index] = Builder(ops[-1]).op("cast", [value], wide.with_dtype("i32"))
            update_function_type(function)
