// The schedule for elementwise work, windows and reductions: a nest distributed over threads.
//
// A thread takes a run of neighbouring points, so that its accesses are wide. If there are too few
// points to fill the device, or a reduction lies along memory, several threads split it:
//
//   for each run of `width` points, in parallel, on `parts` threads:
//     for each reduction:
//       for terms = part; terms < length; terms += parts:    a few at a time, with wide loads
//         total += terms
//       combine the parts' totals
//     part 0 stores the run
#pragma once

#include "compiler/analysis/nest.h"
#include "compiler/schedule/gpu/threads.h"

typedef struct {
  ey_nest_t nest;
  int width;        // points in a run, along the last axis
  ey_index_t runs;  // in all
  int parts;        // threads that split a run's reductions
  int part_stride;  // between their numbers
  int slots;        // runs that a group of threads works on at one time
} ey_distribution_t;

// The reductions in the expressions that lie within no other loop.
ey_exprs_t ey_outer_reductions(ey_graph_t *graph, const ey_expr_t *exprs, int count);
// Whether threads that split a flat reduction would read neighbouring elements.
bool ey_lies_along(ey_graph_t *graph, ey_expr_t reduction);
// Reduces the terms by `op` into `count` variables, which take one each in turn.
void ey_add_terms(ey_threads_t *threads, ey_op_t op, ey_exprs_t terms, ey_value_t **totals,
                  int count);
// For groups of `group_size` consecutive threads, of which about `wanted_threads` should have work.
ey_distribution_t ey_plan_distribution(ey_threads_t *threads, ey_nest_t nest, int group_size,
                                       double wanted_threads);
// The same for a nest that is a whole kernel, when it has about so many points. Its workgroup is
// one group, of parts * slots threads.
ey_distribution_t ey_plan_kernel(ey_threads_t *threads, ey_nest_t nest, int64_t points);
// Has a group do the runs from `round` * slots on, storing only where `guard` (or NULL) holds.
// Every thread of the workgroup must get here.
void ey_emit_distribution(ey_threads_t *threads, const ey_distribution_t *distribution,
                          ey_index_t round, ey_expr_t guard);

// The whole kernel for a group of several stages.
void ey_schedule_rows(ey_threads_t *threads, const ey_group_t *group);
// The whole kernel for a depthwise convolution or for pooling, unless the nest has no such window.
bool ey_schedule_window(ey_threads_t *threads, const ey_nest_t *nest);
// The whole kernel for a concatenation of many tensors, unless the node is no such one.
bool ey_schedule_pieces(ey_threads_t *threads, ey_node_t *node);
