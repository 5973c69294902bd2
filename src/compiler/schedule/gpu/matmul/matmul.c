// Recognises a contraction as a matmul, and chooses its schedule by the number of rows.
//
// An axis that only the LHS uses is a row, one that only the RHS uses is a column, and the rest are
// the batch. Several axes of one kind, such as a convolution's height and width, are joined.
//
// If the number of rows is not known, each range of it gets a kernel, over one copy of the weights.
#include "compiler/analysis/contraction.h"
#include "compiler/schedule/gpu/matmul/row_ranges.h"

// With fewer columns a tile is mostly empty, which only a matrix unit with many rows can afford.
#define MIN_COLUMNS 8
#define MANY_ROWS 1024
#define MIN_K 16
#define LONGEST_CHUNK 8

ey_index_t ey_join_axes(ey_graph_t *graph, ey_indices_t axes, ey_expr_t *const *exprs, int count) {
  ey_indices_t extents = ey_extents(axes);
  ey_index_t joined = ey_axis(graph, ey_product(graph, extents));
  for (int i = 0; i < count; i++)
    *exprs[i] = ey_substitute(graph, *exprs[i], axes, ey_unravel(graph, joined, extents));
  return joined;
}

static bool is_outermost(const ey_nest_t *nest, ey_expr_t sum) {
  for (int i = 0; i < sum->axes.count; i++)
    if (ey_find(&nest->axes, sum->axes.items[i]) < 0) return false;
  return true;
}

// Pads the last of several axes of K with zeros, such as the width of a 7x7 window to 8, if that
// adds little. A chunk then never straddles two rows of the window, and is one load.
static ey_indices_t pad_k(ey_graph_t *graph, ey_indices_t axes, ey_expr_t *const operands[2]) {
  ey_index_t last = axes.at[axes.count - 1], extent = ey_extent(last);
  if (axes.count == 1 || !ey_is_static(extent)) return axes;
  int64_t padded = ey_ceil_div(extent->constant, LONGEST_CHUNK) * LONGEST_CHUNK;
  if (padded == extent->constant || 3 * padded > 4 * extent->constant) return axes;
  ey_index_t axis = axes.at[axes.count - 1] = ey_axis(graph, ey_int(graph, padded));
  for (int i = 0; i < 2; i++)
    *operands[i] = ey_guarded(graph, ey_substitute_one(graph, *operands[i], last, axis),
                              ey_within(graph, axis, extent));
  return axes;
}

static bool can_accumulate(ey_dtype_t dtype) {
  return dtype == EY_F32 || dtype == EY_I32 || dtype == EY_F64;
}

static bool recognise(ey_threads_t *threads, const ey_nest_t *nest, ey_matmul_t *matmul) {
  ey_graph_t *graph = threads->graph;
  ey_contraction_t found;
  if (!ey_find_contraction(graph, nest->store, &found) || !is_outermost(nest, found.sum) ||
      !can_accumulate(found.sum->dtype))
    return false;
  ey_indices_t batch = {0}, rows = {0}, columns = {0};
  for (int i = 0; i < nest->axes.count; i++) {
    ey_index_t axis = nest->axes.at[i];
    bool in_lhs = ey_expr_uses(found.lhs, axis), in_rhs = ey_expr_uses(found.rhs, axis);
    ey_append(graph, in_lhs == in_rhs ? &batch : in_lhs ? &rows : &columns, axis);
  }
  if (!columns.count || ey_estimate_steps(found.sum) < MIN_K) return false;
  *matmul = (ey_matmul_t){threads, .lhs = {found.lhs}, .rhs = {found.rhs},
                          .sum = ey_accumulator(graph, found.sum->dtype)};
  matmul->store = ey_replace(graph, nest->store, found.sum, matmul->sum);
  if (matmul->store->has_loop) return false;
  ey_expr_t *exprs[] = {&matmul->lhs.value, &matmul->rhs.value, &matmul->store};
  matmul->batch = ey_join_axes(graph, batch, exprs, 3);
  matmul->lhs.row = ey_join_axes(graph, rows, exprs, 3);
  matmul->rhs.row = ey_join_axes(graph, columns, exprs, 3);
  matmul->lhs.k = matmul->rhs.k =
      ey_join_axes(graph, pad_k(graph, ey_expr_indices(found.sum), exprs), exprs, 2);
  matmul->k_size = ey_extent(matmul->lhs.k);
  matmul->usual_rows = ey_estimate(ey_extent(matmul->lhs.row));
  matmul->most_rows = ey_extent(matmul->lhs.row)->high;
  return true;
}

static void emit_range(const ey_matmul_t *matmul, ey_row_range_t range) {
  ey_matmul_t own = ey_within_range(matmul, range);
  if (range.plan.is_persistent) {
    ey_emit_persistent_tiles(&own, range.plan);
    return;
  }
  ey_set_thread_count(own.threads,
                      range.is_streamed ? ey_streaming_threads(&own) : range.plan.shape.threads);
  if (range.is_streamed)
    ey_emit_streaming(&own);
  else
    ey_emit_tiles(&own, range.plan);
}

bool ey_schedule_matmul(ey_threads_t *threads, const ey_nest_t *nest) {
  ey_graph_t *graph = threads->graph;
  ey_matmul_t matmul;
  if (!recognise(threads, nest, &matmul)) return false;
  ey_prepare_operands(&matmul);
  if (ey_estimate(ey_extent(matmul.rhs.row)) < MIN_COLUMNS &&
      !(ey_uses_matrix_unit(&matmul) && matmul.usual_rows >= MANY_ROWS))
    return false;
  if (!ey_max_streaming_rows(&matmul) &&
      (matmul.usual_rows < MIN_COLUMNS || !ey_plan_tiles(&matmul).shape.rows))
    return false;
  ey_row_ranges_t ranges = ey_choose_row_ranges(&matmul);
  ey_index_t rows = ey_extent(matmul.lhs.row), is_below = ey_flag_at_most(graph, rows, 0);
  for (int i = 0; i < ranges.count; i++) {
    ey_index_t is_within = ey_flag_at_most(graph, rows, ranges.items[i].most);
    matmul.threads = ey_add_alternative(threads, ey_index_sub(graph, is_within, is_below));
    emit_range(&matmul, ranges.items[i]);
    is_below = is_within;
  }
  return true;
}
