"""Reading a `TacFilters` message from protobuf's text format."""

from __future__ import annotations

import functools
import re
import string
from dataclasses import dataclass
from typing import Any

from tac.support.errors import TacError

_PACKAGE = "tflite.converter.experimental.tac"
_MESSAGES: dict[str, dict[str, str | tuple[str, ...]]] = {
    "FunctionFilter": {
        "function_name_pattern": "string",
        "filter_type": ("SKIP_TARGET_ANNOTATION", "INCLUDE_TARGET_ANNOTATION"),
    },
    "OpFilter": {
        "op_name_pattern": "string",
        "match_type": ("MATCH", "INVERT_MATCH"),
        "device_type": ("CPU", "OTHER"),
        "tag": "string",
        "custom_options": ".google.protobuf.Any",
    },
    "TacFilter": {"op_filter": "OpFilter", "function_filter": "FunctionFilter"},
    "TacFilters": {"tac_filters": "TacFilter"},
}
"""Fields in the order of their numbers. A tuple lists an enum's values."""

_POSIX_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": re.escape(string.punctuation),
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


@dataclass(frozen=True)
class FunctionFilter:
    pattern: str
    includes: bool


@dataclass(frozen=True)
class OpFilter:
    pattern: str
    is_inverted: bool = False
    pins_to_cpu: bool = True
    custom_options: Any = None


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A POSIX extended regular expression."""
    try:
        return re.compile(re.sub(r"\[:(\w+):\]", lambda match: _POSIX_CLASSES[match[1]], pattern))
    except (re.error, KeyError, OverflowError) as error:
        raise TacError(f"invalid filter pattern {pattern!r}: {error}") from None


def parse_filters(text: str) -> list[FunctionFilter | OpFilter]:
    """In the order in which they apply: function skips, function includes, then op filters."""
    from google.protobuf import descriptor_pool, text_format  # Slow to import, and few runs have a filter.

    try:
        message = text_format.Parse(text, _create_message_class()(), descriptor_pool=descriptor_pool.Default())
    except text_format.ParseError as error:
        raise TacError(f"not a valid filter: {str(error)[:200]}") from None
    functions, ops = [], []
    for item in message.tac_filters:
        if item.HasField("function_filter"):
            functions.append(
                FunctionFilter(item.function_filter.function_name_pattern, bool(item.function_filter.filter_type))
            )
        elif item.HasField("op_filter"):
            op_filter = item.op_filter
            options = op_filter.custom_options if op_filter.HasField("custom_options") else None
            ops.append(
                OpFilter(op_filter.op_name_pattern, bool(op_filter.match_type), not op_filter.device_type, options)
            )
    filters: list[FunctionFilter | OpFilter] = [*sorted(functions, key=lambda item: item.includes), *ops]
    for item in filters:
        compile_pattern(item.pattern)
    return filters


@functools.cache
def _create_message_class() -> Any:
    from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(
        name="tac_filter.proto", package=_PACKAGE, syntax="proto3", dependency=[any_pb2.DESCRIPTOR.name]
    )
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field_name, field_type) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if name == "TacFilters" else field.LABEL_OPTIONAL
            if field_type == "string":
                field.type = field.TYPE_STRING
            elif isinstance(field_type, str):
                field.type, field.type_name = field.TYPE_MESSAGE, field_type
            else:
                field.type, field.type_name = field.TYPE_ENUM, field_name.title().replace("_", "")
                values = [{"name": value, "number": index} for index, value in enumerate(field_type)]
                message.enum_type.add(name=field.type_name, value=values)
            if name == "TacFilter":
                field.oneof_index = 0
        if name == "TacFilter":
            message.oneof_decl.add(name="filter")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(any_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.TacFilters"))
