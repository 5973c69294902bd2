// Emits the loops over a macro tile's register tiles (the nest is in tiling.h).
//
// A register tile is the store unrolled over its rows and vectors. The copies are lowered together,
// so their sums share one loop and its loads. Edges get bodies of their own, to keep masks out of
// the usual one: the last panel is masked, and the last rows take a shorter tile.
#include "compiler/schedule/cpu/tiles.h"

// In the units of ey_expr_cost: any elementary function takes more.
#define LONG_EPILOGUE 16
#define SHORT_EPILOGUE 11  // a bias, a residual and a clamp take no more
#define LONG_SUM 96        // steps
#define ROWS_PER_REPEATED_ROW 150
#define RARE_SHARE 5  // one tile in this many

ey_expr_t ey_only_reduction(ey_graph_t *graph, ey_expr_t expr) {
  ey_exprs_t found = ey_parts_of_kind(graph, expr, EY_EXPR_REDUCE);
  return found.count == 1 && !ey_parts_of_kind(graph, expr, EY_EXPR_FOLD).count ? found.items[0]
                                                                                : NULL;
}

static void add_copies(const ey_tile_t *tile, ey_expr_t store, ey_exprs_t *copies) {
  ey_graph_t *graph = tile->tiling->lowering->graph;
  ey_indices_t axes = tile->tiling->unrolled, extents = ey_extents(axes);
  int64_t count = ey_product(graph, extents)->constant;
  for (int64_t i = 0; i < count; i++) {
    ey_indices_t position = ey_unravel(graph, ey_int(graph, i), extents);
    EY_PUSH(graph->arena, *copies, ey_substitute(graph, store, axes, position));
  }
}

// The columns of one of a panel's vectors.
static ey_index_t lanes_of_vector(const ey_tiling_t *tiling, int vector) {
  ey_graph_t *graph = tiling->lowering->graph;
  ey_index_t lane = tiling->lanes > 1 ? tiling->lowering->lane : ey_int(graph, 0);
  return ey_index_offset(graph, lane, (int64_t)vector * tiling->lanes);
}

static ey_exprs_t unroll_tile(const ey_tile_t *tile, ey_expr_t store, ey_index_t panel,
                              int vectors) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_graph_t *graph = tiling->lowering->graph;
  ey_indices_t axes = tiling->rows;
  ey_append(graph, &axes, tiling->within);
  store = ey_substitute_one(graph, store, tiling->panel, panel);
  ey_exprs_t copies = {0};
  for (int i = 0; i < tile->row_count; i++) {
    ey_index_t row = ey_index_offset(graph, tile->first_row, i);
    if (tile->repeats_last_row && i)
      row = ey_index_min(graph, row, ey_index_offset(graph, tiling->row_count, -1));
    for (int j = 0; j < vectors; j++) {
      ey_indices_t position = ey_unravel(graph, row, ey_extents(tiling->rows));
      ey_append(graph, &position, lanes_of_vector(tiling, j));
      add_copies(tile, ey_substitute(graph, store, axes, position), &copies);
    }
  }
  return copies;
}

static void emit_loops(const ey_tile_t *tile, ey_exprs_t copies, ey_index_t panel) {
  ey_lowering_t *lowering = tile->tiling->lowering;
  ey_prefetch_for_tile(tile, copies, panel);
  lowering->is_in_tile = tile->tiling->sum != NULL;
  // Vectorised reductions already have several vectors in each iteration, and more would only slow
  // the C compiler.
  int budget = lowering->unroll_budget;
  if (tile->tiling->has_vector_reductions || tile->is_rare) lowering->unroll_budget = 1;
  // Each step of a block unpacks its weights by other shifts, which must be constants.
  if (tile->tiling->has_blocks) lowering->unroll_budget = INT16_MAX;
  ey_lower_loops(lowering, copies.items, copies.count);
  lowering->unroll_budget = budget;
  lowering->prefetch = NULL;
  lowering->is_in_tile = false;
}

static int epilogue_cost(ey_graph_t *graph, ey_expr_t store, ey_expr_t sum) {
  return ey_expr_cost(graph, store) - ey_expr_cost(graph, sum);
}

// Lowers what follows the loops in like expressions, one operation of each in turn.
static void lower_abreast(ey_lowering_t *lowering, const ey_expr_t *exprs, int count) {
  ey_expr_t first = exprs[0];
  if (first->kind != EY_EXPR_OP || !first->has_loop || ey_lower_lookup(lowering, first)) return;
  for (int i = 1; i < count; i++)
    if (!ey_is_op(exprs[i], first->op)) return;
  ey_expr_t *operands = EY_NEW_ARRAY(lowering->graph->arena, ey_expr_t, count);
  for (int j = 0; j < first->operand_count; j++) {
    for (int i = 0; i < count; i++) operands[i] = exprs[i]->operands[j];
    lower_abreast(lowering, operands, count);
  }
  for (int i = 0; i < count; i++) ey_lower(lowering, exprs[i]);
}

// An epilogue is a chain in which each operation waits for the last. A processor looks too few
// instructions ahead to overlap many such chains, unless they come interleaved. Short chains go one
// by one, which spreads out their stores.
static void emit_epilogues(ey_lowering_t *lowering, ey_expr_t store, ey_exprs_t copies) {
  ey_expr_t *values = EY_NEW_ARRAY(lowering->graph->arena, ey_expr_t, copies.count);
  for (int i = 0; i < copies.count; i++) values[i] = copies.items[i]->operands[0];
  ey_expr_t sum = ey_only_reduction(lowering->graph, store);
  if (sum && copies.count > 1 && epilogue_cost(lowering->graph, store, sum) > SHORT_EPILOGUE)
    lower_abreast(lowering, values, copies.count);
  ey_lower_stores(lowering, copies.items, copies.count, false);
}

// The tile's one reduction, if what follows it is too long to repeat for each row; or NULL.
static ey_expr_t sum_before_long_epilogue(const ey_tile_t *tile, ey_expr_t store) {
  ey_graph_t *graph = tile->tiling->lowering->graph;
  ey_expr_t sum = ey_only_reduction(graph, store);
  if (tile->row_count < 2 || tile->tiling->unrolled.count || !sum ||
      ey_dtype_bits(sum->dtype) != 32)
    return NULL;
  // After a short sum, the loop would cost the usual body a few percent.
  if (!tile->is_rare && store == tile->store && ey_estimate_steps(sum) < LONG_SUM) return NULL;
  return epilogue_cost(graph, store, sum) > LONG_EPILOGUE ? sum : NULL;
}

// Passes the sums through scratch, to a loop over the rows that holds one copy of the epilogue.
static void emit_epilogue_loop(const ey_tile_t *tile, ey_expr_t store, ey_expr_t sum,
                               ey_index_t panel, int vectors) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t rows = ey_int(graph, tile->row_count);
  ey_node_t *saved =
      ey_lower_scratch(lowering, sum->dtype, (ey_indices_t){2, {rows, ey_extent(tiling->within)}});
  ey_exprs_t sums = unroll_tile(tile, sum, panel, vectors);
  for (int i = 0; i < sums.count; i++) {
    ey_indices_t place = {2, {ey_int(graph, i / vectors), lanes_of_vector(tiling, i % vectors)}};
    sums.items[i] = ey_store(graph, saved, place, sums.items[i], NULL);
  }
  ey_lower_stores(lowering, sums.items, sums.count, false);
  if (tile->repeats_last_row)
    rows = ey_index_min(graph, rows, ey_index_sub(graph, tiling->row_count, tile->first_row));
  ey_index_t counter = ey_lower_loop(lowering, rows);
  ey_tile_t row = {tiling, .first_row = ey_index_add(graph, tile->first_row, counter),
                   .row_count = 1};
  store = ey_replace(graph, store, sum,
                     ey_load(graph, saved, (ey_indices_t){2, {counter, tiling->within}}));
  ey_exprs_t copies = unroll_tile(&row, store, panel, vectors);
  ey_lower_stores(lowering, copies.items, copies.count, false);
  ey_lower_end_loop(lowering, counter);
}

static void emit_copies(const ey_tile_t *tile, ey_expr_t store, ey_index_t panel, int vectors) {
  ey_exprs_t copies = unroll_tile(tile, store, panel, vectors);
  emit_loops(tile, copies, panel);
  ey_expr_t sum = sum_before_long_epilogue(tile, store);
  if (sum)
    emit_epilogue_loop(tile, store, sum, panel, vectors);
  else
    emit_epilogues(tile->tiling->lowering, store, copies);
}

static bool reductions_need_no_mask(const ey_tile_t *tile) {
  ey_graph_t *graph = tile->tiling->lowering->graph;
  ey_expr_t sum = ey_only_reduction(graph, tile->store);
  return sum && sum == ey_only_reduction(graph, tile->masked_store);
}

static int vectors_for(const ey_tiling_t *tiling, ey_index_t columns) {
  return ey_is_static(columns) ? (int)ey_ceil_div(columns->constant, tiling->lanes)
                               : tiling->tile_vectors;
}

static void emit_panel(const ey_tile_t *tile, ey_index_t panel) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t width = ey_int(graph, tiling->width);
  ey_index_t whole_panels = ey_index_div(graph, tiling->column_count, width);
  ey_index_t rest = ey_index_mod(graph, tiling->column_count, width);
  int vectors = tiling->tile_vectors;
  if (tiling->sum && 2 * tile->row_count * vectors > tiling->cpu->registers)
    ey_k_emit(lowering->kernel, (ey_value_t){EY_K_FREE_REGISTERS});
  if (ey_is_int(rest, 0)) {
    emit_copies(tile, tile->store, panel, vectors);
    return;
  }
  int tail_vectors = vectors_for(tiling, rest);
  bool shares_loops = tail_vectors == vectors && reductions_need_no_mask(tile);
  if (shares_loops) emit_loops(tile, unroll_tile(tile, tile->store, panel, vectors), panel);
  ey_index_t last = ey_is_static(rest) && !shares_loops ? whole_panels : panel;
  if (!ey_is_int(whole_panels, 0)) {
    ey_k_if(lowering->kernel,
            ey_lower(lowering, ey_at_most(graph, ey_index_offset(graph, panel, 1), whole_panels)));
    emit_copies(tile, tile->store, panel, vectors);
    ey_k_else(lowering->kernel);
  }
  ey_tile_t edge = *tile;
  edge.is_rare |= whole_panels->low >= RARE_SHARE;
  emit_copies(&edge, tile->masked_store, last, tail_vectors);
  if (!ey_is_int(whole_panels, 0)) ey_k_end(lowering->kernel);
}

// A panel without loops is so brief that to test each one for the edge would slow it.
static void emit_plain_panels(const ey_tile_t *tile) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t width = ey_int(graph, tiling->width), first = tile->macro.first_panel;
  ey_index_t last = ey_index_div(graph, tiling->column_count, width);
  ey_index_t rest = ey_index_mod(graph, tiling->column_count, width);
  ey_index_t whole = ey_index_max(graph, ey_index_sub(graph, last, first), ey_int(graph, 0));
  if (!ey_is_int(last, 0)) {
    ey_index_t counter =
        ey_lower_loop(lowering, ey_index_min(graph, whole, tile->macro.panel_count));
    ey_index_t panel = ey_index_add(graph, first, counter);
    emit_copies(tile, tile->store, panel, tiling->tile_vectors);
    ey_lower_end_loop(lowering, counter);
  }
  ey_k_if(lowering->kernel, ey_lower(lowering, ey_within(graph, whole, tile->macro.panel_count)));
  emit_copies(tile, tile->masked_store, last, vectors_for(tiling, rest));
  ey_k_end(lowering->kernel);
}

static void emit_rows(ey_tile_t *tile, ey_index_t first_row, int row_count) {
  ey_lowering_t *lowering = tile->tiling->lowering;
  tile->first_row = first_row;
  tile->row_count = row_count;
  ey_index_t width = ey_int(lowering->graph, tile->tiling->width);
  if (!tile->store->has_loop &&
      !ey_is_int(ey_index_mod(lowering->graph, tile->tiling->column_count, width), 0)) {
    emit_plain_panels(tile);
    return;
  }
  ey_index_t counter = ey_lower_loop(lowering, tile->macro.panel_count);
  emit_panel(tile, ey_index_add(lowering->graph, tile->macro.first_panel, counter));
  ey_lower_end_loop(lowering, counter);
}

// A thin last tile would be slow, so the rows are evened out: 13 become 5 + 4 + 4, not 6 + 6 + 1.
// Among very many tiles, the last one overlaps its neighbour instead, which needs no second body.
static void emit_static_rows(ey_tile_t *tile) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  int rows = tiling->tile_rows;
  int64_t total = tiling->row_count->constant, tiles = tiling->row_tiles->constant;
  int64_t thin = tiles * rows - total, tall = tiles - thin;
  ey_index_t first_row = ey_index_scale(graph, tile->tile, rows);
  if (thin * ROWS_PER_REPEATED_ROW <= total) {
    emit_rows(tile, thin ? ey_index_min(graph, first_row, ey_int(graph, total - rows)) : first_row,
              rows);
    return;
  }
  ey_k_if(lowering->kernel,
          ey_lower(lowering, ey_at_most(graph, tile->tile, ey_int(graph, tall - 1))));
  tile->is_rare = tall * RARE_SHARE <= tiles;
  emit_rows(tile, first_row, rows);
  ey_k_else(lowering->kernel);
  tile->is_rare = thin * RARE_SHARE <= tiles;
  emit_rows(tile, ey_index_offset(graph, ey_index_scale(graph, tile->tile, rows - 1), tall),
            rows - 1);
  ey_k_end(lowering->kernel);
}

// A matmul by constant weights often has one row, as in decoding. A padded convolution seldom does.
static bool wants_single_row(const ey_tiling_t *tiling) {
  if (tiling->has_vector_reductions) return false;
  ey_expr_t product = tiling->sum->operands[0];
  for (int i = 0; i < product->operand_count; i++)
    if (product->operands[i]->kind == EY_EXPR_LOAD && ey_guard_of(product->operands[i]))
      return false;
  return tiling->weights->is_constant;
}

// The last tile of an unknown number of rows takes the shortest of a few bodies that covers it.
static void emit_dynamic_rows(ey_tile_t *tile, int rows) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t first_row = ey_index_scale(graph, tile->tile, tiling->tile_rows);
  int fewer = rows == tiling->tile_rows ? rows / 2 : rows > 1 && wants_single_row(tiling);
  tile->repeats_last_row = true;
  tile->is_rare = rows < tiling->tile_rows && rows > 1;
  if (fewer) {
    ey_index_t needed = ey_index_offset(graph, first_row, fewer + 1);
    ey_k_if(lowering->kernel, ey_lower(lowering, ey_at_most(graph, needed, tiling->row_count)));
  }
  emit_rows(tile, first_row, rows);
  if (!fewer) return;
  ey_k_else(lowering->kernel);
  emit_dynamic_rows(tile, fewer);
  ey_k_end(lowering->kernel);
}

// Neighbouring windows share loads only if their rows are evenly spaced. So the last tile overlaps
// the one before, and rows too few for a tile go one by one.
static void emit_dynamic_windows(ey_tile_t *tile) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_index_t rows = ey_int(graph, tiling->tile_rows),
             last = ey_index_sub(graph, tiling->row_count, rows);
  ey_k_if(lowering->kernel, ey_lower(lowering, ey_at_most(graph, rows, tiling->row_count)));
  ey_index_t first_row = ey_axis(graph, tiling->row_count);
  ey_lower_bind(
      lowering, first_row,
      ey_lower_index(lowering, ey_index_min(graph, ey_index_mul(graph, tile->tile, rows), last)));
  emit_rows(tile, first_row, tiling->tile_rows);
  ey_k_else(lowering->kernel);
  tile->is_rare = true;
  ey_index_t row = ey_lower_loop(lowering, tiling->row_count);
  emit_rows(tile, row, 1);
  ey_lower_end_loop(lowering, row);
  ey_k_end(lowering->kernel);
}

static void emit_tiles(const ey_tiling_t *tiling, ey_macro_tile_t macro) {
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_expr_t store =
      tiling->packs_at_run_time ? ey_pack_at_run_time(tiling, macro, tiling->store) : tiling->store;
  ey_expr_t masked = ey_mask_accesses(graph, store, tiling->within, ey_column_exists(tiling));
  ey_indices_t position = ey_unravel(graph, macro.batch, ey_extents(tiling->batch));
  ey_tile_t tile = {tiling, macro, ey_substitute(graph, store, tiling->batch, position),
                    ey_substitute(graph, masked, tiling->batch, position)};
  // A contraction has no registers to spare for invariants, and an empty nest may have none to
  // load.
  ey_index_t work =
      tiling->sum ? ey_int(graph, 1) : ey_index_min(graph, tiling->row_count, tiling->column_count);
  ey_expr_t has_work = ey_at_most(graph, ey_int(graph, 1), work);
  ey_lower_if(lowering, has_work);
  if (ey_rows_are_windows(tiling)) ey_skip_padded_lines(&tile);
  if (!tiling->sum) ey_lower_invariant_loads(lowering, &tile.store, 1);
  ey_index_t counter = ey_lower_loop(lowering, macro.tile_count);
  tile.tile = ey_index_add(graph, macro.first_tile, counter);
  if (ey_is_static(tiling->row_count))
    emit_static_rows(&tile);
  else if (ey_rows_are_windows(tiling))
    emit_dynamic_windows(&tile);
  else
    emit_dynamic_rows(&tile, tiling->tile_rows);
  ey_lower_end_loop(lowering, counter);
  ey_lower_end_if(lowering, has_work);
}

// Dequantising a block to scratch pays only if several tiles then read it.
void ey_emit_macro_tile(const ey_tiling_t *tiling, ey_macro_tile_t macro) {
  ey_lowering_t *lowering = tiling->lowering;
  if (!tiling->packs_at_run_time || !tiling->weights->is_constant || tiling->row_count->low > 1) {
    emit_tiles(tiling, macro);
    return;
  }
  ey_tiling_t single = *tiling;
  single.packs_at_run_time = false;
  single.tile_rows = 1;
  single.row_count = single.row_tiles = ey_int(lowering->graph, 1);
  ey_k_if(lowering->kernel,
          ey_lower(lowering, ey_at_most(lowering->graph, tiling->row_count, single.row_count)));
  emit_tiles(&single, (ey_macro_tile_t){macro.batch, ey_int(lowering->graph, 0), single.row_tiles,
                                        macro.first_panel, macro.panel_count});
  ey_k_else(lowering->kernel);
  emit_tiles(tiling, macro);
  ey_k_end(lowering->kernel);
}

void ey_emit_nest(const ey_tiling_t *tiling) {
  ey_lowering_t *lowering = tiling->lowering;
  ey_graph_t *graph = lowering->graph;
  ey_indices_t extents = ey_extents(tiling->batch), counters = {extents.count};
  for (int i = 0; i < extents.count; i++) counters.at[i] = ey_lower_loop(lowering, extents.at[i]);
  ey_index_t zero = ey_int(graph, 0), block = zero;
  ey_macro_tile_t macro = {ey_ravel(graph, counters, extents), zero, tiling->row_tiles,
                           tiling->first_panel,
                           ey_index_sub(graph, tiling->end_panel, tiling->first_panel)};
  if (tiling->sum) {
    ey_index_t size = ey_int(graph, tiling->block_panels);
    block = ey_lower_loop(lowering, ey_index_ceil_div(graph, macro.panel_count, size));
    macro.first_panel = ey_index_add(graph, macro.first_panel, ey_index_mul(graph, block, size));
    macro.panel_count =
        ey_index_min(graph, size, ey_index_sub(graph, tiling->end_panel, macro.first_panel));
  }
  ey_emit_macro_tile(tiling, macro);
  ey_lower_end_loop(lowering, block);
  for (int i = extents.count - 1; i >= 0; i--) ey_lower_end_loop(lowering, counters.at[i]);
}
