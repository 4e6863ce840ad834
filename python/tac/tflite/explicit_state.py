"""The metadata entry that lists the state inputs and outputs of a model translated with `--explicit-state`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tac.bindings import ir
from tac.ir.ops import get_attribute, to_attribute
from tac.support.arrays import Array
from tac.support.errors import TacError

METADATA_NAME = "tac_explicit_state"
_METADATA = "tfl.metadata"


class ExplicitState(NamedTuple):
    """A caller passes `initial_value` as `input`, and from then on the latest `output` of any signature."""

    input: str
    output: str
    initial_value: Array


def write_explicit_state(module: ir.Operation, states: Sequence[ExplicitState]) -> None:
    def describe_state(state: ExplicitState) -> dict[str, object]:
        elements = state.initial_value.ravel()
        is_splat = elements.size and (elements == elements[0]).all()
        return {
            "input": state.input,
            "output": state.output,
            "dtype": elements.dtype.name,
            "shape": state.initial_value.shape,
            "initial_value": (elements[0] if is_splat else elements).tolist(),
        }

    old = module.attributes.get(_METADATA)
    entries = {name: old[name] for name in get_attribute(module, _METADATA, {})}
    entries[METADATA_NAME] = json.dumps([describe_state(state) for state in states])
    module.attributes[_METADATA] = to_attribute(entries, module.context)


def read_explicit_state(module: ir.Operation) -> list[ExplicitState]:
    """Empty for a model without the entry. Raises `TacError`."""
    try:
        states = []
        for item in json.loads(get_attribute(module, _METADATA, {}).get(METADATA_NAME, "[]")):
            elements = np.array(item["initial_value"], item["dtype"])
            value = elements.reshape(item["shape"]) if elements.ndim else np.broadcast_to(elements, item["shape"])
            states.append(ExplicitState(str(item["input"]), str(item["output"]), value))
        return states
    except (KeyError, OverflowError, TypeError, ValueError) as error:
        raise TacError(f"the metadata entry '{METADATA_NAME}' is malformed: {error!r}") from None
