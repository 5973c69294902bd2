// Flash attention. A workgroup owns a block of queries, and keeps each one's maximum score m and
// sum of exponentials l so far:
//
//   for each tile of keys in the queries' range:                          flash.c
//     S = mask(Q K^T);  m' = max(m, rowmax S);  P = exp(S - m')           softmax.c
//     O = O exp(m - m') + P V;  l = l exp(m - m') + rowsum P
//   result = O / l
//
// Both matmuls are those of tiles.h, and S and O are their accumulators. P stays in registers if
// the unit allows, and otherwise passes through shared memory. A row stays within one subgroup, so
// its maximum and its sum need only shuffles.
//
// If whole queries and keys do not fit, Q K^T loops over the head a line at a time. Values that are
// too wide are split among workgroups, each of which computes the scores again. With too few blocks
// to fill the device, as in decoding, the workgroups of a cluster split the keys.
#pragma once

#include "compiler/schedule/gpu/attention/attention.h"
#include "compiler/schedule/gpu/matmul/producers.h"

#define EY_MAX_QUERIES 128

typedef struct {
  ey_attention_nest_t nest;
  ey_threads_t *threads;

  // ---- The plan ----
  int thread_count, rows, keys, columns;  // in a tile
  int line, lines;                        // elements in a line, and lines that a query fills
  bool streams_k;      // then the tiles hold one line of a query and of a key at a time
  int stages;          // for keys and values
  bool is_chained;     // P stays in registers
  bool overlaps;       // a tile's softmax runs during the last tile's P V
  int splits;          // workgroups that share the keys
  bool has_producers;  // which load the keys and values of such an overlapped loop

  // ---- The kernel ----
  // The tiles of keys that the loop takes. If it wraps, tile 0 follows the last.
  ey_index_t first_tile, iterations;
  bool wraps;
  ey_block_t scores, result;
  ey_tile_t query_tile, key_tile, probability_tile, value_tile;
  // With producers: where the loop's first tile lies in the rings.
  ey_ring_t key_ring, value_ring;
  ey_index_t first_position;
  ey_value_t **accumulators;
  // A score is `score` times `factor`, which is positive. That is applied within the exponential.
  ey_expr_t score, unmasked_score;
  double factor;
  // The rows that a thread has accumulators in, from its first, and each one's number among them.
  int row_count, row_offsets[EY_MAX_QUERIES], row_numbers[EY_MAX_QUERIES];
  ey_value_t *maxima[EY_MAX_QUERIES], *totals[EY_MAX_QUERIES];  // m, and the thread's part of l
} ey_flash_t;

// The kernel for a plan.
void ey_emit_flash(ey_flash_t *flash);

// ---- loads.c ----

static inline ey_index_t ey_count_key_tiles(const ey_flash_t *flash) {
  return ey_count_runs(flash->threads->graph, flash->nest.result.k_size, flash->keys);
}
// A tile of keys is this many lines of the second matmul's K.
static inline int ey_key_tile_lines(const ey_flash_t *flash) { return flash->keys / flash->line; }
// Which tile of keys an iteration takes, and the first of the `count` stages that then hold it.
ey_index_t ey_key_tile_at(const ey_flash_t *flash, ey_index_t iteration);
ey_index_t ey_first_stage_at(const ey_flash_t *flash, ey_index_t iteration, int count);
// Loads `count` stages, from `first_stage` on, with as many tiles of K.
void ey_load_lines(const ey_flash_t *flash, ey_tile_t tile, const ey_operand_t *operand,
                   ey_index_t first_row, ey_index_t first_k_tile, ey_index_t first_stage,
                   int count);
void ey_load_keys(const ey_flash_t *flash, ey_index_t iteration);
void ey_load_values(const ey_flash_t *flash, ey_index_t iteration);
// Whether TMA cannot load both.
bool ey_needs_loaders(const ey_flash_t *flash);
// The producers' loop over the tiles.
void ey_supply_keys_and_values(ey_threads_t *producers, ey_flash_t *flash);

// ---- softmax.c ----

// What the softmax makes of one tile of scores.
typedef struct {
  ey_expr_t *probabilities;          // one for each of the thread's scores
  ey_expr_t decays[EY_MAX_QUERIES];  // exp(m - m') for each of its rows
} ey_softmax_step_t;

// Declares O, m and l.
void ey_start_rows(ey_flash_t *flash);
// Updates m and l from S, which may still be running, as may `unfinished` later multiplications.
ey_softmax_step_t ey_advance_softmax(const ey_flash_t *flash, ey_index_t tile,
                                     ey_value_t **products, int unfinished);
void ey_rescale_result(const ey_flash_t *flash, const ey_softmax_step_t *step);
// Whether some query has seen no score that outweighs a hidden one. All threads get the answer.
ey_expr_t ey_hidden_keys_matter(const ey_flash_t *flash);
// Divides O by l. Where a cluster splits the keys, its results then only need adding up.
void ey_normalise_result(const ey_flash_t *flash);
