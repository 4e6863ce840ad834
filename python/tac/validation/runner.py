"""Running the models of a validation on samples, in a worker process."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from tac.runtime.cpu import RunError, Signature
from tac.runtime.process import RuntimeProcess
from tac.support.arrays import Array
from tac.tflite.container import Container, write_container
from tac.tflite.explicit_state import ExplicitState
from tac.tflite.schema import Record
from tac.verification.explicit_state import StateCarrier

Calls: TypeAlias = Sequence[tuple[str, Mapping[str, Array]]]
Outputs: TypeAlias = list[dict[str, Array]]
"""By call and output name."""


@dataclass
class Runner:
    process: RuntimeProcess
    directory: Path
    """For model files."""
    use_xnnpack: bool = False
    is_stateful: bool = False
    signatures: dict[str, Signature] = field(default_factory=dict)
    """Those of the model that was loaded last."""
    _loaded_path: str | None = None
    """Set while the worker holds that model in its initial state."""
    _is_cancelled: bool = False

    def cancel(self) -> None:
        """Another thread's runs then fail, instead of starting a new worker."""
        self._is_cancelled = True

    @contextmanager
    def write_model(self, root: Record, source: Container | None) -> Iterator[str]:
        with tempfile.NamedTemporaryFile(dir=self.directory) as file:
            write_container(file, root, None, source)
            file.flush()
            yield file.name

    def load(self, path: str) -> None:
        if self._is_cancelled:
            raise RunError("the translation was cancelled")
        if self._loaded_path != path:
            self._loaded_path = None
            self.process.load(path, "CPU", thread_count=None, use_xnnpack=self.use_xnnpack)
            self.signatures, self._loaded_path = self.process.get_signatures(), path

    def switch_kernels(self) -> None:
        self.use_xnnpack, self._loaded_path = not self.use_xnnpack, None

    def run(self, path: str, calls: Calls, states: Sequence[ExplicitState] = ()) -> Outputs:
        """Consecutive calls from the initial state. `states` are carried from outputs to inputs. Raises `RunError`."""
        self.load(path)
        self._loaded_path, results, carrier = None, [], StateCarrier(states, self.signatures)
        for key, inputs in calls:
            if (signature := self.signatures.get(key)) is None:
                raise RunError(f"the model has no signature '{key}'")
            feed = carrier.add_state(inputs, key)
            if missing := signature.inputs.keys() - feed.keys():
                raise RunError(f"the model has the new input '{min(missing)}'")
            # Only --narrow-io changes a dtype. NumPy's string dtypes have a length, which the signature lacks.
            feed = {
                name: feed[name].astype(spec.dtype) if spec.dtype.kind == "i" else feed[name]
                for name, spec in signature.inputs.items()
            }
            results.append(self.process.run(feed, key))
            carrier.update_state(results[-1])
        self._loaded_path = None if self.is_stateful else path
        return results
