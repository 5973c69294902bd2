"""The Vulkan target and driver, on whatever device there is: Mesa's lavapipe in CI."""

import functools
import os
import subprocess

import ml_dtypes
import numpy as np
import pytest

from bench import llama
from support.command import EYRIE, require
from support.models import DOUBLE, onnx_text
from support.onnx_checks import Given, floats, integers, one_node
from support.random_graphs import generate
from support.reference import assert_close, run_onnxruntime

DEVICE = "--device=vulkan"
SEEDS = range(*map(int, os.environ.get("EYRIE_SEEDS", "5000:5024").split(":")))


@functools.cache
def device_listing():
    command = [EYRIE, "run", "--dump_devices"]
    return subprocess.run(command, capture_output=True, text=True).stdout


@pytest.fixture(autouse=True)
def device():
    require("glslangValidator")
    if "vulkan://" not in device_listing():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Vulkan device")


def check(eyrie, model, *calls, tolerance=1e-4):
    module = eyrie.compile(model, "--target=vulkan")
    for inputs in calls:
        expected = run_onnxruntime(model, inputs)
        actual = eyrie.run(module, inputs, DEVICE, output_count=len(expected))
        for result, wanted in zip(actual, expected, strict=True):
            assert_close(result, wanted, tolerance)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph_agrees_with_onnxruntime(eyrie, seed):
    graph = generate(seed)
    model = graph.model(graph.outputs())
    check(
        eyrie,
        model,
        *([sample[port.name] for port in model.graph.input] for sample in graph.samples()),
    )


def test_a_four_bit_llama_is_valid_spirv_and_clean_under_validation(eyrie, tmp_path):
    shape = llama.Shape(layers=1, width=64, hidden=96, heads=4, cache_heads=2, vocabulary=100)
    model = llama.Builder(shape, accuracy_level=1).model()
    module = eyrie.compile(
        model, "--target=vulkan", f"--iree-hal-dump-executable-intermediates-to={tmp_path}"
    )
    shaders = list(tmp_path.glob("*.spv"))
    assert shaders
    for shader in shaders:
        subprocess.run([require("spirv-val"), "--target-env", "vulkan1.2", shader], check=True)

    require("/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")
    tokens = integers(0, 100, 1, 5)
    inputs = [tokens, np.ones_like(tokens), *[np.zeros((1, 2, 0, 16), np.float32)] * 2]
    outputs = [f"--output=@{tmp_path}/logits.npy", "--output=", "--output="]
    layers = {**os.environ, "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation"}
    process = eyrie(
        "run", f"--module={module}", DEVICE, *eyrie.input_flags(inputs), *outputs, env=layers
    )
    assert "Validation" not in process.stdout + process.stderr
    assert_close(np.load(tmp_path / "logits.npy"), run_onnxruntime(model, inputs)[0])


@pytest.mark.parametrize(("name", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_narrow_floats_round_to_nearest_even(eyrie, name, dtype):
    model = onnx_text(
        f"g (float[n] x) => (float[n] y) {{ h = Cast<to = {name}>(x)  y = Cast<to = 1>(h) }}"
    )
    x = np.arange(0x30000000, 0x48000000, 0x7000, np.uint32).view(np.float32)
    x = np.concatenate([x, -x, [np.inf, np.nan, 0]], dtype=np.float32)
    (y,) = eyrie.run(eyrie.compile(model, "--target=vulkan"), [x], DEVICE)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(y, x.astype(dtype).astype(np.float32))


def test_functions_keep_their_meaning_at_the_edges(eyrie):
    names = (
        "Exp Log Tanh Erf Sqrt Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Floor Ceil Round".split()
    )
    ports = ", ".join(f"float[n] {name}_y" for name in names)
    body = "  ".join(f"{name}_y = {name}(x)" for name in names)
    model = onnx_text(f"g (float[n] x) => ({ports}) {{ {body} }}")
    x = np.concatenate(
        [np.linspace(-12, 12, 997), [0, 1, -1, 1e-5, 1e20, np.inf, -np.inf, np.nan]],
        dtype=np.float32,
    )
    actual = eyrie.run(
        eyrie.compile(model, "--target=vulkan"), [x], DEVICE, output_count=len(names)
    )
    expected = eyrie.run(eyrie.compile(model, "--target=vmvx"), [x], output_count=len(names))
    for name, result, wanted in zip(names, actual, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, err_msg=name)


def test_one_module_serves_a_cpu_and_a_gpu(eyrie):
    module, x = eyrie.compile(DOUBLE, "--target=vulkan", "--target=cpu"), floats(1000)
    for flag in (DEVICE, "--device=local-sync"):
        assert_close(eyrie.run(module, [x], flag)[0], x + x, 0)


def test_a_bad_index_is_reported(eyrie):
    model, inputs = one_node("Gather", floats(5, 3), Given(np.array([1, 7])))
    module = eyrie.compile(model, "--target=vulkan")
    assert "OUT_OF_RANGE" in eyrie.error(
        "run", f"--module={module}", DEVICE, *eyrie.input_flags(inputs)
    )


def test_a_long_loop_is_right_or_reported(eyrie, tmp_path):
    model, inputs = one_node("CumSum", Given(np.ones(70000, np.int32)), np.int64(0))
    flags = f"--module={eyrie.compile(model, '--target=vulkan')}", *eyrie.input_flags(inputs)
    process = eyrie("run", *flags, DEVICE, f"--output=@{tmp_path}/y.npy", code=None)
    if process.returncode:
        assert "ended a long loop early" in process.stderr
    else:
        assert np.load(tmp_path / "y.npy")[-1] == 70000


def test_a_missing_function_is_refused_by_name(eyrie):
    source = eyrie.source(one_node("Exp", Given(np.ones(3)))[0])
    assert "no exp for f64" in eyrie.error("compile", source, "-o", "m.eyr", "--target=vulkan")


def test_dispatches_are_timed(eyrie):
    module = eyrie.compile(DOUBLE, "--target=vulkan")
    process = eyrie(
        "run", f"--module={module}", DEVICE, "--input=9xf32", "--print_device_statistics"
    )
    assert "elementwise_D" in process.stdout + process.stderr
