"""Building small seeded models, for the probe, the benchmarks and the tests."""

from typing import NamedTuple

import numpy as np

from tac.bindings import create_context, ir
from tac.ir.builder import Builder
from tac.ir.constants import NUMPY_DTYPES
from tac.ir.functions import create_function, get_entry_block, set_function_type
from tac.ir.ops import is_used, to_attribute
from tac.ir.types import Quantization, TensorType, to_mlir, type_of
from tac.runtime.cpu import CpuModel
from tac.support.files import InputFile
from tac.tflite.model import Model
from tac.tflite.reader import read_model
from tac.tflite.writer import serialize_model

_EDGE_FLOATS = (np.nan, np.inf, -np.inf, -0.0, 0.0)
_EDGE_INTEGERS = (2049, 2**24 + 1, 2**31 - 1, -(2**31), 2**31, 2**32, 2**32 + 1)
_EDGE_SCALE_FACTORS = (1, 1, 2**-12, 2**-6, 2**6, 2**12)


class Case(NamedTuple):
    model: bytes
    inputs: dict
    module: ir.Module


class Graph(Builder):
    """A builder at the end of a function that takes a new argument for each `input`.

    With `edge_values`, unbounded tensors hold NaN, infinities, -0.0 and integer extremes, and scales vary widely.
    """

    def __init__(self, seed, context=None, module=None, symbol="main", private=True, edge_values=False):
        self.edge_values = edge_values
        self.rng = np.random.default_rng(seed)
        self.module = module or ir.Module.create(ir.Location.unknown(context or create_context()))
        location = ir.Location.unknown(self.module.context)
        self.function = create_function(
            self.module.operation, symbol, [], [], location, private=private and module is not None
        )
        self.feeds = []
        point = ir.InsertionPoint(get_entry_block(self.function))
        super().__init__(ir.Operation.create("func.return", loc=location, ip=point))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, rank):
        """Often with a batch of 1, as in real models, and with dimensions around a GPU's channel alignment of 4."""
        sizes = [self.pick(1, 2, 3, 4, 5, 8) if rank < 5 else self.between(1, 3) for _ in range(rank)]
        if rank > 1 and self.chance(0.5):
            sizes[0] = 1
        return tuple(sizes)

    def tensor(self, shape, element, scale=0.03):
        if not element.startswith("q"):
            return TensorType(tuple(shape), element)
        zero_point = {"qi8": self.between(-5, 5), "qui8": self.between(123, 133)}.get(element, 0)
        if self.edge_values:
            scale *= self.pick(*_EDGE_SCALE_FACTORS)
        scale = float(np.float32(scale / 256 if element == "qi16" else scale))
        return TensorType(tuple(shape), element[1:], Quantization.of([scale], [zero_point]))

    def values(self, tensor, low=None, high=None):
        """Real numbers in [low, high], as the tensor stores them."""
        array = self._sample_uniform(tensor, low, high)
        if self.edge_values and low is None and array.dtype != bool:
            is_replaced = self.rng.random(array.shape) < self.pick(0.05, 0.3, 0.9)
            edge_values = self.rng.permutation(_get_edge_values(array.dtype))[: self.pick(1, 2, 9)]
            array = np.where(is_replaced, self.rng.choice(edge_values, array.shape), array)
        return array

    def _sample_uniform(self, tensor, low, high):
        dtype, shape = NUMPY_DTYPES[tensor.dtype], tensor.shape
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind != "f" and not tensor.quantization:
            low = (0 if dtype.kind == "u" else -9) if low is None else np.ceil(low)
            return np.asarray(self.rng.integers(low, (9 if high is None else high) + 1, shape), dtype)
        real = np.asarray(self.rng.uniform(-2 if low is None else low, 2 if high is None else high, shape))
        if quantization := tensor.quantization:
            stored = np.round(real / quantization.scales[0]) + quantization.zero_points[0]
            real = np.clip(stored, np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(real, dtype)

    def input(self, tensor, low=None, high=None, values=None):
        self.feeds.append(self.values(tensor, low, high) if values is None else values)
        return get_entry_block(self.function).add_argument(to_mlir(tensor, self.context), self.function.location)

    def weights(self, tensor, low=None, high=None):
        return self.constant(self.values(tensor, low, high), tensor.quantization)

    def operand(self, tensor, low=None, high=None, constant=0.3):
        return (self.weights if self.chance(constant) else self.input)(tensor, low, high)

    def opaque(self, op_name, operands, result_types, **options):
        """An op that the builder cannot make, since it names functions or takes resources."""
        attributes = {name: to_attribute(value, self.context) for name, value in options.items()}
        insertion = {"loc": self._location, "ip": self._point}
        self.created.append(
            ir.Operation.create(f"tfl_opaque.{op_name}", result_types, operands, attributes, **insertion)
        )
        return list(self.created[-1].results)

    def close(self, *results):
        arguments = get_entry_block(self.function).arguments
        ir.Operation.create("func.return", operands=results, loc=self.function.location, ip=self._point)
        self._anchor.erase()
        set_function_type(self.function, list(arguments.types), [value.type for value in results])
        return self.function

    def finish(self, *results):
        """A model's inputs must all be used, and it must have one."""
        if not any(map(is_used, get_entry_block(self.function).arguments)):
            extra = self.input(TensorType((1, 4), "f32"))
            passed = [self.concat([value, self.input(type_of(value))], 0) for value in results if type_of(value).rank]
            results = [*(passed or results), self.unary("abs", extra)]
        self.close(*results)
        names = {
            "inputs": ",".join(f"in{n}" for n in range(len(self.feeds))),
            "outputs": ",".join(f"out{n}" for n in range(len(results))),
        }
        self.function.attributes["tf.entry_function"] = to_attribute(names, self.context)
        return Case(
            serialize_model(Model(self.module)), {f"in{n}": feed for n, feed in enumerate(self.feeds)}, self.module
        )


def _get_edge_values(dtype):
    if dtype.kind == "f":
        return np.array(_EDGE_FLOATS, dtype)
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.max, *(n for n in _EDGE_INTEGERS if limits.min < n < limits.max)], dtype)


def read_model_bytes(model, context=None):
    return read_model(InputFile(model), context or create_context())


class Outputs(dict):
    """Output arrays by name. `quantized_names` lists those whose integers stand for real numbers."""

    quantized_names = frozenset()


def run_on_cpu(model, inputs, process=None):
    """Run the built-in kernels once, in this process or in the worker `process`."""
    if process:
        process.load(model, "CPU")
    runner = process or CpuModel(model)
    outputs = Outputs(runner.run(inputs))
    specs = next(iter(runner.get_signatures().values())).outputs
    outputs.quantized_names = frozenset(name for name, spec in specs.items() if spec.scale)
    return outputs


def describe_differences(expected, actual, steps=1, tolerance=1e-4):
    """Describe the first output that differs, or return "".

    Integers must be equal, except that the quantized outputs of `run_on_cpu` may be `steps` apart.
    """
    quantized_names = expected.quantized_names if isinstance(expected, Outputs) else ()
    for name, reference in expected.items():
        array = actual[name]
        if array.dtype != reference.dtype or array.size != reference.size:
            return f"{name} is {array.dtype}{list(array.shape)}, expected {reference.dtype}{list(reference.shape)}"
        array = array.reshape(reference.shape)
        if reference.dtype.kind == "f":
            limit = max(tolerance, 2e-3 if reference.dtype == np.float16 else 0)
            is_close = np.isclose(array, reference, rtol=limit, atol=limit, equal_nan=True)
        elif name in quantized_names:
            is_close = np.abs(array.astype(np.int64) - reference) <= steps
        else:
            is_close = np.asarray(array == reference)
        if not is_close.all():
            index = tuple(np.argwhere(~is_close)[0].tolist())
            return (
                f"{np.sum(~is_close)} of {reference.size} elements of {name} differ: "
                f"{array[index]} at {list(index)}, expected {reference[index]}"
            )
    return ""
