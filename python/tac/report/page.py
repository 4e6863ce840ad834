"""The report as a self-contained HTML page. All text from the model goes through `_escape_text`."""

from __future__ import annotations

import base64
import hashlib
import html
from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib import resources

from tac.analysis.range_findings import RangeSummary
from tac.report import text
from tac.report.data import Layout, ReportData
from tac.report.drawing import BOX_HEIGHT, BOX_WIDTH, Box, compute_drawing
from tac.report.overlay import CPU_COLOR, DEFECT_COLOR, UNSUPPORTED_COLOR, get_device_color, get_node_color
from tac.report.validation import Validation, describe_verdict, format_error
from tac.support.errors import escape_control_characters

_MAX_ITEMS, _MAX_LINKS, _MAX_ROWS = 100, 8, 12
_MAX_TEXT_LENGTH, _MAX_NAME_LENGTH, _MAX_LABEL_LENGTH = 600, 100, 19


def _escape_text(value: object) -> str:
    return html.escape(escape_control_characters(str(value)[:_MAX_TEXT_LENGTH]))


def _render_link(pane: str, node_id: int, label: str) -> str:
    return f'<a href="#{pane}-{node_id}" data-pane="{pane}" data-node="{node_id}">{_escape_text(label)}</a>'


def _render_box(report: ReportData, pane: str, box: Box) -> str:
    node = max(box.nodes, key=lambda node: (node.is_hazard, bool(node.reason), node.work))
    suffix = f" +{len(box.nodes) - 1}" * (len(box.nodes) > 1)
    label = node.kind[: _MAX_LABEL_LENGTH - len(suffix)] + suffix
    details = [f"#{node.id} {node.kind} on {node.device}, cost {node.work:.3g}", node.reason, node.shapes, node.name]
    return (
        f'<g id="{pane}-{box.nodes[0].id}" data-last="{box.nodes[-1].id}" '
        f'transform="translate({box.x:.0f} {box.y:.0f})">'
        f"<title>{'&#10;'.join(map(_escape_text, filter(None, details)))}</title>"
        f'<rect x="{-BOX_WIDTH // 2}" y="{-BOX_HEIGHT // 2}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="4" '
        f'fill="{get_node_color(report, node)}"/><text y="4">{_escape_text(label)}</text></g>'
    )


def _render_edge(source: Box, target: Box) -> str:
    """A long vertical edge curves sideways, around the boxes between its ends."""
    top, bottom = source.y + BOX_HEIGHT / 2, target.y - BOX_HEIGHT / 2
    offset = 0.7 * BOX_WIDTH if bottom - top > BOX_HEIGHT and abs(source.x - target.x) < BOX_WIDTH / 2 else 0
    return (
        f"M{source.x:.0f} {top:.0f}C{source.x + offset:.0f} {top + 9:.0f} "
        f"{target.x + offset:.0f} {bottom - 9:.0f} {target.x:.0f} {bottom:.0f}"
    )


def _render_shares(report: ReportData, layout: Layout) -> Iterator[str]:
    """The labels are below the bar, since a segment may be too narrow for its label."""
    shares = [(device, share, get_device_color(report, device)) for device, share in layout.devices.items()]
    yield '<div class="bar">'
    for _, share, color in shares:
        yield f'<span style="flex:{100 * share.work:.3f};background:{color}"></span>' * bool(share.nodes)
    yield '</div><div class="shares">'
    for device, share, color in shares:
        label = f"{device}: {text.format_count(share.nodes, 'node')}, {text.format_percent(share.work)} of the cost"
        yield f'<span style="border-color:{color}">{_escape_text(label)}</span>'
    yield "</div>"


def _render_pane(report: ReportData, pane: str, title: str, layout: Layout) -> Iterator[str]:
    drawing = compute_drawing(layout.ops)
    yield f'<section class="pane"><h2>{title}</h2><p>{_escape_text(text.describe_status(layout))}</p>'
    yield from _render_shares(report, layout)
    yield f'<div class="view"><div class="scroll" id="{pane}" tabindex="0">'
    yield f'<svg width="{drawing.width:.0f}" height="{drawing.height:.0f}" role="img" aria-label="{title}"><path d="'
    yield from (_render_edge(drawing.boxes[source], drawing.boxes[target]) for source, target in drawing.edges)
    yield '"/>'
    yield from (_render_box(report, pane, box) for box in drawing.boxes)
    yield '</svg></div><canvas class="map" title="Minimap: click to scroll"></canvas></div></section>'


def _render_omission(item_count: int, noun: str) -> str:
    if item_count <= _MAX_ITEMS:
        return ""
    return f"<p>The JSON report has {text.format_count(item_count - _MAX_ITEMS, f'more {noun}')}.</p>"


def _render_blockers(pane: str, title: str, layout: Layout) -> Iterator[str]:
    yield f"<h2>{title}</h2>" + ("" if layout.blockers else "<p>None.</p>")
    for blocker in layout.blockers[:_MAX_ITEMS]:
        yield f'<div class="blocker" style="border-color:{DEFECT_COLOR if blocker.is_hazard else UNSUPPORTED_COLOR}">'
        yield f"<b>{_escape_text(text.describe_impact(blocker))}</b><dl>"
        for label, detail in text.list_details(blocker, layout, _MAX_NAME_LENGTH):
            yield f"<dt>{label}</dt><dd>{_escape_text(detail)}</dd>"
        if blocker.nodes:
            links = " ".join(_render_link(pane, node, f"#{node}") for node in blocker.nodes[:_MAX_LINKS])
            yield f"<dt>nodes</dt><dd>{links}</dd>"
        yield "</dl></div>"
    yield _render_omission(len(layout.blockers), "cause")


def _render_validation(validation: Validation | None) -> Iterator[str]:
    if validation:
        color = DEFECT_COLOR if validation.warnings else CPU_COLOR
        yield f'<h2>Validation</h2><div class="verdict" style="border-color:{color}"><dl>'
        for label, detail in describe_verdict(validation, _MAX_LINKS):
            yield f"<dt>{label}</dt><dd>{_escape_text(detail)}</dd>"
        yield "</dl></div>"


def _render_sample_errors(validation: Validation | None) -> Iterator[str]:
    if validation and validation.samples:
        yield "<h2>Error by inputs</h2><table><tr><th>inputs</th><th>output</th><th>original</th></tr>"
        for item in validation.samples:
            original = "" if item.original_error is None else format_error(item.original_error)
            yield f"<tr><td>{_escape_text(item.inputs)}</td><td>{format_error(item.error)}</td><td>{original}</td></tr>"
        yield "</table>"


def _render_ranges(ranges: RangeSummary | None) -> Iterator[str]:
    if ranges and (description := text.describe_range_check(ranges)):
        yield f'<h2>Value ranges</h2><p>{_escape_text(description)}</p><ul class="ranges">'
        yield from (f"<li>{_escape_text(text.describe_finding(item))}</li>" for item in ranges.findings[:_MAX_ITEMS])
        yield "</ul>" + _render_omission(len(ranges.findings), "tensor")


def _render_costs(report: ReportData) -> Iterator[str]:
    ops, costs_by_name = report.original.ops, defaultdict[str, float](float)
    for node in ops:
        costs_by_name[node.kind] += node.work
    total_cost, counts = sum(costs_by_name.values()) or 1.0, Counter(node.kind for node in ops)
    tables = {
        "Cost by op name": [(_escape_text(f"{name} x{counts[name]}"), cost) for name, cost in costs_by_name.items()],
        "Most expensive ops": [(_render_link("before", node.id, f"#{node.id} {node.kind}"), node.work) for node in ops],
    }
    for title, rows in tables.items():
        yield f"<h2>{title}</h2><table><tr><th>op</th><th>CPU cost</th><th colspan=2>share</th></tr>"
        for label, cost in sorted(rows, key=lambda row: -row[1])[:_MAX_ROWS]:
            percent = _escape_text(text.format_percent(cost / total_cost))
            yield f"<tr><td>{label}</td><td>{cost:,.1f}</td><td>{percent}</td>"
            yield f'<td><meter value="{cost / total_cost:.3f}"></meter></td></tr>'
        yield "</table>"


def render_page(report: ReportData) -> str:
    style, script = ((resources.files("tac.report") / f"page.{suffix}").read_text() for suffix in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    colors = {device: get_device_color(report, device) for device in report.translated.devices}
    colors |= {"unsupported": UNSUPPORTED_COLOR, "known defect": DEFECT_COLOR}
    legend = "".join(f'<span style="background:{color}">{_escape_text(name)}</span>' for name, color in colors.items())
    rewrites = ", ".join(_escape_text(f"{rule} x{count}") for rule, count in report.rewrites.items()) or "None."
    upgrade = report.runtime_upgrade
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>TAC: {_escape_text(report.model)}</title><style>{style}</style>",
        f"<header><h1>{_escape_text(report.model)} on {_escape_text(', '.join(report.devices))}</h1>",
        f'<div class="legend">{legend}</div>',
        f"<p>Costs are {'measured' if report.costs_are_measured else 'estimated'}.</p>",
        f"<p>Predicted: {_escape_text(text.describe_prediction(report))}.</p>",
        f"<p>For {_escape_text(report.runtime_release)}.</p>" if report.runtime_release else "",
        f"<p>The output {_escape_text(text.describe_runtime_upgrade(upgrade))}.</p>" if upgrade else "",
        *(f"<p>Shapes: {_escape_text(description)}.</p>" for description in text.describe_resizing(report)),
        '<input type="search" placeholder="Find an op or layer" aria-label="Find an op or layer"></header>',
        "<main><aside>",
        *_render_validation(report.validation),
        *_render_blockers("before", "Defects and fallback causes before translation", report.original),
        *_render_blockers("after", "Remaining after translation", report.translated),
        *_render_sample_errors(report.validation),
        *_render_ranges(report.ranges),
        f"<h2>Rewrites</h2><p>{rewrites}</p>",
        *_render_costs(report),
        "</aside>",
        *_render_pane(report, "before", "Before", report.original),
        *_render_pane(report, "after", "After", report.translated),
        f"</main><footer>Click an op for its details.</footer><script>{script}</script></html>\n",
    ]
    return "".join(parts)


def render_notebook_frame(report: ReportData) -> str:
    """The page in a sandboxed frame, which isolates its styles from the notebook's."""
    style = "width:100%;height:640px;border:0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(render_page(report))}"></iframe>'
