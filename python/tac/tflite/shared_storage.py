"""Keeps a changed model's tensors apart where LiteRT-LM's GPU options would give them the same storage."""

from __future__ import annotations

import re
from collections.abc import Hashable

from tac.tflite.schema import Record

_SPECIAL_NAME = re.compile(rb"kv_cache_|param_tensor|logits|lora_|w_prime")


def separate_shared_constants(root: Record, original: Record) -> Record:
    """Give a constant its own buffer if it reads shared data with a new shape, type or quantization.

    With constant tensor sharing, the GPU uploads a buffer once, together with the scales of its first tensor.
    """
    original_views = {
        (tensor["buffer"], _get_view(tensor)) for subgraph in original["subgraphs"] for tensor in subgraph["tensors"]
    }
    buffers = list(root["buffers"])
    constants = [
        (tensor, (tensor["buffer"], _get_view(tensor)))
        for subgraph in root["subgraphs"]
        for tensor in subgraph["tensors"]
        if buffers[tensor["buffer"]]["data"]
    ]
    indices = {view: view[0] for _, view in constants if view in original_views}
    used_indices = set(indices.values())
    new_indices = {}
    for tensor, view in constants:
        if view not in indices:
            indices[view] = len(buffers) if view[0] in used_indices else view[0]
            buffers += [buffers[view[0]]] if view[0] in used_indices else []
            used_indices.add(view[0])
        new_indices[id(tensor)] = indices[view]
    subgraphs = tuple(
        subgraph.updated(
            tensors=tuple(
                item.updated(buffer=new_indices.get(id(item), item["buffer"])) for item in subgraph["tensors"]
            )
        )
        for subgraph in root["subgraphs"]
    )
    return root.updated(subgraphs=subgraphs, buffers=tuple(buffers))


def _get_view(tensor: Record) -> Hashable:
    quantization = tensor["quantization"] or {}
    parameters = (tuple(quantization.get(name, ())) for name in ("scale", "zero_point"))
    return tensor["type"], tuple(tensor["shape"]), *parameters


def rename_new_tensors(root: Record, original: Record) -> Record:
    """A new tensor is named after the one that it derives from, but must not get that one's special GPU storage."""
    names = {tensor["name"] for subgraph in original["subgraphs"] for tensor in subgraph["tensors"]}

    def rename_tensor(tensor: Record) -> Record:
        name = tensor["name"]
        return tensor if name in names else tensor.updated(name=_SPECIAL_NAME.sub(lambda match: match[0].upper(), name))

    return root.updated(
        subgraphs=tuple(item.updated(tensors=tuple(map(rename_tensor, item["tensors"]))) for item in root["subgraphs"])
    )
