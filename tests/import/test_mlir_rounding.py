"""The rounding modes of `arith` and `math.fma`, against exact arithmetic on fractions."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from support.models import onnx_text
from support.targets import device_of, require_target

MODES = ["to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"]
TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8E5M2": ml_dtypes.float8_e5m2,
}
ARITHMETIC = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": operator.truediv,
}


def rounded(exact, name, mode):
    """A fraction, rounded to the type as IEEE 754 says."""
    info, size = ml_dtypes.finfo(TYPES[name]), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    outward = "downward" if exact < 0 else "upward"
    choose = {
        "to_nearest_even": round,
        "to_nearest_away": lambda steps: math.floor(steps + Fraction(1, 2)),
        outward: math.ceil,
    }.get(mode, math.floor)
    size = choose(size / unit) * unit
    if size > Fraction(float(info.max)):
        size = info.max if choose is math.floor else math.inf
    return -float(size) if exact < 0 else float(size)


def samples(name, count, seed):
    """Numbers from the type's whole range, then as many near 1, all finite and nonzero."""
    random, info = np.random.default_rng(seed), ml_dtypes.finfo(TYPES[name])
    anywhere = random.integers(info.minexp - info.nmant, info.maxexp, count)
    exponents = np.concatenate([anywhere, random.integers(-3, 3, count)])
    signs = random.choice([-1, 1], 2 * count)
    return np.ldexp(signs * random.uniform(1, 1.75, 2 * count), exponents).astype(TYPES[name])


def flushes_subnormals(eyrie, target):
    """Vulkan lets a device take subnormal f32 values as zero, and NVIDIA's do."""
    if target != "vulkan":
        return False
    require_target(target)
    model = onnx_text("g (float[1] x) => (float[1] y) { y = Add(x, x) }")
    module = eyrie.compile(model, "--target=vulkan")
    return not eyrie.run(module, [np.float32([2**-140])], "--device=vulkan")[0][0]


def comparable(flushes, *arrays):
    """The positions at which the device flushes none of the arrays."""
    least = np.finfo(np.float32).smallest_normal if flushes else 0
    sizes = np.abs(np.float64(arrays))
    return ~((sizes > 0) & (sizes < least)).any(axis=0)


def in_each_mode(eyrie, target, body, inputs):
    """Runs `body`, which gives %y from the arguments %x0, %x1 and so on, for each MODE."""
    require_target(target)
    tensor = f"tensor<{len(inputs[0])}xf{inputs[0].itemsize * 8}>"
    arguments = ", ".join(f"%x{i}: {tensor}" for i in range(len(inputs)))
    lines = [body.replace("MODE", mode).replace("%y", f"%{mode}") for mode in MODES]
    results, types = ", ".join(f"%{mode}" for mode in MODES), ", ".join([tensor] * len(MODES))
    text = f"""func.func @main({arguments}) -> ({types}) {{
      {" ".join(lines).replace("TENSOR", tensor)}
      return {results} : {types}
    }}"""
    module = eyrie.compile(text, f"--target={target}")
    device = f"--device={device_of(target)}"
    return zip(MODES, eyrie.run(module, inputs, device, output_count=len(MODES)), strict=True)


def assert_same(actual, expected, mode):
    """Zeros must have the same sign too."""
    expected = np.array(expected, actual.dtype)
    np.testing.assert_array_equal(actual, expected, mode)
    np.testing.assert_array_equal(
        np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]), mode
    )


@pytest.mark.sampled(3, "vulkan")
@pytest.mark.parametrize("target", ["cpu", "vmvx", "vulkan"])
@pytest.mark.parametrize(
    ("wide", "narrow"),
    [("f32", "f16"), ("f32", "bf16"), ("f32", "f8E5M2"), ("f64", "f32"), ("f64", "f16")],
)
def test_truncation(eyrie, target, wide, narrow):
    info, exact = ml_dtypes.finfo(TYPES[narrow]), samples(narrow, 40, 0).astype(TYPES[wide])
    ties = [1 + float(info.eps) / 2, -1 - float(info.eps) * 1.5, float(info.smallest_subnormal) / 2]
    too_large = float(info.max) * (1 + float(info.eps) / 3)
    finite = np.concatenate(
        [exact, exact * 0.9371, ties, [too_large, -too_large], samples(wide, 40, 1)],
        dtype=TYPES[wide],
    )
    special = [0.0, -0.0, math.inf, -math.inf, math.nan]
    x = np.concatenate([finite, special], dtype=TYPES[wide])
    body = f"""%y_narrow = arith.truncf %x0 MODE : TENSOR to tensor<{len(x)}x{narrow}>
               %y = arith.extf %y_narrow : tensor<{len(x)}x{narrow}> to TENSOR"""
    flushes = narrow == "f32" and flushes_subnormals(eyrie, target)
    for mode, y in in_each_mode(eyrie, target, body, [x]):
        expected = np.array([rounded(Fraction(v), narrow, mode) for v in finite.tolist()] + special)
        kept = comparable(flushes, x, expected)
        assert_same(y[kept], expected[kept], mode)


@pytest.mark.sampled(5, "vulkan")
@pytest.mark.parametrize("target", ["cpu", "vmvx", "vulkan"])
@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
@pytest.mark.parametrize("operation", ARITHMETIC)
def test_arithmetic(eyrie, target, name, operation):
    info = np.finfo(TYPES[name])
    edges = [
        (1, info.eps / 2),
        (1 + info.eps * 2, 1.25),
        (info.smallest_subnormal, 2),
        (info.max, -info.max / 2),
    ]
    x, y = (
        np.concatenate(
            [samples(name, 100, side), [pair[side] for pair in edges]], dtype=TYPES[name]
        )
        for side in (0, 1)
    )
    exact = [
        ARITHMETIC[operation](Fraction(a), Fraction(b))
        for a, b in zip(x.tolist(), y.tolist(), strict=True)
    ]
    body = f"%y = {operation} %x0, %x1 MODE : TENSOR"
    flushes = name == "f32" and flushes_subnormals(eyrie, target)
    for mode, z in in_each_mode(eyrie, target, body, [x, y]):
        expected = np.array([rounded(value, name, mode) for value in exact])
        kept = comparable(flushes, x, y, expected)
        np.testing.assert_array_equal(z[kept], expected[kept], mode)


@pytest.mark.parametrize("target", ["cpu", "vmvx"])
def test_terms_that_cancel_give_minus_zero_only_downward(eyrie, target):
    x = np.float64([1, 0, math.inf])
    for mode, z in in_each_mode(
        eyrie, target, "%y = arith.subf %x0, %x1 MODE : TENSOR", [x, np.float64([1, 0, 1])]
    ):
        zero = -0.0 if mode == "downward" else 0.0
        assert_same(z, [zero, zero, math.inf], mode)


@pytest.mark.parametrize("target", ["cpu", "vmvx", "vulkan"])
def test_a_fused_multiply_add_rounds_once(eyrie, target):
    just_past_a_tie = np.float32([1 + 2**-12, 1 + 2**-12, 2**-80])
    inputs = [np.append(samples("f32", 100, i), just_past_a_tie[i]) for i in range(3)]
    exact = [Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in np.transpose(inputs).tolist()]
    kept = comparable(flushes_subnormals(eyrie, target), *inputs, list(map(float, exact)))
    for mode, z in in_each_mode(eyrie, target, "%y = math.fma %x0, %x1, %x2 MODE : TENSOR", inputs):
        assert_same(z[kept], np.array([rounded(value, "f32", mode) for value in exact])[kept], mode)


def test_the_generic_form_numbers_the_modes(eyrie):
    text = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf16> {
      %y = "arith.truncf"(%x) <{roundingmode = 2 : i32}> : (tensor<2xf32>) -> tensor<2xf16>
      return %y : tensor<2xf16>
    }"""
    (y,) = eyrie.run(eyrie.compile(text, "--target=vmvx"), [np.float32([2048.5, -2049.5])])
    assert y.tolist() == [2050, -2048]
