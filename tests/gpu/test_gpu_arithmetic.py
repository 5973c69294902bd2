"""Activation functions, normalisations and f64 products, on each kind of GPU."""

import math

import numpy as np
import pytest

from support import gpu
from support.models import with_constants
from support.reference import assert_close, run_onnxruntime

ACTIVATIONS = {
    "a = Div(x, root)  b = Erf(a)  y = Add(b, one)": lambda x: np.vectorize(math.erfc)(-x / 2**0.5),
    "a = Tanh(x)  y = Add(one, a)": lambda x: 1 + np.tanh(x),
    "y = Sigmoid(x)": lambda x: (1 + np.tanh(x / 2)) / 2,
}


@pytest.mark.parametrize("body", ACTIVATIONS, ids=["erf", "tanh", "sigmoid"])
def test_activations_are_right_to_the_last_places(on_gpu, body):
    x = np.float32(
        [*np.linspace(-9, 9, 4001), 1e-30, 70, -70, 3e38, -3e38, np.inf, -np.inf, np.nan]
    )
    model = with_constants(
        f"g (float[{x.size}] x) => (float[{x.size}] y) {{ {body} }}",
        root=np.float32(2**0.5),
        one=np.float32(1),
    )
    call, _ = on_gpu(model)
    np.testing.assert_allclose(call(x), ACTIVATIONS[body](x.astype(np.float64)), 0, 2**-22)


def test_a_large_normalisation_stores_no_centred_copy(on_gpu):
    model = with_constants(
        """g (float[1, 2, 300, 300] x) => (float[1, 2, 300, 300] y) {
            y = InstanceNormalization(x, scale, bias) }""",
        scale=np.float32([2, 3]),
        bias=np.float32([1, -1]),
    )
    x = gpu.normal((1, 2, 300, 300)) + 10
    call, dispatches = on_gpu(model)
    assert dispatches == 5  # two for each statistic, and the result
    assert_close(call(x), run_onnxruntime(model, [x])[0], 1e-4)


def test_f64_products_of_any_number_of_rows(on_gpu):
    a, b = gpu.normal((75, 53), np.float64), gpu.normal((53, 70), np.float64)
    model = with_constants("g (double[n, 53] a) => (double[n, 70] y) { y = MatMul(a, b) }", b=b)
    call, _ = on_gpu(model)
    for rows in (1, 75):
        assert_close(call(a[:rows]), a[:rows] @ b, 1e-14)
