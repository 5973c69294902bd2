// Resizing, and sampling at the points of a grid.
#include "compiler/import/torch/operators/operators.h"
#include "compiler/ops/regions.h"

// A row's variant is a kernel's shape, with these.
enum { KERNEL = 3, CENTRED = 4, ANTIALIASED = 8 };

// The factor that the call gives for one of `count` axes, or 0.
static double given_factor(ey_aten_call_t *call, int axis, int count) {
  static const char *const names[] = {"scales_d", "scales_h", "scales_w"};
  ey_aten_values_t factors = ey_aten_list(call, "scale_factors");
  if (!factors.count) {
    const char *name = count == 1 ? "scales" : names[3 - count + axis];
    return ey_aten_has(call, name) ? ey_aten_float(call, name) : 0;
  }
  ey_require_count(call->graph, factors.count, count, "scale factors");
  return ey_aten_float_of(call->graph, factors.items[axis], "scale_factors");
}

static ey_index_t resized_length(ey_aten_call_t *call, ey_index_t size, int axis, int count) {
  ey_graph_t *graph = call->graph;
  if (ey_aten_has(call, "output_size"))
    return ey_aten_per_axis(call, "output_size", count).at[axis];
  double factor = given_factor(call, axis, count);
  if (factor >= 1 && factor <= INT32_MAX && factor == floor(factor))
    return ey_index_scale(graph, size, (int64_t)factor);
  ey_index_t declared = ey_aten_declared_size(call, 2 + axis);
  return ey_aten_extent(
      graph, declared
                 ? declared
                 : ey_size_from(graph, ey_times(graph, ey_index_as(graph, size, EY_F64), factor), 0,
                                EY_MAX_SIZE));
}

// How far apart the results lie, in elements of the input.
static ey_expr_t spacing(ey_aten_call_t *call, ey_index_t size, ey_index_t length, double factor,
                         ey_dtype_t dtype) {
  ey_graph_t *graph = call->graph;
  if (ey_aten_flag(call, "align_corners")) {
    size = ey_index_mul(graph, ey_index_offset(graph, size, -1),
                        ey_index_min(graph, ey_index_offset(graph, length, -1), ey_int(graph, 1)));
    length = ey_index_max(graph, ey_index_offset(graph, length, -1), ey_int(graph, 1));
  } else if (factor > 0) {
    return ey_float(graph, dtype, 1 / factor);
  }
  return ey_div(graph, ey_index_as(graph, size, dtype), ey_index_as(graph, length, dtype));
}

static ey_node_t *resize_axis(ey_aten_call_t *call, ey_node_t *x, int axis) {
  ey_graph_t *graph = call->graph;
  int count = ey_rank_of(x) - 2;
  ey_interpolation_t interpolation = {call->variant & KERNEL, EY_OUTSIDE_EDGE, -0.75};
  bool is_nearest = interpolation.kernel == EY_KERNEL_NEAREST,
       is_antialiased = call->variant & ANTIALIASED;
  ey_index_t size = x->shape.at[axis], length = resized_length(call, size, axis - 2, count);
  double factor = given_factor(call, axis - 2, count);
  ey_index_t repeats = ey_index_div(graph, length, ey_index_max(graph, size, ey_int(graph, 1)));
  if (size == length && (interpolation.kernel != EY_KERNEL_CUBIC || factor == 0)) return x;
  if (is_nearest && ey_is_static(repeats) && ey_index_mul(graph, repeats, size) == length &&
      (factor == 0 || factor == (double)repeats->constant))
    return ey_repeat_each(graph, x, axis, repeats);
  ey_dtype_t dtype = x->dtype == EY_F64 && !is_nearest ? EY_F64 : EY_F32;
  ey_expr_t step = spacing(call, size, length, factor, dtype);
  bool is_centred =
      is_nearest ? call->variant & CENTRED : is_antialiased || !ey_aten_flag(call, "align_corners");
  ey_expr_t at = ey_index_as(graph, ey_axes(graph, EY_INDICES(length)).at[0], dtype);
  at = ey_mul(graph, ey_plus(graph, at, is_centred ? 0.5 : 0), step);
  at = is_nearest ? ey_unary(graph, EY_OP_floor, at) : ey_plus(graph, at, is_centred ? -0.5 : 0);
  if (is_antialiased)
    interpolation =
        (ey_interpolation_t){interpolation.kernel, EY_OUTSIDE_EXCLUDED, -0.5,
                             ey_reciprocal(graph, ey_max(graph, step, ey_number(graph, step, 1)))};
  return ey_resample_axis(graph, x, axis, ey_compute(graph, EY_INDICES(length), at),
                          &interpolation);
}

static ey_node_t *import_resize(ey_graph_t *graph, ey_aten_call_t *call) {
  ey_node_t *x = ey_aten_self(call);
  ey_require_rank(graph, x, 3, 5, "the input");
  if ((call->variant & KERNEL) != EY_KERNEL_NEAREST && !ey_dtype_is_float(x->dtype))
    ey_fail(graph, EY_UNIMPLEMENTED, "only floats can be interpolated");
  for (int axis = ey_rank_of(x) - 1; axis >= 2; axis--) x = resize_axis(call, x, axis);
  return x;
}

static ey_node_t *import_grid_sample(ey_graph_t *graph, ey_aten_call_t *call) {
  static const ey_kernel_shape_t kernels[] = {EY_KERNEL_LINEAR, EY_KERNEL_NEAREST, EY_KERNEL_CUBIC};
  int64_t mode = ey_aten_int(call, "interpolation_mode"),
          padding = ey_aten_int(call, "padding_mode");
  if (mode < 0 || mode > 2 || padding < EY_GRID_ZEROS || padding > EY_GRID_REFLECTION)
    ey_fail(graph, EY_INVALID_ARGUMENT, "there is no such mode");
  ey_grid_sampling_t how = {kernels[mode], padding, ey_aten_flag(call, "align_corners"), true};
  return ey_sample_grid(graph, ey_aten_self(call), ey_aten_tensor(call, "grid"), how);
}

#define NEAREST(name, variant)                                                                    \
  {name "1d.vec " name "2d.vec " name "3d.vec", "input output_size scale_factors", import_resize, \
   0, variant},                                                                                   \
      {name "1d", "self output_size scales", import_resize, 0, variant},                          \
      {name "2d", "self output_size scales_h scales_w", import_resize, 0, variant}, {             \
    name "3d", "self output_size scales_d scales_h scales_w", import_resize, 0, variant           \
  }
#define SMOOTH(name, scales, variant)                                                          \
  {name ".vec", "input output_size align_corners scale_factors", import_resize, 0, variant}, { \
    name, "self output_size align_corners " scales, import_resize, 0, variant                  \
  }

const ey_aten_row_t ey_aten_sampling_rows[] = {
    NEAREST("upsample_nearest", EY_KERNEL_NEAREST),
    NEAREST("_upsample_nearest_exact", EY_KERNEL_NEAREST | CENTRED),
    SMOOTH("upsample_linear1d", "scales", EY_KERNEL_LINEAR),
    SMOOTH("upsample_bilinear2d", "scales_h scales_w", EY_KERNEL_LINEAR),
    SMOOTH("upsample_trilinear3d", "scales_d scales_h scales_w", EY_KERNEL_LINEAR),
    SMOOTH("upsample_bicubic2d", "scales_h scales_w", EY_KERNEL_CUBIC),
    SMOOTH("_upsample_bilinear2d_aa", "scales_h scales_w", EY_KERNEL_LINEAR | ANTIALIASED),
    SMOOTH("_upsample_bicubic2d_aa", "scales_h scales_w", EY_KERNEL_CUBIC | ANTIALIASED),
    {"grid_sampler grid_sampler_2d grid_sampler_3d",
     "input grid interpolation_mode padding_mode align_corners", import_grid_sample},
    {0},
};
