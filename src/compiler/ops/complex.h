// Scalars that may be complex, and the arithmetic and elementary functions on them.
#pragma once

#include "compiler/ops/formulas.h"

// A number of any type. `imaginary` is NULL unless it is complex.
typedef struct {
  ey_expr_t real, imaginary;
} ey_number_t;

static inline ey_number_t ey_real(ey_expr_t x) { return (ey_number_t){x}; }

// Converts the parts, and adds or drops the imaginary one.
ey_number_t ey_number_as(ey_graph_t *graph, ey_number_t x, ey_dtype_t dtype, bool is_complex);
ey_number_t ey_number_select(ey_graph_t *graph, ey_expr_t condition, ey_number_t then,
                             ey_number_t otherwise);
ey_number_t ey_conjugate(ey_graph_t *graph, ey_number_t x);
// As ey_unary and ey_binary. Functions take their principal values, the absolute value and the
// comparisons are real, and complex numbers are ordered by their real parts first.
ey_number_t ey_number_unary(ey_graph_t *graph, ey_op_t op, ey_number_t x);
ey_number_t ey_number_binary(ey_graph_t *graph, ey_op_t op, ey_number_t x, ey_number_t y);

// The bits of a float as a signed integer of its width.
ey_expr_t ey_float_bits(ey_graph_t *graph, ey_expr_t x);
// The size of `x` with the sign bit of `sign`.
ey_expr_t ey_copy_sign(ey_graph_t *graph, ey_expr_t x, ey_expr_t sign);
// The nearest whole number to an f32 or f64, with ties away from zero.
ey_expr_t ey_round_away(ey_graph_t *graph, ey_expr_t x);
