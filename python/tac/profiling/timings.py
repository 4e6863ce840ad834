"""Reading the per-op times that other tools print."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tac.support.errors import TacError
from tac.support.files import InputFile

_ROW_NAME = r"(?P<name>\[.*\](?::\d+)?)"
_NUMBER = r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_SEPARATOR = r"[\s,;\"]+"
# Logcat may put a prefix on each line, and spreadsheets change the separators.
_ROW = re.compile(
    rf"(?P<kind>[A-Za-z][\w/]*){_SEPARATOR}(?:{_NUMBER}{_SEPARATOR}){{1,2}}(?P<average>{_NUMBER}){_SEPARATOR}(?:(?:{_NUMBER}|-?nan)%{_SEPARATOR}){{2}}"
    rf"{_NUMBER}{_SEPARATOR}(?P<calls>\d+){_SEPARATOR}{_ROW_NAME}"
)
_MAX_LINE_LENGTH = 20_000
_HEAD_BYTES = 2000
_VELA_TABLE, _VELA_DATABASE = b"Op Cycles", b"<debug"
_VELA_FLAGS = "run vela with --verbose-performance --enable-debug-db"


class Timing(NamedTuple):
    subgraph: int | None
    """None if the tool does not print it."""
    operator: int | None
    kind: str | None
    """As in the schema: CONV_2D."""
    outputs: str | None
    """The names of its output tensors, concatenated."""
    microseconds: float


def is_from_vela(file: InputFile) -> bool:
    return any(marker in file.read_head(_HEAD_BYTES) for marker in (_VELA_TABLE, _VELA_DATABASE))


def read_benchmark(file: InputFile) -> list[Timing]:
    """`benchmark_model --enable_op_profiling` output as text, CSV or a proto, or `--use_profiler` output."""
    from ai_edge_litert.profiling_info_pb2 import BenchmarkProfilingData
    from google.protobuf import message, text_format

    data = BenchmarkProfilingData()
    try:
        if re.search(rb"[\x00-\x08]", file.read_head(4096)) and file.read_head(2) not in (b"\xff\xfe", b"\xfe\xff"):
            timings = list(_read_proto(data.FromString(bytes(file.data))))
        elif start := re.search(r"\b(?:model_name:|(?:init|runtime)_profile \{)", text := file.text()):
            timings = list(_read_proto(text_format.Parse(text[start.start() : text.rfind("}") + 1], data)))
        else:
            timings = list(_read_tables(text))
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError):
        raise TacError(f"{file.name}: not a .tflite model or valid benchmark_model output") from None
    if not timings:
        raise TacError(
            f"{file.name}: no op times; run benchmark_model with --use_profiler, "
            "or with --enable_op_profiling=true --use_xnnpack=false"
        )
    return timings


def _parse_timing(subgraph: int, kind: str, name: str, microseconds: float) -> Iterator[Timing]:
    if match := re.fullmatch(r"\[(.*)\](?::(\d{1,9}))?", name, re.DOTALL):
        operator, kind = int(match[2]) if match[2] else None, kind.partition("/")[0]
        # `--use_profiler` prints one of these two words instead of tensor names, and merges the subgraphs' tables.
        if match[1] in ("Builtin", "Delegate"):
            yield Timing(None, operator, kind if match[1] == "Builtin" else "Delegate", None, microseconds)
        else:
            yield Timing(subgraph, operator, kind, match[1], microseconds)


def _read_proto(data: Any) -> Iterator[Timing]:
    for subgraph in data.runtime_profile.subgraph_profiles:
        for op in subgraph.per_op_profiles:
            times = op.inference_microseconds  # Its `avg` is truncated to whole microseconds.
            yield from _parse_timing(
                subgraph.subgraph_index, op.node_type, op.name, times.sum / times.count if times.count else times.avg
            )


def _read_tables(text: str) -> Iterator[Timing]:
    """The "Run Order" tables of the regular runs. The others repeat rows, or time the start-up."""
    subgraph, is_regular, is_run_order = 0, True, True
    for line in text.splitlines():
        if "Profiling Info for" in line or "Delegate internal" in line:
            subgraph, is_regular = 0, "Regular" in line
        elif "profile:" in line:
            index = re.search(r"Subgraph \(index: (\d{1,9})", line)
            subgraph = int(index[1]) if index else 0
        elif "=====" in line:
            is_run_order = "Run Order" in line
        elif (
            is_regular
            and is_run_order
            and "%" in line
            and (row := _ROW.search(_replace_decimal_commas(line[:_MAX_LINE_LENGTH])))
        ):
            yield from _parse_timing(subgraph, row["kind"], row["name"], 1000 * float(row["average"]))


def _replace_decimal_commas(line: str) -> str:
    """A spreadsheet that separates fields by semicolons writes numbers with commas."""
    head, bracket, name = line.partition("[")
    return (head.replace(",", ".") if ";" in head else head) + bracket + name


def read_vela(file: InputFile, clock_mhz: float) -> list[Timing]:
    """Vela's `*_debug.xml`, which knows each layer's cycles and operator; or the `*_per-layer.csv` beside it."""
    if _VELA_TABLE in file.read_head(_HEAD_BYTES):
        database = Path(file.name).with_name(Path(file.name).name.removesuffix("_per-layer.csv") + "_debug.xml")
        if not database.is_file():
            raise TacError(f"{file.name}: {database.name} must be in the same directory; {_VELA_FLAGS}")
        file = InputFile(database)
    cycles: dict[int, float] = {}
    try:
        tables = {table.get("name"): table.text or "" for table in ElementTree.fromstring(file.text())}
        sources, layers = (csv.DictReader(tables[name].strip().splitlines()) for name in ("source", "perf"))
        operators = {row["id"]: int(row["ext_key"]) for row in sources}
        for layer in layers:
            if (operator := operators.get(layer["source_id"], -1)) >= 0:
                cycles[operator] = cycles.get(operator, 0) + int(layer["op_cycles"])
    except (ElementTree.ParseError, csv.Error, KeyError, TypeError, ValueError) as error:
        raise TacError(f"{file.name}: the file is malformed or has no cycles ({error!r}); {_VELA_FLAGS}") from None
    return [Timing(0, operator, None, None, count / clock_mhz) for operator, count in cycles.items() if count > 0]
