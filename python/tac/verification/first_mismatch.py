"""Finding the first op whose result differs, and the smallest model that shows the mismatch."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence

import numpy as np

from tac.bindings import ir
from tac.ir.constants import NUMPY_DTYPES, get_constant_array
from tac.ir.functions import get_defined_functions, get_entry_block
from tac.ir.graph import compute_predecessors
from tac.ir.locations import get_location_name
from tac.ir.ops import get_block_ops, get_op_name, is_compute_op
from tac.ir.types import operand_types, type_of
from tac.planning.clustering import find_ancestors
from tac.profiling.profile import describe_op
from tac.runtime.cpu import RunError
from tac.runtime.process import RuntimeProcess
from tac.support.arrays import FP16_MAX, Array
from tac.tflite.extraction import extract_model, find_external_inputs
from tac.tflite.model import Model
from tac.tflite.signatures import get_entry_points
from tac.tflite.writer import serialize_model
from tac.verification.comparison import Metric, compare_outputs
from tac.verification.result import FirstMismatch


class _Trace:
    """One signature's ops, and every tensor of one run on the CPU."""

    def __init__(self, model: Model, source: str | bytes, key: str, inputs: Mapping[str, Array]) -> None:
        self.model, module = model, model.module.operation
        entry = next(entry for entry in get_entry_points(module, model.source) if entry.key == key)
        body = get_entry_block(entry.function)
        self.ops = [op for op in get_block_ops(body) if is_compute_op(op)]
        self.outputs = set(body.operations[-1].operands)
        self.arrays = {body.arguments[index]: inputs[name] for name, index in entry.inputs.items()}
        self.values_by_name = {f"input {name}": body.arguments[index] for name, index in entry.inputs.items()}
        tensor_indices = {}
        for op in self.ops:
            for value, name, index in zip(
                op.results, model.get_tensor_names(op), model.get_tensor_indices(op), strict=True
            ):
                if type_of(value).dtype in NUMPY_DTYPES:
                    self.values_by_name[name], tensor_indices[value] = value, index
        with RuntimeProcess() as process:
            process.load(source, "CPU", preserve_tensors=True)
            process.run(inputs, key)
            subgraph = get_defined_functions(module).index(entry.function)
            self.arrays |= zip(
                tensor_indices, process.get_tensors(subgraph, list(tensor_indices.values())), strict=True
            )

    def serialize_region(
        self, ops: Sequence[ir.Operation], inputs: Mapping[str, ir.Value], outputs: Sequence[ir.Value]
    ) -> bytes:
        by_name = {f"out{index}": value for index, value in enumerate(outputs)}
        return serialize_model(extract_model(self.model.module.operation, self.model.source, ops, inputs, by_name))

    def create_mismatch(
        self, index: int, minimal: bytes, original: bytes | None, inputs: dict[str, Array], overflow: str | None = None
    ) -> FirstMismatch:
        op, description = self.ops[index], describe_op(self.ops[index])
        name, shapes = get_location_name(op.location) or "", f"{description.inputs} -> {description.outputs}"
        kind = get_op_name(op).removeprefix("tfl.")
        return FirstMismatch(index, kind, name, shapes, minimal, original, inputs, overflow)

    def describe_overflow(self, indices: Sequence[int]) -> str | None:
        """The last result or operand of the given ops that exceeds the range of fp16."""
        for index in reversed(indices):
            op = self.ops[index]
            for role, values in (("operand", op.operands), ("result", op.results)):
                for position, value in enumerate(values):
                    array = self.arrays[value] if value in self.arrays else get_constant_array(value)
                    if array is not None and array.dtype.kind == "f":
                        peak = float(np.abs(array[np.isfinite(array)]).max(initial=0))
                        if peak > FP16_MAX:
                            subject = f"{role} {position} of op {index} ({get_op_name(op).removeprefix('tfl.')})"
                            return f"{subject} reaches {peak:.3g}; fp16 holds at most {FP16_MAX:.0f}"
        return None


def is_quantized(ops: Sequence[ir.Operation]) -> bool:
    return any(tensor.quantization for op in ops for tensor in operand_types(op))


def _compute_error(value: ir.Value, expected: Array, actual: Array, metric: Metric) -> float:
    quantization = type_of(value).quantization
    if quantization and quantization.is_per_tensor:
        return compare_outputs(expected, actual, metric, quantization.scales[0], quantization.zero_points[0]).error
    return compare_outputs(expected, actual, metric).error


def find_mismatch_on_device(
    model: Model, source: str | bytes, key: str, inputs: Mapping[str, Array], device: str, tolerance: float, fp16: bool
) -> FirstMismatch | None:
    """By bisection: the shortest prefix of the graph that has a mismatch, and then the shortest suffix of that."""
    trace = _Trace(model, source, key, inputs)
    ops, predecessors = trace.ops, compute_predecessors(trace.ops)
    last_use = {value: index for index, op in enumerate(ops) for value in op.operands}
    last_use |= dict.fromkeys(trace.outputs, len(ops))

    def extract_region(indices: Sequence[int], outputs: Sequence[ir.Value]) -> tuple[bytes, dict[str, Array]]:
        region = [ops[index] for index in indices]
        arguments = {f"in{index}": value for index, value in enumerate(find_external_inputs(region))}
        arrays = {name: trace.arrays[value] for name, value in arguments.items()}
        return trace.serialize_region(region, arguments, outputs), arrays

    def has_output_mismatch(indices: Sequence[int], outputs: Sequence[ir.Value]) -> bool:
        region = [ops[index] for index in indices]
        if not all(value in trace.arrays for value in find_external_inputs(region)):
            return False
        region_model, arrays = extract_region(indices, outputs)
        try:
            process.load(region_model, device, enforce_f32=not fp16)
            actual = process.run(arrays)
        except RunError:
            process.close()
            return True
        metric = Metric(is_quantized(region), fp16)
        return any(
            _compute_error(value, trace.arrays[value], actual[f"out{index}"], metric) > tolerance
            for index, value in enumerate(outputs)
        )

    def get_live_values(last: int) -> list[ir.Value]:
        return [v for op in ops[: last + 1] for v in op.results if v in trace.arrays and last_use.get(v, -1) > last]

    with RuntimeProcess() as process:
        last = bisect_left(range(len(ops)), True, key=lambda n: has_output_mismatch(range(n + 1), get_live_values(n)))
        if last == len(ops):
            return None
        indices = sorted(find_ancestors([last], predecessors))
        outputs = [value for value in get_live_values(last) if value in list(ops[last].results)]
        if outputs and has_output_mismatch(indices, outputs):
            count = bisect_left(range(1, len(indices)), True, key=lambda n: has_output_mismatch(indices[-n:], outputs))
            indices = indices[-count - 1 :]
        else:
            indices, outputs = list(range(last + 1)), get_live_values(last)
    minimal, arrays = extract_region(indices, outputs)
    return trace.create_mismatch(last, minimal, None, arrays, trace.describe_overflow(indices) if fp16 else None)


def find_mismatch_between_models(
    models: Sequence[Model],
    sources: Sequence[str | bytes],
    key: str,
    inputs: Sequence[Mapping[str, Array]],
    tolerance: float,
) -> FirstMismatch | None:
    """The first op of the second model whose tensor differs from the tensor of that name in the first."""
    traces = first, second = [_Trace(models[index], sources[index], key, inputs[index]) for index in (0, 1)]
    metric = Metric(is_quantized(first.ops))
    equal_names = []
    for name, value in second.values_by_name.items():
        original_value = first.values_by_name.get(name)
        if original_value is None or type_of(original_value).dtype != type_of(value).dtype:
            continue
        if _compute_error(value, first.arrays[original_value], second.arrays[value], metric) <= tolerance:
            equal_names.append(name)
            continue
        regions = [_compute_backward_slice(trace, name, equal_names) for trace in traces]
        used = {value for region in regions for value in find_external_inputs(region)}
        used_names = [item for item in equal_names if any(trace.values_by_name[item] in used for trace in traces)]
        arguments = [{f"in{n}": trace.values_by_name[item] for n, item in enumerate(used_names)} for trace in traces]
        original, minimal = (
            trace.serialize_region(region, own_arguments, [trace.values_by_name[name]])
            for trace, region, own_arguments in zip(traces, regions, arguments, strict=True)
        )
        arrays = {input_name: first.arrays[argument] for input_name, argument in arguments[0].items()}
        return second.create_mismatch(second.ops.index(value.owner.operation), minimal, original, arrays)
    return None


def _compute_backward_slice(trace: _Trace, name: str, boundary_names: Sequence[str]) -> list[ir.Operation]:
    """The ops that compute the tensor `name` from the tensors `boundary_names`."""
    required, boundary = {trace.values_by_name[name]}, {trace.values_by_name[item] for item in boundary_names}
    region = []
    for op in reversed(trace.ops):
        if not required.isdisjoint(op.results):
            region.append(op)
            required.update(value for value in op.operands if value not in boundary)
    return region[::-1]
