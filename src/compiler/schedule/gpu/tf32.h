// The pass that rounds the operands of matmuls for --precision=tf32.
#pragma once

#include "compiler/passes/passes.h"

void ey_pass_round_to_tf32(ey_pass_context_t *context);
