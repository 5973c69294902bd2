// Reductions, running reductions and softmax.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/attention.h"

// No dimensions, or an empty list of them, means all.
static ey_axis_mask_t reduced_axes(ey_aten_call_t *call, const ey_node_t *x) {
  ey_ints_t axes = ey_aten_axes(call, "dim", ey_rank_of(x));
  return axes.count ? ey_axis_mask(call->graph, axes, ey_rank_of(x))
                    : ey_axis_range(0, ey_rank_of(x));
}

static ey_node_t *finish(ey_aten_call_t *call, ey_node_t *y, ey_axis_mask_t axes) {
  return ey_aten_flag(call, "keepdim") ? y : ey_squeeze(call->graph, y, axes);
}

// The operand in the result's type, and then in the one that sums of it are taken in.
static ey_node_t *operand(ey_aten_call_t *call) {
  ey_node_t *x = ey_convert(call->graph, ey_aten_self_with_axis(call), call->dtype);
  return x->dtype == EY_BOOL ? ey_convert(call->graph, x, EY_I64) : ey_widened(call->graph, x);
}

static ey_node_t *import_reduction(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = operand(call);
  ey_axis_mask_t axes = reduced_axes(call, x);
  return finish(call, ey_reduce_along(graph, (ey_op_t)call->variant, x, axes), axes);
}

// Here an empty list means no dimension.
static ey_node_t *import_logical(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_convert(graph, ey_aten_self_with_axis(call), EY_BOOL);
  if (ey_aten_has(call, "dim") && !ey_aten_list(call, "dim").count) return x;
  ey_axis_mask_t axes = reduced_axes(call, x);
  return finish(call, ey_reduce_along(graph, (ey_op_t)call->variant, x, axes), axes);
}

static ey_node_t *import_mean(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = operand(call);
  ey_axis_mask_t axes = reduced_axes(call, x);
  return finish(call, ey_mean_along(graph, x, axes), axes);
}

static ey_node_t *import_log_sum_exp(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = operand(call);
  ey_axis_mask_t axes = reduced_axes(call, x);
  return finish(call, ey_log_sum_exp(graph, x, axes), axes);
}

static ey_node_t *import_count_nonzero(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x =
      ey_convert(graph, ey_convert(graph, ey_aten_self_with_axis(call), EY_BOOL), EY_I64);
  ey_axis_mask_t axes = reduced_axes(call, x);
  return finish(call, ey_reduce_along(graph, EY_OP_add, x, axes), axes);
}

// The variant is whether it is the standard deviation. A second result is the mean.
static ey_node_t *import_variance(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = operand(call);
  ey_axis_mask_t axes = reduced_axes(call, x);
  ey_node_t *mean = ey_mean_along(graph, x, axes),
            *centred = ey_apply_onto(graph, EY_OP_sub, x, mean);
  ey_node_t *sum =
      ey_reduce_along(graph, EY_OP_add, ey_apply_onto(graph, EY_OP_mul, centred, centred), axes);
  ey_expr_t count =
      ey_index_as(graph, ey_product(graph, ey_indices_pick(x->shape, axes)), x->dtype);
  ey_expr_t correction =
      ey_aten_scalar(call, ey_aten_has(call, "unbiased") ? "unbiased" : "correction", x->dtype);
  ey_expr_t y =
      ey_div(graph, ey_each(graph, sum), ey_relu(graph, ey_sub(graph, count, correction)));
  if (call->declared.count > 1) ey_aten_give(call, finish(call, mean, axes));
  return finish(call,
                ey_compute(graph, sum->shape, call->variant ? ey_unary(graph, EY_OP_sqrt, y) : y),
                axes);
}

ey_node_t *ey_aten_norm(ey_graph_t *graph, ey_node_t *x, ey_axis_mask_t axes, double order) {
  ey_expr_t size = ey_widen(graph, ey_each(graph, x));
  if (order != 2) size = ey_unary(graph, EY_OP_abs, size);
  if (isinf(order))
    return ey_reduce_along(graph, order > 0 ? EY_OP_max : EY_OP_min,
                           ey_compute(graph, x->shape, size), axes);
  ey_expr_t term = order == 0 ? ey_cast(graph, ey_cast(graph, size, EY_BOOL), size->dtype)
                              : ey_power(graph, size, ey_number(graph, size, order));
  ey_node_t *sum = ey_reduce_along(graph, EY_OP_add, ey_compute(graph, x->shape, term), axes);
  if (order == 0) return sum;
  return ey_compute(graph, sum->shape,
                    ey_power(graph, ey_each(graph, sum), ey_number(graph, size, 1 / order)));
}

static ey_node_t *import_norm(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = operand(call);
  ey_axis_mask_t axes = reduced_axes(call, x);
  return finish(
      call, ey_aten_norm(graph, x, axes, ey_aten_float(call, call->callee->parameters.items[1])),
      axes);
}

static ey_node_t *ordered(ey_graph_t *graph, ey_node_t *x) {
  return x->dtype == EY_BOOL ? ey_convert(graph, x, EY_U8) : x;
}

static ey_node_t *import_position_of_extreme(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ordered(graph, ey_aten_self_with_axis(call));
  int rank = ey_rank_of(x);
  ey_axis_mask_t axes = reduced_axes(call, x);
  ey_op_t op = (ey_op_t)call->variant;
  if (ey_aten_has(call, "dim"))
    return finish(call, ey_find_extreme(graph, op, x, ey_aten_axis(call, "dim", rank), false),
                  axes);
  ey_node_t *position = ey_find_extreme(graph, op, ey_as_vector(graph, x), 0, false);
  return finish(call, ey_reshape(graph, position, ey_indices_repeat(graph, 1, rank)), axes);
}

static ey_node_t *import_extreme_and_position(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ordered(graph, ey_aten_self_with_axis(call));
  ey_axis_mask_t axes = reduced_axes(call, x);
  ey_aten_give(call, import_position_of_extreme(graph, call));
  return finish(call, ey_reduce_along(graph, (ey_op_t)call->variant, x, axes), axes);
}

static ey_node_t *import_scan(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = operand(call);
  return ey_scan_along(graph, (ey_op_t)call->variant, x, ey_aten_axis(call, "dim", ey_rank_of(x)));
}

enum { PLAIN, LOGARITHMIC, SAFE };

// The safe one gives zeros for a row that is all -inf.
static ey_node_t *import_softmax(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = operand(call);
  ey_axis_mask_t axes = ey_axis_bit(ey_aten_axis(call, "dim", ey_rank_of(x)));
  if (call->variant == LOGARITHMIC) return ey_log_softmax(graph, x, axes);
  ey_node_t *largest = ey_reduce_along(graph, EY_OP_max, x, axes),
            *y = ey_softmax_below(graph, x, largest, axes);
  return call->variant == SAFE ? ey_zero_masked_rows(graph, y, largest) : y;
}

const ey_aten_row_t ey_aten_reductions_rows[] = {
    {"sum", "self", import_reduction, EY_ATEN_PARTWISE, EY_OP_add},
    {"sum.dim_IntList", "self dim keepdim=0", import_reduction, EY_ATEN_PARTWISE, EY_OP_add},
    {"prod", "self", import_reduction, 0, EY_OP_mul},
    {"prod.dim_int", "self dim keepdim=0", import_reduction, 0, EY_OP_mul},
    {"max amax", "self dim keepdim=0", import_reduction, 0, EY_OP_max},
    {"min amin", "self dim keepdim=0", import_reduction, 0, EY_OP_min},
    {"any any.dim any.dims", "self dim keepdim=0", import_logical, 0, EY_OP_or},
    {"all all.dim all.dims", "self dim keepdim=0", import_logical, 0, EY_OP_and},
    {"mean", "self", import_mean, EY_ATEN_PARTWISE},
    {"mean.dim", "self dim keepdim=0", import_mean, EY_ATEN_PARTWISE},
    {"logsumexp", "self dim keepdim=0", import_log_sum_exp},
    {"count_nonzero count_nonzero.dim_IntList", "self dim", import_count_nonzero},
    {"var var_mean", "self unbiased=1", import_variance},
    {"var.dim var_mean.dim", "self dim unbiased=1 keepdim=0", import_variance},
    {"var.correction var_mean.correction", "self dim correction=1 keepdim=0", import_variance},
    {"prims::var", "self dim correction=1", import_variance},
    {"prims::sum", "self dim", import_reduction, 0, EY_OP_add},
    {"std std_mean", "self unbiased=1", import_variance, 0, true},
    {"std.dim std_mean.dim", "self dim unbiased=1 keepdim=0", import_variance, 0, true},
    {"std.correction std_mean.correction", "self dim correction=1 keepdim=0", import_variance, 0,
     true},
    {"linalg_vector_norm", "self ord=2 dim keepdim=0", import_norm},
    {"norm.Scalar norm.ScalarOpt_dim", "self p=2 dim keepdim=0", import_norm},
    {"argmax", "self dim keepdim=0", import_position_of_extreme, 0, EY_OP_max},
    {"argmin", "self dim keepdim=0", import_position_of_extreme, 0, EY_OP_min},
    {"max.dim", "self dim keepdim=0", import_extreme_and_position, 0, EY_OP_max},
    {"min.dim", "self dim keepdim=0", import_extreme_and_position, 0, EY_OP_min},
    {"cumsum", "self dim", import_scan, EY_ATEN_PARTWISE, EY_OP_add},
    {"cumprod", "self dim", import_scan, 0, EY_OP_mul},
    {"logcumsumexp", "self dim", import_scan, 0, EY_SCAN_LOG_SUM_EXP},
    {"softmax.int _softmax", "self dim", import_softmax, 0, PLAIN},
    {"log_softmax.int _log_softmax", "self dim", import_softmax, 0, LOGARITHMIC},
    {"_safe_softmax", "self dim", import_softmax, 0, SAFE},
    {0},
};
