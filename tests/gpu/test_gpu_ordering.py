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
    x = integers(-50, 50, 3, 9000, dtype=np.float32)
    call, _ = on_gpu(sort_of("float", "3, 9000"))
    np.testing.assert_array_equal(call(x), x.argsort(kind="stable"))


@pytest.mark.sampled(0, "vulkan")
def test_a_sort_takes_any_length(on_gpu):
    call, _ = on_gpu(sort_of("int64", "m, n"))
    for shape in (2, 5), (1, 257), (2, 2000), (1, 5000):
        x = integers(-99, 99, *shape) << 40
        np.testing.assert_array_equal(call(x), x.argsort(kind="stable"))


@pytest.mark.parametrize("rows", ["2500", "?"])
def test_a_comparator_sorts_and_keeps_every_element_among_nans(on_gpu, rows):
    text = """
        func.func @main(%x: tensor<ROWSx3xf32>) -> tensor<ROWSx3xf32> {
          %y = "stablehlo.sort"(%x) ({
          ^bb0(%a: tensor<f32>, %b: tensor<f32>):
            %c = stablehlo.compare LT, %a, %b, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
            stablehlo.return %c : tensor<i1>
          }) {dimension = 0 : i64, is_stable = true} : (tensor<ROWSx3xf32>) -> tensor<ROWSx3xf32>
          return %y : tensor<ROWSx3xf32>
        }"""
    call, _ = on_gpu(text.replace("ROWS", rows))
    for count in [2500] if rows == "2500" else [1, 2, 200, 300, 1500]:
        x = normal((count, 3))
        x[::7, 1] = np.nan
        result = call(x)
        np.testing.assert_array_equal(result[:, ::2], np.sort(x[:, ::2], axis=0))
        np.testing.assert_array_equal(np.sort(result[:, 1]), np.sort(x[:, 1]))


def test_a_comparator_may_have_a_loop(on_gpu):
    call, _ = on_gpu(
        onnx_text("g (int64[2000, 3] x) => (int64[?, 3] y) { y = Unique<axis = 0>(x) }")
    )
    x = integers(0, 9, 2000, 3)
    np.testing.assert_array_equal(call(x), np.unique(x, axis=0))


@pytest.mark.sampled(2, "vulkan")
@pytest.mark.parametrize("steps", [700, "n"])
def test_a_scatter_adds_in_order(on_gpu, steps):
    call, dispatches = on_gpu(
        onnx_text(f"""
            g (float[40, 3] x, int64[{steps}, 3] places, float[{steps}, 3] terms)
            => (float[40, 3] y) {{ y = ScatterElements<reduction = "add">(x, places, terms) }}""")
    )
    assert dispatches > 3
    for count in [700] if steps == 700 else [0, 1, 700]:
        x, places, terms = normal((40, 3)), integers(-40, 30, count, 3), normal((count, 3))
        result = call(x, places, terms)
        np.add.at(x, (places, np.arange(3)), terms)
        np.testing.assert_array_equal(result, x)


def test_a_large_scatter_adds_whether_or_not_its_places_repeat(on_gpu):
    call, _ = on_gpu(
        onnx_text("""
            g (float[50, 512] x, int64[2048, 512] places, float[2048, 512] terms)
            => (float[50, 512] y) { y = ScatterElements<reduction = "add">(x, places, terms) }""")
    )
    places, terms = integers(-50, 50, 2048, 1).repeat(512, 1), normal((2048, 512))
    for change in 0, 1:
        x = normal((50, 512))
        places[-1, -1] ^= change
        result = call(x, places, terms)
        np.add.at(x, (places, np.arange(512)), terms)
        np.testing.assert_array_equal(result, x)
    places[-1], places[-1, 7] = 49, 50
    with pytest.raises(AssertionError, match="an index is out of range"):
        call(x, places, terms)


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


@pytest.mark.parametrize("most, overlap", [(70, 0.3), (2000, 0.1), (9, -1.0)])
def test_boxes_are_suppressed_in_order(on_gpu, eyrie, most, overlap):
    """With room for 2,000 the candidates come in chunks. Below 0, any two boxes overlap."""
    model = onnx_text(f"""
        g (float[1, 2500, 4] boxes, float[1, 2, 2500] scores) => (int64[?, 3] kept)
        <int64[1] most = {{{most}}}, float[1] overlap = {{{overlap}}}, float[1] least = {{-1.5}}>
        {{ kept = NonMaxSuppression(boxes, scores, most, overlap, least) }}""")
    corners = integers(0, 400, 1, 2500, 2, dtype=np.float32)
    inputs = np.concatenate([corners, corners + 9], axis=2), normal((1, 2, 2500))
    inputs[1][0, 1] -= 1.5
    [expected] = eyrie.run(eyrie.compile(model), inputs)
    assert len(expected) == {70: 140, 9: 2}.get(most) or 1500 < len(expected) < 2500
    np.testing.assert_array_equal(on_gpu(model)[0](*inputs), expected)
