// Signals here are [rows, length], though short ones may have more axes of rows.
// `sign` is that of the exponent: -1 forward and 1 back.
#include "compiler/ops/fourier.h"

#include <math.h>

#include "compiler/ops/loops.h"

// Up to this length a transform is a product with a matrix, which runs at the speed of matmul.
enum { LONGEST_DIRECT = 64 };
// A table of twiddles up to this long becomes a constant.
enum { LONGEST_FOLDED = 16384 };

static ey_complex_t transform(ey_graph_t *graph, ey_complex_t x, int sign);

static ey_index_t length_of(ey_complex_t x) { return x.real->shape.at[ey_rank_of(x.real) - 1]; }

// exp(sign * 2 pi i * turns / period) for integer expressions, worked out in f64.
static ey_complex_t phasors(ey_graph_t *graph, ey_type_t type, ey_expr_t turns, ey_expr_t period,
                            int sign) {
  ey_expr_t phase = ey_cast(graph, ey_binary(graph, EY_OP_rem, turns, period), EY_F64);
  ey_expr_t angle =
      ey_times(graph, ey_div(graph, phase, ey_cast(graph, period, EY_F64)), sign * 2 * M_PI);
  ey_expr_t cosine = ey_cast(graph, ey_unary(graph, EY_OP_cos, angle), type.dtype);
  ey_expr_t sine = ey_cast(graph, ey_unary(graph, EY_OP_sin, angle), type.dtype);
  ey_node_t *real = ey_compute(graph, type.shape, cosine);
  return (ey_complex_t){real, ey_compute(graph, type.shape, sine)};
}

// Element [j, k] is the `period`th root of unity to the power j k.
static ey_complex_t twiddles(ey_graph_t *graph, ey_dtype_t dtype, ey_indices_t shape,
                             ey_index_t period, int sign) {
  ey_indices_t axes = ey_axes(graph, shape);
  ey_expr_t turns = ey_from_index(graph, ey_index_mul(graph, axes.at[0], axes.at[1]));
  return phasors(graph, (ey_type_t){dtype, shape}, turns, ey_from_index(graph, period), sign);
}

static ey_node_t *multiply_elements(ey_graph_t *graph, ey_node_t *x, ey_node_t *y) {
  return ey_apply_onto(graph, EY_OP_mul, x, y);
}

static ey_complex_t multiply(ey_graph_t *graph, ey_complex_t x, ey_complex_t y,
                             ey_node_t *(*product)(ey_graph_t *, ey_node_t *, ey_node_t *)) {
  ey_node_t *real = product(graph, x.real, y.real),
            *imaginary = product(graph, x.real, y.imaginary);
  if (!x.imaginary) return (ey_complex_t){real, imaginary};
  real = ey_apply_onto(graph, EY_OP_sub, real, product(graph, x.imaginary, y.imaginary));
  imaginary = ey_apply_onto(graph, EY_OP_add, imaginary, product(graph, x.imaginary, y.real));
  return (ey_complex_t){real, imaginary};
}

static ey_complex_t reshape(ey_graph_t *graph, ey_complex_t x, ey_indices_t shape) {
  x.real = ey_reshape(graph, x.real, shape);
  if (x.imaginary) x.imaginary = ey_reshape(graph, x.imaginary, shape);
  return x;
}

static ey_complex_t transpose(ey_graph_t *graph, ey_complex_t x) {
  x.real = ey_transpose(graph, x.real);
  if (x.imaginary) x.imaginary = ey_transpose(graph, x.imaginary);
  return x;
}

static ey_complex_t fit_length(ey_graph_t *graph, ey_complex_t x, ey_index_t length) {
  int last = ey_rank_of(x.real) - 1;
  x.real = ey_pad_to(graph, x.real, last, length, NULL);
  if (x.imaginary) x.imaginary = ey_pad_to(graph, x.imaginary, last, length, NULL);
  return x;
}

static ey_complex_t divide(ey_graph_t *graph, ey_complex_t x, ey_index_t count) {
  ey_node_t *divisor = ey_scalar(graph, ey_from_index(graph, count));
  x.real = ey_apply_onto(graph, EY_OP_div, x.real, divisor);
  x.imaginary = ey_apply_onto(graph, EY_OP_div, x.imaginary, divisor);
  return x;
}

static ey_complex_t transform_directly(ey_graph_t *graph, ey_complex_t x, int sign) {
  ey_index_t length = length_of(x);
  return multiply(graph, x,
                  twiddles(graph, x.real->dtype, EY_INDICES(length, length), length, sign),
                  ey_matmul);
}

// Cooley and Tukey's step: short transforms across the signal, and then the rest along it.
static ey_complex_t transform_by_factor(ey_graph_t *graph, ey_complex_t x, int64_t factor,
                                        int sign) {
  ey_indices_t shape = x.real->shape;
  ey_index_t rows = shape.at[0], length = shape.at[1];
  ey_index_t radix = ey_int(graph, factor), rest = ey_int(graph, length->constant / factor);
  x = transpose(graph, reshape(graph, x, EY_INDICES(rows, radix, rest)));
  x = transform(graph, x, sign);
  ey_complex_t factors = twiddles(graph, x.real->dtype, EY_INDICES(rest, radix), length, sign);
  // Fusion would work a large table out again for each row.
  if (length->constant > LONGEST_FOLDED && !x.real->is_constant)
    factors = (ey_complex_t){ey_barrier(graph, factors.real), ey_barrier(graph, factors.imaginary)};
  x = multiply(graph, x, factors, multiply_elements);
  x = reshape(graph, transpose(graph, x), EY_INDICES(ey_index_mul(graph, rows, radix), rest));
  x = reshape(graph, transform(graph, x, sign), EY_INDICES(rows, radix, rest));
  return reshape(graph, transpose(graph, x), shape);
}

// Pease's radix-2 passes, for a length of 2 to the `passes` that is not yet known. All have the
// same geometry, so one loop runs them and none gathers. The spectrum lies in bit-reversed order,
// which a convolution never notices. With h half the length, and w the twiddle of j in this pass:
//
//   forward:  y[2j] = x[j] + x[j + h]     y[2j + 1] = (x[j] - x[j + h]) w
//   back:     x[j] = y[2j] + y[2j + 1] w  x[j + h] = y[2j] - y[2j + 1] w
typedef struct {
  ey_index_t passes, half;
  ey_complex_t roots;  // the first h powers of the forward root of unity
} radix_2_t;

// The root whose number is j, without its lowest `pass` bits.
static ey_complex_t twiddles_of_pass(ey_graph_t *graph, const radix_2_t *plan, ey_index_t pass,
                                     int sign) {
  ey_indices_t shape = EY_INDICES(plan->half);
  ey_expr_t count = ey_from_index(graph, pass),
            j = ey_from_index(graph, ey_axes(graph, shape).at[0]);
  j = ey_binary(graph, EY_OP_shl, ey_binary(graph, EY_OP_shr, j, count), count);
  ey_indices_t at = EY_INDICES(ey_position_within(graph, j, plan->half));
  ey_expr_t sine = ey_times(graph, ey_load(graph, plan->roots.imaginary, at), -sign);
  ey_node_t *real =
      ey_barrier(graph, ey_compute(graph, shape, ey_load(graph, plan->roots.real, at)));
  return (ey_complex_t){real, ey_barrier(graph, ey_compute(graph, shape, sine))};
}

typedef struct {
  ey_expr_t real, imaginary;
} number_t;

static number_t load_number(ey_graph_t *graph, ey_complex_t x, ey_indices_t position) {
  ey_expr_t real = ey_load(graph, x.real, position);
  return (number_t){real, ey_load(graph, x.imaginary, position)};
}

static number_t rotate(ey_graph_t *graph, number_t x, number_t w) {
  ey_expr_t real = ey_mul(graph, x.real, w.real), imaginary = ey_mul(graph, x.real, w.imaginary);
  real = ey_sub(graph, real, ey_mul(graph, x.imaginary, w.imaginary));
  return (number_t){real, ey_add(graph, imaginary, ey_mul(graph, x.imaginary, w.real))};
}

static number_t combine(ey_graph_t *graph, ey_op_t op, number_t x, number_t y) {
  ey_expr_t real = ey_binary(graph, op, x.real, y.real);
  return (number_t){real, ey_binary(graph, op, x.imaginary, y.imaginary)};
}

// One pass. Each part of its result is one expression, and so one kernel.
static ey_complex_t butterflies(ey_graph_t *graph, ey_complex_t x, ey_complex_t factors, int sign) {
  ey_index_t half = factors.real->shape.at[0];
  int pair = sign < 0 ? 2 : 1;
  ey_indices_t shape =
      ey_indices_insert(graph, EY_INDICES(x.real->shape.at[0], half), pair, ey_int(graph, 2));
  ey_indices_t axes = ey_axes(graph, shape);
  ey_index_t j = axes.at[3 - pair], first = sign < 0 ? j : ey_index_scale(graph, j, 2);
  ey_index_t second = ey_index_add(graph, first, sign < 0 ? half : ey_int(graph, 1));
  number_t a = load_number(graph, x, EY_INDICES(axes.at[0], first));
  number_t b = load_number(graph, x, EY_INDICES(axes.at[0], second));
  number_t w = load_number(graph, factors, EY_INDICES(j));
  if (sign > 0) b = rotate(graph, b, w);
  number_t sum = combine(graph, EY_OP_add, a, b), difference = combine(graph, EY_OP_sub, a, b);
  if (sign < 0) difference = rotate(graph, difference, w);
  ey_expr_t is_sum = ey_at_most(graph, axes.at[pair], ey_int(graph, 0));
  ey_complex_t y = {ey_compute(graph, shape, ey_select(graph, is_sum, sum.real, difference.real))};
  y.imaginary =
      ey_compute(graph, shape, ey_select(graph, is_sum, sum.imaginary, difference.imaginary));
  return reshape(graph, y, x.real->shape);
}

static ey_complex_t transform_power_of_two(ey_graph_t *graph, ey_complex_t x, const radix_2_t *plan,
                                           int sign) {
  if (ey_is_static(plan->passes)) return transform(graph, x, sign);
  ey_node_t *parts[] = {x.real, x.imaginary};
  ey_loop_t loop = ey_loop_begin(graph, plan->passes, parts, 2);
  ey_index_t from_end = ey_index_sub(graph, ey_index_offset(graph, plan->passes, -1), loop.step);
  ey_complex_t factors = twiddles_of_pass(graph, plan, sign < 0 ? loop.step : from_end, sign);
  x = butterflies(graph, (ey_complex_t){parts[0], parts[1]}, factors, sign);
  parts[0] = x.real, parts[1] = x.imaginary;
  ey_loop_end(graph, &loop, parts);
  return (ey_complex_t){parts[0], parts[1]};
}

// For transforms of at least twice `length`.
static radix_2_t plan_radix_2(ey_graph_t *graph, ey_dtype_t dtype, ey_index_t length) {
  ey_index_t doublings = ey_ceil_log2(graph, length);
  ey_expr_t power =
      ey_binary(graph, EY_OP_shl, ey_integer(graph, EY_I64, 1), ey_from_index(graph, doublings));
  ey_index_t half = ey_size_from(graph, power, 1, EY_MAX_SIZE / 2);
  ey_type_t row = {dtype, EY_INDICES(half)};
  ey_expr_t turns = ey_from_index(graph, ey_axes(graph, row.shape).at[0]);
  return (radix_2_t){
      ey_index_offset(graph, doublings, 1), half,
      phasors(graph, row, turns, ey_from_index(graph, ey_index_scale(graph, half, 2)), -1)};
}

// exp(sign * pi i * d * d / length), where d is the distance from 0 around a circle of `size`.
static ey_complex_t chirp(ey_graph_t *graph, ey_dtype_t dtype, ey_index_t size, ey_index_t length,
                          int sign) {
  ey_indices_t shape = EY_INDICES(ey_int(graph, 1), size);
  ey_index_t position = ey_axes(graph, shape).at[1];
  ey_expr_t distance =
      ey_from_index(graph, ey_index_min(graph, position, ey_index_sub(graph, size, position)));
  return phasors(graph, (ey_type_t){dtype, shape}, ey_mul(graph, distance, distance),
                 ey_from_index(graph, ey_index_scale(graph, length, 2)), sign);
}

// Bluestein's way: any transform is a convolution with a chirp, done at a power of two.
static ey_complex_t transform_by_chirp(ey_graph_t *graph, ey_complex_t x, int sign) {
  ey_dtype_t dtype = x.real->dtype;
  ey_index_t length = x.real->shape.at[1];
  radix_2_t plan = plan_radix_2(graph, dtype, length);
  ey_index_t size = ey_index_scale(graph, plan.half, 2);
  ey_complex_t weights = fit_length(graph, chirp(graph, dtype, size, length, sign), length);
  ey_complex_t filter =
      transform_power_of_two(graph, chirp(graph, dtype, size, length, -sign), &plan, -1);
  x = fit_length(graph, multiply(graph, x, weights, multiply_elements), size);
  x = multiply(graph, transform_power_of_two(graph, x, &plan, -1), filter, multiply_elements);
  x = fit_length(graph, transform_power_of_two(graph, x, &plan, 1), length);
  return multiply(graph, divide(graph, x, size), weights, multiply_elements);
}

// A factor near the square root, or failing that the largest that is short enough; else 0.
static int64_t choose_factor(int64_t length) {
  int64_t chosen = 0;
  for (int64_t factor = 2; factor <= LONGEST_DIRECT && factor * factor <= length; factor++)
    if (length % factor == 0) chosen = factor;
  return chosen;
}

static ey_complex_t transform_by_length(ey_graph_t *graph, ey_complex_t x, int sign) {
  ey_index_t length = length_of(x);
  if (length->high <= LONGEST_DIRECT) return transform_directly(graph, x, sign);
  int64_t factor = ey_is_static(length) ? choose_factor(length->constant) : 0;
  return factor ? transform_by_factor(graph, x, factor, sign) : transform_by_chirp(graph, x, sign);
}

// The first `bins` of the transform over `divisor`, as [..., bins, 2]. It is a composite whose
// operands are the parts that `x` has, and whose sizes are the sign and the divisor.
static ey_node_t *interleaved_transform(ey_graph_t *graph, ey_complex_t x, int sign,
                                        ey_index_t divisor, ey_index_t bins) {
  ey_complex_t y = transform_by_length(graph, x, sign);
  y = fit_length(graph, ey_is_int(divisor, 1) ? y : divide(graph, y, divisor), bins);
  ey_node_t *value = ey_stack(graph, (ey_node_t *[]){y.real, y.imaginary}, 2, ey_rank_of(y.real));
  ey_node_t *node = ey_composite(graph, EY_ALGORITHM_FOURIER, value,
                                 (ey_node_t *[]){x.real, x.imaginary}, x.imaginary ? 2 : 1);
  if (node != value) node->sizes[0] = ey_int(graph, sign), node->sizes[1] = divisor;
  return node;
}

static ey_complex_t parts_of(ey_graph_t *graph, ey_node_t *interleaved) {
  int last = ey_rank_of(interleaved) - 1;
  ey_node_t *real = ey_take(graph, interleaved, last, ey_int(graph, 0));
  return (ey_complex_t){real, ey_take(graph, interleaved, last, ey_int(graph, 1))};
}

static ey_complex_t transform(ey_graph_t *graph, ey_complex_t x, int sign) {
  if (x.real->is_constant && (!x.imaginary || x.imaginary->is_constant))
    return transform_by_length(graph, x, sign);
  return parts_of(graph, interleaved_transform(graph, x, sign, ey_int(graph, 1), length_of(x)));
}

static ey_node_t *transform_rows(ey_graph_t *graph, ey_complex_t x, bool is_inverse,
                                 ey_index_t bins) {
  ey_indices_t shape = x.real->shape;
  ey_index_t rows = ey_product(graph, ey_indices_part(shape, 0, shape.count - 1));
  ey_index_t length = shape.at[shape.count - 1];
  return interleaved_transform(graph, reshape(graph, x, EY_INDICES(rows, length)),
                               is_inverse ? 1 : -1, is_inverse ? length : ey_int(graph, 1), bins);
}

ey_complex_t ey_fourier_transform(ey_graph_t *graph, ey_complex_t x, bool is_inverse) {
  ey_indices_t shape = x.real->shape;
  ey_node_t *bins = transform_rows(graph, x, is_inverse, shape.at[shape.count - 1]);
  return reshape(graph, parts_of(graph, bins), shape);
}

ey_node_t *ey_interleaved_spectrum(ey_graph_t *graph, ey_complex_t x, bool is_inverse,
                                   ey_index_t bins) {
  ey_indices_t shape = ey_indices_with(x.real->shape, ey_rank_of(x.real) - 1, bins);
  ey_append(graph, &shape, ey_int(graph, 2));
  return ey_reshape(graph, transform_rows(graph, x, is_inverse, bins), shape);
}

ey_complex_t ey_mirror_spectrum(ey_graph_t *graph, ey_complex_t half, ey_index_t length) {
  int last = ey_rank_of(half.real) - 1;
  ey_index_t middle = ey_index_div(graph, length, ey_int(graph, 2));
  half = fit_length(graph, half, ey_index_offset(graph, middle, 1));
  ey_indices_t shape = ey_indices_with(half.real->shape, last, length);
  ey_indices_t position = ey_axes(graph, shape);
  ey_index_t bin = position.at[last];
  position.at[last] = ey_index_min(graph, bin, ey_index_sub(graph, length, bin));
  ey_complex_t whole = {ey_compute(graph, shape, ey_load(graph, half.real, position))};
  if (!half.imaginary) return whole;
  ey_expr_t imaginary = ey_load(graph, half.imaginary, position);
  whole.imaginary = ey_compute(graph, shape,
                               ey_select(graph, ey_at_most(graph, bin, middle), imaginary,
                                         ey_unary(graph, EY_OP_neg, imaginary)));
  return whole;
}
