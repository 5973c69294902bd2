// The loop of flash attention (flash.h) over its tiles of keys: their loads and their two matmuls.
#include "compiler/schedule/gpu/attention/flash.h"

#include <math.h>

#include "compiler/ops/sizes.h"

// ---- Loading ----

// Loads `count` stages, from `first_stage` on, with as many tiles of K.
static void load(const ey_flash_t *flash, ey_tile_t tile, const ey_operand_t *operand,
                 ey_index_t first_row, ey_index_t first_k_tile, ey_index_t first_stage, int count) {
  ey_graph_t *graph = flash->threads->graph;
  ey_tile_loader_t loader = ey_plan_tile_loader(flash->threads, tile, operand, first_row);
  for (int i = 0; i < count; i++)
    ey_load_tile(flash->threads, &loader, ey_index_offset(graph, first_k_tile, i),
                 ey_index_offset(graph, first_stage, i));
}

static ey_index_t count_tiles(const ey_flash_t *flash) {
  return ey_count_runs(flash->threads->graph, flash->nest.result.k_size, flash->keys);
}

// A tile of keys is this many lines of the second matmul's K.
static int depth_of(const ey_flash_t *flash) { return flash->keys / flash->line; }

static ey_index_t tile_of(const ey_flash_t *flash, ey_index_t iteration) {
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t tile = ey_index_add(graph, flash->first_tile, iteration), tiles = count_tiles(flash);
  if (flash->wraps) tile = ey_index_mod(graph, tile, ey_index_max(graph, tiles, ey_int(graph, 1)));
  return ey_name_index(flash->threads, tile, tiles);
}

// The first of the `count` stages of a tile that an iteration uses.
static ey_index_t stage_of(const ey_flash_t *flash, ey_index_t iteration, int count) {
  return ey_index_scale(flash->threads->graph,
                        ey_wrap_index(flash->threads, iteration, flash->stages), count);
}

static void load_keys(const ey_flash_t *flash, ey_index_t iteration) {
  ey_graph_t *graph = flash->threads->graph;
  load(flash, flash->key_tile, &flash->scores.matmul.rhs,
       ey_index_scale(graph, tile_of(flash, iteration), flash->keys), ey_int(graph, 0),
       stage_of(flash, iteration, flash->lines), flash->lines);
}

// A loader pads K to whole lines, and a deeper tile needs it padded further.
static void load_values(const ey_flash_t *flash, ey_index_t iteration) {
  ey_graph_t *graph = flash->threads->graph;
  ey_operand_t values = flash->result.matmul.rhs;
  int depth = depth_of(flash);
  if (depth > 1) {
    ey_index_t key = ey_axis(graph, ey_index_scale(graph, count_tiles(flash), flash->keys));
    values.value = ey_guarded(graph, ey_substitute_one(graph, values.value, values.k, key),
                              ey_within_in_runs(graph, key, ey_extent(values.k)));
    values.k = key;
  }
  load(flash, flash->value_tile, &values, flash->result.first_column,
       ey_index_scale(graph, tile_of(flash, iteration), depth), stage_of(flash, iteration, depth),
       depth);
}

static void load_if_any(const ey_flash_t *flash, ey_index_t iteration, bool with_values) {
  ey_threads_t *threads = flash->threads;
  ey_emit_if(threads, ey_within(threads->graph, iteration, flash->iterations));
  if (!flash->streams_k) load_keys(flash, iteration);
  if (with_values) load_values(flash, iteration);
  ey_k_end(threads->kernel);
}

static void await_tiles(const ey_flash_t *flash, bool were_copied) {
  ey_threads_t *threads = flash->threads;
  if (were_copied && threads->gpu->has_asynchronous_copies) {
    ey_emit_marker(threads, EY_K_COMMIT_COPIES, 0);
    ey_emit_marker(threads, EY_K_AWAIT_COPIES, 0);
  }
  if (ey_uses_wgmma(&flash->scores.matmul)) ey_emit_marker(threads, EY_K_WGMMA_FENCE, 0);
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
}

// ---- S = Q K^T ----

static void multiply_resident(const ey_flash_t *flash, ey_index_t iteration,
                              ey_value_t **products) {
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t stage = stage_of(flash, iteration, flash->lines);
  for (int i = 0; i < flash->lines; i++)
    ey_multiply_tiles(&flash->scores, (ey_tile_t[]){flash->query_tile, flash->key_tile},
                      (ey_index_t[]){ey_int(graph, i), ey_index_offset(graph, stage, i)}, products,
                      i == 0);
}

static void multiply_streamed(const ey_flash_t *flash, ey_index_t iteration,
                              ey_value_t **products) {
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  const ey_matmul_t *scores = &flash->scores.matmul;
  ey_index_t zero = ey_int(graph, 0);
  ey_index_t line =
      ey_lower_loop(threads->lowering, ey_count_runs(graph, scores->k_size, flash->line));
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
  load(flash, flash->query_tile, &scores->lhs, flash->result.first_row, line, zero, 1);
  load(flash, flash->key_tile, &scores->rhs,
       ey_index_scale(graph, tile_of(flash, iteration), flash->keys), line, zero, 1);
  await_tiles(flash, true);
  ey_multiply_tiles(&flash->scores, (ey_tile_t[]){flash->query_tile, flash->key_tile},
                    (ey_index_t[]){zero, zero}, products, false);
  ey_await_multiplies(&flash->scores, products, 0);
  ey_lower_end_loop(threads->lowering, line);
}

static ey_value_t **start_scores(const ey_flash_t *flash, ey_index_t iteration) {
  ey_value_t **products =
      ey_zeroed_accumulators(&flash->scores.matmul, ey_map_accumulators(&flash->scores).count);
  (flash->streams_k ? multiply_streamed : multiply_resident)(flash, iteration, products);
  return products;
}

// ---- O += P V ----

static void multiply_stored(const ey_flash_t *flash, const ey_expr_t *probabilities,
                            ey_index_t iteration) {
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t zero = ey_int(graph, 0);
  ey_accumulator_map_t map = ey_map_accumulators(&flash->scores);
  for (int i = 0; i < map.count; i += map.run) {
    ey_position_t position = map.positions[i];
    ey_index_t offset =
        ey_element_offset(threads, &flash->probability_tile, zero,
                          ey_index_offset(graph, map.first.row, position.row),
                          ey_index_offset(graph, map.first.column, position.column));
    ey_expr_t stores[4];
    for (int j = 0; j < map.run; j++)
      stores[j] = ey_flat_access(graph, EY_EXPR_STORE, flash->probability_tile.memory,
                                 ey_index_offset(graph, offset, j), &probabilities[i + j], 1);
    ey_store_together(threads, stores, map.run);
  }
  await_tiles(flash, false);
  ey_multiply_tiles(&flash->result, (ey_tile_t[]){flash->probability_tile, flash->value_tile},
                    (ey_index_t[]){zero, stage_of(flash, iteration, 1)}, flash->accumulators,
                    false);
}

// P as the words of an LHS, a line at a time.
static ey_fragment_t *chain(const ey_flash_t *flash, const ey_expr_t *probabilities) {
  ey_accumulator_map_t map = ey_map_accumulators(&flash->scores);
  ey_fragment_t *lines = EY_NEW_ARRAY(flash->threads->graph->arena, ey_fragment_t, depth_of(flash));
  for (int i = 0; i < depth_of(flash); i++)
    lines[i] = ey_chain_line(&flash->result.matmul, &map, probabilities, i * flash->line);
  return lines;
}

static void multiply_chained(const ey_flash_t *flash, const ey_fragment_t *lines,
                             ey_index_t iteration) {
  ey_index_t stage = stage_of(flash, iteration, depth_of(flash));
  for (int i = 0; i < depth_of(flash); i++)
    ey_multiply_chained(&flash->result, lines[i], &flash->value_tile,
                        ey_index_offset(flash->threads->graph, stage, i), flash->accumulators);
}

// ---- The loop over the keys ----

static void attend_in_turn(const ey_flash_t *flash) {
  ey_threads_t *threads = flash->threads;
  if (flash->stages > 1) load_if_any(flash, ey_int(threads->graph, 0), true);
  ey_index_t iteration = ey_lower_loop(threads->lowering, flash->iterations);
  if (flash->stages == 1) {
    ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
    load_if_any(flash, iteration, true);
  }
  await_tiles(flash, true);
  if (flash->stages > 1) load_if_any(flash, ey_index_offset(threads->graph, iteration, 1), true);
  ey_value_t **products = start_scores(flash, iteration);
  ey_softmax_step_t step = ey_advance_softmax(flash, tile_of(flash, iteration), products, 0);
  ey_rescale_result(flash, &step);
  if (flash->is_chained)
    multiply_chained(flash, chain(flash, step.probabilities), iteration);
  else
    multiply_stored(flash, step.probabilities, iteration);
  ey_await_multiplies(&flash->result, flash->accumulators, 0);
  ey_lower_end_loop(threads->lowering, iteration);
}

// One step of the overlapped loop. `last` is the tile before's P, in variables, or NULL at first.
// The step gives its own P in the same way.
static ey_fragment_t *overlap_step(const ey_flash_t *flash, ey_index_t iteration,
                                   ey_fragment_t *last) {
  ey_kernel_t *kernel = flash->threads->kernel;
  ey_graph_t *graph = kernel->graph;
  await_tiles(flash, true);
  ey_value_t **products = start_scores(flash, iteration);
  if (last) multiply_chained(flash, last, ey_index_offset(graph, iteration, -1));
  load_if_any(flash, ey_index_offset(graph, iteration, 1), false);
  load_values(flash, iteration);
  ey_softmax_step_t step =
      ey_advance_softmax(flash, tile_of(flash, iteration), products, last ? depth_of(flash) : 0);
  if (last) ey_await_multiplies(&flash->result, flash->accumulators, 0);
  ey_rescale_result(flash, &step);
  ey_fragment_t *lines = chain(flash, step.probabilities);
  for (int i = 0; i < depth_of(flash); i++)
    for (int j = 0; j < lines[i].count; j++) {
      if (last) ey_k_assign(kernel, last[i].words[j], lines[i].words[j]);
      lines[i].words[j] = last ? last[i].words[j] : ey_k_variable(kernel, lines[i].words[j]);
    }
  return lines;
}

// wgmma runs in the background, so the matrix units work on P V while the threads find the next P:
//
//   start S(i);  start O += P(i - 1) V(i - 1);  load K(i + 1) and V(i)
//   wait for S(i);  P(i) = softmax;  wait for O, and rescale it
static void attend_overlapped(const ey_flash_t *flash) {
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t zero = ey_int(graph, 0);
  ey_index_t others = ey_index_positive_part(graph, ey_index_offset(graph, flash->iterations, -1));
  ey_emit_if(threads, ey_within(graph, zero, flash->iterations));
  load_keys(flash, zero);
  ey_fragment_t *probabilities = overlap_step(flash, zero, NULL);
  ey_index_t iteration = ey_lower_loop(threads->lowering, others);
  overlap_step(flash, ey_index_offset(graph, iteration, 1), probabilities);
  ey_lower_end_loop(threads->lowering, iteration);
  await_tiles(flash, true);
  multiply_chained(flash, probabilities, others);
  ey_await_multiplies(&flash->result, flash->accumulators, 0);
  ey_k_end(threads->kernel);
}

// Takes the workgroup's share of the tiles.
static void attend_to_tiles(ey_flash_t *flash, ey_index_t first, ey_index_t count) {
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t each = ey_count_runs(graph, count, flash->splits);
  ey_index_t before = ey_index_mul(graph, flash->result.rank, each);
  flash->first_tile = ey_index_add(graph, first, before);
  flash->iterations = ey_index_min(graph, each, ey_index_sub(graph, count, before));
  (flash->overlaps ? attend_overlapped : attend_in_turn)(flash);
}

static ey_index_t read_count(const ey_flash_t *flash, ey_value_t *variable) {
  ey_threads_t *threads = flash->threads;
  return ey_index_value(threads->graph, ey_stand_in(threads, ey_k_read(threads->kernel, variable)),
                        ey_int(threads->graph, 0), count_tiles(flash));
}

static void assign_count(const ey_flash_t *flash, ey_value_t *variable, ey_expr_t count) {
  ey_threads_t *threads = flash->threads;
  ey_k_assign(threads->kernel, variable,
              ey_lower(threads->lowering, ey_cast(threads->graph, count, EY_I32)));
}

// A mask may hide with a finite score. A query that sees nothing then gets the mean of all values.
// So for such a mask the loop runs again, over the other tiles if they matter, and else over none.
static void attend_to_range(ey_flash_t *flash) {
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  ey_value_t *bounds[2];
  ey_find_key_range(&flash->nest, &flash->scores, bounds);
  ey_value_t *first = ey_k_variable(threads->kernel, bounds[0]);
  ey_value_t *count =
      ey_k_variable(threads->kernel, ey_k_binary(threads->kernel, EY_OP_sub, bounds[1], bounds[0]));
  flash->wraps = isfinite(flash->nest.mask.hidden_score);
  ey_index_t round = ey_lower_loop(threads->lowering, ey_int(graph, 1 + flash->wraps));
  attend_to_tiles(flash, read_count(flash, first), read_count(flash, count));
  if (flash->wraps) {
    ey_expr_t end = ey_from_index(graph, ey_index_add(graph, flash->first_tile, flash->iterations));
    ey_expr_t others =
        ey_from_index(graph, ey_index_sub(graph, count_tiles(flash), flash->iterations));
    others = ey_select(graph, ey_hidden_keys_matter(flash), others, ey_integer(graph, EY_I64, 0));
    assign_count(flash, first, end);
    assign_count(flash, count, others);
  }
  ey_lower_end_loop(threads->lowering, round);
}

// ---- The whole kernel ----

static void take_blocks(ey_flash_t *flash) {
  flash->result = ey_take_block(&flash->nest.result, flash->rows, flash->columns, true);
  if (ey_skips_keys(&flash->nest, flash->keys) && flash->splits == 1)
    ey_take_last_queries_first(&flash->nest, &flash->result);
  flash->result.keeps_rows_whole = true;
  flash->scores = flash->result;
  flash->scores.matmul = ey_matmul_of_batch(&flash->nest.scores, flash->result.batch);
  flash->scores.columns = flash->keys;
  const ey_matmul_t *scores = &flash->scores.matmul, *result = &flash->result.matmul;
  flash->query_tile = ey_new_tile(scores, &scores->lhs, flash->rows, EY_LINE_BYTES, flash->lines);
  flash->key_tile =
      ey_new_tile(scores, &scores->rhs, flash->keys, EY_LINE_BYTES, flash->stages * flash->lines);
  flash->value_tile = ey_new_tile(result, &result->rhs, flash->columns, EY_LINE_BYTES,
                                  flash->stages * depth_of(flash));
  if (!flash->is_chained)
    flash->probability_tile = ey_new_tile(result, &result->lhs, flash->rows, EY_LINE_BYTES, 1);
}

void ey_emit_flash(ey_flash_t *flash) {
  ey_index_t zero = ey_int(flash->threads->graph, 0);
  take_blocks(flash);
  ey_start_rows(flash);
  ey_emit_marker(flash->threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  if (!flash->streams_k)
    load(flash, flash->query_tile, &flash->scores.matmul.lhs, flash->result.first_row, zero, zero,
         flash->lines);
  if (ey_skips_keys(&flash->nest, flash->keys))
    attend_to_range(flash);
  else
    attend_to_tiles(flash, zero, count_tiles(flash));

  ey_normalise_result(flash);
  await_tiles(flash, true);  // the queries are still on their way if there were no keys
  ey_store_block(&flash->result, flash->accumulators);
}
