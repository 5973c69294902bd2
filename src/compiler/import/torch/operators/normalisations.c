// Normalisations.
#include <float.h>

#include "compiler/import/torch/operators/operators.h"

static ey_axis_mask_t trailing_axes(ey_aten_call_t *call, const ey_node_t *x) {
  int count = ey_aten_list(call, "normalized_shape").count;
  ey_require_rank(call->graph, x, count, EY_MAX_AXES, "the input");
  return ey_axis_range(ey_rank_of(x) - count, ey_rank_of(x));
}

static ey_node_t *import_layer_norm(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_normalised_t normalised =
      ey_standardise(graph, x, trailing_axes(call, x), ey_aten_float(call, "eps"));
  if (call->declared.count > 1) {
    ey_aten_give(call, normalised.mean);
    ey_aten_give(call, normalised.inverse_deviation);
  }
  return ey_scale_and_shift(graph, normalised.result, ey_aten_optional(call, "weight"),
                            ey_aten_optional(call, "bias"));
}

static ey_node_t *import_rms_norm(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  double epsilon = ey_aten_has(call, "eps") ? ey_aten_float(call, "eps")
                   : x->dtype == EY_F64     ? DBL_EPSILON
                                            : FLT_EPSILON;
  ey_node_t *y = ey_normalise_by_rms(graph, x, trailing_axes(call, x), epsilon).result;
  return ey_apply_onto(graph, EY_OP_mul, y, ey_aten_optional(call, "weight"));
}

// An argument with a value for each channel, shaped to broadcast against the input; or NULL.
static ey_node_t *per_channel(ey_aten_call_t *call, const char *name) {
  ey_node_t *x = ey_aten_self(call), *values = ey_aten_optional(call, name);
  if (!values) return NULL;
  values = ey_convert(call->graph, values, ey_working_dtype(x->dtype));
  return ey_along_axis(call->graph, values, 1, ey_rank_of(x));
}

static ey_node_t *scale_channels(ey_aten_call_t *call, ey_node_t *x) {
  return ey_scale_and_shift(call->graph, x, per_channel(call, "weight"), per_channel(call, "bias"));
}

static ey_node_t *with_channels(ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(call->graph, x, 2, EY_MAX_RANK, "the input");
  return x;
}

static ey_node_t *import_group_norm(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = with_channels(call);
  ey_node_t *groups = ey_split_axis(
      graph, x, 1, ey_aten_size(call, ey_aten_has(call, "group") ? "group" : "num_groups"));
  ey_axis_mask_t axes = ey_axis_range(2, ey_rank_of(groups));
  ey_normalised_t normalised = ey_standardise(graph, groups, axes, ey_aten_float(call, "eps"));
  if (call->declared.count > 1) {
    ey_aten_give(call, ey_squeeze(graph, normalised.mean, axes));
    ey_aten_give(call, ey_squeeze(graph, normalised.inverse_deviation, axes));
  }
  return scale_channels(call, ey_reshape(graph, normalised.result, x->shape));
}

enum { BATCH, FUNCTIONAL, INSTANCE };

// The statistics fold into one factor and one offset for each channel.
static ey_node_t *by_running_statistics(ey_graph_t *graph, ey_aten_call_t *call, ey_node_t *x) {
  ey_node_t *mean = per_channel(call, "running_mean"), *variance = per_channel(call, "running_var");
  if (!mean || !variance) ey_fail(graph, EY_INVALID_ARGUMENT, "the running statistics are missing");
  ey_expr_t padded =
      ey_add(graph, ey_each(graph, variance), ey_aten_scalar(call, "eps", variance->dtype));
  ey_node_t *inverse = ey_compute(graph, variance->shape, ey_reciprocal_root(graph, padded));
  // A CPU gives two empty vectors beside the result, and a GPU gives the statistics.
  for (int i = 1; i < EY_MIN(call->declared.count, 3); i++) {
    ey_node_t *statistic = ey_merge_axes(graph, i == 1 ? mean : inverse, 0, ey_rank_of(mean));
    bool is_empty = ey_find(&call->declared.items[i].shape, ey_int(graph, 0)) >= 0;
    ey_aten_give(call,
                 is_empty ? ey_zeros(graph, x->dtype, EY_INDICES(ey_int(graph, 0))) : statistic);
  }
  for (int i = 0; i < 2 && call->variant == FUNCTIONAL; i++)
    ey_aten_give(call, ey_aten_tensor(call, i ? "running_var" : "running_mean"));
  ey_node_t *factor = ey_apply_onto(graph, EY_OP_mul, inverse, per_channel(call, "weight"));
  ey_node_t *offset =
      ey_apply_unary(graph, EY_OP_neg, ey_apply_onto(graph, EY_OP_mul, mean, factor));
  offset = ey_apply_onto(graph, EY_OP_add, offset, per_channel(call, "bias"));
  return ey_scale_and_shift(graph, ey_widened(graph, x), factor, offset);
}

// The functional form gives the new statistic as a result. The others write it in place.
static void update_statistic(ey_aten_call_t *call, const char *name, ey_node_t *current) {
  ey_graph_t *graph = call->graph;
  if (!ey_aten_has(call, name)) return;
  ey_node_t *old = ey_aten_tensor(call, name);
  double momentum = ey_aten_float(call, "momentum");
  current = ey_reshape(graph, ey_mean_along(graph, current, ey_axis_bit(0)), old->shape);
  ey_node_t *kept = ey_scaled(graph, ey_widened(graph, old), 1 - momentum);
  ey_node_t *updated =
      ey_convert(graph, ey_apply_onto(graph, EY_OP_add, kept, ey_scaled(graph, current, momentum)),
                 old->dtype);
  if (call->variant == FUNCTIONAL)
    ey_aten_give(call, updated);
  else
    ey_aten_write(graph, ey_aten_value(call, name), (ey_complex_t){updated});
}

static ey_node_t *import_batch_norm(ey_graph_t *graph, ey_aten_call_t *call) {
  if (call->declared.count == 1 && ey_is_int(ey_product(graph, ey_aten_self(call)->shape), 0))
    return ey_aten_self(call);
  ey_node_t *x = with_channels(call);
  if (!ey_aten_flag(call, "training") && !ey_aten_flag(call, "use_input_stats"))
    return by_running_statistics(graph, call, x);
  ey_axis_mask_t axes =
      ey_axis_range(2, ey_rank_of(x)) | (call->variant == INSTANCE ? 0 : ey_axis_bit(0));
  ey_normalised_t normalised = ey_standardise(graph, x, axes, ey_aten_float(call, "eps"));
  if (call->declared.count > 1) {
    ey_aten_give(call, ey_squeeze(graph, normalised.mean, axes));
    ey_aten_give(call, ey_squeeze(graph, normalised.inverse_deviation, axes));
  }
  ey_node_t *variance = normalised.variance;
  ey_expr_t count =
      ey_index_as(graph, ey_product(graph, ey_indices_pick(x->shape, axes)), variance->dtype);
  ey_expr_t unbiased =
      ey_mul(graph, ey_each(graph, variance), ey_div(graph, count, ey_plus(graph, count, -1)));
  update_statistic(call, "running_mean", normalised.mean);
  update_statistic(call, "running_var", ey_compute(graph, variance->shape, unbiased));
  return scale_channels(call, normalised.result);
}

static ey_node_t *import_weight_norm(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *direction = ey_widened(graph, ey_aten_self(call));
  int rank = ey_rank_of(direction);
  ey_axis_mask_t kept =
      ey_aten_int(call, "dim") == -1 ? 0 : ey_axis_bit(ey_aten_axis(call, "dim", rank));
  ey_node_t *norms = ey_aten_norm(graph, direction, ey_axis_range(0, rank) & ~kept, 2);
  ey_node_t *lengths = ey_convert(graph, ey_aten_tensor(call, "g"), norms->dtype);
  return ey_apply_onto(graph, EY_OP_mul, direction,
                       ey_apply_binary(graph, EY_OP_div, lengths, norms));
}

#define STATISTICS "input weight bias running_mean running_var "

const ey_aten_row_t ey_aten_normalisations_rows[] = {
    {"layer_norm native_layer_norm", "input normalized_shape weight bias eps=1e-5 cudnn_enable=1",
     import_layer_norm},
    {"rms_norm _fused_rms_norm", "input normalized_shape weight eps", import_rms_norm},
    {"group_norm", "input num_groups weight bias eps=1e-5 cudnn_enabled=1", import_group_norm},
    {"native_group_norm", "input weight bias N C HxW group eps", import_group_norm},
    {"batch_norm native_batch_norm _native_batch_norm_legit cudnn_batch_norm",
     STATISTICS "training momentum eps", import_batch_norm},
    {"_native_batch_norm_legit_functional", STATISTICS "training momentum eps", import_batch_norm,
     0, FUNCTIONAL},
    {"_native_batch_norm_legit_no_training _batch_norm_no_update", STATISTICS "momentum eps",
     import_batch_norm},
    {"_native_batch_norm_legit.no_stats", "input weight bias training momentum eps",
     import_batch_norm},
    {"instance_norm", STATISTICS "use_input_stats momentum eps", import_batch_norm, 0, INSTANCE},
    {"_weight_norm _weight_norm_interface", "v g dim=0", import_weight_norm},
    {0},
};
