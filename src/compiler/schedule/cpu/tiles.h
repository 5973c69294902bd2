// A register tile, as tiles.c and prefetching.c share it.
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

// Emits the prefetches that go before a tile's loops, and sets the lowering's own, for within them.
// `copies` are the tile's stores.
void ey_prefetch_for_tile(const ey_tile_t *tile, ey_exprs_t copies, ey_index_t panel);
