// Operators on the elements along one axis that are built from scans, sorts and compaction.
#pragma once

#include "compiler/ops/indexing.h"

// As ey_scan_along. An exclusive scan leaves out each element itself, and a reversed one starts at
// the end.
ey_node_t *ey_cumulative(ey_graph_t *graph, ey_op_t op, ey_node_t *x, int axis, bool is_exclusive,
                         bool is_reversed);
// Reverses as many elements along `time` as `lengths` gives for each position along `batch`.
ey_node_t *ey_reverse_sequences(ey_graph_t *graph, ey_node_t *x, ey_node_t *lengths, int time,
                                int batch);
// For each axis of `mask`, the i64 coordinates of the elements that are not zero.
ey_nodes_t ey_true_coordinates(ey_graph_t *graph, ey_node_t *mask);

typedef enum {
  EY_UNIQUE_SORTED,
  EY_UNIQUE_FIRST_SEEN,
  EY_UNIQUE_NEIGHBOURS,  // equal slices merge only where they lie side by side
} ey_unique_order_t;

// All are i64 vectors.
typedef struct {
  ey_node_t *firsts;   // where each distinct slice first appears
  ey_node_t *inverse;  // for each slice, which of those it is
  ey_node_t *counts;
} ey_unique_t;

// The distinct slices of `x` along `axis`. With `merges_nans`, one NaN equals another.
ey_unique_t ey_unique(ey_graph_t *graph, ey_node_t *x, int axis, ey_unique_order_t kind,
                      bool merges_nans);
