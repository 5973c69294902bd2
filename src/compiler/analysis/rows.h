// Groups nodes that work row by row into one kernel, which passes each block of rows from stage to
// stage in scratch memory. This is how softmax, normalisation and attention are fused.
#pragma once

#include "compiler/graph/order.h"

// All stages begin with the same `row_rank` sizes, and read earlier stages only within their own
// row. Only the last stage is read from outside. A group of one stage has no rows.
typedef struct {
  ey_nodes_t stages;
  int row_rank;
  const struct ey_masked_softmax *softmax;  // among its stages, once a CPU target has looked
} ey_group_t;

// Maps the last stage of each group of several to that group.
ey_map_t ey_group_rows(ey_graph_t *graph, ey_order_t order);
// The same for a GPU, which runs a row in one workgroup and tiles every contraction by itself. Any
// stage but the last that has a loop has at most EY_FEW_ROW_ELEMENTS in a row.
#define EY_FEW_ROW_ELEMENTS 32
ey_map_t ey_group_rows_for_gpu(ey_graph_t *graph, ey_order_t order);
