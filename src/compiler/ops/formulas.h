// Scalar functions that are written with the graph's scalar operations.
//
// Those that take several steps expect f32 or f64: widen a narrow float first, and cast back after.
#pragma once

#include "compiler/ops/sizes.h"

// The type in which to work on, or to sum, elements of this type: f32 for the narrow floats.
static inline ey_dtype_t ey_working_dtype(ey_dtype_t dtype) {
  return ey_dtype_is_narrow_float(dtype) ? EY_F32 : dtype;
}
static inline ey_expr_t ey_widen(ey_graph_t *graph, ey_expr_t x) {
  return ey_cast(graph, x, ey_working_dtype(x->dtype));
}
// A constant of the same type as `like`.
static inline ey_expr_t ey_number(ey_graph_t *graph, ey_expr_t like, double value) {
  return ey_float(graph, like->dtype, value);
}
static inline ey_expr_t ey_index_as(ey_graph_t *graph, ey_index_t index, ey_dtype_t dtype) {
  return ey_cast(graph, ey_from_index(graph, index), dtype);
}
static inline ey_expr_t ey_not(ey_graph_t *graph, ey_expr_t x) {
  return ey_unary(graph, EY_OP_not, x);
}

// Arithmetic with a constant. Adding 0 or multiplying by 1 gives back `x`.
ey_expr_t ey_plus(ey_graph_t *graph, ey_expr_t x, double addend);
ey_expr_t ey_times(ey_graph_t *graph, ey_expr_t x, double factor);
ey_expr_t ey_one_minus(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_reciprocal(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_reciprocal_root(ey_graph_t *graph, ey_expr_t x);

ey_expr_t ey_is_nan(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_is_negative(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_is_positive(ey_graph_t *graph, ey_expr_t x);
// -1, 0 or 1. Zeros and NaNs stay as they are.
ey_expr_t ey_sign(ey_graph_t *graph, ey_expr_t x);
// A NaN in `x` stays, and `high` wins if the bounds cross. Either bound may be NULL.
ey_expr_t ey_clamp(ey_graph_t *graph, ey_expr_t x, ey_expr_t low, ey_expr_t high);
ey_expr_t ey_clamp_between(ey_graph_t *graph, ey_expr_t x, double low, double high);
// The remainder that has the sign of `y`.
ey_expr_t ey_floor_remainder(ey_graph_t *graph, ey_expr_t x, ey_expr_t y);
// The min or the max, which is NaN only if both are.
ey_expr_t ey_extreme_ignoring_nan(ey_graph_t *graph, ey_op_t op, ey_expr_t x, ey_expr_t y);
// How many steps from 0 fall short of `span`, as the length of a range does. It may be negative.
ey_expr_t ey_count_steps(ey_graph_t *graph, ey_expr_t span, ey_expr_t step);
ey_expr_t ey_exp2(ey_graph_t *graph, ey_expr_t x);
// Both are floats or both integers, of one type. Integers wrap, and negative powers truncate.
ey_expr_t ey_power(ey_graph_t *graph, ey_expr_t x, ey_expr_t y);

ey_expr_t ey_relu(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_sigmoid(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_softplus(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_gelu(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_gelu_by_tanh(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_silu(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_mish(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_hard_sigmoid(ey_graph_t *graph, ey_expr_t x);
ey_expr_t ey_hard_swish(ey_graph_t *graph, ey_expr_t x);
