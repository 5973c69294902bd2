// The passes that spread over a GPU the work that is long, and would leave most of it idle.
#pragma once

#include "compiler/passes/passes.h"
#include "compiler/schedule/gpu/gpu.h"

void ey_pass_split_scans(ey_pass_context_t *context);
void ey_pass_split_reductions(ey_pass_context_t *context);
void ey_pass_spread_sorts(ey_pass_context_t *context);
void ey_pass_spread_scatters(ey_pass_context_t *context);

// What takes the place of the one result of `source` that is used, or NULL.
typedef ey_node_t *(*ey_result_hook_t)(ey_graph_t *graph, const ey_gpu_t *gpu,
                                       const ey_node_t *source);
void ey_replace_results(ey_pass_context_t *context, ey_result_hook_t hook);
