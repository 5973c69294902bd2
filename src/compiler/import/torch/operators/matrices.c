// Products of matrices, distances, and determinants.

#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/determinant.h"
#include "compiler/ops/factorisations.h"

// Under autocast the operands differ in type, and each is first rounded to the result's.
static ey_node_t *factor(ey_aten_call_t *call, int position) {
  return ey_convert(call->graph, ey_aten_tensor(call, call->callee->parameters.items[position]),
                    call->dtype);
}

static ey_node_t *import_matmul(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_complex_t x = ey_aten_read(graph, ey_aten_value(call, "self"));
  ey_complex_t y = ey_aten_read(graph, ey_aten_value(call, call->callee->parameters.items[1]));
  ey_node_t *real = ey_matmul(graph, factor(call, 0), factor(call, 1));
  if (!x.imaginary || !y.imaginary) return real;
  real = ey_apply_onto(graph, EY_OP_sub, real, ey_matmul(graph, x.imaginary, y.imaginary));
  ey_node_t *imaginary = ey_apply_onto(graph, EY_OP_add, ey_matmul(graph, x.real, y.imaginary),
                                       ey_matmul(graph, x.imaginary, y.real));
  return ey_aten_give_complex(call, (ey_complex_t){real, imaginary});
}

static ey_node_t *import_integer_matmul(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_matmul(graph, ey_aten_self(call), ey_aten_tensor(call, "mat2"));
}

static ey_node_t *times(ey_aten_call_t *call, ey_node_t *x, const char *name) {
  ey_expr_t scale = ey_aten_scalar(call, name, x->dtype);
  if (scale == ey_number(call->graph, scale, 1)) return x;
  return ey_compute(call->graph, x->shape, ey_mul(call->graph, ey_each(call->graph, x), scale));
}

// A `beta` of 0 ignores the addend, even a NaN.
static ey_node_t *import_add_product(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *y = times(call, ey_matmul(graph, factor(call, 1), factor(call, 2)), "alpha");
  if (ey_aten_float(call, "beta") == 0) return y;
  return ey_apply_onto(graph, EY_OP_add, y,
                       times(call, ey_convert(graph, ey_aten_self(call), y->dtype), "beta"));
}

ey_node_t *ey_aten_linear(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights, ey_node_t *bias) {
  if (ey_rank_of(weights) > 1) weights = ey_transpose(graph, weights);
  return ey_apply_onto(graph, EY_OP_add, ey_matmul(graph, x, weights), bias);
}

static ey_node_t *import_linear(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_aten_linear(graph, factor(call, 0), factor(call, 1), ey_aten_optional(call, "bias"));
}

static ey_node_t *import_outer(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_op_t op = call->dtype == EY_BOOL ? EY_OP_and : EY_OP_mul;
  return ey_apply_binary(graph, op, ey_along_axis(graph, factor(call, 0), 0, 2), factor(call, 1));
}

// With one operand and nothing to sum, the result is a view.
static ey_node_t *import_einsum(ey_graph_t *graph, ey_aten_call_t *call) {
  const ey_aten_value_t *equation = ey_aten_value(call, "equation");
  if (equation->kind != EY_ATEN_TEXT) ey_fail(graph, EY_INVALID_ARGUMENT, "expected an equation");
  ey_nodes_t operands = ey_aten_tensors(call);
  ey_node_t *y = ey_einsum_equation(graph, equation->text, operands);
  ey_aten_give(call, y);
  if (operands.count == 1 &&
      (y->kind != EY_NODE_COMPUTE || y == operands.items[0] || !ey_body(y)->has_loop))
    ey_aten_forbid_writes(call, "tensors");
  return NULL;
}

static ey_node_t *distances(ey_aten_call_t *call, ey_node_t *x, ey_node_t *y) {
  ey_graph_t *graph = call->graph;
  ey_require_rank(graph, x, 2, EY_MAX_RANK, "the first points");
  ey_require_rank(graph, y, 2, EY_MAX_RANK, "the second points");
  x = ey_unsqueeze(graph, ey_widened(graph, x), ey_axis_bit(ey_rank_of(x) - 1));
  y = ey_unsqueeze(graph, ey_widened(graph, y), ey_axis_bit(ey_rank_of(y) - 2));
  ey_node_t *gaps = ey_apply_binary(graph, EY_OP_sub, x, y);
  ey_axis_mask_t last = ey_axis_bit(ey_rank_of(gaps) - 1);
  double order = ey_is_int(gaps->shape.at[ey_rank_of(gaps) - 1], 0) ? 1 : ey_aten_float(call, "p");
  return ey_squeeze(graph, ey_aten_norm(graph, gaps, last, order), last);
}

static ey_node_t *import_cross_distances(ey_graph_t *graph, ey_aten_call_t *call) {
  (void)graph;
  return distances(call, ey_aten_tensor(call, "x1"), ey_aten_tensor(call, "x2"));
}

// The upper triangle of all distances, row by row.
static ey_node_t *import_pair_distances(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(graph, x, 2, 2, "the points");
  ey_node_t *all = distances(call, x, x);
  ey_index_t size = x->shape.at[0], two = ey_int(graph, 2);
  ey_index_t count = ey_index_positive_part(
      graph, ey_index_div(graph, ey_index_mul(graph, size, ey_index_offset(graph, size, -1)), two));
  ey_indices_t axes = ey_new_axes(graph, all->shape);
  ey_index_t row = axes.at[0], next = ey_index_offset(graph, row, 1);
  ey_index_t skipped =
      ey_index_div(graph, ey_index_mul(graph, next, ey_index_offset(graph, row, 2)), two);
  ey_index_t at = ey_index_sub(graph, ey_ravel(graph, axes, all->shape), skipped);
  if (ey_is_int(count, 0)) return ey_zeros(graph, all->dtype, EY_INDICES(count));
  ey_node_t *state = ey_state(graph, ey_zeros(graph, all->dtype, EY_INDICES(count)));
  ey_expr_t store = ey_store(graph, state, EY_INDICES(at), ey_load(graph, all, axes),
                             ey_at_most(graph, next, axes.at[1]));
  return ey_updated(graph, ey_update(graph, axes, EY_NO_INDICES, &store, 1), state);
}

static ey_node_t *square_matrices(ey_aten_call_t *call) {
  ey_node_t *x = ey_widened(call->graph, ey_aten_self(call));
  ey_require_rank(call->graph, x, 2, EY_MAX_RANK, "the matrix");
  if (!ey_dtype_is_float(x->dtype))
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "the matrix must hold floats");
  ey_require_equal(call->graph, ey_row_count((ey_complex_t){x}), ey_column_count((ey_complex_t){x}),
                   "the matrix is not square");
  return x;
}

static ey_node_t *import_determinant(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_determinant(graph, square_matrices(call));
}

static ey_node_t *import_inverse(ey_graph_t *graph, ey_aten_call_t *call) {
  return ey_inverse(graph, square_matrices(call));
}

// Sums the logarithms of the pivots, since their product may underflow. The variant is whether the
// sign is a result of its own.
static ey_node_t *import_log_determinant(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = square_matrices(call);
  ey_lu_t lu = ey_lu(graph, (ey_complex_t){x});
  ey_indices_t shape = ey_indices_part(x->shape, 0, ey_rank_of(x) - 2);
  ey_cell_t cell = {ey_axes(graph, shape)};
  ey_index_t step = ey_axis(graph, x->shape.at[shape.count]);
  ey_expr_t pivot = ey_entry(graph, lu.factors, cell, step, step).real;
  ey_expr_t row = ey_entry(graph, (ey_complex_t){lu.pivots}, cell, NULL, step).real;
  ey_expr_t stays = ey_eq(graph, row, ey_index_as(graph, step, row->dtype));
  ey_expr_t turn =
      ey_sign(graph, ey_select(graph, stays, pivot, ey_unary(graph, EY_OP_neg, pivot)));
  ey_expr_t sign = ey_reduce(graph, EY_OP_mul, EY_INDICES(step), turn);
  ey_expr_t size = ey_reduce(graph, EY_OP_add, EY_INDICES(step),
                             ey_unary(graph, EY_OP_log, ey_unary(graph, EY_OP_abs, pivot)));
  if (!call->variant)
    return ey_compute(
        graph, shape,
        ey_select(graph, ey_is_negative(graph, sign), ey_number(graph, size, NAN), size));
  ey_aten_give(call, ey_compute(graph, shape, size));
  return ey_compute(graph, shape, sign);
}

const ey_aten_row_t ey_aten_matrices_rows[] = {
    {"matmul linalg_matmul", "self other", import_matmul, EY_ATEN_COMPLEX},
    {"mm bmm", "self mat2", import_matmul, EY_ATEN_COMPLEX},
    {"mv", "self vec", import_matmul, EY_ATEN_COMPLEX},
    {"dot", "self tensor", import_matmul, EY_ATEN_COMPLEX},
    {"_int_mm", "self mat2", import_integer_matmul},
    {"addmm", "self mat1 mat2 beta=1 alpha=1", import_add_product},
    {"addmv", "self mat vec beta=1 alpha=1", import_add_product},
    {"baddbmm", "self batch1 batch2 beta=1 alpha=1", import_add_product},
    {"linear", "input weight bias", import_linear},
    {"outer ger", "self vec2", import_outer},
    {"einsum", "equation tensors path", import_einsum},
    {"cdist _cdist_forward", "x1 x2 p=2 compute_mode", import_cross_distances},
    {"pdist _pdist_forward", "self p=2", import_pair_distances},
    {"det linalg_det _linalg_det", "self", import_determinant},
    {"inverse linalg_inv", "self", import_inverse},
    {"logdet", "self", import_log_determinant},
    {"slogdet linalg_slogdet _linalg_slogdet", "self", import_log_determinant, 0, true},
    {0},
};
