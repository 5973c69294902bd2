// Chooses between TMA (tma.c) and a tile loader (tile_loader.c) for an operand.
#include "compiler/schedule/gpu/matmul/tiles.h"

ey_tile_source_t ey_plan_tile_source(ey_threads_t *threads, ey_tile_t tile,
                                     const ey_operand_t *operand, ey_index_t first_row) {
  ey_tile_source_t source = {tile};
  source.uses_tma = ey_plan_tma(threads, tile, operand, first_row, &source.tma);
  if (!source.uses_tma) source.loader = ey_plan_tile_loader(threads, tile, operand, first_row);
  return source;
}
