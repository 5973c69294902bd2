// Convolution and pooling.
#include <inttypes.h>

#include "compiler/import/onnx/operators/operators.h"

typedef enum { EXPLICIT, VALID, SAME_UPPER, SAME_LOWER } auto_pad_t;

static const char oversized_window[] = "the window is larger than the padded input";

static auto_pad_t auto_pad_of(ey_onnx_call_t *call) {
  return (auto_pad_t)ey_onnx_choice(call, "auto_pad", "NOTSET|VALID|SAME_UPPER|SAME_LOWER");
}

// An attribute with `count` values of at least `least`, which is also the default.
static ey_ints_t per_axis(ey_onnx_call_t *call, const char *name, int count, int64_t least) {
  ey_ints_t values = ey_onnx_ints(call, name);
  if (!values.count)
    for (int i = 0; i < count; i++) ey_ints_append(call->graph, &values, least);
  ey_onnx_require_length(call, name, values.count, count);
  for (int i = 0; i < count; i++)
    if (values.at[i] < least || values.at[i] > INT32_MAX)
      ey_fail(call->graph, EY_INVALID_ARGUMENT, "%s cannot be %" PRId64, name, values.at[i]);
  return values;
}

static ey_window_t explicit_window(ey_graph_t *graph, ey_onnx_call_t *call, ey_indices_t sizes) {
  int count = sizes.count;
  ey_ints_t strides = per_axis(call, "strides", count, 1);
  ey_ints_t dilations = per_axis(call, "dilations", count, 1);
  ey_ints_t pads = {0};
  bool is_explicit = auto_pad_of(call) == EXPLICIT;
  // Some converters write pads beside an auto_pad, which overrules them.
  if (ey_onnx_attribute(call, "pads") && is_explicit) pads = per_axis(call, "pads", 2 * count, 0);
  ey_window_t window = {count};
  for (int i = 0; i < count; i++)
    window.at[i] =
        (ey_window_axis_t){sizes.at[i], ey_int(graph, pads.at[i]),
                           ey_int(graph, pads.at[count + i]), strides.at[i], dilations.at[i]};
  return window;
}

// Splits the padding in halves, and gives an odd one out to one side.
static void share_padding(ey_graph_t *graph, ey_window_axis_t *axis, ey_index_t total,
                          bool has_more_after) {
  ey_index_t doubled = ey_index_offset(graph, total, !has_more_after);
  axis->before = ey_index_div(graph, ey_index_positive_part(graph, doubled), ey_int(graph, 2));
  axis->after = ey_index_sub(graph, total, axis->before);
}

static void pad_to_same_size(ey_graph_t *graph, ey_window_axis_t *axis, ey_index_t size,
                             bool has_more_after) {
  ey_index_t count = ey_index_ceil_div(graph, size, ey_int(graph, axis->stride));
  ey_index_t total = ey_index_sub(graph, ey_covered_size(graph, axis, count), size);
  share_padding(graph, axis, ey_index_positive_part(graph, total), has_more_after);
}

// How far the first window can move before it leaves the padded axis.
static ey_index_t room_to_slide(ey_graph_t *graph, const ey_window_axis_t *axis, ey_index_t size) {
  ey_index_t padded = ey_index_add(graph, size, ey_index_add(graph, axis->before, axis->after));
  return ey_index_sub(graph, padded, ey_window_span(graph, axis));
}

// Where there are weights, "kernel_shape" only repeats their sizes.
static void check_kernel_shape(ey_graph_t *graph, ey_onnx_call_t *call, ey_indices_t sizes) {
  ey_ints_t declared = ey_onnx_ints(call, "kernel_shape");
  if (declared.count) ey_onnx_require_length(call, "kernel_shape", declared.count, sizes.count);
  for (int i = 0; i < declared.count; i++)
    ey_require_equal(graph, ey_int(graph, declared.at[i]), sizes.at[i],
                     "kernel_shape and the weights differ in size");
}

ey_window_t ey_onnx_window(ey_onnx_call_t *call, ey_indices_t shape, ey_indices_t sizes) {
  ey_graph_t *graph = call->graph;
  ey_onnx_require_length(call, "the kernel's shape", sizes.count, shape.count - 2);
  ey_window_t window = explicit_window(graph, call, sizes);
  auto_pad_t auto_pad = auto_pad_of(call);
  check_kernel_shape(graph, call, sizes);
  for (int i = 0; i < window.count && auto_pad >= SAME_UPPER; i++)
    pad_to_same_size(graph, &window.at[i], shape.at[2 + i], auto_pad == SAME_UPPER);
  return window;
}

static ey_indices_t spatial_sizes(const ey_node_t *x) {
  return ey_indices_part(x->shape, 2, ey_rank_of(x));
}

ey_node_t *ey_onnx_convolve(ey_onnx_call_t *call, ey_node_t *x, ey_node_t *weights,
                            ey_node_t *bias) {
  ey_window_t window = ey_onnx_window(call, x->shape, spatial_sizes(weights));
  for (int i = 0; i < window.count; i++)
    ey_require_at_most(call->graph, ey_int(call->graph, 0),
                       room_to_slide(call->graph, &window.at[i], x->shape.at[2 + i]),
                       oversized_window);
  ey_node_t *y = ey_convolve(call->graph, x, weights, &window, ey_onnx_count(call, "group", 1));
  return ey_add_channel_bias(call->graph, y, bias);
}

// The fused form adds a fourth input and then applies an activation.
static ey_node_t *import_conv(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_node_t *y = ey_onnx_convolve(call, x, ey_onnx_input(call, 1), ey_onnx_optional(call, 2));
  y = ey_apply_onto(graph, EY_OP_add, y, ey_onnx_optional(call, 3));
  return ey_convert(graph, ey_onnx_fused_activation(call, y), x->dtype);
}

static ey_window_t transposed_window(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                                     ey_indices_t sizes) {
  ey_onnx_require_length(call, "the kernel's shape", sizes.count, ey_rank_of(x) - 2);
  ey_window_t window = explicit_window(graph, call, sizes);
  check_kernel_shape(graph, call, sizes);
  ey_ints_t extra = per_axis(call, "output_padding", window.count, 0);
  ey_ints_t wanted = ey_onnx_ints(call, "output_shape");
  if (wanted.count && wanted.count != ey_rank_of(x))
    ey_onnx_require_length(call, "output_shape", wanted.count, window.count);
  auto_pad_t auto_pad = auto_pad_of(call);
  for (int i = 0; i < window.count; i++) {
    ey_window_axis_t *axis = &window.at[i];
    if (wanted.count || auto_pad >= SAME_UPPER) {
      ey_index_t size = wanted.count ? ey_int(graph, wanted.at[wanted.count - window.count + i])
                                     : ey_index_scale(graph, x->shape.at[2 + i], axis->stride);
      ey_index_t whole = ey_covered_size(graph, axis, x->shape.at[2 + i]);
      ey_index_t total = ey_index_sub(graph, ey_index_offset(graph, whole, extra.at[i]), size);
      // Only a stated size can make the result larger than the windows cover.
      if (!wanted.count) total = ey_index_positive_part(graph, total);
      share_padding(graph, axis, total, auto_pad == SAME_UPPER);
    }
    axis->after = ey_index_offset(graph, axis->after, -extra.at[i]);
  }
  return window;
}

static ey_node_t *import_conv_transpose(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0), *weights = ey_onnx_input(call, 1);
  ey_window_t window = transposed_window(graph, call, x, spatial_sizes(weights));
  ey_node_t *y =
      ey_convolve_transposed(graph, x, weights, &window, ey_onnx_count(call, "group", 1));
  return ey_convert(graph, ey_add_channel_bias(graph, y, ey_onnx_optional(call, 2)), x->dtype);
}

static ey_indices_t kernel_shape(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  if (!ey_onnx_ints(call, "kernel_shape").count)
    ey_fail(graph, EY_INVALID_ARGUMENT, "attribute \"kernel_shape\" is missing");
  ey_ints_t sizes = per_axis(call, "kernel_shape", ey_rank_of(x) - 2, 1);
  return ey_static_shape(graph, sizes.at, sizes.count);
}

// ONNX Runtime rounds the number of strides towards zero, so a window that overhangs the whole axis
// by less than a stride still counts. Models that shrink an image to one row rely on that.
static void keep_lone_window(ey_graph_t *graph, ey_window_axis_t *axis, ey_index_t size) {
  ey_index_t overhang = ey_index_scale(graph, room_to_slide(graph, axis, size), -1);
  ey_index_t allowed =
      ey_index_clamp(graph, overhang, ey_int(graph, 0), ey_int(graph, axis->stride - 1));
  axis->after = ey_index_add(graph, axis->after, allowed);
}

static ey_window_t pooling_window(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  ey_window_t window = ey_onnx_window(call, x->shape, kernel_shape(graph, call, x));
  bool rounds_up = ey_onnx_int(call, "ceil_mode", 0);
  for (int i = 0; i < window.count; i++) {
    ey_window_axis_t *axis = &window.at[i];
    ey_require_at_most(graph, ey_int(graph, 1 - 2 * axis->stride),
                       room_to_slide(graph, axis, x->shape.at[2 + i]), oversized_window);
    (rounds_up ? ey_round_windows_up : keep_lone_window)(graph, axis, x->shape.at[2 + i]);
  }
  return window;
}

// ONNX Runtime does in its quantised pool, and for a lone window before opset 19.
static bool counts_overhang_as_padding(ey_onnx_call_t *call) {
  return *call->node->domain || (call->opset < 19 && !ey_onnx_int(call, "ceil_mode", 0));
}

// How many elements each window averages over.
static ey_node_t *window_populations(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                                     ey_window_t window) {
  ey_indices_t kernel = kernel_shape(graph, call, x), counted = spatial_sizes(x);
  ey_window_t declared = ey_onnx_window(call, x->shape, kernel);
  bool is_uniform = true, counts_padding = ey_onnx_int(call, "count_include_pad", 0);
  if (counts_overhang_as_padding(call)) declared = window;
  for (int i = 0; i < window.count; i++) {
    ey_window_axis_t *axis = &window.at[i];
    if (counts_padding) {
      ey_index_t padding = ey_index_add(graph, axis->before, declared.at[i].after);
      counted.at[i] = ey_index_add(graph, counted.at[i], padding);
      axis->before = ey_int(graph, 0);
      axis->after = ey_index_sub(graph, axis->after, declared.at[i].after);
    }
    is_uniform &= axis->before->high <= 0 && axis->after->high <= 0;
  }
  if (is_uniform) return ey_scalar(graph, ey_index_as(graph, ey_product(graph, kernel), x->dtype));
  ey_expr_t one = ey_float(graph, x->dtype, 1);
  ey_node_t *counts = ey_pool(graph, EY_OP_add, ey_compute(graph, counted, one), &window);
  // A dilated window may find nothing but padding, and then averages to 0.
  return ey_compute(graph, counts->shape, ey_max(graph, ey_each(graph, counts), one));
}

ey_node_t *ey_onnx_average_pool(ey_onnx_call_t *call, ey_node_t *x) {
  ey_graph_t *graph = call->graph;
  x = ey_widened(graph, x);
  ey_window_t window = pooling_window(graph, call, x);
  ey_node_t *sums = ey_pool(graph, EY_OP_add, x, &window);
  return ey_apply_onto(graph, EY_OP_div, sums, window_populations(graph, call, x, window));
}

static ey_node_t *import_average_pool(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  return ey_convert(graph, ey_onnx_average_pool(call, x), x->dtype);
}

static ey_node_t *magnitude_to_power(ey_graph_t *graph, ey_node_t *x, double exponent) {
  ey_expr_t base = ey_unary(graph, EY_OP_abs, ey_widen(graph, ey_each(graph, x)));
  return ey_compute(graph, x->shape, ey_power(graph, base, ey_number(graph, base, exponent)));
}

enum { WINDOWED, GLOBAL };

static ey_node_t *import_lp_pool(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 2, EY_MAX_RANK);
  double order = (double)ey_onnx_count(call, "p", 2);
  ey_window_t window = call->variant == GLOBAL ? ey_window_of(graph, spatial_sizes(x))
                                               : pooling_window(graph, call, x);
  ey_node_t *sums = ey_pool(graph, EY_OP_add, magnitude_to_power(graph, x, order), &window);
  return ey_convert(graph, magnitude_to_power(graph, sums, 1 / order), x->dtype);
}

// The offset in `x` of each element, in row-major order or with the spatial axes reversed.
static ey_node_t *element_offsets(ey_graph_t *graph, ey_node_t *x, bool is_column_major) {
  ey_indices_t axes = ey_axes(graph, x->shape), position = axes, shape = x->shape;
  for (int i = 2; i < axes.count && is_column_major; i++) {
    position.at[i] = axes.at[axes.count + 1 - i];
    shape.at[i] = x->shape.at[axes.count + 1 - i];
  }
  return ey_compute(graph, x->shape, ey_from_index(graph, ey_ravel(graph, position, shape)));
}

// The row-major offset in `x` of the first maximum in each window.
static ey_node_t *maximum_offsets(ey_graph_t *graph, ey_node_t *x, ey_node_t *maxima,
                                  const ey_window_t *window) {
  ey_expr_t nowhere = ey_identity(graph, EY_OP_min, EY_I64);
  ey_node_t *offsets = ey_pad_for_window(graph, element_offsets(graph, x, false), window, nowhere);
  ey_sliding_t sliding = ey_slide(graph, x->shape, window);
  ey_expr_t element = ey_load(graph, ey_pad_for_window(graph, x, window, NULL), sliding.position);
  ey_expr_t is_maximum =
      ey_or(graph, ey_eq(graph, element, ey_each(graph, maxima)), ey_is_nan(graph, element));
  ey_expr_t offset =
      ey_select(graph, is_maximum, ey_load(graph, offsets, sliding.position), nowhere);
  return ey_compute(graph, sliding.shape, ey_reduce(graph, EY_OP_min, sliding.offsets, offset));
}

static ey_node_t *import_max_pool(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_window_t window = pooling_window(graph, call, x);
  ey_node_t *maxima = ey_pool(graph, EY_OP_max, x, &window);
  if (!ey_onnx_wants(call, 1)) return maxima;
  ey_node_t *offsets = maximum_offsets(graph, x, maxima, &window);
  if (ey_onnx_int(call, "storage_order", 0)) {
    ey_node_t *table = ey_as_vector(graph, element_offsets(graph, x, true));
    offsets = ey_gather(graph, table, offsets, 0);
  }
  ey_onnx_set_output(call, 1, offsets);
  return maxima;
}

static ey_indices_t unpooled_shape(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x) {
  ey_window_t window = explicit_window(graph, call, kernel_shape(graph, call, x));
  if (ey_onnx_optional(call, 2)) return ey_onnx_sizes(call, 2, 0);
  ey_indices_t shape = x->shape;
  for (int i = 0; i < window.count; i++)
    shape.at[2 + i] = ey_windows_extent(graph, &window.at[i], shape.at[2 + i]);
  return shape;
}

// The indices are row-major offsets in the result.
static ey_node_t *import_max_unpool(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0), *indices = ey_onnx_input(call, 1);
  int rank = ey_rank_of(x);
  ey_indices_t shape = unpooled_shape(graph, call, x);
  ey_onnx_require_length(call, "the output's shape", shape.count, rank);
  ey_require_shape(graph, indices, x->shape, "the indices");
  ey_node_t *y = ey_zeros(graph, x->dtype, EY_INDICES(ey_product(graph, shape)));
  y = ey_scatter_elements(graph, EY_SCATTER_ASSIGN, y, ey_as_vector(graph, indices),
                          ey_as_vector(graph, x), 0);
  return ey_reshape(graph, y, shape);
}

// The input is [batch, channels * block, places], with the block and the places each flattened.
static ey_node_t *import_col2im(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 3, 3);
  ey_indices_t image = ey_onnx_sizes(call, 1, 0), block = ey_onnx_sizes(call, 2, 1), places = {0};
  ey_onnx_require_length(call, "the block's shape", block.count, image.count);
  ey_window_t window = explicit_window(graph, call, block);
  ey_index_t channels = ey_exact_quotient(graph, x->shape.at[1], ey_product(graph, block),
                                          "the rows do not divide into blocks");
  for (int i = 0; i < window.count; i++)
    ey_append(graph, &places, ey_window_count(graph, &window.at[i], image.at[i]));
  ey_require_equal(graph, x->shape.at[2], ey_product(graph, places),
                   "the columns are not as many as the blocks in the image");
  ey_indices_t shape = ey_indices_join(graph, EY_INDICES(x->shape.at[0], channels), block);
  x = ey_reshape(graph, x, ey_indices_join(graph, shape, places));
  return ey_overlap_add(graph, ey_move_axis(graph, x, 1, 1 + block.count), &window, image);
}

static ey_node_t *channels_first_input(ey_onnx_call_t *call, int position) {
  ey_node_t *x = ey_onnx_ranked_input(call, position, 3, EY_MAX_RANK);
  return ey_move_axis(call->graph, x, ey_rank_of(x) - 1, 1);
}

static ey_node_t *import_channels_last_conv(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = channels_first_input(call, 0);
  ey_node_t *y =
      ey_onnx_convolve(call, x, channels_first_input(call, 1), ey_onnx_optional(call, 2));
  return ey_move_axis(graph, ey_convert(graph, y, x->dtype), 1, ey_rank_of(y) - 1);
}

static ey_node_t *import_channels_last_max_pool(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = channels_first_input(call, 0);
  ey_window_t window = pooling_window(graph, call, x);
  return ey_move_axis(graph, ey_pool(graph, EY_OP_max, x, &window), 1, ey_rank_of(x) - 1);
}

static ey_node_t *import_unfold(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 1, EY_MAX_RANK - 1);
  return ey_unfold(graph, x, ey_wrap_axis(graph, ey_onnx_int(call, "dim", -1), ey_rank_of(x)),
                   ey_int(graph, ey_onnx_count(call, "size", 0)), ey_onnx_count(call, "step", 1));
}

const ey_onnx_operator_t ey_onnx_window_operators[] = {
    {"AveragePool", import_average_pool},
    {"Col2Im", import_col2im},
    {"Conv", import_conv},
    {"ConvTranspose", import_conv_transpose},
    {"GlobalLpPool", import_lp_pool, GLOBAL},
    {"LpPool", import_lp_pool, WINDOWED},
    {"MaxPool", import_max_pool},
    {"MaxUnpool", import_max_unpool},
    {"com.microsoft.FusedConv", import_conv},
    {"com.microsoft.NhwcConv", import_channels_last_conv},
    {"com.microsoft.NhwcMaxPool", import_channels_last_max_pool},
    {"com.microsoft.UnfoldTensor", import_unfold},
    {0},
};
