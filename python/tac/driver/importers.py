"""Importers: where a translation gets its model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from tac.bindings import ir
from tac.io.formats import read_input
from tac.ir.functions import get_all_defined_functions
from tac.support.errors import TacError
from tac.support.files import InputFile, PathLike, open_input
from tac.tflite.model import Model


class Importer(Protocol):
    def import_model(self, context: ir.Context) -> Model: ...


@dataclass(frozen=True)
class FileImporter:
    """Reads a .tflite file, MLIR text or MLIR bytecode, whichever the file is."""

    path: PathLike | bytes | InputFile

    def import_model(self, context: ir.Context) -> Model:
        file = open_input(self.path)
        if not file.size:
            raise TacError(f"{file.name}: the file is empty")
        model = read_input(file, context)
        if not get_all_defined_functions(model.module.operation):
            raise TacError(f"{file.name}: the module has no function to translate")
        model.name = file.name
        return model
