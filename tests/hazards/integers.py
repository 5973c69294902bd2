"""Division, shifts and casts at the ends of each integer type, and quantisation."""

import itertools
import math

import ml_dtypes
import numpy as np

from hazards.cases import INF, NAN, case, f32, i8, i32, i64, mlir_type, repeated, side_by_side, u8
from support.onnx_checks import Given

TYPES = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def quotient(x, z):
    return abs(x) // abs(z) * (1 if (x < 0) == (z < 0) else -1) if z else -1


def arithmetic(dtype):
    """The results come from Python's unbounded integers, by the rules of StableHLO."""
    limits = np.iinfo(dtype)
    bits, half = limits.bits, 2 ** (limits.bits - 1)
    left = wrapped([7, -7, 0, half, half - 1], dtype).tolist()
    right = wrapped([2, -2, 0, -1, bits - 1, bits, bits + 1, 65, half], dtype).tolist()
    pairs = list(itertools.product(left, right))

    def count(z):
        return z if 0 <= z < bits else bits

    rules = {
        "divide %x, %z": quotient,
        "remainder %x, %z": lambda x, z: x - quotient(x, z) * z,
        "shift_left %x, %z": lambda x, z: x << count(z),
        "shift_right_logical %x, %z": lambda x, z: x % 2**bits >> count(z),
        "shift_right_arithmetic %x, %z": lambda x, z: (x + half) % 2**bits - half >> count(z),
        "multiply %x, %z": lambda x, z: x * z,
        # A C compiler treats a known divisor differently.
        "divide %x, %ones": lambda x, _: quotient(x, right[3]),
        "remainder %x, %zero": lambda x, _: x,
    }
    table = {
        f"stablehlo.{name} : $x": wrapped(itertools.starmap(rule, pairs), dtype)
        for name, rule in rules.items()
    }
    constants = "%zero = stablehlo.constant dense<0> : $x\n%ones = stablehlo.not %zero : $x"
    x, z = (np.array(values, dtype) for values in zip(*pairs, strict=True))
    return side_by_side(f"arithmetic_{np.dtype(dtype).name}", table, dtype, constants, x=x, z=z)


def casts(source):
    """A float is truncated and saturates, and NaN gives 0."""
    values = [NAN, INF, -INF, -0.9, 2.9, -2.9, 128, -129, 256, 65536, 2**31, 2**32, 2**63, -(2**64)]
    with np.errstate(over="ignore"):
        x = np.array([float(value) for value in values]).astype(source)
    table, narrowing = {}, ""
    for i, dtype in enumerate(TYPES):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        kind = mlir_type(np.zeros((len(TYPES), len(repeated(x))), dtype))
        narrowing += f"%narrow{i} = stablehlo.convert %x : ($x) -> {kind}\n"
        row = [0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()]
        table[f"stablehlo.convert %narrow{i} : ({kind}) -> $y"] = wrapped(row, np.int64)
    return side_by_side(f"casts_from_{np.dtype(source).name}", table, np.int64, narrowing, x=x)


LOWEST = np.iinfo(np.int32).min

ONNX_ARITHMETIC = [
    case(
        "onnx_has_two_remainders",
        "a = Mod(x, z)  b = Mod<fmod=1>(x, z)  c = Div(x, z)  y = Concat<axis=0>(a, b, c)",
        x=Given(i32(7, -7, 7, -7, -6, LOWEST)),
        z=Given(i32(3, 3, -3, -3, 3, -1)),
        y=i32(*[1, 2, -2, -1, 0, 0], *[1, -1, 1, -1, 0, 0], *[2, -2, -2, 2, -2, LOWEST]),
    ),
    case(
        "arithmetic_on_sizes_truncates_too",
        """n = Shape(x)  less = Sub(n, ten)  a = Div(less, two)  b = Mod(less, two)
           c = Mod<fmod=1>(less, two)  y = Concat<axis=0>(a, b, c)""",
        x=Given(f32(0, 0, 0), 0),
        ten=i64(10),
        two=i64(2),
        y=i64(-3, 1, -1),
    ),
    case(
        "wide_integers_never_pass_through_floats",
        "a = ReduceSum(x)  b = ReduceMax(x)  c = ArgMax(x)  y = Concat<axis=0>(a, b, c)",
        x=Given(i64(2**60, 2**60 + 1)),
        y=i64(2**61 + 1, 2**60 + 1, 1),
    ),
]


def int4(*values):
    return np.array(values, np.int8).astype(ml_dtypes.int4)


def ragged_matmul():
    """Groups of 16 along a depth of 37, so each row of an odd width starts in mid-byte."""
    depth, columns = 37, 5
    stored = (np.arange(depth * columns).reshape(depth, columns) * 7 % 16 - 8).astype(np.int8)
    zeros = (np.arange(3 * columns).reshape(3, columns) % 5 - 2).astype(np.int8)
    scales = (2.0 ** (np.arange(3 * columns).reshape(3, columns) % 3)).astype(np.float32)
    group = np.arange(depth) // 16
    x = (np.arange(3 * depth).reshape(3, depth) % 7 - 3).astype(np.float32)
    return case(
        "int4_in_ragged_groups",
        "w = DequantizeLinear<axis=0, block_size=16>(stored, scales, zeros)  y = MatMul(x, w)",
        x=Given(x, 0),
        stored=int4(*stored),
        scales=scales,
        zeros=int4(*zeros),
        y=x @ ((stored - zeros[group]) * scales[group]),
    )


def ragged_nbits():
    """The last group is padded in the file, with values that must not be read."""
    depth, columns = 41, 3
    stored = (np.arange(columns * 48).reshape(columns, 3, 16) * 5 % 16).astype(np.uint8)
    zeros = u8([1, 15, 8, 9], [0, 3, 12, 9], [7, 7, 2, 9])
    scales = f32([1, 2, 4], [0.5, 1, 2], [4, 2, 1])
    weights = (stored.astype(np.float32) - zeros[:, :3, None]) * scales[..., None]
    x = (np.arange(depth) % 9 - 4).astype(np.float32)[None]
    return case(
        "packed_int4_in_ragged_groups",
        "y = com.microsoft.MatMulNBits<K=41, N=3, bits=4, block_size=16>(x, stored, scales, zeros)",
        x=Given(x),
        stored=stored[..., ::2] | stored[..., 1::2] << 4,
        scales=scales,
        zeros=zeros[:, ::2] | zeros[:, 1::2] << 4,
        y=x @ weights.reshape(columns, 48)[:, :depth].T,
    )


QUANTISED = [
    # The zero point is odd, and is added after a tie has gone to the even side.
    case(
        "quantising_rounds_ties_to_even_and_saturates",
        "y0 = QuantizeLinear(x, two, signed)  y1 = QuantizeLinear(x, two, unsigned)",
        x=Given(repeated(f32(1, 3, 5, -1, -3, -5, 0.9999999, 600, -600, INF, -INF))),
        two=np.float32(2),
        signed=np.int8(1),
        unsigned=np.uint8(1),
        y0=repeated(i8(1, 3, 3, 1, -1, -1, 1, 127, -128, 127, -128)),
        y1=repeated(u8(1, 3, 3, 1, 0, 0, 1, 255, 0, 255, 0)),
    ),
    # A pair of these products overflows the 16 bits that pmaddubsw has for them.
    case(
        "byte_products_do_not_saturate",
        """y0 = MatMulInteger(x, w)  y1 = MatMulInteger(x, w, high, far)
           y2 = QLinearMatMul(x, one, low, w, one, near, one, near)""",
        x=Given(np.full((5, 67), 255, np.uint8)),
        w=np.tile(i8(127, -128), (67, 9)),
        high=np.uint8(1),
        far=np.int8(-128),
        low=np.uint8(0),
        near=np.int8(0),
        one=np.float32(1),
        y0=np.tile(i32(255 * 127 * 67, -255 * 128 * 67), (5, 9)),
        y1=np.tile(i32(254 * 255 * 67, 0), (5, 9)),
        y2=np.tile(i8(127, -128), (5, 9)),
    ),
    case(
        "quantised_padding_is_the_zero_point",
        "y = ConvInteger<pads=[1,1]>(x, w, zero)",
        x=Given(u8([[101, 102, 103]])),
        w=u8([[100, 10, 1]]),
        zero=np.uint8(100),
        y=i32([[12, 123, 230]]),
    ),
    case(
        "int4_of_an_odd_size",
        """q = QuantizeLinear(x, one, zero)  t = Transpose(q)
           y = DequantizeLinear(t, one)""",
        x=Given(f32([-99, -8.5, -1], [0.5, 1.5, 6], [99, 5, -4])),
        one=np.float32(1),
        zero=int4(1).reshape(()),
        y=f32([-8, 1, 7], [-7, 3, 6], [0, 7, -3]),
    ),
    ragged_matmul(),
    ragged_nbits(),
]

GROUPS = {
    "integer_edges": [arithmetic(dtype) for dtype in TYPES],
    "casts": [casts(dtype) for dtype in (np.float16, np.float32, np.float64)],
    "quantisation": ONNX_ARITHMETIC + QUANTISED,
}
