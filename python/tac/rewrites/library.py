"""The shared rules, in the order in which they are tried. A device may take all of them or pick its own."""

from __future__ import annotations

from tac.rewriter.rule import Rule
from tac.rewrites import (
    accumulation,
    arithmetic,
    broadcasting,
    control_flow,
    convolution,
    disguises,
    folding,
    gathering,
    index_bounds,
    int16,
    integers,
    islands,
    layout,
    masks,
    matmul,
    normalization,
    packing,
    padding,
    quantization,
    ranking,
    reduce_window,
    reductions,
    scaling,
    slicing,
    spectral,
    splitting,
    stablehlo,
    stablehlo_indexing,
)

CANONICALIZING: tuple[Rule, ...] = (
    folding.fold_indices,
    folding.infer_shape,
    layout.merge_reshapes,
    layout.merge_transposes,
    integers.merge_casts,
    int16.drop_int16_round_trip,
    slicing.slice_of_concat,
    broadcasting.absorb_broadcast,
)
"""Applied to the ops that other rules create, and to their users."""

SIMPLIFYING: tuple[Rule, ...] = (
    folding.fold_empty_result,
    layout.merge_reshapes,
    folding.fold_constants,
    folding.fold_static_shape,
    folding.fix_computed_shape,
    folding.infer_shape,
    folding.lower_version,
    folding.scale_weights_separately,
    control_flow.inline_composite,
    control_flow.inline_constant_branch,
    control_flow.branch_to_select,
    control_flow.unroll_while,
)
"""These remove or inline an op. They are tried before the rules that replace it by other ops."""

NARROWING: tuple[Rule, ...] = (
    integers.merge_casts,
    integers.narrow_before_cast,
    integers.narrow_axes,
    integers.narrow_int64,
)
"""Types come before forms, so that the forms are built of types that the device has."""

REARRANGING: tuple[Rule, ...] = (
    layout.to_reshape,
    layout.merge_transposes,
    layout.transpose_in_steps,
    layout.depth_blocks_to_transpose,
    layout.space_to_batch_to_transpose,
    layout.batch_to_space_to_transpose,
    slicing.resolve_strided_slice,
    slicing.slice_at_computed_start,
    slicing.resolve_slice,
    slicing.reverse_by_axis,
    slicing.update_slice_to_concat,
    slicing.update_slice_to_select,
    packing.simplify_concat,
    packing.pack_to_concat,
    packing.unpack_to_slices,
    packing.split_to_slices,
    packing.split_v_to_slices,
    padding.pad_at_rank_4,
    padding.pad_to_concat,
    padding.mirror_pad_to_gather,
)

BROADCASTING: tuple[Rule, ...] = (broadcasting.broadcast_to_tile, broadcasting.tile_by_axis)

ELEMENTWISE: tuple[Rule, ...] = (
    arithmetic.unfuse_activation,
    arithmetic.add_n_to_adds,
    arithmetic.slope_to_arithmetic,
    arithmetic.integer_power_to_mul,
    broadcasting.elementwise_at_rank_4,
    arithmetic.gelu_to_logistic,
    *BROADCASTING,
)

MASKING: tuple[Rule, ...] = (
    masks.clamp_infinite_mask,
    masks.clamp_sum_of_masks,
    masks.keep_zeros_of_mask,
    masks.floor_masked_scores,
)

OPERAND_FORMS: tuple[Rule, ...] = (
    *MASKING,
    arithmetic.not_equal_to_equal,
    arithmetic.copy_repeated_operand,
    integers.reduce_range_before_cast,
    arithmetic.constant_to_the_right,
    broadcasting.equalize_ranks,
    broadcasting.widen_scalar_constant,
    broadcasting.select_without_broadcast,
)
"""For the ways in which a GPU mishandles the operands of ops that it has."""

GATHERING: tuple[Rule, ...] = (
    gathering.unbatch_gather,
    gathering.flatten_gather,
    index_bounds.gather_nd_of_rows,
    gathering.gather_nd_to_gather,
    gathering.flatten_embedding,
    gathering.embedding_to_gather,
    gathering.one_hot_to_select,
    gathering.scatter_to_gather,
    gathering.scatter_to_sum,
)

REDUCING: tuple[Rule, ...] = (
    reductions.reduce_at_rank_4,
    reductions.plain_cumsum,
    reductions.plain_softmax,
    reductions.expand_log_softmax,
    reductions.expand_l2_normalization,
    reductions.expand_local_response,
)

RANKING: tuple[Rule, ...] = (
    integers.booleans_as_integers,
    ranking.arg_max_on_inner_axis,
    ranking.arg_min_to_arg_max,
    ranking.raise_top_k_keys,
    ranking.top_k_at_rank_4,
    ranking.pad_top_k,
    ranking.top_k_by_counting,
    ranking.top_k_by_rounds,
)

SPLITTING: tuple[Rule, ...] = (splitting.split_table, splitting.split_fully_connected, splitting.split_matmul)

PRODUCTS: tuple[Rule, ...] = (
    matmul.add_computed_bias,
    matmul.flatten_fully_connected,
    matmul.fully_connected_to_matmul,
    convolution.fully_connected_to_conv,
    matmul.swap_constant_left_side,
    matmul.flatten_batches,
    convolution.subsample_before_pointwise,
    convolution.split_groups,
    convolution.repeat_channels,
    convolution.crop_transpose_conv,
    convolution.conv_3d_to_conv_2d,
    convolution.conv_3d_transpose_to_conv_3d,
    spectral.spectrum_by_matmul,
    spectral.complex_part_before_data_movement,
    spectral.expand_complex_product,
    spectral.complex_cast_to_real,
)

FROM_STABLEHLO: tuple[Rule, ...] = (
    stablehlo.stablehlo_binary_to_tfl,
    stablehlo.stablehlo_bitwise_to_arithmetic,
    stablehlo.stablehlo_pad_to_tfl,
    stablehlo_indexing.stablehlo_gather_to_tfl,
    stablehlo_indexing.stablehlo_scatter_to_update_slice,
    stablehlo_indexing.stablehlo_scatter_to_select,
    reduce_window.stablehlo_reduce_window_to_tfl,
    reduce_window.expand_reduce_window,
)
"""For the StableHLO ops that converters leave in .tflite files."""

IN_FLOAT: tuple[Rule, ...] = (quantization.unquantize_activation, quantization.compute_in_float)

STAYING_QUANTIZED: tuple[Rule, ...] = (
    islands.close_float_island,
    islands.quantize_earlier,
    islands.dequantize_later,
    islands.select_by_extremes,
)

GENERAL_CURES: tuple[Rule, ...] = (
    folding.densify_weights,
    *SIMPLIFYING,
    *NARROWING,
    *REARRANGING,
    *ELEMENTWISE,
    *OPERAND_FORMS,
    *GATHERING,
    *REDUCING,
    *RANKING,
    *PRODUCTS,
    reduce_window.padded_average_pool_to_conv,
    *FROM_STABLEHLO,
    *IN_FLOAT,
    int16.compute_int16_in_float,
)

CPU_FALLBACK: tuple[Rule, ...] = (disguises.hide_behind_version, disguises.hide_at_rank_5, disguises.hide_as_integers)

OVERFLOW_SAFE_STAGES: tuple[tuple[Rule, ...], ...] = (
    (normalization.fuse_normalization, accumulation.split_long_weighted_sum, accumulation.split_vocabulary_projection),
    (scaling.scale_normalization_input, masks.floor_masked_scores),
    (scaling.scale_normalized_expression,),
    (scaling.scale_euclidean_norm, scaling.scale_ranked_distances, scaling.scaled_sum_to_mean),
)
"""For devices that compute in fp16. Each stage is applied in turn, so that the largest expression is matched first.

The first stage changes rounding, and so skips ops that feed dynamic-range quantization.
"""

TO_FLOAT: tuple[Rule, ...] = (quantization.compute_in_float, quantization.drop_exact_round_trip)
