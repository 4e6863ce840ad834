"""TFLite's ops."""

from tac.ir.dialects.interface import Dialect, OpView, count_elements, count_spatial_positions

STATE_OPERANDS = {
    "tfl.bidirectional_sequence_lstm": (35, 36, 37, 38),
    "tfl.lstm": (18, 19),
    "tfl.svdf": (4,),
    "tfl.unidirectional_sequence_lstm": (18, 19),
    "tfl.unidirectional_sequence_rnn": (4,),
}
"""Operands that an op updates in place."""

_EFFECTFUL = {name.removeprefix("tfl.") for name in STATE_OPERANDS} | set(
    "assign_variable bidirectional_sequence_rnn call call_once custom hashtable hashtable_find hashtable_import "
    "hashtable_size if multinomial random_standard_normal random_uniform read_variable rnn var_handle while".split()
)
_STEPS_PER_ELEMENT = {"softmax": 12, "log_softmax": 12, "rsqrt": 4, "sqrt": 4, "div": 4, "resize_bilinear": 4}


class Tfl(Dialect):
    prefixes = ("tfl", "tfl_opaque")
    constants = (
        *("encoded_const", "external_const", "no_value", "variable"),
        *("pseudo_const", "pseudo_qconst", "pseudo_sparse_const", "pseudo_sparse_qconst"),
    )
    terminators = ("yield",)
    adapters = ("cast", "dequantize", "quantize", "reshape")
    views = ("expand_dims", "rank", "reshape", "shape", "squeeze")
    partial_readers = ("embedding_lookup", "gather", "gather_nd", "slice", "strided_slice")
    transcendentals = ("atan2", "cos", "elu", "exp", "gelu", "log", "logistic", "pow", "sin", "tanh")
    max_required_constant_bytes = -1  # As in the original, `fold-constants-to-subgraph` copies them later.

    def has_side_effects(self, kind: str) -> bool:
        return kind in _EFFECTFUL or kind.startswith(("builtin_", "stablehlo_"))

    def multiply_adds(self, op: OpView) -> int:
        kind, operands, results = op.kind, op.operands, op.results
        if not results:
            return 0
        if kind in ("conv_2d", "conv_3d", "depthwise_conv_2d", "fully_connected") and len(operands) > 1:
            return count_elements(operands[1]) * count_spatial_positions(results[0])
        if kind in ("transpose_conv", "conv_3d_transpose") and len(operands) > 2:
            return count_elements(operands[1]) * count_spatial_positions(operands[2])
        if kind == "batch_matmul" and operands[0].rank > 1:
            return count_elements(results[0]) * abs((operands[0].shape or ())[-2 if op.option("adj_x") else -1])
        if kind.endswith("pool_2d"):
            return count_elements(results[0]) * int(op.option("filter_height", 1) * op.option("filter_width", 1))
        if kind.endswith(("lstm", "rnn", "svdf")):
            return count_spatial_positions(operands[0]) * sum(
                count_elements(tensor) for tensor in operands[1:] if tensor.rank == 2
            )
        return super().multiply_adds(op) * _STEPS_PER_ELEMENT.get(kind, 1)


class TensorFlow(Dialect):
    """What LiteRT's converter leaves of TensorFlow's own dialect."""

    prefixes = ("tf",)
    constants = ("Const",)
    terminators = ("Yield",)
    max_required_constant_bytes = -1
