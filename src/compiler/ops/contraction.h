// Sums of products: matrix multiplication and its generalisations.
//
// Results have the type that was summed in, so a bias can be added before narrowing. Schedules
// expect activations as the first operand and weights as the second.
#pragma once

#include "compiler/ops/views.h"

// f32 for narrow floats, i32 for integers narrower than that, and otherwise the type itself.
ey_dtype_t ey_sum_dtype(ey_dtype_t dtype);
// The sum over `axes` of x * y, both converted to `dtype`. For bool it is an `or` of `and`s.
ey_expr_t ey_sum_of_products(ey_graph_t *graph, ey_indices_t axes, ey_expr_t x, ey_expr_t y,
                             ey_dtype_t dtype);

// As NumPy's matmul: leading axes broadcast, and a vector is a row on the left or a column on the
// right.
ey_node_t *ey_matmul(ey_graph_t *graph, ey_node_t *x, ey_node_t *y);

// A tensor with a label, any number, on each axis.
typedef struct {
  ey_node_t *tensor;
  ey_ints_t labels;
} ey_labelled_t;

// Einstein summation in `dtype`, two operands at a time in the cheapest order. Axes with one label
// run together, where size 1 broadcasts, and labels that `result` lacks are summed over.
ey_node_t *ey_einsum(ey_graph_t *graph, const ey_labelled_t *operands, int count, ey_ints_t result,
                     ey_dtype_t dtype);

typedef struct {
  ey_node_t *tensor;
  ey_ints_t batch_axes;
  ey_ints_t summed_axes;
} ey_dot_operand_t;

// The result has the batch axes, then the other axes of `x`, then those of `y`.
ey_node_t *ey_dot_general(ey_graph_t *graph, ey_dot_operand_t x, ey_dot_operand_t y,
                          ey_dtype_t dtype);
// The same by NumPy's notation, as in "ij,jk->ik". The operands have one type.
ey_node_t *ey_einsum_equation(ey_graph_t *graph, const char *equation, ey_nodes_t tensors);
