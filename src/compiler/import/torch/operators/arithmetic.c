// Elementwise arithmetic, comparisons and elementary functions, of tensors and of Python's numbers.
#include <float.h>

#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/special.h"

static bool is_float(ey_expr_t x) { return ey_dtype_is_float(x->dtype); }

static ey_expr_t rounded(ey_graph_t *graph, ey_op_t op, ey_expr_t x) {
  return is_float(x) ? ey_unary(graph, op, x) : x;
}
static ey_expr_t round_down(ey_graph_t *graph, ey_expr_t x) {
  return rounded(graph, EY_OP_floor, x);
}
static ey_expr_t round_up(ey_graph_t *graph, ey_expr_t x) { return rounded(graph, EY_OP_ceil, x); }
static ey_expr_t round_in(ey_graph_t *graph, ey_expr_t x) { return rounded(graph, EY_OP_trunc, x); }
static ey_expr_t round_even(ey_graph_t *graph, ey_expr_t x) {
  return rounded(graph, EY_OP_round_even, x);
}
static ey_expr_t fraction(ey_graph_t *graph, ey_expr_t x) {
  return ey_sub(graph, x, round_in(graph, x));
}

static ey_expr_t round_to_decimals(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t scale =
      ey_binary(graph, EY_OP_pow, ey_number(graph, x[0], 10), ey_unary(graph, EY_OP_abs, x[1]));
  return ey_select(graph, ey_is_negative(graph, x[1]),
                   ey_mul(graph, round_even(graph, ey_div(graph, x[0], scale)), scale),
                   ey_div(graph, round_even(graph, ey_mul(graph, x[0], scale)), scale));
}

static ey_expr_t square(ey_graph_t *graph, ey_expr_t x) { return ey_mul(graph, x, x); }

// Models round these to choose a bucket or a level, so a power of the base gives a whole number.
static ey_expr_t logarithm(ey_graph_t *graph, ey_expr_t x, double base) {
  ey_expr_t y = ey_times(graph, ey_unary(graph, EY_OP_log, x), 1 / log(base));
  ey_expr_t whole = round_even(graph, y);
  ey_expr_t exact = ey_binary(graph, EY_OP_pow, ey_number(graph, x, base), whole);
  return ey_select(graph, ey_eq(graph, x, exact), whole, y);
}
static ey_expr_t log_two(ey_graph_t *graph, ey_expr_t x) { return logarithm(graph, x, 2); }
static ey_expr_t log_ten(ey_graph_t *graph, ey_expr_t x) { return logarithm(graph, x, 10); }

// The sign of a NaN is 0.
static ey_expr_t sign(ey_graph_t *graph, ey_expr_t x) {
  if (x->dtype == EY_BOOL) return x;
  return ey_sub(graph, ey_cast(graph, ey_is_positive(graph, x), x->dtype),
                ey_cast(graph, ey_is_negative(graph, x), x->dtype));
}

static ey_expr_t sign_bit(ey_graph_t *graph, ey_expr_t x) {
  return ey_is_negative(graph, is_float(x) ? ey_float_bits(graph, x) : x);
}

static ey_expr_t equals_infinity(ey_graph_t *graph, ey_expr_t x, double infinity) {
  return is_float(x) ? ey_eq(graph, x, ey_number(graph, x, infinity))
                     : ey_bits(graph, EY_BOOL, false);
}
static ey_expr_t is_highest(ey_graph_t *graph, ey_expr_t x) {
  return equals_infinity(graph, x, INFINITY);
}
static ey_expr_t is_lowest(ey_graph_t *graph, ey_expr_t x) {
  return equals_infinity(graph, x, -INFINITY);
}
static ey_expr_t is_infinite(ey_graph_t *graph, ey_expr_t x) {
  return ey_or(graph, is_highest(graph, x), is_lowest(graph, x));
}
static ey_expr_t is_finite(ey_graph_t *graph, ey_expr_t x) {
  return ey_not(graph, ey_or(graph, is_infinite(graph, x), ey_is_nan(graph, x)));
}

static ey_expr_t differs(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_not(graph, ey_eq(graph, x[0], x[1]));
}
static ey_expr_t is_above(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_lt(graph, x[1], x[0]);
}
static ey_expr_t is_at_least(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_le(graph, x[1], x[0]);
}

static ey_expr_t subtract_from(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_sub(graph, x[1], ey_mul(graph, x[0], x[2]));
}
static ey_expr_t quotient(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_div(graph, x[0], x[1]);
}
static ey_expr_t truncated_quotient(ey_graph_t *graph, const ey_expr_t *x) {
  return round_in(graph, quotient(graph, x));
}
static ey_expr_t floor_remainder(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_floor_remainder(graph, x[0], x[1]);
}

// As in Python, the quotient of floats agrees with their remainder: 1 // 0.1 is 9.
static ey_expr_t floor_quotient(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t remainder = ey_binary(graph, EY_OP_rem, x[0], x[1]), plain = quotient(graph, x);
  ey_expr_t zero = ey_number(graph, plain, 0);
  ey_expr_t steps_down = ey_select(graph, ey_is_negative(graph, x[1]),
                                   ey_lt(graph, zero, remainder), ey_is_negative(graph, remainder));
  ey_expr_t step = ey_cast(graph, steps_down, plain->dtype);
  if (!is_float(plain)) return ey_sub(graph, plain, step);
  ey_expr_t whole =
      round_even(graph, ey_sub(graph, ey_div(graph, ey_sub(graph, x[0], remainder), x[1]), step));
  whole = ey_select(graph, ey_eq(graph, whole, zero), ey_copy_sign(graph, zero, plain), whole);
  return ey_select(graph, ey_eq(graph, x[1], zero), plain, whole);
}

static ey_node_t *import_rounded_quotient(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)graph;
  static const ey_aten_formula_t formulas[] = {quotient, truncated_quotient, floor_quotient};
  return ey_aten_map(call, formulas[ey_aten_choice(call, "rounding_mode", "|trunc|floor")]);
}

static ey_expr_t power(ey_graph_t *graph, const ey_expr_t *x) {
  if (x[0]->dtype == EY_BOOL) return ey_or(graph, x[0], ey_not(graph, x[1]));
  return ey_power(graph, x[0], x[1]);
}

// A bound that is NaN gives NaN.
static ey_expr_t clamp(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t y = ey_clamp(graph, x[0], x[1], x[2]);
  for (int i = 1; i < 3; i++)
    if (x[i]) y = ey_select(graph, ey_is_nan(graph, x[i]), x[i], y);
  return y;
}
static ey_expr_t clamp_above(ey_graph_t *graph, const ey_expr_t *x) {
  return clamp(graph, (ey_expr_t[]){x[0], NULL, x[1]});
}

static ey_expr_t greater_number(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_extreme_ignoring_nan(graph, EY_OP_max, x[0], x[1]);
}
static ey_expr_t lesser_number(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_extreme_ignoring_nan(graph, EY_OP_min, x[0], x[1]);
}
static ey_expr_t copy_sign(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_copy_sign(graph, x[0], x[1]);
}
static ey_expr_t add_logarithms(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_scan_step(graph, EY_SCAN_LOG_SUM_EXP, x[0], x[1]);
}

static ey_expr_t times_logarithm(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t zero = ey_number(graph, x[0], 0);
  ey_expr_t vanishes = ey_and(graph, ey_eq(graph, x[0], zero), ey_eq(graph, x[1], x[1]));
  return ey_select(graph, vanishes, zero, ey_mul(graph, x[0], ey_unary(graph, EY_OP_log, x[1])));
}

// Working from the nearer end makes both ends exact.
static ey_expr_t interpolate(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t gap = ey_sub(graph, x[1], x[0]);
  ey_expr_t is_near = ey_lt(graph, ey_unary(graph, EY_OP_abs, x[2]), ey_number(graph, gap, 0.5));
  return ey_select(graph, is_near, ey_add(graph, x[0], ey_mul(graph, x[2], gap)),
                   ey_sub(graph, x[1], ey_mul(graph, gap, ey_one_minus(graph, x[2]))));
}

static ey_expr_t add_product(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_add(graph, x[0], ey_mul(graph, ey_mul(graph, x[3], x[1]), x[2]));
}
static ey_expr_t add_quotient(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_add(graph, x[0], ey_div(graph, ey_mul(graph, x[3], x[1]), x[2]));
}

static ey_node_t *import_nan_to_num(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *tensor = ey_aten_self(call);
  ey_dtype_t dtype = tensor->dtype;
  if (!ey_dtype_is_float(dtype)) return tensor;
  double most = dtype == EY_F64   ? DBL_MAX
                : dtype == EY_F32 ? FLT_MAX
                                  : ey_narrow_float_largest(dtype);
  ey_expr_t x = ey_each(graph, tensor);
  ey_expr_t high = ey_aten_scalar_or(call, "posinf", dtype, most),
            low = ey_aten_scalar_or(call, "neginf", dtype, -most);
  ey_expr_t y =
      ey_select(graph, is_highest(graph, x), high, ey_select(graph, is_lowest(graph, x), low, x));
  return ey_compute(graph, tensor->shape,
                    ey_select(graph, ey_is_nan(graph, x), ey_aten_scalar(call, "nan", dtype), y));
}

static ey_node_t *import_where(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_where(graph, ey_convert(graph, ey_aten_real(call, "condition"), EY_BOOL),
                  ey_convert(graph, ey_aten_tensor(call, "self"), call->dtype),
                  ey_convert(graph, ey_aten_tensor(call, "other"), call->dtype));
}

static ey_node_t *import_masked_fill(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  return ey_where(graph, ey_convert(graph, ey_aten_real(call, "mask"), EY_BOOL),
                  ey_convert(graph, ey_aten_tensor(call, "value"), x->dtype), x);
}

#define BOTH(name) name ".Tensor " name ".Scalar "
// Python's own operator, and the torch dialect's names for it.
#define PYTHON(name) "_operator::" name " " name ".int " name ".float " name ".float_int"
#define FUNCTION(names, operation) \
  { names, "self", .flags = EY_ATEN_COMPLEX, .op = EY_OP_##operation }
#define REAL_FUNCTION(names, operation) \
  { names, "self", .op = EY_OP_##operation }

const ey_aten_row_t ey_aten_arithmetic_rows[] = {
    {BOTH("add") PYTHON("add") " add", "self other alpha=1", .flags = EY_ATEN_COMPLEX,
     .op = EY_OP_add},
    {BOTH("sub") BOTH("subtract") PYTHON("sub") " sub", "self other alpha=1",
     .flags = EY_ATEN_COMPLEX, .op = EY_OP_sub},
    {"rsub.Tensor rsub.Scalar", "self other alpha=1", .formula = subtract_from},
    {BOTH("mul") BOTH("multiply") PYTHON("mul") " mul", "self other", .flags = EY_ATEN_COMPLEX,
     .op = EY_OP_mul},
    {BOTH("div") BOTH("divide") BOTH("true_divide") "_operator::truediv div.int div.float div",
     "self other", .flags = EY_ATEN_COMPLEX, .op = EY_OP_div},
    {"div.Tensor_mode div.Scalar_mode", "self other rounding_mode", import_rounded_quotient,
     EY_ATEN_DIVIDES},
    {"floor_divide floor_divide.Scalar _operator::floordiv floordiv.int", "self other",
     .flags = EY_ATEN_DIVIDES, .formula = floor_quotient},
    {BOTH("remainder") "remainder.Scalar_Tensor _operator::mod remainder.int", "self other",
     .flags = EY_ATEN_DIVIDES, .formula = floor_remainder},
    {"fmod.Tensor fmod.Scalar", "self other", .flags = EY_ATEN_DIVIDES, .op = EY_OP_rem},
    {"pow.Scalar pow.Tensor_Tensor pow.Tensor_Scalar _operator::pow", "self exponent",
     .formula = power},
    {"atan2 arctan2", "self other", .op = EY_OP_atan2},
    {"maximum max.other torch::sym_max prim::max.int", "self other", .op = EY_OP_max},
    {"minimum min.other torch::sym_min prim::min.int", "self other", .op = EY_OP_min},
    {"fmax", "self other", .formula = greater_number},
    {"fmin", "self other", .formula = lesser_number},
    {"copysign.Tensor copysign.Scalar", "self other", .formula = copy_sign},
    {"logaddexp", "self other", .formula = add_logarithms},
    {"xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other", "self other", .formula = times_logarithm},
    {"clamp clamp.Tensor clip clip.Tensor", "self min max", .formula = clamp},
    {"clamp_min clamp_min.Tensor", "self min", .formula = clamp},
    {"clamp_max clamp_max.Tensor", "self max", .formula = clamp_above},
    {"lerp.Scalar lerp.Tensor", "self end weight", .formula = interpolate},
    {"addcmul", "self tensor1 tensor2 value=1", .formula = add_product},
    {"addcdiv", "self tensor1 tensor2 value=1", .formula = add_quotient},
    {"nan_to_num", "self nan=0 posinf neginf", import_nan_to_num},
    {"where.self where.Scalar where.ScalarSelf where.ScalarOther torch::sym_ite",
     "condition self other", import_where, EY_ATEN_PARTWISE},
    {"masked_fill.Scalar masked_fill.Tensor", "self mask value", import_masked_fill,
     EY_ATEN_PARTWISE},

    {BOTH("eq") PYTHON("eq"), "self other", .flags = EY_ATEN_PROMOTES | EY_ATEN_COMPLEX,
     .op = EY_OP_eq},
    {BOTH("ne") BOTH("not_equal") PYTHON("ne"), "self other", .flags = EY_ATEN_PROMOTES,
     .formula = differs},
    {BOTH("lt") BOTH("less") PYTHON("lt"), "self other", .flags = EY_ATEN_PROMOTES, .op = EY_OP_lt},
    {BOTH("le") BOTH("less_equal") PYTHON("le"), "self other", .flags = EY_ATEN_PROMOTES,
     .op = EY_OP_le},
    {BOTH("gt") BOTH("greater") PYTHON("gt"), "self other", .flags = EY_ATEN_PROMOTES,
     .formula = is_above},
    {BOTH("ge") BOTH("greater_equal") PYTHON("ge"), "self other", .flags = EY_ATEN_PROMOTES,
     .formula = is_at_least},
    {"isnan", "self", .flags = EY_ATEN_PROMOTES, .unary = ey_is_nan},
    {"isinf", "self", .flags = EY_ATEN_PROMOTES, .unary = is_infinite},
    {"isposinf", "self", .flags = EY_ATEN_PROMOTES, .unary = is_highest},
    {"isneginf", "self", .flags = EY_ATEN_PROMOTES, .unary = is_lowest},
    {"isfinite", "self", .flags = EY_ATEN_PROMOTES, .unary = is_finite},
    {"signbit", "self", .flags = EY_ATEN_PROMOTES, .unary = sign_bit},

    {"logical_and __and__.bool", "self other", .flags = EY_ATEN_LOGICAL, .op = EY_OP_and},
    {"logical_or __or__.bool", "self other", .flags = EY_ATEN_LOGICAL, .op = EY_OP_or},
    {"logical_xor", "self other", .flags = EY_ATEN_LOGICAL, .op = EY_OP_xor},
    {"logical_not torch::sym_not __not__", "self", .flags = EY_ATEN_LOGICAL, .op = EY_OP_not},
    {BOTH("bitwise_and") BOTH("__and__") "bitwise_and.Scalar_Tensor _operator::and_", "self other",
     .op = EY_OP_and},
    {BOTH("bitwise_or") BOTH("__or__") "bitwise_or.Scalar_Tensor _operator::or_", "self other",
     .op = EY_OP_or},
    {BOTH("bitwise_xor") BOTH("__xor__") "bitwise_xor.Scalar_Tensor", "self other",
     .op = EY_OP_xor},
    {BOTH("__lshift__") "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar "
                        "_operator::lshift",
     "self other", .op = EY_OP_shl},
    {BOTH("__rshift__") "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar "
                        "_operator::rshift",
     "self other", .op = EY_OP_shr},
    REAL_FUNCTION("bitwise_not", not ),

    {"floor floor.float math::floor", "self", .flags = EY_ATEN_PROMOTES, .unary = round_down},
    {"ceil ceil.float math::ceil", "self", .flags = EY_ATEN_PROMOTES, .unary = round_up},
    {"trunc fix math::trunc", "self", .flags = EY_ATEN_PROMOTES, .unary = round_in},
    {"round", "self", .unary = round_even},
    {"round.decimals", "self decimals", .formula = round_to_decimals},
    {"frac", "self", .unary = fraction},
    {"sign sgn", "self", .unary = sign},
    {"square", "self", .unary = square},
    {"reciprocal", "self", .unary = ey_reciprocal},
    {"rsqrt", "self", .unary = ey_reciprocal_root},
    {"exp2", "self", .unary = ey_exp2},
    {"log2", "self", .unary = log_two},
    {"log10", "self", .unary = log_ten},
    {"erfinv", "self", .unary = ey_inverse_erf},
    {"lgamma", "self", .unary = ey_log_gamma},
    FUNCTION("abs absolute", abs),
    FUNCTION("neg negative _operator::neg neg.int neg.float", neg),
    FUNCTION("sqrt prims::sqrt torch::_sym_sqrt torch::sym_sqrt sqrt.int", sqrt),
    FUNCTION("exp", exp),
    FUNCTION("log", log),
    FUNCTION("sin", sin),
    FUNCTION("cos", cos),
    FUNCTION("tanh", tanh),
    REAL_FUNCTION("expm1", expm1),
    REAL_FUNCTION("log1p", log1p),
    REAL_FUNCTION("erf special_erf", erf),
    REAL_FUNCTION("erfc special_erfc", erfc),
    REAL_FUNCTION("tan", tan),
    REAL_FUNCTION("sinh", sinh),
    REAL_FUNCTION("cosh", cosh),
    REAL_FUNCTION("asin arcsin", asin),
    REAL_FUNCTION("acos arccos", acos),
    REAL_FUNCTION("atan arctan", atan),
    REAL_FUNCTION("asinh arcsinh", asinh),
    REAL_FUNCTION("acosh arccosh", acosh),
    REAL_FUNCTION("atanh arctanh", atanh),
    {0},
};
