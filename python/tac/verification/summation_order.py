"""A copy of a model that differs only in summation order, which shows the rounding noise of its long reductions."""

from __future__ import annotations

import contextlib
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tac.bindings import create_context, ir
from tac.ir.builder import Builder
from tac.ir.constants import get_constant_ints
from tac.ir.ops import get_op_name, work_ops
from tac.ir.types import shape_of, type_of
from tac.support.files import InputFile
from tac.tflite.reader import read_model
from tac.tflite.writer import export_model

_MIN_TERM_COUNT = 256


@contextlib.contextmanager
def write_reordered_model(file: InputFile) -> Iterator[str]:
    """Yields the path of a model in which each long `sum` and `mean` has two stages.

    Both sets of CPU kernels add the terms of such an op in sequence, so they share its rounding error.
    """
    model = read_model(file, create_context())
    reductions = [op for op in work_ops(model.module.operation) if get_op_name(op) in ("tfl.mean", "tfl.sum")]
    with model.module.context, tempfile.TemporaryDirectory() as directory:
        for op in reductions:
            _split_reduction(op)
        path = Path(directory) / "reordered.tflite"
        with path.open("wb") as out:
            export_model(model, path).write(out)
        yield str(path)


def _split_reduction(op: ir.Operation) -> None:
    value, tensor, listed_axes = op.operands[0], type_of(op.operands[0]), get_constant_ints(op.operands[1])
    if tensor.element != "f32" or not (
        tensor.rank and tensor.elements and type_of(op.result).is_static and listed_axes
    ):
        return
    axes = sorted({axis % tensor.rank for axis in listed_axes})
    term_count = math.prod(shape_of(value)[axis] for axis in axes)
    if term_count < _MIN_TERM_COUNT:
        return
    group_count = max(count for count in range(1, math.isqrt(term_count) + 1) if term_count % count == 0)
    builder = Builder(op)
    value = builder.transpose(value, [*(axis for axis in range(tensor.rank) if axis not in axes), *axes])
    value = builder.reshape(value, (tensor.elements // term_count, group_count, term_count // group_count))
    for axis in (2, 1):
        value = builder.reduce(get_op_name(op), value, [axis])
    op.result.replace_all_uses_with(builder.reshape(value, shape_of(op.result)))
    op.erase()
