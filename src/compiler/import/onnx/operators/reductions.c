// Reductions, running sums, the softmax family and the losses built on it.
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/sequences.h"

typedef enum { SUM, PRODUCT, LEAST, MOST, MEAN, L1, L2, SQUARES, LOG_SUM, LOG_SUM_EXP } reduction_t;

static ey_node_t *sum_of_squares(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  return ey_reduce_along(graph, EY_OP_add, ey_apply_onto(graph, EY_OP_mul, x, x), axes);
}

static ey_node_t *as_float(ey_graph_t *graph, ey_node_t *x) {
  return ey_dtype_is_float(x->dtype) ? x : ey_convert(graph, x, EY_F64);
}

// The mean of narrow integers fits their type, but their sum may not.
static ey_node_t *with_room_to_sum(ey_graph_t *graph, ey_node_t *x) {
  bool is_narrow = ey_dtype_is_integer(x->dtype) && ey_dtype_bits(x->dtype) < 64;
  return is_narrow ? ey_convert(graph, x, EY_I64) : x;
}

// The mean of nothing is 0, as in ONNX Runtime. Exported embedding bags rely on that.
static ey_node_t *mean(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes) {
  ey_node_t *means = ey_mean_along(graph, with_room_to_sum(graph, x), axes);
  ey_index_t count = ey_product(graph, ey_indices_pick(x->shape, axes));
  if (count->low > 0) return means;
  ey_expr_t each = ey_each(graph, means), has_terms = ey_at_most(graph, ey_int(graph, 1), count);
  return ey_compute(graph, means->shape,
                    ey_select(graph, has_terms, each, ey_number(graph, each, 0)));
}

static ey_node_t *reduce(ey_graph_t *graph, reduction_t reduction, ey_node_t *x,
                         ey_axis_mask_t axes) {
  switch (reduction) {
    case SUM: return ey_reduce_along(graph, EY_OP_add, x, axes);
    case PRODUCT: return ey_reduce_along(graph, EY_OP_mul, x, axes);
    case LEAST: return ey_reduce_along(graph, EY_OP_min, x, axes);
    case MOST: return ey_reduce_along(graph, EY_OP_max, x, axes);
    case MEAN: return mean(graph, x, axes);
    case L1: return reduce(graph, SUM, ey_apply_unary(graph, EY_OP_abs, x), axes);
    case L2:
      return ey_apply_unary(graph, EY_OP_sqrt, sum_of_squares(graph, as_float(graph, x), axes));
    case SQUARES: return sum_of_squares(graph, x, axes);
    case LOG_SUM:
      return ey_apply_unary(graph, EY_OP_log, reduce(graph, SUM, as_float(graph, x), axes));
    case LOG_SUM_EXP: break;
  }
  return ey_log_sum_exp(graph, as_float(graph, x), axes);
}

static ey_node_t *drop_unless_kept(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                                   ey_axis_mask_t axes) {
  return ey_onnx_int(call, "keepdims", 1) ? x : ey_squeeze(graph, x, axes);
}

static ey_node_t *import_reduce(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_ints_t listed = ey_onnx_ints_or_input(call, "axes", 1);
  ey_axis_mask_t axes = listed.count || ey_onnx_int(call, "noop_with_empty_axes", 0)
                            ? ey_onnx_axis_mask(call, listed, ey_rank_of(x))
                            : ey_axis_range(0, ey_rank_of(x));
  ey_node_t *reduced = reduce(graph, (reduction_t)call->variant, ey_widened(graph, x), axes);
  return drop_unless_kept(graph, call, ey_convert(graph, reduced, x->dtype), axes);
}

static ey_node_t *import_global_pool(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  ey_node_t *pooled = reduce(graph, (reduction_t)call->variant, x, ey_axis_range(2, ey_rank_of(x)));
  return ey_convert(graph, pooled, x->dtype);
}

static ey_node_t *import_find_extreme(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  int axis = ey_onnx_axis_of(call, x, 0);
  ey_node_t *positions = ey_find_extreme(graph, (ey_op_t)call->variant, x, axis,
                                         ey_onnx_int(call, "select_last_index", 0));
  return drop_unless_kept(graph, call, positions, ey_axis_bit(axis));
}

static ey_node_t *import_cumulative(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_op_t op = (ey_op_t)call->variant;
  int axis = ey_wrap_axis(call->graph, ey_onnx_known_int(call, 1), ey_rank_of(x));
  return ey_cumulative(graph, op, x, axis, ey_onnx_int(call, "exclusive", 0),
                       ey_onnx_int(call, "reverse", 0));
}

static ey_node_t *import_log_cum_sum_exp(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  return ey_scan_along(graph, EY_SCAN_LOG_SUM_EXP, x, ey_onnx_axis_of(call, x, 0));
}

// Before opset 13, all the axes from "axis" on count as one.
static ey_axis_mask_t softmax_axes(ey_onnx_call_t *call, ey_node_t *x) {
  if (call->opset >= 13) return ey_axis_bit(ey_onnx_axis_of(call, x, -1));
  return ey_axis_range(ey_onnx_axis_of(call, x, ey_rank_of(x) > 1), ey_rank_of(x));
}

static ey_node_t *import_softmax(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  return ey_convert(graph, ey_softmax(graph, x, softmax_axes(call, x)), x->dtype);
}

static ey_node_t *import_log_softmax(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  return ey_convert(graph, ey_log_softmax(graph, x, softmax_axes(call, x)), x->dtype);
}

static ey_node_t *import_hardmax(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_axis_mask_t axes = softmax_axes(call, x);
  int axis = __builtin_ctz(axes);
  ey_node_t *rows = ey_merge_axes(graph, x, axis, axis + __builtin_popcount(axes));
  ey_node_t *winners = ey_find_extreme(graph, EY_OP_max, rows, axis, false);
  ey_node_t *is_winner =
      ey_apply_onto(graph, EY_OP_eq, ey_iota(graph, EY_I64, rows->shape, axis), winners);
  return ey_reshape(graph, ey_convert(graph, is_winner, x->dtype), x->shape);
}

static ey_node_t *likelihood_loss(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *scores) {
  ey_node_t *labels = ey_convert(graph, ey_onnx_input(call, 1), EY_I64);
  ey_node_t *zero = ey_zeros(graph, scores->dtype, EY_NO_INDICES);
  ey_expr_t is_ignored = ey_integer(graph, EY_BOOL, 0);
  if (ey_onnx_attribute(call, "ignore_index"))
    is_ignored = ey_eq(graph, ey_each(graph, labels),
                       ey_integer(graph, EY_I64, ey_onnx_required_int(call, "ignore_index")));
  ey_node_t *ignored = ey_compute(graph, labels->shape, is_ignored);
  labels = ey_where(graph, ignored, ey_zeros(graph, EY_I64, EY_NO_INDICES), labels);
  ey_require_shape(graph, labels, ey_indices_pick(scores->shape, ~ey_axis_bit(1)), "the labels");

  ey_node_t *weights = ey_onnx_optional(call, 2)
                           ? ey_gather(graph, ey_onnx_ranked_input(call, 2, 1, 1), labels, 0)
                           : ey_scalar(graph, ey_float(graph, scores->dtype, 1));
  weights = ey_where(graph, ignored, zero, ey_convert(graph, weights, scores->dtype));
  ey_node_t *chosen =
      ey_gather_elements(graph, scores, ey_unsqueeze(graph, labels, ey_axis_bit(1)), 1);
  ey_node_t *losses = ey_apply_unary(graph, EY_OP_neg, ey_squeeze(graph, chosen, ey_axis_bit(1)));
  losses = ey_where(graph, ignored, zero, ey_apply_onto(graph, EY_OP_mul, losses, weights));

  enum { AVERAGED, SUMMED, UNREDUCED };
  int reduction = ey_onnx_choice(call, "reduction", "mean|sum|none");
  if (reduction == UNREDUCED) return losses;
  ey_axis_mask_t all = ey_axis_range(0, ey_rank_of(losses));
  ey_node_t *total = reduce(graph, SUM, losses, all);
  if (reduction == AVERAGED)
    total = ey_apply_onto(graph, EY_OP_div, total, reduce(graph, SUM, weights, all));
  return ey_squeeze(graph, total, all);
}

static ey_node_t *import_likelihood_loss(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  return ey_convert(graph, likelihood_loss(graph, call, ey_widened(graph, x)), x->dtype);
}

static ey_node_t *import_cross_entropy_loss(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  ey_node_t *scores = ey_log_softmax(graph, x, ey_axis_bit(1));
  ey_onnx_set_output(call, 1, ey_convert(graph, scores, x->dtype));
  return ey_convert(graph, likelihood_loss(graph, call, scores), x->dtype);
}

const ey_onnx_operator_t ey_onnx_reduction_operators[] = {
    {"ArgMax", import_find_extreme, EY_OP_max},
    {"ArgMin", import_find_extreme, EY_OP_min},
    {"CumProd", import_cumulative, EY_OP_mul},
    {"CumSum", import_cumulative, EY_OP_add},
    {"GlobalAveragePool", import_global_pool, MEAN},
    {"GlobalMaxPool", import_global_pool, MOST},
    {"Hardmax", import_hardmax},
    {"LogCumSumExp", import_log_cum_sum_exp},
    {"LogSoftmax", import_log_softmax},
    {"NegativeLogLikelihoodLoss", import_likelihood_loss},
    {"ReduceL1", import_reduce, L1},
    {"ReduceL2", import_reduce, L2},
    {"ReduceLogSum", import_reduce, LOG_SUM},
    {"ReduceLogSumExp", import_reduce, LOG_SUM_EXP},
    {"ReduceMax", import_reduce, MOST},
    {"ReduceMean", import_reduce, MEAN},
    {"ReduceMin", import_reduce, LEAST},
    {"ReduceProd", import_reduce, PRODUCT},
    {"ReduceSum", import_reduce, SUM},
    {"ReduceSumSquare", import_reduce, SQUARES},
    {"Softmax", import_softmax},
    {"SoftmaxCrossEntropyLoss", import_cross_entropy_loss},
    {0},
};
