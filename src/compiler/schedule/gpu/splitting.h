// The passes that spread over a GPU the work that is long, and would leave most of it idle.
#pragma once

#include "compiler/passes/passes.h"
#include "compiler/schedule/gpu/gpu.h"

// Gives each composite the GPU's own algorithm, where that suits its sizes: see algorithms.h.
void ey_pass_spread_composites(ey_pass_context_t *context);
void ey_pass_spread_scans(ey_pass_context_t *context);
void ey_pass_spread_scatters(ey_pass_context_t *context);
// Computes a tensor where a workgroup reads it, if nothing else does and that repeats little work.
void ey_pass_fuse_sources(ey_pass_context_t *context);
void ey_pass_split_reductions(ey_pass_context_t *context);

// Whether an unknown length is taken to be long, for a reduction or a scan with so many results.
bool ey_may_be_long(ey_index_t results, ey_index_t length);
