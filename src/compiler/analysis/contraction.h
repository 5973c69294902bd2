// Recognises contractions: sums of products, such as matmuls and convolutions. There is no such
// kind of node, so passes and schedules look for the pattern in a node's expression. Also estimates
// loops.
#pragma once

#include "compiler/graph/graph.h"

// sum = reduce(add, lhs * rhs). The RHS is the constant operand, such as weights, or else the
// second.
typedef struct {
  ey_expr_t sum, lhs, rhs;
  ey_expr_t over_blocks;  // if `sum` covers one block of quantised weights, the sum around it
} ey_contraction_t;

// Finds a sum of products within `expr` in which both operands vary along the sum.
bool ey_find_contraction(ey_graph_t *graph, ey_expr_t expr, ey_contraction_t *out);
// Whether the RHS has an axis that the LHS lacks, as in a matmul but not a depthwise filter.
bool ey_reuses_data(const ey_contraction_t *contraction);
// Finds a contraction that reuses its data: a matmul, or a convolution across channels.
bool ey_find_matmul(ey_graph_t *graph, ey_expr_t expr, ey_contraction_t *out);
// The same, or a convolution whose groups each have enough filters to be worth a matrix unit.
bool ey_find_grouped_matmul(ey_graph_t *graph, ey_expr_t expr, ey_contraction_t *out);
// Whether `expr` has a matmul of which neither operand is constant.
bool ey_is_run_time_matmul(ey_graph_t *graph, ey_expr_t expr);
// The load of the largest tensor in `expr`, such as the levels of quantised weights. NULL if none.
ey_expr_t ey_largest_load(ey_graph_t *graph, ey_expr_t expr);

// An estimate of the product of some sizes.
double ey_estimate_product(ey_indices_t sizes);
// An estimate of how many steps a reduction or fold takes.
double ey_estimate_steps(ey_expr_t loop);
// The arithmetic operations that a computed node, check or update performs.
ey_index_t ey_operation_count(ey_graph_t *graph, const ey_node_t *node);
