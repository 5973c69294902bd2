#include "compiler/ops/regions.h"

#include "compiler/ops/indexing.h"

enum { LEAST_CHANNELS_LAST = 8 };

ey_node_t *ey_stored_by_pixel(ey_graph_t *graph, ey_node_t *x) {
  if (ey_estimate(x->shape.at[1]) < LEAST_CHANNELS_LAST || x->is_constant) return x;
  int last = ey_rank_of(x) - 1;
  return ey_move_axis(graph, ey_barrier(graph, ey_move_axis(graph, x, 1, last)), last, 1);
}

// One axis of all the regions: where they are sampled, as [regions, bins, samples].
typedef struct {
  ey_taps_t taps;
  ey_node_t *is_near;  // a sample further than 1 from the image counts as zero
  ey_node_t *counts;   // [regions]: how many of the samples each bin really has
  ey_index_t most;
} region_axis_t;

ey_node_t *ey_region_corners(ey_graph_t *graph, ey_regions_t regions, int column) {
  ey_node_t *corners = ey_take(graph, regions.corners, 1, ey_int(graph, column));
  return ey_scaled(graph, ey_widened(graph, corners), regions.scale);
}

static region_axis_t sample_regions(ey_graph_t *graph, ey_regions_t regions, int column,
                                    ey_index_t size, ey_index_t bins) {
  ey_node_t *starts = ey_region_corners(graph, regions, column);
  ey_expr_t extent = ey_sub(graph, ey_each(graph, ey_region_corners(graph, regions, column + 2)),
                            ey_each(graph, starts));
  if (!regions.is_centred) extent = ey_max(graph, extent, ey_number(graph, extent, 1));
  ey_node_t *widths = ey_compute(graph, starts->shape,
                                 ey_div(graph, extent, ey_index_as(graph, bins, extent->dtype)));
  ey_expr_t ratio = ey_number(graph, extent, (double)regions.samples);
  region_axis_t axis = {.counts = ey_constant_as_double(ratio) > 0
                                      ? ey_compute(graph, starts->shape, ratio)
                                      : ey_apply_unary(graph, EY_OP_ceil, widths)};
  if (ey_constant_as_double(ratio) <= 0)
    ratio = ey_only_element(graph, ey_reduce_along(graph, EY_OP_max, axis.counts, ey_axis_bit(0)));
  axis.most = ey_size_from(graph, ey_max(graph, ratio, ey_number(graph, ratio, 1)), 1, INT32_MAX);

  ey_indices_t shape = EY_INDICES(starts->shape.at[0], bins, axis.most), at = ey_axes(graph, shape);
  ey_indices_t region = EY_INDICES(at.at[0]);
  ey_expr_t within = ey_div(graph, ey_plus(graph, ey_index_as(graph, at.at[2], extent->dtype), 0.5),
                            ey_load(graph, axis.counts, region));
  ey_expr_t offset = ey_add(graph, ey_index_as(graph, at.at[1], extent->dtype), within);
  ey_expr_t x =
      ey_add(graph, ey_plus(graph, ey_load(graph, starts, region), regions.is_centred ? -0.5 : 0),
             ey_mul(graph, offset, ey_load(graph, widths, region)));
  ey_expr_t length = ey_index_as(graph, size, x->dtype);
  axis.is_near =
      ey_compute(graph, shape,
                 ey_and(graph, ey_le(graph, ey_number(graph, x, -1), x), ey_le(graph, x, length)));
  x = ey_clamp(graph, x, ey_number(graph, x, 0), ey_plus(graph, length, -1));
  axis.taps = ey_make_taps(graph, ey_compute(graph, shape, x), size,
                           &(ey_interpolation_t){EY_KERNEL_LINEAR, EY_OUTSIDE_EDGE});
  return axis;
}

// Every bin takes as many samples as the largest needs, and ignores those beyond its own count.
ey_node_t *ey_align_regions(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_regions_t regions,
                            ey_indices_t bins) {
  ey_node_t *images = regions.images;
  ey_require_shape(graph, regions.corners, EY_INDICES(images->shape.at[0], ey_int(graph, 4)),
                   "the regions");
  ey_check_indices(graph, images, x->shape.at[0]);
  ey_indices_t shape = EY_INDICES(images->shape.at[0], x->shape.at[1], bins.at[0], bins.at[1]);
  ey_indices_t axes = ey_axes(graph, shape), region = EY_INDICES(axes.at[0]), samples = {0};
  ey_dtype_t working = ey_working_dtype(x->dtype);
  ey_expr_t is_near = ey_integer(graph, EY_BOOL, 1), is_used = is_near;
  ey_expr_t population = ey_float(graph, working, 1), zero = ey_float(graph, working, 0);
  ey_probe_t probes[2];
  for (int i = 0; i < 2; i++) {
    region_axis_t axis = sample_regions(graph, regions, 1 - i, x->shape.at[2 + i], shape.at[2 + i]);
    ey_append(graph, &samples, ey_axis(graph, axis.most));
    probes[i] =
        (ey_probe_t){2 + i, axis.taps, EY_INDICES(axes.at[0], axes.at[2 + i], samples.at[i])};
    ey_expr_t count = ey_load(graph, axis.counts, region);
    is_near = ey_and(graph, is_near, ey_load(graph, axis.is_near, probes[i].at));
    is_used =
        ey_and(graph, is_used, ey_lt(graph, ey_index_as(graph, samples.at[i], working), count));
    population = ey_mul(graph, population, ey_relu(graph, count));
  }
  axes.at[0] = ey_wrapped_position(graph, ey_load(graph, images, region), x->shape.at[0]);
  ey_expr_t sample = ey_interpolate(graph, op, ey_stored_by_pixel(graph, x), axes, probes, 2);
  sample = ey_select(graph, is_near, sample, zero);
  sample = ey_select(graph, is_used, sample, ey_identity(graph, op, working));
  ey_expr_t y = ey_each(graph, ey_compute(graph, shape, ey_reduce(graph, op, samples, sample)));
  if (op == EY_OP_add) y = ey_div(graph, y, population);
  y = ey_select(graph, ey_lt(graph, zero, population), y, zero);
  return ey_stored_by_pixel(graph, ey_compute(graph, shape, ey_cast(graph, y, x->dtype)));
}

// Folds a coordinate into the range from `low` to `low + span`.
static ey_expr_t reflect(ey_graph_t *graph, ey_expr_t at, double low, ey_expr_t span) {
  ey_expr_t period = ey_max(graph, ey_times(graph, span, 2), ey_number(graph, span, 1));
  ey_expr_t phase =
      ey_binary(graph, EY_OP_rem, ey_unary(graph, EY_OP_abs, ey_plus(graph, at, -low)), period);
  return ey_plus(graph, ey_min(graph, phase, ey_sub(graph, period, phase)), low);
}

static ey_taps_t grid_taps(ey_graph_t *graph, ey_node_t *points, ey_index_t size,
                           ey_grid_sampling_t how) {
  ey_outside_t outsides[] = {
      EY_OUTSIDE_ZERO, EY_OUTSIDE_EDGE,
      how.aligns_corners ? EY_OUTSIDE_MIRROR_CENTRES : EY_OUTSIDE_MIRROR_EDGES};
  ey_interpolation_t interpolation = {how.kernel, outsides[how.padding], -0.75};
  ey_expr_t span =
      ey_index_as(graph, ey_index_offset(graph, size, -how.aligns_corners), points->dtype);
  ey_expr_t at = ey_mul(graph, ey_plus(graph, ey_each(graph, points), 1), span);
  at = ey_times(graph, ey_plus(graph, at, how.aligns_corners - 1), 0.5);
  if (how.kernel == EY_KERNEL_NEAREST) {
    if (how.padding == EY_GRID_REFLECTION && how.reflects_first)
      at = reflect(graph, at, how.aligns_corners ? 0 : -0.5, span);
    at = ey_unary(graph, EY_OP_round_even, at);
  }
  return ey_make_taps(graph, ey_compute(graph, points->shape, at), size, &interpolation);
}

ey_node_t *ey_sample_grid(ey_graph_t *graph, ey_node_t *x, ey_node_t *grid,
                          ey_grid_sampling_t how) {
  ey_probe_t probes[4];
  int rank = ey_rank_of(x), count = rank - 2;
  ey_require_rank(graph, x, 3, 2 + EY_COUNT_OF(probes), "the input");
  ey_require_rank(graph, grid, rank, rank, "the grid");
  ey_require_equal(graph, grid->shape.at[0], x->shape.at[0], "the batch sizes differ");
  ey_require_equal(graph, grid->shape.at[rank - 1], ey_int(graph, count),
                   "the grid needs one coordinate for each spatial axis");
  ey_indices_t shape =
      ey_indices_insert(graph, ey_indices_part(grid->shape, 0, rank - 1), 1, x->shape.at[1]);
  ey_indices_t axes = ey_axes(graph, shape);
  for (int i = 0; i < count; i++) {
    ey_node_t *points =
        ey_take(graph, ey_widened(graph, grid), rank - 1, ey_int(graph, count - 1 - i));
    probes[i] = (ey_probe_t){2 + i, grid_taps(graph, points, x->shape.at[2 + i], how),
                             ey_indices_pick(axes, ~ey_axis_bit(1))};
  }
  ey_expr_t sample =
      ey_interpolate(graph, EY_OP_add, ey_stored_by_pixel(graph, x), axes, probes, count);
  return ey_stored_by_pixel(graph, ey_compute(graph, shape, ey_cast(graph, sample, x->dtype)));
}
