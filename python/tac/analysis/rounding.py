"""Where a change in float rounding would grow into a visible change of results."""

from __future__ import annotations

from collections.abc import Sequence

from tac.bindings import ir
from tac.ir.dialects import InferenceType
from tac.ir.identity import OpSet
from tac.ir.ops import get_inference_type, get_op_name

_LAYERS = frozenset(
    f"tfl.{name}" for name in "batch_matmul conv_2d depthwise_conv_2d fully_connected transpose_conv".split()
)


def find_rounding_sensitive_ops(ops: Sequence[ir.Operation]) -> OpSet:
    """The dynamic-range layers among one block's `ops`, and the ops that feed them.

    On the CPU such a layer quantizes its input to 8 bits. A last-bit change there can flip a step, which flips many
    more in the next layer, until results differ by the model's whole quantization noise.
    """
    sensitive, values = OpSet(), set[ir.Value]()
    for op in reversed(ops):
        is_layer = get_op_name(op) in _LAYERS and get_inference_type(op) is InferenceType.HYBRID
        if is_layer or (values and not values.isdisjoint(op.results)):
            sensitive.add(op)
            values.update(op.operands)
    return sensitive
