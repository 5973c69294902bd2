// A loop with a count, over tensors that keep their shapes, and a recurrent layer's loop over time.
//
//   ey_loop_t loop = ey_loop_begin(graph, count, values, 2);  // values are now the body's
//   values[0] = ...;
//   ey_loop_end(graph, &loop, values);                        // and now the results
#pragma once

#include "compiler/ops/elementwise.h"

typedef struct {
  // The iteration's number, from 0. It reads data, so it can be part of a position but not of a
  // size.
  ey_index_t step;
  ey_index_t count;
  ey_region_t *body;
  ey_nodes_t initial;
  ey_expr_t goes_on;  // the body may set this, and the loop then also ends once it is false
} ey_loop_t;

ey_loop_t ey_loop_begin(ey_graph_t *graph, ey_index_t count, ey_node_t **values, int value_count);
void ey_loop_end(ey_graph_t *graph, const ey_loop_t *loop, ey_node_t **values);

// A recurrent layer. `advance` replaces each state by its next value, and the first state is also
// the step's output.
typedef struct {
  void (*advance)(ey_graph_t *graph, const void *context, ey_node_t *input, ey_node_t **states);
  const void *context;
  int state_count;
  ey_node_t *states[2];
  bool runs_backward;
} ey_recurrence_t;

// From inputs [time, batch, ...], gives outputs [time, batch, units], and leaves the last states.
ey_node_t *ey_recur(ey_graph_t *graph, ey_recurrence_t *recurrence, ey_node_t *inputs);
