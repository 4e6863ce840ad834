"""TOSA, whose quantized tensors are plain integers."""

import math

from tac.ir.dialects.interface import Dialect, OpView, count_elements, count_spatial_positions

_SHAPE_OPS = [
    "dim",
    *(
        f"{name}_shape"
        for name in "add concat div_ceil div_floor exp2 log2_ceil log2_floor max min mod mul slice sub".split()
    ),
]
"""They are resolved at compile time, so they count as constants."""


class Tosa(Dialect):
    prefixes = ("tosa",)
    constants = ("const", "const_shape", *_SHAPE_OPS)
    terminators = ("yield",)
    adapters = ("cast", "rescale", "reshape")
    views = ("identity", "reshape")
    partial_readers = ("gather", "slice")
    transcendentals = ("cos", "erf", "exp", "log", "pow", "sigmoid", "sin", "tanh")
    int8_elements = ("i8", "qi8")
    uint8_elements = ("ui8", "qui8")
    has_integer_inference_type = True

    def is_control_flow(self, kind: str) -> bool:
        return kind in ("cond_if", "while_loop")

    def has_side_effects(self, kind: str) -> bool:
        return kind == "custom" or kind.startswith("variable")

    def multiply_adds(self, op: OpView) -> int:
        if op.kind in ("conv2d", "conv3d", "depthwise_conv2d"):
            return count_elements(op.operands[1]) * count_spatial_positions(op.results[0])
        if op.kind == "transpose_conv2d":
            return count_elements(op.operands[1]) * count_spatial_positions(op.operands[0])
        if op.kind == "matmul":
            return count_elements(op.results[0]) * abs((op.operands[0].shape or (1,))[-1])
        if op.kind.endswith("pool2d"):
            return count_elements(op.results[0]) * int(math.prod(op.option("kernel", ())))
        return super().multiply_adds(op)
