"""The Vulkan target and driver, on whatever device there is: Mesa's lavapipe in CI."""

import os

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.command import BUILD, run_program
from support.models import DOUBLE, onnx_text
from support.onnx_checks import Given, floats, integers, one_node
from support.random_graphs import generate
from support.reference import assert_close
from support.vulkan import DEVICE, check

SEEDS = range(*map(int, os.environ.get("EYRIE_SEEDS", "5000:5024").split(":")))


pytestmark = pytest.mark.usefixtures("validated_device")


@pytest.mark.parametrize("suite", ["queue_conformance", "host_call_conformance", "collective"])
def test_the_driver_keeps_its_rules_under_validation(suite):
    run_program(BUILD / f"tests/{suite}_test", env=os.environ | {"EYRIE_TEST_DEVICE": "vulkan"})


@pytest.mark.sampled(4)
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


def on_vulkan_and_the_interpreter(eyrie, model, inputs, count):
    return (
        eyrie.run(eyrie.compile(model, "--target=vulkan"), inputs, DEVICE, output_count=count),
        eyrie.run(eyrie.compile(model, "--target=vmvx"), inputs, output_count=count),
    )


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
    actual, expected = on_vulkan_and_the_interpreter(eyrie, model, [x], len(names))
    for name, result, wanted in zip(names, actual, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, err_msg=name)


def test_quotients_are_rounded_as_on_a_cpu(eyrie):
    values = [*range(-60, 61), *floats(60), -0.0, 1e15, 1e-15, np.inf, -np.inf, np.nan]
    x, y = (side.astype(np.float32) for side in np.meshgrid(values, values))
    model, inputs = one_node("Div", Given(x), Given(y))
    (actual,), (expected,) = on_vulkan_and_the_interpreter(eyrie, model, inputs, 1)
    np.testing.assert_array_equal(actual, expected)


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


LONG_LOOPS = {
    "scan": lambda: one_node("CumSum", Given(integers(-9, 9, 2, 150_000)), np.int64(1)),
    "scatter": lambda: one_node(
        "ScatterElements",
        Given(integers(-9, 9, 7)),
        Given(integers(0, 7, 100_000)),
        Given(integers(-9, 9, 100_000)),
        reduction="add",
    ),
}


@pytest.mark.parametrize("name", LONG_LOOPS)
def test_a_loop_may_be_longer_than_lavapipe_allows(eyrie, name):
    check(eyrie, *LONG_LOOPS[name]())


def test_an_unknown_size_decides_whether_a_loop_is_sliced(eyrie):
    model, _ = one_node("CumSum", Given(np.ones(1, np.int32), 0), np.int64(0))
    check(eyrie, model, *([np.ones(n, np.int32)] for n in (5, 32768, 65536)))


def test_a_kernel_with_barriers_resumes_anywhere(eyrie):
    model = onnx_text("""g (float[m, k] x, float[k, n] w) => (float[m, n] y) {
        product = MatMul(x, w)  y = Softmax(product) }""")
    inputs = [floats(9, 70), floats(70, 300)]
    check(eyrie, onnx.parser.parse_model(model), inputs, device=f"{DEVICE}?slice=1")


def test_fragments_cannot_be_had_without_matrices(eyrie):
    call = f"--module={eyrie.compile(DOUBLE, '--target=vulkan')}", "--input=2xf32"
    assert "no matrices with fragments" in eyrie.error(
        "run", *call, f"{DEVICE}?matrices=0&fragments=1"
    )


def test_a_bad_option_is_refused(eyrie):
    module = eyrie.compile(DOUBLE, "--target=vulkan")
    error = eyrie.error("run", f"--module={module}", f"{DEVICE}?slice=-1", "--input=2xf32")
    assert "'slice=-1' is no option" in error


F64_FUNCTIONS = {
    **{name: f"math.{name} %x" for name in "exp expm1 log log1p cbrt sin cos tan erf erfc".split()},
    **{
        name: f"math.{name} %x"
        for name in "asin acos atan sinh cosh tanh asinh acosh atanh".split()
    },
    **{name: f"math.{name} %x, %y" for name in ("powf", "atan2")},
}


def test_f64_functions_are_within_a_few_units_in_the_last_place(eyrie):
    edges = [0, -0.0, 1, -1, 1e-310, 1e-9, 709.9, -740, 1e22, 1e300, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-27, 27, 1001), np.linspace(-1.1, 1.1, 301), edges])
    y = np.resize([2, -1.5, 0.37, 3, -7, 0, np.inf], x.shape)
    tensor = f"tensor<{x.size}xf64>"
    types = ", ".join([tensor] * len(F64_FUNCTIONS))
    body = "\n".join(f"%{name} = {call} : {tensor}" for name, call in F64_FUNCTIONS.items())
    model = f"""func.func @main(%x: {tensor}, %y: {tensor}) -> ({types}) {{
        {body}
        return {", ".join(f"%{name}" for name in F64_FUNCTIONS)} : {types} }}"""
    actual, expected = on_vulkan_and_the_interpreter(eyrie, model, [x, y], len(F64_FUNCTIONS))
    for name, result, wanted in zip(F64_FUNCTIONS, actual, expected, strict=True):
        # Subtracting erf from 1 costs erfc a few bits.
        units = 16 if name == "erfc" else 4
        np.testing.assert_allclose(result, wanted, rtol=units * 2**-52, atol=1e-307, err_msg=name)


def test_the_gamma_function(eyrie):
    x = np.concatenate([np.linspace(-9.3, 30, 300), [0, 1, 2, -3, 1e-6, np.nan]])
    tensor = f"tensor<{x.size}xf64>"
    model = f"""func.func @main(%x: {tensor}) -> {tensor} {{
        %y = chlo.lgamma %x : {tensor} -> {tensor}
        return %y : {tensor} }}"""
    (actual,), (expected,) = on_vulkan_and_the_interpreter(eyrie, model, [x], 1)
    # An error in the logarithm is a relative one in the function.
    rounding = 32 * 2**-52
    np.testing.assert_allclose(actual, expected, rtol=rounding, atol=rounding)


def test_dispatches_are_timed(eyrie):
    module = eyrie.compile(DOUBLE, "--target=vulkan")
    process = eyrie(
        "run", f"--module={module}", DEVICE, "--input=9xf32", "--print_device_statistics"
    )
    assert "elementwise_D" in process.stdout + process.stderr


def test_a_run_is_captured_for_renderdoc(eyrie, monkeypatch):
    monkeypatch.setenv("ENABLE_VULKAN_RENDERDOC_CAPTURE", "0")  # keeps a real one out
    module = eyrie.compile(DOUBLE, "--target=vulkan", "--target=vmvx")
    call = "run", f"--module={module}", "--input=9xf32", "--device_capture_tool=renderdoc"
    assert "no device of this run has the capture tool" in eyrie.error(*call)
    assert "RenderDoc 1.23 or later is not installed" in eyrie.error(*call, DEVICE)

    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/stand_ins/librenderdoc.so"))
    eyrie(*call, DEVICE, "--device_capture_file=run.rdc", "--device_capture_label=first")
    eyrie(*call, DEVICE)
    captures = {path.name: path.read_text() for path in eyrie.folder.glob("*.rdc")}
    assert captures == {"run.rdc": "first", "eyrie.rdc": ""}
    assert "could not write" in eyrie.error(*call, DEVICE, "--device_capture_file=missing/run.rdc")
