"""Products of f16 values on cooperative matrices, and the portable code that stands behind them.

Debian 12's glslang and lavapipe have no such matrices. With newer ones on PATH and in
VK_DRIVER_FILES, and validation layers as new in VK_LAYER_PATH, or with a real GPU, every test runs.
The variant with fragments is always compiled, and runs only on NVIDIA's.
"""

import re

import numpy as np
import pytest
from onnx import helper

from support import attention
from support.command import require, run_program
from support.gpu import model_of, normal, quantised_matmul
from support.models import DOUBLE
from support.reference import assert_close, run_onnxruntime
from support.targets import require_target

pytestmark = pytest.mark.usefixtures("validated_device")
WITH_MATRICES = "--device=vulkan?matrices=1"
WITH_EACH_VARIANT = [WITH_MATRICES, f"{WITH_MATRICES}&fragments=0"]
PORTABLE = ["--device=vulkan?matrices=0"]
# An f16 result is off by up to 2^-11 of itself, and rounding the weights adds as much again.
TOLERANCE = 2e-3


@pytest.fixture(scope="module")
def what_is_missing(shared_eyrie):
    require_target("vulkan")
    version = re.search(r"(\d+)\.\d+\.\d+", run_program("glslangValidator", "--version"))
    if int(version[1]) < 13:
        return "glslang is too old for cooperative matrices"
    call = f"--module={shared_eyrie.compile(DOUBLE, '--target=vulkan')}", "--input=1xf32"
    refusal = shared_eyrie("run", *call, WITH_MATRICES, code=None).stderr
    return "the device has no cooperative matrices" if "no cooperative" in refusal else None


@pytest.fixture
def compile_with_matrices(eyrie, tmp_path, what_is_missing):
    if what_is_missing:
        pytest.skip(what_is_missing)

    def compile_model(model, *flags, fragments_call=None):
        """The variant with matrices must multiply tiles, or that with fragments make this call."""
        dumps = (f"--iree-hal-dump-executable-{kind}-to=." for kind in ("sources", "intermediates"))
        module = eyrie.compile(model, "--target=vulkan", *dumps, *flags)
        variant = "fragments" if fragments_call else "matrices"
        call = fragments_call or "  ey_multiply_tiles(v"
        assert any(
            call in shader.read_text() for shader in tmp_path.glob(f"vulkan_{variant}_*.comp")
        )
        for shader in tmp_path.glob("vulkan_[fm]*.comp"):
            binary = shader.with_suffix(".spv")
            run_program(require("spirv-val"), "--target-env", "vulkan1.2", binary)
        return module

    return compile_model


def check(eyrie, module, inputs, exact, devices=WITH_EACH_VARIANT, tolerance=TOLERANCE):
    for device in devices:
        (actual,) = eyrie.run(module, inputs, device)
        assert_close(actual, exact.astype(actual.dtype), tolerance)


# These reach each shape of tile, with ragged edges.
@pytest.mark.parametrize(
    "sizes",
    [
        (13, 300, 70),
        (49, 1100, 500),
        (200, 800, 250),
        (130, 520, 760),
        (50, 136, 4100),
        (130, 72, 2760),
        (780, 150, 200),
        (1030, 40, 1928),
    ],
    ids=str,
)
def test_matmul_with_bias_and_relu(eyrie, compile_with_matrices, sizes):
    rows, k, columns = sizes
    x, w, b = (normal(shape, np.float16) for shape in ((rows, k), (k, columns), (columns,)))
    nodes = [helper.make_node("Gemm", "xwb", ["sum"]), helper.make_node("Relu", ["sum"], ["y"])]
    module = compile_with_matrices(model_of(nodes, {"x": x}, {"w": w, "b": b}, np.float16))
    check(eyrie, module, [x], np.maximum(x.astype(np.float64) @ w.astype(np.float64) + b, 0))


@pytest.mark.parametrize(
    "case",
    [
        ("nbits", 16, 512, 96, 128, False),
        ("nbits", 33, 200, 75, 16, True),
        ("int4", 9, 256, 64, 32, True),
        ("int8", 20, 192, 130, 64, True),
        ("nbits", 1030, 64, 1928, 32, False),
    ],
    ids=str,
)
def test_quantised_weights(eyrie, compile_with_matrices, case):
    model, x, exact = quantised_matmul(case[0], np.float16, *case[1:])
    check(eyrie, compile_with_matrices(model), [x], exact)


def test_one_module_serves_any_number_of_rows_and_any_device(eyrie, compile_with_matrices):
    model, x, exact = quantised_matmul("nbits", np.float16, 70, 256, 80, 32, True, is_dynamic=True)
    module = compile_with_matrices(model)
    for rows in (1, 5, 70):
        check(eyrie, module, [x[:rows]], exact[:rows])
    check(eyrie, module, [x], exact, PORTABLE)


def test_a_batch_of_two_inputs_with_an_unknown_k(eyrie, compile_with_matrices):
    inputs = {"a": normal((3, 20, 150), np.float16), "b": normal((3, 150, 40), np.float16)}
    nodes = [helper.make_node("MatMul", "ab", ["y"])]
    module = compile_with_matrices(model_of(nodes, inputs, {}, np.float16, {"a": 2, "b": 1}))
    for k in (0, 150):
        a, b = inputs["a"][..., :k], inputs["b"][:, :k]
        check(eyrie, module, [a, b], a.astype(np.float64) @ b.astype(np.float64))


@pytest.mark.parametrize("equation", ["mk,kn->mn", "km,nk->mn"])
def test_operands_whose_rows_are_neighbours(eyrie, compile_with_matrices, equation):
    sizes = {"m": 520, "k": 75, "n": 648}
    labels = equation.split("->")[0].split(",")
    a, b = (normal([sizes[label] for label in own], np.float16) for own in labels)
    nodes = [helper.make_node("Einsum", "ab", ["y"], equation=equation)]
    module = compile_with_matrices(model_of(nodes, {"a": a, "b": b}, {}, np.float16))
    check(eyrie, module, [a, b], np.einsum(equation, a.astype(np.float64), b.astype(np.float64)))


def test_an_f32_convolution_may_run_in_f16(eyrie, compile_with_matrices):
    x, w = normal((1, 8, 9, 9)), normal((24, 8, 3, 3))
    nodes = [helper.make_node("Conv", "xw", ["y"], pads=[1] * 4)]
    model = model_of(nodes, {"x": x}, {"w": w}, np.float32)
    padded = np.pad(x[0], [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    exact = np.einsum("chwij,ocij->ohw", windows, w)[None]
    check(eyrie, compile_with_matrices(model, "--precision=f16"), [x], exact)


@pytest.mark.parametrize("rows", [1, 7, 16])
def test_fragments_stream_quantised_weights(eyrie, compile_with_matrices, rows):
    model, x, exact = quantised_matmul("nbits", np.float16, rows, 2176, 200, 128, True)
    check(eyrie, compile_with_matrices(model, fragments_call="  ey_mma(v"), [x], exact)


@pytest.mark.parametrize(
    "sizes", [(128, 128, 64, 64), (33, 70, 40, 24), (1030, 1030, 128, 128)], ids=str
)
def test_fragments_run_attention(eyrie, compile_with_matrices, sizes):
    model = attention.model_of("one operator", *sizes[2:], *sizes[:2])
    module = compile_with_matrices(model, "--precision=f16", fragments_call="(ey_load_matrices(v")
    inputs = attention.inputs_of(*sizes)
    exact = run_onnxruntime(model, inputs)[0]
    check(eyrie, module, inputs, exact, tolerance=attention.HALF_TOLERANCE)


@pytest.mark.parametrize("rows", [4, 5, 16])
def test_the_variants_share_one_copy_of_the_weights(eyrie, compile_with_matrices, rows):
    x, w = normal((rows, 2048), np.float16), normal((2048, 2048), np.float16)
    model = model_of([helper.make_node("MatMul", "xw", ["y"])], {"x": x}, {"w": w}, np.float16)
    module = compile_with_matrices(model, fragments_call="  ey_mma(v")
    assert module.stat().st_size < 2 * w.nbytes
    check(eyrie, module, [x], x.astype(np.float64) @ w.astype(np.float64))


def test_only_an_old_glslang_is_warned_of(eyrie, what_is_missing):
    model, _, _ = quantised_matmul("nbits", np.float16, 2, 64, 16, 32, False)
    warnings = eyrie("compile", eyrie.source(model), "-o", "model.eyr", "--target=vulkan").stderr
    assert warnings.count("need glslang 13") == ("glslang" in (what_is_missing or ""))


def test_f16_products_run_without_matrices(eyrie):
    model, x, exact = quantised_matmul("nbits", np.float16, 2, 64, 16, 32, False)
    check(eyrie, eyrie.compile(model, "--target=vulkan"), [x], exact, PORTABLE)
