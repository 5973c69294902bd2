// The schedule that suits any node: each lane or thread takes one point of its parallel axes.
//
//   for each point, in parallel:
//     for each position along an update's sequential axes:
//       evaluate the body, and store it
//
// The interpreter runs everything this way. CPUs and GPUs fall back on it for checks, scans and
// sorts.
#pragma once

#include "compiler/kernel/lower.h"

// How many points of a computed node, check or update can run at the same time.
ey_index_t ey_point_count(ey_graph_t *graph, const ey_node_t *node);
// Does the node's work for one point. If `varying` is not NULL, `point` may pass the end for some
// values of that axis.
void ey_lower_point(ey_lowering_t *lowering, ey_node_t *node, ey_index_t point, ey_index_t varying);
// Faults unless the condition holds wherever `exists`, or NULL, does.
void ey_lower_check(ey_lowering_t *lowering, ey_expr_t condition, ey_expr_t exists);
// The n of a part "axis < n" of a conjunction, which is then left without that part; or NULL.
ey_index_t ey_take_bound(ey_graph_t *graph, ey_expr_t *condition, ey_index_t axis);
// The n of a part "first step < n" of every store's guard, if no step changes it; or NULL.
ey_index_t ey_bound_of_steps(ey_graph_t *graph, ey_indices_t steps, const ey_expr_t *stores,
                             int count);
ey_indices_t ey_steps_of(const ey_node_t *update);
bool ey_reads_state(ey_graph_t *graph, ey_expr_t expr);
// Whether two points of an update may write to halves of one byte, and so must not run together.
bool ey_points_share_bytes(const ey_node_t *node);
// Whether an update assigns each point once and reads no state, and so is like any other store.
bool ey_is_plain_update(ey_graph_t *graph, const ey_node_t *node);

// The kernel that the interpreter runs. A computed node is its own first binding.
ey_kernel_t *ey_schedule_interpreted(ey_graph_t *graph, ey_node_t *node);
