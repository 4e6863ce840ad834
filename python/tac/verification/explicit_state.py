"""Running a model with explicit state as if it kept that state itself, like its original."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tac.runtime.cpu import Signature
from tac.support.arrays import Array
from tac.tflite.explicit_state import ExplicitState


class StateCarrier:
    """The state of one run of consecutive calls."""

    def __init__(self, states: Sequence[ExplicitState], signatures: Mapping[str, Signature]) -> None:
        self._states, self._signatures = states, signatures
        self._values = {state.input: state.initial_value.copy() for state in states}

    def add_state(self, inputs: Mapping[str, Array], key: str) -> dict[str, Array]:
        """`inputs`, and the current value of each state that the signature `key` takes."""
        specs = self._signatures[key].inputs
        return {**inputs, **{name: value for name, value in self._values.items() if name in specs}}

    def update_state(self, outputs: Mapping[str, Array]) -> None:
        self._values |= {state.input: outputs[state.output] for state in self._states if state.output in outputs}


def remove_state(signatures: Mapping[str, Signature], states: Sequence[ExplicitState]) -> dict[str, Signature]:
    """`signatures` without the inputs and outputs of `states`."""
    names = {name for state in states for name in (state.input, state.output)}
    return {
        key: Signature(*({name: spec for name, spec in side.items() if name not in names} for side in signature))
        for key, signature in signatures.items()
    }
