// Reading images of [images, channels, rows, columns] at places that come from data: regions of
// interest, and grids of points.
#pragma once

#include "compiler/ops/interpolation.h"

typedef struct {
  ey_node_t *corners;  // [regions, 4]: left, top, right and bottom, before they are scaled
  ey_node_t *images;   // integers of [regions]
  double scale;
  int64_t samples;  // along each side of a bin; if not positive, about one to a pixel
  bool is_centred;  // pixel i lies at i + 0.5, and a region may be smaller than a pixel
} ey_regions_t;

// One column of the corners, scaled.
ey_node_t *ey_region_corners(ey_graph_t *graph, ey_regions_t regions, int column);
// The mean, for add, or the max of interpolated samples in each bin: [regions, channels, bins...].
ey_node_t *ey_align_regions(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_regions_t regions,
                            ey_indices_t bins);
// The same tensor, but stored with its channels last if it has many. Then a tap is a run of memory
// and not a gather, and its position and weight serve the whole run.
ey_node_t *ey_stored_by_pixel(ey_graph_t *graph, ey_node_t *x);

typedef struct {
  ey_kernel_shape_t kernel;
  enum { EY_GRID_ZEROS, EY_GRID_BORDER, EY_GRID_REFLECTION } padding;
  bool aligns_corners;  // -1 and 1 are the centres of the outer pixels, and not their edges
  bool reflects_first;  // before rounding to the nearest pixel, which decides ties
} ey_grid_sampling_t;

// `grid` is [images, places..., coordinates], with the coordinate of the last axis of `x` first.
// The result is [images, channels, places...]. An image has up to four dimensions.
ey_node_t *ey_sample_grid(ey_graph_t *graph, ey_node_t *x, ey_node_t *grid, ey_grid_sampling_t how);
