"""What the commands share: LLVM-style flags, and failures as one line and an exit status."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from tac.support.booleans import parse_boolean
from tac.support.errors import TacError, escape_control_characters
from tac.support.files import PathLike, check_inputs_preserved

FAILURE, USAGE, INTERRUPTED, CLOSED_PIPE = 1, 2, 130, 141


class Parser(argparse.ArgumentParser):
    """Takes each long flag with one dash or two, and `--switch=true` or `--switch=false` as well as `--switch`."""

    def __init__(self, prog: str, description: str, **settings: Any) -> None:
        super().__init__(prog, description=description, allow_abbrev=False, **settings)
        self._switches: dict[str, str] = {}

    def add_switch(self, flag: str, help: str, default: bool = False) -> None:
        self._switches[flag] = self.add_argument(flag, action="store_true", default=default, help=help).dest

    def has_flag(self, flag: str) -> bool:
        return flag in self._option_string_actions

    def add_hardware_flags(self) -> None:
        self.add_argument(
            "--load-hardware", action="append", default=[], metavar="MODULE_OR_FILE.py", help="load a hardware plug-in"
        )
        self.add_switch("--list-hardware", "show the devices and their rules, and exit")

    def reject_overwriting(self, output_paths: Sequence[PathLike], input_paths: Sequence[PathLike | None]) -> None:
        try:
            check_inputs_preserved(output_paths, [path for path in input_paths if path])
        except TacError as error:
            self.error(str(error))

    def parse(self, arguments: Sequence[str] | None) -> argparse.Namespace:
        _reopen_closed_streams()
        remaining, switch_values = [], {}
        for argument in map(normalize_flag, sys.argv[1:] if arguments is None else arguments):
            flag, has_value, value = argument.partition("=")
            if flag in self._switches and has_value:
                try:
                    switch_values[self._switches[flag]] = parse_boolean(value)
                except ValueError as error:
                    self.error(f"{flag}: {error}")
            else:
                remaining.append(argument)
        namespace = self.parse_intermixed_args(remaining)
        vars(namespace).update(switch_values)
        return namespace

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        _flush_or_discard_stdout()
        super().exit(status, message)

    def error(self, message: str) -> NoReturn:
        self.exit(USAGE, f"{self.prog}: error: {escape_control_characters(message)} (see --help)\n")


def _reopen_closed_streams() -> None:
    """Keep files from taking the descriptor of a closed standard stream. Writing to standard output still fails."""
    for name, mode, flags in (("stdin", "r", os.O_RDONLY), ("stdout", "w", os.O_RDONLY), ("stderr", "w", os.O_WRONLY)):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode))


def _flush_or_discard_stdout() -> None:
    """Python flushes standard output again on exit, and prints a traceback if that fails."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def normalize_flag(argument: str) -> str:
    flag = argument.partition("=")[0]
    return f"-{argument}" if len(flag) > 2 and flag[0] == "-" and flag[1].isalpha() else argument


def load_plug_ins(arguments: argparse.Namespace) -> None:
    from tac.hardware.listing import format_hardware_listing  # Imported late, so that --help needs no MLIR.
    from tac.hardware.registry import load_hardware

    for plug_in in arguments.load_hardware:
        load_hardware(plug_in)
    if arguments.list_hardware:
        print(format_hardware_listing(), flush=True)
        sys.exit(0)


def parse_devices_flag(parser: Parser, flag: str, specs: str | None) -> tuple[str, ...] | None:
    from tac.hardware.registry import parse_device_specs

    try:
        return None if specs is None else parse_device_specs(specs)
    except TacError as error:
        parser.error(f"{flag}: {error}")


def run_command(program: str, command: Callable[[], int], source_name: str = "", failure: int = FAILURE) -> int:
    """`source_name` is the input's name, for locations in text that MLIR parsed from memory."""
    gc.disable()  # A run builds millions of objects that all live to its end.
    try:
        status = command()
        sys.stdout.flush()
        return status
    except TacError as error:
        print(_format_error(error, program, "<stdin>" if source_name == "-" else source_name), file=sys.stderr)
        return failure
    except MemoryError:
        print(f"{program}: error: out of memory", file=sys.stderr)
        return failure
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return CLOSED_PIPE
    except OSError as error:  # Such as a full disk under a temporary file.
        print(escape_control_characters(f"{program}: error: {error}"), file=sys.stderr)
        return failure
    finally:
        _flush_or_discard_stdout()
        gc.freeze()
        gc.enable()


def _format_error(error: TacError, program: str, source_name: str) -> str:
    if error.location is not None:
        from tac.ir.diagnostics import Diagnostic

        diagnostic = Diagnostic("error", str(error), error.location)
        if diagnostic.position:
            return diagnostic.describe(source_name)
    return "\n".join([escape_control_characters(f"{program}: error: {error}"), *error.details])
