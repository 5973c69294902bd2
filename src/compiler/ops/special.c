#include "compiler/ops/special.h"

#include <math.h>

#define APPLY(op, x) ey_unary(graph, EY_OP_##op, x)
#define POLYNOMIAL(x, coefficients) polynomial(graph, x, coefficients, EY_COUNT_OF(coefficients))

// The asymptotic series are used this far beyond their argument, where they have converged.
enum { SHIFT = 10 };

// B(2), B(4) and so on.
static const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

// The highest power comes first.
static ey_expr_t polynomial(ey_graph_t *graph, ey_expr_t x, const double *coefficients,
                            size_t count) {
  ey_expr_t sum = ey_number(graph, x, coefficients[0]);
  for (size_t i = 1; i < count; i++) sum = ey_plus(graph, ey_mul(graph, sum, x), coefficients[i]);
  return sum;
}

static ey_expr_t is_below(ey_graph_t *graph, ey_expr_t x, double limit) {
  return ey_lt(graph, x, ey_number(graph, x, limit));
}

static ey_expr_t unless(ey_graph_t *graph, ey_expr_t condition, double exception, ey_expr_t x) {
  return ey_select(graph, condition, ey_number(graph, x, exception), x);
}

static ey_expr_t in_double(ey_graph_t *graph, ey_expr_t x) {
  if (!ey_dtype_is_float(x->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "the function does not take %s", ey_dtype_name(x->dtype));
  return ey_cast(graph, x, EY_F64);
}

// Halley's step toward erf(root) = size. Near 1, only the complement keeps the difference.
static ey_expr_t refine_inverse_erf(ey_graph_t *graph, ey_expr_t root, ey_expr_t size) {
  ey_expr_t error =
      ey_select(graph, is_below(graph, size, 0.5), ey_sub(graph, APPLY(erf, root), size),
                ey_sub(graph, ey_one_minus(graph, size), APPLY(erfc, root)));
  ey_expr_t slope = ey_times(graph, APPLY(exp, APPLY(neg, ey_mul(graph, root, root))), M_2_SQRTPI);
  return ey_sub(graph, root,
                ey_div(graph, error, ey_add(graph, slope, ey_mul(graph, root, error))));
}

// The coefficients are those of Giles, "Approximating the erfinv function" (2010).
ey_expr_t ey_inverse_erf(ey_graph_t *graph, ey_expr_t x) {
  static const double centre[] = {2.81022636e-08,  3.43273939e-07, -3.5233877e-06,
                                  -4.39150654e-06, 0.00021858087,  -0.00125372503,
                                  -0.00417768164,  0.246640727,    1.50140941};
  static const double tail[] = {-0.000200214257, 0.000100950558, 0.00134934322,
                                -0.00367342844,  0.00573950773,  -0.0076224613,
                                0.00943887047,   1.00167406,     2.83297682};
  ey_expr_t size = APPLY(abs, ey_widen(graph, x));
  ey_expr_t depth = APPLY(neg, APPLY(log1p, APPLY(neg, ey_mul(graph, size, size))));
  ey_expr_t root = ey_mul(
      graph, size,
      ey_select(graph, is_below(graph, depth, 5), POLYNOMIAL(ey_plus(graph, depth, -2.5), centre),
                POLYNOMIAL(ey_plus(graph, APPLY(sqrt, depth), -3), tail)));
  if (x->dtype == EY_F64) {
    ey_expr_t correction = ey_times(graph, APPLY(log, ey_times(graph, depth, M_PI / 4)), 0.5);
    root = ey_select(graph, is_below(graph, depth, 16), root,
                     APPLY(sqrt, ey_sub(graph, depth, correction)));
    for (int i = 0; i < 3; i++) root = refine_inverse_erf(graph, root, size);
  }
  root = unless(graph, ey_eq(graph, size, ey_number(graph, size, 1)), INFINITY, root);
  return ey_cast(graph, ey_copy_sign(graph, root, x), x->dtype);
}

// The sum over k from 1 of B(2k) / (2k x^2k), each term also over 2k - 1 if `is_integrated`.
static ey_expr_t bernoulli_series(ey_graph_t *graph, ey_expr_t x, bool is_integrated) {
  ey_expr_t step = ey_reciprocal(graph, ey_mul(graph, x, x)), sum = ey_number(graph, x, 0);
  for (int k = (int)EY_COUNT_OF(bernoulli); k > 0; k--) {
    double coefficient = bernoulli[k - 1] / (2 * k) / (is_integrated ? 2 * k - 1 : 1);
    sum = ey_mul(graph, ey_plus(graph, sum, coefficient), step);
  }
  return sum;
}

// pi * x, less whole turns of pi, which keeps its precision near the poles.
static ey_expr_t reduced_angle(ey_graph_t *graph, ey_expr_t x) {
  return ey_times(graph, ey_sub(graph, x, APPLY(round_even, x)), M_PI);
}

ey_expr_t ey_log_gamma(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t wide = in_double(graph, x), is_reflected = is_below(graph, wide, 0);
  ey_expr_t z = ey_select(graph, is_reflected, ey_one_minus(graph, wide), wide);
  ey_expr_t stirling = ey_sub(graph, ey_mul(graph, ey_plus(graph, z, -0.5), APPLY(log, z)), z);
  stirling = ey_add(graph, ey_plus(graph, stirling, 0.5 * log(2 * M_PI)),
                    ey_mul(graph, z, bernoulli_series(graph, z, true)));
  ey_expr_t result =
      ey_select(graph, is_below(graph, z, 100), APPLY(log, APPLY(abs, APPLY(tgamma, z))), stirling);
  ey_expr_t sine = APPLY(abs, APPLY(sin, reduced_angle(graph, wide)));
  ey_expr_t reflected = ey_sub(graph, ey_number(graph, z, log(M_PI)), APPLY(log, sine));
  result = ey_select(graph, is_reflected, ey_sub(graph, reflected, result), result);
  result = unless(graph, ey_eq(graph, APPLY(abs, wide), ey_number(graph, z, INFINITY)), INFINITY,
                  result);
  return ey_cast(graph, result, x->dtype);
}

static ey_expr_t is_pole(ey_graph_t *graph, ey_expr_t x) {
  return ey_and(graph, ey_le(graph, x, ey_number(graph, x, 0)), ey_eq(graph, x, APPLY(floor, x)));
}

ey_expr_t ey_digamma(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t wide = in_double(graph, x), is_reflected = is_below(graph, wide, 0);
  ey_expr_t z = ey_select(graph, is_reflected, ey_one_minus(graph, wide), wide);
  ey_expr_t far = ey_plus(graph, z, SHIFT);
  ey_expr_t result =
      ey_sub(graph, APPLY(log, far), ey_times(graph, ey_reciprocal(graph, far), 0.5));
  result = ey_sub(graph, result, bernoulli_series(graph, far, false));
  for (int i = SHIFT - 1; i >= 0; i--)
    result = ey_sub(graph, result, ey_reciprocal(graph, ey_plus(graph, z, i)));
  ey_expr_t cotangent = ey_reciprocal(graph, APPLY(tan, reduced_angle(graph, wide)));
  result = ey_select(graph, is_reflected, ey_sub(graph, result, ey_times(graph, cotangent, M_PI)),
                     result);
  return ey_cast(graph, unless(graph, is_pole(graph, wide), NAN, result), x->dtype);
}

// The Euler-Maclaurin formula.
ey_expr_t ey_hurwitz_zeta(ey_graph_t *graph, ey_expr_t power, ey_expr_t offset) {
  ey_expr_t s = in_double(graph, power), q = in_double(graph, offset), minus_s = APPLY(neg, s);
  ey_expr_t far = ey_plus(graph, q, SHIFT), last = ey_power(graph, far, minus_s);
  ey_expr_t factor = ey_plus(graph, ey_div(graph, far, ey_plus(graph, s, -1)), 0.5);
  ey_expr_t term = ey_div(graph, s, ey_times(graph, far, 2));
  for (int k = 1; k <= (int)EY_COUNT_OF(bernoulli); k++) {
    factor = ey_add(graph, factor, ey_times(graph, term, bernoulli[k - 1]));
    ey_expr_t rise = ey_mul(graph, ey_plus(graph, s, 2 * k - 1), ey_plus(graph, s, 2 * k));
    ey_expr_t fall = ey_times(graph, ey_mul(graph, far, far), (2 * k + 1) * (2 * k + 2));
    term = ey_mul(graph, term, ey_div(graph, rise, fall));
  }
  ey_expr_t sum = ey_mul(graph, last, factor);
  for (int i = SHIFT - 1; i >= 0; i--)
    sum = ey_add(graph, sum, ey_power(graph, ey_plus(graph, q, i), minus_s));
  return ey_cast(graph, unless(graph, is_below(graph, s, 1), NAN, sum), power->dtype);
}

ey_expr_t ey_polygamma(ey_graph_t *graph, ey_expr_t order, ey_expr_t x) {
  ey_expr_t n = in_double(graph, order), wide = in_double(graph, x), next = ey_plus(graph, n, 1);
  ey_expr_t sign = ey_plus(
      graph, ey_times(graph, ey_binary(graph, EY_OP_rem, n, ey_number(graph, n, 2)), 2), -1);
  ey_expr_t result =
      ey_mul(graph, ey_mul(graph, sign, APPLY(tgamma, next)), ey_hurwitz_zeta(graph, next, wide));
  result =
      ey_select(graph, ey_eq(graph, n, ey_number(graph, n, 0)), ey_digamma(graph, wide), result);
  ey_expr_t is_invalid = ey_or(graph, is_below(graph, n, 0), ey_lt(graph, APPLY(floor, n), n));
  return ey_cast(graph, unless(graph, is_invalid, NAN, result), x->dtype);
}

// The power series up to 20, and the asymptotic series beyond.
ey_expr_t ey_scaled_bessel_i1(ey_graph_t *graph, ey_expr_t x) {
  enum { NEAR_TERMS = 40, FAR_TERMS = 24 };
  double near[NEAR_TERMS], far[FAR_TERMS];
  near[NEAR_TERMS - 1] = 0.5;
  far[FAR_TERMS - 1] = 1 / sqrt(2 * M_PI);
  for (int k = 1; k < NEAR_TERMS; k++)
    near[NEAR_TERMS - 1 - k] = near[NEAR_TERMS - k] / (4 * k * (k + 1));
  for (int k = 1; k < FAR_TERMS; k++)
    far[FAR_TERMS - 1 - k] = far[FAR_TERMS - k] * ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k);
  ey_expr_t size = APPLY(abs, in_double(graph, x));
  ey_expr_t series = ey_mul(graph, POLYNOMIAL(ey_mul(graph, size, size), near), size);
  ey_expr_t result = ey_select(
      graph, is_below(graph, size, 20), ey_mul(graph, series, APPLY(exp, APPLY(neg, size))),
      ey_div(graph, POLYNOMIAL(ey_reciprocal(graph, size), far), APPLY(sqrt, size)));
  return ey_cast(graph, ey_copy_sign(graph, result, x), x->dtype);
}

ey_expr_t ey_next_after(ey_graph_t *graph, ey_expr_t x, ey_expr_t target) {
  ey_expr_t bits = ey_float_bits(graph, x), one = ey_integer(graph, bits->dtype, 1);
  ey_expr_t shrinks = ey_eq(graph, ey_lt(graph, x, target), ey_is_negative(graph, x));
  ey_expr_t next = ey_select(graph, shrinks, ey_sub(graph, bits, one), ey_add(graph, bits, one));
  ey_expr_t least = ey_copy_sign(graph, ey_bitcast(graph, one, x->dtype), target);
  next = ey_select(graph, ey_eq(graph, x, ey_number(graph, x, 0)), least,
                   ey_bitcast(graph, next, x->dtype));
  next = ey_select(graph, ey_eq(graph, x, target), target, next);
  return unless(graph, ey_or(graph, ey_is_nan(graph, x), ey_is_nan(graph, target)), NAN, next);
}

static ey_expr_t round_fraction(ey_graph_t *graph, ey_expr_t x, int dropped) {
  ey_expr_t bits = ey_float_bits(graph, x);
  ey_dtype_t dtype = bits->dtype;
  ey_expr_t is_odd =
      ey_and(graph, ey_binary(graph, EY_OP_shr, bits, ey_integer(graph, dtype, dropped)),
             ey_integer(graph, dtype, 1));
  ey_expr_t bias =
      ey_add(graph, is_odd, ey_integer(graph, dtype, (INT64_C(1) << (dropped - 1)) - 1));
  bits =
      ey_and(graph, ey_add(graph, bits, bias), ey_integer(graph, dtype, -(INT64_C(1) << dropped)));
  return ey_bitcast(graph, bits, x->dtype);
}

ey_expr_t ey_reduce_precision(ey_graph_t *graph, ey_expr_t x, int exponent_bits,
                              int fraction_bits) {
  int width = ey_dtype_bits(x->dtype);
  if (!ey_dtype_is_float(x->dtype) || width < 16)
    ey_fail(graph, EY_UNIMPLEMENTED, "the precision of %s cannot be reduced",
            ey_dtype_name(x->dtype));
  int own_fraction = width == 64 ? 52 : width == 32 ? 23 : x->dtype == EY_F16 ? 10 : 7;
  ey_expr_t result = x;
  if (fraction_bits < own_fraction) result = round_fraction(graph, x, own_fraction - fraction_bits);
  if (exponent_bits < width - 1 - own_fraction) {
    int bias = (1 << (exponent_bits - 1)) - 1;
    ey_expr_t size = APPLY(abs, result);
    size = unless(graph, is_below(graph, size, ldexp(1, 1 - bias)), 0, size);
    size = unless(graph, ey_not(graph, is_below(graph, size, ldexp(1, bias + 1))), INFINITY, size);
    result = ey_copy_sign(graph, size, x);
  }
  // A format with no fraction has no NaN.
  ey_expr_t nan = fraction_bits ? x : ey_number(graph, x, INFINITY);
  return ey_select(graph, ey_is_nan(graph, x), nan, result);
}

ey_expr_t ey_total_order_key(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t bits = ey_float_bits(graph, x);
  ey_expr_t flipped = ey_binary(graph, EY_OP_xor, bits, ey_identity(graph, EY_OP_min, bits->dtype));
  return ey_select(graph, ey_is_negative(graph, bits), flipped, bits);
}
