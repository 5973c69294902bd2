// The tiled matmul for large work on Hopper. Each compute unit has one workgroup, which stays for
// many blocks, and whose producers (producers.h) run ahead from one block into the next:
//
//   producers                              consumers
//   for each of the workgroup's blocks:    for each of the workgroup's blocks:
//     for each tile of K:                    for each tile of K:
//       load it into the ring                  accumulators += LHS tile x RHS tile
//                                            store the results, straight from the registers
//
// Both warpgroups of consumers share a large block. Smaller blocks they take in turn, so that one's
// epilogue runs while the other multiplies.
#include "compiler/schedule/gpu/matmul/producers.h"

// Multicast ties two workgroups together, which pays only in a loop this long.
#define MIN_MULTICAST_K_TILES 16

typedef struct {
  const ey_matmul_t *matmul;
  ey_tile_shape_t shape;
  bool rows_go_first;
  ey_tile_t tiles[2];
  ey_ring_t ring;
  ey_node_t *turns;  // NULL if the warpgroups share their blocks
  ey_index_t k_tiles;
  // In round r the workgroup takes block number first + r * step.
  ey_index_t blocks, first, step, rounds;
} persistent_t;

// The same index, whose range kernel IR can now see, and so keep to 32 bits.
static ey_index_t at_most(ey_threads_t *threads, ey_index_t index, int64_t most) {
  ey_graph_t *graph = threads->graph;
  ey_expr_t value = ey_stand_in(threads, ey_lower_index(threads->lowering, index));
  ey_index_t clamped = ey_index_value(graph, value, ey_int(graph, 0), ey_int(graph, most));
  return ey_name_index(threads, clamped, ey_int(graph, most + 1));
}

static void count_rounds(persistent_t *persistent) {
  ey_threads_t *threads = persistent->matmul->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t blocks = persistent->blocks =
      ey_count_blocks(persistent->matmul, persistent->shape.rows, persistent->shape.columns);
  ey_index_t started = ey_axis(graph, ey_index_offset(graph, blocks, 1));
  ey_lower_bind(threads->lowering, started,
                ey_k_emit(threads->kernel, (ey_value_t){EY_K_STARTED_WORKGROUPS, .dtype = EY_I64}));
  persistent->first = ey_lower_workgroup(threads->lowering, blocks);
  persistent->step = ey_index_max(graph, started, ey_int(graph, 1));
  ey_index_t left = ey_index_sub(graph, blocks, persistent->first);
  persistent->rounds = at_most(threads, ey_index_ceil_div(graph, left, persistent->step),
                               EY_MIN(blocks->high, INT32_MAX));
}

static ey_block_t block_of_round(const persistent_t *persistent, ey_index_t round) {
  ey_threads_t *threads = persistent->matmul->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t number =
      ey_index_add(graph, persistent->first, ey_index_mul(graph, round, persistent->step));
  ey_block_t block =
      ey_block_at(persistent->matmul, persistent->shape.rows, persistent->shape.columns,
                  persistent->rows_go_first, ey_clamp_index(threads, number, persistent->blocks));
  block.thread_count = persistent->shape.threads;
  return block;
}

// The place in the ring of a round's first tile.
static ey_index_t first_position(const persistent_t *persistent, ey_index_t round) {
  ey_threads_t *threads = persistent->matmul->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t tiles = ey_index_mul(graph, round, persistent->k_tiles);
  int64_t period = 2 * (int64_t)persistent->ring.stages;
  return at_most(threads, ey_index_mod(graph, tiles, ey_int(graph, period)), period - 1);
}

// ---- Producers ----

static bool has_loaders(const persistent_t *persistent) {
  const ey_matmul_t *matmul = persistent->matmul;
  return !ey_can_use_tma(matmul->threads, persistent->tiles[0], &matmul->lhs) ||
         !ey_can_use_tma(matmul->threads, persistent->tiles[1], &matmul->rhs);
}

// Neighbouring blocks need the same tiles of one operand. If they pair up, two workgroups form a
// cluster, which fetches those once.
static int count_receivers(const persistent_t *persistent) {
  const ey_matmul_t *matmul = persistent->matmul;
  ey_graph_t *graph = matmul->threads->graph;
  int varying = !persistent->rows_go_first;
  ey_index_t neighbours =
      ey_count_runs(graph, ey_extent(varying ? matmul->rhs.row : matmul->lhs.row),
                    persistent->tiles[varying].rows);
  bool pays = !has_loaders(persistent) &&
              ey_estimate(persistent->k_tiles) >= MIN_MULTICAST_K_TILES &&
              persistent->tiles[!varying].rows % (2 * EY_TRANSPOSED_ROWS) == 0;
  return pays && ey_is_multiple(graph, neighbours, 2) ? 2 : 1;
}

static void produce_block(ey_threads_t *producers, persistent_t *persistent, ey_index_t round) {
  ey_graph_t *graph = producers->graph;
  ey_ring_t *ring = &persistent->ring;
  ey_block_t block = block_of_round(persistent, round);
  ey_tile_source_t sources[2];
  sources[0] =
      ey_plan_tile_source(producers, persistent->tiles[0], &block.matmul.lhs, block.first_row);
  sources[1] =
      ey_plan_tile_source(producers, persistent->tiles[1], &block.matmul.rhs, block.first_column);
  ey_tma_t *common = &sources[persistent->rows_go_first].tma;
  common->receivers = ring->receivers;
  common->rank = ey_wrap_index(producers, persistent->first, ring->receivers);
  ey_index_t first = first_position(persistent, round);
  ey_index_t k_tile = ey_lower_loop(producers->lowering, persistent->k_tiles);
  ey_index_t position = ey_index_add(graph, first, k_tile);
  ey_await_empty(producers, ring, position);
  // TMA starts first, so that it runs while a loader works.
  for (int i = 0, side = sources[1].uses_tma; i < 2; i++, side = !side)
    ey_supply_tile(producers, ring, position, &sources[side], k_tile,
                   ey_stage_at(producers, ring, position));
  ey_commit_stage(producers, ring, position);
  ey_lower_end_loop(producers->lowering, k_tile);
}

static void produce(ey_threads_t *producers, persistent_t *persistent) {
  ey_if_loading(producers, has_loaders(persistent));
  ey_index_t round = ey_lower_loop(producers->lowering, persistent->rounds);
  produce_block(producers, persistent, round);
  ey_lower_end_loop(producers->lowering, round);
  ey_drain_ring(producers, &persistent->ring, first_position(persistent, persistent->rounds));
  ey_k_end(producers->kernel);
}

// ---- Consumers ----

// Releases the last of a block's first `count` tiles, if there are any.
static void release_last(const persistent_t *persistent, ey_index_t first, ey_index_t count) {
  ey_threads_t *threads = persistent->matmul->threads;
  ey_graph_t *graph = threads->graph;
  ey_index_t end = ey_index_add(graph, first, count);
  ey_emit_if(threads, ey_within(graph, ey_int(graph, 0), count));
  ey_release_stage(threads, &persistent->ring,
                   ey_index_offset(graph, end, persistent->ring.stages - 1));
  ey_k_end(threads->kernel);
}

static void consume_block(const persistent_t *persistent, ey_index_t round, ey_index_t turn) {
  ey_threads_t *threads = persistent->matmul->threads;
  ey_block_t block = block_of_round(persistent, round);
  ey_value_t **accumulators =
      ey_zeroed_accumulators(&block.matmul, ey_map_accumulators(&block).count);
  ey_index_t first = first_position(persistent, round);
  if (persistent->turns) ey_await_turn(threads, persistent->turns, turn);
  ey_index_t k_tile = ey_lower_loop(threads->lowering, persistent->k_tiles);
  ey_index_t position = ey_index_add(threads->graph, first, k_tile);
  ey_index_t stage = ey_stage_at(threads, &persistent->ring, position);
  ey_await_full(threads, &persistent->ring, position);
  ey_multiply_tiles(&block, persistent->tiles, (ey_index_t[]){stage, stage}, accumulators, false);
  ey_await_multiplies(&block, NULL, 1);
  release_last(persistent, first, k_tile);
  ey_lower_end_loop(threads->lowering, k_tile);
  if (persistent->turns) ey_pass_turn(threads, persistent->turns);
  ey_await_multiplies(&block, accumulators, 0);
  release_last(persistent, first, persistent->k_tiles);
  ey_store_from_registers(&block, accumulators);
}

static void consume(const persistent_t *persistent) {
  ey_threads_t *threads = persistent->matmul->threads;
  ey_graph_t *graph = threads->graph;
  int at_once = EY_CONSUMER_THREADS / persistent->shape.threads;
  ey_index_t first_round = ey_wrap_index(threads, ey_warpgroup(threads), at_once);
  ey_index_t turn = ey_lower_loop(
      threads->lowering,
      ey_count_runs(graph, ey_index_sub(graph, persistent->rounds, first_round), at_once));
  consume_block(persistent, ey_index_step(graph, turn, at_once, first_round), turn);
  ey_lower_end_loop(threads->lowering, turn);
}

void ey_emit_persistent_tiles(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  ey_threads_t *threads = matmul->threads;
  ey_tile_shape_t shape = plan.shape;
  persistent_t persistent = {matmul, shape, ey_takes_rows_first(matmul)};
  ey_add_producers(threads);
  persistent.k_tiles =
      ey_count_runs(threads->graph, matmul->k_size, ey_elements_in(matmul, shape.k_bytes));
  persistent.tiles[0] = ey_new_tile(matmul, &matmul->lhs, shape.rows, shape.k_bytes, plan.stages);
  persistent.tiles[1] =
      ey_new_tile(matmul, &matmul->rhs, shape.columns, shape.k_bytes, plan.stages);
  threads->kernel->cluster_size = count_receivers(&persistent);
  persistent.ring = ey_new_ring(threads, plan.stages, shape.threads, threads->kernel->cluster_size);
  if (shape.threads < EY_CONSUMER_THREADS) persistent.turns = ey_new_turns(threads);
  count_rounds(&persistent);
  produce(ey_begin_producers(threads, has_loaders(&persistent)), &persistent);
  ey_begin_consumers(threads, has_loaders(&persistent));
  consume(&persistent);
  ey_k_end(threads->kernel);
}
