"""Contractions whose two sides are both quantised, which are exact on every level."""

import numpy as np
import pytest

from support.command import require
from support.cpus import level_flag, on_x86
from support.models import with_constants
from support.onnx_checks import Given, floats, integers, one_node
from support.reference import assert_close, run_onnxruntime

LEVELS = ["x86-64-v4-vnni", "x86-64-v3-vnni", "x86-64-v3", "generic"]


@pytest.mark.parametrize("level", LEVELS)
def test_int8_convolution_does_not_saturate(eyrie, level):
    model = with_constants(
        """g (float[1, 6, 9, 9] x) => (float[1, 20, 9, 9] y) {
            p = Conv(x, mix)  q = QuantizeLinear(p, s, z)  a = DequantizeLinear(q, s, z)
            w = DequantizeLinear<axis = 0>(wq, ws)  y = Conv<pads = [1, 1, 1, 1]>(a, w) }""",
        mix=np.tile(np.eye(6, dtype=np.float32), (4, 1)).reshape(24, 6, 1, 1),
        s=np.float32(0.5),
        z=np.uint8(3),
        ws=np.abs(floats(20)),
        wq=np.where(floats(20, 24, 3, 3) > -1, 127, -128).astype(np.int8),
    )
    inputs = [np.where(floats(1, 6, 9, 9) > -1, 200, -9).astype(np.float32)]
    module = eyrie.compile(model, level_flag(level))
    assert "contraction_9x9x20x108" in eyrie("dump", module).stdout  # 216 products, in pairs
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 1e-5)


def test_quantised_winograd_is_exact(eyrie):
    model = with_constants(
        """g (uint8[1, 15, 12, 64] x) => (int32[1, 48, 15, 12] y) {
            t = Transpose<perm = [0, 3, 1, 2]>(x)
            y = ConvInteger<pads = [1, 1, 1, 1]>(t, w, z) }""",
        w=integers(0, 256, 48, 64, 3, 3, dtype=np.uint8),
        z=np.uint8(7),
    )
    inputs = [integers(0, 256, 1, 15, 12, 64, dtype=np.uint8)]
    module = eyrie.compile(model)
    assert "x4x4x48x32" in eyrie("dump", module).stdout
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0])


def operation(eyrie, model, *flags):
    graph = eyrie("compile", eyrie.source(model), "--compile-to=flow", *flags).stdout
    return next((name for name in ("dot4", "dot4_small", "dot2") if f"{name}(" in graph), None)


def any_bytes(dtype, *shape):
    return integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, *shape, dtype=dtype)


def dequantised_matmul(depth, data_zero, weight_zero):
    """Gives the model, an input and its exact result."""
    x, weights = any_bytes(data_zero.dtype, 19, depth), any_bytes(weight_zero.dtype, depth, 70)
    model = with_constants(
        f"""g ({x.dtype}[n, {depth}] x) => (float[n, 70] y) {{
            a = DequantizeLinear(x, half, xz)  w = DequantizeLinear(wq, half, wz)
            y = MatMul(a, w) }}""",
        half=np.float32(0.5),
        xz=data_zero,
        wq=weights,
        wz=weight_zero,
    )
    exact = (x.astype(int) - data_zero) @ (weights.astype(int) - weight_zero)
    return model, x, (exact / 4).astype(np.float32)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("depth", "data_zero", "weight_zero", "with_vnni"),
    [
        (64, np.uint8(0), np.int8(0), "dot4"),
        (64, np.uint8(131), np.uint8(128), "dot4"),
        (37, np.int8(-5), np.int8(0), "dot4"),
        (37, np.uint8(9), np.uint8(120), "dot2"),
    ],
)
def test_a_matmul_is_exact_for_any_zero_points(
    eyrie, level, depth, data_zero, weight_zero, with_vnni
):
    model, x, expected = dequantised_matmul(depth, data_zero, weight_zero)
    flag = level_flag(level)
    assert operation(eyrie, model, flag) == (with_vnni if "vnni" in level else "dot2")
    assert_close(eyrie.run(eyrie.compile(model, flag), [x])[0], expected, 0)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("channels", "zero"), [(3, 124), (32, 0), (32, 77), (5, 0)])
def test_padding_counts_as_the_zero_point(eyrie, level, channels, zero):
    model = with_constants(
        f"""g (float[1, {channels}, 11, 14] x) => (float[1, 20, 6, 7] y) {{
            q = QuantizeLinear(x, one, z)  a = DequantizeLinear(q, one, z)
            w = DequantizeLinear(wq, one)
            y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(a, w) }}""",
        one=np.float32(1),
        z=np.uint8(zero),
        wq=any_bytes(np.int8, 20, channels, 3, 3),
    )
    flag, inputs = level_flag(level), [90 * floats(1, channels, 11, 14)]
    assert operation(eyrie, model, flag)
    (y,) = eyrie.run(eyrie.compile(model, flag), inputs)
    assert_close(y, run_onnxruntime(model, inputs)[0], 0)


@pytest.mark.parametrize("level", LEVELS)
def test_a_zero_point_may_come_with_each_call(eyrie, level):
    x, weights = any_bytes(np.uint8, 7, 48), any_bytes(np.int8, 48, 33)
    model, inputs = one_node("MatMulInteger", Given(x, 0), weights, Given(np.uint8(201)))
    (y,) = eyrie.run(eyrie.compile(model, level_flag(level)), inputs)
    assert_close(y, (x.astype(np.int32) - 201) @ weights)


@on_x86
@pytest.mark.parametrize("processor", ["Nehalem", "Haswell"])
def test_the_other_levels_of_a_module_for_vnni_multiply_bytes_exactly(eyrie, processor):
    model, x, expected = dequantised_matmul(64, np.uint8(3), np.int8(0))
    flags = [f"--iree-llvmcpu-target-cpu={level}" for level in LEVELS]
    assert operation(eyrie, model, *flags) == "dot4"
    output = eyrie.path(".npy")
    call = [f"--module={eyrie.compile(model, *flags)}", *eyrie.input_flags([x])]
    eyrie("run", *call, f"--output=@{output}", under=[require("qemu-x86_64"), "-cpu", processor])
    assert_close(np.load(output), expected, 0)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(("largest", "depth", "columns"), [(64, 64, 70), (64, 37, 3), (65, 64, 70)])
def test_weights_of_seven_bits_are_multiplied_as_bytes_without_saturating(
    eyrie, level, largest, depth, columns
):
    weights = integers(-64, 65, depth, columns, dtype=np.int8)
    weights[:, 0], weights[:, -1] = -64, largest
    zero = np.uint8(131)
    model, _ = one_node("MatMulInteger", Given(np.ones((1, depth), np.uint8), 0), weights, zero)
    flag = level_flag(level)
    usual = "dot4" if "vnni" in level else "dot2"
    is_small = level == "x86-64-v3" and largest == 64
    assert operation(eyrie, model, flag) == ("dot4_small" if is_small else usual)
    module = eyrie.compile(model, flag)
    for rows in (1, 2, 5, 6, 23):
        x = any_bytes(np.uint8, rows, depth)
        x[-1] = 255
        expected = (x.astype(np.int32) - zero) @ weights
        np.testing.assert_array_equal(eyrie.run(module, [x])[0], expected)


def test_quantised_winograd_gathers_channels_first_data(eyrie):
    x, weights = any_bytes(np.uint8, 2, 64, 15, 11), any_bytes(np.uint8, 48, 64, 3, 3)
    model, inputs = one_node("ConvInteger", Given(x), weights, np.uint8(7), pads=[1, 0, 1, 1])
    module = eyrie.compile(model)
    assert "x4x4x48x32" in eyrie("dump", module).stdout
    assert_close(eyrie.run(module, inputs)[0], run_onnxruntime(model, inputs)[0], 0)


def large_tile_case(channels, size):
    """Filters of one sign each, and images that drive the sums and the transforms to their ends."""
    weights = any_bytes(np.int8, 32, channels, 3, 3) // 2
    weights[0], weights[1] = size, -size
    x = any_bytes(np.uint8, 3, channels, 22, 19)
    x[0] = 255
    x[1] = 255 * (np.add.outer(np.arange(22) // 2, np.arange(19) // 2) % 2)
    return x, weights


@pytest.mark.parametrize("level", ["x86-64-v3", "generic"])
@pytest.mark.parametrize(
    "channels, size, patch", [(64, 127, "6x6"), (128, 114, "6x6"), (128, 115, "4x4")]
)
def test_quantised_winograd_takes_the_large_tile_only_where_it_is_exact(
    eyrie, level, channels, size, patch
):
    x, weights = large_tile_case(channels, size)
    model, inputs = one_node("ConvInteger", Given(x), weights, pads=[1, 1, 1, 1])
    module = eyrie.compile(model, level_flag(level))
    assert f"x{patch}x32x{channels // 2}" in eyrie("dump", module).stdout
    padded = np.pad(x.astype(np.int64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.tensordot(windows, weights, [(1, 4, 5), (1, 2, 3)]).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(eyrie.run(module, inputs)[0], expected)


@pytest.mark.parametrize("level", ["x86-64-v3", "generic"])
@pytest.mark.parametrize(
    "zero", [np.uint8(0), np.uint8(7), np.uint8(254), np.int8(-128), np.int8(0), np.int8(-3)]
)
def test_requantising_keeps_ties_ends_and_signs(eyrie, level, zero):
    model = with_constants(
        f"""g (float[40, 32] x) => (float[40, 32] y, float[40, 32] back, {zero.dtype}[40, 32] r) {{
            q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)
            w = DequantizeLinear(identity, one)  y = MatMul(a, w)
            n = Neg(x)  p = QuantizeLinear(n, s, z)  back = DequantizeLinear(p, s, z)
            twice = Add(x, x)  r = QuantizeLinear(twice, s, z) }}""",
        s=np.float32(2),
        z=zero,
        one=np.float32(1),
        identity=np.eye(32, dtype=np.int8) * np.int8(127),
    )
    x = np.arange(-640, 640, dtype=np.float32).reshape(40, 32)
    x[0, :8] = np.nan, np.inf, -np.inf, -0.0, 0.3, -0.3, 3e38, -1e10
    results = eyrie.run(eyrie.compile(model, level_flag(level)), [x], output_count=3)
    oracle = eyrie.compile(model, "--target=vmvx", "--no-optimize")
    expected = eyrie.run(oracle, [x], output_count=3)
    for result, reference in zip(results, expected, strict=True):
        assert result.tobytes() == reference.tobytes()


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("channels, filters, zero", [(8, 8, 0), (16, 24, 9), (10, 9, 200)])
def test_a_grouped_convolution_multiplies_integers(eyrie, level, channels, filters, zero):
    model = with_constants(
        f"""g (uint8[2, 9, 7, {3 * channels}] x) => (int32[2, {3 * filters}, 5, 6] y) {{
            t = Transpose<perm = [0, 3, 1, 2]>(x)
            y = ConvInteger<group = 3, pads = [1, 1, 1, 0], strides = [2, 1]>(t, w, z) }}""",
        w=any_bytes(np.int8, 3 * filters, channels, 3, 3),
        z=np.uint8(zero),
    )
    inputs = [any_bytes(np.uint8, 2, 9, 7, 3 * channels)]
    assert operation(eyrie, model, level_flag(level))
    expected = eyrie.run(eyrie.compile(model, "--target=vmvx", "--no-optimize"), inputs)[0]
    result = eyrie.run(eyrie.compile(model, level_flag(level)), inputs)[0]
    np.testing.assert_array_equal(result, expected)
