#include "compiler/import/onnx/stacks.h"

enum { FIRST_CAPACITY = 16 };

ey_node_t *ey_onnx_write_rows(ey_graph_t *graph, ey_node_t *buffer, ey_node_t *rows,
                              ey_expr_t position) {
  ey_indices_t start = ey_indices_repeat(graph, 0, ey_rank_of(rows));
  start.at[0] = ey_index_value(graph, position, ey_int(graph, 0),
                               ey_index_sub(graph, buffer->shape.at[0], rows->shape.at[0]));
  return ey_overwrite(graph, buffer, rows, start);
}

ey_node_t *ey_onnx_make_room(ey_graph_t *graph, ey_node_t *buffer, ey_node_t *rows,
                             ey_expr_t position, const char *mismatch) {
  ey_index_t capacity = buffer->shape.at[0];
  ey_index_t is_used = ey_index_min(graph, capacity, ey_int(graph, 1));
  for (int axis = 1; axis < ey_rank_of(rows); axis++)
    ey_require_equal(graph, ey_index_mul(graph, is_used, buffer->shape.at[axis]),
                     ey_index_mul(graph, is_used, rows->shape.at[axis]), mismatch);
  ey_region_t *growing = ey_region_begin(graph);
  ey_index_t spare = ey_index_offset(graph, rows->shape.at[0], FIRST_CAPACITY - 1);
  ey_node_t *grown = ey_pad_to(
      graph, buffer, 0, ey_index_add(graph, ey_index_scale(graph, capacity, 2), spare), NULL);
  for (int axis = 1; axis < ey_rank_of(rows); axis++)
    grown = ey_pad_to(graph, grown, axis, rows->shape.at[axis], NULL);
  ey_region_end(graph, &grown, 1);
  ey_region_t *staying = ey_region_begin(graph);
  ey_region_end(graph, &buffer, 1);
  // Even no rows give an empty buffer its other sizes.
  ey_index_t needed = ey_index_max(graph, rows->shape.at[0], ey_int(graph, 1));
  ey_index_t last_start = ey_index_sub(graph, capacity, needed);
  ey_node_t *is_full = ey_scalar(graph, ey_lt(graph, ey_from_index(graph, last_start), position));
  return ey_result(graph, ey_if(graph, is_full, growing, staying), 0);
}

ey_node_t *ey_onnx_no_rows_like(ey_graph_t *graph, const ey_node_t *buffer) {
  if (!buffer) return NULL;
  ey_indices_t shape = buffer->shape;
  for (int axis = 0; axis < shape.count; axis++)
    if (axis == 0 || !ey_is_static(shape.at[axis])) shape.at[axis] = ey_int(graph, 0);
  return ey_zeros(graph, buffer->dtype, shape);
}

ey_onnx_value_t *ey_onnx_stack_in(ey_graph_t *graph, ey_node_t *buffer, ey_index_t length) {
  ey_onnx_value_t *stack =
      ey_onnx_value_of(graph, ey_slice(graph, buffer, 0, ey_int(graph, 0), length));
  stack->kind = EY_ONNX_STACK;
  stack->buffer = buffer;
  return stack;
}

ey_node_t *ey_onnx_as_tensor(ey_graph_t *graph, const ey_onnx_value_t *value) {
  if (value->kind != EY_ONNX_LIST) return value->tensor;
  return value->items.count ? ey_stack(graph, value->items.items, value->items.count, 0) : NULL;
}

ey_onnx_parts_t ey_onnx_parts_of(ey_graph_t *graph, const ey_onnx_value_t *value) {
  ey_node_t *tensor = ey_onnx_as_tensor(graph, value);
  if (value->kind != EY_ONNX_LIST && value->kind != EY_ONNX_STACK) return (ey_onnx_parts_t){tensor};
  ey_index_t zero = ey_int(graph, 0), length = tensor ? tensor->shape.at[0] : zero;
  return (ey_onnx_parts_t){value->buffer ? value->buffer : tensor,
                           ey_zeros(graph, EY_U8, EY_INDICES(zero, length))};
}

ey_onnx_value_t *ey_onnx_from_parts(ey_graph_t *graph, ey_onnx_parts_t parts) {
  return parts.length ? ey_onnx_stack_in(graph, parts.contents, parts.length->shape.at[1])
                      : ey_onnx_value_of(graph, parts.contents);
}
