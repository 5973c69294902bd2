"""NaN, infinity, signed zero, and sums that overflow, cancel or drift."""

import math

import numpy as np

from hazards.cases import (
    INF,
    NAN,
    case,
    counting,
    dynamic,
    f16,
    f32,
    i64,
    mlir_case,
    repeated,
    side_by_side,
)
from support.onnx_checks import Given

EDGES = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0]
# What each operation gives for the values above.
UNARY = {
    "stablehlo.negate": [NAN, -INF, INF, -0.0, 0.0, -1, 1],
    "stablehlo.abs": [NAN, INF, INF, 0.0, 0.0, 1, 1],
    "stablehlo.sign": [NAN, 1, -1, 0.0, -0.0, 1, -1],
    "stablehlo.floor": EDGES,
    "stablehlo.ceil": EDGES,
    "stablehlo.round_nearest_even": EDGES,
    "stablehlo.round_nearest_afz": EDGES,
    "stablehlo.sqrt": [NAN, INF, NAN, 0.0, -0.0, 1, NAN],
    "stablehlo.rsqrt": [NAN, 0.0, NAN, INF, -INF, 1, NAN],
    "stablehlo.exponential": [NAN, INF, 0.0, 1, 1, 2.71828183, 0.367879441],
    "stablehlo.exponential_minus_one": [NAN, INF, -1, 0.0, -0.0, 1.71828183, -0.632120559],
    "stablehlo.log": [NAN, INF, NAN, -INF, -INF, 0.0, NAN],
    "stablehlo.log_plus_one": [NAN, INF, NAN, 0.0, -0.0, 0.693147181, -INF],
    "stablehlo.tanh": [NAN, 1, -1, 0.0, -0.0, 0.761594156, -0.761594156],
    "stablehlo.logistic": [NAN, 1, 0.0, 0.5, 0.5, 0.731058579, 0.268941421],
    "stablehlo.sine": [NAN, NAN, NAN, 0.0, -0.0, 0.841470985, -0.841470985],
    "math.erf": [NAN, 1, -1, 0.0, -0.0, 0.842700793, -0.842700793],
}

LEFT = [NAN, 1.0, 0.0, -0.0, -0.0, INF, INF, 1.0, -1.0, 0.0, -3.0]
RIGHT = [1.0, NAN, -0.0, 0.0, -0.0, INF, -INF, -0.0, INF, INF, 3.0]
BINARY = {
    "stablehlo.add": [NAN, NAN, 0.0, 0.0, -0.0, INF, NAN, 1, INF, INF, 0.0],
    "stablehlo.subtract": [NAN, NAN, 0.0, -0.0, 0.0, NAN, INF, 1, -INF, -INF, -6],
    "stablehlo.multiply": [NAN, NAN, -0.0, -0.0, 0.0, INF, -INF, -0.0, -INF, NAN, -9],
    "stablehlo.divide": [NAN, NAN, NAN, NAN, NAN, NAN, NAN, -INF, -0.0, 0.0, -1],
    "stablehlo.remainder": [NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, -1, 0.0, -0.0],
    "stablehlo.maximum": [NAN, NAN, 0.0, 0.0, -0.0, INF, INF, 1, INF, INF, 3],
    "stablehlo.minimum": [NAN, NAN, -0.0, -0.0, -0.0, INF, -INF, -0.0, -1, 0.0, -3],
    "stablehlo.power": [NAN, 1, 1, 1, 1, INF, 0.0, 1, 1, 0.0, -27],
}


def edge_cases(dtype, tolerance):
    suffix = np.dtype(dtype).name
    unary = {f"{name} %x : $x": row for name, row in UNARY.items()}
    binary = {f"{name} %x, %z : $x": row for name, row in BINARY.items()}
    x, z, edges = (np.array(values, dtype) for values in (LEFT, RIGHT, EDGES))
    return [
        side_by_side(f"unary_{suffix}", unary, dtype, tolerance=tolerance, x=edges),
        side_by_side(f"binary_{suffix}", binary, dtype, tolerance=tolerance, x=x, z=z),
    ]


def comparison(direction, expected):
    operation = f"%b = stablehlo.compare {direction}, %x, %z : ($x, $z) -> $y0\n"
    body = operation + "%y0 = stablehlo.not %b : $y0"
    x, z = repeated(f32(*LEFT)), repeated(f32(*RIGHT))
    return mlir_case(f"not_{direction}", body, x=x, z=z, y0=repeated(np.array(expected, bool)))


FAR_AND_NEAR = f32(1e-20, -1e-5, 0.3, -0.99, 1.01, 5, -8, 80, 89, -89, 1e10, -1e30)
FUNCTIONS = {
    "stablehlo.exponential_minus_one": np.expm1,
    "stablehlo.log": np.log,
    "stablehlo.log_plus_one": np.log1p,
    "stablehlo.cbrt": np.cbrt,
    "stablehlo.tanh": np.tanh,
    "math.sinh": np.sinh,
    "math.cosh": np.cosh,
    "math.asin": np.arcsin,
    "math.acos": np.arccos,
    "math.atan": np.arctan,
    "math.asinh": np.arcsinh,
    "math.acosh": np.arccosh,
    "math.atanh": np.arctanh,
    "math.erf": np.vectorize(math.erf),
    "math.erfc": np.vectorize(math.erfc),
}


def functions_far_and_near(dtype, tolerance):
    """Naive formulas cancel near zero, and overflow before their results do."""
    with np.errstate(all="ignore"):
        table = {
            f"{name} %x : $x": function(FAR_AND_NEAR.astype(np.float64)).astype(dtype)
            for name, function in FUNCTIONS.items()
        }
    return side_by_side(
        f"far_and_near_{np.dtype(dtype).name}",
        table,
        dtype,
        tolerance=tolerance,
        x=FAR_AND_NEAR.astype(dtype),
    )


ELEMENTS = [
    functions_far_and_near(np.float32, 1e-5),
    functions_far_and_near(np.float64, 1e-13),
    *edge_cases(np.float64, 1e-8),  # the tables have nine digits
    *edge_cases(np.float32, 2e-6),
    *edge_cases(np.float16, 1e-3),
    side_by_side(
        "false_identities",
        {
            "stablehlo.add %x, %zero : $x": [NAN, INF, -INF, 0.0, 0.0, 1, -1],
            "stablehlo.multiply %x, %zero : $x": [NAN, NAN, NAN, 0.0, -0.0, 0.0, -0.0],
            "stablehlo.subtract %zero, %x : $x": [NAN, -INF, INF, 0.0, 0.0, -1, 1],
            "stablehlo.subtract %x, %x : $x": [NAN, NAN, NAN, 0.0, 0.0, 0.0, 0.0],
            "stablehlo.divide %x, %x : $x": [NAN, NAN, NAN, NAN, NAN, 1, 1],
            "stablehlo.divide %zero, %x : $x": [NAN, 0.0, -0.0, NAN, NAN, 0.0, -0.0],
            "stablehlo.maximum %x, %zero : $x": [NAN, INF, 0.0, 0.0, 0.0, 1, 0.0],
            "stablehlo.minimum %zero, %x : $x": [NAN, 0.0, -INF, 0.0, -0.0, 0.0, -1],
        },
        np.float32,
        "%zero = stablehlo.constant dense<0.0> : $x",
        x=f32(*EDGES),
    ),
    comparison("LT", [1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0]),
    comparison("GE", [1, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1]),
]


def one_in_each_row(value, elsewhere, size=37):
    """Row i holds the value in column i, so it meets every lane of a body and of a tail."""
    return np.where(np.eye(size, dtype=bool), value, elsewhere).astype(np.float32)


def column(value, size=37):
    return np.full((size, 1), value, np.float32)


LAST = i64(-1)
# A small value in the first row and an infinity in the next, which a tail must not run into.
NEIGHBOURS = np.stack([np.full(19, 0.25, np.float32), np.full(19, INF, np.float32)])

REDUCTIONS = [
    case(
        "a_nan_wins_from_any_lane",
        """a = ReduceMax(x, last)  b = ReduceMin(x, last)  c = ReduceSum(x, last)
           y = Concat<axis=1>(a, b, c)""",
        x=Given(one_in_each_row(NAN, 1)),
        last=LAST,
        y=np.tile(column(NAN), 3),
    ),
    case(
        "zeros_are_ordered_from_any_lane",
        "y0 = ReduceMax(x, last)  n = Neg(x)  y1 = ReduceMin(n, last)",
        x=dynamic(one_in_each_row(0.0, -0.0)),
        last=LAST,
        y0=column(0.0),
        y1=column(-0.0),
    ),
    case(
        "a_sum_starts_at_positive_zero_at_any_length",
        "y0 = ReduceSum(one, last)  y1 = ReduceSum(open, last)  y2 = ReduceSum(vector, last)",
        one=Given(f32([-0.0])),
        open=dynamic(f32([-0.0])),
        vector=Given(np.full((1, 32), -0.0, np.float32)),
        last=LAST,
        y0=f32([0.0]),
        y1=f32([0.0]),
        y2=f32([0.0]),
    ),
    case(
        "a_tail_adds_nothing",
        "y0 = MatMul(x, w)  r = Reciprocal(x)  y1 = ReduceSum(r, last)",
        x=Given(NEIGHBOURS),
        w=np.ones((19, 3), np.float32),
        last=LAST,
        y0=f32([4.75] * 3, [INF] * 3),
        y1=f32([76], [0]),
    ),
    case(
        "a_zero_weight_does_not_hide_an_infinity",
        "y = MatMul(x, w)",
        x=Given(f32([INF, 1], [2, 1])),
        w=f32([0, 1], [1, 1]),
        y=f32([NAN, INF], [1, 3]),
    ),
    case(
        "softmax_of_extremes",
        "y0 = Softmax(x)  y1 = ReduceLogSumExp(x, last)",
        x=Given(f32([-INF, -INF], [-INF, 3], [3e38, 3e38], [-3e38, 3e38], [INF, 0], [NAN, 0])),
        last=LAST,
        y0=f32([NAN, NAN], [0, 1], [0.5, 0.5], [0, 1], [NAN, NAN], [NAN, NAN]),
        y1=f32([-INF], [3], [3e38], [3e38], [INF], [NAN]),
    ),
    case(
        "activations_do_not_overflow",
        """a = Softplus(x)  b = Sigmoid(x)  c = Tanh(x)  d = Elu(x)  e = Relu(x)
           y = Concat<axis=0>(a, b, c, d, e)""",
        x=Given(f32(200, -200, NAN)),
        y=f32(200, 0, NAN, 1, 0, NAN, 1, -1, NAN, 200, -1, NAN, 200, 0, NAN),
    ),
]

KEYS = np.ones((1, 1, 20, 4), np.float32)
VALUES = np.tile(counting(20, 1), 4)[None, None] + 1
# The first row sees no key, the second only the last, and the third only keys 3 and 17.
SEEN = np.array([[False] * 20, np.arange(20) == 19, np.isin(np.arange(20), [3, 17])])
SPREAD = np.resize(f32(-1, 1), (2, 64))

SUMS = [
    case(
        "fully_masked_attention_rows",
        """y0 = Attention(q, k, v, seen)
           t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Where(seen, s, never)
           p = Softmax(m)  y1 = MatMul(p, v)""",
        opset=23,
        q=Given(KEYS[:, :, :3]),
        k=Given(KEYS, 2),
        v=Given(VALUES, 2),
        seen=Given(SEEN, 1),
        never=np.float32(-INF),
        y0=f32([[[0] * 4, [20] * 4, [11] * 4]]),
        y1=f32([[[NAN] * 4, [20] * 4, [11] * 4]]),
    ),
    case(
        "half_sums_pass_65504_on_the_way",
        "y0 = ReduceSum(x, last)  y1 = ReduceMean(x, last)  y2 = MatMul(x, w)",
        x=Given(np.repeat(f16([60000, -59968], [60000, 60000]), 32, axis=1)),
        last=LAST,
        w=np.ones((64, 8), np.float16),
        y0=f16([1024], [INF]),
        y1=f16([16], [60000]),
        y2=f16([1024] * 8, [INF] * 8),
    ),
    case(
        "half_sums_do_not_stall_at_2048",
        "y0 = ReduceSum(x, last)  y1 = GlobalAveragePool(x)",
        x=Given(np.ones((1, 1, 5000), np.float16)),
        last=LAST,
        y0=f16([[5000]]),
        y1=f16([[1]]),
    ),
    case(
        "half_squares_do_not_overflow",
        "y0 = LayerNormalization(x, scale)  y1 = ReduceL2(x, last)",
        x=Given((SPREAD * 1000).astype(np.float16)),
        scale=np.ones(64, np.float16),
        last=LAST,
        y0=SPREAD.astype(np.float16),
        y1=f16([8000], [8000]),
    ),
    case(
        "variance_of_large_close_values",
        """y0 = LayerNormalization<epsilon=0.0>(x, scale)
           y1 = InstanceNormalization<epsilon=0.0>(x, ones, zeros)
           y2 = MeanVarianceNormalization<axes=[2]>(x)""",
        x=Given(SPREAD[None] + 100_000),
        scale=np.ones(64, np.float32),
        ones=f32(1, 1),
        zeros=f32(0, 0),
        y0=SPREAD[None],
        y1=SPREAD[None],
        y2=SPREAD[None],
        tolerance=1e-6,
    ),
]

LONG_SUMS = [
    # One running total would be off by up to 3e-3.
    case(
        "long_sums_do_not_drift",
        "y0 = ReduceSum(x, last)  y1 = ReduceSum(z)  y2 = ReduceMean(columns, first)",
        x=Given(np.full((2, 300_001), 0.1, np.float32)),
        z=dynamic(np.full((30_001, 10), 0.1, np.float32)),
        columns=Given(np.full((30_001, 20), 0.1, np.float32), 0),
        last=LAST,
        first=i64(0),
        y0=f32([30_000.1], [30_000.1]),
        y1=f32([30_001]),
        y2=f32([0.1] * 20),
        tolerance=3e-6,
    ),
]

GROUPS = {
    "float_edges": ELEMENTS,
    "float_reductions": REDUCTIONS,
    "float_sums": SUMS,
    "long_sums": LONG_SUMS,
}
