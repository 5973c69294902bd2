// A stable merge sort, which needs no atomics. A workgroup takes a tile of the result in each pass:
//
//   first, for each tile, in shared memory:
//     each thread sorts its own few elements, and then pairs of runs are merged until one is left
//   for width = 1, 2, 4... tiles, below the length:
//     find, by binary search, which parts of two runs go to the tile
//     load those into shared memory, and merge them
//
// A merge follows the "merge path": a thread searches for where its few results start in each run,
// and then takes them one by one.
#pragma once

#include "compiler/ops/reductions.h"
#include "compiler/schedule/gpu/gpu.h"

// Both are [rows, length], of 32 or 64 bits. The second, if there is one, moves with the first.
typedef struct {
  ey_node_t *at[2];
} ey_sorted_t;

// Whether the value `later` goes before the value `earlier`, which now lies before it.
typedef ey_expr_t (*ey_overtakes_t)(ey_graph_t *graph, const void *context, ey_index_t row,
                                    ey_expr_t later, ey_expr_t earlier);

// Unless the order is a strict weak one, elements may be lost.
ey_sorted_t ey_merge_sort(ey_graph_t *graph, const ey_gpu_t *gpu, ey_sorted_t values,
                          ey_overtakes_t overtakes, const void *context);
// The keys from the greatest to the least, and their positions.
ey_sorted_t ey_merge_keys(ey_graph_t *graph, const ey_gpu_t *gpu, ey_node_t *keys);

// How many of the numbers 0, 1, 2 and so on pass a test that passes a first part of them. The test
// must fail from `most` on, and is given numbers of the type `dtype`.
typedef ey_expr_t (*ey_test_t)(ey_graph_t *graph, const void *context, ey_expr_t number);
ey_expr_t ey_count_passing(ey_graph_t *graph, ey_dtype_t dtype, ey_index_t most, ey_test_t test,
                           const void *context);
