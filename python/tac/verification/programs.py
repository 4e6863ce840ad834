"""Comparing two MLIR programs numerically, on an executor of the caller's or on IREE."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tac.bindings import caching, check_same_bindings, create_context, ir
from tac.io.formats import read_input
from tac.ir.constants import NUMPY_DTYPES
from tac.ir.diagnostics import extract_diagnostics
from tac.ir.functions import get_public_functions, get_symbol_name
from tac.ir.ops import get_nested_ops, lookup_function
from tac.ir.types import DYNAMIC, from_mlir
from tac.runtime.cpu import Signature, TensorSpec
from tac.runtime.inputs import SampleInputs, generate_calls
from tac.runtime.iree import IreeTools
from tac.support.arrays import Array
from tac.support.errors import TacError
from tac.support.files import InputFile, PathLike
from tac.verification.comparison import Metric, compare_outputs, is_comparable
from tac.verification.result import CannotCheck, Check, Verdict

Executor: TypeAlias = Callable[[ir.Module, str, Sequence[Array]], Sequence[Array]]
"""Runs the named public function of a module on arrays, and returns its results."""
Program: TypeAlias = ir.Module | PathLike | bytes | InputFile
_DYNAMIC_SIZE = 3
"""Of a dynamic dimension in seeded inputs."""
_FP16_TOLERANCE = 5e-3


class IreeExecutor:
    """An `Executor` that compiles each module once, and runs it on a local IREE device for each placed device."""

    name = "IREE"

    def __init__(self, compile_flags: Sequence[str] = (), timeout_seconds: float = 600) -> None:
        self._tools = IreeTools(compile_flags, timeout_seconds)

    def __call__(self, module: ir.Module, function_name: str, inputs: Sequence[Array]) -> list[Array]:
        function = lookup_function(module.operation, function_name)
        if function is None:
            raise TacError(f"the module has no function @{function_name}")
        signature = function.attributes["function_type"].value
        for value_type in (*signature.inputs, *signature.results):
            if not isinstance(value_type, ir.RankedTensorType) or from_mlir(value_type).dtype not in NUMPY_DTYPES:
                raise TacError(f"@{function_name} takes or returns {value_type}, which IREE cannot pass as an array")
        text = _print_program(module)
        if '"tfl.' in text:
            raise TacError("IREE cannot run tfl ops; translate both programs to .tflite files, and compare those")
        return self._tools.run_function(text, function_name, inputs, len(signature.results))

    def list_dispatches(self, module: ir.Module) -> dict[str, list[str]]:
        """By IREE device, the kernels that the compiled module dispatches there."""
        return self._tools.list_dispatches(_print_program(module))


def _print_program(module: ir.Module) -> str:
    """The generic form, since ops' own syntax can differ between IREE's version of MLIR and that of the bindings."""
    return str(module.operation.get_asm(print_generic_op_form=True))


def has_tflite_ops(module: ir.Module) -> bool:
    return any(op.name.startswith("tfl") for op in get_nested_ops(module.operation))


def compare_programs(
    original: Program,
    transformed: Program,
    *,
    executor: Executor | None = None,
    inputs: SampleInputs = None,
    calls: int = 3,
    seed: int = 0,
    tolerance: float | None = None,
) -> Verdict:
    """Compare the results of each public function, whose inputs are named arg0, arg1 and so on.

    The default `executor` is IREE. Raises `CannotCheck`, as when the original cannot run.
    """
    try:
        if calls < 1 or seed < 0 or not (tolerance is None or tolerance >= 0):
            raise TacError("there must be at least one call, and the seed and the tolerance cannot be negative")
        with caching():
            modules = _load_program(original), _load_program(transformed)
            return Verdict([_compare_modules(*modules, executor or IreeExecutor(), inputs, calls, seed, tolerance)])
    except TacError as error:
        raise CannotCheck(str(error)) from None
    except ir.MLIRError as error:
        raise CannotCheck(extract_diagnostics(error)[0].describe().replace("error: ", "", 1)) from None


def _load_program(program: Program) -> ir.Module:
    if hasattr(program, "operation"):
        check_same_bindings(program, ir.Module)
        return program
    return read_input(program if isinstance(program, InputFile) else InputFile(program), create_context()).module


def _get_function_types(module: ir.Module) -> dict[str, ir.FunctionType]:
    return {get_symbol_name(op): op.attributes["function_type"].value for op in get_public_functions(module.operation)}


def _create_spec(value_type: ir.Type, function_name: str) -> TensorSpec:
    tensor = from_mlir(value_type)
    if tensor.dtype not in NUMPY_DTYPES or tensor.quantization:
        raise TacError(f"@{function_name} takes {value_type}, for which there is no NumPy array")
    shape = tuple(_DYNAMIC_SIZE if size == DYNAMIC else size for size in tensor.shape or ())
    return TensorSpec(shape, NUMPY_DTYPES[tensor.dtype], 0.0, 0, DYNAMIC in (tensor.shape or ()))


def _compare_modules(
    original: ir.Module,
    transformed: ir.Module,
    executor: Executor,
    samples: SampleInputs,
    call_count: int,
    seed: int,
    tolerance: float | None,
) -> Check:
    types, other_types = _get_function_types(original), _get_function_types(transformed)
    if tolerance is None:
        has_fp16 = any(from_mlir(item).dtype == "f16" for function in types.values() for item in function.results)
        tolerance = _FP16_TOLERANCE if has_fp16 else Metric().get_default_tolerance("CPU")
    device, maximum_error, comparable = getattr(executor, "name", "executor"), 0.0, dict[tuple[str, int], bool]()
    for name, function_type in types.items():
        if str(function_type) != str(other_types.get(name)):
            return Check(device, tolerance, np.inf, f"@{name} is missing, or its type is no longer {function_type}")
    signatures = {
        name: Signature({f"arg{index}": _create_spec(item, name) for index, item in enumerate(function.inputs)}, {})
        for name, function in types.items()
    }
    for name, arrays in generate_calls(signatures, samples, call_count=call_count, seed=seed):
        # Each run gets copies, since an executor may update its buffers in place.
        expected = executor(original, name, [arrays[key].copy() for key in signatures[name].inputs])
        try:
            actual = executor(transformed, name, [arrays[key].copy() for key in signatures[name].inputs])
        except TacError as failure:
            return Check(device, tolerance, np.inf, str(failure))
        if [np.shape(array) for array in expected] != [np.shape(array) for array in actual]:
            return Check(device, tolerance, np.inf, f"the results of @{name} have other shapes")
        for index, (first, second) in enumerate(zip(map(np.asarray, expected), map(np.asarray, actual), strict=True)):
            comparable[name, index] = comparable.get((name, index), False) or is_comparable(first)
            error = compare_outputs(first, second, Metric()).error
            if error > tolerance:
                return Check(device, tolerance, error, f"result {index} of @{name} is off by {error:.2g}")
            maximum_error = max(maximum_error, error)
    if not comparable:
        raise TacError("the original has no public function with a result to compare")
    for (name, index), has_finite_element in comparable.items():
        if not has_finite_element:
            raise TacError(f"result {index} of @{name} is NaN or infinite in every call; pass valid inputs")
    return Check(device, tolerance, maximum_error)
