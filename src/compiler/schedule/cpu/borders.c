#include "compiler/schedule/cpu/borders.h"

#include "compiler/analysis/interior.h"
#include "compiler/schedule/cpu/grid.h"

// Enough to hide the latency of a window's steps.
#define TILE_VECTORS 4
#define MOST_REPEATED_COST 24
// The interior must have this many vectors, and one column in this many.
#define LEAST_VECTORS 4
#define LEAST_SHARE 4

typedef struct {
  ey_lowering_t *lowering;
  ey_index_t column;
  ey_expr_t store;
  ey_span_t interior;
  ey_span_t sides[2];  // of a row that is clamped, mirrored or wrapped; otherwise zeroed
} row_t;

static bool can_vectorise(const ey_lowering_t *lowering, const ey_nest_t *nest) {
  ey_graph_t *graph = lowering->graph;
  ey_expr_t store = nest->store;
  ey_contraction_t matmul;
  if (!nest->axes.count || nest->unrolled.count || ey_guard_of(store) ||
      ey_parts_of_kind(graph, store, EY_EXPR_FOLD).count || ey_find_matmul(graph, store, &matmul) ||
      ey_prefers_vector_reductions(graph, lowering->cpu, nest))
    return false;
  ey_exprs_t loads = ey_parts_of_kind(graph, store, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (ey_dtype_bits(loads.items[i]->dtype) < 8) return false;
  ey_index_t column = nest->axes.at[nest->axes.count - 1];
  return ey_index_stride(graph, store->indices[0], column) == ey_int(graph, 1);
}

static bool has_irregular_load(ey_graph_t *graph, ey_expr_t store, ey_index_t column) {
  ey_exprs_t loads = ey_parts_of_kind(graph, store, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (!ey_index_stride(graph, loads.items[i]->indices[0], column)) return true;
  return false;
}

static void plan_sides(row_t *row, ey_indices_t axes) {
  ey_graph_t *graph = row->lowering->graph;
  if (row->store->has_loop || ey_expr_cost(graph, row->store) > MOST_REPEATED_COST ||
      !has_irregular_load(graph, row->store, row->column) || !ey_is_bits(row->interior.holds, true))
    return;
  ey_span_t left, right;
  ey_find_span(graph, row->store, axes, ey_int(graph, 0), &left);
  ey_find_span(graph, row->store, axes, ey_index_offset(graph, ey_extent(row->column), -1), &right);
  if (left.sampled_end < row->interior.sampled_start ||
      right.sampled_start > row->interior.sampled_end)
    return;
  row->sides[0] = left;
  row->sides[1] = right;
}

// Windows that overlap from row to row are better tiled over several rows, to share their loads.
static bool spans_rows(const row_t *row) {
  return row->store->has_loop && !ey_is_bits(row->interior.holds, true);
}

static bool plan_row(ey_lowering_t *lowering, const ey_nest_t *nest, row_t *row) {
  ey_graph_t *graph = lowering->graph;
  if (!can_vectorise(lowering, nest) || ey_plan_transpose(lowering, nest)) return false;
  *row = (row_t){lowering, nest->axes.at[nest->axes.count - 1], nest->store};
  ey_index_t middle = ey_index_div(graph, ey_extent(row->column), ey_int(graph, 2));
  if (!ey_find_span(graph, nest->store, nest->axes, middle, &row->interior) || spans_rows(row))
    return false;
  plan_sides(row, nest->axes);
  int64_t width = row->interior.sampled_end - row->interior.sampled_start;
  if (row->sides[0].store) return width >= lowering->kernel->lanes;
  return width >= (int64_t)LEAST_VECTORS * lowering->kernel->lanes &&
         width >= row->interior.sampled_columns / LEAST_SHARE;
}

// A position in the row that is worked out once, and that the simplifier does not look into.
static ey_index_t position_of(const row_t *row, ey_value_t *value) {
  ey_graph_t *graph = row->lowering->graph;
  ey_index_t axis = ey_axis(graph, ey_index_offset(graph, ey_extent(row->column), 1));
  ey_lower_bind(row->lowering, axis, value);
  return axis;
}

static ey_index_t opaque(const row_t *row, ey_index_t position) {
  return position_of(row, ey_lower_index(row->lowering, position));
}

static void emit_vectors(const row_t *row, ey_expr_t store, ey_index_t first, int count) {
  ey_lowering_t *lowering = row->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_expr_t stores[TILE_VECTORS];
  for (int i = 0; i < count; i++) {
    ey_index_t lanes = ey_index_offset(graph, lowering->lane, (int64_t)i * lowering->kernel->lanes);
    stores[i] = ey_substitute_one(graph, store, row->column, ey_index_add(graph, first, lanes));
  }
  ey_lower_stores(lowering, stores, count, false);
}

// The last vector steps back to overlap its neighbour, so there must be a whole one.
static void emit_vector_span(const row_t *row, ey_expr_t store, ey_index_t start, ey_index_t width,
                             bool has_tiles) {
  ey_lowering_t *lowering = row->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t lanes = ey_extent(lowering->lane), done = ey_int(graph, 0);
  ey_index_t size = ey_index_scale(graph, lanes, TILE_VECTORS);
  if (has_tiles && width->high >= size->constant) {
    ey_index_t tiles = ey_index_div(graph, width, size), tile = ey_lower_loop(lowering, tiles);
    emit_vectors(row, store, ey_index_add(graph, start, ey_index_mul(graph, tile, size)),
                 TILE_VECTORS);
    ey_lower_end_loop(lowering, tile);
    done = opaque(row, ey_index_mul(graph, tiles, size));
  }
  ey_index_t vector =
      ey_lower_loop(lowering, ey_index_ceil_div(graph, ey_index_sub(graph, width, done), lanes));
  ey_index_t at = ey_index_min(graph, ey_index_add(graph, done, ey_index_mul(graph, vector, lanes)),
                               ey_index_sub(graph, width, lanes));
  emit_vectors(row, store, opaque(row, ey_index_add(graph, start, at)), 1);
  ey_lower_end_loop(lowering, vector);
}

static void emit_scalar_span(const row_t *row, ey_expr_t store, ey_index_t start,
                             ey_index_t width) {
  ey_lowering_t *lowering = row->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t counter = ey_lower_loop(lowering, width);
  store = ey_substitute_one(graph, store, row->column, ey_index_add(graph, start, counter));
  ey_lower_stores(lowering, &store, 1, false);
  ey_lower_end_loop(lowering, counter);
}

// The side of a row may pass its span, as where the padding is wider than the image.
static void emit_side(const row_t *row, const ey_span_t *side, ey_index_t start, ey_index_t end) {
  ey_lowering_t *lowering = row->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t width = opaque(row, ey_index_sub(graph, end, start));
  ey_expr_t fits =
      ey_and(graph, ey_at_most(graph, side->start, start), ey_at_most(graph, end, side->end));
  ey_k_if(lowering->kernel, ey_lower(lowering, ey_and(graph, fits, side->holds)));
  ey_k_if(lowering->kernel,
          ey_lower(lowering, ey_at_most(graph, ey_extent(lowering->lane), width)));
  emit_vector_span(row, side->store, start, width, false);
  ey_k_else(lowering->kernel);
  emit_scalar_span(row, side->store, start, width);
  ey_k_end(lowering->kernel);
  ey_k_else(lowering->kernel);
  emit_scalar_span(row, row->store, start, width);
  ey_k_end(lowering->kernel);
}

// A row in the padding may lie outside all memory, where even a load of no lanes is very slow.
static void skip_idle_loads(ey_lowering_t *lowering, ey_expr_t store) {
  ey_kernel_t *kernel = lowering->kernel;
  ey_exprs_t loads = ey_parts_of_kind(lowering->graph, store, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++) {
    ey_expr_t load = loads.items[i], guard = ey_guard_of(load);
    if (!guard || !ey_expr_uses(guard, lowering->lane)) continue;
    ey_value_t *result =
        ey_k_variable(kernel, ey_k_splat(kernel, ey_k_constant(kernel, load->dtype, 0)));
    ey_k_if(kernel, ey_k_emit(kernel, (ey_value_t){EY_K_HORIZONTAL, EY_OP_or, EY_BOOL,
                                                   .operands = {ey_lower(lowering, guard)}}));
    ey_k_assign(kernel, result, ey_lower(lowering, load));
    ey_k_end(kernel);
    ey_lower_bind(lowering, load, ey_k_read(kernel, result));
  }
}

// Only a row that may be shorter than a vector needs a mask.
static void emit_edge(const row_t *row, ey_index_t start, ey_index_t end) {
  ey_lowering_t *lowering = row->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t columns = ey_extent(row->column), lanes = ey_extent(lowering->lane);
  ey_index_t vector =
      ey_lower_loop(lowering, ey_index_ceil_div(graph, ey_index_sub(graph, end, start), lanes));
  ey_index_t first = ey_index_add(graph, start, ey_index_mul(graph, vector, lanes));
  ey_index_t last = ey_index_sub(graph, columns, lanes);
  first = opaque(row, ey_index_max(graph, ey_index_min(graph, first, last), ey_int(graph, 0)));
  ey_index_t at = ey_index_add(graph, first, lowering->lane);
  ey_expr_t store = ey_substitute_one(graph, row->store, row->column, at);
  if (last->low < 0)
    store = ey_mask_accesses(graph, store, lowering->lane,
                             ey_at_most(graph, ey_index_offset(graph, at, 1), columns));
  if (!ey_is_bits(row->interior.holds, true)) skip_idle_loads(lowering, store);
  ey_lower_stores(lowering, &store, 1, false);
  ey_lower_end_loop(lowering, vector);
}

// `then` or `otherwise`, as a position.
static ey_index_t choose(const row_t *row, ey_expr_t condition, ey_index_t then,
                         ey_index_t otherwise) {
  ey_graph_t *graph = row->lowering->graph;
  ey_expr_t value =
      ey_select(graph, condition, ey_from_index(graph, then), ey_from_index(graph, otherwise));
  return position_of(row, ey_lower(row->lowering, value));
}

static void emit_interior(const row_t *row, ey_expr_t exists, ey_index_t start, ey_index_t width) {
  ey_lower_if(row->lowering, exists);
  emit_vector_span(row, row->interior.store, start, width,
                   ey_expr_cost(row->lowering->graph, row->interior.store) <= MOST_REPEATED_COST);
  ey_lower_end_if(row->lowering, exists);
}

// The columns are written in order, which the hardware prefetcher needs. A loop of two iterations
// lets the edges share their code. An interior of less than a vector counts as none.
static void emit_row(const row_t *row, ey_index_t first, ey_index_t last) {
  ey_lowering_t *lowering = row->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t start = ey_index_max(graph, row->interior.start, first);
  ey_index_t end = ey_index_min(graph, row->interior.end, last);
  ey_index_t width = ey_index_sub(graph, end, start);
  ey_expr_t has_interior =
      ey_and(graph, row->interior.holds, ey_at_most(graph, ey_extent(lowering->lane), width));
  ey_index_t left_end = choose(row, has_interior, start, first);
  ey_index_t right_start = choose(row, has_interior, end, first);
  ey_lower_invariant_loads(lowering, &row->store, 1);
  if (row->sides[0].store) {
    emit_side(row, &row->sides[0], first, left_end);
    emit_interior(row, has_interior, start, width);
    emit_side(row, &row->sides[1], right_start, last);
    return;
  }
  ey_index_t side = ey_lower_loop(lowering, ey_int(graph, 2));
  ey_expr_t is_left = ey_at_most(graph, side, ey_int(graph, 0));
  emit_edge(row, choose(row, is_left, first, right_start), choose(row, is_left, left_end, last));
  emit_interior(row, ey_and(graph, is_left, has_interior), start, width);
  ey_lower_end_loop(lowering, side);
}

static double cycles_per_column(const row_t *row) {
  ey_graph_t *graph = row->lowering->graph;
  double instructions = 2 + ey_expr_cost(graph, row->interior.store);
  ey_exprs_t windows = ey_parts_of_kind(graph, row->interior.store, EY_EXPR_REDUCE);
  for (int i = 0; i < windows.count; i++)
    instructions += ey_estimate_steps(windows.items[i]) * ey_expr_cost(graph, windows.items[i]);
  return instructions / 2 / row->lowering->kernel->lanes;
}

// Splits the images, their rows and the tiles of a row, the last of these first.
static void split_work(const row_t *row, ey_indices_t counts, ey_runs_t *splits) {
  ey_lowering_t *lowering = row->lowering;
  double cycles = cycles_per_column(row) * TILE_VECTORS * lowering->kernel->lanes;
  double room = ey_workgroup_cycles(lowering->cpu->tuning, cycles * ey_estimate_product(counts));
  for (int i = counts.count - 1; i >= 0; i--) {
    splits[i] = ey_split_evenly(lowering->graph, counts.at[i], room / cycles);
    cycles *= (double)EY_MAX(ey_estimate(counts.at[i]), 1);
  }
}

static void move_span(ey_rewriter_t *mover, ey_span_t *span) {
  if (span->store)
    *span = (ey_span_t){ey_rewrite_index(mover, span->start), ey_rewrite_index(mover, span->end),
                        ey_rewrite(mover, span->holds), ey_rewrite(mover, span->store)};
}

static void move_row(row_t *row, ey_indices_t axes, ey_indices_t position) {
  ey_rewriter_t mover = ey_rewriter(row->lowering->graph, NULL);
  for (int i = 0; i < axes.count; i++) ey_rewriter_bind(&mover, axes.at[i], position.at[i]);
  row->store = ey_rewrite(&mover, row->store);
  move_span(&mover, &row->interior);
  for (int i = 0; i < 2; i++) move_span(&mover, &row->sides[i]);
}

static ey_index_t begin_run(ey_lowering_t *lowering, ey_runs_t split, ey_index_t run,
                            ey_index_t *counter) {
  ey_graph_t *graph = lowering->graph;
  *counter = ey_lower_loop(lowering, ey_length_of_run(graph, split, run));
  return ey_index_add(graph, ey_start_of_run(graph, split, run), *counter);
}

bool ey_distribute_borders(ey_lowering_t *lowering, ey_nest_t nest) {
  ey_graph_t *graph = lowering->graph;
  row_t row;
  if (!plan_row(lowering, &nest, &row)) return false;
  ey_indices_t axes = nest.axes;
  if (!--axes.count) axes.at[axes.count++] = ey_axis(graph, ey_int(graph, 1));
  ey_indices_t images = ey_extents(axes);
  ey_index_t rows = images.at[--images.count], columns = ey_extent(row.column);
  ey_index_t tile = ey_index_scale(graph, ey_extent(lowering->lane), TILE_VECTORS), counters[2];
  ey_runs_t splits[3];
  split_work(
      &row,
      (ey_indices_t){3, {ey_product(graph, images), rows, ey_index_ceil_div(graph, columns, tile)}},
      splits);
  ey_indices_t runs = ey_lower_grid(
      lowering, (ey_indices_t){3, {splits[0].count, splits[1].count, splits[2].count}});
  ey_index_t span = ey_index_mul(graph, splits[2].size, tile);
  ey_index_t first = ey_index_mul(graph, runs.at[2], span);
  ey_indices_t position = ey_lower_coordinates(
      lowering, begin_run(lowering, splits[0], runs.at[0], &counters[0]), images);
  ey_append(graph, &position, begin_run(lowering, splits[1], runs.at[1], &counters[1]));
  move_row(&row, axes, position);
  emit_row(&row, first, ey_index_min(graph, ey_index_add(graph, first, span), columns));
  for (int i = 1; i >= 0; i--) ey_lower_end_loop(lowering, counters[i]);
  return true;
}
