// Stacks of matrices that may be complex, and the small steps that factorisations are written in.
#pragma once

#include "compiler/ops/loops.h"
#include "compiler/ops/parts.h"

// A place in a stack of matrices. A stack of vectors is one of rows, whose `row` is 0.
typedef struct {
  ey_indices_t batch;
  ey_index_t row, column;
} ey_cell_t;

static inline ey_index_t ey_row_count(ey_complex_t x) {
  return x.real->shape.at[ey_rank_of(x.real) - 2];
}
static inline ey_index_t ey_column_count(ey_complex_t x) {
  return x.real->shape.at[ey_rank_of(x.real) - 1];
}

// The shape of as many matrices as `like` has, of another size. NULL stands for 1.
ey_indices_t ey_stack_shape(ey_graph_t *graph, ey_complex_t like, ey_index_t rows,
                            ey_index_t columns);
// The place for which the body of a computed node of this shape is written.
ey_cell_t ey_each_cell(ey_graph_t *graph, ey_indices_t shape);
// An element of the matrix that `cell` is in. NULL stands for 0.
ey_number_t ey_entry(ey_graph_t *graph, ey_complex_t x, ey_cell_t cell, ey_index_t row,
                     ey_index_t column);
// The conjugate transpose.
ey_complex_t ey_adjoint(ey_graph_t *graph, ey_complex_t x);
// Ones on the diagonal, in the type of `like`.
ey_complex_t ey_identity_matrices(ey_graph_t *graph, ey_complex_t like, ey_index_t rows,
                                  ey_index_t columns);

// A real constant, in the type of `like`.
ey_number_t ey_number_like(ey_graph_t *graph, ey_number_t like, double value);
ey_number_t ey_number_times(ey_graph_t *graph, ey_number_t x, ey_expr_t factor);
ey_number_t ey_number_sum(ey_graph_t *graph, ey_index_t axis, ey_number_t term);
ey_expr_t ey_squared_size(ey_graph_t *graph, ey_number_t x);
// The greater of the sizes of the two parts.
ey_expr_t ey_largest_part(ey_graph_t *graph, ey_number_t x);
// A power of two near `size`, or 1 for an infinity or a NaN. Numbers of at most that size can be
// divided by it exactly, and then squared without overflow.
ey_expr_t ey_scale_near(ey_graph_t *graph, ey_expr_t size);

// As ey_loop_begin and ey_loop_end, for up to four values.
ey_loop_t ey_complex_loop_begin(ey_graph_t *graph, ey_index_t count, ey_complex_t *values,
                                int value_count);
void ey_complex_loop_end(ey_graph_t *graph, const ey_loop_t *loop, ey_complex_t *values,
                         int value_count);
