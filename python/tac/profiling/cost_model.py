"""Predicting any op's time from the measured ops."""

from __future__ import annotations

import math
import re
import statistics
import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np

from tac.bindings import ir
from tac.profiling.profile import Measurement, OpDescription, describe_op, read_profile
from tac.support.arrays import Array
from tac.support.files import PathLike

_MINIMUM_MICROSECONDS = 0.05
_MINIMUM_SAMPLE_COUNT = 3
_NEIGHBOUR_COUNT = 5


def _parse_shapes(text: str) -> list[list[int]]:
    return [
        [int(size) for size in re.findall(r"\d{1,18}", dimensions)] for dimensions in re.findall(r"\[(.*?)\]", text)
    ]


def _compute_features(op: OpDescription) -> list[float]:
    """The parts of a kernel's time: a call, arithmetic, memory traffic, results, and inner-loop iterations."""
    result = (_parse_shapes(op.outputs) or [[]])[0][:8]
    return [1.0, op.multiply_adds, op.moved_bytes, math.prod(result), math.prod(result[:-1])]


def _get_family_keys(op: OpDescription) -> list[Hashable]:
    """From the narrowest to the widest. Types and broadcasting decide which kernel runs."""
    elements, shapes = tuple(re.findall(r"(\w+)=?\[", op.inputs)), _parse_shapes(op.inputs)
    is_broadcast = len(shapes) == 2 and shapes[0] != shapes[1]
    is_compute_bound = (
        op.multiply_adds > 2 * op.moved_bytes or "conv" in op.kind or op.kind.endswith(("connected", "matmul"))
    )
    return [
        (op.kind, elements[:2], is_broadcast),
        (op.kind, elements[:1]),
        op.kind,
        (is_compute_bound, elements[:1]),
        None,
    ]


def _hash_variant(op: OpDescription) -> list[int]:
    """Hashes of what selects a code path in a kernel: attributes, ranks, and axes or permutations."""
    parts = op.options, [len(shape) for shape in _parse_shapes(op.inputs)], re.findall(r"\(.*?\)", op.inputs)
    return [zlib.crc32(repr(part).encode()) for part in parts]


def _fit_rates(features: Array, times: Array) -> Array:
    """The non-negative rates with the least relative error. With five features, every subset can be tried."""
    relative = features / times[:, None]
    best_rates, best_error = np.zeros(features.shape[1]), math.inf
    for count in range(1, min(features.shape[1], len(times) // 2 + 1) + 1):
        for columns in map(list, combinations(range(features.shape[1]), count)):
            rates = np.zeros(features.shape[1])
            scales = np.maximum(relative[:, columns].max(axis=0), 1e-30)
            rates[columns] = np.linalg.lstsq(relative[:, columns] / scales, np.ones(len(times)), rcond=None)[0] / scales
            # Penalize each further rate, so that a few samples are not overfitted.
            error = (float(np.mean((relative @ rates - 1) ** 2)) + 1e-3) * 1.15**count
            if rates.min() >= 0 and rates[1:3].any() | (features[:, 1:3].max() == 0) and error < best_error:
                best_rates, best_error = rates, error
    return best_rates


class CostModel:
    """A measured op costs its time. Another costs its family's linear fit, corrected by its nearest neighbours."""

    def __init__(self, measurements: Iterable[Measurement]) -> None:
        times: dict[OpDescription, list[float]] = {}
        for item in measurements:
            times.setdefault(item.op, []).append(item.microseconds)
        self._microseconds_by_op = {op: statistics.median(values) for op, values in times.items()}
        self._features = np.array([_compute_features(op) for op in times], float)
        self._variants = np.array([_hash_variant(op) for op in times])
        self._times = np.maximum(list(self._microseconds_by_op.values()), _MINIMUM_MICROSECONDS)
        self._indices_by_family: dict[Hashable, list[int]] = {}
        for index, op in enumerate(times):
            for family in _get_family_keys(op):
                self._indices_by_family.setdefault(family, []).append(index)
        self._rates: dict[Hashable, Array] = {}

    def __call__(self, op: ir.Operation) -> float:
        return self.get_microseconds(describe_op(op))

    def get_microseconds(self, op: OpDescription) -> float:
        if op not in self._microseconds_by_op:
            self._microseconds_by_op[op] = self._predict_microseconds(op)
        return self._microseconds_by_op[op]

    def _predict_microseconds(self, op: OpDescription) -> float:
        families = [family for family in _get_family_keys(op) if family in self._indices_by_family]
        family = next((item for item in families if len(self._indices_by_family[item]) >= _MINIMUM_SAMPLE_COUNT), None)
        if family not in self._rates:
            self._rates[family] = _fit_rates(
                self._features[self._indices_by_family[family]], self._times[self._indices_by_family[family]]
            )
        features, family_indices = np.array(_compute_features(op), float), self._indices_by_family[families[0]]
        distances = np.abs(np.log1p(self._features[family_indices]) - np.log1p(features)).sum(axis=1)
        distances += (self._variants[family_indices] != _hash_variant(op)).sum(axis=1)
        nearest = np.argsort(distances, kind="stable")[:_NEIGHBOUR_COUNT]
        rows = np.array(family_indices)[nearest]
        fitted = np.maximum(np.vstack([features, self._features[rows]]) @ self._rates[family], _MINIMUM_MICROSECONDS)
        correction = np.average(np.log(self._times[rows] / fitted[1:]), weights=(distances[nearest] + 0.5) ** -2)
        return float(fitted[0] * np.exp(correction))


def load_cost_models(paths: Sequence[PathLike]) -> Mapping[str, CostModel]:
    """By device. Profiles of one device are pooled."""
    pooled: dict[str, list[Measurement]] = {}
    for profile in map(read_profile, paths):
        for device, measurements in profile.devices.items():
            pooled.setdefault(device.upper(), []).extend(measurements)
    return {device: CostModel(measurements) for device, measurements in pooled.items() if measurements}
