"""The WebGPU target and driver, through wgpu-native on whatever device there is: lavapipe in CI."""

import functools
import json
import os
import random

import numpy as np
import onnx
import pytest

from conformance import onnx_cases
from programs.compare import explain, find_faults
from programs.recipes import Recipe
from support import networks
from support.command import BUILD, run_program
from support.models import DOUBLE, onnx_text
from support.onnx_checks import Given, floats, integers, one_node
from support.webgpu import DEVICE, check

PROFILING = [
    "--device_profiling_mode=dispatch-events,executable-metadata",
    "--device_profiling_output=run.profile",
]


@pytest.mark.parametrize(
    "suite", ["semaphore_conformance", "queue_conformance", "host_call_conformance", "collective"]
)
def test_the_driver_keeps_its_rules(suite):
    run_program(BUILD / f"tests/{suite}_test", env=os.environ | {"EYRIE_TEST_DEVICE": "webgpu"})


@pytest.mark.parametrize(
    "network", ["mobilenet_v2", "minilm", "llama_in_f32", "four_bit_llama", "image_generator"]
)
def test_a_network_matches_onnxruntime(eyrie, network):
    check(eyrie, *getattr(networks, network)())


@pytest.mark.parametrize(
    "case", random.Random(4).sample(onnx_cases.find_cases(), 16), ids=lambda case: case.name
)
def test_an_onnx_node_test_passes_or_fails_for_a_known_reason(case):
    outcome = onnx_cases.run_case(case, ["--target=webgpu"], [DEVICE])
    assert not outcome.failure or outcome.reason, outcome.failure


def test_random_programs_agree_with_the_interpreter():
    find = functools.partial(find_faults, target="webgpu")
    for recipe, fault in find(map(Recipe.of, range(4000, 4012))).items():
        assert not fault, explain(recipe, find)


# ---- What WGSL lacks ----


def assert_as_interpreted(eyrie, model, inputs, count=1, rtol=0):
    actual, expected = (
        eyrie.run(eyrie.compile(model, f"--target={target}"), inputs, *flags, output_count=count)
        for target, flags in (("webgpu", [DEVICE]), ("vmvx", []))
    )
    for position, (result, wanted) in enumerate(zip(actual, expected, strict=True)):
        if rtol:
            np.testing.assert_allclose(result, wanted, rtol, err_msg=f"result {position}")
        else:
            np.testing.assert_array_equal(result, wanted, f"result {position}", strict=True)


def elementwise(kind, steps):
    """A function of %x and %y with a result for each step, which is its type and its operation."""
    types = ", ".join(f"tensor<?x{result}>" for result, _ in steps)
    lines = []
    for number, (result, operation) in enumerate(steps):
        operands = ", ".join([f"tensor<?x{kind}>"] * operation.count("%"))
        lines.append(f"%{number} = {operation} : ({operands}) -> tensor<?x{result}>")
    names = ", ".join(f"%{number}" for number in range(len(steps)))
    return f"""func.func @main(%x: tensor<?x{kind}>, %y: tensor<?x{kind}>) -> ({types}) {{
        {" ".join(lines)}  return {names} : {types} }}"""


@pytest.mark.parametrize(("kind", "dtype"), [("i64", np.int64), ("ui64", np.uint64)])
def test_integers_keep_all_64_bits(eyrie, kind, dtype):
    edges = [0, 1, 5, 31, 32, 33, 63, 64, 2**31, 2**32 - 1, 2**32, 2**53 + 2**29 + 1, 2**63 - 1]
    values = np.array(edges + np.random.default_rng(0).integers(2**62, size=9).tolist(), np.uint64)
    x, y = (side.ravel() for side in np.meshgrid(*[np.append(values, ~values).view(dtype)] * 2))
    binary = "add subtract multiply divide remainder minimum maximum shift_left".split()
    binary += ["shift_right_logical", "shift_right_arithmetic"]
    steps = [(kind, f"stablehlo.{name} %x, %y") for name in binary]
    steps += [(kind, f"stablehlo.{name} %x") for name in ("popcnt", "count_leading_zeros")]
    steps += [
        ("i1", "stablehlo.compare LT, %x, %y"),
        *((to, "stablehlo.convert %x") for to in ("f32", "f64")),
    ]
    assert_as_interpreted(eyrie, elementwise(kind, steps), [x, y], len(steps))


def doubles():
    """The edges of the type, and random bits: as they are, and scaled to lie close together."""
    edges = [0, 5e-324, 2.2e-308, 1e-45, 0.1, 0.5, 1, 1 + 2**-52, 2.5, 3, 2**52 - 0.5, 1.7e308]
    numbers = np.random.default_rng(0)
    bits = numbers.integers(2**63, size=20).view(np.float64)
    values = np.concatenate([edges, [np.inf, np.nan], bits, numbers.random(30) * 9])
    return [side.ravel() for side in np.meshgrid(*[np.append(values, -values)] * 2)]


def test_f64_arithmetic_is_exact(eyrie):
    binary = "add subtract multiply divide remainder minimum maximum".split()
    steps = [("f64", f"stablehlo.{name} %x, %y") for name in binary]
    steps += [
        ("f64", f"stablehlo.{name} %x") for name in "sqrt floor ceil round_nearest_even".split()
    ]
    steps += [("i1", f"stablehlo.compare {name}, %x, %y") for name in ("LT", "LE", "EQ")]
    steps += [(kind, "stablehlo.convert %x") for kind in ("f32", "f16", "i64", "ui64", "i8")]
    assert_as_interpreted(eyrie, elementwise("f64", steps), doubles(), len(steps))


def test_f64_functions_are_close(eyrie):
    edges = [1e-310, 1e-9, 709, -700, 1e22, 1e300, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-20, 20, 201), np.linspace(-1, 1, 41), edges])
    y = np.resize([2, -1.5, 0.37, 3, 0, np.inf], x.shape)
    calls = ("sine %x", "tan %x", "power %x, %y", "atan2 %x, %y")
    model = elementwise("f64", [("f64", f"stablehlo.{call}") for call in calls])
    assert_as_interpreted(eyrie, model, [x, y], len(calls), rtol=1e-13)


def test_the_gamma_function(eyrie):
    x = np.concatenate([np.linspace(-9.3, 30, 60), [0, 1, 2, -3, 1e-6, 99, np.nan]])
    tensor = f"tensor<{x.size}xf64>"
    model = f"""func.func @main(%x: {tensor}) -> {tensor} {{
        %y = chlo.lgamma %x : {tensor} -> {tensor}  return %y : {tensor} }}"""
    assert_as_interpreted(eyrie, model, [x], rtol=1e-13)


def test_floats_saturate_to_each_integer_type(eyrie):
    sizes = [0, 0.9, 127.5, 255.5, 2**31, 2**32, 2**40 + 2**20, 2**63, 2**64, np.inf, np.nan]
    x = np.array(sizes + [-size for size in sizes], np.float32)
    steps = [
        (f"{sign}i{bits}", "stablehlo.convert %x") for sign in ("", "u") for bits in (8, 32, 64)
    ]
    assert_as_interpreted(eyrie, elementwise("f32", steps), [x, x], len(steps))


@pytest.mark.parametrize("name", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_narrow_floats_round_to_nearest_even(eyrie, name):
    model = onnx_text(
        f"g (float[n] x) => (float[n] y) {{ h = Cast<to = {name}>(x)  y = Cast<to = 1>(h) }}"
    )
    x = np.arange(0x30000000, 0x48000000, 0x7000, np.uint32).view(np.float32)
    assert_as_interpreted(eyrie, model, [np.concatenate([x, -x, [np.inf, np.nan]], dtype="f")])


def test_functions_keep_their_meaning_at_the_edges(eyrie):
    names = "Exp Log Tanh Erf Sqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh".split()
    ports = ", ".join(f"float[n] {name}_y" for name in names)
    body = "  ".join(f"{name}_y = {name}(x)" for name in names)
    edges = [0, 1, -1, 1e-5, 4000.5, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-12, 12, 997), edges], dtype=np.float32)
    model = onnx_text(f"g (float[n] x) => ({ports}) {{ {body} }}")
    assert_as_interpreted(eyrie, model, [x], len(names), rtol=1e-5)


def test_quotients_are_rounded_as_on_a_cpu(eyrie):
    values = [*range(-60, 61), *floats(60), -0.0, 1e15, 1e-15, np.inf, -np.inf, np.nan]
    x, y = (side.astype(np.float32) for side in np.meshgrid(values, values))
    assert_as_interpreted(eyrie, *one_node("Div", Given(x), Given(y)))


def test_sums_are_not_regrouped(eyrie):
    model = onnx_text("""g (float[n] x, float[n] big) => (float[n] y0, float[n] y1) {
        sum = Add(x, big)  y0 = Sub(sum, big)  y1 = Sub(x, x) }""")
    x = np.float32([0.3, 1.7, np.inf, np.nan])
    assert_as_interpreted(eyrie, model, [x, np.full_like(x, 2**23)], 2)


# ---- WebGPU's limits ----


def test_a_kernel_may_have_more_tensors_than_there_are_bindings(eyrie):
    check(eyrie, *one_node("Sum", *(Given(floats(3, 5, seed=seed)) for seed in range(20))))
    check(eyrie, *one_node("Concat", *[Given(floats(size) > 0) for size in range(1, 12)], axis=0))


def test_a_tensor_may_be_larger_than_a_binding(eyrie):
    """It is read, written, and updated in place, on both sides of the 128 MiB where it is split."""
    model = onnx_text("""g (int32[n, 4096] x, int64[4] rows, int64[2, 1] at) => (int32[4, 4096] y) {
        rest = Constant<value_ints = [1, 2]>()  some = Gather(x, rest)
        changed = ScatterND(x, at, some)  y = Gather(changed, rows) }""")
    x = np.arange(8200 * 4096, dtype=np.int32).reshape(-1, 4096)
    check(eyrie, model, [x, np.array([8190, 8191, 8192, 8199]), np.array([[8191], [8199]])])


def test_a_grid_may_be_longer_than_65535(eyrie):
    x = integers(0, 4, 65536 * 256 + 3).astype(np.uint8)
    model = onnx_text("""g (uint8[n] x) => (uint8[n] y) {
        four_bits = Cast<to = 21>(x)  y = Cast<to = 2>(four_bits) }""")
    (y,) = eyrie.run(eyrie.compile(model, "--target=webgpu", "--no-optimize"), [x], DEVICE)
    np.testing.assert_array_equal(y, x)


def test_a_loop_may_be_longer_than_lavapipe_allows(eyrie):
    updates = [Given(integers(low, 7, 100_000)) for low in (0, -9)]
    check(eyrie, *one_node("ScatterElements", Given(integers(-9, 9, 7)), *updates, reduction="add"))
    model, _ = one_node("CumSum", Given(np.ones(1, np.int32), 0), np.int64(0))
    check(eyrie, model, *([np.ones(n, np.int32)] for n in (5, 65536)))


SOFTMAX_OF_PRODUCT = """g (float[{m}, {k}] x, float[{k}, {n}] w) => (float[{m}, {n}] y) {{
    product = MatMul(x, w)  y = Softmax(product) }}"""


def test_a_kernel_with_barriers_resumes_anywhere(eyrie):
    model = onnx_text(SOFTMAX_OF_PRODUCT.format(m="m", k="k", n="n"))
    check(eyrie, model, [floats(9, 70), floats(70, 300)], device=f"{DEVICE}&slice=1")


def test_subgroups_are_used_where_the_device_has_them(eyrie, tmp_path):
    model = onnx_text(SOFTMAX_OF_PRODUCT.format(m=9, k=70, n=300))
    flags = ["--webgpu-subgroup-size=4", f"--iree-hal-dump-executable-sources-to={tmp_path}"]
    module = check(eyrie, model, inputs := [floats(9, 70), floats(70, 300)], flags=flags)
    assert any("subgroupShuffleXor" in path.read_text() for path in tmp_path.glob("*subgroups*"))
    eyrie.run(module, inputs, DEVICE, *PROFILING)
    assert "subgroups-4" in eyrie("profile", "cat", "run.profile").stdout


# ---- The driver ----


def test_a_failed_allocation_is_a_status(eyrie):
    model = onnx_text("g (int64[1] shape) => (float[n] y) { y = ConstantOfShape(shape) }")
    module = eyrie.compile(model, "--target=webgpu")
    error = eyrie.error("run", f"--module={module}", DEVICE, f"--input=1xi64={2**39}")
    assert "RESOURCE_EXHAUSTED" in error


def test_a_bad_option_and_a_missing_library_are_explained(eyrie):
    call = ["run", f"--module={eyrie.compile(DOUBLE, '--target=webgpu')}", "--input=2xf32"]
    assert "'slice=-1' is no option" in eyrie.error(*call, "--device=webgpu?slice=-1")
    environment = os.environ | {"EYRIE_WEBGPU_LIBRARY": "absent.so"}
    assert "comes from EYRIE_WEBGPU_LIBRARY" in eyrie.error(*call, DEVICE, env=environment)


def test_dispatches_are_timed(eyrie):
    module = eyrie.compile(DOUBLE, "--iree-hal-target-device=webgpu")
    eyrie("run", f"--module={module}", DEVICE, "--input=9xf32", *PROFILING)
    report = eyrie("profile", "dispatch", "run.profile", "--format=jsonl").stdout
    (row,) = (row for row in map(json.loads, report.splitlines()) if "avg_ns" in row)
    assert row["key"] == "elementwise_D" and row["avg_ns"] > 0


def test_a_tile_too_large_for_shared_memory_is_stored_in_bands(eyrie):
    model = onnx_text(
        "g (float[300,130] x, float[130,2100] w) => (float[300,2100] y) { y = MatMul(x, w) }"
    )
    x, w = integers(-3, 4, 300, 130, dtype=np.float32), integers(-3, 4, 130, 2100, dtype=np.float32)
    [y] = eyrie.run(eyrie.compile(model, "--target=webgpu"), [x, w], DEVICE)
    np.testing.assert_array_equal(y, x @ w)
