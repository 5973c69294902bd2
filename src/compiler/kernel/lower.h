// Turns expressions into kernel IR, for every schedule.
//
// A schedule works by substitution. It writes a node's axes in terms of loop counters, constants
// and `lane`, and hands the copies over together. Whatever uses `lane` becomes a vector, equal
// parts are worked out once, and reductions over the same axes share their loops.
#pragma once

#include "compiler/analysis/contraction.h"
#include "compiler/graph/rewrite.h"
#include "compiler/kernel/cpu.h"
#include "compiler/kernel/kernel.h"

typedef struct {
  ey_graph_t *graph;
  ey_kernel_t *kernel;
  ey_index_t lane;  // an axis as long as a vector; reducing over it alone combines the lanes
  ey_map_t values;  // of expressions, indices and the pointers to nodes in scratch
  ey_map_t maxima;  // nodes m for which each exp(x - m) of the kernel has an x of at most m

  // What the target allows. With none of it, the result suits the interpreter.
  const ey_cpu_t *cpu;  // if there is one, addresses are pointers
  bool has_fma;
  int unroll_budget;  // how many accumulator steps one loop body may hold

  bool fuses_all_products;  // into sums outside reductions too
  // The next reduction is a tile that fills the registers, so its steps must share no values.
  bool is_in_tile;
  // A load, in terms of the next reduction's axes, whose address is prefetched every few steps.
  ey_expr_t prefetch;
  int prefetch_interval;
} ey_lowering_t;

ey_lowering_t ey_lowering_create(ey_graph_t *graph, int lanes);

// Gives an axis or an accumulator its value, or a node its place, until the value's scope closes.
void ey_lower_bind(ey_lowering_t *lowering, const void *key, ey_value_t *value);
ey_value_t *ey_lower_lookup(const ey_lowering_t *lowering, const void *key);
// Sets the number of workgroups, and gives the current one.
ey_index_t ey_lower_workgroup(ey_lowering_t *lowering, ey_index_t count);
// The same for a grid of workgroups, whose last coordinate changes fastest.
ey_indices_t ey_lower_grid(ey_lowering_t *lowering, ey_indices_t counts);
ey_indices_t ey_lower_coordinates(ey_lowering_t *lowering, ey_index_t workgroup,
                                  ey_indices_t counts);
// Opens a loop and gives its counter, which is just 0 if there is one iteration.
ey_index_t ey_lower_loop(ey_lowering_t *lowering, ey_index_t count);
void ey_lower_end_loop(ey_lowering_t *lowering, ey_index_t counter);
// Opens an if, unless `condition` is sure to hold.
void ey_lower_if(ey_lowering_t *lowering, ey_expr_t condition);
void ey_lower_end_if(ey_lowering_t *lowering, ey_expr_t condition);
// A symbol with the value of `size`, for an extent. That cannot itself read data or a counter.
ey_index_t ey_lower_as_symbol(ey_lowering_t *lowering, ey_index_t size);
// A new tensor in the worker's scratch, to load from and store to.
ey_node_t *ey_lower_scratch(ey_lowering_t *lowering, ey_dtype_t dtype, ey_indices_t shape);

ey_value_t *ey_lower_index(ey_lowering_t *lowering, ey_index_t index);
// Its low 32 bits, with no vector of 64-bit lanes on the way.
ey_value_t *ey_lower_index_as_i32(ey_lowering_t *lowering, ey_index_t index);
ey_value_t *ey_lower_condition(ey_lowering_t *lowering, ey_index_t margin);  // margin >= 0
ey_value_t *ey_lower(ey_lowering_t *lowering, ey_expr_t expr);
// Runs the reductions and folds within the expressions, sharing loops where it can.
void ey_lower_loops(ey_lowering_t *lowering, const ey_expr_t *exprs, int count);
// Fills in the pointer, offset, mask and step of a load or store, without emitting it.
ey_value_t ey_lower_access(ey_lowering_t *lowering, ey_expr_t access);
ey_value_t *ey_lower_load(ey_lowering_t *lowering, ey_expr_t load);
// Fills in `maxima` for a kernel of these nodes.
void ey_find_maxima(ey_lowering_t *lowering, ey_nodes_t nodes);
// A short form of an exponential whose range is limited, or NULL if `expr` is none.
ey_value_t *ey_lower_short_exp(ey_lowering_t *lowering, ey_expr_t expr);
// Lowers the stores' scalar loads that depend only on loops already open, and not on the stores.
// A C compiler would leave them in any further loop, in case a store changed what they read.
void ey_lower_invariant_loads(ey_lowering_t *lowering, const ey_expr_t *stores, int count);
void ey_lower_prefetch(ey_lowering_t *lowering, ey_expr_t access);
// Evaluates all the stores and then performs them. With `all_at_once` false, only their reductions
// are done beforehand, which needs fewer registers.
void ey_lower_stores(ey_lowering_t *lowering, const ey_expr_t *stores, int count, bool all_at_once);
// accumulator + x, as one instruction if x is a product.
ey_value_t *ey_lower_sum(ey_lowering_t *lowering, ey_value_t *accumulator, ey_expr_t x);

// Adds `guard` to each store, and to each load that uses `axis` and might be out of bounds.
ey_expr_t ey_mask_accesses(ey_graph_t *graph, ey_expr_t flat, ey_index_t axis, ey_expr_t guard);
