// Tensors that grow a row at a time: a loop's scan outputs, and sequences of unknown length.
//
// The rows lie at the start of a buffer that is doubled when it is full, so an append takes
// constant time on average. A sequence goes through a loop or a branch as two tensors: that buffer,
// and an empty tensor whose last size is the length.
#pragma once

#include "compiler/import/onnx/importer.h"

// Writes `rows` from the i64 `position` on. They must fit in the buffer.
ey_node_t *ey_onnx_write_rows(ey_graph_t *graph, ey_node_t *buffer, ey_node_t *rows,
                              ey_expr_t position);
// The buffer, or a larger copy if they would not. `position` is at most its capacity. An empty one
// takes the other sizes of `rows`, and any other must have them, or the call fails with `mismatch`.
ey_node_t *ey_onnx_make_room(ey_graph_t *graph, ey_node_t *buffer, ey_node_t *rows,
                             ey_expr_t position, const char *mismatch);

// An empty buffer for rows like those of `buffer`, valid in any region. NULL gives NULL.
ey_node_t *ey_onnx_no_rows_like(ey_graph_t *graph, const ey_node_t *buffer);

// The sequence of the first `length` rows of `buffer`.
ey_onnx_value_t *ey_onnx_stack_in(ey_graph_t *graph, ey_node_t *buffer, ey_index_t length);
// A tensor as it is, or a sequence's items stacked; NULL for an empty list or optional.
ey_node_t *ey_onnx_as_tensor(ey_graph_t *graph, const ey_onnx_value_t *value);

// How a value goes through a loop or a branch.
typedef struct {
  ey_node_t *contents;  // as from ey_onnx_as_tensor, but with any spare rows
  ey_node_t *length;    // NULL unless it is a sequence
} ey_onnx_parts_t;

ey_onnx_parts_t ey_onnx_parts_of(ey_graph_t *graph, const ey_onnx_value_t *value);
ey_onnx_value_t *ey_onnx_from_parts(ey_graph_t *graph, ey_onnx_parts_t parts);

// A loop may collect items of unequal sizes only to join them, as PyTorch's repeat_interleave does.
// A stack can hold those as slices along that axis. This finds the loop's SequenceInsert nodes for
// which nothing could tell, and has the importer's `joins` map each to an ey_onnx_join_t.
void ey_onnx_find_joins(ey_onnx_call_t *loop, const ey_onnx_graph_t *body);

typedef struct {
  int64_t axis;
  int loop_depth;  // around the loop
} ey_onnx_join_t;
