// The pass that lets a matrix unit read an image of few channels in whole chunks.
#pragma once

#include "compiler/passes/passes.h"

void ey_pass_few_channels(ey_pass_context_t *context);
