"""Schedules that follow where memory lies give each element once."""

import numpy as np
import pytest

from support.gpu import normal
from support.models import onnx_text
from support.onnx_checks import integers


def test_a_transposition_is_read_along_its_source(on_gpu):
    call, _ = on_gpu(
        onnx_text("g (float[3,528,91] x) => (float[3,91,528] y) { y = Transpose<perm=[0,2,1]>(x) }")
    )
    x = normal((3, 528, 91))
    np.testing.assert_array_equal(call(x), x.transpose(0, 2, 1))


def test_threads_take_turns_with_wide_elements(on_gpu):
    call, _ = on_gpu(onnx_text("g (int32[262144] x) => (int64[262144] y) { y = Cast<to=7>(x) }"))
    x = integers(-(2**30), 2**30, 262144, dtype=np.int32)
    np.testing.assert_array_equal(call(x), x)


def test_each_of_many_pieces_has_its_own_workgroups(on_gpu):
    widths = [4, 8, 1, 300, 16, 3, 12]
    inputs = ", ".join(f"float[n, {width}] x{i}" for i, width in enumerate(widths))
    names = ", ".join(f"x{i}" for i in range(len(widths)))
    call, _ = on_gpu(
        onnx_text(f"g ({inputs}) => (float[n,344] y) {{ y = Concat<axis=1>({names}) }}")
    )
    for rows in 1, 70:
        pieces = [normal((rows, width)) for width in widths]
        np.testing.assert_array_equal(call(*pieces), np.concatenate(pieces, 1))


def test_a_long_check_finds_one_bad_index(on_gpu):
    call, _ = on_gpu(
        onnx_text("g (float[4] x, int32[600001] i) => (float[600001] y) { y = Gather(x, i) }")
    )
    x, places = normal((4,)), integers(-4, 4, 600_001, dtype=np.int32)
    np.testing.assert_array_equal(call(x, places), x[places])
    places[-1] = 4
    with pytest.raises(AssertionError, match="an index is out of range"):
        call(x, places)


def test_a_deep_product_is_cut_into_several(on_gpu):
    call, dispatches = on_gpu(
        onnx_text("g (float[9,40001] x, float[40001,8] w) => (float[9,8] y) { y = MatMul(x, w) }")
    )
    x, w = integers(-3, 4, 9, 40001, dtype=np.float32), integers(-3, 4, 40001, 8, dtype=np.float32)
    assert dispatches == 2
    np.testing.assert_array_equal(call(x, w), x @ w)
