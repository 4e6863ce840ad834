"""Constants come back from MLIR as they went in, whichever way the host stores them."""

import numpy as np
import pytest

from tac.bindings import create_context, ir
from tac.ir.constants import NUMPY_DTYPES, create_data_attribute, get_attribute_data
from tac.ir.types import TensorType


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_splats_and_mixed_values_read_back(dtype):
    context, rng = create_context(), np.random.default_rng(0)
    for shape in ((), (0,), (1,), (8,), (9,), (4, 5), (17, 17), (2000,)):
        for values in (np.zeros(shape), np.ones(shape), rng.integers(0, 2, shape)):
            data = np.asarray(values, NUMPY_DTYPES[dtype]).tobytes()
            attribute = create_data_attribute(data, TensorType(shape, dtype), context)
            assert bytes(get_attribute_data(attribute)) == data, shape
            if isinstance(attribute, ir.DenseElementsAttr):
                assert get_attribute_data(ir.Attribute.parse(str(attribute), context)) == data, shape
