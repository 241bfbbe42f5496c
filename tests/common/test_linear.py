import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamverify.common.linear import Linear, allocate_outputs, apply_linear


def apply(layer, inputs, row_stride, row_count):
    outputs = allocate_outputs(layer, row_count)
    apply_linear(layer, inputs, row_stride, outputs)
    return outputs


@pytest.mark.parametrize("quantize", [False, True])
@given(
    row_count=st.integers(1, 9),
    input_size=st.integers(1, 40),
    output_size=st.integers(1, 70),
    row_stride=st.integers(0, 45),
)
def test_rows_agree_with_numpy_and_with_each_row_alone(
    quantize, row_count, input_size, output_size, row_stride
):
    rng = np.random.default_rng(0)
    weights, bias = rng.normal(size=(input_size, output_size)), rng.normal(size=output_size)
    inputs = rng.standard_normal((row_count - 1) * row_stride + input_size, np.float32)
    layer = Linear.from_weights(weights, bias, quantize=quantize)
    outputs = apply(layer, inputs, row_stride, row_count)
    for index, output in enumerate(outputs):
        row = inputs[index * row_stride :][:input_size]
        np.testing.assert_allclose(output[:output_size], row @ weights + bias, atol=1e-3)
        np.testing.assert_array_equal(output, apply(layer, row, 0, 1)[0])
