#include "compiler/ops/reductions.h"

#include <math.h>

typedef struct {
  ey_indices_t shape;     // of the result
  ey_indices_t axes;      // those reduced over
  ey_indices_t position;  // in the operand
} reduction_t;

static reduction_t begin_reduction(ey_graph_t *graph, ey_indices_t shape, ey_axis_mask_t axes) {
  reduction_t reduction = {shape};
  for (int i = 0; i < shape.count; i++)
    if (ey_mask_has(axes, i)) reduction.shape.at[i] = ey_int(graph, 1);
  reduction.position = ey_axes(graph, reduction.shape);
  for (int i = 0; i < shape.count; i++) {
    if (!ey_mask_has(axes, i)) continue;
    reduction.position.at[i] = ey_axis(graph, shape.at[i]);
    ey_append(graph, &reduction.axes, reduction.position.at[i]);
  }
  return reduction;
}

ey_node_t *ey_reduce_along(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_axis_mask_t axes) {
  reduction_t reduction = begin_reduction(graph, x->shape, axes);
  ey_expr_t element = ey_load(graph, x, reduction.position);
  return ey_compute(graph, reduction.shape, ey_reduce(graph, op, reduction.axes, element));
}

ey_node_t *ey_mean_along(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  ey_node_t *sum = ey_reduce_along(graph, EY_OP_add, ey_widened(graph, x), axes);
  ey_index_t count = ey_product(graph, ey_indices_pick(x->shape, axes));
  return ey_compute(graph, sum->shape,
                    ey_div(graph, ey_each(graph, sum), ey_index_as(graph, count, sum->dtype)));
}

ey_expr_t ey_position_of_extreme(ey_graph_t *graph, ey_index_t axis, ey_expr_t element,
                                 ey_expr_t extreme, bool takes_last) {
  ey_expr_t is_extreme = ey_eq(graph, element, extreme);
  if (ey_dtype_is_float(element->dtype))
    is_extreme = ey_or(graph, is_extreme, ey_is_nan(graph, element));
  ey_op_t choice = takes_last ? EY_OP_max : EY_OP_min;
  ey_dtype_t dtype = ey_position_dtype(ey_extent(axis));
  ey_expr_t candidate = ey_select(graph, is_extreme, ey_index_as(graph, axis, dtype),
                                  ey_identity(graph, choice, dtype));
  return ey_cast(graph, ey_reduce(graph, choice, EY_INDICES(axis), candidate), EY_I64);
}

// Two plain reductions, the extreme and then its position, vectorise where one fold would not.
ey_node_t *ey_find_extreme(ey_graph_t *graph, ey_op_t op, ey_node_t *x, int axis, bool takes_last) {
  ey_node_t *extreme = ey_reduce_along(graph, op, x, ey_axis_bit(axis));
  ey_index_t results = ey_product(graph, extreme->shape);
  ey_require_at_most(graph, ey_index_min(graph, results, ey_int(graph, 1)), x->shape.at[axis],
                     "an empty axis has no extreme");
  reduction_t reduction = begin_reduction(graph, x->shape, ey_axis_bit(axis));
  return ey_compute(
      graph, reduction.shape,
      ey_position_of_extreme(graph, reduction.axes.at[0], ey_load(graph, x, reduction.position),
                             ey_each(graph, extreme), takes_last));
}

// log(exp(x) + exp(y)). Equal operands have no gap, even if they are infinite.
static ey_expr_t add_logarithms(ey_graph_t *graph, ey_expr_t x, ey_expr_t y) {
  ey_expr_t larger = ey_max(graph, x, y);
  ey_expr_t gap = ey_select(graph, ey_eq(graph, x, y), ey_number(graph, x, 0),
                            ey_sub(graph, ey_min(graph, x, y), larger));
  return ey_add(graph, larger, ey_unary(graph, EY_OP_log1p, ey_unary(graph, EY_OP_exp, gap)));
}

ey_expr_t ey_scan_step(ey_graph_t *graph, ey_op_t op, ey_expr_t so_far, ey_expr_t next) {
  return op == EY_SCAN_LOG_SUM_EXP ? add_logarithms(graph, so_far, next)
                                   : ey_binary(graph, op, so_far, next);
}

ey_node_t *ey_scan_onto(ey_graph_t *graph, ey_op_t op, ey_node_t *initial, ey_node_t *terms,
                        int axis) {
  ey_node_t *state = ey_state(graph, initial);
  ey_indices_t rows = ey_new_axes(graph, ey_indices_pick(state->shape, ~ey_axis_bit(axis)));
  ey_index_t step = ey_axis(
      graph, ey_index_positive_part(graph, ey_index_offset(graph, state->shape.at[axis], -1)));
  ey_indices_t previous = ey_indices_insert(graph, rows, axis, step);
  ey_indices_t current = ey_indices_with(previous, axis, ey_index_offset(graph, step, 1));
  ey_expr_t so_far = ey_load(graph, state, previous);
  ey_expr_t next = ey_load(graph, terms ? terms : state, current);
  ey_expr_t store = ey_store(graph, state, current, ey_scan_step(graph, op, so_far, next), NULL);
  ey_node_t *update = ey_update(graph, rows, EY_INDICES(step), &store, 1);
  update->is_scan = true;
  update->scan_op = op;
  update->scan_axis = axis;
  return ey_updated(graph, update, state);
}

ey_node_t *ey_scan_along(ey_graph_t *graph, ey_op_t op, ey_node_t *x, int axis) {
  if (x->shape.at[axis]->high <= 1) return x;
  return ey_convert(graph, ey_scan_onto(graph, op, ey_widened(graph, x), NULL, axis), x->dtype);
}

ey_node_t *ey_sum_before(ey_graph_t *graph, ey_node_t *counts, int axis) {
  return ey_apply_onto(graph, EY_OP_sub, ey_scan_along(graph, EY_OP_add, counts, axis), counts);
}

static ey_node_t *exp_of_difference(ey_graph_t *graph, ey_node_t *x, ey_node_t *y) {
  ey_expr_t element = ey_each(graph, x);
  ey_expr_t difference = ey_sub(graph, element, ey_each_in(graph, y, x->shape));
  return ey_compute(graph, x->shape, ey_unary(graph, EY_OP_exp, difference));
}

ey_node_t *ey_softmax(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  x = ey_widened(graph, x);
  return ey_softmax_below(graph, x, ey_reduce_along(graph, EY_OP_max, x, axes), axes);
}

ey_node_t *ey_softmax_below(ey_graph_t *graph, ey_node_t *x, ey_node_t *largest,
                            ey_axis_mask_t axes) {
  ey_node_t *exponentials = exp_of_difference(graph, x, largest);
  ey_node_t *sum = ey_reduce_along(graph, EY_OP_add, exponentials, axes);
  ey_node_t *inverse = ey_compute(graph, sum->shape, ey_reciprocal(graph, ey_each(graph, sum)));
  return ey_apply_onto(graph, EY_OP_mul, exponentials, inverse);
}

// The sum of some exponentials, in two parts. Added up, the second might vanish in the rounding.
typedef struct {
  ey_expr_t ones;  // how many are exp(0)
  ey_expr_t rest;
} exponentials_t;

static exponentials_t sum_exponentials(ey_graph_t *graph, ey_indices_t axes, ey_expr_t exponent,
                                       ey_expr_t term) {
  ey_expr_t zero = ey_number(graph, term, 0), is_one = ey_eq(graph, exponent, zero);
  ey_expr_t ones = ey_select(graph, is_one, ey_number(graph, term, 1), zero);
  ey_expr_t rest = ey_select(graph, is_one, zero, term);
  return (exponentials_t){ey_reduce(graph, EY_OP_add, axes, ones),
                          ey_reduce(graph, EY_OP_add, axes, rest)};
}

// The largest element adds exactly 1 to the sum of exponentials. Keeping that 1 apart, for log1p,
// saves the small terms that would be rounded away beside it.
ey_node_t *ey_log_softmax(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  x = ey_widened(graph, x);
  ey_node_t *largest = ey_reduce_along(graph, EY_OP_max, x, axes);
  reduction_t reduction = begin_reduction(graph, x->shape, axes);
  ey_expr_t gap = ey_sub(graph, ey_load(graph, x, reduction.position), ey_each(graph, largest));
  exponentials_t sum =
      sum_exponentials(graph, reduction.axes, gap, ey_unary(graph, EY_OP_exp, gap));
  ey_node_t *excess =
      ey_compute(graph, reduction.shape, ey_add(graph, ey_plus(graph, sum.ones, -1), sum.rest));
  return ey_apply_onto(graph, EY_OP_sub, ey_apply_onto(graph, EY_OP_sub, x, largest),
                       ey_apply_unary(graph, EY_OP_log1p, excess));
}

// The t of a term exp(t) that is loaded from an elementwise node; NULL for any other term.
static ey_expr_t exponent_of(ey_graph_t *graph, ey_expr_t term) {
  if (term->kind != EY_EXPR_LOAD || term->node->kind != EY_NODE_COMPUTE || ey_guard_of(term) ||
      term->is_flat || !ey_is_op(ey_body(term->node), EY_OP_exp))
    return NULL;
  ey_node_t *exponents = ey_compute(graph, term->node->shape, ey_body(term->node)->operands[0]);
  return ey_load(graph, exponents, ey_expr_indices(term));
}

ey_node_t *ey_logarithm(ey_graph_t *graph, ey_node_t *x) {
  ey_expr_t body = x->kind == EY_NODE_COMPUTE ? ey_body(x) : NULL;
  bool is_sum = body && body->kind == EY_EXPR_REDUCE && body->op == EY_OP_add;
  ey_expr_t exponent = is_sum ? exponent_of(graph, body->operands[0]) : NULL;
  if (!exponent) return ey_apply_unary(graph, EY_OP_log, x);
  exponentials_t sum = sum_exponentials(graph, ey_expr_indices(body), exponent, body->operands[0]);
  ey_expr_t excess = ey_add(graph, ey_plus(graph, sum.ones, -1), sum.rest);
  return ey_compute(
      graph, x->shape,
      ey_select(graph, ey_eq(graph, sum.ones, ey_number(graph, excess, 0)),
                ey_unary(graph, EY_OP_log, sum.rest), ey_unary(graph, EY_OP_log1p, excess)));
}

ey_node_t *ey_log_sum_exp(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  x = ey_widened(graph, x);
  ey_node_t *largest = ey_reduce_along(graph, EY_OP_max, x, axes);
  // Shifting by an infinity would turn an infinite answer into NaN.
  ey_expr_t peak = ey_each(graph, largest);
  ey_expr_t is_finite =
      ey_lt(graph, ey_unary(graph, EY_OP_abs, peak), ey_number(graph, peak, INFINITY));
  ey_node_t *shift = ey_compute(graph, largest->shape,
                                ey_select(graph, is_finite, peak, ey_number(graph, peak, 0)));
  ey_node_t *sum = ey_reduce_along(graph, EY_OP_add, exp_of_difference(graph, x, shift), axes);
  return ey_apply_onto(graph, EY_OP_add, ey_apply_unary(graph, EY_OP_log, sum), shift);
}

ey_normalised_t ey_normalise_by_rms(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes,
                                    double epsilon) {
  x = ey_widened(graph, x);
  ey_node_t *variance = ey_mean_along(graph, ey_apply_onto(graph, EY_OP_mul, x, x), axes);
  ey_expr_t padded = ey_plus(graph, ey_each(graph, variance), epsilon);
  ey_node_t *inverse = ey_compute(graph, variance->shape, ey_reciprocal_root(graph, padded));
  return (ey_normalised_t){ey_apply_onto(graph, EY_OP_mul, x, inverse), NULL, variance, inverse};
}

// Centring before squaring keeps the variance of large, close values.
ey_normalised_t ey_standardise(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes,
                               double epsilon) {
  x = ey_widened(graph, x);
  ey_node_t *mean = ey_mean_along(graph, x, axes);
  ey_normalised_t normalised =
      ey_normalise_by_rms(graph, ey_apply_onto(graph, EY_OP_sub, x, mean), axes, epsilon);
  normalised.mean = mean;
  return normalised;
}
