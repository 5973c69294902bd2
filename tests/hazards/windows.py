"""Windows, padding, resizing, and attributes whose meaning changed between opsets."""

import numpy as np

from hazards.cases import INF, case, counting, dynamic, f32, i64
from support.onnx_checks import Given


def signal(*values):
    return f32(*values).reshape(1, 1, -1)


RISING, NEGATIVE = signal(1, 2, 3, 4, 5), signal(-1, -2, -3, -4, -5)
ONE_EACH_SIDE = i64(0, 0, 1, 0, 0, 1)

POOLS = [
    # Rounding up would give a fourth window, but it would start in the padding.
    case(
        "ceil_mode_starts_no_window_in_padding",
        "y = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)",
        x=dynamic(NEGATIVE),
        y=signal(-1, -2, -4),
    ),
    # The last window has an element, a pad, and a place beyond the padding, which never counts.
    case(
        "ceil_mode_counts_padding_but_no_overhang",
        """y0 = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1,
                            count_include_pad=1>(x)
           y1 = AveragePool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1>(x)""",
        x=Given(signal(3, 6, 9, 12)),
        y0=signal(3, 9, 6),
        y1=signal(4.5, 9, 12),
        tolerance=2e-7,
    ),
    case(
        "dilated_pool_and_its_indices",
        """y0, y1 = MaxPool<kernel_shape=[2], dilations=[2], strides=[2], pads=[1,0],
                            ceil_mode=1>(x)""",
        x=Given(signal(-9, -INF, -7, -3, -1)),
        y0=signal(-INF, -3, -3),
        y1=i64(1, 3, 3).reshape(1, 1, 3),
    ),
    case(
        "zeros_padded_before_a_maximum_take_part",
        "p = Pad(x, pads)  y = MaxPool<kernel_shape=[3], pads=[1,1]>(p)",
        x=Given(NEGATIVE),
        pads=ONE_EACH_SIDE,
        y=signal(0, 0, -1, -2, -3, 0, 0),
    ),
    case(
        "zeros_padded_before_an_average_are_counted",
        "p = Pad(x, pads)  y = AveragePool<kernel_shape=[2], pads=[1,1]>(p)",
        x=Given(RISING),
        pads=ONE_EACH_SIDE,
        y=signal(0, 0.5, 1.5, 2.5, 3.5, 4.5, 2.5, 0),
    ),
    case(
        "other_padding_is_not_a_convolution_s_own",
        """p = Pad(x, pads, seven)  y0 = Conv<pads=[1,1]>(p, w)
           q = Pad<mode="reflect">(x, pads)  y1 = Conv<pads=[1,0]>(q, w)""",
        x=dynamic(RISING[..., :3]),
        pads=ONE_EACH_SIDE,
        seven=np.float32(7),
        w=signal(100, 10, 1),
        y0=signal(71, 712, 123, 237, 370),
        y1=signal(21, 212, 123, 232),
    ),
    case(
        "padding_stays_zero_after_a_fused_bias",
        "s = Add(x, five)  y = Conv<pads=[1,1]>(s, w)",
        x=Given(RISING[..., :3]),
        five=np.float32(5),
        w=signal(100, 10, 1),
        y=signal(67, 678, 780),
    ),
    case(
        "what_is_cropped_does_not_wrap_round",
        'y0 = Pad<mode="wrap">(x, fixed)  y1 = Pad<mode="wrap">(x, given)',
        x=dynamic(RISING),
        fixed=i64(0, 0, -2, 0, 0, 4),
        given=Given(i64(0, 0, 2, 0, 0, -1)),
        y0=signal(3, 4, 5, 3, 4, 5, 3),
        y1=signal(3, 4, 1, 2, 3, 4),
    ),
    case(
        "same_padding_puts_the_odd_one_where_asked",
        """y0 = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, w)
           y1 = Conv<auto_pad="SAME_LOWER", strides=[2]>(x, w)""",
        x=Given(RISING),
        w=signal(10, 1),
        y0=signal(12, 34, 50),
        y1=signal(1, 23, 45),
    ),
]


def resize(name, attributes, x, y, scale=None):
    operands = "x, , scales" if scale else "x, , , sizes"
    target = {"scales": f32(1, 1, scale)} if scale else {"sizes": i64(1, 1, len(y))}
    body = f"y = Resize<{attributes}>({operands})"
    return case(name, body, x=Given(signal(*x)), y=signal(*y), tolerance=1e-6, **target)


HALFWAY = 'coordinate_transformation_mode="asymmetric", nearest_mode='
LINEAR = 'mode="linear", coordinate_transformation_mode='

RESIZES = [
    resize("ties_go_down", f'{HALFWAY}"round_prefer_floor"', [1, 2, 3], [1, 1, 2, 2, 3, 3], 2),
    resize("ties_go_up", f'{HALFWAY}"round_prefer_ceil"', [1, 2, 3], [1, 2, 2, 3, 3, 3], 2),
    resize("halving_meets_only_ties", 'mode="nearest"', [1, 2, 3, 4, 5, 6], [1, 3, 5]),
    resize("borders_are_clamped", 'mode="linear"', [4, 8], [4, 5, 7, 8], 2),
    resize("corners_of_one_element", f'{LINEAR}"align_corners"', [4, 8, 6], [4]),
    resize("pytorch_takes_the_first_of_one", f'{LINEAR}"pytorch_half_pixel"', [4, 8, 6], [4]),
    resize("the_scale_is_not_the_ratio", 'mode="linear"', [0, 6, 12, 18], [2, 12], 0.6),
    case(
        "outside_the_crop_is_extrapolated",
        f'y = Resize<{LINEAR}"tf_crop_and_resize", extrapolation_value=-1.0>(x, region, , sizes)',
        x=Given(signal(2, 4, 8)),
        region=f32(0, 0, 0.5, 1, 1, 1.5),
        sizes=i64(1, 1, 5),
        y=signal(4, 6, 8, -1, -1),
    ),
]

ZEROS = np.zeros((1, 2, 4), np.float32)

OPSETS = [
    case("softmax_11_flattens", "y = Softmax(x)", opset=11, x=Given(ZEROS), y=ZEROS + 1 / 8),
    case("softmax_13_takes_one_axis", "y = Softmax(x)", opset=13, x=Given(ZEROS), y=ZEROS + 1 / 4),
    case(
        "resize_10_is_asymmetric",
        'y = Resize<mode="linear">(x, scales)',
        opset=10,
        x=Given(signal(4, 8)),
        scales=f32(1, 1, 2),
        y=signal(4, 6, 8, 8),
    ),
    case(
        "axes_are_attributes_in_11",
        "s = ReduceSum<axes=[0], keepdims=0>(x)  y = Unsqueeze<axes=[-1]>(s)",
        opset=11,
        x=Given(counting(2, 2)),
        y=f32([2], [4]),
    ),
    case(
        "no_axes_can_mean_all_or_none",
        """y0 = ReduceSum<keepdims=0>(x, none)
           y1 = ReduceSum<noop_with_empty_axes=1>(x, none)""",
        opset=13,
        x=Given(counting(2, 2)),
        none=i64(),
        y0=np.float32(6),
        y1=counting(2, 2),
    ),
    *(
        case(
            f"roi_align_{opset}_has_its_own_pixel_centres",
            "y = RoiAlign<output_height=1, output_width=1, sampling_ratio=1>(x, box, image)",
            opset=opset,
            x=Given(counting(1, 1, 4, 4)),
            box=f32([0, 0, 2, 2]),
            image=i64(0),
            y=f32([[[centre]]]),
        )
        for opset, centre in [(10, 5), (16, 2.5)]
    ),
]

GROUPS = {"windows": POOLS, "resizing_and_opsets": RESIZES + OPSETS}
