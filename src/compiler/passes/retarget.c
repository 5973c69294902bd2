// What every pass needs in order to swap new nodes in for old.
#include "compiler/passes/passes.h"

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
