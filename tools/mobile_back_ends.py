"""The real classic GPU delegate and Qualcomm's compiler, as oracles for placement and compilation.

Their wheels are installed into the temporary directory on first use. Neither is a dependency.
"""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tac.support.files import InputFile
from tac.tflite.container import read_container

_REQUIREMENTS = {"classic": ["mediapipe==0.10.21"], "qualcomm": ["ai-edge-litert==2.1.5", "onnxruntime-qnn==2.9.0"]}
_TIMEOUT_SECONDS = 300
_POINTER = ctypes.c_void_p
_PREPARE = ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _POINTER)


class Placement(NamedTuple):
    cpu_node_count: int | None
    """None if the back end fails before it selects nodes."""
    failure: str | None
    """Empty if the back end builds the graph, and None if that cannot be checked."""


def install_packages(back_end):
    directory = Path(tempfile.gettempdir()) / "tac-back-ends" / back_end
    if not directory.exists():
        options = ["--quiet", "--no-deps", "--target", directory]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *_REQUIREMENTS[back_end]], check=True)
    return directory


@functools.cache
def _load_classic_delegate():
    """`TfLiteGpuDelegateCreate` and `GetOpsToReplace`. They are local symbols, so their offsets come from `nm`."""
    (path,) = install_packages("classic").glob("mediapipe/python/_framework_bindings*.so")
    rows = subprocess.check_output(["nm", "--defined-only", "--portability", path], text=True).splitlines()

    def get_offset(prefix):
        return next(int(row.split()[2], 16) for row in rows if row.startswith(prefix))

    anchor = "PyInit__framework_bindings"
    base = ctypes.cast(ctypes.CDLL(path)[anchor], _POINTER).value - get_offset(anchor)
    selection_parameters = _POINTER, ctypes.c_bool, ctypes.c_int, _POINTER, ctypes.c_int, ctypes.c_int
    return (
        ctypes.CFUNCTYPE(_POINTER, _POINTER)(base + get_offset("TfLiteGpuDelegateCreate ")),
        ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int), *selection_parameters)(
            base + get_offset("_ZN6tflite3gpu15GetOpsToReplaceE")
        ),
    )


def _load_model(model, *addresses):
    return Interpreter(
        model_content=model,
        experimental_delegates=[SimpleNamespace(_get_native_delegate_pointer=address.__int__) for address in addresses],
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )


def _run_classic_delegate(model, connection):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.environ["__EGL_VENDOR_LIBRARY_FILENAMES"] = os.devnull  # The delegate opens EGL only after it builds the graph.
    create_delegate, select_nodes = _load_classic_delegate()
    counts = []

    @_PREPARE
    def count_selected_nodes(context, _):
        counts.append(select_nodes(context, True, 1, None, 0, 2**31 - 1)[0])
        return 0

    delegate = (_POINTER * 8)(None, ctypes.cast(count_selected_nodes, _POINTER))  # TfLiteDelegate: data_, Prepare.
    with contextlib.suppress(RuntimeError, ValueError):  # Selection rewires fp16 weights, which the CPU then rejects.
        _load_model(model, ctypes.addressof(delegate))
    if not counts:
        connection.send(Placement(None, "the runtime does not apply the delegate"))
        return
    interpreter = _load_model(model)
    cpu_node_count, failure = len(interpreter._get_ops_details()) - counts[0], ""
    # This build of the delegate has quantized ops disabled, so it would select other nodes.
    if any(tensor["quantization"][0] for tensor in interpreter.get_tensor_details()):
        failure = None
    else:
        try:
            _load_model(model, create_delegate(None))
        except (RuntimeError, ValueError) as error:
            failure = "" if "egl" in str(error).lower() else " ".join(str(error).split("Prepare:")[-1].split()[:20])
    connection.send(Placement(cpu_node_count, failure))


def place_on_classic_delegate(model):
    """Runs in a forked process, since the delegate can crash."""
    _load_classic_delegate()
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_run_classic_delegate, args=(model, sender))
    process.start()
    process.join(_TIMEOUT_SECONDS)
    process.kill()
    return receiver.recv() if receiver.poll() else Placement(None, f"the process ended with {process.exitcode}")


def place_on_qualcomm_htp(model):
    packages = install_packages("qualcomm")
    litert = packages / "ai_edge_litert"
    compiler = litert / "tools" / "apply_plugin_main"
    compiler.chmod(0o755)
    with tempfile.TemporaryDirectory() as directory:
        source, compiled = Path(directory, "source.tflite"), Path(directory, "compiled.tflite")
        source.write_bytes(model)
        flags = {"cmd": "apply", "model": source, "o": compiled, "libs": litert / "vendors" / "qualcomm" / "compiler"}
        flags |= {"soc_manufacturer": "Qualcomm", "soc_model": "SM8650"}
        process = subprocess.run(
            [compiler, *(f"--{name}={value}" for name, value in flags.items())],
            env={**os.environ, "LD_LIBRARY_PATH": f"{packages / 'onnxruntime_qnn'}:{litert}"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
        )
        if unselected := re.search(r"subgraph<0>, selected 0 ops, from a total of (\d+)", process.stdout):
            return Placement(int(unselected[1]), "")  # The tool then crashes, whatever the model.
        if process.returncode:
            errors = [line.partition("[ ERROR ]")[2].strip() for line in process.stdout.splitlines()]
            return Placement(None, f"exit status {process.returncode}: {next(filter(None, errors), '')[:150]}")
        root = read_container(InputFile(compiled.read_bytes())).root
    codes = [root["operator_codes"][op["opcode_index"]] for op in root["subgraphs"][0]["operators"]]
    return Placement(sum(code["custom_code"] != b"DISPATCH_OP" for code in codes), "")


PLACEMENT_ORACLES = {"GPU_CLASSIC": place_on_classic_delegate, "QUALCOMM_HTP": place_on_qualcomm_htp}
