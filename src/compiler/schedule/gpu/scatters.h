// Spreads a scatter over the device, with the very results of doing its steps in order:
//
//   sort the steps by where they write, stably
//   for each run of steps that write to one place, in parallel:
//     do them in order, or only the last if they just overwrite
//
// Points that write to the same places, as the elements of a row do, share one sort.
#pragma once

#include "compiler/schedule/gpu/gpu.h"

// Copying a state costs little beside a scatter that writes one in so many of its elements.
#define EY_DENSE_SCATTER 8

typedef struct {
  ey_expr_t store;
  ey_indices_t points, steps;  // the update's parallel and sequential axes
} ey_scatter_t;

// Gives the state as the scatter leaves it.
ey_node_t *ey_sort_and_scatter(ey_graph_t *graph, const ey_gpu_t *gpu, ey_scatter_t scatter);
// The same for a large scatter whose points may turn out to share their places; NULL for any other.
// `result` is what this replaces.
ey_node_t *ey_scatter_repeated_places(ey_graph_t *graph, const ey_gpu_t *gpu, ey_scatter_t scatter,
                                      const ey_node_t *result);
// The store, and what it reads of its state, at another position or in another state.
ey_expr_t ey_move_store(ey_graph_t *graph, ey_expr_t store, ey_node_t *state,
                        ey_indices_t position);
