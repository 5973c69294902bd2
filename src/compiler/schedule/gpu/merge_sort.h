// A stable merge sort with a thread for each element, which needs no atomics:
//
//   for width = 1, 4, 16 and so on, below the length:
//     for each element, in parallel:
//       count, by binary search, those that go before it in the three runs beside its own
//       move it there
#pragma once

#include "compiler/ops/reductions.h"

// Both are [rows, length]. The second, if there is one, moves along with the first.
typedef struct {
  ey_node_t *at[2];
} ey_sorted_t;

// Whether the value `later` goes before the value `earlier`, which now lies before it.
typedef ey_expr_t (*ey_overtakes_t)(ey_graph_t *graph, const void *context, ey_index_t row,
                                    ey_expr_t later, ey_expr_t earlier);

// Unless the order is a strict weak one, elements may be lost.
ey_sorted_t ey_merge_sort(ey_graph_t *graph, ey_sorted_t values, ey_overtakes_t overtakes,
                          const void *context);
// The keys from the greatest to the least, and their positions.
ey_sorted_t ey_merge_keys(ey_graph_t *graph, ey_node_t *keys);

// How many of the numbers 0, 1, 2 and so on pass a test that passes a first part of them. The test
// must fail from `most` on, and is given numbers of the type `dtype`.
typedef ey_expr_t (*ey_test_t)(ey_graph_t *graph, const void *context, ey_expr_t number);
ey_expr_t ey_count_passing(ey_graph_t *graph, ey_dtype_t dtype, ey_index_t most, ey_test_t test,
                           const void *context);
