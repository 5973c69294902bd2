// Puts kernels that need nothing from one another side by side, for a device that overlaps them.
//
// The usual order finishes one branch of the graph before it starts the next. Here each step gets a
// level, one above those of its inputs, and the steps are sorted by that. A step moves only a few
// levels, since its result then lives longer, and never past an effect.
#pragma once

#include "compiler/host/plan.h"

// `steps` are all of a function's, in an order in which they can run.
void ey_order_by_levels(ey_plan_t *plan, ey_step_t **steps, int count);
