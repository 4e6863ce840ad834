import functools
import io
import subprocess
import sys
from contextlib import closing, redirect_stderr
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest

from process_pool import ProcessPool
from tac.analysis import range_sampling
from tac.bindings import caching, create_context
from tac.hardware import registry
from tac.runtime.process import NoGpuError
from tac.target.registry import HardwareRegistry
from tac.validation import validator
from tac.verification import first_mismatch, precision, verifier


@pytest.fixture(scope="session")
def context():
    return create_context()


@pytest.fixture(autouse=True)
def bounded_caches():
    with caching():
        yield


@pytest.fixture(scope="session", autouse=True)
def pooled_processes():
    """Commands that run as subprocesses, as in the documentation's examples, still start their own workers."""
    with closing(ProcessPool()) as pool, pytest.MonkeyPatch.context() as patch:
        for module in (first_mismatch, precision, range_sampling, validator, verifier):
            patch.setattr(module, "RuntimeProcess", pool.acquire_process)
        yield


@pytest.fixture
def isolated_registry(monkeypatch):
    """Discards the devices that a test registers."""
    monkeypatch.setattr(registry, "_registry", HardwareRegistry(registry.BUILT_IN_DEVICES))


@functools.cache
def has_gpu():
    try:
        precision.gpu_has_fp16()
    except NoGpuError:
        return False
    return True


@pytest.fixture
def gpu():
    if not has_gpu():
        pytest.skip("LiteRT's GPU accelerator found no Vulkan driver")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capfd):
    """Runs a command's `main` in this process, which is much quicker than starting one."""

    def run(name, *arguments):
        err = io.StringIO()
        with redirect_stderr(err):
            try:
                status = import_module(f"tac.cli.{name}").main([str(item) for item in arguments])
            except SystemExit as stop:
                status = stop.code
        out, native_err = capfd.readouterr()
        return Outcome(status, out, err.getvalue() + native_err)

    return run


@pytest.fixture
def process():
    """Runs a command as users do."""

    def run(name, *arguments, **settings):
        program = Path(sys.executable).with_name(name)
        return subprocess.run([program, *map(str, arguments)], **{"capture_output": True, "timeout": 120, **settings})

    return run
