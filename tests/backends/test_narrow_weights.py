"""A policy whose variables have 16 bits builds with the default initializers."""

import keras
import numpy as np
import pytest

from tests.backends.support import LAYERS, both_cells
from tests.support.compare import assert_close


@both_cells
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_the_recurrent_kernel_is_orthogonal(kind, dtype):
    (layer := LAYERS[kind](4, dtype=dtype)).build((None, 3, 5))
    assert layer.cell.recurrent_kernel.dtype == dtype
    kernel = keras.ops.convert_to_numpy(keras.ops.cast(layer.cell.recurrent_kernel, "float32"))
    assert_close(kernel @ kernel.T, np.eye(4), 0.02)
