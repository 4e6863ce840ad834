"""Generators of Fourier transforms, and of the ops on complex tensors that follow them."""

import numpy as np

from op_cases import RULE_GENERATORS, register_generator
from tac.ir.types import TensorType, shape_of, type_of

RULE_GENERATORS |= {
    "complex_part_before_data_movement": ["moved_spectrum"],
    "expand_complex_product": ["spectrum_product"],
    "complex_cast_to_real": ["spectrum_cast"],
}
PARTS = ("complex_abs", "real", "imag")


def add_transform(g, signal, length):
    """`signal` has shape [frames, samples]."""
    frame_count, sample_count = shape_of(signal)
    operands = [g.reshape(signal, (frame_count, 1, sample_count)), g.ints([1, length])]
    bins = g.op("rfft2d", operands, TensorType((frame_count, 1, length // 2 + 1), "complex<f32>"))
    return g.reshape(bins, (frame_count, -1))


def add_part(g, name, spectrum):
    return g.op(name, [spectrum], type_of(spectrum).with_dtype("f32"))


def add_spectrum(g):
    """The transform of a signal with an infinity is unspecified."""
    return add_transform(g, g.input(TensorType((3, 8), "f32"), -2, 2), 8)


@register_generator("moved_spectrum")
def build_moved_spectrum(g, _):
    spectrum = add_spectrum(g)
    moved = g.pick(
        lambda: g.transpose(spectrum, (1, 0)),
        lambda: g.slice_axis(spectrum, 1, 1, 3),
        lambda: g.slice_axis(spectrum, 1, 0, 3, 2),
        lambda: g.reshape(spectrum, (15,)),
    )()
    return add_part(g, g.pick(*PARTS), moved)


@register_generator("spectrum_product")
def build_spectrum_product(g, _):
    window = g.op("cast", [g.input(TensorType((3, 5), "f32"), -2, 2)], TensorType((3, 5), "complex<f32>"))
    if g.chance(0.3):
        return g.binary("add", add_part(g, g.pick(*PARTS), window), g.input(TensorType((3, 5), "f32"), 1, 2))
    factor = g.pick(window, add_spectrum(g), g.data(np.complex64(2 - 1j).tobytes(), TensorType((), "complex<f32>")))
    return add_part(g, g.pick(*PARTS), g.binary("mul", add_spectrum(g), factor))


@register_generator("spectrum_cast")
def build_spectrum_cast(g, _):
    return add_part(g, "cast", add_spectrum(g))
