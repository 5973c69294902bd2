#include "compiler/ops/sort.h"

#include "compiler/graph/rewrite.h"

#define MOST_PASSES 64

typedef struct {
  ey_graph_t *graph;
  ey_indices_t row;  // the parallel axes
  ey_index_t length;
  ey_node_t *orders;  // [rows..., 2, length]: each pass reads one half and writes the other
} merge_t;

static ey_index_t place(const merge_t *merge, ey_expr_t value) {
  return ey_position_within(merge->graph, value, merge->length);
}

static ey_indices_t slot(const merge_t *merge, ey_index_t pass, ey_index_t position) {
  ey_index_t half = ey_index_mod(merge->graph, pass, ey_int(merge->graph, 2));
  return ey_indices_join(merge->graph, merge->row, EY_INDICES(half, position));
}

static ey_index_t as_pass_count(ey_graph_t *graph, ey_expr_t count) {
  return ey_index_value(graph, count, ey_int(graph, 0), ey_int(graph, MOST_PASSES));
}

// Written as a bound on the passes, at which their loop then stops.
static ey_expr_t is_pass_wanted(const merge_t *merge, ey_node_t *is_wanted, ey_index_t pass) {
  ey_graph_t *graph = merge->graph;
  ey_expr_t flag = ey_cast(graph, ey_load(graph, is_wanted, merge->row), EY_I64);
  ey_expr_t count = ey_mul(graph, flag, ey_ceil_log2_value(graph, merge->length));
  return ey_within(graph, pass, as_pass_count(graph, count));
}

// A bottom-up merge sort as one update. Each step of a pass takes one element from a pair of runs.
ey_node_t *ey_sort_serially(ey_graph_t *graph, ey_comparator_t comparator, ey_index_t length,
                            ey_node_t *is_wanted) {
  ey_indices_t rows = comparator.precedes->shape;
  ey_indices_t both = ey_indices_join(graph, rows, EY_INDICES(ey_int(graph, 2), length));
  merge_t merge = {graph, ey_new_axes(graph, rows), length,
                   ey_state(graph, ey_iota(graph, EY_I64, both, both.count - 1))};
  ey_node_t *cursors = ey_state(graph, ey_zeros(graph, EY_I64, rows));
  // A target's pass, which gives `is_wanted`, cannot read a size back, so its kernel counts.
  bool kernel_counts = is_wanted && !ey_is_static(length);
  ey_index_t passes = kernel_counts ? as_pass_count(graph, ey_ceil_log2_value(graph, length))
                                    : ey_ceil_log2(graph, length);
  ey_index_t pass = ey_axis(graph, kernel_counts ? ey_int(graph, MOST_PASSES) : passes);
  ey_index_t step = ey_axis(graph, length);

  ey_expr_t taken = ey_from_index(graph, step), total = ey_from_index(graph, length);
  ey_expr_t width =
      ey_binary(graph, EY_OP_shl, ey_integer(graph, EY_I64, 1), ey_from_index(graph, pass));
  ey_expr_t start = ey_and(graph, taken, ey_times(graph, width, -2));
  ey_expr_t middle = ey_min(graph, ey_add(graph, start, width), total);
  ey_expr_t end = ey_min(graph, ey_add(graph, middle, width), total);
  ey_expr_t left =
      ey_select(graph, ey_eq(graph, taken, start), start, ey_load(graph, cursors, merge.row));
  ey_expr_t right = ey_add(graph, middle, ey_sub(graph, taken, left));
  ey_expr_t first = ey_load(graph, merge.orders, slot(&merge, pass, place(&merge, left)));
  ey_expr_t second = ey_load(graph, merge.orders, slot(&merge, pass, place(&merge, right)));
  ey_expr_t overtakes = ey_compare(graph, comparator, merge.row, second, first);
  ey_expr_t takes_right =
      ey_and(graph, ey_lt(graph, right, end), ey_or(graph, ey_le(graph, middle, left), overtakes));

  ey_expr_t guard = is_wanted ? is_pass_wanted(&merge, is_wanted, pass) : NULL;
  ey_expr_t stores[] = {
      ey_store(graph, merge.orders, slot(&merge, ey_index_offset(graph, pass, 1), step),
               ey_select(graph, takes_right, second, first), guard),
      ey_store(graph, cursors, merge.row,
               ey_select(graph, takes_right, left, ey_plus(graph, left, 1)), guard)};
  ey_node_t *update = ey_update(graph, merge.row, EY_INDICES(pass, step), stores, 2);
  return ey_take(graph, ey_updated(graph, update, merge.orders), rows.count,
                 ey_index_mod(graph, passes, ey_int(graph, 2)));
}

static ey_expr_t member_of(ey_graph_t *graph, ey_node_t *pair, int member) {
  return ey_load(graph, pair, EY_INDICES(ey_int(graph, member)));
}

ey_expr_t ey_compare(ey_graph_t *graph, ey_comparator_t comparator, ey_indices_t row,
                     ey_expr_t first, ey_expr_t second) {
  if (comparator.precedes->kind != EY_NODE_COMPUTE) return ey_load(graph, comparator.precedes, row);
  ey_expr_t precedes = ey_substitute(graph, ey_body(comparator.precedes),
                                     ey_axes(graph, comparator.precedes->shape), row);
  for (int i = 0; i < 2; i++)
    precedes = ey_replace(graph, precedes, member_of(graph, comparator.pair, i),
                          ey_cast(graph, i ? second : first, EY_I64));
  return precedes;
}

ey_node_t *ey_sort_order(ey_graph_t *graph, ey_indices_t shape, int axis, ey_precedes_t precedes,
                         void *context) {
  ey_index_t length = shape.at[axis];
  if (length->high <= 1 || ey_is_int(ey_product(graph, shape), 0))
    return ey_zeros(graph, EY_I64, shape);
  ey_indices_t rows = ey_indices_pick(shape, ~ey_axis_bit(axis)), members[2];
  ey_node_t *pair = ey_barrier(graph, ey_zeros(graph, EY_I64, EY_INDICES(ey_int(graph, 2))));
  for (int i = 0; i < 2; i++)
    members[i] = ey_indices_insert(graph, ey_axes(graph, rows), axis,
                                   ey_position_within(graph, member_of(graph, pair, i), length));
  ey_comparator_t comparator = {
      ey_compute(graph, rows, precedes(graph, context, members[0], members[1])), pair};
  ey_node_t *order = ey_composite(graph, EY_ALGORITHM_COMPARATOR_SORT,
                                  ey_sort_serially(graph, comparator, length, NULL),
                                  (ey_node_t *[]){comparator.precedes, pair}, 2);
  return ey_move_axis(graph, order, rows.count, axis);
}

ey_expr_t ey_sorts_below(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  if (!ey_dtype_is_float(x->dtype)) return ey_lt(graph, x, y);
  return ey_and(graph, ey_eq(graph, x, x), ey_not(graph, ey_le(graph, y, x)));
}
