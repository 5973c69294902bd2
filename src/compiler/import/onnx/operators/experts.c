// Mixtures of experts, in which each row goes through only the few matrices that are chosen for it.
#include <math.h>

#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/quantisation.h"
#include "compiler/ops/selection.h"

// Each row of x [rows, K] meets each of the matrices [groups, K, N] that its indices [rows,
// choices] select. x may also have a row for each choice. The matrices are read where they lie.
static ey_node_t *grouped_product(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                                  ey_node_t *indices, ey_node_t *bias) {
  ey_indices_t rows = ey_indices_part(indices->shape, 0, ey_rank_of(x) - 1);
  ey_require_shape(graph, x, ey_indices_join(graph, rows, EY_INDICES(weights->shape.at[1])),
                   "the input");
  ey_indices_t shape = ey_indices_join(graph, indices->shape, EY_INDICES(weights->shape.at[2]));
  ey_indices_t axes = ey_axes(graph, shape), row = ey_indices_part(axes, 0, rows.count);
  ey_index_t inner = ey_axis(graph, x->shape.at[rows.count]);
  ey_index_t group = ey_wrapped_position(
      graph, ey_load(graph, indices, ey_indices_part(axes, 0, 2)), weights->shape.at[0]);
  ey_expr_t input = ey_load(graph, x, ey_indices_join(graph, row, EY_INDICES(inner)));
  ey_expr_t weight = ey_load(graph, weights, EY_INDICES(group, inner, axes.at[2]));
  ey_node_t *y = ey_compute(
      graph, shape,
      ey_sum_of_products(graph, EY_INDICES(inner), input, weight, ey_sum_dtype(x->dtype)));
  return bias ? ey_apply_onto(graph, EY_OP_add, y, ey_gather(graph, bias, indices, 0)) : y;
}

static ey_node_t *import_grouped_matmul(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, 2),
            *indices = ey_onnx_ranked_input(call, 2, 2, 2);
  ey_node_t *weights = ey_onnx_ranked_input(call, 1, 3, 3);
  if (ey_onnx_int(call, "transB", 0)) weights = ey_transpose(graph, weights);
  ey_check_indices(graph, indices, weights->shape.at[0]);
  return ey_convert(graph, grouped_product(graph, x, weights, indices, ey_onnx_optional(call, 3)),
                    x->dtype);
}

// A row's variant is how many inputs each layer has: its weights, any scales, and its bias.
enum { PLAIN = 2, QUANTISED = 3 };
enum { FIRST_LAYER = 2 };

// The weights at `position`, as [experts, N, K]. Quantised ones are unsigned, centred on the middle
// of their range, and have a scale for each row or for each block of one.
static ey_node_t *expert_weights(ey_graph_t *graph, ey_onnx_call_t *call, int position) {
  ey_node_t *weights = ey_onnx_ranked_input(call, position, 3, 3);
  if (call->variant == PLAIN) return weights;
  ey_onnx_choice(call, "quant_type", "int");
  int64_t bits = ey_onnx_int(call, "expert_weight_bits", 4);
  weights = ey_unpack_bits(graph, weights, bits);
  ey_node_t *scales = ey_onnx_ranked_input(call, position + 1, 2, 3);
  if (ey_rank_of(scales) == 2) scales = ey_unsqueeze(graph, scales, ey_axis_bit(2));
  int64_t block_size =
      ey_onnx_int(call, "block_size", 0) ? ey_onnx_count(call, "block_size", 0) : 0;
  if (!block_size || ey_is_int(scales->shape.at[2], 1))
    block_size = ey_static_size(graph, weights->shape.at[2], "the length of the weights' rows");
  ey_node_t *middle = ey_scalar(graph, ey_integer(graph, EY_U8, 1 << (bits - 1)));
  return ey_dequantise(graph, weights, (ey_quantisation_t){scales, middle, 2, block_size});
}

static ey_node_t *expert_layer(ey_onnx_call_t *call, int layer, ey_node_t *x, ey_node_t *chosen) {
  ey_graph_t *graph = call->graph;
  int position = FIRST_LAYER + layer * call->variant;
  ey_node_t *weights = ey_transpose(graph, expert_weights(graph, call, position));
  ey_require_equal(graph, weights->shape.at[0], ey_onnx_input(call, 1)->shape.at[1],
                   "the router and the weights differ in their number of experts");
  return grouped_product(graph, x, weights, chosen,
                         ey_onnx_optional(call, position + call->variant - 1));
}

// The last axis holds gates and values by turns.
static ey_node_t *interleaved_swiglu(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  if (ey_onnx_int(call, "swiglu_fusion", 0) != 1)
    ey_fail(graph, EY_UNIMPLEMENTED, "swiglu needs \"swiglu_fusion\" to be 1");
  x = ey_split_axis(graph, x, 2,
                    ey_exact_quotient(graph, x->shape.at[2], ey_int(graph, 2),
                                      "gates and values do not pair up"));
  ey_node_t *gates = ey_take(graph, x, 3, ey_int(graph, 0));
  double limit = ey_onnx_float(call, "swiglu_limit", INFINITY);
  ey_expr_t gate = ey_clamp_between(graph, ey_each(graph, gates), -INFINITY, limit);
  ey_expr_t value = ey_each(graph, ey_take(graph, x, 3, ey_int(graph, 1)));
  value = ey_plus(graph, ey_clamp_between(graph, value, -limit, limit),
                  ey_onnx_float(call, "activation_beta", 0));
  ey_onnx_activation_t swish = {"Swish", ey_onnx_float(call, "activation_alpha", 1)};
  return ey_compute(graph, gates->shape,
                    ey_mul(graph, ey_onnx_activate(graph, swish, gate), value));
}

static ey_node_t *activate_experts(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  enum { RELU, GELU, SILU, IDENTITY, SWIGLU };
  ey_expr_t each = ey_each(graph, x);
  switch (ey_onnx_choice(call, "activation_type", "relu|gelu|silu|identity|swiglu")) {
    case RELU: return ey_compute(graph, x->shape, ey_relu(graph, each));
    case GELU: return ey_compute(graph, x->shape, ey_gelu_by_tanh(graph, each));
    case SILU: return ey_compute(graph, x->shape, ey_silu(graph, each));
    case SWIGLU: return interleaved_swiglu(graph, call, x);
    default: return x;
  }
}

// Input 1 holds the router's logits. Each row's result is that of its k best experts, weighted by
// their probabilities. ONNX Runtime's QMoE makes those add up to 1 even if it is not asked to.
static ey_node_t *import_mixture(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_onnx_refuse_flag(call, "use_sparse_mixer");
  ey_onnx_refuse_flag(call, "swiglu_limit_after_activation");
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 2, 3),
            *logits = ey_onnx_ranked_input(call, 1, 2, 2);
  ey_node_t *x = ey_widened(graph, ey_merge_axes(graph, input, 0, ey_rank_of(input) - 1));
  ey_node_t *chosen =
      ey_top_positions(graph, logits, 1, ey_int(graph, ey_onnx_count(call, "k", 1)), true);
  ey_node_t *probabilities =
      ey_onnx_int(call, "normalize_routing_weights", 0) || call->variant == QUANTISED
          ? ey_softmax(graph, ey_gather_elements(graph, logits, chosen, 1), ey_axis_bit(1))
          : ey_gather_elements(graph, ey_softmax(graph, logits, ey_axis_bit(1)), chosen, 1);
  ey_node_t *hidden = activate_experts(graph, call, expert_layer(call, 0, x, chosen));
  ey_node_t *y = ey_apply_onto(graph, EY_OP_mul, expert_layer(call, 1, hidden, chosen),
                               ey_unsqueeze(graph, probabilities, ey_axis_bit(2)));
  y = ey_reduce_along(graph, EY_OP_add, y, ey_axis_bit(1));
  return ey_convert(graph, ey_reshape(graph, y, input->shape), input->dtype);
}

const ey_onnx_operator_t ey_onnx_expert_operators[] = {
    {"GroupedMatMul", import_grouped_matmul},
    {"com.microsoft.MoE", import_mixture, PLAIN},
    {"com.microsoft.QMoE", import_mixture, QUANTISED},
    {0},
};
