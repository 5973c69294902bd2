// Turns a function's nodes into steps: where each runs, what it reads, and how long memory lives.
//
// The first walk goes from the results back. It schedules each node's kernel, and places the node
// in the innermost region that holds all its users, but never inside a loop that the source has it
// outside. The second goes forwards, and gives each value its storage and its last use. An update
// then takes over the memory of a value that dies there, and otherwise works on a copy.
#pragma once

#include "compiler/host/target.h"

typedef struct ey_sequence ey_sequence_t;

// The memory behind a tensor, which its reshapes share.
typedef struct ey_storage {
  ey_node_t *node;  // gives its size; for a constant, its contents too
  bool is_constant;
  ey_sequence_t *home;
  int last_use;  // the position in `home` of the last step that reads it; INT_MAX for a result
  struct ey_storage *predecessor;  // what a state takes over in place, if anything
  struct ey_storage *successor;    // the state that takes it over, if that is in `home` too

  // The rest is filled in as the code is written.
  bool has_buffer;
  uint32_t buffer;  // its register
  int slot;         // in its block's slab, counting from 1; otherwise 0
} ey_storage_t;

typedef EY_LIST(ey_storage_t *) ey_storages_t;

typedef struct {
  ey_node_t *node;
  ey_sequence_t *home;
  int position;
  ey_group_t group;
  ey_kernel_t *kernel;   // NULL if the host does the step itself
  ey_nodes_t bindings;   // of the kernel and of all its alternatives
  ey_index_t size_test;  // 1 or 0, for an if whose condition the host can tell from sizes alone
  ey_storage_t *storage;
  ey_storages_t results;  // of a node that has several
  ey_storages_t dying;    // read here for the last time, or never
} ey_step_t;

// A region's steps, in order.
struct ey_sequence {
  const ey_region_t *region;
  ey_step_t *owner;  // the if or while; NULL for the function's body
  EY_LIST(ey_step_t *) steps;
  ey_storages_t borrowed;  // what it reads from the regions around it
  ey_map_t last_uses;      // of those, as positions here
};

typedef struct {
  ey_graph_t *graph;
  ey_map_t steps, sequences;  // by node and by region
  ey_map_t kernels;           // for ey_schedule_or_reuse
} ey_plan_t;

// Schedules the kernels of every node that is needed.
ey_plan_t *ey_plan_function(ey_graph_t *graph, const ey_target_t *target, ey_region_t *body);
ey_storage_t *ey_storage_of(ey_plan_t *plan, ey_node_t *node);
// Whether a while may overwrite one of its initial values, since nothing else reads that again.
bool ey_loop_consumes(ey_plan_t *plan, const ey_step_t *loop, ey_storage_t *initial);

static inline ey_step_t *ey_step_of(const ey_plan_t *plan, const ey_node_t *node) {
  return ey_map_get(&plan->steps, node);
}
static inline ey_sequence_t *ey_sequence_of(const ey_plan_t *plan, const ey_region_t *region) {
  return ey_map_get(&plan->sequences, region);
}
