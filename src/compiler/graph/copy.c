// Copies a graph, so that each target's passes start from the same one.
//
// Nodes and regions are copied, since passes change them. Indices and expressions never change, so
// the copy shares those that read no node. It also shares the bytes of its constants.
#include "compiler/graph/retarget.h"

// `copies` maps each node and region so far to its copy.
static ey_nodes_t copy_list(const ey_map_t *copies, ey_nodes_t nodes) {
  ey_nodes_t list = {0};
  for (int i = 0; i < nodes.count; i++)
    EY_PUSH(copies->arena, list, ey_map_get(copies, nodes.items[i]));
  return list;
}

static void copy_node(ey_rewriter_t *loads, ey_map_t *copies, const ey_node_t *node) {
  ey_graph_t *graph = loads->graph;
  ey_node_t *copy = EY_COPY(graph->arena, node);
  ey_map_put(copies, node, copy);
  copy->inputs = copy_list(copies, node->inputs);
  copy->exprs.items = EY_NEW_ARRAY(graph->arena, ey_expr_t, node->exprs.capacity);
  for (int i = 0; i < node->exprs.count; i++)
    copy->exprs.items[i] = ey_rewrite(loads, node->exprs.items[i]);
  if (copy->exprs.count) ey_node_find_inputs(graph, copy);
  for (int i = 0; i < 2; i++) copy->regions[i] = ey_map_get(copies, node->regions[i]);
  // A region that an importer dropped has no copy, but still tells nodes apart.
  if (ey_map_get(copies, node->source_region))
    copy->source_region = ey_map_get(copies, node->source_region);
  if (node->kind == EY_NODE_COMPUTE) ey_node_intern(graph, copy);
  const void *folded = ey_map_get(&graph->evaluated, node);
  if (folded) ey_map_put(&graph->evaluated, copy, folded);
}

static void fill_region(const ey_map_t *copies, ey_region_t *region) {
  region->parent = ey_map_get(copies, region->parent);
  region->arguments = copy_list(copies, region->arguments);
  region->effects = copy_list(copies, region->effects);
  region->results = copy_list(copies, region->results);
}

ey_graph_t *ey_graph_copy(ey_graph_t *graph) {
  ey_arena_t *arena = graph->arena;
  ey_graph_t *copy = EY_COPY(arena, graph);
  ey_map_t *caches[] = {&copy->interned, &copy->proofs, &copy->broadcasts, &copy->evaluated};
  for (size_t i = 0; i < EY_COUNT_OF(caches); i++) *caches[i] = ey_map_copy(caches[i]);
  copy->replaced = NULL;
  copy->workspace = NULL;
  copy->workspace_size = 0;

  ey_order_t order = ey_order_graph(graph);
  ey_map_t copies = {arena};
  ey_rewriter_t loads = ey_load_redirector(copy, &copies);
  for (int i = 0; i < order.regions.count; i++)
    ey_map_put(&copies, order.regions.items[i], EY_COPY(arena, order.regions.items[i]));
  for (int i = 0; i < order.nodes.count; i++) copy_node(&loads, &copies, order.nodes.items[i]);
  for (int i = 0; i < order.regions.count; i++)
    fill_region(&copies, ey_map_get(&copies, order.regions.items[i]));

  copy->functions.items =
      EY_COPY_ARRAY(arena, ey_graph_function_t, graph->functions.items, graph->functions.capacity);
  for (int i = 0; i < copy->functions.count; i++)
    copy->functions.items[i].body = ey_map_get(&copies, graph->functions.items[i].body);
  return copy;
}
