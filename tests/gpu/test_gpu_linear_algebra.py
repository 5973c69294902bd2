"""Fourier transforms and determinants stay in a workgroup's shared memory."""

import numpy as np
import pytest

from support.gpu import normal
from support.models import onnx_text


def as_complex(pairs):
    return pairs[..., 0].astype(np.float64) + 1j * pairs[..., 1]


def assert_close(result, exact, limit=1e-6):
    assert result.shape == exact.shape
    assert np.linalg.norm(result - exact) <= limit * np.linalg.norm(exact)


@pytest.mark.parametrize(
    "length, inverse, dispatches",
    [(6, 0, 1), (105, 1, 1), (1024, 0, 1), (101, 1, None), (4608, 0, None)],
)
def test_a_fourier_transform_takes_any_length(on_gpu, length, inverse, dispatches):
    """The last two are a prime, and too long for the shared memory of Vulkan."""
    call, count = on_gpu(
        onnx_text(f"""g (float[n, {length}, 2] x) => (float[n, {length}, 2] y)
            {{ y = DFT<inverse = {inverse}>(x) }}""")
    )
    assert dispatches in (None, count)
    x = normal((5, length, 2))
    assert_close(as_complex(call(x)), (np.fft.ifft if inverse else np.fft.fft)(as_complex(x)))


def test_a_spectrogram_is_one_kernel(on_gpu):
    call, dispatches = on_gpu(
        onnx_text("""g (float[2, n, 1] x, float[400] window) => (float[2, ?, 201, 2] y)
            <int64 hop = {160}> { y = STFT(x, hop, window) }""")
    )
    assert dispatches == 1
    x, window = normal((2, 2000, 1)), normal((400,))
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(float), 400, axis=1)
    assert_close(as_complex(call(x, window)), np.fft.rfft(frames[:, ::160] * window))


@pytest.mark.parametrize("size, count", [(1, 200), (3, 130), (33, 4)])
def test_determinants_exchange_rows(on_gpu, size, count):
    call, dispatches = on_gpu(
        onnx_text(f"g (float[n, {size}, {size}] x) => (float[n] y) {{ y = Det(x) }}")
    )
    assert dispatches == 1
    x = normal((count, size, size))
    x[0, :, 0], x[1, -1, -1], x[2, 0, 0] = 0, np.nan, 0
    result = call(x)
    assert result[0] == 0
    assert np.isnan(result[1])
    assert_close(result[2:], np.linalg.det(x[2:].astype(float)), 1e-5)
