"""Magnitudes, extremes, comparisons and rounding of the types other than f32, in whole vectors."""

import numpy as np
import pytest

from hazards.cases import mlir_function, mlir_type
from support.cpus import level_flag, on_x86
from support.onnx_checks import Given

pytestmark = on_x86
for_each_level = pytest.mark.parametrize("level", ["generic", "x86-64-v3", "x86-64-v4"])


def run(eyrie, level, operations, values):
    """Applies each operation to every pair of the values, as `%x` and `%y`."""
    x, y = np.repeat(values, len(values)), np.tile(values, len(values))
    kind, mask = mlir_type(Given(x, 0)), "tensor<?xi1>"
    kinds = [mask if "compare" in text else kind for text in operations]
    lines = [
        f"%{i} = stablehlo.{text} : ({', '.join([kind] * text.count('%'))}) -> {kinds[i]}"
        for i, text in enumerate(operations)
    ]
    source = mlir_function(
        "@main", {"x": kind, "y": kind}, dict(enumerate(kinds)), "\n".join(lines)
    )
    module = eyrie.compile(source, level_flag(level))
    return x, y, eyrie.run(module, [x, y], output_count=len(lines))


@for_each_level
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint8, np.uint32, np.uint64])
def test_integers(eyrie, level, dtype):
    limits = np.iinfo(dtype)
    values = np.array([0, 1, 5, limits.max // 2, limits.max], dtype)
    operations = {
        "minimum %x, %y": np.minimum,
        "maximum %x, %y": np.maximum,
        "compare LT, %x, %y": np.less,
        "compare GE, %x, %y": np.greater_equal,
        "compare EQ, %x, %y": np.equal,
        "abs %x": lambda x, _: np.abs(x),
    }
    x, y, results = run(eyrie, level, operations, np.concatenate([values, ~values]))
    for (text, function), result in zip(operations.items(), results, strict=True):
        np.testing.assert_array_equal(result, function(x, y), text)


@for_each_level
def test_f64_keeps_nans_and_the_signs_of_zeros(eyrie, level):
    values = np.float64([0, 1e-310, 0.4, 0.5, 1.5, 2.5, 2**52 - 0.5, 1e300, np.inf, np.nan])
    operations = {
        "minimum %x, %y": lambda x, y: np.where(
            x == y, np.where(np.signbit(x), x, y), np.minimum(x, y)
        ),
        "maximum %x, %y": lambda x, y: np.where(
            x == y, np.where(np.signbit(x), y, x), np.maximum(x, y)
        ),
        "abs %x": lambda x, _: np.abs(x),
        "sqrt %x": lambda x, _: np.sqrt(x),
        "floor %x": lambda x, _: np.floor(x),
        "ceil %x": lambda x, _: np.ceil(x),
        "round_nearest_even %x": lambda x, _: np.rint(x),
    }
    x, y, results = run(eyrie, level, operations, np.concatenate([values, -values]))
    for (text, function), result in zip(operations.items(), results, strict=True):
        with np.errstate(invalid="ignore"):
            expected = function(x, y)
        np.testing.assert_array_equal(result, expected, text)
        is_zero = expected == 0
        np.testing.assert_array_equal(np.signbit(result[is_zero]), np.signbit(expected[is_zero]))


@for_each_level
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32])
def test_division_by_a_constant_truncates(eyrie, level, dtype):
    limits = np.iinfo(dtype)
    x = np.linspace(limits.min, limits.max, 1001).astype(dtype)
    divisors = [1, 2, 7, 91, limits.max, *[-7, limits.min] * (limits.min < 0)]
    kind = mlir_type(x)
    lines = [
        f"""%d{i} = stablehlo.constant dense<{divisor}> : {kind}
            %{2 * i} = stablehlo.divide %x, %d{i} : {kind}
            %{2 * i + 1} = stablehlo.remainder %x, %d{i} : {kind}"""
        for i, divisor in enumerate(divisors)
    ]
    count = 2 * len(divisors)
    source = mlir_function(
        "@main", {"x": kind}, dict.fromkeys(range(count), kind), "\n".join(lines)
    )
    module = eyrie.compile(source, level_flag(level))
    results = eyrie.run(module, [x], output_count=count)
    for i, divisor in enumerate(divisors):
        quotient = np.trunc(x / np.float64(divisor)).astype(np.int64)
        np.testing.assert_array_equal(results[2 * i], quotient)
        np.testing.assert_array_equal(results[2 * i + 1], x - quotient * divisor)
