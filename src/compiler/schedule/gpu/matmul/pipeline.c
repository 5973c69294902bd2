// The tiled matmul's loop over K, as a software pipeline. Shared memory holds a ring of stages,
// each with a tile of both operands, and loads run `lead` tiles ahead of the multiplication:
//
//   load tiles 0 to lead - 1
//   for each tile i of K:
//     wait for tile i; barrier     which also shows that everyone is done with an earlier stage
//     load tile i + lead into that stage
//     accumulators += tile i of the LHS x tile i of the RHS
//
// A tile comes by TMA if it can, and otherwise through a tile loader. A loader that has to evaluate
// its operand fetches the inputs into registers one iteration earlier still. If only one stage
// fits, those fetches are all that runs ahead.
#include "compiler/schedule/gpu/matmul/tiles.h"

// With this many stages, one wgmma may still be running when the next begins.
#define STAGES_TO_OVERLAP 4
#define MANY_ROWS 1024

// Sets of sides.
enum { LHS = 1, RHS = 2 };

typedef struct {
  ey_threads_t *threads;
  ey_index_t k_tiles;       // in all of K, and at least one
  ey_index_t first, count;  // those of this workgroup, which its iterations count
  int stages;
  ey_tile_source_t sides[2];
  ey_node_t *mbarriers;  // one for each stage, if a side uses TMA
  bool has_loaders;
} pipeline_t;

// ---- Setting up ----

static void plan_side(pipeline_t *pipeline, const ey_block_t *block, int number, int k_bytes) {
  const ey_operand_t *operand = number ? &block->matmul.rhs : &block->matmul.lhs;
  ey_tile_t tile = ey_new_tile(&block->matmul, operand, number ? block->columns : block->rows,
                               k_bytes, pipeline->stages);
  ey_tile_source_t *side = &pipeline->sides[number];
  *side = ey_plan_tile_source(pipeline->threads, tile, operand,
                              number ? block->first_column : block->first_row);
  if (side->uses_tma) return;
  pipeline->has_loaders = true;
  ey_tile_loader_t *loader = &side->loader;
  if (!loader->is_copied)
    loader->fetch = ey_plan_fetch(pipeline->threads, loader->values, loader->k_tile);
}

// The mbarriers lie beyond the memory that the epilogue's accumulators will take over.
static void init_mbarriers(pipeline_t *pipeline, const ey_block_t *block) {
  ey_threads_t *threads = pipeline->threads;
  if (!pipeline->sides[0].uses_tma && !pipeline->sides[1].uses_tma) return;
  threads->shared_used = EY_MAX(
      threads->shared_used, ey_accumulator_bytes(&block->matmul, block->rows, block->columns, 1));
  pipeline->mbarriers = ey_shared_tensor(threads, EY_U64, pipeline->stages);
  ey_if_first_thread(threads);
  int arrivals = 0;
  for (const ey_tile_source_t *side = pipeline->sides; side < pipeline->sides + 2; side++) {
    if (!side->uses_tma) continue;
    arrivals += ey_count_tma_copies(&side->tma);
    ey_prefetch_tensor_map(threads, &side->tma);
  }
  ey_k_end(threads->kernel);
  ey_init_mbarriers(threads, pipeline->mbarriers, arrivals);
  ey_emit_marker(threads, EY_K_WGMMA_FENCE, 0);
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
}

// ---- Loading ----

static ey_index_t k_tile_at(const pipeline_t *pipeline, ey_index_t iteration) {
  ey_index_t k_tile = ey_index_add(pipeline->threads->graph, pipeline->first, iteration);
  return ey_clamp_index(pipeline->threads, k_tile, pipeline->k_tiles);
}

static void start_fetches(pipeline_t *pipeline, ey_index_t iteration) {
  ey_index_t k_tile = k_tile_at(pipeline, iteration);
  for (int i = 0; i < 2; i++)
    ey_start_fetch(pipeline->threads, &pipeline->sides[i].loader.fetch, k_tile);
}

// Asynchronous copies start first, so that they run while the rest is evaluated.
static void load_sides(const pipeline_t *pipeline, ey_index_t iteration, int wanted) {
  ey_threads_t *threads = pipeline->threads;
  const ey_tile_source_t *sides = pipeline->sides;
  ey_index_t k_tile = k_tile_at(pipeline, iteration);
  ey_index_t stage = ey_wrap_index(threads, iteration, pipeline->stages);
  if (wanted & (sides[0].uses_tma * LHS | sides[1].uses_tma * RHS)) {
    ey_if_first_thread(threads);
    for (int i = 0; i < 2; i++)
      if (wanted >> i & 1 && sides[i].uses_tma)
        ey_emit_tma_copies(threads, &sides[i].tma, k_tile, stage, pipeline->mbarriers, stage);
    ey_k_end(threads->kernel);
  }
  for (int is_copied = 1; is_copied >= 0; is_copied--)
    for (int i = 0; i < 2; i++)
      if (wanted >> i & 1 && !sides[i].uses_tma && sides[i].loader.is_copied == is_copied)
        ey_load_tile(threads, &sides[i].loader, k_tile, stage);
}

static bool commits_copies(const pipeline_t *pipeline) {
  return pipeline->has_loaders && pipeline->threads->gpu->has_asynchronous_copies;
}

// Past the last tile an empty batch is committed, so that waits can count on one per iteration.
static void load_stage(pipeline_t *pipeline, ey_index_t iteration, int wanted) {
  ey_threads_t *threads = pipeline->threads;
  ey_emit_if(threads, ey_within(threads->graph, iteration, pipeline->count));
  load_sides(pipeline, iteration, wanted);
  start_fetches(pipeline, ey_index_offset(threads->graph, iteration, 1));
  ey_k_end(threads->kernel);
  if (commits_copies(pipeline)) ey_emit_marker(threads, EY_K_COMMIT_COPIES, 0);
}

// Loads the first `lead` tiles. Constant weights start while the previous kernel is still running.
static void emit_prologue(pipeline_t *pipeline, const ey_matmul_t *matmul, int lead) {
  ey_threads_t *threads = pipeline->threads;
  ey_graph_t *graph = threads->graph;
  const ey_tile_source_t *rhs = &pipeline->sides[1];
  bool starts_early =
      (rhs->uses_tma || rhs->loader.is_copied) && ey_operand_is_invariant(graph, &matmul->rhs);
  if (starts_early) {
    ey_index_t iteration =
        ey_lower_loop(threads->lowering, ey_index_min(graph, ey_int(graph, lead), pipeline->count));
    load_sides(pipeline, iteration, RHS);
    ey_lower_end_loop(threads->lowering, iteration);
  }
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  start_fetches(pipeline, ey_int(graph, 0));
  ey_index_t iteration = ey_lower_loop(threads->lowering, ey_int(graph, lead));
  load_stage(pipeline, iteration, starts_early ? LHS : LHS | RHS);
  ey_lower_end_loop(threads->lowering, iteration);
}

// ---- The loop ----

// Waits for all but the last `unfinished` batches of copies, and then for every thread.
static void await_loaders(const pipeline_t *pipeline, const ey_matmul_t *matmul, int unfinished) {
  ey_threads_t *threads = pipeline->threads;
  if (commits_copies(pipeline)) ey_emit_marker(threads, EY_K_AWAIT_COPIES, (uint64_t)unfinished);
  if (pipeline->has_loaders && ey_uses_wgmma(matmul)) ey_emit_marker(threads, EY_K_WGMMA_FENCE, 0);
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
}

static void await_tma(const pipeline_t *pipeline, ey_index_t iteration, ey_index_t stage) {
  ey_threads_t *threads = pipeline->threads;
  if (!pipeline->mbarriers) return;
  ey_await_mbarrier(
      threads, pipeline->mbarriers, stage,
      ey_index_div(threads->graph, iteration, ey_int(threads->graph, pipeline->stages)));
}

static void multiply_stage(const pipeline_t *pipeline, const ey_block_t *block, ey_index_t stage,
                           ey_value_t **accumulators) {
  ey_multiply_tiles(block, (ey_tile_t[]){pipeline->sides[0].tile, pipeline->sides[1].tile},
                    (ey_index_t[]){stage, stage}, accumulators, false);
}

static void emit_loop(pipeline_t *pipeline, const ey_block_t *block, ey_value_t **accumulators) {
  ey_threads_t *threads = pipeline->threads;
  bool is_asynchronous = ey_uses_wgmma(&block->matmul);
  int overlap = is_asynchronous && pipeline->stages >= STAGES_TO_OVERLAP;
  int lead = pipeline->stages - 1 - overlap;
  emit_prologue(pipeline, &block->matmul, lead);
  ey_index_t iteration = ey_lower_loop(threads->lowering, pipeline->count);
  await_loaders(pipeline, &block->matmul, lead - 1);
  ey_index_t ahead = ey_index_offset(threads->graph, iteration, lead);
  ey_index_t stage = ey_wrap_index(threads, iteration, pipeline->stages);
  // Threads that load tiles themselves do so while their wgmma runs.
  bool loads_first = !is_asynchronous || !pipeline->has_loaders;
  if (loads_first) load_stage(pipeline, ahead, LHS | RHS);
  await_tma(pipeline, iteration, stage);
  multiply_stage(pipeline, block, stage, accumulators);
  if (!loads_first) load_stage(pipeline, ahead, LHS | RHS);
  ey_await_multiplies(block, overlap ? NULL : accumulators, overlap);
  ey_lower_end_loop(threads->lowering, iteration);
  if (overlap) ey_await_multiplies(block, accumulators, 0);
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
}

static void emit_single_stage_loop(pipeline_t *pipeline, const ey_block_t *block,
                                   ey_value_t **accumulators) {
  ey_threads_t *threads = pipeline->threads;
  ey_index_t zero = ey_int(threads->graph, 0);
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  start_fetches(pipeline, zero);
  ey_index_t iteration = ey_lower_loop(threads->lowering, pipeline->count);
  load_sides(pipeline, iteration, LHS | RHS);
  start_fetches(pipeline, ey_index_offset(threads->graph, iteration, 1));
  if (commits_copies(pipeline)) ey_emit_marker(threads, EY_K_COMMIT_COPIES, 0);
  await_loaders(pipeline, &block->matmul, 0);
  multiply_stage(pipeline, block, zero, accumulators);
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
  ey_lower_end_loop(threads->lowering, iteration);
}

// Workgroups that run together share the larger operand, which is then read from memory once.
// Multicast pairs them up, so many rows of an unknown number cannot go first.
bool ey_takes_rows_first(const ey_matmul_t *matmul) {
  return matmul->usual_rows <= ey_estimate(ey_extent(matmul->rhs.row)) &&
         (ey_is_static(ey_extent(matmul->lhs.row)) || matmul->usual_rows < MANY_ROWS);
}

void ey_emit_tiles(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  threads->kernel->cluster_size = plan.splits;
  threads->kernel->resident_workgroups = plan.resident_workgroups;
  bool rows_go_first = ey_takes_rows_first(matmul);
  ey_block_t block = ey_take_block(matmul, plan.shape.rows, plan.shape.columns, rows_go_first);
  ey_index_t k_tiles =
      ey_count_runs(graph, matmul->k_size, ey_elements_in(matmul, plan.shape.k_bytes));
  ey_index_t in_split = ey_count_runs(graph, k_tiles, plan.splits);
  pipeline_t pipeline = {threads, ey_index_max(graph, k_tiles, ey_int(graph, 1)),
                         ey_index_mul(graph, block.rank, in_split), .stages = plan.stages};
  pipeline.count = ey_index_min(graph, in_split, ey_index_sub(graph, k_tiles, pipeline.first));
  for (int i = 0; i < 2; i++) plan_side(&pipeline, &block, i, plan.shape.k_bytes);
  init_mbarriers(&pipeline, &block);
  ey_value_t **accumulators = ey_zeroed_accumulators(matmul, ey_map_accumulators(&block).count);
  (plan.stages > 1 ? emit_loop : emit_single_stage_loop)(&pipeline, &block, accumulators);
  ey_store_block(&block, accumulators);
}
