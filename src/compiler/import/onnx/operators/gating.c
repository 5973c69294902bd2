// The gates that ONNX Runtime's model builder fuses, for experts and for linear attention.
#include "compiler/import/onnx/operators/operators.h"

static ey_node_t *activated(ey_graph_t *graph, ey_node_t *x, bool is_silu) {
  ey_expr_t element = ey_widen(graph, ey_each(graph, x)), gate = ey_sigmoid(graph, element);
  return ey_compute(graph, x->shape, is_silu ? ey_mul(graph, element, gate) : gate);
}

// x + y * gate. With a weight, the gate is sigmoid(gate weight).
static ey_node_t *import_gated_add(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *gate = ey_onnx_input(call, 2), *weight = ey_onnx_optional(call, 3);
  if (weight) gate = activated(graph, ey_matmul(graph, gate, weight), false);
  ey_node_t *added = ey_apply_onto(graph, EY_OP_mul, ey_onnx_input(call, 1), gate);
  return ey_apply_onto(graph, EY_OP_add, ey_onnx_input(call, 0), added);
}

// Each run of the last axis that is as long as the scale is normalised by itself.
static ey_node_t *import_gated_rms_norm(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 1, EY_MAX_RANK - 1),
            *scale = ey_onnx_ranked_input(call, 1, 1, 1);
  int last = ey_rank_of(x) - 1;
  ey_index_t heads = ey_exact_quotient(graph, x->shape.at[last], scale->shape.at[0],
                                       "the scale does not divide a row");
  ey_node_t *y = ey_normalise_by_rms(graph, ey_split_axis(graph, x, last, heads),
                                     ey_axis_bit(last + 1), ey_onnx_float(call, "epsilon", 1e-5))
                     .result;
  y = ey_reshape(graph, ey_apply_onto(graph, EY_OP_mul, y, scale), x->shape);
  bool is_silu = ey_onnx_choice(call, "activation", "silu|swish|sigmoid") < 2;
  y = ey_apply_onto(graph, EY_OP_mul, y, activated(graph, ey_onnx_input(call, 2), is_silu));
  return ey_convert(graph, y, x->dtype);
}

// decay = scale * softplus(a + bias), and beta = sigmoid(b).
static ey_node_t *import_linear_attention_gate(ey_graph_t *graph, ey_onnx_call_t *call) {
  enum { A, BIAS, SCALE, B };
  ey_node_t *a = ey_onnx_input(call, A);
  ey_node_t *sum = ey_apply_onto(graph, EY_OP_add, ey_widened(graph, a), ey_onnx_input(call, BIAS));
  ey_node_t *rate = ey_apply(graph, ey_softplus, sum);
  if (ey_onnx_optional(call, B) || ey_onnx_wants(call, 1))
    ey_onnx_set_output(
        call, 1, ey_convert(graph, activated(graph, ey_onnx_input(call, B), false), a->dtype));
  return ey_convert(graph, ey_apply_onto(graph, EY_OP_mul, rate, ey_onnx_input(call, SCALE)),
                    a->dtype);
}

static ey_node_t *import_scaled_silu(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_expr_t scale = ey_onnx_scalar(call, 1, EY_F32, ey_onnx_float(call, "alpha", 1));
  ey_node_t *scaled =
      ey_apply_onto(graph, EY_OP_mul, ey_widened(graph, x), ey_scalar(graph, scale));
  return ey_convert(graph, activated(graph, scaled, true), x->dtype);
}

const ey_onnx_operator_t ey_onnx_gating_operators[] = {
    {"com.microsoft.GatedAdd", import_gated_add},
    {"com.microsoft.GatedRMSNorm", import_gated_rms_norm},
    {"com.microsoft.LinearAttentionGate", import_linear_attention_gate},
    {"com.microsoft.ScaledSiLU", import_scaled_silu},
    {0},
};
