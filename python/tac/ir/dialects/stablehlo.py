"""StableHLO, and the CHLO ops that JAX exports with it."""

import math
import re

from tac.ir.dialects.interface import Dialect, OpView, count_elements

_EFFECTFUL = (
    "after_all all_gather all_reduce all_to_all collective_broadcast collective_permute create_token custom_call "
    "infeed outfeed recv reduce_scatter rng send"
).split()


class StableHlo(Dialect):
    prefixes = ("chlo", "stablehlo")
    constants = ("constant",)
    terminators = ("return",)
    adapters = ("convert", "reshape", "uniform_dequantize", "uniform_quantize")
    views = ("bitcast_convert", "get_dimension_size", "get_tuple_element", "reshape", "tuple")
    partial_readers = ("dynamic_slice", "gather", "slice")
    transcendentals = ("atan2", "cosine", "erf", "erfc", "exponential", "log", "logistic", "power", "sine", "tanh")
    has_integer_inference_type = True
    max_required_constant_bytes = 1024  # Shapes, paddings and initial values, but not weights.

    def has_side_effects(self, kind: str) -> bool:
        return kind in _EFFECTFUL or kind.startswith("async_")

    def is_control_flow(self, kind: str) -> bool:
        return kind in ("case", "if", "while")

    def multiply_adds(self, op: OpView) -> int:
        if op.kind == "dot":
            return count_elements(op.results[0]) * abs((op.operands[0].shape or (1,))[-1])
        if op.kind == "dot_general":
            # The dimension numbers are read from their text, since some bindings have no class for them.
            match = re.search(r"lhs_contracting_dimensions = \[(.*?)\]", str(op.option("dot_dimension_numbers")))
            shape = op.operands[0].shape
            dimensions = [shape[int(axis)] for axis in re.findall(r"\d+", match[1])] if match and shape else []
            return count_elements(op.results[0]) * abs(math.prod(dimensions))
        if op.kind == "convolution":
            kernel, shape = re.search(r"x\[(.*?)\]", str(op.option("dimension_numbers"))), op.operands[1].shape
            outputs = shape[kernel[1].split(", ").index("o")] if kernel and shape else 1
            return count_elements(op.results[0]) * count_elements(op.operands[1]) // max(outputs, 1)
        if op.kind == "reduce_window":
            return count_elements(op.results[0]) * int(math.prod(op.option("window_dimensions", ())))
        return super().multiply_adds(op)
