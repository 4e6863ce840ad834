import os
import shutil
import sys
import tempfile
from pathlib import Path

import lit.formats

from tac.bindings import PACKAGE, create_context

config.name = "TAC"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["data"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = lit_config.params.get("output") or tempfile.mkdtemp(prefix="tac-lit-")
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.environment.update({name: os.environ[name] for name in ("TAC_MLIR_PACKAGE", "PYTHONPATH") if name in os.environ})
config.substitutions += [
    ("FileCheck", "FileCheck" if shutil.which("FileCheck", path=config.environment["PATH"]) else "filecheck"),
    ("%reference", "--load-hardware=tac.hardware.reference"),
    ("%data", str(Path(__file__).parent / "data")),
]

# A test names with REQUIRES the dialects whose own syntax it uses. Bindings differ in which they have.
context = create_context()
for op_name in ("linalg.matmul", "scf.for", "stablehlo.add", "tfl.add", "tosa.add"):
    if context.is_registered_operation(op_name):
        config.available_features.add(op_name.partition(".")[0])
if PACKAGE == "litert_converter.mlir":  # Only they have the passes that convert VHLO.
    config.available_features.add("vhlo")
