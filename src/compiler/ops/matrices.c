#include "compiler/ops/matrices.h"

#include <float.h>
#include <math.h>

enum { MOST_PARTS = 8 };

ey_indices_t ey_stack_shape(ey_graph_t *graph, ey_complex_t like, ey_index_t rows,
                            ey_index_t columns) {
  ey_indices_t batch = ey_indices_part(like.real->shape, 0, ey_rank_of(like.real) - 2);
  ey_index_t one = ey_int(graph, 1);
  return ey_indices_join(graph, batch, EY_INDICES(rows ? rows : one, columns ? columns : one));
}

ey_cell_t ey_each_cell(ey_graph_t *graph, ey_indices_t shape) {
  ey_indices_t axes = ey_axes(graph, shape);
  int rank = axes.count;
  return (ey_cell_t){ey_indices_part(axes, 0, rank - 2), axes.at[rank - 2], axes.at[rank - 1]};
}

ey_number_t ey_entry(ey_graph_t *graph, ey_complex_t x, ey_cell_t cell, ey_index_t row,
                     ey_index_t column) {
  ey_index_t zero = ey_int(graph, 0);
  ey_indices_t at =
      ey_indices_join(graph, cell.batch, EY_INDICES(row ? row : zero, column ? column : zero));
  return (ey_number_t){ey_load(graph, x.real, at),
                       x.imaginary ? ey_load(graph, x.imaginary, at) : NULL};
}

ey_complex_t ey_adjoint(ey_graph_t *graph, ey_complex_t x) {
  ey_indices_t shape = ey_stack_shape(graph, x, ey_column_count(x), ey_row_count(x));
  ey_cell_t at = ey_each_cell(graph, shape);
  return ey_compute_complex(graph, shape,
                            ey_conjugate(graph, ey_entry(graph, x, at, at.column, at.row)));
}

ey_complex_t ey_identity_matrices(ey_graph_t *graph, ey_complex_t like, ey_index_t rows,
                                  ey_index_t columns) {
  ey_indices_t shape = ey_stack_shape(graph, like, rows, columns);
  ey_cell_t at = ey_each_cell(graph, shape);
  ey_number_t is_diagonal = ey_real(ey_index_equals(graph, at.row, at.column));
  return ey_compute_complex(graph, shape,
                            ey_number_as(graph, is_diagonal, like.real->dtype, like.imaginary));
}

ey_number_t ey_number_like(ey_graph_t *graph, ey_number_t like, double value) {
  return ey_number_as(graph, ey_real(ey_number(graph, like.real, value)), like.real->dtype,
                      like.imaginary);
}

ey_number_t ey_number_times(ey_graph_t *graph, ey_number_t x, ey_expr_t factor) {
  return (ey_number_t){ey_mul(graph, x.real, factor),
                       x.imaginary ? ey_mul(graph, x.imaginary, factor) : NULL};
}

ey_number_t ey_number_sum(ey_graph_t *graph, ey_index_t axis, ey_number_t term) {
  term.real = ey_reduce(graph, EY_OP_add, EY_INDICES(axis), term.real);
  if (term.imaginary)
    term.imaginary = ey_reduce(graph, EY_OP_add, EY_INDICES(axis), term.imaginary);
  return term;
}

ey_expr_t ey_squared_size(ey_graph_t *graph, ey_number_t x) {
  ey_expr_t square = ey_mul(graph, x.real, x.real);
  return x.imaginary ? ey_add(graph, square, ey_mul(graph, x.imaginary, x.imaginary)) : square;
}

ey_expr_t ey_largest_part(ey_graph_t *graph, ey_number_t x) {
  ey_expr_t size = ey_unary(graph, EY_OP_abs, x.real);
  return x.imaginary ? ey_max(graph, size, ey_unary(graph, EY_OP_abs, x.imaginary)) : size;
}

// It stays where its reciprocal is a normal number too.
ey_expr_t ey_scale_near(ey_graph_t *graph, ey_expr_t size) {
  ey_expr_t infinity = ey_number(graph, size, INFINITY);
  double least = size->dtype == EY_F64 ? DBL_MIN : FLT_MIN;
  ey_expr_t bits = ey_float_bits(graph, ey_clamp_between(graph, size, least, 1 / least));
  ey_expr_t power =
      ey_bitcast(graph, ey_and(graph, bits, ey_float_bits(graph, infinity)), size->dtype);
  return ey_select(graph, ey_lt(graph, size, infinity), power, ey_number(graph, size, 1));
}

static int gather_parts(const ey_complex_t *values, int value_count, ey_node_t **parts) {
  int count = 0;
  for (int i = 0; i < value_count; i++) {
    parts[count++] = values[i].real;
    if (values[i].imaginary) parts[count++] = values[i].imaginary;
  }
  return count;
}

static void scatter_parts(ey_complex_t *values, int value_count, ey_node_t *const *parts) {
  for (int i = 0; i < value_count; i++) {
    values[i].real = *parts++;
    if (values[i].imaginary) values[i].imaginary = *parts++;
  }
}

ey_loop_t ey_complex_loop_begin(ey_graph_t *graph, ey_index_t count, ey_complex_t *values,
                                int value_count) {
  ey_node_t *parts[MOST_PARTS];
  ey_loop_t loop = ey_loop_begin(graph, count, parts, gather_parts(values, value_count, parts));
  scatter_parts(values, value_count, parts);
  return loop;
}

void ey_complex_loop_end(ey_graph_t *graph, const ey_loop_t *loop, ey_complex_t *values,
                         int value_count) {
  ey_node_t *parts[MOST_PARTS];
  gather_parts(values, value_count, parts);
  ey_loop_end(graph, loop, parts);
  scatter_parts(values, value_count, parts);
}
