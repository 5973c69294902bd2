// Operators that read an image at coordinates which come from data.
#include "compiler/import/onnx/operators/operators.h"
#include "compiler/ops/regions.h"

enum { MOST_SAMPLED_AXES = 4 };

static ey_node_t *import_grid_sample(ey_graph_t *graph, ey_onnx_call_t *call) {
  static const ey_kernel_shape_t kernels[] = {EY_KERNEL_LINEAR, EY_KERNEL_LINEAR, EY_KERNEL_NEAREST,
                                              EY_KERNEL_CUBIC, EY_KERNEL_CUBIC};
  ey_grid_sampling_t how = {
      kernels[ey_onnx_choice(call, "mode", "linear|bilinear|nearest|cubic|bicubic")],
      ey_onnx_choice(call, "padding_mode", "zeros|border|reflection"),
      ey_onnx_int(call, "align_corners", 0)};
  return ey_sample_grid(graph, ey_onnx_input(call, 0), ey_onnx_input(call, 1), how);
}

static ey_node_t *import_affine_grid(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *input = ey_onnx_ranked_input(call, 0, 3, 3), *theta = ey_widened(graph, input);
  ey_indices_t sizes = ey_onnx_sizes(call, 1, 0);
  int count = sizes.count - 2;
  if (count < 1) ey_fail(graph, EY_INVALID_ARGUMENT, "the size must have spatial dimensions");
  ey_require_shape(graph, theta,
                   EY_INDICES(sizes.at[0], ey_int(graph, count), ey_int(graph, count + 1)),
                   "theta");
  ey_indices_t shape = ey_indices_pick(sizes, ~ey_axis_bit(1));
  ey_append(graph, &shape, ey_int(graph, count));
  ey_indices_t axes = ey_axes(graph, shape);
  ey_indices_t entry = EY_INDICES(axes.at[0], axes.at[count + 1], ey_int(graph, count));
  ey_expr_t sum = ey_load(graph, theta, entry);
  bool aligns_corners = ey_onnx_int(call, "align_corners", 0);
  for (int i = 0; i < count; i++) {
    ey_index_t doubled =
        ey_index_offset(graph, ey_index_scale(graph, axes.at[1 + i], 2), !aligns_corners);
    ey_index_t span = ey_index_max(graph, ey_index_offset(graph, shape.at[1 + i], -aligns_corners),
                                   ey_int(graph, 1));
    ey_expr_t base = ey_div(graph, ey_index_as(graph, doubled, theta->dtype),
                            ey_index_as(graph, span, theta->dtype));
    entry.at[2] = ey_int(graph, count - 1 - i);
    sum = ey_add(graph, sum, ey_mul(graph, ey_plus(graph, base, -1), ey_load(graph, theta, entry)));
  }
  return ey_compute(graph, shape, ey_cast(graph, sum, input->dtype));
}

static ey_regions_t regions_of(ey_onnx_call_t *call) {
  return (ey_regions_t){ey_onnx_input(call, 1), .scale = ey_onnx_float(call, "spatial_scale", 1)};
}

static ey_node_t *import_roi_align(ey_graph_t *graph, ey_onnx_call_t *call) {
  const char *mode = "coordinate_transformation_mode";
  ey_regions_t regions = regions_of(call);
  regions.images = ey_onnx_ranked_input(call, 2, 1, 1);
  regions.samples = ey_onnx_int(call, "sampling_ratio", 0);
  regions.is_centred = ey_onnx_attribute(call, mode)
                           ? !ey_onnx_choice(call, mode, "half_pixel|output_half_pixel")
                           : call->opset >= 16;
  ey_indices_t bins = EY_INDICES(ey_int(graph, ey_onnx_count(call, "output_height", 1)),
                                 ey_int(graph, ey_onnx_count(call, "output_width", 1)));
  ey_op_t op = ey_onnx_choice(call, "mode", "avg|max") ? EY_OP_max : EY_OP_add;
  return ey_align_regions(graph, op, ey_onnx_ranked_input(call, 0, 4, 4), regions, bins);
}

// Whether each pixel along one axis falls in each bin of each region, as [regions, bins, size].
static ey_node_t *bin_membership(ey_graph_t *graph, ey_onnx_call_t *call, int column,
                                 ey_index_t bins, ey_index_t size) {
  ey_indices_t shape = EY_INDICES(ey_onnx_input(call, 1)->shape.at[0], bins, size);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_expr_t corners[2], edges[2];
  for (int i = 0; i < 2; i++) {
    ey_expr_t x = ey_load(graph, ey_region_corners(graph, regions_of(call), column + 2 * i),
                          EY_INDICES(axes.at[0]));
    corners[i] =
        ey_unary(graph, EY_OP_trunc, ey_add(graph, x, ey_times(graph, ey_sign(graph, x), 0.5)));
  }
  ey_dtype_t dtype = corners[0]->dtype;
  ey_expr_t extent = ey_plus(graph, ey_relu(graph, ey_sub(graph, corners[1], corners[0])), 1);
  ey_expr_t width = ey_div(graph, extent, ey_index_as(graph, bins, dtype));
  for (int i = 0; i < 2; i++) {
    ey_expr_t bin = ey_index_as(graph, ey_index_offset(graph, axes.at[1], i), dtype);
    edges[i] = ey_unary(graph, i ? EY_OP_ceil : EY_OP_floor, ey_mul(graph, bin, width));
  }
  ey_expr_t pixel = ey_sub(graph, ey_index_as(graph, axes.at[2], dtype), corners[0]);
  return ey_compute(graph, shape,
                    ey_and(graph, ey_le(graph, edges[0], pixel), ey_lt(graph, pixel, edges[1])));
}

static ey_node_t *import_max_roi_pool(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 4, 4),
            *regions = ey_onnx_ranked_input(call, 1, 2, 2);
  ey_require_equal(graph, regions->shape.at[1], ey_int(graph, 5), "a region is five numbers");
  ey_ints_t bins = ey_onnx_ints(call, "pooled_shape");
  ey_onnx_require_length(call, "pooled_shape", bins.count, 2);
  ey_node_t *images = ey_convert(graph, ey_take(graph, regions, 1, ey_int(graph, 0)), EY_I64);
  ey_node_t *y = ey_gather(graph, x, images, 0);
  ey_expr_t lowest = ey_identity(graph, EY_OP_max, x->dtype);
  for (int i = 0; i < 2; i++) {
    ey_index_t count = ey_int(graph, bins.at[i]), pixel = ey_axis(graph, x->shape.at[2 + i]);
    ey_node_t *members = bin_membership(graph, call, 2 - i, count, x->shape.at[2 + i]);
    ey_indices_t shape = ey_indices_with(y->shape, 2 + i, count), axes = ey_axes(graph, shape);
    ey_expr_t is_member = ey_load(graph, members, EY_INDICES(axes.at[0], axes.at[2 + i], pixel));
    ey_expr_t element = ey_load(graph, y, ey_indices_with(axes, 2 + i, pixel));
    y = ey_compute(graph, shape,
                   ey_reduce(graph, EY_OP_max, EY_INDICES(pixel),
                             ey_select(graph, is_member, element, lowest)));
  }
  ey_expr_t largest = ey_each(graph, y);
  return ey_compute(
      graph, y->shape,
      ey_select(graph, ey_eq(graph, largest, lowest), ey_number(graph, largest, 0), largest));
}

// Where each tap reads along one axis. `shifts` is [batch, offset groups, taps, outputs...].
static ey_node_t *deformed_coordinates(ey_graph_t *graph, ey_node_t *shifts,
                                       const ey_window_t *window, ey_indices_t kernel, int axis) {
  ey_indices_t axes = ey_axes(graph, shifts->shape);
  const ey_window_axis_t *slide = &window->at[axis];
  ey_index_t tap = ey_unravel(graph, axes.at[2], kernel).at[axis];
  ey_index_t start =
      ey_index_sub(graph, ey_index_scale(graph, axes.at[3 + axis], slide->stride), slide->before);
  ey_index_t base = ey_index_add(graph, start, ey_index_scale(graph, tap, slide->dilation));
  return ey_compute(graph, shifts->shape,
                    ey_add(graph, ey_each(graph, shifts), ey_index_as(graph, base, shifts->dtype)));
}

// What each tap sees, as [batch, channels, taps, outputs...].
static ey_node_t *deformed_columns(ey_graph_t *graph, ey_onnx_call_t *call, ey_node_t *x,
                                   ey_indices_t kernel) {
  ey_window_t window = ey_onnx_window(call, x->shape, kernel);
  ey_index_t groups = ey_int(graph, ey_onnx_count(call, "offset_group", 1));
  ey_indices_t per_group = EY_INDICES(x->shape.at[0], groups, ey_product(graph, kernel));
  for (int i = 0; i < window.count; i++)
    ey_append(graph, &per_group, ey_window_count(graph, &window.at[i], x->shape.at[2 + i]));
  ey_node_t *offsets =
      ey_reshape(graph, ey_widened(graph, ey_onnx_input(call, 2)),
                 ey_indices_insert(graph, per_group, 3, ey_int(graph, window.count)));
  ey_indices_t shape = ey_indices_with(per_group, 1, x->shape.at[1]), axes = ey_axes(graph, shape);
  ey_index_t group_size = ey_exact_quotient(graph, x->shape.at[1], groups,
                                            "the channels do not divide into the offset groups");
  ey_indices_t at = ey_indices_with(axes, 1, ey_index_div(graph, axes.at[1], group_size));
  ey_probe_t probes[MOST_SAMPLED_AXES];
  for (int i = 0; i < window.count; i++) {
    ey_node_t *coordinates = deformed_coordinates(
        graph, ey_take(graph, offsets, 3, ey_int(graph, i)), &window, kernel, i);
    ey_interpolation_t linear = {EY_KERNEL_LINEAR, EY_OUTSIDE_ZERO};
    probes[i] =
        (ey_probe_t){2 + i, ey_make_taps(graph, coordinates, x->shape.at[2 + i], &linear), at};
  }
  ey_expr_t sample = ey_interpolate(graph, EY_OP_add, x, ey_indices_pick(axes, ~ey_axis_bit(2)),
                                    probes, window.count);
  if (!ey_onnx_optional(call, 4)) return ey_compute(graph, shape, sample);
  ey_node_t *mask = ey_reshape(graph, ey_widened(graph, ey_onnx_input(call, 4)), per_group);
  return ey_compute(graph, shape, ey_mul(graph, sample, ey_load(graph, mask, at)));
}

// Once the columns are gathered, what is left is a convolution with a kernel of size 1.
static ey_node_t *import_deform_conv(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_ranked_input(call, 0, 3, 2 + MOST_SAMPLED_AXES);
  int rank = ey_rank_of(x);
  ey_node_t *weights = ey_onnx_ranked_input(call, 1, rank, rank), *bias = ey_onnx_optional(call, 3);
  ey_node_t *columns = deformed_columns(graph, call, x, ey_indices_part(weights->shape, 2, rank));
  weights = ey_unsqueeze(graph, ey_merge_axes(graph, weights, 1, rank), ey_axis_range(2, rank));
  ey_window_t pointwise = ey_window_of(graph, ey_indices_repeat(graph, 1, rank - 2));
  ey_node_t *y = ey_convolve(graph, ey_merge_axes(graph, columns, 1, 3), weights, &pointwise,
                             ey_onnx_count(call, "group", 1));
  y = ey_add_channel_bias(graph, y, bias);
  return ey_convert(graph, y, x->dtype);
}

const ey_onnx_operator_t ey_onnx_sampling_operators[] = {
    {"AffineGrid", import_affine_grid},
    {"DeformConv", import_deform_conv},
    {"GridSample", import_grid_sample},
    {"MaxRoiPool", import_max_roi_pool},
    {"RoiAlign", import_roi_align},
    {"com.microsoft.GridSample", import_grid_sample},
    {0},
};
