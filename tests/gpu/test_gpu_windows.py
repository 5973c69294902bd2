"""Depthwise and grouped convolutions and pooling, where a thread takes several positions."""

import numpy as np
import pytest

from support.models import with_constants
from support.onnx_checks import integers, whole_numbers
from support.reference import run_onnxruntime


def model_of(sizes, channels, call, filter_shape):
    """The window follows a convolution across channels, and so reads channels-last data."""
    ones = [1] * len(sizes)
    shape = ", ".join(map(str, [2, 2, *sizes]))
    return with_constants(
        f"""g (float[{shape}] x) => (float[{", ".join("?" * (2 + len(sizes)))}] y) {{
            wide = Conv(x, first)  window = {call}  y = Conv(window, last) }}""",
        first=integers(-3, 4, channels, 2, *ones, dtype=np.float32),
        w=integers(-3, 4, channels, *filter_shape, dtype=np.float32),
        last=integers(1, 4, 2, channels, *ones, dtype=np.float32),
    )


CASES = {
    "3x3": ((56, 56), 48, "Conv<group = 48, pads = [1, 1, 1, 1]>(wide, w)", (1, 3, 3)),
    "7x7, ragged": ((37, 59), 64, "Conv<group = 64, pads = [3, 3, 3, 3]>(wide, w)", (1, 7, 7)),
    "strided": ((90, 99), 72, "Conv<group = 72, strides = [2, 2]>(wide, w)", (1, 5, 5)),
    "odd channels": ((41, 43), 27, "Conv<group = 27, pads = [0, 2, 1, 0]>(wide, w)", (1, 3, 3)),
    "groups of 4": ((47, 47), 64, "Conv<group = 16, pads = [1, 1, 1, 1]>(wide, w)", (4, 3, 3)),
    "one dimension": ((2003,), 64, "Conv<group = 64, pads = [3, 0]>(wide, w)", (1, 4)),
    "dilated": (
        (45, 47),
        96,
        "Conv<group = 96, dilations = [2, 2], pads = [4, 4, 4, 4]>(wide, w)",
        (1, 5, 5),
    ),
    "dilated far": ((3001,), 64, "Conv<group = 64, dilations = [48]>(wide, w)", (1, 3)),
    "pooling": ((53, 53), 64, "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(wide)", (1,)),
}


@pytest.mark.sampled(2, "vulkan")
@pytest.mark.parametrize("case", CASES)
def test_whole_numbers_stay_exact(on_gpu, case):
    model = model_of(*CASES[case])
    x = integers(-9, 10, 2, 2, *CASES[case][0], dtype=np.float32)
    call, _ = on_gpu(model)
    np.testing.assert_array_equal(call(x), run_onnxruntime(model, [x])[0])


def test_any_size_of_image_keeps_nan_within_its_windows(on_gpu):
    model = model_of(("h", "w"), *CASES["3x3"][1:])
    call, _ = on_gpu(model)
    for sizes in [(1, 1), (5, 19)]:
        x = integers(-9, 10, 2, 2, *sizes, dtype=np.float32)
        x[1, 0, -1, 0] = np.nan
        np.testing.assert_array_equal(call(x), run_onnxruntime(model, [x])[0])


def test_a_convolution_reads_a_pixel_shuffle(on_gpu):
    model = with_constants(
        """g (float[2,2,9,7] x) => (float[2,3,18,14] y) {
            wide = Conv(x, first)  shuffled = DepthToSpace<blocksize = 2, mode = "CRD">(wide)
            positive = Relu(shuffled)  y = Conv<pads = [1, 1, 1, 1]>(positive, w) }""",
        first=integers(-3, 4, 64, 2, 1, 1, dtype=np.float32),
        w=integers(-3, 4, 3, 16, 3, 3, dtype=np.float32),
    )
    x = integers(-9, 10, 2, 2, 9, 7, dtype=np.float32)
    call, _ = on_gpu(model)
    np.testing.assert_array_equal(call(x), run_onnxruntime(model, [x])[0])


@pytest.mark.sampled(0, "vulkan")
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_a_convolution_has_kernels_for_small_and_large_batches(on_gpu, precision):
    model = with_constants(
        """g (float[n,2,7,7] x) => (float[n,256,7,7] y) {
            wide = Conv(x, first)  y = Conv<pads = [1, 1, 1, 1]>(wide, w) }""",
        first=integers(-1, 2, 16, 2, 1, 1, dtype=np.float32),
        w=integers(-1, 2, 256, 16, 3, 3, dtype=np.float32),
    )
    call, _ = on_gpu(model, f"--precision={precision}")
    for batch in (1, 3, 20, 150):
        x = integers(-2, 3, batch, 2, 7, 7, dtype=np.float32)
        np.testing.assert_array_equal(call(x), run_onnxruntime(model, [x])[0])


FEW_CHANNELS = {
    "7x7": ((2, 3, 30, 37), (32, 3, 7, 7), "<strides = [2, 2], pads = [3, 3, 3, 3]>"),
    "3x3, unpadded": ((1, 3, 19, 23), (24, 3, 3, 3), ""),
    "grey": ((3, 1, 14, 15), (16, 1, 5, 5), "<pads = [0, 2, 1, 0]>"),
    "dilated": ((2, 6, 17, 16), (40, 6, 2, 3), "<dilations = [1, 2], pads = [1, 2, 0, 2]>"),
    "sound": ((2, 1, 403), (48, 1, 10), "<strides = [5]>"),
    "volume": ((1, 2, 5, 9, 9), (16, 2, 3, 3, 3), "<pads = [1, 1, 1, 1, 1, 1]>"),
    "two groups": ((1, 6, 12, 12), (64, 3, 3, 3), "<group = 2>"),
}


@pytest.mark.sampled(3, "vulkan")
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("case", FEW_CHANNELS)
def test_few_channels_in_f16_keep_nan_within_its_windows(on_gpu, case, is_dynamic):
    shape, filter_shape, attributes = FEW_CHANNELS[case]
    sizes = ["n", *shape[1:-1], "w"] if is_dynamic else shape
    model = with_constants(
        f"""g (float[{", ".join(map(str, sizes))}] x) => (float[{", ".join("?" * len(shape))}] y) {{
            y = Conv{attributes}(x, w) }}""",
        w=whole_numbers(*filter_shape),
    )
    x = integers(-3, 4, *shape, dtype=np.float32)
    x.flat[[0, x.size // 3, -1]] = np.nan
    call, _ = on_gpu(model, "--precision=f16")
    np.testing.assert_array_equal(call(x), run_onnxruntime(model, [x])[0])
