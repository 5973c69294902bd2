// The schedule for an update whose steps each have a long reduction, as in suppressing boxes:
//
//   for each point, on a workgroup:
//     for each step:
//       the threads split the reduction, or its first n terms if the rest are "i < n and x"
//       combine their totals
//       every thread does the stores, so that none has to see another's
#include "compiler/kernel/pointwise.h"
#include "compiler/ops/sizes.h"
#include "compiler/schedule/gpu/distribution.h"

#define MIN_TERMS 64
#define MAX_WORKGROUP 256

static ey_index_t count_terms(ey_graph_t *graph, ey_expr_t reduction) {
  ey_expr_t term = reduction->operands[0];
  ey_index_t axis = reduction->indices[0];
  ey_index_t bound = reduction->op == EY_OP_or ? ey_take_bound(graph, &term, axis) : NULL;
  if (bound) return ey_index_min(graph, ey_index_positive_part(graph, bound), ey_extent(axis));
  return ey_extent(axis);
}

static void emit_reduction(ey_threads_t *threads, ey_expr_t reduction) {
  ey_graph_t *graph = threads->graph;
  ey_kernel_t *kernel = threads->kernel;
  ey_index_t axis = reduction->indices[0], count = count_terms(graph, reduction);
  ey_value_t *total = ey_k_variable(
      kernel, ey_lower(threads->lowering, ey_identity(graph, reduction->op, reduction->dtype)));
  ey_index_t round = ey_lower_loop(threads->lowering, ey_count_runs(graph, count, kernel->threads));
  ey_index_t number = ey_index_step(graph, round, kernel->threads, threads->thread);
  ey_emit_if(threads, ey_within(graph, number, count));
  ey_expr_t term = ey_substitute_one(graph, reduction->operands[0], axis,
                                     ey_name_index(threads, number, ey_extent(axis)));
  ey_add_terms(threads, reduction->op, (ey_exprs_t){&term, 1}, &total, 1);
  ey_k_end(kernel);
  ey_lower_end_loop(threads->lowering, round);
  total = ey_k_read(kernel, total);
  ey_combine_threads(threads, reduction->op, &total, 1, 1, kernel->threads);
  ey_lower_bind(threads->lowering, reduction, total);
}

// A step's own reads of a state come before the barrier, after which other threads write.
static void emit_step(ey_threads_t *threads, const ey_expr_t *stores, int count) {
  ey_expr_t reduction = ey_outer_reductions(threads->graph, stores, count).items[0];
  ey_exprs_t parts = ey_expr_parts(threads->graph, stores, count);
  for (int i = 0; i < parts.count; i++)
    if (parts.items[i]->kind == EY_EXPR_LOAD &&
        !ey_expr_uses(parts.items[i], reduction->indices[0]))
      ey_lower(threads->lowering, parts.items[i]);
  emit_reduction(threads, reduction);
  ey_lower_stores(threads->lowering, stores, count, true);
}

// The one loop within the stores, if that is a reduction along one axis that no load waits for.
static ey_expr_t only_reduction(ey_graph_t *graph, const ey_expr_t *stores, int count) {
  ey_exprs_t parts = ey_expr_parts(graph, stores, count);
  ey_expr_t found = NULL;
  for (int i = 0; i < parts.count; i++) {
    ey_expr_t part = parts.items[i];
    if (part->kind == EY_EXPR_FOLD || (part->kind == EY_EXPR_LOAD && part->has_loop) ||
        (part->kind == EY_EXPR_REDUCE && (found || part->index_count > 1)))
      return NULL;
    if (part->kind == EY_EXPR_REDUCE) found = part;
  }
  return ey_outer_reductions(graph, stores, count).count ? found : NULL;
}

bool ey_schedule_steps(ey_threads_t *threads, const ey_node_t *node) {
  ey_graph_t *graph = threads->graph;
  if (node->kind != EY_NODE_UPDATE || ey_points_share_bytes(node)) return false;
  int count = node->exprs.count;
  ey_expr_t reduction = only_reduction(graph, node->exprs.items, count);
  ey_index_t points = ey_point_count(graph, node);
  if (!reduction || ey_extent(reduction->indices[0])->high < MIN_TERMS ||
      ey_estimate(points) > threads->gpu->compute_units * threads->gpu->tuning.coalescing_threads)
    return false;
  ey_set_thread_count(
      threads, ey_power_of_two((double)ey_extent(reduction->indices[0])->high, MAX_WORKGROUP));
  ey_indices_t axes = ey_indices_part(node->shape, 0, node->number);
  ey_indices_t position = ey_lower_grid(threads->lowering, ey_extents(axes));
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  ey_expr_t *stores = EY_NEW_ARRAY(graph->arena, ey_expr_t, count);
  for (int i = 0; i < count; i++)
    stores[i] = ey_substitute(graph, ey_flatten(graph, node->exprs.items[i]), axes, position);
  for (int i = node->number; i < node->shape.count; i++) {
    ey_value_t *steps = ey_lower_index(threads->lowering, ey_extent(node->shape.at[i]));
    ey_lower_bind(threads->lowering, node->shape.at[i], ey_k_loop(threads->kernel, steps));
  }
  if (ey_outer_reductions(graph, stores, count).count)
    emit_step(threads, stores, count);
  else
    ey_lower_stores(threads->lowering, stores, count, true);
  for (int i = node->number; i < node->shape.count; i++) ey_k_end(threads->kernel);
  return true;
}
