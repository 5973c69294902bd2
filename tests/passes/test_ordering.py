"""Top-k, sorting, compaction and suppression, at the lengths where their algorithms change."""

import numpy as np
import pytest

from support.onnx_checks import Given, floats, integers, one_node
from support.reference import run_onnxruntime
from support.targets import TARGETS, device_of, require_target

on_each_target = pytest.mark.parametrize("target", TARGETS)


def compiled(eyrie, target, model):
    require_target(target)
    module = eyrie.compile(model, f"--target={target}", "--check-passes")
    device, count = f"--device={device_of(target)}", len(model.graph.output)
    return lambda *inputs: eyrie.run(module, inputs, device, output_count=count)


def awkward(dtype, *shape):
    """Many ties, and the type's extremes."""
    if np.dtype(dtype).kind == "f":
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
        x = np.round(floats(*shape) * 40).astype(dtype) / dtype(3)
    else:
        limits = np.iinfo(dtype)
        special = [limits.min, limits.max, limits.min, limits.max]
        x = integers(limits.min, limits.max, 200, dtype=dtype)[integers(0, 200, *shape)]
    if x.size:
        x.flat[integers(0, x.size, 2 * len(special), seed=1)] = np.array(special * 2, dtype)
    return x


def expect_top(results, x, k, largest=True, axis=-1):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    np.testing.assert_array_equal(results[1], order)
    np.testing.assert_array_equal(results[0], np.take_along_axis(x, order, axis))


@pytest.mark.sampled(6, "vulkan")
@on_each_target
@pytest.mark.parametrize(
    ("dtype", "length", "k", "largest"),
    [
        (np.float32, 5003, 3, True),  # two rounds of a tournament
        (np.float16, 1100, 64, False),
        (np.int8, 200, 200, True),  # counting
        (np.uint32, 3001, 65, True),  # a threshold
        (np.float64, 300, 17, True),
        (np.int64, 2049, 2049, False),  # radix, in three blocks
    ],
)
def test_top_k_is_stable_for_each_algorithm(eyrie, target, dtype, length, k, largest):
    x = awkward(dtype, 3, length)
    model, _ = one_node("TopK", Given(x), [k], outputs=2, largest=largest)
    expect_top(compiled(eyrie, target, model)(x), x, k, largest)


@pytest.mark.parametrize(("length", "k"), [(33, 2), (203, 10), (131, 64)])
def test_top_k_of_many_short_rows(eyrie, length, k):
    x = awkward(np.float32, 300, length)
    model, _ = one_node("TopK", Given(x), [k], outputs=2)
    expect_top(compiled(eyrie, "cpu", model)(x), x, k)


def test_top_k_of_rows_whose_length_chooses_the_algorithm(eyrie):
    model, _ = one_node("TopK", Given(floats(5, 3), 1), [3], outputs=2)
    run = compiled(eyrie, "cpu", model)
    for length in 3, 32, 33, 100, 700:
        x = awkward(np.float32, 5, length)
        expect_top(run(x), x, 3)


@pytest.mark.sampled(0, "vulkan")
@on_each_target
def test_wide_keys_are_sorted_whatever_their_range(eyrie, target):
    model, _ = one_node("TopK", Given(integers(0, 1, 2, 700)), [700], outputs=2)
    run = compiled(eyrie, target, model)
    for low, high in ((5, 6), (-3, 254), (250, 260), (2**40 - 9, 2**40 + 70_000), (-(2**62), 9)):
        x = integers(low, high, 2, 700)
        expect_top(run(x), x, 700)


@pytest.mark.sampled(0, "vulkan")
@on_each_target
def test_top_k_takes_any_count_of_any_length(eyrie, target):
    model, _ = one_node("TopK", Given(floats(1, 1), 0, 1), Given([1]), outputs=2, axis=0)
    run = compiled(eyrie, target, model)
    for length, columns, k in [(0, 2, 0), (9, 0, 4), (1, 1, 1), (127, 2, 0), (128, 3, 128)]:
        x = awkward(np.float32, length, columns)
        expect_top(run(x, np.int64([k])), x, k, axis=0)
    for x in awkward(np.float32, 4100, 2), np.full((1500, 2), -np.inf, np.float32):
        expect_top(run(x, np.int64([37])), x, 37, axis=0)


@pytest.mark.sampled(0, "vulkan")
@on_each_target
def test_compress_keeps_order_at_any_density(eyrie, target):
    model, _ = one_node("Compress", Given(floats(1), 0), Given([True], 0))
    run = compiled(eyrie, target, model)
    for length, percent in [(0, 50), (1, 100), (63, 50), (64, 100), (65, 0), (5001, 1), (999, 50)]:
        x, mask = floats(length), integers(0, 100, length) < percent
        np.testing.assert_array_equal(run(x, mask)[0], x[mask])


@pytest.mark.sampled(0, "vulkan")
@pytest.mark.parametrize(("target", "is_centred"), [("cpu", 1), *((x, 0) for x in TARGETS)])
def test_suppression_keeps_what_onnx_runtime_keeps(eyrie, target, is_centred):
    def inputs(count, most, threshold):
        boxes = np.abs(floats(2, count, 4)) * 9
        boxes[:, ::7, 2:] = 0 if is_centred else boxes[:, ::7, :2]  # these have no area
        scores = np.round(floats(2, 3, count) * 8) + np.float32([0, 4, -9])[:, None]
        return boxes, scores, np.int64([most]), np.float32([0.3]), np.float32([threshold])

    boxes, scores, *limits = inputs(1, 1, 0)
    operands = Given(boxes, 1), Given(scores, 2), *map(Given, limits)
    model, _ = one_node("NonMaxSuppression", *operands, center_point_box=is_centred)
    run = compiled(eyrie, target, model)
    for case in [(300, 2**62, -99), (300, 9, 3), (41, 0, 0), (41, 5, 99), (1, 5, -99)]:
        (expected,) = run_onnxruntime(model, inputs(*case))
        np.testing.assert_array_equal(run(*inputs(*case))[0], expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("takes_last", [0, 1])
@pytest.mark.parametrize(("operator", "find"), [("ArgMax", np.argmax), ("ArgMin", np.argmin)])
def test_an_extreme_is_found_in_any_chunk(eyrie, operator, find, takes_last, dtype):
    def rows(length):
        x = integers(-900, 900, 11, length, dtype=dtype)
        x[0] = 5
        x[1:3, [length // 2, length - 1]] = [[-1000], [1000]]
        if dtype == np.float32:
            x[3, [length // 3, length - 1]], x[4], x[5] = np.nan, np.inf, -np.inf
        return x

    for dynamic, lengths in ((1,), [1, 9, 1024, 1025, 5000]), ((), [5000]):
        given = Given(rows(5000), *dynamic)
        model, _ = one_node(operator, given, axis=1, keepdims=0, select_last_index=takes_last)
        run = compiled(eyrie, "cpu", model)
        for x in map(rows, lengths):
            expected = x.shape[1] - 1 - find(x[:, ::-1], 1) if takes_last else find(x, 1)
            np.testing.assert_array_equal(run(x)[0], expected)
