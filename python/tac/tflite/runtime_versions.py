"""The first runtime release that has each operator version, as LiteRT's `runtime_version.cc` lists them.

Releases have TensorFlow Lite's numbers, as in a model's `min_runtime_version` metadata.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from tac.bindings import ir
from tac.ir.ops import get_op_name, work_ops
from tac.tflite.model import Model, Source, take_snapshot
from tac.tflite.options import builtin_to_op_name, get_builtin_code
from tac.tflite.schema import Record
from tac.tflite.versions import VERSION_ATTRIBUTE, get_op_version

_OPS_BY_RELEASE = {
    "1.5.0": "add average_pool_2d cast concatenation conv_2d depthwise_conv_2d embedding_lookup_sparse fake_quant "
    "fully_connected hashtable_lookup l2_normalization l2_pool_2d local_response_normalization "
    "lsh_projection max_pool_2d mul pad relu relu6 relu_n1_to_1 reshape rnn skip_gram softmax "
    "space_to_depth split svdf",
    "1.6.0": "batch_to_space_nd div gather mean space_to_batch_nd squeeze strided_slice sub transpose",
    "1.7.0": "exp lstm resize_bilinear topk_v2",
    "1.8.0": "prelu",
    "1.9.0": "arg_max arg_min floor neg padv2 sin sparse_to_dense transpose_conv",
    "1.10.0": "expand_dims fake_quant:2 fully_connected:2 lstm:2 pow rsqrt shape sqrt sum",
    "1.10.1": "tile",
    "1.11.0": "logical_and logical_not logical_or one_hot pack reduce_any reduce_max reduce_min reduce_prod unpack",
    "1.12.0": "depthwise_conv_2d:2 square zeros_like",
    "1.13.0": "abs embedding_lookup fill floor_mod range",
    "1.13.1": "dequantize leaky_relu mirror_pad resize_nearest_neighbor split_v squared_difference "
    "unidirectional_sequence_lstm",
    "1.14.0": "add:2 add_n arg_max:2 arg_min:2 average_pool_2d:2 batch_to_space_nd:2 bidirectional_sequence_lstm "
    "bidirectional_sequence_lstm:2 bidirectional_sequence_lstm:3 bidirectional_sequence_rnn "
    "bidirectional_sequence_rnn:2 ceil concatenation:2 conv_2d:2 conv_2d:3 cos depthwise_conv_2d:3 "
    "dequantize:2 elu embedding_lookup:2 embedding_lookup:3 equal equal:2 floor_div floor_div:2 "
    "fully_connected:3 fully_connected:4 gather:2 gather_nd greater greater:2 greater_equal "
    "greater_equal:2 l2_normalization:2 less less:2 less_equal less_equal:2 log log_softmax log_softmax:2 "
    "logistic logistic:2 lstm:3 matrix_diag matrix_set_diag max_pool_2d:2 maximum maximum:2 mean:2 "
    "minimum minimum:2 mul:2 not_equal not_equal:2 pack:2 pad:2 padv2:2 quantize rank reduce_max:2 "
    "reduce_min:2 relu6:2 resize_bilinear:2 resize_nearest_neighbor:2 reverse_sequence reverse_v2 rnn:2 "
    "round select select:2 slice slice:2 slice:3 softmax:2 space_to_batch_nd:2 space_to_depth:2 "
    "sparse_to_dense:2 split:2 split:3 strided_slice:2 sub:2 svdf:2 tanh tanh:2 topk_v2:2 transpose:2 "
    "unidirectional_sequence_lstm:2 unidirectional_sequence_rnn unidirectional_sequence_rnn:2 unique "
    "unpack:2 where",
    "1.15.0": "dequantize:3 gather:3 hard_swish if mul:3 quantize:2 sparse_to_dense:3 sum:2 transpose:3 while",
    "2.0.0": "fully_connected:5",
    "2.1.0": "depth_to_space fully_connected:6 non_max_suppression_v4 non_max_suppression_v5 relu:2 scatter_nd "
    "strided_slice:3",
    "2.2.0": "densify depthwise_conv_2d:4 dequantize:4 resize_bilinear:3 reverse_v2:2 segment_sum select_v2 "
    "strided_slice:4 svdf:3 tile:2 transpose_conv:2 unpack:3",
    "2.3.0": "average_pool_2d:3 batch_matmul batch_matmul:2 batch_to_space_nd:3 bidirectional_sequence_rnn:3 "
    "concatenation:3 conv_2d:4 depthwise_conv_2d:5 depthwise_conv_2d:6 div:2 equal:3 fill:2 "
    "fully_connected:7 fully_connected:8 fully_connected:9 gather_nd:2 leaky_relu:2 logistic:3 lstm:4 "
    "max_pool_2d:3 maximum:3 maximum:4 minimum:3 minimum:4 mirror_pad:2 mul:4 not_equal:3 pack:3 "
    "resize_nearest_neighbor:3 rnn:3 softmax:3 space_to_batch_nd:3 split:4 split_v:2 sub:3 svdf:4 tanh:3 "
    "transpose:4 transpose_conv:3 unidirectional_sequence_lstm:3 unidirectional_sequence_rnn:3 unpack:4",
    "2.4.0": "abs:2 add:3 batch_matmul:3 conv_2d:5 cumsum gather:4 mean:3 pad:3 padv2:3 resize_nearest_neighbor:4 "
    "slice:4 sub:4 sub:5 transpose:5",
    "2.5.0": "abs:3 batch_matmul:4 broadcast_to:2 broadcast_to:3 call_once complex_abs conv_3d depth_to_space:2 "
    "fill:3 gather:5 gather_nd:3 hashtable hashtable_find hashtable_import hashtable_size imag real "
    "reduce_max:3 reduce_min:3 relu6:3 relu:3 resize_bilinear:4 reverse_v2:3 rfft2d rsqrt:2 slice:5 "
    "squared_difference:2 squeeze:2 strided_slice:5",
    "2.6.0": "abs:4 add:4 assign_variable broadcast_args conv_3d_transpose mul:5 pad:4 padv2:4 read_variable "
    "reduce_all reduce_prod:2 strided_slice:6 var_handle",
    "2.7.0": "cast:2 dequantize:5 quantize:3",
    "2.8.0": "bucketize cast:3 multinomial random_standard_normal random_uniform tile:3 where:2",
    "2.9.0": "arg_max:3 arg_min:3 cast:4 conv_2d:6 dynamic_update_slice gelu gelu:2",
    "2.10.0": "atan2 relu_0_to_1 unsorted_segment_max unsorted_segment_prod unsorted_segment_sum",
    "2.11.0": "conv_2d:7 depthwise_conv_2d:7 fully_connected:10 mul:6 sign unsorted_segment_min",
    "2.12.0": "abs:5 batch_to_space_nd:4 cast:5 exp:2 fill:4 mirror_pad:3 select:3 sign:2 space_to_batch_nd:4 "
    "transpose:6 unidirectional_sequence_lstm:4",
    "2.13.0": "add:5 bitcast bitwise_xor equal:4 floor_div:3 floor_mod:2 gather:6 gather_nd:4 greater_equal:3 "
    "less:3 mul:7 pack:4 right_shift topk_v2:3 transpose_conv:4",
    "2.14.0": "concatenation:4 range:2 select:4 select_v2:2 slice:6 strided_slice:7 strided_slice:8",
    "2.15.0": "cast:6 conv_2d:8 dilate fully_connected:11 gather:7 log:2 reduce_window rsqrt:3 "
    "stablehlo_rng_bit_generator stablehlo_scatter transpose_conv:5",
    "2.16.0": "gather_nd:5 stablehlo_add stablehlo_gather stablehlo_maximum stablehlo_minimum stablehlo_multiply "
    "stablehlo_pad stablehlo_reduce_window",
    "2.17.0": "cast:7 dynamic_update_slice:2 fully_connected:12 stablehlo_and stablehlo_case stablehlo_composite "
    "stablehlo_shift_left",
    "2.18.0": "dequantize:6 embedding_lookup:4 fully_connected:13",
    "2.19.0": "dynamic_update_slice:3",
    "2.20.0": "dynamic_update_slice:4 pad:5 padv2:5 transpose:7",
    "2.21.0": "cast:8 concatenation:5 dequantize:7 dynamic_update_slice:5 embedding_lookup:5 equal:5 "
    "fully_connected:14 not_equal:4 quantize:4 quantize:5 quantize:6 slice:7 sqrt:2",
    "2.22.0": "dequantize:8 dynamic_update_slice:6 transpose:8 unpack:5",
    "2.23.0": "add:6 batch_matmul:5 batch_matmul:6 broadcast_to:4 broadcast_to:5 cast:10 cast:9 concatenation:6 "
    "concatenation:7 cos:2 dequantize:10 dequantize:9 embedding_lookup:6 fill:5 fully_connected:15 "
    "fully_connected:16 fully_connected:17 fully_connected:18 gather:8 gather_nd:6 gelu:3 greater:3 mul:8 "
    "pack:5 pad:6 padv2:6 reverse_v2:4 sin:2 slice:8 softmax:4 split:5 split_v:3 sum:3 svdf:5 transpose:9 "
    "unpack:6",
}
"""Each entry is `OP:VERSION`, or `OP` for version 1."""
_RELEASE_BY_OP = {entry: release for release, entries in _OPS_BY_RELEASE.items() for entry in entries.split()}
_OLDEST_RELEASE = next(iter(_OPS_BY_RELEASE))


@dataclass(frozen=True)
class RuntimeUpgrade:
    """The translated model needs the release `required`, for the given op; its source needs only `original`."""

    original: str
    required: str
    op_name: str
    op_version: int


def format_op_entry(op_name: str, version: int) -> str:
    """The entry in a list of operators. `op_name` is as in "tfl.add", "add" or "stablehlo.composite"."""
    name = op_name.removeprefix("tfl.").replace(".", "_").replace("basic_lstm", "lstm")
    return name if version == 1 else f"{name}:{version}"


def get_first_runtime_version(op_name: str, version: int) -> str | None:
    """None if LiteRT lists no release."""
    return _RELEASE_BY_OP.get(format_op_entry(op_name, version))


def parse_runtime_version(release: str) -> tuple[int, ...]:
    """A key that orders releases."""
    return tuple(map(int, re.findall(r"[0-9]{1,9}", release)))


def get_used_operator_codes(root: Record) -> list[Record]:
    indices = {operator["opcode_index"] for subgraph in root["subgraphs"] for operator in subgraph["operators"]}
    return [code for index, code in enumerate(root["operator_codes"]) if index in indices]


def compute_required_runtime_version(root: Record) -> str:
    """The first release that has every operator of a .tflite file."""
    releases = (
        get_first_runtime_version(builtin_to_op_name(get_builtin_code(code)), code["version"])
        for code in get_used_operator_codes(root)
    )
    return max(filter(None, releases), key=parse_runtime_version, default=_OLDEST_RELEASE)


def find_runtime_upgrade(model: Model) -> RuntimeUpgrade | None:
    """None if `model` needs no newer runtime than the .tflite file that it was read from, or has no such file."""
    if model.source is None:
        return None
    required = original = compute_required_runtime_version(model.source.container.root)
    upgrade, accepted = None, set()
    for op in work_ops(model.module.operation):
        name, version = key = get_op_name(op), get_op_version(op)
        if key in accepted:
            continue
        release = get_first_runtime_version(name, version) or required
        if parse_runtime_version(release) <= parse_runtime_version(required):
            accepted.add(key)
        elif not _keeps_version_1(op, model.source):
            required, upgrade = release, RuntimeUpgrade(original, release, name.removeprefix("tfl."), version)
    return upgrade


def _keeps_version_1(op: ir.Operation, source: Source) -> bool:
    """The writer copies an unmodified operator, even one whose file understates its version."""
    origin = source.origins.get(op.location.attr)
    return (
        origin is not None
        and VERSION_ATTRIBUTE not in op.attributes
        and take_snapshot(op) == origin.snapshot
        and [result.type for result in op.results] == [origin.subgraph.types[index] for index in origin.results]
    )
