#include "compiler/analysis/readers.h"

#include "compiler/analysis/contraction.h"
#include "compiler/analysis/dequantised.h"
#include "compiler/graph/rewrite.h"

ey_map_t ey_find_shuffles(ey_graph_t *graph, ey_nodes_t nodes, const ey_map_t *pinned) {
  ey_map_t shuffles = {graph->arena};
  for (int i = 0; i < nodes.count; i++) {
    ey_node_t *node = nodes.items[i];
    if (node->kind != EY_NODE_COMPUTE || !ey_map_get(pinned, node) || ey_body(node)->has_loop)
      continue;
    for (int j = 0; j < node->inputs.count; j++)
      if (node->inputs.items[j]->shape.count > node->shape.count)
        ey_map_put(&shuffles, node->inputs.items[j], node);
  }
  return shuffles;
}

ey_map_t ey_find_projections(ey_graph_t *graph, ey_nodes_t nodes, const ey_map_t *scores) {
  ey_map_t projections = {graph->arena};
  for (int i = 0; i < nodes.count; i++) {
    ey_contraction_t found;
    if (nodes.items[i]->kind != EY_NODE_COMPUTE ||
        !ey_find_matmul(graph, ey_body(nodes.items[i]), &found) || !found.rhs->is_constant)
      continue;
    ey_expr_t load = ey_without_float_casts(found.lhs);
    if (load->kind == EY_EXPR_LOAD && !ey_map_get(scores, load->node))
      ey_map_put(&projections, load->node, EY_COPY(graph->arena, &found));
  }
  return projections;
}

// A lookup, or a table that all the heads share.
static bool can_be_bias(const ey_node_t *node, const ey_node_t *scores) {
  return node->kind == EY_NODE_COMPUTE && !ey_body(node)->has_loop &&
         (ey_body(node)->kind == EY_EXPR_LOAD ||
          ey_estimate_product(node->shape) < ey_estimate_product(scores->shape));
}

static bool is_in_epilogue(ey_expr_t load, ey_indices_t axes) {
  for (int i = 0; i < load->axes.count; i++)
    if (ey_find(&axes, load->axes.items[i]) < 0) return false;
  return true;
}

// The ranks that order a loaded node like `axes`.
static int *rank_like_reader(ey_graph_t *graph, ey_expr_t load, ey_indices_t axes) {
  int *ranks = EY_NEW_ARRAY(graph->arena, int, load->index_count);
  for (int i = 0; i < load->index_count; i++)
    for (int j = 0; j < axes.count; j++)
      if (ey_index_uses(load->indices[i], axes.at[j])) ranks[i] = j;
  return ranks;
}

ey_map_t ey_find_biases(ey_graph_t *graph, ey_nodes_t nodes) {
  ey_map_t biases = {graph->arena};
  for (int i = 0; i < nodes.count; i++) {
    const ey_node_t *node = nodes.items[i];
    if (node->kind != EY_NODE_COMPUTE || !ey_is_run_time_matmul(graph, ey_body(node))) continue;
    ey_indices_t axes = ey_axes(graph, node->shape);
    ey_exprs_t loads = ey_parts_of_kind(graph, ey_body(node), EY_EXPR_LOAD);
    for (int j = 0; j < loads.count; j++) {
      ey_expr_t load = loads.items[j];
      if (can_be_bias(load->node, node) && is_in_epilogue(load, axes))
        ey_map_put(&biases, load->node, rank_like_reader(graph, load, axes));
    }
  }
  return biases;
}
