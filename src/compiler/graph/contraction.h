// Recognises sums of products, and measures loops.
#ifndef EY_COMPILER_GRAPH_CONTRACTION_H
#define EY_COMPILER_GRAPH_CONTRACTION_H

#include "compiler/graph/graph.h"

// sum = reduce(add, data * weights). The weights are the constant factor, or else the second.
typedef struct {
  ey_expr_t sum, data, weights;
  ey_expr_t over_blocks;  // if `sum` covers one block of quantised weights, the sum around it
  bool is_crossed;        // then `data` and `weights` are the third of a crossed step's
} ey_contraction_t;

// Three products of loads from two multiplications, with two more that the caller takes off again:
// (data[0] + weights[1]) * (data[1] + weights[0]) + data[2] * weights[2].
typedef struct {
  ey_expr_t data[3], weights[3];
} ey_crossed_t;

ey_expr_t ey_crossed_step(ey_graph_t *graph, const ey_crossed_t *parts);
// Which of the first two is which may have been exchanged, for data and weights alike.
bool ey_match_crossed_step(ey_expr_t step, ey_crossed_t *out);

// Finds a sum of products within `expr` in which both factors vary along the sum.
bool ey_find_contraction(ey_graph_t *graph, ey_expr_t expr, ey_contraction_t *out);
// Whether the weights have an axis that the data lacks, as in a matmul but not a depthwise filter.
bool ey_reuses_data(const ey_contraction_t *contraction);
// Finds a contraction that reuses its data: a matmul, or a convolution across channels.
bool ey_find_matmul(ey_graph_t *graph, ey_expr_t expr, ey_contraction_t *out);

// An estimate of the product of some sizes.
double ey_estimate_product(ey_indices_t sizes);
// An estimate of how many steps a reduction or fold takes.
double ey_estimate_trips(ey_expr_t loop);
// The arithmetic operations that a computed node, check or update performs.
ey_index_t ey_operation_count(ey_graph_t *graph, const ey_node_t *node);

#endif  // EY_COMPILER_GRAPH_CONTRACTION_H
