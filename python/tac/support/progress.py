"""A progress line on the terminal, for long runs."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tac.support.errors import escape_control_characters

_DELAY_SECONDS, _PERIOD_SECONDS = 1.5, 0.5
_CLEAR_LINE = "\r\x1b[K"
_activities: ContextVar[deque[str] | None] = ContextVar("progress_activities", default=None)
"""Holds the latest activity inside `show_progress`, for the thread that prints it."""


def report_progress(activity: str) -> None:
    if (activities := _activities.get()) is not None:
        activities.append(activity)


@contextmanager
def show_progress(program: str, is_enabled: bool = True) -> Iterator[None]:
    """One line on standard error, if that is a terminal and the block takes a while."""
    if not is_enabled or not sys.stderr.isatty():
        yield
        return
    start, is_done = time.monotonic(), threading.Event()
    activities = deque(["starting"], maxlen=1)

    def print_progress() -> None:
        if is_done.wait(_DELAY_SECONDS):
            return
        while not is_done.wait(_PERIOD_SECONDS):
            line = escape_control_characters(f"{program}: {time.monotonic() - start:.0f} s, {activities[0]}")
            print(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
        print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=print_progress, daemon=True)
    thread.start()
    token = _activities.set(activities)
    try:
        yield
    finally:
        _activities.reset(token)
        is_done.set()
        thread.join()
