// Brings the tiles of flash attention (flash.h) into shared memory. Either all the threads load
// them, between barriers, or producers do, through one ring for the keys and one for the values.
#include "compiler/schedule/gpu/attention/flash.h"

ey_index_t ey_key_tile_at(const ey_flash_t *flash, ey_index_t iteration) {
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t tile = ey_index_add(graph, flash->first_tile, iteration);
  ey_index_t tiles = ey_count_key_tiles(flash);
  if (flash->wraps) tile = ey_index_mod(graph, tile, ey_index_max(graph, tiles, ey_int(graph, 1)));
  return ey_name_index(flash->threads, tile, tiles);
}

ey_index_t ey_first_stage_at(const ey_flash_t *flash, ey_index_t iteration, int count) {
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t position = ey_index_add(graph, flash->first_position, iteration);
  return ey_index_scale(graph, ey_wrap_index(flash->threads, position, flash->stages), count);
}

// What one iteration needs of an operand: `count` tiles of its K, in as many stages.
typedef struct {
  ey_tile_t tile;
  ey_operand_t operand;
  ey_index_t first_row, first_k_tile, first_stage;
  int count;
} lines_t;

static lines_t keys_at(const ey_flash_t *flash, ey_index_t iteration) {
  ey_graph_t *graph = flash->threads->graph;
  ey_index_t first_key = ey_index_scale(graph, ey_key_tile_at(flash, iteration), flash->keys);
  return (lines_t){flash->key_tile,
                   flash->scores.matmul.rhs,
                   first_key,
                   ey_int(graph, 0),
                   ey_first_stage_at(flash, iteration, flash->lines),
                   flash->lines};
}

// A loader pads K to whole lines, and a deeper tile needs it padded further. TMA pads by itself.
static ey_operand_t padded_values(const ey_flash_t *flash) {
  ey_graph_t *graph = flash->threads->graph;
  ey_operand_t values = flash->result.matmul.rhs;
  if (ey_key_tile_lines(flash) == 1 ||
      (flash->has_producers && ey_can_use_tma(flash->threads, flash->value_tile, &values)))
    return values;
  ey_index_t key = ey_axis(graph, ey_index_scale(graph, ey_count_key_tiles(flash), flash->keys));
  values.value = ey_guarded(graph, ey_substitute_one(graph, values.value, values.k, key),
                            ey_within_in_runs(graph, key, ey_extent(values.k)));
  values.k = key;
  return values;
}

static lines_t values_at(const ey_flash_t *flash, ey_index_t iteration) {
  int count = ey_key_tile_lines(flash);
  ey_index_t first = ey_index_scale(flash->threads->graph, ey_key_tile_at(flash, iteration), count);
  return (lines_t){flash->value_tile,
                   padded_values(flash),
                   flash->result.first_column,
                   first,
                   ey_first_stage_at(flash, iteration, count),
                   count};
}

// ---- With all the threads ----

void ey_load_lines(const ey_flash_t *flash, ey_tile_t tile, const ey_operand_t *operand,
                   ey_index_t first_row, ey_index_t first_k_tile, ey_index_t first_stage,
                   int count) {
  ey_graph_t *graph = flash->threads->graph;
  ey_tile_loader_t loader = ey_plan_tile_loader(flash->threads, tile, operand, first_row);
  for (int i = 0; i < count; i++)
    ey_load_tile(flash->threads, &loader, ey_index_offset(graph, first_k_tile, i),
                 ey_index_offset(graph, first_stage, i));
}

static void load(const ey_flash_t *flash, lines_t lines) {
  ey_load_lines(flash, lines.tile, &lines.operand, lines.first_row, lines.first_k_tile,
                lines.first_stage, lines.count);
}

void ey_load_keys(const ey_flash_t *flash, ey_index_t iteration) {
  load(flash, keys_at(flash, iteration));
}

void ey_load_values(const ey_flash_t *flash, ey_index_t iteration) {
  load(flash, values_at(flash, iteration));
}

// ---- With producers ----

bool ey_needs_loaders(const ey_flash_t *flash) {
  return !ey_can_use_tma(flash->threads, flash->key_tile, &flash->scores.matmul.rhs) ||
         !ey_can_use_tma(flash->threads, flash->value_tile, &flash->result.matmul.rhs);
}

static void supply(ey_threads_t *producers, ey_ring_t *ring, ey_index_t position, lines_t lines) {
  ey_graph_t *graph = producers->graph;
  ey_tile_source_t source =
      ey_plan_tile_source(producers, lines.tile, &lines.operand, lines.first_row);
  ey_await_empty(producers, ring, position);
  for (int i = 0; i < lines.count; i++)
    ey_supply_tile(producers, ring, position, &source,
                   ey_index_offset(graph, lines.first_k_tile, i),
                   ey_index_offset(graph, lines.first_stage, i));
  ey_commit_stage(producers, ring, position);
}

void ey_supply_keys_and_values(ey_threads_t *producers, ey_flash_t *flash) {
  ey_graph_t *graph = producers->graph;
  ey_if_loading(producers, ey_needs_loaders(flash));
  ey_index_t iteration = ey_lower_loop(producers->lowering, flash->iterations);
  ey_index_t position = ey_index_add(graph, flash->first_position, iteration);
  supply(producers, &flash->key_ring, position, keys_at(flash, iteration));
  supply(producers, &flash->value_ring, position, values_at(flash, iteration));
  ey_lower_end_loop(producers->lowering, iteration);
  ey_drain_ring(producers, &flash->value_ring,
                ey_index_add(graph, flash->first_position, flash->iterations));
  ey_k_end(producers->kernel);
}
