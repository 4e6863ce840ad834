#!/usr/bin/env python3
"""Rewrite the tables in docs/rules.md from the rules' docstrings."""

import importlib
import inspect
import pkgutil
from itertools import chain
from pathlib import Path

import tac.rewrites
from tac.hardware import get_hardware, reference
from tac.rewriter.rule import PdlRule, PythonRule
from tac.rewrites.library import CANONICALIZING, OVERFLOW_SAFE_STAGES
from tac.rewrites.normalization import center_normalization_input

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"
HEADING = "## Every rule\n"
DEVICES = {"G": "GPU", "K": "GPU_CLASSIC", "Q": "QUALCOMM_HTP", "N": "NNAPI", "X": "XNNPACK", "E": "ETHOS_U85"}


def get_rules_by_module():
    for item in pkgutil.iter_modules(tac.rewrites.__path__):
        module = importlib.import_module(f"tac.rewrites.{item.name}")
        rules = [rule for rule in vars(module).values() if isinstance(rule, PythonRule | PdlRule)]
        rules = [rule for rule in rules if isinstance(rule, PdlRule) or rule.function.__module__ == module.__name__]
        if rules:
            yield item.name, rules


def render_tables():
    devices_by_letter = {letter: [get_hardware(name)] for letter, name in DEVICES.items()}
    devices_by_letter["R"] = [
        item for item in vars(reference).values() if inspect.isclass(item) and hasattr(item, "patterns")
    ]
    rules_by_letter = {
        letter: {
            rule
            for device in devices
            for rule in (
                *device.patterns,
                *device.cures,
                *device.precautions,
                *device.fallback_rules,
                *device.partition_rules,
                *chain.from_iterable(device.optimizations),
                *device.portability_rules,
                *device.compatibility_rules,
                *device.isolation_rules,
            )
        }
        for letter, devices in devices_by_letter.items()
    }
    rules_by_letter["P"] = [*chain.from_iterable(OVERFLOW_SAFE_STAGES), center_normalization_input]
    rules_by_letter |= {"S": dict(get_rules_by_module())["recurrent"], "C": CANONICALIZING}
    lines = []
    for module_name, rules in get_rules_by_module():
        lines += ["", f"### `tac.rewrites.{module_name}`", "", "| Rule | Before and after | Used by |", "|---|---|---|"]
        for rule in rules:
            letters = [letter for letter, used_rules in rules_by_letter.items() if rule in used_rules]
            cells = f"`{rule.name}`", rule.summary, " ".join(letters)
            lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join([*lines, ""])


def render_page():
    return PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING + render_tables()


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
