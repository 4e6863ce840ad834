"""The examples in the README and docs/ run, page by page, in a directory that has only `examples`.

A block with `title="NAME"` is saved as that file. A `python` block is a script. In a `console` block each `$` line is
a command, and the lines after it must appear in its output, but for any part written as `...`.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import rule_table
from helpers import ROOT
from tac.bindings import PACKAGE
from tac.passes import all_passes
from tac.runtime.iree import is_iree_installed
from tac.target.interface import TargetHardware

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES_WITH_EXAMPLES = [page for page in PAGES if re.search("```(python|console)", page.read_text(encoding="utf-8"))]


def run_command(command, directory):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout + done.stderr


@pytest.mark.skipif(PACKAGE != "litert_converter.mlir", reason="the examples use the tfl dialect's own syntax")
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    if page.name == "mlir.md" and not (find_spec("jax") and is_iree_installed()):
        pytest.skip("the page needs JAX and IREE")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title:
            (tmp_path / title).write_text(text, encoding="utf-8")
        elif language == "python":
            run_command([sys.executable, "-c", text], tmp_path)
        elif language == "console":
            for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                output = run_command(["bash", "-o", "pipefail", "-c", command], tmp_path)
                for line in expected.splitlines():
                    assert re.search(".*".join(map(re.escape, line.strip().split("..."))), output), (line, output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_table_of_rules_is_current():
    assert rule_table.PAGE.read_text(encoding="utf-8") == rule_table.render_page(), "run tools/rule_table.py"


def test_every_pass_is_listed():
    text = (ROOT / "docs" / "passes.md").read_text(encoding="utf-8")
    assert [item.argument for item in all_passes() if f"`{item.argument}`" not in text] == []


def test_every_member_of_a_device_is_listed():
    text = (ROOT / "docs" / "hardware.md").read_text(encoding="utf-8")
    members = [name for name in vars(TargetHardware) if not name.startswith("_")]
    assert [name for name in members if not re.search(rf"`{name}[`(]", text)] == []
