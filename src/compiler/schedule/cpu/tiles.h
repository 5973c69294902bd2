// A register tile, for the files that emit one.
#pragma once

#include "compiler/schedule/cpu/tiling.h"

typedef struct {
  const ey_tiling_t *tiling;
  ey_macro_tile_t macro;
  ey_expr_t store, masked_store;  // the second is safe in a panel that passes the last column
  ey_index_t tile;
  ey_index_t first_row;
  int row_count;
  bool repeats_last_row;  // in place of rows past the end
  bool is_rare;           // it has so little of the work that unrolling would not repay compiling
} ey_tile_t;

// The only loop in `expr`, if that is a reduction; or NULL.
ey_expr_t ey_only_reduction(ey_graph_t *graph, ey_expr_t expr);
// Has a tile of windows sum only over the lines that are not padding.
void ey_skip_padded_lines(ey_tile_t *tile);
// Emits the prefetches that go before a tile's loops, and sets the lowering's own, for within them.
// `copies` are the tile's stores.
void ey_prefetch_for_tile(const ey_tile_t *tile, ey_exprs_t copies, ey_index_t panel);
