// Elementwise arithmetic, comparison, logic and conversion.
#include <math.h>

#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/quantisation.h"

// Added to a comparison in a row's variant.
enum { SWAPPED = 1 << 8 };

static ey_node_t *import_unary(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_apply_unary(graph, (ey_op_t)call->variant, ey_onnx_input(call, 0));
}

static ey_node_t *import_log(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_logarithm(graph, ey_onnx_input(call, 0));
}

// Before opset 7, "axis" says where the second operand's axes lie among those of the first.
static ey_node_t *second_operand(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0), *y = ey_onnx_input(call, 1);
  bool broadcasts = ey_onnx_int(call, "broadcast", 0);
  bool has_axis = (broadcasts || call->opset < 7) && ey_onnx_attribute(call, "axis");
  if (!broadcasts || !has_axis) return y;
  return ey_along_axis(graph, y, ey_onnx_axis_of(call, x, 0), ey_rank_of(x));
}

static ey_node_t *import_binary(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0), *y = second_operand(graph, call);
  ey_op_t op = (ey_op_t)(call->variant & ~SWAPPED);
  if (call->variant & SWAPPED) return ey_apply_binary(graph, op, y, x);
  return ey_apply_binary(graph, op, x, y);
}

static ey_node_t *import_variadic(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *result = ey_onnx_input(call, 0);
  for (int i = 1; i < call->inputs.count; i++)
    result = ey_apply_binary(graph, (ey_op_t)call->variant, result, ey_onnx_input(call, i));
  return result;
}

static ey_node_t *import_mean(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *sum = import_variadic(graph, call);
  ey_node_t *count = ey_scalar(graph, ey_float(graph, sum->dtype, call->inputs.count));
  return ey_apply_onto(graph, EY_OP_div, sum, count);
}

typedef struct {
  ey_indices_t shape;
  ey_expr_t x, y;
} operands_t;

static operands_t broadcast_operands(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0), *y = second_operand(graph, call);
  operands_t operands = {ey_broadcast_shapes(graph, x->shape, y->shape)};
  operands.x = ey_each_in(graph, x, operands.shape);
  operands.y = ey_each_in(graph, y, operands.shape);
  return operands;
}

static ey_node_t *import_pow(ey_graph_t *graph, ey_onnx_call_t *call) {
  operands_t operands = broadcast_operands(graph, call);
  ey_dtype_t dtype = operands.x->dtype;
  bool is_mixed = ey_dtype_is_integer(dtype) && ey_dtype_is_float(operands.y->dtype);
  ey_dtype_t working = is_mixed ? EY_F64 : ey_working_dtype(dtype);
  ey_expr_t base = ey_cast(graph, operands.x, working);
  ey_expr_t power = ey_power(graph, base, ey_cast(graph, operands.y, working));
  return ey_compute(graph, operands.shape, ey_cast(graph, power, dtype));
}

static ey_node_t *import_mod(ey_graph_t *graph, ey_onnx_call_t *call) {
  operands_t operands = broadcast_operands(graph, call);
  return ey_compute(graph, operands.shape,
                    ey_onnx_int(call, "fmod", 0)
                        ? ey_binary(graph, EY_OP_rem, operands.x, operands.y)
                        : ey_floor_remainder(graph, operands.x, operands.y));
}

static ey_node_t *import_bit_shift(ey_graph_t *graph, ey_onnx_call_t *call) {
  call->variant = ey_onnx_choice(call, "direction", "LEFT|RIGHT") ? EY_OP_shr : EY_OP_shl;
  return import_binary(graph, call);
}

static ey_node_t *import_reciprocal(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_apply(graph, ey_reciprocal, ey_onnx_input(call, 0));
}

static ey_node_t *import_sign(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_apply(graph, ey_sign, ey_onnx_input(call, 0));
}

static ey_node_t *import_is_nan(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_apply(graph, ey_is_nan, ey_onnx_input(call, 0));
}

static ey_node_t *import_is_inf(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_input(call, 0);
  ey_expr_t x = ey_widen(graph, ey_each(graph, input));
  ey_expr_t found = ey_integer(graph, EY_BOOL, 0);
  if (ey_onnx_int(call, "detect_positive", 1))
    found = ey_eq(graph, x, ey_number(graph, x, INFINITY));
  if (ey_onnx_int(call, "detect_negative", 1))
    found = ey_or(graph, found, ey_eq(graph, x, ey_number(graph, x, -INFINITY)));
  return ey_compute(graph, input->shape, found);
}

// A bound is an attribute before opset 11, and an input from then on.
static ey_expr_t clip_bound(ey_graph_t *graph, ey_onnx_call_t *call, const char *name,
                            int position) {
  ey_dtype_t dtype = ey_onnx_input(call, 0)->dtype;
  if (ey_onnx_attribute(call, name)) return ey_float(graph, dtype, ey_onnx_float(call, name, 0));
  return ey_onnx_optional(call, position) ? ey_onnx_scalar(call, position, dtype, 0) : NULL;
}

static ey_node_t *import_clip(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_expr_t low = clip_bound(graph, call, "min", 1), high = clip_bound(graph, call, "max", 2);
  return ey_compute(graph, x->shape, ey_clamp(graph, ey_each(graph, x), low, high));
}

static ey_node_t *import_where(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_where(graph, ey_onnx_input(call, 0), ey_onnx_input(call, 1), ey_onnx_input(call, 2));
}

// f8E8M0FNU is an f32's exponent field, so rounding is a carry out of the fraction.
static ey_expr_t cast_to_power_of_two(ey_graph_t *graph, ey_onnx_call_t *call, ey_expr_t x) {
  static const double carries[] = {0x7FFFFF, 0, 0x400000};
  double carry = carries[ey_onnx_choice(call, "round_mode", "up|down|nearest")];
  ey_expr_t magnitude = ey_unary(graph, EY_OP_abs, ey_cast(graph, x, EY_F32));
  ey_expr_t bits = ey_plus(graph, ey_bitcast(graph, magnitude, EY_U32), carry);
  ey_expr_t exponent = ey_binary(graph, EY_OP_shr, bits, ey_number(graph, bits, 23));
  double largest = ey_onnx_int(call, "saturate", 1) ? 0xFE : 0xFF;
  exponent = ey_select(graph, ey_is_nan(graph, magnitude), ey_number(graph, bits, 0xFF),
                       ey_min(graph, exponent, ey_number(graph, bits, largest)));
  return ey_bitcast(graph, ey_cast(graph, exponent, EY_U8), EY_F8E8M0FNU);
}

// A float reaches a narrow integer by way of an i32, whose low bits it keeps, as in ONNX Runtime
// and PyTorch. For 2 or 4 bits it is rounded, as in ONNX Runtime, and one that is out of range
// gives 0, as in the standard's reference.
static ey_expr_t before_wrapping(ey_graph_t *graph, ey_expr_t x, ey_dtype_t dtype) {
  if (!ey_dtype_is_packed(dtype)) return ey_dtype_bits(dtype) < 32 ? ey_cast(graph, x, EY_I32) : x;
  ey_expr_t whole = ey_cast(graph, ey_round_away(graph, ey_widen(graph, x)), EY_I32);
  ey_expr_t fits = ey_eq(graph, whole, ey_cast(graph, ey_cast(graph, whole, dtype), EY_I32));
  return ey_select(graph, fits, whole, ey_number(graph, whole, 0));
}

static ey_node_t *cast_input(ey_graph_t *graph, ey_onnx_call_t *call, ey_dtype_t dtype) {
  ey_node_t *input = ey_onnx_input(call, 0);
  if (input->dtype == dtype) return input;
  ey_expr_t x = ey_each(graph, input);
  if (dtype == EY_F8E8M0FNU)
    return ey_compute(graph, input->shape, cast_to_power_of_two(graph, call, x));
  if (ey_dtype_is_float(dtype) && ey_dtype_bits(dtype) <= 8 && ey_onnx_int(call, "saturate", 1))
    return ey_compute(graph, input->shape, ey_cast_saturating(graph, x, dtype));
  if (ey_dtype_is_float(x->dtype) && ey_dtype_is_integer(dtype))
    x = before_wrapping(graph, x, dtype);
  ey_node_t *cast = ey_compute(graph, input->shape, ey_cast(graph, x, dtype));
  cast->is_explicit_cast = dtype == EY_F16;
  return cast;
}

static ey_node_t *import_cast(ey_graph_t *graph, ey_onnx_call_t *call) {
  return cast_input(graph, call, ey_onnx_type(call, "to", EY_DTYPE_NONE));
}

static ey_node_t *import_cast_like(ey_graph_t *graph, ey_onnx_call_t *call) {
  return cast_input(graph, call, ey_onnx_input(call, 1)->dtype);
}

static ey_node_t *import_bit_cast(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_dtype_t dtype = ey_onnx_type(call, "to", EY_DTYPE_NONE);
  if (ey_dtype_bits(dtype) != ey_dtype_bits(x->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "%s and %s differ in width", ey_dtype_name(x->dtype),
            ey_dtype_name(dtype));
  // A bool may only ever hold 0 or 1.
  ey_expr_t element = ey_each(graph, x->dtype == EY_BOOL ? ey_convert(graph, x, EY_U8) : x);
  element = ey_bitcast(graph, element, dtype == EY_BOOL ? EY_U8 : dtype);
  return ey_compute(graph, x->shape, ey_cast(graph, element, dtype));
}

const ey_onnx_operator_t ey_onnx_arithmetic_operators[] = {
    {"Abs", import_unary, EY_OP_abs},
    {"Acos", import_unary, EY_OP_acos},
    {"Acosh", import_unary, EY_OP_acosh},
    {"Add", import_binary, EY_OP_add},
    {"And", import_binary, EY_OP_and},
    {"Asin", import_unary, EY_OP_asin},
    {"Asinh", import_unary, EY_OP_asinh},
    {"Atan", import_unary, EY_OP_atan},
    {"Atanh", import_unary, EY_OP_atanh},
    {"BitCast", import_bit_cast},
    {"BitShift", import_bit_shift},
    {"BitwiseAnd", import_binary, EY_OP_and},
    {"BitwiseNot", import_unary, EY_OP_not},
    {"BitwiseOr", import_binary, EY_OP_or},
    {"BitwiseXor", import_binary, EY_OP_xor},
    {"Cast", import_cast},
    {"CastLike", import_cast_like},
    {"Ceil", import_unary, EY_OP_ceil},
    {"Clip", import_clip},
    {"Cos", import_unary, EY_OP_cos},
    {"Cosh", import_unary, EY_OP_cosh},
    {"Div", import_binary, EY_OP_div},
    {"Equal", import_binary, EY_OP_eq},
    {"Erf", import_unary, EY_OP_erf},
    {"Exp", import_unary, EY_OP_exp},
    {"Expm1", import_unary, EY_OP_expm1},
    {"Floor", import_unary, EY_OP_floor},
    {"Greater", import_binary, EY_OP_lt | SWAPPED},
    {"GreaterOrEqual", import_binary, EY_OP_le | SWAPPED},
    {"IsInf", import_is_inf},
    {"IsNaN", import_is_nan},
    {"Less", import_binary, EY_OP_lt},
    {"LessOrEqual", import_binary, EY_OP_le},
    {"Log", import_log},
    {"Log1p", import_unary, EY_OP_log1p},
    {"Max", import_variadic, EY_OP_max},
    {"Mean", import_mean, EY_OP_add},
    {"Min", import_variadic, EY_OP_min},
    {"Mod", import_mod},
    {"Mul", import_binary, EY_OP_mul},
    {"Neg", import_unary, EY_OP_neg},
    {"Not", import_unary, EY_OP_not},
    {"Or", import_binary, EY_OP_or},
    {"Pow", import_pow},
    {"Reciprocal", import_reciprocal},
    {"Round", import_unary, EY_OP_round_even},
    {"Sign", import_sign},
    {"Sin", import_unary, EY_OP_sin},
    {"Sinh", import_unary, EY_OP_sinh},
    {"Sqrt", import_unary, EY_OP_sqrt},
    {"Sub", import_binary, EY_OP_sub},
    {"Sum", import_variadic, EY_OP_add},
    {"Tan", import_unary, EY_OP_tan},
    {"Where", import_where},
    {"Xor", import_binary, EY_OP_xor},
    {"com.microsoft.BiasAdd", import_variadic, EY_OP_add},
    {0},
};
