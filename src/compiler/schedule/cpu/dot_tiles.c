#include "compiler/schedule/cpu/dot_tiles.h"

#include "compiler/schedule/cpu/tiles.h"

#define TILE_ROWS 4
#define MOST_TILE_COLUMNS 4
// Adding up the lanes takes a smaller share of a long sum, so more rows can afford it.
#define LEAST_VECTORS_IN_LONG_SUM 16
#define MOST_ROWS_OF_SHORT_SUM 7
#define MOST_ROWS_OF_LONG_SUM 16
#define CACHES_IN_LARGE_MATRIX 16
#define PAGE_BITS 32768

static ey_expr_t matrix_of(ey_graph_t *graph, const ey_nest_t *nest) {
  ey_contraction_t contraction;
  if (!nest->axes.count || !ey_find_contraction(graph, nest->store, &contraction)) return NULL;
  return ey_column_operand(&contraction, nest->axes.at[nest->axes.count - 1]);
}

ey_indices_t ey_rows_sharing_matrix(ey_graph_t *graph, const ey_nest_t *nest) {
  ey_indices_t rows = {0};
  ey_expr_t matrix = matrix_of(graph, nest);
  for (int i = 0; matrix && i < nest->axes.count; i++)
    if (!ey_expr_uses(matrix, nest->axes.at[i])) ey_append(graph, &rows, nest->axes.at[i]);
  return rows;
}

int64_t ey_most_dot_rows(const ey_cpu_t *cpu, ey_expr_t sum) {
  int64_t length = ey_estimate(ey_extent(sum->indices[sum->index_count - 1]));
  return length / cpu->lanes >= LEAST_VECTORS_IN_LONG_SUM ? MOST_ROWS_OF_LONG_SUM
                                                          : MOST_ROWS_OF_SHORT_SUM;
}

bool ey_suits_dot_tiles(ey_graph_t *graph, const ey_cpu_t *cpu, const ey_nest_t *nest) {
  ey_expr_t sum = ey_only_reduction(graph, nest->store);
  int64_t rows = ey_product(graph, ey_extents(ey_rows_sharing_matrix(graph, nest)))->high;
  return sum && !nest->unrolled.count && rows > 1 && rows <= ey_most_dot_rows(cpu, sum);
}

// Whether the matrix may come from memory, with several columns to a page. A processor then fetches
// ahead well only if the columns are read one after another.
static bool needs_one_stream(const ey_tiling_t *tiling, const ey_nest_t *nest, ey_expr_t sum) {
  ey_graph_t *graph = tiling->lowering->graph;
  ey_expr_t load = ey_largest_load(graph, matrix_of(graph, nest));
  return load && ey_estimate_steps(sum) * ey_dtype_bits(load->dtype) < PAGE_BITS &&
         ey_byte_size(graph, load->node)->high / CACHES_IN_LARGE_MATRIX > tiling->cpu->cache_bytes;
}

void ey_plan_dot_tile(ey_tiling_t *tiling, const ey_nest_t *nest) {
  ey_graph_t *graph = tiling->lowering->graph;
  tiling->rows = ey_rows_sharing_matrix(graph, nest);
  for (int i = 0; i < nest->axes.count - 1; i++)
    if (ey_find(&tiling->rows, nest->axes.at[i]) < 0)
      ey_append(graph, &tiling->batch, nest->axes.at[i]);

  ey_expr_t sum = ey_only_reduction(graph, nest->store);
  bool has_one_column = needs_one_stream(tiling, nest, sum);
  int64_t rows = EY_MIN(ey_product(graph, ey_extents(tiling->rows))->high,
                        has_one_column ? tiling->cpu->tuning->most_tile_rows : TILE_ROWS);
  // A column takes a register for each row's sum, and one for its own vector.
  int registers = tiling->cpu->registers / ey_registers_per_vector(sum);
  int64_t columns = EY_MIN((registers - 1) / (rows + 1), has_one_column ? 1 : MOST_TILE_COLUMNS);
  tiling->tile_rows = (int)rows;
  tiling->tile_vectors = (int)EY_MAX(EY_MIN(columns, tiling->column_count->high), 1);
  tiling->streams_weights = true;
  tiling->store = ey_vectorize_reductions(tiling->lowering, nest->store, 1);
}
