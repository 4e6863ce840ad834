"""A model's outputs on the CPU for seeded inputs, and the error of another run against them."""

from tac.verification.comparison import Metric, compare_outputs
from tac.verification.reference import record_calls

_CALL_COUNT = 2


class ReferenceOutputs:
    def __init__(self, path, process):
        """Raises RunError if the model at `path` does not run on the CPU."""
        process.load(str(path), "CPU")
        self.signatures = process.get_signatures()
        self.calls = record_calls(process, str(path), "CPU", [self.signatures] * 2, {}, _CALL_COUNT, 0)

    def compute_error(self, outputs, is_quantized_model):
        """The largest error of any output. `outputs` has a dict of arrays for each of `calls`."""
        metric = Metric(is_quantized_model)
        return max(
            compare_outputs(call.expected[name], actual[name], metric, spec.scale, spec.zero_point).error
            for call, actual in zip(self.calls, outputs, strict=True)
            for name, spec in self.signatures[call.key].outputs.items()
        )

    def measure_error(self, run_signature, is_quantized_model):
        return self.compute_error([run_signature(call.inputs, call.key) for call in self.calls], is_quantized_model)
