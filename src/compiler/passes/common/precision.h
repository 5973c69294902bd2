// Rounding f32 work to 16-bit floats, for the passes that prepare a graph for matrix units.
#pragma once

#include "compiler/graph/order.h"
#include "compiler/options/options.h"

// The 16-bit type that --precision asks for, or EY_DTYPE_NONE.
ey_dtype_t ey_requested_half(const ey_options_t *options);
// `body` with both operands of its f32 matmul, if it has one, rounded to `half`.
ey_expr_t ey_round_operands(ey_graph_t *graph, ey_expr_t body, ey_dtype_t half);
// Stores the f32 nodes of the set `narrowed` as `half`, unless they are results or the like.
void ey_narrow_nodes(ey_graph_t *graph, ey_order_t order, const ey_map_t *narrowed, ey_dtype_t half,
                     bool rounds_all_operands);
