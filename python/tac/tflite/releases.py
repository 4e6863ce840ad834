"""The runtime release that an application pins, and the operator versions that its CPU kernels have."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tac.support.errors import TacError
from tac.tflite.runtime_versions import format_op_entry, get_first_runtime_version, parse_runtime_version

_COMMON_TFLITE_RELEASE = (2, 16, 0)
"""Every LiteRT release has the operators of this TensorFlow Lite release."""
_TFLITE_NUMBERS = (2, 10, 0), (2, 24, 0)
"""Only TensorFlow Lite has release numbers in this half-open range. Lower ones that both have are read as LiteRT's."""

_OPS_BY_LITERT_RELEASE = {
    "1.0.0": "dequantize:6 dynamic_update_slice:2 embedding_lookup:4 fully_connected:12 fully_connected:13 "
    "stablehlo_composite",
    "1.1.2": "cast:7 dynamic_update_slice:3 stablehlo_and stablehlo_case stablehlo_shift_left",
    "1.2.0": "transpose:7",
    "1.3.0": "dynamic_update_slice:4",
    "2.0.2": "pad:5 padv2:5 sqrt:2",
    "2.1.0": "cast:8 dequantize:7 equal:5 fully_connected:14 not_equal:4 quantize:4 slice:7",
    "2.1.2": "concatenation:5 dynamic_update_slice:5 embedding_lookup:5",
    "2.1.3": "dequantize:8 quantize:5 quantize:6 unpack:5",
    "2.1.6": "add:6 concatenation:6 cos:2 dynamic_update_slice:6 gelu:3 mul:8 sin:2 slice:8 softmax:4 transpose:8 "
    "transpose:9",
    "2.2.0": "broadcast_to:4 cast:9 concatenation:7 dequantize:9 fill:5 gather:8 gather_nd:6 pack:5 pad:6 padv2:6 "
    "reverse_v2:4 split:5 split_v:3 unpack:6",
    "2.4.1": "batch_matmul:5 broadcast_to:5 cast:10 dequantize:10 embedding_lookup:6 fully_connected:15 "
    "fully_connected:16 fully_connected:17 greater:3",
    "2.5.0": "batch_matmul:6 fully_connected:18 sum:3",
}
"""The operator versions that each ai-edge-litert wheel was the first to load."""
_LITERT_RELEASE_BY_OP = {entry: name for name, entries in _OPS_BY_LITERT_RELEASE.items() for entry in entries.split()}


@dataclass(frozen=True)
class RuntimeRelease:
    number: tuple[int, ...]
    is_tflite: bool = False
    """Whether `number` is TensorFlow Lite's rather than LiteRT's."""

    def __str__(self) -> str:
        return f"{'TensorFlow Lite' if self.is_tflite else 'LiteRT'} {'.'.join(map(str, self.number))}"

    @property
    def has_high_rank_broadcasts(self) -> bool:
        """Whether all binary kernels broadcast above rank 4."""
        return not self.is_tflite and self.number >= (2, 1, 6)

    def has_kernel(self, op_name: str, version: int) -> bool:
        """True for a version that no release lists, such as that of a custom op."""
        first = get_first_runtime_version(op_name, version)
        if first is None:
            return True
        if self.is_tflite:
            return parse_runtime_version(first) <= self.number
        if parse_runtime_version(first) <= _COMMON_TFLITE_RELEASE:
            return True
        release = find_first_litert_release(op_name, version)
        return release is not None and release.number <= self.number


def find_first_litert_release(op_name: str, version: int) -> RuntimeRelease | None:
    """None if every LiteRT release has the operator version, or none has."""
    name = _LITERT_RELEASE_BY_OP.get(format_op_entry(op_name, version))
    return None if name is None else RuntimeRelease(parse_runtime_version(name))


def parse_release(text: str) -> RuntimeRelease:
    """`text` is `X.Y.Z`, or `X.Y` for `X.Y.0`."""
    if not isinstance(text, str) or not re.fullmatch(r"[1-9][0-9]{0,3}(\.[0-9]{1,4}){1,2}", text):
        raise TacError(f"the runtime version must have the form X.Y.Z, as in 2.1.5, not {text!r}")
    number = (*parse_runtime_version(text), 0)[:3]
    return RuntimeRelease(number, _TFLITE_NUMBERS[0] <= number < _TFLITE_NUMBERS[1])
