"""The output of `--list-hardware`."""

from __future__ import annotations

import textwrap

from tac.hardware.registry import get_hardware, get_hardware_descriptions


def format_hardware_listing() -> str:
    lines = []
    for name, description in get_hardware_descriptions().items():
        lines += textwrap.wrap(f"{name}: {description}", 79, subsequent_indent="    ")
        hardware = get_hardware(name)
        for title, rules in (
            ("patterns", hardware.patterns),
            ("cures", hardware.cures),
            ("precautions", hardware.precautions),
            ("fallback rules", hardware.fallback_rules),
        ):
            if names := ", ".join(dict.fromkeys(rule.name for rule in rules)):
                lines += textwrap.wrap(f"{title}: {names}", 79, initial_indent="  ", subsequent_indent="    ")
    return "\n".join(lines)
