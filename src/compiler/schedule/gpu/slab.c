#include "compiler/schedule/gpu/slab.h"

#include "compiler/schedule/gpu/fillers.h"

#define CHUNK 8

// The padding sets the chunks that neighbouring threads write in different banks.
static int64_t plane_chunks(int rows, int run) {
  return (int64_t)rows * EY_BLOCK_ACCESSES + EY_LINE_CHUNKS / (run / CHUNK);
}

int64_t ey_slab_bytes(int rows, int trips, int run) {
  return plane_chunks(rows, run) * 2 * trips * run * 2;
}

ey_slab_t ey_new_slab(const ey_block_t *block, int trips, int run) {
  return (ey_slab_t){block, trips, run,
                     ey_shared_tensor(block->matmul.threads, block->matmul.data.value->dtype,
                                      ey_slab_bytes(block->rows, trips, run) / 2)};
}

static ey_index_t chunk_at(const ey_slab_t *slab, ey_index_t lap, ey_index_t trip, ey_index_t row,
                           ey_index_t access, ey_index_t chunk) {
  ey_graph_t *graph = slab->block->matmul.threads->graph;
  trip = ey_index_step(graph, ey_index_mod(graph, lap, ey_int(graph, 2)), slab->trips, trip);
  ey_index_t plane = ey_index_step(graph, trip, slab->run / CHUNK, chunk);
  ey_index_t place = ey_index_step(graph, row, EY_BLOCK_ACCESSES, access);
  return ey_index_scale(
      graph, ey_index_step(graph, plane, plane_chunks(slab->block->rows, slab->run), place), CHUNK);
}

void ey_fill_slab(const ey_slab_t *slab, ey_index_t lap) {
  const ey_block_t *block = slab->block;
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  const ey_factor_t *data = &block->matmul.data;
  int64_t sizes[] = {block->rows, slab->trips, EY_BLOCK_ACCESSES, slab->run / CHUNK};
  int64_t in_row = sizes[1] * sizes[2] * sizes[3];
  int across = (int)EY_MIN(in_row, threads->kernel->threads),
      down = threads->kernel->threads / across;
  int count = (int)(in_row * block->rows / threads->kernel->threads);
  ey_index_t *offsets = EY_NEW_ARRAY(graph->arena, ey_index_t, count);
  ey_expr_t *values = EY_NEW_ARRAY(graph->arena, ey_expr_t, count * CHUNK);
  ey_index_t first_row = ey_thread_digit(threads, across, down),
             first_chunk = ey_thread_digit(threads, 1, across);
  for (int i = 0, turns = (int)(in_row / across); i < count; i++) {
    ey_index_t row = ey_index_offset(graph, first_row, (int64_t)(i / turns) * down);
    ey_index_t chunk = ey_index_offset(graph, first_chunk, (int64_t)(i % turns) * across);
    ey_indices_t at = ey_unravel(graph, chunk, ey_static_shape(graph, sizes + 1, 3));
    offsets[i] = chunk_at(slab, lap, at.at[0], row, at.at[1], at.at[2]);
    ey_factor_run(
        graph, data,
        ey_clamp_index(threads, ey_index_add(graph, block->first_row, row), ey_extent(data->row)),
        ey_index_scale(graph, ey_index_step(graph, lap, in_row, chunk), CHUNK), CHUNK,
        values + (ptrdiff_t)i * CHUNK);
  }
  ey_fill_chunks(threads, slab->memory, offsets, values, count);
  ey_emit_marker(threads, EY_K_COMMIT_COPIES, 0);
}

void ey_slab_run(const ey_slab_t *slab, ey_index_t lap, ey_index_t trip, ey_index_t row,
                 ey_index_t access, ey_expr_t *out) {
  ey_graph_t *graph = slab->block->matmul.threads->graph;
  for (int i = 0; i < slab->run; i++) {
    ey_index_t chunk = chunk_at(slab, lap, trip, row, access, ey_int(graph, i / CHUNK));
    out[i] = ey_flat_access(graph, EY_EXPR_LOAD, slab->memory,
                            ey_index_offset(graph, chunk, i % CHUNK), NULL, 0);
  }
}
