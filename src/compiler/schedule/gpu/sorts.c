// Puts the parallel merge sort in place of the sorts that suit a CPU.
#include "compiler/ops/sort.h"
#include "compiler/schedule/gpu/algorithms.h"
#include "compiler/schedule/gpu/merge_sort.h"

// With rows this short, a thread to a row does as well.
#define SHORT_ROW 16

static ey_expr_t overtakes(ey_graph_t *graph, const void *context, ey_index_t row, ey_expr_t later,
                           ey_expr_t earlier) {
  const ey_comparator_t *comparator = context;
  return ey_compare(graph, *comparator, ey_unravel(graph, row, comparator->precedes->shape), later,
                    earlier);
}

// For each row, whether a position is missing from it.
static ey_node_t *find_losses(ey_graph_t *graph, ey_node_t *order) {
  ey_node_t *missing =
      ey_state(graph, ey_compute(graph, order->shape, ey_integer(graph, EY_I32, 1)));
  ey_indices_t at = ey_new_axes(graph, order->shape);
  ey_index_t position = ey_position_within(graph, ey_load(graph, order, at), order->shape.at[1]);
  ey_expr_t store =
      ey_store(graph, missing, EY_INDICES(at.at[0], position), ey_integer(graph, EY_I32, 0), NULL);
  missing = ey_updated(graph, ey_update(graph, at, EY_NO_INDICES, &store, 1), missing);
  return ey_convert(graph, ey_reduce_along(graph, EY_OP_max, missing, ey_axis_bit(1)), EY_BOOL);
}

// A comparator may be no order at all, as "less than" is not among NaNs. The serial sort keeps
// every element even then, so it sorts again the rows that have lost one.
ey_node_t *ey_spread_comparator_sort(ey_graph_t *graph, const ey_gpu_t *gpu,
                                     const ey_node_t *composite) {
  ey_comparator_t comparator = {ey_operand(composite, 0), ey_operand(composite, 1)};
  ey_indices_t rows = comparator.precedes->shape, shape = composite->shape;
  ey_index_t length = shape.at[rows.count];
  if (length->high <= SHORT_ROW) return NULL;
  ey_node_t *order =
      ey_iota(graph, ey_position_dtype(length), EY_INDICES(ey_product(graph, rows), length), 1);
  order = ey_merge_sort(graph, gpu, (ey_sorted_t){{order}}, overtakes, &comparator).at[0];
  ey_node_t *has_loss = ey_reshape(graph, find_losses(graph, order), rows);
  ey_expr_t again = ey_each(graph, ey_sort_serially(graph, comparator, length, has_loss));
  ey_expr_t merged = ey_cast(graph, ey_each(graph, ey_reshape(graph, order, shape)), EY_I64);
  ey_indices_t row = ey_indices_part(ey_axes(graph, shape), 0, rows.count);
  return ey_compute(graph, shape, ey_select(graph, ey_load(graph, has_loss, row), again, merged));
}

ey_node_t *ey_spread_key_sort(ey_graph_t *graph, const ey_gpu_t *gpu, const ey_node_t *composite) {
  return ey_convert(graph, ey_merge_keys(graph, gpu, ey_operand(composite, 0)).at[1],
                    composite->dtype);
}
