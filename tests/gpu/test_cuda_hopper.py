"""Hopper's own kernels: persistent matmuls, attention with producers, clusters and f64.

Matmuls take whole numbers, so their results are exact. Without a device each case is only compiled.
"""

import re

import numpy as np
import pytest

from support import attention, gpu
from support.models import with_constants
from support.onnx_checks import integers
from support.reference import assert_close, run_onnxruntime

HOPPER = ["--target=cuda", "--iree-cuda-target=sm_90"]
PERSISTENT = r"gridDim\.x"
PRODUCERS = r"setmaxnreg"


@pytest.fixture
def on_hopper(eyrie, tmp_path):
    """Compiles a model whose kernels must match each pattern, and gives a function to call it."""
    gpu.require_target()

    def compiled(model, *patterns, flags=("--precision=f16",)):
        module = eyrie.compile(model, *HOPPER, "--iree-hal-dump-executable-sources-to=.", *flags)
        units = (path.read_text() for path in tmp_path.glob("sm_90a_*.cu"))
        kernels = "".join(unit.partition("#define EY_KERNEL")[2] for unit in units)
        assert [pattern for pattern in patterns if not re.search(pattern, kernels)] == []
        return lambda *inputs: eyrie.run(module, inputs, "--device=cuda")[0]

    return compiled


def small(*shape, dtype=np.float16):
    return integers(-2, 3, *shape, dtype=dtype)


def product(x, w):
    return x.astype(np.float32) @ w.astype(np.float32)


@pytest.mark.parametrize(
    ("rows", "k", "columns", "instruction"),
    [
        (4090, 1096, 4096, "ey_tma_multicast"),
        (40001, 200, 384, "m64n128"),
        (70001, 136, 36, "m64n64"),
        (70001, 520, 30, "m64n32"),
        (70001, 264, 13, "m64n16"),
    ],
)
def test_each_shape_of_block_and_width_of_store(on_hopper, rows, k, columns, instruction):
    x, w, bias = small(rows, k), small(k, columns), small(columns)
    model = with_constants(
        f"""g (float16[{rows}, {k}] x) => (float16[{rows}, {columns}] y) {{
            sum = Gemm(x, w, bias)  y = Relu(sum) }}""",
        w=w,
        bias=bias,
    )
    call = on_hopper(model, PERSISTENT, instruction)
    np.testing.assert_array_equal(call(x), np.maximum(product(x, w) + bias, 0))


@pytest.mark.parametrize(("kind", "precision"), [("float", "tf32"), ("float16", "f16")])
def test_a_batch_of_two_inputs_with_a_residual(on_hopper, kind, precision):
    dtype = np.float32 if kind == "float" else np.float16
    a, b, c = (
        small(*shape, dtype=dtype) for shape in ((9, 4000, 1032), (9, 376, 1032), (9, 4000, 376))
    )
    model = with_constants(
        f"""g ({kind}[9, 4000, 1032] a, {kind}[9, 376, 1032] b, {kind}[9, 4000, 376] c)
            => ({kind}[9, 4000, 376] y) {{
            sum = Einsum<equation = "bmk,bnk->bmn">(a, b)  y = Add(sum, c) }}"""
    )
    call = on_hopper(model, PERSISTENT, flags=[f"--precision={precision}"])
    np.testing.assert_array_equal(call(a, b, c), product(a, b.swapaxes(1, 2)) + c)


def test_transposed_operands_and_an_unknown_k(on_hopper):
    model = with_constants(
        """g (float16[k, 4096] a, float16[k, 4096] b) => (float16[4096, 4096] y) {
            y = Einsum<equation = "km,kn->mn">(a, b) }"""
    )
    call = on_hopper(model, PERSISTENT)
    for k in (0, 700):
        a, b = small(k, 4096), small(k, 4096)[:, ::-1].copy()
        np.testing.assert_array_equal(call(a, b), product(a.T, b))


@pytest.mark.parametrize(
    ("groups", "instruction", "batch"), [(1, "m64n64", 21), (4, "m64n16", 21), (4, "m64n16", "n")]
)
def test_producers_gather_a_convolutions_windows(on_hopper, groups, instruction, batch):
    model = with_constants(
        f"""g (float[{batch}, 2, 61, 59] x) => (float[{batch}, 64, 60, 61] y) {{
            wide = Conv(x, first)  y = Conv<group = {groups}, pads = [1, 2, 0, 2]>(wide, w) }}""",
        first=integers(-1, 2, 64, 2, 1, 1, dtype=np.float32),
        w=integers(-1, 2, 64, 64 // groups, 3, 3, dtype=np.float32),
    )
    x = small(21, 2, 61, 59, dtype=np.float32)
    call = on_hopper(model, PERSISTENT, instruction, "ey_arrive_after_copies")
    np.testing.assert_array_equal(call(x), run_onnxruntime(model, [x])[0])


@pytest.mark.parametrize(
    ("rows", "k", "columns", "splits"), [(1024, 6912, 256, 6), (620, 2000, 500, 3)]
)
def test_a_cluster_of_any_size_splits_k(on_hopper, rows, k, columns, splits):
    x, w = small(rows, k), small(k, columns)
    model = with_constants(
        f"g (float16[{rows}, {k}] x) => (float16[{rows}, {columns}] y) {{ y = MatMul(x, w) }}", w=w
    )
    call = on_hopper(model, rf"__cluster_dims__\({splits},")
    np.testing.assert_array_equal(call(x), product(x, w))


def test_no_workgroup_of_a_ragged_cluster_ends_while_another_reads_it(eyrie):
    """Rows past the end are read and never stored, so only the last barrier waits for them."""
    gpu.require_target()
    model = with_constants(
        "g (float[1568, 4608] x) => (float[1568, 512] y) { y = MatMul(x, w) }",
        w=small(4608, 512, dtype=np.float32),
    )
    call = f"--module={eyrie.compile(model, *HOPPER)}", "--device=cuda", "--input=1568x4608xf32=1"
    assert "BM_main" in eyrie("benchmark", *call, "--benchmark_min_time=1s").stdout


def test_f64_is_multiplied_on_tensor_cores(on_hopper):
    a, b = gpu.normal((300, 203), np.float64), gpu.normal((203, 141), np.float64)
    model = with_constants(
        "g (double[300, 203] a, double[203, 141] b) => (double[300, 141] y) { y = MatMul(a, b) }"
    )
    assert_close(on_hopper(model, r"ey_mma_f64\(", flags=[])(a, b), a @ b, 1e-14)


@pytest.mark.parametrize("hidden", [-np.inf, -1e9])
def test_producers_follow_each_range_of_keys(on_hopper, hidden):
    model = attention.banded_model(hidden, False, head=128)
    call = on_hopper(model, PRODUCERS)
    inputs = [gpu.normal((2, 4, 2300, 128), seed=seed) / 2 for seed in range(3)] + [np.array(3)]
    # The queries, keys, probabilities and values are each rounded to 11 bits.
    assert_close(call(*inputs), run_onnxruntime(model, inputs)[0], 16 * 2**-11)
