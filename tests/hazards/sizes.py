"""Empty tensors, odd slices, and positions that need more than 32 bits."""

import numpy as np

from hazards.cases import INF, case, counting, dynamic, f32, i32, i64, mlir_case
from support.onnx_checks import Given

LOWEST, HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def empty(*shape):
    return np.zeros(shape, np.float32)


def empty_cases(suffix, given):
    return [
        case(
            f"reducing_nothing_{suffix}",
            """a = ReduceSum(x, one)  b = ReduceProd(x, one)  c = ReduceMax(x, one)
               d = ReduceMin(x, one)  e = ReduceLogSumExp(x, one)  f = ReduceMean(x, one)
               y = Concat<axis=1>(a, b, c, d, e, f)""",
            x=given(empty(2, 0)),
            one=i64(1),
            # ONNX leaves the mean undefined. ONNX Runtime gives 0, which exporters rely on.
            y=f32(*[[0, 1, -INF, INF, -INF, 0]] * 2),
        ),
        case(
            f"a_product_of_no_depth_is_its_bias_{suffix}",
            "y = Gemm(x, w, bias)",
            x=given(empty(2, 0)),
            w=given(empty(0, 3)),
            bias=f32(1, 2, 3),
            y=f32([1, 2, 3], [1, 2, 3]),
        ),
        case(
            f"nothing_passes_through_{suffix}",
            """m = MatMul(x, w)  y0 = Softmax(m)  y1 = Concat<axis=0>(m, w, m)
               y2 = Pad(m, pads, nine)  y3 = CumSum(x, zero)""",
            x=given(empty(0, 2)),
            w=counting(2, 2),
            pads=i64(1, 0, 0, 0),
            nine=np.float32(9),
            zero=np.int64(0),
            y0=empty(0, 2),
            y1=counting(2, 2),
            y2=f32([9, 9]),
            y3=empty(0, 2),
        ),
        case(
            f"no_indices_{suffix}",
            "y0 = Gather(x, at)  y1 = ScatterElements(x, at, y0)",
            x=Given(f32(1, 2, 3)),
            at=given(i64()),
            y0=empty(0),
            y1=f32(1, 2, 3),
        ),
    ]


EMPTY = [
    *empty_cases("static", Given),
    *empty_cases("dynamic", dynamic),
    case(
        "data_selects_nothing",
        "kept = Compress<axis=0>(x, mask)  y0 = Neg(kept)  y1 = ReduceSum<keepdims=0>(y0)",
        x=Given(f32(1, 2, 3)),
        mask=Given(np.zeros(3, bool)),
        y0=empty(0),
        y1=np.float32(0),
    ),
]

# Each is a start, an end, a step, and what they take from 0 to 4.
BOUNDS = [
    (-1, LOWEST, -1, [4, 3, 2, 1, 0]),
    (HIGHEST, 0, -2, [4, 2]),
    (-99, -99, -1, [0]),  # unlike in Python, a backward start is clamped to the first element
    (3, 1, 1, []),
    (1, 3, -1, []),
    (5, HIGHEST, 1, []),
    (LOWEST, -1, 3, [0, 3]),
    (1, HIGHEST, HIGHEST, [1]),
    (3, LOWEST, LOWEST, [3]),
]


def slices(name, given_data, given_bound):
    arrays, lines = {}, []
    for i, (*bounds, taken) in enumerate(BOUNDS):
        for letter, bound in zip("abs", bounds, strict=True):
            arrays[f"{letter}{i}"] = given_bound(i64(bound))
        arrays[f"y{i}"] = f32(*taken)
        lines.append(f"y{i} = Slice(x, a{i}, b{i}, axes, s{i})")
    return case(name, "\n".join(lines), x=given_data(counting(5)), axes=i64(-1), **arrays)


SLICES = [
    slices("slices_of_a_dynamic_size", dynamic, np.asarray),
    slices("slices_with_bounds_from_data", Given, Given),
    case(
        "negative_indices_count_from_the_end",
        """y0 = Gather<axis=-1>(x, at)  y1 = GatherElements<axis=-2>(x, table)
           y2 = GatherND(x, pairs)  y3 = ScatterND(x, pairs, nines)
           y4 = OneHot(at, three, values)""",
        x=dynamic(counting(2, 3)),
        at=Given(i32(-1, -3)),
        table=Given(i64([-1, -2, 0])),
        pairs=Given(i64([-1, -3], [-2, -1])),
        nines=f32(9, 9),
        three=np.int64(3),
        values=f32(0, 1),
        y0=f32([2, 0], [5, 3]),
        y1=f32([3, 1, 2]),
        y2=f32(3, 2),
        y3=f32([0, 1, 9], [9, 4, 5]),
        y4=f32([0, 0, 1], [1, 0, 0]),
    ),
]

# These tensors are never stored, so only the optimised module can run.
FAR = [
    mlir_case(
        "a_far_slice_of_a_reshaped_count",
        """%all = stablehlo.iota dim = 0 : tensor<15000000000xi64>
           %rows = stablehlo.reshape %all : (tensor<15000000000xi64>) -> tensor<150000x100000xi64>
           %y = stablehlo.dynamic_slice %rows, %row, %column, sizes = [2, 3]
               : (tensor<150000x100000xi64>, $row, $column) -> $y""",
        row=np.int32(149_000),
        column=np.int32(99_990),
        y=14_900_099_990 + i64([0, 1, 2], [100_000, 100_001, 100_002]),
    ),
    mlir_case(
        "a_far_slice_of_a_flattened_broadcast",
        """%rows = stablehlo.broadcast_in_dim %x, dims = [1] : ($x) -> tensor<2000000000x7xf32>
           %all = stablehlo.reshape %rows : (tensor<2000000000x7xf32>) -> tensor<14000000000xf32>
           %y = stablehlo.dynamic_slice %all, %at, sizes = [20]
               : (tensor<14000000000xf32>, $at) -> $y""",
        x=counting(7),
        at=np.int64(13_000_000_000),
        y=f32(*[(13_000_000_000 + i) % 7 for i in range(20)]),
    ),
]

GROUPS = {"empty": EMPTY, "slices": SLICES}
