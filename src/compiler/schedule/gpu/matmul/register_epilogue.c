// The epilogue of a kernel with producers, whose shared memory is all taken by the ring.
//
// In wgmma's accumulators, four neighbouring lanes have two columns each out of every eight. They
// trade these until each has a run that fills one wide store. For runs of 4 it takes one step:
//
//   before   0 0 1 1 2 2 3 3 | 0 0 1 1 2 2 3 3     the lane that holds each column
//   after    0 0 0 0 2 2 2 2 | 1 1 1 1 3 3 3 3
//
// A loop takes the accumulators a band at a time, so that a long epilogue is not written out often.
#include "compiler/schedule/gpu/matmul/tiles.h"

#define ROW_LANES 4
#define FRAGMENT_COLUMNS 8

static ey_value_t *choose(ey_kernel_t *kernel, ey_value_t *condition, ey_value_t *then,
                          ey_value_t *otherwise) {
  return ey_k_emit(kernel, (ey_value_t){EY_K_OP, EY_OP_select, then->dtype,
                                        .operands = {condition, then, otherwise}});
}

// Joins each two runs of `length` values into one. The lower lane gets both lanes' first runs.
static void double_runs(ey_threads_t *threads, ey_value_t **values, int count, int length) {
  ey_kernel_t *kernel = threads->kernel;
  int distance = length / 2;
  ey_index_t side = ey_thread_digit(threads, distance, 2);
  ey_value_t *is_lower =
      ey_lower(threads->lowering, ey_at_most(threads->graph, side, ey_int(threads->graph, 0)));
  for (int i = 0; i < count; i++) {
    if (i & length) continue;
    ey_value_t *first = values[i], *second = values[i + length];
    ey_value_t *received = ey_k_emit(
        kernel, (ey_value_t){EY_K_SHUFFLE, .dtype = first->dtype, .bits = (uint64_t)distance,
                             .operands = {choose(kernel, is_lower, second, first)}});
    values[i] = choose(kernel, is_lower, first, received);
    values[i + length] = choose(kernel, is_lower, received, second);
  }
}

// After those trades, the number of the lane's run among the four that neighbouring lanes have.
static ey_index_t run_of_lane(ey_threads_t *threads, int length) {
  int traders = length / 2;
  return ey_index_step(threads->graph, ey_thread_digit(threads, 1, traders), ROW_LANES / traders,
                       ey_thread_digit(threads, traders, ROW_LANES / traders));
}

// Copies the `size` accumulators of the band with this number, which is not known until run time.
static ey_value_t **take_band(const ey_block_t *block, ey_value_t **accumulators, int size,
                              int bands, ey_index_t number) {
  ey_threads_t *threads = block->matmul.threads;
  ey_kernel_t *kernel = threads->kernel;
  ey_graph_t *graph = threads->graph;
  ey_value_t **band = EY_NEW_ARRAY(graph->arena, ey_value_t *, size);
  for (int i = 0; i < size; i++)
    band[i] = ey_k_variable(kernel, ey_k_read(kernel, accumulators[i]));
  for (int other = 1; other < bands; other++) {
    ey_emit_if(threads, ey_at_most(graph, ey_int(graph, other), number));
    for (int i = 0; i < size; i++)
      ey_k_assign(kernel, band[i], ey_k_read(kernel, accumulators[other * size + i]));
  }
  for (int other = 1; other < bands; other++) ey_k_end(kernel);
  return band;
}

// A band has `columns` columns, in the lane's two rows of one fragment: `row`, and the eighth
// after.
static void store_band(const ey_block_t *block, ey_value_t **band, int columns, ey_index_t row,
                       ey_index_t first_column) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  int count = columns / ROW_LANES, width = EY_MIN(ey_widest_store(&block->matmul), count);
  int length = EY_MAX(width, 2);
  ey_index_t first_run = ey_index_step(graph, run_of_lane(threads, length), length / width,
                                       ey_index_div(graph, first_column, ey_int(graph, width)));
  ey_expr_t sums[2][EY_BAND_COLUMNS / ROW_LANES];
  ey_exprs_t stores = {0};
  for (int half = 0; half < 2; half++)
    for (int i = 0; i < count; i += width) {
      for (int j = i; j < i + width; j++)
        sums[half][j] = ey_accumulator(graph, block->matmul.sum->dtype);
      int column = i / length * length * ROW_LANES + i % length;
      ey_add_stores(block, ey_index_offset(graph, row, (int64_t)half * FRAGMENT_COLUMNS),
                    ey_index_offset(graph, first_run, column / width), &sums[half][i], width,
                    &stores);
    }
  ey_preload(threads, stores.items, stores.count);
  for (int half = 0; half < 2; half++) {
    ey_value_t *values[EY_BAND_COLUMNS / ROW_LANES];
    for (int i = 0; i < count; i++)
      values[i] = ey_k_read(threads->kernel, band[i / 2 * 4 + half * 2 + i % 2]);
    for (int run = 2; run < length; run *= 2) double_runs(threads, values, count, run);
    for (int i = 0; i < count; i++) ey_lower_bind(threads->lowering, sums[half][i], values[i]);
  }
  ey_store_together(threads, stores.items, stores.count);
}

void ey_store_from_registers(const ey_block_t *block, ey_value_t **accumulators) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  ey_accumulator_map_t map = ey_map_accumulators(block);
  int columns = (int)ey_gcd(block->columns, EY_BAND_COLUMNS), size = columns / 2;
  int bands = map.count / size,
      spacing = block->thread_count / EY_WARPGROUP_THREADS * EY_WARPGROUP_ROWS;
  ey_index_t number = ey_lower_loop(threads->lowering, ey_int(graph, bands));
  ey_index_t across = ey_int(graph, block->columns / columns);
  store_band(block, take_band(block, accumulators, size, bands, number), columns,
             ey_index_step(graph, ey_index_div(graph, number, across), spacing, map.first.row),
             ey_index_scale(graph, ey_index_mod(graph, number, across), columns));
  ey_lower_end_loop(threads->lowering, number);
}
