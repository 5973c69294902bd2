"""Transposes, borders, gathers and row updates, at the edges of their vectors and blocks."""

import numpy as np
import pytest

from support.cpus import for_each_level
from support.models import with_constants
from support.onnx_checks import Given, check, floats, integers, one_node
from support.reference import assert_close, run_onnxruntime


def expect(eyrie, module, inputs, expected):
    (actual,) = eyrie.run(module, inputs)
    np.testing.assert_array_equal(actual, expected, strict=True)


@for_each_level
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.bool_])
def test_a_transpose_is_right_at_every_edge(eyrie, level, dtype):
    model, _ = one_node("Transpose", Given(np.zeros((1, 1, 1), dtype), 0, 1, 2), perm=[0, 2, 1])
    assert "= EY_EXCHANGE(" in eyrie.generated_c(model, level)
    module = eyrie.compile(model, level)
    for shape in [(1, 1, 1), (2, 0, 9), (3, 16, 32), (2, 65, 131), (70, 17, 5)]:
        x = integers(0, 2 if dtype == np.bool_ else 250, *shape, dtype=dtype)
        expect(eyrie, module, [x], x.transpose(0, 2, 1))


@for_each_level
def test_a_transpose_may_be_padded_and_added_to(eyrie, level):
    model = with_constants(
        """g (float[5, 37, 40] x, float[5, 42, 39] y) => (float[5, 42, 39] z) {
        p = Pad(x, pads)  t = Transpose<perm = [0, 2, 1]>(p)  z = Add(t, y) }""",
        pads=np.int64([0, 1, 2, 0, 1, 0]),
    )
    x, y = floats(5, 37, 40), floats(5, 42, 39)
    expected = np.pad(x, [(0, 0), (1, 1), (2, 0)]).transpose(0, 2, 1) + y
    expect(eyrie, eyrie.compile(model, level), [x, y], expected)


@for_each_level
@pytest.mark.parametrize(("size", "dtype"), [(2, np.float16), (4, np.float32)])
def test_a_pixel_shuffle_interleaves_its_rows(eyrie, level, size, dtype):
    x = floats(1, 2 * size * size, 1, 1).astype(dtype)
    model, _ = one_node("DepthToSpace", Given(x, 2, 3), blocksize=size, mode="CRD")
    assert "= EY_EXCHANGE(" in eyrie.generated_c(model, level)
    module = eyrie.compile(model, level)
    for height, width in [(1, 1), (3, 16), (5, 37), (2, 2100)]:
        x = floats(2, size, size, height, width).astype(dtype)
        expected = x.transpose(0, 3, 1, 4, 2).reshape(1, 2, height * size, width * size)
        expect(eyrie, module, [x.reshape(1, -1, height, width)], expected)


def test_a_pixel_shuffle_does_not_hide_the_columns_of_a_convolution(eyrie):
    model = with_constants(
        """g (float[1, 8, 10, 12] x) => (float[1, 3, 40, 48] y) {
        c = Conv(x, w)  y = DepthToSpace<blocksize = 4, mode = "CRD">(c) }""",
        w=floats(48, 8, 1, 1),
    )
    assert "contraction_10x12x48x8" in eyrie("dump", eyrie.compile(model)).stdout
    check(eyrie, model, [floats(1, 8, 10, 12)])


@for_each_level
@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_a_border_may_be_of_any_width(eyrie, level, mode):
    model, _ = one_node("Pad", Given(floats(2, 1), 1), Given([0, 0, 0, 0]), mode=mode)
    module = eyrie.compile(model, level)
    for length, before, after in [(1, 9, 20), (8, 7, 7), (17, 40, 3), (100, 0, 1), (64, 16, 33)]:
        x = floats(2, length)
        expected = np.pad(x, [(0, 0), (before, after)], mode)
        expect(eyrie, module, [x, np.int64([0, before, 0, after])], expected)


@for_each_level
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
def test_a_padded_row_has_an_interior_and_two_edges(eyrie, level, mode, dtype):
    def compiled(x, *dynamic):
        pads = np.int64([0, 2, 3, 0, 1, 11])
        return eyrie.compile(one_node("Pad", Given(x, *dynamic), pads, mode=mode)[0], level)

    images = [integers(1, 99, 2, 3, n, dtype=dtype) for n in (1, 2, 7, 8, 12, 33, 200_003, 77)]
    for module, calls in (compiled(images[0], 1, 2), images), (compiled(images[-1]), images[-1:]):
        for x in calls:
            expect(eyrie, module, [x], np.pad(x, [(0, 0), (2, 1), (3, 11)], mode))


@for_each_level
@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("operator", ["MaxPool", "Conv"])
def test_a_window_slides_from_one_edge_of_a_row_to_the_other(eyrie, level, stride, operator):
    window = {"kernel_shape": [5], "pads": [4, 3], "dilations": [2], "strides": [stride]}
    weights = [floats(1, 3, 5)] * (operator == "Conv")
    model, _ = one_node(operator, Given(floats(2, 3, 1), 2), *weights, **window)
    module = eyrie.compile(model, level)
    for length in 2, 5, 15, 16, 17, 41, 130, 50_001:
        x = floats(2, 3, length)
        assert_close(eyrie.run(module, [x])[0], run_onnxruntime(model, [x])[0], 1e-5)


@for_each_level
def test_the_last_vector_of_a_row_stores_only_its_own_lanes(eyrie, level):
    model, _ = one_node("Add", Given(floats(1, 1), 0, 1), Given(floats(1, 1), 0))
    module = eyrie.compile(model, level)
    for columns in range(1, 18):
        x, y = floats(3, columns), floats(3, 1)
        expect(eyrie, module, [x, y], x + y)


@for_each_level
def test_an_index_out_of_range_is_found_in_any_lane(eyrie, level):
    x = integers(-100, 100, 50, dtype=np.int8)
    module = eyrie.compile(one_node("Gather", Given(x), Given([0], 0))[0], level)
    good = integers(-50, 50, 37)
    expect(eyrie, module, [x, good], x[good])
    for position, index in [(0, 50), (21, -51), (36, 2**32), (35, -(2**32))]:
        bad = np.where(np.arange(37) == position, index, good)
        assert "out of range" in eyrie.error(
            "run", f"--module={module}", *eyrie.input_flags([x, bad])
        )


@for_each_level
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_rows_that_are_scattered_twice_add_up(eyrie, level, dtype):
    rows = integers(0, 6, 20, 1)
    empty = Given(np.zeros((1, 1), dtype), 0, 1)
    module = eyrie.compile(
        one_node("ScatterND", empty, Given(rows), empty, reduction="add")[0], level
    )
    for columns in 0, 3, 16, 515, 1031:
        x, updates = (
            integers(0, 9, 6, columns, dtype=dtype),
            integers(0, 9, 20, columns, dtype=dtype),
        )
        expected = x.copy()
        np.add.at(expected, rows[:, 0], updates)
        expect(eyrie, module, [x, rows, updates], expected)


@for_each_level
def test_floats_of_any_size_convert_to_i64(eyrie, level):
    x = np.trunc(floats(77) * 1000) + np.float32(0.5)
    x[[3, 40, 41]] = 2.0**31, -(2.0**40), 2.0**62
    module = eyrie.compile(one_node("Cast", Given(x), to=7)[0], level)
    expect(eyrie, module, [x], x.astype(np.int64))


def test_a_constant_of_64_bits_may_be_padded_with_an_input(eyrie):
    """gcc 12 crashes on this kernel if its vectors of u64 are cast whole to i64."""
    x, fill = np.uint64([[[2**64 - 9]]]), np.array(7, np.uint64)
    model, _ = one_node("Pad", x, [1, 0, 2, 0, 0, 1], Given(fill))
    expected = np.pad(x, [(1, 0), (0, 0), (2, 1)], constant_values=fill)
    expect(eyrie, eyrie.compile(model), [fill], expected)


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_a_large_window_is_pooled_an_axis_at_a_time(eyrie, operator):
    window = {"kernel_shape": [7, 5, 6], "pads": [3, 0, 2, 1, 4, 2], "strides": [2, 1, 1]}
    check(eyrie, *one_node(operator, Given(floats(1, 2, 10, 9, 19), 4), ceil_mode=1, **window))


@pytest.mark.parametrize("channels", [3, 21])
def test_sampling_is_the_same_in_either_layout(eyrie, channels):
    image, corners = floats(2, channels, 13, 18), np.sort(np.abs(floats(5, 2, 2)) * 9, 1)
    check(eyrie, *one_node("GridSample", Given(image), Given(floats(2, 11, 19, 2))))
    regions = Given(corners.reshape(5, 4)), Given(integers(0, 2, 5))
    check(eyrie, *one_node("RoiAlign", Given(image), *regions, output_height=3, output_width=4))


@pytest.mark.parametrize("columns", [1, 3, 7, 45, 1100])
def test_a_running_sum_down_any_number_of_columns(eyrie, columns):
    model, _ = one_node("CumSum", Given(np.zeros((2, 1, columns), np.int32), 1), np.int64(1))
    module = eyrie.compile(model)
    for length in [0, 1, 2, 50]:
        x = integers(-99, 99, 2, length, columns, dtype=np.int32)
        expect(eyrie, module, [x], x.cumsum(1, dtype=np.int32))


@for_each_level
def test_a_quotient_of_i64_is_exact_at_any_size(eyrie, level):
    divisors = np.int64([1, 2, 3, 7, 1000, 2**26 + 1, 2**50 - 1, 2**51]).repeat(16)
    multiples = (2**51 - 1) // divisors * divisors
    x = np.concatenate([multiples, np.abs(multiples - 1), 2**62 - divisors, -multiples])
    y = np.tile(divisors, 4)
    model, inputs = one_node("Div", Given(x), Given(y))
    expect(eyrie, eyrie.compile(model, level), inputs, np.sign(x) * (np.abs(x) // y))


@pytest.mark.parametrize("mode", ["edge", "reflect"])
def test_a_window_over_a_border_of_one_element(eyrie, mode):
    model = with_constants(
        f"""g (float[1, 1, h, w] x) => (float[1, 1, h, w] y) {{
        p = Pad <mode = "{mode}"> (x, pads)  y = MaxPool <kernel_shape = [3, 3]> (p) }}""",
        pads=np.int64([0, 0, 1, 1] * 2),
    )
    module = eyrie.compile(model)
    for shape in [(1, 1), (2, 1), (1, 2), (5, 37)]:
        x = floats(*shape)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, mode), (3, 3))
        expect(eyrie, module, [x[None, None]], windows.max((2, 3))[None, None])


@pytest.mark.parametrize(("operator", "function"), [("ReduceSum", np.sum), ("ReduceMax", np.max)])
def test_the_columns_of_a_large_matrix_are_reduced_in_chunks(eyrie, operator, function):
    x = integers(-99, 99, 701, 403, dtype=np.float32)
    model, inputs = one_node(operator, Given(x), np.int64([0]), keepdims=0)
    module = eyrie.compile(model)
    assert "87x403" in eyrie("dump", module).stdout
    expect(eyrie, module, inputs, function(x, 0))
