// Puts each composite's own value in its place, for a target that has no other algorithm for it.
#include "compiler/passes/passes.h"

// A load that picks one part of a stack reads that part itself, so the stack is never stored.
static ey_expr_t read_through(ey_rewriter_t *rewriter, ey_expr_t expr) {
  ey_graph_t *graph = rewriter->graph;
  if (expr->kind != EY_EXPR_LOAD || expr->node->kind != EY_NODE_COMPOSITE) return expr;
  ey_node_t *value = expr->node->inputs.items[0];
  if (value->kind != EY_NODE_COMPUTE || !ey_is_op(ey_body(value), EY_OP_select)) return expr;
  ey_expr_t load = ey_expr_like(graph, expr, value, expr->operands, expr->indices);
  ey_expr_t part = load->kind == EY_EXPR_LOAD ? ey_inline_load(graph, load) : load;
  return part->kind == EY_EXPR_LOAD ? part : expr;
}

static ey_expr_t pick_parts(ey_graph_t *graph, void *context, ey_node_t *node, ey_expr_t body) {
  (void)context, (void)node;
  ey_rewriter_t rewriter = ey_rewriter(graph, NULL);
  rewriter.after = read_through;
  return ey_rewrite(&rewriter, body);
}

static ey_node_t *own_value(ey_graph_t *graph, const void *context, const ey_node_t *node) {
  (void)graph, (void)context;
  return node->kind == EY_NODE_COMPOSITE ? node->inputs.items[0] : NULL;
}

void ey_pass_decompose(ey_pass_context_t *context) {
  ey_nodes_t nodes = ey_order_graph(context->graph).nodes;
  bool has_composites = false;
  for (int i = 0; i < nodes.count; i++) has_composites |= nodes.items[i]->kind == EY_NODE_COMPOSITE;
  if (!has_composites) return;
  ey_rebuild_graph(context->graph, pick_parts, NULL);
  ey_replace_nodes(context->graph, own_value, NULL);
}
