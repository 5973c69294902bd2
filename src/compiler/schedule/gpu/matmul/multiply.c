// Multiplies two tiles in shared memory on the matmul's unit, and knows where the results lie.
//
// The subgroups form a grid over the block, and each keeps the accumulators of its rectangle:
//
//   for k in the tile, by the unit's k:
//     load a fragment of B for each n columns of the rectangle
//     for each m rows of the rectangle:
//       load a fragment of A
//       for each n columns: C[rows][columns] += A B^T
//
// wgmma and opaque units read whole tiles by themselves, so for them this nest is one value.
#include <string.h>

#include "compiler/schedule/gpu/matmul/tiles.h"

#define SUBGROUPS_DOWN 2
// EY_K_LOAD_MATRICES loads two by two matrices, each of eight lines by one chunk.
#define MATRIX_LINES 8

typedef struct {
  int rows, columns;
  ey_origin_t first;
  int spacing;  // from one fragment's rows to the next's
} rectangle_t;

static rectangle_t rectangle_of_subgroup(const ey_block_t *block) {
  ey_threads_t *threads = block->matmul.threads;
  int lanes = block->matmul.unit->lanes, subgroups = block->thread_count / lanes;
  bool is_stacked = block->keeps_rows_whole || ey_uses_wgmma(&block->matmul);
  int down = is_stacked ? subgroups : EY_MIN(SUBGROUPS_DOWN, subgroups), across = subgroups / down;
  rectangle_t rectangle = {block->rows / down, block->columns / across};
  // One wgmma gives each subgroup one fragment's rows, so their rectangles are interleaved.
  int m = block->matmul.unit->m, is_interleaved = ey_uses_wgmma(&block->matmul);
  rectangle.spacing = is_interleaved ? down * m : m;
  rectangle.first.row = ey_index_scale(threads->graph, ey_thread_digit(threads, lanes, down),
                                       is_interleaved ? m : rectangle.rows);
  rectangle.first.column = ey_index_scale(
      threads->graph, ey_thread_digit(threads, (int64_t)lanes * down, across), rectangle.columns);
  return rectangle;
}

// ---- Loading fragments ----

// Where the fragments of A, or of B, come from.
typedef struct {
  const ey_matmul_t *matmul;
  const ey_tile_t *tile;
  ey_index_t stage;
  const ey_lane_layout_t *layout;
  int rows;  // of one fragment
} source_t;

// Each lane loads the elements that the layout gives it, neighbours in one access.
static ey_fragment_t load_by_lanes(const source_t *source, ey_index_t row, ey_index_t k) {
  ey_threads_t *threads = source->matmul->threads;
  ey_graph_t *graph = threads->graph;
  ey_origin_t lane = ey_lane_origin(threads, source->layout);
  row = ey_index_add(graph, row, lane.row);
  k = ey_index_add(graph, k, lane.column);
  int count = ey_fragment_size(source->layout);
  int run = EY_MIN(ey_fragment_run(source->layout), source->tile->chunk);
  ey_expr_t *elements = EY_NEW_ARRAY(graph->arena, ey_expr_t, count);
  for (int i = 0; i < count; i += run) {
    ey_position_t at = ey_layout_position(source->layout->element, i);
    ey_index_t offset =
        ey_element_offset(threads, source->tile, source->stage, ey_index_offset(graph, row, at.row),
                          ey_index_offset(graph, k, at.column));
    for (int j = 0; j < run; j++)
      elements[i + j] = ey_flat_access(graph, EY_EXPR_LOAD, source->tile->memory,
                                       ey_index_offset(graph, offset, j), NULL, 0);
  }
  ey_preload(threads, elements, count);
  return ey_make_fragment(source->matmul, elements, count);
}

// `ldmatrix` of 16 rows by two chunks. Each thread names one line of one of the four matrices, or
// in a plain tile they all name the first. Word w then comes from the rows of number w % 2 and the
// chunk of number w / 2.
static void load_matrices(const source_t *source, ey_index_t first_row, ey_index_t k,
                          ey_value_t *words[4]) {
  ey_threads_t *threads = source->matmul->threads;
  ey_graph_t *graph = threads->graph;
  const ey_tile_t *tile = source->tile;
  bool is_plain = source->matmul->unit->pads_lines;
  int lines = is_plain ? 1 : MATRIX_LINES, halves = is_plain ? 1 : 2;
  ey_index_t line = ey_thread_digit(threads, 1, lines);
  ey_index_t row =
      ey_index_step(graph, ey_thread_digit(threads, MATRIX_LINES, halves), MATRIX_LINES, first_row);
  ey_index_t chunk =
      ey_index_add(graph, ey_thread_digit(threads, (int64_t)2 * MATRIX_LINES, halves),
                   ey_index_div(graph, k, ey_int(graph, tile->chunk)));
  if (tile->is_transposed) {
    ey_index_t in_line = ey_index_mod(graph, row, ey_int(graph, EY_TRANSPOSED_ROWS));
    row = ey_index_step(graph, chunk, tile->chunk, ey_index_sub(graph, row, in_line));
    chunk = ey_index_div(graph, in_line, ey_int(graph, tile->chunk));
  }
  ey_index_t offset =
      ey_chunk_offset(threads, tile, source->stage, ey_index_add(graph, row, line), chunk);
  ey_value_t *matrices = ey_k_emit(
      threads->kernel,
      (ey_value_t){EY_K_LOAD_MATRICES, .dtype = tile->memory->dtype, .bits = tile->is_transposed,
                   .operands = {ey_lower_lookup(threads->lowering, tile->memory),
                                ey_lower_index(threads->lowering, offset)}});
  for (int i = 0; i < 4; i++)
    words[i] = ey_k_emit(
        threads->kernel,
        (ey_value_t){EY_K_WORD, .dtype = EY_U32, .bits = (uint64_t)i, .operands = {matrices}});
}

// The fragment that starts `row` rows into what load_matrices loaded.
static ey_fragment_t pick_words(const source_t *source, ey_value_t *const words[4], int row) {
  int in_word = source->tile->chunk / 4;
  ey_fragment_t fragment = {.count = ey_fragment_size(source->layout) / in_word,
                            .dtype = source->tile->memory->dtype};
  fragment.words = EY_NEW_ARRAY(source->matmul->threads->graph->arena, ey_value_t *, 4);
  for (int i = 0; i < fragment.count; i++) {
    ey_position_t at = ey_layout_position(source->layout->element, i * in_word);
    fragment.words[i] = words[(row + at.row) / MATRIX_LINES + at.column / source->tile->chunk * 2];
  }
  return fragment;
}

// `count` fragments, one below the other.
static ey_fragment_t *load_fragments(const source_t *source, ey_index_t first_row, ey_index_t k,
                                     int count) {
  ey_graph_t *graph = source->matmul->threads->graph;
  ey_fragment_t *fragments = EY_NEW_ARRAY(graph->arena, ey_fragment_t, count);
  ey_value_t *words[4] = {0};
  for (int i = 0; i < count; i++) {
    int offset = i * source->rows, in_load = offset % (2 * MATRIX_LINES);
    ey_index_t row = ey_index_offset(graph, first_row, offset);
    bool has_ldmatrix = source->matmul->unit->has_ldmatrix;
    if (has_ldmatrix && !in_load) load_matrices(source, row, k, words);
    fragments[i] =
        has_ldmatrix ? pick_words(source, words, in_load) : load_by_lanes(source, row, k);
  }
  return fragments;
}

// ---- Multiplying ----

// Plain threads take one k at a time, so that neighbouring FMAs share a register and no sum.
static void multiply_row(const ey_matmul_t *matmul, ey_value_t **accumulators, ey_fragment_t a,
                         const ey_fragment_t *b, int across) {
  int size = ey_fragment_size(&matmul->unit->c);
  bool has_unit = ey_uses_matrix_unit(matmul);
  for (int k = 0; k < (has_unit ? 1 : a.count); k++)
    for (int i = 0; i < across; i++)
      ey_emit_multiply(matmul, accumulators + (ptrdiff_t)i * size,
                       has_unit ? a : (ey_fragment_t){a.elements + k, .count = 1},
                       has_unit ? b[i] : (ey_fragment_t){b[i].elements + k, .count = 1});
}

static void multiply_at(const ey_block_t *block, const source_t sources[2], ey_index_t k,
                        ey_value_t **accumulators) {
  const ey_matrix_unit_t *unit = block->matmul.unit;
  rectangle_t rectangle = rectangle_of_subgroup(block);
  int across = rectangle.columns / unit->n;
  ey_fragment_t *b = load_fragments(&sources[1], rectangle.first.column, k, across);
  for (int offset = 0; offset < rectangle.rows; offset += unit->m) {
    ey_index_t row = ey_index_offset(block->matmul.threads->graph, rectangle.first.row, offset);
    ey_fragment_t *a = load_fragments(&sources[0], row, k, 1);
    multiply_row(&block->matmul, accumulators, *a, b, across);
    accumulators += (ptrdiff_t)across * ey_fragment_size(&unit->c);
  }
}

// The loop over k is unrolled for a matrix unit. Plain threads have enough work in one iteration.
static void multiply_fragments(const ey_block_t *block, const ey_tile_t tiles[2],
                               const ey_index_t stages[2], ey_value_t **accumulators) {
  const ey_matmul_t *matmul = &block->matmul;
  const ey_matrix_unit_t *unit = matmul->unit;
  ey_graph_t *graph = matmul->threads->graph;
  source_t sources[] = {{matmul, &tiles[0], stages[0], &unit->a, unit->m},
                        {matmul, &tiles[1], stages[1], &unit->b, unit->n}};
  int unrolled = ey_uses_matrix_unit(matmul) ? tiles->k : unit->k;
  ey_index_t counter = ey_lower_loop(matmul->threads->lowering, ey_int(graph, tiles->k / unrolled));
  for (int k = 0; k < unrolled; k += unit->k)
    multiply_at(block, sources, ey_index_step(graph, counter, unrolled, ey_int(graph, k)),
                accumulators);
  ey_lower_end_loop(matmul->threads->lowering, counter);
}

// Emits a value whose operands a[b] and d[e] are the two tiles, the first from `row` on.
static void multiply_whole(ey_threads_t *threads, ey_value_t model, const ey_tile_t tiles[2],
                           const ey_index_t stages[2], ey_index_t row) {
  for (ptrdiff_t i = 0; i < 2; i++, row = ey_int(threads->graph, 0)) {
    model.operands[3 * i] = ey_lower_lookup(threads->lowering, tiles[i].memory);
    model.operands[3 * i + 1] = ey_lower_index(
        threads->lowering, ey_line_offset(threads->graph, &tiles[i], stages[i], row));
  }
  model.dtype = tiles->memory->dtype;
  ey_k_emit(threads->kernel, model);
}

static int transpositions(const ey_tile_t tiles[2]) {
  return tiles[0].is_transposed * EY_WGMMA_TRANSPOSED_LHS |
         tiles[1].is_transposed * EY_WGMMA_TRANSPOSED_RHS;
}

// How many wgmma values one warpgroup needs for its rows of the block.
static int count_wgmmas(const ey_block_t *block) {
  return block->rows / EY_WARPGROUP_ROWS / (block->thread_count / EY_WARPGROUP_THREADS);
}

static void start_wgmmas(const ey_block_t *block, const ey_tile_t tiles[2],
                         const ey_index_t stages[2], ey_value_t **accumulators, bool are_zeros) {
  ey_threads_t *threads = block->matmul.threads;
  int warpgroups = block->thread_count / EY_WARPGROUP_THREADS;
  ey_index_t warpgroup = ey_wrap_index(threads, ey_warpgroup(threads), warpgroups);
  ey_value_t model = {EY_K_WGMMA, .parts = accumulators, .part_count = block->columns / 2,
                      .bits = transpositions(tiles) | are_zeros * EY_WGMMA_OVERWRITES};
  for (int i = 0; i < count_wgmmas(block); i++, model.parts += model.part_count) {
    ey_index_t band = ey_index_offset(threads->graph, warpgroup, (int64_t)i * warpgroups);
    multiply_whole(threads, model, tiles, stages,
                   ey_index_scale(threads->graph, band, EY_WARPGROUP_ROWS));
  }
}

void ey_multiply_tiles(const ey_block_t *block, const ey_tile_t tiles[2],
                       const ey_index_t stages[2], ey_value_t **accumulators, bool are_zeros) {
  ey_threads_t *threads = block->matmul.threads;
  if (ey_uses_wgmma(&block->matmul)) {
    start_wgmmas(block, tiles, stages, accumulators, are_zeros);
  } else if (block->matmul.unit->kind == EY_UNIT_OPAQUE) {
    ey_value_t model = {
        EY_K_COOPERATIVE_MULTIPLY,
        .bits = ey_pack_matrix_sizes(block->rows, block->columns, tiles->k, transpositions(tiles))};
    multiply_whole(threads, model, tiles, stages, ey_int(threads->graph, 0));
  } else {
    multiply_fragments(block, tiles, stages, accumulators);
  }
}

bool ey_can_chain(const ey_matrix_unit_t *unit) {
  return unit->kind != EY_UNIT_THREADS && unit->kind != EY_UNIT_OPAQUE &&
         !memcmp(unit->a.lane, unit->c.lane, sizeof unit->a.lane);
}

static ey_fragment_t chained_fragment(const ey_matmul_t *matmul, const ey_accumulator_map_t *map,
                                      const ey_expr_t *lhs, int k) {
  int count = ey_fragment_size(&matmul->unit->a);
  ey_expr_t *elements = EY_NEW_ARRAY(matmul->threads->graph->arena, ey_expr_t, count);
  for (int i = 0; i < count; i++) {
    ey_position_t at = ey_layout_position(matmul->unit->a.element, i);
    for (int j = 0; j < map->count; j++)
      if (map->positions[j].row == at.row && map->positions[j].column == k + at.column)
        elements[i] = lhs[j];
  }
  return ey_make_fragment(matmul, elements, count);
}

ey_fragment_t ey_chain_line(const ey_matmul_t *matmul, const ey_accumulator_map_t *map,
                            const ey_expr_t *lhs, int first_k) {
  EY_LIST(ey_value_t *) words = {0};
  for (int k = 0; k < ey_elements_in(matmul, EY_LINE_BYTES); k += matmul->unit->k) {
    ey_fragment_t a = chained_fragment(matmul, map, lhs, first_k + k);
    for (int i = 0; i < a.count; i++) EY_PUSH(matmul->threads->graph->arena, words, a.words[i]);
  }
  return (ey_fragment_t){.words = words.items, .count = words.count, .dtype = lhs[0]->dtype};
}

static void start_chained_wgmma(const ey_block_t *block, ey_fragment_t lhs, const ey_tile_t *rhs,
                                ey_index_t stage, ey_value_t **accumulators) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  EY_LIST(ey_value_t *) parts = {0};
  for (int i = 0; i < block->columns / 2; i++) EY_PUSH(graph->arena, parts, accumulators[i]);
  for (int i = 0; i < lhs.count; i++) EY_PUSH(graph->arena, parts, lhs.words[i]);
  ey_value_t model = {EY_K_WGMMA, .dtype = lhs.dtype,
                      .bits = rhs->is_transposed ? EY_WGMMA_TRANSPOSED_RHS : 0,
                      .parts = parts.items, .part_count = parts.count};
  model.operands[3] = ey_lower_lookup(threads->lowering, rhs->memory);
  model.operands[4] =
      ey_lower_index(threads->lowering, ey_line_offset(graph, rhs, stage, ey_int(graph, 0)));
  ey_k_emit(threads->kernel, model);
}

void ey_multiply_chained(const ey_block_t *block, ey_fragment_t lhs, const ey_tile_t *rhs,
                         ey_index_t stage, ey_value_t **accumulators) {
  const ey_matmul_t *matmul = &block->matmul;
  const ey_matrix_unit_t *unit = matmul->unit;
  ey_graph_t *graph = matmul->threads->graph;
  if (ey_uses_wgmma(matmul)) {
    start_chained_wgmma(block, lhs, rhs, stage, accumulators);
    return;
  }
  int across = block->columns / unit->n, size = ey_fragment_size(&unit->c);
  source_t source = {matmul, rhs, stage, &unit->b, unit->n};
  lhs.count /= rhs->k / unit->k;
  for (int k = 0; k < rhs->k; k += unit->k, lhs.words += lhs.count) {
    ey_fragment_t *b = load_fragments(&source, ey_int(graph, 0), ey_int(graph, k), across);
    for (int i = 0; i < across; i++)
      ey_emit_multiply(matmul, accumulators + (ptrdiff_t)i * size, lhs, b[i]);
  }
}

void ey_await_multiplies(const ey_block_t *block, ey_value_t **accumulators, int unfinished) {
  if (!ey_uses_wgmma(&block->matmul)) return;
  int count = count_wgmmas(block);
  ey_k_emit(
      block->matmul.threads->kernel,
      (ey_value_t){EY_K_AWAIT_WGMMA, .bits = (uint64_t)unfinished * count, .parts = accumulators,
                   .part_count = accumulators ? count * block->columns / 2 : 0});
}

// ---- The results ----

ey_accumulator_map_t ey_map_accumulators(const ey_block_t *block) {
  const ey_matrix_unit_t *unit = block->matmul.unit;
  ey_graph_t *graph = block->matmul.threads->graph;
  if (unit->kind == EY_UNIT_OPAQUE) return (ey_accumulator_map_t){0};
  rectangle_t rectangle = rectangle_of_subgroup(block);
  ey_origin_t lane = ey_lane_origin(block->matmul.threads, &unit->c);
  EY_LIST(ey_position_t) positions = {0};
  for (int row = 0; row < rectangle.rows / unit->m * rectangle.spacing; row += rectangle.spacing)
    for (int column = 0; column < rectangle.columns; column += unit->n)
      for (int i = 0; i < ey_fragment_size(&unit->c); i++) {
        ey_position_t at = ey_layout_position(unit->c.element, i);
        EY_PUSH(graph->arena, positions, {row + at.row, column + at.column});
      }
  ey_origin_t first = {ey_index_add(graph, rectangle.first.row, lane.row),
                       ey_index_add(graph, rectangle.first.column, lane.column)};
  return (ey_accumulator_map_t){first, positions.items, positions.count,
                                EY_MIN(ey_fragment_run(&unit->c), 4)};
}

// Writes the accumulators of the rows of `band`, which starts at `first_row` of its block.
static void store_band(const ey_block_t *band, ey_index_t first_row, ey_value_t **accumulators) {
  ey_threads_t *threads = band->matmul.threads;
  ey_graph_t *graph = threads->graph;
  if (band->matmul.unit->kind == EY_UNIT_OPAQUE)
    ey_k_emit(threads->kernel,
              (ey_value_t){EY_K_COOPERATIVE_STORE,
                           .bits = ey_pack_matrix_sizes(band->rows, band->pitch, 0, 0),
                           .operands = {ey_lower_lookup(threads->lowering, band->accumulators),
                                        ey_lower_index(threads->lowering, first_row)}});
  ey_accumulator_map_t map = ey_map_accumulators(band);
  for (int i = 0; i < map.count; i += map.run)
    ey_store_accumulators(band, ey_int(graph, 0),
                          ey_index_offset(graph, map.first.row, map.positions[i].row),
                          ey_index_offset(graph, map.first.column, map.positions[i].column),
                          accumulators + i, map.run);
}

// A block that is too large for shared memory goes out in bands. With an opaque unit, so does one
// that would take more than its tiles did.
void ey_store_block(const ey_block_t *block, ey_value_t **accumulators) {
  ey_threads_t *threads = block->matmul.threads;
  ey_graph_t *graph = threads->graph;
  ey_block_t band = *block;
  bool is_opaque = block->matmul.unit->kind == EY_UNIT_OPAQUE;
  int64_t room = is_opaque ? threads->kernel->shared_bytes : threads->gpu->shared_bytes;
  while (ey_accumulator_bytes(&block->matmul, band.rows, band.columns, 1) > room) band.rows /= 2;
  ey_allocate_accumulators(&band, 1);
  // Plain threads have other variables for each band, so their bands cannot share a loop.
  int bands = block->rows / band.rows, copies = ey_uses_matrix_unit(&block->matmul) ? 1 : bands;
  ey_index_t round = ey_lower_loop(threads->lowering, ey_int(graph, bands / copies));
  for (int i = 0; i < copies; i++, accumulators += ey_map_accumulators(&band).count) {
    ey_index_t first_row = ey_index_scale(graph, ey_index_offset(graph, round, i), band.rows);
    band.first_row = ey_index_add(graph, block->first_row, first_row);
    store_band(&band, first_row, accumulators);
    ey_emit_epilogue(&band);
    if (bands > 1) ey_emit_marker(threads, EY_K_BARRIER, EY_BARRIER_WORKGROUP);
  }
  ey_lower_end_loop(threads->lowering, round);
}
