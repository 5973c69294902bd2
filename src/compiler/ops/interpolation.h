// Reading a tensor between its elements, as resizing and sampling do.
//
// Element i lies at coordinate i. The work for each axis is done once, into tables of positions and
// weights, which fold to constants where the coordinates do.
#pragma once

#include "compiler/ops/reductions.h"

// For the nearest element, the coordinates must already be whole.
typedef enum { EY_KERNEL_NEAREST, EY_KERNEL_LINEAR, EY_KERNEL_CUBIC } ey_kernel_shape_t;

typedef enum {
  EY_OUTSIDE_ZERO,
  EY_OUTSIDE_EDGE,
  EY_OUTSIDE_EXCLUDED,        // the weights inside are scaled up to make 1
  EY_OUTSIDE_MIRROR_EDGES,    // about -0.5 and size - 0.5
  EY_OUTSIDE_MIRROR_CENTRES,  // about 0 and size - 1
} ey_outside_t;

typedef struct {
  ey_kernel_shape_t kernel;
  ey_outside_t outside;
  double cubic_slope;  // at a distance of 1; usually -0.75
  // To filter before shrinking by this factor, at most 1, the kernel widens. It uses no axis, and
  // may be NULL.
  ey_expr_t shrinkage;
} ey_interpolation_t;

// Both tables have an axis of taps and then the coordinates' shape.
typedef struct {
  ey_node_t *positions;
  ey_node_t *weights;  // NULL for the nearest element
  bool may_fall_outside;
} ey_taps_t;

ey_taps_t ey_make_taps(ey_graph_t *graph, ey_node_t *coordinates, ey_index_t size,
                       const ey_interpolation_t *interpolation);

// Along `axis`, read at the coordinate that has position `at` in the tensor given to ey_make_taps.
typedef struct {
  int axis;
  ey_taps_t taps;
  ey_indices_t at;
} ey_probe_t;

// The weighted elements of `x` combined by `op`, which is normally add. `position` gives the axes
// that no probe does. With weights, the result has their type.
ey_expr_t ey_interpolate(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_indices_t position,
                         const ey_probe_t *probes, int count);
// Replaces one axis by its values at a vector of coordinates.
ey_node_t *ey_resample_axis(ey_graph_t *graph, ey_node_t *x, int axis, ey_node_t *coordinates,
                            const ey_interpolation_t *interpolation);
