// Loads a tile with all the threads of the workgroup. Each takes the same few chunks of every
// tile, and neighbouring threads take neighbouring chunks of a line:
//
//   for line = thread / threads_per_line; line < rows; line += threads / threads_per_line:
//     tile[line][the thread's chunks] = operand(first_row + line, those chunks' k)
//
// An operand that is only a load, padded or not, is copied asynchronously if the device can.
// Any other is evaluated in registers, which is where weights are dequantised.
#include "compiler/schedule/gpu/matmul/tiles.h"

// The values of `count` chunks, from `chunk` on, of the line number `line` + `offset`.
static void read_chunks(ey_threads_t *threads, const ey_tile_loader_t *loader,
                        const ey_operand_t *operand, ey_index_t first_row, ey_index_t line,
                        int offset, ey_index_t chunk, int count, ey_expr_t *values) {
  ey_graph_t *graph = threads->graph;
  int size = loader->tile.chunk, in_band = offset % EY_TRANSPOSED_ROWS;
  ey_index_t rows = ey_extent(operand->row);
  ey_index_t first_k = ey_index_scale(graph, loader->k_tile, loader->tile.k);
  if (!loader->tile.is_transposed) {
    ey_index_t row = ey_index_add(graph, first_row, ey_index_offset(graph, line, offset));
    ey_operand_run(graph, operand, ey_clamp_index(threads, row, rows),
                   ey_index_step(graph, chunk, size, first_k), count * size, values);
    return;
  }
  ey_index_t divisor = ey_int(graph, size);
  ey_index_t band =
      ey_index_div(graph, ey_index_offset(graph, first_row, offset - in_band), divisor);
  chunk =
      ey_clamp_index(threads, ey_index_add(graph, band, chunk), ey_index_div(graph, rows, divisor));
  ey_operand_column(graph, operand, ey_index_scale(graph, chunk, size),
                    ey_index_add(graph, first_k, ey_index_offset(graph, line, in_band)), size,
                    values);
}

static void add_chunk(ey_threads_t *threads, ey_tile_loader_t *loader, const ey_expr_t *values,
                      ey_index_t line, ey_index_t chunk) {
  ey_graph_t *graph = threads->graph;
  for (int i = 0; i < loader->tile.chunk; i++) EY_PUSH(graph->arena, loader->values, values[i]);
  EY_PUSH(graph->arena, loader->offsets,
          ey_chunk_offset(threads, &loader->tile, ey_int(graph, 0), line, chunk));
  loader->is_copied &= ey_is_run(graph, values, loader->tile.chunk);
}

ey_tile_loader_t ey_plan_tile_loader(ey_threads_t *threads, ey_tile_t tile,
                                     const ey_operand_t *operand, ey_index_t first_row) {
  ey_graph_t *graph = threads->graph;
  ey_index_t k_tiles = ey_count_runs(graph, ey_extent(operand->k), tile.k);
  // A first fetch is made even if K is empty, and then finds every guard false.
  ey_tile_loader_t loader = {tile, ey_axis(graph, ey_index_max(graph, k_tiles, ey_int(graph, 1))),
                             .is_copied = threads->gpu->has_asynchronous_copies};
  // One 16-byte load of quantised weights fills several chunks, so a thread takes all of those.
  int in_line = tile.k / tile.chunk, thread_count = ey_thread_count(threads);
  int count = EY_MIN(EY_WIDEST_ACCESS_BITS / operand->stored_bits / tile.chunk,
                     tile.rows * in_line / thread_count);
  int across = in_line / count, down = thread_count / across;
  ey_index_t chunk = ey_index_scale(graph, ey_thread_digit(threads, 1, across), count);
  ey_index_t line = ey_thread_digit(threads, across, down);
  for (int offset = 0; offset < tile.rows; offset += down) {
    ey_expr_t values[EY_WIDEST_ACCESS_BITS / 4] = {0};
    read_chunks(threads, &loader, operand, first_row, line, offset, chunk, count, values);
    for (int i = 0; i < count; i++)
      add_chunk(threads, &loader, values + (ptrdiff_t)i * tile.chunk,
                ey_index_offset(graph, line, offset), ey_index_offset(graph, chunk, i));
  }
  return loader;
}

static void copy_chunk(ey_threads_t *threads, ey_expr_t source, ey_expr_t target) {
  ey_value_t model = ey_lower_access(threads->lowering, source),
             to = ey_lower_access(threads->lowering, target);
  model.kind = EY_K_COPY;
  model.operands[3] = to.operands[0];
  model.operands[4] = to.operands[1];
  ey_k_emit(threads->kernel, model);
}

static void store_chunk(ey_threads_t *threads, ey_expr_t target, const ey_expr_t *values,
                        int size) {
  ey_graph_t *graph = threads->graph;
  if (target->dtype != EY_F64) {
    ey_value_t *words[4];
    ey_widen_levels(threads, values, size);
    ey_operand_words(threads, values, size, words);
    ey_store_words(threads, target, words, 4);
    return;
  }
  ey_expr_t stores[2];
  for (int i = 0; i < 2; i++)
    stores[i] = ey_flat_access(graph, EY_EXPR_STORE, target->node,
                               ey_index_offset(graph, target->indices[0], i), &values[i], 1);
  ey_store_together(threads, stores, 2);
}

void ey_write_chunks(ey_threads_t *threads, ey_node_t *memory, const ey_index_t *offsets,
                     const ey_expr_t *values, int count) {
  ey_graph_t *graph = threads->graph;
  int size = EY_WIDEST_ACCESS_BITS / ey_dtype_bits(memory->dtype);
  bool is_copied = threads->gpu->has_asynchronous_copies;
  for (int i = 0; i < count; i++)
    is_copied &= ey_is_run(graph, values + (ptrdiff_t)i * size, size) &&
                 !ey_lower_lookup(threads->lowering, values[(ptrdiff_t)i * size]);
  if (!is_copied) ey_preload(threads, values, count * size);
  for (int i = 0; i < count; i++, values += size) {
    ey_expr_t target = ey_flat_access(graph, EY_EXPR_LOAD, memory, offsets[i], NULL, 0);
    if (is_copied)
      copy_chunk(threads, values[0], target);
    else
      store_chunk(threads, target, values, size);
  }
}

void ey_load_tile(ey_threads_t *threads, const ey_tile_loader_t *loader, ey_index_t k_tile,
                  ey_index_t stage) {
  ey_graph_t *graph = threads->graph;
  ey_index_t start = ey_line_offset(graph, &loader->tile, stage, ey_int(graph, 0));
  ey_index_t *offsets = EY_NEW_ARRAY(graph->arena, ey_index_t, loader->offsets.count);
  for (int i = 0; i < loader->offsets.count; i++)
    offsets[i] = ey_index_add(graph, start, loader->offsets.items[i]);
  ey_expr_t *values = ey_exprs_at(graph, loader->values, loader->k_tile, k_tile);
  ey_finish_fetch(threads, &loader->fetch, k_tile);
  ey_write_chunks(threads, loader->tile.memory, offsets, values, loader->offsets.count);
}
