// Powers of two that bring every row and column of a matrix of weights to about the same size.
#ifndef EY_COMPILER_PASSES_BALANCE_H
#define EY_COMPILER_PASSES_BALANCE_H

#include "compiler/graph/graph.h"

// weight[step][column] = balanced[step][column] * step_scales[step] * column_scales[column], where
// the balanced weights of a column have a mean square near 1. A line of zeros has a scale and an
// inverse of 0. Steps' scales have scattered signs, so that data of one sign loses that bias.
typedef struct {
  float *step_scales, *step_inverses;
  float *column_scales, *column_inverses;
  // For each column, the sum over each three steps of the first balanced weight times the second.
  float *cross_terms;
} ey_balance_t;

// `matrix` is an f32 constant of `steps` rows. False if it cannot be balanced: it is sparse or
// spiky, as one that selects or permutes is, or has values that are extreme or not finite.
bool ey_balance(ey_graph_t *graph, ey_node_t *matrix, int64_t steps, ey_balance_t *out);

#endif  // EY_COMPILER_PASSES_BALANCE_H
