// Activation functions.
#include "compiler/import/torch/operators/operators.h"

static ey_expr_t relu6(ey_graph_t *graph, ey_expr_t x) { return ey_clamp_between(graph, x, 0, 6); }

static ey_expr_t log_sigmoid(ey_graph_t *graph, ey_expr_t x) {
  return ey_unary(graph, EY_OP_neg, ey_softplus(graph, ey_unary(graph, EY_OP_neg, x)));
}

static ey_expr_t hard_tanh(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_clamp(graph, x[0], x[1], x[2]);
}
static ey_expr_t leaky_relu(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_select(graph, ey_is_positive(graph, x[0]), x[0], ey_mul(graph, x[0], x[1]));
}
static ey_expr_t threshold(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_select(graph, ey_le(graph, x[0], x[1]), x[2], x[0]);
}

static ey_expr_t elu(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t below = ey_mul(graph, ey_unary(graph, EY_OP_expm1, ey_mul(graph, x[0], x[3])), x[1]);
  return ey_mul(graph, ey_select(graph, ey_is_positive(graph, x[0]), x[0], below), x[2]);
}
static ey_expr_t celu(ey_graph_t *graph, const ey_expr_t *x) {
  return elu(graph,
             (ey_expr_t[]){x[0], x[1], ey_number(graph, x[0], 1), ey_reciprocal(graph, x[1])});
}
static ey_expr_t selu(ey_graph_t *graph, ey_expr_t x) {
  return elu(graph, (ey_expr_t[]){x, ey_number(graph, x, 1.6732632423543772),
                                  ey_number(graph, x, 1.0507009873554805), ey_number(graph, x, 1)});
}

static ey_expr_t softplus(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t scaled = ey_mul(graph, x[0], x[1]);
  return ey_select(graph, ey_lt(graph, x[2], scaled), x[0],
                   ey_div(graph, ey_softplus(graph, scaled), x[1]));
}

static ey_expr_t hard_shrink(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t is_small = ey_le(graph, ey_unary(graph, EY_OP_abs, x[0]), x[1]);
  return ey_select(graph, is_small, ey_number(graph, x[0], 0), x[0]);
}
static ey_expr_t soft_shrink(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_sub(graph, x[0], ey_clamp(graph, x[0], ey_unary(graph, EY_OP_neg, x[1]), x[1]));
}

static ey_expr_t logit(ey_graph_t *graph, const ey_expr_t *x) {
  ey_expr_t p = x[0];
  if (x[1])
    p = ey_select(graph, ey_lt(graph, p, x[1]), x[1],
                  ey_clamp(graph, p, NULL, ey_one_minus(graph, x[1])));
  return ey_unary(graph, EY_OP_log, ey_div(graph, p, ey_one_minus(graph, p)));
}

static ey_expr_t exact_gelu(ey_graph_t *graph, const ey_expr_t *x) { return ey_gelu(graph, x[0]); }
static ey_expr_t tanh_gelu(ey_graph_t *graph, const ey_expr_t *x) {
  return ey_gelu_by_tanh(graph, x[0]);
}

static ey_node_t *import_gelu(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)graph;
  return ey_aten_map(call,
                     ey_aten_choice(call, "approximate", "none|tanh") ? tanh_gelu : exact_gelu);
}

static ey_node_t *import_prelu(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call), *slopes = ey_aten_tensor(call, "weight");
  slopes = ey_is_single(slopes) ? ey_reshape(graph, slopes, EY_NO_INDICES)
                                : ey_along_axis(graph, slopes, 1, ey_rank_of(x));
  ey_expr_t operands[] = {ey_each(graph, x), ey_each_in(graph, slopes, x->shape)};
  return ey_compute(graph, x->shape, leaky_relu(graph, operands));
}

static ey_node_t *import_glu(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_widened(graph, ey_aten_self(call));
  int axis = ey_aten_axis(call, "dim", ey_rank_of(x));
  ey_index_t half =
      ey_exact_quotient(graph, x->shape.at[axis], ey_int(graph, 2), "the halved dimension is odd");
  ey_node_t *gates = ey_slice(graph, x, axis, half, half);
  gates = ey_apply(graph, ey_sigmoid, gates);
  return ey_apply_onto(graph, EY_OP_mul, ey_slice(graph, x, axis, ey_int(graph, 0), half), gates);
}

const ey_aten_row_t ey_aten_activations_rows[] = {
    {"relu", "self", .unary = ey_relu},
    {"relu6", "self", .unary = relu6},
    {"sigmoid special_expit", "self", .unary = ey_sigmoid},
    {"silu", "self", .unary = ey_silu},
    {"mish", "self", .unary = ey_mish},
    {"selu", "self", .unary = selu},
    {"hardsigmoid", "self", .unary = ey_hard_sigmoid},
    {"hardswish", "self", .unary = ey_hard_swish},
    {"log_sigmoid log_sigmoid_forward", "self", .unary = log_sigmoid},
    {"hardtanh", "self min_val=-1 max_val=1", .formula = hard_tanh},
    {"leaky_relu", "self negative_slope=1e-2", .formula = leaky_relu},
    {"_prelu_kernel", "self weight", .formula = leaky_relu},
    {"threshold", "self threshold value", .formula = threshold},
    {"elu", "self alpha=1 scale=1 input_scale=1", .formula = elu},
    {"celu", "self alpha=1", .formula = celu},
    {"softplus", "self beta=1 threshold=20", .formula = softplus},
    {"hardshrink", "self lambd=5e-1", .formula = hard_shrink},
    {"softshrink", "self lambd=5e-1", .formula = soft_shrink},
    {"logit", "self eps", .formula = logit},
    {"gelu", "self approximate=none", import_gelu},
    {"prelu", "self weight", import_prelu},
    {"glu", "self dim=-1", import_glu},
    {0},
};
