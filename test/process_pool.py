"""Reuse of LiteRT's worker processes between tests. Starting one takes longer than most tests' own work."""

import os
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from tac.runtime.cpu import RunError
from tac.runtime.process import RuntimeProcess


class _PooledProcess(RuntimeProcess):
    has_failed = False

    def _send_request(self, *request):
        try:
            return super()._send_request(*request)
        except RunError:
            self.has_failed = True
            raise


class ProcessPool:
    def __init__(self):
        self._idle_processes = defaultdict(list)

    @contextmanager
    def acquire_process(self):
        """A replacement for `RuntimeProcess()` in a `with` statement.

        A worker is reused only with the Vulkan driver and working directory that it inherited, and never after a
        failed request, which can leave the GPU unusable.
        """
        idle_processes = self._idle_processes[os.environ.get("VK_ICD_FILENAMES"), Path.cwd()]
        try:
            process = idle_processes.pop()
        except IndexError:
            process = _PooledProcess()
        try:
            yield process
        except BaseException:
            process.close()
            raise
        if process.has_failed:
            process.close()
        else:
            idle_processes.append(process)

    def close(self):
        for processes in self._idle_processes.values():
            for process in processes:
                process.close()
