#include "compiler/ops/interpolation.h"

enum { MOST_UNROLLED_TAPS = 4, FEW_CHANNELS = 4 };

static ey_expr_t kernel_weight(ey_graph_t *graph, const ey_interpolation_t *interpolation,
                               ey_expr_t offset) {
  ey_expr_t x = ey_unary(graph, EY_OP_abs, offset);
  if (interpolation->kernel == EY_KERNEL_LINEAR) return ey_relu(graph, ey_one_minus(graph, x));
  // Keys' cubic, in factors so that it is exactly 0 at the other elements.
  double slope = interpolation->cubic_slope;
  ey_expr_t past_one = ey_plus(graph, x, -1);
  ey_expr_t near = ey_mul(graph, x, ey_plus(graph, ey_times(graph, x, slope + 2), -1));
  ey_expr_t to_two = ey_relu(graph, ey_sub(graph, ey_number(graph, x, 2), x));
  ey_expr_t far = ey_times(graph, ey_mul(graph, to_two, to_two), slope);
  return ey_mul(graph, past_one,
                ey_select(graph, ey_is_negative(graph, past_one), ey_plus(graph, near, -1), far));
}

// How many taps lie on each side of a coordinate.
static ey_index_t kernel_reach(ey_graph_t *graph, const ey_interpolation_t *interpolation) {
  int radius = interpolation->kernel == EY_KERNEL_CUBIC ? 2 : 1;
  ey_expr_t shrinkage = interpolation->shrinkage;
  if (!shrinkage) return ey_int(graph, radius);
  ey_expr_t widened = ey_div(graph, ey_number(graph, shrinkage, radius), shrinkage);
  return ey_size_from(graph, ey_unary(graph, EY_OP_ceil, widened), 1, INT32_MAX);
}

static ey_expr_t mirror(ey_graph_t *graph, ey_expr_t position, ey_expr_t size, bool repeats_edge) {
  ey_expr_t period = ey_plus(graph, ey_times(graph, size, 2), repeats_edge ? 0 : -2);
  period = ey_max(graph, period, ey_number(graph, size, 1));
  ey_expr_t phase = ey_floor_remainder(graph, position, period);
  return ey_min(graph, phase, ey_plus(graph, ey_sub(graph, period, phase), -repeats_edge));
}

static ey_node_t *tap_weights(ey_graph_t *graph, ey_indices_t shape, ey_expr_t offset,
                              ey_expr_t is_inside, const ey_interpolation_t *interpolation) {
  if (interpolation->shrinkage)
    offset = ey_mul(graph, offset, ey_cast(graph, interpolation->shrinkage, offset->dtype));
  ey_expr_t weight = kernel_weight(graph, interpolation, offset);
  bool excludes = interpolation->outside == EY_OUTSIDE_EXCLUDED;
  if (excludes) weight = ey_select(graph, is_inside, weight, ey_number(graph, weight, 0));
  ey_node_t *weights = ey_compute(graph, shape, weight);
  if (!excludes && !interpolation->shrinkage) return weights;
  ey_node_t *totals = ey_reduce_along(graph, EY_OP_add, weights, ey_axis_bit(0));
  return ey_apply_onto(graph, EY_OP_div, weights, totals);
}

ey_taps_t ey_make_taps(ey_graph_t *graph, ey_node_t *coordinates, ey_index_t size,
                       const ey_interpolation_t *interpolation) {
  bool is_nearest = interpolation->kernel == EY_KERNEL_NEAREST;
  ey_index_t reach = kernel_reach(graph, interpolation);
  ey_index_t count = is_nearest ? ey_int(graph, 1) : ey_index_scale(graph, reach, 2);
  ey_indices_t shape = ey_indices_insert(graph, coordinates->shape, 0, count);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_index_t shift = ey_index_sub(graph, axes.at[0], ey_index_offset(graph, reach, -1));
  ey_expr_t coordinate = ey_load(graph, coordinates, ey_indices_part(axes, 1, axes.count));
  // Taps are counted in integers, since far from the origin a float cannot tell neighbours apart.
  coordinate = ey_clamp_between(graph, coordinate, -2.0 * EY_MAX_SIZE, 2.0 * EY_MAX_SIZE);
  ey_expr_t whole = ey_unary(graph, EY_OP_floor, coordinate), length = ey_from_index(graph, size);
  ey_expr_t position = ey_add(graph, ey_cast(graph, whole, EY_I64), ey_from_index(graph, shift));
  ey_expr_t offset =
      ey_sub(graph, ey_index_as(graph, shift, whole->dtype), ey_sub(graph, coordinate, whole));
  ey_expr_t is_inside =
      ey_and(graph, ey_not(graph, ey_is_negative(graph, position)), ey_lt(graph, position, length));

  ey_outside_t outside = interpolation->outside;
  ey_taps_t taps = {.may_fall_outside = outside == EY_OUTSIDE_ZERO};
  if (!taps.may_fall_outside)
    ey_require_at_most(graph, ey_index_min(graph, ey_product(graph, shape), ey_int(graph, 1)), size,
                       "an empty axis cannot be interpolated");
  if (outside >= EY_OUTSIDE_MIRROR_EDGES)
    position = mirror(graph, position, length, outside == EY_OUTSIDE_MIRROR_EDGES);
  position = ey_clamp(graph, position, ey_number(graph, length, -1), length);
  taps.positions = ey_compute(graph, shape, ey_cast(graph, position, ey_position_dtype(size)));
  if (!is_nearest) taps.weights = tap_weights(graph, shape, offset, is_inside, interpolation);
  return taps;
}

typedef struct {
  ey_graph_t *graph;
  ey_op_t op;
  ey_node_t *x;
} reader_t;

static ey_expr_t read_probes(const reader_t *reader, ey_indices_t position, ey_expr_t guard,
                             const ey_probe_t *probes, int count);

static ey_expr_t read_tap(const reader_t *reader, ey_indices_t position, ey_expr_t guard,
                          const ey_probe_t *probes, int count, ey_index_t tap) {
  ey_graph_t *graph = reader->graph;
  const ey_taps_t *taps = &probes->taps;
  ey_indices_t at = ey_indices_insert(graph, probes->at, 0, tap);
  ey_index_t size = reader->x->shape.at[probes->axis];
  int margin = taps->may_fall_outside;
  position.at[probes->axis] =
      ey_index_value(graph, ey_load(graph, taps->positions, at), ey_int(graph, -margin),
                     ey_index_offset(graph, size, margin - 1));
  if (margin) guard = ey_and(graph, guard, ey_within(graph, position.at[probes->axis], size));
  ey_expr_t value = read_probes(reader, position, guard, probes + 1, count - 1);
  if (!taps->weights) return value;
  // A tap of no weight adds nothing, even if it falls on an infinity or a NaN.
  ey_expr_t weight = ey_load(graph, taps->weights, at), zero = ey_number(graph, weight, 0);
  value = ey_select(graph, ey_eq(graph, weight, zero), zero, ey_cast(graph, value, weight->dtype));
  return ey_mul(graph, value, weight);
}

static ey_expr_t read_probes(const reader_t *reader, ey_indices_t position, ey_expr_t guard,
                             const ey_probe_t *probes, int count) {
  ey_graph_t *graph = reader->graph;
  if (!count) return ey_load_if(graph, reader->x, position, guard);
  ey_index_t tap_count = probes->taps.positions->shape.at[0];
  if (!ey_is_static(tap_count) || tap_count->constant > MOST_UNROLLED_TAPS) {
    ey_index_t tap = ey_axis(graph, tap_count);
    return ey_reduce(graph, reader->op, EY_INDICES(tap),
                     read_tap(reader, position, guard, probes, count, tap));
  }
  ey_expr_t total = read_tap(reader, position, guard, probes, count, ey_int(graph, 0));
  for (int tap = 1; tap < tap_count->constant; tap++)
    total = ey_binary(graph, reader->op, total,
                      read_tap(reader, position, guard, probes, count, ey_int(graph, tap)));
  return total;
}

ey_expr_t ey_interpolate(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_indices_t position,
                         const ey_probe_t *probes, int count) {
  return read_probes(&(reader_t){graph, op, x}, position, ey_integer(graph, EY_BOOL, 1), probes,
                     count);
}

static ey_node_t *resample(ey_graph_t *graph, ey_node_t *x, int axis, ey_taps_t taps) {
  ey_indices_t shape = ey_indices_with(x->shape, axis, taps.positions->shape.at[1]);
  ey_indices_t axes = ey_axes(graph, shape);
  ey_probe_t probe = {axis, taps, EY_INDICES(axes.at[axis])};
  return ey_compute(graph, shape, ey_interpolate(graph, EY_OP_add, x, axes, &probe, 1));
}

// The taps of an axis that is merged with the channels after it.
static ey_taps_t interleaved_taps(ey_graph_t *graph, ey_node_t *coordinates, ey_index_t size,
                                  ey_index_t channels, const ey_interpolation_t *interpolation) {
  ey_taps_t taps =
      ey_make_taps(graph, ey_repeat_each(graph, coordinates, 0, channels), size, interpolation);
  ey_indices_t shape = taps.positions->shape;
  ey_expr_t position = ey_each(graph, taps.positions);
  if (!taps.may_fall_outside)
    position = ey_index_as(graph, ey_position_within(graph, position, size), position->dtype);
  ey_expr_t first = ey_times(graph, position, (double)channels->constant);
  ey_index_t channel = ey_index_mod(graph, ey_axes(graph, shape).at[1], channels);
  taps.positions =
      ey_compute(graph, shape, ey_add(graph, first, ey_index_as(graph, channel, first->dtype)));
  return taps;
}

// A picture's few channels would leave most of a vector empty, so they join the axis before them.
ey_node_t *ey_resample_axis(ey_graph_t *graph, ey_node_t *x, int axis, ey_node_t *coordinates,
                            const ey_interpolation_t *interpolation) {
  ey_index_t size = x->shape.at[axis], channels = x->shape.at[ey_rank_of(x) - 1];
  if (axis + 2 != ey_rank_of(x) || !ey_is_static(channels) || channels->constant < 2 ||
      channels->constant > FEW_CHANNELS ||
      ey_position_dtype(ey_index_scale(graph, ey_index_offset(graph, size, 1), FEW_CHANNELS)) !=
          ey_position_dtype(size))
    return resample(graph, x, axis, ey_make_taps(graph, coordinates, size, interpolation));
  ey_taps_t taps = interleaved_taps(graph, coordinates, size, channels, interpolation);
  ey_node_t *merged = ey_merge_axes(graph, x, axis, axis + 2);
  return ey_reshape(graph, resample(graph, merged, axis, taps),
                    ey_indices_with(x->shape, axis, coordinates->shape.at[0]));
}
