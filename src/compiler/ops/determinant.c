#include "compiler/ops/determinant.h"

#include "compiler/ops/loops.h"
#include "compiler/ops/reductions.h"

// For matrices [count, n, n]: the row that is largest in column `step`, of those for which
// `is_left` holds at the axes of [count, n]. The result is [count].
static ey_node_t *pivot_rows(ey_graph_t *graph, ey_node_t *matrices, ey_index_t step,
                             ey_expr_t is_left) {
  ey_node_t *column = ey_take(graph, matrices, 2, step);
  ey_expr_t magnitude = ey_unary(graph, EY_OP_abs, ey_each(graph, column));
  ey_node_t *candidates = ey_compute(
      graph, column->shape, ey_select(graph, is_left, magnitude, ey_number(graph, magnitude, -1)));
  return ey_squeeze(graph, ey_find_extreme(graph, EY_OP_max, candidates, 1, false), ey_axis_bit(1));
}

static ey_node_t *swap_rows(ey_graph_t *graph, ey_node_t *matrices, ey_node_t *rows,
                            ey_index_t step) {
  ey_indices_t axes = ey_axes(graph, matrices->shape);
  ey_expr_t row = ey_from_index(graph, axes.at[1]), first = ey_from_index(graph, step);
  ey_expr_t second = ey_load(graph, rows, EY_INDICES(axes.at[0]));
  ey_expr_t source = ey_select(graph, ey_eq(graph, row, first), second,
                               ey_select(graph, ey_eq(graph, row, second), first, row));
  axes.at[1] = ey_index_value(graph, source, ey_int(graph, 0),
                              ey_index_offset(graph, matrices->shape.at[1], -1));
  return ey_compute(graph, matrices->shape, ey_load(graph, matrices, axes));
}

static ey_index_t row_at(ey_graph_t *graph, ey_node_t *rows, ey_index_t matrix, ey_index_t size) {
  return ey_index_value(graph, ey_load(graph, rows, EY_INDICES(matrix)), ey_int(graph, 0),
                        ey_index_offset(graph, size, -1));
}

// Subtracts a multiple of its matrix's pivot row from each row that is `left`, in place.
static ey_node_t *eliminate(ey_graph_t *graph, ey_node_t *matrices, ey_node_t *pivot_row,
                            ey_node_t *left, ey_index_t step) {
  ey_indices_t axes = ey_axes(graph, left->shape);
  ey_expr_t pivot = ey_load(graph, pivot_row, EY_INDICES(axes.at[0], step));
  ey_expr_t zero = ey_number(graph, pivot, 0);
  ey_expr_t ratio = ey_div(graph, ey_each(graph, ey_take(graph, matrices, 2, step)), pivot);
  ratio = ey_select(graph, ey_eq(graph, pivot, zero), zero, ratio);
  ey_node_t *ratios = ey_barrier(graph, ey_compute(graph, left->shape, ratio));
  ey_node_t *state = ey_state(graph, matrices);
  axes = ey_new_axes(graph, matrices->shape);
  ey_indices_t at_row = EY_INDICES(axes.at[0], axes.at[1]),
               at_column = EY_INDICES(axes.at[0], axes.at[2]);
  ey_expr_t subtrahend =
      ey_mul(graph, ey_load(graph, ratios, at_row), ey_load(graph, pivot_row, at_column));
  ey_expr_t store =
      ey_store(graph, state, axes, ey_sub(graph, ey_load(graph, state, axes), subtrahend),
               ey_load(graph, left, at_row));
  return ey_updated(graph, ey_update(graph, at_column, EY_INDICES(axes.at[1]), &store, 1), state);
}

// The pivots, each negated if its row would have to pass an odd number of others to come first.
static ey_expr_t signed_pivots(ey_graph_t *graph, ey_node_t *pivots, ey_node_t *rows,
                               ey_node_t *left) {
  ey_index_t matrix = ey_axes(graph, rows->shape).at[0], size = left->shape.at[1];
  ey_index_t other = ey_axis(graph, size);
  ey_expr_t is_passed = ey_and(graph, ey_load(graph, left, EY_INDICES(matrix, other)),
                               ey_at_most(graph, other, row_at(graph, rows, matrix, size)));
  ey_expr_t is_odd = ey_reduce(graph, EY_OP_xor, EY_INDICES(other), is_passed);
  ey_expr_t pivot = ey_each(graph, pivots);
  return ey_select(graph, is_odd, ey_unary(graph, EY_OP_neg, pivot), pivot);
}

// Gaussian elimination with partial pivoting. No row moves: a mask says which are left.
ey_node_t *ey_determinant(ey_graph_t *graph, ey_node_t *x) {
  int batch_rank = ey_rank_of(x) - 2;
  ey_indices_t batch = ey_indices_part(x->shape, 0, batch_rank);
  ey_index_t size = ey_require_equal(graph, x->shape.at[batch_rank], x->shape.at[batch_rank + 1],
                                     "only a square matrix has a determinant");
  ey_expr_t one = ey_float(graph, x->dtype, 1);
  if (ey_is_int(size, 0)) return ey_compute(graph, batch, one);
  ey_index_t count = ey_product(graph, batch);
  ey_indices_t shape = EY_INDICES(count, size), axes = ey_axes(graph, shape);
  ey_node_t *matrices = ey_reshape(graph, x, EY_INDICES(count, size, size));
  ey_node_t *values[] = {matrices, ey_compute(graph, shape, ey_bits(graph, EY_BOOL, true)),
                         ey_compute(graph, EY_INDICES(count), one)};
  ey_loop_t loop = ey_loop_begin(graph, size, values, 3);
  ey_node_t *rows = pivot_rows(graph, values[0], loop.step, ey_each(graph, values[1]));
  ey_index_t row = row_at(graph, rows, axes.at[0], size);
  ey_expr_t in_row = ey_load(graph, values[0], EY_INDICES(axes.at[0], row, axes.at[1]));
  ey_node_t *pivot_row = ey_barrier(graph, ey_compute(graph, shape, in_row));
  ey_expr_t is_other = ey_unary(graph, EY_OP_not, ey_index_equals(graph, axes.at[1], row));
  values[1] = ey_compute(graph, shape, ey_and(graph, ey_each(graph, values[1]), is_other));
  values[0] = eliminate(graph, values[0], pivot_row, values[1], loop.step);
  ey_expr_t pivots = signed_pivots(graph, ey_take(graph, pivot_row, 1, loop.step), rows, values[1]);
  values[2] = ey_compute(graph, rows->shape, ey_mul(graph, ey_each(graph, values[2]), pivots));
  ey_loop_end(graph, &loop, values);
  return ey_reshape(graph, ey_composite(graph, EY_ALGORITHM_DETERMINANT, values[2], &matrices, 1),
                    batch);
}

// Makes column `step` that of the identity, in rows whose pivot is already in place.
static ey_node_t *clear_column(ey_graph_t *graph, ey_node_t *matrices, ey_index_t step) {
  ey_indices_t axes = ey_axes(graph, matrices->shape),
               in_pivot_row = ey_indices_with(axes, 1, step);
  ey_expr_t scaled = ey_div(graph, ey_load(graph, matrices, in_pivot_row),
                            ey_load(graph, matrices, ey_indices_with(in_pivot_row, 2, step)));
  ey_expr_t subtrahend =
      ey_mul(graph, ey_load(graph, matrices, ey_indices_with(axes, 2, step)), scaled);
  return ey_compute(graph, matrices->shape,
                    ey_select(graph, ey_index_equals(graph, axes.at[1], step), scaled,
                              ey_sub(graph, ey_each(graph, matrices), subtrahend)));
}

// Gauss-Jordan elimination turns [x | I] into [I | the inverse].
ey_node_t *ey_inverse(ey_graph_t *graph, ey_node_t *x) {
  int batch_rank = ey_rank_of(x) - 2;
  ey_index_t size = ey_require_equal(graph, x->shape.at[batch_rank], x->shape.at[batch_rank + 1],
                                     "only a square matrix has an inverse");
  if (ey_is_int(size, 0)) return x;
  ey_index_t count = ey_product(graph, ey_indices_part(x->shape, 0, batch_rank));
  ey_indices_t shape = EY_INDICES(count, size, size), axes = ey_axes(graph, shape);
  ey_expr_t one_or_zero = ey_cast(graph, ey_index_equals(graph, axes.at[1], axes.at[2]), x->dtype);
  ey_node_t *halves[] = {ey_reshape(graph, x, shape), ey_compute(graph, shape, one_or_zero)};
  ey_node_t *joined = ey_concatenate(graph, halves, 2, 2);
  ey_loop_t loop = ey_loop_begin(graph, size, &joined, 1);
  ey_expr_t is_left = ey_at_most(graph, loop.step, ey_axes(graph, EY_INDICES(count, size)).at[1]);
  joined = swap_rows(graph, joined, pivot_rows(graph, joined, loop.step, is_left), loop.step);
  joined = clear_column(graph, joined, loop.step);
  ey_loop_end(graph, &loop, &joined);
  return ey_reshape(graph, ey_slice(graph, joined, 2, size, size), x->shape);
}
