// The loop of flash attention (flash.h) over its tiles of keys, and its two matmuls.
#include "compiler/schedule/gpu/attention/flash.h"

#include <math.h>

#include "compiler/ops/sizes.h"

// ---- Loading ----

static void load_if_any(const ey_flash_t *flash, ey_index_t iteration, bool with_values) {
  ey_threads_t *threads = flash->threads;
  ey_emit_if(threads, ey_within(threads->graph, iteration, flash->iterations));
  if (!flash->streams_k) ey_load_keys(flash, iteration);
  if (with_values) ey_load_values(flash, iteration);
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
  ey_index_t stage = ey_first_stage_at(flash, iteration, flash->lines);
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
  ey_load_lines(flash, flash->query_tile, &scores->lhs, flash->result.first_row, line, zero, 1);
  ey_load_lines(flash, flash->key_tile, &scores->rhs,
                ey_index_scale(graph, ey_key_tile_at(flash, iteration), flash->keys), line, zero,
                1);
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
                    (ey_index_t[]){zero, ey_first_stage_at(flash, iteration, 1)},
                    flash->accumulators, false);
}

// P as the words of an LHS, a line at a time.
static ey_fragment_t *chain(const ey_flash_t *flash, const ey_expr_t *probabilities) {
  ey_accumulator_map_t map = ey_map_accumulators(&flash->scores);
  ey_fragment_t *lines =
      EY_NEW_ARRAY(flash->threads->graph->arena, ey_fragment_t, ey_key_tile_lines(flash));
  for (int i = 0; i < ey_key_tile_lines(flash); i++)
    lines[i] = ey_chain_line(&flash->result.matmul, &map, probabilities, i * flash->line);
  return lines;
}

static void multiply_chained(const ey_flash_t *flash, const ey_fragment_t *lines,
                             ey_index_t iteration) {
  ey_index_t stage = ey_first_stage_at(flash, iteration, ey_key_tile_lines(flash));
  for (int i = 0; i < ey_key_tile_lines(flash); i++)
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
  ey_softmax_step_t step = ey_advance_softmax(flash, ey_key_tile_at(flash, iteration), products, 0);
  ey_rescale_result(flash, &step);
  if (flash->is_chained)
    multiply_chained(flash, chain(flash, step.probabilities), iteration);
  else
    multiply_stored(flash, step.probabilities, iteration);
  ey_await_multiplies(&flash->result, flash->accumulators, 0);
  ey_lower_end_loop(threads->lowering, iteration);
}

static ey_index_t position_of(const ey_flash_t *flash, ey_index_t iteration) {
  return ey_index_add(flash->threads->graph, flash->first_position, iteration);
}

// Starts O += P V, for the P and V of `iteration`.
static void start_result(const ey_flash_t *flash, const ey_fragment_t *probabilities,
                         ey_index_t iteration) {
  if (flash->has_producers)
    ey_await_full(flash->threads, &flash->value_ring, position_of(flash, iteration));
  multiply_chained(flash, probabilities, iteration);
}

static void await_result(const ey_flash_t *flash, ey_index_t iteration) {
  ey_await_multiplies(&flash->result, flash->accumulators, 0);
  if (flash->has_producers)
    ey_release_stage(flash->threads, &flash->value_ring, position_of(flash, iteration));
}

// Starts both matmuls of a step of the overlapped loop, and gives S.
static ey_value_t **start_step(const ey_flash_t *flash, ey_index_t iteration,
                               const ey_fragment_t *last) {
  ey_threads_t *threads = flash->threads;
  if (flash->has_producers)
    ey_await_full(threads, &flash->key_ring, position_of(flash, iteration));
  else
    await_tiles(flash, true);
  ey_value_t **products = start_scores(flash, iteration);
  if (last) start_result(flash, last, ey_index_offset(threads->graph, iteration, -1));
  if (flash->has_producers) return products;
  load_if_any(flash, ey_index_offset(threads->graph, iteration, 1), false);
  ey_load_values(flash, iteration);
  return products;
}

// One step of the overlapped loop. `last` is the tile before's P, in variables, or NULL at first.
// The step gives its own P in the same way.
static ey_fragment_t *overlap_step(const ey_flash_t *flash, ey_index_t iteration,
                                   ey_fragment_t *last) {
  ey_kernel_t *kernel = flash->threads->kernel;
  ey_value_t **products = start_step(flash, iteration, last);
  ey_softmax_step_t step = ey_advance_softmax(flash, ey_key_tile_at(flash, iteration), products,
                                              last ? ey_key_tile_lines(flash) : 0);
  if (flash->has_producers)
    ey_release_stage(flash->threads, &flash->key_ring, position_of(flash, iteration));
  if (last) await_result(flash, ey_index_offset(kernel->graph, iteration, -1));
  ey_rescale_result(flash, &step);
  ey_fragment_t *lines = chain(flash, step.probabilities);
  for (int i = 0; i < ey_key_tile_lines(flash); i++)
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
  if (flash->has_producers) await_tiles(flash, true);  // of the queries
  ey_emit_if(threads, ey_within(graph, zero, flash->iterations));
  if (!flash->has_producers) ey_load_keys(flash, zero);
  ey_fragment_t *probabilities = overlap_step(flash, zero, NULL);
  ey_index_t iteration = ey_lower_loop(threads->lowering, others);
  overlap_step(flash, ey_index_offset(graph, iteration, 1), probabilities);
  ey_lower_end_loop(threads->lowering, iteration);
  if (!flash->has_producers) await_tiles(flash, true);
  start_result(flash, probabilities, others);
  await_result(flash, others);
  ey_k_end(threads->kernel);
}

// Takes the workgroup's share of the tiles.
static void take_tiles(ey_flash_t *flash, ey_index_t first, ey_index_t count) {
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t each = ey_count_runs(graph, count, flash->splits);
  ey_index_t before = ey_index_mul(graph, flash->result.rank, each);
  flash->first_tile = ey_index_add(graph, first, before);
  flash->iterations = ey_index_min(graph, each, ey_index_sub(graph, count, before));
}

static void attend_to_tiles(ey_flash_t *flash) {
  (flash->overlaps ? attend_overlapped : attend_in_turn)(flash);
}

// ---- Ranges of keys ----

// A range is its first tile and its count of tiles. The producers find the consumers' ranges in
// shared memory, each after a barrier.
typedef struct {
  ey_value_t *bounds[2], *position;  // variables; the last is the range's place in the rings
  ey_node_t *memory;
} range_t;

static ey_index_t as_count(const ey_flash_t *flash, ey_expr_t value) {
  ey_graph_t *graph = flash->threads->graph;
  return ey_index_value(graph, value, ey_int(graph, 0), ey_count_key_tiles(flash));
}

static ey_expr_t read_variable(const ey_flash_t *flash, ey_value_t *variable) {
  return ey_stand_in(flash->threads, ey_k_read(flash->threads->kernel, variable));
}

static void assign_count(const ey_flash_t *flash, ey_value_t *variable, ey_expr_t count) {
  ey_threads_t *threads = flash->threads;
  ey_k_assign(threads->kernel, variable,
              ey_lower(threads->lowering, ey_cast(threads->graph, count, EY_I32)));
}

// Opens the loop over the rounds, each of which takes one range.
static ey_index_t begin_rounds(ey_flash_t *flash, range_t *range) {
  ey_kernel_t *kernel = flash->threads->kernel;
  range->position = ey_k_variable(kernel, ey_k_constant(kernel, EY_I32, 0));
  ey_index_t round =
      ey_lower_loop(flash->threads->lowering, ey_int(kernel->graph, 1 + flash->wraps));
  if (flash->wraps && flash->has_producers)
    flash->first_position = as_count(flash, read_variable(flash, range->position));
  return round;
}

static void end_rounds(const ey_flash_t *flash, const range_t *range, ey_index_t round) {
  ey_graph_t *graph = flash->threads->graph;
  if (flash->wraps && flash->has_producers)
    assign_count(flash, range->position,
                 ey_from_index(graph, position_of(flash, flash->iterations)));
  ey_lower_end_loop(flash->threads->lowering, round);
}

static ey_expr_t shared_bound(ey_graph_t *graph, const range_t *range, ey_index_t round, int bound,
                              ey_expr_t stored) {
  return ey_flat_access(graph, stored ? EY_EXPR_STORE : EY_EXPR_LOAD, range->memory,
                        ey_index_step(graph, round, 2, ey_int(graph, bound)), &stored,
                        stored != NULL);
}

static void send_range(const ey_flash_t *flash, const range_t *range, ey_index_t round) {
  ey_threads_t *threads = flash->threads;
  ey_if_first_thread(threads);
  ey_expr_t stores[2];
  for (int i = 0; i < 2; i++)
    stores[i] =
        shared_bound(threads->graph, range, round, i, read_variable(flash, range->bounds[i]));
  ey_store_together(threads, stores, 2);
  ey_k_end(threads->kernel);
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WITH_PRODUCERS);
}

static void supply_ranges(ey_threads_t *producers, ey_flash_t *flash, range_t *range) {
  ey_graph_t *graph = producers->graph;
  ey_index_t round = begin_rounds(flash, range);
  ey_emit_marker(producers, EY_K_BARRIER, EY_BARRIER_WITH_PRODUCERS);
  take_tiles(flash, as_count(flash, shared_bound(graph, range, round, 0, NULL)),
             as_count(flash, shared_bound(graph, range, round, 1, NULL)));
  ey_supply_keys_and_values(producers, flash);
  end_rounds(flash, range, round);
}

// A mask may hide with a finite score. A query that sees nothing then gets the mean of all values.
// So for such a mask the loop runs again, over the other tiles if they matter, and else over none.
static void attend_to_ranges(ey_flash_t *flash, range_t *range) {
  ey_threads_t *threads = flash->threads;
  ey_graph_t *graph = threads->graph;
  ey_value_t *ends[2];
  ey_find_key_range(&flash->nest, &flash->scores, ends);
  range->bounds[0] = ey_k_variable(threads->kernel, ends[0]);
  range->bounds[1] =
      ey_k_variable(threads->kernel, ey_k_binary(threads->kernel, EY_OP_sub, ends[1], ends[0]));
  ey_index_t round = begin_rounds(flash, range);
  if (flash->has_producers) send_range(flash, range, round);
  take_tiles(flash, as_count(flash, read_variable(flash, range->bounds[0])),
             as_count(flash, read_variable(flash, range->bounds[1])));
  attend_to_tiles(flash);
  if (flash->wraps) {
    ey_expr_t end = ey_from_index(graph, ey_index_add(graph, flash->first_tile, flash->iterations));
    ey_expr_t others =
        ey_from_index(graph, ey_index_sub(graph, ey_count_key_tiles(flash), flash->iterations));
    others = ey_select(graph, ey_hidden_keys_matter(flash), others, ey_integer(graph, EY_I64, 0));
    assign_count(flash, range->bounds[0], end);
    assign_count(flash, range->bounds[1], others);
  }
  end_rounds(flash, range, round);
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
                                  flash->stages * ey_key_tile_lines(flash));
  if (!flash->is_chained)
    flash->probability_tile = ey_new_tile(result, &result->lhs, flash->rows, EY_LINE_BYTES, 1);
}

// Emits the producers' scope, and opens the consumers'.
static void emit_producers(ey_flash_t *flash, range_t *range) {
  ey_threads_t *threads = flash->threads;
  bool has_loaders = ey_needs_loaders(flash);
  flash->key_ring = ey_new_ring(threads, flash->stages, EY_CONSUMER_THREADS, 1);
  flash->value_ring = ey_new_ring(threads, flash->stages, EY_CONSUMER_THREADS, 1);
  range->memory = ey_shared_tensor(threads, EY_I32, 4);
  ey_threads_t *producers = ey_begin_producers(threads, has_loaders);
  if (ey_skips_keys(&flash->nest, flash->keys))
    supply_ranges(producers, flash, range);
  else
    ey_supply_keys_and_values(producers, flash);
  ey_begin_consumers(threads, has_loaders);
}

static void attend(ey_flash_t *flash, range_t *range) {
  ey_index_t zero = ey_int(flash->threads->graph, 0);
  ey_start_rows(flash);
  if (!flash->streams_k)
    ey_load_lines(flash, flash->query_tile, &flash->scores.matmul.lhs, flash->result.first_row,
                  zero, zero, flash->lines);
  if (ey_skips_keys(&flash->nest, flash->keys))
    attend_to_ranges(flash, range);
  else
    attend_to_tiles(flash);
  ey_normalise_result(flash);
}

void ey_emit_flash(ey_flash_t *flash) {
  ey_threads_t *threads = flash->threads;
  range_t range = {0};
  take_blocks(flash);
  flash->first_position = ey_int(threads->graph, 0);
  flash->wraps =
      ey_skips_keys(&flash->nest, flash->keys) && isfinite(flash->nest.mask.hidden_score);
  take_tiles(flash, ey_int(threads->graph, 0), ey_count_key_tiles(flash));
  if (flash->has_producers) {
    emit_producers(flash, &range);
    attend(flash, &range);
    ey_store_from_registers(&flash->result, flash->accumulators);
    ey_k_end(threads->kernel);
    return;
  }
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  attend(flash, &range);
  await_tiles(flash, true);  // the queries are still on their way if there were no keys
  ey_store_block(&flash->result, flash->accumulators);
}
