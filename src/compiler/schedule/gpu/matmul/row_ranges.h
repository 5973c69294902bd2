// A matmul whose number of rows is not known has a kernel for each of a few ranges of it.
#pragma once

#include "compiler/schedule/gpu/matmul/tiles.h"

// The rows after those of the range before, up to `most`.
typedef struct {
  int64_t most, usual;
  bool is_streamed;
  ey_tile_plan_t plan;
} ey_row_range_t;

typedef EY_LIST(ey_row_range_t) ey_row_ranges_t;

// In order, and covering every number of rows but zero.
ey_row_ranges_t ey_choose_row_ranges(const ey_matmul_t *matmul);
// The matmul as that range's kernel sees it.
ey_matmul_t ey_within_range(const ey_matmul_t *matmul, ey_row_range_t range);
