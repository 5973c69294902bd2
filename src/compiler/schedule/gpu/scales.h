// The pass that moves constant factors out of the operands of 16-bit matmuls.
#pragma once

#include "compiler/passes/passes.h"

void ey_pass_move_scales(ey_pass_context_t *context);
