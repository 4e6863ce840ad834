"""The classic GPU delegate, of TFLite applications and MediaPipe: its table, with its known defects."""

from __future__ import annotations

from dataclasses import replace

from tac.bindings import ir
from tac.hardware.gpu import Gpu
from tac.hardware.gpu_portability import ClassicDelegate
from tac.hardware.gpu_precision import find_mask_defect
from tac.rewrites import arithmetic, broadcasting, gathering, gpu_forms, library, matmul, packing, slicing
from tac.rewrites.optimizations import OPTIMIZING

_INTEGER_RULES = (
    *library.RANKING,
    arithmetic.constant_to_the_right,
    broadcasting.widen_scalar_constant,
    gathering.gather_nd_to_gather,
)
"""These build integer arithmetic, which the delegate lacks."""


class ClassicGpu(ClassicDelegate):
    description = "The GPU delegate of TFLite and MediaPipe, which keeps one partition (results not checked)"
    limits = replace(Gpu.limits, max_buffer_bytes=None)
    cures = (
        *library.SIMPLIFYING,
        *library.NARROWING,
        *library.MASKING,
        broadcasting.equalize_ranks,
        slicing.strided_slice_at_rank_4,
        packing.slice_at_rank_4,
        gpu_forms.concat_constants_at_rank_4,
        gpu_forms.dequantize_at_rank_4,
        gpu_forms.reshape_before_comparison,
        gpu_forms.reshape_before_conjunction,
        gpu_forms.route_comparison_through_float,
        gpu_forms.constant_gather_nd_to_gather,
        gpu_forms.reverse_to_gather,
        gpu_forms.keep_reduced_axes,
        gpu_forms.relu_0_to_1_to_minimum,
        gpu_forms.select_at_rank_4,
        gpu_forms.compute_constant_condition,
        gpu_forms.elementwise_in_one_batch,
        gpu_forms.tile_outer_product,
        gpu_forms.add_without_broadcast_of_first,
        matmul.transpose_adjoint_operands,
        matmul.squeeze_constant_matrix,
        matmul.keep_fully_connected_rank,
        *(rule for rule in library.GENERAL_CURES if rule not in _INTEGER_RULES),
        matmul.matmul_with_unit_batch,
        gpu_forms.compute_constant_matrices,
    )
    fallback_rules = (gpu_forms.exceed_classic_version, gpu_forms.hide_scalar_reshape, *library.CPU_FALLBACK)
    optimizations = OPTIMIZING
    cost_parameters = Gpu.cost_parameters

    def refusal(self, op: ir.Operation) -> str | None:
        return super().refusal(op) or find_mask_defect(op, self.limits)
