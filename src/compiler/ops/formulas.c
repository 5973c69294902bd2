#include "compiler/ops/formulas.h"

#include <math.h>

// Each multiplication rounds, so larger powers are left to the library's pow.
enum { LARGEST_MULTIPLIED_POWER = 8 };

ey_expr_t ey_plus(ey_graph_t *graph, ey_expr_t x, double addend) {
  return addend == 0 ? x : ey_add(graph, x, ey_number(graph, x, addend));
}

ey_expr_t ey_times(ey_graph_t *graph, ey_expr_t x, double factor) {
  return factor == 1 ? x : ey_mul(graph, x, ey_number(graph, x, factor));
}

ey_expr_t ey_one_minus(ey_graph_t *graph, ey_expr_t x) {
  return ey_sub(graph, ey_number(graph, x, 1), x);
}

ey_expr_t ey_reciprocal(ey_graph_t *graph, ey_expr_t x) {
  return ey_div(graph, ey_number(graph, x, 1), x);
}

ey_expr_t ey_reciprocal_root(ey_graph_t *graph, ey_expr_t x) {
  return ey_reciprocal(graph, ey_unary(graph, EY_OP_sqrt, x));
}

ey_expr_t ey_is_nan(ey_graph_t *graph, ey_expr_t x) { return ey_not(graph, ey_eq(graph, x, x)); }

ey_expr_t ey_is_negative(ey_graph_t *graph, ey_expr_t x) {
  return ey_lt(graph, x, ey_number(graph, x, 0));
}

ey_expr_t ey_is_positive(ey_graph_t *graph, ey_expr_t x) {
  return ey_lt(graph, ey_number(graph, x, 0), x);
}

ey_expr_t ey_sign(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t is_positive = ey_is_positive(graph, x);
  ey_expr_t otherwise = ey_select(graph, ey_is_negative(graph, x), ey_number(graph, x, -1), x);
  return ey_select(graph, is_positive, ey_number(graph, x, 1), otherwise);
}

ey_expr_t ey_clamp(ey_graph_t *graph, ey_expr_t x, ey_expr_t low, ey_expr_t high) {
  if (low) x = ey_select(graph, ey_lt(graph, x, low), low, x);
  if (high) x = ey_select(graph, ey_lt(graph, high, x), high, x);
  return x;
}

ey_expr_t ey_clamp_between(ey_graph_t *graph, ey_expr_t x, double low, double high) {
  return ey_clamp(graph, x, ey_number(graph, x, low), ey_number(graph, x, high));
}

ey_expr_t ey_floor_remainder(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  ey_expr_t remainder = ey_binary(graph, EY_OP_rem, x, y);
  if (ey_dtype_is_unsigned(x->dtype)) return remainder;
  ey_expr_t is_positive = ey_lt(graph, ey_number(graph, x, 0), remainder);
  ey_expr_t has_wrong_sign =
      ey_select(graph, ey_is_negative(graph, y), is_positive, ey_is_negative(graph, remainder));
  return ey_select(graph, has_wrong_sign, ey_add(graph, remainder, y), remainder);
}

ey_expr_t ey_extreme_ignoring_nan(ey_graph_t *graph, ey_op_t op, ey_expr_t x, ey_expr_t y) {
  ey_expr_t first = ey_select(graph, ey_is_nan(graph, x), y, x);
  return ey_binary(graph, op, first, ey_select(graph, ey_is_nan(graph, y), x, y));
}

ey_expr_t ey_count_steps(ey_graph_t *graph, ey_expr_t span, ey_expr_t step) {
  if (ey_dtype_is_float(step->dtype)) return ey_unary(graph, EY_OP_ceil, ey_div(graph, span, step));
  return ey_div(graph, ey_add(graph, span, ey_sub(graph, step, ey_sign(graph, step))), step);
}

ey_expr_t ey_exp2(ey_graph_t *graph, ey_expr_t x) {
  return ey_binary(graph, EY_OP_pow, ey_number(graph, x, 2), x);
}

static ey_expr_t multiplied_power(ey_graph_t *graph, ey_expr_t x, int exponent) {
  if (exponent == 0) return ey_number(graph, x, 1);
  if (exponent == 1) return x;
  ey_expr_t root = multiplied_power(graph, x, exponent / 2);
  ey_expr_t square = ey_mul(graph, root, root);
  return exponent % 2 ? ey_mul(graph, square, x) : square;
}

// Squares and multiplies, a bit of the exponent at each step.
static ey_expr_t integer_power(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  ey_expr_t one = ey_number(graph, x, 1);
  ey_index_t bit = ey_axis(graph, ey_int(graph, ey_dtype_bits(y->dtype)));
  ey_expr_t product = ey_accumulator(graph, x->dtype);
  ey_expr_t square = ey_accumulator(graph, x->dtype);
  ey_expr_t shifted = ey_binary(graph, EY_OP_shr, y, ey_index_as(graph, bit, y->dtype));
  ey_expr_t is_set = ey_eq(graph, ey_and(graph, shifted, one), one);
  ey_expr_t next[] = {ey_select(graph, is_set, ey_mul(graph, product, square), product),
                      ey_mul(graph, square, square)};
  ey_expr_t results[2];
  ey_fold(graph, EY_INDICES(bit), 2, (ey_expr_t[]){product, square}, (ey_expr_t[]){one, x}, next,
          results);
  if (ey_dtype_is_unsigned(x->dtype)) return results[0];
  ey_expr_t is_unit = ey_eq(graph, ey_unary(graph, EY_OP_abs, x), one);
  ey_expr_t vanishes = ey_and(graph, ey_is_negative(graph, y), ey_not(graph, is_unit));
  return ey_select(graph, vanishes, ey_number(graph, x, 0), results[0]);
}

ey_expr_t ey_power(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  bool is_float = ey_dtype_is_float(x->dtype);
  double exponent = y->kind == EY_EXPR_CONSTANT ? ey_constant_as_double(y) : NAN;
  if (exponent >= 0 && exponent <= LARGEST_MULTIPLIED_POWER && exponent == floor(exponent))
    return multiplied_power(graph, x, (int)exponent);
  if (!is_float) return integer_power(graph, x, y);
  if (exponent == -1) return ey_reciprocal(graph, x);
  if (exponent == 0.5) return ey_unary(graph, EY_OP_sqrt, x);
  if (exponent == -0.5) return ey_reciprocal_root(graph, x);
  return ey_binary(graph, EY_OP_pow, x, y);
}

ey_expr_t ey_relu(ey_graph_t *graph, ey_expr_t x) {
  return ey_clamp(graph, x, ey_number(graph, x, 0), NULL);
}

ey_expr_t ey_sigmoid(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t decay = ey_unary(graph, EY_OP_exp, ey_unary(graph, EY_OP_neg, x));
  return ey_reciprocal(graph, ey_plus(graph, decay, 1));
}

// max(x, 0) + log(1 + e) with e = exp(-|x|), which cannot overflow. Adding back what 1 + e lost to
// rounding is as accurate as log1p, which is not vector code.
ey_expr_t ey_softplus(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t decay =
      ey_unary(graph, EY_OP_exp, ey_unary(graph, EY_OP_neg, ey_unary(graph, EY_OP_abs, x)));
  ey_expr_t sum = ey_plus(graph, decay, 1);
  ey_expr_t lost = ey_sub(graph, decay, ey_plus(graph, sum, -1));
  ey_expr_t tail = ey_add(graph, ey_unary(graph, EY_OP_log, sum), ey_div(graph, lost, sum));
  return ey_add(graph, ey_relu(graph, x), tail);
}

ey_expr_t ey_gelu(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t step = ey_unary(graph, EY_OP_erf, ey_times(graph, x, M_SQRT1_2));
  return ey_mul(graph, ey_times(graph, x, 0.5), ey_plus(graph, step, 1));
}

ey_expr_t ey_gelu_by_tanh(ey_graph_t *graph, ey_expr_t x) {
  double scale = sqrt(2 / M_PI);
  ey_expr_t slope = ey_plus(graph, ey_times(graph, ey_mul(graph, x, x), 0.044715 * scale), scale);
  ey_expr_t step = ey_unary(graph, EY_OP_tanh, ey_mul(graph, x, slope));
  return ey_mul(graph, ey_times(graph, x, 0.5), ey_plus(graph, step, 1));
}

ey_expr_t ey_silu(ey_graph_t *graph, ey_expr_t x) { return ey_mul(graph, x, ey_sigmoid(graph, x)); }

ey_expr_t ey_mish(ey_graph_t *graph, ey_expr_t x) {
  return ey_mul(graph, x, ey_unary(graph, EY_OP_tanh, ey_softplus(graph, x)));
}

ey_expr_t ey_hard_sigmoid(ey_graph_t *graph, ey_expr_t x) {
  return ey_clamp_between(graph, ey_plus(graph, ey_times(graph, x, 1.0 / 6), 0.5), 0, 1);
}

ey_expr_t ey_hard_swish(ey_graph_t *graph, ey_expr_t x) {
  return ey_mul(graph, x, ey_hard_sigmoid(graph, x));
}
