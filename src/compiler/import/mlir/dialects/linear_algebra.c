// StableHLO's Fourier transforms, triangular solves and Cholesky factors.
#include "compiler/import/mlir/dialects/dialects.h"
#include "compiler/ops/fourier.h"

static ey_complex_t transform_axis(ey_graph_t *graph, ey_complex_t x, int axis, bool is_inverse) {
  int last = ey_rank_of(x.real) - 1;
  x = ey_fourier_transform(graph, ey_move_complex_axis(graph, x, axis, last), is_inverse);
  return ey_move_complex_axis(graph, x, last, axis);
}

static void import_fft(ey_graph_t *graph, ey_mlir_call_t *call) {
  enum { FFT, IFFT, RFFT, IRFFT };
  int kind = ey_mlir_choice(call, (const char *[]){"FFT", "IFFT", "RFFT", "IRFFT", NULL});
  ey_mlir_value_t value = ey_mlir_as_tensor(graph, ey_mlir_operand(call, 0));
  ey_complex_t x = {value->parts[0], value->parts[1]};
  ey_ints_t lengths = ey_mlir_ints(call, "fft_length length");
  int last = ey_rank_of(x.real) - 1;
  if (lengths.count < 1 || lengths.count > last + 1 || (kind == RFFT) == (x.imaginary != NULL) ||
      (x.real->dtype != EY_F32 && x.real->dtype != EY_F64))
    ey_fail(graph, EY_INVALID_ARGUMENT,
            "the operand does not suit the transform's type and lengths");
  ey_index_t length = ey_int(graph, lengths.at[lengths.count - 1]);
  ey_index_t bins = ey_int(graph, length->constant ? length->constant / 2 + 1 : 0);
  ey_require_equal(graph, x.real->shape.at[last], kind == IRFFT ? bins : length,
                   "the transform has another length");
  if (kind != IRFFT) x = transform_axis(graph, x, last, kind == IFFT);
  if (kind == RFFT)
    x = (ey_complex_t){ey_slice(graph, x.real, last, ey_int(graph, 0), bins),
                       ey_slice(graph, x.imaginary, last, ey_int(graph, 0), bins)};
  for (int i = 1; i < lengths.count; i++)
    x = transform_axis(graph, x, last - i, kind == IFFT || kind == IRFFT);
  if (kind == IRFFT)
    x = (ey_complex_t){
        transform_axis(graph, ey_mirror_spectrum(graph, x, length), last, true).real};
  ey_mlir_give_value(call, ey_mlir_of_parts(graph, x.real, x.imaginary));
}

static ey_indices_t cell(ey_graph_t *graph, ey_indices_t batch, ey_index_t row, ey_index_t column) {
  return ey_indices_join(graph, batch, EY_INDICES(row, column));
}

// A stack of matrices in its working type, perhaps transposed or conjugated.
static ey_mlir_value_t matrices(ey_graph_t *graph, ey_mlir_value_t value, bool transposes,
                                bool conjugates) {
  struct ey_mlir_value result = *ey_mlir_as_tensor(graph, value);
  ey_require_rank(graph, result.parts[0], 2, EY_MAX_RANK, "a stack of matrices");
  for (int i = 0; i < 2 && result.parts[i]; i++) {
    result.parts[i] =
        ey_widened(graph, transposes ? ey_transpose(graph, result.parts[i]) : result.parts[i]);
    if (i && conjugates) result.parts[i] = ey_apply_unary(graph, EY_OP_neg, result.parts[i]);
  }
  return ey_mlir_new_value(graph, result);
}

static void give_narrowed(ey_mlir_call_t *call, ey_mlir_value_t value) {
  ey_node_t *real = ey_convert(call->graph, value->parts[0], ey_mlir_result_dtype(call, 0));
  ey_mlir_give_value(call, ey_mlir_of_parts(call->graph, real, value->parts[1]));
}

// `start`, less the sum of x * y over the part of `axis` that lies below `limit`.
static ey_number_t less_products(ey_graph_t *graph, ey_number_t start, ey_index_t axis,
                                 ey_index_t limit, ey_number_t x, ey_number_t y) {
  ey_number_t term =
      ey_number_select(graph, ey_at_most(graph, limit, axis), ey_number_like(graph, x, 0),
                       ey_number_binary(graph, EY_OP_mul, x, y));
  return ey_number_binary(graph, EY_OP_sub, start, ey_number_sum(graph, axis, term));
}

// Forward substitution, for the x of a x = b.
static ey_mlir_value_t solve_lower(ey_graph_t *graph, ey_mlir_value_t a, ey_mlir_value_t b,
                                   bool has_unit_diagonal) {
  ey_indices_t shape = b->parts[0]->shape;
  int rank = shape.count;
  ey_index_t size = shape.at[rank - 2];
  ey_require_shape(graph, a->parts[0], ey_indices_with(shape, rank - 1, size),
                   "the triangular matrix");
  ey_indices_t batch = ey_new_axes(graph, ey_indices_part(shape, 0, rank - 2));
  ey_index_t column = ey_axis(graph, shape.at[rank - 1]), row = ey_axis(graph, size),
             earlier = ey_axis(graph, size);
  ey_mlir_values_t states = ey_mlir_states(graph, (ey_mlir_values_t){&b, 1});
  ey_number_t rest =
      less_products(graph, ey_mlir_load(graph, states.items[0], cell(graph, batch, row, column)),
                    earlier, row, ey_mlir_load(graph, a, cell(graph, batch, row, earlier)),
                    ey_mlir_load(graph, states.items[0], cell(graph, batch, earlier, column)));
  if (!has_unit_diagonal)
    rest = ey_number_binary(graph, EY_OP_div, rest,
                            ey_mlir_load(graph, a, cell(graph, batch, row, row)));
  return ey_mlir_update(graph, states, ey_indices_join(graph, batch, EY_INDICES(column)),
                        EY_INDICES(row), cell(graph, batch, row, column), (ey_numbers_t){&rest, 1},
                        NULL)
      .items[0];
}

// Transposing moves the matrix to the left, and reversing makes it lower.
void ey_mlir_solve_triangular(ey_mlir_call_t *call, ey_mlir_triangular_t form) {
  ey_graph_t *graph = call->graph;
  bool is_right = !form.is_left, transposes = form.is_transposed != is_right;
  ey_mlir_value_t a = matrices(graph, ey_mlir_operand(call, 0), transposes, form.is_conjugated);
  ey_mlir_value_t b = matrices(graph, ey_mlir_operand(call, 1), is_right, false);
  bool is_lower = form.is_lower != transposes;
  ey_axis_mask_t rows = is_lower ? 0 : ey_axis_bit(ey_rank_of(b->parts[0]) - 2);
  ey_require_count(graph, ey_rank_of(a->parts[0]), ey_rank_of(b->parts[0]),
                   "the matrix's dimensions");
  ey_mlir_value_t x = solve_lower(graph, ey_mlir_reversed(graph, a, rows | rows << 1),
                                  ey_mlir_reversed(graph, b, rows), form.has_unit_diagonal);
  give_narrowed(call, matrices(graph, ey_mlir_reversed(graph, x, rows), is_right, false));
}

static void import_triangular_solve(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_mlir_solve_triangular(
      call, (ey_mlir_triangular_t){ey_mlir_int(call, "left_side", 0), ey_mlir_int(call, "lower", 0),
                                   ey_mlir_has_word(call, "TRANSPOSE ADJOINT"),
                                   ey_mlir_has_word(call, "ADJOINT"),
                                   ey_mlir_int(call, "unit_diagonal", 0)});
}

// Row by row. A matrix that is not positive definite gives NaNs.
void ey_mlir_cholesky(ey_mlir_call_t *call, bool is_lower) {
  ey_graph_t *graph = call->graph;
  bool is_upper = !is_lower;
  ey_mlir_value_t a = matrices(graph, ey_mlir_operand(call, 0), is_upper, is_upper);
  ey_indices_t shape = a->parts[0]->shape,
               batch = ey_new_axes(graph, ey_indices_part(shape, 0, shape.count - 2));
  ey_index_t size = ey_require_equal(graph, shape.at[batch.count], shape.at[batch.count + 1],
                                     "the matrix is not square");
  ey_index_t row = ey_axis(graph, size), column = ey_axis(graph, size),
             earlier = ey_axis(graph, size);
  ey_node_t *zeros = ey_zeros(graph, a->parts[0]->dtype, shape);
  ey_mlir_value_t empty = ey_mlir_of_parts(graph, zeros, a->parts[1] ? zeros : NULL);
  ey_mlir_values_t states = ey_mlir_states(graph, (ey_mlir_values_t){&empty, 1});
  ey_mlir_value_t factor = states.items[0];
  ey_number_t rest = less_products(
      graph, ey_mlir_load(graph, a, cell(graph, batch, row, column)), earlier, column,
      ey_mlir_load(graph, factor, cell(graph, batch, row, earlier)),
      ey_conjugate(graph, ey_mlir_load(graph, factor, cell(graph, batch, column, earlier))));
  ey_number_t root = ey_number_as(graph, ey_real(ey_unary(graph, EY_OP_sqrt, rest.real)),
                                  rest.real->dtype, rest.imaginary);
  ey_number_t ratio = ey_number_binary(
      graph, EY_OP_div, rest, ey_mlir_load(graph, factor, cell(graph, batch, column, column)));
  ey_number_t entry = ey_number_select(graph, ey_at_most(graph, row, column), root, ratio);
  factor =
      ey_mlir_update(graph, states, batch, EY_INDICES(row, column), cell(graph, batch, row, column),
                     (ey_numbers_t){&entry, 1}, ey_at_most(graph, column, row))
          .items[0];
  give_narrowed(call, matrices(graph, factor, is_upper, is_upper));
}

static void import_cholesky(ey_graph_t *graph, ey_mlir_call_t *call) {
  (void)graph;
  ey_mlir_cholesky(call, ey_mlir_int(call, "lower", 0));
}

const ey_mlir_rule_t ey_mlir_linear_algebra_rules[] = {
    {"stablehlo.fft", import_fft},
    {"stablehlo.triangular_solve", import_triangular_solve},
    {"stablehlo.cholesky", import_cholesky},
    {0},
};
