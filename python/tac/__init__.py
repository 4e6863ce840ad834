"""Target Aware Conversion: fit a neural network to its hardware.

Names are imported on first use, so that a script can choose its MLIR bindings first and `--help` stays quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tac.api import Translation, explain, run_tac, translate
    from tac.bindings import create_context
    from tac.driver.exporters import FileExporter
    from tac.driver.importers import FileImporter
    from tac.driver.module import TacModule
    from tac.driver.partitioning import Partitioning, partition
    from tac.driver.pipeline import Options
    from tac.hardware import (
        Hazard,
        SimpleHardware,
        TargetHardware,
        TargetHardwareOperation,
        load_hardware,
        register_hardware,
    )
    from tac.report.bundle import BundleReport
    from tac.report.document import Report
    from tac.rewriter.rule import pdl_rule, require, rule
    from tac.staging.exporter import StageExporter
    from tac.staging.runner import StagedModel
    from tac.support.errors import TacError
    from tac.target.destination import Destination
    from tac.tflite.model import Model
    from tac.verification.programs import IreeExecutor, compare_programs
    from tac.verification.result import CannotCheck, Verdict
    from tac.verification.verifier import verify

_HOMES = {
    "api": "Translation explain run_tac translate",
    "support.errors": "TacError",
    "hardware": "Hazard SimpleHardware TargetHardware TargetHardwareOperation load_hardware register_hardware",
    "bindings": "create_context",
    "driver.pipeline": "Options",
    "driver.partitioning": "Partitioning partition",
    "verification.programs": "IreeExecutor compare_programs",
    "target.destination": "Destination",
    "report.bundle": "BundleReport",
    "report.document": "Report",
    "rewriter.rule": "pdl_rule require rule",
    "staging.exporter": "StageExporter",
    "staging.runner": "StagedModel",
    "tflite.model": "Model",
    "driver.exporters": "FileExporter",
    "driver.importers": "FileImporter",
    "driver.module": "TacModule",
    "verification.result": "CannotCheck Verdict",
    "verification.verifier": "verify",
}

__all__ = [
    "BundleReport",
    "CannotCheck",
    "Destination",
    "FileExporter",
    "FileImporter",
    "Hazard",
    "IreeExecutor",
    "Model",
    "Options",
    "Partitioning",
    "Report",
    "SimpleHardware",
    "StageExporter",
    "StagedModel",
    "TacError",
    "TacModule",
    "TargetHardware",
    "TargetHardwareOperation",
    "Translation",
    "Verdict",
    "compare_programs",
    "create_context",
    "explain",
    "load_hardware",
    "partition",
    "pdl_rule",
    "register_hardware",
    "require",
    "rule",
    "run_tac",
    "translate",
    "verify",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"tac.{home}"), name)
    raise AttributeError(f"module 'tac' has no attribute '{name}'")
