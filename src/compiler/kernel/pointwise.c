#include "compiler/kernel/pointwise.h"

#define INTERPRETED_LANES 64
// Enough rows of lanes that starting a workgroup costs little beside them.
#define ROWS_PER_WORKGROUP 8

static ey_indices_t parallel_axes(ey_graph_t *graph, const ey_node_t *node) {
  if (node->kind != EY_NODE_UPDATE) return ey_axes(graph, node->shape);
  ey_indices_t axes = node->shape;
  axes.count = node->number;
  return axes;
}

ey_index_t ey_point_count(ey_graph_t *graph, const ey_node_t *node) {
  return ey_product(graph, ey_extents(parallel_axes(graph, node)));
}

bool ey_points_share_bytes(const ey_node_t *node) {
  for (int i = 0; node->kind == EY_NODE_UPDATE && i < node->exprs.count; i++)
    if (ey_dtype_is_packed(node->exprs.items[i]->dtype)) return true;
  return false;
}

bool ey_reads_state(ey_graph_t *graph, ey_expr_t expr) {
  ey_exprs_t loads = ey_parts_of_kind(graph, expr, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (loads.items[i]->node->kind == EY_NODE_STATE) return true;
  return false;
}

bool ey_is_plain_update(ey_graph_t *graph, const ey_node_t *node) {
  return node->kind == EY_NODE_UPDATE && node->number == node->shape.count &&
         node->exprs.count == 1 && !ey_points_share_bytes(node) && !ey_body(node)->has_loop &&
         !ey_reads_state(graph, ey_body(node));
}

ey_index_t ey_take_bound(ey_graph_t *graph, ey_expr_t *condition, ey_index_t axis) {
  ey_expr_t whole = *condition;
  for (int i = 0; i < 2 && ey_is_op(whole, EY_OP_and) && ey_expr_uses(whole, axis); i++) {
    ey_expr_t part = whole->operands[i];
    ey_index_t bound = ey_take_bound(graph, &part, axis);
    if (!bound) continue;
    *condition = ey_and(graph, part, whole->operands[1 - i]);
    return bound;
  }
  if (whole->kind != EY_EXPR_CONDITION) return NULL;
  ey_index_t bound = ey_index_offset(graph, ey_index_add(graph, whole->indices[0], axis), 1);
  if (ey_index_uses(bound, axis)) return NULL;
  *condition = ey_bits(graph, EY_BOOL, true);
  return bound;
}

ey_index_t ey_bound_of_steps(ey_graph_t *graph, ey_indices_t steps, const ey_expr_t *stores,
                             int count) {
  ey_index_t bound = NULL;
  for (int i = 0; i < count && steps.count; i++) {
    ey_expr_t guard = ey_guard_of(stores[i]);
    ey_index_t own = guard ? ey_take_bound(graph, &guard, steps.at[0]) : NULL;
    if (!own || (bound && own != bound)) return NULL;
    bound = own;
  }
  for (int i = 0; i < steps.count && bound; i++)
    if (ey_index_uses(bound, steps.at[i])) return NULL;
  return bound && !ey_reads_state(graph, ey_from_index(graph, bound)) ? bound : NULL;
}

ey_indices_t ey_steps_of(const ey_node_t *update) {
  ey_indices_t steps = {0};
  for (int i = update->number; i < update->shape.count; i++)
    steps.at[steps.count++] = update->shape.at[i];
  return steps;
}

// The outermost loop of a lone point stops where its guards say that nothing is left to do.
static void lower_update(ey_lowering_t *lowering, const ey_node_t *node, const ey_expr_t *stores,
                         bool is_one_point) {
  ey_graph_t *graph = lowering->graph;
  ey_indices_t steps = ey_steps_of(node), counts = ey_extents(steps);
  ey_index_t bound =
      is_one_point ? ey_bound_of_steps(graph, steps, stores, node->exprs.count) : NULL;
  if (bound) counts.at[0] = ey_index_min(graph, bound, counts.at[0]);
  for (int i = 0; i < steps.count; i++)
    ey_lower_bind(lowering, steps.at[i],
                  ey_k_loop(lowering->kernel, ey_lower_index(lowering, counts.at[i])));
  ey_lower_stores(lowering, stores, node->exprs.count, true);
  for (int i = 0; i < steps.count; i++) ey_k_end(lowering->kernel);
}

void ey_lower_check(ey_lowering_t *lowering, ey_expr_t condition, ey_expr_t exists) {
  ey_expr_t is_false = ey_unary(lowering->graph, EY_OP_not, condition);
  ey_value_t *fails =
      ey_lower(lowering, exists ? ey_and(lowering->graph, exists, is_false) : is_false);
  ey_k_emit(lowering->kernel, (ey_value_t){EY_K_FAULT, .dtype = EY_BOOL,
                                           .is_vector = fails->is_vector, .operands = {fails}});
}

void ey_lower_point(ey_lowering_t *lowering, ey_node_t *node, ey_index_t point,
                    ey_index_t varying) {
  ey_graph_t *graph = lowering->graph;
  ey_indices_t axes = parallel_axes(graph, node);
  ey_indices_t position = ey_unravel(graph, point, ey_extents(axes));
  ey_expr_t exists = varying ? ey_within(graph, point, ey_point_count(graph, node))
                             : ey_bits(graph, EY_BOOL, true);
  ey_expr_t *exprs = EY_NEW_ARRAY(graph->arena, ey_expr_t, node->exprs.count);
  for (int i = 0; i < node->exprs.count; i++) {
    exprs[i] = ey_substitute(graph, ey_flatten(graph, node->exprs.items[i]), axes, position);
    if (node->kind == EY_NODE_COMPUTE)
      exprs[i] = ey_flat_access(graph, EY_EXPR_STORE, node, point, &exprs[i], 1);
    exprs[i] = ey_mask_accesses(graph, exprs[i], varying, exists);
  }
  if (node->kind == EY_NODE_UPDATE) {
    lower_update(lowering, node, exprs, !varying);
  } else if (node->kind == EY_NODE_COMPUTE) {
    ey_lower_stores(lowering, exprs, 1, true);
  } else {
    ey_lower_check(lowering, *exprs, exists);
  }
}

ey_kernel_t *ey_schedule_interpreted(ey_graph_t *graph, ey_node_t *node) {
  ey_index_t points = ey_point_count(graph, node), one = ey_int(graph, 1);
  int lanes = (int)EY_MAX(EY_MIN(points->high, INTERPRETED_LANES), 1);
  ey_lowering_t lowering = ey_lowering_create(graph, lanes);
  if (node->kind == EY_NODE_COMPUTE) ey_k_binding(lowering.kernel, node);
  ey_index_t rows = ey_index_ceil_div(graph, points, ey_int(graph, lanes));
  bool is_light = node->kind != EY_NODE_UPDATE && !ey_body(node)->has_loop;
  ey_index_t rows_each = ey_points_share_bytes(node) ? ey_index_max(graph, rows, one)
                         : is_light                  ? ey_int(graph, ROWS_PER_WORKGROUP)
                                                     : one;
  ey_index_t first = ey_index_mul(
      graph, ey_lower_workgroup(&lowering, ey_index_ceil_div(graph, rows, rows_each)), rows_each);
  ey_index_t row = ey_lower_loop(
      &lowering,
      rows_each == one ? one : ey_index_min(graph, rows_each, ey_index_sub(graph, rows, first)));
  ey_index_t point = ey_index_scale(graph, ey_index_add(graph, first, row), lanes);
  if (lanes > 1) point = ey_index_add(graph, point, lowering.lane);
  ey_lower_point(&lowering, node, point, lowering.lane);
  ey_lower_end_loop(&lowering, row);
  return lowering.kernel;
}
