"""The report as node data for Google's Model Explorer, which overlays it on the original model."""

from __future__ import annotations

import json
from typing import Any

from tac.ir.attributes import CPU
from tac.report.data import Node, ReportData
from tac.report.validation import describe_verdict

CPU_COLOR, UNSUPPORTED_COLOR, DEFECT_COLOR = "#d0d5dc", "#f6a54c", "#f08080"
_ACCELERATOR_COLORS = ("#8ec5f0", "#9ad9a5", "#cdb4f0", "#f0e08e")


def get_device_color(report: ReportData, device: str) -> str:
    accelerators = [name for name in report.translated.devices if name != CPU]
    if device not in accelerators:
        return CPU_COLOR
    return _ACCELERATOR_COLORS[accelerators.index(device) % len(_ACCELERATOR_COLORS)]


def get_node_color(report: ReportData, node: Node) -> str:
    if node.reason:
        return DEFECT_COLOR if node.is_hazard else UNSUPPORTED_COLOR
    return get_device_color(report, node.device)


def render_overlay(report: ReportData) -> str:
    graphs: dict[str, Any] = {}
    for node in report.original.ops:
        value = node.device + ", known defect" * node.is_hazard + (f": {node.reason}" if node.reason else "")
        results = graphs.setdefault(node.subgraph, {"results": {}})["results"]
        results[node.tensor] = {"value": value, "bgColor": get_node_color(report, node), "textColor": "black"}
    if report.validation:  # Model Explorer shows the name as the title of the node data.
        verdict = "; ".join(f"{label}: {text}" for label, text in describe_verdict(report.validation))
        for graph in graphs.values():
            graph["name"] = f"TAC (after translation, {verdict})"
    return json.dumps(graphs, indent=1) + "\n"
