#include "compiler/ops/complex.h"
#include <math.h>

#define APPLY(op, x) ey_unary(graph, EY_OP_##op, x)

ey_number_t ey_number_as(ey_graph_t *graph, ey_number_t x, ey_dtype_t dtype, bool is_complex) {
  ey_number_t result = {ey_cast(graph, x.real, dtype)};
  if (is_complex)
    result.imaginary = x.imaginary ? ey_cast(graph, x.imaginary, dtype) : ey_float(graph, dtype, 0);
  return result;
}

static void require_alike(ey_graph_t *graph, ey_number_t x, ey_number_t y) {
  if (!x.imaginary != !y.imaginary)
    ey_fail(graph, EY_INVALID_ARGUMENT, "one operand is complex, and the other is not");
}

ey_number_t ey_number_select(ey_graph_t *graph, ey_expr_t condition, ey_number_t then,
                             ey_number_t otherwise) {
  require_alike(graph, then, otherwise);
  ey_number_t result = {ey_select(graph, condition, then.real, otherwise.real)};
  if (then.imaginary)
    result.imaginary = ey_select(graph, condition, then.imaginary, otherwise.imaginary);
  return result;
}

ey_number_t ey_conjugate(ey_graph_t *graph, ey_number_t x) {
  return (ey_number_t){x.real, x.imaginary ? APPLY(neg, x.imaginary) : NULL};
}

ey_expr_t ey_float_bits(ey_graph_t *graph, ey_expr_t x) {
  if (x->dtype == EY_F6E2M3FN || x->dtype == EY_F6E3M2FN)
    ey_fail(graph, EY_UNIMPLEMENTED,
            "this works on a float's bits, and no integer is as wide as %s",
            ey_dtype_name(x->dtype));
  return ey_bitcast(graph, x, ey_integer_dtype(ey_dtype_bits(x->dtype), true));
}

ey_expr_t ey_copy_sign(ey_graph_t *graph, ey_expr_t x, ey_expr_t sign) {
  ey_expr_t size = APPLY(abs, x);
  return ey_select(graph, ey_is_negative(graph, ey_float_bits(graph, sign)), APPLY(neg, size),
                   size);
}

static ey_expr_t equals(ey_graph_t *graph, ey_expr_t x, double value) {
  return ey_eq(graph, x, ey_number(graph, x, value));
}

static ey_expr_t square(ey_graph_t *graph, ey_expr_t x) { return ey_mul(graph, x, x); }

static ey_number_t plus(ey_graph_t *graph, ey_number_t z, double addend) {
  return (ey_number_t){ey_plus(graph, z.real, addend), z.imaginary};
}

static ey_number_t negated(ey_graph_t *graph, ey_number_t z) {
  return (ey_number_t){APPLY(neg, z.real), APPLY(neg, z.imaginary)};
}

static ey_number_t times_i(ey_graph_t *graph, ey_number_t z) {
  return (ey_number_t){APPLY(neg, z.imaginary), z.real};
}

static ey_number_t over_i(ey_graph_t *graph, ey_number_t z) {
  return (ey_number_t){z.imaginary, APPLY(neg, z.real)};
}

static ey_number_t product(ey_graph_t *graph, ey_number_t x, ey_number_t y) {
  return (ey_number_t){
      ey_sub(graph, ey_mul(graph, x.real, y.real), ey_mul(graph, x.imaginary, y.imaginary)),
      ey_add(graph, ey_mul(graph, x.real, y.imaginary), ey_mul(graph, x.imaginary, y.real))};
}

// Smith's method, which divides through by the divisor's larger part so that nothing overflows.
static ey_number_t quotient(ey_graph_t *graph, ey_number_t x, ey_number_t y) {
  ey_expr_t is_steep = ey_lt(graph, APPLY(abs, y.real), APPLY(abs, y.imaginary));
  x = ey_number_select(graph, is_steep, over_i(graph, x), x);
  y = ey_number_select(graph, is_steep, over_i(graph, y), y);
  ey_expr_t slope = ey_select(graph, equals(graph, y.imaginary, 0), y.imaginary,
                              ey_div(graph, y.imaginary, y.real));
  ey_expr_t scale = ey_add(graph, y.real, ey_mul(graph, y.imaginary, slope));
  return (ey_number_t){
      ey_div(graph, ey_add(graph, x.real, ey_mul(graph, x.imaginary, slope)), scale),
      ey_div(graph, ey_sub(graph, x.imaginary, ey_mul(graph, x.real, slope)), scale)};
}

// The larger part's size, and the square of the smaller over the larger.
static ey_expr_t larger_part(ey_graph_t *graph, ey_number_t z, ey_expr_t *ratio_squared) {
  ey_expr_t a = APPLY(abs, z.real), b = APPLY(abs, z.imaginary), larger = ey_max(graph, a, b);
  *ratio_squared = ey_select(graph, ey_eq(graph, a, b), ey_number(graph, a, 1),
                             square(graph, ey_div(graph, ey_min(graph, a, b), larger)));
  return larger;
}

static ey_expr_t modulus(ey_graph_t *graph, ey_number_t z) {
  ey_expr_t ratio, larger = larger_part(graph, z, &ratio);
  return ey_mul(graph, larger, APPLY(sqrt, ey_plus(graph, ratio, 1)));
}

static ey_number_t logarithm(ey_graph_t *graph, ey_number_t z) {
  ey_expr_t ratio, larger = larger_part(graph, z, &ratio);
  return (ey_number_t){ey_add(graph, APPLY(log, larger), ey_times(graph, APPLY(log1p, ratio), 0.5)),
                       ey_binary(graph, EY_OP_atan2, z.imaginary, z.real)};
}

static ey_number_t logarithm_of_one_plus(ey_graph_t *graph, ey_number_t z) {
  ey_number_t result = logarithm(graph, plus(graph, z, 1));
  ey_expr_t excess =
      ey_add(graph, ey_mul(graph, z.real, ey_plus(graph, z.real, 2)), square(graph, z.imaginary));
  ey_expr_t is_near = ey_lt(graph, APPLY(abs, excess), ey_number(graph, excess, 0.5));
  result.real = ey_select(graph, is_near, ey_times(graph, APPLY(log1p, excess), 0.5), result.real);
  return result;
}

// x * y, where a zero `y` wins even over an infinity.
static ey_expr_t scaled_by(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  return ey_select(graph, equals(graph, y, 0), y, ey_mul(graph, x, y));
}

static ey_number_t exponential(ey_graph_t *graph, ey_number_t z) {
  ey_expr_t size = APPLY(exp, z.real);
  return (ey_number_t){ey_mul(graph, size, APPLY(cos, z.imaginary)),
                       scaled_by(graph, size, APPLY(sin, z.imaginary))};
}

static ey_number_t exponential_minus_one(ey_graph_t *graph, ey_number_t z) {
  ey_expr_t versine =
      ey_times(graph, square(graph, APPLY(sin, ey_times(graph, z.imaginary, 0.5))), 2);
  ey_expr_t grown = ey_mul(graph, APPLY(expm1, z.real), APPLY(cos, z.imaginary));
  return (ey_number_t){ey_sub(graph, grown, versine), exponential(graph, z).imaginary};
}

static ey_number_t square_root(ey_graph_t *graph, ey_number_t z) {
  ey_expr_t larger = APPLY(sqrt, ey_add(graph, ey_times(graph, APPLY(abs, z.real), 0.5),
                                        ey_times(graph, modulus(graph, z), 0.5)));
  ey_expr_t smaller = ey_select(graph, equals(graph, larger, 0), larger,
                                ey_div(graph, APPLY(abs, z.imaginary), ey_times(graph, larger, 2)));
  ey_expr_t is_left = ey_is_negative(graph, z.real);
  return (ey_number_t){
      ey_select(graph, is_left, smaller, larger),
      ey_copy_sign(graph, ey_select(graph, is_left, larger, smaller), z.imaginary)};
}

static ey_number_t hyperbolic_sine(ey_graph_t *graph, ey_number_t z) {
  return (ey_number_t){ey_mul(graph, APPLY(sinh, z.real), APPLY(cos, z.imaginary)),
                       scaled_by(graph, APPLY(cosh, z.real), APPLY(sin, z.imaginary))};
}

static ey_number_t hyperbolic_cosine(ey_graph_t *graph, ey_number_t z) {
  return (ey_number_t){ey_mul(graph, APPLY(cosh, z.real), APPLY(cos, z.imaginary)),
                       scaled_by(graph, APPLY(sinh, z.real), APPLY(sin, z.imaginary))};
}

// The sum of two squares below never cancels. Beyond the clamp, the result no longer changes.
static ey_number_t hyperbolic_tangent(ey_graph_t *graph, ey_number_t z) {
  ey_expr_t x = ey_clamp_between(graph, z.real, -350, 350);
  ey_expr_t sine = APPLY(sinh, x), cosine = APPLY(cos, z.imaginary);
  ey_expr_t scale = ey_add(graph, square(graph, sine), square(graph, cosine));
  return (ey_number_t){ey_div(graph, ey_mul(graph, sine, APPLY(cosh, x)), scale),
                       ey_div(graph, ey_mul(graph, APPLY(sin, z.imaginary), cosine), scale)};
}

// The inverse functions follow Kahan, "Branch cuts for complex elementary functions" (1987).
static ey_number_t arcsine(ey_graph_t *graph, ey_number_t z, bool is_cosine) {
  ey_number_t below = square_root(graph, plus(graph, negated(graph, z), 1));
  ey_number_t above = square_root(graph, plus(graph, z, 1));
  ey_expr_t height = APPLY(asinh, product(graph, ey_conjugate(graph, below), above).imaginary);
  if (is_cosine)
    return (ey_number_t){ey_times(graph, ey_binary(graph, EY_OP_atan2, below.real, above.real), 2),
                         APPLY(neg, height)};
  return (ey_number_t){ey_binary(graph, EY_OP_atan2, z.real, product(graph, below, above).real),
                       height};
}

static ey_number_t inverse_hyperbolic_cosine(ey_graph_t *graph, ey_number_t z) {
  ey_number_t angle = arcsine(graph, z, true);
  return (ey_number_t){APPLY(abs, angle.imaginary), ey_copy_sign(graph, angle.real, z.imaginary)};
}

static ey_number_t inverse_hyperbolic_tangent(ey_graph_t *graph, ey_number_t z) {
  ey_expr_t x = APPLY(abs, z.real), rest = ey_one_minus(graph, x);
  ey_expr_t height = square(graph, z.imaginary);
  ey_expr_t ratio =
      ey_div(graph, ey_times(graph, x, 4), ey_add(graph, square(graph, rest), height));
  ey_expr_t angle = ey_binary(graph, EY_OP_atan2, ey_times(graph, z.imaginary, 2),
                              ey_sub(graph, ey_mul(graph, rest, ey_plus(graph, x, 1)), height));
  return (ey_number_t){ey_copy_sign(graph, ey_times(graph, APPLY(log1p, ratio), 0.25), z.real),
                       ey_times(graph, angle, 0.5)};
}

static ey_number_t cube_root(ey_graph_t *graph, ey_number_t z) {
  ey_expr_t size = APPLY(cbrt, modulus(graph, z));
  ey_expr_t angle = ey_times(graph, logarithm(graph, z).imaginary, 1.0 / 3);
  return (ey_number_t){ey_mul(graph, size, APPLY(cos, angle)),
                       ey_mul(graph, size, APPLY(sin, angle))};
}

static ey_number_t apply_function(ey_graph_t *graph, ey_op_t op, ey_number_t z) {
  switch (op) {
    case EY_OP_abs: return ey_real(modulus(graph, z));
    case EY_OP_sqrt: return square_root(graph, z);
    case EY_OP_cbrt: return cube_root(graph, z);
    case EY_OP_exp: return exponential(graph, z);
    case EY_OP_expm1: return exponential_minus_one(graph, z);
    case EY_OP_log: return logarithm(graph, z);
    case EY_OP_log1p: return logarithm_of_one_plus(graph, z);
    case EY_OP_sinh: return hyperbolic_sine(graph, z);
    case EY_OP_cosh: return hyperbolic_cosine(graph, z);
    case EY_OP_tanh: return hyperbolic_tangent(graph, z);
    case EY_OP_sin: return over_i(graph, hyperbolic_sine(graph, times_i(graph, z)));
    case EY_OP_cos: return hyperbolic_cosine(graph, times_i(graph, z));
    case EY_OP_tan: return over_i(graph, hyperbolic_tangent(graph, times_i(graph, z)));
    case EY_OP_asin: return arcsine(graph, z, false);
    case EY_OP_acos: return arcsine(graph, z, true);
    case EY_OP_atan: return over_i(graph, inverse_hyperbolic_tangent(graph, times_i(graph, z)));
    case EY_OP_asinh: return over_i(graph, arcsine(graph, times_i(graph, z), false));
    case EY_OP_acosh: return inverse_hyperbolic_cosine(graph, z);
    case EY_OP_atanh: return inverse_hyperbolic_tangent(graph, z);
    default:
      ey_fail(graph, EY_INVALID_ARGUMENT, "%s does not take complex numbers", ey_ops[op].name);
  }
}

// The functions take many steps, so they work in f64 and round once.
ey_number_t ey_number_unary(ey_graph_t *graph, ey_op_t op, ey_number_t x) {
  if (!x.imaginary) return ey_real(ey_unary(graph, op, x.real));
  if (op == EY_OP_neg) return negated(graph, x);
  ey_number_t result = apply_function(graph, op, ey_number_as(graph, x, EY_F64, true));
  return ey_number_as(graph, result, x.real->dtype, result.imaginary);
}

static ey_number_t power(ey_graph_t *graph, ey_number_t x, ey_number_t y) {
  ey_number_t zero = {ey_number(graph, x.real, 0), ey_number(graph, x.real, 0)};
  ey_expr_t vanishes = ey_and(graph, ey_number_binary(graph, EY_OP_eq, x, zero).real,
                              ey_lt(graph, zero.real, y.real));
  ey_number_t result = exponential(graph, product(graph, y, logarithm(graph, x)));
  return ey_number_select(graph, ey_number_binary(graph, EY_OP_eq, y, zero).real,
                          plus(graph, zero, 1), ey_number_select(graph, vanishes, zero, result));
}

// -i log((x + iy) / sqrt(x^2 + y^2))
static ey_number_t angle_of(ey_graph_t *graph, ey_number_t y, ey_number_t x) {
  ey_number_t point = ey_number_binary(graph, EY_OP_add, x, times_i(graph, y));
  ey_number_t squares =
      ey_number_binary(graph, EY_OP_add, product(graph, x, x), product(graph, y, y));
  return over_i(graph, logarithm(graph, quotient(graph, point, square_root(graph, squares))));
}

static ey_expr_t compare(ey_graph_t *graph, ey_op_t op, ey_number_t x, ey_number_t y) {
  ey_expr_t by_imaginary =
      ey_and(graph, ey_eq(graph, x.real, y.real), ey_binary(graph, op, x.imaginary, y.imaginary));
  return op == EY_OP_eq ? by_imaginary : ey_or(graph, ey_lt(graph, x.real, y.real), by_imaginary);
}

ey_number_t ey_number_binary(ey_graph_t *graph, ey_op_t op, ey_number_t x, ey_number_t y) {
  require_alike(graph, x, y);
  if (!x.imaginary) return ey_real(ey_binary(graph, op, x.real, y.real));
  if (ey_op_is_comparison(op)) return ey_real(compare(graph, op, x, y));
  ey_number_t wide_x = ey_number_as(graph, x, EY_F64, true);
  ey_number_t wide_y = ey_number_as(graph, y, EY_F64, true);
  switch (op) {
    case EY_OP_add:
    case EY_OP_sub:
      return (ey_number_t){ey_binary(graph, op, x.real, y.real),
                           ey_binary(graph, op, x.imaginary, y.imaginary)};
    case EY_OP_mul: return product(graph, x, y);
    case EY_OP_div: return quotient(graph, x, y);
    case EY_OP_min: return ey_number_select(graph, compare(graph, EY_OP_lt, x, y), x, y);
    case EY_OP_max: return ey_number_select(graph, compare(graph, EY_OP_lt, y, x), x, y);
    case EY_OP_pow: return ey_number_as(graph, power(graph, wide_x, wide_y), x.real->dtype, true);
    case EY_OP_atan2:
      return ey_number_as(graph, angle_of(graph, wide_x, wide_y), x.real->dtype, true);
    default:
      ey_fail(graph, EY_INVALID_ARGUMENT, "%s does not take complex numbers", ey_ops[op].name);
  }
}

// Adding a half itself would carry the float just below it up to 1.
ey_expr_t ey_round_away(ey_graph_t *graph, ey_expr_t x) {
  double half = x->dtype == EY_F64 ? nextafter(0.5, 0) : nextafterf(0.5f, 0);
  return ey_unary(graph, EY_OP_trunc,
                  ey_add(graph, x, ey_copy_sign(graph, ey_number(graph, x, half), x)));
}
