// The schedule for padding, pooling and other windows that slide along the columns. Only the ends
// of a row meet the border, so the rest needs no mask, clamp or gather:
//
//   for each run of rows by a run of columns, in parallel:
//     for each row:
//       for each few vectors of its interior, and then each one left:  the simple store
//       for each vector before and after those:                        the whole store
//
// The two sides of a mirrored, clamped or wrapped row each have a simple store too.
#pragma once

#include "compiler/analysis/nest.h"
#include "compiler/kernel/lower.h"

// Emits a whole kernel and gives true, if the nest suits this schedule.
bool ey_distribute_borders(ey_lowering_t *lowering, ey_nest_t nest);
