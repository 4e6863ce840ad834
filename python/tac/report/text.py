"""The report as text for an 80-column terminal."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator

from tac.analysis.range_findings import RangeFinding, RangeSummary
from tac.ir.attributes import CPU
from tac.report.data import Blocker, Layout, ReportData
from tac.report.suggestions import OUT_OF_RANGE, SHAPE_GUARD
from tac.report.validation import Validation, describe_verdict
from tac.support.errors import escape_control_characters
from tac.tflite.runtime_versions import RuntimeUpgrade

_WIDTH = 79
_MAX_SUMMARY_ITEMS, _MAX_EXPLAINED_ITEMS, _MAX_SUMMARY_RULES = 3, 15, 6
_MAX_ITEM_LINES, _MAX_NAME_LENGTH = 6, 48
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_FULL_FORMATS = "--format=json or --format=html"


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """A fraction strictly between 0 and 1 is never rounded to 0% or 100%."""
    return "<1%" if 0 < fraction < 0.005 else ">99%" if 0.995 <= fraction < 1 - 1e-9 else f"{fraction:.0%}"


def shorten_name(name: str, width: int = _MAX_NAME_LENGTH) -> str:
    """Keeps the end, which is the most specific part of a layer's name."""
    name = escape_control_characters(name)
    return name if len(name) <= width else "..." + name[3 - width :]


def describe_status(layout: Layout) -> str:
    if defect_count := sum(len(blocker.nodes) or 1 for blocker in layout.blockers if blocker.is_hazard):
        return f"can fail or give wrong results ({format_count(defect_count, 'op')})"
    if layout.is_whole:
        return "fully delegated"
    return f"{layout.nodes - layout.delegated} of {format_count(layout.nodes, 'node')} on the CPU"


def describe_impact(blocker: Blocker) -> str:
    count = len(blocker.nodes)
    subject = {0: "the graph", 1: f"this {blocker.kind}"}.get(count, f"these {count} {blocker.kind} ops")
    if blocker.is_hazard:
        return f"{subject} can fail or give wrong results"
    nodes, cost = format_count(blocker.stranded_nodes, "node"), format_percent(blocker.stranded_work)
    return f"{subject} {'keep' if count > 1 else 'keeps'} {nodes} on the CPU, {cost} of the cost"


def describe_reason(blocker: Blocker, layout: Layout) -> str:
    other_count = len({layout.ops[node].reason for node in blocker.nodes} - {blocker.reason})
    return blocker.reason + (f" (and {format_count(other_count, 'similar case')})" if other_count else "")


def list_details(blocker: Blocker, layout: Layout, name_width: int) -> list[tuple[str, str]]:
    """Labelled facts about `blocker`. The shapes and the layer are those of its first node."""
    details: list[tuple[str, str | None]] = [("reason", describe_reason(blocker, layout))]
    if blocker.nodes:
        node = layout.ops[blocker.nodes[0]]
        details += [("shapes", node.shapes), ("layer", shorten_name(node.name, name_width))]
    rules = ", ".join(blocker.cures)
    if not rules and not blocker.advice and blocker.code != OUT_OF_RANGE:
        rules = "those of neighbouring ops"
    details += [("rules", rules), ("fix", blocker.advice)]
    return [(label, text) for label, text in details if text]


def describe_range_check(ranges: RangeSummary) -> str:
    """Empty if the analysis found nothing, which is no verdict: that is validation's."""
    count = len(ranges.findings)
    found = f"{format_count(count, 'tensor')} out of fp16 range, based on {ranges.inputs}" * bool(count)
    return "; ".join(filter(None, [ranges.unchecked_reason and f"unchecked: {ranges.unchecked_reason}", found]))


def describe_finding(finding: RangeFinding) -> str:
    subject = f"'{shorten_name(finding.tensor)}' ({finding.op})"
    return f"{subject} peaks at {finding.peak:.3g}, limit {finding.limit:g}: {finding.action}"


def describe_runtime_upgrade(upgrade: RuntimeUpgrade) -> str:
    cause = f"{upgrade.op_name.removeprefix('tfl.')} version {upgrade.op_version}"
    return f"needs LiteRT runtime {upgrade.required} ({cause}); the original needs {upgrade.original}"


def describe_resizing(report: ReportData) -> list[str]:
    """The consequences of `resize_tensor_input` for the output, where they differ from those for the original."""

    def list_names(names: list[str]) -> str:
        quoted = ", ".join(f"'{shorten_name(name)}'" for name in names[:_MAX_SUMMARY_ITEMS])
        return quoted + (f" and {len(names) - _MAX_SUMMARY_ITEMS} more" if len(names) > _MAX_SUMMARY_ITEMS else "")

    templates = (
        (report.guarded_inputs, "the static dimensions of {} can no longer be resized"),
        (report.unguarded_inputs, "do not resize {}: no shape guard can be delegated, so results could be wrong"),
    )
    return [template.format(list_names(names)) for names, template in templates if names]


def describe_prediction(report: ReportData) -> str:
    before, after = report.original, report.translated
    latencies = f"{before.latency:,.0f} -> {after.latency:,.0f}"
    return f"{before.dispatches} -> {after.dispatches} dispatches, {latencies} us"


def describe_rewrites(report: ReportData, limit: int | None = None) -> str:
    items = [f"{rule} x{count}" for rule, count in report.rewrites.items()]
    omitted_count = len(items) - len(items[:limit])
    return ", ".join(items[:limit]) + (f" and {omitted_count} more" if omitted_count else "") or "none"


def wrap_item(label: str, text: str, indent: int = 2, max_lines: int | None = _MAX_ITEM_LINES) -> list[str]:
    prefix = " " * indent + label
    text = re.sub(r" (?=x\d)", _NO_BREAK_SPACE, escape_control_characters(text))  # A count stays with its noun.
    lines = textwrap.wrap(
        text,
        _WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        max_lines=max_lines,
        break_on_hyphens=False,
    )
    return [line.replace(_NO_BREAK_SPACE, " ") for line in lines]


def _render_overview(report: ReportData) -> Iterator[str]:
    costs = "measured" if report.costs_are_measured else "estimated"
    yield f"{shorten_name(report.model, 40)} on {','.join(report.devices)} (costs are {costs})"
    width = max(map(len, report.translated.devices))
    for device, after in report.translated.devices.items():
        before = report.original.devices.get(device)
        node_count, fraction = (before.nodes, before.work) if before else (0, 0.0)
        fractions = f"{format_percent(fraction):>4} -> {format_percent(after.work):<4}"
        yield f"  {device:{width}}  {node_count:>5} -> {after.nodes:<5} nodes  {fractions} of the cost"
    yield from wrap_item("before: ", describe_status(report.original))
    yield from wrap_item("after:  ", describe_status(report.translated))
    yield from wrap_item("predicted: ", describe_prediction(report))
    if report.cost is not None:
        optimality = "optimal" if report.is_optimal else "not proved optimal: too large for an exact search"
        yield from wrap_item("placed by cost: ", f"{report.cost:.6g} with transfers; {optimality}")
        if assumptions := report.assumptions:
            others = f" (and {len(assumptions) - 1} more)" if len(assumptions) > 1 else ""
            yield from wrap_item("the plan rests on a default: ", escape_control_characters(assumptions[0]) + others)
    if report.runtime_release:
        yield from wrap_item("release: ", report.runtime_release)
    if report.runtime_upgrade:
        yield from wrap_item("runtime: ", describe_runtime_upgrade(report.runtime_upgrade))
    for description in describe_resizing(report):
        yield from wrap_item("shapes: ", description)


def _render_omission(count: int, noun: str, reference: str) -> list[str]:
    return [f"  and {format_count(count, f'more {noun}')}; see {reference}"] if count > 0 else []


def _render_validation(validation: Validation | None, limit: int) -> Iterator[str]:
    for label, text in describe_verdict(validation, limit) if validation else ():
        yield from wrap_item(f"{label + ':':7} ", text)


def _render_ranges(ranges: RangeSummary | None, limit: int, reference: str) -> Iterator[str]:
    if ranges and (description := describe_range_check(ranges)):
        yield from wrap_item("ranges: ", description)
        for finding in ranges.findings[:limit]:
            yield from wrap_item("range:  ", describe_finding(finding))
        yield from _render_omission(len(ranges.findings) - limit, "tensor", reference)


def render_summary(report: ReportData) -> str:
    layout = report.translated
    lines = [*_render_overview(report), *_render_validation(report.validation, _MAX_SUMMARY_ITEMS)]
    lines += _render_ranges(report.ranges, _MAX_SUMMARY_ITEMS, "tac-explain")
    lines += wrap_item("rewrites: ", describe_rewrites(report, _MAX_SUMMARY_RULES))
    suggestions = set()
    for blocker in layout.blockers[:_MAX_SUMMARY_ITEMS]:
        subject = f"{blocker.kind} x{len(blocker.nodes)}" if blocker.nodes else blocker.kind
        lines += wrap_item(
            "wrong:  " if blocker.is_hazard else "on CPU: ", f"{subject}: {describe_reason(blocker, layout)}"
        )
        if blocker.advice and blocker.advice not in suggestions:
            suggestions.add(blocker.advice)
            lines += wrap_item("fix:    ", blocker.advice)
    lines += _render_omission(len(layout.blockers) - _MAX_SUMMARY_ITEMS, "cause", "tac-explain")
    explained = {node for blocker in layout.blockers for node in blocker.nodes}
    if guard_nodes := {node.id for node in layout.ops if node.code == SHAPE_GUARD}:
        lines += wrap_item("on CPU: ", f"{format_count(len(guard_nodes), 'node')} of shape guards")
        explained |= guard_nodes
    other_count = sum(node.device == CPU and node.id not in explained for node in layout.ops)
    if other_count and len(report.devices) > 1:
        cause = "outside the delegated partitions" if report.cost is None else "cheaper there"
        lines += wrap_item("on CPU: ", f"{format_count(other_count, 'supported node')}, {cause}")
    return "\n".join(lines)


def _render_blockers(title: str, layout: Layout) -> Iterator[str]:
    if layout.blockers:
        yield from ("", title)
    for rank, blocker in enumerate(layout.blockers[:_MAX_EXPLAINED_ITEMS], 1):
        yield from wrap_item(f"{rank:>3}. ", describe_impact(blocker), indent=0)
        for label, text in list_details(blocker, layout, _WIDTH - 13):
            yield from wrap_item(f"{label + ':':8}", text, indent=5)
    yield from _render_omission(len(layout.blockers) - _MAX_EXPLAINED_ITEMS, "cause", _FULL_FORMATS)


def render_explanation(report: ReportData) -> str:
    lines = [*_render_overview(report), *_render_validation(report.validation, _MAX_EXPLAINED_ITEMS)]
    lines += _render_ranges(report.ranges, _MAX_EXPLAINED_ITEMS, _FULL_FORMATS)
    lines += _render_blockers("Before translation", report.original)
    if report.rewrites or report.translated.blockers != report.original.blockers:
        lines += _render_blockers("After translation", report.translated)
    if report.rewrites:
        lines += ["", "Rewrites", *wrap_item("", describe_rewrites(report), max_lines=None)]
    return "\n".join(lines) + "\n"
