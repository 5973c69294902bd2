"""Fusion, updates in place, loop-carried buffers, and positions that StableHLO clamps."""

import numpy as np

from hazards.cases import case, counting, dynamic, f32, i32, i64, mlir_case
from support.onnx_checks import Given

SQUARE, CUBE = counting(3, 3), counting(2, 3, 4)

FUSION = [
    case(
        "a_reduction_counts_every_broadcast_copy",
        "e = Expand(x, shape)  y0 = ReduceSum(e, last)  y1 = Softmax(e)",
        x=Given(f32([1], [2])),
        shape=i64(2, 4),
        last=i64(-1),
        y0=f32([4], [8]),
        y1=np.full((2, 4), 0.25, np.float32),
    ),
    case(
        "a_row_s_result_is_broadcast_along_columns",
        "s = ReduceSum<keepdims=0>(x, last)  y = Sub(x, s)",
        x=Given(SQUARE),
        last=i64(-1),
        y=SQUARE - f32(3, 12, 21),
    ),
    case(
        "a_value_meets_its_own_transpose",
        "m = MatMul(x, x)  t = Transpose(m)  y = Sub(m, t)",
        x=dynamic(SQUARE),
        y=f32([0, -24, -48], [24, 0, -24], [48, 24, 0]),
    ),
    case(
        "a_size_of_one_broadcasts_at_run_time",
        "s = Add(x, z)  y = ReduceSum<keepdims=0>(s)",
        x=dynamic(f32([1], [2])),
        z=dynamic(f32([10, 20, 30])),
        y=np.float32(129),
    ),
    case(
        "a_value_is_both_a_shape_and_data",
        """shape = Add(sizes, one)  r = Reshape(x, shape)  f = Cast<to=1>(shape)
           y = Mul(r, f)""",
        x=Given(counting(6)),
        sizes=Given(i64(2, 1)),
        one=i64(1),
        y=counting(3, 2) * f32(3, 2),
    ),
    case(
        "chained_views",
        """t = Transpose<perm=[2,0,1]>(x)  r = Reshape(t, rows)  s = Slice(r, at, to, axes, steps)
           p = Pad(s, pads)  u = Transpose(p)  y = Reshape(u, flat)""",
        x=Given(CUBE, 0),
        rows=i64(3, -1),
        at=i64(2, 1),
        to=i64(-9, 7),
        axes=i64(0, 1),
        steps=i64(-1, 3),
        pads=i64(0, 1, 1, -1),
        flat=i64(-1),
        y=f32(0, 0, 0, 0, 22, 13, 4, 0),
    ),
    case(
        "a_narrow_cast_is_not_fused_away",
        """h = Cast<to=10>(x)  y0 = Cast<to=1>(h)
           i = Cast<to=6>(x)  b = Cast<to=3>(i)  y1 = Cast<to=1>(b)""",
        x=Given(f32(2049.5, 300.75)),
        y0=f32(2050, 300.75),
        y1=f32(1, 44),
    ),
]

UPDATE = "stablehlo.dynamic_update_slice"
COUNT = """%zero = stablehlo.constant dense<0> : tensor<i32>
           %one = stablehlo.constant dense<1> : tensor<i32>"""
WHILE_BELOW_TRIPS = """cond {
    %more = stablehlo.compare LT, %i, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
} do {
    %next = stablehlo.add %i, %one : tensor<i32>"""

IN_PLACE = [
    mlir_case(
        "an_input_is_not_overwritten",
        f"""%y0 = {UPDATE} %x, %part, %at : ($x, $part, $at) -> $x
            %y1 = stablehlo.add %x, %y0 : $x""",
        x=f32(1, 2, 3),
        part=f32(9),
        at=np.int32(1),
        y0=f32(1, 9, 3),
        y1=f32(2, 11, 6),
    ),
    mlir_case(
        "two_updates_of_a_live_value",
        f"""%y2 = stablehlo.negate %x : $x
            %y0 = {UPDATE} %y2, %part, %at : ($x, $part, $at) -> $x
            %far = stablehlo.add %at, %at : $at
            %y1 = {UPDATE} %y2, %part, %far : ($x, $part, $at) -> $x""",
        x=f32(1, 2, 3),
        part=f32(9),
        at=np.int32(1),
        y0=f32(-1, 9, -3),
        y1=f32(-1, -2, 9),
        y2=f32(-1, -2, -3),
    ),
    mlir_case(
        "an_update_overlaps_its_own_source",
        f"""%n = stablehlo.negate %x : $x
            %kept = stablehlo.optimization_barrier %n : $x
            %part = stablehlo.slice %kept [0:299] : ($x) -> tensor<299xf32>
            %y = {UPDATE} %kept, %part, %at : ($x, tensor<299xf32>, $at) -> $x""",
        x=counting(300) + 1,
        at=np.int32(1),
        y=-f32(1, *range(1, 300)),
    ),
]


def loops(trips):
    fibonacci = [(1, 0), (1, 1), (2, 1), (3, 2), (5, 3), (8, 5)][trips]
    x, z = f32(1, 2, 3), f32(10, 20, 30)
    return [
        mlir_case(
            f"carried_values_shift_along_{trips}",
            f"""{COUNT}
            %n, %y0, %y1 = stablehlo.while(%i = %zero, %a = %x, %b = %z) : tensor<i32>, $x, $x
            {WHILE_BELOW_TRIPS}
                %sum = stablehlo.add %a, %b : $x
                stablehlo.return %next, %sum, %a : tensor<i32>, $x, $x
            }}""",
            trips=np.int32(trips),
            x=x,
            z=z,
            y0=fibonacci[0] * x + fibonacci[1] * z,
            y1=fibonacci[1] * x + (fibonacci[0] - fibonacci[1]) * z,
        ),
        mlir_case(
            f"one_value_starts_two_buffers_and_stays_live_{trips}",
            f"""{COUNT}
            %y2 = stablehlo.negate %x : $x
            %n, %y0, %y1 = stablehlo.while(%i = %zero, %a = %y2, %b = %y2) : tensor<i32>, $x, $x
            {WHILE_BELOW_TRIPS}
                %written = {UPDATE} %a, %part, %i : ($x, $part, tensor<i32>) -> $x
                %turned = stablehlo.reverse %b, dims = [0] : $x
                stablehlo.return %next, %written, %turned : tensor<i32>, $x, $x
            }}""",
            trips=np.int32(trips),
            x=x,
            part=f32(9),
            y0=np.where(np.arange(3) < trips, np.float32(9), -x),
            y1=-x[:: -1 if trips % 2 else 1],
            y2=-x,
        ),
    ]


FAR_OUT = i64(-1, 3, 4, 2**31, 2**32 + 1, 2**63 - 1, -(2**63), 1)

# The sort's positions come from data, and reach the padding's guard, which is under the gather's.
NESTED_GUARDS = mlir_case(
    "a_gather_from_sorted_padding",
    """%nine = stablehlo.constant dense<9> : tensor<i32>
       %negated = stablehlo.negate %x : $x
       %padded = stablehlo.pad %negated, %nine, low = [0, 1], high = [0, 0], interior = [0, 1]
           : ($x, tensor<i32>) -> tensor<?x4xi32>
       %sorted = "stablehlo.sort"(%padded) ({
         ^bb0(%a: tensor<i32>, %b: tensor<i32>):
           %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
           stablehlo.return %less : tensor<i1>
       }) {dimension = 1 : i64} : (tensor<?x4xi32>) -> tensor<?x4xi32>
       %y = "stablehlo.gather"(%sorted, %at) {slice_sizes = array<i64: 1, 4>, dimension_numbers =
           #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
                             index_vector_dim = 1>} : (tensor<?x4xi32>, $at) -> $y""",
    x=Given(i32([1, 2], [3, 4]), 0),
    at=i32(1, 0),
    y=i32([-4, -3, 9, 9], [-2, -1, 9, 9]),
)

CLAMPED = [
    *(
        mlir_case(
            f"a_slice_is_moved_inside_{name}",
            f"""%y0 = stablehlo.dynamic_slice %x, %at, sizes = [2] : ($x, $at) -> $y0
                %y1 = {UPDATE} %x, %part, %at : ($x, $part, $at) -> $x""",
            x=f32(1, 2, 3, 4),
            part=f32(8, 9),
            at=at,
            y0=f32(1, 2) if at < 0 else f32(3, 4),
            y1=f32(8, 9, 3, 4) if at < 0 else f32(1, 2, 8, 9),
        )
        for name, at in {
            "from_below": np.int64(-(2**63)),
            "from_above": np.int64(2**32),
            "from_unsigned": np.uint64(2**64 - 1),
        }.items()
    ),
    mlir_case(
        "a_gather_clamps_and_a_scatter_drops",
        """%y0 = "stablehlo.gather"(%x, %at) {slice_sizes = array<i64: 1>, dimension_numbers =
               #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0],
                                 index_vector_dim = 1>} : ($x, $at) -> $y0
           %y1 = "stablehlo.scatter"(%x, %at, %values) ({
             ^bb0(%old: tensor<i32>, %new: tensor<i32>):
               %sum = stablehlo.add %old, %new : tensor<i32>
               stablehlo.return %sum : tensor<i32>
           }) {scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
               scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
               : ($x, $at, $values) -> $x""",
        x=dynamic(i32(1, 2, 3, 4)),
        at=FAR_OUT,
        values=counting(8, dtype=np.int32) * 10,
        y0=i32(1, 4, 4, 4, 4, 4, 1, 2),
        y1=i32(1, 72, 3, 14),
    ),
]

GROUPS = {
    "fusion": FUSION,
    "updates": [*IN_PLACE, *CLAMPED, NESTED_GUARDS],
    "loops": [one for trips in (0, 1, 5) for one in loops(trips)],
}
