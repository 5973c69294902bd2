// Finds the row groups that can leave out the keys which a mask hides. Such a key's exponential is
// zero, so this holds where that zero only reaches sums over the keys:
//
//   maxima = rowmax scores;  exponentials = exp(scores - maxima)
//   any number of stages that keep a zero, such as a product with 1 / rowsum exponentials
//   any number of sums of those over the keys, such as their product with the values
#pragma once

#include "compiler/analysis/masks.h"
#include "compiler/analysis/rows.h"

typedef struct ey_masked_softmax {
  ey_node_t *scores, *maxima;
  ey_index_t key_count;
  ey_key_test_t mask;  // written with the axes of the scores
  ey_map_t keyed;      // the stages whose last axis is the keys
  ey_map_t sums;       // the reductions over the keys
} ey_masked_softmax_t;

// NULL if the group is none, or its mask hides no range of keys.
const ey_masked_softmax_t *ey_match_masked_softmax(ey_graph_t *graph, const ey_group_t *group);
