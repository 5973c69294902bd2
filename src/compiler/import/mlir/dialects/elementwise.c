// The operations of every dialect that work on one element at a time.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "compiler/import/mlir/dialects/dialects.h"
#include "compiler/ops/matrices.h"
#include "compiler/ops/special.h"

enum { MAX_ARITY = 3 };

ey_expr_t ey_mlir_with_sign(ey_graph_t *graph, ey_expr_t x, bool is_signed) {
  if (x->dtype == EY_BOOL && is_signed) return ey_unary(graph, EY_OP_neg, ey_cast(graph, x, EY_I8));
  if (!ey_dtype_is_integer(x->dtype) || ey_dtype_is_signed(x->dtype) == is_signed) return x;
  return ey_cast(graph, x, ey_integer_dtype(ey_dtype_bits(x->dtype), is_signed));
}

static ey_number_t apply_op(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_op_t op = (ey_op_t)call->rule->variant;
  if (call->rule->arity == 1) return ey_number_unary(call->graph, op, x[0]);
  if (x->real->dtype == EY_BOOL && (op == EY_OP_add || op == EY_OP_sub || op == EY_OP_mul)) {
    bool wraps = ey_starts_with(call->operation->name, "arith.");
    op = op == EY_OP_mul ? EY_OP_and : wraps ? EY_OP_xor : EY_OP_or;
  }
  return ey_number_binary(call->graph, op, x[0], x[1]);
}

static ey_number_t apply_rounded(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_mlir_rounding_t mode = ey_mlir_rounding(call);
  if (mode == EY_MLIR_NEAREST_EVEN) return apply_op(call, x);
  return ey_real(ey_mlir_rounded_binary(call->graph, (ey_op_t)call->rule->variant, x[0].real,
                                        x[1].real, mode));
}

static ey_number_t convert_rounded(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_real(ey_mlir_round_to(call->graph, x->real, ey_mlir_result_dtype(call, 0),
                                  ey_mlir_rounding(call)));
}

static ey_number_t reciprocal(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_number_binary(call->graph, EY_OP_div, ey_number_like(call->graph, *x, 1), *x);
}

static ey_number_t reciprocal_root(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  if (!x->imaginary) return ey_real(ey_reciprocal_root(graph, x->real));
  ey_number_t root = ey_number_unary(graph, EY_OP_sqrt, ey_number_as(graph, *x, EY_F64, true));
  return ey_number_as(graph, reciprocal(call, &root), x->real->dtype, true);
}

static ey_number_t logistic(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  if (!x->imaginary) return ey_real(ey_sigmoid(graph, x->real));
  ey_number_t sum = ey_number_unary(graph, EY_OP_exp, ey_number_unary(graph, EY_OP_neg, *x));
  sum.real = ey_plus(graph, sum.real, 1);
  return reciprocal(call, &sum);
}

static ey_number_t sign(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  if (!x->imaginary) return ey_real(ey_sign(graph, x->real));
  ey_expr_t size = ey_number_unary(graph, EY_OP_abs, *x).real;
  ey_number_t unit = {ey_div(graph, x->real, size), ey_div(graph, x->imaginary, size)};
  return ey_number_select(graph, ey_eq(graph, size, ey_number(graph, size, 0)), *x, unit);
}

static ey_number_t power(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  ey_number_t exponent = ey_number_as(graph, x[1], x->real->dtype, x->imaginary);
  if (x->imaginary) return ey_number_binary(graph, EY_OP_pow, x[0], exponent);
  return ey_real(ey_power(graph, x->real, exponent.real));
}

static ey_number_t square(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_number_binary(call->graph, EY_OP_mul, *x, *x);
}

static ey_number_t conjugate(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_conjugate(call->graph, *x);
}

static ey_number_t part(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_number_t both = ey_number_as(call->graph, *x, x->real->dtype, true);
  return ey_real(call->rule->variant ? both.imaginary : both.real);
}

static ey_number_t angle(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_number_t both = ey_number_as(call->graph, *x, x->real->dtype, true);
  return ey_real(ey_binary(call->graph, EY_OP_atan2, both.imaginary, both.real));
}

static ey_number_t make_complex(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_dtype_t dtype = ey_mlir_result_dtype(call, 0);
  return (ey_number_t){ey_cast(call->graph, x[0].real, dtype),
                       ey_cast(call->graph, x[1].real, dtype)};
}

static ey_number_t choose(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_number_select(call->graph, x[0].real, x[1], x[2]);
}

static ey_number_t clamp(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_number_t raised = ey_number_binary(call->graph, EY_OP_max, x[1], x[0]);
  return ey_number_binary(call->graph, EY_OP_min, raised, x[2]);
}

static ey_number_t clamp_first(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_real(ey_clamp(call->graph, x[0].real, x[1].real, x[2].real));
}

static ey_number_t multiply_add(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  ey_mlir_rounding_t mode = ey_mlir_rounding(call);
  if (x->real->dtype == EY_F64 && mode == EY_MLIR_NEAREST_EVEN)
    return ey_real(ey_add(graph, ey_mul(graph, x[0].real, x[1].real), x[2].real));
  return ey_real(ey_mlir_rounded_fma(graph, x[0].real, x[1].real, x[2].real, mode));
}

enum {
  CONVERT_PLAIN,
  CONVERT_FROM_SIGNED,
  CONVERT_FROM_UNSIGNED,
  CONVERT_TO_UNSIGNED,
  CONVERT_LOW
};

static ey_number_t convert(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  ey_dtype_t dtype = ey_mlir_result_dtype(call, 0);
  ey_number_t source = *x;
  int variant = call->rule->variant;
  if (variant == CONVERT_FROM_SIGNED || variant == CONVERT_FROM_UNSIGNED)
    source.real = ey_mlir_with_sign(graph, x->real, variant == CONVERT_FROM_SIGNED);
  if (variant == CONVERT_TO_UNSIGNED)
    source.real =
        ey_cast(graph, x->real, ey_mlir_with_sign(graph, ey_bits(graph, dtype, 0), false)->dtype);
  if (variant != CONVERT_PLAIN && dtype == EY_BOOL && ey_dtype_is_integer(source.real->dtype))
    source.real = ey_and(graph, source.real, ey_number(graph, source.real, 1));
  return ey_number_as(graph, source, dtype, ey_mlir_result_type(call, 0)->is_complex);
}

static ey_number_t bitcast(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_real(ey_bitcast(call->graph, x->real, ey_mlir_result_dtype(call, 0)));
}

enum { EQUAL, UNEQUAL, BELOW, AT_MOST, ABOVE, AT_LEAST };

static ey_expr_t relate(ey_graph_t *graph, int relation, ey_number_t x, ey_number_t y) {
  static const ey_op_t ops[] = {EY_OP_eq, EY_OP_eq, EY_OP_lt, EY_OP_le, EY_OP_lt, EY_OP_le};
  bool swaps = relation >= ABOVE;
  ey_expr_t holds = ey_number_binary(graph, ops[relation], swaps ? y : x, swaps ? x : y).real;
  return relation == UNEQUAL ? ey_not(graph, holds) : holds;
}

static ey_number_t compare_fixed(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_real(relate(call->graph, call->rule->variant, x[0], x[1]));
}

static ey_number_t compare(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  int relation = ey_mlir_choice(call, (const char *[]){"EQ", "NE", "LT", "LE", "GT", "GE", NULL});
  if (ey_mlir_has_word(call, "UNSIGNED"))
    return ey_real(relate(graph, relation, ey_real(ey_mlir_with_sign(graph, x[0].real, false)),
                          ey_real(ey_mlir_with_sign(graph, x[1].real, false))));
  if (!ey_mlir_has_word(call, "TOTALORDER") || !ey_dtype_is_float(x->real->dtype) || x->imaginary)
    return ey_real(relate(graph, relation, x[0], x[1]));
  return ey_real(relate(graph, relation, ey_real(ey_total_order_key(graph, x[0].real)),
                        ey_real(ey_total_order_key(graph, x[1].real))));
}

static int predicate(ey_mlir_call_t *call, const char *const *names) {
  int64_t number = ey_mlir_int(call, "predicate", -1);
  for (int i = 0; names[i]; i++)
    if (i == number) return i;
  return ey_mlir_choice(call, names);
}

static ey_number_t compare_integers(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  int number = predicate(call, (const char *[]){"eq", "ne", "slt", "sle", "sgt", "sge", "ult",
                                                "ule", "ugt", "uge", NULL});
  bool is_signed = number <= AT_LEAST;
  return ey_real(relate(graph, is_signed ? number : number - 4,
                        ey_real(ey_mlir_with_sign(graph, x[0].real, is_signed)),
                        ey_real(ey_mlir_with_sign(graph, x[1].real, is_signed))));
}

// Each unordered predicate is the opposite of an ordered one.
static ey_number_t compare_floats(ey_mlir_call_t *call, const ey_number_t *x) {
  enum { ONE = 6, ORD = 7, UEQ = 8 };
  static const int relations[] = {0, EQUAL, ABOVE, AT_LEAST, BELOW, AT_MOST};
  ey_graph_t *graph = call->graph;
  const ey_mlir_item_t *first = call->operation->items.first;
  int number = first && first->kind == EY_MLIR_INTEGER
                   ? first->integer ? 15 : 0
                   : predicate(call, (const char *[]){"false", "oeq", "ogt", "oge", "olt", "ole",
                                                      "one", "ord", "ueq", "ugt", "uge", "ult",
                                                      "ule", "une", "uno", "true", NULL});
  static const int opposites[] = {ONE, 5, 4, 3, 2, 1, ORD, 0};
  int ordered = number >= UEQ ? opposites[number - UEQ] : number;
  ey_expr_t holds = ey_bits(graph, EY_BOOL, false);
  if (ordered >= ONE)
    holds = ey_or(graph, relate(graph, BELOW, x[0], x[1]),
                  relate(graph, ordered == ONE ? ABOVE : AT_LEAST, x[0], x[1]));
  else if (ordered)
    holds = relate(graph, relations[ordered], x[0], x[1]);
  return ey_real(number >= UEQ ? ey_not(graph, holds) : holds);
}

static ey_number_t reduce_precision(ey_mlir_call_t *call, const ey_number_t *x) {
  int64_t exponent = ey_mlir_int(call, "exponent_bits", 0);
  int64_t fraction = ey_mlir_int(call, "mantissa_bits", -1);
  const ey_mlir_item_t *format = ey_mlir_find(call, "format");
  if (format && format->kind == EY_MLIR_WORD && format->text[0] == 'e') {
    char *end;
    exponent = strtol(format->text + 1, &end, 10);
    fraction = *end == 'm' ? strtol(end + 1, NULL, 10) : -1;
  }
  if (exponent < 1 || fraction < 0)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "expected a format such as e5m10");
  return ey_real(ey_reduce_precision(call->graph, x->real, (int)EY_MIN(exponent, 64),
                                     (int)EY_MIN(fraction, 64)));
}

static ey_expr_t shift_in_sign(ey_graph_t *graph, ey_expr_t x, ey_expr_t count) {
  return ey_cast(graph,
                 ey_binary(graph, EY_OP_shr, ey_mlir_with_sign(graph, x, true),
                           ey_mlir_with_sign(graph, count, true)),
                 x->dtype);
}

static ey_number_t is_infinite(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  ey_expr_t wide = ey_widen(graph, x->real);
  if (!call->rule->variant) wide = ey_unary(graph, EY_OP_abs, wide);
  return ey_real(
      ey_eq(graph, wide, ey_number(graph, wide, call->rule->variant < 0 ? -INFINITY : INFINITY)));
}

static ey_number_t logarithm(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_expr_t natural = ey_unary(call->graph, EY_OP_log, x->real);
  return ey_real(
      ey_div(call->graph, natural, ey_number(call->graph, natural, log(call->rule->variant))));
}

static ey_expr_t trailing_zeros(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t below = ey_and(graph, ey_not(graph, x), ey_sub(graph, x, ey_number(graph, x, 1)));
  return ey_unary(graph, EY_OP_popcount, below);
}

// The variant is the direction in which an inexact quotient rounds.
static ey_number_t rounded_quotient(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  ey_expr_t quotient = ey_div(graph, x[0].real, x[1].real);
  ey_expr_t is_exact = ey_eq(graph, ey_mul(graph, quotient, x[1].real), x[0].real);
  ey_expr_t is_positive =
      ey_eq(graph, ey_is_negative(graph, x[0].real), ey_is_negative(graph, x[1].real));
  ey_expr_t stays =
      ey_or(graph, is_exact, call->rule->variant < 0 ? is_positive : ey_not(graph, is_positive));
  return ey_real(ey_select(graph, stays, quotient, ey_plus(graph, quotient, call->rule->variant)));
}

static ey_number_t extreme_ignoring_nan(ey_mlir_call_t *call, const ey_number_t *x) {
  ey_op_t op = (ey_op_t)call->rule->variant;
  return ey_real(ey_extreme_ignoring_nan(call->graph, op, x[0].real, x[1].real));
}

static ey_number_t extreme(ey_mlir_call_t *call, const ey_number_t *x) {
  return ey_mlir_has_word(call, "IGNORE") ? extreme_ignoring_nan(call, x) : apply_op(call, x);
}

// Whether `result_accuracy` sets a tolerance that the f32 functions may exceed.
static bool needs_f64(ey_mlir_call_t *call) {
  enum { USUAL_ULPS = 4 };
  const ey_mlir_item_t *accuracy = ey_mlir_find(call, "result_accuracy");
  return accuracy && ey_mlir_mentions(accuracy, "TOLERANCE") &&
         ey_mlir_int(call, "ulps", 0) < USUAL_ULPS &&
         ey_mlir_float(call, "rtol", 0) < USUAL_ULPS * FLT_EPSILON;
}

static ey_number_t apply_formula(ey_mlir_call_t *call, ey_number_t *x) {
  ey_graph_t *graph = call->graph;
  const ey_mlir_rule_t *rule = call->rule;
  ey_dtype_t dtype = x->real->dtype;
  for (int i = 0; i < rule->arity; i++) {
    if (x[i].imaginary && !(rule->flags & EY_MLIR_COMPLEX))
      ey_fail(graph, EY_UNIMPLEMENTED, "%s does not take complex numbers", call->operation->name);
    if (rule->flags & EY_MLIR_UNSIGNED) x[i].real = ey_mlir_with_sign(graph, x[i].real, false);
    if (rule->flags & EY_MLIR_WIDE) x[i].real = ey_widen(graph, x[i].real);
  }
  ey_number_t result = rule->formula ? rule->formula(call, x)
                       : rule->unary ? ey_real(rule->unary(graph, x->real))
                                     : ey_real(rule->binary(graph, x[0].real, x[1].real));
  if (rule->flags & (EY_MLIR_UNSIGNED | EY_MLIR_WIDE))
    result.real = ey_cast(graph, result.real, dtype);
  return result;
}

static bool broadcasts(const ey_mlir_call_t *call) {
  const char *name = call->operation->name;
  return ey_starts_with(name, "tosa.") || ey_starts_with(name, "chlo.broadcast_");
}

// `broadcast_dimensions` places the operand of lower rank.
static void align_ranks(ey_mlir_call_t *call) {
  ey_graph_t *graph = call->graph;
  const ey_mlir_item_t *axes = ey_mlir_find(call, "broadcast_dimensions");
  if (!axes || call->rule->arity != 2) return;
  int ranks[] = {ey_mlir_operand_shape(call, 0).count, ey_mlir_operand_shape(call, 1).count};
  if (ranks[0] == ranks[1]) return;
  int lower = ranks[1] < ranks[0], rank = ranks[!lower];
  ey_ints_t kept = ey_mlir_ints_of(call, axes);
  ey_require_count(graph, kept.count, ranks[lower], "broadcast dimensions");
  ey_axis_mask_t added = ey_axis_range(0, rank) & ~ey_axis_mask(graph, kept, rank);
  call->operands.items[lower] =
      ey_mlir_of_parts(graph, ey_unsqueeze(graph, ey_mlir_tensor(call, lower), added), NULL);
}

static ey_indices_t common_shape(ey_mlir_call_t *call) {
  ey_graph_t *graph = call->graph;
  ey_indices_t shape = {0};
  for (int i = 0; i < call->rule->arity; i++) {
    ey_indices_t own = ey_mlir_operand_shape(call, i);
    if (broadcasts(call) || !own.count || !shape.count) {
      shape = ey_broadcast_shapes(graph, shape, own);
      continue;
    }
    ey_require_count(graph, own.count, shape.count, "an operand's dimensions");
    for (int axis = 0; axis < own.count; axis++)
      shape.at[axis] =
          ey_require_equal(graph, shape.at[axis], own.at[axis], "the operands differ in size");
  }
  return shape;
}

void ey_mlir_import_elementwise(ey_mlir_call_t *call) {
  ey_graph_t *graph = call->graph;
  // A named linalg operation also has an output, which it overwrites whole.
  if (strncmp(call->operation->name, "linalg.", 7) != 0)
    ey_require_count(graph, call->operands.count, call->rule->arity, "operands");
  ey_mlir_values_t operands = ey_mlir_operand_range(call, 0, call->rule->arity);
  if (broadcasts(call)) align_ranks(call);
  ey_indices_t shape = common_shape(call), axes = ey_axes(graph, shape);
  ey_number_t x[MAX_ARITY] = {0};
  bool has_scalar = false;
  for (int i = 0; i < operands.count; i++) {
    ey_indices_t own = ey_mlir_shape(graph, operands.items[i]);
    x[i] = ey_mlir_load(
        graph, operands.items[i],
        broadcasts(call) || !own.count ? ey_broadcast_position(graph, own, shape, axes) : axes);
    has_scalar |= operands.items[i]->scalar.real != NULL;
  }
  bool is_widened = call->rule->arity == 1 && needs_f64(call) && x->real->dtype == EY_F32;
  if (is_widened) x[0] = ey_number_as(graph, x[0], EY_F64, x->imaginary);
  ey_number_t result = apply_formula(call, x);
  if (is_widened) result = ey_number_as(graph, result, EY_F32, result.imaginary);
  ey_mlir_give_value(call, has_scalar && !shape.count ? ey_mlir_of_number(graph, result)
                                                      : ey_mlir_compute(graph, shape, result));
}

#define OP(names, count, op) \
  { names, NULL, EY_MLIR_COMPLEX, EY_OP_##op, count, apply_op }
#define UNSIGNED_OP(names, op) \
  { names, NULL, EY_MLIR_UNSIGNED, EY_OP_##op, 2, apply_op }
#define FORMULA(names, count, function, flags, variant) \
  { names, NULL, flags, variant, count, function }
#define UNARY(names, function, flags) \
  { names, NULL, flags, .arity = 1, .unary = (function) }
#define BINARY(names, function) \
  { names, .arity = 2, .binary = (function) }
#define ANY_WIDE (EY_MLIR_COMPLEX | EY_MLIR_WIDE)
#define ANY_UNTYPED (EY_MLIR_COMPLEX | EY_MLIR_UNTYPED)

const ey_mlir_rule_t ey_mlir_elementwise_rules[] = {
    OP("stablehlo.add chlo.broadcast_add arith.addi complex.add tosa.add linalg.add", 2, add),
    OP("stablehlo.subtract chlo.broadcast_subtract arith.subi complex.sub tosa.sub "
       "linalg.sub",
       2, sub),
    OP("stablehlo.multiply chlo.broadcast_multiply arith.muli complex.mul linalg.mul", 2, mul),
    OP("stablehlo.divide chlo.broadcast_divide arith.divsi complex.div linalg.div "
       "tosa.intdiv "
       "tosa.int_div",
       2, div),
    OP("stablehlo.remainder chlo.broadcast_remainder arith.remf arith.remsi", 2, rem),
    OP("stablehlo.maximum chlo.broadcast_maximum arith.maximumf arith.maxsi linalg.max", 2, max),
    OP("stablehlo.minimum chlo.broadcast_minimum arith.minimumf arith.minsi linalg.min", 2, min),
    OP("stablehlo.and chlo.broadcast_and arith.andi tosa.bitwise_and tosa.logical_and", 2, and),
    OP("stablehlo.or chlo.broadcast_or arith.ori tosa.bitwise_or tosa.logical_or", 2, or),
    OP("stablehlo.xor chlo.broadcast_xor arith.xori tosa.bitwise_xor tosa.logical_xor", 2, xor),
    OP("stablehlo.shift_left chlo.broadcast_shift_left arith.shli tosa.logical_left_shift", 2, shl),
    OP("stablehlo.atan2 chlo.broadcast_atan2 math.atan2 complex.atan2", 2, atan2),
    OP("stablehlo.negate arith.negf linalg.negf complex.neg", 1, neg),
    OP("stablehlo.abs math.absf math.absi tosa.abs linalg.abs", 1, abs),
    OP("stablehlo.not tosa.bitwise_not tosa.logical_not", 1, not ),
    OP("stablehlo.popcnt math.ctpop", 1, popcount),
    OP("stablehlo.count_leading_zeros math.ctlz tosa.clz", 1, clz),
    OP("stablehlo.floor math.floor tosa.floor linalg.floor", 1, floor),
    OP("stablehlo.ceil math.ceil tosa.ceil linalg.ceil", 1, ceil),
    OP("math.trunc", 1, trunc),
    OP("stablehlo.round_nearest_even math.roundeven", 1, round_even),
    OP("stablehlo.sqrt math.sqrt complex.sqrt linalg.sqrt", 1, sqrt),
    OP("stablehlo.cbrt math.cbrt", 1, cbrt),
    OP("stablehlo.exponential math.exp complex.exp tosa.exp linalg.exp", 1, exp),
    OP("stablehlo.exponential_minus_one math.expm1 complex.expm1", 1, expm1),
    OP("stablehlo.log math.log complex.log tosa.log linalg.log", 1, log),
    OP("stablehlo.log_plus_one math.log1p complex.log1p", 1, log1p),
    OP("stablehlo.sine math.sin complex.sin tosa.sin", 1, sin),
    OP("stablehlo.cosine math.cos complex.cos tosa.cos", 1, cos),
    OP("stablehlo.tan chlo.tan math.tan complex.tan", 1, tan),
    OP("stablehlo.tanh math.tanh complex.tanh tosa.tanh linalg.tanh", 1, tanh),
    OP("chlo.asin math.asin", 1, asin),
    OP("chlo.acos math.acos", 1, acos),
    OP("chlo.atan math.atan", 1, atan),
    OP("chlo.sinh math.sinh", 1, sinh),
    OP("chlo.cosh math.cosh", 1, cosh),
    OP("chlo.asinh math.asinh", 1, asinh),
    OP("chlo.acosh math.acosh", 1, acosh),
    OP("chlo.atanh math.atanh", 1, atanh),
    OP("chlo.erf math.erf tosa.erf linalg.erf", 1, erf),
    OP("chlo.erfc math.erfc", 1, erfc),
    UNSIGNED_OP("arith.divui linalg.div_unsigned", div),
    UNSIGNED_OP("arith.remui", rem),
    UNSIGNED_OP("arith.maxui", max),
    UNSIGNED_OP("arith.minui", min),
    UNSIGNED_OP("stablehlo.shift_right_logical chlo.broadcast_shift_right_logical arith.shrui "
                "tosa.logical_right_shift",
                shr),
    BINARY("stablehlo.shift_right_arithmetic chlo.broadcast_shift_right_arithmetic arith.shrsi",
           shift_in_sign),
    BINARY("math.copysign", ey_copy_sign),
    BINARY("chlo.next_after chlo.broadcast_next_after", ey_next_after),
    BINARY("chlo.zeta chlo.broadcast_zeta", ey_hurwitz_zeta),
    BINARY("chlo.polygamma chlo.broadcast_polygamma", ey_polygamma),
    UNARY("chlo.erf_inv", ey_inverse_erf, 0),
    UNARY("chlo.lgamma", ey_log_gamma, 0),
    UNARY("chlo.digamma", ey_digamma, 0),
    UNARY("chlo.bessel_i1e", ey_scaled_bessel_i1, 0),
    UNARY("stablehlo.round_nearest_afz math.round linalg.round", ey_round_away, EY_MLIR_WIDE),
    UNARY("stablehlo.is_finite math.isfinite", ey_mlir_is_finite, EY_MLIR_UNTYPED),
    UNARY("math.isnan", ey_is_nan, EY_MLIR_UNTYPED),
    UNARY("math.exp2", ey_exp2, 0),
    UNARY("math.cttz", trailing_zeros, 0),
    FORMULA("chlo.is_inf math.isinf", 1, is_infinite, EY_MLIR_UNTYPED, 0),
    FORMULA("chlo.is_pos_inf", 1, is_infinite, 0, 1),
    FORMULA("chlo.is_neg_inf", 1, is_infinite, 0, -1),
    FORMULA("math.log2", 1, logarithm, EY_MLIR_WIDE, 2),
    FORMULA("math.log10", 1, logarithm, EY_MLIR_WIDE, 10),
    FORMULA("math.fma", 3, multiply_add, 0, 0),
    FORMULA("math.clampf", 3, clamp_first, 0, 0),
    FORMULA("tosa.reciprocal linalg.reciprocal", 1, reciprocal, 0, 0),
    FORMULA("stablehlo.rsqrt math.rsqrt complex.rsqrt tosa.rsqrt linalg.rsqrt", 1, reciprocal_root,
            ANY_WIDE, 0),
    FORMULA("stablehlo.logistic tosa.sigmoid", 1, logistic, ANY_WIDE, 0),
    FORMULA("stablehlo.sign complex.sign", 1, sign, EY_MLIR_COMPLEX, 0),
    FORMULA("stablehlo.power chlo.broadcast_power math.powf math.ipowi complex.pow tosa.pow "
            "linalg.powf",
            2, power, ANY_WIDE, 0),
    FORMULA("math.fpowi complex.powi", 2, power, ANY_WIDE | EY_MLIR_UNTYPED, 0),
    FORMULA("chlo.square linalg.square", 1, square, EY_MLIR_COMPLEX, 0),
    FORMULA("chlo.conj complex.conj", 1, conjugate, EY_MLIR_COMPLEX, 0),
    FORMULA("complex.abs", 1, apply_op, ANY_UNTYPED, EY_OP_abs),
    FORMULA("complex.angle", 1, angle, ANY_UNTYPED, 0),
    FORMULA("stablehlo.real complex.re", 1, part, ANY_UNTYPED, 0),
    FORMULA("stablehlo.imag complex.im", 1, part, ANY_UNTYPED, 1),
    FORMULA("stablehlo.complex chlo.broadcast_complex complex.create", 2, make_complex, 0, 0),
    FORMULA("stablehlo.select chlo.broadcast_select arith.select tosa.select linalg.select", 3,
            choose, EY_MLIR_COMPLEX, 0),
    FORMULA("stablehlo.clamp", 3, clamp, EY_MLIR_COMPLEX, 0),
    FORMULA("stablehlo.convert stablehlo.uniform_quantize stablehlo.uniform_dequantize arith.extf "
            "arith.fptosi",
            1, convert, EY_MLIR_COMPLEX, CONVERT_PLAIN),
    FORMULA("arith.truncf arith.convertf", 1, convert_rounded, 0, 0),
    FORMULA("arith.addf", 2, apply_rounded, 0, EY_OP_add),
    FORMULA("arith.subf", 2, apply_rounded, 0, EY_OP_sub),
    FORMULA("arith.mulf", 2, apply_rounded, 0, EY_OP_mul),
    FORMULA("arith.divf", 2, apply_rounded, 0, EY_OP_div),
    FORMULA("arith.extsi arith.sitofp arith.index_cast", 1, convert, 0, CONVERT_FROM_SIGNED),
    FORMULA("arith.extui arith.uitofp arith.index_castui", 1, convert, 0, CONVERT_FROM_UNSIGNED),
    FORMULA("arith.fptoui", 1, convert, 0, CONVERT_TO_UNSIGNED),
    FORMULA("arith.trunci", 1, convert, 0, CONVERT_LOW),
    FORMULA("arith.bitcast tensor.bitcast", 1, bitcast, 0, 0),
    FORMULA("stablehlo.compare chlo.broadcast_compare", 2, compare, EY_MLIR_COMPLEX, 0),
    FORMULA("arith.cmpi", 2, compare_integers, EY_MLIR_UNTYPED, 0),
    FORMULA("arith.cmpf", 2, compare_floats, EY_MLIR_UNTYPED, 0),
    FORMULA("complex.eq tosa.equal", 2, compare_fixed, ANY_UNTYPED, EQUAL),
    FORMULA("complex.neq", 2, compare_fixed, ANY_UNTYPED, UNEQUAL),
    FORMULA("tosa.greater", 2, compare_fixed, 0, ABOVE),
    FORMULA("tosa.greater_equal", 2, compare_fixed, 0, AT_LEAST),
    FORMULA("stablehlo.reduce_precision", 1, reduce_precision, 0, 0),
    FORMULA("arith.floordivsi", 2, rounded_quotient, 0, -1),
    FORMULA("arith.ceildivsi", 2, rounded_quotient, 0, 1),
    FORMULA("arith.ceildivui", 2, rounded_quotient, EY_MLIR_UNSIGNED, 1),
    FORMULA("arith.maxnumf", 2, extreme_ignoring_nan, 0, EY_OP_max),
    FORMULA("arith.minnumf", 2, extreme_ignoring_nan, 0, EY_OP_min),
    FORMULA("tosa.maximum", 2, extreme, 0, EY_OP_max),
    FORMULA("tosa.minimum", 2, extreme, 0, EY_OP_min),
    {0},
};
