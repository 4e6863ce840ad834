"""Fourier transforms at the sizes of audio models."""

import numpy as np
import pytest

import tac
from helpers import build_case, f32, get_op_names, rewrite_case
from spectral_cases import PARTS, add_part, add_transform
from tac.rewrites.spectral import spectrum_by_matmul
from tac.runtime.cpu import CpuModel


@pytest.mark.parametrize(
    ("length", "sample_count"),
    [(256, 256), (400, 400), (512, 400), (1024, 1100), (2048, 2048), (4096, 4096), (375, 99)],
)
def test_all_parts_match_numpy_within_the_default_budget(length, sample_count):
    """LiteRT's kernel takes only powers of two, so NumPy gives the expected results."""

    def build(g):
        spectrum = add_transform(g, g.input(f32(3, sample_count)), length)
        return [add_part(g, name, spectrum) for name in PARTS]

    case = build_case(build)
    rewritten = rewrite_case(spectrum_by_matmul, case)
    assert "rfft2d" not in get_op_names(rewritten)
    spectrum, outputs = np.fft.rfft(np.float64(case.inputs["in0"]), length), CpuModel(rewritten).run(case.inputs)
    for index, expected in enumerate((np.abs(spectrum), spectrum.real, spectrum.imag)):
        np.testing.assert_allclose(outputs[f"out{index}"], expected, atol=1e-6 * np.abs(spectrum).max())


def build_power_spectrum(g):
    bins = g.slice_axis(g.transpose(add_transform(g, g.input(f32(3, 1024)), 1024), (1, 0)), 0, 1, 512)
    return g.binary("add", *(g.unary("square", add_part(g, name, bins)) for name in ("real", "imag")))


def test_parts_of_one_transform_share_its_first_stage(tmp_path):
    path = tmp_path / "out.tflite"
    report = tac.translate(build_case(build_power_spectrum).model, path, precision="f32", optimize=False).report
    assert report.translated.is_whole
    assert get_op_names(path.read_bytes()).count("fully_connected") == 4


@pytest.mark.parametrize(("budget", "is_rewritten"), [("8K", False), ("0.5MiB", True)])
def test_size_budget_flag_limits_the_tables(command, tmp_path, budget, is_rewritten):
    source, output = tmp_path / "in.tflite", tmp_path / "out.tflite"
    source.write_bytes(build_case(build_power_spectrum).model)
    assert command("translate", source, "-o", output, "--precision=f32", f"--size-budget={budget}").status == 0
    assert ("rfft2d" not in get_op_names(output.read_bytes())) == is_rewritten


def test_malformed_size_budget_is_rejected(command, tmp_path):
    outcome = command("translate", "model.tflite", "--size-budget=-1")
    assert outcome.status == 2
    assert "'-1' is not a number of bytes" in outcome.err
    with pytest.raises(tac.TacError, match="size_budget is '8M'"):
        tac.translate(build_case(build_power_spectrum).model, tmp_path / "out.tflite", size_budget="8M")
