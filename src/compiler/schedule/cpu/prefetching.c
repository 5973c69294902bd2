// What a register tile fetches ahead of its use, where the hardware would not foresee it in time:
//
//   a contraction  the next block of weights, or else the next tile's rows of the LHS, a little at
//                  each step; and before its sum, the lines of its own epilogue
//   a window       the next tile's results and new lines of the image, a share in each panel
#include "compiler/schedule/cpu/tiles.h"

#define LINE_BITS 512
// With more, a tile takes so long that the wait for its rows does not count.
#define MOST_PANELS_TO_FETCH_ROWS 6
#define MOST_WINDOW_STRIDE 2
// A product has loads to spare for prefetching. A window has none, so a needless prefetch slows it.
#define CACHES_FOR_PRODUCTS 0.5
#define CACHES_FOR_WINDOWS 2

// Whether it is of data that would fill the L2 cache more than so many times.
static bool is_large(const ey_tiling_t *tiling, ey_expr_t access, double caches) {
  return access->node && !access->node->is_constant && !access->indices[0]->has_values &&
         (double)ey_estimate(ey_byte_size(tiling->lowering->graph, access->node)) >
             caches * (double)tiling->cpu->cache_bytes;
}

// 0 if it is not known.
static int64_t static_stride(ey_graph_t *graph, ey_index_t offset, ey_index_t axis) {
  ey_index_t stride = ey_index_stride(graph, offset, axis);
  return stride && ey_is_static(stride) ? stride->constant : 0;
}

static ey_index_t with_steps_at_zero(const ey_tiling_t *tiling, ey_index_t offset) {
  ey_graph_t *graph = tiling->lowering->graph;
  for (int i = 0; i < tiling->steps.count; i++)
    offset = ey_index_substitute(graph, offset, tiling->steps.at[i], ey_int(graph, 0));
  return offset;
}

static int weights_per_line(const ey_tiling_t *tiling) {
  return LINE_BITS / ey_dtype_bits(tiling->packed_weights->dtype);
}

// While one block of weights is used by every row tile, the next is fetched at an even pace.
static ey_index_t next_block_offset(const ey_tile_t *tile, ey_index_t panel, ey_index_t offset) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_graph_t *graph = tiling->lowering->graph;
  ey_indices_t extents = ey_extents(tiling->steps);
  ey_index_t block = ey_int(graph, tiling->block_panels);
  bool has_bands = tiling->has_row_bands;
  ey_index_t tiles = has_bands ? tile->macro.tile_count : tiling->row_tiles;
  ey_index_t position =
      has_bands ? ey_index_sub(graph, tile->tile, tile->macro.first_tile) : tile->tile;
  ey_index_t visit = ey_index_add(graph, ey_index_mul(graph, position, block),
                                  ey_index_sub(graph, panel, tile->macro.first_panel));
  ey_index_t step = ey_index_add(graph, ey_index_mul(graph, visit, ey_product(graph, extents)),
                                 ey_ravel(graph, tiling->steps, extents));
  ey_index_t pace = ey_index_ceil_div(graph, ey_int(graph, tiling->width), tiles);
  pace = ey_index_min(graph, pace,
                      ey_int(graph, weights_per_line(tiling) / (ey_is_static(pace) ? 1 : 4)));
  tiling->lowering->prefetch_interval = (int)(weights_per_line(tiling) / EY_MAX(pace->high, 1));
  offset = ey_index_substitute(graph, offset, tiling->panel,
                               ey_index_add(graph, tile->macro.first_panel, block));
  return ey_index_add(graph, with_steps_at_zero(tiling, offset), ey_index_mul(graph, step, pace));
}

static ey_expr_t weight_prefetch(const ey_tile_t *tile, ey_index_t panel) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_graph_t *graph = tiling->lowering->graph;
  if (!tiling->streams_weights || !tiling->packed_weights) return NULL;
  ey_expr_t load = ey_substitute(graph, tiling->packed_weights, tiling->batch,
                                 ey_unravel(graph, tile->macro.batch, ey_extents(tiling->batch)));
  ey_index_t offset =
      ey_index_substitute(graph, load->indices[0], tiling->within, ey_int(graph, 0));
  if (tiling->row_tiles->high > 1 && tile->row_count > 1) {
    offset = next_block_offset(tile, panel, offset);
  } else {  // each weight is used once, as it arrives
    offset = ey_index_offset(graph, ey_index_substitute(graph, offset, tiling->panel, panel),
                             tiling->cpu->tuning->prefetch_distance);
    tiling->lowering->prefetch_interval = EY_MAX(weights_per_line(tiling) / tiling->width, 1);
  }
  return ey_flat_access(graph, EY_EXPR_LOAD, load->node, offset, NULL, 0);
}

static bool is_outside_loops(ey_expr_t access, ey_expr_t store) {
  for (int i = 0; i < access->axes.count; i++)
    if (!ey_expr_uses(store, access->axes.items[i])) return false;
  return true;
}

// The sum leaves time to fetch the lines that the epilogue will read and write.
static void prefetch_epilogue(const ey_tile_t *tile, ey_exprs_t copies) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_lowering_t *lowering = tiling->lowering;
  int vectors = EY_MAX(copies.count / tile->row_count, 1);
  for (int i = 0; i < copies.count; i++) {
    if (i % vectors * tiling->lanes % (LINE_BITS / 32)) continue;
    ey_exprs_t parts = ey_expr_parts(lowering->graph, &copies.items[i], 1);
    for (int j = 0; j < parts.count; j++) {
      ey_expr_t access = parts.items[j];
      if (is_large(tiling, access, CACHES_FOR_PRODUCTS) && !ey_guard_of(access) &&
          ey_index_stride(lowering->graph, access->indices[0], lowering->lane) ==
              ey_int(lowering->graph, 1) &&
          is_outside_loops(access, copies.items[i]))
        ey_lower_prefetch(lowering, access);
    }
  }
}

// The next tile's rows lie in one stretch, which each step of each panel moves along.
static ey_expr_t next_rows(const ey_tile_t *tile, ey_expr_t load, ey_index_t panel) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_graph_t *graph = tiling->lowering->graph;
  ey_index_t step = tiling->steps.at[0];
  int64_t pace = ey_ceil_div(tile->row_count, tiling->block_panels);
  ey_index_t start =
      ey_index_substitute(graph, with_steps_at_zero(tiling, load->indices[0]), tiling->rows.at[0],
                          ey_index_offset(graph, tile->first_row, tile->row_count));
  ey_index_t done = ey_index_add(graph, ey_index_mul(graph, panel, ey_extent(step)), step);
  tiling->lowering->prefetch_interval =
      (int)EY_MAX(LINE_BITS / ey_dtype_bits(load->dtype) / pace, 1);
  return ey_flat_access(graph, EY_EXPR_LOAD, load->node,
                        ey_index_add(graph, start, ey_index_scale(graph, done, pace)), NULL, 0);
}

static ey_expr_t lhs_prefetch(const ey_tile_t *tile, ey_index_t panel) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_graph_t *graph = tiling->lowering->graph;
  if (tiling->rows.count != 1 || tiling->steps.count != 1 || tile->is_rare ||
      tiling->panels->high > EY_MIN(tiling->block_panels, MOST_PANELS_TO_FETCH_ROWS))
    return NULL;
  ey_index_t step = tiling->steps.at[0];
  ey_expr_t sum = ey_only_reduction(graph, tile->store);
  if (!sum || sum->index_count != 1 || sum->indices[0] != step) return NULL;
  ey_exprs_t loads = ey_parts_of_kind(graph, sum, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++) {
    ey_expr_t load = loads.items[i];
    if (is_large(tiling, load, CACHES_FOR_PRODUCTS) && !ey_expr_uses(load, tiling->within) &&
        static_stride(graph, load->indices[0], step) == 1 &&
        ey_index_stride(graph, load->indices[0], tiling->rows.at[0]) == ey_extent(step))
      return next_rows(tile, load, panel);
  }
  return NULL;
}

// Fetches this panel's share of the stretch that the next tile has at `offset`.
static void prefetch_next_stretch(const ey_tile_t *tile, ey_node_t *node, ey_index_t offset,
                                  ey_index_t panel) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_graph_t *graph = tiling->lowering->graph;
  ey_index_t row = tiling->rows.at[0], zero = ey_int(graph, 0);
  int64_t length = static_stride(graph, offset, row) * tile->row_count;
  int64_t share = ey_ceil_div(length, tiling->panels->constant);
  int64_t line = LINE_BITS / ey_dtype_bits(node->dtype);
  if (share > MOST_WINDOW_STRIDE * line * tile->row_count) return;
  offset = ey_index_substitute(graph, offset, row, tile->first_row);
  offset = ey_index_substitute(graph, offset, tiling->panel, zero);
  offset = ey_index_substitute(graph, offset, tiling->within, zero);
  offset = ey_index_add(graph, offset, ey_index_scale(graph, panel, share));
  for (int64_t at = 0; at < share; at += line) {
    ey_index_t ahead = ey_index_offset(graph, offset, length + at);
    ey_lower_prefetch(tiling->lowering, ey_flat_access(graph, EY_EXPR_LOAD, node, ahead, NULL, 0));
  }
}

// A window that moves by two has two lines that the windows above it did not read.
static void prefetch_new_lines(const ey_tile_t *tile, ey_expr_t window, ey_expr_t load,
                               ey_index_t panel) {
  ey_graph_t *graph = tile->tiling->lowering->graph;
  ey_index_t down = window->indices[0], across = window->indices[1], offset = load->indices[0];
  int64_t pixel = static_stride(graph, offset, across);
  int64_t stride = pixel > 0 ? static_stride(graph, offset, tile->tiling->rows.at[0]) / pixel : 0;
  offset = ey_index_substitute(graph, offset, across, ey_int(graph, 0));
  for (int64_t line = 1; line <= stride && stride <= MOST_WINDOW_STRIDE; line++) {
    ey_index_t tap = ey_index_offset(graph, ey_extent(down), -line);
    prefetch_next_stretch(tile, load->node, ey_index_substitute(graph, offset, down, tap), panel);
  }
}

// Within a panel, a tile of windows hops from pixel to pixel, and takes part of a line from each.
static void prefetch_next_windows(const ey_tile_t *tile, ey_index_t panel) {
  const ey_tiling_t *tiling = tile->tiling;
  ey_expr_t window = ey_only_reduction(tiling->lowering->graph, tile->store);
  if (!window || window->index_count != 2 || !ey_is_static(tiling->panels) ||
      tiling->panels->constant < 2)
    return;
  if (is_large(tiling, tile->store, CACHES_FOR_WINDOWS))
    prefetch_next_stretch(tile, tile->store->node, tile->store->indices[0], panel);
  ey_exprs_t loads = ey_parts_of_kind(tiling->lowering->graph, window, EY_EXPR_LOAD);
  for (int i = 0; i < loads.count; i++)
    if (is_large(tiling, loads.items[i], CACHES_FOR_WINDOWS))
      prefetch_new_lines(tile, window, loads.items[i], panel);
}

void ey_prefetch_for_tile(const ey_tile_t *tile, ey_exprs_t copies, ey_index_t panel) {
  ey_lowering_t *lowering = tile->tiling->lowering;
  if (ey_rows_are_windows(tile->tiling) && tile->row_count > 1) prefetch_next_windows(tile, panel);
  if (!tile->tiling->sum) return;
  if (!tile->is_rare) prefetch_epilogue(tile, copies);
  lowering->prefetch = weight_prefetch(tile, panel);
  if (!lowering->prefetch) lowering->prefetch = lhs_prefetch(tile, panel);
}
