// The pipeline that brings both factors through shared memory, one line of steps at a time.
//
// A factor that is only a load is copied asynchronously. Any other has its loads done a trip ahead
// and is then evaluated straight into the tile.
#include "compiler/schedule/gpu/matmul.h"

#define TRANSPOSED_ROWS 64
// With this many stages, one product may still be running when the next begins.
#define STAGES_TO_OVERLAP 4

// One thread's part in filling a tile.
typedef struct {
  ey_tile_t tile;
  int width;                    // elements in a chunk
  ey_exprs_t values;            // chunk by chunk, written with the pipeline's `trip`
  EY_LIST(ey_index_t) offsets;  // of those chunks, in the first stage
  bool is_copied;
  ey_fetch_t fetch;
} filler_t;

typedef struct {
  ey_threads_t *threads;
  ey_index_t trip;          // an axis over all the lines of steps
  ey_index_t first, count;  // the trips of this workgroup
  int stages;
  filler_t fillers[2];
} pipeline_t;

// `count` neighbouring rows at one step.
static void run_across(ey_graph_t *graph, const ey_factor_t *factor, ey_index_t row,
                       ey_index_t step, int count, ey_expr_t *out) {
  for (int i = 0; i < count; i++)
    ey_factor_run(graph, factor, ey_index_offset(graph, row, i), step, 1, &out[i]);
}

static bool lies_across(ey_graph_t *graph, const ey_factor_t *factor, int width) {
  if (ey_dtype_bits(factor->value->dtype) != 16 ||
      !ey_is_multiple(graph, ey_extent(factor->row), width))
    return false;
  ey_index_t run =
      ey_axis(graph, ey_index_div(graph, ey_extent(factor->row), ey_int(graph, width)));
  ey_expr_t values[8];
  run_across(graph, factor, ey_index_scale(graph, run, width), factor->step, width, values);
  return ey_is_run(graph, values, width);
}

static void add_chunks(ey_threads_t *threads, filler_t *filler, const ey_expr_t *values, int count,
                       ey_index_t line, int line_offset, ey_index_t first_chunk) {
  ey_graph_t *graph = threads->graph;
  for (int i = 0; i < count * filler->width; i++) EY_PUSH(graph->arena, filler->values, values[i]);
  for (int i = 0; i < count; i++) {
    EY_PUSH(graph->arena, filler->offsets,
            ey_chunk_offset(threads, &filler->tile, ey_int(graph, 0), line,
                            ey_int(graph, line_offset), ey_index_offset(graph, first_chunk, i)));
    filler->is_copied &= ey_is_run(graph, values + (ptrdiff_t)i * filler->width, filler->width);
  }
}

// Rows past the end repeat the last, and their results are never stored.
static void share_out_lines(const pipeline_t *pipeline, filler_t *filler, const ey_factor_t *factor,
                            ey_index_t first_row) {
  ey_threads_t *threads = pipeline->threads;
  ey_graph_t *graph = threads->graph;
  int width = filler->width, count = threads->kernel->threads;
  // A narrowly stored factor fills several chunks from one wide load.
  int span = EY_MIN(EY_WIDEST_ACCESS_BITS / factor->stored_bits / width,
                    filler->tile.rows * EY_LINE_CHUNKS / count);
  int across = EY_LINE_CHUNKS / span, down = count / across;
  ey_index_t chunk = ey_index_scale(graph, ey_thread_digit(threads, 1, across), span);
  ey_index_t line = ey_thread_digit(threads, across, down), rows = ey_extent(factor->row);
  ey_index_t first_step = ey_index_scale(graph, pipeline->trip, (int64_t)EY_LINE_CHUNKS * width);
  ey_expr_t values[EY_WIDEST_ACCESS_BITS / 4];
  for (int offset = 0; offset < filler->tile.rows; offset += down) {
    if (filler->tile.is_transposed) {
      ey_index_t wide = ey_int(graph, width);
      ey_index_t run = ey_index_div(
          graph, ey_index_offset(graph, first_row, offset - offset % TRANSPOSED_ROWS), wide);
      run =
          ey_clamp_index(threads, ey_index_add(graph, run, chunk), ey_index_div(graph, rows, wide));
      run_across(
          graph, factor, ey_index_scale(graph, run, width),
          ey_index_add(graph, first_step, ey_index_offset(graph, line, offset % TRANSPOSED_ROWS)),
          width, values);
    } else {
      ey_index_t row = ey_index_add(graph, first_row, ey_index_offset(graph, line, offset));
      ey_factor_run(graph, factor, ey_clamp_index(threads, row, rows),
                    ey_index_step(graph, chunk, width, first_step), span * width, values);
    }
    add_chunks(threads, filler, values, span, line, offset, chunk);
  }
}

static filler_t plan_filler(const pipeline_t *pipeline, const ey_factor_t *factor,
                            ey_index_t first_row, int rows) {
  ey_threads_t *threads = pipeline->threads;
  ey_dtype_t dtype = factor->value->dtype;
  int width = EY_WIDEST_ACCESS_BITS / ey_dtype_bits(dtype);
  ey_node_t *memory =
      ey_shared_tensor(threads, dtype, (int64_t)pipeline->stages * rows * EY_LINE_CHUNKS * width);
  filler_t filler = {{memory, rows, lies_across(threads->graph, factor, width)},
                     width,
                     .is_copied = threads->gpu->has_asynchronous_copies};
  share_out_lines(pipeline, &filler, factor, first_row);
  if (!filler.is_copied)
    filler.fetch = ey_plan_fetch(threads, filler.values.items, filler.values.count, pipeline->trip);
  return filler;
}

static void copy_chunk(ey_threads_t *threads, ey_expr_t source, ey_expr_t target) {
  ey_value_t model = ey_lower_access(threads->lowering, source),
             to = ey_lower_access(threads->lowering, target);
  model.kind = EY_K_COPY;
  model.operands[3] = to.operands[0];
  model.operands[4] = to.operands[1];
  ey_k_emit(threads->kernel, model);
}

static void fill_tile(const pipeline_t *pipeline, const filler_t *filler, ey_index_t trip,
                      ey_index_t stage) {
  ey_threads_t *threads = pipeline->threads;
  ey_graph_t *graph = threads->graph;
  ey_finish_fetch(threads, &filler->fetch, trip);
  for (int i = 0; i < filler->offsets.count; i++) {
    ey_index_t offset =
        ey_index_step(graph, stage, (int64_t)filler->tile.rows * EY_LINE_CHUNKS * filler->width,
                      filler->offsets.items[i]);
    ey_expr_t target = ey_flat_access(graph, EY_EXPR_LOAD, filler->tile.memory, offset, NULL, 0),
              values[8] = {0};
    for (int j = 0; j < filler->width; j++)
      values[j] = ey_substitute_one(graph, filler->values.items[i * filler->width + j],
                                    pipeline->trip, trip);
    if (filler->is_copied && ey_is_run(graph, values, filler->width)) {
      copy_chunk(threads, values[0], target);
      continue;
    }
    ey_value_t *words[4];
    ey_factor_words(threads, values, filler->width, words);
    ey_store_words(threads, target, words, 4);
  }
}

// `turn` counts this workgroup's trips.
static ey_index_t trip_at(const pipeline_t *pipeline, ey_index_t turn) {
  return ey_clamp_index(pipeline->threads,
                        ey_index_add(pipeline->threads->graph, pipeline->first, turn),
                        ey_extent(pipeline->trip));
}

static ey_index_t stage_at(const pipeline_t *pipeline, ey_index_t turn) {
  ey_index_t stages = ey_int(pipeline->threads->graph, pipeline->stages);
  return ey_name_index(pipeline->threads, ey_index_mod(pipeline->threads->graph, turn, stages),
                       stages);
}

static void start_fetches(pipeline_t *pipeline, ey_index_t turn) {
  ey_index_t trip = trip_at(pipeline, turn);
  for (int i = 0; i < 2; i++) ey_start_fetch(pipeline->threads, &pipeline->fillers[i].fetch, trip);
}

// With a `count` of 1, this leaves out the weights.
static void fill_stage(pipeline_t *pipeline, ey_index_t turn, int count) {
  ey_threads_t *threads = pipeline->threads;
  ey_graph_t *graph = threads->graph;
  ey_k_if(threads->kernel, ey_lower(threads->lowering, ey_within(graph, turn, pipeline->count)));
  ey_index_t trip = trip_at(pipeline, turn), stage = stage_at(pipeline, turn);
  for (int is_copied = 1; is_copied >= 0; is_copied--)
    for (int i = 0; i < count; i++)
      if (pipeline->fillers[i].is_copied == is_copied)
        fill_tile(pipeline, &pipeline->fillers[i], trip, stage);
  start_fetches(pipeline, ey_index_offset(graph, turn, 1));
  ey_k_end(threads->kernel);
  if (threads->gpu->has_asynchronous_copies) ey_emit_marker(threads, EY_K_COMMIT_COPIES, 0);
}

static void await_products(const ey_block_t *block, ey_value_t **sums, int unfinished) {
  ey_k_emit(block->matmul.threads->kernel,
            (ey_value_t){EY_K_AWAIT_PRODUCTS, .bits = (uint64_t)unfinished, .parts = sums,
                         .part_count = unfinished ? 0 : block->columns / 2});
}

// Fills the first stages. Constant weights set out while the kernel before is still running.
static void prime(pipeline_t *pipeline, const ey_matmul_t *matmul, int stages) {
  ey_threads_t *threads = pipeline->threads;
  ey_graph_t *graph = threads->graph;
  bool starts_early =
      pipeline->fillers[1].is_copied && ey_factor_is_invariant(graph, &matmul->weights);
  if (starts_early) {
    ey_index_t turn = ey_lower_loop(threads->lowering,
                                    ey_index_min(graph, ey_int(graph, stages), pipeline->count));
    fill_tile(pipeline, &pipeline->fillers[1], trip_at(pipeline, turn), turn);
    ey_lower_end_loop(threads->lowering, turn);
  }
  ey_emit_marker(threads, EY_K_AWAIT_EARLIER, 0);
  start_fetches(pipeline, ey_int(graph, 0));
  ey_index_t turn = ey_lower_loop(threads->lowering, ey_int(graph, stages));
  fill_stage(pipeline, turn, starts_early ? 1 : 2);
  ey_lower_end_loop(threads->lowering, turn);
}

// A stage is refilled after the barrier that follows the end of its last product.
static void run_pipeline(pipeline_t *pipeline, const ey_block_t *block, ey_value_t **sums) {
  ey_threads_t *threads = pipeline->threads;
  ey_graph_t *graph = threads->graph;
  bool is_asynchronous = ey_multiplies_asynchronously(&block->matmul);
  int overlap = is_asynchronous && pipeline->stages >= STAGES_TO_OVERLAP,
      lead = pipeline->stages - 1 - overlap;
  prime(pipeline, &block->matmul, lead);
  ey_index_t turn = ey_lower_loop(threads->lowering, pipeline->count);
  if (threads->gpu->has_asynchronous_copies)
    ey_emit_marker(threads, EY_K_AWAIT_COPIES, (uint64_t)lead - 1);
  if (is_asynchronous) ey_emit_marker(threads, EY_K_PUBLISH_TILES, 0);
  ey_emit_marker(threads, EY_K_BARRIER, 0);
  if (!is_asynchronous) fill_stage(pipeline, ey_index_offset(graph, turn, lead), 2);
  ey_multiply_tiles(block, (ey_tile_t[]){pipeline->fillers[0].tile, pipeline->fillers[1].tile},
                    stage_at(pipeline, turn), sums);
  if (is_asynchronous) {
    fill_stage(pipeline, ey_index_offset(graph, turn, lead), 2);
    await_products(block, sums, overlap);
  }
  ey_lower_end_loop(threads->lowering, turn);
  if (overlap) await_products(block, sums, 0);
}

void ey_emit_tiles(const ey_matmul_t *matmul, ey_tile_plan_t plan) {
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  threads->kernel->cluster_size = plan.splits;
  threads->kernel->residents = plan.residents;
  // Workgroups that run together share the larger factor, which is then read from memory once.
  ey_block_t block = ey_take_block(
      matmul, plan.rows, plan.columns,
      ey_estimate(ey_extent(matmul->data.row)) <= ey_estimate(ey_extent(matmul->weights.row)));
  ey_index_t trips = ey_count_runs(graph, matmul->depth,
                                   EY_LINE_BYTES * 8 / ey_dtype_bits(matmul->data.value->dtype));
  ey_index_t share = ey_count_runs(graph, trips, plan.splits);
  // A first fetch is made even if there are no steps, and then finds every guard false.
  pipeline_t pipeline = {threads, ey_axis(graph, ey_index_max(graph, trips, ey_int(graph, 1))),
                         ey_index_mul(graph, block.rank, share), .stages = plan.stages};
  pipeline.count = ey_index_min(graph, share, ey_index_sub(graph, trips, pipeline.first));
  pipeline.fillers[0] = plan_filler(&pipeline, &block.matmul.data, block.first_row, plan.rows);
  pipeline.fillers[1] =
      plan_filler(&pipeline, &block.matmul.weights, block.first_column, plan.columns);
  ey_value_t **sums = ey_zeroed_sums(matmul, plan.rows * plan.columns / plan.threads);
  run_pipeline(&pipeline, &block, sums);

  ey_emit_marker(threads, EY_K_BARRIER, 0);
  threads->shared_used = 0;
  ey_allocate_sums(&block, 1);
  ey_put_tile_sums(&block, sums);
  ey_emit_epilogue(&block);
}
