// Warp specialisation, for Hopper. One warpgroup, the producers, only loads tiles. The others, the
// consumers, only compute. They meet at a ring of stages, each of which has two mbarriers:
//
//   producers, at each position:          consumers, at each position:
//     wait until the stage is empty         wait until the stage is full
//     start to load its tiles               multiply
//     arrive at `full` when they are in     arrive at `empty`
//
// No barrier holds the whole workgroup, so one warpgroup can multiply while another does an
// epilogue or a softmax. A position counts the uses of a ring, modulo twice its stages.
#pragma once

#include "compiler/schedule/gpu/matmul/tiles.h"

#define EY_CONSUMER_THREADS (2 * EY_WARPGROUP_THREADS)
// Enough shared memory for the mbarriers of a kernel's rings and turns.
#define EY_MBARRIER_BYTES 256

// ---- Roles ----

// Stands for ey_set_thread_count.
void ey_add_producers(ey_threads_t *threads);
// Opens the producers' scope, once all the mbarriers are made, and gives their threads. They keep
// few registers, unless they have tile loaders.
ey_threads_t *ey_begin_producers(ey_threads_t *threads, bool has_loaders);
// Opens a scope for the producers that load. If TMA does all the work, that is a single thread.
void ey_if_loading(ey_threads_t *producers, bool has_loaders);
// Closes the producers' scope, and opens the consumers' scope, which ey_k_end closes.
void ey_begin_consumers(ey_threads_t *threads, bool has_loaders);

// ---- Rings ----

typedef struct {
  int stages;
  int receivers;  // 2 if some tiles are multicast, so that both workgroups must empty a stage
  ey_node_t *full, *empty;
  ey_value_t *full_initialiser;  // which learns its count of arrivals when a stage is committed
  // What has been supplied since the last commit.
  int tma_copies;
  bool has_copies, has_stores;
} ey_ring_t;

// `reader_count` consumer threads read each stage.
ey_ring_t ey_new_ring(ey_threads_t *threads, int stages, int reader_count, int receivers);
ey_index_t ey_stage_at(ey_threads_t *threads, const ey_ring_t *ring, ey_index_t position);

void ey_await_empty(ey_threads_t *producers, const ey_ring_t *ring, ey_index_t position);
// Loads one of the position's tiles into stage number `slot` of the source's memory.
void ey_supply_tile(ey_threads_t *producers, ey_ring_t *ring, ey_index_t position,
                    const ey_tile_source_t *source, ey_index_t k_tile, ey_index_t slot);
// Every position must have been supplied in the same way.
void ey_commit_stage(ey_threads_t *producers, ey_ring_t *ring, ey_index_t position);
// Waits until the positions before `end` are used up. Nothing then still reaches the workgroup.
void ey_drain_ring(ey_threads_t *producers, const ey_ring_t *ring, ey_index_t end);

void ey_await_full(ey_threads_t *threads, const ey_ring_t *ring, ey_index_t position);
// The thread's multiplications that read the stage must have ended.
void ey_release_stage(ey_threads_t *threads, const ey_ring_t *ring, ey_index_t position);

// ---- Turns, which the two warpgroups of consumers take at the matrix units ----

ey_node_t *ey_new_turns(ey_threads_t *threads);
// `number` counts the warpgroup's own turns.
void ey_await_turn(ey_threads_t *threads, ey_node_t *turns, ey_index_t number);
void ey_pass_turn(ey_threads_t *threads, ey_node_t *turns);
