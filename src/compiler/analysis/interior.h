// Where along an axis the borders of padding and windows play no part.
#pragma once

#include "compiler/graph/rewrite.h"

// Indices that are assumed to be at least 0.
typedef EY_LIST(ey_index_t) ey_margins_t;

// An index that moves evenly along `axis`, and equals a clamped, mirrored or wrapped one wherever
// the margins that it adds hold; or NULL.
ey_index_t ey_interior_index(ey_graph_t *graph, ey_index_t index, ey_index_t axis,
                             ey_margins_t *margins);

// At the columns from `start` up to `end`, a store equals a simpler one, if `holds` is true there.
typedef struct {
  ey_index_t start, end;  // the first may be the greater
  ey_expr_t holds;
  ey_expr_t store;
  int64_t sampled_start, sampled_end, sampled_columns;  // in a wide image
} ey_span_t;

// `axes` are those of the flat store, and end with its column. This gives the span in which the
// guards of loads hold, and their positions move as they do at the column `sample` of a wide image.
// It is false if that span is all of the columns, or sure to be empty.
bool ey_find_span(ey_graph_t *graph, ey_expr_t store, ey_indices_t axes, ey_index_t sample,
                  ey_span_t *span);
