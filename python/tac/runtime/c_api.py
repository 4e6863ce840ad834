"""LiteRT's C API, for what its Python package does not wrap. Use it through `RuntimeProcess`."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from ctypes import byref, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

import ai_edge_litert

from tac.runtime.cpu import RunError

CPU, GPU = 1, 2
"""Bits of a `LiteRtHwAcceleratorSet`."""
_LIBRARY_DIRECTORY_TAG, _STRING_TYPE = 22, 8
_NO_OP_DESTRUCTOR = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: None)


class _Any(ctypes.Structure):
    _fields_ = (("type", c_int), ("value", c_char_p))


class _EnvironmentOption(ctypes.Structure):
    _fields_ = (("tag", c_int), ("value", _Any))


class CApi:
    """The library, and an environment with the accelerators of the installed package."""

    def __init__(self) -> None:
        directory = Path(ai_edge_litert.__file__).parent
        self._library = ctypes.CDLL(str(next(directory.glob("libLiteRt.*"))))
        self._option = _EnvironmentOption(_LIBRARY_DIRECTORY_TAG, _Any(_STRING_TYPE, os.fsencode(directory)))
        self.environment = self.get("CreateEnvironment", 1, byref(self._option))

    def call(self, name: str, *arguments: Any) -> None:
        if status := self._library[f"LiteRt{name}"](*arguments):
            raise RunError(f"LiteRT cannot run the model: {name} returned status {status}")

    def destroy(self, kind: str, item: c_void_p) -> None:
        self._library[f"LiteRtDestroy{kind}"](item)

    def get(self, name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """The result of a call that takes a pointer to it last."""
        result = kind()
        self.call(name, *arguments, byref(result))
        return result

    def compile_model(self, path: str, accelerators: int, opaque_options: Mapping[bytes, bytes]) -> tuple[Any, Any]:
        """The model and the compiled model. They borrow `opaque_options`, whose values are TOML."""
        model, options = self.get("CreateModelFromFile", self.environment, os.fsencode(path)), self.get("CreateOptions")
        self.call("SetOptionsHardwareAccelerators", options, accelerators)
        for name, text in opaque_options.items():
            self.call("AddOpaqueOptions", options, self.get("CreateOpaqueOptions", name, text, _NO_OP_DESTRUCTOR))
        return model, self.get("CreateCompiledModel", self.environment, model, options)
