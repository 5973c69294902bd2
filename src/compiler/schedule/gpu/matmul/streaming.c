// The matmul with few rows, as in decoding, which is as fast as its weights can be read.
//
// No weight is used twice, so weights go straight from memory to registers, 16 bytes to a load.
// A group is the lanes of one matrix unit. The groups of a workgroup split K between them:
//
//   for each block of columns, in parallel:
//     for k_tile = group; k_tile < k_tiles; k_tile += groups:
//       take this tile's runs of both operands, which were fetched some tiles ago
//       dequantise; accumulators += RHS x LHS
//       start to fetch a later tile
//     add up the groups' accumulators, and store the results
//
// The unit computes the transposed result: the RHS is its A, and the LHS its narrower B. The order
// of a sum is free, so K is renumbered to let a lane feed the unit from its own run of neighbouring
// elements, with no exchange between lanes.
//
// With several rows and quantised weights, the LHS would cost more to read than the RHS. Groups
// then also stand side by side, and share the LHS through shared memory (staging.h).
#include "compiler/schedule/gpu/matmul/staging.h"

#define MAX_UNIT_ROWS 16
#define MAX_THREAD_ROWS 4
#define MAX_THREAD_ELEMENTS 64  // of the LHS, in one tile
#define GROUP_COLUMNS 32
#define MAX_GROUPS 8
#define MAX_RING 4    // tiles that a group has in flight
#define FEW_WORDS 72  // that a thread fetches
#define MIN_STAGED_ROWS 3
#define MAX_GROUPS_ACROSS 4
#define STAGED_RING 2       // a longer one spills registers
#define MIN_WORKGROUPS 0.9  // for each compute unit

enum { LHS, RHS };

// A thread's part of one operand, in one tile of K.
typedef struct {
  const ey_lane_layout_t *layout;
  ey_origin_t lane;
  int runs, spacing;  // one run from each of these rows, which lie this far apart
  ey_exprs_t values;  // the runs in turn
} side_t;

typedef struct {
  ey_threads_t *threads;
  ey_matrix_unit_t unit;  // with K renumbered
  int run, tile_k;        // how much of K a lane takes at a time, and how much its group does
  ey_index_t k_tiles;
  int rows, columns;                // of a group
  int groups_across, groups_along;  // side by side, and along K
  ey_block_t block;
  ey_index_t group, first_column;  // along K, and within the block
  ey_index_t k_tile;               // the axis with which the sides' values are written
  side_t sides[2];
  int count;  // of accumulators
  ey_value_t **accumulators;
  int *scales;  // if the RHS's scale was taken out, where each accumulator's lies in its values
  ey_staging_t staging;  // if it has memory
} stream_t;

// ---- Planning ----

// Plain threads take one panel of packed weights, a chunk each. The lanes along K each keep a
// partial sum.
static ey_matrix_unit_t panel_threads(int run) {
  return (ey_matrix_unit_t){
      .m = EY_PANEL_ROWS,
      .n = 1,
      .k = EY_PANEL_CHUNKS * run,
      .lanes = EY_PANEL_ROWS * EY_PANEL_CHUNKS,
      .a = {{{EY_PANEL_CHUNKS, 0, run}, {EY_PANEL_ROWS, .row_step = 1}}, {{run, 0, 1}}},
      .b = {{{EY_PANEL_CHUNKS, 0, run}, {EY_PANEL_ROWS}}, {{run, 0, 1}}},
      .c = {{{EY_PANEL_CHUNKS}, {EY_PANEL_ROWS, .row_step = 1}}},
  };
}

// Has the digits that move along K count in steps of `step`, with no gaps.
static void renumber_k(ey_layout_digit_t digits[EY_LAYOUT_DIGITS], int step) {
  for (int i = 0; i < EY_LAYOUT_DIGITS; i++) {
    if (!digits[i].column_step) continue;
    digits[i].column_step = step;
    step *= digits[i].count;
  }
}

int ey_max_streaming_rows(const ey_matmul_t *matmul) {
  if (matmul->sum->dtype == EY_F64) return 0;
  return ey_uses_matrix_unit(matmul) ? EY_MAX(MAX_UNIT_ROWS, matmul->unit->n) : MAX_THREAD_ROWS;
}

static int choose_rows(const ey_matmul_t *matmul, int run) {
  int64_t count = matmul->usual_rows;
  if (ey_uses_matrix_unit(matmul))
    return count > matmul->unit->n ? ey_max_streaming_rows(matmul) : matmul->unit->n;
  return ey_power_of_two((double)count, EY_MIN(MAX_THREAD_ROWS, MAX_THREAD_ELEMENTS / run));
}

// For each compute unit, if a workgroup takes this many columns.
static double count_workgroups(const ey_matmul_t *matmul, int columns) {
  return (double)ey_estimate(ey_extent(matmul->batch)) *
         (double)ey_estimate(ey_extent(matmul->rhs.row)) / columns /
         matmul->threads->gpu->compute_units;
}

static bool should_stage(const ey_matmul_t *matmul, const stream_t *stream) {
  return matmul->threads->gpu->has_asynchronous_copies &&
         ey_dtype_bits(matmul->lhs.value->dtype) == 16 && matmul->rhs.stored_bits <= 8 &&
         stream->tile_k == EY_PANEL_CHUNKS * stream->run && matmul->usual_rows >= MIN_STAGED_ROWS &&
         stream->k_tiles->low >= MAX_GROUPS;
}

// More columns share each load of the LHS, but leave fewer workgroups.
static void choose_columns(const ey_matmul_t *matmul, stream_t *stream) {
  int columns = EY_MAX(GROUP_COLUMNS, stream->unit.m);
  int across = should_stage(matmul, stream) ? MAX_GROUPS_ACROSS : 1;
  while (across > 1 && count_workgroups(matmul, columns * across) < MIN_WORKGROUPS) across /= 2;
  while (columns > stream->unit.m && count_workgroups(matmul, columns) < MIN_WORKGROUPS)
    columns /= 2;
  stream->columns = columns;
  stream->groups_across = across;
}

static stream_t plan_stream(const ey_matmul_t *matmul) {
  stream_t stream = {matmul->threads, .run = EY_WIDEST_ACCESS_BITS / matmul->rhs.stored_bits};
  stream.unit = ey_uses_matrix_unit(matmul) ? *matmul->unit : panel_threads(stream.run);
  stream.run = EY_MAX(stream.run, ey_layout_spread(stream.unit.a.element).column);
  stream.tile_k = stream.run * ey_layout_spread(stream.unit.a.lane).column;
  ey_lane_layout_t *layouts[] = {&stream.unit.a, &stream.unit.b};
  for (int i = 0; i < 2; i++) {
    renumber_k(layouts[i]->element, 1);
    renumber_k(layouts[i]->lane, stream.run);
  }
  stream.k_tiles = ey_count_runs(matmul->threads->graph, matmul->k_size, stream.tile_k);
  stream.rows = choose_rows(matmul, stream.run);
  choose_columns(matmul, &stream);
  return stream;
}

// The fewer the workgroups, the more groups each needs to keep its compute unit busy. Dequantising
// takes a group long enough that twice as many help.
int ey_streaming_threads(const ey_matmul_t *matmul) {
  stream_t stream = plan_stream(matmul);
  double workgroups = count_workgroups(matmul, stream.columns);
  bool is_doubled = workgroups < 1 && matmul->rhs.stored_bits <= 8 && stream.groups_across == 1;
  int most = is_doubled ? 2 * MAX_GROUPS : MAX_GROUPS;
  double groups = EY_MAX(most / workgroups, MAX_GROUPS / 2.0);
  groups =
      stream.groups_across > 1 ? MAX_GROUPS : EY_MIN(groups, (double)ey_estimate(stream.k_tiles));
  most = EY_MIN(matmul->threads->gpu->max_threads / stream.unit.lanes, most);
  return stream.unit.lanes * ey_power_of_two(groups, most);
}

// ---- What a thread reads and holds ----

static ey_index_t clamped_row(const stream_t *stream, const ey_operand_t *operand, ey_index_t first,
                              int offset) {
  ey_index_t row = ey_index_offset(stream->threads->graph, first, offset);
  return ey_clamp_index(stream->threads, row, ey_extent(operand->row));
}

static ey_index_t first_k(const stream_t *stream, const side_t *side, ey_index_t k_tile) {
  return ey_index_step(stream->threads->graph, k_tile, stream->tile_k, side->lane.column);
}

static side_t plan_side(const stream_t *stream, const ey_lane_layout_t *layout,
                        const ey_operand_t *operand, ey_index_t first_row, int rows) {
  ey_graph_t *graph = stream->threads->graph;
  side_t side = {layout, ey_lane_origin(stream->threads, layout),
                 .spacing = ey_layout_spread(layout->lane).row};
  side.runs = rows / side.spacing;
  first_row = ey_index_add(graph, first_row, side.lane.row);
  for (int i = 0; i < side.runs; i++) {
    ey_expr_t run[EY_WIDEST_ACCESS_BITS / 4];
    ey_operand_run(graph, operand, clamped_row(stream, operand, first_row, i * side.spacing),
                   first_k(stream, &side, stream->k_tile), stream->run, run);
    for (int j = 0; j < stream->run; j++) EY_PUSH(graph->arena, side.values, run[j]);
  }
  return side;
}

// Where an accumulator lies in the result, from its lane's first. C is the result transposed.
static ey_position_t result_position(const stream_t *stream, int accumulator) {
  const ey_matrix_unit_t *unit = &stream->unit;
  int size = ey_fragment_size(&unit->c), across = stream->columns / unit->m;
  int fragment = accumulator / size;
  ey_position_t at = ey_layout_position(unit->c.element, accumulator % size);
  return (ey_position_t){fragment / across * unit->n + at.column,
                         fragment % across * unit->m + at.row};
}

// Appends the scale of each column that the thread has accumulators in to the RHS's values.
static void add_scales(stream_t *stream, const ey_operand_t *rhs, ey_expr_t scale,
                       ey_index_t first_column) {
  ey_graph_t *graph = stream->threads->graph;
  side_t *side = &stream->sides[RHS];
  ey_indices_t axes = {2, {rhs->row, rhs->k}},
               at = {2, {NULL, first_k(stream, side, stream->k_tile)}};
  first_column =
      ey_index_add(graph, first_column, ey_lane_origin(stream->threads, &stream->unit.c).row);
  int *of_column = EY_NEW_ARRAY(graph->arena, int, stream->columns);
  stream->scales = EY_NEW_ARRAY(graph->arena, int, stream->count);
  for (int i = 0; i < stream->count; i++) {
    int column = result_position(stream, i).column;
    if (!of_column[column]) {
      of_column[column] = side->values.count;
      at.at[0] = clamped_row(stream, rhs, first_column, column);
      EY_PUSH(graph->arena, side->values, ey_substitute(graph, scale, axes, at));
    }
    stream->scales[i] = of_column[column];
  }
}

// A thread has far fewer accumulators than weights. So a scale that is the same for all the terms
// that a tile adds to an accumulator is applied to their sum, and not to each weight.
static void plan_sides(stream_t *stream) {
  ey_graph_t *graph = stream->threads->graph;
  const ey_block_t *block = &stream->block;
  ey_operand_t rhs = block->matmul.rhs;
  ey_expr_t scale = ey_take_out_scale(
      graph, &rhs, ey_uses_matrix_unit(&block->matmul) ? stream->tile_k : stream->run);
  ey_index_t first_column = ey_index_add(graph, block->first_column, stream->first_column);
  stream->sides[LHS] =
      plan_side(stream, &stream->unit.b, &block->matmul.lhs, block->first_row, stream->rows);
  stream->sides[RHS] = plan_side(stream, &stream->unit.a, &rhs, first_column, stream->columns);
  if (scale) add_scales(stream, &rhs, scale, first_column);
}

// ---- Multiplying one tile ----

// The fragment from `row` of the group's rows on, and from `k` of the lane's runs on.
static ey_fragment_t fragment_at(const stream_t *stream, const side_t *side,
                                 const ey_expr_t *values, int row, int k) {
  int count = ey_fragment_size(side->layout);
  ey_expr_t *elements = EY_NEW_ARRAY(stream->threads->graph->arena, ey_expr_t, count);
  for (int i = 0; i < count; i++) {
    ey_position_t at = ey_layout_position(side->layout->element, i);
    elements[i] = values[(row + at.row) / side->spacing * stream->run + k + at.column];
  }
  return ey_make_fragment(&stream->block.matmul, elements, count);
}

static void multiply(const stream_t *stream, ey_expr_t *const values[2]) {
  const ey_matmul_t *matmul = &stream->block.matmul;
  const ey_matrix_unit_t *unit = &stream->unit;
  ey_kernel_t *kernel = stream->threads->kernel;
  ey_value_t **sums =
      stream->scales ? ey_zeroed_accumulators(matmul, stream->count) : stream->accumulators;
  for (int k = 0; k < stream->run; k += ey_layout_spread(unit->a.element).column)
    for (int i = 0; i < stream->count; i += ey_fragment_size(&unit->c)) {
      ey_position_t at = result_position(stream, i);
      ey_fragment_t b = fragment_at(stream, &stream->sides[LHS], values[LHS], at.row, k);
      ey_fragment_t a = fragment_at(stream, &stream->sides[RHS], values[RHS], at.column, k);
      ey_emit_multiply(matmul, sums + i, a, b);
    }
  for (int i = 0; i < stream->count && stream->scales; i++) {
    ey_value_t model = {EY_K_FMA, .dtype = EY_F32};
    model.operands[0] = ey_k_read(kernel, sums[i]);
    model.operands[1] = ey_lower(stream->threads->lowering, values[RHS][stream->scales[i]]);
    model.operands[2] = ey_k_read(kernel, stream->accumulators[i]);
    ey_k_assign(kernel, stream->accumulators[i], ey_k_emit(kernel, model));
  }
}

static ey_expr_t *fetched_runs(const stream_t *stream, int side, const ey_fetch_t *fetch,
                               ey_index_t k_tile) {
  ey_finish_fetch(stream->threads, fetch, k_tile);
  return ey_exprs_at(stream->threads->graph, stream->sides[side].values, stream->k_tile, k_tile);
}

// The LHS's runs for the group's tile number `slot` of this iteration.
static ey_expr_t *staged_runs(const stream_t *stream, ey_index_t iteration, int slot) {
  ey_graph_t *graph = stream->threads->graph;
  const side_t *side = &stream->sides[LHS];
  ey_index_t k_tile = ey_index_offset(graph, stream->group, (int64_t)slot * stream->groups_along);
  ey_expr_t *values = EY_NEW_ARRAY(graph->arena, ey_expr_t, side->values.count);
  for (int i = 0; i < side->runs; i++)
    ey_staged_run(&stream->staging, iteration,
                  ey_index_offset(graph, side->lane.row, (int64_t)i * side->spacing),
                  first_k(stream, side, k_tile), values + (ptrdiff_t)i * stream->run);
  ey_preload(stream->threads, values, side->values.count);
  return values;
}

// ---- The loop over K. An iteration goes once round a ring of fetches, which wait in registers
// ----

typedef struct {
  int size;
  ey_fetch_t fetches[MAX_RING][2];
} ring_t;

static int count_words(const stream_t *stream, int side) {
  ey_runs_t runs = ey_plan_fetch(stream->threads, stream->sides[side].values, stream->k_tile).runs;
  int words = 0;
  for (int i = 0; i < runs.count; i++) words += EY_MAX(runs.items[i].word_count, 1);
  return words;
}

static int choose_ring_size(const stream_t *stream) {
  if (stream->groups_across > 1) return STAGED_RING;
  int words = EY_MAX(count_words(stream, LHS) + count_words(stream, RHS), 1);
  int size = EY_MIN(stream->threads->gpu->tuning.prefetch_words / words, MAX_RING);
  int64_t k_tiles = ey_ceil_div(ey_estimate(stream->k_tiles), stream->groups_along);
  return (int)EY_MAX(EY_MIN(size, k_tiles), 1);
}

static void start_ring(const stream_t *stream, ring_t *ring, int side) {
  ey_threads_t *threads = stream->threads;
  for (int i = 0; i < ring->size; i++) {
    ey_fetch_t *fetch = &ring->fetches[i][side];
    *fetch = ey_plan_fetch(threads, stream->sides[side].values, stream->k_tile);
    fetch->is_streamed = side == RHS;
    ey_index_t k_tile =
        ey_index_offset(threads->graph, stream->group, (int64_t)i * stream->groups_along);
    ey_start_fetch(threads, fetch, ey_clamp_index(threads, k_tile, ey_extent(stream->k_tile)));
  }
}

// Opens a scope that runs if the group has a tile of this number, and gives its place along K.
static ey_index_t if_tile_exists(const stream_t *stream, ey_index_t number) {
  ey_graph_t *graph = stream->threads->graph;
  ey_index_t k_tile = ey_index_step(graph, number, stream->groups_along, stream->group);
  ey_emit_if(stream->threads, ey_within(graph, k_tile, stream->k_tiles));
  return ey_name_index(stream->threads, k_tile, ey_extent(stream->k_tile));
}

static void use_and_refetch(const stream_t *stream, ring_t *ring, ey_index_t iteration, int slot) {
  ey_threads_t *threads = stream->threads;
  ey_graph_t *graph = threads->graph;
  ey_fetch_t *fetches = ring->fetches[slot];
  ey_index_t number = ey_index_step(graph, iteration, ring->size, ey_int(graph, slot));
  ey_index_t k_tile = if_tile_exists(stream, number);
  ey_expr_t *values[2];
  values[LHS] = stream->staging.memory ? staged_runs(stream, iteration, slot)
                                       : fetched_runs(stream, LHS, &fetches[LHS], k_tile);
  values[RHS] = fetched_runs(stream, RHS, &fetches[RHS], k_tile);
  multiply(stream, values);
  ey_k_end(threads->kernel);
  k_tile = if_tile_exists(stream, ey_index_offset(graph, number, ring->size));
  ey_start_fetch(threads, &fetches[RHS], k_tile);
  ey_start_fetch(threads, &fetches[LHS], k_tile);
  ey_k_end(threads->kernel);
}

static void swap_staging(const stream_t *stream, ey_index_t iteration, ey_index_t iterations) {
  ey_threads_t *threads = stream->threads;
  ey_index_t next = ey_index_offset(threads->graph, iteration, 1);
  ey_emit_marker(threads, EY_K_AWAIT_COPIES, 0);
  ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
  ey_emit_if(threads, ey_within(threads->graph, next, iterations));
  ey_load_staging(&stream->staging, ey_name_index(threads, next, iterations));
  ey_k_end(threads->kernel);
}

static void emit_loop(stream_t *stream) {
  ey_threads_t *threads = stream->threads;
  ey_graph_t *graph = threads->graph;
  ring_t ring = {choose_ring_size(stream)};
  int k_tiles = ring.size * stream->groups_along;  // in an iteration
  // Constant weights start while the previous kernel is still running.
  bool starts_early = ey_operand_is_invariant(graph, &stream->block.matmul.rhs);
  if (starts_early) start_ring(stream, &ring, RHS);
  ey_emit_marker(threads, EY_K_AWAIT_PREVIOUS_KERNEL, 0);
  if (!starts_early) start_ring(stream, &ring, RHS);
  if (stream->groups_across > 1) {
    stream->staging = ey_new_staging(&stream->block, k_tiles * stream->tile_k, stream->run);
    ey_load_staging(&stream->staging, ey_int(graph, 0));
  } else {
    start_ring(stream, &ring, LHS);
  }
  ey_index_t iterations = ey_count_runs(graph, stream->k_tiles, k_tiles);
  ey_index_t iteration = ey_lower_loop(threads->lowering, iterations);
  if (stream->staging.memory) swap_staging(stream, iteration, iterations);
  for (int slot = 0; slot < ring.size; slot++) use_and_refetch(stream, &ring, iteration, slot);
  ey_lower_end_loop(threads->lowering, iteration);
  if (stream->staging.memory) ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
}

// ---- The whole kernel ----

// The epilogue adds up `parts` partial sums from each group.
static void store_partial_sums(stream_t *stream, int parts) {
  ey_graph_t *graph = stream->threads->graph;
  ey_allocate_accumulators(&stream->block, stream->groups_along * parts);
  ey_index_t part =
      ey_index_step(graph, stream->group, parts, ey_thread_digit(stream->threads, 1, parts));
  ey_origin_t lane = ey_lane_origin(stream->threads, &stream->unit.c);
  ey_index_t first_column = ey_index_add(graph, stream->first_column, lane.row);
  for (int i = 0; i < stream->count; i++) {
    ey_position_t at = result_position(stream, i);
    ey_store_accumulators(&stream->block, part, ey_index_offset(graph, lane.column, at.row),
                          ey_index_offset(graph, first_column, at.column), &stream->accumulators[i],
                          1);
  }
}

// With room for a second workgroup, the next kernel fetches its weights while this one runs. That
// matters to a short kernel, which can spare the registers if it fetches few words in all. Scales
// that are still in the weights take one more tile's worth.
static int count_resident(const stream_t *stream) {
  const ey_threads_t *threads = stream->threads;
  int64_t tiles = ey_ceil_div(stream->k_tiles->high, stream->groups_along) + !stream->scales;
  bool makes_room = threads->gpu->overlaps_kernels && stream->rows <= stream->unit.n &&
                    tiles * (count_words(stream, LHS) + count_words(stream, RHS)) <= FEW_WORDS;
  return EY_MAX(threads->gpu->tuning.busy_threads / threads->kernel->threads, 1 + makes_room);
}

void ey_emit_streaming(const ey_matmul_t *matmul) {
  ey_threads_t *threads = matmul->threads;
  ey_graph_t *graph = threads->graph;
  stream_t stream = plan_stream(matmul);
  int lanes = stream.unit.lanes, across = stream.groups_across;
  int parts = ey_uses_matrix_unit(matmul) ? 1 : EY_PANEL_CHUNKS;
  stream.groups_along = threads->kernel->threads / lanes / across;
  while (stream.columns > stream.unit.m &&
         ey_accumulator_bytes(matmul, stream.rows, across * stream.columns,
                              stream.groups_along * parts) > threads->gpu->shared_bytes)
    stream.columns /= 2;
  stream.block = ey_take_block(matmul, stream.rows, across * stream.columns, true);
  stream.k_tile = ey_axis(graph, ey_index_max(graph, stream.k_tiles, ey_int(graph, 1)));
  stream.group = ey_thread_digit(threads, (int64_t)lanes * across, stream.groups_along);
  stream.first_column =
      ey_index_scale(graph, ey_thread_digit(threads, lanes, across), stream.columns);
  stream.count = stream.rows * stream.columns * parts / lanes;
  plan_sides(&stream);
  if (ey_uses_matrix_unit(matmul)) threads->kernel->resident_workgroups = count_resident(&stream);
  stream.accumulators = ey_zeroed_accumulators(matmul, stream.count);
  emit_loop(&stream);
  store_partial_sums(&stream, parts);
  ey_emit_epilogue(&stream.block);
}
