// Algorithms in which a workgroup's threads work together through shared memory, as graph IR.
//
// Such an algorithm is one update. Its parallel axes are a grid of workgroups and then the thread,
// and its stores are grouped into steps, which loops may repeat:
//
//   ey_workgroup_t *group = ey_begin_workgroups(graph, grid, 256);
//   ey_node_t *tile = ey_new_shared(graph, EY_F32, shape);
//   ey_put(group, tile, position, value, NULL);
//   ey_end_step(group);
//   ey_put(group, output, elsewhere, ey_load(graph, tile, another), guard);
//   ey_node_t *result = ey_updated(graph, ey_end_workgroups(group), output);
//
// In a step, all threads read what they need before any writes to shared memory. Later steps see
// those writes. No two threads write one element. A thread may read only the elements of a state
// that no other thread writes.
#pragma once

#include "compiler/ops/elementwise.h"
#include "compiler/schedule/gpu/threads.h"

typedef struct {
  enum { EY_STATEMENT_STEP, EY_STATEMENT_LOOP, EY_STATEMENT_END_LOOP } kind;
  int store_count;            // of a step
  ey_index_t counter, limit;  // of a loop
} ey_statement_t;

struct ey_statements {
  EY_LIST(ey_statement_t) list;
};

typedef struct {
  ey_graph_t *graph;
  ey_indices_t position;  // in the grid
  ey_index_t thread;
  int size;
  ey_indices_t counters;
  ey_exprs_t stores;
  int step_start;  // among the stores
  struct ey_statements statements;
} ey_workgroup_t;

ey_workgroup_t *ey_begin_workgroups(ey_graph_t *graph, ey_indices_t grid, int size);
// Each workgroup has its own. The shape is static, and the type is an ey_shared_dtype.
ey_node_t *ey_new_shared(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape);
// Adds a store, to a state or a shared tensor, to the current step. `guard` may be NULL.
void ey_put(ey_workgroup_t *group, ey_node_t *tensor, ey_indices_t position, ey_expr_t value,
            ey_expr_t guard);
// The start and the end of a loop, and the end of the update, also do this.
void ey_end_step(ey_workgroup_t *group);
// Gives the counter. The loop ends early at `limit`, unless that is NULL. It may read shared
// memory, but must be the same in all threads, and the step after the loop must not change it.
ey_index_t ey_begin_steps(ey_workgroup_t *group, ey_index_t count, ey_index_t limit);
void ey_end_steps(ey_workgroup_t *group);
// Gives the update.
ey_node_t *ey_end_workgroups(ey_workgroup_t *group);

// A thread's element number `round`, where neighbouring threads take neighbouring elements.
static inline ey_index_t ey_dealt_element(const ey_workgroup_t *group, int round) {
  return ey_index_offset(group->graph, group->thread, (int64_t)round * group->size);
}

void ey_schedule_workgroups(ey_threads_t *threads, const ey_node_t *update);
