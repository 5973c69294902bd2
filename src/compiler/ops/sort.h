// Stable sorting along an axis, in O(n log n).
#pragma once

#include "compiler/ops/indexing.h"

// Whether the element at `first` belongs strictly before the one at `second`.
typedef ey_expr_t (*ey_precedes_t)(ey_graph_t *graph, void *context, ey_indices_t first,
                                   ey_indices_t second);

// The i64 positions along `axis` that put a tensor of this shape in order.
ey_node_t *ey_sort_order(ey_graph_t *graph, ey_indices_t shape, int axis, ey_precedes_t precedes,
                         void *context);

// A comparator as nodes, which passes can rewrite. `precedes` has an element for each row. It
// compares the two positions in `pair`, which only stands for those that ey_compare is given.
typedef struct {
  ey_node_t *precedes, *pair;
} ey_comparator_t;

// Whether the element at the position `first` of a row belongs strictly before that at `second`.
ey_expr_t ey_compare(ey_graph_t *graph, ey_comparator_t comparator, ey_indices_t row,
                     ey_expr_t first, ey_expr_t second);
// The order as [rows..., length], with one thread to a row. It keeps every element whatever the
// comparator does. Unless `is_wanted` is NULL, only the rows where that is true are sorted.
ey_node_t *ey_sort_serially(ey_graph_t *graph, ey_comparator_t comparator, ey_index_t length,
                            ey_node_t *is_wanted);
// x < y, where a NaN is the greatest.
ey_expr_t ey_sorts_below(ey_graph_t *graph, ey_expr_t x, ey_expr_t y);
