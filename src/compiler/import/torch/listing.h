// The table's contents, for the Python package, which decomposes the operators that it lacks.
#pragma once

#include "base/arena.h"

// The name of each operator, followed by the parameters that its row reads.
ey_strings_t ey_aten_list_operators(ey_arena_t *arena);
