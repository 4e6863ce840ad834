"""The `tac-filter` pass."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tac.bindings import ir
from tac.io.filter_config import FunctionFilter, OpFilter, compile_pattern, parse_filters
from tac.ir.attributes import SKIP_ANNOTATION
from tac.ir.diagnostics import emit_diagnostic
from tac.ir.functions import get_all_defined_functions, get_symbol_name
from tac.ir.locations import get_location_name
from tac.ir.ops import get_nested_ops, work_ops
from tac.passes.base import Pass, pass_option
from tac.support.errors import TacError
from tac.support.files import InputFile, PathLike

_TEST_FILTERS = (
    FunctionFilter("^testFunction", False),
    FunctionFilter("testFunctionInclude", True),
    OpFilter("^test_op"),
)


@dataclass(frozen=True)
class Filter(Pass):
    """Mark the functions and ops that a filter file names, so that they are neither annotated nor rewritten."""

    argument = "filter"

    file: PathLike = pass_option("", "a TacFilters message in protobuf's text format")
    use_test_setting: bool = pass_option(False, "use the three filters that the original's tests do")
    on_custom_options: Callable[[ir.Operation, Any], None] | None = None
    """Receives each op that an `OTHER` filter selects, with that filter's `custom_options`."""

    remarks: bool = True
    """Without them, a filter that applies to nothing is a warning."""

    def run(self, root: ir.Operation) -> None:
        for index, item in enumerate(self._load_filters()):
            if isinstance(item, FunctionFilter):
                filter_type = f"function filter {'INCLUDE' if item.includes else 'SKIP'}_TARGET_ANNOTATION"
                applied = [self._filter_function(function, item, index) for function in get_all_defined_functions(root)]
            else:
                filter_type = "op filter"
                applied = [self._filter_ops(function, item, index) for function in get_all_defined_functions(root)]
            self._emit_remark(
                root, f'Tac filter ({index}): filter type: {filter_type}, filter_pattern: "{item.pattern}"'
            )
            if not any(applied):
                emit_diagnostic(
                    root.location,
                    "remark" if self.remarks else "warning",
                    f"Tac filter ({index}) specified but not applied to any op",
                )

    def _load_filters(self) -> list[FunctionFilter | OpFilter]:
        if self.use_test_setting:
            return list(_TEST_FILTERS)
        if not self.file:
            return []
        text = InputFile(self.file).text()
        try:
            return parse_filters(text)
        except TacError as error:
            raise TacError(f"{os.fspath(self.file)}: {error}") from None

    def _filter_ops(self, function: ir.Operation, item: OpFilter, index: int) -> bool:
        pattern = compile_pattern(item.pattern)
        named = ((op, get_location_name(op.location)) for op in work_ops(function))
        selected = [op for op, name in named if name is not None and bool(pattern.search(name)) != item.is_inverted]
        for op in selected:
            if item.pins_to_cpu:
                SKIP_ANNOTATION.set(op, True)
            elif self.on_custom_options and item.custom_options is not None:
                self.on_custom_options(op, item.custom_options)
        if selected and item.pins_to_cpu:
            op_names = ", ".join(f'"{op.name}"' for op in selected)
            self._emit_remark(function, f"all ops filtered by tac filter ({index}): {op_names}")
        return bool(selected)

    def _filter_function(self, function: ir.Operation, item: FunctionFilter, index: int) -> bool:
        if not compile_pattern(item.pattern).search(get_symbol_name(function)):
            return False
        for op in get_nested_ops(function):
            if item.includes:
                SKIP_ANNOTATION.remove(op)
            else:
                SKIP_ANNOTATION.set(op, True)
        self._emit_remark(function, f"filtered by tac filter ({index})")
        return True

    def _emit_remark(self, op: ir.Operation, message: str) -> None:
        if self.remarks:
            emit_diagnostic(op.location, "remark", message)
