#include "compiler/ops/sequences.h"

#include "compiler/ops/compaction.h"
#include "compiler/ops/selection.h"

ey_node_t *ey_cumulative(ey_graph_t *graph, ey_op_t op, ey_node_t *x, int axis, bool is_exclusive,
                         bool is_reversed) {
  ey_axis_mask_t reversed = is_reversed ? ey_axis_bit(axis) : 0;
  x = ey_reverse(graph, x, reversed);
  if (is_exclusive) {
    ey_indices_t none = ey_indices_repeat(graph, 0, ey_rank_of(x));
    x = ey_pad(graph, x, ey_indices_with(none, axis, ey_int(graph, 1)),
               ey_indices_with(none, axis, ey_int(graph, -1)), ey_identity(graph, op, x->dtype));
  }
  return ey_reverse(graph, ey_scan_along(graph, op, x, axis), reversed);
}

ey_node_t *ey_reverse_sequences(ey_graph_t *graph, ey_node_t *x, ey_node_t *lengths, int time,
                                int batch) {
  ey_require_shape(graph, lengths, EY_INDICES(x->shape.at[batch]), "the lengths");
  ey_check_indices(graph, lengths, ey_index_offset(graph, x->shape.at[time], 1));
  ey_indices_t position = ey_axes(graph, x->shape);
  ey_expr_t step = ey_from_index(graph, position.at[time]);
  ey_expr_t length =
      ey_cast(graph, ey_load(graph, lengths, EY_INDICES(position.at[batch])), EY_I64);
  step = ey_select(graph, ey_lt(graph, step, length),
                   ey_plus(graph, ey_sub(graph, length, step), -1), step);
  position.at[time] = ey_position_within(graph, step, x->shape.at[time]);
  return ey_compute(graph, x->shape, ey_load(graph, x, position));
}

ey_nodes_t ey_true_coordinates(ey_graph_t *graph, ey_node_t *mask) {
  ey_node_t *offsets =
      ey_true_positions(graph, ey_as_vector(graph, ey_convert(graph, mask, EY_BOOL)));
  int rank = ey_rank_of(mask);
  ey_nodes_t coordinates = {EY_NEW_ARRAY(graph->arena, ey_node_t *, rank), rank, rank};
  for (int axis = rank - 1; axis >= 0; axis--) {
    ey_node_t *size = ey_scalar(graph, ey_from_index(graph, mask->shape.at[axis]));
    coordinates.items[axis] = axis ? ey_apply_onto(graph, EY_OP_rem, offsets, size) : offsets;
    offsets = ey_apply_onto(graph, EY_OP_div, offsets, size);
  }
  return coordinates;
}

// Compares two rows of a matrix as words are. Going backwards, an earlier difference overrules.
static ey_expr_t row_precedes(ey_graph_t *graph, void *context, ey_indices_t first,
                              ey_indices_t second) {
  ey_node_t *rows = context;
  ey_index_t step = ey_axis(graph, rows->shape.at[1]);
  ey_index_t column = ey_index_sub(graph, ey_index_offset(graph, rows->shape.at[1], -1), step);
  ey_expr_t x = ey_load(graph, rows, EY_INDICES(first.at[0], column));
  ey_expr_t y = ey_load(graph, rows, EY_INDICES(second.at[0], column));
  ey_expr_t so_far = ey_accumulator(graph, EY_BOOL), no = ey_integer(graph, EY_BOOL, 0), result;
  ey_expr_t stands = ey_and(graph, so_far, ey_not(graph, ey_sorts_below(graph, y, x)));
  ey_expr_t next = ey_or(graph, stands, ey_sorts_below(graph, x, y));
  ey_fold(graph, EY_INDICES(step), 1, &so_far, &no, &next, &result);
  return result;
}

// Whether each row differs from the one before it.
static ey_node_t *first_of_runs(ey_graph_t *graph, ey_node_t *rows, bool merges_nans) {
  ey_indices_t shape = EY_INDICES(rows->shape.at[0]);
  ey_index_t row = ey_axes(graph, shape).at[0], column = ey_axis(graph, rows->shape.at[1]);
  ey_index_t previous = ey_index_positive_part(graph, ey_index_offset(graph, row, -1));
  ey_expr_t x = ey_load(graph, rows, EY_INDICES(previous, column)),
            y = ey_load(graph, rows, EY_INDICES(row, column));
  ey_expr_t agrees = ey_eq(graph, x, y);
  if (merges_nans)
    agrees = ey_or(graph, agrees, ey_and(graph, ey_is_nan(graph, x), ey_is_nan(graph, y)));
  ey_expr_t differs = ey_reduce(graph, EY_OP_or, EY_INDICES(column), ey_not(graph, agrees));
  return ey_compute(graph, shape, ey_or(graph, ey_at_most(graph, row, ey_int(graph, 0)), differs));
}

static ey_node_t *run_lengths(ey_graph_t *graph, ey_node_t *starts, ey_index_t total) {
  ey_node_t *ends = ey_pad(graph, starts, EY_INDICES(ey_int(graph, -1)),
                           EY_INDICES(ey_int(graph, 1)), ey_from_index(graph, total));
  return ey_apply_onto(graph, EY_OP_sub, ends, starts);
}

// The vector whose element order[i] is values[i]. No two elements go to one place.
static ey_node_t *unsort(ey_graph_t *graph, ey_node_t *values, ey_node_t *order) {
  ey_node_t *state = ey_state(graph, ey_zeros(graph, EY_I64, order->shape));
  ey_indices_t at = ey_new_axes(graph, order->shape);
  ey_index_t place = ey_position_within(graph, ey_load(graph, order, at), order->shape.at[0]);
  ey_expr_t store = ey_store(graph, state, EY_INDICES(place), ey_load(graph, values, at), NULL);
  return ey_updated(graph, ey_update(graph, at, EY_NO_INDICES, &store, 1), state);
}

static ey_node_t *order_of_rows(ey_graph_t *graph, ey_node_t *rows) {
  if (ey_is_int(rows->shape.at[1], 1))
    return ey_argsort(graph, ey_as_vector(graph, rows), 0, false);
  return ey_sort_order(graph, EY_INDICES(rows->shape.at[0]), 0, row_precedes, rows);
}

// The sort is stable, so the first of each run is also the first to appear.
ey_unique_t ey_unique(ey_graph_t *graph, ey_node_t *x, int axis, ey_unique_order_t kind,
                      bool merges_nans) {
  ey_node_t *rows = ey_merge_axes(graph, ey_move_axis(graph, x, axis, 0), 1, ey_rank_of(x));
  ey_node_t *order = kind == EY_UNIQUE_NEIGHBOURS
                         ? ey_iota(graph, EY_I64, EY_INDICES(rows->shape.at[0]), 0)
                         : order_of_rows(graph, rows);
  ey_node_t *is_first = first_of_runs(graph, ey_gather(graph, rows, order, 0), merges_nans);
  ey_node_t *starts = ey_true_positions(graph, is_first);
  ey_node_t *seen = ey_scan_along(graph, EY_OP_add, ey_convert(graph, is_first, EY_I64), 0);
  ey_node_t *runs = ey_compute(graph, seen->shape, ey_plus(graph, ey_each(graph, seen), -1));
  ey_unique_t found = {ey_gather(graph, order, starts, 0), unsort(graph, runs, order),
                       run_lengths(graph, starts, rows->shape.at[0])};
  if (kind != EY_UNIQUE_FIRST_SEEN) return found;
  ey_node_t *arrival = ey_argsort(graph, found.firsts, 0, false);
  ey_node_t *places = unsort(graph, ey_iota(graph, EY_I64, arrival->shape, 0), arrival);
  return (ey_unique_t){ey_gather(graph, found.firsts, arrival, 0),
                       ey_gather(graph, places, found.inverse, 0),
                       ey_gather(graph, found.counts, arrival, 0)};
}
