// The roles, rings and turns of producers.h, as mbarriers.
//
// An mbarrier keeps only the parity of its phase. A new one counts as having just ended an odd
// phase, so a wait for that passes at once. This is how stages start out empty.
#include "compiler/schedule/gpu/matmul/producers.h"

#define SUBGROUP_THREADS 32
// The registers of one thread of each of the three warpgroups, together and for the producers.
#define ALL_REGISTERS 504
#define TMA_REGISTERS 40
#define LOADER_REGISTERS 88

// Each subgroup arrives once, in each of `receivers` workgroups.
static void arrive_by_subgroups(ey_threads_t *threads, ey_node_t *mbarriers, ey_index_t number,
                                int receivers) {
  ey_index_t lane = ey_thread_digit(threads, 1, SUBGROUP_THREADS);
  ey_value_t model = ey_mbarrier_at(threads, EY_K_ARRIVE, mbarriers, number);
  if (receivers > 1) model.operands[2] = ey_lower_index(threads->lowering, lane);
  ey_emit_if(threads, ey_within(threads->graph, lane, ey_int(threads->graph, receivers)));
  ey_k_emit(threads->kernel, model);
  ey_k_end(threads->kernel);
}

// ---- Roles ----

void ey_add_producers(ey_threads_t *threads) {
  ey_set_thread_count(threads, EY_CONSUMER_THREADS);
  threads->kernel->producer_threads = EY_WARPGROUP_THREADS;
  threads->kernel->resident_workgroups = 1;
}

static int producer_registers(bool has_loaders) {
  return has_loaders ? LOADER_REGISTERS : TMA_REGISTERS;
}

ey_threads_t *ey_begin_producers(ey_threads_t *threads, bool has_loaders) {
  ey_graph_t *graph = threads->graph;
  ey_emit_marker(threads, EY_K_WGMMA_FENCE, 0);
  ey_emit_marker(
      threads, EY_K_BARRIER,
      threads->kernel->cluster_size > 1 ? EY_BARRIER_CLUSTER : EY_BARRIER_WITH_PRODUCERS);
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  ey_index_t consumers = ey_int(graph, EY_CONSUMER_THREADS / EY_WARPGROUP_THREADS);
  ey_emit_if(threads, ey_at_most(graph, consumers, ey_warpgroup(threads)));
  ey_emit_marker(threads, EY_K_GIVE_REGISTERS, (uint64_t)producer_registers(has_loaders));
  ey_threads_t *producers = EY_COPY_ARRAY(graph->arena, ey_threads_t, threads, 1);
  producers->places = (ey_map_t){graph->arena};
  producers->thread = ey_thread_digit(threads, 1, EY_WARPGROUP_THREADS);
  return producers;
}

void ey_if_loading(ey_threads_t *producers, bool has_loaders) {
  if (has_loaders)
    ey_emit_if(producers, ey_bits(producers->graph, EY_BOOL, true));
  else
    ey_if_first_thread(producers);
}

void ey_begin_consumers(ey_threads_t *threads, bool has_loaders) {
  ey_k_else(threads->kernel);
  ey_emit_marker(threads, EY_K_TAKE_REGISTERS,
                 (uint64_t)(ALL_REGISTERS - producer_registers(has_loaders)) / 2);
}

// ---- Rings ----

ey_ring_t ey_new_ring(ey_threads_t *threads, int stages, int reader_count, int receivers) {
  ey_ring_t ring = {stages, receivers};
  ring.full = ey_shared_tensor(threads, EY_U64, stages);
  ring.empty = ey_shared_tensor(threads, EY_U64, stages);
  ring.full_initialiser = ey_init_mbarriers(threads, ring.full, 0);
  ey_init_mbarriers(threads, ring.empty, reader_count / SUBGROUP_THREADS * receivers);
  return ring;
}

ey_index_t ey_stage_at(ey_threads_t *threads, const ey_ring_t *ring, ey_index_t position) {
  return ey_wrap_index(threads, position, ring->stages);
}

static ey_index_t phase_at(ey_graph_t *graph, const ey_ring_t *ring, ey_index_t position) {
  return ey_index_div(graph, position, ey_int(graph, ring->stages));
}

void ey_await_empty(ey_threads_t *producers, const ey_ring_t *ring, ey_index_t position) {
  ey_graph_t *graph = producers->graph;
  ey_await_mbarrier(producers, ring->empty, ey_stage_at(producers, ring, position),
                    ey_index_offset(graph, phase_at(graph, ring, position), 1));
}

void ey_supply_tile(ey_threads_t *producers, ey_ring_t *ring, ey_index_t position,
                    const ey_tile_source_t *source, ey_index_t k_tile, ey_index_t slot) {
  if (!source->uses_tma) {
    ey_load_tile(producers, &source->loader, k_tile, slot);
    *(source->loader.is_copied ? &ring->has_copies : &ring->has_stores) = true;
    return;
  }
  ey_if_first_thread(producers);
  ey_emit_tma_copies(producers, &source->tma, k_tile, slot, ring->full,
                     ey_stage_at(producers, ring, position));
  ey_k_end(producers->kernel);
  ring->tma_copies += ey_count_tma_copies(&source->tma);
}

void ey_commit_stage(ey_threads_t *producers, ey_ring_t *ring, ey_index_t position) {
  ey_index_t stage = ey_stage_at(producers, ring, position);
  if (ring->has_copies)
    ey_k_emit(producers->kernel,
              ey_mbarrier_at(producers, EY_K_ARRIVE_AFTER_COPIES, ring->full, stage));
  if (ring->has_stores)
    ey_k_emit(producers->kernel, ey_mbarrier_at(producers, EY_K_ARRIVE, ring->full, stage));
  ring->full_initialiser->bits =
      (uint64_t)ring->tma_copies +
      (uint64_t)(ring->has_copies + ring->has_stores) * EY_WARPGROUP_THREADS;
  ring->tma_copies = 0;
}

void ey_drain_ring(ey_threads_t *producers, const ey_ring_t *ring, ey_index_t end) {
  ey_index_t counter = ey_lower_loop(producers->lowering, ey_int(producers->graph, ring->stages));
  ey_await_empty(producers, ring, ey_index_add(producers->graph, end, counter));
  ey_lower_end_loop(producers->lowering, counter);
}

void ey_await_full(ey_threads_t *threads, const ey_ring_t *ring, ey_index_t position) {
  ey_await_mbarrier(threads, ring->full, ey_stage_at(threads, ring, position),
                    phase_at(threads->graph, ring, position));
  if (ring->has_copies || ring->has_stores) ey_emit_marker(threads, EY_K_WGMMA_FENCE, 0);
}

void ey_release_stage(ey_threads_t *threads, const ey_ring_t *ring, ey_index_t position) {
  arrive_by_subgroups(threads, ring->empty, ey_stage_at(threads, ring, position), ring->receivers);
}

// ---- Turns ----

ey_node_t *ey_new_turns(ey_threads_t *threads) {
  ey_node_t *turns = ey_shared_tensor(threads, EY_U64, 2);
  ey_init_mbarriers(threads, turns, EY_WARPGROUP_THREADS / SUBGROUP_THREADS);
  return turns;
}

// The first warpgroup's first wait is for an odd phase.
void ey_await_turn(ey_threads_t *threads, ey_node_t *turns, ey_index_t number) {
  ey_graph_t *graph = threads->graph;
  ey_index_t warpgroup = ey_warpgroup(threads);
  ey_await_mbarrier(threads, turns, warpgroup,
                    ey_index_offset(graph, ey_index_add(graph, number, warpgroup), 1));
}

void ey_pass_turn(ey_threads_t *threads, ey_node_t *turns) {
  ey_graph_t *graph = threads->graph;
  arrive_by_subgroups(threads, turns, ey_index_sub(graph, ey_int(graph, 1), ey_warpgroup(threads)),
                      1);
}
