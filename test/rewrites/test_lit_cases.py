"""Every rule of `tac.rewrites.MODULE` has a matching and a non-matching lit case in MODULE.mlir."""

import re
from pathlib import Path

import pytest

from rule_table import get_rules_by_module

RULES_BY_MODULE = dict(get_rules_by_module())


@pytest.mark.parametrize("module_name", RULES_BY_MODULE)
def test_every_rule_has_lit_cases(module_name):
    text = Path(__file__).with_name(f"{module_name}.mlir").read_text(encoding="utf-8")
    run_words = set(re.findall(r"\w+", " ".join(re.findall(r"// RUN:.*", text))))
    labels = " ".join(re.findall(r"-LABEL:.*", text))
    for rule in RULES_BY_MODULE[module_name]:
        assert rule.name in run_words, f"no RUN line applies {rule.name}"
        for prefix in (f"{rule.name}_matches", f"{rule.name}_does_not_match"):
            assert f"@{prefix}" in text, f"no function is named {prefix}"
            assert re.search(rf"\b{prefix}", labels), f"{prefix} has no CHECK-LABEL"
