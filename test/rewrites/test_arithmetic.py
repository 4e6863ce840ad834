"""The accuracy of expanded activations."""

import math

import numpy as np
import pytest

from helpers import build_case, f32, rewrite_case
from tac.rewrites.arithmetic import gelu_to_logistic
from tac.runtime.cpu import CpuModel


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_is_within_float_rounding(approximate):
    values = np.float32([*np.linspace(-9, 9, 3001), 1e-20, 300, -300, 1e30, -1e30])
    case = build_case(lambda g: g.unary("gelu", g.input(f32(values.size), values=values), approximate=approximate))
    x = np.float64(values)
    odd = np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else np.vectorize(math.erf)(x / 2**0.5)
    actual = CpuModel(rewrite_case(gelu_to_logistic, case)).run(case.inputs)["out0"]
    np.testing.assert_allclose(actual, x * (1 + odd) / 2, rtol=3e-7, atol=1.5e-7)
