// Pooling regions of interest in images of [images, channels, rows, columns].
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
