"""Running models on the GPU accelerator of an older ai-edge-litert wheel, for `probe.py --runtime-version`."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tac.runtime.process import DelegationCounts, RuntimeProcess


class Wheel(NamedTuple):
    release: str
    directory: Path


def install_wheel(release, wheel_directory):
    """An earlier installation is reused."""
    if not (directory := Path(wheel_directory) / release).exists():
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", directory]
        subprocess.run([*command, f"ai-edge-litert=={release}"], check=True)
    return Wheel(release, directory.resolve())


class WheelProcess(RuntimeProcess):
    """Older wheels have no delegation metrics, so the node counts come from the log."""

    def __init__(self, package_directory):
        super().__init__()
        self._package_directory = package_directory

    def load_on_gpu(self, model, node_count):
        if self._worker is None:
            self._worker = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("probe_worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | {"PYTHONPATH": str(self._package_directory)},
            )
        self._send_request("load", model)
        remaining = re.findall(r"(?:remaining|all) (\d+) operations will run on the CPU", self.last_log)
        return DelegationCounts(node_count - sum(map(int, remaining)), node_count)

    def run_on_gpu(self, inputs, expected):
        return self._send_request("run", dict(inputs), dict(expected))
