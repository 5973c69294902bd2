"""What the published node tests leave out: dynamic sizes, old opsets and awkward attributes."""

import numpy as np
import onnx
import pytest

from support.models import onnx_text
from support.onnx_checks import Given, check, floats, integers, one_node
from support.reference import assert_close

IMAGE = Given(floats(2, 4, 9, 10), 0, 2, 3)
NOTHING = np.zeros(0, np.float32)
LAST = np.iinfo(np.int64).max


def f32(*values):
    return np.array(values, np.float32)


def pool(operator, **attributes):
    return one_node(operator, IMAGE, kernel_shape=[3, 2], strides=[2, 3], **attributes)


def small_pool(operator, **attributes):
    """Its window overhangs the whole of the first axis, by less than a stride."""
    x = Given(floats(1, 2, 2, 7), 2, 3)
    return one_node(operator, x, kernel_shape=[3, 2], strides=[2, 2], **attributes)


def float_range(*bounds):
    return one_node("Range", *(Given(np.float32(bound)) for bound in bounds))


def resize(scales=None, sizes=None, x=IMAGE, **attributes):
    return one_node("Resize", x, None, scales, sizes, **attributes)


def recurrent(operator, gates, directions, steps=5, **attributes):
    """A layer with every optional input, and sequences of different lengths, one of them 0."""
    weights = [floats(directions, gates * 6, width) / 2 for width in (4, 6)]
    lengths = Given(np.minimum([5, 0, 3], steps).astype(np.int32), 0)
    states = [Given(floats(directions, 3, 6, seed=i), 1) for i in range(1 + (gates == 4))]
    peepholes = [floats(directions, 18)] if gates == 4 else []
    x = Given(floats(steps, 3, 4), *([0, 1] if steps > 1 else [1]))
    operands = [x, *weights, floats(directions, gates * 12), lengths, *states, *peepholes]
    return one_node(operator, *operands, outputs=1 + len(states), hidden_size=6, **attributes)


def boxes(count):
    corners = np.abs(floats(2, count, 2)) * 4
    return np.concatenate([corners, corners + np.abs(floats(2, count, 2, seed=1)) + 1], axis=2)


CASES = {
    "affine": one_node("Affine", IMAGE, alpha=2.0, beta=-1.0, opset=8),
    "scale": one_node("Scale", IMAGE, scale=3.0, opset=8),
    "scaled_tanh": one_node("ScaledTanh", IMAGE, alpha=2.0, beta=0.5, opset=8),
    "parametric_softplus": one_node("ParametricSoftplus", IMAGE, alpha=2.0, beta=0.5, opset=8),
    "image_scaler": one_node("ImageScaler", IMAGE, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0], opset=8),
    "crop": one_node("Crop", IMAGE, border=[1, 2, 3, 0], opset=8),
    "crop_to_sizes": one_node("Crop", IMAGE, border=[1, 2, 0, 0], scale=[3, 5], opset=8),
    "dynamic_slice": one_node("DynamicSlice", IMAGE, Given([1]), [-2], [3], opset=9),
    "prelu_broadcasts_its_input": one_node("PRelu", Given(floats(3, 1), 0), floats(2, 1, 4)),
    "slice_bounds_of_open_length": one_node("Slice", IMAGE, Given([1], 0), Given([3], 0), [2]),
    "slice_of_a_vector_by_open_bounds": one_node("Slice", floats(5), Given([1], 0), Given([3], 0)),
    "conv_same_lower": one_node(
        "Conv", IMAGE, floats(6, 2, 2, 3), group=2, strides=[2, 3], auto_pad="SAME_LOWER"
    ),
    "conv_transpose_grouped": one_node(
        "ConvTranspose",
        IMAGE,
        floats(4, 3, 3, 4),
        floats(6),
        group=2,
        strides=[2, 3],
        dilations=[2, 1],
        pads=[1, 0, 2, 3],
        output_padding=[1, 2],
    ),
    "conv_transpose_with_gaps": one_node(
        "ConvTranspose", IMAGE, floats(4, 2, 1, 2), strides=[3, 2]
    ),
    "conv_transpose_same": one_node(
        "ConvTranspose", IMAGE, floats(4, 2, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"
    ),
    "max_pool_ceil": pool("MaxPool", pads=[1, 1, 1, 1], ceil_mode=1, outputs=2),
    "average_pool_ceil": pool("AveragePool", pads=[1, 0, 0, 1], ceil_mode=1),
    "average_pool_ceil_counting_pads": pool(
        "AveragePool", pads=[1, 0, 0, 0], ceil_mode=1, count_include_pad=1
    ),
    "max_pool_overhanging": small_pool("MaxPool", outputs=2),
    "lp_pool_overhanging": small_pool("LpPool"),
    "average_pool_overhanging": small_pool("AveragePool"),
    "average_pool_overhanging_counting_pads": small_pool("AveragePool", count_include_pad=1),
    "average_pool_overhanging_opset_18": small_pool("AveragePool", count_include_pad=1, opset=18),
    "max_unpool_to_a_stated_shape": one_node(
        "MaxUnpool",
        Given(floats(1, 2, 1, 2)),
        Given([[[[6, 3]], [[20, 23]]]]),
        [1, 2, 3, 5],
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    "conv_transpose_same_with_gaps": one_node(
        "ConvTranspose", IMAGE, floats(4, 2, 1, 2), strides=[3, 3], auto_pad="SAME_UPPER"
    ),
    "range_just_over_whole_steps": float_range(0, 0.3, 0.1),
    "range_from_a_fraction": float_range(0.1, 13.6, 0.5),
    "mean_only_opset_8": one_node(
        "MeanVarianceNormalization", IMAGE, normalize_variance=0, opset=8
    ),
    "across_channels_opset_8": one_node(
        "MeanVarianceNormalization", IMAGE, across_channels=1, opset=8
    ),
    "global_lp_pool": one_node("GlobalLpPool", IMAGE, p=3),
    "lrn": one_node("LRN", IMAGE, size=3, alpha=0.5),
    "max_roi_pool": one_node(
        "MaxRoiPool",
        IMAGE,
        Given(f32([0, 1, 1, 14, 9], [1, 5, 3, 30, 7], [1, 40, 40, 50, 50]), 0),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    ),
    "roi_align_adaptive": one_node(
        "RoiAlign",
        IMAGE,
        Given(f32([0, 0, 9, 8], [2.5, 1, 4, 3.25], [-3, 6, 5, 12]), 0),
        Given([1, 0, 1], 0),
        output_height=2,
        output_width=3,
    ),
    "grid_sample_reflected": one_node(
        "GridSample", IMAGE, Given(floats(2, 5, 6, 2) * 2, 0, 1), padding_mode="reflection"
    ),
    "resize_nearest_doubled": resize(f32(1, 1, 2, 3)),
    "resize_nearest_ties": resize(
        sizes=[2, 4, 6, 4], coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "resize_linear_fraction": resize(f32(1, 1, 0.7, 1.3), mode="linear"),
    "resize_linear_corners": resize(
        sizes=[2, 4, 1, 23], mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "resize_corners_by_fractional_scales": resize(
        f32(1, 1, 0.5, 1.25), mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "resize_that_keeps_its_shape": resize(f32(1, 1, 1.1, 1.05), mode="linear"),
    "resize_cubic": resize(
        sizes=[2, 4, 13, 5], mode="cubic", coordinate_transformation_mode="pytorch_half_pixel"
    ),
    "resize_opset_10": one_node("Resize", IMAGE, f32(1, 1, 0.6, 1.5), opset=10),
    "resize_opset_11": one_node("Resize", IMAGE, NOTHING, NOTHING, [2, 4, 5, 15], opset=11),
    "upsample_opset_7": one_node(
        "Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7
    ),
    "softmax_opset_11": one_node("Softmax", IMAGE, axis=2, opset=11),
    "hardmax_opset_11": one_node("Hardmax", IMAGE, opset=11),
    "clip_opset_7": one_node("Clip", IMAGE, min=-0.5, opset=7),
    "pad_opset_7": one_node("Pad", IMAGE, pads=[0, 0, 1, -2, 0, 1, -1, 3], value=2.0, opset=7),
    "pad_reflect": one_node("Pad", IMAGE, [0, 0, 3, 1, 0, 0, 2, 9], mode="reflect"),
    "slice_opset_9": one_node("Slice", IMAGE, starts=[1, -4], ends=[99, -1], axes=[2, 3], opset=9),
    "slice_backward": one_node("Slice", IMAGE, [-2, LAST], [-LAST, 2], [2, 3], [-3, -1]),
    "slice_backward_to_the_largest": one_node(
        "Slice", IMAGE, [-1, 4], [LAST, 2**31 - 1], [2, 3], [-1, -2]
    ),
    "slice_backward_to_a_given_end": one_node(
        "Slice", IMAGE, [-1], Given([LAST]), [3], Given([-2])
    ),
    "slice_tail_and_empty": one_node("Slice", IMAGE, [-3, 7], [LAST, 4], [2, 3]),
    "slice_before_the_start": one_node("Slice", IMAGE, [-50, -LAST], [-1, 2**31 - 1], [2, 3]),
    "split_uneven": one_node("Split", IMAGE, axis=3, num_outputs=4, outputs=4),
    "split_opset_11": one_node("Split", IMAGE, axis=-3, split=[1, 3], outputs=2, opset=11),
    "top_k_opset_9": one_node("TopK", IMAGE, k=3, axis=2, outputs=2, opset=9),
    "top_k_ties": one_node("TopK", Given(integers(0, 9, 3, 257), 1), Given([100]), outputs=2),
    "unique_rows": one_node("Unique", Given(integers(0, 2, 40, 3), 0), axis=0, sorted=0, outputs=4),
    "unique_values": one_node("Unique", Given(integers(-9, 9, 7, 11), 0), outputs=4),
    "non_zero": one_node("NonZero", Given(integers(0, 2, 3, 4, 5), 0, 2)),
    "non_zero_finds_none": one_node("NonZero", Given(np.zeros((3, 4), np.float32), 0)),
    "suppression": one_node(
        "NonMaxSuppression",
        Given(boxes(60), 1),
        Given(floats(2, 3, 60), 2),
        [9],
        f32(0.2),
        f32(0.5),
    ),
    "suppression_keeps_none": one_node(
        "NonMaxSuppression", Given(boxes(5)), Given(floats(2, 1, 5)), [9], f32(0.2), f32(50)
    ),
    "suppression_without_a_threshold": one_node(
        "NonMaxSuppression", Given(boxes(2)), Given(f32([[0.5, -np.inf]], [[1, 2]])), [9], f32(1)
    ),
    "mean_of_large_integers": one_node("ReduceMean", Given(np.full(4, 2**30, np.int32))),
    "cast_wraps_to_bytes": one_node(
        "Cast", Given(f32(-1.7, 1.7, 300.5)), to=onnx.TensorProto.UINT8
    ),
    "scatter_adds_repeats": one_node(
        "ScatterND",
        Given(floats(5, 3), 0),
        Given(integers(-5, 5, 40, 1), 0),
        Given(floats(40, 3), 0),
        reduction="add",
    ),
    "einsum_three_operands": one_node(
        "Einsum", IMAGE, Given(floats(10, 5), 0), floats(5, 4), equation="b...hw,wk,k...->hb..."
    ),
    "determinant": one_node("Det", Given(floats(3, 6, 6), 0, 1, 2)),
    "integer_power": one_node("Pow", Given(integers(-5, 6, 20)), Given(integers(0, 12, 20))),
    "floor_remainder": one_node("Mod", Given(integers(-50, 50, 20)), Given([-7])),
    "cumulative_sum": one_node("CumSum", IMAGE, 2, exclusive=1, reverse=1),
    "group_norm_opset_18": one_node(
        "GroupNormalization", IMAGE, floats(2), floats(2, seed=1), num_groups=2, opset=18
    ),
    "rnn_both_ways": recurrent(
        "RNN", 1, 2, direction="bidirectional", activations=["Relu", "Tanh"]
    ),
    "gru_reversed": recurrent("GRU", 3, 1, direction="reverse"),
    "gru_linear_before_reset": recurrent("GRU", 3, 1, linear_before_reset=1),
    "lstm_both_ways": recurrent("LSTM", 4, 2, direction="bidirectional"),
    "lstm_one_step": recurrent("LSTM", 4, 1, steps=1, input_forget=1),
    "lstm_other_activations": recurrent(
        "LSTM",
        4,
        1,
        activations=["HardSigmoid", "Tanh", "Softsign"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_operator_agrees_with_onnxruntime(eyrie, name):
    check(eyrie, *CASES[name])


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("spacing", [{"strides": [2, 3]}, {"dilations": [2, 1]}], ids=str)
def test_infinities_in_a_transposed_convolution_reach_only_their_own_sums(eyrie, groups, spacing):
    x, weights = floats(1, 2, 4, 5), floats(2, 2, 3, 2)
    x[0, 0, 1, 2] = weights[1, 1, 0, 0] = np.inf
    check(eyrie, *one_node("ConvTranspose", Given(x, 2), weights, group=groups, **spacing))


@pytest.mark.parametrize("stride", [2, 3])
def test_a_depthwise_upsampling_of_any_length(eyrie, stride):
    x, weights = Given(floats(2, 5, 21), 0, 2), floats(5, 1, 7)
    check(eyrie, *one_node("ConvTranspose", x, weights, group=5, strides=[stride], pads=[1, 2]))


def test_a_loop_takes_the_mean_of_each_bag_even_an_empty_one(eyrie):
    model = onnx_text("""g (float[5,3] rows, int64[4] offsets, int64 bags) => (float[?,1,3] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}> {
        y = Loop(bags, "") <body = b (int64 i, bool c) => (bool d, float[1,3] mean) {
            d = Identity(c)  at = Unsqueeze(i, zero)  next = Add(at, one)  after = Add(at, two)
            start = Slice(offsets, at, next)  end = Slice(offsets, next, after)
            bag = Slice(rows, start, end)  mean = ReduceMean(bag, zero) }> }""")
    check(eyrie, model, [floats(5, 3), np.array([0, 0, 2, 5]), np.array(3)])


def test_resize_keeps_a_nan_within_its_channel(eyrie):
    x = floats(2, 2, 3, 3)
    x[1, 1] = np.nan
    check(eyrie, *resize(sizes=Given([2, 2, 5, 6]), x=Given(x), mode="linear"))


@pytest.mark.parametrize(("mode", "channels"), [("linear", 3), ("cubic", 2)])
def test_resize_keeps_the_last_channels_apart_at_the_edges(eyrie, mode, channels):
    x = Given(floats(2, 3, 5, channels), 1, 2)
    check(eyrie, *one_node("Resize", x, None, f32(1, 2, 2, 1), mode=mode))


def test_grid_sample_far_outside_gives_the_border(eyrie):
    x, grid = floats(1, 1, 2, 3), f32([1e9, -1e9], [-np.inf, np.inf]).reshape(1, 1, 2, 2)
    model, inputs = one_node("GridSample", Given(x), Given(grid), padding_mode="border")
    (y,) = eyrie.run(eyrie.compile(model), inputs)
    assert y.ravel().tolist() == [x[0, 0, 0, 2], x[0, 0, 1, 0]]


@pytest.mark.parametrize(
    ("operator", "operands", "attributes"),
    [("Conv", [floats(1, 1, 3)], {}), ("MaxPool", [], {"kernel_shape": [4]})],
)
def test_window_that_is_far_too_large_fails_the_call(eyrie, operator, operands, attributes):
    model, inputs = one_node(operator, Given(floats(1, 1, 2), 2), *operands, **attributes)
    message = eyrie.error("run", f"--module={eyrie.compile(model)}", *eyrie.input_flags(inputs))
    assert "larger than the padded input" in message


def test_floats_are_rounded_to_four_bit_integers(eyrie):
    model = onnx_text(
        "g (float[n] x) => (float[n] y) { a = Cast <to = 22> (x) y = Cast <to = 1> (a) }"
    )
    check(eyrie, model, [f32(-8, -1.7, -0.5, 0.49999997, 1.5, 2.5, 7)])


def test_quantisation_divides_in_the_precision_that_it_asks_for(eyrie):
    operands = Given(f32(100.51)), np.float32(1), np.uint8(0)  # in f16, this is the tie 100.5
    for precision, expected in (onnx.TensorProto.FLOAT, 101), (onnx.TensorProto.FLOAT16, 100):
        model, inputs = one_node("QuantizeLinear", *operands, precision=precision, opset=23)
        assert eyrie.run(eyrie.compile(model), inputs)[0].tolist() == [expected]


@pytest.mark.parametrize(
    ("case", "name"),
    [
        (one_node("Relu", IMAGE, alpha=0.5), 'attribute "alpha"'),
        (one_node("Softmax", IMAGE, temperature=2.0), 'attribute "temperature"'),
        (one_node("Transpose", IMAGE, perm=[0.0, 1.0, 3.0, 2.0]), 'attribute "perm"'),
        (one_node("Conv", IMAGE, floats(1, 4, 3, 3), kernel_shape=[2, 3]), "kernel_shape"),
        (one_node("Sqrt", IMAGE, f32(2)), 'input 1, "x1"'),
    ],
)
def test_what_an_operator_would_ignore_is_refused_by_name(eyrie, case, name):
    assert name in eyrie.error("compile", eyrie.source(case[0]), "-o", "m.eyr")


@pytest.mark.parametrize(
    "case",
    [
        one_node("Dropout", IMAGE, np.float32(0.5), seed=3),
        one_node("Cast", IMAGE, to=onnx.TensorProto.DOUBLE, saturate=1),
        one_node("Resize", IMAGE, NOTHING, f32(1, 1, 2, 2), antialias=0, extrapolation_value=0.0),
        one_node("Pad", IMAGE, [0, 0, 1, 1] * 2, np.float32(0), mode="edge"),
        one_node("Relu", IMAGE, __source="layer 3"),
    ],
)
def test_what_cannot_change_a_result_is_accepted(eyrie, case):
    check(eyrie, *case, targets=["vmvx"])


def test_dynamic_sizes_broadcast_when_either_turns_out_to_be_one(eyrie):
    model, _ = one_node("Sub", Given(floats(2, 2), 0, 1), Given(floats(2, 2), 0, 1))
    pairs = [((3, 1), (1, 37)), ((3, 37), (3, 37)), ((1, 1), (0, 5))]
    check(eyrie, model, *([floats(*first), floats(*second, seed=1)] for first, second in pairs))
    flags = eyrie.input_flags([floats(3, 2), floats(3, 5)])
    assert "equal or 1" in eyrie.error("run", f"--module={eyrie.compile(model)}", *flags)


@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_index_out_of_range_is_an_error(eyrie, index):
    model, inputs = one_node("Gather", floats(3, 2), Given([0, index]))
    message = eyrie.error("run", f"--module={eyrie.compile(model)}", *eyrie.input_flags(inputs))
    assert "OUT_OF_RANGE" in message and "Gather" in message


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("length", "dynamic"), [(400, ()), (1024, ()), (97, ()), (2 * 67, ()), (1, (1,)), (100, (1,))]
)
def test_fourier_transform_takes_any_length(eyrie, length, dynamic):
    x = floats(3, length, 2)
    model, inputs = one_node("DFT", Given(x, *dynamic), inverse=length % 2)
    spectrum = (np.fft.ifft if length % 2 else np.fft.fft)(x[..., 0] + 1j * x[..., 1])
    expected = np.stack([spectrum.real, spectrum.imag], axis=-1).astype(np.float32)
    assert_close(eyrie.run(eyrie.compile(model), inputs)[0], expected, 1e-5)


def test_one_fourier_transform_serves_every_length(eyrie):
    module = eyrie.compile(one_node("DFT", Given(floats(1, 1, 2), 0, 1))[0])
    for length in 2, 3, 8, 9, 1024, 48_000:
        x = floats(2, length, 2)
        spectrum = np.fft.fft(np.float64(x[..., 0]) + 1j * x[..., 1])
        expected = np.stack([spectrum.real, spectrum.imag], axis=-1).astype(np.float32)
        assert_close(eyrie.run(module, [x])[0], expected, 1e-5)


@pytest.mark.parametrize(
    ("operator", "attributes", "mean", "deviation"),
    [
        ("RandomUniformLike", {"low": 1.0, "high": 4.0}, 2.5, 0.75**0.5),
        ("RandomNormalLike", {"mean": -1.0, "scale": 2.0, "seed": 7.0}, -1, 2),
        ("Bernoulli", {}, 0.25, 0.1875**0.5),
    ],
)
def test_random_numbers_have_their_distribution(eyrie, operator, attributes, mean, deviation):
    count = 100_000
    model, inputs = one_node(operator, Given(np.full(count, 0.25, np.float32), 0), **attributes)
    (drawn,) = eyrie.run(eyrie.compile(model), inputs)
    five_errors = 5 * deviation / count**0.5
    assert abs(drawn.mean() - mean) < five_errors and abs(drawn.std() - deviation) < five_errors
    assert abs(np.corrcoef(drawn[1:], drawn[:-1])[0, 1]) < 5 / count**0.5


def test_multinomial_draws_classes_by_their_probability(eyrie):
    chances = f32(0.1, 0.6, 0.3)
    model, inputs = one_node("Multinomial", Given(np.log(chances)[None] + 3), sample_size=40_000)
    (drawn,) = eyrie.run(eyrie.compile(model), inputs)
    np.testing.assert_allclose(np.bincount(drawn[0]) / drawn.size, chances, atol=0.0125)


def test_dropout_in_training_drops_its_ratio_and_rescales_the_rest(eyrie):
    x = floats(40_000)
    model, inputs = one_node("Dropout", Given(x), np.float32(0.75), Given(True), outputs=2)
    y, kept = eyrie.run(eyrie.compile(model), inputs, output_count=2)
    assert abs(kept.mean() - 0.25) < 0.011
    np.testing.assert_array_equal(y, np.where(kept, 4 * x, 0))
