// Random numbers. Each is a hash of a u64 seed, of how many draws the session has made, and of the
// element's offset.
#pragma once

#include "compiler/ops/elementwise.h"

// An importer keeps one for its module. It starts zeroed.
typedef struct {
  bool has_counter;
  int counter;  // the global that each draw advances
} ey_generator_t;

// Output number `position` of SplitMix64 from `seed`. All three are u64.
ey_expr_t ey_split_mix(ey_graph_t *graph, ey_expr_t seed, ey_expr_t position);

// Both give f64 if that is wanted, and otherwise f32. The first is from 0 up to 1.
ey_node_t *ey_draw_uniform(ey_graph_t *graph, ey_generator_t *generator, ey_expr_t seed,
                           ey_type_t type);
ey_node_t *ey_draw_normal(ey_graph_t *graph, ey_generator_t *generator, ey_expr_t seed,
                          ey_type_t type);
