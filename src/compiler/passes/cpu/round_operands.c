// For --precision: stores both operands of a matmul with constant weights in 16 bits.
#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/passes/passes.h"

static bool can_round(ey_graph_t *graph, const ey_contraction_t *contraction, ey_dtype_t dtype) {
  ey_expr_t data = contraction->lhs, weights = contraction->rhs;
  if (dtype == EY_F16 && ey_is_op(weights, EY_OP_cast) && weights->operands[0]->dtype == dtype)
    weights = weights->operands[0];
  if (data->dtype != EY_F32 || !weights->is_constant || weights->kind != EY_EXPR_LOAD) return false;
  // Instructions take bf16 values in pairs, but f16 values one to a lane.
  return dtype == EY_F16 ? data->kind == EY_EXPR_LOAD
                         : ey_word_axis(graph, contraction->sum, data, 2) != NULL;
}

static ey_expr_t from_rounded_copy(ey_graph_t *graph, ey_expr_t load, ey_dtype_t dtype) {
  ey_indices_t shape = load->node->shape;
  ey_node_t *rounded = ey_compute(
      graph, shape, ey_cast(graph, ey_load(graph, load->node, ey_axes(graph, shape)), dtype));
  return ey_cast(graph, ey_load_if(graph, rounded, ey_expr_indices(load), ey_guard_of(load)),
                 EY_F32);
}

static ey_expr_t round_operands(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  ey_dtype_t dtype = *(const ey_dtype_t *)context;
  ey_contraction_t contraction;
  if (node->is_constant || !ey_find_matmul(graph, body, &contraction) ||
      !can_round(graph, &contraction, dtype))
    return body;
  ey_expr_t weights = contraction.rhs;
  // A bf16 weight is rounded as its word is packed. An f16 one would be packed widened again.
  weights = dtype == EY_F16 && weights->kind == EY_EXPR_LOAD
                ? from_rounded_copy(graph, weights, dtype)
                : ey_cast(graph, ey_cast(graph, weights, dtype), EY_F32);
  ey_expr_t product = ey_mul(graph, from_rounded_copy(graph, contraction.lhs, dtype), weights);
  return ey_replace(graph, body, contraction.sum,
                    ey_reduce(graph, EY_OP_add, ey_expr_indices(contraction.sum), product));
}

void ey_pass_round_to_bf16(ey_pass_context_t *context) {
  if (ey_has_precision(context->options, "bf16"))
    ey_rebuild_graph(context->graph, round_operands, &(ey_dtype_t){EY_BF16});
}

void ey_pass_round_to_f16(ey_pass_context_t *context) {
  if (ey_has_precision(context->options, "f16") && context->cpu->has_half_products)
    ey_rebuild_graph(context->graph, round_operands, &(ey_dtype_t){EY_F16});
}
