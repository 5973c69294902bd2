#include "compiler/analysis/scores.h"

#include "compiler/analysis/contraction.h"
#include "compiler/graph/rewrite.h"

// Both sides of the result must be able to reach this many times the length of the sum.
#define SCORES_PER_DEPTH 8
// A mask whose sides cannot reach this is small enough to store.
#define LEAST_MASK_SIDE 1024
#define MOST_MASK_COST 40

static bool outgrows_operands(const ey_contraction_t *matmul) {
  double sides[2] = {1, 1};
  for (int i = 0; i < matmul->sum->axes.count; i++) {
    ey_index_t axis = matmul->sum->axes.items[i];
    bool in_weights = ey_expr_uses(matmul->rhs, axis);
    if (in_weights != ey_expr_uses(matmul->lhs, axis))
      sides[in_weights] *= (double)ey_extent(axis)->high;
  }
  return EY_MIN(sides[0], sides[1]) >= SCORES_PER_DEPTH * ey_estimate_steps(matmul->sum);
}

bool ey_reads_scores(const ey_map_t *scores, const ey_node_t *node) {
  for (int i = 0; i < node->inputs.count; i++)
    if (ey_map_get(scores, node->inputs.items[i])) return true;
  return false;
}

static bool holds_scores(ey_graph_t *graph, const ey_map_t *scores, const ey_node_t *node) {
  if (!ey_body(node)->has_loop) return ey_reads_scores(scores, node);
  ey_contraction_t matmul;
  return ey_find_matmul(graph, ey_body(node), &matmul) && !matmul.rhs->is_constant &&
         outgrows_operands(&matmul);
}

ey_map_t ey_find_scores(ey_graph_t *graph, ey_nodes_t nodes) {
  ey_map_t scores = {graph->arena};
  for (int i = 0; i < nodes.count; i++) {
    ey_node_t *node = nodes.items[i];
    if (node->kind == EY_NODE_COMPUTE && holds_scores(graph, &scores, node))
      ey_map_put(&scores, node, node);
  }
  return scores;
}

// The cost of an element, with the masks behind it worked out too; 0 if the node is no mask.
static int mask_cost(ey_graph_t *graph, const ey_map_t *masks, const ey_node_t *node) {
  if (node->kind != EY_NODE_COMPUTE || node->shape.count < 2 || ey_body(node)->has_loop) return 0;
  ey_indices_t axes = ey_axes(graph, node->shape);
  ey_index_t row = axes.at[axes.count - 2], column = axes.at[axes.count - 1];
  if (EY_MIN(ey_extent(row)->high, ey_extent(column)->high) < LEAST_MASK_SIDE) return 0;
  int cost = EY_MAX(ey_expr_cost(graph, ey_body(node)), 1);
  ey_exprs_t loads = ey_parts_of_kind(graph, ey_body(node), EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++) {
    if (!ey_expr_uses(loads.items[i], row) || !ey_expr_uses(loads.items[i], column)) continue;
    const int *inner_cost = ey_map_get(masks, loads.items[i]->node);
    if (!inner_cost) return 0;
    cost += *inner_cost - 1;
  }
  return cost <= MOST_MASK_COST ? cost : 0;
}

ey_map_t ey_find_masks(ey_graph_t *graph, ey_nodes_t nodes) {
  ey_map_t masks = {graph->arena};
  for (int i = 0; i < nodes.count; i++) {
    int cost = mask_cost(graph, &masks, nodes.items[i]);
    if (cost) ey_map_put(&masks, nodes.items[i], EY_COPY(graph->arena, &cost));
  }
  return masks;
}
