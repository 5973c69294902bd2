// Stable sorting along an axis, in O(n log n).
#pragma once

#include "compiler/ops/indexing.h"

// Whether the element at `first` belongs strictly before the one at `second`.
typedef ey_expr_t (*ey_precedes_t)(ey_graph_t *graph, void *context, ey_indices_t first,
                                   ey_indices_t second);

// The i64 positions along `axis` that put a tensor of this shape in order.
ey_node_t *ey_sort_order(ey_graph_t *graph, ey_indices_t shape, int axis, ey_precedes_t precedes,
                         void *context);
// Whether, for the update that that made, the element at the position `later` of a row precedes the
// one at `earlier`. The update's first store is to [row..., 2, length], and the order is in a half.
ey_expr_t ey_sort_overtakes(ey_graph_t *graph, const ey_node_t *update, ey_indices_t row,
                            ey_expr_t later, ey_expr_t earlier);
// x < y, where a NaN is the greatest.
ey_expr_t ey_sorts_below(ey_graph_t *graph, ey_expr_t x, ey_expr_t y);
