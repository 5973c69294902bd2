// Operators that report a shape, or give the same elements another one.
#include "compiler/fold/evaluate.h"
#include "compiler/import/onnx/operators/operators.h"

static ey_node_t *import_identity(ey_graph_t *graph, ey_onnx_call_t *call) {
  (void)graph;
  ey_onnx_set_value(call, 0, ey_onnx_input_value(call, 0));
  return NULL;
}

static int clamped_axis(int64_t axis, int rank) {
  return (int)(axis < 0 ? EY_MAX(axis + rank, 0) : EY_MIN(axis, rank));
}

static ey_node_t *import_shape(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_indices_t shape = ey_onnx_input(call, 0)->shape;
  int start = clamped_axis(ey_onnx_int(call, "start", 0), shape.count);
  int end = clamped_axis(ey_onnx_int(call, "end", shape.count), shape.count);
  return ey_sizes_tensor(graph, ey_indices_part(shape, start, end));
}

static ey_node_t *import_size(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_scalar(graph, ey_from_index(graph, ey_product(graph, ey_onnx_input(call, 0)->shape)));
}

// Whether a 0 in the requested shape stands for the input's size at this axis.
static bool copies_zero(ey_onnx_call_t *call, int axis) {
  return !ey_onnx_int(call, "allowzero", 0) && axis < ey_rank_of(ey_onnx_input(call, 0));
}

// The shape, where any of its entries may turn out to be 0 or -1 at run time.
static ey_indices_t shape_from_data(ey_graph_t *graph, ey_onnx_call_t *call, int rank) {
  ey_indices_t from = ey_onnx_input(call, 0)->shape, shape = {0};
  ey_expr_t *sizes = EY_NEW_ARRAY(graph->arena, ey_expr_t, rank);
  ey_expr_t known = ey_integer(graph, EY_I64, 1), missing = ey_integer(graph, EY_I64, -1);
  for (int i = 0; i < rank; i++) {
    sizes[i] = ey_cast(graph, ey_onnx_element(call, 1, i), EY_I64);
    if (copies_zero(call, i))
      sizes[i] = ey_select(graph, ey_cast(graph, sizes[i], EY_BOOL), sizes[i],
                           ey_from_index(graph, from.at[i]));
    known = ey_mul(graph, known, ey_unary(graph, EY_OP_abs, sizes[i]));
  }
  ey_expr_t rest = ey_div(graph, ey_from_index(graph, ey_product(graph, from)), known);
  for (int i = 0; i < rank; i++) {
    ey_index_t given = ey_try_size_at(graph, ey_onnx_input(call, 1), i);
    ey_expr_t size = ey_select(graph, ey_eq(graph, sizes[i], missing), rest, sizes[i]);
    ey_append(graph, &shape,
              given && given->low > 0 ? given : ey_size_from(graph, size, 0, EY_MAX_SIZE));
  }
  return shape;
}

// An entry worked out from other sizes is taken as a size even if it turns out to be 0, since that
// is what exporters mean by it. If it does not suit the input, the element counts disagree.
static ey_node_t *import_reshape(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_indices_t shape = {0};
  int rank = ey_onnx_length(call, 1), missing = -1;
  for (int i = 0; i < rank; i++) {
    ey_index_t size = ey_try_size_at(graph, ey_onnx_input(call, 1), i);
    if (!size) return ey_reshape(graph, x, shape_from_data(graph, call, rank));
    if (ey_is_int(size, 0) && copies_zero(call, i)) size = x->shape.at[i];
    if (ey_is_int(size, -1) && missing < 0) {
      missing = i;
      size = ey_int(graph, 1);
    }
    ey_require_at_most(graph, ey_int(graph, 0), size, "only one size may be negative, and only -1");
    ey_append(graph, &shape, size);
  }
  if (missing >= 0) shape.at[missing] = ey_missing_size(graph, x->shape, shape);
  return ey_reshape(graph, x, shape);
}

static ey_node_t *import_flatten(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  int rank = ey_rank_of(x);
  int axis = ey_onnx_int(call, "axis", 1) == rank ? rank : ey_onnx_axis_of(call, x, 1);
  ey_index_t rows = ey_product(graph, ey_indices_part(x->shape, 0, axis));
  ey_index_t columns = ey_product(graph, ey_indices_part(x->shape, axis, rank));
  return ey_reshape(graph, x, EY_INDICES(rows, columns));
}

// With no axes listed, a dynamic size could change the rank, so it is required not to be 1.
static ey_axis_mask_t unit_axes(ey_graph_t *graph, ey_indices_t shape) {
  ey_axis_mask_t axes = 0;
  for (int i = 0; i < shape.count; i++) {
    if (ey_is_int(shape.at[i], 1)) {
      axes |= ey_axis_bit(i);
      continue;
    }
    ey_require_equal(graph, ey_index_is_zero(graph, ey_index_offset(graph, shape.at[i], -1)),
                     ey_int(graph, 0),
                     "a dynamic size of 1 would change the rank; pin it with --dim=NAME=1");
  }
  return axes;
}

static ey_node_t *import_squeeze(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_ints_t axes = ey_onnx_ints_or_input(call, "axes", 1);
  return ey_squeeze(
      graph, x,
      axes.count ? ey_onnx_axis_mask(call, axes, ey_rank_of(x)) : unit_axes(graph, x->shape));
}

static ey_node_t *import_unsqueeze(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_ints_t axes = ey_onnx_ints_or_input(call, "axes", 1);
  int rank = ey_rank_of(x) + axes.count;
  if (!axes.count) return x;
  return ey_unsqueeze(graph, x,
                      ey_onnx_axis_mask(call, ey_onnx_axes_or_all(call, axes, rank), rank));
}

static ey_node_t *import_transpose(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_ints_t order = ey_onnx_ints(call, "perm");
  if (!order.count)
    for (int axis = ey_rank_of(x) - 1; axis >= 0; axis--) ey_ints_append(graph, &order, axis);
  return ey_permute(graph, x, order);
}

static ey_node_t *import_expand(ey_graph_t *graph, ey_onnx_call_t *call) {
  ey_node_t *x = ey_onnx_input(call, 0);
  ey_indices_t wanted = ey_onnx_sizes(call, 1, 0);
  ey_indices_t shape = ey_broadcast_shapes(graph, wanted, x->shape);
  // No tensor has the wanted shape, so no read checks that it broadcasts to the result's.
  ey_broadcast_position(graph, wanted, shape, ey_axes(graph, shape));
  return ey_broadcast_to(graph, x, shape);
}

static ey_node_t *import_tile(ey_graph_t *graph, ey_onnx_call_t *call) {
  return ey_tile(graph, ey_onnx_input(call, 0), ey_onnx_sizes(call, 1, 0));
}

// The variant is whether the blocks go into the channels.
static ey_node_t *import_blocks(ey_graph_t *graph, ey_onnx_call_t *call) {
  return (call->variant ? ey_space_to_depth : ey_depth_to_space)(
      graph, ey_onnx_ranked_input(call, 0, 4, 4),
      ey_int(graph, ey_onnx_count(call, "blocksize", 0)), ey_onnx_choice(call, "mode", "DCR|CRD"));
}

const ey_onnx_operator_t ey_onnx_shape_operators[] = {
    {"DepthToSpace", import_blocks, false},
    {"Expand", import_expand},
    {"Flatten", import_flatten},
    {"Identity", import_identity},
    {"MemcpyFromHost", import_identity},
    {"MemcpyToHost", import_identity},
    {"Reshape", import_reshape},
    {"Shape", import_shape},
    {"Size", import_size},
    {"SpaceToDepth", import_blocks, true},
    {"Squeeze", import_squeeze},
    {"Tile", import_tile},
    {"Transpose", import_transpose},
    {"Unsqueeze", import_unsqueeze},
    {"com.microsoft.ExpandDims", import_unsqueeze},
    {0},
};
