// Tensor cores take TF32 by cutting off an f32's last 13 bits. That always shrinks it, and in a
// deep network such errors add up. So constant weights, and the tensors that they multiply, are
// stored already rounded to the nearest.
#include "compiler/schedule/gpu/tf32.h"

#include "compiler/analysis/contraction.h"
#include "compiler/ops/special.h"
#include "compiler/schedule/gpu/gpu.h"

#define EXPONENT_BITS 8
#define FRACTION_BITS 10

static ey_expr_t rounded(ey_graph_t *graph, ey_expr_t x) {
  return ey_reduce_precision(graph, x, EXPONENT_BITS, FRACTION_BITS);
}

static bool multiplies_weights(ey_graph_t *graph, ey_expr_t body, ey_contraction_t *found) {
  return ey_find_grouped_matmul(graph, body, found) && found->sum->dtype == EY_F32 &&
         found->rhs->kind == EY_EXPR_LOAD && found->rhs->is_constant &&
         !found->rhs->node->is_shared_table;
}

static ey_expr_t round_node(ey_graph_t *graph, void *operands, ey_node_t *node, ey_expr_t body) {
  ey_contraction_t found;
  if (node->is_constant) return body;
  if (multiplies_weights(graph, body, &found))
    body = ey_replace(graph, body, found.rhs, rounded(graph, found.rhs));
  return ey_map_get(operands, node) ? rounded(graph, body) : body;
}

static bool has_tf32_unit(const ey_gpu_t *gpu) {
  for (int i = 0; i < gpu->matrix_unit_count; i++)
    if (gpu->matrix_units[i].operand_type == EY_F32) return true;
  return false;
}

void ey_pass_round_to_tf32(ey_pass_context_t *context) {
  ey_graph_t *graph = context->graph;
  if (!has_tf32_unit(context->gpu)) return;
  ey_order_t order = ey_order_graph(graph);
  ey_map_t pinned = ey_find_pinned(graph, order), operands = {graph->arena};
  for (int i = 0; i < order.nodes.count; i++) {
    ey_node_t *node = order.nodes.items[i];
    ey_contraction_t found;
    if (node->kind == EY_NODE_COMPUTE && multiplies_weights(graph, ey_body(node), &found) &&
        found.lhs->kind == EY_EXPR_LOAD && !ey_map_get(&pinned, found.lhs->node))
      ey_map_put(&operands, found.lhs->node, node);
  }
  ey_rebuild_graph(graph, round_node, &operands);
}
