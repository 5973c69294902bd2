// The pass that spares a GPU the storing of cheap nodes.
#pragma once

#include "compiler/passes/passes.h"

void ey_pass_recompute(ey_pass_context_t *context);
