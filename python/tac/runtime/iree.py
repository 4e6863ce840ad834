"""Compiling and running MLIR programs with IREE, whose tools run as worker processes."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tac.support.arrays import Array
from tac.support.errors import TacError

TRANSFER_OP = "flow.tensor.transfer"
_DEVICE_REFERENCE = re.compile(r'#hal\.device\.promise<@"?([^">]+)"?>')
_TOOL_DIRECTORIES = {"iree-compile": "compiler/_mlir_libs", "iree-run-module": "_runtime_libs"}
_HOST_FLAGS = (
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-input-demote-f64-to-f32=false",
    # IREE 3.14 fails on some loops that span two devices, unless they reach its stream passes as branches.
    "--iree-preprocessing-pass-pipeline=builtin.module(util.func(convert-scf-to-cf))",
)
_MAX_MESSAGE_LENGTH = 300


def _find_tool(name: str) -> Path | None:
    """IREE's packages are not imported, since they would load a second build of MLIR."""
    spec = find_spec("iree")
    directories = spec.submodule_search_locations or () if spec else ()
    paths = (Path(directory, _TOOL_DIRECTORIES[name], name) for directory in directories)
    return next((path for path in paths if path.exists()), None)


def is_iree_installed() -> bool:
    return all(map(_find_tool, _TOOL_DIRECTORIES))


def _run_tool(name: str, arguments: Sequence[str], stdin: bytes, timeout_seconds: float) -> bytes:
    if (path := _find_tool(name)) is None:
        raise TacError("running MLIR programs needs IREE; install mlir-tac[iree]")
    try:
        process = subprocess.run([path, *arguments], input=stdin, capture_output=True, timeout=timeout_seconds)
    except subprocess.TimeoutExpired:
        raise TacError(f"{name} did not finish in {timeout_seconds:g} seconds") from None
    if process.returncode:
        lines = process.stderr.decode(errors="replace").strip().splitlines() or [f"exit status {process.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise TacError(f"{name} failed: {cause[:_MAX_MESSAGE_LENGTH]}")
    return process.stdout


class IreeTools:
    """Runs programs on this machine's CPU, as one local IREE device for each device that their transfers name."""

    def __init__(self, compile_flags: Sequence[str] = (), timeout_seconds: float = 600) -> None:
        self._compile_flags = compile_flags
        self._timeout_seconds = timeout_seconds
        self._binaries: dict[str, bytes] = {}

    def compile_program(self, text: str, *flags: str) -> bytes:
        """The output of `iree-compile`: by default a .vmfb file."""
        # Without ordinals, IREE merges equal devices into one.
        devices = [f"--iree-hal-target-device={name}=local[{index}]" for index, name in enumerate(_list_devices(text))]
        arguments = ["-", *devices, "--iree-hal-default-device=cpu", *_HOST_FLAGS, *self._compile_flags, *flags]
        return _run_tool("iree-compile", arguments, text.encode(), self._timeout_seconds)

    def list_dispatches(self, text: str) -> dict[str, list[str]]:
        """By device, the names of the kernels that the compiled program dispatches, once for each dispatch op."""
        dispatches: dict[str, list[str]] = {device: [] for device in _list_devices(text)}
        device = "cpu"
        pattern = r'cmd\.execute (?:once )?on\(#hal\.device\.affinity<@"?([^">]+)|cmd\.dispatch \S*?::@(\w+)'
        for affinity, kernel in re.findall(pattern, self.compile_program(text, "--compile-to=stream").decode()):
            device = affinity or device
            dispatches[device] += [kernel] if kernel else []
        return dispatches

    def run_function(self, text: str, function_name: str, inputs: Sequence[Array], result_count: int) -> list[Array]:
        if text not in self._binaries:
            self._binaries[text] = self.compile_program(text)
        with tempfile.TemporaryDirectory(prefix="tac-iree-") as directory:
            module_path = Path(directory, "module.vmfb")
            module_path.write_bytes(self._binaries[text])
            input_paths = [Path(directory, f"input_{index}.npy") for index in range(len(inputs))]
            output_paths = [Path(directory, f"output_{index}.npy") for index in range(result_count)]
            for path, array in zip(input_paths, inputs, strict=True):
                np.save(path, np.asarray(array, order="C"))
            arguments = [f"--module={module_path}", f"--function={function_name}"]
            arguments += ["--device=local-task"] * len(_list_devices(text))
            arguments += [
                *(f"--input=@{path}" for path in input_paths),
                *(f"--output=@{path}" for path in output_paths),
            ]
            _run_tool("iree-run-module", arguments, b"", self._timeout_seconds)
            return [np.load(path) for path in output_paths]


def _list_devices(text: str) -> list[str]:
    return list(dict.fromkeys(["cpu", *_DEVICE_REFERENCE.findall(text)]))
