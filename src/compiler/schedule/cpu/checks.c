#include "compiler/schedule/cpu/checks.h"

#include "compiler/kernel/pointwise.h"
#include "compiler/schedule/cpu/grid.h"

#define WORKGROUP_VECTORS 2048

// Along an axis that the condition ignores, one point speaks for all, if there is any.
static ey_nest_t nest_of_check(ey_graph_t *graph, const ey_node_t *check, ey_index_t *has_points) {
  ey_indices_t all = ey_axes(graph, check->shape), used = {0};
  ey_index_t one = *has_points = ey_int(graph, 1);
  for (int i = 0; i < all.count; i++) {
    if (ey_expr_uses(ey_body(check), all.at[i]))
      ey_append(graph, &used, all.at[i]);
    else
      *has_points = ey_index_min(graph, *has_points, check->shape.at[i]);
  }
  ey_nest_t nest = ey_make_nest(graph, used, (ey_indices_t){0}, ey_body(check));
  if (!nest.axes.count) ey_append(graph, &nest.axes, ey_axis(graph, one));
  return nest;
}

static void emit_test(ey_lowering_t *lowering, ey_expr_t condition, ey_expr_t exists) {
  ey_lower_check(lowering, ey_mask_accesses(lowering->graph, condition, lowering->lane, exists),
                 exists);
}

// Only the last vector of a row is masked.
static void emit_vector(ey_lowering_t *lowering, ey_expr_t condition, ey_index_t column,
                        ey_index_t first, ey_index_t width) {
  ey_graph_t *graph = lowering->graph;
  ey_index_t at = ey_is_int(width, 1) ? first : ey_index_add(graph, first, lowering->lane);
  condition = ey_substitute_one(graph, condition, column, at);
  bool has_tail = !ey_is_int(ey_index_mod(graph, ey_extent(column), width), 0);
  if (has_tail) {
    ey_index_t end = ey_index_add(graph, first, width);
    ey_k_if(lowering->kernel, ey_lower(lowering, ey_at_most(graph, end, ey_extent(column))));
  }
  emit_test(lowering, condition, ey_bits(graph, EY_BOOL, true));
  if (!has_tail) return;
  ey_k_else(lowering->kernel);
  emit_test(lowering, condition, ey_within(graph, at, ey_extent(column)));
  ey_k_end(lowering->kernel);
}

void ey_schedule_check(ey_lowering_t *lowering, const ey_cpu_t *cpu, const ey_node_t *check) {
  ey_graph_t *graph = lowering->graph;
  ey_index_t has_points;
  ey_nest_t nest = nest_of_check(graph, check, &has_points);
  ey_index_t column = nest.axes.at[--nest.axes.count];
  ey_index_t width = ey_int(graph, ey_extent(column)->high < cpu->lanes ? 1 : cpu->lanes);
  ey_index_t vector_count = ey_index_ceil_div(graph, ey_extent(column), width);
  ey_runs_t vectors = ey_split_evenly(graph, vector_count, WORKGROUP_VECTORS);
  ey_runs_t rows =
      ey_split_evenly(graph, ey_product(graph, ey_extents(nest.axes)),
                      WORKGROUP_VECTORS / (double)EY_MAX(ey_estimate(vector_count), 1));
  ey_indices_t runs =
      ey_lower_grid(lowering, (ey_indices_t){3, {has_points, rows.count, vectors.count}});
  ey_index_t row = ey_lower_loop(lowering, ey_length_of_run(graph, rows, runs.at[1]));
  ey_indices_t position = ey_lower_coordinates(
      lowering, ey_index_add(graph, ey_start_of_run(graph, rows, runs.at[1]), row),
      ey_extents(nest.axes));
  ey_index_t vector = ey_lower_loop(lowering, ey_length_of_run(graph, vectors, runs.at[2]));
  ey_index_t first = ey_index_add(graph, ey_start_of_run(graph, vectors, runs.at[2]), vector);
  emit_vector(lowering, ey_substitute(graph, nest.store, nest.axes, position), column,
              ey_index_mul(graph, first, width), width);
  ey_lower_end_loop(lowering, vector);
  ey_lower_end_loop(lowering, row);
}
