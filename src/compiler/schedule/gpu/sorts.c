// Puts the parallel merge sort in place of the sorts that suit a CPU.
#include "compiler/ops/radix_sort.h"
#include "compiler/ops/sort.h"
#include "compiler/schedule/gpu/merge_sort.h"
#include "compiler/schedule/gpu/splitting.h"

// With rows this short, a thread to a row does as well.
#define SHORT_ROW 16

static ey_indices_t rows_of(const ey_node_t *sort) {
  return ey_extents(ey_indices_part(sort->shape, 0, sort->number));
}

static ey_expr_t overtakes(ey_graph_t *graph, const void *sort, ey_index_t row, ey_expr_t later,
                           ey_expr_t earlier) {
  return ey_sort_overtakes(graph, sort, ey_unravel(graph, row, rows_of(sort)), later, earlier);
}

// For each row, 1 if a position is missing from it, and otherwise 0.
static ey_node_t *find_losses(ey_graph_t *graph, ey_node_t *order) {
  ey_node_t *missing =
      ey_state(graph, ey_compute(graph, order->shape, ey_integer(graph, EY_I32, 1)));
  ey_indices_t at = ey_new_axes(graph, order->shape);
  ey_index_t position = ey_position_within(graph, ey_load(graph, order, at), order->shape.at[1]);
  ey_expr_t store =
      ey_store(graph, missing, EY_INDICES(at.at[0], position), ey_integer(graph, EY_I32, 0), NULL);
  missing = ey_updated(graph, ey_update(graph, at, EY_NO_INDICES, &store, 1), missing);
  return ey_reduce_along(graph, EY_OP_max, missing, ey_axis_bit(1));
}

static ey_expr_t has_loss(ey_graph_t *graph, ey_node_t *losses, ey_index_t row) {
  return ey_load(graph, losses, EY_INDICES(row, ey_int(graph, 0)));
}

// The serial sort, in only those rows.
static ey_node_t *sort_again(ey_graph_t *graph, const ey_node_t *sort, ey_node_t *losses) {
  ey_indices_t rows = ey_indices_part(sort->shape, 0, sort->number);
  ey_index_t pass = sort->shape.at[sort->number];
  ey_expr_t passes =
      ey_times(graph, has_loss(graph, losses, ey_ravel(graph, rows, rows_of(sort))), 64);
  ey_expr_t is_needed =
      ey_within(graph, pass, ey_index_value(graph, passes, ey_int(graph, 0), ey_int(graph, 64)));
  ey_expr_t stores[2];
  for (int i = 0; i < 2; i++) stores[i] = ey_with_guard(graph, sort->exprs.items[i], is_needed);
  ey_indices_t steps = ey_indices_part(sort->shape, sort->number, sort->shape.count);
  return ey_updated(graph, ey_update(graph, rows, steps, stores, 2), stores[0]->node);
}

// A comparator may be no order at all, as "less than" is not among NaNs. The serial sort keeps
// every element even then.
static ey_node_t *spread_by_comparator(ey_graph_t *graph, const ey_node_t *sort) {
  ey_indices_t shape = ey_body(sort)->node->shape, at = ey_axes(graph, shape);
  ey_index_t length = shape.at[shape.count - 1];
  if (length->high <= SHORT_ROW) return NULL;
  ey_node_t *order = ey_iota(graph, ey_position_dtype(length),
                             EY_INDICES(ey_product(graph, rows_of(sort)), length), 1);
  order = ey_merge_sort(graph, (ey_sorted_t){{order}}, overtakes, sort).at[0];
  ey_node_t *losses = find_losses(graph, order);
  ey_index_t row = ey_ravel(graph, ey_indices_part(at, 0, sort->number), rows_of(sort));
  ey_expr_t merged = ey_load(graph, order, EY_INDICES(row, at.at[at.count - 1]));
  return ey_compute(
      graph, shape,
      ey_select(graph, ey_cast(graph, has_loss(graph, losses, row), EY_BOOL),
                ey_each(graph, sort_again(graph, sort, losses)), ey_cast(graph, merged, EY_I64)));
}

static ey_node_t *spread_sort(ey_graph_t *graph, const ey_gpu_t *gpu, const ey_node_t *source) {
  (void)gpu;
  if (!source->is_sort) return NULL;
  return source->kind == EY_NODE_UPDATE ? spread_by_comparator(graph, source)
                                        : ey_merge_keys(graph, ey_radix_keys(source)).at[1];
}

static void remove_radix_loops(ey_region_t *region) {
  int kept = 0;
  for (int i = 0; i < region->effects.count; i++)
    if (!region->effects.items[i]->is_sort)
      region->effects.items[kept++] = region->effects.items[i];
  region->effects.count = kept;
}

void ey_pass_spread_sorts(ey_pass_context_t *context) {
  ey_replace_results(context, spread_sort);
  ey_order_t order = ey_order_graph(context->graph);
  for (int i = 0; i < order.regions.count; i++) remove_radix_loops(order.regions.items[i]);
}
