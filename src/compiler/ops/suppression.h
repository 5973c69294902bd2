// Non-maximum suppression.
#pragma once

#include "compiler/ops/indexing.h"

typedef struct {
  ey_node_t *boxes;   // [images, boxes, 4]
  ey_node_t *scores;  // [images, classes, boxes]
  enum { EY_BOX_ANY_CORNERS, EY_BOX_CENTRE_AND_SIZE, EY_BOX_LOW_AND_HIGH } form;
  ey_expr_t most_boxes;    // an i64, for each class of each image
  ey_expr_t most_overlap;  // as the intersection over the union
  ey_expr_t least_score;   // which a box must exceed; may be NULL
} ey_suppression_t;

#define EY_BOX_MEASURES 5

// Two low bounds, two high ones, and the area.
typedef struct {
  ey_expr_t at[EY_BOX_MEASURES];
} ey_box_t;

// Whether the intersection over the union exceeds `most_overlap`. With `spares_zero` the answer
// is the same, but 0 is never divided, which takes a GPU several times as long.
ey_expr_t ey_boxes_overlap(ey_graph_t *graph, ey_expr_t most_overlap, const ey_box_t *x,
                           const ey_box_t *y, bool spares_zero);
// The image, the class and the number of each box that is kept, as [kept, 3], the best first.
ey_node_t *ey_suppress_overlaps(ey_graph_t *graph, const ey_suppression_t *task);
