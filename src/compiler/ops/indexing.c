#include "compiler/ops/indexing.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/fold/evaluate.h"
#include "compiler/graph/print.h"
#include "compiler/graph/rewrite.h"

#define MOST_FOLDED_BYTES (1 << 18)

static const char out_of_range[] = "an index is out of range";

ey_index_t ey_wrapped_position(ey_graph_t *graph, ey_expr_t index, ey_index_t size) {
  index = ey_cast(graph, index, ey_position_dtype(size));
  ey_expr_t wrapped =
      ey_select(graph, ey_is_negative(graph, index),
                ey_add(graph, index, ey_index_as(graph, size, index->dtype)), index);
  return ey_position_within(graph, wrapped, size);
}

static void require_index(ey_graph_t *graph, ey_index_t index, ey_index_t size) {
  if (ey_is_static(index) && (index->constant >= size->high || index->constant < -size->high))
    ey_fail(graph, EY_INVALID_ARGUMENT, "index %" PRId64 " is out of range for an axis of size %s",
            index->constant, ey_index_text(graph, size));
  ey_require_at_most(graph, ey_index_offset(graph, index, 1), size, out_of_range);
  ey_require_at_most(graph, ey_index_scale(graph, index, -1), size, out_of_range);
}

static void require_constant_indices(ey_graph_t *graph, ey_node_t *indices, ey_index_t size) {
  int64_t count = ey_product(graph, indices->shape)->constant;
  const int64_t *values = ey_constant_data(graph, ey_convert(graph, indices, EY_I64));
  int64_t least = values[0], most = values[0];
  for (int64_t i = 1; i < count; i++) {
    least = EY_MIN(least, values[i]);
    most = EY_MAX(most, values[i]);
  }
  require_index(graph, ey_int(graph, least), size);
  require_index(graph, ey_int(graph, most), size);
}

void ey_check_indices(ey_graph_t *graph, ey_node_t *indices, ey_index_t size) {
  if (!ey_dtype_is_integer(indices->dtype))
    ey_fail(graph, EY_INVALID_ARGUMENT, "indices must be integers, but are %s",
            ey_type_text(graph, indices));
  ey_index_t count = ey_product(graph, indices->shape);
  if (ey_is_int(count, 0)) return;
  if (indices->is_constant) {
    require_constant_indices(graph, indices, size);
    return;
  }
  // Clamping protects memory only if there is an element to clamp to.
  ey_require_at_most(graph, ey_index_min(graph, count, ey_int(graph, 1)), size,
                     "an empty axis cannot be indexed");
  ey_expr_t index = ey_cast(graph, ey_each(graph, indices), EY_I64);
  ey_expr_t is_above = ey_le(graph, ey_from_index(graph, ey_index_scale(graph, size, -1)), index);
  ey_expr_t is_below = ey_lt(graph, index, ey_from_index(graph, size));
  ey_check(graph, indices->shape, ey_and(graph, is_above, is_below), out_of_range);
}

// The position of a lone index that needs no data, which makes a gather a view; otherwise NULL.
static ey_index_t known_position(ey_graph_t *graph, ey_node_t *indices, ey_index_t size) {
  if (!ey_is_single(indices) || !ey_dtype_is_integer(indices->dtype)) return NULL;
  ey_index_t index = ey_try_size_at(graph, indices, 0);
  if (!index) return NULL;
  require_index(graph, index, size);
  return ey_index_add(graph, index, ey_index_mul(graph, ey_index_is_negative(graph, index), size));
}

ey_node_t *ey_gather(ey_graph_t *graph, ey_node_t *x, ey_node_t *indices, int axis) {
  int after = axis + ey_rank_of(indices);
  ey_indices_t shape = ey_indices_join(graph, ey_indices_part(x->shape, 0, axis), indices->shape);
  shape = ey_indices_join(graph, shape, ey_indices_part(x->shape, axis + 1, ey_rank_of(x)));
  ey_indices_t axes = ey_axes(graph, shape);
  ey_index_t size = x->shape.at[axis], position = known_position(graph, indices, size);
  if (!position) {
    ey_check_indices(graph, indices, size);
    ey_expr_t index = ey_load(graph, indices, ey_indices_part(axes, axis, after));
    position = ey_wrapped_position(graph, index, size);
  }
  ey_indices_t others = ey_indices_pick(axes, ~ey_axis_range(axis, after));
  return ey_compute(graph, shape,
                    ey_load(graph, x, ey_indices_insert(graph, others, axis, position)));
}

// The position in `x` that the element of `indices` at `position` names along one axis.
static ey_indices_t element_position(ey_graph_t *graph, ey_node_t *x, ey_node_t *indices, int axis,
                                     ey_indices_t position) {
  ey_require_rank(graph, indices, ey_rank_of(x), ey_rank_of(x), "the indices");
  for (int i = 0; i < ey_rank_of(x); i++)
    if (i != axis)
      ey_require_at_most(graph, indices->shape.at[i], x->shape.at[i],
                         "the indices are larger than the data off their axis");
  ey_check_indices(graph, indices, x->shape.at[axis]);
  ey_expr_t index = ey_load(graph, indices, position);
  return ey_indices_with(position, axis, ey_wrapped_position(graph, index, x->shape.at[axis]));
}

ey_node_t *ey_gather_elements(ey_graph_t *graph, ey_node_t *x, ey_node_t *indices, int axis) {
  ey_indices_t source = element_position(graph, x, indices, axis, ey_axes(graph, indices->shape));
  return ey_compute(graph, indices->shape, ey_load(graph, x, source));
}

// The shape of all the slices that `indices` names, side by side.
static ey_indices_t slices_shape(ey_graph_t *graph, ey_node_t *x, ey_node_t *indices,
                                 int batch_rank) {
  ey_require_rank(graph, indices, batch_rank + 1, EY_MAX_AXES, "the indices");
  int last = ey_rank_of(indices) - 1;
  int64_t depth = ey_static_size(graph, indices->shape.at[last], "the indices' last size");
  if (batch_rank + depth > ey_rank_of(x))
    ey_fail(graph, EY_INVALID_ARGUMENT, "positions of %" PRId64 " indices do not fit %s", depth,
            ey_type_text(graph, x));
  for (int i = 0; i < batch_rank; i++)
    ey_require_equal(graph, x->shape.at[i], indices->shape.at[i], "the batch sizes differ");
  return ey_indices_join(graph, ey_indices_part(indices->shape, 0, last),
                         ey_indices_part(x->shape, batch_rank + (int)depth, ey_rank_of(x)));
}

// Where `position` in slices_shape lies in `x`.
static ey_indices_t slice_position(ey_graph_t *graph, ey_node_t *x, ey_node_t *indices,
                                   int batch_rank, ey_indices_t position) {
  int last = ey_rank_of(indices) - 1;
  ey_indices_t target = ey_indices_part(position, 0, batch_rank);
  for (int i = 0; i < indices->shape.at[last]->constant; i++) {
    ey_node_t *column = ey_take(graph, indices, last, ey_int(graph, i));
    ey_index_t size = x->shape.at[batch_rank + i];
    ey_check_indices(graph, column, size);
    ey_expr_t index = ey_load(graph, column, ey_indices_part(position, 0, last));
    ey_append(graph, &target, ey_wrapped_position(graph, index, size));
  }
  return ey_indices_join(graph, target, ey_indices_part(position, last, position.count));
}

ey_node_t *ey_gather_slices(ey_graph_t *graph, ey_node_t *x, ey_node_t *indices, int batch_rank) {
  ey_indices_t shape = slices_shape(graph, x, indices, batch_rank);
  ey_indices_t source = slice_position(graph, x, indices, batch_rank, ey_axes(graph, shape));
  return ey_compute(graph, shape, ey_load(graph, x, source));
}

static bool is_small_constant(ey_graph_t *graph, ey_node_t *node) {
  return node->is_constant && ey_byte_size(graph, node)->constant <= MOST_FOLDED_BYTES &&
         ey_can_evaluate(graph, node);
}

// Exporters build masks and tables by assigning to slices of constants. NULL if this is no such
// case.
static ey_node_t *fold_assignment(ey_graph_t *graph, ey_node_t *x, ey_indices_t target,
                                  ey_node_t *updates, ey_indices_t axes) {
  if (ey_dtype_is_packed(x->dtype) || !is_small_constant(graph, x) ||
      !is_small_constant(graph, updates) || !ey_byte_size(graph, x)->constant)
    return NULL;
  ey_node_t *places =
      ey_compute_over(graph, axes, ey_from_index(graph, ey_ravel(graph, target, x->shape)));
  if (!is_small_constant(graph, places)) return NULL;
  size_t width = ey_dtype_bytes(x->dtype, 1);
  char *data = EY_COPY_ARRAY(graph->arena, char, ey_constant_data(graph, x),
                             ey_byte_size(graph, x)->constant);
  const char *values = ey_constant_data(graph, updates);
  const int64_t *place = ey_constant_data(graph, places);
  for (int64_t i = 0; i < ey_product(graph, updates->shape)->constant; i++)
    memcpy(data + place[i] * width, values + i * width, width);
  return ey_constant(graph, x->dtype, x->shape, data);
}

// Writes updates[axes] to x[target]. Only along the axes in `ordered` may two targets coincide.
static ey_node_t *scatter(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_indices_t target,
                          ey_node_t *updates, ey_indices_t axes, ey_axis_mask_t ordered) {
  if (updates->dtype != x->dtype)
    ey_fail(graph, EY_INVALID_ARGUMENT, "%s cannot be written into %s",
            ey_type_text(graph, updates), ey_type_text(graph, x));
  if (ey_is_int(ey_product(graph, updates->shape), 0)) return x;
  ey_node_t *folded =
      op == EY_SCATTER_ASSIGN && ordered ? fold_assignment(graph, x, target, updates, axes) : NULL;
  if (folded) return folded;
  ey_node_t *state = ey_state(graph, x);
  ey_expr_t value = ey_load(graph, updates, axes);
  if (op != EY_SCATTER_ASSIGN) value = ey_binary(graph, op, ey_load(graph, state, target), value);
  ey_expr_t store = ey_store(graph, state, target, value, NULL);
  ey_node_t *update =
      ey_update(graph, ey_indices_pick(axes, ~ordered), ey_indices_pick(axes, ordered), &store, 1);
  return ey_updated(graph, update, state);
}

ey_node_t *ey_scatter_elements(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_node_t *indices,
                               ey_node_t *updates, int axis) {
  ey_require_shape(graph, updates, indices->shape, "the updates");
  ey_indices_t axes = ey_new_axes(graph, indices->shape);
  ey_indices_t target = element_position(graph, x, indices, axis, axes);
  return scatter(graph, op, x, target, updates, axes, ey_axis_bit(axis));
}

ey_node_t *ey_scatter_slices(ey_graph_t *graph, ey_op_t op, ey_node_t *x, ey_node_t *indices,
                             ey_node_t *updates) {
  ey_indices_t shape = slices_shape(graph, x, indices, 0);
  ey_require_shape(graph, updates, shape, "the updates");
  ey_indices_t axes = ey_new_axes(graph, shape);
  ey_indices_t target = slice_position(graph, x, indices, 0, axes);
  return scatter(graph, op, x, target, updates, axes, ey_axis_range(0, ey_rank_of(indices) - 1));
}

ey_node_t *ey_overwrite(ey_graph_t *graph, ey_node_t *x, ey_node_t *update, ey_indices_t start) {
  ey_indices_t axes = ey_new_axes(graph, update->shape), target = axes;
  for (int i = 0; i < axes.count; i++) target.at[i] = ey_index_add(graph, start.at[i], axes.at[i]);
  return scatter(graph, EY_SCATTER_ASSIGN, x, target, update, axes, 0);
}
