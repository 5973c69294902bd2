// Normalisations, with the fused forms that ONNX Runtime's optimiser writes.
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/quantisation.h"

enum { CENTRED, UNCENTRED, QUANTISED };  // the last is centred too

static ey_normalised_t normalise(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                                 ey_axis_mask_t axes, double default_epsilon) {
  double epsilon = ey_onnx_float(call, "epsilon", default_epsilon);
  return call->variant != UNCENTRED ? ey_standardise(graph, x, axes, epsilon)
                                    : ey_normalise_by_rms(graph, x, axes, epsilon);
}

static ey_node_t *import_layer_normalization(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0), *scale = ey_onnx_input(call, 1);
  ey_axis_mask_t axes = ey_axis_range(ey_onnx_axis_of(call, x, -1), ey_rank_of(x));
  ey_normalised_t normalised = normalise(graph, call, x, axes, 1e-5);
  ey_dtype_t stash = ey_onnx_type(call, "stash_type", EY_F32);
  if (normalised.mean) ey_onnx_set_output(call, 1, ey_convert(graph, normalised.mean, stash));
  ey_onnx_set_output(call, normalised.mean ? 2 : 1,
                     ey_convert(graph, normalised.inverse_deviation, stash));
  ey_node_t *y = ey_scale_and_shift(graph, normalised.result, scale, ey_onnx_optional(call, 2));
  return ey_convert(graph, y, scale->dtype);
}

static ey_node_t *import_skip_normalization(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 1, EY_MAX_RANK);
  bool has_beta = call->variant == CENTRED;
  ey_node_t *sum = ey_apply_onto(graph, EY_OP_add, ey_widened(graph, x),
                                 ey_onnx_optional(call, has_beta ? 4 : 3));
  sum = ey_apply_onto(graph, EY_OP_add, sum, ey_onnx_input(call, 1));
  ey_normalised_t normalised = normalise(graph, call, sum, ey_axis_bit(ey_rank_of(x) - 1), 1e-12);
  if (normalised.mean) ey_onnx_set_output(call, 1, normalised.mean);
  ey_onnx_set_output(call, 2, normalised.inverse_deviation);
  ey_onnx_set_output(call, 3, ey_convert(graph, sum, x->dtype));
  ey_node_t *y = ey_scale_and_shift(graph, normalised.result, ey_onnx_input(call, 2),
                                    has_beta ? ey_onnx_optional(call, 3) : NULL);
  return ey_convert(graph, y, x->dtype);
}

enum { WORDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAIN, SHIFT, MASK, POSITIONS };

// One of the inputs from WORD_TABLE to SHIFT. In the quantised operator, their five scales come
// after the mask, and then their zero points.
static ey_node_t *embedding_weights(ey_onnx_call_t *call, int position, int rank) {
  ey_node_t *weights = ey_onnx_ranked_input(call, position, rank, rank);
  if (call->variant != QUANTISED) return weights;
  int scale = position - WORD_TABLE + MASK + 1;
  return ey_dequantise(
      call->graph, weights,
      (ey_quantisation_t){ey_onnx_input(call, scale), ey_onnx_optional(call, scale + 5)});
}

// Word, position and segment embeddings, summed and normalised.
static ey_node_t *import_embed_normalization(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *words = ey_onnx_ranked_input(call, WORDS, 2, 2), *mask = ey_onnx_optional(call, MASK);
  ey_node_t *table = embedding_weights(call, WORD_TABLE, 2);
  ey_node_t *positions = call->variant == QUANTISED ? NULL : ey_onnx_optional(call, POSITIONS);
  if (!positions) positions = ey_iota(graph, EY_I64, words->shape, 1);
  ey_node_t *sum = ey_widened(graph, ey_gather(graph, table, words, 0));
  sum = ey_apply_onto(graph, EY_OP_add, sum,
                      ey_gather(graph, embedding_weights(call, POSITION_TABLE, 2), positions, 0));
  if (ey_onnx_optional(call, SEGMENTS))
    sum = ey_apply_onto(graph, EY_OP_add, sum,
                        ey_gather(graph, embedding_weights(call, SEGMENT_TABLE, 2),
                                  ey_onnx_input(call, SEGMENTS), 0));
  if (!mask) mask = ey_zeros(graph, EY_I32, words->shape);
  ey_require_shape(graph, mask, words->shape, "the mask");
  ey_node_t *lengths = ey_reduce_along(graph, EY_OP_add, mask, ey_axis_bit(1));
  ey_onnx_set_output(call, 1, ey_squeeze(graph, lengths, ey_axis_bit(1)));
  ey_onnx_set_output(call, 2, ey_convert(graph, sum, table->dtype));
  ey_node_t *y =
      ey_scale_and_shift(graph, normalise(graph, call, sum, ey_axis_bit(2), 1e-12).result,
                         embedding_weights(call, GAIN, 1), embedding_weights(call, SHIFT, 1));
  return ey_convert(graph, y, table->dtype);
}

// An input with a value for each channel of `x`, shaped to broadcast against it.
static ey_node_t *per_channel(ey_graph_t *graph, ey_onnx_call_t *call, int position, ey_node_t *x) {
  ey_node_t *values = ey_convert(graph, ey_onnx_input(call, position), ey_working_dtype(x->dtype));
  return ey_rank_of(x) > 1 ? ey_along_axis(graph, values, 1, ey_rank_of(x)) : values;
}

static ey_node_t *scale_channels(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  ey_node_t *scale = per_channel(graph, call, 1, x);
  return ey_scale_and_shift(graph, x, scale, per_channel(graph, call, 2, x));
}

static ey_node_t *running_statistic(ey_graph_t *graph, ey_onnx_call_t *call, int position,
                                    ey_node_t *current) {
  ey_node_t *old = ey_onnx_input(call, position);
  double momentum = ey_onnx_float(call, "momentum", 0.9);
  ey_node_t *update = ey_scaled(graph, ey_reshape(graph, current, old->shape), 1 - momentum);
  ey_node_t *kept = ey_scaled(graph, ey_widened(graph, old), momentum);
  return ey_convert(graph, ey_apply_onto(graph, EY_OP_add, kept, update), old->dtype);
}

static ey_node_t *normalise_by_batch(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  ey_normalised_t normalised =
      normalise(graph, call, x, ey_axis_range(0, ey_rank_of(x)) & ~ey_axis_bit(1), 1e-5);
  ey_onnx_set_output(call, 1, running_statistic(graph, call, 3, normalised.mean));
  ey_onnx_set_output(call, 2, running_statistic(graph, call, 4, normalised.variance));
  return scale_channels(graph, call, normalised.result);
}

// The statistics fold into one factor and one offset for each channel.
static ey_node_t *normalise_by_statistics(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  ey_node_t *variance = per_channel(graph, call, 4, x);
  ey_expr_t padded = ey_plus(graph, ey_each(graph, variance), ey_onnx_float(call, "epsilon", 1e-5));
  ey_node_t *deviation = ey_compute(graph, variance->shape, ey_unary(graph, EY_OP_sqrt, padded));
  ey_node_t *factor = ey_apply_onto(graph, EY_OP_div, per_channel(graph, call, 1, x), deviation);
  ey_node_t *shift = ey_apply_onto(graph, EY_OP_mul, per_channel(graph, call, 3, x), factor);
  ey_node_t *offset = ey_apply_onto(graph, EY_OP_sub, per_channel(graph, call, 2, x), shift);
  return ey_scale_and_shift(graph, ey_widened(graph, x), factor, offset);
}

static ey_node_t *import_batch_normalization(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 1, EY_MAX_RANK);
  bool is_training = ey_onnx_int(call, "training_mode", ey_onnx_wants(call, 1));
  ey_node_t *y =
      is_training ? normalise_by_batch(graph, call, x) : normalise_by_statistics(graph, call, x);
  return ey_convert(graph, y, x->dtype);
}

static ey_node_t *import_instance_normalization(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  ey_node_t *y = normalise(graph, call, x, ey_axis_range(2, ey_rank_of(x)), 1e-5).result;
  return ey_convert(graph, scale_channels(graph, call, y), x->dtype);
}

// Opset 18 has a scale and a bias for each group, and later ones for each channel.
static ey_node_t *normalise_groups(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                                   int64_t groups) {
  ey_node_t *grouped = ey_split_axis(graph, x, 1, ey_int(graph, groups));
  grouped = normalise(graph, call, grouped, ey_axis_range(2, ey_rank_of(grouped)), 1e-5).result;
  if (ey_is_int(ey_onnx_ranked_input(call, 1, 1, 1)->shape.at[0], groups))
    return ey_reshape(graph, scale_channels(graph, call, grouped), x->shape);
  return scale_channels(graph, call, ey_reshape(graph, grouped, x->shape));
}

static ey_node_t *import_group_normalization(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  ey_node_t *y = normalise_groups(graph, call, x, ey_onnx_count(call, "num_groups", 0));
  return ey_convert(graph, y, x->dtype);
}

enum { SKIPPED = 3, SKIP_BIAS };

// SkipGroupNorm's input, channels-first. What it adds may be one vector for each image.
static ey_node_t *with_skipped(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                               int channels) {
  ey_node_t *skipped = ey_onnx_ranked_input(call, SKIPPED, 2, 4),
            *bias = ey_onnx_optional(call, SKIP_BIAS);
  skipped = ey_rank_of(skipped) == 4 ? ey_move_axis(graph, skipped, channels, 1)
                                     : ey_along_axis(graph, skipped, 0, 4);
  ey_node_t *sum = ey_apply_onto(graph, EY_OP_add, ey_widened(graph, x), skipped);
  sum = ey_add_channel_bias(graph, sum, bias);
  ey_onnx_set_output(call, 1, ey_move_axis(graph, ey_convert(graph, sum, x->dtype), 1, channels));
  return sum;
}

// ONNX Runtime's GroupNorm and SkipGroupNorm, for diffusion models. They may end in a SiLU.
static ey_node_t *import_fused_group_norm(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 4, 4);
  int channels = ey_onnx_int(call, "channels_last", 1) ? 3 : 1;
  ey_node_t *x = ey_move_axis(graph, input, channels, 1);
  if (ey_onnx_optional(call, SKIPPED)) x = with_skipped(graph, call, x, channels);
  ey_node_t *y = normalise_groups(graph, call, x, ey_onnx_count(call, "groups", 0));
  if (ey_onnx_required_int(call, "activation")) y = ey_apply(graph, ey_silu, y);
  return ey_move_axis(graph, ey_convert(graph, y, input->dtype), 1, channels);
}

static ey_axis_mask_t mean_variance_axes(ey_onnx_call_t *call, int rank) {
  if (ey_onnx_attribute(call, "axes"))
    return ey_onnx_axis_mask(call, ey_onnx_axes_or_all(call, ey_onnx_ints(call, "axes"), rank),
                             rank);
  // The defaults are for images. ONNX Runtime drops those that a smaller rank lacks.
  ey_axis_mask_t left_out = ey_onnx_int(call, "across_channels", 0) ? 0 : ey_axis_bit(1);
  return ey_axis_range(0, EY_MIN(rank, 4)) & ~left_out;
}

// "across_channels" and "normalize_variance" belong to the form before opset 9.
static ey_node_t *import_mean_variance_normalization(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_normalised_t normalised = ey_standardise(graph, x, mean_variance_axes(call, ey_rank_of(x)), 0);
  ey_node_t *centred = ey_apply_onto(graph, EY_OP_sub, ey_widened(graph, x), normalised.mean);
  if (!ey_onnx_int(call, "normalize_variance", 1)) return ey_convert(graph, centred, x->dtype);
  // The standard adds its epsilon to the deviation, and not to the variance.
  ey_expr_t root = ey_unary(graph, EY_OP_sqrt, ey_each(graph, normalised.variance));
  ey_node_t *deviation = ey_compute(graph, normalised.variance->shape,
                                    ey_plus(graph, root, ey_onnx_float(call, "epsilon", 1e-9)));
  return ey_convert(graph, ey_apply_onto(graph, EY_OP_div, centred, deviation), x->dtype);
}

static ey_node_t *import_lp_normalization(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_input(call, 0), *x = ey_widened(graph, input);
  int64_t order = ey_onnx_int(call, "p", 2);
  if (order != 1 && order != 2) ey_fail(graph, EY_INVALID_ARGUMENT, "\"p\" must be 1 or 2");
  ey_node_t *terms =
      order == 1 ? ey_apply_unary(graph, EY_OP_abs, x) : ey_apply_onto(graph, EY_OP_mul, x, x);
  ey_node_t *norms =
      ey_reduce_along(graph, EY_OP_add, terms, ey_axis_bit(ey_onnx_axis_of(call, x, -1)));
  if (order == 2) norms = ey_apply_unary(graph, EY_OP_sqrt, norms);
  ey_expr_t norm = ey_each_in(graph, norms, x->shape), zero = ey_number(graph, norm, 0);
  ey_expr_t y =
      ey_select(graph, ey_eq(graph, norm, zero), zero, ey_div(graph, ey_each(graph, x), norm));
  return ey_compute(graph, x->shape, ey_cast(graph, y, input->dtype));
}

static ey_node_t *import_lrn(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK), *x = ey_widened(graph, input);
  int64_t size = ey_onnx_count(call, "size", 0);
  ey_window_t window = ey_window_of(graph, ey_indices_repeat(graph, 1, ey_rank_of(x) - 1));
  window.at[0] = (ey_window_axis_t){ey_int(graph, size), ey_int(graph, (size - 1) / 2),
                                    ey_int(graph, size / 2), 1, 1};
  ey_node_t *sums = ey_pool(graph, EY_OP_add, ey_apply_onto(graph, EY_OP_mul, x, x), &window);
  ey_expr_t base =
      ey_times(graph, ey_each(graph, sums), ey_onnx_float(call, "alpha", 1e-4) / (double)size);
  base = ey_plus(graph, base, ey_onnx_float(call, "bias", 1));
  // The base is positive, and exp and log are vector code where pow is not.
  ey_expr_t exponent =
      ey_times(graph, ey_unary(graph, EY_OP_log, base), -ey_onnx_float(call, "beta", 0.75));
  ey_expr_t y = ey_mul(graph, ey_each(graph, x), ey_unary(graph, EY_OP_exp, exponent));
  return ey_compute(graph, x->shape, ey_cast(graph, y, input->dtype));
}

const ey_onnx_operator_t ey_onnx_normalisation_operators[] = {
    {"BatchNormalization", import_batch_normalization, CENTRED},
    {"GroupNormalization", import_group_normalization, CENTRED},
    {"InstanceNormalization", import_instance_normalization, CENTRED},
    {"LRN", import_lrn},
    {"LayerNormalization", import_layer_normalization, CENTRED},
    {"LpNormalization", import_lp_normalization},
    {"MeanVarianceNormalization", import_mean_variance_normalization},
    {"RMSNormalization", import_layer_normalization, UNCENTRED},
    {"SimplifiedLayerNormalization", import_layer_normalization, UNCENTRED},
    {"com.microsoft.EmbedLayerNormalization", import_embed_normalization, CENTRED},
    {"com.microsoft.GroupNorm", import_fused_group_norm, CENTRED},
    {"com.microsoft.QEmbedLayerNormalization", import_embed_normalization, QUANTISED},
    {"com.microsoft.SkipGroupNorm", import_fused_group_norm, CENTRED},
    {"com.microsoft.SkipLayerNormalization", import_skip_normalization, CENTRED},
    {"com.microsoft.SkipSimplifiedLayerNormalization", import_skip_normalization, UNCENTRED},
    {0},
};
