"""Sorts and scatters are spread over the device, and give what the serial ones do."""

import numpy as np
import pytest

from support.gpu import normal
from support.models import onnx_text
from support.onnx_checks import integers


def sort_of(element, sizes):
    return onnx_text(f"""
        g ({element}[{sizes}] x) => (int64[?, ?] order) {{
            length = Shape<start = 1>(x)
            values, order = TopK<largest = 0>(x, length)
        }}""")


def test_a_long_sort_is_stable(on_gpu):
    x = integers(-50, 50, 3, 1100, dtype=np.float32)
    call, _ = on_gpu(sort_of("float", "3, 1100"))
    np.testing.assert_array_equal(call(x), x.argsort(kind="stable"))


def test_a_sort_takes_any_length(on_gpu):
    call, _ = on_gpu(sort_of("int64", "m, n"))
    for shape in (2, 5), (1, 257), (2, 1024), (1, 5000):
        x = integers(-99, 99, *shape) << 40
        np.testing.assert_array_equal(call(x), x.argsort(kind="stable"))


def test_a_comparator_sorts_and_keeps_every_element_among_nans(on_gpu):
    call, _ = on_gpu("""
        func.func @main(%x: tensor<300x3xf32>) -> tensor<300x3xf32> {
          %y = "stablehlo.sort"(%x) ({
          ^bb0(%a: tensor<f32>, %b: tensor<f32>):
            %c = stablehlo.compare LT, %a, %b, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
            stablehlo.return %c : tensor<i1>
          }) {dimension = 0 : i64, is_stable = true} : (tensor<300x3xf32>) -> tensor<300x3xf32>
          return %y : tensor<300x3xf32>
        }""")
    x = normal((300, 3))
    x[::7, 1] = np.nan
    result = call(x)
    np.testing.assert_array_equal(result[:, ::2], np.sort(x[:, ::2], axis=0))
    np.testing.assert_array_equal(np.sort(result[:, 1]), np.sort(x[:, 1]))


@pytest.mark.parametrize("steps", [700, "n"])
def test_a_scatter_adds_in_order(on_gpu, steps):
    call, dispatches = on_gpu(
        onnx_text(f"""
            g (float[40, 3] x, int64[{steps}, 3] places, float[{steps}, 3] terms)
            => (float[40, 3] y) {{ y = ScatterElements<reduction = "add">(x, places, terms) }}""")
    )
    assert dispatches > 5
    for count in [700] if steps == 700 else [0, 1, 700]:
        x, places, terms = normal((40, 3)), integers(-40, 30, count, 3), normal((count, 3))
        result = call(x, places, terms)
        np.add.at(x, (places, np.arange(3)), terms)
        np.testing.assert_array_equal(result, x)


def test_the_last_row_written_to_a_place_stays(on_gpu):
    call, _ = on_gpu(
        onnx_text("""
            g (float[9, 9, 4] x, int64[20, 10, 2] places, float[20, 10, 4] rows)
            => (float[9, 9, 4] y) { y = ScatterND(x, places, rows) }""")
    )
    x, places, rows = normal((9, 9, 4)), integers(0, 9, 20, 10, 2), normal((20, 10, 4))
    result = call(x, places, rows)
    for place, row in zip(places.reshape(-1, 2), rows.reshape(-1, 4), strict=True):
        x[tuple(place)] = row
    np.testing.assert_array_equal(result, x)


def test_a_workgroup_suppresses_the_boxes_of_each_class(on_gpu, eyrie):
    model = onnx_text("""
        g (float[1, 700, 4] boxes, float[1, 2, 700] scores) => (int64[?, 3] kept)
        <int64[1] most = {600}, float[1] overlap = {0.3}>
        { kept = NonMaxSuppression(boxes, scores, most, overlap) }""")
    corners = integers(0, 200, 1, 700, 2, dtype=np.float32)
    inputs = np.concatenate([corners, corners + 9], axis=2), normal((1, 2, 700))
    [expected] = eyrie.run(eyrie.compile(model, "--target=vmvx"), inputs)
    assert 600 < len(expected) < 1200
    np.testing.assert_array_equal(on_gpu(model)[0](*inputs), expected)
