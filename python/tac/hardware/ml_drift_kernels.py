"""The kernels that ML Drift launches for a list of ops, after its own graph transformations and fusion.

`tools/probe_dispatches.py` checks these predictions against the accelerator.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from tac.analysis.normalization import match_fused_normalization
from tac.bindings import cache_ir, ir
from tac.ir.builder import COMPARISONS
from tac.ir.constants import get_constant_ints, is_weight_dequantize
from tac.ir.dialects import CONSTANTS
from tac.ir.matchers import RESHAPES, get_activation
from tac.ir.ops import get_attribute, get_op_name, get_producer, get_workload, has_one_use
from tac.ir.types import TensorType, from_mlir, type_of

_Shape = tuple[int, int, int, int]
"""Batch, height, width and channels."""
_CHANNELS_PER_SLICE, _ELEMENT_BYTES = 4, 2
_MAX_CONCAT_INPUTS = _MAX_SPLIT_RESULTS = 4
_MAX_ROWS_AS_FULLY_CONNECTED = 4
_MIN_ROWS_FOR_TWO_SOFTMAX_KERNELS = 256
_BINARY_OPS = frozenset(
    (*COMPARISONS, *"add add_n atan2 div floor_div floor_mod logical_and logical_or".split())
) | frozenset("maximum minimum mul pow squared_difference sub".split())
_UNARY_OPS = frozenset(
    "abs cast ceil cos elu exp floor gelu hard_swish leaky_relu log logical_not logistic neg prelu quantize relu relu6 "
    "relu_0_to_1 relu_n1_to_1 round rsqrt sign sin sqrt square tanh".split()
)
_REDUCTIONS = frozenset("arg_max mean reduce_all reduce_any reduce_max reduce_min reduce_prod sum".split())
_WINDOWED_OPS = frozenset("average_pool_2d conv_2d depthwise_conv_2d max_pool_2d".split())
_SLICES = frozenset("slice split_v strided_slice".split())
_LAYERS = frozenset("batch_matmul conv_2d depthwise_conv_2d fully_connected transpose_conv".split())


@dataclass(slots=True, eq=False)
class Kernel:
    """Tensors are numbered, since the accelerator adds some to the ops' values."""

    name: str
    inputs: list[int]
    output: int
    shape: _Shape
    is_elementwise: bool = False
    multiply_adds: int = 0
    constant_bytes: int = 0


@cache_ir
def _get_layout(mlir_type: ir.Type) -> _Shape:
    """The first dimension is the batch at any rank, and the last holds the channels from rank 2 on."""
    sizes = [abs(size) for size in from_mlir(mlir_type).shape or ()] or [1]
    sizes = [math.prod(sizes[:-3]), *sizes[-3:]] if len(sizes) > 4 else sizes
    batch, height, width, channels = [sizes[0], *[1] * (4 - len(sizes)), *sizes[1:]]
    return batch, height, width, channels


def _align_right(tensor: TensorType) -> _Shape:
    batch, height, width, channels = [1, 1, 1, 1, *map(abs, tensor.shape or ())][-4:]
    return batch, height, width, channels


@cache_ir
def _is_swapped(left_type: ir.Type, right_type: ir.Type) -> bool:
    """Whether the parser swaps the non-constant operands of an `add` or a `mul`."""
    left, right = _align_right(from_mlir(left_type)), _align_right(from_mlir(right_type))
    return left[3] == right[3] and all(a <= b for a, b in zip(left, right, strict=True))


def _count_padded_bytes(shape: _Shape) -> int:
    slice_count = -(-shape[3] // _CHANNELS_PER_SLICE)
    return shape[0] * shape[1] * shape[2] * slice_count * _CHANNELS_PER_SLICE * _ELEMENT_BYTES


def _is_runtime(value: ir.Value) -> bool:
    owner = value.owner
    if isinstance(owner, ir.Block):
        return True
    name = owner.operation.name
    return name not in CONSTANTS and not (name == "tfl.dequantize" and is_weight_dequantize(owner.operation))


class KernelGraph:
    """`ops` are in execution order. A result that has a user outside them is an output."""

    def __init__(self, ops: Sequence[ir.Operation]) -> None:
        self.kernels: list[Kernel] = []
        self._shapes: list[_Shape] = []
        self._tensors: dict[ir.Value, int] = {}
        self.outputs: set[int] = set()
        self._lower_ops(ops)
        self._remove_reshapes()
        self._merge_pairs()
        self._merge_elementwise()
        self._link_elementwise()

    def count_moved_bytes(self) -> int:
        tensors = (value for kernel in self.kernels for value in (*kernel.inputs, kernel.output))
        return sum(_count_padded_bytes(self._shapes[value]) for value in tensors) + sum(
            kernel.constant_bytes for kernel in self.kernels
        )

    def _lower_ops(self, ops: Sequence[ir.Operation]) -> None:
        names = [get_op_name(op).removeprefix("tfl.") for op in ops]
        chains = (
            filter(None, (match_fused_normalization(op) for op, name in zip(ops, names, strict=True) if name == "mul"))
            if "rsqrt" in names
            else ()
        )
        chain_inputs = {chain.result.result: chain for chain in chains}
        fused = {op.result for chain in chain_inputs.values() for op in chain[:-1]}
        all_operands, results = list[ir.Value](), list[ir.Value]()
        for op, name in zip(ops, names, strict=True):
            operands, own_results = list(op.operands), list(op.results)
            all_operands += operands
            results += own_results
            if not own_results or (fused and own_results[0] in fused):
                continue
            result = own_results[0]
            if name == "mul" and (chain := chain_inputs.get(result)):
                kernel = self._add("normalization", [self._read(chain.mean.operands[0])], _get_layout(result.type))
                kernel.multiply_adds, self._tensors[result] = 3 * math.prod(kernel.shape), kernel.output
            else:
                self._lower_op(op, name, operands, result)
        use_counts, tensors = Counter(all_operands), list(map(self._read, results))
        self.outputs = {
            tensor
            for value, tensor in zip(results, tensors, strict=True)
            if next(islice(value.uses, use_counts.get(value, 0), None), None) is not None
        }

    def _read(self, value: ir.Value) -> int:
        if (tensor := self._tensors.setdefault(value, len(self._shapes))) == len(self._shapes):
            self._shapes.append(_get_layout(value.type))
        return tensor

    def _add(self, name: str, inputs: list[int], shape: _Shape) -> Kernel:
        kernel = Kernel(name, inputs, len(self._shapes), shape, name in _UNARY_OPS or name in _BINARY_OPS)
        self._shapes.append(shape)
        self.kernels.append(kernel)
        return kernel

    def _reshape(self, tensor: int, shape: _Shape) -> int:
        return self._add("reshape", [tensor], shape).output

    def _lower_op(self, op: ir.Operation, name: str, operands: list[ir.Value], result: ir.Value) -> None:
        runtime = [value for value in operands if _is_runtime(value)]
        result_type = result.type
        inputs, shape = list(map(self._read, runtime)), _get_layout(result_type)
        if name in _SLICES and len(op.results) == 1 and result_type == operands[0].type:
            name = "reshape"  # The accelerator removes an identity, as in a shape guard.
        if name == "dequantize":
            self._tensors[result] = inputs[0] if inputs else self._read(result)
            return
        if name in _BINARY_OPS:
            kernel = self._lower_binary(name, runtime, inputs, shape)
        elif name == "batch_matmul" and (len(runtime) == 2 or type_of(operands[1]).rank > 2):
            kernel = self._lower_matmul(op, [self._read(value) for value in operands], shape)
        elif name in _REDUCTIONS and inputs:
            axes, rank = (
                {axis % max(type_of(operands[0]).rank, 1) for axis in get_constant_ints(operands[1]) or ()},
                type_of(operands[0]).rank,
            )
            kept = [1 if axis in axes else abs(size) for axis, size in enumerate(type_of(operands[0]).shape or ())]
            batch, height, width, channels = ([*kept[:1], *[1] * (4 - rank), *kept[1:]] if rank else [1] * 4)[-4:]
            kernel = self._add("reduce", inputs[:1], (batch, height, width, channels))
        elif name in ("concatenation", "pack"):
            if name == "pack":
                inputs = [self._reshape(tensor, self._shapes[tensor]) for tensor in inputs]
            while len(inputs) > _MAX_CONCAT_INPUTS:
                inputs[:_MAX_CONCAT_INPUTS] = [self._add(name, inputs[:_MAX_CONCAT_INPUTS], shape).output]
            kernel = self._add(name, inputs, shape)
        elif name == "softmax" and math.prod(shape[:3]) >= _MIN_ROWS_FOR_TWO_SOFTMAX_KERNELS:
            kernel = self._add(name, [*inputs, self._add("reduce", inputs, (*shape[:3], 2)).output], shape)
        elif name == "fully_connected" and inputs:
            kernel = self._add(name, inputs, (*self._shapes[inputs[0]][:3], shape[3]))
        elif name in ("split", "split_v", "unpack"):
            for _ in range(2, len(op.results) - 2, _MAX_SPLIT_RESULTS - 1):
                inputs = [self._add(name, inputs, shape).output]
            kernel = self._add(name, inputs, shape)
        elif name == "transpose":
            permutation = get_constant_ints(operands[1]) or [0]
            kernel = self._add("spatial_transpose" if permutation[-1] == len(permutation) - 1 else name, inputs, shape)
        elif name == "pad":
            amounts = get_constant_ints(operands[1]) or []
            kernel = self._add(
                "spatial_pad" if len(amounts) == 8 and not any(amounts[:2] + amounts[6:]) else name, inputs, shape
            )
        else:
            kernel = self._add("reshape" if f"tfl.{name}" in RESHAPES else name, inputs, shape)
        if name in _LAYERS or kernel.is_elementwise:
            kernel.multiply_adds = math.prod(shape) if kernel.is_elementwise else get_workload(op).multiply_adds
        if len(runtime) < len(operands) and (name in _LAYERS or name in _BINARY_OPS):
            constants = (type_of(value) for value in operands if value not in runtime)
            kernel.constant_bytes = sum(
                min(tensor.size_bytes, _ELEMENT_BYTES * (tensor.elements or 0)) for tensor in constants
            )
        if kernel.shape != shape:
            kernel = self._add("reshape", [kernel.output], shape)
        # A fused activation, and the rounding of a quantized result, are elementwise kernels of their own.
        for _ in range(
            (get_activation(op) != "NONE") + (from_mlir(result_type).quantization is not None and name != "quantize")
        ):
            kernel = self._add("relu", [kernel.output], shape)
        self._tensors[result] = kernel.output

    def _lower_binary(self, name: str, runtime: list[ir.Value], inputs: list[int], shape: _Shape) -> Kernel:
        if len(runtime) != 2 or runtime[0] == runtime[1]:
            return self._add(name, inputs[:1], shape)
        tensors = [type_of(value) for value in runtime]
        result = shape
        if tensors[0].rank != tensors[1].rank:
            left, right = map(_align_right, tensors)
            inputs = [self._reshape(inputs[0], left), self._reshape(inputs[1], right)]
            result = (max(left[0], right[0]), max(left[1], right[1]), max(left[2], right[2]), max(left[3], right[3]))
        if name in ("add", "mul") and _is_swapped(runtime[0].type, runtime[1].type):
            inputs = inputs[::-1]
        kernel = self._add(name, inputs, result)
        kernel.is_elementwise = self._shapes[inputs[0]] == result
        return kernel

    def _lower_matmul(self, op: ir.Operation, inputs: list[int], shape: _Shape) -> Kernel:
        def drop_batch(own: _Shape) -> _Shape:
            return (1, 1, own[0], own[3]) if type_of(op.result).rank == 2 else (1, own[0] * own[1], own[2], own[3])

        left, right = (
            tensor if self._shapes[tensor][0] == 1 else self._reshape(tensor, drop_batch(self._shapes[tensor]))
            for tensor in inputs
        )
        result = drop_batch(shape)
        if get_attribute(op, "adj_x"):
            left = self._add("transpose", [left], self._shapes[left]).output
        if not get_attribute(op, "adj_y") or result[2] > _MAX_ROWS_AS_FULLY_CONNECTED:
            if get_attribute(op, "adj_y"):
                right = self._add("transpose", [right], self._shapes[right]).output
            right = self._add("convert_weights", [right], self._shapes[right]).output
        return self._add("batch_matmul", [left, right], result)

    def _count_uses(self) -> list[int]:
        """By tensor. Being an output counts as a use."""
        uses = [0] * len(self._shapes)
        for tensors in (self.outputs, *[kernel.inputs for kernel in self.kernels]):
            for tensor in tensors:
                uses[tensor] += 1
        return uses

    def _remove_reshapes(self) -> None:
        """Consecutive reshapes become one, and one that leaves the layout as it is disappears."""
        uses, aliases = self._count_uses(), dict[int, int]()
        reshapes: dict[int, Kernel] = {}
        kept: dict[Kernel, None] = {}
        for kernel in self.kernels:
            kernel.inputs = [aliases.get(tensor, tensor) for tensor in kernel.inputs]
            kept[kernel] = None
            if kernel.name != "reshape" or not kernel.inputs:
                continue
            if (previous := reshapes.get(kernel.inputs[0])) and uses[previous.output] == 1:
                kernel.inputs = previous.inputs
                del kept[previous]
            source = kernel.inputs[0]
            if self._shapes[source] == kernel.shape and kernel.output not in self.outputs:
                aliases[kernel.output] = source
                uses[source] += uses[kernel.output] - 1
                del kept[kernel]
            else:
                reshapes[kernel.output] = kernel
        self.kernels = list(kept)

    def _merge_pairs(self) -> None:
        """A window absorbs the padding before it, and a reorder of whole channel slices the one before it."""
        uses, producers = self._count_uses(), {kernel.output: kernel for kernel in self.kernels}
        merged = set()
        for kernel in self.kernels:
            previous = producers.get(kernel.inputs[0]) if kernel.inputs else None
            if previous is None or not previous.inputs or uses[previous.output] != 1:
                continue
            is_padded_window = previous.name == "spatial_pad" and kernel.name in _WINDOWED_OPS
            if is_padded_window or (self._is_reorder(previous) and self._is_reorder(kernel)):
                kernel.inputs[0] = previous.inputs[0]
                merged.add(previous)
        self.kernels = [kernel for kernel in self.kernels if kernel not in merged]

    def _is_reorder(self, kernel: Kernel) -> bool:
        if kernel.name == "reshape":
            return kernel.shape[3] % _CHANNELS_PER_SLICE == self._shapes[kernel.inputs[0]][3] % _CHANNELS_PER_SLICE == 0
        return kernel.name == "spatial_transpose"

    def _merge_elementwise(self) -> None:
        """Elementwise kernels on one tensor become one, as do the two branches and the join of `x * sigmoid(x)`."""
        uses, producers = self._count_uses(), {kernel.output: kernel for kernel in self.kernels}
        merged = set()

        def get_mergeable(tensor: int) -> Kernel | None:
            kernel = producers.get(tensor)
            return (
                kernel if kernel and kernel.is_elementwise and len(kernel.inputs) == 1 and uses[tensor] == 1 else None
            )

        for kernel in self.kernels:
            while kernel.is_elementwise and any(branches := [get_mergeable(tensor) for tensor in kernel.inputs]):
                sources = {
                    branch.inputs[0] if branch else tensor
                    for branch, tensor in zip(branches, kernel.inputs, strict=True)
                }
                if len(sources) > 1 or (len(branches) == 2 and not sources <= producers.keys()):
                    break
                (source,) = sources
                if not all(branches) and producers[source].is_elementwise:
                    break
                uses[source] -= len(branches) - 1
                kernel.inputs = [source]
                for branch in filter(None, branches):
                    _absorb(kernel, branch)
                    merged.add(branch)
        self.kernels = [kernel for kernel in self.kernels if kernel not in merged]

    def _link_elementwise(self) -> None:
        """An elementwise kernel runs inside the producer of its first input, if its other input is ready by then."""
        uses, indices = self._count_uses(), dict[int, int]()
        kept: list[Kernel] = []
        for kernel in self.kernels:
            index = indices.get(kernel.inputs[0], -1) if kernel.is_elementwise and kernel.inputs else -1
            if (
                index >= 0
                and uses[kernel.inputs[0]] == 1
                and all(indices.get(tensor, -1) < index for tensor in kernel.inputs[1:])
            ):
                kept[index].inputs += kernel.inputs[1:]
                kept[index].output = kernel.output
                _absorb(kept[index], kernel)
            else:
                index = len(kept)
                kept.append(kernel)
            indices[kernel.output] = index
        self.kernels = kept


def _absorb(kernel: Kernel, other: Kernel) -> None:
    kernel.multiply_adds += other.multiply_adds
    kernel.constant_bytes += other.constant_bytes


def get_linked_operand_index(op: ir.Operation) -> int | None:
    """The operand whose producer can absorb a binary op."""
    name = get_op_name(op).removeprefix("tfl.")
    if name not in _BINARY_OPS or len(operands := list(op.operands)) != 2:
        return None
    left, right = operands
    return int(name in ("add", "mul") and _is_runtime(right) and _is_swapped(left.type, right.type))


def should_commute(op: ir.Operation) -> bool:
    """Whether only the operand of an `add` or `mul` that the parser does not link has a producer that can absorb it."""
    if get_op_name(op) not in ("tfl.add", "tfl.mul"):
        return False
    left, right = op.operands
    is_absorbable = _is_runtime(right) and _is_runtime(left) and not _can_absorb(right) and _can_absorb(left)
    return is_absorbable and type_of(left).shape == type_of(right).shape


def _can_absorb(value: ir.Value) -> bool:
    """Whether the kernel that computes `value` has no other user. A reshape that keeps the layout is no kernel."""
    op = get_producer(value)
    if op is None or len(op.results) != 1 or not has_one_use(value):
        return False
    is_alias = get_op_name(op) in RESHAPES and _get_layout(op.operands[0].type) == _get_layout(value.type)
    return not is_alias or _can_absorb(op.operands[0])
