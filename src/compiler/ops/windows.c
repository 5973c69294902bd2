#include "compiler/ops/windows.h"

#include "compiler/graph/print.h"

// What storing an element and loading it again costs, in steps of a window.
#define STEPS_PER_STORE 6

static const char uneven_groups[] = "the channels do not divide into the groups";

ey_window_t ey_window_of(ey_graph_t *graph, ey_indices_t sizes) {
  ey_window_t window = {sizes.count};
  for (int i = 0; i < sizes.count; i++)
    window.at[i] = (ey_window_axis_t){sizes.at[i], ey_int(graph, 0), ey_int(graph, 0), 1, 1};
  return window;
}

// A model that strides over an unknown size many times, as speech encoders do, is given long
// inputs.
#define LEAST_EXPECTED_WINDOWS 32

ey_index_t ey_window_span(ey_graph_t *graph, const ey_window_axis_t *axis) {
  return ey_index_offset(graph, ey_index_scale(graph, axis->size, axis->dilation),
                         1 - axis->dilation);
}

ey_index_t ey_window_count(ey_graph_t *graph, const ey_window_axis_t *axis, ey_index_t size) {
  ey_index_t padded = ey_index_add(graph, size, ey_index_add(graph, axis->before, axis->after));
  ey_index_t room = ey_index_sub(graph, padded, ey_window_span(graph, axis));
  ey_index_t steps = ey_index_div(graph, room, ey_int(graph, axis->stride));
  ey_index_t count = ey_index_positive_part(graph, ey_index_offset(graph, steps, 1));
  ey_expect_at_least(count, EY_MIN(ey_estimate(size), LEAST_EXPECTED_WINDOWS));
  return count;
}

ey_index_t ey_covered_size(ey_graph_t *graph, const ey_window_axis_t *axis, ey_index_t count) {
  ey_index_t last_start = ey_index_scale(graph, ey_index_offset(graph, count, -1), axis->stride);
  return ey_index_add(graph, last_start, ey_window_span(graph, axis));
}

ey_index_t ey_windows_extent(ey_graph_t *graph, const ey_window_axis_t *axis, ey_index_t count) {
  ey_index_t size = ey_index_sub(graph, ey_covered_size(graph, axis, count),
                                 ey_index_add(graph, axis->before, axis->after));
  ey_require_at_most(graph, ey_int(graph, 0), size, "padding crops more than there is");
  return ey_tidy_size(graph, ey_index_positive_part(graph, size));
}

void ey_round_windows_up(ey_graph_t *graph, ey_window_axis_t *axis, ey_index_t size) {
  ey_index_t starts = ey_index_add(graph, size, axis->before);
  axis->after = ey_index_offset(graph, axis->after, axis->stride - 1);
  ey_index_t count = ey_index_min(graph, ey_window_count(graph, axis, size),
                                  ey_index_ceil_div(graph, starts, ey_int(graph, axis->stride)));
  axis->after = ey_index_sub(graph, ey_covered_size(graph, axis, count), starts);
}

ey_sliding_t ey_slide(ey_graph_t *graph, ey_indices_t shape, const ey_window_t *window) {
  int first = shape.count - window->count;
  for (int i = 0; i < window->count; i++)
    shape.at[first + i] = ey_window_count(graph, &window->at[i], shape.at[first + i]);
  ey_sliding_t sliding = {.shape = shape, .position = ey_axes(graph, shape)};
  for (int i = 0; i < window->count; i++) {
    const ey_window_axis_t *axis = &window->at[i];
    ey_index_t offset = ey_axis(graph, axis->size);
    ey_append(graph, &sliding.offsets, offset);
    ey_index_t start = ey_index_scale(graph, sliding.position.at[first + i], axis->stride);
    sliding.position.at[first + i] =
        ey_index_add(graph, start, ey_index_scale(graph, offset, axis->dilation));
  }
  return sliding;
}

ey_node_t *ey_pad_for_window(ey_graph_t *graph, ey_node_t *x, const ey_window_t *window,
                             ey_expr_t fill) {
  ey_indices_t before = ey_indices_repeat(graph, 0, ey_rank_of(x) - window->count), after = before;
  for (int i = 0; i < window->count; i++) {
    ey_append(graph, &before, window->at[i].before);
    ey_append(graph, &after, window->at[i].after);
  }
  return ey_pad(graph, x, before, after, fill);
}

// Pooling along `axis` alone first lets overlapping windows share that work, but stores it.
static bool pools_apart(const ey_window_t *window, int axis) {
  double own = (double)ey_estimate(window->at[axis].size), rest = 1, strides = 1;
  for (int i = axis + 1; i < window->count; i++) {
    rest *= (double)ey_estimate(window->at[i].size);
    strides *= (double)window->at[i].stride;
  }
  return (own + STEPS_PER_STORE) * strides + rest < own * rest;
}

ey_node_t *ey_pool(ey_graph_t *graph, ey_op_t op, ey_node_t *x, const ey_window_t *window) {
  bool may_round = ey_dtype_is_narrow_float(x->dtype) && op != EY_OP_max && op != EY_OP_min;
  for (int i = 0; i < window->count && !may_round; i++) {
    if (!pools_apart(window, i) || !ey_is_static(window->at[i].size)) continue;
    ey_window_t first = ey_window_of(graph, ey_indices_repeat(graph, 1, window->count));
    ey_window_t rest = *window;
    rest.at[i] = first.at[i];
    first.at[i] = window->at[i];
    return ey_pool(graph, op, ey_pool(graph, op, x, &first), &rest);
  }
  ey_node_t *padded = ey_pad_for_window(graph, x, window, ey_identity(graph, op, x->dtype));
  ey_sliding_t sliding = ey_slide(graph, x->shape, window);
  ey_expr_t element = ey_load(graph, padded, sliding.position);
  return ey_compute(graph, sliding.shape, ey_reduce(graph, op, sliding.offsets, element));
}

static void check_operands(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                           const ey_window_t *window) {
  int rank = window->count + 2;
  ey_require_rank(graph, x, rank, rank, "a convolution's input");
  ey_require_rank(graph, weights, rank, rank, "a convolution's weights");
  if (ey_sum_dtype(x->dtype) != ey_sum_dtype(weights->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "%s cannot be convolved with %s", ey_type_text(graph, x),
            ey_type_text(graph, weights));
  for (int i = 0; i < window->count; i++)
    ey_require_equal(graph, window->at[i].size, weights->shape.at[2 + i],
                     "the window and the weights differ in size");
}

// The input channel that is number `channel` within the group of `output`.
static ey_index_t channel_in_group(ey_graph_t *graph, ey_index_t output, ey_index_t group_outputs,
                                   ey_index_t group_inputs, ey_index_t channel) {
  ey_index_t group = ey_index_div(graph, output, group_outputs);
  return ey_index_add(graph, ey_index_mul(graph, group, group_inputs), channel);
}

ey_node_t *ey_convolve(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                       const ey_window_t *window, int64_t groups) {
  check_operands(graph, x, weights, window);
  ey_index_t outputs = weights->shape.at[0], group_inputs = weights->shape.at[1];
  ey_require_equal(graph, x->shape.at[1], ey_index_scale(graph, group_inputs, groups),
                   "the input's channels are not those that the weights expect");
  ey_index_t group_outputs =
      ey_exact_quotient(graph, outputs, ey_int(graph, groups), uneven_groups);
  ey_index_t channel = ey_axis(graph, group_inputs);
  ey_sliding_t sliding = ey_slide(graph, ey_indices_with(x->shape, 1, outputs), window);
  ey_index_t output = sliding.position.at[1];
  sliding.position.at[1] =
      groups == 1 ? channel : channel_in_group(graph, output, group_outputs, group_inputs, channel);
  ey_indices_t summed = ey_indices_insert(graph, sliding.offsets, 0, channel);
  ey_expr_t input = ey_load(graph, ey_pad_for_window(graph, x, window, NULL), sliding.position);
  ey_expr_t weight = ey_load(graph, weights, ey_indices_insert(graph, summed, 0, output));
  return ey_compute(graph, sliding.shape,
                    ey_sum_of_products(graph, summed, input, weight, ey_sum_dtype(x->dtype)));
}

// Along one axis, the windows that may cover a position in the padded image.
typedef struct {
  ey_index_t axis;           // runs over them
  ey_index_t place, offset;  // which window, and which of its elements; either may be out of range
  ey_expr_t is_aligned;
} covering_t;

static covering_t covering_windows(ey_graph_t *graph, const ey_window_axis_t *slide,
                                   ey_index_t position) {
  ey_index_t stride = ey_int(graph, slide->stride);
  if (slide->dilation > 1) {
    ey_index_t offset = ey_axis(graph, slide->size);
    ey_index_t start =
        ey_index_sub(graph, position, ey_index_scale(graph, offset, slide->dilation));
    return (covering_t){offset, ey_index_div(graph, start, stride), offset,
                        ey_at_most(graph, ey_index_mod(graph, start, stride), ey_int(graph, 0))};
  }
  // Dense windows that cover a position are neighbours, so count back from the last.
  ey_index_t back = ey_axis(graph, ey_index_ceil_div(graph, slide->size, stride));
  ey_index_t place = ey_index_sub(graph, ey_index_div(graph, position, stride), back);
  ey_index_t offset =
      ey_index_add(graph, ey_index_mod(graph, position, stride), ey_index_mul(graph, back, stride));
  return (covering_t){back, place, offset, ey_integer(graph, EY_BOOL, 1)};
}

// The same along all axes, for a node of shape [batch, channels, image...].
typedef struct {
  ey_indices_t axes, places, offsets;
  ey_expr_t is_covered;
} overlap_t;

static overlap_t overlapping_windows(ey_graph_t *graph, ey_indices_t shape,
                                     const ey_window_t *window, ey_indices_t counts) {
  ey_indices_t position = ey_axes(graph, shape);
  overlap_t overlap = {.is_covered = ey_integer(graph, EY_BOOL, 1)};
  for (int i = 0; i < window->count; i++) {
    const ey_window_axis_t *slide = &window->at[i];
    covering_t covering =
        covering_windows(graph, slide, ey_index_add(graph, position.at[2 + i], slide->before));
    ey_append(graph, &overlap.axes, covering.axis);
    ey_append(graph, &overlap.places, covering.place);
    ey_append(graph, &overlap.offsets, covering.offset);
    ey_expr_t exists = ey_in_bounds(graph, EY_INDICES(covering.place, covering.offset),
                                    EY_INDICES(counts.at[i], slide->size));
    overlap.is_covered =
        ey_and(graph, overlap.is_covered, ey_and(graph, covering.is_aligned, exists));
  }
  return overlap;
}

ey_node_t *ey_overlap_add(ey_graph_t *graph, ey_node_t *windows, const ey_window_t *window,
                          ey_indices_t image) {
  int channels = 1 + window->count;
  ey_indices_t shape =
      ey_indices_join(graph, EY_INDICES(windows->shape.at[0], windows->shape.at[channels]), image);
  ey_indices_t axes = ey_axes(graph, shape);
  overlap_t overlap = overlapping_windows(
      graph, shape, window, ey_indices_part(windows->shape, channels + 1, ey_rank_of(windows)));
  ey_indices_t source = ey_indices_join(graph, EY_INDICES(axes.at[0]), overlap.offsets);
  ey_append(graph, &source, axes.at[1]);
  source = ey_indices_join(graph, source, overlap.places);
  ey_expr_t element = ey_load_if(graph, windows, source, overlap.is_covered);
  return ey_compute(graph, shape, ey_reduce(graph, EY_OP_add, overlap.axes, element));
}

// With one input channel in each group, no product is shared, so each is made where it is summed.
static ey_node_t *spread_channels(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                                  const ey_window_t *window, ey_indices_t image) {
  ey_index_t copies = weights->shape.at[1];
  ey_indices_t shape = ey_indices_join(
      graph, EY_INDICES(x->shape.at[0], ey_index_mul(graph, x->shape.at[1], copies)), image);
  ey_indices_t axes = ey_axes(graph, shape);
  overlap_t overlap =
      overlapping_windows(graph, shape, window, ey_indices_part(x->shape, 2, ey_rank_of(x)));
  for (int i = 0; i < window->count; i++) {
    ey_index_t stride = ey_int(graph, window->at[i].stride);
    ey_index_t steps = ey_index_ceil_div(graph, window->at[i].size, stride);
    weights = ey_pad_to(graph, weights, 2 + i, ey_index_mul(graph, steps, stride), NULL);
  }
  ey_index_t channel = ey_index_div(graph, axes.at[1], copies);
  ey_indices_t source = ey_indices_join(graph, EY_INDICES(axes.at[0], channel), overlap.places);
  ey_indices_t tap = ey_indices_join(
      graph, EY_INDICES(channel, ey_index_mod(graph, axes.at[1], copies)), overlap.offsets);
  ey_dtype_t dtype = ey_sum_dtype(x->dtype);
  ey_expr_t weight = ey_select(graph, overlap.is_covered, ey_load(graph, weights, tap),
                               ey_bits(graph, weights->dtype, 0));
  ey_expr_t input = ey_load_if(graph, x, source, overlap.is_covered);
  return ey_compute(graph, shape, ey_sum_of_products(graph, overlap.axes, input, weight, dtype));
}

// The window that each input element adds to the result, laid out as ey_overlap_add takes them.
static ey_node_t *weighted_windows(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                                   int64_t groups) {
  int rank = ey_rank_of(x), count = rank - 2;
  ey_index_t group_inputs =
      ey_exact_quotient(graph, weights->shape.at[0], ey_int(graph, groups), uneven_groups);
  ey_index_t group_outputs = weights->shape.at[1], channel = ey_axis(graph, group_inputs);
  ey_indices_t shape =
      ey_indices_join(graph, EY_INDICES(x->shape.at[0]), ey_indices_part(weights->shape, 2, rank));
  ey_append(graph, &shape, ey_index_scale(graph, group_outputs, groups));
  shape = ey_indices_join(graph, shape, ey_indices_part(x->shape, 2, rank));
  ey_indices_t axes = ey_axes(graph, shape);
  ey_index_t output = axes.at[1 + count];
  ey_index_t source = channel_in_group(graph, output, group_outputs, group_inputs, channel);
  ey_expr_t input = ey_load(graph, x,
                            ey_indices_join(graph, EY_INDICES(axes.at[0], source),
                                            ey_indices_part(axes, rank, axes.count)));
  ey_indices_t filter = EY_INDICES(source, ey_index_mod(graph, output, group_outputs));
  ey_expr_t weight =
      ey_load(graph, weights, ey_indices_join(graph, filter, ey_indices_part(axes, 1, 1 + count)));
  return ey_compute(
      graph, shape,
      ey_sum_of_products(graph, EY_INDICES(channel), input, weight, ey_sum_dtype(x->dtype)));
}

// A matrix product and an overlap-add. An ordinary convolution would need zeros among the data or
// the weights, and a zero times an infinity would put NaN where the true sum has no such term.
ey_node_t *ey_convolve_transposed(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                                  const ey_window_t *window, int64_t groups) {
  check_operands(graph, x, weights, window);
  ey_require_equal(graph, x->shape.at[1], weights->shape.at[0],
                   "the input's channels are not those that the weights expect");
  ey_indices_t image = {window->count};
  for (int i = 0; i < window->count; i++)
    image.at[i] = ey_windows_extent(graph, &window->at[i], x->shape.at[2 + i]);
  if (ey_is_int(weights->shape.at[0], groups))
    return spread_channels(graph, x, weights, window, image);
  return ey_overlap_add(graph, weighted_windows(graph, x, weights, groups), window, image);
}
