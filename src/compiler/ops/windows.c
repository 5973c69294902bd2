#include "compiler/ops/windows.h"

#include "compiler/graph/print.h"

static const char uneven_groups[] = "the channels do not divide into the groups";

ey_window_t ey_window_of(ey_graph_t *graph, ey_indices_t sizes) {
  ey_window_t window = {sizes.count};
  for (int i = 0; i < sizes.count; i++)
    window.at[i] = (ey_window_axis_t){sizes.at[i], ey_int(graph, 0), ey_int(graph, 0), 1, 1};
  return window;
}

ey_index_t ey_window_span(ey_graph_t *graph, const ey_window_axis_t *axis) {
  return ey_index_offset(graph, ey_index_scale(graph, axis->size, axis->dilation),
                         1 - axis->dilation);
}

ey_index_t ey_window_count(ey_graph_t *graph, const ey_window_axis_t *axis, ey_index_t size) {
  ey_index_t padded = ey_index_add(graph, size, ey_index_add(graph, axis->before, axis->after));
  ey_index_t room = ey_index_sub(graph, padded, ey_window_span(graph, axis));
  ey_index_t steps = ey_index_div(graph, room, ey_int(graph, axis->stride));
  return ey_index_positive_part(graph, ey_index_offset(graph, steps, 1));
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

ey_node_t *ey_pool(ey_graph_t *graph, ey_op_t op, ey_node_t *x, const ey_window_t *window) {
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

// Turns [channels, outputs / groups, taps...] into the weights of an ordinary convolution that has
// an output channel for each output and each phase of the strides: [outputs * phases, channels /
// groups, taps / stride...].
static ey_node_t *weights_by_phase(ey_graph_t *graph, ey_node_t *weights, const ey_window_t *window,
                                   int64_t groups) {
  // [group, channel, output, (tap, phase)...] becomes [group, output, phase..., channel, tap...].
  int count = window->count;
  ey_ints_t order = {3 + 2 * count, {0, 2}};
  order.at[2 + count] = 1;
  weights = ey_split_axis(graph, weights, 0, ey_int(graph, groups));
  for (int i = 0; i < count; i++) {
    int axis = 3 + 2 * i;
    ey_index_t stride = ey_int(graph, window->at[i].stride);
    weights = ey_dilate(graph, weights, axis, ey_int(graph, window->at[i].dilation), NULL);
    ey_index_t taps = ey_index_ceil_div(graph, weights->shape.at[axis], stride);
    weights = ey_pad_to(graph, weights, axis, ey_index_mul(graph, taps, stride), NULL);
    weights = ey_reverse(graph, ey_split_axis(graph, weights, axis, taps), ey_axis_bit(axis));
    order.at[2 + i] = axis + 1;
    order.at[3 + count + i] = axis;
  }
  return ey_merge_axes(graph, ey_permute(graph, weights, order), 0, 2 + count);
}

// Turns [batch, outputs * phases, ...] into [batch, outputs, ...] with the phases side by side.
static ey_node_t *interleave_phases(ey_graph_t *graph, ey_node_t *phased, ey_index_t outputs,
                                    const ey_window_t *window) {
  ey_indices_t shape = ey_indices_with(phased->shape, 1, outputs);
  for (int i = 0; i < window->count; i++)
    shape.at[2 + i] = ey_index_scale(graph, shape.at[2 + i], window->at[i].stride);
  ey_indices_t position = ey_axes(graph, shape);
  for (int i = 0; i < window->count; i++) {
    ey_index_t stride = ey_int(graph, window->at[i].stride);
    position.at[1] = ey_index_add(graph, ey_index_mul(graph, position.at[1], stride),
                                  ey_index_mod(graph, position.at[2 + i], stride));
    position.at[2 + i] = ey_index_div(graph, position.at[2 + i], stride);
  }
  return ey_compute(graph, shape, ey_load(graph, phased, position));
}

// Spacing the input out with zeros would multiply mostly zeros, so each phase of the stride gets
// its own share of the taps instead.
ey_node_t *ey_convolve_transposed(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                                  const ey_window_t *window, int64_t groups) {
  check_operands(graph, x, weights, window);
  ey_node_t *phased_weights = weights_by_phase(graph, weights, window, groups);
  ey_window_t full = ey_window_of(graph, ey_indices_part(phased_weights->shape, 2, ey_rank_of(x)));
  for (int i = 0; i < full.count; i++)
    full.at[i].before = full.at[i].after = ey_index_offset(graph, full.at[i].size, -1);
  ey_node_t *whole = interleave_phases(graph, ey_convolve(graph, x, phased_weights, &full, groups),
                                       ey_index_scale(graph, weights->shape.at[1], groups), window);
  ey_indices_t before = ey_indices_repeat(graph, 0, ey_rank_of(x)), after = before;
  for (int i = 0; i < window->count; i++) {
    const ey_window_axis_t *axis = &window->at[i];
    ey_index_t last_start =
        ey_index_scale(graph, ey_index_offset(graph, x->shape.at[2 + i], -1), axis->stride);
    ey_index_t end = ey_index_add(graph, last_start, ey_window_span(graph, axis));
    before.at[2 + i] = ey_index_scale(graph, axis->before, -1);
    after.at[2 + i] =
        ey_index_sub(graph, ey_index_sub(graph, end, axis->after), whole->shape.at[2 + i]);
  }
  return ey_pad(graph, whole, before, after, NULL);
}
