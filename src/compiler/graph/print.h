// The graph as text, for error messages and `--compile-to`. Strings live in the arena.
#ifndef EY_COMPILER_GRAPH_PRINT_H
#define EY_COMPILER_GRAPH_PRINT_H

#include "compiler/graph/graph.h"

const char *ey_index_text(ey_graph_t *graph, ey_index_t index);      // 2*batch + 1
const char *ey_shape_text(ey_graph_t *graph, ey_indices_t shape);    // [batch,8]
const char *ey_type_text(ey_graph_t *graph, const ey_node_t *node);  // f32[batch,8]
const char *ey_expr_text(ey_graph_t *graph, ey_expr_t expr);
const char *ey_graph_text(ey_graph_t *graph);

#endif  // EY_COMPILER_GRAPH_PRINT_H
