"""Sums that a GPU accumulates in fp16, with terms of either sign or of one sign, and running them in simulation."""

import io
from itertools import product

import numpy as np

from graphs import read_model_bytes
from helpers import build_case, f32
from tac.hardware.gpu import Gpu
from tac.runtime.cpu import CpuModel
from tac.tflite.container import write_container
from tac.validation.executable import create_executable
from tac.validation.simulation import simulate_fp16

WINDOW_OPTIONS = {
    **dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1),
    "padding": "VALID",
    "fused_activation_function": "NONE",
}


def run_simulation(case, get_limits=lambda _: Gpu.limits, use_xnnpack=False):
    """The first output in simulated fp16. By default every op is on the GPU."""
    executable, model = create_executable(read_model_bytes(case.model), get_limits, "model"), io.BytesIO()
    write_container(model, simulate_fp16(executable).build(), None, None)
    return CpuModel(model.getvalue(), use_xnnpack=use_xnnpack).run(case.inputs)["out0"]


def add_values(g, array):
    return g.input(f32(*np.shape(array)), values=np.float32(array))


def build_linear(g, sample, term_count, row_count=64):
    return g.linear(add_values(g, sample(1, row_count, term_count)), g.constant(sample(64, term_count) / 16), g.none())


def build_matrix_vector_product(g, sample, term_count):
    return build_linear(g, sample, term_count, row_count=1)


def build_matmul(g, sample, term_count):
    return g.matmul(add_values(g, sample(1, 32, term_count)), add_values(g, sample(1, term_count, 32) / 16))


def build_convolution(g, sample, term_count):
    x, weights = add_values(g, sample(1, 10, 10, term_count // 8)), g.constant(sample(16, 3, 3, term_count // 8) / 16)
    return g.op("conv_2d", [x, weights, g.full([16], 0.5, f32())], f32(1, 8, 8, 16), **WINDOW_OPTIONS)


def build_depthwise_convolution(g, sample, term_count):
    x, weights = add_values(g, sample(1, 1, term_count // 16 + 63, 8)), g.constant(sample(1, 1, term_count // 16, 8))
    operands = [x, weights, g.full([8], 0.5, f32())]
    return g.op("depthwise_conv_2d", operands, f32(1, 1, 64, 8), depth_multiplier=1, **WINDOW_OPTIONS)


def build_cumulative_sum(g, sample, term_count):
    x = add_values(g, sample(1, 8, term_count))
    return g.op("cumsum", [x, g.ints(2)], f32(1, 8, term_count), exclusive=False, reverse=False)


BUILDERS = (
    build_linear,
    build_matrix_vector_product,
    build_matmul,
    build_convolution,
    build_depthwise_convolution,
    build_cumulative_sum,
)
ACCUMULATIONS = list(product(BUILDERS, (256, 4096), (False, True)))
"""The arguments of `build_accumulation`."""


def build_accumulation(build, term_count, is_positive):
    def build_graph(g):
        def sample(*shape):
            array = g.rng.standard_normal(shape, np.float32)
            return np.abs(array) if is_positive else array

        return build(g, sample, term_count)

    return build_case(build_graph)
