"""Each way of scheduling a GPU kernel compiles for CUDA and, given a device, is right.

Without a device, `make test-cuda` compiles each case, and then reports it as skipped.
"""

import re

import numpy as np
import pytest
from onnx import helper

from support import gpu
from support.gpu import model_of, normal, quantised_matmul
from support.package import ey
from support.random_graphs import generate
from support.reference import assert_close, run_onnxruntime

TARGETS = ["sm_80", "sm_90"]
# An f16 result is off by up to 2^-11 of itself, and rounding the weights adds as much again.
TOLERANCES = {np.float32: 1e-4, np.float16: 2e-3}


@pytest.fixture
def run(eyrie):
    """Compiles a model, and calls it on each list of inputs."""
    gpu.require_target()

    def compile_and_run(model, target, *calls, flags=()):
        module = eyrie.compile(model, "--target=cuda", f"--iree-cuda-target={target}", *flags)
        return [eyrie.run(module, inputs, "--device=cuda")[0] for inputs in calls]

    return compile_and_run


def check(actual, exact, dtype):
    assert_close(actual, exact.astype(dtype), TOLERANCES[dtype])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 512, 96),
        (3, 100, 37),
        (16, 1000, 264),
        (17, 64, 64),
        (49, 4608, 128),
        (131, 147, 70),
        (2048, 320, 2056),
        (2000, 1032, 2048),
    ],
    ids=str,
)
def test_matmul_with_bias_and_relu(run, target, dtype, sizes):
    rows, k, columns = sizes
    x, w, b = (
        normal((rows, k), dtype),
        normal((k, columns), dtype, 1),
        normal((columns,), dtype),
    )
    nodes = [
        helper.make_node("Gemm", ["x", "w", "b"], ["z"]),
        helper.make_node("Relu", ["z"], ["y"]),
    ]
    [y] = run(model_of(nodes, {"x": x}, {"w": w, "b": b}, dtype), target, [x])
    check(y, np.maximum(x.astype(np.float64) @ w.astype(np.float64) + b, 0), dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("equation", ["bmk,bkn->bmn", "bmk,bnk->bmn", "bkm,bkn->bnm"])
@pytest.mark.parametrize("sizes", [(2, 72, 40), (136, 200, 264)], ids=str)
def test_products_of_two_inputs_in_any_layout(run, target, dtype, equation, sizes):
    size_of = dict(zip("bmkn", (3, *sizes), strict=True))
    labels = equation.split("->")[0].split(",")
    a, b = (
        normal([size_of[label] for label in own], dtype, seed) for seed, own in enumerate(labels)
    )
    nodes = [helper.make_node("Einsum", ["a", "b"], ["y"], equation=equation)]
    [y] = run(model_of(nodes, {"a": a, "b": b}, {}, dtype), target, [a, b])
    check(y, np.einsum(equation, a.astype(np.float64), b.astype(np.float64)), dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "case",
    [
        ("nbits", 1, 2048, 256, 128, False),
        ("nbits", 16, 1152, 72, 32, True),
        ("nbits", 5, 200, 33, 16, True),
        ("nbits", 130, 1024, 264, 128, True),
        ("nbits", 70, 100, 50, 32, False),
        ("nbits", 16, 1184, 13600, 32, True),
        ("int8", 5, 1024, 6800, 64, False),
        ("int4", 2, 512, 64, 64, True),
        ("int4", 64, 512, 128, 64, False),
        ("int8", 8, 384, 48, 128, True),
        ("int8", 96, 384, 136, 32, False),
    ],
    ids=str,
)
def test_quantised_weights(run, target, dtype, case):
    model, x, exact = quantised_matmul(case[0], dtype, *case[1:])
    check(run(model, target, [x])[0], exact, dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_one_module_serves_any_number_of_rows(run, target, dtype):
    model, x, exact = quantised_matmul("nbits", dtype, 600, 1280, 200, 64, True, is_dynamic=True)
    counts = [1, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 512, 513]
    results = run(model, target, *([x[:count]] for count in counts))
    for count, y in zip(counts, results, strict=True):
        check(y, exact[:count], dtype)


@pytest.mark.parametrize("target", TARGETS)
def test_unknown_rows_meet_plain_weights(run, target):
    x, w = normal((5001, 1032), np.float16), normal((1032, 2040), np.float16)
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = model_of(nodes, {"x": x}, {"w": w}, np.float16, {"x": 0})
    counts = [0, 1, 8, 9, 65, 513, 5001]
    results = run(model, target, *([x[:count]] for count in counts))
    for count, y in zip(counts, results, strict=True):
        check(y, x[:count].astype(np.float32) @ w.astype(np.float32), np.float16)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    # Two layers each round both operands and their result, to 8 or 11 bits.
    ("precision", "tolerance"),
    [("f32", 1e-4), ("tf32", 4 * 2**-10), ("f16", 6 * 2**-11), ("bf16", 6 * 2**-8)],
)
def test_convolutions_at_each_precision(run, target, precision, tolerance):
    x = normal((2, 3, 45, 38))
    constants = {"first": normal((64, 3, 7, 7)) / 12, "second": normal((72, 64, 3, 3)) / 24}
    nodes = [
        helper.make_node("Conv", ["x", "first"], ["a"], pads=[3] * 4, strides=[2, 2]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Conv", ["b", "second"], ["y"], pads=[1] * 4),
    ]
    model = model_of(nodes, {"x": x}, constants, np.float32)
    [y] = run(model, target, [x], flags=[f"--precision={precision}"])
    assert_close(y, run_onnxruntime(model, [x])[0], tolerance)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("shape", [(1, 5), (37, 128), (2000, 768), (300, 20001)], ids=str)
def test_rows_of_softmax_and_normalisation(run, shape, is_dynamic):
    x = normal(shape)
    nodes = [
        helper.make_node("LpNormalization", ["x"], ["unit"]),
        helper.make_node("Softmax", ["x"], ["probabilities"]),
        helper.make_node("Add", ["unit", "probabilities"], ["y"]),
    ]
    model = model_of(nodes, {"x": x}, {}, np.float32, {"x": 1} if is_dynamic else None)
    assert_close(run(model, "sm_80", [x])[0], run_onnxruntime(model, [x])[0], 1e-5)


def test_a_position_out_of_range_fails_the_call(eyrie):
    gpu.require_target()
    x, positions = normal((10, 4)), np.array([3, 12])
    nodes = [helper.make_node("Gather", ["x", "positions"], ["y"])]
    model = model_of(nodes, {"x": x, "positions": positions}, {}, np.float32)
    module = eyrie.compile(model, "--target=cuda")
    flags = eyrie.input_flags([x, positions])
    assert "OUT_OF_RANGE" in eyrie.error("run", f"--module={module}", "--device=cuda", *flags)


@pytest.mark.parametrize("spelling", ["nbits", "int4"])
@pytest.mark.parametrize("rows", [1, 128])
def test_int4_is_dequantised_within_the_one_dispatch(eyrie, tmp_path, spelling, rows):
    gpu.require_nvrtc()
    k = columns = 2048
    model, _, _ = quantised_matmul(spelling, np.float16, rows, k, columns, 128, False)
    module = eyrie.compile(
        model, "--target=cuda", f"--iree-hal-dump-executable-sources-to={tmp_path}"
    )
    [source] = [path.read_text() for path in tmp_path.glob("*.cu")]
    [kernel] = source.split("#define EY_KERNEL")[1:]
    assert module.stat().st_size < 0.7 * k * columns
    assert "ey_mask_xor" in kernel
    assert "ey_mma_f16" in kernel
    # The operands' tiles, if there are any, and the accumulators, which reuse their memory.
    buffers = sorted(re.findall(r"\((\w+) \*\)\(ey_shared \+ \d+\)", kernel))
    assert buffers == (["f32"] if rows == 1 else ["f32", "u16", "u16"])


@pytest.mark.parametrize("seed", range(12))
def test_one_module_holds_code_for_both_a_gpu_and_a_cpu(eyrie, seed):
    gpu.require_nvrtc()
    graph = generate(seed)
    model, sample = graph.model(graph.outputs()), graph.samples()[0]
    inputs = [sample[port.name] for port in model.graph.input]
    expected = run_onnxruntime(model, inputs)
    module = eyrie.compile(model, "--target=cuda", "--target=vmvx")
    for result, wanted in zip(
        eyrie.run(module, inputs, output_count=len(expected)), expected, strict=True
    ):
        assert_close(result, wanted)


def test_refusals_name_their_cause(eyrie, monkeypatch):
    source = eyrie.source(quantised_matmul("nbits", np.float32, 1, 64, 16, 32, False)[0])
    command = ["compile", source, "-o", "refused.eyr", "--target=cuda"]
    assert "'volta9' is no CUDA target" in eyrie.error(*command, "--iree-cuda-target=volta9")
    monkeypatch.setenv("EYRIE_NVRTC", "/missing/libnvrtc.so")
    assert "needs NVRTC" in eyrie.error(*command)


def quantised_layer(shape, weights, zero, **window):
    """A model whose activations and weights are bytes, and whose scales are powers of two."""
    random = np.random.default_rng(0)
    x = random.integers(0, 256, shape).astype(np.uint8)
    constants = {"q": random.integers(-127, 128, weights).astype(np.int8), "s": np.float32(0.125)}
    nodes = [
        helper.make_node("DequantizeLinear", ["x", "s", "zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["q", "s"], ["w"]),
        helper.make_node("Conv" if window else "MatMul", ["a", "w"], ["y"], **window),
    ]
    return model_of(nodes, {"x": x}, constants | {"zero": np.uint8(zero)}, np.float32), x


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "weights", "zero", "window"),
    [
        ((3, 528), (528, 72), 9, {}),
        ((300, 1040), (1040, 264), 131, {}),
        ((70, 100), (100, 50), 0, {}),
        ((2, 32, 19, 23), (72, 32, 3, 3), 0, {"pads": [1] * 4}),
        ((2, 48, 19, 23), (40, 48, 3, 3), 77, {"pads": [1] * 4, "strides": [2, 1]}),
    ],
)
def test_bytes_are_multiplied_on_tensor_cores(eyrie, target, shape, weights, zero, window):
    gpu.require_target()
    model, x = quantised_layer(shape, weights, zero, **window)
    flags = ["--target=cuda", f"--iree-cuda-target={target}"]
    source = eyrie("compile", eyrie.source(model), *flags, "--compile-to=executable-sources").stdout
    assert re.search(r"ey_mma_u?i8\(|s32\.u8\.s8 \"", source.partition("__global__")[2])
    [expected] = eyrie.run(eyrie.compile(model, "--target=vmvx"), [x])
    assert_close(eyrie.run(eyrie.compile(model, *flags), [x], "--device=cuda")[0], expected, 1e-6)


def test_kernels_that_run_side_by_side_see_what_came_before(eyrie):
    """Branches of unequal lengths read and reuse the same memory, call after call."""
    gpu.require_target()
    nodes, constants = [], {}
    for layer in range(12):
        for name, size in zip("abc", (2048, 16, 256), strict=True):
            own = f"{name}{layer}"
            constants[f"{own}w"] = normal((256, size), seed=layer) / 16
            constants[f"{own}v"] = normal((size, 256), seed=layer + 20) / size**0.5
            nodes.append(helper.make_node("MatMul", [f"x{layer}", f"{own}w"], [f"{own}h"]))
            nodes.append(helper.make_node("MatMul", [f"{own}h", f"{own}v"], [own]))
        nodes.append(helper.make_node("Sum", [f"{name}{layer}" for name in "abc"], [f"s{layer}"]))
        nodes.append(
            helper.make_node("Tanh", [f"s{layer}"], ["y" if layer == 11 else f"x{layer + 1}"])
        )
    source = eyrie.source(model_of(nodes, {"x0": normal((4, 256))}, constants, np.float32))
    module = eyrie.compile(source, "--target=cuda", "--iree-cuda-target=sm_90")
    gpu.require_device()
    overlapped, in_turn = (ey.load(module, device=f"cuda?overlap={on}") for on in (1, 0))
    for seed in range(200):
        x = normal((4, 256), seed=seed)
        np.testing.assert_array_equal(overlapped(x), in_turn(x))
