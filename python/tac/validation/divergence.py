"""Locating an error: the operator at which two runs of a subgraph diverge, and the operators around it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from tac.ir.constants import NUMPY_DTYPES
from tac.support.arrays import Array, round_to_fp16
from tac.tflite.schema import Record
from tac.tflite.tensors import code_to_dtype
from tac.validation.accumulation import LAYER_OPERANDS
from tac.validation.editor import ModelEditor
from tac.validation.executable import Arithmetic, Executable, get_operator_name
from tac.validation.metric import compute_error

_MAX_PROBED_ELEMENTS, _MIN_PROBE_SIZE = 1 << 23, 1 << 12
_ROUNDING_ERROR = 2.0**-11
_MAX_ERROR = 100.0
"""A non-finite tensor counts as this, so that the first one has the largest amplification."""
_MAX_TIE_ERROR, _TIE_NOISE_RATIO = 0.02, 5
"""The operands of a tie are off by less than this error, or this multiple of the quantization noise."""
_CANCELLING_OPS = ("add", "squared_difference", "sub")
_DISCONTINUOUS_OPS = frozenset(
    "arg_max arg_min cast ceil equal floor floor_div greater greater_equal less less_equal non_max_suppression_v4 "
    "non_max_suppression_v5 not_equal quantize round sign topk_v2 TFLite_Detection_PostProcess".split()
)

Tensors: TypeAlias = Mapping[int, Array]
"""By tensor index, all elements of a small tensor or evenly spaced ones of a large tensor."""


def add_probes(model: ModelEditor, subgraph_index: int) -> dict[int, int]:
    """Add an output for each computed tensor of the original subgraph. Returns the outputs by those tensors."""
    editor, probes = model.subgraphs[subgraph_index], {}
    tensors = [tensor for operator in editor.record["operators"] for tensor in operator["outputs"]]
    limit = max(_MAX_PROBED_ELEMENTS // max(len(tensors), 1), _MIN_PROBE_SIZE)
    for tensor in tensors:
        record, size = editor.tensors[tensor], math.prod(editor.get_shape(tensor))
        if code_to_dtype(record["type"]) not in NUMPY_DTYPES or not size:
            continue
        probes[tensor] = tensor
        if size > limit and code_to_dtype(record["type"]) == "f32" and -1 not in record["shape_signature"]:
            stride = next(item for item in range(size // limit + 1, size + 2) if math.gcd(item, size) == 1)
            flat = editor.add_operator("reshape", [tensor, editor.add_ints([size])], editor.add_tensor([size]))
            bounds = [editor.add_ints([item]) for item in (0, size, stride)]
            result = editor.add_tensor([-(-size // stride)])
            probes[tensor] = editor.add_operator("strided_slice", [flat, *bounds], result, begin_mask=0)
        elif size > limit * 16:
            del probes[tensor]
    editor.outputs = list(dict.fromkeys([*editor.outputs, *probes.values()]))
    return probes


class Divergence(NamedTuple):
    path: list[int]
    """The operator that amplifies the error most, then the operators through which that error reached it."""
    tensor: int
    """The result of that operator."""
    error: float
    amplification: float
    is_tie: bool
    """Whether nearly equal values changed their order, which any rounding before the operator can cause."""
    is_cancellation: bool
    """Whether the operator subtracts nearly equal values, other than as a step of a normalization."""


class Graph:
    """One subgraph of an executable. Operators and tensors are indices."""

    def __init__(self, executable: Executable, subgraph_index: int) -> None:
        self.root, self.record = executable.root, executable.root["subgraphs"][subgraph_index]
        self.operators: tuple[Record, ...] = self.record["operators"]
        self.locations = [info.location for info in executable.operators[subgraph_index]]
        infos = executable.operators[subgraph_index]
        self._normalizations = {info.location for info in infos if info.arithmetic is Arithmetic.FUSED}
        self._producers = {tensor: index for index, item in enumerate(self.operators) for tensor in item["outputs"]}
        self._users: dict[int, list[int]] = {}
        for index, operator in enumerate(self.operators):
            for tensor in operator["inputs"]:
                self._users.setdefault(tensor, []).append(index)

    def get_name(self, operator: int) -> str:
        """For a custom op, its custom code."""
        record = self.operators[operator]
        custom_code = self.root["operator_codes"][record["opcode_index"]]["custom_code"]
        return custom_code.decode(errors="replace") if custom_code else get_operator_name(self.root, record)

    def get_locations(self, operators: Iterable[int]) -> frozenset[str]:
        return frozenset(self.locations[operator] for operator in operators)

    def compute_errors(self, expected: Tensors, actual: Tensors) -> dict[int, float]:
        errors = {}
        for tensor in expected.keys() & actual.keys():
            quantization = self.record["tensors"][tensor]["quantization"]
            zero_point = next(iter(quantization["zero_point"]), 0) if quantization else 0
            errors[tensor] = min(compute_error(expected[tensor], actual[tensor], zero_point), _MAX_ERROR)
        return errors

    def find_divergence(self, errors: Mapping[int, float], threshold: float, noise: float) -> Divergence | None:
        """Follow the worst operands back from the worst output, while their errors exceed `threshold`.

        An error below `noise` is no smaller than any other such error.
        """

        def get_error(tensor: int) -> float:
            return errors.get(tensor, 0.0)

        tensor, path, best = max(self.record["outputs"], key=get_error), [], None
        while tensor in self._producers and (get_error(tensor) > threshold or tensor not in errors):
            path.append(operator := self._producers[tensor])
            operand = max(self.operators[operator]["inputs"], key=get_error, default=-1)
            amplification = get_error(tensor) / max(get_error(operand), noise, _ROUNDING_ERROR)
            if best is None or amplification > best.amplification:
                name, error = self.get_name(operator), get_error(tensor)
                is_tie = name in _DISCONTINUOUS_OPS and get_error(operand) < max(
                    _MAX_TIE_ERROR, _TIE_NOISE_RATIO * noise
                )
                is_cancellation = (
                    name in _CANCELLING_OPS
                    and error < _MAX_ERROR
                    and self.locations[operator] not in self._normalizations
                )
                best = Divergence([len(path) - 1], tensor, error, amplification, is_tie, is_cancellation)
            tensor = operand
        if tensor in self._producers:
            path.append(self._producers[tensor])
        return best and best._replace(path=path[best.path[0] :])

    def find_first_difference(self, errors: Mapping[int, float], threshold: float) -> set[int]:
        """The operators between equal tensors and the first different one that reaches an output unrepaired.

        `errors` has only the tensors that another model shares with this one. A rewrite can change the meaning of a
        tensor on purpose, but then a later tensor is equal again.
        """
        equal = {tensor for tensor, error in errors.items() if error <= threshold}
        region = self._find_ancestors([item for item in self.record["outputs"] if item not in equal], equal)
        results = (tensor for operator in sorted(region) for tensor in self.operators[operator]["outputs"])
        return self._find_ancestors([next((item for item in results if item in errors.keys() - equal), -1)], equal)

    def _find_ancestors(self, tensors: Iterable[int], boundary: Collection[int], depth: float = math.inf) -> set[int]:
        """The operators that compute `tensors` from those in `boundary`, up to `depth` operators further back."""
        found, frontier = set[int](), list(tensors)
        while frontier and depth >= 0:
            producers = {self._producers[item] for item in frontier if item in self._producers} - found
            found |= producers
            frontier = [item for index in producers for item in self.operators[index]["inputs"] if item not in boundary]
            depth -= 1
        return found

    def grow_region(self, tensor: int, depth: int, exact: Tensors, tolerance: float) -> set[int]:
        """The producers of `tensor` up to `depth`, and the users of those results that fp16 cannot represent."""
        region = self._find_ancestors([tensor], (), depth)
        pending = list(region)
        while pending:
            for result in self.operators[pending.pop()]["outputs"]:
                array = exact.get(result)
                if (
                    array is not None
                    and array.dtype.kind == "f"
                    and compute_error(array, round_to_fp16(array)) > tolerance
                ):
                    pending += (users := [user for user in self._users.get(result, ()) if user not in region])
                    region.update(users)
        return region

    def find_trained_locations(self) -> frozenset[str]:
        """Those of the layers and of all operators after them. Trained weights presuppose a range of inputs."""
        tensors, operators = set[int](), []
        for index, operator in enumerate(self.operators):
            if self.get_name(index) in LAYER_OPERANDS or not tensors.isdisjoint(operator["inputs"]):
                tensors.update(operator["outputs"])
                operators.append(index)
        return self.get_locations(operators)
