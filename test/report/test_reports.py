import json
import shutil

import pytest

import tac
from helpers import EXAMPLE, build_case, build_heavy_ops, build_legalizable_graph, build_unsupported_ops, f32
from tac.bindings import ir
from tac.tflite.model import Model
from tac.tflite.writer import serialize_model
from workloads import build_workload

MARKUP_NAME = '</title></svg><script>document.title="run"</script>\x1b[2J"\'&'


def build_model_with_markup_name():
    def build_graph(g):
        g._location = ir.Location.name(MARKUP_NAME, context=g.context)
        return g.unary("abs", build_legalizable_graph(g))

    return build_case(build_graph).model


def test_fallback_causes_are_ranked_by_cpu_cost():
    def build_graph(g):
        x = g.unary("log_softmax", build_heavy_ops(g, g.input(f32(512, 512))))
        x = g.unary("tanh", g.unary("tanh", g.unary("tanh", x)))
        return g.op("cumsum", [build_unsupported_ops(g, x), g.ints(1)], f32(512, 512), exclusive=True, reverse=False)

    report = tac.explain(build_case(build_graph).model)
    first, second = report.original.blockers
    assert (first.kind, first.stranded_nodes, first.cures[0], first.advice) == (
        "log_softmax",
        3,
        "expand_log_softmax",
        None,
    )
    assert first.stranded_work > 0.8
    assert (second.kind, second.stranded_nodes, second.cures) == ("bitwise_xor", 3, [])
    assert "--stages" in second.advice


def test_known_defects_come_first():
    model = build_case(
        lambda g: g.unary("leaky_relu", g.unary("abs", g.unary("abs", build_legalizable_graph(g))), alpha=2.0)
    ).model
    assert [blocker.kind for blocker in tac.explain(model).original.blockers] == ["leaky_relu", "log_softmax"]
    assert "can fail or give wrong results" in tac.explain(model).to_text()


def test_json_has_the_runtimes_counts(command):
    report = json.loads(command("explain", EXAMPLE, "--format=json").out)
    assert (report["format"], report["version"]) == ("tac-report", 1)
    assert (report["original"]["nodes"], report["original"]["delegated"]) == (145, 61)
    assert report["translated"]["delegated"] == report["translated"]["nodes"] == len(report["translated"]["ops"])


def test_text_fits_a_terminal_however_large_the_model():
    for model in (EXAMPLE, build_model_with_markup_name(), serialize_model(Model(build_workload("alternating-2000")))):
        lines = tac.explain(model).to_text().splitlines()
        assert len(lines) < 150
        assert all(len(line) < 80 and line.isprintable() for line in lines)


def test_the_overlay_colors_each_op_by_its_tensor():
    results = json.loads(tac.explain(build_case(build_legalizable_graph).model).to_model_explorer())["main"]["results"]
    assert results["tfl.tanh"]["value"] == "GPU"
    assert results["out0"]["value"] == "CPU: GPU does not support log_softmax"


def test_require_full(command, tmp_path):
    assert command("explain", EXAMPLE, "--require-full").status == 1
    assert command("translate", EXAMPLE, "--require-full", "-o", tmp_path / "delegated.tflite").status == 0
    assert command("explain", tmp_path / "delegated.tflite", "--require-full").status == 0
    (tmp_path / "partial.tflite").write_bytes(build_case(lambda g: build_unsupported_ops(g, g.input(f32(1, 4)))).model)
    status, _, err = command("translate", tmp_path / "partial.tflite", "--require-full", "-o", tmp_path / "no.tflite")
    assert (status, (tmp_path / "no.tflite").exists()) == (1, False)
    assert "on CPU: bitwise_xor x1" in err


def test_a_notebook_gets_the_page_in_a_frame():
    frame = tac.translate(build_model_with_markup_name())._repr_html_()
    assert frame.startswith("<iframe sandbox")
    assert frame.count("<") == 2


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


def open_page(browser, model, **options):
    page, events = browser.new_page(viewport={"width": 1400, "height": 800}), []
    page.on("pageerror", events.append)
    page.on("request", events.append)
    page.on("console", events.append)
    page.set_content(tac.explain(model, **options).to_html())
    return page, events


def test_a_cause_links_to_its_node_among_2000_ops(browser):
    def build_graph(g):
        x = g.input(f32(1, 8))
        for _ in range(700):
            x = g.binary("add", g.unary("tanh", x), g.unary("abs", x))
        return g.unary("log_softmax", x)

    page, events = open_page(browser, build_case(build_graph).model, precision="f32", validate=False)
    assert page.locator("#before g").count() == 2101
    page.click(".blocker a")
    assert 0 < page.locator("#before .selected").bounding_box()["y"] < 800
    assert "GPU does not support log_softmax" in page.inner_text("footer")
    page.fill("input", "reduce_max")
    page.press("input", "Enter")
    assert page.locator("#after .selected").count() == 1
    assert not events


def test_names_stay_text_in_the_page(browser):
    page, events = open_page(browser, build_model_with_markup_name())
    page.click(".blocker a")
    assert page.locator("script").count() == 1
    assert '<script>document.title="run"</script>' in page.inner_text("footer")
    assert not events


@pytest.mark.parametrize("width", [800, 1400])
def test_device_labels_are_not_truncated_however_small_the_share(browser, width):
    def build_graph(g):
        return g.unary("log_softmax", g.reduce("sum", build_heavy_ops(g, g.input(f32(512, 512))), [1]))

    page, _ = open_page(browser, build_case(build_graph).model)
    page.set_viewport_size({"width": width, "height": 800})
    pane = page.locator(".pane").first
    assert pane.locator(".shares span").all_inner_texts()[1] == "CPU: 1 node, <1% of the cost"
    assert pane.evaluate(
        "pane => [pane, ...pane.querySelectorAll('.shares')].every(e => e.scrollWidth <= e.clientWidth)"
    )
