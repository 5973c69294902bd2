// Plans a nest's tiling: which axes are rows and columns, the register tile, and the cache blocks.
// A contraction takes the tile that best keeps the FMA units busy. Other work takes a few vectors.
#include "compiler/schedule/cpu/tiling.h"

#include "compiler/schedule/cpu/dot_tiles.h"

#define MAX_TILE_VECTORS 4
#define MOST_GATHER_COST 12
#define MOST_SCATTERED 4  // results of one lane, which lie side by side
// Enough accumulators to hide the latency of an FMA. Fewer rows than a tile go one by one, so an
// image of unknown width takes half as many.
#define WINDOW_TILE_ROWS 8
// A single band of rows is shared among the cores by its blocks alone.
#define LEAST_BLOCKS 24
#define MOST_TILES_TO_SHIFT 8
#define RARE_REPEAT 8  // one column in this many

// Whether some data that is not constant lies contiguous along `axis`.
static bool reads_along(ey_graph_t *graph, ey_expr_t store, ey_index_t axis) {
  ey_exprs_t loads = ey_parts_of_kind(graph, store, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (!loads.items[i]->is_constant &&
        ey_index_stride(graph, loads.items[i]->indices[0], axis) == ey_int(graph, 1))
      return true;
  return false;
}

// A last axis that would leave most lanes idle gives way to a long one, though that scatters
// stores. It does so more readily if the data lies along the long one, or the work is costly. A
// matmul keeps its columns, unless padding keeps that axis from sharing weights, as in a transposed
// convolution's phases.
static void prefer_long_columns(ey_graph_t *graph, const ey_cpu_t *cpu, ey_nest_t *nest) {
  if (nest->axes.count < 2) return;
  ey_index_t *last = &nest->axes.at[nest->axes.count - 1], shorter = *last, longer = last[-1];
  bool follows_data =
      reads_along(graph, nest->store, longer) && !reads_along(graph, nest->store, shorter);
  ey_contraction_t matmul;
  if (ey_find_matmul(graph, nest->store, &matmul) &&
      !(follows_data && ey_expr_uses(matmul.rhs, longer)))
    return;
  int most = EY_MAX(cpu->lanes / 4, follows_data ? EY_MIN(cpu->lanes / 2, MOST_SCATTERED) : 0);
  if (!nest->store->has_loop && ey_expr_cost(graph, nest->store) >= ey_ops[EY_OP_exp].cost)
    most = EY_MAX(most, MOST_SCATTERED - 1);
  if (ey_extent(shorter)->high > most || ey_estimate(ey_extent(longer)) < cpu->lanes) return;
  *last = longer;
  last[-1] = shorter;
}

// With less than a vector of columns, a gather or a store of 64-bit elements would be masked, and
// so go lane by lane anyway.
static bool has_too_few_columns(const ey_tiling_t *tiling, ey_index_t column) {
  ey_expr_t store = tiling->store;
  if (store->has_loop) return tiling->column_count->high <= 1;
  ey_graph_t *graph = tiling->lowering->graph;
  ey_exprs_t loads = ey_parts_of_kind(graph, store, EY_EXPR_LOAD);
  bool goes_by_lane =
      ey_count_gathers(graph, loads, column, false) || ey_dtype_bits(store->dtype) == 64;
  return tiling->column_count->high < (goes_by_lane ? tiling->lanes : 4);
}

// Positions along an axis of unknown size take 64 bits, which are dearer to clamp in vectors than
// one at a time. That counts if there is little else to do.
static bool only_gathers_far(ey_graph_t *graph, ey_expr_t store, ey_index_t column) {
  if (store->has_loop || ey_expr_cost(graph, store) > MOST_GATHER_COST) return false;
  ey_atoms_t atoms = ey_expr_atoms(graph, &store, 1);
  for (int i = 0; i < atoms.count; i++)
    if (atoms.items[i]->kind == EY_ATOM_VALUE && atoms.items[i]->high > INT32_MAX &&
        ey_index_uses(atoms.items[i]->index, column))
      return true;
  return false;
}

static ey_index_t column_axis(ey_graph_t *graph, ey_nest_t *nest) {
  return nest->axes.count ? nest->axes.at[--nest->axes.count] : ey_axis(graph, ey_int(graph, 1));
}

ey_expr_t ey_column_operand(const ey_contraction_t *contraction, ey_index_t column) {
  bool in_data = ey_expr_uses(contraction->lhs, column);
  if (in_data == ey_expr_uses(contraction->rhs, column)) return NULL;
  return in_data ? contraction->lhs : contraction->rhs;
}

int ey_registers_per_vector(ey_expr_t sum) { return ey_dtype_bits(sum->dtype) == 64 ? 2 : 1; }

// What a step of an integer product needs beside its operands, if it takes several instructions.
static int spare_registers(const ey_tiling_t *tiling, int vectors) {
  ey_expr_t step = tiling->sum->operands[0];
  if (ey_is_op(step, EY_OP_dot4_small)) return 2;  // the product, and a vector of ones
  if (ey_is_op(step, EY_OP_dot2) && tiling->cpu->has_widening_sums) return 2;  // to sort halves
  // A row's products wait to be added. The last takes the register of the broadcast.
  return ey_is_op(step, EY_OP_dot2) && tiling->cpu->has_byte_pairs ? vectors - 1 : 0;
}

static int most_rows(const ey_tiling_t *tiling, int vectors) {
  int registers = tiling->cpu->registers / ey_registers_per_vector(tiling->sum);
  registers -= spare_registers(tiling, vectors);
  int rows = EY_MIN((registers - vectors - 1) / vectors, tiling->cpu->tuning->most_tile_rows);
  return (int)EY_MAX(EY_MIN(rows, tiling->row_count->high), 1);
}

// The fraction of the FMA units' time that a tile of this many vectors would fill.
static double tile_merit(const ey_tiling_t *tiling, int vectors) {
  int rows = most_rows(tiling, vectors);
  int64_t needed = ey_ceil_div(EY_MAX(ey_estimate(tiling->column_count), 1), tiling->lanes);
  double filled = (double)needed / (double)(ey_ceil_div(needed, vectors) * vectors);
  vectors *= ey_registers_per_vector(tiling->sum);
  double busy = EY_MIN((double)(rows * vectors) / tiling->cpu->tuning->busy_accumulators, 1);
  double products_per_load = (double)(rows * vectors) / (rows + 2 * vectors);
  return filled * busy + 0.02 * products_per_load;
}

static void plan_contraction_tile(ey_tiling_t *tiling, const ey_contraction_t *contraction) {
  tiling->tile_vectors = 1;
  if (contraction->over_blocks) {
    // Unpacking the weights takes the registers that more vectors would.
    tiling->tile_rows = most_rows(tiling, 1);
    return;
  }
  for (int vectors = 2; vectors <= MAX_TILE_VECTORS; vectors++)
    if (tile_merit(tiling, vectors) > tile_merit(tiling, tiling->tile_vectors))
      tiling->tile_vectors = vectors;
  tiling->tile_rows = most_rows(tiling, tiling->tile_vectors);
}

// Whether a reduction reads one tensor, in spans that follow one another along `axis`.
static bool reads_spans(ey_graph_t *graph, ey_expr_t sum, ey_index_t axis) {
  ey_exprs_t loads = ey_parts_of_kind(graph, sum, EY_EXPR_LOAD);
  if (sum->index_count != 1 || loads.count != 1) return false;
  ey_index_t offset = loads.items[0]->indices[0];
  ey_index_t step = ey_index_stride(graph, offset, sum->indices[0]);
  return step && ey_index_stride(graph, offset, axis) ==
                     ey_index_mul(graph, step, ey_extent(sum->indices[0]));
}

static bool has_window(ey_graph_t *graph, ey_expr_t store, ey_index_t axis) {
  ey_exprs_t sums = ey_parts_of_kind(graph, store, EY_EXPR_REDUCE);
  return sums.count == 1 && ey_expr_uses(sums.items[0], axis) &&
         ey_estimate_steps(sums.items[0]) <= 256 && !reads_spans(graph, sums.items[0], axis);
}

// A window overlaps its neighbours along the row, so several are summed together. Other loops need
// only enough vectors to hide latency.
static void plan_plain_tile(ey_tiling_t *tiling, ey_expr_t store) {
  ey_graph_t *graph = tiling->lowering->graph;
  tiling->tile_rows = tiling->tile_vectors = 1;
  if (tiling->lanes == 1 || tiling->unrolled.count) return;
  ey_indices_t *batch = &tiling->batch;
  if (batch->count && has_window(graph, store, batch->at[batch->count - 1])) {
    ey_append(graph, &tiling->rows, batch->at[--batch->count]);
    tiling->tile_rows = WINDOW_TILE_ROWS / (ey_is_static(ey_extent(tiling->rows.at[0])) ? 1 : 2);
    return;
  }
  int cost = ey_expr_cost(graph, store);
  int vectors = cost > (store->has_loop ? 24 : 5) ? 1 : store->has_loop ? MAX_TILE_VECTORS : 2;
  if (!ey_is_static(tiling->column_count) && !store->has_loop) vectors = 1;
  int64_t needed = ey_ceil_div(EY_MAX(ey_estimate(tiling->column_count), 1), tiling->lanes);
  if (!store->has_loop && tiling->column_count->high < (int64_t)vectors * tiling->lanes) needed = 1;
  tiling->tile_vectors = (int)EY_MIN(vectors, needed);
}

static void count_tiles(ey_tiling_t *tiling) {
  ey_graph_t *graph = tiling->lowering->graph;
  tiling->width = tiling->tile_vectors * tiling->lanes;
  tiling->row_count = ey_product(graph, ey_extents(tiling->rows));
  tiling->row_tiles = ey_index_ceil_div(graph, tiling->row_count, ey_int(graph, tiling->tile_rows));
  if (ey_is_static(tiling->row_count) && tiling->row_count->constant > 0)
    tiling->tile_rows = (int)ey_ceil_div(tiling->row_count->constant, tiling->row_tiles->constant);
  tiling->panels = ey_index_ceil_div(graph, tiling->column_count, ey_int(graph, tiling->width));
  tiling->first_panel = ey_int(graph, 0);
  tiling->end_panel = tiling->panels;
}

static double estimate_cycles(const ey_tiling_t *tiling) {
  ey_graph_t *graph = tiling->lowering->graph;
  double instructions = 2 + ey_expr_cost(graph, tiling->store);
  ey_exprs_t parts = ey_expr_parts(graph, &tiling->store, 1);
  for (int i = 0; i < parts.count; i++) {
    ey_expr_t part = parts.items[i];
    if (part->kind == EY_EXPR_REDUCE || part->kind == EY_EXPR_FOLD)
      instructions +=
          ey_estimate_steps(part) * (part == tiling->sum ? 1 : ey_expr_cost(graph, part));
  }
  return instructions / 2 * tiling->tile_rows * tiling->tile_vectors;
}

static double loaded_bytes(ey_graph_t *graph, ey_expr_t expr) {
  ey_exprs_t loads = ey_parts_of_kind(graph, expr, EY_EXPR_LOAD);
  double bytes = 0;
  for (int i = 0; i < loads.count; i++)
    bytes += (double)ey_estimate(ey_byte_size(graph, loads.items[i]->node));
  return bytes;
}

// Halves stay as they are stored if a vector of them is cheap to widen, which halves the traffic.
// The shift that widens bf16 takes turns from the FMA units, so it suits only a few rows.
static bool widens_in_tile(const ey_tiling_t *tiling, ey_dtype_t dtype) {
  return tiling->cpu->widens_halves &&
         (dtype == EY_F16 || (dtype == EY_BF16 && tiling->row_tiles->high <= MOST_TILES_TO_SHIFT));
}

static ey_expr_t packed_load(const ey_tiling_t *tiling) {
  ey_expr_t weights = tiling->weights;
  if (tiling->has_blocks) weights = ey_largest_load(tiling->lowering->graph, weights);
  if (ey_is_op(weights, EY_OP_cast) && widens_in_tile(tiling, weights->operands[0]->dtype))
    weights = weights->operands[0];
  return weights->is_constant && weights->kind == EY_EXPR_LOAD ? weights : NULL;
}

static void plan_blocks(ey_tiling_t *tiling) {
  ey_graph_t *graph = tiling->lowering->graph;
  ey_contraction_t contraction;
  tiling->sum = NULL;
  if (!ey_find_contraction(graph, tiling->store, &contraction)) return;
  tiling->weights = ey_column_operand(&contraction, tiling->within);
  if (!tiling->weights) return;
  tiling->sum = contraction.sum;
  tiling->steps =
      contraction.over_blocks ? ey_expr_indices(contraction.over_blocks) : (ey_indices_t){0};
  for (int i = 0; i < contraction.sum->index_count; i++)
    ey_append(graph, &tiling->steps, contraction.sum->indices[i]);
  ey_expr_t data = tiling->weights == contraction.lhs ? contraction.rhs : contraction.lhs;
  tiling->packed_weights = packed_load(tiling);
  tiling->packs_at_run_time =
      !tiling->packed_weights && !contraction.over_blocks && tiling->row_tiles->high > 1;
  double weight_bytes = loaded_bytes(graph, tiling->weights);
  tiling->has_row_bands = tiling->weights->is_constant && tiling->row_tiles->high > EY_BAND_TILES &&
                          weight_bytes > (double)tiling->cpu->cache_bytes / 2;
  tiling->streams_weights = tiling->has_row_bands || weight_bytes >= loaded_bytes(graph, data);
  ey_expr_t element = tiling->packed_weights ? tiling->packed_weights : tiling->weights;
  double panel_bytes = EY_MAX(ey_estimate_product(ey_extents(tiling->steps)), 1) * tiling->width *
                       ey_dtype_bits(element->dtype) / 8;
  int64_t panels = EY_MAX(ey_estimate(tiling->panels), 1);
  int64_t most = (int64_t)EY_MAX((double)tiling->cpu->cache_bytes / 4 / panel_bytes, 1);
  if (tiling->has_row_bands && !ey_is_static(tiling->row_tiles))
    most = EY_MAX(EY_MIN(most, panels / LEAST_BLOCKS), 1);
  tiling->block_panels = ey_ceil_div(panels, ey_ceil_div(panels, most));
}

// Whether a column can be stored twice, and start anywhere. Work in place would be done twice over.
static bool can_repeat_columns(ey_lowering_t *lowering, ey_expr_t store) {
  const ey_value_t *target = ey_lower_lookup(lowering, store->node);
  if (!target) target = ey_k_binding(lowering->kernel, store->node);
  ey_exprs_t loads = ey_parts_of_kind(lowering->graph, store, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (ey_dtype_bits(loads.items[i]->dtype) < 8 ||
        ey_lower_lookup(lowering, loads.items[i]->node) == target)
      return false;
  return true;
}

// A last panel that overlaps its neighbour needs neither masks nor a body of its own.
static bool overlaps_last_panel(const ey_tiling_t *tiling) {
  if (tiling->weights || !ey_is_static(tiling->column_count)) return false;
  int64_t columns = tiling->column_count->constant;
  int64_t repeated = tiling->panels->constant * tiling->width - columns;
  return repeated && columns > tiling->width &&
         (repeated < tiling->lanes || repeated * RARE_REPEAT <= columns) &&
         can_repeat_columns(tiling->lowering, tiling->store);
}

static void split_columns(ey_tiling_t *tiling, ey_index_t column) {
  ey_graph_t *graph = tiling->lowering->graph;
  tiling->panel = ey_axis(graph, tiling->panels);
  tiling->within = ey_axis(graph, ey_int(graph, tiling->width));
  ey_index_t start = ey_index_scale(graph, tiling->panel, tiling->width);
  if (overlaps_last_panel(tiling)) {
    start =
        ey_index_min(graph, start, ey_index_offset(graph, tiling->column_count, -tiling->width));
    tiling->column_count = ey_index_scale(graph, tiling->panels, tiling->width);
  }
  tiling->store =
      ey_substitute_one(graph, tiling->store, column, ey_index_add(graph, start, tiling->within));
}

ey_expr_t ey_column_exists(const ey_tiling_t *tiling) {
  ey_graph_t *graph = tiling->lowering->graph;
  ey_index_t start = ey_index_scale(graph, tiling->panel, tiling->width);
  return ey_within(graph, ey_index_add(graph, start, tiling->within), tiling->column_count);
}

// `nest` has lost its last axis, the column.
static void plan_tile(ey_tiling_t *tiling, ey_nest_t nest, ey_index_t column) {
  ey_graph_t *graph = tiling->lowering->graph;
  if (tiling->has_vector_reductions)
    tiling->store = ey_vectorize_reductions(tiling->lowering, tiling->store, EY_PARTIAL_VECTORS);
  if (has_too_few_columns(tiling, column) || only_gathers_far(graph, tiling->store, column))
    tiling->lanes = 1;
  ey_contraction_t contraction;
  if (tiling->lanes > 1 && ey_find_contraction(graph, tiling->store, &contraction))
    tiling->weights = ey_column_operand(&contraction, column);
  for (int i = 0; i < nest.axes.count; i++) {
    bool is_row = tiling->weights && !ey_expr_uses(tiling->weights, nest.axes.at[i]);
    ey_append(graph, is_row ? &tiling->rows : &tiling->batch, nest.axes.at[i]);
  }
  if (tiling->weights) {
    tiling->sum = contraction.sum;
    tiling->has_blocks = contraction.over_blocks;
    tiling->row_count = ey_product(graph, ey_extents(tiling->rows));
    plan_contraction_tile(tiling, &contraction);
  } else {
    plan_plain_tile(tiling, tiling->store);
  }
}

ey_tiling_t ey_plan_tiling(ey_lowering_t *lowering, const ey_cpu_t *cpu, ey_nest_t nest) {
  ey_graph_t *graph = lowering->graph;
  ey_tiling_t tiling = {lowering, cpu, .unrolled = nest.unrolled, .store = nest.store};
  tiling.has_vector_reductions = ey_prefers_vector_reductions(graph, cpu, &nest);
  tiling.lanes = tiling.has_vector_reductions ? 1 : cpu->lanes;
  if (!tiling.has_vector_reductions) prefer_long_columns(graph, cpu, &nest);
  ey_nest_t outer = nest;
  ey_index_t column = column_axis(graph, &outer);
  tiling.column_count = ey_extent(column);
  if (tiling.has_vector_reductions && ey_suits_dot_tiles(graph, cpu, &nest))
    ey_plan_dot_tile(&tiling, &nest);
  else
    plan_tile(&tiling, outer, column);
  count_tiles(&tiling);
  split_columns(&tiling, column);
  if (tiling.lanes > 1) ey_pack_constants(&tiling);
  if (tiling.sum) plan_blocks(&tiling);
  tiling.tile_cycles = estimate_cycles(&tiling);
  return tiling;
}
