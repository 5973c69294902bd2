#include "compiler/graph/retarget.h"

static void pin_all(ey_map_t *pinned, ey_nodes_t nodes) {
  for (int i = 0; i < nodes.count; i++) ey_map_put(pinned, nodes.items[i], nodes.items[i]);
}

ey_map_t ey_find_pinned(ey_graph_t *graph, ey_order_t order) {
  ey_map_t pinned = {graph->arena};
  for (int i = 0; i < order.nodes.count; i++)
    if (!order.nodes.items[i]->exprs.count) pin_all(&pinned, order.nodes.items[i]->inputs);
  for (int i = 0; i < order.regions.count; i++) pin_all(&pinned, order.regions.items[i]->results);
  return pinned;
}

static void replace_all(const ey_map_t *replacements, ey_nodes_t nodes) {
  for (int i = 0; i < nodes.count; i++) {
    ey_node_t *replacement = ey_map_get(replacements, nodes.items[i]);
    if (replacement) nodes.items[i] = replacement;
  }
}

void ey_retarget_node(ey_rewriter_t *loads, const ey_map_t *replacements, ey_node_t *node) {
  for (int i = 0; i < node->exprs.count; i++)
    node->exprs.items[i] = ey_rewrite(loads, node->exprs.items[i]);
  if (node->exprs.count)
    ey_node_find_inputs(loads->graph, node);
  else
    replace_all(replacements, node->inputs);
}

void ey_retarget_results(const ey_map_t *replacements, ey_order_t order) {
  for (int i = 0; i < order.regions.count; i++)
    replace_all(replacements, order.regions.items[i]->results);
}

static ey_expr_t redirect_load(ey_rewriter_t *rewriter, ey_expr_t expr) {
  ey_node_t *replacement = expr->node ? ey_map_get(rewriter->context, expr->node) : NULL;
  if (!replacement) return expr;
  return ey_expr_like(rewriter->graph, expr, replacement, expr->operands, expr->indices);
}

ey_rewriter_t ey_load_redirector(ey_graph_t *graph, ey_map_t *replacements) {
  ey_rewriter_t loads = ey_rewriter(graph, replacements);
  loads.after = redirect_load;
  return loads;
}

// Keeps what importers and passes have noted about `node`.
static ey_node_t *with_body(ey_graph_t *graph, const ey_node_t *node, ey_expr_t body) {
  ey_node_t *rebuilt = ey_compute(graph, node->shape, body);
  if (rebuilt->kind == EY_NODE_COMPUTE) rebuilt->unrolled_axes |= node->unrolled_axes;
  rebuilt->holds_centred_bytes |= node->holds_centred_bytes;
  rebuilt->is_explicit_cast |= node->is_explicit_cast;
  return rebuilt;
}

ey_node_t *ey_recompute(ey_rewriter_t *loads, ey_node_t *node) {
  ey_expr_t body = ey_rewrite(loads, ey_body(node));
  if (body == ey_body(node)) return node;
  ey_derive_from(loads->graph, node);
  return with_body(loads->graph, node, body);
}

void ey_rebuild(ey_graph_t *graph, ey_order_t order, ey_map_t *replacements, ey_body_hook_t hook,
                void *context) {
  ey_rewriter_t loads = ey_load_redirector(graph, replacements);
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    ey_derive_from(graph, node);
    if (node->kind != EY_NODE_COMPUTE) {
      ey_retarget_node(&loads, replacements, node);
      continue;
    }
    ey_expr_t body = hook(graph, context, node, ey_rewrite(&loads, ey_body(node)));
    ey_map_put(replacements, node, with_body(graph, node, body));
  }
  ey_retarget_results(replacements, order);
}

void ey_rebuild_graph(ey_graph_t *graph, ey_body_hook_t hook, void *context) {
  ey_rebuild(graph, ey_order_graph(graph), &(ey_map_t){graph->arena}, hook, context);
}

void ey_replace_nodes(ey_graph_t *graph, ey_node_hook_t hook, const void *context) {
  ey_order_t order = ey_order_graph(graph);
  ey_map_t replacements = {graph->arena};
  ey_rewriter_t loads = ey_load_redirector(graph, &replacements);
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i], *replacement;
    if (node->kind == EY_NODE_COMPUTE) {
      replacement = replacements.count ? ey_recompute(&loads, node) : NULL;
    } else {
      if (replacements.count) ey_retarget_node(&loads, &replacements, node);
      ey_derive_from(graph, node);
      replacement = hook(graph, context, node);
    }
    if (replacement && replacement != node) ey_map_put(&replacements, node, replacement);
  }
  ey_retarget_results(&replacements, order);
}
