// One step of an ordered update, for a strip of points that lie together in memory:
//
//   for each vector in the strip:  evaluate the stores, and then perform them
#pragma once

#include "compiler/kernel/lower.h"

// A strip is long enough for the hardware prefetcher to follow.
#define EY_STRIP_COLUMNS 512

// `column` is the only axis of the stores that has no loop yet.
void ey_emit_strip_of_step(ey_lowering_t *lowering, ey_exprs_t stores, ey_index_t column,
                           ey_index_t strip, bool is_scan);
