// Ordering by value: all of an axis, or only its greatest or least elements.
#pragma once

#include "compiler/ops/sort.h"

// The i64 positions that put `x` in order along `axis`. It is stable, and a NaN is the greatest.
ey_node_t *ey_argsort(ey_graph_t *graph, ey_node_t *x, int axis, bool is_descending);
// The first `count` of those positions, of which there are required to be as many.
ey_node_t *ey_top_positions(ey_graph_t *graph, ey_node_t *x, int axis, ey_index_t count,
                            bool is_descending);
// For matrices, the positions in each row where `mask` is true, from the greatest element of `x` to
// the least. As in ey_compact_rows, rows that have fewer end in -1.
ey_node_t *ey_sort_chosen(ey_graph_t *graph, ey_node_t *x, ey_node_t *mask);
// An integer that is in the same order as `x`, where a NaN is the greatest and the zeros are equal.
ey_expr_t ey_order_key(ey_graph_t *graph, ey_expr_t x);
