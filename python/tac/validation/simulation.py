"""The fp16 simulation: a model with more operators, which LiteRT's CPU kernels run as an fp16 device would run it.

The device holds every real tensor in fp16, computes quantized operators in float, and accumulates products in fp16.
Every tensor of the model keeps its index and its type.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from tac.ir.constants import dequantize_array
from tac.ir.data_movement import DATA_MOVEMENT_OPS
from tac.support.arrays import FP16_MAX, Array, round_to_fp16
from tac.tflite.schema import Record
from tac.tflite.tensors import read_type
from tac.validation.accumulation import LAYER_OPERANDS, Layer, build_cumulative_sum, compute_weight_statistics
from tac.validation.editor import ABSENT, F32, ModelEditor, SubgraphEditor
from tac.validation.executable import Arithmetic, Executable, OperatorInfo, get_operator_name

_MAX_ROUNDED_ELEMENTS = 1 << 16
"""A larger constant is not copied unless rounding it matters: the results of the operators that read it are rounded."""
_SLICE_SIZE = 4
_MAX_DEQUANTIZED_BYTES = 1 << 30
"""Further quantized weights stay as they are, and their layers run on the CPU's quantized kernels."""

_COPYING_OPS = {name.removeprefix("tfl.") for name in DATA_MOVEMENT_OPS} | set(
    "abs assign_variable dynamic_update_slice max_pool_2d maximum minimum neg padv2 read_variable reduce_max "
    "reduce_min relu relu6 relu_0_to_1 relu_n1_to_1 resize_nearest_neighbor select select_v2".split()
)
"""Their results are fp16 values if their operands are."""
_FLOAT_OPS = {*LAYER_OPERANDS} | set(
    "add average_pool_2d div elu exp gelu hard_swish leaky_relu log logistic mean mul prelu resize_bilinear rsqrt "
    "softmax sqrt squared_difference sub sum tanh".split()
)
"""The operators whose quantized forms the device computes in float, with results other than the CPU's."""


@np.errstate(all="ignore")
def simulate_fp16(executable: Executable, exact_locations: Collection[str] = ()) -> ModelEditor:
    """The operators at `exact_locations` run as on the CPU."""
    model, remaining_bytes = ModelEditor(executable.root), _MAX_DEQUANTIZED_BYTES
    for editor, infos in zip(model.subgraphs, executable.operators, strict=True):
        simulator = _Simulator(editor, executable.clamps_softmax_input, remaining_bytes)
        simulator.run(infos, exact_locations)
        remaining_bytes = simulator.remaining_bytes
    return model


def _is_quantized(tensor: Record) -> bool:
    quantization = tensor["quantization"]
    return tensor["type"] != F32 and bool(quantization and (quantization["scale"] or quantization["details_type"]))


class _Simulator:
    def __init__(self, editor: SubgraphEditor, clamps_softmax_input: bool, remaining_bytes: int) -> None:
        self._editor, self._clamps_softmax_input = editor, clamps_softmax_input
        self.remaining_bytes = remaining_bytes
        self._on_device: dict[int, int] = {}
        """For a real tensor, the f32 tensor that holds it as the device does."""
        self._stored: dict[int, int] = {}
        """For the result of a `dequantize` or `densify` of a constant, that constant."""

    def run(self, infos: Sequence[OperatorInfo], exact_locations: Collection[str]) -> None:
        editor = self._editor
        operators, editor.operators = editor.operators, []
        for operator, info in zip(operators, infos, strict=True):
            name = get_operator_name(editor.model.root, operator)
            if name in ("dequantize", "densify") and self._is_constant(operator["inputs"][0]):
                source = operator["inputs"][0]
                self._stored[operator["outputs"][0]] = self._stored.get(source, source)
                editor.operators.append(operator)
            elif info.arithmetic is Arithmetic.EXACT or info.location in exact_locations:
                editor.operators.append(operator)
            elif info.arithmetic is Arithmetic.FUSED:
                inputs = [item if self._is_constant(item) else self._read(item) for item in operator["inputs"]]
                editor.operators.append(operator.updated(inputs=tuple(inputs)))
                self._on_device |= {result: result for result in operator["outputs"]}
            else:
                self._simulate_operator(name, operator)

    def _is_constant(self, tensor: int) -> bool:
        return tensor == ABSENT or tensor in self._stored or self._editor.is_constant(tensor)

    def _simulate_operator(self, name: str, operator: Record) -> None:
        editor = self._editor
        in_float = name in _FLOAT_OPS and all(map(self._can_dequantize, operator["inputs"]))
        weights_index = LAYER_OPERANDS[name][1] if name in LAYER_OPERANDS else None
        inputs = [
            self._read(tensor, in_float, is_weights=index == weights_index)
            for index, tensor in enumerate(operator["inputs"])
        ]
        if name == "softmax" and in_float and editor.get_shape(inputs[0]):
            inputs[0] = self._prepare_scores(inputs[0])
        results = [
            result
            for result in operator["outputs"]
            if editor.tensors[result]["type"] == F32 or (in_float and _is_quantized(editor.tensors[result]))
        ]
        if name in _COPYING_OPS and not any(map(self._is_large_constant, inputs)):
            editor.operators.append(operator.updated(inputs=tuple(inputs)))
            self._on_device |= {result: result for result in results}
            return
        is_ranked = bool(results and editor.get_shape(results[0]))
        if weights_index is not None and in_float and is_ranked and editor.get_shape(inputs[0]):
            weights = self._get_real_array(inputs[weights_index])
            unrounded = {results[0]: Layer(editor, name, operator, inputs).build(weights)}
        elif name == "cumsum" and is_ranked:
            unrounded = {results[0]: build_cumulative_sum(editor, operator, inputs)}
        else:
            unrounded = {result: editor.add_tensor(editor.get_shape(result)) for result in results}
            outputs = tuple(unrounded.get(result, result) for result in operator["outputs"])
            editor.operators.append(operator.updated(inputs=tuple(inputs), outputs=outputs))
        for result, tensor in unrounded.items():
            if editor.tensors[result]["type"] == F32:
                self._on_device[result] = editor.add_rounding(tensor, result)
            else:
                editor.add_operator("quantize", [editor.add_rounding(tensor)], result)

    def _prepare_scores(self, scores: int) -> int:
        """Softmax keeps a running maximum, so a row whose first slice is all -inf becomes NaN, unless it is clamped."""
        editor, shape = self._editor, self._editor.get_shape(scores)
        if self._clamps_softmax_input:
            return editor.add_elementwise("maximum", scores, editor.get_scalar(-FP16_MAX))
        sizes = [-1] * (len(shape) - 1) + [min(shape[-1], _SLICE_SIZE)]
        operands = [scores, editor.add_ints([0] * len(shape)), editor.add_ints(sizes)]
        first = editor.add_operator("slice", operands, editor.add_tensor((*shape[:-1], sizes[-1])))
        operands = [first, editor.add_ints([len(shape) - 1])]
        maxima = editor.add_operator("reduce_max", operands, editor.add_tensor((*shape[:-1], 1)), keep_dims=True)
        return editor.add_elementwise("add", scores, editor.add_elementwise("mul", maxima, editor.get_scalar(0)))

    def _count_elements(self, tensor: int) -> int:
        return math.prod(self._editor.get_shape(tensor))

    def _is_large_constant(self, tensor: int) -> bool:
        return tensor != ABSENT and self._is_constant(tensor) and self._count_elements(tensor) > _MAX_ROUNDED_ELEMENTS

    def _can_dequantize(self, tensor: int) -> bool:
        if tensor == ABSENT or tensor in self._on_device or not _is_quantized(record := self._editor.tensors[tensor]):
            return True
        if not self._is_constant(tensor):
            return True
        is_readable = not record["quantization"]["details_type"] and self._editor.get_stored_array(tensor) is not None
        return is_readable and 4 * self._count_elements(tensor) <= self.remaining_bytes

    def _get_real_array(self, tensor: int) -> Array | None:
        """The f32 values of a constant that is dense, and float or quantized with plain scales."""
        stored = self._stored.get(tensor, tensor)
        record, array = self._editor.tensors[stored], self._editor.get_stored_array(stored)
        if array is None or not array.size or (_is_quantized(record) and record["quantization"]["details_type"]):
            return None
        return array if array.dtype == np.float32 else dequantize_array(array, read_type(record, is_computed=False))

    def _read(self, tensor: int, dequantizes: bool = False, is_weights: bool = False) -> int:
        """The operand that stands for `tensor` on the device."""
        editor = self._editor
        if tensor == ABSENT or (record := editor.tensors[tensor])["is_variable"]:
            return tensor
        is_quantized = dequantizes and _is_quantized(record)
        if record["type"] != F32 and not is_quantized:
            return tensor
        if tensor not in self._on_device:
            if self._is_constant(tensor):
                self._on_device[tensor] = self._read_constant(tensor, is_quantized, is_weights)
            else:
                real = editor.add_elementwise("dequantize", tensor) if is_quantized else tensor
                self._on_device[tensor] = editor.add_rounding(real)
        return self._on_device[tensor]

    def _read_constant(self, tensor: int, is_quantized: bool, is_weights: bool) -> int:
        is_large = self._is_large_constant(tensor)
        if (is_large and not is_weights and not is_quantized) or (array := self._get_real_array(tensor)) is None:
            return tensor
        needs_rounding = not is_large or not compute_weight_statistics(array).fits_fp16
        if not needs_rounding and not is_quantized:
            return tensor
        self.remaining_bytes -= array.nbytes * is_quantized
        return self._editor.add_constant(round_to_fp16(array) if needs_rounding else array)
