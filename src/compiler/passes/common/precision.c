// Runs an f32 model's matrix products on 16-bit floats. Sums stay in f32.
//
// The operands are rounded, and so are the tensors that such products read, and those that they
// write from constant weights. Anything else keeps f32's range, as attention scores with their
// masks and the statistics of a normalisation need to.
#include "compiler/passes/common/precision.h"

#include "compiler/analysis/contraction.h"
#include "compiler/passes/passes.h"

static bool find_product(ey_graph_t *graph, ey_expr_t body, ey_contraction_t *out) {
  return ey_find_grouped_matmul(graph, body, out) && out->sum->dtype == EY_F32;
}

static void mark_operand(ey_map_t *narrowed, ey_expr_t operand) {
  if (operand->kind == EY_EXPR_LOAD) ey_map_put(narrowed, operand->node, operand);
}

static void mark(ey_graph_t *graph, ey_map_t *narrowed, const ey_node_t *node) {
  ey_contraction_t product;
  if (node->kind != EY_NODE_COMPUTE || node->is_constant ||
      !find_product(graph, ey_body(node), &product))
    return;
  mark_operand(narrowed, product.lhs);
  mark_operand(narrowed, product.rhs);
  if (product.rhs->is_constant) ey_map_put(narrowed, node, node);
}

static ey_expr_t widen_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  ey_node_t *node = expr->kind == EY_EXPR_LOAD ? ey_map_get(rewriter->context, expr->node) : NULL;
  if (!node) return expr;
  return ey_cast(rewriter->graph,
                 ey_load_if(rewriter->graph, node, ey_expr_indices(expr), ey_guard_of(expr)),
                 expr->dtype);
}

ey_expr_t ey_round_operands(ey_graph_t *graph, ey_expr_t body, ey_dtype_t half) {
  ey_contraction_t product;
  if (!find_product(graph, body, &product)) return body;
  ey_expr_t term = ey_mul(graph, ey_cast(graph, ey_cast(graph, product.lhs, half), EY_F32),
                          ey_cast(graph, ey_cast(graph, product.rhs, half), EY_F32));
  return ey_replace(graph, body, product.sum,
                    ey_reduce(graph, EY_OP_add, ey_expr_indices(product.sum), term));
}

void ey_narrow_nodes(ey_graph_t *graph, ey_order_t order, const ey_map_t *narrowed, ey_dtype_t half,
                     bool rounds_all_operands) {
  ey_map_t pinned = ey_find_pinned(graph, order), replacements = {graph->arena};
  ey_rewriter_t loads = ey_rewriter(graph, &replacements);
  loads.after = widen_load;
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    if (node->kind != EY_NODE_COMPUTE) ey_retarget_node(&loads, &replacements, node);
    if (node->kind != EY_NODE_COMPUTE || node->is_constant) continue;
    ey_expr_t body = ey_rewrite(&loads, ey_body(node));
    if (rounds_all_operands) body = ey_round_operands(graph, body, half);
    if (node->dtype == EY_F32 && ey_map_get(narrowed, node) && !ey_map_get(&pinned, node))
      body = ey_cast(graph, body, half);
    ey_derive_from(graph, node);
    ey_map_put(&replacements, node, ey_compute(graph, node->shape, body));
  }
  ey_retarget_results(&replacements, order);
}

ey_dtype_t ey_requested_half(const ey_options_t *options) {
  if (ey_has_precision(options, "f16") || options->demote_f32) return EY_F16;
  return ey_has_precision(options, "bf16") ? EY_BF16 : EY_DTYPE_NONE;
}

void ey_pass_precision(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  ey_dtype_t half = ey_requested_half(context->options);
  if (half == EY_DTYPE_NONE) return;
  ey_order_t order = ey_order_graph(graph);
  ey_map_t narrowed = {graph->arena};
  for (int i = 0; i < order.nodes.count; i++) mark(graph, &narrowed, order.nodes.items[i]);
  ey_narrow_nodes(graph, order, &narrowed, half, true);
}
