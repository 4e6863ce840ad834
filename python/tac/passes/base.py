"""What every pass shares: registration in a PassManager, options, analysis invalidation and error reporting."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar

from tac.analysis.manager import use_analysis_manager
from tac.bindings import caching, check_same_bindings, ir, passmanager, prepare_context
from tac.ir.symbols import cache_symbols
from tac.support.errors import TacError
from tac.support.progress import report_progress


def pass_option(default: Any, description: str) -> Any:
    """A field that pipeline text can set: a bool, an int, a string, or a list (if `default` is None or a tuple)."""
    return field(default=default, metadata={"description": description})


@dataclass(frozen=True)
class Pass(ABC):
    argument: ClassVar[str]
    """The name on the command line, without `tac-`."""
    needs_module: ClassVar[bool] = True
    """False for a pass that may also be nested on functions."""
    default_option: ClassVar[str | None] = None
    """The option that a value with no name sets, as in `--tac-apply-rules=a,b`."""
    preserves_analyses: ClassVar[bool] = False
    """True for a pass that invalidates the analyses of each function that it changes, as `apply_rules` does."""

    caches_symbols: ClassVar[bool] = False
    """True for a pass that calls `forget_symbol` for each function that it erases, other than temporary copies."""

    @classmethod
    def summary(cls) -> str:
        return (inspect.getdoc(cls) or "").partition("\n")[0]

    @classmethod
    def get_options(cls) -> dict[str, Field[Any]]:
        """By their names in pipeline text."""
        return {option.name.replace("_", "-"): option for option in fields(cls) if option.metadata}

    @abstractmethod
    def run(self, root: ir.Operation) -> None:
        """Raises `TacError`."""

    def add_to(self, pass_manager: passmanager.PassManager) -> None:
        check_same_bindings(pass_manager, passmanager.PassManager)
        pass_manager.add(self, name=type(self).__name__, argument=self.format_text(), description=self.summary())

    def format_text(self) -> str:
        """The pass as pipeline text, with the options that differ from their defaults."""
        values = {name: getattr(self, option.name) for name, option in self.get_options().items()}
        options = " ".join(
            f"{name}={_format_option(values[name])}"
            for name, option in self.get_options().items()
            if values[name] is not None and not isinstance(values[name], Mapping) and values[name] != option.default
        )
        return f"tac-{self.argument}{{{options}}}" if options else f"tac-{self.argument}"

    def __call__(self, root: ir.Operation, running_pass: Any) -> None:
        """The form in which `PassManager.add` takes a pass."""
        root = root.operation
        check_same_bindings(root, ir.Operation)
        is_module = root.name == "builtin.module"
        try:
            if self.needs_module and not is_module:
                raise TacError(f"tac-{self.argument} runs on a module, not on {root.name}")
            prepare_context(root.context)
            report_progress(f"running tac-{self.argument}")
            with root.context, root.location, caching(), use_analysis_manager() as analyses:
                if not self.preserves_analyses:
                    analyses.invalidate()
                with cache_symbols(root) if self.caches_symbols and is_module else nullcontext():
                    self.run(root)
                if not self.preserves_analyses:
                    analyses.invalidate()
        except TacError as error:
            (error.location or ir.Location.unknown(root.context)).emit_error(str(error))
            running_pass.signal_pass_failure()


def _format_option(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return text if re.fullmatch(r"[\w,./=+-]+", text) else "'" + text.replace("'", "'\"'\"'") + "'"
