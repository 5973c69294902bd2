// The range of tiles of keys that a workgroup's queries may see, which its threads find together:
//
//   for each query and each tile, spread over the threads:
//     if the query may see the tile: first = min(first, tile); end = max(end, tile + 1)
//   combine the threads' ranges
#include "compiler/ops/sizes.h"
#include "compiler/schedule/gpu/attention/attention.h"

// With fewer tiles than this, finding the range costs more than it saves.
#define MIN_TILES 4
// The batch's items take turns in groups of up to this many, whose keys stay in the L2 cache.
#define MAX_GROUP 8

bool ey_skips_keys(const ey_attention_nest_t *nest, int keys) {
  return nest->mask.may_see->kind != EY_EXPR_CONSTANT &&
         nest->result.k_size->high >= (int64_t)MIN_TILES * keys;
}

void ey_take_last_queries_first(const ey_attention_nest_t *nest, ey_block_t *block) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t batches = ey_extent(nest->result.batch);
  ey_index_t blocks = ey_count_runs(graph, ey_extent(nest->result.lhs.row), block->rows);
  int size = MAX_GROUP;
  while (!ey_is_multiple(graph, batches, size)) size /= 2;
  ey_index_t group = ey_int(graph, size), member = ey_index_mod(graph, block->batch, group);
  ey_index_t order =
      ey_index_add(graph, ey_index_mul(graph, member, blocks),
                   ey_index_div(graph, block->first_row, ey_int(graph, block->rows)));
  ey_index_t number =
      ey_index_sub(graph, ey_index_offset(graph, blocks, -1), ey_index_div(graph, order, group));
  ey_index_t batch = ey_index_add(graph, ey_index_sub(graph, block->batch, member),
                                  ey_index_mod(graph, order, group));
  block->first_row = ey_index_scale(graph, ey_clamp_index(threads, number, blocks), block->rows);
  block->batch = ey_clamp_index(threads, batch, batches);
  block->matmul = ey_matmul_of_batch(&nest->result, block->batch);
}

ey_expr_t ey_test_tile(const ey_attention_nest_t *nest, const ey_block_t *block, ey_expr_t test,
                       ey_index_t row, ey_index_t tile) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t first = ey_index_scale(graph, tile, block->columns), keys = nest->result.k_size;
  ey_indices_t axes = {
      4, {nest->scores.batch, nest->scores.lhs.row, nest->mask.first_key, nest->mask.last_key}};
  ey_indices_t values = {4, {block->batch, row, ey_clamp_index(threads, first, keys)}};
  values.at[3] = ey_clamp_index(threads, ey_index_offset(graph, first, block->columns - 1), keys);
  return ey_substitute(graph, test, axes, values);
}

void ey_find_key_range(const ey_attention_nest_t *nest, const ey_block_t *block,
                       ey_value_t *bounds[2]) {
  static const ey_op_t ops[] = {EY_OP_min, EY_OP_max};
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  ey_kernel_t *kernel = threads->kernel;
  ey_index_t tiles = ey_count_runs(graph, nest->result.k_size, block->columns);
  // A workgroup that splits the keys may have few rows, and its threads then take more tiles.
  ey_index_t queries = ey_extent(nest->scores.lhs.row), rows = ey_int(graph, block->rows);
  if (block->splits > 1) rows = ey_index_clamp(graph, queries, ey_int(graph, 1), rows);
  ey_index_t parts = ey_index_div(graph, ey_int(graph, kernel->threads), rows);
  ey_index_t row =
      ey_index_add(graph, block->first_row, ey_index_mod(graph, threads->thread, rows));
  row = ey_clamp_index(threads, row, queries);
  bounds[0] =
      ey_k_variable(kernel, ey_k_cast(kernel, ey_lower_index(threads->lowering, tiles), EY_I32));
  bounds[1] = ey_k_variable(kernel, ey_k_constant(kernel, EY_I32, 0));
  ey_index_t round = ey_lower_loop(threads->lowering, ey_index_ceil_div(graph, tiles, parts));
  ey_index_t tile = ey_index_add(graph, ey_index_mul(graph, round, parts),
                                 ey_index_div(graph, threads->thread, rows));
  tile = ey_clamp_index(threads, tile, tiles);
  ey_emit_if(threads, ey_test_tile(nest, block, nest->mask.may_see, row, tile));
  for (int i = 0; i < 2; i++) {
    ey_value_t *bound = ey_lower_index(threads->lowering, ey_index_offset(graph, tile, i));
    bound = ey_k_cast(kernel, bound, EY_I32);
    ey_k_assign(kernel, bounds[i],
                ey_k_binary(kernel, ops[i], ey_k_read(kernel, bounds[i]), bound));
  }
  ey_k_end(kernel);
  ey_lower_end_loop(threads->lowering, round);
  for (int i = 0; i < 2; i++) {
    bounds[i] = ey_k_read(kernel, bounds[i]);
    ey_combine_threads(threads, ops[i], &bounds[i], 1, 1, kernel->threads);
  }
}
