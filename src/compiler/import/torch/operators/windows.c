// Convolutions, and the operators that cut an image into patches and put it together again.
#include "compiler/graph/rewrite.h"
#include "compiler/import/torch/operators/operators.h"

static int64_t step_at(ey_aten_call_t *call, const char *name, int count, int axis) {
  int64_t step = ey_static_size(call->graph, ey_aten_per_axis(call, name, count).at[axis], name);
  if (step < 1 || step > INT32_MAX)
    ey_fail(call->graph, EY_INVALID_ARGUMENT, "\"%s\" is out of range", name);
  return step;
}

// A pool with no stride moves by its own size. "same" puts an odd element of padding at the end.
ey_window_t ey_aten_window(ey_aten_call_t *call, ey_indices_t sizes) {
  ey_graph_t *graph = call->graph;
  ey_window_t window = ey_window_of(graph, sizes);
  bool is_named = ey_aten_value(call, "padding")->kind == EY_ATEN_TEXT;
  for (int i = 0; i < window.count; i++) {
    ey_window_axis_t *axis = &window.at[i];
    axis->stride = step_at(call, ey_aten_list(call, "stride").count ? "stride" : "kernel_size",
                           window.count, i);
    if (ey_aten_has(call, "dilation")) axis->dilation = step_at(call, "dilation", window.count, i);
    if (!is_named)
      axis->before = axis->after = ey_aten_per_axis(call, "padding", window.count).at[i];
    if (!is_named || !ey_aten_choice(call, "padding", "valid|same")) continue;
    ey_index_t total = ey_index_offset(graph, ey_window_span(graph, axis), -1);
    axis->before = ey_index_div(graph, total, ey_int(graph, 2));
    axis->after = ey_index_sub(graph, total, axis->before);
  }
  return window;
}

// The variant is whether it is transposed, unless the call says.
static ey_node_t *import_convolution(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_convert(graph, ey_aten_self(call), call->dtype),
            *bias = ey_aten_optional(call, "bias");
  ey_node_t *weights = ey_convert(graph, ey_aten_tensor(call, "weight"), call->dtype);
  ey_require_rank(graph, weights, 3, 5, "the weights");
  int rank = ey_rank_of(weights);
  ey_axis_mask_t added = ey_rank_of(x) < rank ? ey_axis_bit(0) : 0;
  x = ey_unsqueeze(graph, x, added);
  ey_window_t window = ey_aten_window(call, ey_indices_part(weights->shape, 2, rank));
  int64_t groups = step_at(call, "groups", 1, 0);
  bool is_transposed = call->variant || ey_aten_flag(call, "transposed");
  for (int i = 0; is_transposed && i < window.count; i++)
    window.at[i].after = ey_index_sub(graph, window.at[i].after,
                                      ey_aten_per_axis(call, "output_padding", window.count).at[i]);
  ey_node_t *y =
      (is_transposed ? ey_convolve_transposed : ey_convolve)(graph, x, weights, &window, groups);
  for (int i = 2; i < rank; i++)
    ey_require_at_most(graph, ey_int(graph, !is_transposed), y->shape.at[i],
                       "the kernel is larger than the padded input");
  y = ey_add_channel_bias(graph, y, bias);
  return ey_squeeze(graph, y, added);
}

// From [..., channels, rows, columns] to [..., channels * patch, places].
static ey_node_t *import_patches(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(graph, x, 3, 4, "the image");
  int channels = ey_rank_of(x) - 3;
  ey_window_t window = ey_aten_window(call, ey_aten_per_axis(call, "kernel_size", 2));
  ey_sliding_t sliding = ey_slide(graph, x->shape, &window);
  ey_indices_t axes = ey_axes(graph, sliding.shape);
  for (int i = 0; i < 2; i++)
    axes = ey_indices_insert(graph, axes, channels + 1 + i, sliding.offsets.at[i]);
  ey_node_t *patches = ey_compute_over(
      graph, axes, ey_load(graph, ey_pad_for_window(graph, x, &window, NULL), sliding.position));
  return ey_merge_axes(graph, ey_merge_axes(graph, patches, channels + 3, channels + 5), channels,
                       channels + 3);
}

static ey_node_t *import_sum_of_patches(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(graph, x, 2, 3, "the patches");
  ey_axis_mask_t added = ey_rank_of(x) == 2 ? ey_axis_bit(0) : 0;
  x = ey_unsqueeze(graph, x->dtype == EY_BOOL ? ey_convert(graph, x, EY_I32) : x, added);
  ey_indices_t image = ey_aten_per_axis(call, "output_size", 2),
               patch = ey_aten_per_axis(call, "kernel_size", 2);
  ey_window_t window = ey_aten_window(call, patch);
  ey_index_t channels = ey_exact_quotient(graph, x->shape.at[1], ey_product(graph, patch),
                                          "the rows do not divide into patches");
  x = ey_reshape(graph, x,
                 EY_INDICES(x->shape.at[0], channels, patch.at[0], patch.at[1],
                            ey_window_count(graph, &window.at[0], image.at[0]),
                            ey_window_count(graph, &window.at[1], image.at[1])));
  return ey_squeeze(graph, ey_overlap_add(graph, ey_move_axis(graph, x, 1, 3), &window, image),
                    added);
}

const ey_aten_row_t ey_aten_windows_rows[] = {
    {"convolution _convolution",
     "input weight bias stride padding dilation transposed output_padding groups",
     import_convolution},
    {"conv1d conv2d conv3d", "input weight bias stride=1 padding=0 dilation=1 groups=1",
     import_convolution},
    {"conv1d.padding conv2d.padding conv3d.padding",
     "input weight bias stride=1 padding=valid dilation=1 groups=1", import_convolution},
    {"conv_transpose1d conv_transpose2d.input conv_transpose3d.input",
     "input weight bias stride=1 padding=0 output_padding=0 groups=1 dilation=1",
     import_convolution, 0, true},
    {"im2col", "self kernel_size dilation padding stride", import_patches, EY_ATEN_PARTWISE},
    {"col2im", "self output_size kernel_size dilation padding stride", import_sum_of_patches,
     EY_ATEN_PARTWISE},
    {0},
};
