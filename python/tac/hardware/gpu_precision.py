"""The GPU's known defects on attention masks and folded constants. They depend on an op's producers and users."""

from __future__ import annotations

from tac.bindings import ir
from tac.ir.ops import get_op_name
from tac.rewriter.limits import Precision, TargetLimits
from tac.rewrites import affine, masks
from tac.target.legality import Hazard

_UNCLAMPED_SUM = Hazard(
    "the sum with a mask stays -inf, where the CPU clamps it, so a fully masked row becomes NaN", "unclamped_mask"
)
_INFINITE_FACTOR = Hazard("the constant factor is infinite in fp16, so 0 becomes NaN", "infinite_factor")
_INFINITE_ROW = Hazard("the mask is infinite in fp16, so a row that starts masked becomes NaN", "infinite_mask")


def find_mask_defect(op: ir.Operation, limits: TargetLimits) -> Hazard | None:
    name = get_op_name(op)
    if name == "tfl.add" and masks.produces_infinite_mask(op):
        return _UNCLAMPED_SUM
    if limits.precision is not Precision.FP16:
        return None
    if name == "tfl.mul" and masks.scales_beyond_fp16(op):
        return _INFINITE_FACTOR
    is_unclamped_softmax = name == "tfl.softmax" and not limits.clamps_softmax_input
    return _INFINITE_ROW if is_unclamped_softmax and masks.can_mask_row_beyond_fp16(op) else None


def find_folding_defect(op: ir.Operation, limits: TargetLimits) -> Hazard | None:
    if limits.precision is Precision.FP16 and (loss := affine.find_accelerator_folding_loss(op)):
        return Hazard("the constant is folded into the adjacent layer, so {loss}", "folded_constant", loss=loss)
    return None
