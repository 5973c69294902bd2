"""Casts between wide types, floats and integers, in vectors of every width."""

import math

import numpy as np
import pytest

from hazards.cases import mlir_function, mlir_type
from support.cpus import level_flag, on_x86
from support.onnx_checks import Given

pytestmark = on_x86
for_each_level = pytest.mark.parametrize("level", ["generic", "x86-64-v3", "x86-64-v4"])
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def converted(eyrie, level, x, dtypes):
    given = mlir_type(Given(x, 0))
    results = {i: mlir_type(Given(np.zeros(1, dtype), 0)) for i, dtype in enumerate(dtypes)}
    lines = [f"%{i} = stablehlo.convert %x : ({given}) -> {kind}" for i, kind in results.items()]
    source = mlir_function("@main", {"x": given}, results, "\n".join(lines))
    return eyrie.run(eyrie.compile(source, level_flag(level)), [x], output_count=len(results))


def around_powers_of_two(dtype):
    """Sorted, so that some vectors hold only small values, and then shuffled."""
    powers = (2.0 ** np.arange(-2, 66)).astype(dtype)
    near = [powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), powers - 1, 1.5 * powers]
    x = np.sort(np.concatenate([*near, *[-y for y in near], [0, -0.0, np.inf, -np.inf, np.nan]]))
    return np.concatenate([x, np.random.default_rng(0).permutation(x)]).astype(dtype)


@for_each_level
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_float_is_truncated_and_saturates(eyrie, level, dtype):
    x = around_powers_of_two(dtype)
    is_true, *results = converted(eyrie, level, x, [bool, *INTEGERS])
    np.testing.assert_array_equal(is_true, x != 0)
    for result in results:
        low, high = np.iinfo(result.dtype).min, np.iinfo(result.dtype).max
        expected = [0 if math.isnan(y) else int(min(max(y, low), high)) for y in x.tolist()]
        assert result.tolist() == expected, result.dtype


@for_each_level
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_a_wide_integer_is_rounded_once(eyrie, level, dtype):
    edges = [(1 << bit) + step for bit in range(64) for step in (-1, 0, 1, 1024, 1025, 3072)]
    edges = np.uint64([0, *edges])
    any_bits = np.random.default_rng(0).integers(0, 2**64, 3000, np.uint64)
    x = np.concatenate([edges, ~edges, any_bits]).view(dtype)
    is_true, result = converted(eyrie, level, x, [bool, np.float64])
    np.testing.assert_array_equal(is_true, x != 0)
    assert result.tobytes() == np.float64([float(y) for y in x.tolist()]).tobytes()


@for_each_level
def test_an_f64_is_rounded_once_to_f16(eyrie, level):
    halves = np.arange(0, 0x7C00, 7, dtype=np.uint16)
    ties = (np.float64(halves.view(np.float16)) + (halves + 1).view(np.float16)) / 2
    ties = np.append(ties, [65520, 1e300, 1e-300, np.inf, np.nan])
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    x = np.concatenate([x, -x])
    with np.errstate(over="ignore"):
        expected = x.astype(np.float16)
    np.testing.assert_array_equal(converted(eyrie, level, x, [np.float16])[0], expected)
