"""Linalg ops, on tensors or buffers. The last operand is the destination."""

import math
import re
from collections.abc import Sequence

from tac.ir.dialects.builtin import Arithmetic
from tac.ir.dialects.interface import Dialect, OpView, count_elements

_FREE_OPS = ("constant", "ext", "index", "trunc", "yield")
"""Prefixes of the body ops that take no step."""


class Linalg(Dialect):
    prefixes = ("linalg",)
    terminators = ("yield",)
    transcendentals = ("erf", "exp", "log", "powf", "softmax", "tanh")
    int8_elements = ("i8",)
    has_integer_inference_type = True
    max_required_constant_bytes = 1024

    def has_side_effects(self, kind: str) -> bool:
        return False  # On buffers an op has no results, and counts as having them for that.

    def is_control_flow(self, kind: str) -> bool:
        return False

    def multiply_adds(self, op: OpView) -> int:
        outputs, words = count_elements(op.operands[-1]), op.kind.split("_")
        if op.kind in ("contract", "generic"):
            return _count_iterations(op) * _count_steps(op.body)
        if op.kind in ("map", "reduce"):
            return max(map(count_elements, op.operands)) * _count_steps(op.body)
        if len(op.operands) < 3:
            return max(count_elements(op.operands[0]), outputs) * (8 if op.kind in self.transcendentals else 1)
        second = op.operands[1]
        if {"matmul", "matvec", "vecmat", "dot", "mmt4d"} & set(words):
            # The operands have BMK, BKN and BMN elements, however they are transposed.
            batch = abs((second.shape or (1,))[0]) if words[0] == "batch" and "reduce" not in words else 1
            return math.isqrt(count_elements(op.operands[0]) * count_elements(second) * outputs // max(batch, 1))
        if words[0] == "pooling":
            return outputs * count_elements(second)
        if "conv" in words:
            # The kernel's layout is the last word of the name, as in conv_2d_nhwc_hwcf.
            layout = next((word for word in reversed(words) if len(word) == second.rank and "w" in word), "")
            channel_letters = "cm" if words[0] == "depthwise" else "fg"
            dimensions = second.shape or ()
            taps = (
                [
                    dimension
                    for dimension, letter in zip(dimensions, layout, strict=True)
                    if letter not in channel_letters
                ]
                if layout
                else dimensions
            )
            return outputs * abs(math.prod(taps))
        return outputs


def _count_iterations(op: OpView) -> int:
    """The size of the iteration space. Each loop has the size of an operand dimension that it alone indexes."""
    sizes: dict[str, int] = {}
    for indexing_map, operand in zip(op.option("indexing_maps", ()), op.operands, strict=False):
        expressions = str(indexing_map).rpartition("-> (")[2].removesuffix(")>").split(", ")
        for expression, size in zip(expressions, operand.shape or (), strict=False):
            if re.fullmatch(r"d\d+", expression):
                sizes[expression] = max(sizes.get(expression, 1), size)
    return math.prod(sizes.values())


def _count_steps(body: Sequence[str]) -> int:
    """The steps of one iteration. A multiplication and an addition are one, as in the named ops."""
    mnemonics = [name.partition(".")[2] for name in body]
    steps = sum(8 if name in Arithmetic.transcendentals else 1 for name in mnemonics if not name.startswith(_FREE_OPS))
    fused_count = min(sum(name.startswith(prefix) for name in mnemonics) for prefix in ("add", "mul"))
    return max(steps - fused_count, 1)
