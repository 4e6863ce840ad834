"""Whether ops stay right when LiteRT-LM replaces the dimensions that are multiples of a magic number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tac.bindings import ir
from tac.ir.builder import COMPARISONS
from tac.ir.constants import get_constant_array, get_constant_ints
from tac.ir.dynamic import SIZE_OPERANDS
from tac.ir.matchers import RESHAPES
from tac.ir.ops import get_attribute, get_op_name, get_producer, is_constant
from tac.ir.types import TensorType, format_shape, operand_types, result_types, type_of
from tac.tflite.magic_numbers import SIZE_PARAMETERS


def _qualify_names(names: str) -> frozenset[str]:
    return frozenset(f"tfl.{name}" for name in names.split())


_SHAPE_POLYMORPHIC_OPS = _qualify_names(
    "abs add add_n arg_max arg_min batch_matmul broadcast_to cast ceil cos cumsum dequantize div dynamic_update_slice "
    "elu embedding_lookup exp fill floor floor_div floor_mod gelu hard_swish l2_normalization leaky_relu log "
    "log_softmax logical_and logical_not logical_or logistic maximum mean minimum mul neg pow prelu quantize "
    "reduce_all reduce_any reduce_max reduce_min reduce_prod relu relu6 relu_0_to_1 relu_n1_to_1 reverse_v2 round "
    "rsqrt select select_v2 sign sin softmax sqrt square squared_difference sub sum tanh transpose "
    + " ".join(COMPARISONS)
)
"""Their result dimensions are copies of operand dimensions or of replaced sizes, and no attribute holds a size."""
_AXIS_PRESERVING_OPS = _qualify_names("concatenation conv_2d depthwise_conv_2d mirror_pad pad padv2 slice split tile")
"""Each axis of operand 0 corresponds to the same axis of the result."""
_SHAPE_QUERIES = _qualify_names("rank shape zeros_like")
_INDEX_OPERANDS = {
    "tfl.dynamic_update_slice": 2,
    "tfl.embedding_lookup": 0,
    "tfl.gather": 1,
    "tfl.gather_nd": 1,
    "tfl.slice": 1,
}
_MAX_SIZE_ELEMENTS = 8
_MAX_REPLACED_OPS = 256


@dataclass(frozen=True)
class MagicDimensions:
    numbers: Collection[int]

    def find_defect(self, op: ir.Operation) -> str | None:
        """Why a new op would be wrong after the replacement; None if it is proved right."""
        name, operands, results = get_op_name(op), operand_types(op), result_types(op)
        if self._find_unreplaced_operands(op):
            return f"{name} has a multiple of a magic number in a constant that LiteRT-LM does not update"
        tensor = next((tensor for tensor in (*results, *operands) if self._count_factors(tensor)), None)
        if tensor is None or (not is_constant(op) and self._is_polymorphic(op)):
            return None
        subject = "a constant" if is_constant(op) else name
        return f"{subject} depends on a dimension of {format_shape(tensor.shape or ())} that LiteRT-LM replaces"

    def find_rewrite_defect(
        self, roots: Sequence[ir.Operation], created: Sequence[ir.Operation], values: Sequence[ir.Value]
    ) -> str | None:
        """Why replacing the results of `roots` by `values` would be wrong after the replacement.

        Beyond each new op being right, the rewrite must keep every op whose values depend on a magic number, and add
        no such `mean` and no constant beside them. Otherwise that number could enter a constant in any form, such as
        the reciprocal that turns a `sum` into a `mean`, or the upper bound of an index.
        """
        if defect := next(filter(None, map(self.find_defect, created)), None):
            return defect
        replaced = _find_replaced_ops(roots, {*values, *(operand for op in created for operand in op.operands)})
        if replaced is None:
            return f"the rewrite replaces more than {_MAX_REPLACED_OPS} ops, in a model with magic numbers"
        before, after = (Counter(map(get_op_name, filter(self._reads_size, ops))) for ops in (replaced, created))
        changed_names = [*(before - after), *((after - before).keys() & {"tfl.mean"})]
        if name := next(iter(changed_names), None):
            return f"the values of {name} depend on a dimension that LiteRT-LM replaces"
        sized_op = next((op for op in replaced if self._reads_size(op) or self._indexes_magic_axis(op)), None)
        if sized_op is not None and any(map(_is_nontrivial_data, created)):
            return f"a new constant could depend on a dimension of {get_op_name(sized_op)} that LiteRT-LM replaces"
        return None

    def _indexes_magic_axis(self, op: ir.Operation) -> bool:
        """Whether run-time indices address a tensor with a magic dimension, which gives them their bounds."""
        index = _INDEX_OPERANDS.get(get_op_name(op))
        if index is None or get_constant_ints(op.operands[index]) is not None:
            return False
        return bool(self._count_factors(type_of(op.operands[1 if index == 0 else 0])))

    def _get_factors(self, size: int) -> list[int]:
        return [number for number in self.numbers if size and size % number == 0]

    def _count_factors(self, tensor: TensorType) -> Counter[int]:
        """For each magic number, the number of dimensions that are multiples of it."""
        return Counter(number for size in tensor.shape or () for number in self._get_factors(size))

    def _find_unreplaced_operands(self, op: ir.Operation) -> list[int]:
        """The indices of small integer constants that hold a multiple, except for the operand that is replaced."""
        return [
            index
            for index, value in enumerate(op.operands)
            if (tensor := type_of(value)).element in ("i32", "i64")
            and (tensor.elements or 0) <= _MAX_SIZE_ELEMENTS
            and index != SIZE_PARAMETERS.get(get_op_name(op))
            and any(map(self._get_factors, get_constant_ints(value) or ()))
        ]

    def _reads_size(self, op: ir.Operation) -> bool:
        """Whether the op's elements depend on a magic number: it reduces, indexes or generates along such an axis."""
        name = get_op_name(op)
        if name in ("tfl.range", "tfl.cumsum", "tfl.reverse_v2"):
            return any(map(self._count_factors, result_types(op)))
        remaining = sum(map(self._count_factors, result_types(op)), Counter[int]())
        return bool(self._find_unreplaced_operands(op)) or any(
            self._count_factors(tensor) - remaining for tensor in operand_types(op)
        )

    def _is_polymorphic(self, op: ir.Operation) -> bool:
        name, operands, results = get_op_name(op), operand_types(op), result_types(op)
        sizes = [size for tensor in (*operands, *results) for size in tensor.shape or ()]
        # Each dimension is replaced once, so the square of a magic number would keep one factor.
        if any(size // number % number == 0 for size in sizes for number in self._get_factors(size)):
            return False
        if name in _SHAPE_POLYMORPHIC_OPS:
            return True
        if name in (*RESHAPES, "tfl.fully_connected", "tfl.pack"):
            return self._count_factors(operands[0]) == self._count_factors(results[0])
        if name == "tfl.gather":
            axis_size = (operands[0].shape or (0,))[get_attribute(op, "axis", 0)]
            return not self._get_factors(axis_size) or get_constant_ints(op.operands[1]) is None
        if name in _AXIS_PRESERVING_OPS:
            data = operands if name == "tfl.concatenation" else [operands[name == "tfl.split"]]
            return all(self._scales_axes_alike(op, tensor, results[0]) for tensor in data)
        return False

    def _scales_axes_alike(self, op: ir.Operation, operand: TensorType, result: TensorType) -> bool:
        """Only concatenation and tiling may resize a magic axis. Offsets, paddings and windows are not replaced."""
        may_resize = get_op_name(op) in ("tfl.concatenation", "tfl.tile")
        return operand.rank == result.rank and all(
            self._get_factors(old) == self._get_factors(new)
            and (may_resize or old == new or not self._get_factors(old))
            for old, new in zip(operand.shape or (), result.shape or (), strict=True)
        )


def _is_nontrivial_data(op: ir.Operation) -> bool:
    """Whether `op` is a constant that is not a shape or an axis, and has elements other than 0, 1 and -1."""
    if not is_constant(op) or op.name == "tfl.no_value":
        return False
    uses = list(op.result.uses)
    if uses and all(use.operand_number in SIZE_OPERANDS.get(get_op_name(use.owner), ()) for use in uses):
        return False
    array = get_constant_array(op.result)
    return array is None or not np.isin(array, (-1, 0, 1)).all()


def _find_replaced_ops(roots: Sequence[ir.Operation], kept_values: Iterable[ir.Value]) -> list[ir.Operation] | None:
    """The compute ops from `kept_values` to `roots`. None if there are more than `_MAX_REPLACED_OPS`."""
    replaced, visited = list(roots), {*kept_values, *(value for op in roots for value in op.results)}
    for op in replaced:
        for operand in () if get_op_name(op) in _SHAPE_QUERIES else op.operands:
            producer = get_producer(operand)
            if operand not in visited and producer is not None and not is_constant(producer):
                visited.update(producer.results)
                replaced.append(producer)
        if len(replaced) > _MAX_REPLACED_OPS:
            return None
    return replaced
