// Activation functions, as operators and by name inside recurrent and fused operators.
#include <math.h>

#include "base/os/patterns.h"
#include "compiler/import/onnx/operators/operators.h"

typedef struct {
  ey_expr_t x;
  double alpha, beta;
} arguments_t;

static ey_expr_t affine(ey_graph_t *graph, arguments_t given) {
  return ey_plus(graph, ey_times(graph, given.x, given.alpha), given.beta);
}

static ey_expr_t clip(ey_graph_t *graph, arguments_t given) {
  return ey_clamp_between(graph, given.x, given.alpha, given.beta);
}

// exp(x) - 1 as 2 t / (1 - t) with t = tanh(x / 2). For x < 0 this is accurate even near 0, and
// unlike expm1 it is vector code.
static ey_expr_t negative_exp_minus_one(ey_graph_t *graph, ey_expr_t x) {
  ey_expr_t half = ey_unary(graph, EY_OP_tanh, ey_times(graph, x, 0.5));
  return ey_div(graph, ey_times(graph, half, 2), ey_one_minus(graph, half));
}

static ey_expr_t celu(ey_graph_t *graph, arguments_t given) {
  ey_expr_t scaled = ey_div(graph, given.x, ey_number(graph, given.x, given.alpha));
  ey_expr_t below = ey_times(graph, negative_exp_minus_one(graph, scaled), given.alpha);
  return ey_select(graph, ey_is_negative(graph, given.x), below, given.x);
}

static ey_expr_t elu(ey_graph_t *graph, arguments_t given) {
  ey_expr_t below = ey_times(graph, negative_exp_minus_one(graph, given.x), given.alpha);
  return ey_select(graph, ey_is_negative(graph, given.x), below, given.x);
}

static ey_expr_t hard_sigmoid(ey_graph_t *graph, arguments_t given) {
  return ey_clamp_between(graph, affine(graph, given), 0, 1);
}

static ey_expr_t leaky_relu(ey_graph_t *graph, arguments_t given) {
  ey_expr_t below = ey_times(graph, given.x, given.alpha);
  return ey_select(graph, ey_is_negative(graph, given.x), below, given.x);
}

static ey_expr_t parametric_softplus(ey_graph_t *graph, arguments_t given) {
  return ey_times(graph, ey_softplus(graph, ey_times(graph, given.x, given.beta)), given.alpha);
}

static ey_expr_t scaled_tanh(ey_graph_t *graph, arguments_t given) {
  ey_expr_t scaled = ey_times(graph, given.x, given.beta);
  return ey_times(graph, ey_unary(graph, EY_OP_tanh, scaled), given.alpha);
}

static ey_expr_t selu(ey_graph_t *graph, arguments_t given) {
  return ey_times(graph, elu(graph, given), given.beta);
}

static ey_expr_t softsign(ey_graph_t *graph, arguments_t given) {
  return ey_div(graph, given.x, ey_plus(graph, ey_unary(graph, EY_OP_abs, given.x), 1));
}

static ey_expr_t swish(ey_graph_t *graph, arguments_t given) {
  return ey_mul(graph, given.x, ey_sigmoid(graph, ey_times(graph, given.x, given.alpha)));
}

static ey_expr_t thresholded_relu(ey_graph_t *graph, arguments_t given) {
  ey_expr_t is_above = ey_lt(graph, ey_number(graph, given.x, given.alpha), given.x);
  return ey_select(graph, is_above, given.x, ey_number(graph, given.x, 0));
}

typedef struct {
  const char *name;
  ey_expr_t (*apply)(ey_graph_t *graph, arguments_t given);
  int arity;
  double alpha, beta;
  ey_expr_t (*plain)(ey_graph_t *graph, ey_expr_t x);  // in place of `apply`, with no parameters
} function_t;

static const function_t functions[] = {
    {"Affine", affine, 2, 1, 0},
    {"Celu", celu, 1, 1},
    {"Clip", clip, 2, -INFINITY, INFINITY},
    {"Elu", elu, 1, 1},
    {"HardSigmoid", hard_sigmoid, 2, 0.2, 0.5},
    {"HardSwish", .plain = ey_hard_swish},
    {"LeakyRelu", leaky_relu, 1, 0.01},
    {"Mish", .plain = ey_mish},
    {"ParametricSoftplus", parametric_softplus, 2, 1, 1},
    {"QuickGelu", swish, 1, 1.702},
    {"Relu", .plain = ey_relu},
    {"ScaledTanh", scaled_tanh, 2, 1, 1},
    {"Selu", selu, 2, 1.67326319217681884765625, 1.05070102214813232421875},
    {"Sigmoid", .plain = ey_sigmoid},
    {"Softplus", .plain = ey_softplus},
    {"Softsign", softsign},
    {"Swish", swish, 1, 1},
    {"Tanh", scaled_tanh, 0, 1, 1},
    {"ThresholdedRelu", thresholded_relu, 1, 1},
};

static const function_t *find_function(ey_graph_t *graph, const char *name) {
  for (size_t i = 0; i < EY_COUNT_OF(functions); i++)
    if (strcasecmp(functions[i].name, name) == 0) return &functions[i];
  ey_fail(graph, EY_UNIMPLEMENTED, "\"%s\" is no known activation function", name);
}

int ey_onnx_activation_arity(ey_graph_t *graph, const char *name) {
  return find_function(graph, name)->arity;
}

ey_expr_t ey_onnx_activate(ey_graph_t *graph, ey_onnx_activation_t activation, ey_expr_t x) {
  const function_t *function = find_function(graph, activation.name);
  arguments_t given = {ey_widen(graph, x), function->alpha, function->beta};
  if (function->arity > 0 && !isnan(activation.alpha)) given.alpha = activation.alpha;
  if (function->arity > 1 && !isnan(activation.beta)) given.beta = activation.beta;
  return ey_cast(graph,
                 function->plain ? function->plain(graph, given.x) : function->apply(graph, given),
                 x->dtype);
}

ey_node_t *ey_onnx_fused_activation(ey_onnx_call_t *call, ey_node_t *x) {
  ey_onnx_activation_t activation = {ey_onnx_string(call, "activation", ""),
                                     ey_onnx_float(call, "activation_alpha", NAN),
                                     ey_onnx_float(call, "activation_beta", NAN)};
  if (!*activation.name) return x;
  const ey_onnx_attribute_t *parameters = ey_onnx_attribute(call, "activation_params");
  if (parameters && parameters->floats.count > 0) activation.alpha = parameters->floats.items[0];
  if (parameters && parameters->floats.count > 1) activation.beta = parameters->floats.items[1];
  activation.beta = ey_onnx_float(call, "activation_gamma", activation.beta);
  ey_graph_t *graph = call->graph;
  return ey_compute(graph, x->shape, ey_onnx_activate(graph, activation, ey_each(graph, x)));
}

static ey_node_t *import_activation(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_onnx_activation_t activation = {call->node->type, NAN, NAN};
  const function_t *function = find_function(graph, activation.name);
  if (function->arity > 0) activation.alpha = ey_onnx_float(call, "alpha", NAN);
  if (function->arity > 1)
    activation.beta = ey_onnx_float(call, function->apply == selu ? "gamma" : "beta", NAN);
  return ey_compute(graph, x->shape, ey_onnx_activate(graph, activation, ey_each(graph, x)));
}

enum { BY_ERF, BY_TANH };

static ey_node_t *gelu_of(ey_graph_t *graph, ey_node_t *x, bool is_by_tanh) {
  return ey_apply(graph, is_by_tanh ? ey_gelu_by_tanh : ey_gelu, x);
}

static ey_node_t *biased_input(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_apply_onto(graph, EY_OP_add, ey_widened(graph, ey_onnx_input(call, 0)),
                       ey_onnx_optional(call, 1));
}

static ey_node_t *import_gelu(ey_graph_t *graph, ey_onnx_call_t *call) {
  bool is_by_tanh = call->variant == BY_TANH || ey_onnx_choice(call, "approximate", "none|tanh");
  return ey_convert(graph, gelu_of(graph, biased_input(graph, call), is_by_tanh),
                    ey_onnx_input(call, 0)->dtype);
}

// SwiGLU and GeGLU: an activation of the first input, times the second.
static ey_node_t *apply_gate(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *gate) {
  ey_node_t *x = ey_onnx_input(call, 1);
  ey_require_shape(graph, x, gate->shape, "input 1");
  return ey_convert(graph, ey_apply_onto(graph, EY_OP_mul, gate, x), x->dtype);
}

static ey_node_t *import_swiglu(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_widened(graph, ey_onnx_input(call, 0));
  ey_expr_t gate = swish(graph, (arguments_t){ey_each(graph, x), ey_onnx_float(call, "alpha", 1)});
  return apply_gate(graph, call, ey_compute(graph, x->shape, gate));
}

static ey_node_t *import_geglu(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_widened(graph, ey_onnx_input(call, 0));
  return apply_gate(graph, call,
                    gelu_of(graph, x, ey_onnx_choice(call, "approximate", "none|tanh")));
}

// The first half of the last axis, gated by the second.
static ey_node_t *import_bias_split_gelu(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 1, EY_MAX_RANK);
  int last = ey_rank_of(input) - 1;
  ey_node_t *halves = ey_split_axis(graph, biased_input(graph, call), last, ey_int(graph, 2));
  ey_node_t *gate = gelu_of(graph, ey_take(graph, halves, last, ey_int(graph, 1)), false);
  ey_node_t *gated =
      ey_apply_onto(graph, EY_OP_mul, ey_take(graph, halves, last, ey_int(graph, 0)), gate);
  return ey_convert(graph, gated, input->dtype);
}

static ey_node_t *import_prelu(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_input(call, 0), *slope = ey_onnx_input(call, 1);
  if (call->opset < 7 && ey_rank_of(slope) == 1 && ey_rank_of(input) > 1)
    slope = ey_along_axis(graph, slope, 1, ey_rank_of(input));
  // The standard broadcasts only the slope, and ONNX Runtime both.
  ey_indices_t shape = ey_broadcast_shapes(graph, input->shape, slope->shape);
  ey_expr_t x = ey_each_in(graph, input, shape);
  ey_expr_t below = ey_mul(graph, x, ey_each_in(graph, slope, shape));
  return ey_compute(graph, shape, ey_select(graph, ey_is_negative(graph, x), below, x));
}

static ey_node_t *import_shrink(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_input(call, 0);
  double bias = ey_onnx_float(call, "bias", 0), limit = ey_onnx_float(call, "lambd", 0.5);
  ey_expr_t x = ey_widen(graph, ey_each(graph, input));
  if (!ey_dtype_is_float(x->dtype)) x = ey_cast(graph, x, EY_F64);
  ey_expr_t shrunk = ey_select(graph, ey_lt(graph, ey_number(graph, x, limit), x),
                               ey_plus(graph, x, -bias), ey_number(graph, x, 0));
  shrunk = ey_select(graph, ey_lt(graph, x, ey_number(graph, x, -limit)), ey_plus(graph, x, bias),
                     shrunk);
  return ey_compute(graph, input->shape, ey_cast(graph, shrunk, input->dtype));
}

const ey_onnx_operator_t ey_onnx_activation_operators[] = {
    {"Affine", import_activation},
    {"Celu", import_activation},
    {"Elu", import_activation},
    {"GeGLU", import_geglu},
    {"Gelu", import_gelu, BY_ERF},
    {"HardSigmoid", import_activation},
    {"HardSwish", import_activation},
    {"LeakyRelu", import_activation},
    {"Mish", import_activation},
    {"PRelu", import_prelu},
    {"ParametricSoftplus", import_activation},
    {"Relu", import_activation},
    {"ScaledTanh", import_activation},
    {"Selu", import_activation},
    {"Shrink", import_shrink},
    {"Sigmoid", import_activation},
    {"Softplus", import_activation},
    {"Softsign", import_activation},
    {"SwiGLU", import_swiglu},
    {"Swish", import_activation},
    {"Tanh", import_activation},
    {"ThresholdedRelu", import_activation},
    {"com.microsoft.BiasGelu", import_gelu, BY_ERF},
    {"com.microsoft.BiasSplitGelu", import_bias_split_gelu},
    {"com.microsoft.FastGelu", import_gelu, BY_TANH},
    {"com.microsoft.Gelu", import_gelu, BY_ERF},
    {"com.microsoft.QuickGelu", import_activation},
    {0},
};
