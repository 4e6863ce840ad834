"""Detecting an input file's format, and reading it into a module."""

from __future__ import annotations

import re

from tac.bindings import PACKAGE, ir, passmanager
from tac.io.bundles import MLIR_BYTECODE, open_bundle
from tac.support.errors import TacError
from tac.support.files import InputFile
from tac.tflite.container import is_tflite
from tac.tflite.model import Model
from tac.tflite.reader import read_model

MAX_NESTING = 200
_BRACKET = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//.*|->|[<>]=|([][(){}<>])')
_DEPTH_CHANGES = {"": 0, **dict.fromkeys("([{<", 1), **dict.fromkeys(")]}>", -1)}
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the model",
    b"\x1f\x8b": "gzip-compressed; unpack it first",
    b"\x89HDF": "a Keras HDF5 file; convert it to .tflite first",
    b"GGUF": "a GGUF file",
    b"<!DOCTYPE": "a web page; the download may have failed",
    b"\xff\xfe": "UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "UTF-16 text; save it as UTF-8",
    **{
        bytes([0x08, version]): "an ONNX or TensorFlow protobuf; convert it to .tflite first"
        for version in range(1, 20)
    },
}


def is_text(file: InputFile) -> bool:
    """Whether the file can only be MLIR text. Raises for a file that is known to be something else."""
    head = file.read_head(4096)
    if is_tflite(file) or head.startswith(MLIR_BYTECODE):
        return False
    if open_bundle(file):
        raise TacError(f"{file.name}: the file is a bundle, which `tac.translate` takes; an importer reads one model")
    description = next((description for magic, description in _OTHER_FORMATS.items() if head.startswith(magic)), None)
    if description or b"\0" in head:
        raise TacError(
            f"{file.name}: not a .tflite model or MLIR" + (f": the file is {description}" if description else "")
        )
    return True


def is_mlir(file: InputFile) -> bool:
    """Whether the file is MLIR bytecode, or text that has a function."""
    if file.read_head(len(MLIR_BYTECODE)) == MLIR_BYTECODE:
        return True
    return not is_tflite(file) and b"\0" not in file.read_head(4096) and b".func" in bytes(file.data)


def read_mlir_text(file: InputFile) -> str:
    """MLIR's parser recurses without a limit, and would overflow the stack."""
    text, depth = file.text(), 0
    for bracket in _BRACKET.findall(text):
        depth += _DEPTH_CHANGES[bracket]
        if depth > MAX_NESTING:
            raise TacError(f"{file.name}: brackets nest more than {MAX_NESTING} deep, which is the limit")
    return text


def read_input(file: InputFile, context: ir.Context) -> Model:
    """A .tflite file, MLIR text or MLIR bytecode. Invalid MLIR raises `ir.MLIRError`."""
    if is_tflite(file):
        return read_model(file, context)
    source = read_mlir_text(file) if is_text(file) else bytes(file.data)
    # Only `parseFile` puts the file's name in locations, but it cannot skip a byte-order mark.
    if file.is_named and file.name.isprintable() and (isinstance(source, bytes) or file.read_head(1) != b"\xef"):
        return Model(_convert_vhlo(ir.Module.parseFile(file.name, context), file.name))
    return Model(_convert_vhlo(ir.Module.parse(source, context), file.name))


def _convert_vhlo(module: ir.Module, file_name: str) -> ir.Module:
    """A serialized StableHLO program, such as JAX exports, is in the versioned dialect VHLO."""
    if any(op.operation.name.startswith("vhlo.func") for op in module.body):
        try:
            manager = passmanager.PassManager.parse("builtin.module(stablehlo-deserialize)", module.context)
        except ValueError:
            raise TacError(f"{file_name}: the bindings '{PACKAGE}' cannot convert VHLO; use the default ones") from None
        manager.run(module.operation)
    return module
