// Deals kernels out to translation units, which compile side by side and are cached one by one.
//
// Starting a C compiler costs about as much as one kernel does, so each unit has several. What it
// has depends only on those kernels' own text, and not on their numbers or on the rest of the
// model. So a change to one kernel changes one unit, or two.
#pragma once

#include "base/arena.h"

typedef struct {
  ey_text_t source;
  EY_LIST(int) ordinals;  // of its kernels, which the source names by their places in this list
} ey_c_unit_t;

typedef EY_LIST(ey_c_unit_t) ey_c_units_t;

// The longest come first.
ey_c_units_t ey_make_c_units(ey_arena_t *arena, int lanes, const ey_text_t *kernels, int count);
// Gives the kernels in a unit's object file their real names, ey_kernel_ORDINAL.
void ey_name_kernels(const ey_c_unit_t *unit, ey_text_t object);
