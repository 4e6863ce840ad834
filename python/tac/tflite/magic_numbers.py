"""Magic numbers: prime dimensions that LiteRT-LM replaces, with their multiples, when it loads a language model.

It replaces them in tensor shapes, in the operands of `SIZE_PARAMETERS` and in the attributes of a cache update, and
nowhere else. This follows LiteRT's `magic_number_utils.cc` and LiteRT-LM's `magic_number_configs_helper.cc`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from flatbuffers import flexbuffers

from tac.tflite import options
from tac.tflite.schema import Record, get_enum_values

SIZE_PARAMETERS = {"tfl.broadcast_to": 1, "tfl.fill": 0, "tfl.range": 1, "tfl.reshape": 1, "tfl.slice": 2}
"""By op name, the index of the constant operand whose elements are replaced."""

_MIN_MAGIC_NUMBER = 11
_CACHE_UPDATE = b"odml.cache_update"
_SAMPLE_CONTEXT_LENGTH, _SAMPLE_PREFILL_LENGTH = 128, 8


class MagicNumber(NamedTuple):
    value: int
    signature_prefix: bytes
    """It applies to the signatures whose keys start with this."""
    sample_value: int
    """A small value that LiteRT-LM could replace it with."""


def find_magic_numbers(root: Record) -> list[MagicNumber]:
    """The context length, prefill lengths and candidate count of a language model, where those are magic numbers."""
    found = []
    for signature in root["signature_defs"]:
        key, tensors = signature["signature_key"], root["subgraphs"][signature["subgraph_index"]]["tensors"]
        is_prefill, is_decode = key.startswith(b"prefill"), key.startswith(b"decode")
        for item in signature["inputs"] if is_prefill or is_decode else ():
            for size in tensors[item["tensor_index"]]["shape"][-1:]:
                if b"mask" in item["name"]:
                    found.append(MagicNumber(size, b"", min(1 << size.bit_length() >> 1, _SAMPLE_CONTEXT_LENGTH)))
                elif b"pos" in item["name"] and is_prefill:
                    found.append(MagicNumber(size, b"prefill", _SAMPLE_PREFILL_LENGTH))
        for item in signature["outputs"] if is_decode else ():
            if b"logits" in item["name"]:
                found += [MagicNumber(size, b"decode", 1) for size in tensors[item["tensor_index"]]["shape"][:1]]
    return [number for number in dict.fromkeys(found) if _is_magic(number.value)]


def _is_magic(size: int) -> bool:
    return size >= _MIN_MAGIC_NUMBER and all(size % divisor for divisor in range(2, math.isqrt(size) + 1))


def replace_magic_numbers(root: Record, numbers: Sequence[MagicNumber]) -> Record:
    """The model as LiteRT-LM loads it, with each of `numbers` set to its `sample_value`."""
    subgraphs, buffers = list(root["subgraphs"]), list(root["buffers"])
    for number in numbers:
        pending = [
            signature["subgraph_index"]
            for signature in root["signature_defs"]
            if signature["signature_key"].startswith(number.signature_prefix)
        ]
        visited = set()
        while pending:
            if (index := pending.pop()) not in visited:
                visited.add(index)
                tensors = tuple(
                    tensor.updated(shape=tuple(_replace_size(size, number) for size in tensor["shape"]))
                    for tensor in subgraphs[index]["tensors"]
                )
                operators = tuple(_replace_in_operators(root, subgraphs[index], number, buffers, pending))
                subgraphs[index] = subgraphs[index].updated(tensors=tensors, operators=operators)
    return root.updated(subgraphs=tuple(subgraphs), buffers=tuple(buffers))


def _replace_size(size: int, number: MagicNumber) -> int:
    return size if size % number.value else size // number.value * number.sample_value


def _replace_in_operators(
    root: Record, subgraph: Record, number: MagicNumber, buffers: list[Record], decompositions: list[int]
) -> Iterator[Record]:
    """The operators of `subgraph`. It updates `buffers`, and appends subgraph indices to `decompositions`."""
    tensor_types = get_enum_values("TensorType")
    dtypes = {tensor_types["INT32"]: np.int32, tensor_types["INT64"]: np.int64}
    for operator in subgraph["operators"]:
        builtin = options.get_builtin_code(root["operator_codes"][operator["opcode_index"]])
        if (index := SIZE_PARAMETERS.get(options.builtin_to_op_name(builtin))) is not None:
            for tensor in (subgraph["tensors"][item] for item in operator["inputs"][index : index + 1]):
                if (dtype := dtypes.get(tensor["type"])) and (buffer := buffers[tensor["buffer"]])["data"]:
                    sizes = [_replace_size(size, number) for size in np.frombuffer(bytes(buffer["data"]), dtype)]
                    buffers[tensor["buffer"]] = buffer.updated(data=np.array(sizes, dtype).tobytes())
        fields = options.get_operator_options(operator, builtin)
        if fields is not None and fields.table.name == "StableHLOCompositeOptions":
            decompositions.append(fields["decomposition_subgraph_index"])
            if fields["name"] == _CACHE_UPDATE and fields["composite_attributes"]:
                data = bytearray(bytes(fields["composite_attributes"]))
                for value in flexbuffers.GetRoot(data).AsMap.Values:
                    if value.IsInt:
                        value.MutateInt(_replace_size(value.AsInt, number))
                changes = options.update_option_fields(operator, builtin, {"composite_attributes": bytes(data)})
                yield operator.updated(**changes)
                continue
        yield operator
