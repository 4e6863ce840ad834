"""Passes as text: `--name='option=value'` flags, and pipelines that mix TAC's passes with MLIR's."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tac.bindings import ir, passmanager
from tac.hardware.registry import parse_device_specs
from tac.passes import Pass, all_passes
from tac.support.booleans import parse_boolean
from tac.support.errors import TacError

_BY_NAME = {f"{prefix}-{item.argument}": item for item in all_passes() for prefix in ("tac", "tfl")}
_BY_NAME["tfl-tac-filter"] = _BY_NAME["tac-filter"]
MODULE, _FUNCTION, _ANY = "builtin.module", "func.func", "any"


class PassSpec(NamedTuple):
    name: str
    options: str = ""
    anchors: tuple[str, ...] = ()
    """The ops that the pass is nested under, below the module."""


def create_pass(spec: PassSpec, defaults: dict[str, Any]) -> Pass | PassSpec:
    """`defaults` are values from flags of the command itself, for the passes that have such options.

    A pass of the MLIR bindings stays a `PassSpec`.
    """
    if spec.name not in _BY_NAME:
        return spec
    pass_class = _BY_NAME[spec.name]
    fields = pass_class.get_options()
    values = {field.name: defaults[name] for name, field in fields.items() if name in defaults}
    try:
        lexer = shlex.shlex(
            re.sub(r"""('[^']*'|"[^"]*")|\s*,\s*""", lambda match: match[1] or ",", spec.options), posix=True
        )
        lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
        for item in lexer:
            name, has_value, text = item.partition("=")
            if not has_value and name not in fields and pass_class.default_option:
                name, text = pass_class.default_option, item
            if name not in fields:
                raise TacError(f"{spec.name} has no option '{name}'; it has: {', '.join(fields) or 'none'}")
            is_flag = isinstance(fields[name].default, bool) and not has_value
            values[fields[name].name] = is_flag or _parse_option(text, fields[name].default)
    except ValueError as error:
        raise TacError(f"{spec.name}: {error}") from None
    if spec.anchors and (pass_class.needs_module or spec.anchors not in ((_FUNCTION,), (_ANY,))):
        raise TacError(f"{spec.name} cannot be nested under {spec.anchors[-1]}")
    return pass_class(**values)


def _parse_option(text: str, default: Any) -> Any:
    if isinstance(default, bool):
        return parse_boolean(text)
    if isinstance(default, int | str):
        return type(default)(text)
    return tuple(item.strip() for item in text.strip("{}").split(","))


def _add_native_pass(manager: passmanager.PassManager, anchor: str, spec: PassSpec, context: ir.Context) -> None:
    """A pass that needs functions is nested under them, as mlir-opt does."""
    text = f"{spec.name}{{{spec.options}}}" if spec.options else spec.name
    causes = []
    for anchors in [spec.anchors] if spec.anchors else [(), (_FUNCTION,)]:
        nested = "".join(f"{name}(" for name in anchors) + text + ")" * len(anchors)
        try:
            passmanager.PassManager(anchor, context).add(nested)  # A failure would leave half of it in `manager`.
        except ValueError as error:
            causes.append(str(error))
        else:
            manager.add(nested)
            return
    is_unknown = "does not refer to a registered pass" in causes[0]
    raise TacError(
        f"unknown option or pass '{spec.name}'" if is_unknown else f"{spec.name}: {causes[0].splitlines()[0]}"
    )


def create_pass_manager(
    passes: Sequence[Pass | PassSpec], context: ir.Context, anchor: str = MODULE
) -> passmanager.PassManager:
    manager = passmanager.PassManager(anchor, context)
    for item in passes:
        if isinstance(item, PassSpec):
            _add_native_pass(manager, anchor, item, context)
            continue
        if item.needs_module and anchor not in (MODULE, _ANY):
            raise TacError(f"tac-{item.argument} runs on a module, not on {anchor}")
        if (devices := getattr(item, "device_specs", None)) is not None:
            parse_device_specs(devices)
        item.add_to(manager)
    return manager


def parse_pipeline(text: str, context: ir.Context | None = None) -> passmanager.PassManager:
    """`PassManager.parse`, for text that may name TAC's passes. `context` is by default the current one."""
    context = context or ir.Context.current
    if context is None:
        raise TacError("parse_pipeline needs a context: pass one, or call it inside `with context:`")
    anchor, specs = parse_pass_specs(text)
    return create_pass_manager([create_pass(spec, {}) for spec in specs], context, anchor)


def parse_pass_specs(text: str) -> tuple[str, list[PassSpec]]:
    """`builtin.module(a, func.func(b{x=1}))` as its outermost op name, and a flat list of passes."""
    match = re.fullmatch(r"\s*([\w.]+)\s*\((.*)\)\s*", text, re.DOTALL)
    if not match:
        raise TacError(f"a pass pipeline must have the form {MODULE}(...)")
    return match[1], list(_parse_list(match[2], ()))


def _parse_list(text: str, anchors: tuple[str, ...]) -> Iterator[PassSpec]:
    for item in filter(None, map(str.strip, _split_at_commas(text))):
        match = re.fullmatch(r"([\w.-]+)\s*(?:\((.*)\)|\{(.*)\})?", item, re.DOTALL)
        if not match:
            raise TacError(f"cannot parse '{item}' in the pass pipeline")
        if match[2] is None:
            yield PassSpec(match[1], match[3] or "", anchors)
        else:
            yield from _parse_list(match[2], (*anchors, match[1]))


def _split_at_commas(text: str) -> Iterator[str]:
    depth, start = 0, 0
    for token in re.finditer(r"""'[^']*'|"[^"]*"|[(){},]""", text):
        depth += (token[0] in "({") - (token[0] in ")}")
        if depth < 0:
            break
        if token[0] == "," and not depth:
            yield text[start : token.start()]
            start = token.end()
    if depth:
        raise TacError("the pass pipeline has unbalanced brackets")
    yield text[start:]
