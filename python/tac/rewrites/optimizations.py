"""The shared optimization rules, by group. A device's cost model decides whether each replacement is kept."""

from __future__ import annotations

from tac.rewriter.rule import Rule
from tac.rewrites import (
    activations,
    affine,
    attention,
    broadcasting,
    channels,
    composition,
    copies,
    folding,
    fusion,
    gate_order,
    identities,
    index_bounds,
    layout,
    normalization,
    projections,
    propagation,
    quantization,
    recurrence,
    rotary,
    slicing,
    windows,
)

FOLDING: tuple[Rule, ...] = (
    folding.fold_constants,
    folding.fold_static_shape,
    identities.remove_neutral_operand,
    identities.remove_copy,
    identities.remove_constant_select,
    layout.merge_reshapes,
    broadcasting.absorb_broadcast,
    slicing.slice_of_concat,
)

LAYOUT: tuple[Rule, ...] = (
    layout.merge_transposes,
    layout.to_reshape,
    layout.compose_views,
    layout.merge_reductions,
    channels.permute_output_channels,
    channels.permute_input_channels,
    channels.merge_concatenated_layers,
    copies.merge_concat_operands,
    copies.merge_pads,
    index_bounds.drop_index_correction,
    windows.fold_pad_into_convolution,
    windows.fold_pad_into_kernel,
    windows.fold_crop_into_pad,
    windows.pad_pool_with_zeros,
    fusion.fuse_prelu,
    propagation.propagate_layout,
)

IDIOMS: tuple[Rule, ...] = (rotary.rotate_channels_by_gather, rotary.merge_rotated_channels, activations.fuse_tanh_gelu)
"""They run early, because other rules would move their slices and constants."""

ATTENTION: tuple[Rule, ...] = (
    attention.flatten_attention,
    projections.stack_head_projections,
    projections.merge_heads_by_convolution,
    rotary.rotate_before_split,
    recurrence.batch_projections_over_time,
    recurrence.activate_before_split,
    recurrence.merge_sibling_slices,
    recurrence.reassociate_gated_updates,
    gate_order.move_forget_gate_first,
)

QUANTIZATION: tuple[Rule, ...] = (
    quantization.drop_exact_round_trip,
    fusion.drop_exact_requantization,
)

AFFINE: tuple[Rule, ...] = (
    affine.fold_into_previous_layer,
    affine.fold_into_next_layer,
    affine.share_affine_result,
    identities.fuse_activation,
)

LATE: tuple[Rule, ...] = (
    channels.split_sliced_layer,
    composition.compose_copies,
    composition.slices_to_split,
    fusion.dequantize_views,
    fusion.copy_gated_operand,
)
"""These hide patterns that the other rules match."""

OPTIMIZING: tuple[tuple[Rule, ...], ...] = (
    (*FOLDING, *IDIOMS, normalization.fuse_centered_normalization),
    ATTENTION,
    (*LAYOUT, *QUANTIZATION, *AFFINE),
    LATE,
)
"""The stages of `TargetHardware.optimizations`."""
