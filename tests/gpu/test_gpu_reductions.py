"""Long reductions and scans are spread over threads and workgroups, and stay exact."""

import numpy as np
import pytest

from support.gpu import normal
from support.models import onnx_text
from support.onnx_checks import integers
from support.reference import assert_close

TYPES = {np.float32: "float", np.float16: "float16", np.int32: "int32", np.int64: "int64"}


def model_of(call, dtype, shape, axes, result_type=None):
    sizes, unknown = ", ".join(map(str, shape)), ", ".join("?" * len(shape))
    return onnx_text(f"""
        g ({TYPES[dtype]}[{sizes}] x) => ({result_type or TYPES[dtype]}[{unknown}] y)
        <int64[{len(axes)}] axes = {{{", ".join(map(str, axes))}}}, int64 axis = {{{axes[0]}}}>
        {{ y = {call} }}""")


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((300_001,), (0,)),
        ((3, 131_080), (1,)),
        ((40_003, 12), (0,)),
        ((2, 301, 5, 260), (1, 3)),
    ],
    ids=str,
)
def test_a_long_sum_takes_each_term_once(on_gpu, shape, axes):
    x = integers(-20, 21, *shape, dtype=np.float32)
    call, dispatches = on_gpu(model_of("ReduceSum(x, axes)", np.float32, shape, axes))
    assert dispatches == 2
    np.testing.assert_array_equal(call(x), x.sum(axes, keepdims=True))


def test_a_sum_that_fills_the_device_is_left_whole(on_gpu):
    _, dispatches = on_gpu(model_of("ReduceSum(x, axes)", np.float32, (4096, 70_000), (1,)))
    assert dispatches == 1


def test_a_sum_of_any_length_is_accurate_and_repeats_exactly(on_gpu):
    call, dispatches = on_gpu(model_of("ReduceSum(x, axes)", np.float32, ("m", "n"), (0, 1)))
    assert dispatches == 2
    for shape in [(0, 3), (1, 1), (1001, 1003)]:
        x = np.abs(normal(shape))
        total = call(x)
        np.testing.assert_allclose(total, x.sum(dtype=np.float64), rtol=4 * 2**-24)
    assert call(x) == total


def test_a_pool_of_any_batch_takes_each_term_once(on_gpu):
    call, dispatches = on_gpu(model_of("ReduceSum(x, axes)", np.float32, ("n", 300, 256), (1,)))
    assert dispatches == 2  # of which a call runs one
    for batch in (0, 1, 32, 33):
        x = integers(-20, 21, batch, 300, 256, dtype=np.float32)
        np.testing.assert_array_equal(call(x), x.sum(1, keepdims=True))


def test_a_long_sum_of_a_transposed_tensor_takes_each_term_once(on_gpu):
    model = onnx_text("""g (float[2,70,50,24] x) => (float[2,1] y)
        <int64[2] shape = {2, -1}, int64[1] axes = {1}>
        { t = Transpose<perm = [0, 3, 1, 2]>(x)  r = Reshape(t, shape)  y = ReduceSum(r, axes) }""")
    x = integers(-20, 21, 2, 70, 50, 24, dtype=np.float32)
    call, dispatches = on_gpu(model)
    assert dispatches == 2
    np.testing.assert_array_equal(call(x)[:, 0], x.sum((1, 2, 3)))


def test_padding_never_wins_an_extreme(on_gpu):
    x = -1 - np.abs(normal((100_003,)))
    x[[70_000, 99_999]] = -0.5
    call, _ = on_gpu(model_of("ArgMax(x)", np.float32, x.shape, (0,), "int64"))
    assert call(x) == 70_000
    x[-1] = np.nan
    assert call(x) == 100_002


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [
        (np.float32, (70, 5), 1),
        (np.int64, (300, 1001), 1),
        (np.int32, (50_001,), 0),
        (np.float32, (2, 3000, 37), 1),
        (np.float16, (9, 200), 0),
    ],
    ids=str,
)
def test_a_cumulative_sum_is_exact(on_gpu, dtype, shape, axis):
    x = integers(-20, 21, *shape, dtype=dtype)
    call, _ = on_gpu(model_of("CumSum(x, axis)", dtype, shape, (axis,)))
    np.testing.assert_array_equal(call(x), x.cumsum(axis, dtype))


def test_a_scan_of_any_length_keeps_nan_and_signed_zero_in_place(on_gpu):
    call, _ = on_gpu(model_of("CumSum(x, axis)", np.float32, ("n",), (0,)))
    for length in (0, 1, 2049, 30_000):
        x = integers(-20, 21, length, dtype=np.float32)
        x[:5000], x[20_000:20_001] = -0.0, np.nan
        y = call(x)
        np.testing.assert_array_equal(y, x.cumsum())
        assert np.signbit(y[:5000]).all()


def test_a_scan_within_a_loop(on_gpu):
    model = onnx_text("""g (int32[20000] x, int64 count) => (int32[20000] y) <int64 axis = {0}> {
        y = Loop(count, "", x) <body = step (int64 i, bool on, int32[20000] a)
            => (bool again, int32[20000] b) { again = Identity(on)  b = CumSum(a, axis) }> }""")
    x = integers(-2, 3, 20_000, dtype=np.int32)
    call, _ = on_gpu(model)
    np.testing.assert_array_equal(call(x, np.array(2)), x.cumsum().cumsum())


def test_softmax_over_one_long_row(on_gpu):
    x = normal((1, 150_001))
    call, _ = on_gpu(model_of("Softmax(x)", np.float32, x.shape, (1,)))
    exact = np.exp(x.astype(np.float64))
    assert_close(call(x) * x.size, (exact / exact.mean()).astype(np.float32), 1e-6)
