// A node as a loop nest: one store, at every point of some axes. Schedules start from this form.
//
// Accesses get flat offsets, and the axes are then simplified. An axis that is divided is split
// into quotient and remainder, and neighbours that always move together are merged. So an
// elementwise operation of any rank becomes one long loop.
#pragma once

#include "compiler/graph/rewrite.h"

typedef struct {
  ey_indices_t axes;      // outermost first
  ey_indices_t unrolled;  // further axes, which are left as they are
  ey_expr_t store;        // with flat accesses
} ey_nest_t;

// Drops axes of one element, splits those that are divided, and merges those that move together.
// The axes of each reduction get the same, and are put in the order in which its data lies.
ey_nest_t ey_make_nest(ey_graph_t *graph, ey_indices_t axes, ey_indices_t unrolled,
                       ey_expr_t store);
// Replaces each axis that `*expr` divides by its digits, and drops those of one element.
void ey_split_axes(ey_graph_t *graph, ey_indices_t *axes, ey_expr_t *expr);
// The nest that fills a computed node.
ey_nest_t ey_nest_of_node(ey_graph_t *graph, ey_node_t *node);
// The same reduction, with flat loads and with its axes as a nest would have them.
ey_expr_t ey_reduce_in_memory_order(ey_graph_t *graph, ey_expr_t reduction);
