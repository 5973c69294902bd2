// Sliding windows: pooling and convolution.
#pragma once

#include "compiler/ops/contraction.h"

// How a window slides along one axis. Padding may be negative; stride and dilation are positive.
typedef struct {
  ey_index_t size, before, after;
  int64_t stride, dilation;
} ey_window_axis_t;

// A window over the last `count` axes of a tensor.
typedef struct {
  int count;
  ey_window_axis_t at[EY_MAX_AXES];
} ey_window_t;

// Unpadded and dense, with a stride of 1.
ey_window_t ey_window_of(ey_graph_t *graph, ey_indices_t sizes);
// The distance from a window's first element to just past its last.
ey_index_t ey_window_span(ey_graph_t *graph, const ey_window_axis_t *axis);
// How many windows fit along an axis of `size` elements before padding.
ey_index_t ey_window_count(ey_graph_t *graph, const ey_window_axis_t *axis, ey_index_t size);
// The size that exactly holds `count` windows, and the same with the padding taken off.
ey_index_t ey_covered_size(ey_graph_t *graph, const ey_window_axis_t *axis, ey_index_t count);
ey_index_t ey_windows_extent(ey_graph_t *graph, const ey_window_axis_t *axis, ey_index_t count);
// Sets the padding after so that a last window may overhang the padding, but not start in it.
void ey_round_windows_up(ey_graph_t *graph, ey_window_axis_t *axis, ey_index_t size);

// What it takes to write any reduction over windows.
typedef struct {
  ey_indices_t shape;     // of the result
  ey_indices_t offsets;   // new axes, which run over one window
  ey_indices_t position;  // in the padded tensor, from ey_axes(shape) and the offsets
} ey_sliding_t;

ey_sliding_t ey_slide(ey_graph_t *graph, ey_indices_t shape, const ey_window_t *window);
// A `fill` of NULL is zero.
ey_node_t *ey_pad_for_window(ey_graph_t *graph, ey_node_t *x, const ey_window_t *window,
                             ey_expr_t fill);
// Reduces each window with an operation that ey_reduce takes. Padding is that operation's identity.
ey_node_t *ey_pool(ey_graph_t *graph, ey_op_t op, ey_node_t *x, const ey_window_t *window);
// Adds windows into an image, each at its place. They are [batch, window..., channels, places...],
// and the result is [batch, channels, image...].
ey_node_t *ey_overlap_add(ey_graph_t *graph, ey_node_t *windows, const ey_window_t *window,
                          ey_indices_t image);

// `x` is [batch, channels, ...] and `weights` is [outputs, channels / groups, ...], whose trailing
// sizes are the window's. The result is [batch, outputs, ...], in ey_sum_dtype.
ey_node_t *ey_convolve(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                       const ey_window_t *window, int64_t groups);
// The gradient of that with respect to `x`. `weights` is [channels, outputs / groups, ...], and the
// window's padding is cropped from the result.
ey_node_t *ey_convolve_transposed(ey_graph_t *graph, ey_node_t *x, ey_node_t *weights,
                                  const ey_window_t *window, int64_t groups);
