// Resizing images.
#include "compiler/import/tflite/operators/operators.h"
#include "compiler/ops/interpolation.h"

// Integer coordinates have this many bits after the point.
enum { POINT = 10 };

typedef struct {
  ey_node_t *x;
  ey_indices_t shape;  // of the result
  bool aligns_corners, has_half_pixels;
} resize_t;

static resize_t read_resize(ey_tflite_call_t *call, int first_field) {
  ey_node_t *x = ey_tflite_ranked_input(call, 0, 4, 4);
  ey_indices_t sizes = ey_tflite_sizes(call, 1, 1);
  ey_require_count(call->graph, sizes.count, 2, "sizes");
  return (resize_t){x, EY_INDICES(x->shape.at[0], sizes.at[0], sizes.at[1], x->shape.at[3]),
                    ey_tflite_byte(call, first_field), ey_tflite_byte(call, first_field + 1)};
}

// A size of the input or of the result, less 1 where corners are aligned.
static ey_expr_t span(ey_graph_t *graph, const resize_t *resize, int axis, bool is_input,
                      ey_dtype_t dtype) {
  ey_index_t size = (is_input ? resize->x->shape : resize->shape).at[axis];
  ey_index_t has_corners = ey_index_clamp(graph, ey_index_offset(graph, resize->shape.at[axis], -1),
                                          ey_int(graph, 0), ey_int(graph, resize->aligns_corners));
  return ey_index_as(graph, ey_index_sub(graph, size, has_corners), dtype);
}

// Where each result lies along an axis of the input, in the body of a vector.
static ey_expr_t coordinate(ey_graph_t *graph, const resize_t *resize, int axis) {
  ey_index_t position = ey_axes(graph, EY_INDICES(resize->shape.at[axis])).at[0];
  ey_expr_t scale = ey_div(graph, span(graph, resize, axis, true, EY_F32),
                           span(graph, resize, axis, false, EY_F32));
  ey_expr_t centre =
      ey_plus(graph, ey_index_as(graph, position, EY_F32), resize->has_half_pixels ? 0.5 : 0);
  return ey_mul(graph, centre, scale);
}

static ey_node_t *resample(ey_graph_t *graph, ey_node_t *x, const ey_expr_t coordinates[2],
                           ey_indices_t shape, ey_kernel_shape_t kernel) {
  ey_interpolation_t interpolation = {kernel, EY_OUTSIDE_EDGE};
  for (int axis = 2; axis >= 1; axis--)
    x = ey_resample_axis(graph, x, axis,
                         ey_compute(graph, EY_INDICES(shape.at[axis]), coordinates[axis - 1]),
                         &interpolation);
  return x;
}

static ey_node_t *import_nearest(ey_graph_t *graph, ey_tflite_call_t *call) {
  resize_t resize = read_resize(call, 0);
  ey_expr_t coordinates[2];
  for (int i = 0; i < 2; i++) {
    ey_expr_t at = coordinate(graph, &resize, 1 + i);
    coordinates[i] =
        resize.aligns_corners ? ey_round_away(graph, at) : ey_unary(graph, EY_OP_floor, at);
  }
  return resample(graph, resize.x, coordinates, resize.shape, EY_KERNEL_NEAREST);
}

// Interpolates along one axis in fixed point, which adds POINT bits to each element.
static ey_node_t *resample_integers(ey_graph_t *graph, const resize_t *resize, ey_node_t *x,
                                    int axis) {
  ey_expr_t steps = span(graph, resize, axis, false, EY_I32);
  ey_expr_t scale = ey_fixed_shift(graph, span(graph, resize, axis, true, EY_I32), POINT);
  scale = ey_div(graph, ey_add(graph, scale, ey_fixed_shift(graph, steps, -1)), steps);
  ey_indices_t length = EY_INDICES(resize->shape.at[axis]);
  ey_expr_t at = ey_mul(graph, ey_index_as(graph, ey_axes(graph, length).at[0], EY_I32), scale);
  if (resize->has_half_pixels)
    at = ey_add(graph, at, ey_plus(graph, ey_fixed_shift(graph, scale, -1), -(1 << (POINT - 1))));
  ey_indices_t shape = ey_indices_with(x->shape, axis, length.at[0]), axes = ey_axes(graph, shape);
  at = ey_load(graph, ey_compute(graph, length, ey_relu(graph, at)), EY_INDICES(axes.at[axis]));
  ey_expr_t ends[2];
  for (int i = 0; i < 2; i++) {
    ey_expr_t whole = ey_plus(graph, ey_fixed_shift(graph, at, -POINT), i);
    ey_index_t position = ey_position_within(graph, whole, x->shape.at[axis]);
    ends[i] = ey_load(graph, x, ey_indices_with(axes, axis, position));
  }
  ey_expr_t weight = ey_cast(graph, ey_and(graph, at, ey_fixed(graph, (1 << POINT) - 1)), x->dtype);
  return ey_compute(graph, shape,
                    ey_add(graph, ey_fixed_shift(graph, ends[0], POINT),
                           ey_mul(graph, ey_sub(graph, ends[1], ends[0]), weight)));
}

static ey_node_t *resize_signed(ey_graph_t *graph, const resize_t *resize) {
  ey_dtype_t dtype = resize->x->dtype;
  ey_node_t *x = ey_convert(graph, resize->x, dtype == EY_I8 ? EY_I32 : EY_I64);
  for (int axis = 2; axis >= 1; axis--) {
    ey_require_at_most(graph, ey_int(graph, 1), x->shape.at[axis],
                       "an empty image cannot be resized");
    x = resample_integers(graph, resize, x, axis);
  }
  ey_expr_t y = ey_each(graph, x);
  y = ey_sub(graph, ey_plus(graph, y, 1 << (2 * POINT - 1)),
             ey_cast(graph, ey_is_negative(graph, y), y->dtype));
  return ey_compute(graph, x->shape, ey_cast(graph, ey_fixed_shift(graph, y, -2 * POINT), dtype));
}

// The first two options are sizes that an input has replaced.
static ey_node_t *import_bilinear(ey_graph_t *graph, ey_tflite_call_t *call) {
  ey_tflite_ignore(call, 0);
  ey_tflite_ignore(call, 1);
  resize_t resize = read_resize(call, 2);
  ey_dtype_t dtype = resize.x->dtype;
  if (ey_dtype_is_signed(dtype)) return resize_signed(graph, &resize);
  ey_expr_t coordinates[2];
  for (int i = 0; i < 2; i++)
    coordinates[i] =
        ey_plus(graph, coordinate(graph, &resize, 1 + i), resize.has_half_pixels ? -0.5 : 0);
  ey_node_t *x = resample(graph, resize.x, coordinates, resize.shape, EY_KERNEL_LINEAR);
  ey_expr_t y = ey_plus(graph, ey_each(graph, x), ey_dtype_is_float(dtype) ? 0 : 0.5);
  return ey_compute(graph, x->shape, ey_cast(graph, y, dtype));
}

const ey_tflite_row_t ey_tflite_resize_rows[] = {
    {"RESIZE_BILINEAR", import_bilinear, EY_TFLITE_BILINEAR_OPTIONS},
    {"RESIZE_NEAREST_NEIGHBOR", import_nearest, EY_TFLITE_NEAREST_OPTIONS},
    {0},
};
