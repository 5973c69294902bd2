// The passes over the graph. Each replaces computed nodes, and changes the others in place.
#ifndef EY_COMPILER_PASSES_PASSES_H
#define EY_COMPILER_PASSES_PASSES_H

#include "compiler/graph/order.h"
#include "compiler/graph/rewrite.h"
#include "compiler/options.h"

// Imports parameters, or marks them as constant. It adds the last function, if any are left.
void ey_pass_parameters(ey_graph_t *graph, const ey_options_t *options);
// Substitutes nodes into their users, so that each node left is worth a place in memory.
void ey_pass_fuse(ey_graph_t *graph);
// Permutes the axes of intermediate tensors, so that the one to vectorise comes last.
void ey_pass_layout(ey_graph_t *graph);
// Replaces each export `f` by `f_benchmark`, which takes nothing and works on zeros.
void ey_pass_entry_benchmarks(ey_graph_t *graph);

// Rewrites the 3x3 convolutions that gain from it on a CPU with this many lanes.
void ey_pass_winograd(ey_graph_t *graph, int lanes);

// The nodes that something other than an expression refers to, which must exist as they are.
ey_map_t ey_find_pinned(ey_graph_t *graph, ey_order_t order);
// Points a node that is not computed at the replacements of its inputs.
void ey_retarget_node(ey_rewriter_t *loads, const ey_map_t *replacements, ey_node_t *node);
void ey_retarget_results(const ey_map_t *replacements, ey_order_t order);
// A rewriter that points accesses at replacements of the same type, and a computed node through it.
ey_rewriter_t ey_load_redirector(ey_graph_t *graph, ey_map_t *replacements);
ey_node_t *ey_recompute(ey_rewriter_t *loads, ey_node_t *node);

#endif  // EY_COMPILER_PASSES_PASSES_H
