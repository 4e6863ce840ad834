"""The reference for a verification: the original model's outputs, normally on the CPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tac.runtime.cpu import RunError, Signature
from tac.runtime.inputs import INTEGER_BOUND_CANDIDATES, generate_calls
from tac.runtime.process import RuntimeProcess
from tac.support.arrays import Array
from tac.verification.comparison import is_comparable


class Call(NamedTuple):
    key: str
    inputs: dict[str, Array]
    original_inputs: dict[str, Array]
    """The same values, with int64 where the original has it and the translation has int32."""
    expected: dict[str, Array]


def record_calls(
    process: RuntimeProcess,
    original_path: str,
    backend: str,
    signatures: Sequence[Mapping[str, Signature]],
    samples: Mapping[str, Array],
    call_count: int,
    seed: int,
) -> list[Call]:
    """Run the original on `backend`. `signatures` has the original's, then the translation's. Raises `RunError`."""
    original_signatures, translated_signatures = signatures
    for bounds in INTEGER_BOUND_CANDIDATES:
        try:
            process.load(original_path, backend)
            calls = []
            for key, inputs in generate_calls(
                translated_signatures, samples, call_count=call_count, seed=seed, integer_bounds=bounds
            ):
                specs = original_signatures[key].inputs
                widened = {name: inputs[name].astype(np.int64) for name in specs if specs[name].dtype == np.int64}
                calls.append(Call(key, inputs, inputs | widened, process.run(inputs | widened, key)))
            return calls
        except RunError as error:
            last_error = error
    raise last_error


def find_incomparable_outputs(calls: list[Call]) -> list[str]:
    """The names of the outputs that have no finite element in any call."""
    outputs = [((call.key, name), array) for call in calls for name, array in call.expected.items()]
    comparable = {output for output, array in outputs if is_comparable(array)}
    return [name for (key, name), _ in outputs if (key, name) not in comparable]


def find_interface_changes(original: Mapping[str, Signature], translated: Mapping[str, Signature]) -> Iterator[str]:
    """Fixing a dynamic shape and narrowing int64 are changes that users request, and do not count."""
    if set(original) != set(translated):
        yield f"the signatures are {sorted(translated)}, not {sorted(original)}"
        return
    for key, signature in original.items():
        for side, old_specs, new_specs in zip(("inputs", "outputs"), signature, translated[key], strict=True):
            if set(old_specs) != set(new_specs):
                yield f"the {side} are {sorted(new_specs)}, not {sorted(old_specs)}"
                continue
            for name, old in old_specs.items():
                new = new_specs[name]
                if new.dtype != old.dtype and (old.dtype.name, new.dtype.name) != ("int64", "int32"):
                    yield f"'{name}' is {new.dtype}, not {old.dtype}"
                if side == "inputs" and new.shape != old.shape and not old.is_dynamic:
                    yield f"'{name}' has the shape {list(new.shape)}, not {list(old.shape)}"
                if (new.scale, new.zero_point) != (old.scale, old.zero_point):
                    yield (
                        f"'{name}' has the scale {new.scale:g} and zero point {new.zero_point}, "
                        f"not {old.scale:g} and {old.zero_point}"
                    )
