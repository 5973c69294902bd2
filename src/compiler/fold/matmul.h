// Multiplies constant matrices natively, where the interpreter would take seconds. Models have such
// products in their tables of relative positions, and in adapters that are merged into weights.
#pragma once

#include "compiler/analysis/contraction.h"

// Whether the sum is a large f32 one over a node's own axes, of two loads that move regularly.
bool ey_can_fold_matmul(ey_graph_t *graph, const ey_node_t *node, const ey_contraction_t *matmul);
// Writes its value at each of the node's positions. `lhs` and `rhs` are what the two loads read,
// and need not be aligned.
void ey_fold_matmul(ey_graph_t *graph, const ey_node_t *node, const ey_contraction_t *matmul,
                    const char *lhs, const char *rhs, float *sums);
