"""Winograd's inner product, which matmuls take on a processor with spare adders."""

import os
import re

import numpy as np
import pytest

from support.command import require
from support.cpus import level_flag, on_x86
from support.models import with_constants
from support.onnx_checks import Given, floats, integers, one_node
from support.reference import assert_close, run_onnxruntime

pytestmark = on_x86
ZEN4 = "--iree-llvmcpu-target-cpu=znver4"
DEPTH, COLUMNS = 600, 200
on_each_level = pytest.mark.parametrize("level", ["znver4", "znver5"])


def is_crossed(eyrie, model, *flags):
    source = eyrie.source(model)
    kernels = eyrie("compile", source, "--compile-to=executable-sources", *flags).stdout
    return "= ey_add_broadcast(" in kernels or "= ey_add_in_tile(" in kernels


def matmul(weights):
    return one_node("MatMul", Given(floats(1, len(weights)), 0), weights)[0]


def multiply(eyrie, x, weights):
    assert is_crossed(eyrie, matmul(weights), ZEN4)
    return eyrie.run(eyrie.compile(matmul(weights), level_flag("znver4")), [x])[0]


@on_each_level
@pytest.mark.parametrize(("depth", "columns"), [(96, 192), (97, 201), (131, 255)])
def test_every_edge_of_a_tile_and_of_the_triples_is_right(eyrie, level, depth, columns):
    weights = floats(depth, columns)
    assert is_crossed(eyrie, matmul(weights), f"--iree-llvmcpu-target-cpu={level}")
    module = eyrie.compile(matmul(weights), level_flag(level))
    for rows in (0, 1, 3, 5, 8, 13, 400):
        x = floats(rows, depth)
        assert_close(eyrie.run(module, [x])[0], x @ weights, 2e-6)


@on_each_level
@pytest.mark.parametrize(
    ("operator", "x", "weights", "attributes"),
    [
        ("Gemm", (49, 100), (210, 100), {"transB": 1}),
        ("Gemm", (100, 33), (100, 210), {"transA": 1}),
        ("Conv", (2, 128, 5, 7), (200, 128, 1, 1), {}),
        ("Conv", (1, 32, 13, 13), (200, 32, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
        ("Conv", (1, 3, 48, 40), (192, 3, 8, 8), {"strides": [8, 8]}),
    ],
)
def test_any_layout_of_known_sizes_is_right(eyrie, level, operator, x, weights, attributes):
    model, inputs = one_node(operator, Given(floats(*x)), floats(*weights), **attributes)
    assert is_crossed(eyrie, model, f"--iree-llvmcpu-target-cpu={level}")
    (y,) = eyrie.run(eyrie.compile(model, level_flag(level)), inputs)
    assert_close(y, run_onnxruntime(model, inputs)[0], 2e-6)


def powers_of_ten(limit, *shape):
    return (10.0 ** integers(-limit, limit + 1, *shape)).astype(np.float32)


def awkward_operands():
    x, weights = floats(40, DEPTH), floats(DEPTH, COLUMNS)
    units = powers_of_ten(8, DEPTH)
    return {
        "rows of every size": (x * powers_of_ten(30, 40, 1), weights),
        "features in different units": (x * units, weights / units[:, None]),
        "columns of different sizes": (x, weights * powers_of_ten(3, COLUMNS)),
        "one sign": (np.abs(x), np.abs(weights)),
        "rectified data": (np.maximum(x, 0), weights),
        "outliers": (x * np.where(np.arange(DEPTH) % 97 == 5, 1000, 1).astype(np.float32), weights),
        "one-hot data": (np.eye(40, DEPTH, dtype=np.float32), weights),
    }


@pytest.mark.parametrize("case", awkward_operands())
def test_the_error_stays_small_beside_each_row_and_column(eyrie, case):
    x, weights = awkward_operands()[case]
    exact = x.astype(np.float64) @ weights
    size = np.abs(exact).mean(1, keepdims=True)
    size = size * np.abs(exact / size).mean(0)
    assert (np.abs(multiply(eyrie, x, weights) - exact) / size).max() < 1e-5


def test_small_whole_numbers_and_zeros_stay_exact(eyrie):
    x = integers(-9, 10, 30, DEPTH, dtype=np.float32)
    weights = integers(-9, 10, DEPTH, COLUMNS, dtype=np.float32)
    x[4], weights[7], weights[:, 11] = 0, 0, 0
    np.testing.assert_array_equal(multiply(eyrie, x, weights), x @ weights)


def test_a_value_that_is_not_finite_spoils_its_own_row_alone(eyrie):
    x, weights = floats(30, DEPTH), floats(DEPTH, COLUMNS)
    spoiled = x.copy()
    spoiled[3, 5], spoiled[20, -1] = np.inf, np.nan
    y, others = multiply(eyrie, spoiled, weights), np.isfinite(spoiled).all(1)
    assert np.isnan(y[~others]).all()
    assert_close(y[others], x[others] @ weights, 2e-6)


@pytest.mark.parametrize(
    "weights",
    [
        np.eye(256, dtype=np.float32),
        np.triu(floats(256, 256)),
        np.eye(256, dtype=np.float32) + 1e-6 * floats(256, 256),
        np.where(np.eye(256), np.inf, floats(256, 256)),
        1e20 * floats(256, 256),
    ],
    ids=["selecting", "triangular", "spiky", "infinite", "huge"],
)
def test_weights_that_cannot_be_balanced_are_multiplied_directly(eyrie, weights):
    assert not is_crossed(eyrie, matmul(weights), ZEN4)


@pytest.mark.parametrize(
    "flag", ["--direct-products", "--externalize-params", "--iree-llvmcpu-target-cpu=x86-64-v3"]
)
def test_a_flag_unknown_weights_or_another_level_keeps_products_direct(eyrie, flag):
    assert not is_crossed(eyrie, matmul(floats(256, 256)), ZEN4, flag)


def test_windows_that_overlap_much_are_not_copied(eyrie):
    model, _ = one_node("Conv", Given(floats(1, 16, 40, 40)), floats(128, 16, 5, 5))
    assert not is_crossed(eyrie, model, ZEN4)


def test_attention_stays_one_kernel_before_a_crossed_product(eyrie):
    model = with_constants(
        """g (float[b, 4, n, 32] q, float[b, 4, 32, n] k, float[b, 4, n, 32] v)
            => (float[b, n, 128] y) <int64[3] merged = {0, 0, 128}> {
            s = MatMul(q, k)  p = Softmax(s)  a = MatMul(p, v)
            t = Transpose<perm = [0, 2, 1, 3]>(a)  r = Reshape(t, merged)  y = MatMul(r, w) }""",
        w=floats(128, 128),
    )
    assert is_crossed(eyrie, model, ZEN4)
    kernels = re.findall(
        r"1 x ([a-z_]+)_D\w*?x(\d+)\n", eyrie("dump", eyrie.compile(model, ZEN4)).stdout
    )
    assert kernels == [("rows_contraction", "32"), ("rows", "144"), ("contraction", "43")]


@on_each_level
def test_clang_builds_the_crossed_tiles_too(eyrie, level):
    x, weights, module = floats(9, 100), floats(100, 200), eyrie.path(".eyr")
    environment = {**os.environ, "EYRIE_CC": require("clang")}
    source = eyrie.source(matmul(weights))
    eyrie("compile", source, level_flag(level), "-o", module, env=environment)
    assert_close(eyrie.run(module, [x])[0], x @ weights, 2e-6)
