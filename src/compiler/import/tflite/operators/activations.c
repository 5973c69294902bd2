// Functions of one element.
#include <math.h>

#include "compiler/import/tflite/operators/operators.h"
#include "compiler/import/tflite/requantise.h"
#include "compiler/import/tflite/tables.h"

static ey_node_t *apply_to_floats(const ey_tflite_call_t *call, ey_tflite_function_t function) {
  ey_graph_t *graph = call->graph;
  ey_node_t *x = ey_tflite_input(call, 0);
  ey_expr_t y = function.apply(graph, ey_widen(graph, ey_each(graph, x)), function.parameter);
  return ey_compute(graph, x->shape, ey_cast(graph, y, x->dtype));
}

static ey_node_t *apply(const ey_tflite_call_t *call, ey_tflite_function_t function) {
  return ey_tflite_has_quantised_input(call, 0) ? ey_tflite_apply_table(call, function)
                                                : apply_to_floats(call, function);
}

// Applies a function from centred inputs to centred results. For bytes it becomes a table.
static ey_node_t *apply_to_integers(ey_tflite_call_t *call,
                                    ey_expr_t (*function)(ey_tflite_call_t *call, ey_expr_t x)) {
  ey_graph_t *graph = call->graph;
  ey_node_t *x = ey_tflite_input(call, 0);
  bool has_table = ey_dtype_bits(x->dtype) == 8;
  ey_node_t *source = has_table ? ey_tflite_every_byte(graph, x->dtype) : ey_tflite_keys(graph, x);
  ey_expr_t y = ey_tflite_centre(graph, ey_each(graph, source), ey_tflite_input_grid(call, 0));
  y = ey_tflite_store(graph, function(call, y), ey_tflite_output_grid(call), EY_TFLITE_LINEAR);
  ey_node_t *result = ey_compute(graph, source->shape, y);
  return has_table ? ey_tflite_map_bytes(graph, x, result) : result;
}

static ey_expr_t operation(ey_graph_t *graph, ey_expr_t x, double op) {
  return ey_unary(graph, (ey_op_t)op, x);
}

static ey_node_t *import_unary(ey_graph_t *graph, ey_tflite_call_t *call) {
  return ey_apply_unary(graph, (ey_op_t)call->row->variant, ey_tflite_input(call, 0));
}

static ey_node_t *import_tabled(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  return apply(call, (ey_tflite_function_t){operation, call->row->variant});
}

static ey_node_t *import_square(ey_graph_t *graph, ey_tflite_call_t *call) {
  return ey_apply_binary(graph, EY_OP_mul, ey_tflite_input(call, 0), ey_tflite_input(call, 0));
}

static ey_node_t *import_sign(ey_graph_t *graph, ey_tflite_call_t *call) {
  return ey_apply(graph, ey_sign, ey_tflite_input(call, 0));
}

static ey_node_t *import_relu(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  ey_tflite_activation_t activation = (ey_tflite_activation_t)call->row->variant;
  if (ey_tflite_has_quantised_input(call, 0)) return ey_tflite_requantise_input(call, activation);
  return ey_tflite_activated(call, ey_tflite_input(call, 0), activation);
}

static ey_expr_t integer_abs(ey_tflite_call_t *call, ey_expr_t x) {
  return ey_fixed_rescale(call->graph, ey_unary(call->graph, EY_OP_abs, x),
                          ey_tflite_scale_ratio(call));
}

static ey_node_t *import_abs(ey_graph_t *graph, ey_tflite_call_t *call) {
  if (!ey_tflite_has_quantised_input(call, 0)) return import_unary(graph, call);
  return apply_to_integers(call, integer_abs);
}

static ey_expr_t leaky_relu(ey_graph_t *graph, ey_expr_t x, double slope) {
  return ey_select(graph, ey_is_negative(graph, x), ey_times(graph, x, slope), x);
}

static ey_expr_t integer_leaky_relu(ey_tflite_call_t *call, ey_expr_t x) {
  ey_graph_t *graph = call->graph;
  double factor = (double)ey_tflite_input_grid(call, 0).scale * ey_tflite_float(call, 0) /
                  ey_tflite_output_grid(call).scale;
  ey_expr_t below = ey_times(graph, ey_fixed_rescale(graph, x, fabs(factor)), factor < 0 ? -1 : 1);
  return ey_select(graph, ey_is_negative(graph, x), below,
                   ey_fixed_rescale(graph, x, ey_tflite_scale_ratio(call)));
}

static ey_node_t *import_leaky_relu(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  if (ey_tflite_has_quantised_input(call, 0)) return apply_to_integers(call, integer_leaky_relu);
  return apply_to_floats(call, (ey_tflite_function_t){leaky_relu, ey_tflite_float(call, 0)});
}

static ey_expr_t hard_swish(ey_graph_t *graph, ey_expr_t x, double unused) {
  (void)unused;
  ey_expr_t gate = ey_clamp_between(graph, ey_plus(graph, x, 3), 0, 6);
  return ey_mul(graph, ey_times(graph, x, 1.0 / 6), gate);
}

static ey_expr_t short_fraction(ey_graph_t *graph, ey_multiplier_t multiplier) {
  return ey_fixed(graph, EY_MIN((multiplier.fraction + INT64_C(0x8000)) >> 16, INT16_MAX));
}

// In 16 bits. The gate is x / 3, which saturates at -1 and 1, moved to lie from 0 to 1.
static ey_expr_t integer_hard_swish(ey_tflite_call_t *call, ey_expr_t x) {
  ey_graph_t *graph = call->graph;
  float scale = ey_tflite_input_grid(call, 0).scale / 128;
  ey_multiplier_t to_output = ey_multiplier(graph, scale / ey_tflite_output_grid(call).scale);
  ey_multiplier_t to_gate = ey_multiplier(graph, scale / (3.0f / 32768));
  if (to_output.exponent > 0)
    ey_fail(graph, EY_INVALID_ARGUMENT, "the output's scale is too small");
  x = ey_fixed_shift(graph, x, 7);
  ey_expr_t gate = ey_fixed_saturating_shift(graph, x, EY_MAX(to_gate.exponent - 1, 0), 16);
  gate = ey_fixed_multiply(graph, gate, short_fraction(graph, to_gate), 16);
  gate = to_gate.exponent > 0
             ? ey_fixed_saturating_shift(graph, gate, 1, 16)
             : ey_fixed_rounding_shift(graph, gate, ey_fixed(graph, -to_gate.exponent));
  gate = ey_fixed_shift(graph, ey_plus(graph, gate, 32768), -1);
  x = ey_fixed_multiply(graph, x, short_fraction(graph, to_output), 16);
  x = ey_div(graph, ey_mul(graph, x, gate), ey_fixed(graph, 32768));
  return ey_fixed_rounding_shift(graph, x, ey_fixed(graph, -to_output.exponent));
}

static ey_node_t *import_hard_swish(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  if (ey_tflite_has_quantised_input(call, 0) && ey_tflite_input(call, 0)->dtype != EY_I16)
    return apply_to_integers(call, integer_hard_swish);
  return apply(call, (ey_tflite_function_t){hard_swish});
}

static ey_expr_t elu(ey_graph_t *graph, ey_expr_t x, double unused) {
  (void)unused;
  return ey_select(graph, ey_is_negative(graph, x), ey_unary(graph, EY_OP_expm1, x), x);
}

static ey_node_t *import_elu(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  return apply(call, (ey_tflite_function_t){elu});
}

static ey_expr_t gelu(ey_graph_t *graph, ey_expr_t x, double is_approximate) {
  return is_approximate != 0 ? ey_gelu_by_tanh(graph, x) : ey_gelu(graph, x);
}

static ey_node_t *import_gelu(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  return apply(call, (ey_tflite_function_t){gelu, ey_tflite_byte(call, 0)});
}

static ey_expr_t where_positive(ey_graph_t *graph, ey_expr_t x, ey_expr_t y, double otherwise) {
  return ey_select(graph, ey_lt(graph, ey_number(graph, x, 0), x), y,
                   ey_number(graph, y, otherwise));
}

static ey_expr_t bounded_log(ey_graph_t *graph, ey_expr_t x, double least) {
  return where_positive(graph, x, ey_unary(graph, EY_OP_log, x), least);
}

static ey_node_t *import_log(ey_graph_t *graph, ey_tflite_call_t *call) {
  if (!ey_tflite_has_quantised_input(call, 0)) return import_unary(graph, call);
  ey_tflite_grid_t output = ey_tflite_output_grid(call);
  float least = (float)ey_tflite_range(graph, output, EY_TFLITE_LINEAR).low * output.scale;
  return apply(call, (ey_tflite_function_t){bounded_log, least});
}

// It rounds toward zero.
static ey_expr_t integer_root(ey_tflite_call_t *call, ey_expr_t x) {
  ey_graph_t *graph = call->graph;
  x = ey_times(graph, ey_cast(graph, x, EY_F32), ey_tflite_input_grid(call, 0).scale);
  x = ey_div(graph, ey_unary(graph, EY_OP_sqrt, x),
             ey_number(graph, x, ey_tflite_output_grid(call).scale));
  return ey_cast(graph, x, EY_I32);
}

static ey_node_t *import_root(ey_graph_t *graph, ey_tflite_call_t *call) {
  if (!ey_tflite_has_quantised_input(call, 0)) return import_unary(graph, call);
  return apply_to_integers(call, integer_root);
}

static ey_expr_t inverse_root(ey_graph_t *graph, ey_expr_t x, double most) {
  ey_expr_t y = ey_reciprocal_root(graph, x);
  return isinf(most) ? y : where_positive(graph, x, y, most);
}

static ey_expr_t integer_inverse_root(ey_tflite_call_t *call, ey_expr_t x) {
  enum { EXTRA_BITS = 20 };
  ey_graph_t *graph = call->graph;
  ey_scaling_t root = ey_fixed_inverse_root(graph, ey_relu(graph, x));
  root = ey_scaling(graph, root.fraction,
                    ey_sub(graph, ey_fixed(graph, EXTRA_BITS), root.right_shift));
  float scale = sqrtf(ey_tflite_input_grid(call, 0).scale) * ey_tflite_output_grid(call).scale;
  ey_expr_t y = ey_fixed_rescale(graph, ey_fixed_scale(graph, ey_fixed(graph, 1), root),
                                 ldexp(1.0 / scale, -EXTRA_BITS));
  return where_positive(graph, x, y, INT16_MAX);
}

static ey_node_t *import_inverse_root(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  if (!ey_tflite_has_quantised_input(call, 0))
    return apply(call, (ey_tflite_function_t){inverse_root, INFINITY});
  if (ey_tflite_input(call, 0)->dtype != EY_I16)
    return apply_to_integers(call, integer_inverse_root);
  return apply(call,
               (ey_tflite_function_t){inverse_root, INT16_MAX * ey_tflite_output_grid(call).scale});
}

// 65536 sigmoid(i / 24), moved to even out the error of interpolating between these.
static ey_node_t *sigmoid_samples(ey_graph_t *graph) {
  int32_t *samples = EY_NEW_ARRAY(graph->arena, int32_t, 256);
  for (int i = 0; i < 255; i++) {
    double y = 1 / (1 + exp(-i / 24.0)), curvature = y * (1 - y) * (1 - 2 * y) / (24 * 24);
    samples[i] = (int32_t)lround(65536 * (y - curvature / 16));
  }
  samples[255] = UINT16_MAX;
  return ey_constant(graph, EY_I32, EY_INDICES(ey_int(graph, 256)), samples);
}

// An i16 input in steps of 1 / (3 * 4096). The factor is cut to 15 bits.
static ey_expr_t in_sample_steps(ey_graph_t *graph, ey_expr_t x, float scale, bool is_tanh) {
  double factor = scale * 4096.0 * 3;
  for (int whole = 3; whole <= (is_tanh ? 6 : 3); whole += 3)
    if (fabs(log2(factor / whole)) < 1e-3) return ey_times(graph, x, whole);
  int shift = 0;
  for (; factor <= INT16_MAX / 2.0 && shift <= 30; shift++) factor *= 2;
  x = ey_plus(graph, ey_times(graph, x, floor(factor)), shift ? ldexp(1, shift - 1) : 0);
  return ey_fixed_shift(graph, x, -shift);
}

// Both functions interpolate in one table, since tanh(x) = 2 sigmoid(2x) - 1.
static ey_expr_t wide_sigmoid_or_tanh(ey_tflite_call_t *call, ey_expr_t x) {
  ey_graph_t *graph = call->graph;
  bool is_tanh = call->row->variant;
  ey_tflite_grid_t output = ey_tflite_output_grid(call);
  if (fabsf(log2f(output.scale) + 15) > 1e-3f || output.zero)
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "an INT16 output needs a scale of 1/32768 and no zero point");
  int bits = is_tanh ? 8 : 9;
  x = in_sample_steps(graph, x, ey_tflite_input_grid(call, 0).scale, is_tanh);
  ey_expr_t size = ey_unary(graph, EY_OP_abs, x), step = ey_fixed_shift(graph, size, -bits);
  ey_node_t *samples = sigmoid_samples(graph);
  ey_expr_t base = ey_tflite_look_up(graph, samples, step, 0);
  ey_expr_t rise = ey_mul(graph, ey_sub(graph, ey_tflite_look_up(graph, samples, step, -1), base),
                          ey_and(graph, size, ey_fixed(graph, (1 << bits) - 1)));
  ey_expr_t y = ey_select(graph, ey_lt(graph, step, ey_fixed(graph, 255)),
                          ey_add(graph, ey_fixed_shift(graph, base, bits), rise),
                          ey_fixed(graph, is_tanh ? 0xFFFF << 8 : 0x7FFF << 10));
  y = ey_select(graph, ey_is_negative(graph, x),
                ey_sub(graph, ey_fixed(graph, (1 << (16 + bits)) - 1), y), y);
  return is_tanh ? ey_fixed_shift(graph, ey_plus(graph, y, (1 << 7) - (1 << 23)), -8)
                 : ey_fixed_shift(graph, ey_plus(graph, y, 1 << 9), -10);
}

static ey_expr_t sigmoid_or_tanh(ey_graph_t *graph, ey_expr_t x, double is_tanh) {
  return is_tanh != 0 ? ey_unary(graph, EY_OP_tanh, x) : ey_sigmoid(graph, x);
}

static ey_node_t *import_sigmoid_or_tanh(ey_graph_t *graph, ey_tflite_call_t *call) {
  (void)graph;
  if (ey_tflite_input(call, 0)->dtype == EY_I16)
    return apply_to_integers(call, wide_sigmoid_or_tanh);
  return apply(call, (ey_tflite_function_t){sigmoid_or_tanh, call->row->variant});
}

const ey_tflite_row_t ey_tflite_activation_rows[] = {
    {"ABS", import_abs, 0, EY_OP_abs, EY_TFLITE_ELEMENTWISE},
    {"CEIL", import_unary, 0, EY_OP_ceil, EY_TFLITE_IN_FLOATS},
    {"COS", import_unary, 0, EY_OP_cos, EY_TFLITE_IN_FLOATS},
    {"ELU", import_elu, .flags = EY_TFLITE_ELEMENTWISE},
    {"EXP", import_tabled, 0, EY_OP_exp, EY_TFLITE_ELEMENTWISE},
    {"FLOOR", import_unary, 0, EY_OP_floor, EY_TFLITE_IN_FLOATS},
    {"GELU", import_gelu, EY_TFLITE_GELU_OPTIONS, .flags = EY_TFLITE_ELEMENTWISE},
    {"HARD_SWISH", import_hard_swish, .flags = EY_TFLITE_ELEMENTWISE},
    {"LEAKY_RELU", import_leaky_relu, EY_TFLITE_LEAKY_RELU_OPTIONS, .flags = EY_TFLITE_ELEMENTWISE},
    {"LOG", import_log, 0, EY_OP_log, EY_TFLITE_ELEMENTWISE},
    {"LOGICAL_NOT", import_unary, 0, EY_OP_not},
    {"LOGISTIC", import_sigmoid_or_tanh, 0, false, EY_TFLITE_ELEMENTWISE},
    {"NEG", import_unary, 0, EY_OP_neg, EY_TFLITE_IN_FLOATS},
    {"RELU", import_relu, 0, EY_TFLITE_RELU, EY_TFLITE_ELEMENTWISE},
    {"RELU6", import_relu, 0, EY_TFLITE_RELU6, EY_TFLITE_ELEMENTWISE},
    {"RELU_0_TO_1", import_relu, 0, EY_TFLITE_RELU_0_TO_1, EY_TFLITE_ELEMENTWISE},
    {"RELU_N1_TO_1", import_relu, 0, EY_TFLITE_RELU_N1_TO_1, EY_TFLITE_ELEMENTWISE},
    {"ROUND", import_unary, 0, EY_OP_round_even, EY_TFLITE_IN_FLOATS},
    {"RSQRT", import_inverse_root, .flags = EY_TFLITE_ELEMENTWISE},
    {"SIGN", import_sign, .flags = EY_TFLITE_IN_FLOATS},
    {"SIN", import_unary, 0, EY_OP_sin, EY_TFLITE_IN_FLOATS},
    {"SQRT", import_root, 0, EY_OP_sqrt, EY_TFLITE_ELEMENTWISE},
    {"SQUARE", import_square, .flags = EY_TFLITE_IN_FLOATS},
    {"TANH", import_sigmoid_or_tanh, 0, true, EY_TFLITE_ELEMENTWISE},
    {0},
};
